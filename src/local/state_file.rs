//! Reading `local.json` at the start, and keeping it in step with the roster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::warn;

use super::saved::{Saved, SavedById, Snapshot};
use crate::clock::{Calendar, Moment};
use crate::json::Any;
use crate::model::Timestamp;
use crate::state_dir::{self, Amended, Ledger, STALLED_AFTER, StateDir, Survives, Write};

const FILE: &str = "local.json";
/// This file takes the entries that cannot be understood, which the next write of [`FILE`] leaves out.
const UNREADABLE_ENTRIES_FILE: &str = "local-entries.unreadable";

/// The only writer of the file. It writes nothing until it has read what the last process left there.
pub struct StateFile {
    directory: StateDir,
    state: State,
}

enum State {
    Reading(JoinHandle<Loaded>),
    /// `write` is `None` while the file still holds what was read.
    Read {
        ledger: Ledger<Snapshot>,
        write: Option<Write>,
    },
}

#[derive(Default)]
struct Loaded {
    entries: SavedById,
    had_amendments: bool,
}

/// What one step has changed. Its times go by the same calendar as the entries before it.
#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "E: Deserialize<'de>"))]
pub(super) struct Amendment<E> {
    /// Each takes the place of its id's entry, or with `None` removes that.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    entries: BTreeMap<Arc<str>, Option<E>>,
    /// These are for the entries in which nothing else has changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    heartbeats: BTreeMap<Arc<str>, Timestamp>,
}

/// How a change gets to the disk.
#[derive(Clone)]
pub enum PendingSave {
    NotNeeded,
    Write(Write),
    /// The change has to wait until the file at this path can be read.
    Blocked(Arc<Path>),
}

/// Why a change would not outlast a restart. It is still written once the disk allows.
#[derive(Debug, thiserror::Error)]
pub enum NotRecorded {
    #[error("cannot write {0}")]
    Unwritten(#[from] state_dir::Error),
    #[error("{} cannot be read, so it is not replaced", .0.display())]
    Unread(Arc<Path>),
}

impl PendingSave {
    /// Waits until the change is on the disk.
    pub async fn within(&self, patience: Duration) -> Result<(), NotRecorded> {
        match self {
            Self::NotNeeded => Ok(()),
            Self::Write(write) => Ok(write.within(patience).await?),
            Self::Blocked(path) => Err(NotRecorded::Unread(path.clone())),
        }
    }
}

impl StateFile {
    /// Gives the file's entries, or `None` if they are late. Then they come from [`Self::read`].
    pub async fn open(directory: StateDir) -> (Self, Option<SavedById>) {
        let reading = tokio::spawn(load(directory.clone()));
        let mut file = Self { directory, state: State::Reading(reading) };
        let entries = timeout(STALLED_AFTER, file.read()).await.ok();
        (file, entries)
    }

    /// Gives the file's entries once they are read. Later calls never return.
    ///
    /// The next [`Self::save`] must cover their ids, and all others that have any state.
    pub async fn read(&mut self) -> SavedById {
        let State::Reading(reading) = &mut self.state else { return std::future::pending().await };
        let Loaded { entries, had_amendments } = reading.await.unwrap_or_default();
        let shared = entries.iter().map(|(id, saved)| (id.clone(), Arc::new(saved.clone()))).collect();
        let content = Snapshot { entries: shared, calendar: Calendar::now() };
        let ledger = Ledger::new(self.directory.clone(), FILE, content, Survives::PowerLoss);
        // Otherwise a stop could leave the last process's amendments in the file.
        let write = if had_amendments { Some(ledger.rewrite(|_| {})) } else { None };
        self.state = State::Read { ledger, write };
        entries
    }

    /// Whether the wall clock has stepped since the file's times were written. After a reboot they would be wrong.
    pub fn is_out_of_date(&self) -> bool {
        let State::Read { ledger, .. } = &self.state else { return false };
        ledger.read(|content| content.calendar) != Calendar::now()
    }

    /// Writes those of these states that have changed. An id with none loses its entry.
    ///
    /// If `is_awaited`, a write that has failed is tried again at once.
    pub fn save(&mut self, mut states: BTreeMap<Arc<str>, Option<Saved>>, is_awaited: bool) -> PendingSave {
        let State::Read { ledger, write } = &mut self.state else {
            return PendingSave::Blocked(self.directory.path(FILE).into());
        };
        let calendar = Calendar::now();
        let has_stepped = ledger.read(|content| content.calendar != calendar);
        let has_failed = write.as_ref().is_some_and(|write| matches!(write.outcome(), Some(Err(_))));
        ledger.read(|content| states.retain(|id, state| content.get(id) != state.as_ref()));
        if has_stepped || (has_failed && is_awaited) {
            *write = Some(ledger.rewrite(|content| content.update(&states, calendar)));
        } else if !states.is_empty() {
            *write = Some(amend(ledger, &states, calendar));
        }
        match write {
            Some(write) => PendingSave::Write(write.clone()),
            None => PendingSave::NotNeeded,
        }
    }
}

fn amend(ledger: &Ledger<Snapshot>, states: &BTreeMap<Arc<str>, Option<Saved>>, calendar: Calendar) -> Write {
    let mut amendment = Amendment { entries: BTreeMap::new(), heartbeats: BTreeMap::new() };
    for (id, state) in states {
        match ledger.read(|content| state.as_ref()?.heartbeat_alone_since(content.get(id)?)) {
            Some(heartbeat) => _ = amendment.heartbeats.insert(id.clone(), calendar.timestamp(heartbeat)),
            None => _ = amendment.entries.insert(id.clone(), state.as_ref().map(|state| state.stored(calendar))),
        }
    }
    // A heartbeat that a power cut takes only makes the service wait for its next one.
    let survives = if amendment.entries.is_empty() { Survives::Crash } else { Survives::PowerLoss };
    ledger.amend(&amendment, survives, |content| content.update(states, calendar))
}

/// Waits for as long as the file cannot be read. An entry that cannot be understood costs only itself.
async fn load(directory: StateDir) -> Loaded {
    let Some(Amended { content, amendments }) = directory.read_ledger(FILE).await else { return Loaded::default() };
    let mut loaded = Loaded { entries: SavedById::new(), had_amendments: !amendments.is_empty() };
    let mut unreadable = BTreeMap::new();
    for (id, Any(entry)) in amended(content, amendments) {
        match Saved::parse(&id, &entry, Calendar::now(), Moment::now()) {
            Ok(saved) => {
                loaded.entries.insert(id, saved);
            }
            Err(error) => {
                warn!(id = &*id, %error, "cannot use this entry of {FILE}; it is moved to {UNREADABLE_ENTRIES_FILE}");
                unreadable.insert(id, entry);
            }
        }
    }
    if !unreadable.is_empty() {
        directory.save(UNREADABLE_ENTRIES_FILE, unreadable, Survives::PowerLoss);
    }
    loaded
}

pub(super) fn amended(mut stored: BTreeMap<Arc<str>, Any>, amendments: Vec<Amendment<Any>>) -> BTreeMap<Arc<str>, Any> {
    for Amendment { entries, heartbeats } in amendments {
        for (id, entry) in entries {
            match entry {
                Some(entry) => stored.insert(id, entry),
                None => stored.remove(&id),
            };
        }
        for (id, time) in heartbeats {
            if let Some(entry) = stored.get_mut(&id).and_then(|Any(entry)| entry.as_object_mut()) {
                entry.insert("heartbeat".into(), time.0.into());
            }
        }
    }
    stored
}
