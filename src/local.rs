//! This host's services: their health, drains and leases, and from those the nodes that should exist.

mod admission;
mod entry;
mod observers;
mod roster;
pub mod status;
mod task;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use wildmatch::WildMatch;

use self::status::ServiceStatus;
use self::task::Message;
pub use self::task::start;
use crate::config::Config;
use crate::model::Timestamp;
use crate::reconcile::{ReportWatch, State};

/// How long a write waits for ZooKeeper to confirm it.
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// Came through the control socket, which file permissions guard.
    Trusted,
    /// Came over TCP, so `http.writable` applies.
    Network,
}

impl Caller {
    pub fn may_change(self, name: &str, config: &Config) -> Result<(), Refusal> {
        // Or `*-worker` would admit `orders/a-worker`, which lies in the directory of `orders`.
        let outermost = name.split('/').next().unwrap_or(name);
        let admits = |pattern: &WildMatch| {
            pattern.matches(name) && (pattern.matches(outermost) || pattern.pattern_chars().contains(&'/'))
        };
        if self == Self::Trusted || config.http.writable.iter().any(admits) {
            return Ok(());
        }
        Err(Refusal::Forbidden(format!(
            "{name} cannot be changed over TCP; add it to http.writable in agent.yaml, as in \
             `http: {{ writable: [{name}] }}`, or use the control socket"
        )))
    }
}

#[derive(Debug)]
pub enum Change {
    /// The body has the keys of a service in the file, and `lease`.
    Register(serde_json::Value),
    Remove,
    Drain(Drain),
    Resume,
    Heartbeat,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub reason: String,
    pub until: Option<Timestamp>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Full(String),
    #[error("the agent is stopping")]
    Stopping,
}

/// A change that was made.
#[derive(Clone, Copy)]
pub struct Accepted {
    /// The revision of the desired state that includes it.
    revision: u64,
    /// The write of the state file that includes it.
    save: u64,
}

/// The handle through which everything else reads and changes local services.
#[derive(Clone)]
pub struct Local {
    inbox: mpsc::Sender<Message>,
    reports: ReportWatch,
    saved: watch::Receiver<u64>,
}

impl Local {
    /// Returns once the change is on disk. [`Self::confirmed`] waits for ZooKeeper.
    pub async fn change(&self, id: &str, change: Change, caller: Caller) -> Result<Accepted, Refusal> {
        let accepted = self.ask(|reply| Message::Change { id: id.into(), change, caller, reply }).await??;
        self.wait_until_saved(accepted).await;
        Ok(accepted)
    }

    /// Waits until ZooKeeper shows the change. The error says why it does not yet.
    pub async fn confirmed(&self, id: &str, Accepted { revision, .. }: Accepted) -> Result<(), String> {
        let mut reports = self.reports.clone();
        _ = tokio::time::timeout(
            CONFIRM_WITHIN,
            reports.wait_for(|report| report.of(id, revision).state != State::Pending),
        )
        .await;
        let registered = reports.borrow().of(id, revision);
        match registered.state {
            State::Absent | State::Registered => Ok(()),
            _ => Err(registered.error.unwrap_or_else(|| "ZooKeeper is out of reach".into())),
        }
    }

    /// Waits, for a bounded time, until checks that have just started give a verdict and ZooKeeper shows it.
    pub async fn judged(&self, id: &str) {
        let mut reports = self.reports.clone();
        let wait = async {
            reports.mark_unchanged();
            // A verdict changes the claim, and so brings a report.
            while self.service(id).await.is_some_and(|service| service.is_unsettled())
                && reports.changed().await.is_ok()
            {}
        };
        _ = tokio::time::timeout(CONFIRM_WITHIN, wait).await;
    }

    pub async fn services(&self) -> Vec<ServiceStatus> {
        self.describe(None).await
    }

    pub async fn service(&self, id: &str) -> Option<ServiceStatus> {
        self.describe(Some(id.into())).await.pop()
    }

    /// Returns once the settings now in force are applied, and all that is kept is on disk.
    pub async fn caught_up(&self) {
        if let Ok(accepted) = self.ask(Message::CaughtUp).await {
            self.wait_until_saved(accepted).await;
        }
    }

    /// Withdraws every node for good, and waits for ZooKeeper to show that, through any reconnection.
    pub async fn withdraw(&self) {
        if let Ok(Accepted { revision, .. }) = self.ask(Message::Withdraw).await {
            _ = self.reports.clone().wait_for(|report| report.revision >= revision).await;
        }
    }

    async fn wait_until_saved(&self, accepted: Accepted) {
        _ = self.saved.clone().wait_for(|saved| *saved >= accepted.save).await;
    }

    async fn describe(&self, only: Option<Arc<str>>) -> Vec<ServiceStatus> {
        self.ask(|reply| Message::Describe(only, reply)).await.unwrap_or_default()
    }

    async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> Message) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.inbox.send(message(reply)).await.map_err(|_| Refusal::Stopping)?;
        answer.await.map_err(|_| Refusal::Stopping)
    }
}
