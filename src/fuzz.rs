//! What `scripts/fuzz` runs: each parser of outside input, with what must hold for any input, and inputs to start from.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::catalog::list::Listed;
use crate::config::Config;
use crate::config::service::body;
use crate::config::value::Reader;
use crate::front;
use crate::front::dns;
use crate::layout::{self, Decoded, Layout, RuleNodes};
use crate::local::resolve_registration;
use crate::model::check::Probe;
use crate::model::service::Service;
use crate::model::{Timestamp, check_node_name};
use crate::net::advertise::Network;
use crate::store::{Mode, Znode, below};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! layout {
    ($name:literal) => {
        Target { name: $name, run: |input| _ = read_tree($name, input), seeds: || tree_seeds($name) }
    };
}

pub const TARGETS: &[Target] = &[
    Target { name: "config", run: config, seeds: || vec![SETTINGS.into(), include_bytes!("../agent.yaml").into()] },
    Target { name: "registration", run: registration, seeds: registration_seeds },
    Target { name: "dns", run: dns::fuzz::packet, seeds: dns::fuzz::seeds },
    Target { name: "query", run: front::fuzz::query, seeds: front::fuzz::query_seeds },
    Target { name: "headers", run: front::fuzz::headers, seeds: front::fuzz::header_seeds },
    Target { name: "eureka", run: front::fuzz::eureka::body, seeds: front::fuzz::eureka::seeds },
    layout!("curator"),
    layout!("spring"),
    layout!("dubbo"),
    layout!("plain"),
    layout!("nerve"),
    layout!("serverset"),
];

const SETTINGS: &str = r#"
zookeeper: { servers: "zk1:2181,[fd00::1]/prod", session_timeout: 20s }
advertise: 192.0.2.10
zone: east
http: { listen: "127.0.0.1:1", token: secret, writable: ["a*"], allowed_hosts: ["*.example"] }
dns: { domain: consul, ttl: 5s }
pick: { errors: 2, hide_for: 1m }
registries:
  - { layout: curator, root: /curator, extras: true }
  - { layout: spring, root: /spring }
  - { layout: dubbo }
  - { layout: plain }
  - { layout: nerve, encode_names: true }
  - { layout: serverset }
services:
  - name: com.example.Greeter
    port: 8080
    tls_port: 8443
    tags: [v2]
    weight: 7
    metadata: &labels { team: "${TEAM:-shop} $${x}" }
    dubbo: { application: greeter, group: g, version: "1.0", parameters: { timeout: 5 } }
    checks:
      - { http: /health, method: GET, status: [2xx, 300-302], headers: *labels, body: UP, interval: 1s, rise: 1 }
      - { grpc: a.B, tls: true, verify: false }
      - tcp: "[::1]:80"
      - exec: [a, b]
      - ttl: 30s
"#;

const DUBBO_RULE: &str = r#"
configVersion: v3.0
scope: service
enabled: true
configs:
- { addresses: ["192.0.2.10:8080"], side: provider, parameters: { weight: 0 } }
- { addresses: ["0.0.0.0"], providerAddresses: ["192.0.2.10:8080"], side: consumer, parameters: { disabled: true } }
- { match: { providerAddress: { wildcard: "192.0.2.*:8080" } }, side: consumer, parameters: { weight: 5 } }
"#;

/// It has a registry of each layout, and one service.
pub(crate) static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| parse(SETTINGS).expect("a valid sample").into());

static SAMPLE: LazyLock<Service> = LazyLock::new(|| CONFIG.resolve_services().expect("a valid sample").remove(0));

/// With a request's reader, so that no input can name a file to be opened.
fn parse(text: &str) -> Result<Config, impl std::fmt::Debug> {
    crate::agent::validate::parse(text, &Reader::for_request(), &Network::default())
}

fn config(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    _ = Reader::for_file(Path::new(""), &|name| Some(name.into())).expand(&text);
    let Ok(config) = parse(&text) else { return };
    for service in config.resolve_services().expect("a valid file's services resolve") {
        assert_writable(&service);
    }
}

fn assert_writable(service: &Service) {
    let layouts = service.registries.iter().map(layout::of);
    for node in layouts.flat_map(|layout| layout.encode(&service.registration, Timestamp(1), &RuleNodes::new())) {
        // One character at a time, since a node's name may be longer than a service's.
        let is_allowed = |c: char| c == '/' || check_node_name(&format!("a{c}")).is_ok();
        let has_no_gap = node.path[1..].split('/').all(|name| !matches!(name, "" | "." | ".."));
        assert!(has_no_gap && node.path.chars().all(is_allowed), "ZooKeeper refuses {:?}", node.path);
    }
}

fn registration(input: &[u8]) {
    let Ok(body) = crate::json::parse(input) else { return };
    let Ok(mut description) = body::read(&body) else { return };
    let Ok(service) = resolve_registration(&description, &CONFIG.placement) else { return };
    description.id = None;
    let stored = crate::json::value_of(&body::Body::of(&description)).expect("well-formed JSON");
    assert_eq!(body::read(&stored), Ok(description), "a restart would change the registration");
    assert_writable(&service);
    for probe in service.checks.iter().map(|check| &check.probe) {
        assert!(!matches!(probe, Probe::Exec(_)));
        assert!(probe.target().is_none_or(|target| target.host == service.endpoint.host));
    }
    let texts = body["metadata"].as_object().into_iter().flatten().filter(|(_, value)| value.is_string());
    texts.for_each(|(key, value)| assert_eq!(service.registration.instance.metadata.get(key), value.as_str()));
}

