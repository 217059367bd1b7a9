//! All local services, and the rules for changing them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracing::{info, warn};
use xxhash_rust::xxh3::xxh3_64;

use super::entry::{Entry, Now};
use super::kept::{Kept, KeptById};
use super::{Caller, Change, Refusal, admission};
use crate::clock::Moment;
use crate::config::Config;
use crate::layout::{self, Directories, Footprint, Layout};
use crate::model::closest;
use crate::model::service::Service;
use crate::reconcile::Claim;

/// The key of a claim that is no service's: an id has no slash.
const CONSUMER: &str = "/consumer";
/// Ids may come and go for as long as the last process's file cannot be read.
const MAX_OVERRULED: usize = 10_000;

pub struct Roster {
    pub config: Arc<Config>,
    pub entries: BTreeMap<Arc<str>, Entry>,
    /// Run-time registrations that the settings in force cannot place. They wait for a reload.
    dormant: KeptById,
    /// The ids that were drained, resumed or removed before the last process's entries came. `None` once they have.
    overruled: Option<BTreeSet<Arc<str>>>,
}

impl Roster {
    /// If `inherited` is `None`, [`Self::inherit_late`] is to follow.
    pub fn new(config: Arc<Config>, inherited: Option<KeptById>, now: Now) -> Self {
        let overruled = inherited.is_none().then(BTreeSet::new);
        let dormant = inherited.unwrap_or_default();
        let mut roster = Self { config: config.clone(), entries: BTreeMap::new(), dormant, overruled };
        roster.configure(config, now);
        roster
    }

    /// Adds the last process's registrations and drains, but for those that commands have overruled since the start.
    pub fn inherit_late(&mut self, inherited: KeptById, now: Now) {
        let overruled = self.overruled.take().unwrap_or_default();
        for (id, kept) in inherited {
            if overruled.contains(&id) {
                continue;
            }
            match self.entries.get_mut(&id) {
                Some(entry) => entry.inherit_drain(kept, now),
                None => _ = self.dormant.entry(id).or_insert(kept),
            }
        }
        self.configure(self.config.clone(), now);
    }

    /// Applies new settings as a difference: what did not change keeps its state.
    pub fn configure(&mut self, config: Arc<Config>, now: Now) {
        let (mut before, mut kept) = (std::mem::take(&mut self.entries), std::mem::take(&mut self.dormant));
        kept.extend(before.iter().map(|(id, entry)| (id.clone(), entry.kept.clone())));
        let mut services = config.services.clone();
        for service in &services {
            kept.entry(service.id().into()).or_default().request = None;
        }
        for (id, kept) in &kept {
            let read = |request: &Arc<_>| match before.get(id) {
                Some(old) if config.placement == self.config.placement => Ok(old.service.clone()),
                _ => Service::from_request(id, request, &config.placement).map(Arc::new),
            };
            match kept.request.as_ref().map(read) {
                Some(Ok(service)) => services.push(service),
                Some(Err(error)) => self.set_aside(id.clone(), kept.clone(), &error),
                None => {}
            }
        }
        // The file's services come first, so it is never one of them that has to yield.
        let mut directories = Directories::default();
        for service in services {
            let (id, kept) = (Arc::from(service.id()), kept.remove(service.id()).unwrap_or_default());
            let entry = renewed(before.remove(&id), service, kept, now);
            match directories.add(&id, &entry.footprint) {
                Ok(()) => _ = self.entries.insert(id, entry),
                Err(error) => self.set_aside(id, entry.kept, &error),
            }
        }
        self.config = config;
    }

    fn set_aside(&mut self, id: Arc<str>, kept: Kept, error: &str) {
        warn!(id = &*id, error, "a run-time registration does not fit these settings, and is set aside");
        self.dormant.insert(id, kept);
    }

    /// Says whether there is anything new to publish, which after most heartbeats there is not.
    pub fn apply(&mut self, id: &str, change: Change, caller: Caller, now: Now) -> Result<bool, Refusal> {
        let overrules = matches!(change, Change::Drain(_) | Change::Resume | Change::Remove);
        let is_news = self.change(id, change, caller, now)?;
        if let Some(overruled) = &mut self.overruled
            && overrules
            && overruled.len() < MAX_OVERRULED
        {
            overruled.insert(id.into());
        }
        Ok(is_news)
    }

