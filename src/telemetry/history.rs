//! What this agent has lately seen and done. It is kept in memory, within fixed bounds.
//!
//! A part of the agent adds to it with one line, such as `Note::new(Kind::Up, "its checks pass").of(name, id).record()`.
//! A note must hold no secret, so it never quotes a check's reply or an instance's metadata.

mod event;
mod shelf;

use std::fmt::Display;
use std::sync::{LazyLock, Mutex};

use schemars::JsonSchema;
use serde::Serialize;

use self::event::Topic;
pub use self::event::{Event, Kind};
use self::shelf::{Dropped, Shelf};
use crate::clock::{Calendar, Moment};
use crate::locked;

/// Users and znodes choose some of an event's text, so each part of it is cut to this length.
const MAX_TEXT_BYTES: usize = 400;

static HISTORY: LazyLock<Mutex<History>> = LazyLock::new(Mutex::default);

/// An event that is being put together. It has no effect until it is recorded.
#[must_use]
pub struct Note(Event);

impl Note {
    pub fn new(kind: Kind, cause: impl Display) -> Self {
        let cause = shortened(cause);
        Self(Event { sequence: 0, time: Moment::now(), kind, service: None, id: None, subject: None, cause, by: None })
    }

    /// Names the service that it is about.
    pub fn service(mut self, name: &str) -> Self {
        self.0.service = Some(shortened(name));
        self
    }

    /// Names the instance that it is about.
    pub fn of(mut self, service: &str, id: &str) -> Self {
        self.0.id = Some(shortened(id));
        self.service(service)
    }

    /// Names what it is about, where that is no service: an ensemble or a file, for instance.
    pub fn about(mut self, subject: impl Display) -> Self {
        self.0.subject = Some(shortened(subject));
        self
    }

    /// Names who asked for it, if anyone did.
    pub fn by(mut self, sender: Option<&str>) -> Self {
        self.0.by = sender.map(shortened);
        self
    }

    /// It waits for nothing, and any thread may call it.
    pub fn record(self) {
        locked(&HISTORY).add(self.0);
    }
}

fn shortened(text: impl Display) -> Box<str> {
    let mut text = text.to_string();
    if text.len() > MAX_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text.push('…');
    }
    text.into()
}

/// Which events a reader wants. The default is all of them.
#[derive(Default)]
pub struct Query {
    /// A service's name in any letter case, or an instance's id.
    pub name: Option<String>,
    pub since: Option<Moment>,
    /// Only events with a higher [`Event::sequence`].
    pub after: u64,
}

/// The events that answer a query, and what is missing from them.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Events")]
pub struct Excerpt {
    /// Oldest first.
    pub events: Vec<Event>,
    /// Events that may match, and that were dropped for lack of room. It is empty if `events` is complete.
    pub dropped: Vec<Dropped>,
    /// When the record began, in RFC 3339. It does not outlast the agent's process.
    pub recorded_since: String,
    /// The `sequence` of the latest event, whether or not that matches. Ask with it as `after` to get only later ones.
    pub last_sequence: u64,
}

pub fn read(query: &Query) -> Excerpt {
    locked(&HISTORY).excerpt(query)
}

/// Each topic has a shelf of its own, so that no number of verdicts or instances can push out a drain.
struct History {
    began: Moment,
    last_sequence: u64,
    shelves: [Shelf; Topic::ALL.len()],
}

impl Default for History {
    fn default() -> Self {
        Self { began: Moment::now(), last_sequence: 0, shelves: Topic::ALL.map(Shelf::new) }
    }
}

impl History {
    fn add(&mut self, mut event: Event) {
        self.last_sequence += 1;
        event.sequence = self.last_sequence;
        self.shelves[event.kind.topic() as usize].add(event);
    }

