//! The whole registry as Eureka's clients were last shown it.
//!
//! It is brought up to date when one asks, and the disk keeps enough of it for the next process to go on with true
//! deltas: a summary of every instance, written seldom, and the changes since, written before a reply shows them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::application::{Application, MemberChanges};
use super::clients::{ClientTracker, Fetch, FetchKind};
use super::document::{Action, Frame};
use super::encoding::Encoding;
use super::files::{Loaded, Unsaved};
use super::history::{History, RETENTION};
use super::info;
use super::member::{Identity, Member};
use super::rendering::{Rendering, Row};
use super::status::hash_code;
use crate::clock;
use crate::front::server::pieces::Pieces;
use crate::model::Timestamp;
use crate::node::{Instances, List};

/// No client arrives at this hash code, so each fetches everything.
const NO_MATCH: &str = "INCOMPLETE_1_";
const KEEP_UNUSED_BODY: Duration = Duration::from_secs(600);
/// Only a damaged file has a later version, which might leave no room to count on.
const LAST_INHERITED_VERSION: i64 = i64::MAX / 2;

/// The registry as it was last served, with its recent changes and its rendered replies. It does no I/O.
///
/// Its times come from [`clock::steady_timestamp`], so that a step of the wall clock expires no change.
pub struct ServedRegistry {
    /// What has changed since [`Self::take_unsaved`].
    unsaved: Option<Unsaved>,
    /// The catalog's lists that it was made from.
    lists: Vec<Arc<List>>,
    applications: BTreeMap<Arc<str>, Application>,
    hash_code: String,
    history: History,
    /// It exists only after a start with no history, until a delta has had every instance.
    clients: Option<ClientTracker>,
    /// It only grows, and follows the clock: Python skips a delta whose version it has seen, even before a restart.
    version: i64,
    bodies: HashMap<(FetchKind, Encoding), Body>,
    pub last_used: Instant,
}

/// A rendered reply, which is valid while the registry has this version.
struct Body {
    rendering: Rendering,
    version: i64,
    last_used: Instant,
}

impl ServedRegistry {
    /// Builds the registry from the lists. Its history goes on from what was `loaded` from the disk, if anything was.
    pub fn open(loaded: Option<Loaded>, lists: Vec<Arc<List>>, now: Timestamp) -> Self {
        let mut registry = Self {
            unsaved: None,
            lists: Vec::new(),
            applications: BTreeMap::new(),
            hash_code: String::new(),
            history: History::default(),
            clients: None,
            version: 0,
            bodies: HashMap::default(),
            last_used: Instant::now(),
        };
        registry.replace_lists(lists);
        match loaded {
            Some(loaded) => registry.resume_history(loaded, now),
            None => registry.start_history(now),
        }
        registry.publish_with_summaries(now);
        registry
    }

    fn resume_history(&mut self, mut loaded: Loaded, now: Timestamp) {
        let of_summaries = loaded.summaries.iter_mut().map(|summary| &mut summary.identity);
        for identity in of_summaries.chain(loaded.history.identities_mut()) {
            if let Some(member) = self.find_by_id(identity) {
                identity.complete_from(&member.identity());
            }
        }
        if loaded.history.version <= LAST_INHERITED_VERSION {
            self.version = loaded.history.version;
        }
        let mut history = History::restore(loaded.history, |identity| self.find(identity).is_some(), now);
        history.note(loaded.summaries, self.members().map(|member| member.summary()), now);
        self.history = history;
    }

    /// With no earlier history, the instances that say they changed lately are taken for the recent changes.
    fn start_history(&mut self, now: Timestamp) {
        let recent = self.members().filter(|member| was_updated_lately(member, now));
        let mut history = History::default();
        history.repeat(recent.map(|member| member.identity()), now);
        self.history = history;
        self.clients = Some(ClientTracker::new(now));
    }

