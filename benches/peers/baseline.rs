//! This build beside another zoocar binary, which `ZOOCAR_BASELINE` names.
//!
//! The two take turns in every round, and swap places from one round to the next, so that a drift in the machine's
//! speed falls on both alike.

use std::path::{Path, PathBuf};

use tokio::time::sleep;

use crate::eureka;
use crate::load::{Load, pin_to_server_core};
use crate::local_costs::{Meter, idle_targets, on_default_checks};
use crate::scale::cold_load;
use crate::seed;
use crate::support::{Agent, Value, Zookeeper, agent, json, secs};
use crate::table::{megabytes, millis, percentile, rate, row, table, times};

const DEFAULT_ROUNDS: usize = 7;
const SECONDS_PER_TURN: u32 = 2;
const COLUMNS: [&str; 5] = ["Measure", "This build", "Baseline", "Ratio", "Range of the rounds' ratios"];

/// A value for this build, and then one for the baseline.
type Pair<T> = [T; 2];

/// The load to put on an agent, with its name.
type Lookup = (&'static str, fn(&Agent) -> Load);

/// The Eureka fetches come last, because they make an agent load every service.
const LOOKUPS: [Lookup; 9] = [
    ("HTTP, 10 instances", |agent| Load::http(agent.http.url("/v1/services/s10"))),
    ("HTTP, 1,000 instances", |agent| Load::http(agent.http.url("/v1/services/s1000"))),
    ("HTTP, by tag among 10", |agent| Load::http(agent.http.url("/v1/services/s10?tag=odd"))),
    ("HTTP, a pick among 10", |agent| Load::http(agent.http.url("/v1/services/s10/pick"))),
    ("DNS A, 10 instances", |agent| Load::dns(agent.dns.address, "s10.service.zk.internal A")),
    ("DNS SRV, 10 instances", |agent| Load::dns(agent.dns.address, "s10.service.zk.internal SRV")),
    ("Eureka, full fetch of 1,010", |agent| eureka::fetch(&agent.http, "/eureka/apps/")),
    ("Eureka, delta", |agent| eureka::fetch(&agent.http, "/eureka/apps/delta")),
    ("Eureka, one application of 10", |agent| eureka::fetch(&agent.http, "/eureka/apps/S10")),
];

pub async fn run() {
    let baseline = std::env::var_os("ZOOCAR_BASELINE").expect("ZOOCAR_BASELINE names the other binary");
    let binaries = [agent::binary(), std::fs::canonicalize(baseline).expect("the baseline exists")];
    let rounds = match std::env::var("BASELINE_ROUNDS") {
        Ok(text) => text.parse().expect("BASELINE_ROUNDS is a number"),
        Err(_) => DEFAULT_ROUNDS,
    };
    assert!(rounds > 0, "BASELINE_ROUNDS must be at least 1");
    lookups(&binaries, rounds).await;
    loading(&binaries, rounds).await;
    idling(&binaries, rounds).await;
}

async fn lookups(binaries: &Pair<PathBuf>, rounds: usize) {
    let (zk, _nodes) = seed::sized(&[10, 1000]).await;
    let agents = [start(&zk, &binaries[0]).await, start(&zk, &binaries[1]).await];
    for agent in &agents {
        pin_to_server_core(agent.process().pid()).await;
        agent.counts("s10", 10).await;
        agent.counts("s1000", 1000).await;
    }

    table("Lookups per CPU-second beside the baseline: a ratio over 1 is better", &COLUMNS);
    for (name, load_for) in LOOKUPS {
        for agent in &agents {
            if name.starts_with("Eureka") {
                eureka::wait_for_registry(&agent.http, 1010).await;
            }
            load_for(agent).apply(1).await;
        }
        let measure = async |agent: &Agent| load_for(agent).rate(agent.process().pid(), SECONDS_PER_TURN).await;
        let rates = take_turns(&agents, rounds, measure).await;
        report(name, &rates, rate);
    }

    table("Cold load and private memory beside the baseline: a ratio under 1 is better", &COLUMNS);
    let memory = agents.each_ref().map(|agent| agent.process().private_memory() as f64);
    report("Private memory after those lookups", &[memory], bytes);
}

/// Adds its rows to the table that [`lookups`] began.
async fn loading(binaries: &Pair<PathBuf>, rounds: usize) {
    let sizes = [10, 10_000];
    let (zk, _nodes) = seed::sized(&sizes).await;
    for size in sizes {
        let service = format!("s{size}");
        let measure = async |binary: &PathBuf| load_afresh(&zk, binary, &service).await;
        // The first round only warms up ZooKeeper.
        take_turns(binaries, 1, &measure).await;
        let samples = take_turns(binaries, rounds, &measure).await;
        let seconds: Vec<_> = samples.iter().map(|pair| pair.map(|sample| sample.seconds)).collect();
        let memory: Vec<_> = samples.iter().map(|pair| pair.map(|sample| sample.private_memory as f64)).collect();
        report(&format!("Cold load, {size} instances"), &seconds, millis);
        report(&format!("Private memory, {size} instances"), &memory, bytes);
    }
}

/// The two run at the same time, since they hardly use the machine.
async fn idling(binaries: &Pair<PathBuf>, rounds: usize) {
    let servers = [Zookeeper::start().await, Zookeeper::start().await];
    let targets = idle_targets(10).await;
    let config = on_default_checks(&targets);
    let agents = [
        start_with(&servers[0], &binaries[0], config.clone()).await,
        start_with(&servers[1], &binaries[1], config).await,
    ];
    sleep(secs(5)).await;
    let mut samples = Vec::new();
    for _ in 0..rounds {
        let meters = agents.each_ref().map(Meter::start);
        sleep(secs(30)).await;
        samples.push(meters.map(|meter| meter.read().cores()));
    }
    report("Idle CPU, 10 local services", &samples, |cores| format!("{:.2}% of a core", cores * 100.0));
}

#[derive(Clone, Copy)]
struct Loaded {
    seconds: f64,
    private_memory: u64,
}

/// Times a new agent's first lookup, and reads its memory after a second of further lookups.
async fn load_afresh(zk: &Zookeeper, binary: &Path, service: &str) -> Loaded {
    let agent = start(zk, binary).await;
    let seconds = cold_load(&agent, service);
    Load::http(agent.http.url(&format!("/v1/services/{service}"))).apply(1).await;
    Loaded { seconds, private_memory: agent.process().private_memory() }
}

async fn start(zk: &Zookeeper, binary: &Path) -> Agent {
    start_with(zk, binary, json!({})).await
}

async fn start_with(zk: &Zookeeper, binary: &Path, config: Value) -> Agent {
    let mut agent = Agent::new(zk, config);
    agent.binary = binary.to_owned();
    agent.launch().await;
    agent.connected().await;
    agent.ready().await;
    agent
}

async fn take_turns<T, S>(subjects: &Pair<T>, rounds: usize, measure: impl AsyncFn(&T) -> S) -> Vec<Pair<S>> {
    let [this_build, baseline] = subjects;
    let mut samples = Vec::new();
    for round in 0..rounds {
        if round % 2 == 0 {
            let ours = measure(this_build).await;
            let theirs = measure(baseline).await;
            samples.push([ours, theirs]);
        } else {
            let theirs = measure(baseline).await;
            let ours = measure(this_build).await;
            samples.push([ours, theirs]);
        }
    }
    samples
}

/// Prints each side's median, and the median and range of the ratios within a round.
fn report(name: &str, samples: &[Pair<f64>], show: fn(f64) -> String) {
    let ours: Vec<_> = samples.iter().map(|[ours, _]| *ours).collect();
    let theirs: Vec<_> = samples.iter().map(|[_, theirs]| *theirs).collect();
    let ratios: Vec<_> = samples.iter().map(|[ours, theirs]| ours / theirs).collect();
    let [least, median, most] = [0, 50, 100].map(|percent| times(percentile(&ratios, percent)));
    row(&[&name, &show(percentile(&ours, 50)), &show(percentile(&theirs, 50)), &median, &format!("{least} to {most}")]);
}

fn bytes(count: f64) -> String {
    megabytes(count as u64)
}
