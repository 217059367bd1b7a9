//! Time and memory as the cache and the config grow.

use std::time::Instant;

use tokio::time::sleep;

use crate::load::Load;
use crate::seed;
use crate::support::{Agent, Nodes, Peer, Signal, Target, Value, Zookeeper, json, ms, secs};
use crate::table::{millis, percentile, row, table, times};
use crate::usage::{cpu_seconds, memory};
use crate::wire::Wire;

const COLD_LOADS: usize = 7;

/// Polls `done` every millisecond, and returns the seconds from `began` until it held.
pub async fn until(began: Instant, mut done: impl AsyncFnMut() -> bool) -> f64 {
    while !done().await {
        assert!(began.elapsed() < secs(120), "it never happened");
        sleep(ms(1)).await;
    }
    began.elapsed().as_secs_f64()
}

/// The seconds that a lookup takes. The agent must not have been asked for the service before.
pub fn cold_load(agent: &Agent, service: &str) -> f64 {
    let began = Instant::now();
    let mut wire = Wire::connect(agent.http_address);
    wire.ask(&format!("/v1/services/{service}"));
    wire.reply();
    began.elapsed().as_secs_f64()
}

pub async fn cache() {
    let sizes = [100, 10_000, 100_000];
    let (zk, nodes) = seed::sized(&sizes).await;
    let columns = [
        "Instances",
        "Cold load",
        "Curator's",
        "Ratio",
        "Private memory after load",
        "Curator's JVM",
        "Start from disk",
        "Change to template",
    ];
    table("One service's size", &columns);
    for size in sizes {
        let service = format!("s{size}");
        // Java's client cannot list 100,000 names: the reply is over its limit of a megabyte.
        let mut curator = if size <= 10_000 { Some(Peer::curator(&zk).await) } else { None };
        let mut our_loads = Vec::new();
        let mut curator_loads = Vec::new();
        let agent = loop {
            let agent = Agent::start(&zk, json!({})).await;
            let seconds = cold_load(&agent, &service);
            our_loads.push(seconds);
            if let Some(curator) = &mut curator {
                let loaded = curator.call(json!({ "op": "load", "name": service })).await;
                assert_eq!(loaded["count"], size);
                curator_loads.push(loaded["micros"].as_f64().unwrap() / 1e6);
            }
            if our_loads.len() == COLD_LOADS {
                break agent;
            }
        };
        Load::http(agent.http.url(&format!("/v1/services/{service}"))).apply(2).await;
        Load::dns(agent.dns.address, format!("{service}.service.zk.internal A")).apply(2).await;
        let ours = percentile(&our_loads, 50);
        let our_memory = memory(agent.process());
        let [theirs, ratio, their_memory] = match curator {
            Some(curator) => {
                let theirs = percentile(&curator_loads, 50);
                [millis(theirs), times(theirs / ours), memory(&curator.process)]
            }
            None => ["fails"; 3].map(String::from),
        };

        let from_disk = start_from_disk(&zk, agent, &service).await;
        let rendered = change_to_template(&zk, &nodes, &service, size).await;
        row(&[
            &size,
            &millis(ours),
            &theirs,
            &ratio,
            &our_memory,
            &their_memory,
            &millis(from_disk),
            &millis(rendered),
        ]);
    }
}

/// The seconds from a restart to the first answer, while ZooKeeper is frozen.
async fn start_from_disk(zk: &Zookeeper, mut agent: Agent, service: &str) -> f64 {
    agent.stop(Signal::SIGTERM).await;
    zk.pause();
    let began = Instant::now();
    agent.spawn();
    until(began, async || std::net::TcpStream::connect(agent.http_address).is_ok()).await;
    cold_load(&agent, service);
    let seconds = began.elapsed().as_secs_f64();
    zk.resume();
    seconds
}

/// The seconds from a new instance to a rendered file that lists it.
async fn change_to_template(zk: &Zookeeper, nodes: &Nodes, service: &str, size: u32) -> f64 {
    let files = tempfile::tempdir().unwrap();
    let source = files.path().join("list.j2");
    let output = files.path().join("list");
    let template =
        format!("{{% for backend in backends('{service}') %}}server {{{{ backend.endpoint }}}};\n{{% endfor %}}");
    std::fs::write(&source, template).unwrap();
    let _agent = Agent::start(zk, json!({ "templates": [{ "source": source, "destination": output }] })).await;
    let length = || output.metadata().map_or(0, |file| file.len());
    until(Instant::now(), async || length() > 0).await;
    sleep(secs(2)).await;

    let length_before = length();
    let (path, data) = seed::instance(service, size);
    let began = Instant::now();
    nodes.put(&path, data).await;
    until(began, async || length() > length_before).await
}

pub async fn local() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let config = |count: u32| {
        let services: Value = (0..count).map(|n| json!({ "name": format!("s{n}"), "port": target.port() })).collect();
        json!({ "services": services })
    };
    table(
        "Local services on default checks",
        &["Services", "Start to all registered", "Reload that adds one", "Idle CPU", "Private memory"],
    );
    for (count, idle) in [(10, secs(60)), (1000, secs(10))] {
        let mut agent = Agent::new(&zk, config(count));
        let nodes = zk.client().await;
        let began = Instant::now();
        agent.spawn();
        // One more node is the agent's own, in the fleet view.
        let registered = until(began, async || zk.figure("zk_ephemerals_count").await > u64::from(count)).await;

        agent.configure(config(count + 1));
        let added = format!("/services/s{count}");
        let began = Instant::now();
        agent.signal(Signal::SIGHUP);
        let reloaded = until(began, async || !nodes.children(&added).await.is_empty()).await;

        agent.reload(config(count)).await;
        sleep(secs(3)).await;
        let cpu_before = cpu_seconds(agent.process().pid());
        sleep(idle).await;
        let share = (cpu_seconds(agent.process().pid()) - cpu_before) / idle.as_secs_f64();
        let idle_cpu = format!("{:.2}% of a core", share * 100.0);
        row(&[&count, &millis(registered), &millis(reloaded), &idle_cpu, &memory(agent.process())]);
        agent.stop(Signal::SIGTERM).await;
    }
}
