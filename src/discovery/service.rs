//! One cached service in one ensemble: its nodes as read, and what to believe of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::absentees::{Absent, Absentees, Until};
use super::nodes::{NodeChanges, NodeKey, Nodes};
use super::scope::Scope;
use crate::catalog::directory::Hidden;
use crate::catalog::endpoints::Indexed;
use crate::catalog::join::Merged;
use crate::catalog::list::Difference;
use crate::catalog::listed::{Instances, Listed};
use crate::layout::Notice;
use crate::layout::secrets::without_secrets;
use crate::store::PathHash;
use crate::telemetry::metrics::METRICS;

/// Sessions that are cut off together expire within a tick or two of each other.
const AT_ONCE: Duration = Duration::from_secs(5);
/// A parser's complaint can quote the node.
const MAX_REASON_CHARS: usize = 200;

/// The nodes that are no use as instances, each with the reason.
type Skipped = BTreeMap<NodeKey, String>;

/// An instance with the position of its registry, or `None` if that is not known.
pub type Located = (Option<usize>, Arc<Listed>);

/// What one node turned out to be.
pub enum Reading {
    Instance(Arc<Listed>),
    Skipped(String),
    Unreadable(ReadRefusal),
    /// All of a registry's notices. Their key's path is empty.
    Notices(Vec<Notice>),
    Nothing,
}

/// ZooKeeper's refusal to show a node.
pub struct ReadRefusal {
    pub reason: Arc<str>,
    /// The name whose instances would lie below the node. Nothing tells an unreadable directory from an instance.
    pub hides: Option<String>,
}

/// The settings that decide how long missing instances stay listed.
#[derive(Clone, Copy)]
pub struct Policy {
    pub hold: Duration,
    /// Whether the hold also covers most instances vanishing at once.
    pub protected: bool,
}

/// What ZooKeeper showed at one moment.
#[derive(Default)]
struct Present {
    /// One for each configured registry, with its position in the scope that it was read from, unless it was not read.
    by_registry: Vec<Option<(usize, Instances)>>,
    merged: Merged,
}

impl Present {
    fn followed_by(&self, by_registry: Vec<Option<(usize, Instances)>>) -> Self {
        let merged = self.merged.followed_by(by_registry.iter().flatten().map(|(_, instances)| instances.clone()));
        Self { by_registry, merged }
    }

    fn all(&self) -> &Instances {
        &self.merged.instances
    }

    fn missing_from(&self, later: &Self) -> Vec<Absent> {
        let mut missing = Vec::new();
        for listed in Difference::between(self.all(), later.all()).removed {
            let has_it = |instances: &Instances| instances.with_key(listed.key()).is_some();
            let registries = self.by_registry.iter().flatten().filter(|(_, instances)| has_it(instances));
            missing.push(Absent {
                listed: listed.clone(),
                registries: registries.map(|(position, _)| *position).collect(),
            });
        }
        missing
    }
}

/// A top-level name's instances, those of nested names included. It reads no clock.
#[derive(Default)]
pub struct CachedService {
    name: Arc<str>,
    /// The registries that `nodes` were read from.
    scope: Arc<Scope>,
    /// They follow the order of `scope`.
    nodes: Vec<Nodes>,
    skipped: Skipped,
    unreadable: BTreeMap<NodeKey, ReadRefusal>,
    /// The notices of each registry that has had any, by its position.
    notices: BTreeMap<usize, Vec<Notice>>,
    hidden: Hidden,
    /// What ZooKeeper showed last in the configured registries.
    present: Present,
    absentees: Absentees,
    /// What left a protected service lately, and when.
    departed: Vec<(Absent, Instant)>,
    /// What is present, while a hold is taking in those that leave.
    stayers: Option<Box<Indexed>>,
    /// Whether the session that read `present` still keeps it current.
    pub confirmed: bool,
    /// Whether an outage has cost the session since `present` was read.
    pub suspect: bool,
    has_list: bool,
    /// None of the registries in `scope` is configured. The nodes are kept in case that is undone.
    is_dormant: bool,
}

