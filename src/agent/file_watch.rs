//! Noticing that the config file has changed and that its writer has finished.
//!
//! Any call that takes a path may hang, as on a lost network mount, so all of them run on threads of their own.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::blocking::Pool;
use crate::config::Config;
use crate::config::source::{LoadError, Loaded};
use crate::file_events::{EVENT_DELAY, Events, POLL, QUIET, Stamp};
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// These are apart from the state directory's threads, so that neither can use up the other's.
static THREADS: Pool = Pool::new("config", 4);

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
                Some(events) => _ = timeout(wait, events.activity()).await,
                None => sleep(wait).await,
            }
            // A busy neighbour in the directory may cause any number of events.
            sleep(EVENT_DELAY).await;
        }
    }

    fn is_being_written(&self) -> bool {
        let (Some(events), Some(target), Some(stamp)) = (&self.events, &self.target, self.latest[0]) else {
            return false;
        };
        events.is_being_written(target, stamp)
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
        let events = self.run_blocking(move || watch_file(&link, watched)).await;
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

/// Watches the file's directories, since editors and ConfigMaps replace the file. It blocks.
fn watch_file(link: &Path, target: PathBuf) -> notify::Result<Events> {
    let followed = target.clone();
    let mut events = Events::new(move |path| path == followed)?;
    let link = std::path::absolute(link)?;
    for directory in [target.parent(), link.parent()].into_iter().flatten() {
        events.watch(&directory.canonicalize()?)?;
    }
    // A file that is mounted by itself, as with `docker -v`, is written through a directory that we cannot see.
    _ = events.watch(&target);
    Ok(events)
}
