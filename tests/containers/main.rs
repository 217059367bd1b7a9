//! Services from containers: against real Podman, and against a mock engine for the faults that a real one cannot give.

#[path = "../support/mod.rs"]
pub mod support;

mod labels;
mod mock;
mod outages;
mod podman;
mod real;
mod replies;

use support::*;

/// Waits until the local service has a problem that contains this text, and is out of ZooKeeper.
async fn is_out(agent: &Agent, id: &str, problem: &str) {
    eventually(format!("{id} is out, with {problem:?}"), async || {
        let service = agent.local(id).await;
        let is_out = service["registration"]["state"] == "absent" && service["problems"].to_string().contains(problem);
        assert!(!service["problems"].to_string().contains("withdrawn"), "{service}");
        if is_out { Ok(()) } else { Err(service) }
    })
    .await;
}

/// Waits until the agent has no local service with this id.
async fn forgets(agent: &Agent, id: &str) {
    eventually_eq(Value::Null, async || agent.local(id).await).await;
}

/// Waits for a fault of a source whose error contains this text.
async fn fault(agent: &Agent, error: &str) -> Value {
    eventually(format!("a fault with {error:?}"), async || {
        let faults = agent.faults("source").await;
        faults.iter().find(|fault| fault["error"].as_str().unwrap().contains(error)).cloned().ok_or(faults)
    })
    .await
}

/// The `address:port` of a service's one instance, once it has one.
async fn endpoint(agent: &Agent, service: &str) -> String {
    agent.counts(service, 1).await;
    let instance = agent.lookup(service).await["instances"][0].take();
    format!("{}:{}", instance["address"].as_str().unwrap(), instance["port"])
}
