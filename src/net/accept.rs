//! Accepting connections, up to a limit.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::resources::{self, SHORTAGE, Use};

const ACCEPT_AGAIN: Duration = Duration::from_millis(50);

/// A place among a listener's connections. `None` once the limit is reached.
pub type Seat = Option<OwnedSemaphorePermit>;

/// An accepted TCP or Unix connection.
pub trait Stream: AsyncRead + AsyncWrite + AsRawFd + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + AsRawFd + Unpin + Send + 'static> Stream for S {}

/// Accepts for ever. A connection gets no seat past `limit`, or if its descriptor is one that `purpose` may not keep.
pub async fn each<S, A, F>(limit: usize, purpose: Use, accept: impl Fn() -> F, mut serve: impl FnMut(S, Seat))
where
    S: Stream,
    F: Future<Output = io::Result<(S, A)>>,
{
    let seats = Arc::new(Semaphore::new(limit));
    // Giving this up lets one more client in when there is no other descriptor, if only to be told so.
    let mut spare = resources::spare_descriptor().ok();
    loop {
        match accept().await {
            Ok((stream, _)) => {
                let mut seat = seats.clone().try_acquire_owned().ok();
                if seat.is_some() && !purpose.may_keep(&stream) {
                    SHORTAGE.note("clients are turned away, since few descriptors are left", []);
                    seat = None;
                }
                let is_seated = seat.is_some();
                serve(stream, seat);
                if !is_seated {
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

/// Sends a last word and closes. Closing with the request unread would reset the connection and lose the word, so
/// a few connections at a time linger briefly.
pub fn turn_away(mut stream: impl Stream, last_word: &'static [u8]) {
    static LINGERING: Semaphore = Semaphore::const_new(128);
    let permit = LINGERING.try_acquire().ok().filter(|_| Use::Client.may_keep(&stream));
    tokio::spawn(tokio::time::timeout(Duration::from_millis(250), async move {
        stream.write_all(last_word).await?;
        _ = stream.shutdown().await;
        if permit.is_some() {
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        }
        io::Result::Ok(())
    }));
}
