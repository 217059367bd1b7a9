use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::config::service::body;
use crate::config::tests::with;
use crate::local::declaration::{Declared, Privilege};
use crate::local::{Drain, WeightOverride};
use crate::model::Health;
use crate::model::service::Lease;
use crate::telemetry::faults::Affected;

/// A roster with a clock that moves only when it is told to. Its changes are to the id `a`.
struct Fixture {
    roster: Roster,
    now: Now,
}

impl Fixture {
    fn new(settings: &str) -> Self {
        let now = Now::read();
        let config = Arc::new(with(settings));
        let first_sets = vec![Declaration::of_config(&config)];
        Self { roster: Roster::new(config, first_sets, None, now), now }
    }

    fn reload(&mut self, config: Config) {
        self.roster.declare(Declaration::of_config(&Arc::new(config)), self.now);
    }

    /// Declares the set of a trusted service file.
    fn declare(&mut self, file: &str, services: &[Value]) {
        self.declare_with(Privilege::Full, file, services);
    }

    fn declare_with(&mut self, privilege: Privilege, file: &str, services: &[Value]) {
        let services = services.iter().map(|service| Declared::new(Arc::new(body::read(service).unwrap()))).collect();
        let mut declaration = Declaration::default();
        declaration.set(Declarer::File(file.into()), ServiceSet { services, privilege });
        self.roster.declare(declaration, self.now);
    }

    fn holder(&self) -> String {
        self.roster.entries["a"].definition.origin.to_string()
    }

    fn apply(&mut self, change: Change) {
        self.roster.apply("a", change, Caller::Trusted, self.now).unwrap();
    }

    fn order(&mut self, order: Order) {
        self.apply(Change::Order { order, sender: "a test".into() });
    }

    /// The firm node's data after `seconds` more, in which the wall clock steps back an hour.
    fn after(&mut self, seconds: u64) -> Option<Value> {
        self.now.moment = self.now.moment.after(Duration::from_secs(seconds));
        self.now.calendar = self.now.calendar.stepped(-3_600_000);
        self.roster.advance(self.now, Moment::LONG_AGO);
        let claim = self.roster.claim("a", self.now).filter(|claim| !claim.provisional)?;
        serde_json::from_slice(&claim.shares[0].nodes[0].data).ok()
    }

    fn saved(&self) -> SavedById {
        let ids = self.roster.entries.keys().chain(self.roster.set_aside.keys());
        ids.map(|id| (id.clone(), self.roster.saved(id).unwrap().clone())).collect()
    }

    fn restart(&mut self) {
        let sets = vec![Declaration { sets: self.roster.declared.clone(), ..Declaration::default() }];
        self.roster = Roster::new(self.roster.config.clone(), sets, Some(self.saved()), self.now);
    }
}

fn register(request: Value) -> Change {
    Change::Register(Registrar::Api, Box::new(body::read(&request).unwrap()))
}

#[test]
fn a_lease_ends_on_time_and_outlasts_a_restart() {
    let mut fixture = Fixture::new("");
    fixture.apply(register(json!({ "name": "a", "port": 1, "lease": "10s" })));
    let first = fixture.after(9);
    fixture.apply(Change::Heartbeat);
    fixture.restart();
    assert!(first.is_some());
    assert_eq!(fixture.after(9), first);
    assert_eq!(fixture.after(1), None);
    assert!(fixture.saved().is_empty());
}

#[test]
fn a_change_touches_only_its_own_service() {
    let mut fixture = Fixture::new("services: [{name: b, port: 2}]");
    fixture.after(0);
    fixture.apply(register(json!({ "name": "a", "port": 1, "lease": "30s" })));
    assert_eq!(fixture.roster.advance(fixture.now, Moment::LONG_AGO), ["a".into()].into());
    fixture.after(10);
    fixture.apply(Change::Heartbeat);
    assert!(fixture.roster.advance(fixture.now, Moment::LONG_AGO).is_empty());
    assert_eq!(fixture.roster.deadline(), Some(fixture.now.moment.after(Duration::from_secs(30))));
}

#[test]
fn a_heartbeat_waits_for_others_only_while_the_saved_one_has_half_of_its_time_left() {
    for (lease, seconds, expected) in [
        ("30s", 7, Effect::Unchanged),
        ("30s", 15, Effect::Renewed),
        ("30s", 16, Effect::Changed),
        ("9s", 3, Effect::Changed),
    ] {
        let mut fixture = Fixture::new("");
        fixture.apply(register(json!({ "name": "a", "port": 1, "lease": lease })));
        fixture.after(seconds);
        assert_eq!(fixture.roster.apply("a", Change::Heartbeat, Caller::Trusted, fixture.now).unwrap(), expected);
    }
}

