//! The order in which the agent stops.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::signals::Ending;
use super::systemd;
use crate::config::Live;
use crate::discovery::Discovery;
use crate::local::{Local, Quorum};
use crate::net::first_replies;
use crate::state_dir::StateDir;

/// Each step that depends on ZooKeeper or the disk gets this long.
const STEP_WITHIN: Duration = Duration::from_secs(2);
/// The requests that are under way get this long.
const LAST_REPLIES: Duration = Duration::from_millis(50);
/// A client that has connected and has yet to ask gets this long.
const FIRST_REPLIES: Duration = Duration::from_secs(1);

/// The task that keeps the ZooKeeper sessions. Cancelling `close` makes it close them and end.
pub struct Sessions {
    pub task: JoinHandle<()>,
    pub close: CancellationToken,
}

/// The parts of a running agent that a stop has to reach.
pub struct Running {
    pub config: Live,
    pub local: Local,
    pub discovery: Discovery,
    pub directory: StateDir,
    pub sessions: Sessions,
    pub http_thread: Handle,
    /// Cancelling it makes the front ends answer their waiting requests, and accept no more.
    pub closing: CancellationToken,
}

impl Running {
    /// Every step has a deadline, so this ends even if ZooKeeper and the disk do not answer.
    pub async fn stop(self, ending: Ending) {
        let grace = self.config.borrow().shutdown_grace;
        systemd::stopping(grace + 4 * STEP_WITHIN);
        match ending {
            Ending::Stop => {
                self.deregister().await;
                // Lookups are still answered while callers learn that the services are gone.
                sleep(grace).await;
            }
            Ending::Restart => info!("restarting: leaving the nodes for the next process"),
        }

        self.closing.cancel();
        let last_replies = self.http_thread.spawn(last_replies());
        _ = timeout(STEP_WITHIN, self.write_state()).await;
        _ = last_replies.await;

        if ending == Ending::Stop {
            self.sessions.close.cancel();
            _ = timeout(STEP_WITHIN, self.sessions.task).await;
        }
    }

    async fn deregister(&self) {
        info!("stopping: deregistering");
        if let Err(cause) = self.local.withdraw(Quorum::Prompt, STEP_WITHIN).await {
            warn!(%cause, "ZooKeeper has not confirmed the deregistration; the nodes go with the session");
        }
    }

    async fn write_state(&self) {
        self.directory.repair_before_stop().await;
        tokio::join!(self.discovery.write_to_disk(), self.record_local_services());
        self.directory.close_ledgers();
        self.directory.flush().await;
    }

    async fn record_local_services(&self) {
        let Ok(accepted) = self.local.caught_up().await else { return };
        if let Err(cause) = accepted.recorded(STEP_WITHIN / 2).await {
            warn!(%cause, "the next process may lack the latest drains and run-time registrations");
        }
    }
}

async fn last_replies() {
    sleep(LAST_REPLIES).await;
    _ = timeout(FIRST_REPLIES, first_replies::all_sent()).await;
}
