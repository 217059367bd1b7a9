//! The service files in `services_dir`, each of which is a declarer of its own.
//!
//! A round looks at every file, reads those that have changed and settled, and declares the sets that differ. `directory`
//! decides, `disk` makes the calls, and `load` turns text into services.

mod calls;
mod copies;
mod directory;
pub mod disk;
mod jobs;
pub mod load;
pub mod trust;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use self::calls::Calls;
use self::copies::Copies;
pub use self::directory::Watched;
use self::directory::{Directory, Haste};
use self::disk::{Listing, Look, Sight, Unlisted};
use self::jobs::{Jobs, LARGE_OVERDUE_AFTER, Size};
use self::load::{Reading, Rules};
use crate::blocking::DISK;
use crate::config::Live;
use crate::config::service::file::Contents;
use crate::file_events::{EVENT_DELAY, Events, POLL, Stamp};
use crate::node::{Declaration, Node};
use crate::state_dir::{STALLED_AFTER, StateDir};
use crate::telemetry::faults::Kind;
use crate::telemetry::faults::subjects::Subjects;

/// The start waits this long for the files, and then goes on with the last good copies of those that are not read yet.
const FIRST_READ_WITHIN: Duration = Duration::from_secs(5);
/// A reload waits this long for the files, which leaves it time to answer.
const RESCAN_WITHIN: Duration = Duration::from_secs(3);
/// A busy directory may cause any number of events, and each round looks at all of its files.
const ROUND_SPACING: Duration = Duration::from_millis(100);
/// The start and a reload wait this long for files that are slow to parse. Later rounds take up the rest.
const SLOW_FILES_WITHIN: Duration = Duration::from_secs(1);
/// A writer that the last process saw may have closed its file since, so its close is awaited only this long.
const EARLIER_WRITER_WITHIN: Duration = Duration::from_secs(30);

/// The reload task's end of its exchange with [`ServiceFiles`].
pub struct Handle {
    rescans: mpsc::Sender<oneshot::Sender<()>>,
    watched: watch::Receiver<Watched>,
}

/// The other end, for [`ServiceFiles::open`].
pub struct Channels {
    rescans: mpsc::Receiver<oneshot::Sender<()>>,
    watched: watch::Sender<Watched>,
}

pub fn channels() -> (Handle, Channels) {
    let (ask, asked) = mpsc::channel(1);
    let (set_watched, watched) = watch::channel(Watched::default());
    (Handle { rescans: ask, watched }, Channels { rescans: asked, watched: set_watched })
}

impl Handle {
    /// Waits, for a bounded time, until the files as they are now have been declared.
    pub async fn rescan(&self) {
        let ask = async {
            let (reply, done) = oneshot::channel();
            _ = self.rescans.send(reply).await;
            _ = done.await;
        };
        _ = timeout(RESCAN_WITHIN, ask).await;
    }

    /// The names in the `watch` lists of all files.
    pub fn watched(&self) -> Watched {
        self.watched.borrow().clone()
    }

