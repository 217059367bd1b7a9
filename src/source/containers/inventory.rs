//! What is known of the engine's containers, and which of them to inspect next.
//!
//! News comes from events, lists and inspections, which overtake each other. A reply therefore carries the time at
//! which it was asked for, and cannot undo what was learnt since.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::client::{Error, Event, List, Status};
use super::container::{Container, Inspection};
use super::describe::count_services;
use crate::model::service::ContainerState;

/// Events alone must not make the inventory grow without end while no list prunes it.
const MAX_RECORDS: usize = 20_000;
/// Each list also has this many containers inspected in turn, since it shows neither their health nor a restart.
const AUDITED_PER_LIST: usize = 32;
/// Podman sends the event of a health check before it stores the result, so an event gets a second inspection.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// The containers by their ids. It reads no clock and waits for nothing.
#[derive(Default)]
pub struct Inventory {
    records: BTreeMap<String, Record>,
    /// When the latest list was asked for.
    last_listed: Option<Instant>,
    /// When a record last got [`Doubt::Missed`].
    last_missed: Option<Instant>,
}

#[derive(Default)]
struct Record {
    known: Known,
    /// Why the engine does not vouch for what is known.
    doubt: Option<Doubt>,
    /// What a list or an event last told, or `Stopped` after an inspection that found it so.
    status: Status,
    times: Times,
    turn: Turn,
}

/// What is known of a container's labels, which never change.
#[derive(Clone, Default, PartialEq)]
enum Known {
    #[default]
    Nothing,
    /// It is not inspected again.
    Unlabelled,
    /// It has labels, but is yet to be described, or has stopped and had its services given up.
    Labelled,
    Described(Container),
}

#[derive(Clone, PartialEq)]
enum Doubt {
    /// What is known comes from the last process.
    Remembered,
    EngineLost,
    /// An inspection did not find it, and a list is to tell whether it is gone.
    Missed,
    /// Why the last inspection failed.
    Failed(String),
}

/// The times by which late replies are recognised.
#[derive(Default)]
struct Times {
    /// When an event or an inspection last told of it.
    heard: Option<Instant>,
    /// When it was told to have stopped, unless an inspection has found it running since.
    stopped: Option<Instant>,
    /// When the last inspection that described it was asked for.
    described: Option<Instant>,
}

/// A container's place in the queue for inspections.
#[derive(Default)]
struct Turn {
    due: Option<Instant>,
    needs_second_look: bool,
    is_under_way: bool,
}

impl Inventory {
    /// Starts from what the last process knew.
    pub fn remembering(containers: BTreeMap<String, Container>) -> Self {
        let record = |container| Record {
            known: Known::Described(container),
            doubt: Some(Doubt::Remembered),
            ..Record::default()
        };
        Self {
            records: containers.into_iter().map(|(id, container)| (id, record(container))).collect(),
            ..Self::default()
        }
    }

    /// The labelled containers as the engine last described them.
    pub fn containers(&self) -> impl Iterator<Item = (&String, &Container)> {
        self.records.iter().filter_map(|(id, record)| Some((id, record.container()?)))
    }

    /// The labelled containers as far as they can be believed now. One that was not fit to serve stays so.
    pub fn believed(&self) -> BTreeMap<String, Container> {
        let mut believed = BTreeMap::new();
        for (id, record) in &self.records {
            let Some(mut container) = record.container().cloned() else { continue };
            if let (ContainerState::Running, Some(doubt)) = (container.state, &record.doubt) {
                container.state = match doubt {
                    _ if record.status == Status::Paused => ContainerState::Paused,
                    Doubt::Remembered => ContainerState::Awaited,
                    Doubt::EngineLost | Doubt::Missed | Doubt::Failed(_) => ContainerState::Unconfirmed,
                };
            }
            believed.insert(id.clone(), container);
        }
        believed
    }

    /// The ids that cannot be inspected, and why.
    pub fn failures(&self) -> impl Iterator<Item = (&String, &String)> {
        self.records.iter().filter_map(|(id, record)| match &record.doubt {
            Some(Doubt::Failed(cause)) => Some((id, cause)),
            _ => None,
        })
    }

    /// When the last inspection that described this container was asked for.
    pub fn described(&self, id: &str) -> Option<Instant> {
        self.records.get(id)?.times.described
    }

