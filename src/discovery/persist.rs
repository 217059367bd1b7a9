//! The cache on disk: for each ensemble, the names and each service's files, so that a change rewrites only what it touched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::timeout;

use super::files::{NamesFile, Shelf, Snapshot, StoredService, assemble};
use super::layers::Layers;
use super::names::KnownNames;
use crate::clock::Moment;
use crate::config::ensembles::Ensemble;
use crate::model::Timestamp;
use crate::model::registry::EnsembleId;
use crate::state_dir::{CACHE_FOLDER, StateDir, Survives, Write};

/// While nothing changes the names file is touched this often, which dates the lists for the next process.
pub const TOUCH_EVERY: Duration = Duration::from_secs(10);
/// A service's file that takes longer to write is recorded as behind.
const WRITE_WAIT: Duration = Duration::from_millis(500);

/// What the last process left of one ensemble.
#[derive(Default)]
pub struct Restored {
    pub names: Option<KnownNames>,
    pub services: Vec<StoredService>,
}

/// What has changed in one ensemble's part of the cache since it was last asked.
#[derive(Default)]
pub struct Unsaved {
    pub id: EnsembleId,
    pub names: Option<KnownNames>,
    pub services: Vec<Snapshot>,
    pub dropped: Vec<Arc<str>>,
    /// Whether ZooKeeper has listed every registry on the present connection.
    pub is_confirmed: bool,
}

/// Brings the files of all ensembles in line with the cache.
pub struct Writers {
    directory: StateDir,
    losses: watch::Receiver<()>,
    writers: Vec<Writer>,
    /// Whether the folder may have files that belong to none of `writers`.
    has_strays: bool,
}

/// Writes one ensemble's files, and records which of them it could not.
struct Writer {
    id: EnsembleId,
    shelf: Shelf,
    directory: StateDir,
    names: KnownNames,
    /// The moment as of which every file that is not `behind` is current.
    current_as_of: Moment,
    behind: BTreeMap<String, Behind>,
    services: BTreeMap<Arc<str>, Layers>,
    /// The files of the services that have gone stale since they were written, each with when. The names file dates
    /// them, so that an outage rewrites only that one.
    stale: BTreeMap<String, Moment>,
    /// The files that the names file lists as behind.
    recorded_as_behind: Vec<String>,
    last_names_write: Option<Write>,
}

/// A file that lacks what the cache holds.
struct Behind {
    current_until: Moment,
    /// `None` for a file that could not be read at the start, and has not been written since.
    write: Option<Write>,
}

/// Gives what is stored of each of the ensembles.
pub async fn restore(directory: StateDir, ensembles: &[&Ensemble]) -> (BTreeMap<EnsembleId, Restored>, Writers) {
    let each = ensembles.iter().map(|ensemble| restore_one(&directory, ensemble));
    let mut restored = BTreeMap::new();
    let mut writers = Vec::new();
    for (content, writer) in join_all(each).await {
        restored.insert(writer.id, content);
        writers.push(writer);
    }
    (restored, Writers { losses: directory.cache_losses(), directory, writers, has_strays: true })
}

async fn restore_one(directory: &StateDir, ensemble: &Ensemble) -> (Restored, Writer) {
    let mut writer = Writer::new(directory.clone(), ensemble.id);
    let names_file = writer.shelf.names_file();
    let (names, files) = tokio::join!(directory.read::<NamesFile>(&names_file), directory.list(CACHE_FOLDER));
    let mut files = files.unwrap_or_default();
    files.retain(|file| writer.shelf.has(file) && *file != names_file);
    let mut restored = Restored::default();
    let mut shared_date = Timestamp(0);
    let mut own_dates = BTreeMap::new();
    if let Ok(Some(mut names)) = names {
        shared_date = names.modified;
        own_dates = std::mem::take(&mut names.data.behind);
        restored.names = Some(names.data.into_names(shared_date));
    }
    let date_of = |file: &String| own_dates.get(file).copied().unwrap_or(shared_date);
    for file in &files {
        writer.behind.insert(file.clone(), Behind { current_until: Moment::from_wall(date_of(file)), write: None });
    }
    let mut unread = BTreeSet::from_iter(files.iter().cloned());
    let read = directory.read_all(files).await;
    for (file, _) in &read {
        unread.remove(file);
    }
    // The rest of such a service's files are only as new as their own times say.
    own_dates.extend(unread.into_iter().map(|file| (file, Timestamp(0))));
    let current_until = |service: &str| {
        let stem = writer.shelf.stem_of(service);
        let own = own_dates.range(stem.clone()..).take_while(|(file, _)| file.starts_with(&stem));
        own.map(|(_, date)| *date).min().unwrap_or(shared_date)
    };
    restored.services = assemble(read.into_iter().map(|(_, stored)| stored).collect(), current_until);
    (restored, writer)
}

impl Writers {
    /// Says whether files have been removed since the last call, so that the next write needs the whole cache.
    pub fn take_loss(&mut self) -> bool {
        let is_folder_lost = self.losses.borrow_and_update().has_changed();
        let mut last_outcomes = self.writers.iter().filter_map(|writer| writer.last_names_write.as_ref()?.outcome());
        let is_lost = is_folder_lost || last_outcomes.any(|outcome| outcome.is_err_and(|error| error.is_not_found()));
        if is_lost {
            for layers in self.writers.iter_mut().flat_map(|writer| writer.services.values_mut()) {
                layers.forget();
            }
        }
        is_lost
    }

