//! How fast a change in ZooKeeper reaches callers.

use std::cell::Cell;
use std::time::Instant;

use tokio::time::sleep;

use crate::load::Load;
use crate::seed::{self, PERSISTENT};
use crate::support::{Agent, Nodes, Peer, Zookeeper, eventually_eq, json, ms};
use crate::table::{millis, percentile, rate, row, table};
use crate::usage::{cpu_seconds, memory, traffic};
use crate::wire::{Wire, wall_seconds};

const WARM_UP: u32 = 700;
const SAMPLES: u32 = 300;

/// Creates the node, and returns the time just before.
async fn create(nodes: &Nodes, path: &str, data: &str) -> f64 {
    sleep(ms(2)).await;
    let began = wall_seconds();
    nodes.create(path, data.as_bytes(), &PERSISTENT).await.unwrap();
    began
}

/// The path and data of each node that a measurement creates and deletes.
fn new_instances(service: &str) -> impl Iterator<Item = (String, String)> {
    (0..WARM_UP + SAMPLES).map(move |n| seed::instance(service, 10_000 + n))
}

fn median_and_p99(delays: &[f64]) -> String {
    let samples = &delays[WARM_UP as usize..];
    format!("{}, {}", millis(percentile(samples, 50)), millis(percentile(samples, 99)))
}

pub async fn latency() {
    table(
        "From creating a znode to having the change: median, and p99",
        &["Instances", "Curator's cache", "Long poll", "Event stream", "Event size", "ZooKeeper bytes per change"],
    );
    let (zk, nodes) = seed::sized(&[10, 5000]).await;
    for size in [10, 5000] {
        let service = format!("s{size}");
        let cached = curator_delays(&zk, &nodes, &service).await;

        let agent = Agent::start(&zk, json!({ "watch": [service] })).await;
        let bytes = async || traffic(agent.process().pid(), &[zk.address.port()]).await;
        let bytes_before = bytes().await;
        let polled = long_poll_delays(&agent, &nodes, &service).await;
        let bytes_per_change = (bytes().await - bytes_before) / u64::from(2 * (WARM_UP + SAMPLES));
        let (streamed, event_size) = stream_delays(&agent, &nodes, &service).await;
        row(&[
            &size,
            &median_and_p99(&cached),
            &median_and_p99(&polled),
            &median_and_p99(&streamed),
            &format!("{event_size} B"),
            &bytes_per_change,
        ]);
    }
}

/// The only instance at home comes and goes, while the fallback has many.
pub async fn failover() {
    table(
        "From the write of the only local instance to a long poll's reply: median, and p99",
        &["Instances in the fallback", "Failing over", "Returning"],
    );
    let home = Zookeeper::start().await;
    let nodes = home.client().await;
    let (far, _) = seed::sized(&[10, 5000]).await;
    let config = json!({
        "ensembles": { "far": { "servers": far.to_string() } },
        "registries": [{}, { "name": "far", "ensemble": "far", "priority": 2, "register": false }],
    });
    let agent = Agent::start(&home, config).await;
    for size in [10, 5000] {
        let service = format!("s{size}");
        nodes.put(&format!("/services/{service}"), "").await;
        agent.counts(&service, size).await;
        let mut wire = Wire::connect(agent.http_address);
        let mut failing_over = Vec::new();
        let mut returning = Vec::new();
        for (path, data) in new_instances(&service) {
            wire.long_poll(&service);
            let waiting = wire.reply_in_background();
            let began = create(&nodes, &path, &data).await;
            let reply = waiting.await.unwrap();
            returning.push(reply.at - began);

            wire = reply.wire;
            wire.long_poll(&service);
            let waiting = wire.reply_in_background();
            let began = wall_seconds();
            nodes.delete(&path, None).await.unwrap();
            let reply = waiting.await.unwrap();
            failing_over.push(reply.at - began);
            wire = reply.wire;
        }
        row(&[&size, &median_and_p99(&failing_over), &median_and_p99(&returning)]);
    }
}

