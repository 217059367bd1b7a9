//! What is known of the engine's containers, and which of them to inspect next.
//!
//! News comes from events, lists and inspections, which overtake each other. A reply therefore carries the time at
//! which it was asked for, and cannot undo what was learnt since.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::client::{Error, Event};
use super::container::{Container, Inspection};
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
}

#[derive(Default)]
struct Record {
    /// This is `None` until an inspection has found it labelled, and again once its services are given up.
    container: Option<Container>,
    /// Labels never change, so an unlabelled container is inspected only once.
    is_unlabelled: bool,
    /// What stands in for `Running` while the engine does not vouch for the container.
    doubt: Option<ContainerState>,
    /// Why the last inspection failed.
    failure: Option<String>,
    due: Option<Instant>,
    needs_second_look: bool,
    is_being_inspected: bool,
    /// Whether the latest list had it, and nothing has told of a stop since.
    is_listed: bool,
    /// When an event or an inspection last told of it.
    heard: Option<Instant>,
    /// When an event or a list told that it had stopped, unless an inspection has found it running since.
    stopped: Option<Instant>,
}

impl Inventory {
    /// Starts from what the last process knew.
    pub fn remembering(containers: BTreeMap<String, Container>) -> Self {
        let record = |container| Record {
            container: Some(container),
            doubt: Some(ContainerState::Awaited),
            ..Record::default()
        };
        Self { records: containers.into_iter().map(|(id, container)| (id, record(container))).collect() }
    }

    /// The labelled containers as the engine last described them.
    pub fn containers(&self) -> impl Iterator<Item = (&String, &Container)> {
        self.records.iter().filter_map(|(id, record)| Some((id, record.container.as_ref()?)))
    }

    /// The labelled containers as far as they can be believed now. One that was not fit to serve stays so.
    pub fn believed(&self) -> BTreeMap<String, Container> {
        let mut believed = BTreeMap::new();
        for (id, record) in &self.records {
            let Some(mut container) = record.container.clone() else { continue };
            if let (ContainerState::Running, Some(doubt)) = (container.state, record.doubt) {
                container.state = doubt;
            }
            believed.insert(id.clone(), container);
        }
        believed
    }

    /// The ids that cannot be inspected, and why.
    pub fn failures(&self) -> impl Iterator<Item = (&String, &String)> {
        self.records.iter().filter_map(|(id, record)| Some((id, record.failure.as_ref()?)))
    }

    /// Gives up the services of a stopped container.
    pub fn release(&mut self, id: &str) {
        if let Some(record) = self.records.get_mut(id) {
            record.container = None;
        }
    }

    /// Notes that the engine does not answer.
    pub fn lose_engine(&mut self) {
        for record in self.records.values_mut() {
            record.doubt = Some(ContainerState::Unconfirmed);
            record.failure = None;
            record.due = None;
        }
    }

    /// Has every labelled container inspected, since events may have been missed.
    pub fn note_gap(&mut self, now: Instant) {
        for record in self.records.values_mut().filter(|record| !record.is_unlabelled) {
            record.due = Some(now);
        }
    }

    pub fn take_event(&mut self, event: Event, now: Instant) {
        if self.records.len() >= MAX_RECORDS && !self.records.contains_key(&event.id) {
            return;
        }
        let record = self.records.entry(event.id).or_default();
        record.heard = Some(now);
        if record.is_unlabelled {
            return;
        }
        if event.has_stopped {
            record.stop(now);
        }
        record.due = Some(now);
        record.needs_second_look = !event.has_stopped;
    }

    /// Takes the ids of all running containers, and says whether they hold news that no event has told.
    pub fn take_list(&mut self, running: &BTreeSet<String>, asked: Instant, now: Instant) -> bool {
        let mut has_news = false;
        self.records.retain(|id, record| running.contains(id) || record.container.is_some() || record.is_newer(asked));
        for (id, record) in &mut self.records {
            if record.is_newer(asked) {
                continue;
            }
            record.is_listed = running.contains(id);
            let was_running = !record.is_stopped();
            if record.is_listed != was_running {
                has_news = true;
                record.due = Some(now);
            }
            if was_running && !record.is_listed {
                record.stop(now);
            }
        }
        self.choose_for_audit(now);
        for id in running {
            if !self.records.contains_key(id) {
                has_news = true;
                self.records.insert(id.clone(), Record { due: Some(now), ..Record::default() });
            }
        }
        has_news
    }

    fn choose_for_audit(&mut self, now: Instant) {
        let mut records = Vec::from_iter(self.records.values_mut().filter(|record| !record.is_unlabelled));
        records.sort_by_key(|record| record.heard);
        for record in records.into_iter().take(AUDITED_PER_LIST) {
            record.due.get_or_insert(now);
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
        record.due = None;
        record.is_being_inspected = true;
        Some(id.clone())
    }

    /// Notes that the inspections under way will never be answered.
    pub fn abandon_inspections(&mut self) {
        for record in self.records.values_mut() {
            record.is_being_inspected = false;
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
        record.is_being_inspected = false;
        if record.stopped.is_some_and(|stopped| stopped > asked) {
            return false;
        }
        let before = (record.container.clone(), record.doubt, record.failure.clone());
        record.heard = Some(now);
        match reply {
            Ok(inspection) => record.confirm(inspection, now),
            // Podman reports states of stopped containers that Docker's API lacks. A list will show if it runs again.
            Err(_) if record.is_stopped() && !record.is_listed => {}
            Err(error) => {
                record.doubt = Some(ContainerState::Unconfirmed);
                record.failure = Some(error.to_string());
                record.due.get_or_insert(now + RETRY_AFTER);
            }
        }
        before != (record.container.clone(), record.doubt, record.failure.clone())
    }
}

impl Record {
    fn is_newer(&self, asked: Instant) -> bool {
        self.heard.is_some_and(|heard| heard > asked)
    }

    fn is_stopped(&self) -> bool {
        self.stopped.is_some()
            || self.container.as_ref().is_some_and(|container| container.state == ContainerState::Stopped)
    }

    fn waits_until(&self) -> Option<Instant> {
        self.due.filter(|_| !self.is_being_inspected)
    }

    /// The container keeps its last ports, which the engine no longer tells.
    fn stop(&mut self, now: Instant) {
        self.stopped = Some(now);
        self.is_listed = false;
        self.failure = None;
        if let Some(container) = &mut self.container {
            container.state = ContainerState::Stopped;
        }
    }

    fn confirm(&mut self, inspection: Inspection, now: Instant) {
        self.doubt = None;
        self.failure = None;
        self.stopped = None;
        match inspection {
            Inspection::Labelled(container) => self.container = Some(*container),
            Inspection::Unlabelled => {
                self.container = None;
                self.is_unlabelled = true;
                self.due = None;
            }
            Inspection::Stopped => self.stop(now),
            Inspection::Removed => {
                self.stop(now);
                self.container = None;
            }
        }
        if self.due.is_none() && self.needs_second_look && !self.is_unlabelled {
            self.needs_second_look = false;
            self.due = Some(now + SECOND_LOOK_AFTER);
        }
    }
}

#[cfg(test)]
mod tests;
