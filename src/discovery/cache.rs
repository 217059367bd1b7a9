//! Everything that discovery knows, and its publication to the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::mirror::Update;
use super::persist::Stored;
use super::service::{CachedService, Policy};
use crate::catalog::directory::{Directory, Slot, Spelling, View};
use crate::catalog::list::{List, Listed, is_same};
use crate::catalog::{Catalog, Indexes};
use crate::config::Config;
use crate::model::Timestamp;

pub struct Cache {
    catalog: Arc<Catalog>,
    pub config: Arc<Config>,
    /// Each registry's names as listed on this connection, or the refusal.
    listings: BTreeMap<usize, Result<BTreeSet<Arc<str>>, Arc<str>>>,
    /// All registries' names as last known.
    names: Option<BTreeSet<Arc<str>>>,
    names_stale_since: Option<Timestamp>,
    outage: Option<Arc<str>>,
    pub entries: BTreeMap<Arc<str>, Entry>,
    /// Each held service's next release, so that finding the earliest does not visit all.
    releases: BTreeSet<(Instant, Arc<str>)>,
    everything_used: Option<Instant>,
    indexes: Indexes,
    /// Entries that have yet to get a mirror.
    pub added: Vec<Arc<str>>,
}

pub struct Entry {
    slot: Arc<Slot>,
    service: CachedService,
    last_used: Instant,
    refusal: Option<Arc<str>>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct CacheStatus {
    /// Names in the registries.
    pub names: usize,
    /// Cached services, their instances, and how many of the services are stale.
    pub services: usize,
    pub instances: usize,
    pub stale: usize,
    /// The age of the stalest.
    pub stale_seconds: u64,
    /// Nodes that are in ZooKeeper now and cannot be understood.
    pub skipped: usize,
    /// Some of those: up to 10 for a service, and 200 in all.
    pub skipped_nodes: Vec<SkippedNode>,
    /// Reads that ZooKeeper refuses.
    pub errors: BTreeSet<Arc<str>>,
}

#[derive(Serialize, JsonSchema)]
pub struct SkippedNode {
    service: Arc<str>,
    path: String,
    reason: String,
}

impl Cache {
    /// Replaces all that the catalog held.
    pub fn new(catalog: Arc<Catalog>, config: Arc<Config>, stored: Stored, indexes: Indexes) -> Self {
        let (names, names_stale_since) = stored.names.unzip();
        let mut cache = Self {
            catalog,
            config,
            listings: BTreeMap::new(),
            names,
            names_stale_since,
            outage: None,
            entries: BTreeMap::new(),
            releases: BTreeSet::new(),
            everything_used: None,
            indexes,
            added: Vec::new(),
        };
        cache.catalog.set_directory(Directory::default());
        for (name, instances, stale_since) in stored.services {
            cache.want(&name);
            cache.edit(&name, |entry, _| entry.service = CachedService::from_disk(instances, stale_since));
        }
        cache.publish_directory();
        cache
    }

    /// Starts over, for registries that the present lists say nothing about.
    pub fn reset(&mut self) {
        self.catalog.take_everything_used();
        *self =
            Self::new(self.catalog.clone(), self.config.clone(), Stored::default(), std::mem::take(&mut self.indexes));
    }

    /// The connection that confirmed the lists is over. `outage` is `None` when another is already there.
    pub fn unconfirm(&mut self, outage: Option<Arc<str>>, session_lost: bool) {
        self.listings.clear();
        self.outage = outage;
        let in_outage = self.outage.is_some();
        if in_outage {
            self.names_stale_since.get_or_insert_with(Timestamp::now);
        }
        for name in Vec::from_iter(self.entries.keys().cloned()) {
            self.edit(&name, |entry, _| {
                entry.service.confirmed &= !in_outage;
                entry.service.suspect |= session_lost;
                // Nothing is dropped for idleness that an outage may have caused.
                entry.last_used = Instant::now();
            });
        }
        self.publish_directory();
    }

    pub fn apply(&mut self, update: Update) {
        let now = Instant::now();
        match update {
            Update::Names(registry, listing) => self.set_listing(registry, listing),
            Update::Loaded(name, Ok(readings)) => self.edit(&name, |entry, policy| {
                entry.refusal = None;
                entry.service.load(readings, policy, now);
            }),
            Update::Loaded(name, Err(refusal)) => self.edit(&name, |entry, _| {
                entry.service.confirmed = false;
                if entry.refusal.replace(refusal.clone()).as_ref() != Some(&refusal) {
                    warn!(service = &*name, error = &*refusal, "cannot load a service");
                }
            }),
            Update::Changed(name, readings) => {
                self.edit(&name, |entry, policy| entry.service.change(readings, policy, now))
            }
        }
    }

