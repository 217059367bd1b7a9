//! All the paths that we write to, and the order in which they are settled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::path::{ManagedPath, Pass, Stage};
use super::plan::Wanted;
use super::{Registered, journal};
use crate::store::{Mode, NodeSpec, parent, without_sequence};

const PATHS_AT_ONCE: usize = 128;

/// The nodes that this host's instances want, by path.
#[derive(Default)]
pub struct WantedNodes {
    by_path: BTreeMap<String, Vec<Wanted>>,
    /// Whether each instance's wishes are provisional.
    is_provisional: BTreeMap<Arc<str>, bool>,
}

impl WantedNodes {
    pub fn add(&mut self, id: &Arc<str>, nodes: &[NodeSpec], provisional: bool) {
        self.is_provisional.insert(id.clone(), provisional);
        for node in nodes {
            let wanted = Wanted { id: id.clone(), node: node.clone(), provisional };
            self.by_path.entry(node.path.clone()).or_default().push(wanted);
        }
    }
}

/// Every path at which a node is wanted, or may be left from earlier.
#[derive(Default)]
pub struct ManagedPaths(BTreeMap<String, ManagedPath>);

impl ManagedPaths {
    /// Looks at each place where a predecessor may have left a node.
    pub fn inherit(&mut self, mut inherited: journal::Paths, now: Instant) {
        for (path, sequential) in inherited.paths {
            let instances = inherited.instances.remove(&path).unwrap_or_default();
            let managed = self.0.entry(path).or_insert_with_key(|path| ManagedPath::new(path.clone(), sequential, now));
            managed.inherit(instances);
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn for_journal(&self) -> journal::Paths {
        let mut record = journal::Paths::default();
        for (path, managed) in &self.0 {
            record.paths.insert(path.clone(), managed.sequential);
            record.instances.insert(path.clone(), managed.instances().cloned().collect());
        }
        record
    }

    pub fn want(&mut self, mut wishes: WantedNodes, now: Instant) {
        // An instance's id may have changed with the restart, so an inherited node's directory stands for its service.
        let mut awaiting_verdicts = BTreeSet::new();
        for (path, wanted) in &wishes.by_path {
            let sequential = wanted[0].node.mode == Mode::Sequential;
            let managed = self.0.entry(path.clone()).or_insert_with(|| ManagedPath::new(path.clone(), sequential, now));
            if !managed.is_inherited && wanted.iter().all(|wanted| wanted.provisional) {
                awaiting_verdicts.insert(parent(path).to_owned());
            }
        }
        for (path, managed) in &mut self.0 {
            managed.want(wishes.by_path.remove(path).unwrap_or_default(), now);
            managed.is_withdrawing = managed.leaving().iter().any(|id| !wishes.is_provisional.contains_key(id));
            let awaits_successor = match managed.leaving() {
                [] => awaiting_verdicts.contains(parent(path)),
                leaving => leaving.iter().all(|id| wishes.is_provisional.get(id) == Some(&true)),
            };
            managed.await_successor(awaits_successor, now);
        }
        self.0.retain(|_, managed| !managed.is_finished());
    }

    /// What the wanted nodes add to the transaction that ends the session.
    pub fn session_bytes(&self) -> usize {
        self.0.values().map(ManagedPath::session_bytes).sum()
    }

    pub fn revoke_room(&mut self) {
        for managed in self.0.values_mut() {
            managed.has_room = false;
        }
    }

    /// Those that have room in the session keep it, so that a newcomer is the one to be refused.
    pub fn admit(&mut self, room: usize) {
        let mut used: usize = self.0.values().filter(|managed| managed.has_room).map(ManagedPath::session_bytes).sum();
        for managed in self.0.values_mut().filter(|managed| !managed.has_room) {
            let bytes = managed.session_bytes();
            if bytes > 0 && used + bytes <= room {
                managed.has_room = true;
                used += bytes;
            }
        }
    }

    pub fn touch(&mut self, paths: &BTreeSet<String>) {
        for path in paths {
            let managed = if self.0.contains_key(path) { Some(&**path) } else { without_sequence(path) };
            if let Some(managed) = managed.and_then(|managed| self.0.get_mut(managed)) {
                managed.touched();
            }
        }
    }

    pub fn disconnected(&mut self, now: Instant) {
        for managed in self.0.values_mut() {
            managed.disconnected(now);
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.values().filter_map(ManagedPath::due).min()
    }

    pub fn due_stages(&self, now: Instant) -> BTreeSet<Stage> {
        self.0.values().filter(|managed| managed.is_due(now)).map(ManagedPath::stage).collect()
    }

    /// It may be cancelled at any point. A path that it has not finished stays due.
    pub async fn settle(&mut self, stage: Stage, now: Instant, pass: &Pass<'_>) {
        let due: Vec<_> =
            self.0.values_mut().filter(|managed| managed.is_due(now) && managed.stage() == stage).collect();
        stream::iter(due).for_each_concurrent(PATHS_AT_ONCE, |managed| managed.settle(pass)).await;
        self.0.retain(|_, managed| !managed.is_finished());
    }

    pub fn report(&self, instances: &mut BTreeMap<Arc<str>, Registered>) {
        for managed in self.0.values() {
            managed.report(instances);
        }
    }
}