impl CachedService {
    pub fn new(name: Arc<str>) -> Self {
        Self { name, ..Self::default() }
    }

    /// Call [`Self::configure`] next.
    pub fn restore(name: Arc<str>, scope: Arc<Scope>, instances: Vec<Located>) -> Self {
        let mut nodes = Vec::new();
        for position in 0..scope.len() {
            let own = instances.iter().filter(|(registry, _)| registry.is_none_or(|known| known == position));
            // The paths are not stored. These stand in until the first load replaces all nodes.
            let readings =
                own.enumerate().map(|(number, (_, listed))| (PathHash::of(&number.to_string()), Some(listed.clone())));
            let mut registry = Nodes::default();
            registry.apply(readings.collect());
            nodes.push(registry);
        }
        Self { name, scope, nodes, has_list: true, ..Self::default() }
    }

    /// The scope and what to serve for each of its registries, unless there has never been a list.
    pub fn snapshot(&self) -> Option<(Arc<Scope>, Vec<Instances>)> {
        let lists = (0..self.nodes.len()).filter_map(|position| self.served_in(position));
        self.has_list.then(|| (self.scope.clone(), lists.collect()))
    }

    /// Lists only what was read from these registries, in their order.
    pub fn configure(&mut self, configured: &Scope) {
        let positions = configured.positions_in(&self.scope);
        self.is_dormant = self.has_list && positions.iter().all(Option::is_none);
        let read = |position: usize| Some((position, self.nodes.get(position)?.instances()));
        self.present = self.present.followed_by(positions.into_iter().map(|position| read(position?)).collect());
    }

    /// Replaces all nodes with those read from `scope`, which is the configured one.
    pub fn load(&mut self, scope: Arc<Scope>, readings: Vec<(NodeKey, Reading)>, policy: Policy, now: Instant) {
        if self.is_dormant {
            *self = Self::new(self.name.clone());
        }
        let known_bad = std::mem::take(&mut self.skipped);
        let new_positions = self.scope.positions_in(&scope);
        let mut nodes = Vec::from_iter((0..scope.len()).map(|_| Nodes::default()));
        for (known, position) in self.nodes.drain(..).zip(&new_positions) {
            if let Some(place) = position.and_then(|position| nodes.get_mut(position)) {
                *place = known;
            }
        }
        self.nodes = nodes;
        self.scope = scope;
        self.unreadable.clear();
        self.notices.clear();
        let before = self.take_in(readings, &known_bad, Nodes::replace);
        let missing = before.missing_from(&self.present);
        if self.suspect {
            // Providers that lost their sessions too are probably on their way back.
            let mut held = self.absentees.take(|until| until != Until::NameIsShown);
            held.extend_from_slice(&missing);
            self.absentees.add(&held, Until::Time(now + policy.hold));
            self.suspect = false;
        } else {
            self.guard(&before, policy, now);
        }
        self.hidden = self.find_hidden();
        self.keep_while_hidden(missing);
        self.absentees.drop_returned(self.present.all().iter());
        self.absentees.renumber(&new_positions);
        for (absent, _) in &mut self.departed {
            absent.renumber(&new_positions);
        }
        self.has_list |= !self.present.all().is_empty();
        self.confirm(now);
    }

    pub fn change(&mut self, readings: Vec<(NodeKey, Reading)>, policy: Policy, now: Instant) {
        let before = self.take_in(readings, &Skipped::new(), Nodes::apply);
        self.guard(&before, policy, now);
        let hidden = self.find_hidden();
        if hidden != self.hidden {
            self.hidden = hidden;
            self.keep_while_hidden(Vec::new());
        }
        if !self.absentees.is_empty() {
            let arrivals = Difference::between(before.all(), self.present.all()).upserted;
            self.absentees.drop_returned(arrivals.into_iter());
        }
        self.confirm(now);
    }

    fn confirm(&mut self, now: Instant) {
        self.confirmed = true;
        // Showing an unreadable service as empty would be a wrong answer.
        self.has_list |= self.refusal().is_none();
        self.release(now);
    }

