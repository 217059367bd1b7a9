//! The sessions of earlier settings, which hold our nodes until the present session has taken them over.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::dial::Dial;
use super::line::Line;
use crate::store::{LinkWatch, Settled};

const CLOSE_LIMIT: Duration = Duration::from_secs(1);
const MAX_SESSIONS: usize = 8;

/// Dropping it cuts the sessions' connections, and leaves their nodes to expire or to be taken over.
#[derive(Default)]
pub struct Retiring {
    holders: Vec<AbortOnDropHandle<()>>,
    closing: CancellationToken,
    /// The revision of the desired state that their nodes show, if they were settled.
    revision: Option<u64>,
}

impl Retiring {
    pub fn add<D: Dial>(&mut self, dialer: D, line: Option<D::Line>, link: LinkWatch, settled: Option<Settled>) {
        if self.holders.is_empty() {
            self.revision = settled.map(|settled| settled.revision);
        }
        self.holders.truncate(MAX_SESSIONS - 1);
        let holder = tokio::spawn(hold(dialer, line, link, self.closing.clone()));
        self.holders.push(AbortOnDropHandle::new(holder));
    }

    /// A mistyped password still gets a session, in which every write is refused. The old nodes then stay for as
    /// long as they tell the truth.
    pub fn may_go(&self, settled: Option<Settled>, connection: u64) -> bool {
        let Some(settled) = settled else { return false };
        if self.holders.is_empty() || settled.connection != connection {
            return false;
        }
        !settled.has_refusals || self.revision != Some(settled.revision)
    }

    /// Ends the sessions, which removes what nodes they still have.
    pub async fn close(self) {
        self.closing.cancel();
        join_all(self.holders).await;
    }
}

/// Keeps a session alive until `closing`, but only while the present one is connected: nothing else would notice that
/// the old nodes have stopped telling the truth.
async fn hold<D: Dial>(mut dialer: D, mut line: Option<D::Line>, mut link: LinkWatch, closing: CancellationToken) {
    loop {
        let mut connected = match line.take() {
            Some(connected) => connected,
            None => match closing.run_until_cancelled(resume(&mut dialer, &mut link)).await {
                Some(Some(resumed)) => resumed,
                Some(None) | None => return,
            },
        };
        tokio::select! {
            () = closing.cancelled() => return close_soon(connected).await,
            () = connected.lost() => {}
            () = until_connected_is(false, &mut link) => {}
        }
        dialer.restart(false);
    }
}

/// Gives `None` if the session has expired.
async fn resume<D: Dial>(dialer: &mut D, link: &mut LinkWatch) -> Option<D::Line> {
    until_connected_is(true, link).await;
    let line = dialer.dial(&|_| {}).await;
    let has_expired = dialer.take_session_loss();
    if has_expired {
        close_soon(line).await;
        return None;
    }
    Some(line)
}

async fn until_connected_is(wanted: bool, link: &mut LinkWatch) {
    _ = link.wait_for(|link| link.connection().is_some() == wanted).await;
}

pub async fn close_soon(line: impl Line) {
    _ = timeout(CLOSE_LIMIT, line.close()).await;
}