    fn set_listing(&mut self, registry: usize, listing: Result<BTreeSet<Arc<str>>, Arc<str>>) {
        if self.listings.get(&registry) == Some(&listing) {
            return;
        }
        if let Err(refusal) = &listing {
            warn!(error = &**refusal, "cannot list a registry");
        }
        self.listings.insert(registry, listing);
        if self.listings.len() < self.config.placement.registries.len() {
            return;
        }
        let listed = self.listings.values().flatten().flatten().cloned();
        if self.listings.values().all(Result::is_ok) {
            (self.names, self.names_stale_since) = (Some(listed.collect()), None);
        } else {
            self.names_stale_since.get_or_insert_with(Timestamp::now);
            self.names.iter_mut().for_each(|names| names.extend(listed.clone()));
        }
        self.publish_directory();
    }

    /// A name that has left the directory since the reader saw it needs no load.
    pub fn demand(&mut self, name: &Arc<str>) {
        if slot_named(&self.catalog.directory(), name).is_some() {
            self.want(name);
        }
    }

    fn want(&mut self, name: &Arc<str>) {
        if !self.entries.contains_key(name) {
            debug!(service = &**name, "loading a service");
            let slot = slot_named(&self.catalog.directory(), name).unwrap_or_else(|| Slot::new(name.clone()));
            self.entries.insert(
                name.clone(),
                Entry { slot, service: CachedService::default(), last_used: Instant::now(), refusal: None },
            );
            self.added.push(name.clone());
        }
    }

    pub fn want_everything(&mut self) {
        self.everything_used = Some(Instant::now());
        self.want_standing();
    }

    /// Loads what needs no lookup to be wanted.
    pub fn want_standing(&mut self) {
        let everything = self.everything_used.map(|_| Vec::from_iter(self.catalog.directory().listed().cloned()));
        everything.into_iter().flatten().chain(self.watched()).for_each(|name| self.want(&name));
    }

    fn watched(&self) -> BTreeSet<Arc<str>> {
        let directory = self.catalog.directory();
        self.config
            .watch
            .iter()
            .filter_map(|name| directory.find(name, Spelling::AsGiven))
            .map(|slot| slot.name.clone())
            .collect()
    }

    /// Drops the services that nobody has asked for lately. Call it only while connected.
    pub fn drop_idle(&mut self) {
        let (now, idle, watched) = (Instant::now(), self.config.cache.idle, self.watched());
        let everything_used = if self.catalog.take_everything_used() { Some(now) } else { self.everything_used };
        self.everything_used = everything_used.filter(|used| now - *used < idle);
        let before = self.entries.len();
        self.entries.retain(|name, entry| {
            let is_listed = || self.names.as_ref().is_some_and(|names| names.contains(name));
            if entry.slot.take_used() || is_listed() && (self.everything_used.is_some() || watched.contains(name)) {
                entry.last_used = now;
            }
            let stays = now - entry.last_used < idle || entry.service.next_release().is_some();
            if !stays {
                debug!(service = &**name, "dropped an idle service");
                entry.slot.show(None);
            }
            stays
        });
        if self.entries.len() != before {
            self.publish_directory();
        }
    }

    pub fn next_release(&self) -> Option<Instant> {
        self.releases.first().map(|(due, _)| *due)
    }

    pub fn release_holds(&mut self) {
        let now = Instant::now();
        while self.next_release().is_some_and(|due| due <= now)
            && let Some((_, name)) = self.releases.pop_first()
        {
            self.edit(&name, |entry, _| entry.service.release(now));
        }
    }

    /// Changes one service and shows the result.
    fn edit(&mut self, name: &Arc<str>, change: impl FnOnce(&mut Entry, Policy)) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        if let Some(due) = entry.service.next_release() {
            self.releases.remove(&(due, name.clone()));
        }
        let settings = &self.config.cache;
        change(
            entry,
            Policy { hold: settings.hold, protected: settings.protect.iter().any(|pattern| pattern.matches(name)) },
        );
        self.releases.extend(entry.service.next_release().map(|due| (due, name.clone())));
        if entry.publish(&mut self.indexes) {
            self.catalog.announce_change();
        }
    }