    /// Of the `missing` instances and those that were out of sight, it keeps the ones whose names are hidden.
    fn keep_while_hidden(&mut self, mut missing: Vec<Absent>) {
        missing.extend(self.absentees.take(|until| until == Until::NameIsShown));
        missing.retain(|absent| self.hidden.refusal(absent.listed.nested.as_deref().unwrap_or(&self.name)).is_some());
        self.absentees.add(&missing, Until::NameIsShown);
    }

    fn find_hidden(&self) -> Hidden {
        let mut hidden = Hidden::default();
        for refusal in self.unreadable.values() {
            // With nothing readable, the unreadable nodes may well be all of the service's instances.
            if self.present.all().is_empty() {
                hidden.insert(&self.name, refusal.reason.clone());
            } else if let Some(name) = &refusal.hides {
                hidden.insert(name, refusal.reason.clone());
            }
        }
        hidden
    }

    /// Gives what was present before. Nodes in `known_bad` have been counted already.
    fn take_in(
        &mut self,
        readings: Vec<(NodeKey, Reading)>,
        known_bad: &Skipped,
        apply: fn(&mut Nodes, NodeChanges),
    ) -> Present {
        let mut changes = vec![Vec::new(); self.nodes.len()];
        for (key, reading) in readings {
            let was_skipped = self.skipped.remove(&key).is_some();
            let is_news = !was_skipped && !known_bad.contains_key(&key);
            self.unreadable.remove(&key);
            let mut instance = None;
            match reading {
                Reading::Instance(listed) => instance = Some(listed),
                Reading::Nothing => {}
                Reading::Notices(notices) => _ = self.notices.insert(key.0, notices),
                Reading::Skipped(why) => {
                    if is_news {
                        self.log_skipped(&key, &why);
                    }
                    self.skip(&key, &why, is_news);
                }
                Reading::Unreadable(refusal) => {
                    if refusal.hides.as_deref() != Some(&self.name) {
                        self.skip(&key, &refusal.reason, is_news);
                    }
                    self.unreadable.insert(key.clone(), refusal);
                }
            }
            let (registry, path) = key;
            if let Some(changes) = changes.get_mut(registry) {
                changes.push((PathHash::of(&path), instance));
            }
        }
        for (nodes, changes) in self.nodes.iter_mut().zip(changes) {
            apply(nodes, changes);
        }
        let present = self.present.followed_by(self.nodes.iter().map(Nodes::instances).enumerate().map(Some).collect());
        std::mem::replace(&mut self.present, present)
    }

    /// A service gets one warning, so that a fleet of bad nodes cannot flood the log.
    fn log_skipped(&self, (_, path): &NodeKey, why: &str) {
        let path = without_secrets(path);
        if self.skipped.is_empty() {
            warn!(path, why, "skipped a node");
        } else {
            debug!(path, why, "skipped a node");
        }
    }

    fn skip(&mut self, key: &NodeKey, why: &str, is_news: bool) {
        if is_news {
            METRICS.skipped_nodes.inc();
        }
        self.skipped.insert(key.clone(), why.chars().take(MAX_REASON_CHARS).collect());
    }

    /// Holds what left a protected service, once that is most of it.
    fn guard(&mut self, before: &Present, policy: Policy, now: Instant) {
        if !policy.protected {
            self.stayers = None;
            return;
        }
        // Searching all that is present would make each change cost as much as the whole service.
        let arrivals = Difference::between(before.all(), self.present.all()).upserted;
        self.departed.extend(before.missing_from(&self.present).into_iter().map(|absent| (absent, now)));
        self.departed.retain(|(_, time)| now - *time < AT_ONCE);
        drop_returned(&mut self.departed, &arrivals);
        let recent_hold = self.absentees.next_release().filter(|until| *until + AT_ONCE > now + policy.hold);
        let is_most = |departed: &[_]| departed.len() > self.present.all().len().max(1);
        if recent_hold.is_none() && !is_most(&self.departed) {
            self.stayers = None;
            return;
        }
        drop_replaced(&mut self.departed);
        let stayers = self.stayers.get_or_insert_default();
        **stayers = stayers.followed_by(self.present.all().clone());
        self.departed.retain(|(Absent { listed, .. }, _)| {
            stayers.instances.with_key(listed.key()).is_none() && !stayers.has_endpoint_of(listed)
        });
        if recent_hold.is_none() {
            if !is_most(&self.departed) {
                return;
            }
            let instances = self.departed.len();
            info!(instances, "most of a protected service vanished at once; holding its instances");
        }
        let until = recent_hold.unwrap_or(now + policy.hold);
        let held = Vec::from_iter(self.departed.drain(..).map(|(absent, _)| absent));
        self.absentees.add(&held, Until::Time(until));
    }

