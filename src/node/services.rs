//! The facade's methods for this host's own services.

use std::time::Duration;

use super::{
    Accepted, Caller, Change, Declaration, Node, NotRecorded, Order, Refusal, RegistrationState, ServiceStatus,
    Unconfirmed,
};
use crate::local::Quorum;
use crate::model::service::{Description, Registrar};

/// How long a change waits for the disk before its outcome says that it is not recorded.
const RECORD_WITHIN: Duration = Duration::from_secs(4);
/// A heartbeat succeeds without the disk. A healthy disk is still given time, for the sake of a crash just after.
const RECORD_HEARTBEAT_WITHIN: Duration = Duration::from_millis(100);

/// How far a change has come. It is in force in this process whatever the fields say, and the agent goes on trying.
#[must_use]
pub struct ChangeOutcome {
    /// Whether the change would outlast a restart.
    pub recorded: Result<(), NotRecorded>,
    /// Whether ZooKeeper shows the change.
    pub confirmed: Result<(), Unconfirmed>,
}

/// Each of these waits for a bounded time. After a [`Refusal`], nothing has changed.
impl Node {
    /// Adds or replaces a run-time registration, and says whether the disk has it. While ZooKeeper is connected, it
    /// also waits for the checks' first verdict. The service's status says how far the registration has come.
    pub async fn register(
        &self,
        id: &str,
        registrar: Registrar,
        description: Description,
        caller: Caller,
    ) -> Result<Result<(), NotRecorded>, Refusal> {
        let accepted = self.change(id, Change::Register(registrar, Box::new(description)), caller).await?;
        let judged = async {
            if self.is_connected() {
                self.local.judged(id).await;
            }
        };
        let (recorded, ()) = tokio::join!(accepted.recorded(RECORD_WITHIN), judged);
        Ok(recorded)
    }

    /// Replaces the sets of some declarers. Any later request finds them applied.
    pub async fn declare(&self, declaration: Declaration) {
        self.local.declare(declaration).await;
    }

    /// The ports of containers that wait for [`Declaration::confirm`].
    pub fn reopened_ports(&self) -> tokio::sync::watch::Receiver<Vec<super::ReopenedPort>> {
        self.local.reopened_ports()
    }

    /// Removes a run-time registration.
    pub async fn deregister(&self, id: &str, caller: Caller) -> Result<ChangeOutcome, Refusal> {
        let accepted = self.change(id, Change::Remove, caller).await?;
        Ok(outcome(&accepted, self.local.confirmed(id, &accepted, Quorum::All)).await)
    }

    /// Drains or resumes a service, or sets or resets its weight.
    ///
    /// `caller` decides whether that is allowed. `sender` only says who asked, as in "user ann on the control socket".
    pub async fn order(&self, id: &str, order: Order, sender: &str, caller: Caller) -> Result<ChangeOutcome, Refusal> {
        let is_resumption = order == Order::Resume;
        let accepted = self.change(id, Change::Order { order, sender: sender.into() }, caller).await?;
        if is_resumption {
            return Ok(outcome(&accepted, self.confirmed_resumption(id, &accepted)).await);
        }
        Ok(outcome(&accepted, self.local.confirmed(id, &accepted, Quorum::All)).await)
    }

    /// A resumed service asks for its node only once its checks have passed, and ZooKeeper may refuse it then.
    async fn confirmed_resumption(&self, id: &str, accepted: &Accepted) -> Result<(), Unconfirmed> {
        self.local.confirmed(id, accepted, Quorum::All).await?;
        self.local.judged(id).await;
        match self.service(id).await {
            Some(service) if service.registration.state != RegistrationState::Pending => service.confirmation.check(),
            _ => Ok(()),
        }
    }

    /// Feeds a service's `ttl` checks and its lease.
    pub async fn heartbeat(&self, id: &str, caller: Caller) -> Result<(), Refusal> {
        let accepted = self.change(id, Change::Heartbeat, caller).await?;
        _ = accepted.recorded(RECORD_HEARTBEAT_WITHIN).await;
        Ok(())
    }

    /// Withdraws every service until the process ends, and waits up to `patience` for ZooKeeper to show that.
    pub async fn withdraw(&self, patience: Duration) -> Result<(), Unconfirmed> {
        self.local.withdraw(Quorum::All, patience).await
    }

    /// Makes any of the changes above, for a protocol that has its own rules for waiting. The change is in force when
    /// this returns, but the disk and ZooKeeper may not have it: see [`Accepted::recorded`] and [`Self::confirmed`].
    pub async fn change(&self, id: &str, change: Change, caller: Caller) -> Result<Accepted, Refusal> {
        self.local.change(id, change, caller).await
    }

    /// Waits until ZooKeeper shows the change. Once one ensemble does, others that are slow get only a moment.
    pub async fn confirmed(&self, id: &str, accepted: &Accepted) -> Result<(), Unconfirmed> {
        self.local.confirmed(id, accepted, Quorum::Prompt).await
    }

    pub async fn services(&self) -> Vec<ServiceStatus> {
        self.local.services().await
    }

    pub async fn service(&self, id: &str) -> Option<ServiceStatus> {
        self.local.service(id).await
    }
}

/// Waits for the disk and for ZooKeeper at the same time.
async fn outcome(accepted: &Accepted, confirmation: impl Future<Output = Result<(), Unconfirmed>>) -> ChangeOutcome {
    let (recorded, confirmed) = tokio::join!(accepted.recorded(RECORD_WITHIN), confirmation);
    ChangeOutcome { recorded, confirmed }
}
