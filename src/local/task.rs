//! The one owner of the roster: it takes results and commands in, and puts the desired state out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep_until;

use super::confirmation::{Confirmation, ensembles_of};
use super::container::ReopenedPort;
use super::entry::{Entry, Now};
use super::observers::{Observation, Observers};
use super::roster::{Effect, Roster};
use super::saved::SavedById;
use super::standing::Standing;
use super::state_file::{PendingSave, StateFile};
use super::status::ServiceStatus;
use super::timer::Timer;
use super::{Accepted, Caller, Change, Declaration, Local, Order, Refusal};
use crate::clock::Moment;
use crate::config::Live;
use crate::model::registry::EnsembleId;
use crate::reconcile::{Claim, Desired, ReportWatch};
use crate::state_dir::StateDir;
use crate::telemetry::faults::Kind;
use crate::telemetry::faults::subjects::Subjects;

const INBOX: usize = 1024;
/// A set may be large, so a source waits until the one before is taken.
const QUEUED_DECLARATIONS: usize = 1;
/// The checks and the ZooKeeper session share this thread, and get their turn after this many requests.
const REQUESTS_PER_TURN: usize = 8;
/// Publishing takes time for every service, so while requests are queued it waits for this many turns.
const TURNS_PER_PUBLICATION: u32 = 8;

/// A request from a [`Local`] handle, with the channel for its answer.
pub enum Message {
    Change {
        id: Arc<str>,
        change: Change,
        caller: Caller,
        reply: Reply,
    },
    /// It asks about one id, or about all services.
    Describe(Option<Arc<str>>, oneshot::Sender<Vec<ServiceStatus>>),
    Standings(oneshot::Sender<Vec<Standing>>),
    Ping(oneshot::Sender<()>),
    CaughtUp(Reply),
    Withdraw(Reply),
}

type Reply = oneshot::Sender<Result<Accepted, Refusal>>;

/// What the last process left. Loading it is separate from starting, so that no lease runs while the start waits.
pub struct Inheritance {
    state_file: StateFile,
    entries: Option<SavedById>,
}

impl Inheritance {
    /// Waits only a short time. A file that is read later is taken in then.
    pub async fn load(directory: StateDir) -> Self {
        let (state_file, entries) = StateFile::open(directory).await;
        Self { state_file, entries }
    }
}

/// The state of the task that owns the roster.
struct Task {
    roster: Roster,
    observers: Observers,
    left_out: Subjects,
    state_file: StateFile,
    timer: Timer,
    desired: watch::Sender<Desired>,
    reopened_ports: watch::Sender<Vec<ReopenedPort>>,
    /// It fires after each publication, even one that changes no claim.
    publications: watch::Sender<()>,
    reports: ReportWatch,
    is_withdrawn: bool,
    /// Whether something happened that can change the desired state.
    is_dirty: bool,
    /// These are answered after the next publication, which includes their changes. Each has the ensembles to confirm it.
    replies: Vec<(Reply, BTreeSet<EnsembleId>)>,
}

/// The desired state is whole when this returns, so that no inherited node is taken for unwanted.
///
/// `first_sets` must have a set from every declarer, or its services lose their ids, drains and nodes.
pub fn start(
    mut config: Live,
    first_sets: Vec<Declaration>,
    reports: ReportWatch,
    inheritance: Inheritance,
) -> (Local, watch::Receiver<Desired>) {
    // The queues are separate, so that no flood of requests can hold up a verdict or a reload.
    let (inbox, messages) = mpsc::channel(INBOX);
    let (declarations, declared) = mpsc::channel(QUEUED_DECLARATIONS);
    let (observed, observations) = mpsc::channel(INBOX);
    let (desired, desired_watch) = watch::channel(Desired::default());
    let observers = Observers::new(observed, config.clone());
    let settings = config.borrow_and_update().clone();
    let mut task = Task {
        roster: Roster::new(settings, first_sets, inheritance.entries, Now::read()),
        observers,
        left_out: Subjects::new(Kind::Source),
        state_file: inheritance.state_file,
        timer: Timer::new(Moment::now()),
        desired,
        reopened_ports: watch::Sender::default(),
        publications: watch::Sender::default(),
        reports: reports.clone(),
        is_withdrawn: false,
        is_dirty: false,
        replies: Vec::new(),
    };
    task.publish();
    let local = Local {
        inbox,
        declarations,
        reports,
        config: config.clone(),
        publications: task.publications.subscribe(),
        reopened_ports: task.reopened_ports.subscribe(),
    };
    tokio::spawn(follow_config_file(config.clone(), local.clone()));
    tokio::spawn(task.run(config, declared, messages, observations));
    (local, desired_watch)
}

