//! What the fleet view costs on the agents of the section `fleet`, and how soon it shows a change, and what a remote
//! command takes.

use std::time::Instant;

use tokio::time::sleep;

use crate::fleet::{Fleet, SERVICES};
use crate::scale::until;
use crate::support::{Agent, Nodes, PATIENCE, Value, json, ms};
use crate::table::{millis, percentile, row, table};
use crate::usage::memory;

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

    follow_drains(fleet, asked, &nodes).await;
    send_commands(fleet, asked).await;
}

/// Drains each instance of `s0` on its own host, while `asked` follows the whole view.
async fn follow_drains(fleet: &Fleet, asked: &Agent, nodes: &Nodes) {
    let owners = Vec::from_iter(fleet.agents.iter().enumerate().step_by(SERVICES));
    // This agent watches `s0` as `asked` does, but reads no view.
    let unasked = &fleet.agents[1];
    let asked_before = fleet.traffic_of(asked).await;
    let unasked_before = fleet.traffic_of(unasked).await;
    let mut delays = Vec::new();
    for (n, owner) in &owners {
        let id = format!("host-{n}");
        let began = Instant::now();
        owner.control.put(&format!("/v1/local/{id}/drain"), json!({"reason": "kernel update"})).await.expect(200);
        let is_drained = |row: &Value| row["id"] == id && row["state"] == "drained";
        while !asked.http.json("/v1/fleet?service=s0").await["instances"].as_array().unwrap().iter().any(is_drained) {
            assert!(began.elapsed() < PATIENCE, "the view does not show the drain of {id}");
            sleep(ms(1)).await;
        }
        delays.push(began.elapsed().as_secs_f64());
    }
    let count = owners.len() as u64;
    let asked_bytes = (fleet.traffic_of(asked).await - asked_before) / count;
    let unasked_bytes = (fleet.traffic_of(unasked).await - unasked_before) / count;
    row(&[&format!("From a drain to the view, {count} times"), &spread(&delays)]);
    row(&[&"Bytes for each drain", &format!("{asked_bytes} with the view loaded, {unasked_bytes} without")]);
    row(&[&format!("In ZooKeeper, {count} drained"), &stored(nodes).await]);
    for (n, owner) in &owners {
        owner.control.delete(&format!("/v1/local/host-{n}/drain")).await.expect(200);
    }
    published(fleet).await;
}

/// Every agent that has opted in hears of every command, so all of them opt in first.
async fn send_commands(fleet: &Fleet, sender: &Agent) {
    let watches = fleet.figure("zk_watch_count").await;
    for (n, agent) in fleet.agents.iter().enumerate() {
        let mut settings = fleet.settings(n);
        settings["fleet"] = json!({ "commands": "open" });
        agent.reload(settings).await;
    }
    until(Instant::now(), async || {
        let view = sender.http.json("/v1/fleet").await;
        let obedient = view["agents"].as_array().unwrap().iter().filter(|agent| agent["commands"] == true);
        obedient.count() == fleet.agents.len()
    })
    .await;

    // No agent watches this service but the sender, so the others' traffic is that of the commands, and their pings.
    let owners = Vec::from_iter((SERVICES - 2..fleet.agents.len()).step_by(SERVICES));
    let bystander = &fleet.agents[1];
    let before = fleet.traffic_of(bystander).await;
    let mut times = Vec::new();
    for n in &owners {
        let began = Instant::now();
        sender.control.put(&format!("/v1/fleet/host-{n}/drain"), json!({})).await.expect(200);
        times.push(began.elapsed().as_secs_f64());
    }
    let bytes = (fleet.traffic_of(bystander).await - before) / owners.len() as u64;
    let added = fleet.figure("zk_watch_count").await as i64 - watches as i64;
    row(&[&"Watches added once every agent obeys commands", &added]);
    row(&[&format!("A remote drain, {} times", owners.len()), &spread(&times)]);
    row(&[&"Bytes for each command, on another agent that obeys commands", &bytes]);
}

fn spread(seconds: &[f64]) -> String {
    format!("median {}, worst {}", millis(percentile(seconds, 50)), millis(percentile(seconds, 100)))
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
    let before = fleet.traffic_of(asked).await;
    let began = Instant::now();
    let view = asked.http.json(path).await;
    let took = millis(began.elapsed().as_secs_f64());
    assert_eq!(view["warnings"], json!([]));
    let bytes = fleet.traffic_of(asked).await - before;
    let instances = view["instances"].as_array().unwrap().len();
    row(&[&format!("The first view of {subject}"), &format!("{took} and {bytes} bytes for {instances} instances")]);
}