async fn curator_delays(zk: &Zookeeper, nodes: &Nodes, service: &str) -> Vec<f64> {
    let mut curator = Peer::curator(zk).await;
    curator.call(json!({ "op": "watch", "name": service })).await;
    let mut delays = Vec::new();
    for (path, data) in new_instances(service) {
        let began = create(nodes, &path, &data).await;
        let change = curator.receive().await;
        delays.push(change["at"].as_f64().unwrap() / 1e6 - began);
        nodes.delete(&path, None).await.unwrap();
        curator.receive().await;
    }
    delays
}

async fn long_poll_delays(agent: &Agent, nodes: &Nodes, service: &str) -> Vec<f64> {
    let mut wire = Wire::connect(agent.http_address);
    let mut delays = Vec::new();
    for (path, data) in new_instances(service) {
        wire.long_poll(service);
        let waiting = wire.reply_in_background();
        let began = create(nodes, &path, &data).await;
        let reply = waiting.await.unwrap();
        delays.push(reply.at - began);

        wire = reply.wire;
        wire.long_poll(service);
        nodes.delete(&path, None).await.unwrap();
        wire.reply();
    }
    delays
}

/// Returns the delays, and the size of the last event in bytes.
async fn stream_delays(agent: &Agent, nodes: &Nodes, service: &str) -> (Vec<f64>, usize) {
    let mut wire = Wire::connect(agent.http_address);
    wire.ask(&format!("/v1/services/{service}/events"));
    wire.event();
    let mut delays = Vec::new();
    let mut event_size = 0;
    for (path, data) in new_instances(service) {
        let waiting = wire.event_in_background();
        let began = create(nodes, &path, &data).await;
        let event = waiting.await.unwrap();
        delays.push(event.at - began);
        event_size = event.bytes;

        wire = event.wire;
        nodes.delete(&path, None).await.unwrap();
        wire.event();
    }
    (delays, event_size)
}

pub async fn busy() {
    let (zk, nodes) = seed::sized(&[10, 1000]).await;
    lookups_during_churn(&zk, &nodes).await;
    many_long_polls(&zk, &nodes).await;
}

async fn lookups_during_churn(zk: &Zookeeper, nodes: &Nodes) {
    let agent = seed::pinned_agent(zk, json!({})).await;
    table("Lookups of a service while it changes", &["Instances", "Changes per second", "Lookups per second", "p99"]);
    for (size, per_second) in [(10, 0), (10, 1000), (1000, 0), (1000, 1000)] {
        let service = format!("s{size}");
        let changes = Cell::new(0);
        let load = Load::http(agent.http.url(&format!("/v1/services/{service}")));
        load.apply(1).await;
        let report = tokio::select! {
            () = seed::churn(nodes, &service, per_second, &changes), if per_second > 0 => unreachable!(),
            report = load.apply(10) => report,
        };
        row(&[&size, &(changes.get() / 10), &rate(report.answers / 10.0), &millis(report.p99())]);
    }
}

async fn many_long_polls(zk: &Zookeeper, nodes: &Nodes) {
    table(
        "5,000 long polls waiting on 10 instances",
        &["Until the last is answered", "Agent CPU", "Private memory while waiting"],
    );
    let agent = seed::pinned_agent(zk, json!({})).await;
    let mut wires: Vec<_> = (0..5000).map(|_| Wire::connect(agent.http_address)).collect();
    for wire in &mut wires {
        wire.long_poll("s10");
    }
    eventually_eq(5000.0, async || agent.metric("zoocar_http_waiting_requests", &[]).await).await;
    let memory_while_waiting = memory(agent.process());

    let (path, data) = seed::instance("s10", 99);
    let cpu_before = cpu_seconds(agent.process().pid());
    let began = Instant::now();
    create(nodes, &path, &data).await;
    for wire in &mut wires {
        wire.reply();
    }
    let seconds = began.elapsed().as_secs_f64();
    let cpu = cpu_seconds(agent.process().pid()) - cpu_before;
    row(&[&millis(seconds), &millis(cpu), &memory_while_waiting]);
}