    /// Lets go of held instances that are out of time.
    pub fn release(&mut self, now: Instant) {
        self.absentees.take(|until| until <= Until::Time(now));
        self.absentees.join_with(self.nodes.iter().map(Nodes::instances));
    }

    /// Nothing is released during an outage.
    pub fn next_release(&self) -> Option<Instant> {
        self.absentees.next_release().filter(|_| self.confirmed)
    }

    /// Whether there is any list to serve.
    pub fn has_list(&self) -> bool {
        self.has_list && !self.is_dormant
    }

    pub fn has_instances(&self) -> bool {
        !self.present.all().is_empty() || !self.absentees.is_empty()
    }

    pub fn is_dormant(&self) -> bool {
        self.is_dormant
    }

    /// Whether any registry's part is stale. Those of [`Self::hidden`] names are stale in any case.
    pub fn is_stale(&self) -> bool {
        !self.confirmed || (0..self.present.by_registry.len()).any(|registry| self.is_stale_in(registry))
    }

    /// The same for one configured registry.
    pub fn is_stale_in(&self, registry: usize) -> bool {
        let Some(Some((position, _))) = self.present.by_registry.get(registry) else { return !self.confirmed };
        let guesses = || self.notices.get(position).into_iter().flatten().any(|notice| notice.is_provisional);
        !self.confirmed || self.absentees.holds_any_in(*position) || guesses()
    }

    pub fn hidden(&self) -> &Hidden {
        &self.hidden
    }

    /// Why the service as a whole cannot be read.
    pub fn refusal(&self) -> Option<&Arc<str>> {
        self.hidden.refusal(&self.name)
    }

    pub fn refusals(&self) -> impl ExactSizeIterator<Item = &ReadRefusal> {
        self.unreadable.values()
    }

    pub fn skipped(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.skipped.iter().map(|((_, path), why)| (&**path, &**why))
    }

    pub fn notices(&self) -> impl Iterator<Item = &Notice> {
        self.notices.values().flatten()
    }

    /// What ZooKeeper shows in all of the registries, sorted by key.
    pub fn present(&self) -> &Instances {
        self.present.all()
    }

    /// What to serve for a configured registry, sorted by key. It is `None` if that registry has not been read.
    pub fn instances_in(&self, registry: usize) -> Option<Instances> {
        let (position, _) = self.present.by_registry.get(registry)?.as_ref()?;
        self.served_in(*position)
    }

    /// The same for the registry at this position of the scope.
    fn served_in(&self, position: usize) -> Option<Instances> {
        let present = self.nodes.get(position)?.instances();
        Some(self.absentees.served_in(position).cloned().unwrap_or(present))
    }
}

/// Of several that have left one endpoint, only the last was not replaced.
fn drop_replaced(departed: &mut Vec<(Absent, Instant)>) {
    departed.reverse();
    departed.sort_by(|(a, _), (b, _)| a.listed.endpoint().cmp(&b.listed.endpoint()));
    departed.dedup_by(|(a, _), (b, _)| a.listed.endpoint() == b.listed.endpoint());
}

