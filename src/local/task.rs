//! The one owner of the roster: it takes results and commands in, and puts the desired state out.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep_until;

use super::entry::Now;
use super::keeper::{Keeper, Record};
use super::kept::KeptById;
use super::observers::{Observation, Observers};
use super::roster::Roster;
use super::status::{NO_VERDICT, ServiceStatus};
use super::timer::Timer;
use super::{Accepted, Caller, Change, Local, Refusal};
use crate::clock::{Calendar, Moment};
use crate::config::Live;
use crate::reconcile::{Claim, Desired, ReportWatch};
use crate::state_dir::StateDir;

const INBOX: usize = 1024;
/// The checks and the ZooKeeper session share this thread, and get their turn after this many requests.
const REQUESTS_PER_TURN: usize = 8;
/// Publishing takes time for every service, so while requests are queued it waits for this many turns.
const TURNS_PER_PUBLICATION: u32 = 8;

pub enum Message {
    Change { id: Arc<str>, change: Change, caller: Caller, reply: oneshot::Sender<Result<Accepted, Refusal>> },
    Describe(Option<Arc<str>>, oneshot::Sender<Vec<ServiceStatus>>),
    CaughtUp(oneshot::Sender<Accepted>),
    Withdraw(oneshot::Sender<Accepted>),
}

/// What the last process left. Loading it is apart from starting, so that no lease runs while the start waits.
pub struct Inheritance {
    keeper: Keeper,
    entries: Option<KeptById>,
}

impl Inheritance {
    /// Waits only a short time. A file that is read later is taken in then.
    pub async fn load(directory: StateDir) -> Self {
        let (keeper, entries) = Keeper::open(directory).await;
        Self { keeper, entries }
    }
}

struct Owner {
    roster: Roster,
    observers: Observers,
    keeper: Keeper,
    timer: Timer,
    desired: watch::Sender<Desired>,
    reports: ReportWatch,
    withdrawn: bool,
    /// Whether something happened that can change the desired state.
    stirred: bool,
    /// Answered after the next publication, which includes their changes.
    replies: Vec<Box<dyn FnOnce(Accepted) + Send>>,
}

fn now() -> Now {
    Now { moment: Moment::now(), calendar: Calendar::now() }
}

/// The desired state is whole when this returns, so that no inherited node is taken for unwanted.
pub fn start(mut config: Live, reports: ReportWatch, inheritance: Inheritance) -> (Local, watch::Receiver<Desired>) {
    // Two queues, so that no flood of requests can hold up a verdict.
    let (inbox, messages) = mpsc::channel(INBOX);
    let (observed, observations) = mpsc::channel(INBOX);
    let (desired, desired_watch) = watch::channel(Desired::default());
    let observers = Observers::new(observed, config.clone());
    let mut owner = Owner {
        roster: Roster::new(config.borrow_and_update().clone(), inheritance.entries, now()),
        observers,
        keeper: inheritance.keeper,
        timer: Timer::new(Moment::now()),
        desired,
        reports: reports.clone(),
        withdrawn: false,
        stirred: false,
        replies: Vec::new(),
    };
    owner.publish();
    tokio::spawn(owner.run(config, messages, observations));
    (Local { inbox, reports }, desired_watch)
}

impl Owner {
    async fn run(
        mut self,
        mut config: Live,
        mut messages: mpsc::Receiver<Message>,
        mut observations: mpsc::Receiver<Observation>,
    ) {
        let mut batch = Vec::new();
        let mut turns = 0;
        loop {
            let alarm = self.timer.arm(Moment::now());
            tokio::select! {
                biased;
                Ok(()) = config.changed() => {
                    self.roster.configure(config.borrow_and_update().clone(), now());
                    self.stirred = true;
                }
                entries = self.keeper.read() => {
                    self.roster.inherit_late(entries, now());
                    self.stirred = true;
                }
                _ = messages.recv_many(&mut batch, REQUESTS_PER_TURN) => {}
                Some(observation) = observations.recv() => self.note(observation),
                () = sleep_until(alarm.instant()) => {}
            }
            self.stirred |= self.timer.woke(Moment::now());
            self.stirred |= self.keeper.is_out_of_date();
            while let Ok(observation) = observations.try_recv() {
                self.note(observation);
            }
            for message in batch.drain(..) {
                self.handle(message);
            }
            turns += u32::from(self.stirred);
            if self.stirred && (messages.is_empty() || turns >= TURNS_PER_PUBLICATION) {
                self.publish();
                turns = 0;
            }
            if !messages.is_empty() {
                tokio::task::yield_now().await;
            }
        }
    }