    fn publish_directory(&mut self) {
        let before = self.catalog.directory();
        let mut slots: BTreeMap<&Arc<str>, (Arc<Slot>, bool)> =
            self.entries.iter().map(|(name, entry)| (name, (entry.slot.clone(), false))).collect();
        for name in self.names.iter().flatten().chain(self.listings.values().flatten().flatten()) {
            slots
                .entry(name)
                .or_insert_with(|| (slot_named(&before, name).unwrap_or_else(|| Slot::new(name.clone())), true))
                .1 = true;
        }
        let mut directory = Directory::of(slots.into_values().collect());
        let unchanged = before.index != 0 && before.stale_since == self.names_stale_since;
        directory.index = if unchanged { before.index } else { self.indexes.next(Timestamp::now()) };
        (directory.is_known, directory.stale_since) = (self.names.is_some(), self.names_stale_since);
        directory.outage = self.outage.clone();
        directory.refusal = self.listings.values().find_map(|listing| listing.as_ref().err().cloned());
        self.catalog.set_directory(directory);
        self.want_standing();
    }

    pub fn status(&self) -> CacheStatus {
        let (now, lists) = (Timestamp::now(), self.catalog.cached().lists);
        let ages = || lists.iter().filter_map(|list| list.stale_since).map(|since| now.since(since).as_secs());
        let refused_listings = self.listings.values().filter_map(|listing| listing.as_ref().err());
        let skipped = self.entries.iter().flat_map(|(name, entry)| {
            let nodes = entry.service.skipped().take(10);
            nodes.map(|(path, reason)| SkippedNode { service: name.clone(), path: path.into(), reason: reason.into() })
        });
        CacheStatus {
            names: self.names.as_ref().map_or(0, BTreeSet::len),
            services: lists.len(),
            instances: lists.iter().map(|list| list.instances.len()).sum(),
            stale: ages().count(),
            stale_seconds: ages().max().unwrap_or(0),
            skipped: self.entries.values().map(|entry| entry.service.skipped().len()).sum(),
            skipped_nodes: skipped.take(200).collect(),
            errors: refused_listings.chain(self.entries.values().flat_map(|entry| &entry.refusal)).cloned().collect(),
        }
    }
}

fn slot_named(directory: &Directory, name: &str) -> Option<Arc<Slot>> {
    directory.find(name, Spelling::AsGiven).filter(|slot| *slot.name == *name).cloned()
}

impl Entry {
    /// Says whether readers see anything new. A list that did not change keeps its index.
    fn publish(&mut self, indexes: &mut Indexes) -> bool {
        if !self.service.has_list {
            self.refusal.iter().for_each(|refusal| self.slot.show(Some(View::Refused(refusal.clone()))));
            return self.refusal.is_some();
        }
        let now = Timestamp::now();
        self.service.stale_since = self.service.is_stale().then(|| self.service.stale_since.unwrap_or(now));
        let (before, stale_since) = (self.slot.view.load_full(), self.service.stale_since);
        let mut old_lists: BTreeMap<&str, &Arc<List>> =
            before.iter().flat_map(|view| view.lists()).map(|list| (&*list.name, list)).collect();
        let (all, mut changed) = (self.service.instances(), false);
        let mut list_of = |name: &str, instances: &[Arc<Listed>]| {
            let is_equal = |old: &&Arc<List>| {
                old.instances.len() == instances.len()
                    && old.instances.iter().zip(instances).all(|(a, b)| is_same(a, b))
            };
            old_lists
                .remove(name)
                .filter(|old| old.stale_since == stale_since)
                .filter(is_equal)
                .cloned()
                .unwrap_or_else(|| {
                    changed = true;
                    let shared = if instances.len() == all.len() { all.clone() } else { instances.into() };
                    Arc::new(List::new(name.into(), indexes.next(now), stale_since, shared))
                })
        };
        let (own, nested) = all.split_at(all.partition_point(|listed| listed.nested.is_none()));
        let own = list_of(&self.slot.name, own);
        let nested = nested
            .chunk_by(|a, b| a.nested == b.nested)
            .map(|group| list_of(group[0].nested.as_deref().unwrap_or_default(), group))
            .collect();
        changed |= !old_lists.is_empty();
        if changed {
            self.slot.show(Some(View::Lists { own, nested }));
        }
        changed
    }
}