#[test]
fn a_directory_is_free_once_its_last_service_has_left_and_not_before() {
    let mut fixture = Fixture::new("");
    let mut fits = |id, change| fixture.roster.apply(id, change, Caller::Trusted, fixture.now).is_ok();
    let named = |name| register(json!({ "name": name, "port": 1 }));
    assert!(fits("a", named("x")) && fits("b", named("x")));
    assert!(!fits("a", named("x/y")));
    assert!(fits("b", Change::Remove));
    assert!(!fits("b", named("x/y")));
    assert!(fits("a", named("x/z")) && fits("b", named("x/y")));
}

#[test]
fn a_drain_expires_and_warm_up_then_raises_the_weight() {
    let mut fixture = Fixture::new(
        "registries: [{extras: true}]\nservices: [{name: a, id: a, port: 1, warm_up: 30s, checks: [{ttl: 1h}]}]",
    );
    fixture.apply(Change::Heartbeat);
    fixture.order(Order::Drain(Drain {
        reason: String::new(),
        until: Some(fixture.now.moment.after(Duration::from_secs(5))),
    }));
    fixture.restart();
    assert!(fixture.after(4).is_none());
    let weights = [1, 10, 10, 10].map(|seconds| fixture.after(seconds).unwrap()["zoocar"]["weight"].as_u64());
    assert_eq!(weights, [Some(25), Some(50), Some(75), None]);
}

fn set_weight(weight: u32, until: Option<Moment>) -> Order {
    Order::SetWeight(WeightOverride { weight, reason: String::new(), until })
}

#[test]
fn a_warm_up_rises_to_an_ordered_weight_which_then_expires() {
    let mut fixture = Fixture::new(
        "registries: [{extras: true}]\n\
         services: [{name: a, id: a, port: 1, weight: 7, warm_up: 30s, checks: [{ttl: 1h}]}]",
    );
    fixture.apply(Change::Heartbeat);
    fixture.order(set_weight(40, Some(fixture.now.moment.after(Duration::from_secs(60)))));
    fixture.restart();
    let weights = [1, 10, 20, 28, 1].map(|seconds| fixture.after(seconds).unwrap()["zoocar"]["weight"].clone());
    assert_eq!(weights, [10, 20, 40, 40, 7]);
}

#[test]
fn an_ordered_weight_of_100_is_written_where_a_missing_or_older_one_would_be_read() {
    for (layout, pointer, before, after) in
        [("nerve", "/weight", None, json!(100)), ("spring", "/payload/metadata/weight", Some(json!("5")), json!("100"))]
    {
        let mut fixture = Fixture::new(&format!("registries: [{{layout: {layout}}}]"));
        fixture.apply(register(json!({ "name": "a", "port": 1, "lease": "1h", "metadata": { "weight": "5" } })));
        assert_eq!(fixture.after(1).unwrap().pointer(pointer), before.as_ref());
        fixture.order(set_weight(100, None));
        assert_eq!(fixture.after(1).unwrap().pointer(pointer), Some(&after));
        fixture.order(Order::ResetWeight);
        assert_eq!(fixture.after(1).unwrap().pointer(pointer), before.as_ref());
    }
}

#[test]
fn a_weight_that_no_registry_takes_is_refused() {
    for (registry, cause) in [
        ("layout: plain", "can carry a weight"),
        ("extras: false", "can carry a weight"),
        ("layout: dubbo", "the largest weight"),
    ] {
        let mut fixture =
            Fixture::new(&format!("registries: [{{{registry}}}]\nservices: [{{name: a, id: a, port: 1}}]"));
        let change = Change::Order { order: set_weight(u32::MAX, None), sender: "a test".into() };
        let refusal = fixture.roster.apply("a", change, Caller::Trusted, fixture.now).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
        assert_eq!(fixture.saved()["a"].weight, None);
    }
}

#[test]
fn an_order_before_the_last_state_is_read_overrules_only_its_own_kind() {
    let drain = Drain { reason: String::new(), until: None };
    let ordered = WeightOverride { weight: 5, reason: String::new(), until: None };
    let saved = Saved { drain: Some(drain), weight: Some(ordered), ..Saved::default() };
    for (order, expected) in [(Order::Resume, (false, 5)), (Order::ResetWeight, (true, 100))] {
        let mut fixture = Fixture::new("services: [{name: a, id: a, port: 1}]");
        fixture.order(order);
        fixture.roster.inherit_late([("a".into(), saved.clone())].into(), fixture.now);
        let entry = &fixture.roster.entries["a"];
        assert_eq!((entry.saved.drain.is_some(), entry.full_weight()), expected);
    }
}