    fn change(&mut self, id: &str, change: Change, caller: Caller, now: Now) -> Result<bool, Refusal> {
        if let Change::Register(request) = change {
            return self.register(id, request, caller, now).map(|()| true);
        }
        if matches!(change, Change::Remove) && self.dormant.contains_key(id) {
            self.check_may_replace(id, caller)?;
            self.dormant.remove(id);
            return Ok(true);
        }
        let Some(entry) = self.entries.get_mut(id) else {
            // The search is slow enough for a stranger's long ids to make the checks late.
            let known = self.entries.keys().map(|id| &**id).take_while(|_| caller == Caller::Trusted);
            let hint = closest(id, known).map(|meant| format!("; did you mean {meant:?}?"));
            return Err(Refusal::Unknown(format!("no local service has the id {id:?}{}", hint.unwrap_or_default())));
        };
        let from_file = entry.kept.request.is_none();
        if !(from_file && matches!(change, Change::Heartbeat)) {
            caller.may_change(entry.service.name(), &self.config)?;
        }
        match change {
            Change::Register(_) | Change::Remove if from_file => return Err(declared_in_file(id)),
            Change::Register(_) | Change::Remove => {
                info!(id, "removed at run time");
                self.entries.remove(id);
            }
            Change::Drain(drain) => {
                let until = drain.until.map(|until| now.calendar.timestamp(until).rfc3339());
                info!(id, reason = drain.reason, until, "drained");
                entry.kept.drain = Some(drain);
            }
            Change::Resume => entry.resume(),
            Change::Heartbeat if entry.ttls().is_empty() => {
                return Err(Refusal::Conflict(format!("{id:?} has no `ttl` check and no lease to feed")));
            }
            Change::Heartbeat => return Ok(entry.heartbeat(now)),
        }
        Ok(true)
    }

    fn register(&mut self, id: &str, request: serde_json::Value, caller: Caller, now: Now) -> Result<(), Refusal> {
        let service = Service::from_request(id, &request, &self.config.placement).map_err(Refusal::Invalid)?;
        admission::check_names(&service, caller, &self.config)?;
        self.check_may_replace(id, caller)?;
        admission::check_reach(&service, caller, &self.config.placement)?;
        let others = self.entries.values().filter(|entry| entry.kept.request.is_some() && entry.service.id() != id);
        let set_aside = self.dormant.len() - usize::from(self.dormant.contains_key(id));
        admission::check_room(others.map(|entry| &*entry.service).chain([&service]), set_aside)?;
        self.check_fits(&service).map_err(Refusal::Conflict)?;
        if !self.entries.contains_key(id) {
            info!(id, name = service.name(), "added at run time");
        }
        let old = self.entries.remove(id);
        let mut kept = old.as_ref().map(|old| old.kept.clone()).or(self.dormant.remove(id)).unwrap_or_default();
        kept.request = Some(Arc::new(request));
        let mut entry = renewed(old, Arc::new(service), kept, now);
        entry.heartbeat(now);
        self.entries.insert(id.into(), entry);
        Ok(())
    }

    fn check_fits(&self, service: &Service) -> Result<(), String> {
        let mut own = Directories::default();
        own.add(service.id(), &Footprint::of(service))?;
        let mut others = self.entries.iter().filter(|(id, _)| &***id != service.id());
        others.try_for_each(|(id, other)| own.check(&other.footprint, Some(id)))
    }

    fn check_may_replace(&self, id: &str, caller: Caller) -> Result<(), Refusal> {
        match (self.entries.get(id), self.dormant.get(id).and_then(|kept| kept.request.as_ref())) {
            (Some(old), _) if old.kept.request.is_none() => Err(declared_in_file(id)),
            (Some(old), _) => caller.may_change(old.service.name(), &self.config),
            (None, Some(request)) => caller.may_change(request["name"].as_str().unwrap_or_default(), &self.config),
            (None, None) => Ok(()),
        }
    }