/// An instance at the same endpoint counts as a return too.
fn drop_returned(departed: &mut Vec<(Absent, Instant)>, arrivals: &[&Arc<Listed>]) {
    if arrivals.is_empty() {
        return;
    }
    let keys: HashSet<_> = arrivals.iter().map(|listed| listed.key()).collect();
    let endpoints: HashSet<_> = arrivals.iter().map(|listed| listed.endpoint()).collect();
    departed
        .retain(|(Absent { listed, .. }, _)| !keys.contains(&listed.key()) && !endpoints.contains(&listed.endpoint()));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    const HOLD: Duration = Duration::from_secs(30);
    const PLAIN: Policy = Policy { hold: HOLD, protected: false };
    const PROTECTED: Policy = Policy { hold: HOLD, protected: true };

    /// One instance per letter; upper case is the same endpoint under another id.
    fn nodes(registry: usize, ids: &str) -> Vec<(NodeKey, Reading)> {
        let instance = |id: char| listed(Instance::new(id, id.to_ascii_lowercase(), Some(1)));
        ids.chars().map(|id| ((registry, id.to_string().into()), Reading::Instance(instance(id)))).collect()
    }

    fn gone(ids: &str) -> Vec<(NodeKey, Reading)> {
        nodes(0, ids).into_iter().map(|(key, _)| (key, Reading::Nothing)).collect()
    }

    fn scope() -> Arc<Scope> {
        let config = crate::config::tests::with("registries: [{ layout: curator }, { layout: plain }]");
        Arc::new(Scope::new("", &config.placement.registries))
    }

    fn loaded(ids: &str, now: Instant) -> CachedService {
        let mut service = CachedService::default();
        service.load(scope(), nodes(0, ids), PLAIN, now);
        service
    }

    fn shown(service: &CachedService) -> (String, bool) {
        let parts = Vec::from_iter((0..2).filter_map(|registry| service.instances_in(registry)));
        (
            Merged::default().followed_by(parts).instances.iter().map(|listed| &*listed.instance.id).collect(),
            service.is_stale(),
        )
    }

    #[test]
    fn an_unbroken_session_is_believed() {
        let now = Instant::now();
        let mut service = loaded("abc", now);
        service.load(scope(), nodes(0, "a"), PLAIN, now);
        assert_eq!(shown(&service), ("a".into(), false));
    }

    #[test]
    fn after_a_lost_session_the_missing_stay_until_they_return_or_the_hold_ends() {
        let now = Instant::now();
        let mut service = loaded("abc", now);
        service.suspect = true;
        service.load(scope(), Vec::new(), PLAIN, now);
        assert_eq!(shown(&service), ("abc".into(), true));
        service.change(nodes(0, "aB"), PLAIN, now);
        service.change(gone("a"), PLAIN, now);
        assert_eq!(shown(&service), ("Bc".into(), true));
        service.release(service.next_release().unwrap());
        assert_eq!(shown(&service), ("B".into(), false));
    }

    #[test]
    fn a_protected_service_holds_a_mass_departure_but_not_a_slow_one() {
        for (gap, expected) in [(Duration::ZERO, ("abcde".into(), true)), (AT_ONCE, (String::new(), false))] {
            let mut now = Instant::now();
            let mut service = loaded("abcde", now);
            for id in ["a", "b", "c", "d", "e"] {
                now += gap;
                service.change(gone(id), PROTECTED, now);
            }
            assert_eq!(shown(&service), expected);
        }
    }

    #[test]
    fn a_held_instance_stays_in_its_own_registry() {
        let now = Instant::now();
        let mut service = loaded("a", now);
        service.change(nodes(1, "x"), PLAIN, now);
        service.suspect = true;
        service.load(scope(), Vec::new(), PLAIN, now);
        let (stored_scope, lists) = service.snapshot().unwrap();
        let located = |registry: usize| lists[registry].iter().map(move |listed| (Some(registry), listed.clone()));
        let instances = (0..2).flat_map(located).collect();
        let mut restored = CachedService::restore("s".into(), stored_scope, instances);
        restored.configure(&scope());
        for service in [service, restored] {
            let ids = |registry| {
                String::from_iter(service.instances_in(registry).unwrap().iter().map(|listed| &*listed.instance.id))
            };
            assert_eq!([ids(0), ids(1)], ["a", "x"]);
        }
    }

    #[test]
    fn an_instance_in_two_registries_is_listed_once() {
        let now = Instant::now();
        let mut service = loaded("ab", now);
        service.change(nodes(1, "Bc"), PLAIN, now);
        assert_eq!(shown(&service).0, "abc");
    }
}
