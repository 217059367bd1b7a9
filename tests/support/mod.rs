//! The black-box harness: the real binary, real ZooKeeper servers, and the faults and clients to put around them.
//!
//! A suite includes it with `#[path = "../support/mod.rs"] pub mod support;`. Everything listens on loopback, ends
//! when it is dropped, and prints its log if the test is failing. `scripts/test` fetches the Java programs.
//!
//! ```ignore
//! let zk = Zookeeper::start().await;
//! let target = Target::start().await;
//! let agent = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;
//! agent.lists("orders", &["orders-1"]).await;
//! target.set(Behaviour::Status(503));
//! agent.lists("orders", &[]).await;
//! ```

pub mod ads;
pub mod agent;
pub mod certificates;
pub mod dns;
pub mod http;
pub mod inspect;
pub mod network;
pub mod nginx;
pub mod nodes;
pub mod peer;
pub mod process;
pub mod proxy;
pub mod scene;
pub mod target;
pub mod wait;
pub mod zookeeper;

pub use agent::{Agent, unpublished, zoocar};
pub use certificates::Certificates;
pub use dns::Dns;
pub use http::{Events, Http, Reply};
pub use network::{free_address, free_port, isolated};
pub use nix::sys::signal::Signal;
pub use nodes::{Node, Nodes, connector, curator_node};
pub use peer::{Peer, classpath, java};
pub use process::{Log, Output, Process, curl, run, sh};
pub use proxy::{Opcode, Proxy};
pub use serde_json::{Value, json};
pub use target::{Behaviour, Target};
pub use wait::{PATIENCE, eventually, eventually_eq, holds_for, ms, promptly, secs, within};
pub use zookeeper::{Ensemble, Zookeeper, ZookeeperOptions, runs_old_zookeeper, runs_zookeeper};

/// The string under `key` in each object of a JSON array, sorted.
#[track_caller]
pub fn pluck(array: &Value, key: &str) -> Vec<String> {
    let items = array.as_array().unwrap_or_else(|| panic!("not an array: {array}"));
    let text = |item: &Value| item[key].as_str().unwrap_or_else(|| panic!("no string {key:?} in {item}")).to_owned();
    let mut values: Vec<_> = items.iter().map(text).collect();
    values.sort();
    values
}

/// Asserts that `text` contains `part`, and shows the text if not.
#[track_caller]
pub fn assert_contains(text: impl std::fmt::Display, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
