//! Noticing that the config file has changed and that its writer has finished.
//!
//! Any call that takes a path may hang, as on a lost network mount, so all of them run on threads of their own.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::blocking::Pool;
use crate::config::Config;
use crate::config::source::{LoadError, Loaded};
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// These are apart from the state directory's threads, so that neither can use up the other's.
static THREADS: Pool = Pool::new("config", 4);

/// A file counts as whole once it is closed and has stayed the same for this long.
const QUIET: Duration = Duration::from_millis(600);
/// Polling catches what events cannot: a replaced directory, a network file system, a secret elsewhere.
const POLL: Duration = Duration::from_secs(1);
/// Events come through another thread, so those of a write just made, or just ended, may be this far behind.
const EVENT_DELAY: Duration = Duration::from_millis(10);
/// A call that takes longer raises the fault.
const STALLED_AFTER: Duration = Duration::from_secs(3);

/// Follows the config file and the files that it includes. Its methods wait for as long as those take to answer, and
/// show that as a fault. Each can be cancelled.
pub struct FileWatch {
    /// The config file, then the files that it includes.
    paths: Vec<PathBuf>,
    /// The files as they were last read whole.
    applied: Vec<Option<Stamp>>,
    /// The files as they were last seen, in the order of `paths`. One that is missing has `None`.
    latest: Vec<Option<Stamp>>,
    latest_since: Instant,
    /// Where the config file's links led when `events` was last set up.
    target: Option<PathBuf>,
    events: Option<Events>,
    stall: Indicator,
    pipe: Indicator,
}

/// One reading of the config file.
pub struct Reading {
    pub config: Result<Config, LoadError>,
    /// Whether no writer had the file open, or changed it meanwhile.
    pub is_whole: bool,
}

/// What tells one state of a file from another, through any symbolic links.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
    /// Setting a file's time gives a write's event with no close to follow. A write leaves the two times equal.
    was_written: bool,
    is_pipe: bool,
}

impl FileWatch {
    /// Starts the first thread. It looks at no file yet.
    pub fn new(path: &Path) -> io::Result<Self> {
        THREADS.start()?;
        Ok(Self {
            paths: vec![path.to_owned()],
            applied: Vec::new(),
            latest: Vec::new(),
            latest_since: Instant::now(),
            target: None,
            events: None,
            stall: Indicator::new(Kind::Config, path.display()),
            pipe: Indicator::new(Kind::Config, path.display()),
        })
    }

    pub fn path(&self) -> &Path {
        &self.paths[0]
    }

    /// Runs `load` on the config file, and follows the files that it includes from then on.
    pub async fn read(&mut self, load: impl FnOnce(&Path) -> Loaded + Send + 'static) -> Reading {
        sleep(EVENT_DELAY).await;
        self.refresh_stamps().await;
        let before = self.latest.clone();
        let path = self.path().to_owned();
        let Loaded { config, included_files } = self.run_blocking(move || load(&path)).await;
        self.refresh_stamps().await;
        let is_whole = !self.is_being_written() && self.latest == before;
        self.paths.truncate(1);
        self.paths.extend(BTreeSet::from_iter(included_files));
        self.refresh_stamps().await;
        self.applied.clear();
        if is_whole {
            self.applied.clone_from(&self.latest);
            self.applied[0] = before[0];
        }
        Reading { config, is_whole }
    }

    /// Call this after each reload. If that has failed and one of the files is a pipe, this shows it as a fault.
    pub fn report_pipes(&self, has_failed: bool) {
        let is_pipe = |stamp: &Option<Stamp>| stamp.is_some_and(|stamp| stamp.is_pipe);
        match self.latest.iter().position(is_pipe) {
            Some(position) if has_failed => {
                let cause = format!("{} is a pipe", self.paths[position].display());
                self.pipe.raise("the config cannot be read again", cause, Affected::AllServices);
            }
            _ => self.pipe.clear(),
        }
    }

    /// Whether any of the files differs from what was last read whole.
    pub async fn has_changed(&mut self) -> bool {
        self.refresh_stamps().await;
        self.latest != self.applied
    }

