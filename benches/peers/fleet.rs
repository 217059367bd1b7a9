//! 200 agents on a three-server ensemble. Each provides one of 10 services, and watches the first five.
//!
//! `FLEET_AGENTS` gives another count, which must be a multiple of 10.

use std::time::Instant;

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::scale::until;
use crate::support::{Agent, Ensemble, Target, Value, json, secs};
use crate::table::{millis, percentile, row, table};
use crate::usage::{cpu_seconds, memory, traffic};
use crate::wire::{Wire, wall_seconds};
use crate::{fleet_view, seed};

pub const SERVICES: usize = 10;
const WATCHED: usize = 5;

pub struct Fleet {
    pub ensemble: Ensemble,
    pub agents: Vec<Agent>,
    target: Target,
}

/// What the ensemble has done so far.
#[derive(Default)]
struct Work {
    requests: u64,
    cpu_seconds: f64,
    bytes_of_one_agent: u64,
}

impl Fleet {
    pub fn settings(&self, n: usize) -> Value {
        let name = format!("s{}", n % SERVICES);
        let service = json!({ "name": name, "id": format!("host-{n}"), "port": self.target.port() });
        let watch: Value = (0..WATCHED).map(|n| format!("s{n}")).collect();
        json!({ "services": [service], "watch": watch })
    }

    /// The bytes so far on an agent's connection to ZooKeeper, both ways.
    pub async fn traffic_of(&self, agent: &Agent) -> u64 {
        let ports = self.ensemble.servers.each_ref().map(|server| server.address.port());
        traffic(agent.process().pid(), &ports).await
    }

    pub async fn figure(&self, name: &str) -> u64 {
        join_all(self.ensemble.servers.iter().map(|server| server.figure(name))).await.iter().sum()
    }

    async fn work(&self) -> Work {
        let servers = &self.ensemble.servers;
        let bytes_of_one_agent = self.traffic_of(&self.agents[self.agents.len() - 1]).await;
        let requests = self.figure("zk_packets_received").await;
        let cpu_seconds = servers.iter().map(|server| cpu_seconds(server.process().pid())).sum();
        Work { requests, cpu_seconds, bytes_of_one_agent }
    }

    async fn report(&self, event: &str, took: String, before: Work) {
        let after = self.work().await;
        let requests = (after.requests - before.requests) as f64 / self.agents.len() as f64;
        let bytes = after.bytes_of_one_agent - before.bytes_of_one_agent;
        let cpu = after.cpu_seconds - before.cpu_seconds;
        row(&[&event, &took, &format!("{requests:.1}"), &bytes, &format!("{cpu:.2} s")]);
    }

    /// Seconds from `began` until every agent is registered and shows every watched service whole and fresh.
    async fn settled(&self, began: Instant) -> f64 {
        for agent in &self.agents {
            until(began, async || {
                let status = agent.status().await;
                let cache = &status["cache"];
                cache["stale"] == 0
                    && cache["instances"] == WATCHED * self.agents.len() / SERVICES
                    && status["services"][0]["registration"]["state"] == "registered"
            })
            .await;
        }
        began.elapsed().as_secs_f64()
    }
}

pub async fn run() {
    let count = std::env::var("FLEET_AGENTS").map_or(200, |count| count.parse().unwrap());
    let ensemble = Ensemble::start().await;
    let target = Target::start().await;
    let mut fleet = Fleet { ensemble, agents: Vec::new(), target };
    for n in 0..count {
        let mut agent = Agent::new(&fleet.ensemble, fleet.settings(n));
        agent.launch().await;
        fleet.agents.push(agent);
    }
    fleet.settled(Instant::now()).await;
    fleet_view::published(&fleet).await;
    table(
        &format!("A fleet of {count} agents"),
        &["Event", "Time", "Requests per agent", "Bytes per agent", "Ensemble CPU"],
    );

    let before = fleet.work().await;
    sleep(secs(30)).await;
    fleet.report("Nothing", "30 s".into(), before).await;

    spread_changes(&fleet).await;
    drain_and_resume(&fleet).await;

    fleet.ensemble.stop();
    sleep(secs(30)).await;
    fleet.ensemble.restart().await;
    let recovery = fleet.settled(Instant::now()).await;
    // The new servers and connections count from zero.
    fleet.report("Recovery after 30 s with every server down", millis(recovery), Work::default()).await;

    let watches = fleet.figure("zk_watch_count").await as f64 / count as f64;
    let largest = fleet.agents.iter().map(Agent::process).max_by_key(|process| process.private_memory()).unwrap();
    println!("\nWatches per agent: {watches:.1}. Private memory of the largest agent: {}.", memory(largest));

    fleet_view::run(&fleet).await;
}

async fn spread_changes(fleet: &Fleet) {
    let nodes = fleet.ensemble.client().await;
    let before = fleet.work().await;
    let mut wires: Vec<_> = fleet.agents.iter().map(|agent| Wire::connect(agent.http_address)).collect();
    let (path, data) = seed::instance("s0", 0);
    let mut spreads = Vec::new();
    for change in 0..50 {
        for wire in &mut wires {
            wire.long_poll("s0");
        }
        let began = wall_seconds();
        if change % 2 == 0 {
            nodes.put(&path, &data).await;
        } else {
            nodes.delete(&path, None).await.unwrap();
        }
        for wire in &mut wires {
            wire.reply();
        }
        spreads.push(wall_seconds() - began);
    }
    let took = format!("median {}, worst {}", millis(percentile(&spreads, 50)), millis(percentile(&spreads, 100)));
    fleet.report("50 changes, each until the last agent has it", took, before).await;
}

async fn drain_and_resume(fleet: &Fleet) {
    let before = fleet.work().await;
    let began = Instant::now();
    for (n, agent) in fleet.agents.iter().enumerate().step_by(SERVICES) {
        let path = format!("/v1/local/host-{n}/drain");
        agent.control.put(&path, json!({})).await.expect(200);
        agent.control.delete(&path).await.expect(200);
    }
    let took = fleet.settled(began).await;
    let event = format!("Draining and resuming {} instances in turn", fleet.agents.len() / SERVICES);
    fleet.report(&event, millis(took), before).await;
}
