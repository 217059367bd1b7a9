//! The last good version of each file, which the state directory keeps for the next process.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::load::GoodCopy;
use crate::state_dir::{StateDir, Survives};

const FILE: &str = "service-files.json";

pub type CopiesByPath = BTreeMap<PathBuf, GoodCopy>;

/// The only writer of the file. It writes nothing until what the last process left there has been taken.
pub struct Copies {
    directory: StateDir,
    state: State,
}

enum State {
    Reading(oneshot::Receiver<CopiesByPath>),
    Read(CopiesByPath),
    /// This is what the file holds, or soon will.
    Saved(CopiesByPath),
}

impl Copies {
    pub fn open(directory: StateDir) -> Self {
        let (read, reading) = oneshot::channel();
        let reader = directory.clone();
        tokio::spawn(async move {
            let stored = reader.read_eventually(FILE).await;
            _ = read.send(stored.map(|stored| stored.data).unwrap_or_default());
        });
        Self { directory, state: State::Reading(reading) }
    }

    /// Waits for the last process's copies, but not past the deadline.
    pub async fn wait_until(&mut self, deadline: Instant) {
        if let State::Reading(reading) = &mut self.state
            && let Ok(copies) = timeout_at(deadline, reading).await
        {
            self.state = State::Read(copies.unwrap_or_default());
        }
    }

    /// Gives the last process's copies, once, after they have been read.
    pub fn take_inherited(&mut self) -> Option<CopiesByPath> {
        let copies = match &mut self.state {
            State::Reading(reading) => reading.try_recv().ok()?,
            State::Read(copies) => std::mem::take(copies),
            State::Saved(_) => return None,
        };
        self.state = State::Saved(copies.clone());
        Some(copies)
    }

    pub fn save(&mut self, copies: CopiesByPath) {
        if let State::Saved(saved) = &mut self.state
            && *saved != copies
        {
            self.directory.save(FILE, copies.clone(), Survives::PowerLoss);
            *saved = copies;
        }
    }
}
