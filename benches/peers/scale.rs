//! Time and memory as the cache and the config grow.

use std::time::Instant;

use tokio::time::sleep;

use crate::changes::Wire;
use crate::load::{Load, cpu_seconds, word_after};
use crate::seed;
use crate::support::{Agent, Peer, Process, Signal, Target, Value, Zookeeper, json, ms, secs};
use crate::table::{megabytes, millis, percentile, row, table, times};

/// Seconds from `began` until `done`, looked at every millisecond.
pub async fn until(began: Instant, mut done: impl AsyncFnMut() -> bool) -> f64 {
    while !done().await {
        assert!(began.elapsed() < secs(120), "it never happened");
        sleep(ms(1)).await;
    }
    began.elapsed().as_secs_f64()
}

fn fetch(agent: &Agent, service: &str) {
    let mut wire = Wire::connect(agent.http_address);
    wire.ask(&format!("/v1/services/{service}"));
    wire.reply();
}

/// The rest is code, which the kernel shares between processes and can evict.
fn memory(process: &Process) -> String {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let kibibytes: u64 = word_after(&status, "RssAnon:").parse().unwrap();
    format!("{} ({} private)", megabytes(process.rss()), megabytes(kibibytes * 1024))
}

pub async fn cache() {
    let sizes = [100, 10_000, 100_000];
    let (zk, nodes) = seed::sized(&sizes).await;
    let columns = [
        "Instances",
        "Cold load",
        "Curator's",
        "Ratio",
        "Memory after load",
        "Curator's JVM",
        "Start from disk",
        "Change to template",
    ];
    table("One service's size", &columns);
    for size in sizes {
        let service = format!("s{size}");
        let (mut ours, mut theirs, mut agent) = (Vec::new(), Vec::new(), None);
        // Java's client cannot list 100,000 names: the reply is over its limit of a megabyte.
        let mut curator = if size <= 10_000 { Some(Peer::curator(&zk).await) } else { None };
        for _ in 0..7 {
            let fresh = agent.insert(Agent::start(&zk, json!({})).await);
            let began = Instant::now();
            fetch(fresh, &service);
            ours.push(began.elapsed().as_secs_f64());
            if let Some(curator) = &mut curator {
                let loaded = curator.call(json!({ "op": "load", "name": service })).await;
                assert_eq!(loaded["count"], size);
                theirs.push(loaded["micros"].as_f64().unwrap() / 1e6);
            }
        }
        let mut agent = agent.unwrap();
        Load::http(agent.http.url(&format!("/v1/services/{service}"))).apply(2).await;
        Load::dns(agent.dns.address, format!("{service}.service.zk.internal A")).apply(2).await;
        let (ours, held) = (percentile(&ours, 50), memory(agent.process()));
        let [theirs, ratio, jvm] = curator.map_or(["fails"; 3].map(String::from), |curator| {
            let theirs = percentile(&theirs, 50);
            [millis(theirs), times(theirs / ours), megabytes(curator.process.rss())]
        });

        agent.stop(Signal::SIGTERM).await;
        zk.pause();
        let began = Instant::now();
        agent.spawn();
        until(began, async || std::net::TcpStream::connect(agent.http_address).is_ok()).await;
        fetch(&agent, &service);
        let from_disk = began.elapsed().as_secs_f64();
        zk.resume();
        drop(agent);

        let files = tempfile::tempdir().unwrap();
        let (source, output) = (files.path().join("list.j2"), files.path().join("list"));
        std::fs::write(
            &source,
            format!("{{% for backend in backends('{service}') %}}server {{{{ backend.endpoint }}}};\n{{% endfor %}}"),
        )
        .unwrap();
        let _agent = Agent::start(&zk, json!({ "templates": [{ "source": source, "destination": output }] })).await;
        let length = || output.metadata().map_or(0, |file| file.len());
        until(Instant::now(), async || length() > 0).await;
        sleep(secs(2)).await;
        let (before, began, (path, data)) = (length(), Instant::now(), seed::instance(&service, size));
        nodes.put(&path, data).await;
        let rendered = until(began, async || length() > before).await;
        row(&[&size, &millis(ours), &theirs, &ratio, &held, &jvm, &millis(from_disk), &millis(rendered)]);
    }
}

pub async fn local() {
    let (zk, target) = (Zookeeper::start().await, Target::start().await);
    let config = |count: u32| json!({ "services": (0..count).map(|n| json!({ "name": format!("s{n}"), "port": target.port() })).collect::<Value>() });
    table(
        "Local services on default checks",
        &["Services", "Start to all registered", "Reload that adds one", "Idle CPU", "Memory"],
    );
    for (count, idle) in [(10, secs(60)), (1000, secs(10))] {
        let mut agent = Agent::new(&zk, config(count));
        let (nodes, began) = (zk.client().await, Instant::now());
        agent.spawn();
        let session_nodes = async || zk.figure("zk_ephemerals_count").await;
        let registered = until(began, async || session_nodes().await == u64::from(count)).await;
        agent.configure(config(count + 1));
        let (path, began) = (format!("/services/s{count}"), Instant::now());
        agent.signal(Signal::SIGHUP);
        let reloaded = until(began, async || !nodes.children(&path).await.is_empty()).await;
        agent.reload(config(count)).await;
        sleep(secs(3)).await;
        let before = cpu_seconds(agent.process().pid());
        sleep(idle).await;
        let share = (cpu_seconds(agent.process().pid()) - before) / idle.as_secs_f64();
        row(&[
            &count,
            &millis(registered),
            &millis(reloaded),
            &format!("{:.2}% of a core", share * 100.0),
            &megabytes(agent.process().rss()),
        ]);
        agent.stop(Signal::SIGTERM).await;
    }
}
