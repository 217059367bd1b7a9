//! What the next process needs in order to take this one's nodes over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use crate::state_dir::{STALLED_AFTER, StateDir, Survives, Write};

const FILE: &str = "sessions.json";
/// Older sessions are long expired, unless the agent restarts in a tight loop.
const MAX_SESSIONS: usize = 64;
/// How long writes to ZooKeeper wait for the record that covers them.
const WRITE_WAIT: Duration = Duration::from_millis(250);

/// Where this agent's sessions may hold nodes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Paths {
    /// Each path, and whether its nodes are sequential.
    #[serde(rename = "sites")]
    pub paths: BTreeMap<String, bool>,
    /// The instances whose nodes are at each path. Release 0.1 did not record them.
    #[serde(default)]
    pub instances: BTreeMap<String, Vec<Arc<str>>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    /// Ours and our predecessors', latest last. Only their nodes are ever replaced.
    sessions: Vec<i64>,
    #[serde(flatten)]
    written: Paths,
}

/// The sessions of this agent and the paths that they wrote, kept on disk.
///
/// If the disk lacks some of it, a successor waits for our session to expire instead of taking its nodes over.
pub struct Journal {
    directory: StateDir,
    record: Record,
    /// The read of the predecessor's file, until it is inherited. The file is not replaced before that.
    reading: Option<JoinHandle<Record>>,
    opened: Instant,
    last_write: Option<Write>,
}

impl Journal {
    /// Starts to read the predecessor's file.
    pub fn open(directory: StateDir) -> Self {
        let source = directory.clone();
        let read = async move { source.read_eventually(FILE).await.map(|stored| stored.data).unwrap_or_default() };
        Self {
            directory,
            record: Record::default(),
            reading: Some(tokio::spawn(read)),
            opened: Instant::now(),
            last_write: None,
        }
    }

    pub fn sessions(&self) -> &[i64] {
        &self.record.sessions
    }

    /// Waits a short time for [`Self::inherit`], and gives no paths if the file is late.
    pub async fn inherit_at_start(&mut self) -> Paths {
        timeout_at(self.opened + STALLED_AFTER, self.inherit()).await.unwrap_or_default()
    }

    /// Takes in the predecessor's file once it is read, and gives its paths. Later calls never return.
    pub async fn inherit(&mut self) -> Paths {
        let Some(reading) = &mut self.reading else { return std::future::pending().await };
        let inherited = reading.await.unwrap_or_default();
        self.reading = None;
        let own = std::mem::replace(&mut self.record, inherited.clone());
        if !own.sessions.is_empty() {
            self.record.sessions.extend(own.sessions);
            self.record.written.paths.extend(own.written.paths);
            self.record.written.instances.extend(own.written.instances);
            self.save();
        }
        inherited.written
    }

    /// Whether the record has this session and each of these paths.
    ///
    /// A path that was given up can wait for the next write: reading it once more does no harm.
    pub fn covers<'a>(&self, session: i64, mut paths: impl Iterator<Item = &'a String>) -> bool {
        self.is_latest(session) && paths.all(|path| self.record.written.paths.contains_key(path))
    }

    /// Whether this is the session that was recorded last.
    pub fn is_latest(&self, session: i64) -> bool {
        self.record.sessions.last() == Some(&session)
    }

    /// Call this before writes that the record does not cover. It waits only briefly, and not at all while the disk
    /// is behind.
    pub async fn record(&mut self, session: i64, written: Paths) {
        if !self.is_latest(session) {
            let surplus = self.record.sessions.len().saturating_sub(MAX_SESSIONS - 1);
            self.record.sessions.drain(..surplus);
            self.record.sessions.push(session);
        }
        self.record.written = written;
        if self.reading.is_some() {
            return;
        }
        let is_disk_behind = self.last_write.as_ref().is_some_and(|write| write.outcome().is_none());
        let write = self.save();
        if !is_disk_behind {
            _ = write.within(WRITE_WAIT).await;
        }
    }

    fn save(&mut self) -> &Write {
        self.last_write.insert(self.directory.save(FILE, self.record.clone(), Survives::Crash))
    }
}
