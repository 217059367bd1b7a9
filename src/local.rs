//! This host's services: their health, drains and leases, and from those the nodes that should exist.

mod admission;
mod allotment;
mod caller;
mod confirmation;
mod container;
mod declaration;
mod entry;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod observers;
mod order;
mod ports;
mod refusal;
mod roster;
mod saved;
pub mod standing;
mod state_file;
pub mod status;
mod task;
mod timer;
mod user;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

#[cfg(any(test, feature = "fuzz"))]
pub use self::admission::resolve_registration;
pub use self::allotment::{Allotment, LeftOut};
pub use self::caller::Caller;
use self::caller::admits;
pub use self::confirmation::{Confirmation, Unconfirmed};
pub use self::container::ReopenedPort;
pub use self::declaration::{Declaration, Declared, Privilege, ServiceSet};
pub use self::order::{Drain, Order, WeightOverride};
pub use self::refusal::{Refusal, RefusalKind};
use self::standing::{Standing, StandingChanges};
pub use self::state_file::NotRecorded;
use self::state_file::PendingSave;
use self::status::ServiceStatus;
use self::task::Message;
pub use self::task::{Inheritance, start};
pub use self::user::User;
use crate::config::Live;
use crate::model::registry::EnsembleId;
use crate::model::service::{Description, Registrar};
pub use crate::reconcile::Changed;
use crate::reconcile::{ChangeLog, ReportWatch, Reports};

/// How long a write waits for ZooKeeper to confirm it.
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
/// Where no promise needs every ensemble, the slower ones get this long once the first has answered.
const STRAGGLERS_WITHIN: Duration = Duration::from_millis(300);

/// A command about one service.
#[derive(Clone, Debug)]
pub enum Change {
    /// It adds or replaces a run-time registration, and counts as a heartbeat.
    Register(Registrar, Box<Description>),
    /// It removes a run-time registration.
    Remove,
    /// `sender` says who gave the order, for the log and the history. It grants nothing.
    Order {
        order: Order,
        sender: Arc<str>,
    },
    Heartbeat,
}

/// A change that is in force in this process. ZooKeeper and the disk may not have it yet.
pub struct Accepted {
    /// The revision of the desired state that includes it.
    revision: u64,
    /// The ensembles that have to confirm it.
    ensembles: BTreeSet<EnsembleId>,
    record: PendingSave,
}

impl Accepted {
    /// Waits until the change would outlast a restart. After an error it is still written once the disk allows.
    pub async fn recorded(&self, patience: Duration) -> Result<(), NotRecorded> {
        self.record.within(patience).await
    }
}

/// How many of the ensembles a wait is for. With one ensemble they are the same.
#[derive(Clone, Copy, PartialEq)]
pub enum Quorum {
    All,
    /// One that is out of reach or slow holds up nothing that another has confirmed.
    Prompt,
}

/// The handle through which everything else reads and changes local services.
#[derive(Clone)]
pub struct Local {
    inbox: mpsc::Sender<Message>,
    declarations: mpsc::Sender<Declaration>,
    reports: ReportWatch,
    config: Live,
    publications: watch::Receiver<ChangeLog>,
    reopened_ports: watch::Receiver<Vec<ReopenedPort>>,
}

impl Local {
    /// The ports that wait for [`Declaration::confirm`].
    pub fn reopened_ports(&self) -> watch::Receiver<Vec<ReopenedPort>> {
        self.reopened_ports.clone()
    }

    /// Hands over some declarers' new sets. [`Self::caught_up`] waits until they are applied.
    pub async fn declare(&self, declaration: Declaration) {
        _ = self.declarations.send(declaration).await;
    }

    /// Waits for neither the disk nor ZooKeeper: see [`Accepted::recorded`] and [`Self::confirmed`].
    pub async fn change(&self, id: &str, change: Change, caller: Caller) -> Result<Accepted, Refusal> {
        match self.submit(id, change.clone(), caller).await {
            // Only the roster knows the names that a change touches, and so whether the user matters.
            Err(Refusal::UnknownUser(_)) => self.submit(id, change, caller.identified().await).await,
            outcome => outcome,
        }
    }

