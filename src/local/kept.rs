//! What is kept of each local service across restarts, and the file that holds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use tracing::warn;

use super::Drain;
use crate::clock::{Calendar, Moment};
use crate::json::Any;
use crate::model::Timestamp;
use crate::state_dir::{StateDir, Survives, Write};

pub const FILE: &str = "local.json";
/// Takes the entries that cannot be understood, which the next write of [`FILE`] leaves out.
const UNREADABLE_ENTRIES_FILE: &str = "local-entries.unreadable";

pub type KeptById = BTreeMap<Arc<str>, Kept>;

/// The part of a service's state that outlasts the process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kept {
    /// The body of a run-time registration. `None` for a service of the file.
    pub request: Option<Arc<Value>>,
    pub drain: Option<Drain>,
    /// The setting as last seen, so that a resume outlasts it.
    pub starts_drained: bool,
    /// Keeping this leaves the node's data and any warm-up untouched by a restart.
    pub in_service: Option<InService>,
    pub heartbeat: Option<Moment>,
    /// Where its listening socket was seen and not yet missed, so that the next process notices if it is gone.
    pub listener: Option<String>,
}

/// When a service came into service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InService {
    /// The time that its nodes give. A step of the wall clock does not change it.
    pub published: Timestamp,
    /// Warm-up counts from here.
    pub since: Moment,
}

/// The content of the file.
#[derive(Clone, PartialEq)]
pub struct Snapshot {
    pub entries: KeptById,
    pub calendar: Calendar,
}

/// One entry of the file. Releases ignore the keys that they do not know, so keys can be added within a version.
#[derive(Serialize, Deserialize)]
struct StoredEntry<Request> {
    request: Option<Request>,
    drain: Option<StoredDrain>,
    starts_drained: bool,
    since: Option<Timestamp>,
    heartbeat: Option<Timestamp>,
    listener: Option<String>,
    /// Version 0.1 has only `since`, which is the same until the wall clock steps.
    warm_up_since: Option<Timestamp>,
    calendar: Option<Calendar>,
}

#[derive(Serialize, Deserialize)]
struct StoredDrain {
    reason: String,
    until: Option<Timestamp>,
}

/// Waits for as long as the file cannot be read. An entry that cannot be understood costs only itself.
pub async fn load(directory: StateDir) -> KeptById {
    let stored = directory.read_eventually::<BTreeMap<Arc<str>, Any>>(FILE).await;
    let mut entries = KeptById::new();
    let mut unreadable = BTreeMap::new();
    for (id, Any(entry)) in stored.map(|stored| stored.data).unwrap_or_default() {
        match Kept::parse(&entry, Calendar::now(), Moment::now()) {
            Ok(kept) => _ = entries.insert(id, kept),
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

pub fn save(snapshot: Arc<Snapshot>, directory: &StateDir) -> Write {
    directory.save(FILE, snapshot, Survives::PowerLoss)
}

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries.iter().map(|(id, kept)| (id, kept.stored(self.calendar))))
    }
}

impl Kept {
    fn stored(&self, calendar: Calendar) -> StoredEntry<&Value> {
        let on_the_wall = |moment| calendar.timestamp(moment);
        let drain = self.drain.as_ref();
        StoredEntry {
            request: self.request.as_deref(),
            drain: drain.map(|drain| StoredDrain { reason: drain.reason.clone(), until: drain.until.map(on_the_wall) }),
            starts_drained: self.starts_drained,
            since: self.in_service.map(|in_service| in_service.published),
            heartbeat: self.heartbeat.map(on_the_wall),
            listener: self.listener.clone(),
            warm_up_since: self.in_service.map(|in_service| on_the_wall(in_service.since)),
            calendar: Some(calendar),
        }
    }

    fn parse(entry: &Value, calendar: Calendar, now: Moment) -> serde_json::Result<Self> {
        let stored = StoredEntry::<Any>::deserialize(entry)?;
        let calendar = calendar.for_times_of(stored.calendar);
        let moment = |time| calendar.moment(time);
        let in_service = stored.since.map(|published| {
            let since = moment(stored.warm_up_since.unwrap_or(published));
            // A start in the future was stored before a step of unknown size. Most services are long warm.
            InService { published, since: if since <= now { since } else { Moment::LONG_AGO } }
        });
        Ok(Self {
            request: stored.request.map(|Any(request)| Arc::new(request)),
            drain: stored.drain.map(|drain| Drain { reason: drain.reason, until: drain.until.map(moment) }),
            starts_drained: stored.starts_drained,
            in_service,
            heartbeat: stored.heartbeat.map(|time| moment(time).min(now)),
            listener: stored.listener,
        })
    }
}
