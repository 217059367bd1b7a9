//! What holds across layouts, and the trees that the real frameworks wrote.

mod dialects;
mod dubbo_rules;

use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::config::tests::{parse, with};
use crate::model::{DEFAULT_WEIGHT, DubboExport, Metadata};
use crate::store::{Mode, below};

const GREETER: &str = "com.example.Greeter";

/// A decoder, the nodes that it can see, and what it has made of them.
struct Harness {
    nodes: BTreeMap<String, Znode>,
    decoder: Box<dyn Decoder>,
    trees: Vec<String>,
    decoded: BTreeMap<Arc<str>, Decoded>,
}

fn layout(registry: &str) -> Arc<dyn Layout> {
    of(&with(&format!("registries: [{{ layout: {registry} }}]")).placement.registries[0])
}

fn fixture(name: &str) -> Vec<(String, Znode)> {
    let text = std::fs::read(format!("{}/tests/fixtures/layouts/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let nodes: Vec<Value> = serde_json::from_slice(&text).unwrap();
    let path = |node: &Value| node["path"].as_str().unwrap().to_owned();
    let znode = |node: &Value| Znode {
        data: node["data"].as_str().unwrap_or_default().into(),
        owner: (node["ephemeral"] == true).into(),
        has_children: nodes.iter().any(|other| below(&path(other), &path(node)).is_some()),
        ..Znode::default()
    };
    nodes.iter().map(|node| (path(node), znode(node))).collect()
}

fn stored(nodes: Vec<NodeSpec>) -> Vec<(String, Znode)> {
    let store = |NodeSpec { path, data, mode, .. }| {
        let number = if mode == Mode::Sequential { "0000000007" } else { "" };
        (path + number, Znode { data, owner: 1, ..Znode::default() })
    };
    nodes.into_iter().map(store).collect()
}

impl Harness {
    fn new(registry: &str, service: &str, nodes: Vec<(String, Znode)>) -> Self {
        let decoder = layout(registry).decoder(service);
        let optional_tree = layout(registry).optional_tree(service);
        let mut harness = Self {
            nodes: nodes.into_iter().collect(),
            decoder,
            trees: Vec::from_iter(optional_tree.clone()),
            decoded: BTreeMap::new(),
        };
        let is_inside = |path: &&String| optional_tree.as_ref().is_some_and(|tree| below(path, tree).is_some());
        harness.settle(harness.nodes.keys().filter(is_inside).cloned().collect());
        harness
    }

    fn set(&mut self, path: &str, data: Option<&str>) {
        self.nodes.remove(path);
        if let Some(data) = data {
            self.nodes.insert(path.into(), Znode { data: data.into(), ..Znode::default() });
        }
        let is_watched = self.trees.iter().any(|tree| path == tree || below(path, tree).is_some());
        let changed = if is_watched { vec![path.into()] } else { Vec::new() };
        self.settle(changed);
    }

    fn settle(&mut self, mut paths: Vec<String>) {
        let emit = &mut |key, decoded| _ = self.decoded.insert(key, decoded);
        loop {
            for path in paths.drain(..) {
                self.decoder.read(path.as_str().into(), self.nodes.get(&path), emit);
            }
            for question in self.decoder.questions() {
                self.decoder.answer(&question.key, Err(&std::io::Error::other("no one answers")));
            }
            let trees = self.decoder.new_trees();
            if trees.is_empty() {
                return self.decoder.finish(emit);
            }
            let inside = |path: &&String| trees.iter().any(|tree| *path == tree || below(path, tree).is_some());
            paths.extend(self.nodes.keys().filter(inside).cloned());
            paths.extend(trees.iter().filter(|tree| !self.nodes.contains_key(*tree)).cloned());
            self.trees.extend(trees);
        }
    }

    fn records(&self) -> Vec<Record> {
        self.decoded.values().flatten().flatten().cloned().collect()
    }

    #[track_caller]
    fn only(&self) -> Instance {
        assert_eq!((self.records().len(), self.skipped()), (1, 0), "{:#?}", self.decoded);
        self.records().remove(0).instance
    }

    fn skipped(&self) -> usize {
        self.decoded.values().filter(|decoded| decoded.is_err()).count()
    }
}

fn name_of(url: &str) -> String {
    form_urlencoded::byte_serialize(url.as_bytes()).collect()
}

fn instances() -> impl Strategy<Value = Instance> {
    const TEXT: &str = "[a-zA-Z0-9 ,=?%+/\"é.\\[]{0,6}[a-z]";
    let metadata = proptest::collection::vec(("k[a-z.]{0,4}", TEXT), 0..4);
    let extras = (0..1000u32, proptest::option::of(TEXT), proptest::collection::vec(TEXT, 0..3), metadata);
    ("[a-z]{1,9}|fd00::1|192\\.0\\.2\\.1", 1..=u16::MAX, proptest::option::of(1..=u16::MAX), any::<bool>(), extras)
        .prop_map(|(address, port, tls_port, enabled, (weight, zone, tags, metadata))| {
            let metadata = metadata.into_iter().collect();
            Instance {
                tls_port,
                weight,
                zone: zone.into(),
                tags: tags.into(),
                metadata,
                enabled,
                ..Instance::new("i", address, Some(port))
            }
        })
}

fn round_trip(registry: &str, name: &str, instance: &Instance) -> Vec<Record> {
    let registration =
        Registration { name: name.into(), instance: instance.clone(), has_weight: true, dubbo: DubboExport::default() };
    let nodes = layout(registry).encode(&registration, Timestamp(1), &RuleNodes::new());
    Harness::new(registry, name.split('/').next().unwrap(), stored(nodes)).records()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn curator_carries_a_whole_instance(instance in instances()) {
        let expected = Record { nested: Some("a/b".into()), instance: instance.clone() };
        prop_assert_eq!(round_trip("curator, extras: true", "a/b", &instance), [expected.clone()]);
        prop_assert_eq!(round_trip("curator", "a/b", &instance), [expected]);
    }

    #[test]
    fn every_layout_carries_what_it_has_room_for(instance in instances()) {
        for (registry, name, has_tls, has_state) in [
            ("spring", "a/b", true, true),
            ("dubbo, mode: interface", "a.B$C", false, true),
            ("dubbo, mode: application", "a.B", false, false),
            ("nerve", "a/b", false, false),
            ("nerve, encode_names: true, path: '/n/{name}/x/y'", "a", false, false),
            ("serverset", "a/b", true, false),
        ] {
            let records = round_trip(registry, name, &instance);
            prop_assert_eq!(records.len(), usize::from(instance.enabled || has_state), "{}", registry);
            for Record { nested, instance: read } in records {
                prop_assert_eq!(nested.as_deref(), name.contains('/').then_some(name));
                let metadata: Metadata = read.metadata.iter().filter(|(key, _)| key.starts_with('k')).collect();
                let expected = Instance { tls_port: instance.tls_port.filter(|_| has_tls), ..instance.clone() };
                prop_assert_eq!(Instance { id: "i".into(), metadata, ..read }, expected, "{}", registry);
            }
        }
    }

    #[test]
    fn every_layout_recognises_its_own_nodes(instance in instances()) {
        let registration = Registration { name: "a".into(), instance, has_weight: true, dubbo: DubboExport::default() };
        for registry in ["curator", "spring", "dubbo", "plain", "nerve", "nerve, encode_names: true", "serverset"] {
            let mut nodes = layout(registry).encode(&registration, Timestamp(1), &RuleNodes::new());
            nodes.retain(|node| matches!(node.mode, Mode::Ephemeral | Mode::Sequential));
            for (node, (path, znode)) in nodes.iter().zip(stored(nodes.clone())) {
                let (directory, name) = path.rsplit_once('/').unwrap();
                let place = node.neighbours.iter().find(|place| place.directory == directory).unwrap();
                prop_assert_eq!(format::identify(name, &znode.data), Some(place.format.clone()));
                prop_assert!(registry.starts_with(&place.format.to_string()));
            }
        }
    }

    #[test]
    fn plain_carries_the_address_of_an_enabled_instance(instance in instances()) {
        let records = round_trip("plain", "a", &instance);
        let read = records.into_iter().map(|record| (record.instance.address, record.instance.port));
        prop_assert!(read.eq(instance.enabled.then_some((instance.address, instance.port))));
    }

    #[test]
    fn no_node_makes_a_decoder_panic(
        name in "(member_|base64_[0-9]{1,2}_|tri%3A%2F%2F|override%3A%2F%2F)?[ -.0-~é]{1,20}",
        data: String,
    ) {
        for (registry, directory) in [
            ("spring", "/services/a"), ("plain", "/service/a"), ("nerve", "/nerve/services/a/services"),
            ("serverset", "/serversets/a"), ("dubbo", "/dubbo/a/providers"), ("dubbo", "/dubbo/a/configurators"),
        ] {
            let mut harness = Harness::new(registry, "a", Vec::new());
            harness.set(&format!("{directory}/{name}"), Some(&data));
            harness.set(&format!("{directory}/{name}"), None);
            prop_assert_eq!((harness.records().len(), harness.skipped()), (0, 0));
        }
    }

    #[test]
    fn dubbo_reads_the_same_whatever_the_order_of_changes(
        changes in proptest::collection::vec((any::<prop::sample::Index>(), any::<bool>()), 0..40),
    ) {
        let files = ["dubbo-application-remote", "dubbo-overridden", "dubbo"];
        let mut all: Vec<_> = files.into_iter().flat_map(fixture).filter(|(_, node)| !node.has_children).collect();
        let name = name_of(&format!("override://0.0.0.0/{GREETER}?weight=7"));
        let rule = format!("/dubbo/{GREETER}/configurators/{name}");
        all.push((rule, Znode::default()));
        let mut harness = Harness::new("dubbo", GREETER, Vec::new());
        for (index, present) in changes {
            let (path, node) = index.get(&all);
            harness.set(path, present.then(|| str::from_utf8(&node.data).unwrap()));
        }
        let fresh = Harness::new("dubbo", GREETER, harness.nodes.clone().into_iter().collect());
        prop_assert_eq!(harness.records(), fresh.records());
    }
}

#[test]
fn reads_what_curator_wrote() {
    let orders = Harness::new("curator", "orders", fixture("curator"));
    let ids = Vec::from_iter(
        orders
            .records()
            .into_iter()
            .map(|record| record.instance)
            .filter(Instance::is_usable)
            .map(|instance| instance.id),
    );
    assert_eq!(ids, ["default", "dynamic_sequential0000000006", "permanent", "static", "tls", "uri"]);
    assert_eq!(Harness::new("curator", "no-port", fixture("curator")).only().port, None);
    for (service, payload) in [("list", r#"["java.util.ArrayList",["a"]]"#), ("number", "5"), ("string", r#""text""#)] {
        let instance = Harness::new("curator", &format!("{service}-payload"), fixture("curator")).only();
        assert_eq!(instance.payload.unwrap().text(), payload);
    }
    let plain = Harness::new("plain", "orders", fixture("plain")).records();
    assert_eq!(Vec::from_iter(plain.iter().map(|record| &record.instance.address)), ["127.0.0.1", "::1", "localhost"]);
}

#[test]
fn reads_what_release_0_1_wrote() {
    for (registry, has_fields, has_tls, keeps_disabled) in [
        ("curator, root: /curator", true, true, true),
        ("spring, root: /spring", true, true, true),
        ("dubbo, mode: interface", true, false, true),
        ("dubbo, mode: application", true, false, false),
        ("nerve", true, false, false),
        ("nerve, path: '/encoded/{name}'", true, false, false),
        ("serverset", true, true, false),
        ("plain", false, false, false),
    ] {
        let read = Harness::new(registry, "orders", fixture("zoocar-0.1")).only();
        assert_eq!((&*read.address, read.port, read.enabled), ("127.0.0.1", Some(8080), true), "{registry}");
        assert_eq!(read.tls_port, has_tls.then_some(8443), "{registry}");
        if has_fields {
            assert_eq!(*read.tags, ["v2", "a,b"], "{registry}");
            assert_eq!(read.weight, 300, "{registry}");
            assert_eq!(read.zone.as_deref(), Some("eu-1a"), "{registry}");
            assert_eq!(read.metadata.get("build"), Some("{7} \"é\""), "{registry}");
        }
        let disabled = Harness::new(registry, "off", fixture("zoocar-0.1")).records();
        let states = Vec::from_iter(disabled.iter().map(|record| record.instance.enabled));
        assert_eq!(states, Vec::from_iter(keeps_disabled.then_some(false)), "{registry}");
    }
}

#[test]
fn both_layouts_read_what_spring_wrote() {
    for registry in ["curator", "spring"] {
        let up = Harness::new(registry, "orders", fixture("spring")).only();
        assert_eq!((up.enabled, up.zone.as_deref(), &*up.address), (true, Some("eu-1a"), "localhost"));
        assert!(!Harness::new(registry, "orders", fixture("spring-out-of-service")).only().enabled);
        let nested = Harness::new(registry, "com", fixture("spring")).records().remove(0).nested;
        assert_eq!(nested.as_deref(), Some("com/example/billing"));
    }
    assert!(Harness::new("dubbo", "orders", fixture("spring")).decoded.values().all(|decoded| *decoded == Ok(None)));
}

#[test]
fn reads_what_dubbo_wrote() {
    for (file, id, weight) in [
        ("dubbo", "127.0.0.1:33645", DEFAULT_WEIGHT),
        ("dubbo-interface", "127.0.0.1:39189:1.0:g", 300),
        ("dubbo-application-remote", "127.0.0.1:35721:1.0:g", 300),
        ("dubbo-overridden", "127.0.0.1:36397", 50),
    ] {
        let provider = Harness::new("dubbo", GREETER, fixture(file)).only();
        assert_eq!((&*provider.id, provider.weight, provider.metadata.get("protocol")), (id, weight, Some("tri")));
        assert_eq!(provider.metadata.get("methods"), None, "a long list, held three times for each provider");
    }
    assert_eq!(Harness::new("dubbo", "greeter", fixture("dubbo")).only().id, "127.0.0.1:33645");
    assert_eq!(
        Harness::new("dubbo, mode: application", "greeter", fixture("dubbo-overridden")).only().weight,
        DEFAULT_WEIGHT
    );
    assert_eq!(Harness::new("dubbo, mode: application", GREETER, fixture("dubbo-overridden")).only().weight, 50);
}

#[test]
fn a_mapping_alone_is_not_believed_where_java_registers_by_interface() {
    let mut harness = Harness::new("dubbo", GREETER, fixture("dubbo"));
    let url = harness.nodes.keys().find(|path| path.contains("/providers/")).unwrap().clone();
    harness.set(&url, None);
    assert_eq!(harness.only().id, "127.0.0.1:33645");
    harness.set(&url.replace("33645", "1"), Some(""));
    assert_eq!(harness.only().id, "127.0.0.1:1");
}

#[test]
fn dubbo_rules_select_as_dubbo_reads_them() {
    let mut harness = Harness::new("dubbo", GREETER, fixture("dubbo-interface"));
    let mut effect = |path: &str, data: &str| {
        harness.set(path, Some(data));
        let provider = harness.only();
        harness.set(path, None);
        assert_eq!((harness.only().weight, harness.only().enabled), (300, true));
        provider.enabled.then_some(provider.weight)
    };
    for (address, query, expected) in [
        ("127.0.0.1:39189", "group=g&version=1.0&weight=5", Some(5)),
        ("0.0.0.0:39189", "group=g&version=1.0&disabled=true", None),
        ("0.0.0.0", "group=g&version=1.0&weight=-1", Some(0)),
        ("0.0.0.0", "group=*&version=*&weight=5", Some(300)),
        ("127.0.0.1:3918", "group=g&version=1.0&weight=5", Some(300)),
        ("127.0.0.1", "group=g&version=1.0&weight=5", Some(300)),
        ("127.0.0.1:39189", "weight=5", Some(300)),
        ("127.0.0.1:39189", "group=g&version=1.0&weight=5&enabled=false", Some(300)),
        ("0.0.0.0", "group=g&version=1.0&weight=5&application=other", Some(300)),
    ] {
        let name = name_of(&format!("override://{address}/{GREETER}?category=configurators&{query}"));
        assert_eq!(effect(&format!("/dubbo/{GREETER}/configurators/{name}"), ""), expected, "{address} {query}");
    }
    let service = &*format!("{GREETER}:1.0:g");
    let application = "greeter";
    for (subject, item, applies) in [
        (service, "side: provider, addresses: ['127.0.0.1:39189']", true),
        (service, "side: provider, addresses: ['127.0.0.2:39189']", false),
        (service, "addresses: ['127.0.0.1:39189']", false),
        (service, "side: provider, enabled: false", true),
        (service, "side: provider, enabled: false, type: general", true),
        (service, "side: provider, enabled: false, type: weight", false),
        (service, "side: provider, type: weight", false),
        (service, "side: consumer, addresses: [0.0.0.0], providerAddresses: ['127.0.0.1:39189']", true),
        (service, "side: consumer, addresses: [127.0.0.1]", false),
        (service, "side: consumer, applications: [one]", false),
        (service, "side: consumer, match: { providerAddress: { wildcard: '127.0.0.1:*' } }", true),
        (service, "side: provider, match: { address: { cird: 10.0.0.0/8 } }", false),
        (service, "side: provider, match: { param: [{ key: env }] }", false),
        (service, "side: provider, match: { param: [{ key: weight, value: { regex: '3.+' } }] }", true),
        (application, "side: provider, services: ['g/com.example.Greeter:1.0']", true),
        (application, "side: provider, services: [com.example.Other]", false),
        (application, "side: consumer", false),
    ] {
        let head =
            if subject == service { "key: g/com.example.Greeter:1.0" } else { "key: greeter\nscope: application" };
        let yaml =
            format!("\u{feff}configVersion: v3.0\r\n{head}\nconfigs: [{{ {item}, parameters: {{ weight: 5 }} }}]");
        let weight = effect(&format!("/dubbo/config/dubbo/{subject}.configurators"), &yaml);
        assert_eq!(weight, Some(if applies { 5 } else { 300 }), "{yaml}");
    }
}

#[test]
fn metadata_never_decides_which_dubbo_consumers_match() {
    let config =
        with("registries: [{layout: dubbo}]\nservices: [{name: a, port: 1, metadata: {version: '2', weight: x}}]");
    let nodes =
        layout("dubbo").encode(&config.resolve_services().unwrap()[0].registration, Timestamp(1), &RuleNodes::new());
    for Record { instance, .. } in Harness::new("dubbo", "a", stored(nodes)).records() {
        let shown = ["version", "meta.version", "weight"].map(|key| instance.metadata.get(key));
        assert_eq!(shown, [None, Some("2"), None]);
    }
}

#[test]
fn metadata_never_sets_a_dubbo_option() {
    for key in ["loadbalance", "codec", "default.group"] {
        let config =
            with(&format!("registries: [{{layout: dubbo}}]\nservices: [{{name: a, port: 1, metadata: {{{key}: x}}}}]"));
        let nodes = layout("dubbo").encode(
            &config.resolve_services().unwrap()[0].registration,
            Timestamp(1),
            &RuleNodes::new(),
        );
        let metadata = Harness::new("dubbo", "a", stored(nodes)).records().remove(0).instance.metadata;
        assert_eq!(
            Vec::from_iter(metadata.iter().filter(|(_, value)| *value == "x")),
            [(&*format!("meta.{key}"), "x")]
        );
    }
}

#[test]
fn a_rule_changes_only_its_own_interface_of_a_local_provider() {
    let config = with("registries: [{layout: dubbo}]\nservices: [{name: a, port: 1, dubbo: {interfaces: [b, c, d]}}]");
    let rule = |interface: &str, parameters: &str| {
        let yaml = format!("key: {interface}\nconfigs: [{{side: provider, parameters: {{{parameters}}}}}]");
        (format!("/dubbo/config/dubbo/{interface}::.configurators"), yaml.into_bytes())
    };
    let rules = RuleNodes::from([rule("b", "disabled: true"), rule("c", "weight: 5")]);
    let nodes =
        stored(layout("dubbo").encode(&config.resolve_services().unwrap()[0].registration, Timestamp(1), &rules));
    for registry in ["dubbo, mode: interface", "dubbo, mode: application"] {
        let weight = |interface| {
            let providers = Harness::new(registry, interface, nodes.clone()).records();
            providers.iter().find(|record| record.instance.enabled).map(|record| record.instance.weight)
        };
        assert_eq!(["b", "c", "d"].map(weight), [None, Some(5), Some(DEFAULT_WEIGHT)], "{registry}");
    }
}

#[test]
fn nerve_reads_an_encoded_name_without_its_data() {
    let name = "base64_64_eyJob3N0IjoiMTkyLjAuMi4xMCIsInBvcnQiOjgwODAsIm5hbWUiOiJ3ZWIxIn0=_0000000008";
    for directory in ["/nerve/services/a/services", "/nerve/services/a"] {
        let instance = Harness::new("nerve", "a", vec![(format!("{directory}/{name}"), Znode::default())]).only();
        assert_eq!((&*instance.id, instance.metadata.get("name")), ("192.0.2.10:8080", Some("web1")));
    }
}

#[test]
fn settings_that_would_break_other_consumers_are_refused() {
    let dubbo = "{layout: dubbo}";
    let one = "{name: a, port: 1}";
    for (registries, services, reason) in [
        ("{layout: spring}, {layout: dubbo}", one, "spring and dubbo nodes would share /services/a"),
        ("{layout: curator}, {layout: plain, root: /services}", one, "would share"),
        ("{layout: spring}", "{name: a/b, port: 1}, {name: a, port: 2}", "would lie inside /services/a"),
        ("{layout: spring}", "{name: a, port: 1}, {name: a/b, port: 2}", "would lie inside /services/a"),
        ("{layout: spring}", "{name: a~disabled, port: 1}", "cannot end in"),
        (dubbo, "{name: a, port: 1, metadata: {k: 'x;y'}}", "cannot contain `;`"),
        (dubbo, "{name: a, port: 1, tags: ['x&y']}", "cannot contain `&`"),
        (dubbo, "{name: a, port: 1, dubbo: {group: 'x;y'}}", "cannot contain `;`"),
        (dubbo, "{name: a, port: 1, metadata: {appid: 7}}", "`pid=`"),
        (dubbo, "{name: a, port: 1, dubbo: {parameters: {weight: 7}}}", "writes Dubbo's `weight` itself"),
        (dubbo, "{name: a, port: 1, dubbo: {parameters: {warmup: 10m}}}", "whole number"),
        (dubbo, "{name: a, port: 1, weight: 4000000000}", "largest weight"),
        (dubbo, "{name: mapping, port: 1}", "cannot be a Dubbo interface"),
        (dubbo, "{name: a, port: 1, dubbo: {application: 'x,y'}}", "application's name"),
        (dubbo, "{name: a, port: 1}, {name: b, port: 1, dubbo: {application: a}}", "`dubbo.interfaces`"),
        ("{layout: dubbo, root: /shop}", "{name: a, port: 1, dubbo: {application: a}}", "share a root"),
        ("{layout: dubbo, root: /shop}", "{name: a, port: 1, dubbo: {application: config}}", "share a root"),
        ("{layout: spring, mode: all}", one, "not for the spring layout"),
        ("{layout: nerve, path: '/n/x{name}'}", one, "one whole part"),
    ] {
        let text = format!(
            "zookeeper: {{servers: zk}}\nadvertise: 192.0.2.1\nregistries: [{registries}]\nservices: [{services}]"
        );
        let message = parse(&text).expect_err(&text).message;
        assert!(message.contains(reason), "{message}");
    }
}