    /// Whether a container has been missed since the last list, which only another list can explain.
    pub fn wants_list(&self) -> bool {
        self.last_missed > self.last_listed
    }

    /// Gives up the services of a stopped container.
    pub fn release(&mut self, id: &str) {
        if let Some(record) = self.records.get_mut(id) {
            record.known = Known::Labelled;
        }
    }

    /// Notes that the engine does not answer.
    pub fn lose_engine(&mut self) {
        for record in self.records.values_mut() {
            record.doubt = Some(Doubt::EngineLost);
            record.turn.due = None;
        }
    }

    /// A container that is in doubt or has stopped keeps its own schedule, so that asking again costs the engine nothing.
    pub fn inspect_soon(&mut self, id: &str, now: Instant) {
        let Some(record) = self.records.get_mut(id) else { return };
        if record.doubt.is_none() && !record.is_stopped() && !record.turn.is_under_way {
            record.turn.due = Some(now);
        }
    }

    /// Has every labelled container inspected, since events may have been missed.
    pub fn note_gap(&mut self, now: Instant) {
        for record in self.records.values_mut().filter(|record| !record.is_unlabelled()) {
            record.turn.due = Some(now);
        }
    }

    pub fn take_event(&mut self, event: Event, now: Instant) {
        if self.records.len() >= MAX_RECORDS && !self.records.contains_key(&event.id) {
            return;
        }
        let record = self.records.entry(event.id).or_default();
        record.times.heard = Some(now);
        if record.is_unlabelled() {
            return;
        }
        let has_stopped = event.status == Some(Status::Stopped);
        if has_stopped {
            record.stop(now);
        }
        record.status = event.status.unwrap_or(record.status);
        record.turn.due = Some(now);
        record.turn.needs_second_look = !has_stopped;
    }

    /// Takes a whole list, and says whether it holds news that no event has told.
    pub fn take_list(&mut self, list: &List, asked: Instant, now: Instant) -> bool {
        self.last_listed = Some(asked);
        let mut has_news = false;
        self.records
            .retain(|id, record| list.contains_key(id) || record.container().is_some() || record.is_newer(asked));
        for (id, record) in &mut self.records {
            if !record.is_newer(asked) {
                has_news |= record.take_status(list.get(id).map_or(Status::Stopped, |listed| listed.status), now);
            }
        }
        self.choose_for_audit(now);
        for (id, listed) in list {
            has_news |= !self.records.contains_key(id);
            let turn = Turn { due: Some(now), ..Turn::default() };
            let record =
                self.records.entry(id.clone()).or_insert(Record { status: listed.status, turn, ..Record::default() });
            if listed.is_labelled && matches!(record.known, Known::Nothing | Known::Unlabelled) {
                record.known = Known::Labelled;
                record.turn.due.get_or_insert(now);
            }
        }
        has_news
    }

    fn choose_for_audit(&mut self, now: Instant) {
        let mut records = Vec::from_iter(self.records.values_mut().filter(|record| !record.is_unlabelled()));
        records.sort_by_key(|record| record.times.heard);
        for record in records.into_iter().take(AUDITED_PER_LIST) {
            record.turn.due.get_or_insert(now);
        }
    }

    /// When the next inspection is due.
    pub fn next_due(&self) -> Option<Instant> {
        self.records.values().filter_map(Record::waits_until).min()
    }

    /// Gives the id that has waited longest for an inspection. [`Self::take_inspection`] must follow.
    pub fn start_inspection(&mut self, now: Instant) -> Option<String> {
        let first = self.next_due().filter(|due| *due <= now)?;
        let (id, record) = self.records.iter_mut().find(|(_, record)| record.waits_until() == Some(first))?;
        record.turn.due = None;
        record.turn.is_under_way = true;
        Some(id.clone())
    }

    /// Notes that the inspections under way will never be answered.
    pub fn abandon_inspections(&mut self) {
        for record in self.records.values_mut() {
            record.turn.is_under_way = false;
        }
    }

