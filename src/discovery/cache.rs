//! Everything that discovery knows, and its publication to the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;
use tracing::debug;

use super::ensemble::{Ensemble, Plan, Reach};
use super::entry::Entry;
use super::files::{Snapshot, StoredService};
use super::mirror::Update;
use super::persist::{Restored, Unsaved};
use super::replica::Replica;
use super::service::{CachedService, Policy};
use super::spellings::Spellings;
use super::status::{CacheStatus, Troubles};
use crate::catalog::directory::{Directory, Slot, Spelling};
use crate::catalog::parts::{Parts, Wait};
use crate::catalog::{Catalog, Indexes};
use crate::clock::Moment;
use crate::config::Config;
use crate::model::Timestamp;
use crate::model::registry::EnsembleId;
use crate::store::Priority;

/// The catalog's one writer. It decides what to believe, and leaves all waiting to its task.
///
/// Its methods name an ensemble by its position, which is the order in which they were added.
pub struct Cache {
    catalog: Arc<Catalog>,
    config: Arc<Config>,
    ensembles: Vec<Ensemble>,
    entries: BTreeMap<Arc<str>, Entry>,
    /// Each held service's next release, so that finding the earliest does not visit all.
    releases: BTreeSet<(Instant, Arc<str>)>,
    everything_used: Option<Instant>,
    indexes: Indexes,
    /// Services that have yet to get a mirror, or whose priority has risen.
    wanted: Vec<Arc<str>>,
}

impl Cache {
    pub fn new(catalog: Arc<Catalog>, config: Arc<Config>) -> Self {
        Self {
            catalog,
            config,
            ensembles: Vec::new(),
            entries: BTreeMap::new(),
            releases: BTreeSet::new(),
            everything_used: None,
            indexes: Indexes::default(),
            wanted: Vec::new(),
        }
    }

    /// Readers see it after [`Self::publish_all`], [`Self::connect`] or [`Self::await_link`].
    pub fn add_ensemble(&mut self, id: EnsembleId, plan: Plan, reach: Reach, restored: Restored) {
        let mut ensemble = Ensemble::new(id, plan, reach, restored.names);
        for entry in self.entries.values_mut() {
            entry.replicas.push(Replica::new(entry.slot.name.clone()));
        }
        // The ages have to be in the services' own files, since the date that all files share is about to move on.
        ensemble.unsaved_services.extend(restored.services.iter().map(|stored| stored.name.clone()));
        let configured = ensemble.plan.scope.clone();
        self.ensembles.push(ensemble);
        for StoredService { name, scope, instances, stale_since } in restored.services {
            self.want(&name);
            let Some(replica) = self.entries.get_mut(&name).and_then(|entry| entry.replicas.last_mut()) else {
                continue;
            };
            replica.service = CachedService::restore(name, scope, instances);
            replica.service.configure(&configured);
            replica.stale_since = Some(stale_since);
        }
    }