    pub fn note_fetch(&mut self, fetch: &Fetch) {
        if let Some(clients) = &mut self.clients {
            clients.note(fetch);
        }
    }

    /// Whether [`Self::repeat_all`] must come before the answer to this fetch.
    pub fn must_repeat_all(&self, fetch: &Fetch, now: Timestamp) -> bool {
        self.clients.as_ref().is_some_and(|clients| clients.may_have_older_copy(fetch, now))
    }

    /// Puts every instance in the delta. Once a client has them all, the hash code shows any that it has yet to drop.
    pub fn repeat_all(&mut self, now: Timestamp) {
        self.clients = None;
        let members = self.applications.values().flat_map(Application::members);
        self.history.repeat(members.map(|member| member.identity()), now);
        self.publish(now);
    }

    /// Whether [`Self::update`] would have nothing to do.
    pub fn is_current(&self, lists: &[Arc<List>], now: Timestamp) -> bool {
        are_same(&self.lists, lists) && !self.history.expiry_is_due(now)
    }

    pub fn update(&mut self, lists: Vec<Arc<List>>, now: Timestamp) {
        let expires = self.history.expiry_is_due(now);
        if expires {
            self.history.expire(now);
        }
        let MemberChanges { gone, new } = self.replace_lists(lists);
        let before = gone.iter().map(|member| member.summary());
        let after = new.iter().map(|member| member.summary());
        let has_changed = self.history.note(before, after, now);
        if expires {
            self.publish_with_summaries(now);
        } else if has_changed {
            self.publish(now);
        }
    }

    /// Works out the members again, but only for the instances that have changed.
    fn replace_lists(&mut self, lists: Vec<Arc<List>>) -> MemberChanges {
        let mut by_application = BTreeMap::<Arc<str>, BTreeMap<_, _>>::new();
        let gone = only_in(&self.lists, &lists).map(|list| (&list.name, Instances::default()));
        let new = only_in(&lists, &self.lists).map(|list| (&list.name, list.instances.clone()));
        for (service, instances) in gone.chain(new) {
            by_application.entry(info::application(service).into()).or_default().insert(service.clone(), instances);
        }
        let mut changes = MemberChanges::default();
        for (name, services) in by_application {
            let known = self.applications.remove_entry(&name);
            let (name, mut application) = known.unwrap_or_else(|| (name.clone(), Application::empty(name)));
            application.update_some(services, &mut changes);
            if !application.is_empty() {
                self.applications.insert(name, application);
            }
        }
        self.lists = lists;
        changes
    }

    /// Starts a new version, and marks its history to be saved.
    fn publish(&mut self, now: Timestamp) {
        self.hash_code = hash_code(self.members().map(|member| member.status));
        self.version = (self.version + 1).max(now.0 as i64);
        let history = self.history.save(self.version, now);
        match &mut self.unsaved {
            Some(unsaved) => unsaved.history = history,
            None => self.unsaved = Some(Unsaved { members: None, history }),
        }
    }

