//! Everything that discovery knows, and its publication to the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;
use tracing::debug;

use super::entry::Entry;
use super::files::StoredService;
use super::mirror::Update;
use super::names::{Listing, Names};
use super::persist::{Restored, Unsaved};
use super::scope::Scope;
use super::service::{CachedService, Policy, Reading};
use super::status::CacheStatus;
use super::walk::Readings;
use crate::catalog::directory::{Directory, Slot, Spelling};
use crate::catalog::{Catalog, Indexes};
use crate::clock::Moment;
use crate::config::Config;
use crate::model::Timestamp;
use crate::store::Priority;
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// The catalog's one writer. It decides what to believe, and leaves all waiting to its task.
pub struct Cache {
    catalog: Arc<Catalog>,
    config: Arc<Config>,
    scope: Arc<Scope>,
    names: Names,
    /// One for each registry whose listing is refused, by its position.
    listing_faults: BTreeMap<usize, Indicator>,
    outage: Option<Arc<str>>,
    /// Whether the mirrors read a server that has no quorum. It may be behind, so it only fills gaps and confirms nothing.
    is_read_only: bool,
    /// When this task last ran before a pause, until the session is proven and the changes since are read.
    paused_since: Option<Moment>,
    entries: BTreeMap<Arc<str>, Entry>,
    /// Each held service's next release, so that finding the earliest does not visit all.
    releases: BTreeSet<(Instant, Arc<str>)>,
    everything_used: Option<Instant>,
    indexes: Indexes,
    /// Services that have yet to get a mirror, or whose priority has risen.
    wanted: Vec<Arc<str>>,
    unsaved_services: BTreeSet<Arc<str>>,
    has_unsaved_names: bool,
}

impl Cache {
    pub fn new(catalog: Arc<Catalog>, config: Arc<Config>, restored: Restored) -> Self {
        let scope = Arc::new(Scope::new(&config.zookeeper.chroot, &config.placement.registries));
        let mut cache = Self {
            catalog,
            config,
            has_unsaved_names: restored.names.is_some(),
            names: Names::new(restored.names.unwrap_or_default(), scope.clone()),
            scope,
            listing_faults: BTreeMap::new(),
            outage: None,
            is_read_only: false,
            paused_since: None,
            entries: BTreeMap::new(),
            releases: BTreeSet::new(),
            everything_used: None,
            indexes: Indexes::default(),
            wanted: Vec::new(),
            unsaved_services: BTreeSet::new(),
        };
        for stored in restored.services {
            cache.restore(stored);
        }
        cache.publish_directory();
        cache
    }