#[test]
fn a_drain_outlasts_the_coming_and_going_of_the_setting() {
    let file = |drained| format!("services: [{{name: a, id: a, port: 1, drained: {drained}}}]");
    let mut fixture = Fixture::new(&file(false));
    let drain = Drain { reason: "bad disk".into(), until: None };
    fixture.order(Order::Drain(drain.clone()));
    for drained in [true, false] {
        fixture.reload(with(&file(drained)));
        assert_eq!(fixture.saved()["a"].drain.as_ref(), Some(&drain));
    }
}

#[test]
fn a_service_that_starts_drained_stays_resumed() {
    let mut fixture = Fixture::new("services: [{name: a, id: a, port: 1, drained: true, checks: [{ttl: 1h}]}]");
    fixture.apply(Change::Heartbeat);
    assert!(fixture.after(1).is_none());
    fixture.order(Order::Resume);
    fixture.restart();
    assert!(fixture.after(1).is_some());
}

#[test]
fn entries_that_come_late_are_added_but_undo_no_command() {
    let file = "services: [{name: a, id: a, port: 1}, {name: b, id: b, port: 2}]";
    let drained = Saved { drain: Some(Drain { reason: String::new(), until: None }), ..Saved::default() };
    let description = Arc::new(Description { id: Some("c".into()), ..Description::new("c", 3) });
    let request = Request::Described(Definition { origin: Origin::Registered(Registrar::Api), description });
    let registered = Saved { request: Some(request), ..Saved::default() };
    let inherited = [("a".into(), drained.clone()), ("b".into(), drained), ("c".into(), registered)];
    let mut fixture = Fixture::new(file);
    fixture.order(Order::Resume);
    fixture.roster.inherit_late(inherited.into(), fixture.now);
    let drains = Vec::from_iter(fixture.roster.entries.iter().map(|(id, entry)| (&**id, entry.saved.drain.is_some())));
    assert_eq!(drains, [("a", false), ("b", true), ("c", false)]);
}

#[test]
fn a_registration_that_collides_with_another_is_refused() {
    let export = |interface| json!({"name": interface, "port": 1, "registries": ["d"], "dubbo": {"application": "x"}});
    let registries = "registries: [{name: d, layout: dubbo}, {name: s, layout: spring}]";
    let mut fixture = Fixture::new(registries);
    fixture.apply(register(export("One")));
    fixture.apply(register(export("Two")));
    for (request, reason) in [
        (export("Three"), "\"a\" has the node /services/x/"),
        (json!({"name": "x", "port": 2, "registries": ["s"]}), "would share /services/x"),
        (json!({"name": "x/y", "port": 2, "registries": ["s"]}), "would lie inside /services/x"),
    ] {
        let refusal = fixture.roster.apply("b", register(request), Caller::Trusted, fixture.now);
        assert!(matches!(&refusal, Err(Refusal::Clash(why)) if why.to_string().contains(reason)), "{reason}");
    }

    for (services, active) in [("[{name: x, id: file, port: 2, registries: [s]}]", "file"), ("[]", "a")] {
        fixture.reload(with(&format!("{registries}\nservices: {services}")));
        assert_eq!(Vec::from_iter(fixture.roster.entries.keys().map(|id| &**id)), [active]);
    }
}

#[test]
fn a_network_caller_cannot_take_over_the_id_of_another_name() {
    let mut fixture = Fixture::new("http: { writable: [cart] }");
    fixture.apply(register(json!({ "name": "orders", "port": 1 })));
    let refusal =
        fixture.roster.apply("a", register(json!({ "name": "cart", "port": 1 })), Caller::Network, fixture.now);
    assert!(matches!(refusal, Err(Refusal::NotWritable(_))));
}

#[test]
fn a_cancelled_lease_publishes_nothing_and_ends_after_an_hour() {
    let mut fixture = Fixture::new("");
    let description = Description { lease: Some(Lease::Cancelled), ..Description::new("a", 1) };
    fixture.apply(Change::Register(Registrar::Eureka, Box::new(description)));
    assert_eq!(fixture.after(0), None);
    fixture.apply(Change::Heartbeat);
    assert_eq!(fixture.after(3599), None);
    assert_eq!(fixture.roster.entries["a"].health(), Health::Down);
    fixture.after(1);
    assert!(fixture.roster.entries.is_empty());
}