fn registration_seeds() -> Vec<Vec<u8>> {
    let checks = json!([{"http": "http://[::1]:80/a?b", "status": ["2xx"]}, {"tcp": 80}, {"grpc": ""}, {"ttl": "1s"}]);
    let bodies = [
        json!({"name": "cart", "port": 80, "lease": "9s", "metadata": {"k": "é\n"}, "tags": ["a"], "warm_up": "1m"}),
        json!({"name": "cart", "address": "::1", "port": 80, "checks": checks, "dubbo": {"interface": "a.B", "group": "g"}}),
        json!({"name": "a/b", "id": "a", "port": "80", "payload": {"a": [1.5, null]}, "registries": ["curator"]}),
    ];
    bodies.map(|body| body.to_string().into()).into()
}

fn layout_named(name: &str) -> Arc<dyn Layout> {
    layout::of(CONFIG.placement.registries.iter().find(|registry| registry.name == name).expect("a layout's name"))
}

/// The input is a service's name and then the path and data of each node, with NUL between. The nodes appear and
/// then go. Gives the number of instances that they made.
fn read_tree(layout: &str, input: &[u8]) -> usize {
    let (layout, mut fields) = (layout_named(layout), input.split(|byte| *byte == 0));
    let service = String::from_utf8_lossy(fields.next().unwrap_or_default());
    if check_node_name(&service).is_err() {
        return 0;
    }
    let node = || Some((String::from_utf8_lossy(fields.next()?).into_owned(), fields.next()?.to_vec()));
    let nodes: RuleNodes = std::iter::from_fn(node).collect();
    layout.encode(&SAMPLE.registration, Timestamp(1), &nodes);

    let (mut reader, mut trees) = (layout.decoder(&service), Vec::from_iter(layout.optional_tree(&service)));
    let (mut decoded, mut paths) = (BTreeMap::<Arc<str>, Decoded>::new(), Vec::new());
    let emit = &mut |key, record| _ = decoded.insert(key, record);
    trees.extend(reader.new_trees());
    while !trees.is_empty() {
        let is_inside = |path: &str| trees.iter().any(|tree| path == tree || below(path, tree).is_some());
        for (path, data) in nodes.iter().filter(|(path, _)| is_inside(path)) {
            let has_children = nodes.keys().any(|other| below(other, path).is_some());
            reader.read(
                path.as_str().into(),
                Some(&Znode { data: data.clone(), has_children, ..Znode::default() }),
                emit,
            );
            paths.push(path);
        }
        trees = reader.new_trees();
    }
    reader.finish(emit);
    let instances = decoded
        .values()
        .flatten()
        .flatten()
        .cloned()
        .map(|record| Listed::new(record.nested, record.instance))
        .collect::<Vec<_>>()
        .len();

    let emit = &mut |key, record| _ = decoded.insert(key, record);
    paths.into_iter().for_each(|path| reader.read(path.as_str().into(), None, emit));
    reader.finish(emit);
    assert!(decoded.values().flatten().all(Option::is_none), "an instance outlives its nodes");
    instances
}

/// The nodes that the agent writes, and those that the real frameworks wrote.
fn tree_seeds(layout: &str) -> Vec<Vec<u8>> {
    let sample = &*SAMPLE;
    let written = layout_named(layout).encode(&sample.registration, Timestamp(1), &RuleNodes::new());
    let own = written.into_iter().map(|node| {
        let number = if node.mode == Mode::Sequential { "0000000007" } else { "" };
        [node.path + number, String::from_utf8_lossy(&node.data).into()]
    });
    let rules = layout_named(layout).rule_trees(&sample.registration).into_iter().map(|path| [path, DUBBO_RULE.into()]);
    let mut trees = vec![(sample.name().to_owned(), own.chain(rules).collect::<Vec<_>>())];

    let fixtures = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/layouts")).expect("fixtures");
    for file in fixtures.flatten().filter(|file| file.file_name().to_string_lossy().starts_with(layout)) {
        let nodes: Vec<Value> = serde_json::from_slice(&std::fs::read(file.path()).expect("a file")).expect("JSON");
        let text = |node: &Value, key: &str| node[key].as_str().unwrap_or_default().to_owned();
        let root = if matches!(layout, "curator" | "spring") { layout } else { "services" };
        let moved =
            |node: &Value| [text(node, "path").replacen("/services", &format!("/{root}"), 1), text(node, "data")];
        let nodes: Vec<_> = nodes.iter().map(moved).collect();
        let names = nodes.iter().filter_map(|[path, _]| path.splitn(3, '/').nth(2)).filter(|name| !name.contains('/'));
        trees.extend(names.map(|name| (name.to_owned(), nodes.clone())));
    }
    trees.into_iter().map(|(service, nodes)| format!("{service}\0{}", nodes.concat().join("\0")).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_passes_on_its_seeds() {
        for target in TARGETS {
            (target.seeds)().iter().for_each(|seed| (target.run)(seed));
        }
    }

    #[test]
    fn the_seeds_reach_past_the_refusals() {
        for registry in &CONFIG.placement.registries {
            assert_ne!(read_tree(&registry.name, &tree_seeds(&registry.name)[0]), 0, "{}", registry.name);
        }
        for seed in registration_seeds() {
            let description = body::read(&crate::json::parse(seed).unwrap()).unwrap();
            resolve_registration(&description, &CONFIG.placement).unwrap();
        }
    }
}
