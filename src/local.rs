//! This host's services: their health, drains and leases, and from those the nodes that should exist.

mod admission;
mod entry;
mod keeper;
mod kept;
mod observers;
mod roster;
pub mod status;
mod task;
mod timer;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use wildmatch::WildMatch;

pub use self::keeper::NotRecorded;
use self::keeper::Record;
use self::status::ServiceStatus;
use self::task::Message;
pub use self::task::{Inheritance, start};
use crate::clock::Moment;
use crate::config::Config;
use crate::reconcile::{Registered, Report, ReportWatch, State};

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

#[derive(Clone, Debug, PartialEq)]
pub struct Drain {
    pub reason: String,
    pub until: Option<Moment>,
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

/// A change that is in force in this process. ZooKeeper and the disk may not have it yet.
pub struct Accepted {
    /// The revision of the desired state that includes it.
    revision: u64,
    record: Record,
}

impl Accepted {
    /// Waits until the change would outlast a restart. After an error it is still written once the disk allows.
    pub async fn recorded(&self, patience: Duration) -> Result<(), NotRecorded> {
        self.record.within(patience).await
    }
}

/// Why ZooKeeper does not show a change. The agent goes on trying.
#[derive(Debug, thiserror::Error)]
pub enum Unconfirmed {
    #[error("ZooKeeper is out of reach")]
    OutOfReach,
    #[error("{0}")]
    Refused(String),
}

impl Unconfirmed {
    pub fn check(registered: &Registered) -> Result<(), Self> {
        match (registered.state, &registered.error) {
            (State::Absent | State::Registered, _) => Ok(()),
            (_, Some(error)) => Err(Self::Refused(error.clone())),
            (_, None) => Err(Self::OutOfReach),
        }
    }
}

/// The handle through which everything else reads and changes local services.
#[derive(Clone)]
pub struct Local {
    inbox: mpsc::Sender<Message>,
    reports: ReportWatch,
}

impl Local {
    /// Waits for neither the disk nor ZooKeeper: see [`Accepted::recorded`] and [`Self::confirmed`].
    pub async fn change(&self, id: &str, change: Change, caller: Caller) -> Result<Accepted, Refusal> {
        self.ask(|reply| Message::Change { id: id.into(), change, caller, reply }).await?
    }

    /// Waits, for a bounded time, until ZooKeeper shows the change.
    pub async fn confirmed(&self, id: &str, accepted: &Accepted) -> Result<(), Unconfirmed> {
        let mut reports = self.reports.clone();
        let is_settled = |report: &Arc<Report>| report.of(id, accepted.revision).state != State::Pending;
        _ = timeout(CONFIRM_WITHIN, reports.wait_for(is_settled)).await;
        Unconfirmed::check(&reports.borrow().of(id, accepted.revision))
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
        _ = timeout(CONFIRM_WITHIN, wait).await;
    }

    pub async fn services(&self) -> Vec<ServiceStatus> {
        self.describe(None).await
    }

    pub async fn service(&self, id: &str) -> Option<ServiceStatus> {
        self.describe(Some(id.into())).await.pop()
    }

    /// Returns once the settings now in force are applied. The result stands for every change so far.
    pub async fn caught_up(&self) -> Result<Accepted, Refusal> {
        self.ask(Message::CaughtUp).await
    }

    /// Withdraws every node until the process ends, and waits for ZooKeeper to show that, through any reconnection.
    pub async fn withdraw(&self, patience: Duration) -> Result<(), Unconfirmed> {
        let accepted = self.ask(Message::Withdraw).await.map_err(|_| Unconfirmed::OutOfReach)?;
        let mut reports = self.reports.clone();
        let is_current = |report: &Arc<Report>| report.covers(accepted.revision);
        let is_settled = |report: &Arc<Report>| {
            is_current(report) && report.instances.values().all(|instance| instance.state != State::Pending)
        };
        _ = timeout(patience, reports.wait_for(is_settled)).await;
        let report = reports.borrow().clone();
        if !is_current(&report) {
            return Err(Unconfirmed::OutOfReach);
        }
        report.instances.values().try_for_each(Unconfirmed::check)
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