#[test]
fn a_registration_follows_the_advertised_address_and_the_zone() {
    let mut fixture = Fixture::new("");
    fixture.apply(register(json!({ "name": "a", "port": 1, "checks": [{ "http": "/up" }] })));
    let moved = "zookeeper: { servers: zk }\nadvertise: 192.0.2.11\nzone: west\nregistries: [{ extras: true }]";
    fixture.reload(crate::config::tests::parse(moved).unwrap());
    let service = &fixture.roster.entries["a"].service;
    assert_eq!(service.checks[0].probe.target().unwrap().to_string(), "192.0.2.11:1");
    assert_eq!(service.registration.instance.zone.as_deref(), Some("west"));
}

#[test]
fn a_source_replaces_its_own_set_and_nothing_else() {
    let mut fixture = Fixture::new("services: [{name: b, id: b, port: 2}, {name: c, id: c, port: 3}]");
    fixture.apply(register(json!({ "name": "a", "port": 1 })));
    fixture.declare("team", &[json!({ "name": "e", "id": "e", "port": 5 })]);
    fixture.reload(with("services: [{name: c, id: c, port: 3}, {name: d, id: d, port: 4}]"));
    let origins = fixture.roster.entries.iter().map(|(id, entry)| format!("{id} from {}", entry.definition.origin));
    assert_eq!(
        Vec::from_iter(origins),
        ["a from the HTTP API", "c from agent.yaml", "d from agent.yaml", "e from team"]
    );
}

#[test]
fn the_holder_of_an_id_stays_until_it_lets_go() {
    let service = |port| [json!({ "name": "x", "id": "a", "port": port })];
    let mut fixture = Fixture::new("");
    fixture.declare("later", &service(1));
    fixture.declare("earlier", &service(2));
    fixture.reload(with("services: [{name: x, id: a, port: 3}]"));
    fixture.declare("later", &service(4));
    fixture.restart();
    assert_eq!(fixture.holder(), "later");
    assert_eq!(Vec::from_iter(fixture.roster.left_out.keys()), ["agent.yaml", "earlier"]);
    assert!(fixture.roster.left_out["earlier"].cause.contains("\"a\" is held by later"));

    fixture.declare("later", &[]);
    assert_eq!(fixture.holder(), "agent.yaml");
    fixture.reload(with(""));
    assert_eq!(fixture.holder(), "earlier");
    assert!(fixture.roster.left_out.is_empty());
}

#[test]
fn a_file_waits_for_a_run_time_registration_to_end() {
    for is_removed in [true, false] {
        let mut fixture = Fixture::new("");
        fixture.apply(register(json!({ "name": "x", "port": 1, "lease": "10s" })));
        fixture.declare("team", &[json!({ "name": "x", "id": "a", "port": 2 })]);
        fixture.restart();
        assert_eq!(fixture.holder(), "the HTTP API");
        if is_removed {
            fixture.apply(Change::Remove);
        } else {
            fixture.after(10);
        }
        assert_eq!(fixture.holder(), "team");
    }
}

#[test]
fn a_changed_service_cannot_take_the_directory_of_another() {
    let mut fixture = Fixture::new("");
    fixture.declare("earlier", &[json!({ "name": "y", "id": "b", "port": 1 })]);
    fixture.declare("later", &[json!({ "name": "x", "id": "a", "port": 2 })]);
    fixture.declare("earlier", &[json!({ "name": "x/y", "id": "b", "port": 1 })]);
    assert_eq!(fixture.holder(), "later");
    assert!(fixture.roster.left_out["earlier"].cause.contains("would lie inside"));
}

#[test]
fn a_restricted_declarer_has_the_rules_of_a_registration_over_tcp() {
    let greedy = Vec::from_iter((0..11).map(|n| json!({ "http": format!("/{n}"), "interval": "10ms" })));
    for (service, cause, is_counted) in [
        (json!({ "name": "cart", "port": 1, "checks": [{ "exec": ["true"] }] }), "`exec`", true),
        (json!({ "name": "cart", "port": 1, "checks": [{ "tcp": 22 }] }), "own address and port", true),
        (json!({ "name": "cart", "port": 1, "address": "192.0.2.99" }), "another host", true),
        (json!({ "name": "cart", "port": 1, "checks": [{ "http": "/", "method": "POST" }] }), "GET or HEAD", true),
        (json!({ "name": "cart", "port": 1, "checks": greedy }), "probes a second", true),
        (json!({ "name": "orders", "port": 1 }), "does not list \"orders\"", false),
        (json!({ "name": "cart", "port": 1, "dubbo": { "application": "orders" } }), "does not list", false),
    ] {
        let mut fixture = Fixture::new("");
        let names = Some([wildmatch::WildMatch::new("cart*")].into());
        let good = json!({ "name": "cart", "id": "a", "port": 2, "checks": [{ "http": "/" }] });
        fixture.declare_with(Privilege::Restricted { names }, "team", &[service, good]);
        assert_eq!(Vec::from_iter(fixture.saved().into_keys()), [Arc::from("a")]);
        let finding = &fixture.roster.left_out["team"];
        assert!(finding.cause.contains(cause), "{finding:?}");
        assert_eq!(finding.services == Affected::Claimed(vec!["cart".into()]), is_counted, "{finding:?}");
    }
}