    pub async fn watched_changed(&mut self) {
        if self.watched.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// The task that follows the directory. While that does not exist, it has no thread and makes two calls a second.
pub struct ServiceFiles {
    config: Live,
    rules: Arc<Rules>,
    directory: Directory,
    calls: Calls,
    /// Each reading comes with the rules under which it was made.
    readings: Jobs<(Reading, Arc<Rules>)>,
    restorings: Jobs<Option<Contents>>,
    copies: Copies,
    /// The files that were being written when the last process ended, until they are first seen.
    left_open: BTreeMap<PathBuf, Stamp>,
    watch: Option<Watch>,
    /// This is remembered for the moments in which an editor has moved agent.yaml away.
    config_owner: Option<u32>,
    faults: Subjects,
    channels: Channels,
}

/// The kernel's events for one directory.
struct Watch {
    /// The directory's path with no link in it, and its inode.
    identity: (PathBuf, u64),
    /// This is `None` if the host has refused them.
    events: Option<Events>,
}

impl ServiceFiles {
    /// Reads the files and their last good copies, within a bounded time. An agent with no config file has none.
    pub async fn open(config_path: Option<PathBuf>, config: Live, state: StateDir, channels: Channels) -> Option<Self> {
        let rules = Arc::new(Rules::of(&config_path?, &config.borrow()));
        let mut files = Self {
            config,
            rules,
            directory: Directory::default(),
            calls: Calls::default(),
            readings: Jobs::new(),
            restorings: Jobs::new(),
            copies: Copies::open(state),
            left_open: BTreeMap::new(),
            watch: None,
            config_owner: None,
            faults: Subjects::new(Kind::Source),
            channels,
        };
        files.copies.wait_until(Instant::now() + STALLED_AFTER).await;
        files.inherit();
        _ = timeout(FIRST_READ_WITHIN, files.read_changes(Haste::AtOnce)).await;
        _ = timeout(LARGE_OVERDUE_AFTER, files.restore_all()).await;
        Some(files)
    }

    /// Gives the sets that differ from those last taken, and brings the faults, `watch` and the copies up to date.
    pub fn take_changes(&mut self) -> Declaration {
        if !self.directory.take_has_changed() {
            return Declaration::default();
        }
        self.faults.show(&self.directory.findings(&self.rules));
        self.copies.save(self.directory.copies());
        let watched = self.directory.watched();
        if *self.channels.watched.borrow() != watched {
            self.channels.watched.send_replace(watched);
        }
        self.directory.take_declaration(&self.rules)
    }

    pub async fn follow(mut self, node: Arc<Node>) {
        loop {
            let request = self.next_round().await;
            let haste = if request.is_some() { Haste::AtOnce } else { Haste::OnceQuiet };
            self.follow_settings();
            self.read_changes(haste).await;
            self.inherit();
            self.restore().await;
            let declaration = self.take_changes();
            if !declaration.is_empty() {
                node.declare(declaration).await;
            }
            if let Some(reply) = request {
                _ = reply.send(());
            }
        }
    }

    /// Waits until there is a reason to look, and gives the request if that is the reason.
    async fn next_round(&mut self) -> Option<oneshot::Sender<()>> {
        let wait = self.directory.until_next_is_quiet(Instant::now()).map_or(POLL, |wait| wait.max(ROUND_SPACING));
        let events = self.watch.as_ref().and_then(|watch| watch.events.as_ref());
        let activity = async {
            match events {
                Some(events) => events.activity().await,
                None => std::future::pending().await,
            }
            sleep(ROUND_SPACING).await;
        };
        tokio::select! {
            _ = timeout(wait, activity) => None,
            Some(request) = self.channels.rescans.recv() => {
                sleep(EVENT_DELAY).await;
                Some(request)
            }
        }
    }

    fn follow_settings(&mut self) {
        let rules = Rules::of(&self.rules.config_path, &self.config.borrow());
        if rules != *self.rules {
            self.rules = Arc::new(rules);
            self.directory.read_all_again();
        }
    }

    /// It can be cancelled, and keeps what it has read by then.
    async fn read_changes(&mut self, haste: Haste) {
        self.take_readings();
        let listing = match self.list().await {
            Ok(listing) => listing.map(Arc::new),
            Err(error) => return self.directory.note_unlisted(&error),
        };
        self.follow_events(listing.as_deref()).await;
        let Some(listing) = listing else {
            self.directory.note_looks(BTreeMap::new(), false, Instant::now());
            self.directory.settle(haste, Instant::now());
            return;
        };
        self.config_owner = listing.config_owner;
        let looks = self.look_at_all(&listing).await;
        self.directory.note_looks(looks, listing.is_cut_short, Instant::now());
        for (path, sight) in self.directory.settle(haste, Instant::now()) {
            self.read(&path, sight).await;
        }
        if haste == Haste::AtOnce {
            _ = timeout(SLOW_FILES_WITHIN, self.readings.finish()).await;
        }
        self.take_readings();
    }

    async fn read(&mut self, path: &Path, sight: Sight) {
        let size = Size::of(sight.stamp.size);
        if self.readings.is_stuck(path, size) {
            return self.directory.note_reading(path, None, Instant::now());
        }
        let own_path = path.to_owned();
        let rules = self.rules.clone();
        self.readings.offer(path, size, move || (load::read(&own_path, &sight, &rules), rules)).await;
        self.take_readings();
    }

    fn take_readings(&mut self) {
        for (path, (reading, rules)) in self.readings.take_finished() {
            if rules == self.rules {
                self.directory.note_reading(&path, Some(reading), Instant::now());
            }
        }
    }

    /// Gives `None` if there is no directory.
    async fn list(&self) -> Result<Option<Listing>, Unlisted> {
        let rules = self.rules.clone();
        let config_owner = self.config_owner;
        let known = self.directory.paths();
        let list = move |directory: &_, _| disk::list(directory, &rules.config_path, config_owner, &known);
        let mut listed = self.calls.each(vec![self.rules.directory.clone()], list).await;
        listed.remove(&self.rules.directory).flatten().unwrap_or(Err(Unlisted::Stalled))
    }

    async fn look_at_all(&mut self, listing: &Arc<Listing>) -> BTreeMap<PathBuf, Look> {
        let included = self.directory.included_files();
        let shared = listing.clone();
        let look = move |path: &_, room| shared.look(path, included.get(path).map_or(&[], Vec::as_slice), room);
        let events = self.watch.as_ref().and_then(|watch| watch.events.as_ref());
        let mut looks = BTreeMap::new();
        for (path, look) in self.calls.each(listing.files.clone(), look).await {
            let mut look = look.unwrap_or(Look::Stalled);
            if let (Look::File(sight), Some(events)) = (&look, events) {
                if self.left_open.remove(&path) == Some(sight.stamp) {
                    events.presume_open(&sight.resolved, EARLIER_WRITER_WITHIN);
                }
                let is_being_written = events.is_being_written(&sight.resolved, sight.stamp);
                self.directory.note_writer(&path, is_being_written.then_some(sight.stamp));
                if is_being_written {
                    look = Look::BeingWritten;
                }
            }
            looks.insert(path, look);
        }
        looks
    }

    /// Asks for the kernel's events anew if the directory is another than before.
    async fn follow_events(&mut self, listing: Option<&Listing>) {
        let identity = listing.map(|listing| (listing.resolved().to_owned(), listing.metadata.ino()));
        if identity.as_ref() == self.watch.as_ref().map(|watch| &watch.identity) {
            return;
        }
        self.watch = None;
        let Some(identity) = identity else { return };
        let path = identity.0.clone();
        let Ok(events) = timeout(STALLED_AFTER, DISK.run(move || disk::watch(&path))).await else { return };
        if let Err(error) = &events {
            warn!(%error, "no file events for the service files; they are polled each second");
        }
        self.watch = Some(Watch { identity, events: events.ok() });
    }

    /// Takes the last process's copies, once they have been read.
    fn inherit(&mut self) {
        let Some(copies) = self.copies.take_inherited() else { return };
        self.left_open = copies.iter().filter_map(|(path, copy)| Some((path.clone(), copy.being_written?))).collect();
        self.directory.inherit(copies, Instant::now());
    }

    /// Puts the last good copy in force for each file that has no better version, as soon as it is parsed.
    async fn restore(&mut self) {
        for (path, copy) in self.directory.copies_to_restore() {
            let size = Size::of(copy.text.len() as u64);
            let own_path = path.clone();
            self.restorings.offer(&path, size, move || load::restore(&own_path, &copy)).await;
        }
        self.take_restored();
    }

    /// Waits for all copies but those that hang. A service that the first declaration lacks loses its node and its drain.
    async fn restore_all(&mut self) {
        loop {
            let waiting = self.directory.copies_to_restore().len();
            self.restore().await;
            self.restorings.finish().await;
            self.take_restored();
            self.take_readings();
            if self.directory.copies_to_restore().len() == waiting {
                return;
            }
        }
    }

    fn take_restored(&mut self) {
        for (path, contents) in self.restorings.take_finished() {
            self.directory.note_restored(&path, contents);
        }
    }
}
