//! Deploys and crashes without failed calls: crash detection, check kinds, draining, picks, run-time registration
//! and limits.

#[path = "../support/mod.rs"]
pub mod support;

mod certificates;
mod checks;
mod crashes;
mod draining;
mod examples;
mod exec;
mod grpc;
mod limits;
mod oracle;
mod picks;
mod ports;
mod registration;
mod responders;
mod rolling;
mod weights;
mod write_rules;

use std::process::Command;

use support::*;

/// An agent with no ZooKeeper, which checks and write rules do not need.
async fn offline(config: Value) -> Agent {
    let mut agent = Agent::new(free_address(), config);
    agent.launch().await;
    agent
}

/// A service whose id is its name.
fn service(name: &str, port: u16, checks: Value) -> Value {
    json!({"name": name, "id": name, "port": port, "checks": checks})
}

/// Waits until the service is down and its first check's output has this text.
async fn fails_with(agent: &Agent, id: &str, text: &str) {
    eventually(format!("{id} fails with {text:?}"), async || {
        let local = agent.local(id).await;
        let blamed = local["checks"][0]["output"].as_str().is_some_and(|output| output.contains(text));
        if blamed && local["health"] == "down" { Ok(()) } else { Err(local) }
    })
    .await;
}

/// Adds the arguments that make `python` serve the directory with its stock web server.
fn web_server<'a>(python: &'a mut Command, host: &str, port: u16, directory: &std::path::Path) -> &'a mut Command {
    python.args(["-m", "http.server", "--bind", host, &port.to_string(), "--directory"]).arg(directory)
}