    /// Marks the summaries to be saved too. Those on disk may lag only while the history has every change since.
    fn publish_with_summaries(&mut self, now: Timestamp) {
        self.publish(now);
        let members = self.members().cloned().collect();
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.members = Some(members);
        }
    }

    /// Gives what the disk should have before a reply shows the registry as it is now.
    pub fn take_unsaved(&mut self) -> Option<Unsaved> {
        self.unsaved.take()
    }

    pub fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.applications.values().flat_map(Application::members)
    }

    /// The first member that has this id, in any application.
    pub fn find_anywhere(&self, id: &str) -> Option<&Arc<Member>> {
        self.applications.values().find_map(|application| application.find(id))
    }

    fn find(&self, identity: &Identity) -> Option<&Arc<Member>> {
        self.find_by_id(identity).filter(|member| member.identity() == *identity)
    }

    fn find_by_id(&self, identity: &Identity) -> Option<&Arc<Member>> {
        self.applications.get(&identity.app)?.find(&identity.id)
    }

    /// The body of a reply, if it has been rendered for this version.
    pub fn cached(&mut self, kind: FetchKind, encoding: Encoding) -> Option<Pieces> {
        let body = self.bodies.get_mut(&(kind, encoding)).filter(|body| body.version == self.version)?;
        body.last_used = Instant::now();
        Some(body.rendering.body.clone())
    }

    /// Renders the body of a reply, and keeps it. This can take long.
    pub fn render(&mut self, kind: FetchKind, encoding: Encoding) -> Pieces {
        if let Some(body) = self.cached(kind, encoding) {
            return body;
        }
        let earlier = self.bodies.remove(&(kind, encoding)).map(|body| body.rendering).unwrap_or_default();
        let (rows, hash_code) = match kind {
            FetchKind::Full => (self.members().map(Row::of).collect(), &*self.hash_code),
            FetchKind::Delta if self.history.is_whole() => (self.delta_rows(), &*self.hash_code),
            FetchKind::Delta => (Vec::new(), NO_MATCH),
        };
        let frame = Frame::Applications { version: self.version, hash_code: hash_code.into() };
        let rendering = Rendering::new(encoding, &frame, &rows, earlier);
        let body = rendering.body.clone();
        self.bodies.insert((kind, encoding), Body { rendering, version: self.version, last_used: Instant::now() });
        body
    }

    fn delta_rows(&self) -> Vec<Row<'_>> {
        let row = |(identity, action)| {
            let member = if action == Action::Deleted { None } else { self.find(identity) };
            member.map_or(Row::Deleted(identity), |member| Row::Present(member, action))
        };
        self.history.changes().map(row).collect()
    }

    pub fn drop_unused_bodies(&mut self) {
        self.bodies.retain(|_, body| body.last_used.elapsed() < KEEP_UNUSED_BODY);
    }
}

fn was_updated_lately(member: &Member, now: Timestamp) -> bool {
    let updated = clock::to_steady(Timestamp(member.updated as u64));
    now.since(updated) < RETENTION
}

fn only_in<'a>(lists: &'a [Arc<List>], others: &[Arc<List>]) -> impl Iterator<Item = &'a Arc<List>> + use<'a> {
    let others = HashSet::from_iter(others.iter().map(Arc::as_ptr));
    lists.iter().filter(move |list| !others.contains(&Arc::as_ptr(list)))
}

/// The catalog never changes a list in place, so the same allocations hold the same instances.
fn are_same(a: &[Arc<List>], b: &[Arc<List>]) -> bool {
    a.iter().map(Arc::as_ptr).eq(b.iter().map(Arc::as_ptr))
}

#[cfg(test)]
mod tests {
    use bytes::Buf;
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use serde_json::Value;

    use super::super::document::Format;
    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    /// By service and id: the port, the weight, and whether it is enabled.
    type Fleet = BTreeMap<String, BTreeMap<String, (u16, u32, bool)>>;
    /// A client's records, by application and id.
    type Copy = BTreeMap<[String; 2], Value>;

    fn lists(fleet: &Fleet) -> Vec<Arc<List>> {
        let instance = |(id, &(port, weight, enabled)): (&String, &_)| {
            listed(Instance { weight, enabled, ..Instance::new(id, "h", Some(port)) })
        };
        let list = |(name, instances): (&String, &BTreeMap<_, _>)| {
            Arc::new(List::new(name.as_str().into(), 1, None, instances.iter().map(instance).collect()))
        };
        fleet.iter().map(list).collect()
    }

