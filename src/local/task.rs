//! The one owner of the roster: it takes results and commands in, and puts the desired state out.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::entry::Now;
use super::observers::{Observation, Observers};
use super::roster::{KeptById, Roster};
use super::status::{NO_VERDICT, ServiceStatus};
use super::{Accepted, Caller, Change, Local, Refusal};
use crate::config::Live;
use crate::model::Timestamp;
use crate::reconcile::{Desired, ReportWatch};
use crate::state_dir::{StateDir, Survives};

const FILE: &str = "local.json";
const SAVE_AGAIN: Duration = Duration::from_secs(2);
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

struct Owner {
    roster: Roster,
    observers: Observers,
    desired: watch::Sender<Desired>,
    to_save: watch::Sender<(u64, KeptById)>,
    reports: ReportWatch,
    withdrawn: bool,
    /// Whether something happened that can change the desired state.
    stirred: bool,
    /// Answered after the next publication, which includes their changes.
    replies: Vec<Box<dyn FnOnce(Accepted) + Send>>,
}

fn now() -> Now {
    Now { steady: Instant::now(), wall: Timestamp::now() }
}

/// The desired state is whole when this returns, so that no inherited node is taken for unwanted.
pub async fn start(mut config: Live, reports: ReportWatch, directory: StateDir) -> (Local, watch::Receiver<Desired>) {
    let kept: KeptById = directory.read(FILE).await.ok().flatten().map(|stored| stored.data).unwrap_or_default();
    // Two queues, so that no flood of requests can hold up a verdict.
    let ((inbox, messages), (observed, observations)) = (mpsc::channel(INBOX), mpsc::channel(INBOX));
    let (desired, desired_watch) = watch::channel(Desired::default());
    let ((to_save, unsaved), (mark_saved, saved)) = (watch::channel((0, kept.clone())), watch::channel(0));
    let observers = Observers::new(observed, config.clone());
    let mut owner = Owner {
        roster: Roster::new(config.borrow_and_update().clone(), kept, now()),
        observers,
        desired,
        to_save,
        reports: reports.clone(),
        withdrawn: false,
        stirred: false,
        replies: Vec::new(),
    };
    let deadline = owner.publish();
    tokio::spawn(owner.run(config, messages, observations, deadline));
    tokio::spawn(save(unsaved, mark_saved, directory));
    (Local { inbox, reports, saved }, desired_watch)
}

async fn save(mut unsaved: watch::Receiver<(u64, KeptById)>, saved: watch::Sender<u64>, directory: StateDir) {
    while unsaved.changed().await.is_ok() {
        let (number, kept) = unsaved.borrow_and_update().clone();
        _ = directory.save(FILE, kept, Survives::PowerLoss).within(SAVE_AGAIN).await;
        saved.send_replace(number);
    }
}

impl Owner {
    async fn run(
        mut self,
        mut config: Live,
        mut messages: mpsc::Receiver<Message>,
        mut observations: mpsc::Receiver<Observation>,
        mut deadline: Option<Instant>,
    ) {
        let (mut batch, mut turns) = (Vec::new(), 0);
        loop {
            tokio::select! {
                biased;
                Ok(()) = config.changed() => {
                    self.roster.configure(config.borrow_and_update().clone(), now());
                    self.stirred = true;
                }
                () = crate::sleep_until(deadline) => self.stirred = true,
                _ = messages.recv_many(&mut batch, REQUESTS_PER_TURN) => {}
                Some(observation) = observations.recv() => self.note(observation),
            }
            while let Ok(observation) = observations.try_recv() {
                self.note(observation);
            }
            batch.drain(..).for_each(|message| self.handle(message));
            turns += u32::from(self.stirred);
            if self.stirred && (messages.is_empty() || turns >= TURNS_PER_PUBLICATION) {
                (deadline, turns, self.stirred) = (self.publish(), 0, false);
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
                Ok(false) if !self.stirred => _ = reply.send(Ok(self.accepted())),
                Ok(_) => self.after_publishing(move |accepted| _ = reply.send(Ok(accepted))),
                Err(refusal) => _ = reply.send(Err(refusal)),
            },
            Message::Describe(only, reply) => {
                let (report, entries) = (self.reports.borrow().clone(), &self.roster.entries);
                let describe = |entry| ServiceStatus::of(entry, &report, Timestamp::now());
                _ = reply.send(match only {
                    Some(id) => entries.get(&id).map(describe).into_iter().collect(),
                    None => entries.values().map(describe).collect(),
                });
            }
            Message::CaughtUp(reply) => self.after_publishing(move |accepted| _ = reply.send(accepted)),
            Message::Withdraw(reply) => {
                self.withdrawn = true;
                self.after_publishing(move |accepted| _ = reply.send(accepted));
            }
        }
    }

    fn after_publishing(&mut self, reply: impl FnOnce(Accepted) + Send + 'static) {
        self.replies.push(Box::new(reply));
        self.stirred = true;
    }

    fn accepted(&self) -> Accepted {
        Accepted { revision: self.desired.borrow().revision, save: self.to_save.borrow().0 }
    }

    /// Gives the next moment at which time alone changes something.
    fn publish(&mut self) -> Option<Instant> {
        let now = now();
        let deadline = self.roster.advance(now);
        self.observers.follow(&self.roster.entries);
        for entry in self.roster.entries.values_mut() {
            if std::mem::take(&mut entry.wants_checks) {
                self.observers.hurry(entry);
            }
        }
        let (mut claims, mut kept) = (self.roster.claims(now), self.roster.kept());
        if self.withdrawn {
            claims.clear();
            kept.values_mut().for_each(|kept| kept.since = None);
        }
        self.desired.send_if_modified(|desired| {
            let changed = desired.claims != claims;
            if changed {
                desired.revision += 1;
                for (id, entry) in &mut self.roster.entries {
                    if desired.claims.get(id) != claims.get(id) {
                        entry.revision = desired.revision;
                    }
                }
                desired.claims = claims;
            }
            changed
        });
        self.to_save.send_if_modified(|(number, last)| {
            let changed = *last != kept;
            (*number, *last) = (*number + u64::from(changed), kept);
            changed
        });
        let accepted = self.accepted();
        self.replies.drain(..).for_each(|reply| reply(accepted));
        deadline
    }
}