    fn excerpt(&self, query: &Query) -> Excerpt {
        let name = query.name.as_deref();
        let is_in_span = |sequence, time| sequence > query.after && query.since.is_none_or(|since| time >= since);
        let mut events = Vec::new();
        for event in self.shelves.iter().flat_map(Shelf::events) {
            if is_in_span(event.sequence, event.time) && name.is_none_or(|name| event.is_of(name)) {
                events.push(event.clone());
            }
        }
        events.sort_unstable_by_key(|event| event.sequence);
        // Drops are counted by service, and an id's service is known from its events.
        let service = name.map(|name| events.first().and_then(|event| event.service.as_deref()).unwrap_or(name));
        let mut dropped = Vec::new();
        for drop in self.shelves.iter().flat_map(Shelf::dropped) {
            if is_in_span(drop.last_sequence, drop.until) && service.is_none_or(|name| drop.may_be_of(name)) {
                dropped.push(drop.clone());
            }
        }
        Excerpt {
            events,
            dropped,
            recorded_since: Calendar::now().timestamp(self.began).rfc3339(),
            last_sequence: self.last_sequence,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn add(history: &mut History, kind: Kind, service: &str, minutes_ago: u64) {
        let Note(event) = Note::new(kind, "a cause").of(service, &format!("{service}-1"));
        history.add(Event { time: Moment::now().before(Duration::from_secs(60 * minutes_ago)), ..event });
    }

    fn about(history: &History, name: &str) -> Excerpt {
        history.excerpt(&Query { name: Some(name.into()), ..Query::default() })
    }

    #[test]
    fn a_flapping_service_drops_only_its_own_events_and_not_its_drain() {
        let mut history = History::default();
        add(&mut history, Kind::Drained, "flappy", 300);
        add(&mut history, Kind::InstanceRemoved, "quiet", 300);
        for _ in 0..10_000 {
            add(&mut history, Kind::InstanceAdded, "flappy", 0);
        }
        let quiet = about(&history, "QUIET");
        assert_eq!((quiet.events.len(), quiet.dropped.len()), (1, 0));
        for name in ["flappy", "flappy-1"] {
            let flappy = about(&history, name);
            assert_eq!(flappy.events[0].kind, Kind::Drained);
            assert_eq!(flappy.events.len() as u64 + flappy.dropped[0].count, 10_001);
            assert_eq!(flappy.events.last().unwrap().sequence, flappy.last_sequence);
        }
    }

    #[test]
    fn a_full_record_drops_what_is_old_and_then_from_the_busiest() {
        let mut history = History::default();
        for number in 0..5000 {
            add(&mut history, Kind::InstanceAdded, &format!("old{number}"), 120);
        }
        add(&mut history, Kind::InstanceAdded, "quiet", 50);
        for _ in 0..100 {
            add(&mut history, Kind::InstanceAdded, "deployed", 40);
        }
        let last_hour = Query { since: Some(Moment::now().before(Duration::from_secs(3600))), ..Query::default() };
        let excerpt = history.excerpt(&last_hour);
        assert_eq!((excerpt.events.len(), excerpt.dropped.len()), (101, 0));

        for number in 0..5000 {
            add(&mut history, Kind::InstanceAdded, &format!("busy{}", number % 40), 0);
        }
        assert_eq!(about(&history, "quiet").events.len(), 1);
        let all = history.excerpt(&Query::default());
        assert!(all.events.len() <= 2048 && all.dropped.len() < 200);
        assert_eq!(all.events.len() as u64 + all.dropped.iter().map(|drop| drop.count).sum::<u64>(), 10_101);
    }

    #[test]
    fn a_reader_can_ask_for_only_what_is_new() {
        let mut history = History::default();
        add(&mut history, Kind::Up, "a", 0);
        let after = history.excerpt(&Query::default()).last_sequence;
        add(&mut history, Kind::Drained, "b", 0);
        add(&mut history, Kind::Down, "a", 0);
        let events = history.excerpt(&Query { after, ..Query::default() }).events;
        assert_eq!(Vec::from_iter(events.iter().map(|event| event.kind)), [Kind::Drained, Kind::Down]);
    }

    #[test]
    fn a_long_text_is_cut_between_characters() {
        assert_eq!(*shortened("注".repeat(1000)), "注".repeat(133) + "…");
    }
}
