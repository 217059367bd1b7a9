//! The one owner of the roster: it takes results and commands in, and puts the desired state out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep_until;

use super::confirmation::{Confirmation, ensembles_of};
use super::container::ReopenedPort;
use super::entry::{Effect, Entry, HEARTBEAT_SAVE_DELAY, Now};
use super::observers::{Observation, Observers};
use super::roster::Roster;
use super::saved::{Saved, SavedById};
use super::standing::Standing;
use super::state_file::{PendingSave, StateFile};
use super::status::ServiceStatus;
use super::timer::Timer;
use super::{Accepted, Caller, Change, Declaration, Local, Order, Refusal};
use crate::clock::Moment;
use crate::config::Live;
use crate::model::registry::EnsembleId;
use crate::reconcile::{ChangeLog, Changed, Desired, ReportWatch};
use crate::state_dir::StateDir;
use crate::telemetry::faults::Kind;
use crate::telemetry::faults::subjects::Subjects;

const INBOX: usize = 1024;
/// A set may be large, so a source waits until the one before is taken.
const QUEUED_DECLARATIONS: usize = 1;
/// The checks and the ZooKeeper session share this thread, and get their turn after this many requests.
const REQUESTS_PER_TURN: usize = 8;
/// While requests are queued, publishing waits for this many turns, so that their changes share a write.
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
    Standings(Changed, oneshot::Sender<Vec<Standing>>),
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
    /// The ids in each publication, even those whose claims it leaves as they were.
    publications: watch::Sender<ChangeLog>,
    /// The ids whose latest heartbeats have yet to be saved.
    renewed: BTreeSet<Arc<str>>,
    /// When they are saved, unless a request takes them along before.
    save_renewed_at: Option<Moment>,
    reports: ReportWatch,
    is_withdrawn: bool,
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
        renewed: BTreeSet::new(),
        save_renewed_at: None,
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
                entries = self.state_file.read() => self.roster.inherit_late(entries, Now::read()),
                _ = messages.recv_many(&mut batch, REQUESTS_PER_TURN) => {}
                Some(observation) = observations.recv() => self.observe(observation),
                () = sleep_until(alarm.instant()) => {}
                () = crate::sleep_until(self.save_renewed_at.map(Moment::instant)) => {}
            }
            // A request that follows a reload or a declaration must find it applied.
            while !declarations.is_empty() || !self.roster.has_settings(&config.borrow()) {
                let Some(declaration) = declarations.recv().await else { break };
                self.declare(declaration);
            }
            let is_deadline_reached = self.timer.woke(Moment::now());
            while let Ok(observation) = observations.try_recv() {
                self.observe(observation);
            }
            for message in batch.drain(..) {
                self.handle(message);
            }
            if is_deadline_reached || self.has_news() {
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

    /// Whether there is anything to publish, to save or to answer.
    fn has_news(&self) -> bool {
        let has_changes = self.roster.is_touched() || !self.replies.is_empty();
        has_changes || self.is_time_to_save_renewed() || self.state_file.is_out_of_date()
    }

    fn is_time_to_save_renewed(&self) -> bool {
        self.save_renewed_at.is_some_and(|deadline| deadline <= Moment::now())
    }

    fn declare(&mut self, declaration: Declaration) {
        self.roster.declare(declaration, Now::read());
    }

    /// Ignores an observation of a service or a check that has since changed or gone.
    fn observe(&mut self, observation: Observation) {
        match observation {
            Observation::Checked { id, check, finding } => self.roster.observe(id, |entry| {
                let Some(position) = entry.service.checks.iter().position(|known| *known == *check) else {
                    return false;
                };
                match finding {
                    Ok(outcome) => entry.observe(position, outcome),
                    Err(cause) => {
                        entry.checks[position].results.record_no_verdict(&cause);
                        false
                    }
                }
            }),
            Observation::Sighted { id, registrations, endpoint, sighting } => self.roster.observe(id, |entry| {
                let is_current = entry.registrations == registrations;
                if is_current {
                    entry.observe_port(&endpoint, sighting);
                }
                is_current
            }),
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Change { id, change, caller, reply } => self.change(&id, change, caller, reply),
            Message::Describe(only, reply) => _ = reply.send(self.describe(only.as_deref())),
            Message::Standings(ids, reply) => _ = reply.send(self.standings(&ids)),
            Message::Ping(reply) => _ = reply.send(()),
            Message::CaughtUp(reply) => self.reply_after_publishing(reply, BTreeSet::new()),
            Message::Withdraw(reply) => {
                self.is_withdrawn = true;
                self.roster.touch_all();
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
        if matches!(effect, Ok(Effect::Renewed)) {
            self.renewed.insert(id.into());
            self.save_renewed_at.get_or_insert(Moment::now().after(HEARTBEAT_SAVE_DELAY));
        }
        match effect {
            Ok(Effect::Changed) => self.reply_after_publishing(reply, ensembles),
            Ok(Effect::Renewed | Effect::Unchanged) => {
                let revision = self.desired.borrow().revision;
                _ = reply.send(Ok(Accepted { revision, ensembles, record: PendingSave::NotNeeded }));
            }
            Err(refusal) => _ = reply.send(Err(refusal)),
        }
    }

    fn ensembles_of(&self, id: &str) -> BTreeSet<EnsembleId> {
        self.roster.entries().get(id).map(|entry| ensembles_of(&entry.service)).unwrap_or_default()
    }

    /// The ensembles of all services. Without any service, nodes from earlier may be in each that takes nodes.
    fn written_ensembles(&self) -> BTreeSet<EnsembleId> {
        if self.roster.entries().is_empty() {
            return self.roster.config().placement.written_registries().map(|registry| registry.ensemble).collect();
        }
        self.roster.entries().values().flat_map(|entry| ensembles_of(&entry.service)).collect()
    }

    fn describe(&self, only: Option<&str>) -> Vec<ServiceStatus> {
        let reports = self.reports.borrow();
        let now = Now::read();
        let describe = |entry: &Entry| {
            let written = ensembles_of(&entry.service);
            let confirmation =
                Confirmation::of_instance(entry.service.id(), entry.revision, &written, &reports, self.roster.config());
            ServiceStatus::of(entry, confirmation, now)
        };
        match only {
            Some(id) => self.roster.entries().get(id).map(describe).into_iter().collect(),
            None => self.roster.entries().values().map(describe).collect(),
        }
    }

    fn standings(&self, ids: &Changed) -> Vec<Standing> {
        let reports = self.reports.borrow();
        let now = Now::read();
        let standing = |entry| Standing::of(entry, &reports, self.is_withdrawn, now);
        match ids {
            Changed::Only(ids) => ids.iter().filter_map(|id| self.roster.entries().get(id)).map(standing).collect(),
            Changed::All => self.roster.entries().values().map(standing).collect(),
        }
    }

    fn reply_after_publishing(&mut self, reply: Reply, ensembles: BTreeSet<EnsembleId>) {
        self.replies.push((reply, ensembles));
    }

    /// Lets time pass, and hands what has changed to the reconciler, to the disk and to those who wait for it.
    fn publish(&mut self) {
        let now = Now::read();
        let changed = self.roster.advance(now, self.timer.grace_until());
        self.timer.set_deadline(self.roster.deadline());
        if !changed.is_empty() {
            self.left_out.show(&self.roster.left_out);
            self.update_observers(&changed);
            self.update_reopened_ports(&changed);
            self.update_desired(&changed, now);
            self.publications.send_modify(|log| changed.iter().cloned().for_each(|id| log.note(id)));
        }
        let revision = self.desired.borrow().revision;
        let record = self.save(changed);
        for (reply, ensembles) in self.replies.drain(..) {
            _ = reply.send(Ok(Accepted { revision, ensembles, record: record.clone() }));
        }
    }

    fn update_observers(&mut self, changed: &BTreeSet<Arc<str>>) {
        for id in changed {
            let wants_checks = self.roster.take_wish_for_checks(id);
            let entry = self.roster.entries().get(id);
            self.observers.follow(id, entry);
            if let Some(entry) = entry.filter(|_| wants_checks) {
                self.observers.hurry(entry);
            }
        }
    }

    fn update_reopened_ports(&self, changed: &BTreeSet<Arc<str>>) {
        let mut ports = self.reopened_ports.borrow().clone();
        ports.retain(|port| !changed.contains(&port.service_id));
        ports.extend(changed.iter().filter_map(|id| self.roster.entries().get(id)?.reopened_port()));
        ports.sort_by(|one, other| one.service_id.cmp(&other.service_id));
        if *self.reopened_ports.borrow() != ports {
            self.reopened_ports.send_replace(ports);
        }
    }

    /// Makes a new revision of the desired state, if any of these claims has changed.
    fn update_desired(&mut self, changed: &BTreeSet<Arc<str>>, now: Now) {
        let mut claims = Vec::new();
        for id in changed {
            let claim = if self.is_withdrawn { None } else { self.roster.claim(id, now) };
            if self.desired.borrow().claim(id) != claim.as_ref() {
                claims.push((id.clone(), claim));
            }
        }
        if claims.is_empty() {
            return;
        }
        let revision = self.desired.borrow().revision + 1;
        for (id, _) in &claims {
            self.roster.set_revision(id, revision);
        }
        self.desired.send_modify(|desired| desired.revise(revision, claims));
    }

    fn save(&mut self, mut ids: BTreeSet<Arc<str>>) -> PendingSave {
        let is_awaited = !self.replies.is_empty();
        if is_awaited || self.is_time_to_save_renewed() {
            ids.append(&mut self.renewed);
            self.save_renewed_at = None;
        }
        let states: BTreeMap<_, _> = ids.iter().map(|id| (id.clone(), self.state_to_save(id))).collect();
        self.state_file.save(states, is_awaited)
    }

    fn state_to_save(&self, id: &str) -> Option<Saved> {
        let mut state = self.roster.saved(id)?.clone();
        if self.is_withdrawn {
            state.in_service = None;
        }
        Some(state)
    }
}