    pub fn remove_ensemble(&mut self, at: usize) {
        self.ensembles.remove(at);
        for entry in self.entries.values_mut() {
            entry.replicas.remove(at);
        }
        self.releases =
            self.entries.iter().filter_map(|(name, entry)| Some((entry.next_release()?, name.clone()))).collect();
        self.publish_all();
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn plan(&self, at: usize) -> &Plan {
        &self.ensembles[at].plan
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
    pub fn await_link(&mut self, at: usize, plan: Plan, outage: Option<Arc<str>>) {
        if let Some(outage) = outage {
            self.ensembles[at].reach = Reach::Out(outage);
        }
        self.start_over(at, plan, true);
        self.publish_directory();
    }

    /// New mirrors are about to follow `plan`. Lists that the earlier ones kept current until now stay fresh.
    pub fn connect(&mut self, at: usize, plan: Plan, session_lost: bool, now: Instant) {
        self.ensembles[at].reach = Reach::Live;
        self.start_over(at, plan, self.ensembles[at].paused_since.is_some());
        self.drop_entries(|_, entry| entry.is_dormant());
        for (name, entry) in &mut self.entries {
            entry.replicas[at].service.suspect |= session_lost;
            entry.slot.reset_priority();
            // Nothing is dropped for idleness that an outage may have caused.
            entry.last_used = now;
            self.wanted.push(name.clone());
        }
        self.publish_directory();
    }

    /// New mirrors are about to read the services that have no list from a read-only server.
    pub fn connect_read_only(&mut self, at: usize, plan: Plan) {
        self.ensembles[at].reach = Reach::ReadOnly;
        self.start_over(at, plan, true);
        self.wanted.extend(self.entries.keys().cloned());
        self.publish_directory();
    }

    /// Whether a mirror should follow the service in this ensemble, if that has a connection.
    pub fn needs_mirror(&self, at: usize, name: &str) -> bool {
        let has_list = || self.entries.get(name).is_some_and(|entry| entry.replicas[at].service.has_list());
        self.ensembles[at].reach != Reach::ReadOnly || !has_list()
    }

    /// What the ensemble calls the service.
    pub fn spelling_in<'a>(&'a self, at: usize, name: &'a str) -> &'a str {
        self.ensembles[at].spellings.own(name)
    }

    fn start_over(&mut self, at: usize, plan: Plan, has_lapsed: bool) {
        let ensemble = &mut self.ensembles[at];
        let new_scope = (ensemble.plan.scope != plan.scope).then(|| plan.scope.clone());
        ensemble.start_over(plan, has_lapsed);
        for name in self.entry_names() {
            self.edit(at, &name, |replica, _| {
                if let Some(scope) = &new_scope {
                    replica.service.configure(scope);
                }
                replica.service.confirmed &= !has_lapsed;
            });
        }
        self.ensembles[at].paused_since = None;
    }

    /// Makes the ensemble's lists stale until [`Update::CaughtUp`].
    pub fn note_pause(&mut self, at: usize, since: Moment) {
        self.set_paused_since(at, Some(self.ensembles[at].paused_since.unwrap_or(since)));
    }

    fn set_paused_since(&mut self, at: usize, since: Option<Moment>) {
        self.ensembles[at].paused_since = since;
        for name in self.entry_names() {
            self.edit(at, &name, |_, _| {});
        }
        self.publish_directory();
    }

    pub fn apply(&mut self, at: usize, update: Update, now: Instant) {
        let ensemble = &mut self.ensembles[at];
        match update {
            Update::Names(registry, listing) => {
                let is_news = ensemble.set_listing(registry, listing);
                if is_news {
                    self.publish_directory();
                }
            }
            Update::NamesLate(registry) => {
                ensemble.note_late_listing(registry);
                self.publish_directory();
            }
            Update::Loaded(name, Ok(readings)) if ensemble.doubts(&name, &readings) => {
                let why = "only a read-only server answers, which shows no instance and may be behind";
                self.edit(at, &name, |replica, _| replica.failure = Some(why.into()));
            }
            Update::Loaded(name, Ok(readings)) => {
                let scope = ensemble.plan.scope.clone();
                ensemble.unsaved_services.insert(name.clone());
                self.edit(at, &name, |replica, policy| {
                    replica.failure = None;
                    replica.service.load(scope, readings, policy, now);
                });
            }
            Update::Loaded(name, Err(failure)) => self.edit(at, &name, |replica, _| {
                replica.service.confirmed = false;
                replica.failure = Some(failure);
            }),
            Update::Changed(name, readings) => {
                self.edit(at, &name, |replica, policy| replica.service.change(readings, policy, now));
            }
            Update::Late(name) => self.edit(at, &name, |replica, _| replica.note_late()),
            Update::CaughtUp => self.set_paused_since(at, None),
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
            if let Some(entry) = self.entries.get(&name) {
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
        self.entries.insert(name.clone(), Entry::new(slot, self.ensembles.len(), Instant::now()));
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
            let directory = self.catalog.directory().clone();
            for slot in directory.listed_slots().filter(|slot| slot.view.load().is_none()) {
                self.want(&slot.name);
            }
        }
    }

    fn watched(&self) -> Vec<Arc<Slot>> {
        let directory = self.catalog.directory();
        self.config.watch.iter().filter_map(|name| directory.find(name, Spelling::AsGiven)).cloned().collect()
    }

    /// Drops the services that nobody has asked for lately, and deleted ones that nobody has since the last call. Call it only while some ensemble is connected.
    pub fn drop_idle(&mut self, now: Instant) {
        let idle = self.config.cache.idle;
        let is_everything_used = self.catalog.take_everything_used();
        if is_everything_used {
            self.everything_used = Some(now);
        }
        self.everything_used = self.everything_used.filter(|used| now - *used < idle);
        let watched: BTreeSet<_> = self.watched().iter().map(|slot| slot.name.clone()).collect();
        let are_names_sure = self.ensembles.iter().all(|ensemble| ensemble.names.is_confirmed());
        let mut deleted = BTreeSet::new();
        for (name, entry) in &mut self.entries {
            let was_looked_up = entry.slot.take_used();
            let is_standing = self.everything_used.is_some() || watched.contains(name);
            if was_looked_up || is_standing && is_listed(&self.ensembles, name) {
                entry.last_used = now;
            } else if are_names_sure && entry.is_empty() && !is_listed(&self.ensembles, name) {
                deleted.insert(name.clone());
            }
        }
        let before = self.entries.len();
        let out_of_reach =
            Vec::from_iter((0..self.ensembles.len()).filter(|at| self.ensembles[*at].reach != Reach::Live));
        self.drop_entries(|name, entry| {
            let is_unwanted = now - entry.last_used >= idle || deleted.contains(name);
            let cannot_be_read_again = out_of_reach.iter().any(|at| entry.replicas[*at].service.has_instances());
            is_unwanted && entry.next_release().is_none() && !cannot_be_read_again
        });
        if self.entries.len() != before {
            self.publish_directory();
        }
    }

    fn drop_entries(&mut self, is_dropped: impl FnMut(&Arc<str>, &mut Entry) -> bool) {
        for (name, entry) in self.entries.extract_if(.., is_dropped) {
            debug!(service = &*name, "dropped an idle service");
            entry.slot.show(None);
            for ensemble in &mut self.ensembles {
                ensemble.unsaved_services.insert(name.clone());
            }
        }
    }

    /// When [`Self::let_time_pass`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let first_attempts = self.ensembles.iter().filter_map(|ensemble| ensemble.reach.deadline());
        first_attempts.chain(self.releases.first().map(|(due, _)| *due)).min()
    }

    /// Ends the holds that are over, and the waits for first connections.
    pub fn let_time_pass(&mut self, now: Instant) {
        while self.releases.first().is_some_and(|(due, _)| *due <= now) {
            let Some((_, name)) = self.releases.pop_first() else { return };
            for at in 0..self.ensembles.len() {
                self.edit(at, &name, |replica, _| {
                    if replica.service.next_release().is_some() {
                        replica.service.release(now);
                    }
                });
            }
        }
        for at in 0..self.ensembles.len() {
            let reach = &mut self.ensembles[at].reach;
            if reach.deadline().is_some_and(|deadline| deadline <= now) {
                *reach = reach.after_deadline();
                self.publish_all();
            }
        }
    }

    fn entry_names(&self) -> Vec<Arc<str>> {
        self.entries.keys().cloned().collect()
    }

    /// Changes one ensemble's replica of a service, and shows the result.
    fn edit(&mut self, at: usize, name: &Arc<str>, change: impl FnOnce(&mut Replica, Policy)) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        if let Some(due) = entry.next_release() {
            self.releases.remove(&(due, name.clone()));
        }
        let settings = &self.config.cache;
        let protected = settings.protect.iter().any(|pattern| pattern.matches(name));
        change(&mut entry.replicas[at], Policy { hold: settings.hold, protected });
        if let Some(due) = entry.next_release() {
            self.releases.insert((due, name.clone()));
        }
        let is_changed = entry.publish(&self.ensembles, &mut self.indexes);
        if is_changed {
            self.ensembles[at].unsaved_services.insert(name.clone());
            self.catalog.announce_change();
        }
    }

    pub fn publish_all(&mut self) {
        for entry in self.entries.values_mut() {
            entry.publish(&self.ensembles, &mut self.indexes);
        }
        self.publish_directory();
    }

    /// A service whose spelling changes in some ensemble needs a new mirror there.
    fn match_spellings(&mut self) {
        let listed = Vec::from_iter(self.ensembles.iter().map(|ensemble| Vec::from_iter(ensemble.names.all())));
        let all = Spellings::of_all(&listed, &Vec::from_iter(self.entries.keys()));
        for (ensemble, spellings) in self.ensembles.iter_mut().zip(all) {
            self.wanted.extend(spellings.differences(&ensemble.spellings));
            ensemble.spellings = spellings;
        }
    }

    fn publish_directory(&mut self) {
        self.match_spellings();
        let before = self.catalog.directory();
        let mut directory = Directory::of(self.slots(&before));
        let ensembles = || self.ensembles.iter();
        let refusals = || ensembles().filter_map(|ensemble| ensemble.names.refusals().next());
        let is_whole = |ensemble: &Ensemble| ensemble.names_are_known() && ensemble.names.refusals().next().is_none();
        let best_known =
            ensembles().filter(|ensemble| ensemble.names_are_known()).map(|ensemble| ensemble.plan.priority()).min();
        let is_awaited = |ensemble: &Ensemble| ensemble.is_awaited(best_known);
        directory.is_known = ensembles().any(Ensemble::names_are_known) && !ensembles().any(is_awaited);
        directory.parts = Parts::new(ensembles().flat_map(|ensemble| ensemble.empty_parts(&before.parts)).collect());
        directory.stale_since = directory.parts.iter().filter_map(|part| part.stale_since).min();
        let is_unchanged = before.index != 0 && before.parts.are_same_as(&directory.parts);
        directory.index = if is_unchanged { before.index } else { self.indexes.next(Timestamp::now()) };
        if ensembles().all(|ensemble| ensemble.outage().is_some()) {
            directory.outage = ensembles().find_map(Ensemble::outage).cloned();
        }
        if !ensembles().any(|ensemble| is_whole(ensemble) || is_awaited(ensemble)) {
            directory.refusal = refusals().next().cloned();
        }
        if directory.is_known {
            // The names are being served without those that are not known, and that goes on while they recover.
            for ensemble in self.ensembles.iter_mut().filter(|ensemble| ensemble.is_out_of_reach()) {
                ensemble.wait = Wait::UnlessAnyAnswers;
            }
        }
        self.catalog.set_directory(directory);
        self.want_standing();
    }

    /// A slot for each name that is listed or loaded, in order, and whether it is listed.
    fn slots(&self, before: &Directory) -> Vec<(Arc<Slot>, bool)> {
        let mut listed = Vec::from_iter(self.ensembles.iter().flat_map(Ensemble::shown_names));
        // One registry's names are in order already. For a few, the sort takes linear time.
        let registries: usize = self.ensembles.iter().map(|ensemble| ensemble.plan.ranks.len()).sum();
        if registries > 1 {
            listed.sort();
            listed.dedup();
        }
        let mut entries = self.entries.iter().peekable();
        let mut earlier = before.slots().peekable();
        let mut slots = Vec::with_capacity(listed.len());
        let only_cached = |entry: &Entry| (!entry.is_dormant()).then(|| (entry.slot.clone(), false));
        for name in listed {
            while let Some((_, entry)) = entries.next_if(|(other, _)| is_before(other, name)) {
                slots.extend(only_cached(entry));
            }
            while earlier.next_if(|slot| is_before(&slot.name, name)).is_some() {}
            let loaded = entries.next_if(|(other, _)| is_same(other, name)).map(|(_, entry)| &entry.slot);
            let known = earlier.next_if(|slot| is_same(&slot.name, name));
            slots.push((loaded.or(known).cloned().unwrap_or_else(|| self.new_slot(name, before)), true));
        }
        slots.extend(entries.filter_map(|(_, entry)| only_cached(entry)));
        slots
    }

    fn new_slot(&self, name: &Arc<str>, before: &Directory) -> Arc<Slot> {
        let slot = Slot::new(name.clone());
        if self.everything_used.is_some() && before.is_known {
            slot.mark_as_newcomer();
        }
        if before.is_known && before.stale_since.is_none() {
            slot.mark_as_just_appeared();
        }
        slot
    }

    /// All that the disk should have.
    pub fn take_all_as_unsaved(&mut self) -> Vec<Unsaved> {
        for ensemble in &mut self.ensembles {
            ensemble.has_unsaved_names = true;
            ensemble.unsaved_services.extend(self.entries.keys().cloned());
        }
        self.take_unsaved()
    }

    /// What has changed in each ensemble since the last call, for the disk.
    pub fn take_unsaved(&mut self) -> Vec<Unsaved> {
        (0..self.ensembles.len()).map(|at| self.take_unsaved_of(at)).collect()
    }

    fn take_unsaved_of(&mut self, at: usize) -> Unsaved {
        let ensemble = &mut self.ensembles[at];
        let mut unsaved =
            Unsaved { id: ensemble.id, is_confirmed: ensemble.names.is_confirmed(), ..Unsaved::default() };
        if ensemble.has_unsaved_names {
            unsaved.names = Some(ensemble.names.known().clone());
            ensemble.has_unsaved_names = false;
        }
        for name in std::mem::take(&mut ensemble.unsaved_services) {
            let Some(entry) = self.entries.get(&name) else {
                unsaved.dropped.push(name);
                continue;
            };
            let replica = &entry.replicas[at];
            if let Some((scope, by_registry)) = replica.service.snapshot() {
                let stale_since = entry.stalest_in(ensemble).into_iter().chain(replica.stale_since).min();
                unsaved.services.push(Snapshot { name, scope, by_registry, stale_since });
            }
        }
        unsaved
    }

    pub fn troubles(&self, name: &str) -> Option<Troubles> {
        let directory = self.catalog.directory();
        let slot = directory.find(name, Spelling::AsGiven)?;
        Some(Troubles::of(&slot.name, self.entries.get(&slot.name)?))
    }

    pub fn status(&self) -> CacheStatus {
        CacheStatus::of(&self.catalog, &self.ensembles, &self.entries)
    }
}

/// A name that has not changed is the same allocation, and need not be read.
fn is_before(name: &Arc<str>, other: &Arc<str>) -> bool {
    !Arc::ptr_eq(name, other) && name < other
}

fn is_same(name: &Arc<str>, other: &Arc<str>) -> bool {
    Arc::ptr_eq(name, other) || name == other
}

fn is_listed(ensembles: &[Ensemble], name: &str) -> bool {
    ensembles.iter().any(|ensemble| ensemble.has_name(name) && !ensemble.spellings.is_respelled(name))
}

fn slot_named(directory: &Directory, name: &str) -> Option<Arc<Slot>> {
    directory.find(name, Spelling::AsGiven).filter(|slot| *slot.name == *name).cloned()
}
