//! What the fleet view costs on the agents of the section `fleet`, and how soon it shows a change.

use std::time::Instant;

use tokio::time::sleep;

use crate::fleet::{Fleet, SERVICES};
use crate::scale::until;
use crate::support::{Agent, Nodes, Value, json, ms};
use crate::table::{millis, percentile, row, table};
use crate::usage::{memory, traffic};

const PAGES: &str = "/zoocar/agents";

/// Waits until each agent has its one node, and no other.
pub async fn published(fleet: &Fleet) {
    let nodes = fleet.ensemble.client().await;
    until(Instant::now(), async || nodes.children(PAGES).await.len() == fleet.agents.len()).await;
}

pub async fn run(fleet: &Fleet) {
    published(fleet).await;
    let nodes = fleet.ensemble.client().await;
    let count = fleet.agents.len();
    table(&format!("The fleet view of {count} agents"), &["Measure", "Value"]);
    row(&[&"In ZooKeeper, all healthy", &stored(&nodes).await]);

    let asked = &fleet.agents[count - 1];
    let watches = fleet.figure("zk_watch_count").await;
    row(&[&"Watches of all agents, none of them asked", &watches]);
    row(&[&"Memory of one agent before it is asked", &memory(asked.process())]);
    first_view(fleet, asked, "one service", "/v1/fleet?service=s0").await;
    first_view(fleet, asked, "the whole fleet", "/v1/fleet").await;
    let added = fleet.figure("zk_watch_count").await - watches;
    row(&[&"Watches added by asking, with those of the services that it loads", &added]);
    row(&[&"Memory of that agent afterwards", &memory(asked.process())]);

    let mut delays = Vec::new();
    let owners = Vec::from_iter(fleet.agents.iter().enumerate().step_by(SERVICES));
    for (n, owner) in &owners {
        let id = format!("host-{n}");
        let began = Instant::now();
        owner.control.put(&format!("/v1/local/{id}/drain"), json!({"reason": "kernel update"})).await.expect(200);
        let is_drained = |row: &Value| row["id"] == id && row["state"] == "drained";
        while !asked.http.json("/v1/fleet?service=s0").await["instances"].as_array().unwrap().iter().any(is_drained) {
            sleep(ms(1)).await;
        }
        delays.push(began.elapsed().as_secs_f64());
    }
    let took = format!("median {}, worst {}", millis(percentile(&delays, 50)), millis(percentile(&delays, 100)));
    row(&[&format!("From a drain to the view, {} times", owners.len()), &took]);
    row(&[&format!("In ZooKeeper, {} drained", owners.len()), &stored(&nodes).await]);
    for (n, owner) in &owners {
        owner.control.delete(&format!("/v1/local/host-{n}/drain")).await.expect(200);
    }
}

async fn stored(nodes: &Nodes) -> String {
    let names = nodes.children(PAGES).await;
    let mut bytes = 0;
    for name in &names {
        bytes += name.len() + nodes.node(&format!("{PAGES}/{name}")).await.map_or(0, |node| node.data.len());
    }
    format!("{} nodes, {bytes} bytes of names and data", names.len())
}

async fn first_view(fleet: &Fleet, asked: &Agent, subject: &str, path: &str) {
    let ports = fleet.ensemble.servers.each_ref().map(|server| server.address.port());
    let before = traffic(asked.process().pid(), &ports).await;
    let began = Instant::now();
    let view = asked.http.json(path).await;
    let took = millis(began.elapsed().as_secs_f64());
    assert_eq!(view["warnings"], json!([]));
    let bytes = traffic(asked.process().pid(), &ports).await - before;
    let instances = view["instances"].as_array().unwrap().len();
    row(&[&format!("The first view of {subject}"), &format!("{took} and {bytes} bytes for {instances} instances")]);
}
