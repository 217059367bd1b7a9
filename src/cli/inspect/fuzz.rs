//! The fuzz target for `zoocar inspect`. An input is a tree in the form that the layouts' targets take.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::Runtime;

use super::document::Document;
use super::{report, yaml};
use crate::fuzz::layouts::split_input;
use crate::inspect::{Limits, inspect};
use crate::model::check_node_name;
use crate::store::memory::Memory;

const LIMITS: Limits = Limits { requests: 500, bytes: 1 << 20, children: 100, time: Duration::from_secs(30) };

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| crate::agent::runtime().expect("a runtime"));

pub fn tree(input: &[u8]) {
    let Some((_, nodes)) = split_input(input) else { return };
    let memory = Memory::default();
    for (path, data) in nodes {
        if path.strip_prefix('/').is_some_and(|names| names.split('/').all(|name| check_node_name(name).is_ok())) {
            memory.put(&path, data);
        }
    }
    let mut inspection = RUNTIME.block_on(inspect(&memory, LIMITS)).expect("a connection that holds");
    yaml::name_registries(&mut inspection.registries);
    let document = Document::new(&inspection, "zk:2181".into(), "", LIMITS, Duration::ZERO);
    report::render(&document);
    let section = serde_json::from_str(r#"{"servers": "zk:2181"}"#).expect("a section");
    let settings = yaml::render(&section, &document);
    if let Err(problem) = crate::fuzz::parse(&settings) {
        panic!("the agent refuses what `inspect` prints: {problem}\n{settings}");
    }
}
