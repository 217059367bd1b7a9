//! What a connection is doing, which decides whether it has a deadline and whether it may give way to a new one.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};

use super::fairness::write_in_turns;
use crate::locked;

/// It runs from the accept for a connection's first request, and from the first byte for each later one.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(12);

/// One connection's place in the round of request and reply. Only the task that serves the connection changes it.
pub struct Activity(Mutex<Phase>);

#[derive(Clone, Copy)]
enum Phase {
    ReadingHead { since: Instant },
    Handling,
    Replying,
    Idle { since: Instant },
}

impl Activity {
    pub fn new() -> Self {
        Self(Mutex::new(Phase::ReadingHead { since: Instant::now() }))
    }

    pub fn note_request(&self) {
        *locked(&self.0) = Phase::Handling;
    }

    /// The whole reply is made, so the connection is idle once that has been sent.
    pub fn note_whole_reply(&self) {
        *locked(&self.0) = Phase::Replying;
    }

    fn note_input(&self) {
        let mut phase = locked(&self.0);
        if let Phase::Idle { .. } = *phase {
            *phase = Phase::ReadingHead { since: Instant::now() };
        }
    }

    fn note_flush(&self) {
        let mut phase = locked(&self.0);
        if let Phase::Replying = *phase {
            *phase = Phase::Idle { since: Instant::now() };
        }
    }

    pub fn idle_since(&self) -> Option<Instant> {
        if let Phase::Idle { since } = *locked(&self.0) { Some(since) } else { None }
    }

    /// Returns once a request's head is overdue. A change of phase wakes nobody, so the connection's task must poll
    /// this after each poll of the connection. A head that arrives in one piece then costs no timer.
    pub async fn head_is_late(&self) {
        let mut timer = pin!(sleep_until(Instant::now()));
        poll_fn(|context| {
            let Phase::ReadingHead { since } = *locked(&self.0) else { return Poll::Pending };
            let deadline = since + HEAD_TIMEOUT;
            if timer.deadline() != deadline {
                timer.as_mut().reset(deadline);
            }
            timer.as_mut().poll(context)
        })
        .await;
    }
}

/// A stream that tells an [`Activity`] when a request begins to arrive, and when a reply has left.
pub struct Observed<'a, S> {
    pub stream: S,
    pub activity: &'a Activity,
}

impl<S: AsyncRead + Unpin> AsyncRead for Observed<'_, S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.activity.note_input();
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Observed<'_, S> {
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.activity.note_flush();
        Poll::Ready(Ok(()))
    }

    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        write_in_turns(Pin::new(&mut self.stream), context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }
}