    /// `all` has an item for each ensemble of the cache.
    pub async fn write(&mut self, all: Vec<Unsaved>) {
        let mut earlier = std::mem::take(&mut self.writers);
        for unsaved in &all {
            let writer = match earlier.iter().position(|writer| writer.id == unsaved.id) {
                Some(position) => earlier.swap_remove(position),
                None => Writer::new(self.directory.clone(), unsaved.id),
            };
            self.writers.push(writer);
        }
        if self.has_strays || !earlier.is_empty() {
            self.has_strays = false;
            self.remove_strays().await;
        }
        join_all(self.writers.iter_mut().zip(all).map(|(writer, unsaved)| writer.write(unsaved))).await;
    }

    /// Removes the files of the ensembles that are gone, since a later one may get the same id.
    async fn remove_strays(&self) {
        for file in self.directory.list(CACHE_FOLDER).await.unwrap_or_default() {
            if !self.writers.iter().any(|writer| writer.shelf.has(&file)) {
                self.directory.remove(&file);
            }
        }
    }
}

impl Writer {
    fn new(directory: StateDir, id: EnsembleId) -> Self {
        Self {
            id,
            shelf: Shelf::of(id),
            directory,
            names: KnownNames::default(),
            // A file that is first written by this process has its own modification time until the names date it.
            current_as_of: Moment::from_wall(Timestamp(0)),
            behind: BTreeMap::new(),
            services: BTreeMap::new(),
            stale: BTreeMap::new(),
            recorded_as_behind: Vec::new(),
            last_names_write: None,
        }
    }

    /// It waits only briefly for the disk. The state directory tries a failed write again by itself.
    async fn write(&mut self, unsaved: Unsaved) {
        let taken_at = Moment::now();
        let mut writes = Vec::new();
        for snapshot in unsaved.services {
            writes.extend(self.save(snapshot));
        }
        let mut unwanted = Vec::new();
        for name in unsaved.dropped {
            let levels = self.services.remove(&name).map_or(1, |layers| layers.most);
            self.stale.remove(&self.shelf.file_of(&name, 0));
            unwanted.extend((0..levels).map(|level| self.shelf.file_of(&name, level)));
        }
        if unsaved.is_confirmed {
            let inherited = self.behind.iter().filter(|(_, behind)| behind.write.is_none()).map(|(file, _)| file);
            let saved: foldhash::HashSet<_> = writes.iter().map(|(_, file)| file).collect();
            // The changes to an old list are needed until the new list is on the disk.
            let is_being_replaced = |file: &str| {
                let first = Shelf::first_beside(file);
                saved.contains(&first) || self.behind.get(&first).is_some_and(|behind| behind.write.is_some())
            };
            unwanted.extend(inherited.filter(|file| !saved.contains(file) && !is_being_replaced(file)).cloned());
        }
        for file in unwanted {
            writes.push((self.directory.remove(&file), file));
        }
        self.wait_for(writes).await;
        self.current_as_of = taken_at;
        self.write_names(unsaved.names);
    }

    /// Gives the write and its file, unless the disk has the instances already.
    fn save(&mut self, snapshot: Snapshot) -> Option<(Write, String)> {
        let name = snapshot.name.clone();
        let layers = self.services.entry(name.clone()).or_default();
        let first_file = self.shelf.file_of(&name, 0);
        self.stale.remove(&first_file);
        if layers.already_hold(&snapshot) {
            self.stale.extend(snapshot.stale_since.map(|since| (first_file, since)));
            return None;
        }
        let is_top_written = !self.behind.contains_key(&self.shelf.file_of(&name, layers.top()));
        let content = layers.add(snapshot, is_top_written);
        let file = self.shelf.file_of(&name, layers.top());
        Some((self.directory.save(&file, content, Survives::Crash), file))
    }

    async fn wait_for(&mut self, writes: Vec<(Write, String)>) {
        let all_tried = async {
            for (write, _) in &writes {
                _ = write.tried().await;
            }
        };
        _ = timeout(WRITE_WAIT, all_tried).await;
        for (write, file) in writes {
            let behind = self.behind.entry(file).or_insert(Behind { current_until: self.current_as_of, write: None });
            behind.write = Some(write);
        }
        self.behind.retain(|_, behind| !matches!(behind.write.as_ref().and_then(Write::outcome), Some(Ok(()))));
    }

    /// The files that are not current as of the shared date, each with the time until which it was.
    fn own_dates(&self) -> BTreeMap<String, Timestamp> {
        let mut dates = self.stale.clone();
        for (file, Behind { current_until, .. }) in &self.behind {
            let date = dates.entry(file.clone()).or_insert(*current_until);
            *date = *current_until.min(date);
        }
        dates.into_iter().map(|(file, date)| (file, date.to_wall())).collect()
    }

    fn write_names(&mut self, changed: Option<KnownNames>) {
        // A touch fails if someone has removed the file.
        let has_failed = matches!(self.last_names_write.as_ref().and_then(Write::outcome), Some(Err(_)));
        let behind = || self.behind.keys().chain(self.stale.keys());
        let is_outdated = changed.is_some() || has_failed || !behind().eq(&self.recorded_as_behind);
        if is_outdated {
            self.recorded_as_behind = behind().cloned().collect();
        }
        if let Some(names) = changed {
            self.names = names;
        }
        if is_outdated {
            let Some(file) = NamesFile::new(&self.names, self.own_dates()) else { return };
            self.last_names_write = Some(self.directory.save(&self.shelf.names_file(), file, Survives::Crash));
        }
        if self.last_names_write.is_some() {
            self.last_names_write = Some(self.directory.touch(&self.shelf.names_file(), self.current_as_of.to_wall()));
        }
    }
}