#[test]
fn a_second_source_keeps_its_drains_and_is_named_in_a_refusal() {
    let mut fixture = Fixture::new("");
    fixture.declare("team", &[json!({ "name": "a", "id": "a", "port": 1 })]);
    fixture.order(Order::Drain(Drain { reason: String::new(), until: None }));
    fixture.restart();
    fixture.reload(with("zone: west"));
    assert!(fixture.roster.entries["a"].saved.drain.is_some());
    let refusal = fixture.roster.apply("a", Change::Remove, Caller::Trusted, fixture.now).unwrap_err();
    assert!(refusal.to_string().contains("is declared in team;"), "{refusal}");
}

#[test]
fn a_declared_service_that_clashes_or_fits_no_layout_is_left_out() {
    let mut fixture = Fixture::new("services: [{name: x, id: file, port: 1}]");
    let inside = json!({ "name": "x/y", "port": 2 });
    let too_large = json!({ "name": "z", "port": 3, "payload": "x".repeat(200_000) });
    fixture.declare("team", &[inside, too_large]);
    assert_eq!(Vec::from_iter(fixture.saved().into_keys()), [Arc::from("file")]);
}

#[test]
fn a_pattern_that_matches_its_id_does_not_admit_a_nameless_entry() {
    for (pattern, is_admitted) in [("a", false), ("'*'", true)] {
        let mut fixture = Fixture::new(&format!("http: {{ writable: [{pattern}] }}"));
        let entry = json!({ "request": { "port": 1 }, "starts_drained": false });
        let saved = Saved::parse("a", &entry, fixture.now.calendar, fixture.now.moment).unwrap();
        fixture.roster.inherit_late([("a".into(), saved)].into(), fixture.now);
        assert_eq!(fixture.roster.apply("a", Change::Remove, Caller::Network, fixture.now).is_ok(), is_admitted);
    }
}

#[test]
fn an_id_that_would_be_published_as_another_is_refused() {
    let mut fixture = Fixture::new("");
    for id in [" a", "a ", ""] {
        let refusal =
            fixture.roster.apply(id, register(json!({ "name": "a", "port": 1 })), Caller::Trusted, fixture.now);
        assert!(refusal.is_err_and(|refusal| refusal.kind() == crate::local::RefusalKind::Invalid), "{id:?}");
    }
}

#[test]
fn an_id_and_its_drain_go_only_to_a_service_of_the_same_name() {
    let service = |name| [json!({ "name": name, "id": "a", "port": 1 })];
    let mut fixture = Fixture::new("");
    fixture.declare("orders.yaml", &service("orders"));
    fixture.declare("cart.yaml", &service("cart"));
    fixture.declare("orders.yml", &service("orders"));
    fixture.order(Order::Drain(Drain { reason: String::new(), until: None }));
    fixture.declare("orders.yaml", &[]);
    assert_eq!(fixture.holder(), "orders.yml");
    assert!(fixture.saved()["a"].drain.is_some());

    fixture.roster.declared.remove(&Declarer::File("orders.yml".into()));
    fixture.restart();
    assert_eq!(fixture.holder(), "cart.yaml");
    assert!(fixture.saved()["a"].drain.is_none());
}

#[test]
fn a_greedy_declarer_leaves_probes_for_the_others() {
    let service = |port| json!({ "name": "x", "port": port, "checks": [{ "tcp": port, "interval": "100ms" }] });
    let restricted = || Privilege::Restricted { names: None };
    let mut fixture = Fixture::new("");
    fixture.declare_with(restricted(), "greedy", &Vec::from_iter((1..=100).map(service)));
    fixture.declare_with(restricted(), "modest", &[service(200)]);
    assert_eq!(Vec::from_iter(fixture.roster.left_out.keys()), ["greedy"]);
    assert!(fixture.roster.left_out["greedy"].cause.contains("250 probes a second for one"));
}
