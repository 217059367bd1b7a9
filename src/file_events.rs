//! Telling that a file has changed, and whether its writer has finished.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::locked;

/// A file counts as whole once it is closed and has stayed the same for this long.
pub const QUIET: Duration = Duration::from_millis(600);
/// Polling catches what events cannot: a replaced directory, a network file system, a secret elsewhere.
pub const POLL: Duration = Duration::from_secs(1);
/// Events come through another thread, so those of a write just made, or just ended, may be this far behind.
pub const EVENT_DELAY: Duration = Duration::from_millis(10);

/// What tells one state of a file from another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    pub size: u64,
    changed: (i64, i64),
    /// Setting a file's time gives a write's event with no close to follow. A write leaves the two times equal.
    was_written: bool,
    pub is_pipe: bool,
}

impl Stamp {
    /// Follows symbolic links, and gives `None` for a file that is missing. It blocks.
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::from)
    }
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        let changed = (file.ctime(), file.ctime_nsec());
        Self {
            inode: file.ino(),
            size: file.size(),
            changed,
            was_written: (file.mtime(), file.mtime_nsec()) == changed,
            is_pipe: file.file_type().is_fifo(),
        }
    }
}

/// The kernel's events for some files, for as long as this lives. It costs a thread.
pub struct Events {
    watcher: RecommendedWatcher,
    state: Arc<State>,
}

/// What the events have said.
#[derive(Default)]
struct State {
    activity: Notify,
    /// A file that is only presumed to be open has the time at which that ends.
    open_for_writing: Mutex<BTreeMap<PathBuf, Option<Instant>>>,
}

impl Events {
    /// `is_followed` picks the files whose writers matter, among those that [`Self::watch`] covers.
    pub fn new(is_followed: impl Fn(&Path) -> bool + Send + 'static) -> notify::Result<Self> {
        let state = Arc::<State>::default();
        let noted = state.clone();
        let watcher = notify::recommended_watcher(move |event| {
            if let Ok(event) = event {
                noted.note(&event, &is_followed);
            }
        })?;
        Ok(Self { watcher, state })
    }

    /// Adds a file, or the files of a directory. The path must hold no link. It blocks.
    pub fn watch(&mut self, path: &Path) -> notify::Result<()> {
        self.watcher.watch(path, RecursiveMode::NonRecursive)
    }

    /// Returns after an event that may have changed a followed file.
    pub async fn activity(&self) {
        self.state.activity.notified().await;
    }

    /// Whether a program has written to the file, which now has this stamp, and has not closed it yet.
    pub fn is_being_written(&self, path: &Path, stamp: Stamp) -> bool {
        let open_for_writing = locked(&self.state.open_for_writing);
        let is_open = open_for_writing.get(path).is_some_and(|end| end.is_none_or(|end| Instant::now() < end));
        stamp.was_written && is_open
    }

    /// Counts a file as being written until an event says otherwise, but at most for this long.
    pub fn presume_open(&self, path: &Path, limit: Duration) {
        locked(&self.state.open_for_writing).entry(path.into()).or_insert(Some(Instant::now() + limit));
    }
}

impl State {
    fn note(&self, event: &notify::Event, is_followed: impl Fn(&Path) -> bool) {
        let is_write = matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
        let is_rename = matches!(event.kind, EventKind::Modify(ModifyKind::Name(_)));
        let is_close = event.kind == EventKind::Access(AccessKind::Close(AccessMode::Write));
        let is_end_of_write = is_close || is_rename || event.kind.is_remove();
        // Any new name may be a link on the way to a followed file.
        let mut is_activity = is_rename || event.kind.is_create();
        let mut open_for_writing = locked(&self.open_for_writing);
        for path in event.paths.iter().filter(|path| is_followed(path)) {
            if is_write {
                open_for_writing.insert(path.clone(), None);
            } else if is_end_of_write {
                open_for_writing.remove(path);
            }
            is_activity |= is_write || is_end_of_write;
        }
        if event.need_rescan() {
            // A close may be among the events that were lost.
            open_for_writing.clear();
            is_activity = true;
        }
        if is_activity {
            self.activity.notify_one();
        }
    }
}
