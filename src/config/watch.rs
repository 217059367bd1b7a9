//! Noticing that the config file has changed and that its writer has finished.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

/// A file counts as whole once it is closed and has stayed the same for this long.
const QUIET: Duration = Duration::from_millis(600);
/// Catches what events cannot: a replaced directory, a network file system, a secret elsewhere.
const POLL: Duration = Duration::from_secs(1);
const EVENT_DELAY: Duration = Duration::from_millis(10);

/// Inode, size and change time of each file, through any symbolic links.
type Fingerprint = Vec<Option<(u64, u64, i64, i64)>>;

pub struct FileWatch {
    /// The config file, then the files that it includes.
    paths: Vec<PathBuf>,
    applied: Fingerprint,
    latest: (Fingerprint, Instant),
    signals: Arc<Signals>,
    watcher: Option<(PathBuf, RecommendedWatcher)>,
}

#[derive(Default)]
struct Signals {
    stirred: Notify,
    open_for_writing: AtomicBool,
}

impl FileWatch {
    /// Call this before the first read of the file, so that no change falls between the two.
    pub fn new(path: &Path) -> Self {
        let paths = vec![path.to_owned()];
        let applied = fingerprint(&paths);
        let mut watch =
            Self { paths, latest: (applied.clone(), Instant::now()), applied, signals: Arc::default(), watcher: None };
        watch.follow_links();
        watch
    }

    pub fn path(&self) -> &Path {
        &self.paths[0]
    }

    pub fn include(&mut self, files: &[PathBuf]) {
        self.paths.truncate(1);
        self.applied.truncate(1);
        self.paths.extend(files.iter().cloned().collect::<BTreeSet<_>>());
        self.applied.extend(fingerprint(&self.paths[1..]));
    }

    fn is_being_written(&self) -> bool {
        // Setting a file's time gives a write's event with no close to follow. A write leaves the two times equal.
        let was_written = |file: Metadata| (file.mtime(), file.mtime_nsec()) == (file.ctime(), file.ctime_nsec());
        self.signals.open_for_writing.load(Relaxed) && self.path().metadata().is_ok_and(was_written)
    }

    /// Runs `read` off this thread. `None` if a writer has the file open, or changed it meanwhile.
    pub async fn read_whole<T: Send + 'static>(&mut self, read: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        // Events come through another thread, so those of a write just made, or just ended, may be on their way.
        sleep(EVENT_DELAY).await;
        let before = fingerprint(&self.paths);
        let content = tokio::task::spawn_blocking(read).await.ok()?;
        let is_whole = !self.is_being_written() && fingerprint(&self.paths) == before;
        self.applied = if is_whole { before } else { Fingerprint::new() };
        is_whole.then_some(content)
    }

    pub async fn changed(&mut self) {
        loop {
            let current = fingerprint(&self.paths);
            if current != self.latest.0 {
                self.latest = (current, Instant::now());
                self.follow_links();
            }
            let pending = self.latest.0 != self.applied && !self.is_being_written();
            let wait = if pending { QUIET.saturating_sub(self.latest.1.elapsed()) } else { POLL };
            if wait.is_zero() {
                return;
            }
            _ = timeout(wait, self.signals.stirred.notified()).await;
        }
    }

    /// Watches directories, since editors and ConfigMaps replace the file.
    fn follow_links(&mut self) {
        let Ok(target) = self.path().canonicalize() else { return };
        if self.watcher.as_ref().is_some_and(|(watched, _)| *watched == target) {
            return;
        }
        self.signals.open_for_writing.store(false, Relaxed);
        let (signals, file) = (self.signals.clone(), target.clone());
        let watcher = notify::recommended_watcher(move |event| signals.note(event, &file)).and_then(|mut watcher| {
            let link = std::path::absolute(self.path())?;
            for directory in [target.parent(), link.parent()].into_iter().flatten().flat_map(Path::canonicalize) {
                watcher.watch(&directory, RecursiveMode::NonRecursive)?;
            }
            // A file that is mounted by itself, as with `docker -v`, is written through a directory that we cannot see.
            _ = watcher.watch(&target, RecursiveMode::NonRecursive);
            Ok(watcher)
        });
        match watcher {
            Ok(watcher) => self.watcher = Some((target, watcher)),
            Err(error) => tracing::warn!(%error, "no file events for the config; it is polled each second"),
        }
    }
}

impl Signals {
    fn note(&self, event: notify::Result<notify::Event>, file: &Path) {
        let Ok(event) = event else { return };
        let ours = event.paths.iter().any(|path| path == file);
        match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) if ours => self.open_for_writing.store(true, Relaxed),
            EventKind::Access(AccessKind::Close(AccessMode::Write))
            | EventKind::Remove(_)
            | EventKind::Modify(ModifyKind::Name(_))
                if ours =>
            {
                self.open_for_writing.store(false, Relaxed);
            }
            EventKind::Create(_) | EventKind::Modify(ModifyKind::Name(_)) => {}
            _ => return,
        }
        self.stirred.notify_one();
    }
}

fn fingerprint(paths: &[PathBuf]) -> Fingerprint {
    let of =
        |path: &PathBuf| path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
    paths.iter().map(of).collect()
}