/// Declares the config file's services after each reload.
async fn follow_config_file(mut config: Live, local: Local) {
    while config.changed().await.is_ok() {
        let declaration = Declaration::of_config(&config.borrow_and_update());
        local.declare(declaration).await;
    }
}

impl Task {
    async fn run(
        mut self,
        config: Live,
        mut declarations: mpsc::Receiver<Declaration>,
        mut messages: mpsc::Receiver<Message>,
        mut observations: mpsc::Receiver<Observation>,
    ) {
        let mut batch = Vec::new();
        let mut dirty_turns = 0;
        loop {
            let alarm = self.timer.arm(Moment::now());
            tokio::select! {
                biased;
                Some(declaration) = declarations.recv() => self.declare(declaration),
                entries = self.state_file.read() => {
                    self.roster.inherit_late(entries, Now::read());
                    self.is_dirty = true;
                }
                _ = messages.recv_many(&mut batch, REQUESTS_PER_TURN) => {}
                Some(observation) = observations.recv() => self.observe(observation),
                () = sleep_until(alarm.instant()) => {}
            }
            // A request that follows a reload or a declaration must find it applied.
            while !declarations.is_empty() || !self.roster.has_settings(&config.borrow()) {
                let Some(declaration) = declarations.recv().await else { break };
                self.declare(declaration);
            }
            let is_deadline_reached = self.timer.woke(Moment::now());
            if is_deadline_reached || self.state_file.is_out_of_date() {
                self.is_dirty = true;
            }
            while let Ok(observation) = observations.try_recv() {
                self.observe(observation);
            }
            for message in batch.drain(..) {
                self.handle(message);
            }
            if self.is_dirty {
                dirty_turns += 1;
                if messages.is_empty() || dirty_turns >= TURNS_PER_PUBLICATION {
                    self.publish();
                    dirty_turns = 0;
                }
            }
            if !messages.is_empty() {
                tokio::task::yield_now().await;
            }
        }
    }

    fn declare(&mut self, declaration: Declaration) {
        self.roster.declare(declaration, Now::read());
        self.is_dirty = true;
    }

    /// Ignores an observation of a service or a check that has since changed or gone.
    fn observe(&mut self, observation: Observation) {
        match observation {
            Observation::Checked { id, check, finding } => {
                let Some(entry) = self.roster.entries.get_mut(&id) else { return };
                let Some(position) = entry.service.checks.iter().position(|known| *known == *check) else { return };
                match finding {
                    Ok(outcome) => {
                        let verdict_changed = entry.observe(position, outcome);
                        self.is_dirty |= verdict_changed;
                    }
                    Err(cause) => entry.checks[position].results.record_no_verdict(&cause),
                }
            }
            Observation::Sighted { id, registrations, endpoint, sighting } => {
                let Some(entry) = self.roster.entries.get_mut(&id) else { return };
                if entry.registrations == registrations {
                    entry.observe_port(&endpoint, sighting);
                    self.is_dirty = true;
                }
            }
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Change { id, change, caller, reply } => self.change(&id, change, caller, reply),
            Message::Describe(only, reply) => _ = reply.send(self.describe(only.as_deref())),
            Message::Standings(reply) => _ = reply.send(self.standings()),
            Message::Ping(reply) => _ = reply.send(()),
            Message::CaughtUp(reply) => self.reply_after_publishing(reply, BTreeSet::new()),
            Message::Withdraw(reply) => {
                self.is_withdrawn = true;
                self.reply_after_publishing(reply, self.written_ensembles());
            }
        }
    }

