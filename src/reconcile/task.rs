//! The reconciler's loop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::journal::{Journal, JournalFile};
use super::leftovers::Leftovers;
use super::path::{Pass, Stage};
use super::paths::{ManagedPaths, WantedNodes};
use super::plan::Owners;
use super::room::Room;
use super::rules::{Rules, Trees};
use super::survey::Survey;
use super::{Desired, Progress, State, protect};
use crate::model::registry::EnsembleId;
use crate::store::{Changes, Connection, LinkWatch, Priority, Session};

/// Once a pass has taken this long, a service that has to leave ZooKeeper cuts it short.
const UNINTERRUPTED: Duration = Duration::from_millis(200);

struct Reconciler {
    ensemble: EnsembleId,
    desired: watch::Receiver<Desired>,
    progress: Progress,
    paths: ManagedPaths,
    journal: Journal,
    rules: Rules,
    room: Room,
    leftovers: Leftovers,
    /// The desired state that `paths` follow.
    adopted: Desired,
    /// The instances that keep what nodes they have until their rules are read.
    awaiting_rules: BTreeSet<Arc<str>>,
}

/// Brings the ensemble of `progress` to `desired` on each connection that `link` gives, until the link is dropped.
pub async fn run(desired: watch::Receiver<Desired>, mut link: LinkWatch, progress: Progress, journal: JournalFile) {
    let ensemble = progress.ensemble;
    let mut journal = journal.of(ensemble);
    let mut paths = ManagedPaths::default();
    paths.inherit(journal.inherit_at_start().await, Instant::now());
    let mut reconciler = Reconciler {
        ensemble,
        desired,
        progress,
        paths,
        journal,
        rules: Rules::new(),
        room: Room::new(),
        leftovers: Leftovers::new(),
        adopted: Desired::default(),
        awaiting_rules: BTreeSet::new(),
    };
    loop {
        let connection = link.borrow_and_update().connection().cloned();
        tokio::select! {
            biased;
            changed = link.changed() => if changed.is_err() { return },
            Some(()) = async { reconciler.serve(connection.as_ref()?).await } => {}
        }
        reconciler.paths.disconnected(Instant::now());
        reconciler.rules.disconnected();
        reconciler.report(None);
    }
}

impl Reconciler {
    /// It never returns. The end of the connection cancels it.
    async fn serve(&mut self, connection: &Connection) -> Option<()> {
        let changes = Arc::new(Changes::default());
        let survey = Survey::new(connection);
        let guarding = protect::watch_over(self.desired.clone(), self.ensemble, connection.session.at(Priority::Bulk));
        let _guarding = AbortOnDropHandle::new(tokio::spawn(guarding));
        let mut has_tried_all = false;
        // A new session may be on another ensemble, and holds no node yet.
        if !self.journal.is_latest(connection.session.id()) {
            self.room = Room::new();
            self.paths.revoke_room();
        }
        self.adopt_desired(connection);
        loop {
            if !self.journal.covers(connection.session.id(), self.paths.paths()) {
                self.journal.record(connection.session.id(), self.paths.for_journal()).await;
            }
            let earlier = self.journal.sessions().to_vec();
            self.room.grow(self.paths.session_bytes(), &connection.session).await;
            self.paths.admit(self.room.bytes());
            let pass = Pass {
                session: &connection.session,
                owners: Owners { live: connection.session.id(), earlier: &earlier },
                changes: &changes,
                survey: &survey,
                room: self.room.bytes(),
            };
            let is_whole = self.settle(&pass, has_tried_all.then_some(connection.number)).await;
            survey.end_pass();
            if !is_whole {
                self.adopt_desired(connection);
                continue;
            }
            has_tried_all = true;
            self.report(Some(connection.number));
            tokio::select! {
                biased;
                Ok(()) = self.desired.changed() => self.adopt_desired(connection),
                Ok(()) = self.rules.known.changed() => self.adopt_desired(connection),
                paths = changes.take() => self.paths.touch(&paths),
                inherited = self.journal.inherit() => self.paths.inherit(inherited, Instant::now()),
                () = crate::sleep_until(self.paths.next_due()) => {}
            }
        }
    }

    /// Settles the paths that are due, and says whether it got through all of them. If it is given the connection's
    /// number, it reports withdrawals before it goes on to the rest.
    async fn settle(&mut self, pass: &Pass<'_>, connection: Option<u64>) -> bool {
        let now = Instant::now();
        let mut stages = self.paths.due_stages(now);
        let has_withdrawals = stages.remove(&Stage::Withdrawal);
        if has_withdrawals {
            self.paths.settle(Stage::Withdrawal, now, pass).await;
            if connection.is_some() && !stages.is_empty() {
                self.report(connection);
            }
        }
        let the_rest = async {
            for stage in stages {
                self.paths.settle(stage, now, pass).await;
            }
        };
        tokio::select! {
            biased;
            () = the_rest => true,
            () = next_withdrawal(self.desired.clone(), &self.adopted, self.ensemble) => false,
        }
    }

    /// A provider that an operator has disabled must never show as enabled, so its nodes wait for its rules.
    fn adopt_desired(&mut self, connection: &Connection) {
        self.adopted = self.desired.borrow_and_update().clone();
        let mut trees = Trees::new();
        for publication in self.adopted.in_ensemble(self.ensemble).flat_map(|(_, _, share)| &share.ruled) {
            for tree in publication.rule_trees() {
                trees.entry(tree).or_default().push(publication.registration.name.clone());
            }
        }
        self.rules.follow(trees, connection);
        let rules = self.rules.known.borrow_and_update();
        let mut wishes = WantedNodes::default();
        self.awaiting_rules.clear();
        for (id, claim, share) in self.adopted.in_ensemble(self.ensemble) {
            let Some(publication) = &share.ruled else {
                wishes.add(id, &share.nodes, claim.provisional);
                continue;
            };
            let awaits_rules = publication.rule_trees().iter().any(|tree| rules.awaited.contains(tree));
            if awaits_rules {
                self.awaiting_rules.insert(id.clone());
            }
            let nodes = if rules.nodes.is_empty() { share.nodes.clone() } else { publication.nodes(&rules.nodes) };
            wishes.add(id, &nodes, claim.provisional || awaits_rules);
        }
        self.paths.want(wishes, Instant::now());
    }

    fn report(&mut self, connection: Option<u64>) {
        let mut instances = BTreeMap::new();
        self.paths.report(&mut instances);
        for id in &self.awaiting_rules {
            let instance = instances.entry(id.clone()).or_default();
            instance.state = instance.state.max(State::Pending);
        }
        self.leftovers.show(&self.adopted, self.ensemble, &instances);
        self.progress.publish(connection, self.adopted.revision, instances);
    }
}

/// Returns once the pass has had its time, and some instance of `adopted` no longer wants any node.
async fn next_withdrawal(mut desired: watch::Receiver<Desired>, adopted: &Desired, ensemble: EnsembleId) {
    sleep(UNINTERRUPTED).await;
    let has_withdrawal =
        |desired: &Desired| adopted.in_ensemble(ensemble).any(|(id, ..)| !desired.wants_nodes(id, ensemble));
    let is_closed = desired.wait_for(has_withdrawal).await.is_err();
    if is_closed {
        std::future::pending().await
    }
}
