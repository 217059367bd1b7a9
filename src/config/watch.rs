//! Noticing that the config file has changed and that its writer has finished.
//!
//! Any call that takes a path may hang, as on a lost network mount, so all of them run on threads of their own.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep, timeout};

use crate::blocking::Pool;
use crate::faults::{Affected, Indicator, Kind};

/// These are apart from the state directory's threads, so that neither can use up the other's.
static THREADS: Pool = Pool::new("config", 4);

/// A file counts as whole once it is closed and has stayed the same for this long.
const QUIET: Duration = Duration::from_millis(600);
/// Catches what events cannot: a replaced directory, a network file system, a secret elsewhere.
const POLL: Duration = Duration::from_secs(1);
/// Events are taken in batches, since a busy neighbour in the directory may cause any number.
const EVENT_SPACING: Duration = Duration::from_millis(10);
/// A call that takes longer raises the fault.
const STALLED_AFTER: Duration = Duration::from_secs(3);

/// Follows the config file and the files that it includes. Its methods wait for as long as those take to answer, and
/// show that as a fault. Each can be cancelled.
pub struct FileWatch {
    /// The config file, then the files that it includes.
    paths: Vec<PathBuf>,
    /// The files as they were last read whole.
    applied: Vec<Option<Stamp>>,
    latest: Vec<Option<Stamp>>,
    latest_since: Instant,
    /// Where the config file's links led when `events` was last set up.
    target: Option<PathBuf>,
    events: Option<Events>,
    stall: Indicator,
    pipe: Indicator,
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

    /// Runs `read`, which also gives the files that the config includes. Says whether what it read was whole: no
    /// writer had the file open, or changed it meanwhile.
    pub async fn read<T: Send + 'static>(
        &mut self,
        read: impl FnOnce() -> (T, Vec<PathBuf>) + Send + 'static,
    ) -> (T, bool) {
        self.look().await;
        let before = self.latest.clone();
        let (content, included) = self.call(read).await;
        self.look().await;
        let is_whole = !self.is_being_written() && self.latest == before;
        self.paths.truncate(1);
        self.paths.extend(BTreeSet::from_iter(included));
        self.look().await;
        self.applied.clear();
        if is_whole {
            self.applied.clone_from(&self.latest);
            self.applied[0] = before[0];
        }
        (content, is_whole)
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

    pub async fn changed(&mut self) {
        loop {
            self.look().await;
            let is_pending = self.latest != self.applied && !self.is_being_written();
            let wait = if is_pending { QUIET.saturating_sub(self.latest_since.elapsed()) } else { POLL };
            if wait.is_zero() {
                return;
            }
            match &mut self.events {
                Some(events) => _ = timeout(wait, events.next()).await,
                None => sleep(wait).await,
            }
        }
    }

    fn is_being_written(&self) -> bool {
        let is_open = self.events.as_ref().is_some_and(|events| events.is_open_for_writing);
        is_open && self.latest[0].is_some_and(|stamp| stamp.was_written)
    }

    async fn look(&mut self) {
        let paths = self.paths.clone();
        let current = self.call(move || Vec::from_iter(paths.iter().map(|path| Stamp::of(path)))).await;
        if current != self.latest {
            self.follow_links().await;
            self.latest = current;
            self.latest_since = Instant::now();
        }
        if let Some(events) = &mut self.events {
            events.take();
        }
    }

    async fn follow_links(&mut self) {
        let path = self.path().to_owned();
        let Ok(target) = self.call(move || path.canonicalize()).await else { return };
        if self.events.is_some() && self.target.as_ref() == Some(&target) {
            return;
        }
        let link = self.path().to_owned();
        let watched = target.clone();
        let events = self.call(move || Watches::new(&link, &watched)).await.and_then(Events::new);
        if let Err(error) = &events {
            tracing::warn!(%error, "no file events for the config; it is polled each second");
        }
        self.events = events.ok();
        self.target = Some(target);
    }

    async fn call<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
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
        let file: Metadata = path.metadata().ok()?;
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

/// The kernel's watches for one config file. They are on directories, since editors and ConfigMaps replace the file.
struct Watches {
    inotify: Inotify,
    /// The directory that really holds the file, and the file's name there.
    place: (WatchDescriptor, OsString),
    /// A file that is mounted by itself, as with `docker -v`, is written through a directory that we cannot see.
    file: Option<WatchDescriptor>,
}

const WRITTEN: AddWatchFlags = AddWatchFlags::IN_MODIFY;
const FINISHED: AddWatchFlags =
    AddWatchFlags::IN_CLOSE_WRITE.union(AddWatchFlags::IN_DELETE).union(AddWatchFlags::IN_MOVE);
const REPLACED: AddWatchFlags = AddWatchFlags::IN_CREATE.union(AddWatchFlags::IN_MOVE);

impl Watches {
    /// It blocks.
    fn new(link: &Path, target: &Path) -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        let watch_parent =
            |path: &Path| inotify.add_watch(path.parent().unwrap_or(path), WRITTEN | FINISHED | REPLACED);
        watch_parent(&std::path::absolute(link)?)?;
        let place = (watch_parent(target)?, target.file_name().unwrap_or_default().to_owned());
        let file = inotify.add_watch(target, WRITTEN | FINISHED).ok();
        Ok(Self { inotify, place, file })
    }
}

impl AsRawFd for Watches {
    fn as_raw_fd(&self) -> RawFd {
        self.inotify.as_fd().as_raw_fd()
    }
}

/// What the watches have said. Reading them never blocks, and takes no thread.
struct Events {
    watches: AsyncFd<Watches>,
    is_open_for_writing: bool,
}

impl Events {
    #[allow(deprecated, reason = "its successor is unsafe, and asks only that the descriptor is owned, as this one is")]
    fn new(watches: Watches) -> io::Result<Self> {
        Ok(Self { watches: AsyncFd::new(watches)?, is_open_for_writing: false })
    }

    /// Waits for an event that may have changed the file.
    async fn next(&mut self) {
        loop {
            match self.watches.readable().await {
                Ok(mut readiness) => readiness.clear_ready(),
                Err(_) => std::future::pending().await,
            }
            let is_stirred = self.take();
            sleep(EVENT_SPACING).await;
            if is_stirred {
                return;
            }
        }
    }

    /// Takes in the events so far, and says whether one of them may have changed the file.
    fn take(&mut self) -> bool {
        let Watches { inotify, place: (directory, name), file } = self.watches.get_ref();
        let mut is_stirred = false;
        while let Ok(events) = inotify.read_events() {
            for event in events {
                let is_ours = Some(event.wd) == *file || (event.wd == *directory && event.name.as_ref() == Some(name));
                if is_ours && event.mask.intersects(WRITTEN | FINISHED) {
                    self.is_open_for_writing = event.mask.contains(WRITTEN);
                } else if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                    // The close may be among the events that were lost.
                    self.is_open_for_writing = false;
                }
                is_stirred |= is_ours || event.mask.intersects(REPLACED);
            }
        }
        is_stirred
    }
}
