//! What the next process needs in order to take this one's nodes over.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::config::Live;
use crate::model::registry::EnsembleId;
use crate::state_dir::{Amended, Ledger, STALLED_AFTER, StateDir, Survives, Write};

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

/// What [`Paths`] has for one path.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PathRecord {
    pub sequential: bool,
    pub instances: Vec<Arc<str>>,
}

/// Each takes the place of its path's record, or with `None` removes that.
type PathChanges = BTreeMap<Arc<str>, Option<PathRecord>>;

impl Paths {
    fn get(&self, path: &str) -> Option<PathRecord> {
        let sequential = *self.paths.get(path)?;
        Some(PathRecord { sequential, instances: self.instances.get(path).cloned().unwrap_or_default() })
    }

    fn set(&mut self, path: &str, record: Option<PathRecord>) {
        if let Some(PathRecord { sequential, instances }) = record {
            self.paths.insert(path.into(), sequential);
            self.instances.insert(path.into(), instances);
        } else {
            self.paths.remove(path);
            self.instances.remove(path);
        }
    }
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
pub(super) struct Content {
    #[serde(flatten)]
    first: Arc<Record>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<(EnsembleId, Arc<Record>)>,
}

/// The content of the file, by ensemble.
#[derive(Clone)]
pub(super) struct Records(BTreeMap<EnsembleId, Arc<Record>>);

#[derive(Serialize, Deserialize)]
pub(super) struct Amendment {
    ensemble: EnsembleId,
    paths: PathChanges,
}

impl Serialize for Records {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut others = self.0.clone();
        let first = others.remove(&EnsembleId::FIRST).unwrap_or_default();
        Content { first, others: others.into_iter().collect() }.serialize(serializer)
    }
}

impl Records {
    pub(super) fn of(content: Content, amendments: &[Amendment]) -> Self {
        let mut records = Self(content.others.into_iter().chain([(EnsembleId::FIRST, content.first)]).collect());
        for amendment in amendments {
            records.apply(amendment);
        }
        records
    }

    fn apply(&mut self, amendment: &Amendment) {
        let record = Arc::make_mut(self.0.entry(amendment.ensemble).or_default());
        for (path, path_record) in &amendment.paths {
            record.written.set(path, path_record.clone());
        }
    }
}

/// The file that the journals of all ensembles share.
#[derive(Clone)]
pub struct JournalFile {
    directory: StateDir,
    config: Live,
    opened: Instant,
    is_read: watch::Receiver<bool>,
    /// It is there once the predecessor's file is read, and has that one's record of each ensemble until its journal
    /// saves another.
    ledger: Arc<OnceLock<Ledger<Records>>>,
}

impl JournalFile {
    /// Starts to read the predecessor's file.
    pub fn open(directory: StateDir, config: Live) -> Self {
        let (set_is_read, is_read) = watch::channel(false);
        let file = Self { directory, config, opened: Instant::now(), is_read, ledger: Arc::default() };
        tokio::spawn(file.clone().read(set_is_read));
        file
    }

    async fn read(self, is_read: watch::Sender<bool>) {
        let empty = Amended { content: Content::default(), amendments: Vec::new() };
        let Amended { content, amendments } = self.directory.read_ledger(FILE).await.unwrap_or(empty);
        let is_of_one_ensemble = content.others.is_empty();
        let mut records = Records::of(content, &amendments);
        if is_of_one_ensemble {
            // Release 0.1 did not record its servers, so its nodes may be in any ensemble that is written to.
            let first = records.0[&EnsembleId::FIRST].clone();
            for registry in self.config.borrow().placement.written_registries() {
                records.0.insert(registry.ensemble, first.clone());
            }
        }
        let ledger = self.ledger.get_or_init(|| Ledger::new(self.directory.clone(), FILE, records, Survives::Crash));
        if !amendments.is_empty() {
            // Otherwise a stop could leave the predecessor's amendments in the file.
            ledger.rewrite(|_| {});
        }
        is_read.send_replace(true);
    }

    pub(super) fn of(self, ensemble: EnsembleId) -> Journal {
        Journal {
            file: self,
            ensemble,
            record: Record::default(),
            unsaved: PathChanges::new(),
            has_inherited: false,
            last_write: None,
        }
    }

    fn inherited(&self, ensemble: EnsembleId) -> Record {
        let record = self.ledger.get().and_then(|ledger| ledger.read(|records| records.0.get(&ensemble).cloned()));
        record.map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    /// Gives `None`, and writes nothing, before the predecessor's file is read.
    fn save(&self, ensemble: EnsembleId, record: Record) -> Option<Write> {
        let config = self.config.borrow().clone();
        let replace = |records: &mut Records| {
            records.0.insert(ensemble, Arc::new(record));
            records.0.retain(|id, _| config.ensemble(*id).is_some());
        };
        Some(self.ledger.get()?.rewrite(replace))
    }

    fn amend(&self, amendment: &Amendment) -> Option<Write> {
        Some(self.ledger.get()?.amend(amendment, Survives::Crash, |records| records.apply(amendment)))
    }
}

/// The sessions of this agent in one ensemble and the paths that they wrote, kept on disk.
///
/// If the disk lacks some of it, a successor waits for our session to expire instead of taking its nodes over.
pub struct Journal {
    file: JournalFile,
    ensemble: EnsembleId,
    record: Record,
    /// What `record` has, and the file lacks.
    unsaved: PathChanges,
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
            self.last_write = self.file.save(self.ensemble, self.record.clone());
        }
        inherited.written
    }

    /// Whether this is the session that was recorded last.
    pub fn is_latest(&self, session: i64) -> bool {
        self.record.sessions.last() == Some(&session)
    }

    /// Call this before any write to ZooKeeper, with the paths that have changed. It waits only briefly, and not at all
    /// while the disk is behind.
    ///
    /// Only a new session or a new path is saved at once. Reading a path that was given up once more does no harm.
    pub async fn cover(&mut self, session: i64, paths: Vec<(Arc<str>, Option<PathRecord>)>) {
        let has_new_path = self.note(paths);
        let is_new_session = !self.is_latest(session);
        if is_new_session {
            let surplus = self.record.sessions.len().saturating_sub(MAX_SESSIONS - 1);
            self.record.sessions.drain(..surplus);
            self.record.sessions.push(session);
        } else if !has_new_path {
            return;
        }
        let paths = std::mem::take(&mut self.unsaved);
        if !self.has_inherited {
            return;
        }
        let is_disk_behind = self.last_write.as_ref().is_some_and(|write| write.outcome().is_none());
        self.last_write = if is_new_session {
            self.file.save(self.ensemble, self.record.clone())
        } else {
            self.file.amend(&Amendment { ensemble: self.ensemble, paths })
        };
        if let Some(write) = self.last_write.as_ref().filter(|_| !is_disk_behind) {
            _ = write.within(WRITE_WAIT).await;
        }
    }

    /// Brings the record up to date, and says whether the file lacks any of its paths.
    fn note(&mut self, paths: Vec<(Arc<str>, Option<PathRecord>)>) -> bool {
        let mut has_new_path = false;
        for (path, new) in paths {
            let old = self.record.written.get(&path);
            if old != new {
                // A path that was given up is still in the file until the next write.
                has_new_path |= old.is_none() && !self.unsaved.contains_key(&path);
                self.record.written.set(&path, new.clone());
                self.unsaved.insert(path, new);
            }
        }
        has_new_path
    }
}
