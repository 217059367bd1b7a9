//! What the disk keeps of the registry, so that the next process can go on with true deltas.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Serialize, Serializer};
use tokio::time::timeout;

use super::history::SavedHistory;
use super::member::{Member, Summary};
use crate::locked;
use crate::state_dir::{StateDir, Survives, Write};

const SUMMARIES_FILE: &str = "eureka/instances.json";
const HISTORY_FILE: &str = "eureka/changes.json";
/// How long a reply waits for the disk to have what it shows.
const WRITE_WAIT: Duration = Duration::from_millis(250);
/// Without the files, clients are sent every instance again, which is better than a late reply.
const READ_WAIT: Duration = Duration::from_secs(1);

/// The summaries' file and the history's file. Nothing here waits long for the disk, or fails with it.
pub struct RegistryFiles {
    directory: StateDir,
    last_writes: Mutex<Vec<Write>>,
}

/// What an earlier registry left.
pub struct Loaded {
    pub summaries: Vec<Summary>,
    pub history: SavedHistory,
}

/// What the files lack.
pub struct Unsaved {
    /// This is `None` while the history has every change since the summaries were written.
    pub members: Option<Vec<Arc<Member>>>,
    pub history: SavedHistory,
}

/// Serializes as the members' summaries, one at a time.
struct Summaries(Vec<Arc<Member>>);

impl Serialize for Summaries {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|member| member.summary()))
    }
}

impl RegistryFiles {
    pub fn new(directory: StateDir) -> Self {
        Self { directory, last_writes: Mutex::default() }
    }

    /// Gives `None` unless both files can be read, and have all that this process wrote to them.
    pub async fn load(&self) -> Option<Loaded> {
        let is_up_to_date = locked(&self.last_writes).iter().all(|write| matches!(write.outcome(), Some(Ok(()))));
        if !is_up_to_date {
            return None;
        }
        let read = async { tokio::join!(self.directory.read(SUMMARIES_FILE), self.directory.read(HISTORY_FILE)) };
        let Ok((Ok(Some(summaries)), Ok(Some(history)))) = timeout(READ_WAIT, read).await else { return None };
        Some(Loaded { summaries: summaries.data, history: history.data })
    }

    /// Waits briefly for the writes, and not at all while the disk is behind with earlier ones.
    pub async fn save(&self, unsaved: Unsaved) {
        let is_disk_behind = locked(&self.last_writes).iter().any(|write| write.outcome().is_none());
        let patience = if is_disk_behind { Duration::ZERO } else { WRITE_WAIT };
        let mut writes = Vec::new();
        if let Some(members) = unsaved.members {
            // The summaries go first, since the history may have dropped changes that only they now have.
            let write = self.directory.save(SUMMARIES_FILE, Summaries(members), Survives::Crash);
            _ = write.within(patience).await;
            writes.push(write);
        }
        let write = self.directory.save(HISTORY_FILE, unsaved.history, Survives::Crash);
        writes.push(write.clone());
        *locked(&self.last_writes) = writes;
        _ = write.within(patience).await;
    }
}
