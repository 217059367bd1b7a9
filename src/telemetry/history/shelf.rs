//! The events of one topic, and the choice of which to drop.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::event::{Event, Topic, rfc3339};
use crate::clock::Moment;

/// On a full shelf, events that are older than this go first.
const RECENT: Duration = Duration::from_secs(3600);
/// Drops are counted for this many owners. The rest are counted together.
const MAX_DROP_COUNTS: usize = 64;

/// Holds a bounded number of events. An event's owner is its service or subject, and a busy owner loses its own events.
pub struct Shelf {
    topic: Topic,
    /// The oldest comes first.
    events: VecDeque<Event>,
    /// How many of the events each owner has.
    counts: BTreeMap<Box<str>, usize>,
    /// The owner that lost an event last comes last.
    dropped: Vec<Dropped>,
    /// The drops of the owners for which `dropped` has no room.
    dropped_of_others: Option<Dropped>,
}

/// Events that were dropped for lack of room.
#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "DroppedEvents")]
pub struct Dropped {
    pub topic: Topic,
    /// The service or subject that they were about. Null stands for several, or for none.
    pub of: Option<Box<str>>,
    /// How many, since the agent started.
    pub count: u64,
    /// The time of the latest of them, in RFC 3339.
    #[serde(serialize_with = "rfc3339")]
    #[schemars(with = "String")]
    pub until: Moment,
    #[serde(skip)]
    pub last_sequence: u64,
}

impl Dropped {
    pub fn may_be_of(&self, service: &str) -> bool {
        let is_of_services = matches!(self.topic, Topic::Instances | Topic::LocalServices | Topic::Orders);
        is_of_services && self.of.as_ref().is_none_or(|owner| owner.eq_ignore_ascii_case(service))
    }

    fn include(&mut self, other: &Self) {
        self.count += other.count;
        self.until = self.until.max(other.until);
        self.last_sequence = self.last_sequence.max(other.last_sequence);
    }
}

fn owner(event: &Event) -> &str {
    event.service.as_deref().or(event.subject.as_deref()).unwrap_or_default()
}

impl Shelf {
    /// An empty shelf holds no memory.
    pub fn new(topic: Topic) -> Self {
        Self { topic, events: VecDeque::new(), counts: BTreeMap::new(), dropped: Vec::new(), dropped_of_others: None }
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter()
    }

    pub fn dropped(&self) -> impl Iterator<Item = &Dropped> {
        self.dropped.iter().chain(&self.dropped_of_others)
    }

    pub fn add(&mut self, event: Event) {
        if let Some(position) = self.position_to_drop_for(&event)
            && let Some(dropped) = self.events.remove(position)
        {
            self.forget(&dropped);
        }
        *self.counts.entry(owner(&event).into()).or_default() += 1;
        self.events.push_back(event);
    }

    /// Gives `None` while there is room.
    fn position_to_drop_for(&self, new: &Event) -> Option<usize> {
        let (limit, limit_per_owner) = self.topic.limits();
        let oldest_of = |wanted: &str| self.events.iter().position(|event| owner(event) == wanted);
        if self.counts.get(owner(new)).is_some_and(|count| *count >= limit_per_owner) {
            return oldest_of(owner(new));
        }
        if self.events.len() < limit {
            return None;
        }
        let is_oldest_recent = new.time.since(self.events.front()?.time) <= RECENT;
        let (busiest, most) = self.counts.iter().max_by_key(|(_, count)| **count)?;
        if is_oldest_recent && *most > 1 { oldest_of(busiest) } else { Some(0) }
    }

    fn forget(&mut self, event: &Event) {
        let owner = owner(event);
        match self.counts.get_mut(owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.counts.remove(owner),
        }
        let of = (!owner.is_empty()).then(|| owner.into());
        let mut drop = Dropped { topic: self.topic, of, count: 1, until: event.time, last_sequence: event.sequence };
        if let Some(position) = self.dropped.iter().position(|earlier| earlier.of == drop.of) {
            drop.include(&self.dropped.remove(position));
        }
        self.dropped.push(drop);
        if self.dropped.len() > MAX_DROP_COUNTS {
            let mut others = Dropped { of: None, ..self.dropped.remove(0) };
            if let Some(earlier) = &self.dropped_of_others {
                others.include(earlier);
            }
            self.dropped_of_others = Some(others);
        }
    }
}