    fn restore(&mut self, StoredService { name, scope, instances, stale_since }: StoredService) {
        let mut service = CachedService::restore(name.clone(), scope, instances);
        service.configure(&self.scope);
        self.want(&name);
        // Its age has to be in its own file, since the date that all files share is about to move on.
        self.unsaved_services.insert(name.clone());
        self.edit(&name, |entry, _| {
            entry.service = service;
            entry.stale_since = stale_since;
        });
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// Other registries take effect with [`Self::connect`] or [`Self::await_link`].
    pub fn set_config(&mut self, config: Arc<Config>) {
        self.config = config;
        self.want_standing();
    }

    /// There is no connection. `outage` says why, and is `None` while the first attempt is under way.
    pub fn await_link(&mut self, scope: Scope, outage: Option<Arc<str>>, now: Instant) {
        self.outage = outage;
        self.start_over(scope, true, now);
        self.publish_directory();
    }

    /// New mirrors are about to follow `scope`. Lists that the earlier ones kept current until now stay fresh.
    pub fn connect(&mut self, scope: Scope, session_lost: bool, now: Instant) {
        self.outage = None;
        self.start_over(scope, self.paused_since.is_some(), now);
        self.drop_entries(|_, entry| entry.service.is_dormant());
        for (name, entry) in &mut self.entries {
            entry.service.suspect |= session_lost;
            entry.slot.reset_priority();
            self.wanted.push(name.clone());
        }
        self.publish_directory();
    }

    /// New mirrors are about to read the services that have no list from a read-only server.
    pub fn connect_read_only(&mut self, scope: Scope, now: Instant) {
        self.outage = None;
        self.start_over(scope, true, now);
        self.is_read_only = true;
        self.wanted.extend(self.entries.keys().cloned());
        self.publish_directory();
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    fn start_over(&mut self, scope: Scope, has_lapsed: bool, now: Instant) {
        self.is_read_only = false;
        let has_new_scope = *self.scope != scope;
        if has_new_scope {
            self.scope = Arc::new(scope);
            self.listing_faults.clear();
        }
        self.names.restart(self.scope.clone());
        if has_lapsed {
            self.has_unsaved_names |= self.names.known().stale_since.is_none();
            self.names.unconfirm(self.paused_since.unwrap_or_else(Moment::now));
        }
        let scope = self.scope.clone();
        self.edit_all(|entry| {
            if has_new_scope {
                entry.service.configure(&scope);
            }
            entry.service.confirmed &= !has_lapsed;
            // Nothing is dropped for idleness that an outage may have caused.
            entry.last_used = now;
        });
        self.paused_since = None;
    }

    /// Makes every list stale until [`Update::CaughtUp`].
    pub fn note_pause(&mut self, since: Moment) {
        self.set_paused_since(Some(self.paused_since.unwrap_or(since)));
    }

    fn set_paused_since(&mut self, since: Option<Moment>) {
        self.paused_since = since;
        self.edit_all(|_| {});
        self.publish_directory();
    }

    pub fn apply(&mut self, update: Update, now: Instant) {
        match update {
            Update::Names(registry, listing) => self.set_listing(registry, listing),
            Update::NamesLate(registry) => {
                self.names.mark_late(registry, Moment::now());
                self.has_unsaved_names = true;
                self.publish_directory();
            }
            Update::Loaded(name, Ok(readings)) if self.is_doubtful(&readings) => {
                let why = "only a read-only server answers, which shows no instance and may be behind";
                self.edit(&name, |entry, _| entry.failure = Some(why.into()));
            }
            Update::Loaded(name, Ok(readings)) => {
                let scope = self.scope.clone();
                self.edit(&name, |entry, policy| {
                    entry.failure = None;
                    entry.service.load(scope, readings, policy, now);
                });
                self.unsaved_services.insert(name);
            }
            Update::Loaded(name, Err(failure)) => self.edit(&name, |entry, _| {
                entry.service.confirmed = false;
                entry.failure = Some(failure);
            }),
            Update::Changed(name, readings) => {
                // With several registries, a node may change that another registry's hides.
                if self.scope.len() > 1 {
                    self.unsaved_services.insert(name.clone());
                }
                self.edit(&name, |entry, policy| entry.service.change(readings, policy, now));
            }
            Update::Late(name) => self.edit(&name, |entry, _| entry.service.confirmed = false),
            Update::CaughtUp => self.set_paused_since(None),
        }
    }

    /// An empty list would take away the last backends that callers have of a service which a quorum has named.
    fn is_doubtful(&self, readings: &Readings) -> bool {
        let has_instance = || readings.iter().any(|(_, reading)| matches!(reading, Reading::Instance(_)));
        self.is_read_only && !self.names.are_provisional() && !has_instance()
    }

    fn set_listing(&mut self, registry: usize, listing: Result<Listing, Arc<str>>) {
        match &listing {
            Ok(_) => {
                if let Some(indicator) = self.listing_faults.remove(&registry) {
                    indicator.clear();
                }
            }
            Err(refusal) => {
                let name = self.config.placement.registries.get(registry).map_or("", |registry| &registry.name);
                let indicator = self.listing_faults.entry(registry).or_insert_with(|| Indicator::new(Kind::Read, name));
                // A loaded service is still followed, and the lookup of any other fails by itself.
                indicator.raise("cannot list a registry", refusal, Affected::NO_SERVICE);
            }
        }
        let is_news = if self.is_read_only {
            self.names.fill_gap(registry, listing, Moment::now())
        } else {
            self.names.answer(registry, listing, Moment::now())
        };
        if is_news {
            self.has_unsaved_names = true;
            self.publish_directory();
        }
    }

    /// A name that has left the directory since the reader saw it needs no load.
    pub fn demand(&mut self, name: &Arc<str>) {
        if self.entries.contains_key(name) {
            self.wanted.push(name.clone());
        } else if slot_named(&self.catalog.directory(), name).is_some() {
            self.want(name);
        }
    }

    pub fn want_everything(&mut self, now: Instant) {
        self.everything_used = Some(now);
        self.want_standing();
    }

    /// The services to give a mirror, or whose mirrors to tell their priority. The most urgent come first.
    pub fn take_wanted(&mut self) -> Vec<(Arc<str>, Priority)> {
        let mut wanted = Vec::new();
        for name in std::mem::take(&mut self.wanted) {
            let Some(entry) = self.entries.get(&name) else { continue };
            if !self.is_read_only || !entry.service.has_list() {
                wanted.push((name, entry.slot.priority()));
            }
        }
        wanted.sort_by_key(|(_, priority)| std::cmp::Reverse(*priority));
        wanted
    }

    fn want(&mut self, name: &Arc<str>) {
        if self.entries.contains_key(name) {
            return;
        }
        debug!(service = &**name, "loading a service");
        let slot = slot_named(&self.catalog.directory(), name).unwrap_or_else(|| Slot::new(name.clone()));
        self.entries.insert(name.clone(), Entry::new(slot, Instant::now()));
        self.wanted.push(name.clone());
    }

    /// Loads what needs no lookup to be wanted.
    fn want_standing(&mut self) {
        for slot in self.watched() {
            let has_risen = slot.raise_priority(Priority::Awaited);
            if has_risen {
                self.wanted.push(slot.name.clone());
            }
            self.want(&slot.name);
        }
        if self.everything_used.is_some() {
            for name in self.catalog.directory().clone().listed() {
                self.want(name);
            }
        }
    }

    fn watched(&self) -> Vec<Arc<Slot>> {
        let directory = self.catalog.directory();
        self.config.watch.iter().filter_map(|name| directory.find(name, Spelling::AsGiven)).cloned().collect()
    }

    /// Drops the services that nobody has asked for lately. Call it only while connected.
    pub fn drop_idle(&mut self, now: Instant) {
        let idle = self.config.cache.idle;
        let is_everything_used = self.catalog.take_everything_used();
        if is_everything_used {
            self.everything_used = Some(now);
        }
        self.everything_used = self.everything_used.filter(|used| now - *used < idle);
        let watched: BTreeSet<_> = self.watched().iter().map(|slot| slot.name.clone()).collect();
        for (name, entry) in &mut self.entries {
            let was_looked_up = entry.slot.take_used();
            let is_standing = self.everything_used.is_some() || watched.contains(name);
            if was_looked_up || is_standing && self.names.contains(name) {
                entry.last_used = now;
            }
        }
        let before = self.entries.len();
        self.drop_entries(|_, entry| now - entry.last_used >= idle && entry.service.next_release().is_none());
        if self.entries.len() != before {
            self.publish_directory();
        }
    }

    fn drop_entries(&mut self, is_dropped: impl FnMut(&Arc<str>, &mut Entry) -> bool) {
        for (name, entry) in self.entries.extract_if(.., is_dropped) {
            debug!(service = &*name, "dropped an idle service");
            entry.slot.show(None);
            self.unsaved_services.insert(name);
        }
    }

    pub fn next_release(&self) -> Option<Instant> {
        self.releases.first().map(|(due, _)| *due)
    }

    pub fn release_holds(&mut self, now: Instant) {
        while self.next_release().is_some_and(|due| due <= now) {
            let Some((_, name)) = self.releases.pop_first() else { return };
            self.edit(&name, |entry, _| entry.service.release(now));
        }
    }

    fn edit_all(&mut self, change: impl Fn(&mut Entry)) {
        let names: Vec<_> = self.entries.keys().cloned().collect();
        for name in names {
            self.edit(&name, |entry, _| change(entry));
        }
    }

    /// Changes one service and shows the result.
    fn edit(&mut self, name: &Arc<str>, change: impl FnOnce(&mut Entry, Policy)) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        if let Some(due) = entry.service.next_release() {
            self.releases.remove(&(due, name.clone()));
        }
        let settings = &self.config.cache;
        let protected = settings.protect.iter().any(|pattern| pattern.matches(name));
        change(entry, Policy { hold: settings.hold, protected });
        if self.is_read_only {
            entry.service.confirmed = false;
            entry.stale_since = entry.stale_since.or(self.names.known().stale_since);
        }
        if let Some(due) = entry.service.next_release() {
            self.releases.insert((due, name.clone()));
        }
        let is_changed = entry.publish(self.paused_since, &mut self.indexes);
        if is_changed {
            self.unsaved_services.insert(name.clone());
            self.catalog.announce_change();
        }
    }

    fn publish_directory(&mut self) {
        let before = self.catalog.directory();
        let mut directory = Directory::of(self.slots(&before));
        directory.is_known = self.names.are_known(self.outage.is_some());
        directory.stale_since = self.names.known().stale_since.or(self.paused_since);
        let is_unchanged = before.index != 0 && before.stale_since == directory.stale_since;
        directory.index = if is_unchanged { before.index } else { self.indexes.next(Timestamp::now()) };
        directory.outage = self.outage.clone();
        directory.refusal = self.names.refusals().next().cloned();
        self.catalog.set_directory(directory);
        self.want_standing();
    }

    /// A slot for each name that is listed or loaded, in order, and whether it is listed.
    fn slots(&self, before: &Directory) -> Vec<(Arc<Slot>, bool)> {
        let mut slots = BTreeMap::new();
        for (name, entry) in &self.entries {
            if !entry.service.is_dormant() || self.names.contains(name) {
                slots.insert(name, (entry.slot.clone(), false));
            }
        }
        for name in self.names.all() {
            let (_, is_listed) = slots.entry(name).or_insert_with(|| (self.slot_for(name, before), true));
            *is_listed = true;
        }
        slots.into_values().collect()
    }

    fn slot_for(&self, name: &Arc<str>, before: &Directory) -> Arc<Slot> {
        if let Some(slot) = slot_named(before, name) {
            return slot;
        }
        let slot = Slot::new(name.clone());
        if self.everything_used.is_some() && before.is_known {
            slot.mark_as_newcomer();
        }
        slot
    }

    /// All that the disk should have.
    pub fn take_all_as_unsaved(&mut self) -> Unsaved {
        self.has_unsaved_names = true;
        self.unsaved_services.extend(self.entries.keys().cloned());
        self.take_unsaved()
    }

    /// What has changed since the last call, for the disk.
    pub fn take_unsaved(&mut self) -> Unsaved {
        let mut unsaved = Unsaved { is_confirmed: self.names.is_confirmed(), ..Unsaved::default() };
        if self.has_unsaved_names {
            unsaved.names = Some(self.names.known().clone());
            self.has_unsaved_names = false;
        }
        for name in std::mem::take(&mut self.unsaved_services) {
            let Some(entry) = self.entries.get(&name) else {
                unsaved.dropped.push(name);
                continue;
            };
            if let Some((scope, instances)) = entry.service.snapshot() {
                unsaved.services.push(StoredService { name, scope, instances, stale_since: entry.stalest() });
            }
        }
        unsaved
    }

    pub fn status(&self) -> CacheStatus {
        CacheStatus::of(&self.catalog, &self.names, &self.entries)
    }
}

fn slot_named(directory: &Directory, name: &str) -> Option<Arc<Slot>> {
    directory.find(name, Spelling::AsGiven).filter(|slot| *slot.name == *name).cloned()
}
