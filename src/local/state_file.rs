//! Reading `local.json` at the start, and keeping it in step with the roster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::warn;

use super::saved::{Saved, SavedById, Snapshot};
use crate::clock::{Calendar, Moment};
use crate::json::Any;
use crate::state_dir::{self, STALLED_AFTER, StateDir, Survives, Write};

const FILE: &str = "local.json";
/// This file takes the entries that cannot be understood, which the next write of [`FILE`] leaves out.
const UNREADABLE_ENTRIES_FILE: &str = "local-entries.unreadable";

/// The only writer of the file. It writes nothing until it has read what the last process left there.
pub struct StateFile {
    directory: StateDir,
    state: State,
}

enum State {
    Reading(JoinHandle<SavedById>),
    /// `write` is `None` while the file still holds what was read.
    Read {
        content: Arc<Snapshot>,
        write: Option<Write>,
    },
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
    pub async fn read(&mut self) -> SavedById {
        let State::Reading(reading) = &mut self.state else { return std::future::pending().await };
        let entries = reading.await.unwrap_or_default();
        let content = Arc::new(Snapshot { entries: entries.clone(), calendar: Calendar::now() });
        self.state = State::Read { content, write: None };
        entries
    }

    /// Whether the wall clock has stepped since the file's times were written. After a reboot they would be wrong.
    pub fn is_out_of_date(&self) -> bool {
        matches!(&self.state, State::Read { content, .. } if content.calendar != Calendar::now())
    }

    /// Writes the entries if they have changed. If `is_awaited`, a write that has failed is tried again at once.
    pub fn save(&mut self, entries: SavedById, is_awaited: bool) -> PendingSave {
        let State::Read { content, write } = &mut self.state else {
            return PendingSave::Blocked(self.directory.path(FILE).into());
        };
        let snapshot = Snapshot { entries, calendar: Calendar::now() };
        let has_failed = write.as_ref().is_some_and(|write| matches!(write.outcome(), Some(Err(_))));
        if snapshot != **content || (has_failed && is_awaited) {
            *content = Arc::new(snapshot);
            *write = Some(self.directory.save(FILE, content.clone(), Survives::PowerLoss));
        }
        match write {
            Some(write) => PendingSave::Write(write.clone()),
            None => PendingSave::NotNeeded,
        }
    }
}

/// Waits for as long as the file cannot be read. An entry that cannot be understood costs only itself.
async fn load(directory: StateDir) -> SavedById {
    let mut entries = SavedById::new();
    let Some(stored) = directory.read_eventually::<BTreeMap<Arc<str>, Any>>(FILE).await else { return entries };
    let mut unreadable = BTreeMap::new();
    for (id, Any(entry)) in stored.data {
        match Saved::parse(&id, &entry, Calendar::now(), Moment::now()) {
            Ok(saved) => {
                entries.insert(id, saved);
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
    entries
}
