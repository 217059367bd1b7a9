//! A stream whose peer may close its sending half and still want the reply, as `nc` and `socat` do.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Hides the end of input while a reply is being made, since hyper takes that for a client that has gone. Its own
/// `half_close` option would hide it from long polls too, which would then keep their places after their clients left.
pub struct HalfClose<'a, S> {
    pub stream: S,
    pub end: &'a End,
}

/// The switch that decides whether a [`HalfClose`] shows the end of its input.
#[derive(Default)]
pub struct End {
    hidden: AtomicBool,
    reached: AtomicBool,
}

impl End {
    pub fn hide(&self) {
        self.hidden.store(true, Relaxed);
    }

    /// Shows the end again. It wakes the calling task if the end has come, so that task must be the stream's reader.
    pub async fn reveal(&self) {
        self.hidden.store(false, Relaxed);
        if self.reached.load(Relaxed) {
            std::future::poll_fn(|context| {
                context.waker().wake_by_ref();
                Poll::Ready(())
            })
            .await;
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for HalfClose<'_, S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        if buffer.filled().len() == before && self.end.hidden.load(Relaxed) {
            self.end.reached.store(true, Relaxed);
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for HalfClose<'_, S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
