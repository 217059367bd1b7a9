//! All the paths that we write to, and the order in which they are settled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::Registered;
use super::journal::{self, PathRecord};
use super::path::{ManagedPath, Pass, Stage};
use super::path_index::PathIndex;
use super::plan::Wanted;
use crate::store::{Mode, NodeSpec, parent, without_sequence};

const PATHS_AT_ONCE: usize = 128;

/// The nodes that one instance wants in this ensemble.
#[derive(PartialEq)]
pub struct Wish {
    pub nodes: Arc<[NodeSpec]>,
    pub provisional: bool,
}

/// Every path at which a node is wanted, or may be left from earlier.
#[derive(Default)]
pub struct ManagedPaths {
    index: PathIndex,
    wishes: BTreeMap<Arc<str>, Wish>,
}

/// Paths that are out of the index while they are settled. They go back however that ends.
struct Settling<'a> {
    index: &'a mut PathIndex,
    paths: Vec<ManagedPath>,
}

impl Drop for Settling<'_> {
    fn drop(&mut self) {
        for managed in self.paths.drain(..) {
            self.index.put(managed);
        }
    }
}

impl ManagedPaths {
    /// Looks at each place where a predecessor may have left a node.
    pub fn inherit(&mut self, mut inherited: journal::Paths, now: Instant) {
        for (path, sequential) in inherited.paths {
            let instances = inherited.instances.remove(&path).unwrap_or_default();
            let mut managed = self.index.take(&path).unwrap_or_else(|| ManagedPath::new(path.into(), sequential, now));
            managed.inherit(instances);
            self.index.put(managed);
        }
    }

    /// Gives what the journal should have for each path that may have changed since the last call.
    pub fn take_records(&mut self) -> Vec<(Arc<str>, Option<PathRecord>)> {
        let mut records = Vec::new();
        for path in self.index.take_changed_paths() {
            let record = self.index.get(&path).map(|managed| PathRecord {
                sequential: managed.sequential,
                instances: managed.instances().cloned().collect(),
            });
            records.push((path, record));
        }
        records
    }

    /// Replaces the wishes of these instances, and leaves the others as they are.
    pub fn want(&mut self, mut wishes: BTreeMap<Arc<str>, Option<Wish>>, now: Instant) {
        wishes.retain(|id, wish| self.wishes.get(id) != wish.as_ref());
        let changed = BTreeSet::from_iter(wishes.keys().cloned());
        let mut wanted_by_path = BTreeMap::<String, Vec<Wanted>>::new();
        for (id, wish) in wishes {
            if let Some(old) = self.wishes.remove(&id) {
                for node in old.nodes.iter() {
                    wanted_by_path.entry(node.path.clone()).or_default();
                }
            }
            let Some(wish) = wish else { continue };
            for node in wish.nodes.iter() {
                let wanted = Wanted { id: id.clone(), node: node.clone(), provisional: wish.provisional };
                wanted_by_path.entry(node.path.clone()).or_default().push(wanted);
            }
            self.wishes.insert(id, wish);
        }
        for (path, mut wanted) in wanted_by_path {
            let sequential = wanted.first().is_some_and(|first| first.node.mode == Mode::Sequential);
            let mut managed = self.index.take(&path).unwrap_or_else(|| ManagedPath::new(path.into(), sequential, now));
            wanted.extend(managed.wanted().iter().filter(|other| !changed.contains(&other.id)).cloned());
            wanted.sort_by(|one, other| one.id.cmp(&other.id));
            managed.want(wanted, now);
            self.index.put(managed);
        }
        self.review_departures(now);
    }

    /// Decides for each path that an instance is leaving whether that is urgent, or has to wait for a successor.
    fn review_departures(&mut self, now: Instant) {
        let mut awaiting_verdicts = BTreeMap::new();
        for path in self.index.being_left() {
            let Some(managed) = self.index.get(&path) else { continue };
            let is_withdrawing = managed.leaving().iter().any(|id| !self.wishes.contains_key(id));
            let awaits_successor = match managed.leaving() {
                // An instance's id may have changed with the restart, so an inherited node's directory stands for its service.
                [] => {
                    let directory = parent(&path).to_owned();
                    *awaiting_verdicts
                        .entry(directory)
                        .or_insert_with_key(|directory| self.awaits_verdict_in(directory))
                }
                leaving => leaving.iter().all(|id| self.wishes.get(id).is_some_and(|wish| wish.provisional)),
            };
            self.index.edit(&path, |managed| {
                managed.is_withdrawing = is_withdrawing;
                managed.await_successor(awaits_successor, now);
            });
        }
    }

    /// Whether a new path in this directory is wanted, but only provisionally.
    fn awaits_verdict_in(&self, directory: &str) -> bool {
        self.index.in_directory(directory).any(|managed| {
            let wanted = managed.wanted();
            !managed.is_inherited && !wanted.is_empty() && wanted.iter().all(|wanted| wanted.provisional)
        })
    }

    /// What the wanted nodes add to the transaction that ends the session.
    pub fn session_bytes(&self) -> usize {
        self.index.session_bytes()
    }

    pub fn revoke_room(&mut self) {
        self.index.edit_all(|managed| managed.has_room = false);
    }

    /// Those that have room in the session keep it, so that a newcomer is the one to be refused.
    pub fn admit(&mut self, room: usize) {
        for (path, bytes) in self.index.without_room() {
            if self.index.admitted_bytes() + bytes <= room {
                self.index.edit(&path, |managed| managed.has_room = true);
            }
        }
    }

    pub fn touch(&mut self, paths: &BTreeSet<String>) {
        for path in paths {
            let managed = if self.index.get(path).is_some() { Some(&**path) } else { without_sequence(path) };
            if let Some(managed) = managed {
                self.index.edit(managed, ManagedPath::touched);
            }
        }
    }

    pub fn disconnected(&mut self, now: Instant) {
        self.index.edit_all(|managed| managed.disconnected(now));
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.index.next_due()
    }

    pub fn due_stages(&self, now: Instant) -> BTreeSet<Stage> {
        self.index.due(now).map(ManagedPath::stage).collect()
    }

    /// It may be cancelled at any point. A path that it has not finished stays due.
    pub async fn settle(&mut self, stage: Stage, now: Instant, pass: &Pass<'_>) {
        let due = self.index.due(now).filter(|managed| managed.stage() == stage);
        let due = BTreeSet::from_iter(due.map(|managed| managed.path().clone()));
        let paths = due.iter().filter_map(|path| self.index.take(path)).collect();
        let mut settling = Settling { index: &mut self.index, paths };
        stream::iter(&mut settling.paths).for_each_concurrent(PATHS_AT_ONCE, |managed| managed.settle(pass)).await;
    }

    /// Gives how these instances stand, and all whose paths may have changed since the last call. One that has no node
    /// gets `None`.
    pub fn take_reports(&mut self, mut ids: BTreeSet<Arc<str>>) -> BTreeMap<Arc<str>, Option<Registered>> {
        ids.append(&mut self.index.take_changed_instances());
        let paths = BTreeSet::from_iter(ids.iter().flat_map(|id| self.index.paths_of(id)));
        let mut instances = BTreeMap::new();
        for managed in paths.into_iter().filter_map(|path| self.index.get(path)) {
            managed.report(&mut instances);
        }
        // Other instances on the same paths may have more, so what was gathered of them is left out.
        ids.iter().map(|id| (id.clone(), instances.remove(id))).collect()
    }
}