    fn note(&mut self, observation: Observation) {
        match observation {
            Observation::Checked { id, check, finding } => {
                let Some(entry) = self.roster.entries.get_mut(&id) else { return };
                if let Some(position) = entry.service.checks.iter().position(|current| *current == *check) {
                    match finding {
                        Ok(outcome) => self.stirred |= entry.observe(position, outcome),
                        Err(cause) => entry.checks[position].output = format!("{NO_VERDICT}: {cause}"),
                    }
                }
            }
            Observation::Listening { id, endpoint, listening } => {
                let Some(entry) = self.roster.entries.get_mut(&id).filter(|entry| entry.service.endpoint == endpoint)
                else {
                    return;
                };
                entry.set_listening(listening);
                self.stirred = true;
            }
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            // The other changes matter to the next process: a refused heartbeat would cost a registration.
            Message::Change { change: Change::Register(_) | Change::Resume, reply, .. } if self.withdrawn => {
                _ = reply.send(Err(Refusal::Stopping))
            }
            Message::Change { id, change, caller, reply } => match self.roster.apply(&id, change, caller, now()) {
                Ok(true) => self.after_publishing(move |accepted| _ = reply.send(Ok(accepted))),
                Ok(false) => {
                    let revision = self.desired.borrow().revision;
                    _ = reply.send(Ok(Accepted { revision, record: Record::NotNeeded }));
                }
                Err(refusal) => _ = reply.send(Err(refusal)),
            },
            Message::Describe(only, reply) => _ = reply.send(self.describe(only.as_deref())),
            Message::CaughtUp(reply) => self.after_publishing(move |accepted| _ = reply.send(accepted)),
            Message::Withdraw(reply) => {
                self.withdrawn = true;
                self.after_publishing(move |accepted| _ = reply.send(accepted));
            }
        }
    }

    fn describe(&self, only: Option<&str>) -> Vec<ServiceStatus> {
        let report = self.reports.borrow().clone();
        let now = now();
        let describe = |entry| ServiceStatus::of(entry, &report, now);
        match only {
            Some(id) => self.roster.entries.get(id).map(describe).into_iter().collect(),
            None => self.roster.entries.values().map(describe).collect(),
        }
    }

    fn after_publishing(&mut self, reply: impl FnOnce(Accepted) + Send + 'static) {
        self.replies.push(Box::new(reply));
        self.stirred = true;
    }

    /// Lets time pass, and hands the result to the reconciler, to the disk and to those who wait for it.
    fn publish(&mut self) {
        let now = now();
        self.stirred = false;
        let deadline = self.roster.advance(now, self.timer.deaf_until());
        self.timer.set_deadline(deadline);
        self.observers.follow(&self.roster.entries);
        for entry in self.roster.entries.values_mut() {
            if std::mem::take(&mut entry.wants_checks) {
                self.observers.hurry(entry);
            }
        }
        let mut claims = self.roster.claims(now);
        let mut kept = self.roster.kept();
        if self.withdrawn {
            claims.clear();
            for kept in kept.values_mut() {
                kept.in_service = None;
            }
        }
        let revision = self.desire(claims);
        let record = self.keeper.keep(kept, !self.replies.is_empty());
        for reply in self.replies.drain(..) {
            reply(Accepted { revision, record: record.clone() });
        }
    }

    /// Gives the revision that has these claims.
    fn desire(&mut self, claims: BTreeMap<Arc<str>, Claim>) -> u64 {
        self.desired.send_if_modified(|desired| {
            if desired.claims == claims {
                return false;
            }
            desired.revision += 1;
            for (id, entry) in &mut self.roster.entries {
                if desired.claims.get(id) != claims.get(id) {
                    entry.revision = desired.revision;
                }
            }
            desired.claims = claims;
            true
        });
        self.desired.borrow().revision
    }
}
