//! The whole registry as Eureka's clients were last shown it.
//!
//! It is brought up to date when one asks, and the disk keeps enough of it for the next process to go on with true
//! deltas: a summary of every instance, written seldom, and the changes since, written before a reply shows them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::audience::{Audience, Fetch};
use super::document::{Action, Frame};
use super::history::{History, RETENTION};
use super::member::{Identity, Member, Summary};
use super::memory::{Recalled, Unsaved};
use super::rendering::{Encoding, Rendering, Row};
use super::status::census;
use super::{info, member};
use crate::clock;
use crate::model::Timestamp;
use crate::node::List;

/// No client arrives at this census, so each fetches everything.
const NO_MATCH: &str = "INCOMPLETE_1_";
const KEEP_UNUSED_BODY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    Full,
    Delta,
}

/// Its times come from [`clock::steady_timestamp`], so that a step of the wall clock expires no change.
pub struct Registry {
    /// What has changed since [`Self::take_unsaved`].
    unsaved: Option<Unsaved>,
    /// What it was made from.
    lists: Vec<Arc<List>>,
    applications: BTreeMap<Arc<str>, Application>,
    census: String,
    history: History,
    /// Only after a start with no history, until a delta has had every instance.
    audience: Option<Audience>,
    /// It only grows, and follows the clock: Python skips a delta whose version it has seen, even before a restart.
    version: i64,
    bodies: HashMap<(Scope, Encoding), Body>,
    pub used: Instant,
}

#[derive(Default)]
struct Application {
    lists: Vec<Arc<List>>,
    members: Vec<Arc<Member>>,
}

struct Body {
    rendering: Rendering,
    version: i64,
    used: Instant,
}

impl Registry {
    pub fn open(recalled: Option<Recalled>, lists: Vec<Arc<List>>, now: Timestamp) -> Self {
        let mut registry = Self {
            unsaved: None,
            lists: Vec::new(),
            applications: BTreeMap::new(),
            census: String::new(),
            history: History::default(),
            audience: None,
            version: 0,
            bodies: HashMap::default(),
            used: Instant::now(),
        };
        registry.adopt(lists);
        registry.recall(recalled, now);
        registry.publish(true, now);
        registry
    }

    fn recall(&mut self, recalled: Option<Recalled>, now: Timestamp) {
        let mut history = History::default();
        if let Some(Recalled { summaries: shown, history: saved }) = recalled {
            self.version = saved.version;
            history = History::restore(saved, |identity| self.find(identity).is_some(), now);
            history.note(&shown, self.summaries(), now);
        } else {
            let is_news =
                |member: &&Arc<Member>| now.since(clock::to_steady(Timestamp(member.updated as u64))) < RETENTION;
            history.repeat(self.members().filter(is_news).map(|member| &member.summary.identity), now);
            self.audience = Some(Audience::new(now));
        }
        self.history = history;
    }

    /// Notes a fetch, and says whether [`Self::repeat_all`] must come before its answer.
    pub fn admit(&mut self, fetch: &Fetch, now: Timestamp) -> bool {
        self.audience.take_if(|audience| audience.has_unknown_copy(fetch, now)).is_some()
    }

    /// Once a client has taken in every instance, any that it still has to drop shows in the census.
    pub fn repeat_all(&mut self, now: Timestamp) {
        let members = self.applications.values().flat_map(|application| &application.members);
        self.history.repeat(members.map(|member| &member.summary.identity), now);
        self.publish(false, now);
    }

    pub fn is_current(&self, lists: &[Arc<List>], now: Timestamp) -> bool {
        are_same(&self.lists, lists) && !self.history.expiry_is_due(now)
    }

    pub fn update(&mut self, lists: Vec<Arc<List>>, now: Timestamp) {
        let expires = self.history.expiry_is_due(now);
        if expires {
            self.history.expire(now);
        }
        let [gone, new] = self.adopt(lists);
        let changed =
            self.history.note(gone.iter().map(|member| &member.summary), new.iter().map(|member| &member.summary), now);
        if changed || expires {
            self.publish(expires, now);
        }
    }

    /// Gives the members that went and those that came. A changed instance is in both.
    fn adopt(&mut self, lists: Vec<Arc<List>>) -> [Vec<Arc<Member>>; 2] {
        let mut grouped = BTreeMap::<String, Vec<_>>::new();
        for list in lists.iter().filter(|list| !list.instances.is_empty()) {
            grouped.entry(info::application(&list.name)).or_default().push(list.clone());
        }
        let (mut before, mut gone, mut new) = (std::mem::take(&mut self.applications), Vec::new(), Vec::new());
        for (name, lists) in grouped {
            let (name, mut application) =
                before.remove_entry(&*name).unwrap_or_else(|| (name.into(), Application::default()));
            if !are_same(&application.lists, &lists) {
                let members = member::members(&name, &lists, &application.members);
                gone.extend(without(&application.members, &members));
                new.extend(without(&members, &application.members));
                application = Application { lists, members };
            }
            self.applications.insert(name, application);
        }
        gone.extend(before.into_values().flat_map(|application| application.members));
        self.lists = lists;
        [gone, new]
    }

    /// The summaries on disk may lag for as long as the history has every change since.
    fn publish(&mut self, with_summaries: bool, now: Timestamp) {
        self.census = census(self.summaries().map(|summary| summary.status));
        self.version = (self.version + 1).max(now.0 as i64);
        let mut members = self.unsaved.take().and_then(|unsaved| unsaved.members);
        if with_summaries {
            members = Some(self.members().cloned().collect());
        }
        self.unsaved = Some(Unsaved { members, history: self.history.save(self.version, now) });
    }

