//! Asking for a reload of the config file. The task that reads the file belongs to the agent.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

const RELOAD_WITHIN: Duration = Duration::from_secs(5);
const WAITING_REQUESTS: usize = 16;

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct ConfigStatus {
    pub path: Option<String>,
    /// Why the file on disk is not in force.
    pub error: Option<String>,
    /// Settings that differ in the file and take effect at the next start.
    pub restart_needed: Vec<&'static str>,
}

/// The file is accepted.
#[derive(Serialize, JsonSchema)]
pub struct Reloaded {
    #[serde(flatten)]
    pub config: ConfigStatus,
    /// Why its `zookeeper` settings give no session. The earlier ones stay in use until they do.
    pub zookeeper_error: Option<String>,
}

/// Why the file's settings are not in force.
#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error("this agent has no config file")]
    NoFile,
    #[error("the config file, or a file that it names, does not answer; it is read once it does")]
    Stalled,
    #[error("{} is still being written; it is read once its writer closes it", .0.display())]
    BeingWritten(PathBuf),
    #[error("{0}")]
    Invalid(anyhow::Error),
    #[error("the agent is stopping")]
    Stopping,
}

/// One request for a reload, which is the channel for its outcome.
pub type ReloadRequest = oneshot::Sender<Result<(), ReloadError>>;

/// The handle through which a reload is asked for.
pub struct Reloader {
    requests: mpsc::Sender<ReloadRequest>,
    status: watch::Receiver<ConfigStatus>,
}

impl Reloader {
    /// The task that reads the file takes its requests from the receiver. Without one, every reload fails as `NoFile`.
    pub fn new(status: watch::Receiver<ConfigStatus>) -> (Self, mpsc::Receiver<ReloadRequest>) {
        let (requests, requested) = mpsc::channel(WAITING_REQUESTS);
        (Self { requests, status }, requested)
    }

    /// Succeeds once the file's settings are in force, but for those that need a restart.
    pub(super) async fn reload(&self) -> Result<(), ReloadError> {
        let ask = async {
            let (reply, outcome) = oneshot::channel();
            _ = self.requests.send(reply).await;
            outcome.await.unwrap_or(Err(ReloadError::NoFile))
        };
        timeout(RELOAD_WITHIN, ask).await.unwrap_or(Err(ReloadError::Stalled))
    }

    pub(super) fn status(&self) -> ConfigStatus {
        self.status.borrow().clone()
    }
}
