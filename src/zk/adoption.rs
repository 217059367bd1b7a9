//! Whether the link has taken up the latest settings, for whoever has just reloaded them.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::config::zookeeper::Zookeeper;

/// The latest settings that the link has seen, and what has become of them.
pub struct Adoption {
    pub(super) settings: Zookeeper,
    /// It is `None` during the first round of attempts.
    pub(super) outcome: Option<Result<(), NotAdopted>>,
}

/// Why the earlier settings are still in use. The link goes on trying the new ones.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NotAdopted {
    #[error("{0}")]
    Failed(String),
    #[error("no server has answered within {0:?}")]
    Slow(Duration),
}

impl Adoption {
    pub fn of_first(settings: Zookeeper) -> Self {
        Self { settings, outcome: Some(Ok(())) }
    }

    /// Succeeds once the link has no other settings than `wanted`, or has ended. That need not mean a session, since an
    /// outage may have begun before.
    pub async fn wait_for(
        mut adoption: watch::Receiver<Self>,
        wanted: &Zookeeper,
        patience: Duration,
    ) -> Result<(), NotAdopted> {
        let is_decided = |adoption: &Self| adoption.settings == *wanted && adoption.outcome.is_some();
        match timeout(patience, adoption.wait_for(is_decided)).await {
            Ok(Ok(decided)) => decided.outcome.clone().unwrap_or(Ok(())),
            Ok(Err(_ended)) => Ok(()),
            Err(_) => Err(NotAdopted::Slow(patience)),
        }
    }
}