    /// Returns once a file has changed and its writer has finished.
    pub async fn changed(&mut self) {
        loop {
            self.refresh_stamps().await;
            let is_pending = self.latest != self.applied && !self.is_being_written();
            let wait = if is_pending { QUIET.saturating_sub(self.latest_since.elapsed()) } else { POLL };
            if wait.is_zero() {
                return;
            }
            match &self.events {
                Some(events) => _ = timeout(wait, events.state.activity.notified()).await,
                None => sleep(wait).await,
            }
            // A busy neighbour in the directory may cause any number of events.
            sleep(EVENT_DELAY).await;
        }
    }

    fn is_being_written(&self) -> bool {
        let is_open = self.events.as_ref().is_some_and(|events| events.state.is_open_for_writing.load(Relaxed));
        is_open && self.latest[0].is_some_and(|stamp| stamp.was_written)
    }

    async fn refresh_stamps(&mut self) {
        let paths = self.paths.clone();
        let current = self.run_blocking(move || Vec::from_iter(paths.iter().map(|path| Stamp::of(path)))).await;
        if current != self.latest {
            self.follow_links().await;
            self.latest = current;
            self.latest_since = Instant::now();
        }
    }

    /// Asks for the kernel's events anew if the config file's links now lead elsewhere.
    async fn follow_links(&mut self) {
        let path = self.path().to_owned();
        let Ok(target) = self.run_blocking(move || path.canonicalize()).await else { return };
        if self.events.is_some() && self.target.as_ref() == Some(&target) {
            return;
        }
        let link = self.path().to_owned();
        let watched = target.clone();
        let events = self.run_blocking(move || Events::watch(&link, &watched)).await;
        if let Err(error) = &events {
            tracing::warn!(%error, "no file events for the config; it is polled each second");
        }
        self.events = events.ok();
        self.target = Some(target);
    }

    /// Runs `work` on a thread, and shows a fault while it is late.
    async fn run_blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let mut call = std::pin::pin!(THREADS.run(work));
        let outcome = match timeout(STALLED_AFTER, &mut call).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let cause = "it, or a file that it names, does not answer";
                self.stall.raise("changes to the config file are not followed", cause, Affected::AllServices);
                call.await
            }
        };
        self.stall.clear();
        outcome
    }
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some(Self {
            inode: file.ino(),
            size: file.size(),
            changed,
            was_written: (file.mtime(), file.mtime_nsec()) == changed,
            is_pipe: file.file_type().is_fifo(),
        })
    }
}

/// The kernel's events for one config file, for as long as this lives.
struct Events {
    _watcher: RecommendedWatcher,
    state: Arc<EventState>,
}

/// What the events have said.
#[derive(Default)]
struct EventState {
    /// This is notified of each event that may have changed the file.
    activity: Notify,
    is_open_for_writing: AtomicBool,
}

impl Events {
    /// Watches the file's directories, since editors and ConfigMaps replace the file. It blocks.
    fn watch(link: &Path, target: &Path) -> notify::Result<Self> {
        let state = Arc::<EventState>::default();
        let handler = {
            let state = state.clone();
            let target = target.to_owned();
            move |event| state.note(event, &target)
        };
        let mut watcher = notify::recommended_watcher(handler)?;
        let link = std::path::absolute(link)?;
        for directory in [target.parent(), link.parent()].into_iter().flatten() {
            let directory = directory.canonicalize()?;
            watcher.watch(&directory, RecursiveMode::NonRecursive)?;
        }
        // A file that is mounted by itself, as with `docker -v`, is written through a directory that we cannot see.
        _ = watcher.watch(target, RecursiveMode::NonRecursive);
        Ok(Self { _watcher: watcher, state })
    }
}

impl EventState {
    fn note(&self, event: notify::Result<notify::Event>, file: &Path) {
        let Ok(event) = event else { return };
        let is_ours = event.paths.iter().any(|path| path == file);
        let is_write = matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
        let is_rename = matches!(event.kind, EventKind::Modify(ModifyKind::Name(_)));
        let is_close = event.kind == EventKind::Access(AccessKind::Close(AccessMode::Write));
        let is_end_of_write = is_close || is_rename || event.kind.is_remove();
        if is_ours && (is_write || is_end_of_write) {
            self.is_open_for_writing.store(is_write, Relaxed);
        } else if event.need_rescan() {
            // The close may be among the events that were lost.
            self.is_open_for_writing.store(false, Relaxed);
        } else if !is_rename && !event.kind.is_create() {
            return;
        }
        self.activity.notify_one();
    }
}
