//! The reconciler's loop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::adopted::Adopted;
use super::journal::{Journal, JournalFile};
use super::leftovers::Leftovers;
use super::path::{Pass, Stage};
use super::paths::{ManagedPaths, Wish};
use super::plan::Owners;
use super::room::Room;
use super::rules::Rules;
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
    adopted: Adopted,
    /// The instances that keep what nodes they have until their rules are read.
    awaiting_rules: BTreeSet<Arc<str>>,
    /// The instances whose wishes may have changed since the last report.
    unreported: BTreeSet<Arc<str>>,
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
        adopted: Adopted::new(ensemble),
        awaiting_rules: BTreeSet::new(),
        unreported: BTreeSet::new(),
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
            self.journal.cover(connection.session.id(), self.paths.take_records()).await;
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
            () = next_withdrawal(self.desired.clone(), &self.adopted) => false,
        }
    }

    /// Takes in the claims that have changed, and those whose rules have.
    fn adopt_desired(&mut self, connection: &Connection) {
        let mut ids = self.adopted.follow(&self.desired.borrow_and_update());
        for id in &ids {
            self.rules.set(id, self.adopted.get(id).and_then(|(_, share)| share.ruled.as_deref()));
        }
        self.rules.follow(connection);
        ids.append(&mut self.rules.take_affected());
        let mut wishes = BTreeMap::new();
        for id in &ids {
            if self.rules.are_awaited_by(id) {
                self.awaiting_rules.insert(id.clone());
            } else {
                self.awaiting_rules.remove(id);
            }
            wishes.insert(id.clone(), self.wish_of(id));
        }
        self.paths.want(wishes, Instant::now());
        self.unreported.append(&mut ids);
    }

    /// A provider that an operator has disabled must never show as enabled, so its nodes wait for its rules.
    fn wish_of(&self, id: &str) -> Option<Wish> {
        let (claim, share) = self.adopted.get(id)?;
        let rules = self.rules.known.borrow();
        let nodes = match &share.ruled {
            Some(publication) if !rules.nodes.is_empty() => publication.nodes(&rules.nodes),
            _ => share.nodes.clone(),
        };
        Some(Wish { nodes, provisional: claim.provisional || self.awaiting_rules.contains(id) })
    }

    fn report(&mut self, connection: Option<u64>) {
        let mut instances = self.paths.take_reports(std::mem::take(&mut self.unreported));
        for (id, instance) in &mut instances {
            if self.awaiting_rules.contains(id) {
                let instance = instance.get_or_insert_default();
                instance.state = instance.state.max(State::Pending);
            }
            self.leftovers.note(id, self.adopted.get(id).map(|(claim, _)| claim), instance.as_ref());
        }
        self.leftovers.show();
        self.progress.publish(connection, self.adopted.revision, instances);
    }
}

/// Returns once the pass has had its time, and some instance of `adopted` no longer wants any node.
async fn next_withdrawal(mut desired: watch::Receiver<Desired>, adopted: &Adopted) {
    sleep(UNINTERRUPTED).await;
    let is_closed = desired.wait_for(|desired| adopted.has_withdrawal_in(desired)).await.is_err();
    if is_closed {
        std::future::pending().await
    }
}
