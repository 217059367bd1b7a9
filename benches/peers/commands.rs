//! How long each command takes, from its start to its exit, beside small and large fleets.

use std::process::{Command, Stdio};
use std::time::Instant;

use crate::support::{Agent, Target, Value, Zookeeper, json, zoocar};
use crate::table::{millis, percentile, row, table};
use crate::{names, seed};

const RUNS: usize = 7;
const FLEETS: [Fleet; 3] = [
    Fleet { instances: 10, services: 10, local_services: 10 },
    Fleet { instances: 5000, services: 500, local_services: 100 },
    Fleet { instances: 50_000, services: 5000, local_services: 1000 },
];

struct Fleet {
    /// Those of the service `large`.
    instances: u32,
    /// The others, which have one instance each.
    services: u32,
    local_services: u32,
}

/// The commands of one row run one after the other, and so leave the agent as they found it.
const ROWS: &[&[&str]] = &[
    &["--version"],
    &["pick large"],
    &["lookup large"],
    &["lookup large --json"],
    &["services --quiet"],
    &["services"],
    &["status"],
    &["status large"],
    &["fleet large"],
    &["events"],
    &["drain local-0", "resume local-0"],
    &["exec --name job -- true"],
    &["reload"],
];

pub async fn run() {
    let mut columns = Vec::new();
    for fleet in &FLEETS {
        columns.push(measure(fleet).await);
    }
    table("Commands", &["Command", "Small", "Medium", "Large"]);
    let labels = ROWS.iter().map(|commands| commands.join(", ")).chain(["validate", "inspect"].map(String::from));
    for (number, label) in labels.enumerate() {
        let [small, medium, large] = [0, 1, 2].map(|fleet| millis(columns[fleet][number]));
        row(&[&label, &small, &medium, &large]);
    }
}

/// Gives the seconds of each row, and then those of `zoocar validate` and `zoocar inspect`.
async fn measure(fleet: &Fleet) -> Vec<f64> {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    names::fill(&nodes, fleet.services).await;
    seed::service(&nodes, "large", fleet.instances).await;
    let target = Target::start().await;
    let local = |n: u32| json!({ "name": format!("local-{n}"), "port": target.port() });
    let services: Value = (0..fleet.local_services).map(local).collect();
    let agent = Agent::start(&zk, json!({ "services": services })).await;
    agent.counts(&format!("local-{}", fleet.local_services - 1), 1).await;

    let mut seconds = Vec::new();
    for commands in ROWS {
        let client = |line: &&str| agent.client(&Vec::from_iter(line.split(' ')));
        seconds.push(median_seconds(commands.iter().map(client).collect()).await);
    }
    let config = agent.config_path();
    seconds.push(median_seconds(vec![zoocar(&["validate", "--config", config.to_str().unwrap()])]).await);
    seconds.push(median_seconds(vec![zoocar(&["inspect", &zk.to_string()])]).await);
    seconds
}

/// It waits on another thread, so that the target goes on answering checks.
async fn median_seconds(mut commands: Vec<Command>) -> f64 {
    let time_runs = move || {
        let mut samples = Vec::new();
        for _ in 0..RUNS {
            let began = Instant::now();
            for command in &mut commands {
                let output = command.stdout(Stdio::null()).output().unwrap();
                assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
            }
            samples.push(began.elapsed().as_secs_f64());
        }
        percentile(&samples, 50)
    };
    blocking::unblock(time_runs).await
}