    /// Gives what the disk should have before a reply shows the registry as it is now.
    pub fn take_unsaved(&mut self) -> Option<Unsaved> {
        self.unsaved.take()
    }

    pub fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.applications.values().flat_map(|application| &application.members)
    }

    fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.members().map(|member| &member.summary)
    }

    fn find(&self, identity: &Identity) -> Option<&Arc<Member>> {
        let member = member::find(&self.applications.get(&identity.app)?.members, &identity.id);
        member.filter(|member| member.summary.identity == *identity)
    }

    pub fn cached(&mut self, scope: Scope, encoding: Encoding) -> Option<Bytes> {
        let body = self.bodies.get_mut(&(scope, encoding)).filter(|body| body.version == self.version)?;
        body.used = Instant::now();
        Some(body.rendering.body.clone())
    }

    pub fn render(&mut self, scope: Scope, encoding: Encoding) -> Bytes {
        if let Some(body) = self.cached(scope, encoding) {
            return body;
        }
        let earlier = self.bodies.remove(&(scope, encoding)).map(|body| body.rendering).unwrap_or_default();
        let changed = |(identity, action)| match self.find(identity) {
            Some(member) if action != Action::Deleted => Row::Present(member, action),
            _ => Row::Deleted(identity),
        };
        let (rows, census): (Vec<_>, _) = match scope {
            Scope::Full => (self.members().map(Row::of).collect(), &*self.census),
            Scope::Delta if self.history.is_whole() => {
                (self.history.changes().into_iter().map(changed).collect(), &*self.census)
            }
            Scope::Delta => (Vec::new(), NO_MATCH),
        };
        let frame = Frame::Applications { version: self.version, census: census.into() };
        let rendering = Rendering::new(encoding, &frame, &rows, earlier);
        let body = rendering.body.clone();
        self.bodies.insert((scope, encoding), Body { rendering, version: self.version, used: Instant::now() });
        body
    }

    pub fn drop_unused_bodies(&mut self) {
        self.bodies.retain(|_, body| body.used.elapsed() < KEEP_UNUSED_BODY);
    }
}

fn are_same(a: &[Arc<List>], b: &[Arc<List>]) -> bool {
    a.iter().map(Arc::as_ptr).eq(b.iter().map(Arc::as_ptr))
}

fn without(all: &[Arc<Member>], others: &[Arc<Member>]) -> Vec<Arc<Member>> {
    let others: HashSet<_> = others.iter().map(Arc::as_ptr).collect();
    all.iter().filter(|member| !others.contains(&Arc::as_ptr(member))).cloned().collect()
}

#[cfg(test)]
mod tests {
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

    /// Applies a reply as Java does, and gives its census.
    fn apply(copy: &mut Copy, registry: &mut Registry, scope: Scope) -> Value {
        let body = registry.render(scope, Encoding { format: Format::Json, gzip: false });
        let reply = serde_json::from_slice::<Value>(&body).unwrap()["applications"].take();
        let applications = reply["application"].as_array().unwrap();
        for mut instance in applications.iter().flat_map(|app| app["instance"].as_array().unwrap().clone()) {
            let key = ["app", "instanceId"].map(|key| instance[key].to_string());
            match instance["actionType"].take() == "DELETED" {
                true => copy.remove(&key),
                false => copy.insert(key, instance),
            };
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
            let mut registry = Registry::open(None, Vec::new(), now);
            let mut summaries = Vec::new();
            let mut history = None;
            let mut copies = vec![(now, Copy::new())];
            for (fleet, seconds, restarts) in steps {
                now = now.after(Duration::from_secs(seconds));
                if let Some(unsaved) = registry.take_unsaved() {
                    if let Some(members) = unsaved.members {
                        summaries = members.iter().map(|member| member.summary.clone()).collect();
                    }
                    history = Some(unsaved.history);
                }
                if restarts {
                    let recalled = history.clone().map(|history| Recalled { summaries: summaries.clone(), history });
                    registry = Registry::open(recalled, lists(&fleet), now);
                } else {
                    registry.update(lists(&fleet), now);
                }
                let mut full = Copy::new();
                apply(&mut full, &mut registry, Scope::Full);
                let count = |status: &str| full.values().filter(|record| record["status"] == status).count();
                let present = ["OUT_OF_SERVICE", "UP"].into_iter().filter(|status| count(status) > 0);
                let expected: String = present.map(|status| format!("{status}_{}_", count(status))).collect();
                for (_, copy) in copies.iter().filter(|(fetched, _)| now.since(*fetched) < RETENTION) {
                    let mut copy = copy.clone();
                    prop_assert_eq!(apply(&mut copy, &mut registry, Scope::Delta), &*expected);
                    prop_assert_eq!(&copy, &full);
                }
                copies.push((now, full));
            }
        }
    }

    #[test]
    fn with_nothing_on_disk_a_first_delta_has_everything_until_that_expires() {
        let now = Timestamp(1 << 40);
        let lists = lists(&Fleet::from([("a".into(), [("x".into(), (1, 1, true))].into())]));
        let mut registry = Registry::open(None, lists.clone(), now);
        let fetch = Fetch { scope: Scope::Delta, kind: 0, heard_older_app: false };
        assert_eq!([registry.admit(&fetch, now), registry.admit(&fetch, now)], [true, false]);
        registry.repeat_all(now);
        for (later, expected) in [(RETENTION / 2, 1), (RETENTION, 0)] {
            registry.update(lists.clone(), now.after(later));
            let mut copy = Copy::new();
            assert_eq!(apply(&mut copy, &mut registry, Scope::Delta), "UP_1_");
            assert_eq!(copy.len(), expected);
        }
    }
}