    /// Takes the reply about one id, and says whether it changes what can be believed or shown.
    pub fn take_inspection(
        &mut self,
        id: &str,
        reply: Result<Inspection, Error>,
        asked: Instant,
        now: Instant,
    ) -> bool {
        let Some(record) = self.records.get_mut(id) else { return false };
        record.turn.is_under_way = false;
        if record.times.stopped.is_some_and(|stopped| stopped > asked) {
            return false;
        }
        let before = (record.known.clone(), record.doubt.clone());
        record.times.heard = Some(now);
        match reply {
            Ok(Inspection::Labelled(container)) => record.take_description(*container, asked, now),
            Ok(Inspection::Unlabelled) if matches!(record.known, Known::Nothing | Known::Unlabelled) => {
                record.known = Known::Unlabelled;
                record.doubt = None;
                record.turn = Turn::default();
            }
            Ok(Inspection::Unlabelled) => record.fail(Error::Incomplete, now),
            Ok(Inspection::Stopped) => record.stop(now),
            Err(error) => record.fail(error, now),
        }
        if record.doubt == Some(Doubt::Missed) {
            self.last_missed = Some(now);
        }
        if record.turn.due.is_none() && record.turn.needs_second_look {
            record.turn.needs_second_look = false;
            record.turn.due = Some(now + SECOND_LOOK_AFTER);
        }
        before != (record.known.clone(), record.doubt.clone())
    }
}

impl Record {
    fn container(&self) -> Option<&Container> {
        match &self.known {
            Known::Described(container) => Some(container),
            Known::Nothing | Known::Unlabelled | Known::Labelled => None,
        }
    }

    fn state(&self) -> Option<ContainerState> {
        self.container().map(|container| container.state)
    }

    fn is_unlabelled(&self) -> bool {
        matches!(self.known, Known::Unlabelled)
    }

    fn is_newer(&self, asked: Instant) -> bool {
        self.times.heard.is_some_and(|heard| heard > asked)
    }

    fn is_stopped(&self) -> bool {
        self.times.stopped.is_some() || self.state() == Some(ContainerState::Stopped)
    }

    fn waits_until(&self) -> Option<Instant> {
        self.turn.due.filter(|_| !self.turn.is_under_way)
    }

    /// The container keeps its last ports, which the engine no longer tells.
    fn stop(&mut self, now: Instant) {
        self.times.stopped = Some(now);
        self.status = Status::Stopped;
        self.doubt = None;
        if let Known::Described(container) = &mut self.known {
            container.state = ContainerState::Stopped;
        }
    }

    /// Takes a list's word, and says whether that tells of a start or a stop.
    fn take_status(&mut self, status: Status, now: Instant) -> bool {
        self.status = status;
        let is_news = (status == Status::Stopped) != self.is_stopped();
        let differs_in_pause =
            self.state().is_some_and(|state| (state == ContainerState::Paused) != (status == Status::Paused));
        if is_news || differs_in_pause {
            self.turn.due = Some(now);
        }
        if is_news && status == Status::Stopped {
            self.stop(now);
        }
        is_news
    }

    fn take_description(&mut self, mut container: Container, asked: Instant, now: Instant) {
        if container.state == ContainerState::Unconfirmed {
            container.state = match (self.status, self.state()) {
                (Status::Stopped, _) => return self.stop(now),
                (Status::Paused, _) => ContainerState::Paused,
                (Status::Running, Some(unfit @ (ContainerState::Starting | ContainerState::Unhealthy))) => unfit,
                (Status::Running, _) => ContainerState::Running,
            };
        }
        // An engine takes the ports away just before a stop or a restart. The services must stay, for their drains.
        if let Some(old) = self.container()
            && container.routes() < old.routes()
            && count_services(&container) < count_services(old)
        {
            container = Container { name: container.name, state: ContainerState::Detached, ..old.clone() };
        }
        self.known = Known::Described(container);
        self.doubt = None;
        self.times.stopped = None;
        self.times.described = Some(asked);
    }

    /// A failed inspection counts as a removal only if a list or an event has also told of a stop.
    fn fail(&mut self, error: Error, now: Instant) {
        let has_failed = matches!(self.doubt, Some(Doubt::Missed | Doubt::Failed(_)));
        self.doubt = match error {
            Error::Missing if self.status == Status::Stopped => {
                self.stop(now);
                if self.container().is_some() {
                    self.known = Known::Labelled;
                }
                return;
            }
            // A list will show if it runs again.
            _ if self.status == Status::Stopped && self.is_stopped() => return,
            Error::Missing if !has_failed => Some(Doubt::Missed),
            error => Some(Doubt::Failed(error.to_string())),
        };
        self.turn.due.get_or_insert(now + RETRY_AFTER);
    }
}

#[cfg(test)]
mod tests;
