//! 200 agents on a three-server ensemble. Each provides one of 10 services, and watches the first five.

use std::time::Instant;

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::changes::{Wire, traffic, wall_seconds};
use crate::load::cpu_seconds;
use crate::scale::until;
use crate::seed;
use crate::support::{Agent, Ensemble, Target, Value, json, secs};
use crate::table::{megabytes, millis, percentile, row, table};

const AGENTS: usize = 200;
const SERVICES: usize = 10;
const WATCHED: usize = 5;

struct Fleet {
    ensemble: Ensemble,
    agents: Vec<Agent>,
}

/// What the ensemble has done so far: requests and CPU-seconds in all, and one agent's bytes.
#[derive(Default)]
struct Work(u64, f64, u64);

impl Fleet {
    async fn figure(&self, name: &str) -> u64 {
        join_all(self.ensemble.servers.iter().map(|server| server.figure(name))).await.iter().sum()
    }

    async fn work(&self) -> Work {
        let servers = &self.ensemble.servers;
        let bytes =
            traffic(self.agents[AGENTS - 1].process().pid(), &servers.each_ref().map(|server| server.address.port()))
                .await;
        Work(
            self.figure("zk_packets_received").await,
            servers.iter().map(|server| cpu_seconds(server.process().pid())).sum(),
            bytes,
        )
    }

    async fn report(&self, event: &str, took: String, before: Work) {
        let after = self.work().await;
        let requests = format!("{:.1}", (after.0 - before.0) as f64 / AGENTS as f64);
        row(&[&event, &took, &requests, &(after.2 - before.2), &format!("{:.2} s", after.1 - before.1)]);
    }

    /// Seconds from `began` until every agent is registered and shows every watched service whole and fresh.
    async fn settled(&self, began: Instant) -> f64 {
        for agent in &self.agents {
            until(began, async || {
                let status = agent.status().await;
                let cache = &status["cache"];
                cache["stale"] == 0
                    && cache["instances"] == WATCHED * AGENTS / SERVICES
                    && status["services"][0]["registration"]["state"] == "registered"
            })
            .await;
        }
        began.elapsed().as_secs_f64()
    }
}

pub async fn run() {
    let (ensemble, target) = (Ensemble::start().await, Target::start().await);
    let watch: Value = (0..WATCHED).map(|n| format!("s{n}")).collect();
    let mut fleet = Fleet { ensemble, agents: Vec::new() };
    for n in 0..AGENTS {
        let service = json!({ "name": format!("s{}", n % SERVICES), "id": format!("host-{n}"), "port": target.port() });
        let mut agent = Agent::new(&fleet.ensemble, json!({ "services": [service], "watch": watch }));
        agent.launch().await;
        fleet.agents.push(agent);
    }
    fleet.settled(Instant::now()).await;
    table("A fleet of 200 agents", &["Event", "Time", "Requests per agent", "Bytes per agent", "Ensemble CPU"]);

    let before = fleet.work().await;
    sleep(secs(30)).await;
    fleet.report("Nothing", "30 s".into(), before).await;

    let (nodes, mut spreads, before) = (fleet.ensemble.client().await, Vec::new(), fleet.work().await);
    let mut wires: Vec<_> = fleet.agents.iter().map(|agent| Wire::connect(agent.http_address)).collect();
    for change in 0..50 {
        wires.iter_mut().for_each(|wire| wire.long_poll("s0"));
        let ((path, data), began) = (seed::instance("s0", 0), wall_seconds());
        if change % 2 == 0 {
            nodes.put(&path, data).await
        } else {
            nodes.delete(&path, None).await.unwrap()
        }
        wires.iter_mut().for_each(|wire| _ = wire.reply());
        spreads.push(wall_seconds() - began);
    }
    fleet
        .report(
            "50 changes, each until the last agent has it",
            format!("median {}, worst {}", millis(percentile(&spreads, 50)), millis(percentile(&spreads, 100))),
            before,
        )
        .await;

    let (before, began) = (fleet.work().await, Instant::now());
    for (n, agent) in fleet.agents.iter().enumerate().step_by(SERVICES) {
        let path = format!("/v1/local/host-{n}/drain");
        agent.control.put(&path, json!({})).await.expect(200);
        agent.control.delete(&path).await.expect(200);
    }
    fleet.report("Draining and resuming 20 instances in turn", millis(fleet.settled(began).await), before).await;

    fleet.ensemble.stop();
    sleep(secs(30)).await;
    fleet.ensemble.restart().await;
    fleet
        .report(
            "Recovery after 30 s with every server down",
            millis(fleet.settled(Instant::now()).await),
            Work::default(),
        )
        .await;

    let memory = fleet.agents.iter().map(|agent| agent.process().rss()).max().unwrap();
    println!(
        "\nWatches per agent: {:.1}. Largest agent: {}.",
        fleet.figure("zk_watch_count").await as f64 / AGENTS as f64,
        megabytes(memory)
    );
}