    fn change(&mut self, id: &str, change: Change, caller: Caller, reply: Reply) {
        // The other changes matter to the next process: a refused heartbeat would cost a registration.
        if self.is_withdrawn && matches!(change, Change::Register(..) | Change::Order { order: Order::Resume, .. }) {
            _ = reply.send(Err(Refusal::Stopping));
            return;
        }
        let mut ensembles = self.ensembles_of(id);
        let effect = self.roster.apply(id, change, caller, Now::read());
        ensembles.extend(self.ensembles_of(id));
        match effect {
            Ok(Effect::Changed) => self.reply_after_publishing(reply, ensembles),
            Ok(Effect::Unchanged) => {
                let revision = self.desired.borrow().revision;
                _ = reply.send(Ok(Accepted { revision, ensembles, record: PendingSave::NotNeeded }));
            }
            Err(refusal) => _ = reply.send(Err(refusal)),
        }
    }

    fn ensembles_of(&self, id: &str) -> BTreeSet<EnsembleId> {
        self.roster.entries.get(id).map(|entry| ensembles_of(&entry.service)).unwrap_or_default()
    }

    /// The ensembles of all services. Without any service, nodes from earlier may be in each that takes nodes.
    fn written_ensembles(&self) -> BTreeSet<EnsembleId> {
        if self.roster.entries.is_empty() {
            return self.roster.config().placement.written_registries().map(|registry| registry.ensemble).collect();
        }
        self.roster.entries.values().flat_map(|entry| ensembles_of(&entry.service)).collect()
    }

    fn describe(&self, only: Option<&str>) -> Vec<ServiceStatus> {
        let reports = self.reports.borrow().clone();
        let now = Now::read();
        let describe = |entry: &Entry| {
            let written = ensembles_of(&entry.service);
            let confirmation =
                Confirmation::of_instance(entry.service.id(), entry.revision, &written, &reports, self.roster.config());
            ServiceStatus::of(entry, confirmation, now)
        };
        match only {
            Some(id) => self.roster.entries.get(id).map(describe).into_iter().collect(),
            None => self.roster.entries.values().map(describe).collect(),
        }
    }

    fn standings(&self) -> Vec<Standing> {
        let reports = self.reports.borrow().clone();
        let now = Now::read();
        self.roster.entries.values().map(|entry| Standing::of(entry, &reports, self.is_withdrawn, now)).collect()
    }

    fn reply_after_publishing(&mut self, reply: Reply, ensembles: BTreeSet<EnsembleId>) {
        self.replies.push((reply, ensembles));
        self.is_dirty = true;
    }

    /// Lets time pass, and hands the result to the reconciler, to the disk and to those who wait for it.
    fn publish(&mut self) {
        let now = Now::read();
        self.is_dirty = false;
        let deadline = self.roster.advance(now, self.timer.grace_until());
        self.timer.set_deadline(deadline);
        self.left_out.show(&self.roster.left_out);
        self.observers.follow(&self.roster.entries);
        for entry in self.roster.entries.values_mut() {
            if entry.wants_checks {
                entry.wants_checks = false;
                self.observers.hurry(entry);
            }
        }
        let reopened_ports = Vec::from_iter(self.roster.entries.values().filter_map(|entry| entry.reopened_port()));
        if *self.reopened_ports.borrow() != reopened_ports {
            self.reopened_ports.send_replace(reopened_ports);
        }
        let mut claims = self.roster.claims(now);
        let mut saved = self.roster.saved();
        if self.is_withdrawn {
            claims.clear();
            for state in saved.values_mut() {
                state.in_service = None;
            }
        }
        let revision = self.set_desired(claims);
        self.publications.send_replace(());
        let is_awaited = !self.replies.is_empty();
        let record = self.state_file.save(saved, is_awaited);
        for (reply, ensembles) in self.replies.drain(..) {
            _ = reply.send(Ok(Accepted { revision, ensembles, record: record.clone() }));
        }
    }

    /// Gives the revision of the desired state that has these claims.
    fn set_desired(&mut self, claims: BTreeMap<Arc<str>, Claim>) -> u64 {
        let current = self.desired.borrow();
        if current.claims == claims {
            return current.revision;
        }
        let revision = current.revision + 1;
        for (id, entry) in &mut self.roster.entries {
            if current.claims.get(id) != claims.get(id) {
                entry.revision = revision;
            }
        }
        // The borrow holds the channel's lock.
        drop(current);
        self.desired.send_replace(Desired { revision, claims });
        revision
    }
}
