//! Finding the paths that need attention, without looking at the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use tokio::time::Instant;

use super::path::ManagedPath;
use crate::store::parent;

/// A path can change only while it is [taken](Self::take) out, which keeps everything else here true.
#[derive(Default)]
pub struct PathIndex {
    by_path: BTreeMap<Arc<str>, ManagedPath>,
    /// Each of the [instances](ManagedPath::instances) of each path, with that path.
    by_instance: BTreeSet<(Arc<str>, Arc<str>)>,
    by_due: BTreeSet<(Instant, Arc<str>)>,
    /// The paths that nobody wants, or that someone no longer does.
    being_left: BTreeSet<Arc<str>>,
    /// The paths that need room in the session and have none, with their bytes.
    without_room: BTreeMap<Arc<str>, usize>,
    session_bytes: usize,
    admitted_bytes: usize,
    changed_paths: BTreeSet<Arc<str>>,
    changed_instances: BTreeSet<Arc<str>>,
}

impl PathIndex {
    pub fn get(&self, path: &str) -> Option<&ManagedPath> {
        self.by_path.get(path)
    }

    pub fn take(&mut self, path: &str) -> Option<ManagedPath> {
        let (path, managed) = self.by_path.remove_entry(path)?;
        for id in managed.instances() {
            self.by_instance.remove(&(id.clone(), path.clone()));
            self.changed_instances.insert(id.clone());
        }
        if let Some(due) = managed.due() {
            self.by_due.remove(&(due, path.clone()));
        }
        self.being_left.remove(&path);
        self.without_room.remove(&path);
        self.session_bytes -= managed.session_bytes();
        if managed.has_room {
            self.admitted_bytes -= managed.session_bytes();
        }
        self.changed_paths.insert(path);
        Some(managed)
    }

    /// Adds a path that is not here. One that is finished is dropped instead.
    pub fn put(&mut self, managed: ManagedPath) {
        if managed.is_finished() {
            return;
        }
        let path = managed.path().clone();
        for id in managed.instances() {
            self.by_instance.insert((id.clone(), path.clone()));
            self.changed_instances.insert(id.clone());
        }
        if let Some(due) = managed.due() {
            self.by_due.insert((due, path.clone()));
        }
        if managed.wanted().is_empty() || !managed.leaving().is_empty() {
            self.being_left.insert(path.clone());
        }
        let bytes = managed.session_bytes();
        self.session_bytes += bytes;
        if managed.has_room {
            self.admitted_bytes += bytes;
        } else if bytes > 0 {
            self.without_room.insert(path.clone(), bytes);
        }
        self.changed_paths.insert(path.clone());
        self.by_path.insert(path, managed);
    }

    pub fn edit(&mut self, path: &str, edit: impl FnOnce(&mut ManagedPath)) {
        let Some(mut managed) = self.take(path) else { return };
        edit(&mut managed);
        self.put(managed);
    }

    pub fn edit_all(&mut self, edit: impl Fn(&mut ManagedPath)) {
        for path in Vec::from_iter(self.by_path.keys().cloned()) {
            self.edit(&path, &edit);
        }
    }

    /// The paths that have been taken out or put in since the last call.
    pub fn take_changed_paths(&mut self) -> BTreeSet<Arc<str>> {
        std::mem::take(&mut self.changed_paths)
    }

    /// The instances of the paths that have been taken out or put in since the last call.
    pub fn take_changed_instances(&mut self) -> BTreeSet<Arc<str>> {
        std::mem::take(&mut self.changed_instances)
    }

    pub fn paths_of(&self, id: &Arc<str>) -> impl Iterator<Item = &Arc<str>> {
        let from_first = self.by_instance.range((id.clone(), Arc::default())..);
        from_first.take_while(move |(other, _)| other == id).map(|(_, path)| path)
    }

    pub fn in_directory(&self, directory: &str) -> impl Iterator<Item = &ManagedPath> {
        let prefix = format!("{directory}/");
        let from_first = self.by_path.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        let below = from_first.take_while(move |(path, _)| path.starts_with(&prefix));
        below.filter(move |(path, _)| parent(path) == directory).map(|(_, managed)| managed)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.by_due.first().map(|(due, _)| *due)
    }

    pub fn due(&self, now: Instant) -> impl Iterator<Item = &ManagedPath> {
        self.by_due.iter().take_while(move |(due, _)| *due <= now).filter_map(|(_, path)| self.get(path))
    }

    pub fn being_left(&self) -> BTreeSet<Arc<str>> {
        self.being_left.clone()
    }

    pub fn without_room(&self) -> BTreeMap<Arc<str>, usize> {
        self.without_room.clone()
    }

    /// The sum of [`ManagedPath::session_bytes`].
    pub fn session_bytes(&self) -> usize {
        self.session_bytes
    }

    /// The same sum over the paths that have room.
    pub fn admitted_bytes(&self) -> usize {
        self.admitted_bytes
    }
}
