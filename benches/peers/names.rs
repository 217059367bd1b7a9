//! What a registry of very many services costs the agent, at two sizes.

use std::time::Instant;

use tokio::time::sleep;

use crate::scale::until;
use crate::seed::{self, PERSISTENT};
use crate::support::{Agent, Nodes, Zookeeper, json, ms, secs};
use crate::table::{millis, row, table};
use crate::usage::{bytes_written, cpu_seconds, memory};

const CHANGES: u32 = 100;

pub async fn run() {
    table(
        "Services of one instance each",
        &["Services", "CPU for a name that comes or goes", "Written for it", "CPU to load all", "Private memory then"],
    );
    for size in [2000, 20_000] {
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        fill(&nodes, size).await;
        let agent = seed::pinned_agent(&zk, json!({})).await;
        let pid = agent.process().pid();
        until(Instant::now(), async || agent.status().await["cache"]["names"] == size).await;
        sleep(secs(2)).await;

        let cpu_before = cpu_seconds(pid);
        let bytes_before = bytes_written(pid);
        come_and_go(&nodes).await;
        let cpu_per_change = (cpu_seconds(pid) - cpu_before) / f64::from(CHANGES);
        let bytes_per_change = (bytes_written(pid) - bytes_before) / u64::from(CHANGES);

        let cpu_before = cpu_seconds(pid);
        load_all(&agent, size).await;
        let loading = cpu_seconds(pid) - cpu_before;
        let written = format!("{} KB", bytes_per_change / 1000);
        row(&[&size, &millis(cpu_per_change), &written, &millis(loading), &memory(agent.process())]);
    }
}

pub async fn fill(nodes: &Nodes, size: u32) {
    nodes.mkdir("/services", &PERSISTENT).await.unwrap();
    let directory_and_instance = |n| {
        let service = format!("team-{}-service-{n}", n % 97);
        [(format!("/services/{service}"), String::new()), seed::instance(&service, n)]
    };
    seed::create(nodes, (0..size).flat_map(directory_and_instance)).await;
}

/// The changes are far enough apart that no two share a listing.
async fn come_and_go(nodes: &Nodes) {
    for number in 0..CHANGES / 2 {
        let path = format!("/services/team-{number}-job");
        nodes.put(&path, "").await;
        sleep(ms(200)).await;
        nodes.remove(&path).await;
        sleep(ms(200)).await;
    }
}

/// It returns once every list is on the disk too.
async fn load_all(agent: &Agent, size: u32) {
    // This route loads every service, and has the shortest reply of those that do.
    until(Instant::now(), async || agent.http.get("/v1/catalog/services").await.status == 200).await;
    let files = || std::fs::read_dir(agent.state_dir().join("cache")).unwrap().count();
    while files() <= size as usize {
        sleep(secs(1)).await;
    }
    sleep(secs(2)).await;
}
