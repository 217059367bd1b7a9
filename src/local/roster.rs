//! All local services, and the rules for changing them.

mod rebuild;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracing::{info, warn};
use xxhash_rust::xxh3::xxh3_64;

use self::rebuild::Resolution;
use super::declaration::ServiceSet;
use super::entry::{Effect, Entry, Now};
use super::saved::{Request, Saved, SavedById};
use super::{Caller, Change, Declaration, Order, Refusal, admission};
use crate::clock::{Deadlines, Moment};
use crate::config::Config;
use crate::layout::{self, Footprint, Footprints};
use crate::model::closest;
use crate::model::service::{Declarer, Definition, Description, Origin, Registrar, Service};
use crate::reconcile::{Claim, Share};
use crate::telemetry::faults::subjects::Findings;
use crate::telemetry::history::Kind;

/// The key of the claim for this host's consumer nodes. No service has it, since an id has no slash.
const CONSUMER: &str = "/consumer";
/// Ids may come and go for as long as the last process's file cannot be read, so the set of them needs a bound.
const MAX_OVERRULED: usize = 10_000;

/// The local services by id. It reads no clock and waits for nothing. Its only side effects are log lines, metrics and
/// the history.
///
/// A source either declares its whole set, through [`Self::declare`], or registers one service at a time, through
/// [`Self::apply`]. Only the second kind is saved with its description. `rebuild` has the rules for a clash.
///
/// Only a declaration looks at every service. Whatever else changes one notes its id, for [`Self::advance`].
pub struct Roster {
    config: Arc<Config>,
    entries: BTreeMap<Arc<str>, Entry>,
    /// The ids whose entries may have come, gone or changed since the last [`Self::advance`].
    touched: BTreeSet<Arc<str>>,
    /// The ids that have had a heartbeat since then.
    renewed: BTreeSet<Arc<str>>,
    /// When time alone next changes each entry.
    deadlines: Deadlines,
    /// The footprints of all entries.
    directories: Footprints,
    /// The probes a second of each entry that is a run-time registration.
    probe_rates: BTreeMap<Arc<str>, f64>,
    /// The set that each source last declared.
    declared: BTreeMap<Declarer, ServiceSet>,
    /// Why declared services have no entry, by declarer. Each is tried again whenever a place may have come free.
    pub left_out: Findings,
    /// Run-time registrations that do not fit the settings in force. They wait for a reload.
    set_aside: SavedById,
    /// Those of them that the log has named.
    announced: BTreeSet<Arc<str>>,
    /// What commands have settled of each id before the last process's entries came. `None` once they have.
    overruled: Option<BTreeSet<(Arc<str>, Aspect)>>,
}

/// A part of a service's saved state that a command can settle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Aspect {
    Existence,
    Drain,
    Weight,
}

impl Roster {
    /// If `inherited` is `None`, [`Self::inherit_late`] is to follow.
    pub fn new(config: Arc<Config>, first_sets: Vec<Declaration>, inherited: Option<SavedById>, now: Now) -> Self {
        let overruled = if inherited.is_none() { Some(BTreeSet::new()) } else { None };
        let mut roster = Self {
            config,
            entries: BTreeMap::new(),
            touched: BTreeSet::new(),
            renewed: BTreeSet::new(),
            deadlines: Deadlines::default(),
            directories: Footprints::default(),
            probe_rates: BTreeMap::new(),
            declared: first_sets.into_iter().flat_map(|declaration| declaration.sets).collect(),
            left_out: Findings::new(),
            set_aside: inherited.unwrap_or_default(),
            announced: BTreeSet::new(),
            overruled,
        };
        roster.rebuild(Resolution::Current, now);
        roster
    }

    pub fn entries(&self) -> &BTreeMap<Arc<str>, Entry> {
        &self.entries
    }