    /// Lets time pass, and gives the next moment at which that matters. See [`Entry::advance`].
    pub fn advance(&mut self, now: Now, deaf_until: Moment) -> Option<Moment> {
        for (id, _) in self.entries.extract_if(.., |_, entry| entry.lease_has_ended(now, deaf_until)) {
            warn!(id = &*id, "removed: its lease ran out");
        }
        self.entries.values_mut().filter_map(|entry| entry.advance(now, deaf_until)).min()
    }

    pub fn claims(&mut self, now: Now) -> BTreeMap<Arc<str>, Claim> {
        let consumer = consumer_claim(&self.config).map(|claim| (CONSUMER.into(), claim));
        self.entries
            .iter_mut()
            .filter_map(|(id, entry)| Some((id.clone(), entry.claim(now)?)))
            .chain(consumer)
            .collect()
    }

    pub fn kept(&self) -> KeptById {
        let active = self.entries.iter().map(|(id, entry)| (id, &entry.kept));
        active.chain(&self.dormant).map(|(id, kept)| (id.clone(), kept.clone())).collect()
    }
}

/// The entries by which a fleet's operators see that this host uses the names in `watch`.
fn consumer_claim(config: &Config) -> Option<Claim> {
    let address = &config.placement.advertised.as_ref().ok()?.address;
    let agent = format!("{:08x}", xxh3_64(config.state_dir.as_os_str().as_encoded_bytes()) as u32);
    let of_layout = |layout: Arc<dyn Layout>| {
        Vec::from_iter(config.watch.iter().filter_map(|name| layout.consumer(name, address, &agent)))
    };
    let nodes: Arc<[_]> = config.placement.registries.iter().map(layout::of).flat_map(of_layout).collect();
    (!nodes.is_empty()).then_some(Claim { nodes, provisional: false, ruled: None })
}

fn renewed(old: Option<Entry>, service: Arc<Service>, kept: Kept, now: Now) -> Entry {
    let Some(mut entry) = old else { return Entry::new(service, kept, now) };
    entry.kept = kept;
    if entry.service != service {
        entry.redefine(service, now);
    }
    entry
}

