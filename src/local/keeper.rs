//! Keeping the file of local services in step with the roster.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::kept::{self, KeptById, Snapshot};
use crate::clock::Calendar;
use crate::state_dir::{self, STALLED_AFTER, StateDir, Write};

/// The only writer of the file. It writes nothing until it has read what the last process left there.
pub struct Keeper {
    directory: StateDir,
    state: State,
}

enum State {
    Reading(JoinHandle<KeptById>),
    /// `write` is `None` while the file still holds what was read.
    Read {
        content: Arc<Snapshot>,
        write: Option<Write>,
    },
}

/// How a change gets to the disk.
#[derive(Clone)]
pub enum Record {
    NotNeeded,
    Write(Write),
    /// It has to wait until the file can be read.
    Blocked(Arc<std::path::Path>),
}

#[derive(Debug, thiserror::Error)]
pub enum NotRecorded {
    #[error("cannot write {0}")]
    Unwritten(#[from] state_dir::Error),
    #[error("{} cannot be read, so it is not replaced", .0.display())]
    Unread(Arc<std::path::Path>),
}

impl Record {
    pub async fn within(&self, patience: std::time::Duration) -> Result<(), NotRecorded> {
        match self {
            Self::NotNeeded => Ok(()),
            Self::Write(write) => Ok(write.within(patience).await?),
            Self::Blocked(path) => Err(NotRecorded::Unread(path.clone())),
        }
    }
}

impl Keeper {
    /// Gives the file's entries, or `None` if they are late. Then they come from [`Self::read`].
    pub async fn open(directory: StateDir) -> (Self, Option<KeptById>) {
        let reading = tokio::spawn(kept::load(directory.clone()));
        let mut keeper = Self { directory, state: State::Reading(reading) };
        let entries = timeout(STALLED_AFTER, keeper.read()).await.ok();
        (keeper, entries)
    }

    /// Gives the file's entries once they are read. Later calls never return.
    pub async fn read(&mut self) -> KeptById {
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
    pub fn keep(&mut self, entries: KeptById, is_awaited: bool) -> Record {
        let State::Read { content, write } = &mut self.state else {
            return Record::Blocked(self.directory.path(kept::FILE).into());
        };
        let snapshot = Snapshot { entries, calendar: Calendar::now() };
        let has_failed = write.as_ref().is_some_and(|write| matches!(write.outcome(), Some(Err(_))));
        if snapshot != **content || (has_failed && is_awaited) {
            *content = Arc::new(snapshot);
            *write = Some(kept::save(content.clone(), &self.directory));
        }
        write.clone().map_or(Record::NotNeeded, Record::Write)
    }
}
