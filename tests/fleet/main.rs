//! The fleet view and remote commands, with several agents on a real ZooKeeper.

#[path = "../support/mod.rs"]
pub mod support;

mod acls;
mod commands;
mod cost;
mod faults;
mod java;
mod view;

use support::scene::*;
use support::*;

const PAGES: &str = "/zoocar/agents";
const COMMANDS: &str = "/zoocar/commands";
const REPLIES: &str = "/zoocar/replies";

/// `base` with the keys of `more` added or replaced.
fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A service with the id `<name>-1`, whose check passes without a connection to its port.
fn unchecked(name: &str, port: u16) -> Value {
    json!({"name": name, "id": format!("{name}-1"), "port": port, "checks": [{"exec": ["true"], "timeout": "20s"}]})
}

fn drained(name: &str, port: u16) -> Value {
    with(unchecked(name, port), json!({"drained": true}))
}

/// A drained service that costs no probes, for tests that need many.
fn idle(name: &str) -> Value {
    with(drained(name, 0), json!({"port": "none", "checks": [{"ttl": "1h"}]}))
}

/// The settings of an agent that has `orders-1`, and takes commands from anyone.
fn obedient() -> Value {
    json!({"services": [unchecked("orders", 1)], "fleet": {"commands": "open"}})
}

/// The view of one service, or with an empty name of all.
async fn fleet(agent: &Agent, service: &str) -> Value {
    let path = if service.is_empty() { "/v1/fleet".into() } else { format!("/v1/fleet?service={service}") };
    eventually("the view loads", async || {
        let reply = agent.http.get(&path).await;
        if reply.status == 200 { Ok(reply.json()) } else { Err(reply.text) }
    })
    .await
}

/// Each instance as `id state`, sorted.
fn states(view: &Value) -> Vec<String> {
    let describe = |row: &Value| format!("{} {}", row["id"].as_str().unwrap(), row["state"].as_str().unwrap());
    let mut states = Vec::from_iter(view["instances"].as_array().unwrap().iter().map(describe));
    states.sort();
    states
}

/// Waits until the view has exactly these instances, and gives it.
#[track_caller]
fn shows(agent: &Agent, service: &str, expected: &[&str]) -> impl Future<Output = Value> {
    eventually(format!("the view shows {expected:?}"), async move || {
        let view = fleet(agent, service).await;
        if states(&view) == expected { Ok(view) } else { Err(view.to_string()) }
    })
}

/// Waits until the view has an agent for the instance `orders-1`, so that a command can find it.
async fn finds_owner(agent: &Agent) {
    let is_owned = |row: &Value| row["id"] == "orders-1" && row["agent"].is_string();
    let has_owner = async || fleet(agent, "").await["instances"].as_array().unwrap().iter().any(is_owned);
    eventually("orders-1 has an agent", has_owner).await;
}

#[track_caller]
fn holds_children(nodes: &Nodes, path: &str, count: usize) -> impl Future<Output = ()> {
    eventually_eq(count, async move || nodes.children(path).await.len())
}

/// Waits for a fault of the view. Unlike other faults, it fails no `status --check`.
async fn fleet_fault(agent: &Agent) -> Value {
    eventually("a fault of the view", async || agent.faults("fleet").await.pop()).await
}

/// Runs a command that must end with this status, and gives its error.
async fn fails(agent: &Agent, arguments: &[&str], code: i32) -> String {
    let output = agent.cli(arguments).await;
    assert_eq!(output.code, Some(code), "{output}");
    output.stderr
}

fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim().into()
}
