//! The facade's methods for the fleet view and for remote commands.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Caller, ChangeOutcome, LOAD_WAIT, List, Node, Order, Spelling, Unavailable};
use crate::blocking::COMPUTE;
use crate::catalog::parts::Content;
use crate::clock::Moment;
use crate::fleet::view::{self, AgentRow, InstanceRow};
use crate::fleet::{self, Command, Outcome, Owner, Reading, SendError, Snapshot};

/// The instances of one service or of all, registered or not.
pub struct FleetView {
    pub instances: Vec<InstanceRow>,
    /// It is `None` in the view of one service.
    pub agents: Option<Vec<AgentRow>>,
    /// When a live session last confirmed all of it, unless one does now.
    pub stale_since: Option<Moment>,
    /// What the view may lack, for people.
    pub warnings: Vec<String>,
}

/// Tells when to call [`Node::fleet`] again.
pub struct FleetChanges {
    pages: watch::Receiver<Arc<Snapshot>>,
    lists: watch::Receiver<()>,
    renew_after: Duration,
}

impl FleetChanges {
    /// Returns once any view may have changed. It also returns when the next call is due that keeps a view loaded.
    pub async fn next(&mut self) {
        tokio::select! {
            Ok(()) = self.pages.changed() => {}
            Ok(()) = self.lists.changed() => {}
            () = sleep(self.renew_after) => {}
        }
        self.pages.mark_unchanged();
        self.lists.mark_unchanged();
    }
}

impl Node {
    /// Gives the view of one service, or of the whole fleet. It waits only for a first load, and briefly.
    ///
    /// It fails if the registered instances are not known, since every healthy one would then look lost.
    pub async fn fleet(&self, service: Option<&str>) -> Result<FleetView, Unavailable> {
        let (reading, lists) = tokio::join!(self.fleet.read(service), self.registered(service));
        let Reading { snapshot, gap } = reading;
        let (lists, are_lists_whole) = lists?;
        let parts = || lists.iter().flat_map(|list| list.parts.iter());
        let mut stale_since = Vec::from_iter(parts().filter_map(|part| part.stale_since));
        stale_since.extend(snapshot.stale_since);
        stale_since.extend(self.catalog.directory().stale_since);
        let has_every_page = gap.is_none();
        let mut warnings = Vec::new();
        if let Some(cause) = gap {
            warnings.push(format!("instances that are not registered are missing, and so are agents: {cause}"));
        } else if let Some(cause) = &snapshot.error {
            warnings.push(format!("the agents' states cannot be read now: {cause}"));
        }
        if snapshot.skipped > 0 {
            warnings
                .push(format!("nodes of the view that are unreadable, malformed or too large: {}", snapshot.skipped));
        }
        if !are_lists_whole || parts().any(|part| part.instances().is_none()) {
            warnings.push(
                "not every registry and service has loaded, so registered instances may be missing or `unknown`".into(),
            );
        }
        let service = service.map(String::from);
        let join = move || {
            // An agent's roster without its other pages would show its drained and down instances as unexplained.
            let pages = if has_every_page { &snapshot.pages[..] } else { &[] };
            FleetView {
                instances: view::instances(pages, &lists, service.as_deref()),
                agents: service.is_none().then(|| view::agents(pages)),
                stale_since: stale_since.into_iter().min(),
                warnings,
            }
        };
        Ok(COMPUTE.run(join).await)
    }

    /// Gives the registries' lists, and whether those are all.
    async fn registered(&self, service: Option<&str>) -> Result<(Vec<Arc<List>>, bool), Unavailable> {
        let deadline = Instant::now() + LOAD_WAIT;
        let mut changes = self.catalog.changes();
        // A lookup waits only for the preferred registries, and the view needs them all.
        let is_loading = |list: &Arc<List>| list.parts.iter().any(|part| matches!(part.content, Content::Loading(_)));
        loop {
            let patience = deadline - Instant::now();
            let (lists, is_whole) = match service {
                Some(name) => {
                    let lookup = self.catalog.lookup(name, Spelling::AsGiven, patience).await;
                    (vec![self.catalog.list(name, lookup)?], true)
                }
                None => self.all_registered(patience).await?,
            };
            if !lists.iter().any(is_loading) || !matches!(timeout_at(deadline, changes.changed()).await, Ok(Ok(()))) {
                return Ok((lists, is_whole));
            }
        }
    }

    async fn all_registered(&self, patience: Duration) -> Result<(Vec<Arc<List>>, bool), Unavailable> {
        let everything = self.catalog.wait_for_everything(patience).await;
        if everything.lists.is_empty() {
            self.catalog.names_are_known()?;
        }
        Ok((everything.lists, everything.complete))
    }

    /// Take this before the view that it is to follow, so that no change falls between the two.
    pub fn fleet_changes(&self) -> FleetChanges {
        let renew_after = fleet::idle_time(&self.config.borrow()) / 2;
        FleetChanges { pages: self.fleet.changes(), lists: self.catalog.changes(), renew_after }
    }

    /// As [`Self::order`], for any agent's instance. The caller must have checked that `sender` may give orders.
    ///
    /// If several agents have the id, `host` must choose one by its host name, address or id.
    pub async fn order_remotely(
        &self,
        id: &str,
        host: Option<&str>,
        order: &Order,
        sender: &str,
    ) -> Result<(Owner, Outcome), SendError> {
        let sender = format!("{sender} of {}", fleet::host_name());
        self.fleet.send(id, host, order, &sender).await
    }

    pub(super) fn obey_commands(self: &Arc<Self>) {
        let node = self.clone();
        self.fleet.obey(Arc::new(move |command| node.clone().obey(command).boxed()));
    }

    /// ZooKeeper's ACL has admitted the sender, and a command can hold nothing but an [`Order`].
    async fn obey(self: Arc<Self>, command: Command) -> Outcome {
        let sender = format!("{} (claimed, through ZooKeeper)", command.sender);
        match self.order(&command.id, command.order(Moment::now()), &sender, Caller::Trusted).await {
            Err(refusal) => Outcome::Refused(refusal.to_string()),
            Ok(ChangeOutcome { recorded: Err(cause), .. }) => Outcome::Unrecorded(cause.to_string()),
            Ok(ChangeOutcome { confirmed: Err(cause), .. }) => Outcome::Unconfirmed(cause.to_string()),
            Ok(_) => Outcome::Done,
        }
    }
}
