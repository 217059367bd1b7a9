//! What `scripts/fuzz` runs: each parser of outside input, with what must hold for any input, and inputs to start from.

pub(crate) mod layouts;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde_json::json;

use crate::cli::{fuzz_inspect, fuzz_validate};
use crate::config::Config;
use crate::config::ensembles::{Identity, continued_ids};
use crate::config::service::body;
use crate::config::value::{Problem, Reader};
use crate::front::fuzz::{eureka, xds};
use crate::front::{self, dns, template};
use crate::layout::{self, RuleNodes};
use crate::local::resolve_registration;
use crate::model::check::Probe;
use crate::model::service::Service;
use crate::model::{Timestamp, check_node_name};
use crate::net::advertise::Network;
use crate::source::containers;
use crate::source::files::load::GoodCopy;
use crate::state_dir::fuzz::{file, read};
use crate::{discovery, fleet, health, local, net, reconcile, zk};

/// Some parsers that are fuzzed together. Each is given every input, and soon refuses those of the others.
pub struct Target {
    pub name: &'static str,
    parsers: &'static [Parser],
}

/// A function that panics if an input breaks what must hold, and one that gives inputs to start from.
struct Parser(fn(&[u8]), fn() -> Vec<Vec<u8>>);

impl Target {
    pub fn run(&self, input: &[u8]) {
        for Parser(run, _) in self.parsers {
            run(input);
        }
    }

    pub fn seeds(&self) -> Vec<Vec<u8>> {
        self.parsers.iter().flat_map(|Parser(_, seeds)| seeds()).collect()
    }
}

macro_rules! layout {
    ($name:literal) => {
        Target {
            name: $name,
            parsers: &[Parser(|input| _ = layouts::read_tree($name, input), || layouts::seeds($name))],
        }
    };
}

pub const TARGETS: &[Target] = &[
    Target { name: "config", parsers: &[Parser(config, config_seeds)] },
    Target { name: "service-file", parsers: &[Parser(fuzz_validate::service_file, fuzz_validate::seeds)] },
    Target { name: "registration", parsers: &[Parser(registration, registration_seeds)] },
    Target { name: "containers", parsers: &[Parser(containers::fuzz::document, containers::fuzz::seeds)] },
    Target {
        name: "dns",
        parsers: &[
            Parser(dns::fuzz::packet, dns::fuzz::seeds),
            Parser(dns::fuzz::forwarded, dns::fuzz::forwarded_seeds),
        ],
    },
    Target {
        name: "query",
        parsers: &[Parser(front::fuzz::query, front::fuzz::query_seeds), Parser(xds::request, xds::seeds)],
    },
    Target { name: "headers", parsers: &[Parser(front::fuzz::headers, front::fuzz::header_seeds)] },
    Target { name: "eureka", parsers: &[Parser(eureka::body, eureka::seeds)] },
    Target {
        name: "replies",
        parsers: &[
            Parser(health::fuzz::reply, health::fuzz::seeds),
            Parser(layout::fuzz::reply, layout::fuzz::seeds),
            Parser(net::fuzz::certificate, net::fuzz::certificate_seeds),
            Parser(zk::fuzz::quota, zk::fuzz::seeds),
        ],
    },
    Target {
        name: "state",
        parsers: &[
            Parser(local::fuzz::state, local::fuzz::seeds),
            Parser(reconcile::fuzz::state, reconcile::fuzz::seeds),
            Parser(eureka::state, eureka::state_seeds),
        ],
    },
    Target { name: "cache", parsers: &[Parser(discovery::fuzz::cache, discovery::fuzz::seeds)] },
    Target {
        name: "files",
        parsers: &[
            Parser(small_state, small_state_seeds),
            Parser(template::fuzz::file_or_record, template::fuzz::seeds),
            Parser(net::fuzz::file, net::fuzz::file_seeds),
        ],
    },
    Target { name: "fleet", parsers: &[Parser(fleet::fuzz::node, fleet::fuzz::seeds)] },
    Target { name: "inspect", parsers: &[Parser(fuzz_inspect::tree, layouts::own_seeds)] },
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

/// These settings have a registry of each layout, and one service.
pub(crate) static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| parse(SETTINGS).expect("a valid sample").into());

static SAMPLE: LazyLock<Service> = LazyLock::new(|| CONFIG.resolve_services().expect("a valid sample").remove(0));

/// Uses a request's reader, so that no input can name a file to be opened.
pub(crate) fn parse(text: &str) -> Result<Config, Problem> {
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

fn config_seeds() -> Vec<Vec<u8>> {
    vec![SETTINGS.into(), include_bytes!("../agent.yaml").into()]
}

/// ZooKeeper must accept the path of every node of a service that was admitted.
pub(crate) fn assert_writable(service: &Service) {
    // Characters are checked one at a time, since a node's name may be longer than a service's.
    let is_allowed = |c: char| c == '/' || check_node_name(&format!("a{c}")).is_ok();
    for registry in &service.registries {
        for node in layout::of(registry).encode(&service.registration, Timestamp(1), &RuleNodes::new()) {
            let has_no_gap = node.path[1..].split('/').all(|name| !matches!(name, "" | "." | ".."));
            assert!(has_no_gap && node.path.chars().all(is_allowed), "ZooKeeper refuses {:?}", node.path);
        }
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
        assert!(probe.target().is_none_or(|target| target.host == service.address()));
    }
    for (key, value) in body["metadata"].as_object().into_iter().flatten() {
        if let Some(text) = value.as_str() {
            assert_eq!(service.registration.instance.metadata.get(key), Some(text));
        }
    }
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

/// The input is taken for the resolver's addresses, the copies of the service files, and `ensembles.json`.
fn small_state(input: &[u8]) {
    read::<BTreeMap<String, Vec<IpAddr>>>(input);
    read::<BTreeMap<PathBuf, GoodCopy>>(input);
    if let Some(stored) = read::<Vec<Identity>>(input) {
        let configured: Vec<Identity> = serde_json::from_value(identities([0, 1])).expect("two ensembles");
        let ids = BTreeSet::from_iter(continued_ids(&configured, &stored));
        assert_eq!(ids.len(), configured.len(), "two ensembles would share their files");
    }
}

fn identities([first, second]: [usize; 2]) -> serde_json::Value {
    json!([
        {"id": first, "name": "zookeeper", "servers": ["a:1"], "chroot": ""},
        {"id": second, "name": "old", "servers": ["b:1"], "chroot": "/c"},
    ])
}

fn small_state_seeds() -> Vec<Vec<u8>> {
    let stamp = json!({"inode": 1, "size": 2, "changed": [3, 4], "was_written": true, "is_pipe": false});
    let copies = json!({"/a.yaml": {"text": "name: a", "trusted": true, "bytes": 7, "being_written": stamp}});
    [json!({"a": ["192.0.2.1", "::1"]}), copies, identities([2, 0])].map(|data| file(&data).into()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_passes_on_its_seeds() {
        for target in TARGETS {
            for seed in target.seeds() {
                target.run(&seed);
            }
        }
    }

    #[test]
    fn the_seeds_reach_past_the_refusals() {
        for registry in &CONFIG.placement.registries {
            assert_ne!(layouts::read_tree(&registry.name, &layouts::seeds(&registry.name)[0]), 0, "{}", registry.name);
        }
        for seed in registration_seeds() {
            let description = body::read(&crate::json::parse(seed).unwrap()).unwrap();
            resolve_registration(&description, &CONFIG.placement).unwrap();
        }
    }
}
