//! The service files in `services_dir`, each of which is a declarer of its own.
//!
//! A round looks at every file, reads those that have changed and settled, and declares the sets that differ. `directory`
//! decides, `disk` makes the calls, and `load` turns text into services.

mod calls;
mod copies;
mod directory;
pub mod disk;
pub mod load;
pub mod trust;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use self::calls::Calls;
use self::copies::Copies;
use self::directory::{Directory, Haste};
use self::disk::{Listing, Look, Unlisted};
use self::load::Rules;
use crate::blocking::DISK;
use crate::config::Live;
use crate::file_events::{EVENT_DELAY, Events, POLL};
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
/// This bounds the text that is in memory before the directory's limit is applied to it.
const READS_AT_ONCE: usize = 16;

/// The reload task's end of its exchange with [`ServiceFiles`].
pub struct Handle {
    rescans: mpsc::Sender<oneshot::Sender<()>>,
    watched: watch::Receiver<BTreeSet<String>>,
}

/// The other end, for [`ServiceFiles::open`].
pub struct Channels {
    rescans: mpsc::Receiver<oneshot::Sender<()>>,
    watched: watch::Sender<BTreeSet<String>>,
}

pub fn channels() -> (Handle, Channels) {
    let (ask, asked) = mpsc::channel(1);
    let (set_watched, watched) = watch::channel(BTreeSet::new());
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
    pub fn watched(&self) -> BTreeSet<String> {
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
    copies: Copies,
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
            copies: Copies::open(state),
            watch: None,
            config_owner: None,
            faults: Subjects::new(Kind::Source),
            channels,
        };
        let copies_deadline = Instant::now() + STALLED_AFTER;
        _ = timeout(FIRST_READ_WITHIN, files.read_changes(Haste::AtOnce)).await;
        files.copies.wait_until(copies_deadline).await;
        files.restore().await;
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
        for due in self.directory.settle(haste, Instant::now()).chunks(READS_AT_ONCE) {
            let sights = BTreeMap::from_iter(due.iter().cloned());
            let paths = sights.keys().cloned().collect();
            let rules = self.rules.clone();
            let readings = self.calls.each(paths, move |path, _| load::read(path, &sights[path], &rules)).await;
            for (path, reading) in readings {
                self.directory.note_reading(&path, reading, Instant::now());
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

    async fn look_at_all(&self, listing: &Arc<Listing>) -> BTreeMap<PathBuf, Look> {
        let included = self.directory.included_files();
        let shared = listing.clone();
        let look = move |path: &_, room| shared.look(path, included.get(path).map_or(&[], Vec::as_slice), room);
        let events = self.watch.as_ref().and_then(|watch| watch.events.as_ref());
        let mut looks = BTreeMap::new();
        for (path, look) in self.calls.each(listing.files.clone(), look).await {
            let look = match (look, events) {
                (Some(Look::File(sight)), Some(events)) if events.is_being_written(&sight.resolved, sight.stamp) => {
                    Look::BeingWritten
                }
                (look, _) => look.unwrap_or(Look::Stalled),
            };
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

    /// Puts the last good copy in force for each file that has no better version.
    async fn restore(&mut self) {
        if let Some(copies) = self.copies.take_inherited() {
            self.directory.inherit(copies, Instant::now());
        }
        let copies = self.directory.copies_to_restore();
        let paths = copies.keys().cloned().collect();
        let rules = self.rules.clone();
        let restored = self.calls.each(paths, move |path, _| load::restore(path, &copies[path], &rules)).await;
        for (path, contents) in restored {
            if let Some(contents) = contents {
                self.directory.note_restored(&path, contents);
            }
        }
    }
}
