//! All the paths that we write to, and the order in which they are settled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::plan::Wanted;
use super::site::{Pass, Site, Stage};
use super::{Registered, journal};
use crate::store::{Mode, Node, parent, without_sequence};

const SITES_AT_ONCE: usize = 64;
/// ZooKeeper logs the end of a session with all of its paths in one transaction, and its servers cannot exchange a
/// transaction that is much over a megabyte.
pub const MAX_SESSION_BYTES: usize = 1_000_000;

/// The nodes that this host's instances want, by path.
#[derive(Default)]
pub struct Wishes {
    by_path: BTreeMap<String, Vec<Wanted>>,
    /// Whether each instance's wishes are provisional.
    is_provisional: BTreeMap<Arc<str>, bool>,
}

impl Wishes {
    pub fn add(&mut self, id: &Arc<str>, nodes: &[Node], provisional: bool) {
        self.is_provisional.insert(id.clone(), provisional);
        for node in nodes {
            let wanted = Wanted { id: id.clone(), node: node.clone(), provisional };
            self.by_path.entry(node.path.clone()).or_default().push(wanted);
        }
    }
}

/// Every path at which a node is wanted, or may be left from earlier.
#[derive(Default)]
pub struct Sites(BTreeMap<String, Site>);

impl Sites {
    /// Looks at each place where a predecessor may have left a node.
    pub fn inherit(&mut self, mut inherited: journal::Sites, now: Instant) {
        for (path, sequential) in inherited.paths {
            let instances = inherited.instances.remove(&path).unwrap_or_default();
            let site = self.0.entry(path).or_insert_with_key(|path| Site::new(path.clone(), sequential, now));
            site.inherit(instances);
        }
    }

    pub fn for_journal(&self) -> journal::Sites {
        let mut record = journal::Sites::default();
        for (path, site) in &self.0 {
            record.paths.insert(path.clone(), site.sequential);
            record.instances.insert(path.clone(), site.instances().cloned().collect());
        }
        record
    }

    pub fn want(&mut self, mut wishes: Wishes, now: Instant) {
        // An instance's id may have changed with the restart, so an inherited node's directory stands for its service.
        let mut awaiting_verdicts = BTreeSet::new();
        for (path, wanted) in &wishes.by_path {
            let sequential = wanted[0].node.mode == Mode::Sequential;
            let site = self.0.entry(path.clone()).or_insert_with(|| Site::new(path.clone(), sequential, now));
            if !site.is_inherited && wanted.iter().all(|wanted| wanted.provisional) {
                awaiting_verdicts.insert(parent(path).to_owned());
            }
        }
        for (path, site) in &mut self.0 {
            site.want(wishes.by_path.remove(path).unwrap_or_default(), now);
            site.is_withdrawing = site.leaving().iter().any(|id| !wishes.is_provisional.contains_key(id));
            let awaits_successor = match site.leaving() {
                [] => awaiting_verdicts.contains(parent(path)),
                leaving => leaving.iter().all(|id| wishes.is_provisional.get(id) == Some(&true)),
            };
            site.await_successor(awaits_successor, now);
        }
        self.admit();
    }

    /// Those that have room in the session keep it, so that a newcomer is the one to be refused.
    fn admit(&mut self) {
        let mut used: usize = self.0.values().filter(|site| site.has_room).map(Site::session_bytes).sum();
        for site in self.0.values_mut().filter(|site| !site.has_room) {
            if site.session_bytes() == 0 || used + site.session_bytes() <= MAX_SESSION_BYTES {
                site.has_room = true;
                used += site.session_bytes();
            }
        }
    }

    pub fn touch(&mut self, paths: &BTreeSet<String>) {
        for path in paths {
            let site = if self.0.contains_key(path) { Some(&**path) } else { without_sequence(path) };
            if let Some(site) = site.and_then(|site| self.0.get_mut(site)) {
                site.touched();
            }
        }
    }

    pub fn disconnected(&mut self, now: Instant) {
        for site in self.0.values_mut() {
            site.disconnected(now);
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.values().filter_map(Site::due).min()
    }

    pub fn due_stages(&self, now: Instant) -> BTreeSet<Stage> {
        self.0.values().filter(|site| site.is_due(now)).map(Site::stage).collect()
    }

    /// It may be cancelled at any point. A site that it has not finished stays due.
    pub async fn settle(&mut self, stage: Stage, now: Instant, pass: &Pass<'_>) {
        let due: Vec<_> = self.0.values_mut().filter(|site| site.is_due(now) && site.stage() == stage).collect();
        stream::iter(due).for_each_concurrent(SITES_AT_ONCE, |site| site.settle(pass)).await;
        self.0.retain(|_, site| !site.is_finished());
    }

    pub fn report(&self, instances: &mut BTreeMap<Arc<str>, Registered>) {
        for site in self.0.values() {
            site.report(instances);
        }
    }
}