    /// Applies a reply as Java does, and gives its hash code.
    fn apply(copy: &mut Copy, registry: &mut ServedRegistry, kind: FetchKind) -> Value {
        let body = registry.render(kind, Encoding { format: Format::Json, gzip: false });
        let reply = serde_json::from_reader::<_, Value>(body.reader()).unwrap()["applications"].take();
        let applications = reply["application"].as_array().unwrap();
        for mut instance in applications.iter().flat_map(|app| app["instance"].as_array().unwrap().clone()) {
            let key = ["app", "instanceId"].map(|key| instance[key].to_string());
            let action = instance["actionType"].take();
            if action == "DELETED" {
                copy.remove(&key);
            } else {
                copy.insert(key, instance);
            }
        }
        reply["apps__hashcode"].clone()
    }

    fn any_fleet() -> impl Strategy<Value = Fleet> {
        btree_map("[aAb]", btree_map("[xy]", (1..3u16, 1..3u32, any::<bool>()), 0..3), 0..3)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_delta_alone_brings_any_recent_copy_up_to_date(
            steps in vec((any_fleet(), 0..100u64, prop::bool::weighted(0.3)), 1..8),
        ) {
            let mut now = Timestamp(1 << 40);
            let mut registry = ServedRegistry::open(None, Vec::new(), now);
            let mut summaries = Vec::new();
            let mut history = None;
            let mut copies = vec![(now, Copy::new())];
            for (fleet, seconds, restarts) in steps {
                now = now.after(Duration::from_secs(seconds));
                if let Some(unsaved) = registry.take_unsaved() {
                    if let Some(members) = unsaved.members {
                        summaries = members.iter().map(|member| member.summary()).collect();
                    }
                    history = Some(unsaved.history);
                }
                if restarts {
                    let loaded = history.clone().map(|history| Loaded { summaries: summaries.clone(), history });
                    registry = ServedRegistry::open(loaded, lists(&fleet), now);
                } else {
                    registry.update(lists(&fleet), now);
                }
                let mut full = Copy::new();
                apply(&mut full, &mut registry, FetchKind::Full);
                let count = |status: &str| full.values().filter(|record| record["status"] == status).count();
                let present = ["OUT_OF_SERVICE", "UP"].into_iter().filter(|status| count(status) > 0);
                let expected: String = present.map(|status| format!("{status}_{}_", count(status))).collect();
                for (_, copy) in copies.iter().filter(|(fetched, _)| now.since(*fetched) < RETENTION) {
                    let mut copy = copy.clone();
                    prop_assert_eq!(apply(&mut copy, &mut registry, FetchKind::Delta), &*expected);
                    prop_assert_eq!(&copy, &full);
                }
                copies.push((now, full));
            }
        }
    }

    #[test]
    fn a_stored_version_with_no_room_to_grow_gives_way_to_the_clock() {
        for (stored, expected) in [(i64::MAX, 5), (i64::MAX - 1, 5), (i64::MIN, 5), (9, 10)] {
            let loaded = Loaded { summaries: Vec::new(), history: History::default().save(stored, Timestamp(5)) };
            assert_eq!(ServedRegistry::open(Some(loaded), Vec::new(), Timestamp(5)).version, expected);
        }
    }

    #[test]
    fn with_nothing_on_disk_a_first_delta_has_everything_until_that_expires() {
        let now = Timestamp(1 << 40);
        let lists = lists(&Fleet::from([("a".into(), [("x".into(), (1, 1, true))].into())]));
        let mut registry = ServedRegistry::open(None, lists.clone(), now);
        let fetch = Fetch { kind: FetchKind::Delta, user_agent: 0, heard_older_app: false };
        assert!(registry.must_repeat_all(&fetch, now));
        registry.repeat_all(now);
        assert!(!registry.must_repeat_all(&fetch, now));
        for (later, expected) in [(RETENTION / 2, 1), (RETENTION, 0)] {
            registry.update(lists.clone(), now.after(later));
            let mut copy = Copy::new();
            assert_eq!(apply(&mut copy, &mut registry, FetchKind::Delta), "UP_1_");
            assert_eq!(copy.len(), expected);
        }
    }
}