    /// Lets `observe` tell an entry of its checks or its ports. That must say whether more than their history has
    /// changed, and must leave the entry's service as it is.
    pub fn observe(&mut self, id: Arc<str>, observe: impl FnOnce(&mut Entry) -> bool) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let has_changed = observe(entry);
        if has_changed {
            self.touched.insert(id);
        }
    }

    /// Makes the next [`Self::advance`] give every id.
    pub fn touch_all(&mut self) {
        self.touched.extend(self.entries.keys().chain(self.set_aside.keys()).cloned());
        self.touched.insert(CONSUMER.into());
    }

    /// Adds the last process's registrations and orders, but for those that commands have overruled since the start.
    pub fn inherit_late(&mut self, inherited: SavedById, now: Now) {
        let overruled = self.overruled.take().unwrap_or_default();
        for (id, saved) in inherited {
            self.touched.insert(id.clone());
            let stands = |aspect| !overruled.contains(&(id.clone(), aspect));
            if !stands(Aspect::Existence) {
                continue;
            }
            match self.entries.get_mut(&id) {
                Some(entry) if saved.is_of(entry.service.name()) => {
                    if stands(Aspect::Drain) {
                        entry.inherit_drain(&saved);
                    }
                    if stands(Aspect::Weight) {
                        entry.saved.weight = saved.weight;
                    }
                }
                None if stands(Aspect::Drain) && stands(Aspect::Weight) => {
                    self.set_aside.entry(id).or_insert(saved);
                }
                _ => {}
            }
        }
        self.rebuild(Resolution::Current, now);
    }

    /// Whether these very settings are the ones last declared.
    pub fn has_settings(&self, config: &Arc<Config>) -> bool {
        Arc::ptr_eq(&self.config, config)
    }

    /// Replaces the sets of some declarers. A service that did not change keeps its state.
    pub fn declare(&mut self, declaration: Declaration, now: Now) {
        let Declaration { sets, settings, confirmed_ports } = declaration;
        let mut resolution = Resolution::Current;
        if let Some(settings) = settings {
            if settings.placement != self.config.placement {
                resolution = Resolution::Outdated;
            }
            self.config = settings;
        }
        // An equal key would stay in the map, and with it a container's former name.
        self.declared.retain(|declarer, _| !sets.contains_key(declarer));
        self.declared.extend(sets);
        self.declared.retain(|_, set| !set.services.is_empty());
        self.rebuild_and_record(resolution, now);
        for port in confirmed_ports {
            if let Some(entry) = self.entries.get_mut(&port.service_id) {
                entry.confirm_port(&port);
            }
        }
    }

    /// Gives the declared services that were left out another try, after an id or a directory may have come free.
    fn offer_free_places(&mut self, now: Now) {
        if !self.left_out.is_empty() {
            self.rebuild_and_record(Resolution::Current, now);
        }
    }

    /// Makes one change, if the rules allow it to this caller.
    pub fn apply(&mut self, id: &str, change: Change, caller: Caller, now: Now) -> Result<Effect, Refusal> {
        match change {
            Change::Heartbeat => return self.heartbeat(id, caller, now),
            Change::Register(registrar, description) => self.register(id, registrar, *description, caller, now)?,
            Change::Remove => self.remove(id, caller, now)?,
            Change::Order { order, sender } => self.order(id, order, &sender, caller, now)?,
        }
        self.touched.insert(id.into());
        Ok(Effect::Changed)
    }

    fn register(
        &mut self,
        id: &str,
        registrar: Registrar,
        mut description: Description,
        caller: Caller,
        now: Now,
    ) -> Result<(), Refusal> {
        if let Some(other) = &description.id
            && other != id
        {
            return Err(Refusal::TwoIds { path: id.into(), body: other.clone() });
        }
        description.id = Some(id.into());
        let service = admission::resolve_registration(&description, &self.config.placement)?;
        admission::check_names(&service, caller, &self.config)?;
        self.check_may_replace(id, caller)?;
        admission::check_reach(&service, caller, &self.config.placement)?;
        self.check_room(&service)?;
        self.take_directories(&service)?;

        self.probe_rates.insert(id.into(), admission::probe_rate(&service));
        let old = self.entries.remove(id);
        let set_aside = self.set_aside.remove(id);
        let mut saved = match &old {
            Some(old) => old.saved.clone(),
            None => {
                info!(id, name = service.name(), "added at run time");
                set_aside.unwrap_or_default()
            }
        };
        let definition = Definition { origin: Origin::Registered(registrar), description: Arc::new(description) };
        saved.request = Some(Request::Described(definition.clone()));
        let kind = match &old {
            None => Some(Kind::ServiceAdded),
            Some(old) => (*old.service != service).then_some(Kind::ServiceChanged),
        };
        let mut entry = updated(old, definition, service, saved, now);
        if let Some(kind) = kind {
            entry.note(kind, format_args!("registered by {}", entry.definition.origin)).record();
        }
        entry.note_registration();
        entry.heartbeat(now);
        self.entries.insert(id.into(), entry);
        Ok(())
    }

    fn remove(&mut self, id: &str, caller: Caller, now: Now) -> Result<(), Refusal> {
        if self.set_aside.contains_key(id) {
            self.check_may_replace(id, caller)?;
            self.set_aside.remove(id);
        } else {
            let entry = self.entry_to_change(id, caller)?;
            if let Origin::Declared(declarer) = &entry.definition.origin {
                return Err(Refusal::Declared { id: id.into(), declarer: declarer.clone() });
            }
            info!(id, "removed at run time");
            entry.note(Kind::ServiceRemoved, "its registration was deleted").record();
            self.forget(id);
        }
        self.overrule(id, Aspect::Existence);
        self.offer_free_places(now);
        Ok(())
    }

    fn order(&mut self, id: &str, order: Order, sender: &str, caller: Caller, now: Now) -> Result<(), Refusal> {
        let aspect = match order {
            Order::Drain(_) | Order::Resume => Aspect::Drain,
            Order::SetWeight(_) | Order::ResetWeight => Aspect::Weight,
        };
        self.entry_to_change(id, caller)?.obey(order, sender, now)?;
        self.overrule(id, aspect);
        Ok(())
    }

    fn heartbeat(&mut self, id: &str, caller: Caller, now: Now) -> Result<Effect, Refusal> {
        let Some(entry) = self.entries.get_mut(id) else { return Err(self.unknown(id, caller)) };
        if entry.is_run_time() {
            caller.may_change(entry.service.name(), &self.config)?;
        } else {
            caller.may_feed_declared(entry.service.name(), &self.config)?;
        }
        if !entry.expects_heartbeats() {
            return Err(Refusal::ExpectsNoHeartbeat(id.into()));
        }
        let effect = entry.heartbeat(now);
        match effect {
            Effect::Changed => self.touched.insert(id.into()),
            Effect::Renewed | Effect::Unchanged => self.renewed.insert(id.into()),
        };
        Ok(effect)
    }

    /// Removes an entry, and frees what it took up.
    fn forget(&mut self, id: &str) {
        let Some((id, entry)) = self.entries.remove_entry(id) else { return };
        self.directories.remove(&entry.footprint);
        self.probe_rates.remove(&id);
        self.touched.insert(id);
    }

    /// Keeps what the last process saved for this id from undoing a command, should its file be read later.
    fn overrule(&mut self, id: &str, aspect: Aspect) {
        if let Some(overruled) = &mut self.overruled
            && overruled.len() < MAX_OVERRULED
        {
            overruled.insert((id.into(), aspect));
        }
    }

    fn entry_to_change(&mut self, id: &str, caller: Caller) -> Result<&mut Entry, Refusal> {
        let Some(entry) = self.entries.get(id) else { return Err(self.unknown(id, caller)) };
        caller.may_change(entry.service.name(), &self.config)?;
        Ok(self.entries.get_mut(id).expect("the id was found above"))
    }

    fn unknown(&self, id: &str, caller: Caller) -> Refusal {
        // The search is slow enough for a stranger's long ids to make the checks late, so a stranger gets no hint.
        let meant = match caller {
            Caller::Trusted => closest(id, self.entries.keys().map(|known| &**known)),
            _ => None,
        };
        Refusal::UnknownId { id: id.into(), meant: meant.map(String::from) }
    }

    /// The caller must be free to change whatever holds the id now.
    fn check_may_replace(&self, id: &str, caller: Caller) -> Result<(), Refusal> {
        if let Some(holder) = self.entries.get(id) {
            if let Origin::Declared(declarer) = &holder.definition.origin {
                return Err(Refusal::Declared { id: id.into(), declarer: declarer.clone() });
            }
            return caller.may_change(holder.service.name(), &self.config);
        }
        match self.set_aside.get(id).and_then(|saved| saved.request.as_ref()) {
            // An id says nothing of the name, so only a pattern that admits every name admits a nameless entry.
            Some(request) => caller.may_change(request.name().unwrap_or_default(), &self.config),
            None => Ok(()),
        }
    }

    /// The limits must hold once `service` has taken the place of whatever has its id.
    fn check_room(&self, service: &Service) -> Result<(), Refusal> {
        let mut count = 1 + self.set_aside.len() - usize::from(self.set_aside.contains_key(service.id()));
        let mut rate = admission::probe_rate(service);
        // The limit keeps this sum short, and a running one would drift.
        for (_, other) in self.probe_rates.iter().filter(|(id, _)| ***id != *service.id()) {
            count += 1;
            rate += other;
        }
        admission::check_room(count, rate)
    }

    /// Gives the service its directories in place of those that its id had, unless its nodes would get in the way of
    /// another's. After an error nothing has changed.
    fn take_directories(&mut self, service: &Service) -> Result<(), Refusal> {
        let none = Footprint::default();
        let old = self.entries.get(service.id()).map_or(&none, |old| &old.footprint);
        self.directories.remove(old);
        if let Err(conflict) = self.directories.add(service.id(), &Footprint::of(service)) {
            // It did fit a moment ago.
            _ = self.directories.add(service.id(), old);
            return Err(conflict.into());
        }
        Ok(())
    }

    /// Whether anything has happened that [`Self::advance`] has to follow up.
    pub fn is_touched(&self) -> bool {
        !self.touched.is_empty() || !self.renewed.is_empty()
    }

    /// The next moment at which time alone changes anything, as of the last [`Self::advance`].
    pub fn deadline(&self) -> Option<Moment> {
        self.deadlines.earliest()
    }

    /// Lets time pass, as in [`Entry::advance`]. It gives the ids that may have changed since the last call, in more
    /// than the time of their heartbeats.
    pub fn advance(&mut self, now: Now, grace_until: Moment) -> BTreeSet<Arc<str>> {
        self.touched.extend(self.deadlines.reached(now.moment));
        let count = self.entries.len();
        for id in self.touched.clone() {
            self.forget_if_ended(&id, now, grace_until);
        }
        if self.entries.len() < count {
            self.offer_free_places(now);
        }
        for id in self.touched.union(&self.renewed) {
            let deadline = self.entries.get_mut(id).and_then(|entry| entry.advance(now, grace_until));
            self.deadlines.set(id, deadline);
        }
        self.renewed.clear();
        std::mem::take(&mut self.touched)
    }

    fn forget_if_ended(&mut self, id: &str, now: Now, grace_until: Moment) {
        let Some(entry) = self.entries.get(id) else { return };
        if entry.lease_end(grace_until).is_some_and(|end| end <= now.moment) {
            warn!(id, "removed: its lease ran out");
            entry.note(Kind::ServiceRemoved, "its lease ran out").record();
            self.forget(id);
        } else if entry.is_due_to_be_forgotten() {
            info!(id, "removed: its listening socket is gone, and it has `forget_on_exit`");
            entry.note(Kind::ServiceRemoved, "its listening socket is gone, and it has `forget_on_exit`").record();
            self.forget(id);
        }
    }

    /// The nodes that this id wants now, if any. Call [`Self::advance`] first.
    pub fn claim(&mut self, id: &str, now: Now) -> Option<Claim> {
        if id == CONSUMER {
            return consumer_claim(&self.config);
        }
        self.entries.get_mut(id)?.claim(now)
    }

    /// Notes the revision of the desired state in which the id's claim last changed.
    pub fn set_revision(&mut self, id: &str, revision: u64) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.revision = revision;
        }
    }

    /// Says, once, whether the service's checks that do not pass should run now.
    pub fn take_wish_for_checks(&mut self, id: &str) -> bool {
        self.entries.get_mut(id).is_some_and(|entry| std::mem::take(&mut entry.wants_checks))
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What the state file should hold for this id.
    pub fn saved(&self, id: &str) -> Option<&Saved> {
        self.set_aside.get(id).or_else(|| Some(&self.entries.get(id)?.saved))
    }
}

