//! Each layout against the frameworks and tools whose fleets use it.

#[path = "../support/mod.rs"]
pub mod support;

mod bounds;
mod curator;
mod dubbo;
mod dubbo_comparison;
mod dubbo_fleets;
mod dubbo_nodes;
mod dubbo_revisions;
mod every_layout;
mod examples;
mod extras;
mod inspect;
mod names;
mod neighbours;
mod prometheus;
mod spring;
mod writers;

use support::*;

/// The answers that a peer gets from `times` calls, sorted, or its error.
async fn answers(peer: &mut Peer, name: &str, times: u32) -> Vec<String> {
    let reply = peer.try_call(&json!({"op": "call", "name": name, "times": times})).await;
    reply["answers"].as_object().map_or_else(|| vec![reply.to_string()], |answers| answers.keys().cloned().collect())
}

/// `base` with the keys of `more` added or replaced.
fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// Waits until a lookup has exactly one instance, and that has these fields.
#[track_caller]
fn lists_one(agent: &Agent, lookup: &str, fields: Value) -> impl Future<Output = Value> {
    eventually(format!("{lookup} lists one with {fields}"), async move || {
        let instances = agent.lookup(lookup).await["instances"].take();
        match instances.as_array().unwrap().as_slice() {
            [only] if with(only.clone(), fields.clone()) == *only => Ok(only.clone()),
            _ => Err(instances.to_string()),
        }
    })
}

fn loopback(port: impl std::fmt::Display) -> String {
    format!("127.0.0.1:{port}")
}

/// A Dubbo URL as a node's name.
fn escaped(url: &str) -> String {
    form_urlencoded::byte_serialize(url.as_bytes()).collect()
}