    async fn submit(&self, id: &str, change: Change, caller: Caller) -> Result<Accepted, Refusal> {
        self.ask(|reply| Message::Change { id: id.into(), change, caller, reply }).await?
    }

    /// Waits, for a bounded time, until ZooKeeper shows the change.
    pub async fn confirmed(&self, id: &str, accepted: &Accepted, quorum: Quorum) -> Result<(), Unconfirmed> {
        let Accepted { revision, ensembles, .. } = accepted;
        let read =
            |reports: &Reports| Confirmation::of_instance(id, *revision, ensembles, reports, &self.config.borrow());
        self.wait_for_confirmation(read, quorum, CONFIRM_WITHIN).await
    }

    async fn wait_for_confirmation(
        &self,
        read: impl Fn(&Reports) -> Confirmation,
        quorum: Quorum,
        patience: Duration,
    ) -> Result<(), Unconfirmed> {
        let mut reports = self.reports.clone();
        let wait = async {
            if quorum == Quorum::All {
                _ = reports.wait_for(|reports| read(reports).is_as_settled_as_expected()).await;
                return;
            }
            _ = reports.wait_for(|reports| read(reports).has_an_answer()).await;
            _ = timeout(STRAGGLERS_WITHIN, reports.wait_for(|reports| read(reports).is_settled_where_reachable()))
                .await;
        };
        _ = timeout(patience, wait).await;
        read(&self.reports.borrow()).check()
    }

    /// Waits, for a bounded time, until checks that have just started give a verdict and ZooKeeper shows it.
    pub async fn judged(&self, id: &str) {
        _ = timeout(CONFIRM_WITHIN, self.until_judged(id, Confirmation::has_an_answer)).await;
        if self.config.borrow().ensembles.len() > 1 {
            _ = timeout(STRAGGLERS_WITHIN, self.until_judged(id, Confirmation::is_settled_where_reachable)).await;
        }
    }

    async fn until_judged(&self, id: &str, is_shown: fn(&Confirmation) -> bool) {
        let mut reports = self.reports.clone();
        reports.mark_unchanged();
        while self.service(id).await.is_some_and(|service| service.awaits_probe() || !is_shown(&service.confirmation)) {
            // A verdict changes the claim, and so brings a report.
            if reports.changed().await.is_err() {
                return;
            }
        }
    }

    pub async fn services(&self) -> Vec<ServiceStatus> {
        self.describe(None).await
    }

    pub async fn service(&self, id: &str) -> Option<ServiceStatus> {
        self.describe(Some(id.into())).await.pop()
    }

    /// What other hosts may be told of each of these services. An id that no service has is left out.
    pub async fn standings(&self, ids: Changed) -> Vec<Standing> {
        self.ask(|reply| Message::Standings(ids, reply)).await.unwrap_or_default()
    }

    pub fn standing_changes(&self) -> StandingChanges {
        StandingChanges::new(self.publications.clone(), self.reports.clone())
    }

    /// Returns once the task has answered, or has ended.
    pub async fn ping(&self) {
        _ = self.ask(Message::Ping).await;
    }

    /// Returns once the settings now in force are applied. The result stands for every change so far.
    pub async fn caught_up(&self) -> Result<Accepted, Refusal> {
        self.ask(Message::CaughtUp).await?
    }

    /// Withdraws every node until the process ends, and waits for ZooKeeper to show that, through any reconnection.
    pub async fn withdraw(&self, quorum: Quorum, patience: Duration) -> Result<(), Unconfirmed> {
        let Ok(Ok(accepted)) = self.ask(Message::Withdraw).await else { return Err(Unconfirmed::OutOfReach) };
        let Accepted { revision, ensembles, .. } = &accepted;
        let read = |reports: &Reports| Confirmation::of_all(*revision, ensembles, reports, &self.config.borrow());
        self.wait_for_confirmation(read, quorum, patience).await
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
