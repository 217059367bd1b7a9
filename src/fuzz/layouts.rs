//! The fuzz target for the nodes that a layout reads.
//!
//! An input is a service's name and then the path and data of each node, with NUL between.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::{CONFIG, SAMPLE};
use crate::layout::secrets::without_secrets;
use crate::layout::{self, Decoded, Layout, RuleNodes};
use crate::model::{Json, Timestamp, check_node_name};
use crate::store::{Mode, Znode, below};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/layouts");

const DUBBO_RULE: &str = r#"
configVersion: v3.0
scope: service
key: "*"
enabled: true
configs:
- { addresses: ["192.0.2.10:8080"], side: provider, parameters: { weight: 0 } }
- { addresses: ["0.0.0.0"], providerAddresses: ["192.0.2.10:8080"], side: consumer, parameters: { disabled: true } }
- { match: { providerAddress: { wildcard: "192.0.2.*:8080" } }, side: consumer, parameters: { weight: 5 } }
"#;

/// A node of a seed, in the form that the fixtures have.
#[derive(Deserialize)]
struct SeedNode {
    path: String,
    data: Option<String>,
}

fn layout_named(name: &str) -> Arc<dyn Layout> {
    let registry = CONFIG.placement.registries.iter().find(|registry| registry.name == name);
    layout::of(registry.expect("a layout's name"))
}

/// Lets the input's nodes appear and then go, and gives the number of instances that they made.
pub fn read_tree(layout_name: &str, input: &[u8]) -> usize {
    let Some((service, nodes)) = split_input(input) else { return 0 };
    let layout = layout_named(layout_name);
    layout.encode(&SAMPLE.registration, Timestamp(1), &nodes);

    let mut decoder = layout.decoder(&service);
    let mut decoded = BTreeMap::<Arc<str>, Decoded>::new();
    let mut paths_read = Vec::new();
    let mut trees = Vec::from_iter(layout.optional_tree(&service));
    trees.extend(decoder.new_trees());
    let emit = &mut |key, record| _ = decoded.insert(key, record);
    while !trees.is_empty() {
        for (path, data) in &nodes {
            if !trees.iter().any(|tree| path == tree || below(path, tree).is_some()) {
                continue;
            }
            let has_children = nodes.keys().any(|other| below(other, path).is_some());
            let node = Znode { data: data.clone(), has_children, ..Znode::default() };
            decoder.read(path.as_str().into(), Some(&node), emit);
            without_secrets(path);
            paths_read.push(path);
        }
        trees = decoder.new_trees();
    }
    decoder.finish(emit);

    let mut instances = 0;
    for record in decoded.values().flatten().flatten() {
        // Rendering an instance must not fail either.
        Json::of(&record.instance);
        instances += 1;
    }

    let emit = &mut |key, record| _ = decoded.insert(key, record);
    for path in paths_read {
        decoder.read(path.as_str().into(), None, emit);
    }
    decoder.finish(emit);
    assert!(decoded.values().flatten().all(Option::is_none), "an instance outlives its nodes");
    instances
}

/// Gives `None` if the service's name is one that no lookup would pass on.
pub fn split_input(input: &[u8]) -> Option<(String, RuleNodes)> {
    let mut fields = input.split(|byte| *byte == 0);
    let service = String::from_utf8_lossy(fields.next()?).into_owned();
    check_node_name(&service).ok()?;
    let mut nodes = RuleNodes::new();
    while let Some(path) = fields.next()
        && let Some(data) = fields.next()
    {
        nodes.insert(String::from_utf8_lossy(path).into_owned(), data.to_vec());
    }
    Some((service, nodes))
}

fn join_input(service: &str, nodes: &[SeedNode]) -> Vec<u8> {
    let mut fields = vec![service];
    for node in nodes {
        fields.push(&node.path);
        fields.push(node.data.as_deref().unwrap_or_default());
    }
    fields.join("\0").into()
}

/// The nodes that the agent writes, followed by those that the real frameworks wrote.
pub fn seeds(layout_name: &str) -> Vec<Vec<u8>> {
    let mut seeds = vec![join_input(SAMPLE.name(), &own_nodes(layout_name))];
    for file in std::fs::read_dir(FIXTURES).expect("fixtures").flatten() {
        if !file.file_name().to_string_lossy().starts_with(layout_name) {
            continue;
        }
        let text = std::fs::read(file.path()).expect("a file");
        let nodes = fixture_nodes(layout_name, &text);
        // A service's directory lies right below the root.
        let below_root = nodes.iter().filter_map(|node| node.path.splitn(3, '/').nth(2));
        for service in below_root.filter(|name| !name.contains('/')) {
            seeds.push(join_input(service, &nodes));
        }
    }
    seeds
}

/// The nodes that the agent writes in each layout.
pub fn own_seeds() -> Vec<Vec<u8>> {
    CONFIG.placement.registries.iter().map(|registry| join_input(SAMPLE.name(), &own_nodes(&registry.name))).collect()
}

fn own_nodes(layout_name: &str) -> Vec<SeedNode> {
    let layout = layout_named(layout_name);
    let mut nodes = Vec::new();
    for node in layout.encode(&SAMPLE.registration, Timestamp(1), &RuleNodes::new()) {
        let sequence = if node.mode == Mode::Sequential { "0000000007" } else { "" };
        nodes.push(SeedNode { path: node.path + sequence, data: Some(String::from_utf8_lossy(&node.data).into()) });
    }
    for path in layout.rule_trees(&SAMPLE.registration) {
        nodes.push(SeedNode { path, data: Some(DUBBO_RULE.into()) });
    }
    nodes
}

/// Moves a fixture's nodes to the root that the layout has in [`CONFIG`].
fn fixture_nodes(layout_name: &str, text: &[u8]) -> Vec<SeedNode> {
    let mut nodes: Vec<SeedNode> = serde_json::from_slice(text).expect("a list of nodes");
    if matches!(layout_name, "curator" | "spring") {
        for node in &mut nodes {
            node.path = node.path.replacen("/services", &format!("/{layout_name}"), 1);
        }
    }
    nodes
}