/// The nodes by which a fleet's operators see that this host uses the names in `watch`.
fn consumer_claim(config: &Config) -> Option<Claim> {
    let address = &config.placement.advertised.as_ref().ok()?.address;
    let state_dir_hash = xxh3_64(config.state_dir.as_os_str().as_encoded_bytes());
    let agent = format!("{:08x}", state_dir_hash as u32);
    let announced = config.watch.iter().filter(|name| !config.only_read.contains(*name));
    let mut by_ensemble = BTreeMap::<_, Vec<_>>::new();
    for registry in config.placement.written_registries() {
        let layout = layout::of(registry);
        for node in announced.clone().filter_map(|name| layout.consumer(name, address, &agent)) {
            by_ensemble.entry(registry.ensemble).or_default().push(node);
        }
    }
    if by_ensemble.is_empty() {
        return None;
    }
    let shares = by_ensemble.into_iter().map(|(ensemble, nodes)| Share { ensemble, nodes: nodes.into(), ruled: None });
    Some(Claim { service: None, shares: shares.collect(), provisional: false })
}

/// The entry for a service, which takes over the state of the `old` one with its id.
fn updated(old: Option<Entry>, definition: Definition, service: Service, saved: Saved, now: Now) -> Entry {
    let Some(mut entry) = old else { return Entry::new(definition, service, saved, now) };
    entry.saved = saved;
    entry.redefine(definition, service, now);
    entry
}

#[cfg(test)]
mod tests;
