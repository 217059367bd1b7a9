//! What the next process needs in order to take this one's nodes over.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::config::Live;
use crate::locked;
use crate::model::registry::EnsembleId;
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

/// One ensemble's part of the file.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    /// Ours and our predecessors', latest last. Only their nodes are ever replaced.
    sessions: Vec<i64>,
    #[serde(flatten)]
    written: Paths,
}

#[derive(Default, Serialize, Deserialize)]
struct Content {
    #[serde(flatten)]
    first: Arc<Record>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<(EnsembleId, Arc<Record>)>,
}

/// The file that the journals of all ensembles share.
#[derive(Clone)]
pub struct JournalFile {
    directory: StateDir,
    config: Live,
    opened: Instant,
    /// The file is not replaced before the predecessor's is read.
    is_read: watch::Receiver<bool>,
    /// The predecessor's record of each ensemble, until its journal saves another.
    records: Arc<Mutex<BTreeMap<EnsembleId, Arc<Record>>>>,
}

impl JournalFile {
    /// Starts to read the predecessor's file.
    pub fn open(directory: StateDir, config: Live) -> Self {
        let (set_is_read, is_read) = watch::channel(false);
        let file = Self { directory, config, opened: Instant::now(), is_read, records: Arc::default() };
        tokio::spawn(file.clone().read(set_is_read));
        file
    }

    async fn read(self, is_read: watch::Sender<bool>) {
        let stored = self.directory.read_eventually::<Content>(FILE).await;
        let Content { first, others } = stored.map(|stored| stored.data).unwrap_or_default();
        let mut records = locked(&self.records);
        if others.is_empty() {
            // Release 0.1 did not record its servers, so its nodes may be in any ensemble that is written to.
            for registry in self.config.borrow().placement.written_registries() {
                records.insert(registry.ensemble, first.clone());
            }
        }
        records.extend(others);
        records.insert(EnsembleId::FIRST, first);
        is_read.send_replace(true);
    }

    pub(super) fn of(self, ensemble: EnsembleId) -> Journal {
        Journal { file: self, ensemble, record: Record::default(), has_inherited: false, last_write: None }
    }

    fn inherited(&self, ensemble: EnsembleId) -> Record {
        locked(&self.records).get(&ensemble).map(|record| Record::clone(record)).unwrap_or_default()
    }

    fn save(&self, ensemble: EnsembleId, record: Record) -> Write {
        let mut records = locked(&self.records);
        records.insert(ensemble, Arc::new(record));
        records.retain(|id, _| self.config.borrow().ensemble(*id).is_some());
        let mut others = records.clone();
        let first = others.remove(&EnsembleId::FIRST).unwrap_or_default();
        let content = Content { first, others: others.into_iter().collect() };
        self.directory.save(FILE, content, Survives::Crash)
    }
}

/// The sessions of this agent in one ensemble and the paths that they wrote, kept on disk.
///
/// If the disk lacks some of it, a successor waits for our session to expire instead of taking its nodes over.
pub struct Journal {
    file: JournalFile,
    ensemble: EnsembleId,
    record: Record,
    has_inherited: bool,
    last_write: Option<Write>,
}

impl Journal {
    pub fn sessions(&self) -> &[i64] {
        &self.record.sessions
    }

    /// Waits a short time for [`Self::inherit`], and gives no paths if the file is late.
    pub async fn inherit_at_start(&mut self) -> Paths {
        timeout_at(self.file.opened + STALLED_AFTER, self.inherit()).await.unwrap_or_default()
    }

    /// Takes in the predecessor's file once it is read, and gives its paths. Later calls never return.
    pub async fn inherit(&mut self) -> Paths {
        if self.has_inherited {
            return std::future::pending().await;
        }
        _ = self.file.is_read.wait_for(|is_read| *is_read).await;
        let inherited = self.file.inherited(self.ensemble);
        self.has_inherited = true;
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
        if !self.has_inherited {
            return;
        }
        let is_disk_behind = self.last_write.as_ref().is_some_and(|write| write.outcome().is_none());
        let write = self.save();
        if !is_disk_behind {
            _ = write.within(WRITE_WAIT).await;
        }
    }

    fn save(&mut self) -> &Write {
        self.last_write.insert(self.file.save(self.ensemble, self.record.clone()))
    }
}
