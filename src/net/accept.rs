//! Accepting connections, up to a limit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A place among a listener's connections. `None` once the limit is reached.
pub type Seat = Option<OwnedSemaphorePermit>;

pub async fn each<S, A, F>(limit: usize, accept: impl Fn() -> F, mut serve: impl FnMut(S, Seat))
where
    F: Future<Output = io::Result<(S, A)>>,
{
    let seats = Arc::new(Semaphore::new(limit));
    loop {
        match accept().await {
            Ok((stream, _)) => serve(stream, seats.clone().try_acquire_owned().ok()),
            Err(error) => {
                // Out of descriptors, most likely; spinning would not bring one back.
                tracing::debug!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

/// Sends a last word and closes. Closing with the request unread would reset the connection and lose the word, so
/// a few connections at a time linger briefly.
pub fn turn_away(mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, last_word: &'static [u8]) {
    static LINGERING: Semaphore = Semaphore::const_new(128);
    let permit = LINGERING.try_acquire();
    tokio::spawn(tokio::time::timeout(Duration::from_millis(250), async move {
        stream.write_all(last_word).await?;
        _ = stream.shutdown().await;
        if permit.is_ok() {
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        }
        io::Result::Ok(())
    }));
}
