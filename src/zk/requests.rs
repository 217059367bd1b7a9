//! Sending requests on one connection, and putting their outcomes in the store's terms.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use tokio_util::sync::CancellationToken;
use zookeeper_client::{Client, Error, Stat};

use super::local_sessions::EPHEMERAL_ON_LOCAL_SESSION;
use crate::layout::secrets::without_secrets;
use crate::store::{Stamp, StoreError, Znode};
use crate::telemetry::metrics::METRICS;

/// The way to one connection of the client crate. Clones share it.
#[derive(Clone)]
pub struct Requests {
    client: Arc<ArcSwapOption<Client>>,
    called_off: CancellationToken,
}

impl Requests {
    /// Every request fails once `called_off` is cancelled.
    pub fn new(client: Client, called_off: CancellationToken) -> Self {
        Self { client: Arc::new(ArcSwapOption::from_pointee(client)), called_off }
    }

    /// Lets go of the client, which then closes the session.
    pub fn release(&self) {
        self.client.store(None);
    }

    /// Ends the connection and keeps the session.
    pub fn call_off(&self) {
        self.called_off.cancel();
    }

    pub fn have_ended(&self) -> bool {
        self.called_off.is_cancelled()
    }

    /// `action` and `path` name the request in its error and in the metrics.
    pub async fn send<T, F>(
        &self,
        action: &str,
        path: &str,
        request: impl FnOnce(Arc<Client>) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let client = self.client.load_full().ok_or(StoreError::Disconnected)?;
        let operation = if matches!(action, "create" | "update" | "delete") { "write" } else { action };
        METRICS.requests.with_label_values(&[operation]).inc();
        let reply = self.while_connected(request(client)).await.ok_or(StoreError::Disconnected)?;
        reply.map_err(|error| classify(error, action, path))
    }

    /// The crate panics if one of its futures is polled after its task has gone, so each must run inside this.
    pub async fn while_connected<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.called_off.cancelled() => None,
            outcome = work => Some(outcome),
        }
    }
}

pub fn znode(data: Vec<u8>, stat: Stat) -> Znode {
    Znode {
        omitted_bytes: usize::try_from(stat.data_length).unwrap_or(0).saturating_sub(data.len()),
        data,
        version: stat.version,
        owner: stat.ephemeral_owner,
        has_children: stat.num_children > 0,
        child_count: usize::try_from(stat.num_children).unwrap_or(0),
        stamp: Stamp { created: stat.czxid, modified: stat.mzxid, children: stat.cversion, acl: stat.aversion },
    }
}

pub fn classify(error: Error, action: &str, path: &str) -> StoreError {
    let refused = |cause: &dyn std::fmt::Display| {
        StoreError::Refused(format!("cannot {action} {}: {cause}", without_secrets(path)))
    };
    match error {
        Error::NoNode => StoreError::Missing,
        Error::NodeExists | Error::BadVersion => StoreError::Raced,
        // The crate reports an idle timeout or an I/O error as `Custom`.
        Error::ConnectionLoss
        | Error::Custom(_)
        | Error::SessionExpired
        | Error::SessionMoved
        | Error::ClientClosed => StoreError::Disconnected,
        Error::Throttled => StoreError::Throttled,
        Error::NoAuth => refused(&"not authorized (NoAuth); check this ensemble's `auth` against the ACL there"),
        Error::InvalidAcl => {
            refused(&"the server refuses the ACL (InvalidACL); check this ensemble's `acl` and `auth`")
        }
        Error::QuotaExceeded => {
            refused(&"a hard quota above it is used up (QuotaExceeded); raise it with `setquota`, or remove nodes")
        }
        other if other == EPHEMERAL_ON_LOCAL_SESSION => refused(
            &"the server has localSessionsEnabled=true, and lets no such session own an ephemeral node; \
              set localSessionsUpgradingEnabled=true in zoo.cfg on every server",
        ),
        other => refused(&other),
    }
}
