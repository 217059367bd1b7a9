//! Accepting connections, up to a limit.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::resources::{self, SHORTAGE, Use};

const ACCEPT_AGAIN: Duration = Duration::from_millis(50);
const LINGER: Duration = Duration::from_millis(250);

/// The connections that may linger at once after being turned away.
static LINGERING: Semaphore = Semaphore::const_new(128);

/// A connection counts against its listener's limit for as long as this lives.
pub type Permit = OwnedSemaphorePermit;

/// An accepted TCP or Unix connection.
pub trait Stream: AsyncRead + AsyncWrite + AsRawFd + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + AsRawFd + Unpin + Send + 'static> Stream for S {}

/// Accepts for ever. A connection gets no permit past `limit`, or if its descriptor is one that `purpose` may not keep.
pub async fn each<S, A, F>(limit: usize, purpose: Use, accept: impl Fn() -> F, mut serve: impl FnMut(S, Option<Permit>))
where
    S: Stream,
    F: Future<Output = io::Result<(S, A)>>,
{
    let permits = Arc::new(Semaphore::new(limit));
    // Giving this up lets one more client in when there is no other descriptor, if only to be told so.
    let mut spare = resources::spare_descriptor().ok();
    loop {
        match accept().await {
            Ok((stream, _)) => {
                let permit = admit(&stream, &permits, purpose);
                let is_admitted = permit.is_some();
                serve(stream, permit);
                if !is_admitted {
                    // The connection is dealt with before the next, so that a flood holds few descriptors.
                    tokio::task::yield_now().await;
                } else if spare.is_none() {
                    spare = resources::spare_descriptor().ok();
                }
            }
            Err(error) => {
                if resources::is_shortage(&error) {
                    SHORTAGE.note(format_args!("cannot accept a connection: {error}"), []);
                    spare = None;
                }
                tokio::time::sleep(ACCEPT_AGAIN).await;
            }
        }
    }
}

fn admit(stream: &impl Stream, permits: &Arc<Semaphore>, purpose: Use) -> Option<Permit> {
    let permit = permits.clone().try_acquire_owned().ok()?;
    if !purpose.may_keep(stream) {
        SHORTAGE.note("clients are turned away, since few descriptors are left", []);
        return None;
    }
    Some(permit)
}

/// Sends a last reply and closes. Closing with the request unread would reset the connection and lose the reply, so
/// a few connections at a time linger briefly.
pub fn turn_away(mut stream: impl Stream, reply: &'static [u8]) {
    let lingering = if Use::Client.may_keep(&stream) { LINGERING.try_acquire().ok() } else { None };
    let send_and_close = async move {
        stream.write_all(reply).await?;
        _ = stream.shutdown().await;
        if lingering.is_some() {
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        }
        io::Result::Ok(())
    };
    tokio::spawn(tokio::time::timeout(LINGER, send_and_close));
}