fn declared_in_file(id: &str) -> Refusal {
    Refusal::Conflict(format!("{id:?} is declared in agent.yaml; change it there, or drain it"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::clock::Calendar;
    use crate::config::tests::with;
    use crate::local::Drain;

    struct Bench(Roster, Now);

    impl Bench {
        fn new(rest: &str) -> Self {
            let now = Now { moment: Moment::now(), calendar: Calendar::now() };
            Self(Roster::new(Arc::new(with(rest)), None, now), now)
        }

        fn apply(&mut self, change: Change) {
            self.0.apply("a", change, Caller::Trusted, self.1).unwrap();
        }

        /// The firm node's data after `seconds` more, in which the wall clock steps back an hour.
        fn after(&mut self, seconds: u64) -> Option<serde_json::Value> {
            let span = Duration::from_secs(seconds);
            self.1 = Now { moment: self.1.moment.after(span), calendar: self.1.calendar.stepped(-3_600_000) };
            self.0.advance(self.1, Moment::LONG_AGO);
            let claim = self.0.claims(self.1).remove("a").filter(|claim| !claim.provisional)?;
            serde_json::from_slice(&claim.nodes[0].data).ok()
        }

        fn restart(&mut self) {
            self.0 = Roster::new(self.0.config.clone(), Some(self.0.kept()), self.1);
        }
    }

    #[test]
    fn a_lease_ends_on_time_and_outlasts_a_restart() {
        let mut bench = Bench::new("");
        bench.apply(Change::Register(json!({ "name": "a", "port": 1, "lease": "10s" })));
        let first = bench.after(9);
        bench.apply(Change::Heartbeat);
        bench.restart();
        assert!(first.is_some() && bench.after(9) == first);
        assert!(bench.after(1).is_none() && bench.0.kept().is_empty());
    }

    #[test]
    fn a_drain_expires_and_warm_up_then_raises_the_weight() {
        let mut bench = Bench::new(
            "registries: [{extras: true}]\nservices: [{name: a, id: a, port: 1, warm_up: 30s, checks: [{ttl: 1h}]}]",
        );
        bench.apply(Change::Heartbeat);
        bench.apply(Change::Drain(Drain {
            reason: String::new(),
            until: Some(bench.1.moment.after(Duration::from_secs(5))),
        }));
        bench.restart();
        assert!(bench.after(4).is_none());
        let weights = [1, 10, 10, 10].map(|seconds| bench.after(seconds).unwrap()["zoocar"]["weight"].as_u64());
        assert_eq!(weights, [Some(25), Some(50), Some(75), None]);
    }

    #[test]
    fn a_drain_outlasts_the_coming_and_going_of_the_setting() {
        let file = |drained| format!("services: [{{name: a, id: a, port: 1, drained: {drained}}}]");
        let (mut bench, drain) = (Bench::new(&file(false)), Drain { reason: "bad disk".into(), until: None });
        bench.apply(Change::Drain(drain.clone()));
        for drained in [true, false] {
            bench.0.configure(Arc::new(with(&file(drained))), bench.1);
            assert_eq!(bench.0.kept()["a"].drain.as_ref(), Some(&drain));
        }
    }

    #[test]
    fn a_service_that_starts_drained_stays_resumed() {
        let mut bench = Bench::new("services: [{name: a, id: a, port: 1, drained: true, checks: [{ttl: 1h}]}]");
        bench.apply(Change::Heartbeat);
        assert!(bench.after(1).is_none());
        bench.apply(Change::Resume);
        bench.restart();
        assert!(bench.after(1).is_some());
    }

    #[test]
    fn entries_that_come_late_are_added_but_undo_no_command() {
        let file = "services: [{name: a, id: a, port: 1}, {name: b, id: b, port: 2}]";
        let drained = Kept { drain: Some(Drain { reason: String::new(), until: None }), ..Kept::default() };
        let registered = Kept { request: Some(json!({"name": "c", "port": 3}).into()), ..Kept::default() };
        let inherited = [("a".into(), drained.clone()), ("b".into(), drained), ("c".into(), registered)];
        let mut bench = Bench::new(file);
        bench.apply(Change::Resume);
        bench.0.inherit_late(inherited.into(), bench.1);
        let drains = Vec::from_iter(bench.0.entries.iter().map(|(id, entry)| (&**id, entry.kept.drain.is_some())));
        assert_eq!(drains, [("a", false), ("b", true), ("c", false)]);
    }

    #[test]
    fn a_registration_that_collides_with_another_is_refused() {
        let export =
            |interface| json!({"name": interface, "port": 1, "registries": ["d"], "dubbo": {"application": "x"}});
        let registries = "registries: [{name: d, layout: dubbo}, {name: s, layout: spring}]";
        let mut bench = Bench::new(registries);
        bench.apply(Change::Register(export("One")));
        bench.apply(Change::Register(export("Two")));
        for (request, reason) in [
            (export("Three"), "\"a\" has the node /services/x/"),
            (json!({"name": "x", "port": 2, "registries": ["s"]}), "would share /services/x"),
            (json!({"name": "x/y", "port": 2, "registries": ["s"]}), "would lie inside /services/x"),
        ] {
            let refusal = bench.0.apply("b", Change::Register(request), Caller::Trusted, bench.1);
            assert!(matches!(&refusal, Err(Refusal::Conflict(why)) if why.contains(reason)), "{reason}");
        }

        for (services, active) in [("[{name: x, id: file, port: 2, registries: [s]}]", "file"), ("[]", "a")] {
            bench.0.configure(Arc::new(with(&format!("{registries}\nservices: {services}"))), bench.1);
            assert_eq!(Vec::from_iter(bench.0.entries.keys().map(|id| &**id)), [active]);
        }
    }

    #[test]
    fn a_network_caller_cannot_take_over_the_id_of_another_name() {
        let mut bench = Bench::new("http: { writable: [cart] }");
        bench.apply(Change::Register(json!({ "name": "orders", "port": 1 })));
        let refusal =
            bench.0.apply("a", Change::Register(json!({ "name": "cart", "port": 1 })), Caller::Network, bench.1);
        assert!(matches!(refusal, Err(Refusal::Forbidden(_))));
    }
}
