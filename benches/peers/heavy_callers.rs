//! What heavy callers cost the agent, and the small lookups beside them, at two sizes.

#![allow(clippy::disallowed_methods, reason = "the rule on threads is for the agent")]

use std::cell::Cell;
use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, pending};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::{interval, sleep, timeout};

use crate::seed;
use crate::support::{Agent, Nodes, Zookeeper, json, secs};
use crate::table::{megabytes, millis, percentile, row, table};
use crate::usage::{cpu_seconds, thread_cpu_seconds};
use crate::wire::Wire;

const SIZES: [u32; 2] = [1000, 10_000];
const LARGE_SIZES: [u32; 2] = [5000, 50_000];
/// How long small lookups are timed beside each caller.
const MEASURED: Duration = Duration::from_secs(3);
const LOOKUP_SPACING: Duration = Duration::from_millis(2);
/// Callers ask this often, and the large service changes as often.
const BEAT: Duration = Duration::from_millis(100);

const TARGETS: &str = "/v1/prometheus/targets?service=large";
const TEMPLATE: &str = "{% for b in backends('large') %}server {{ b.address }}:{{ b.port }}\n{% endfor %}";

#[derive(Clone, Copy)]
enum Caller {
    Nobody,
    Polling(&'static str),
    FilteredStreams,
    Dashboard,
    Template,
}

const CALLERS: [(&str, Caller); 9] = [
    ("None", Caller::Nobody),
    ("The whole list", Caller::Polling("/v1/services/large")),
    ("Prometheus targets", Caller::Polling(TARGETS)),
    ("Consul's health", Caller::Polling("/v1/health/service/large")),
    ("Eureka, the application", Caller::Polling("/eureka/apps/LARGE")),
    ("Eureka, the registry", Caller::Polling("/eureka/apps/")),
    ("100 filtered streams", Caller::FilteredStreams),
    ("The dashboard", Caller::Dashboard),
    ("A template", Caller::Template),
];

pub async fn run() {
    for size in LARGE_SIZES {
        let (zk, nodes) = registry(size).await;
        beside_callers(&zk, &nodes, size).await;
        slow_readers(&zk, size).await;
    }
    waiting_connections().await;
    eureka_memory().await;
}

async fn registry(size: u32) -> (Zookeeper, Nodes) {
    let (zk, nodes) = seed::sized(&[10]).await;
    seed::service(&nodes, "large", size).await;
    (zk, nodes)
}

/// Starts an agent that has loaded both services and written its cache.
async fn loaded_agent(zk: &Zookeeper, size: u32) -> Agent {
    let agent = Agent::start(zk, json!({})).await;
    agent.counts("s10", 10).await;
    // A pick loads the service without rendering its list.
    let is_loaded = async || agent.http.get("/v1/services/large/pick").await.status == 200;
    crate::support::eventually(format!("{size} instances have loaded"), is_loaded).await;
    sleep(secs(2)).await;
    agent
}

/// Sends a request with the headers of Spring's Eureka client. The reply ends the connection.
async fn ask(address: SocketAddr, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let headers = "Host: localhost\r\nAccept: application/json\r\nAccept-Encoding: gzip\r\nConnection: close";
    stream.write_all(format!("GET {path} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).await.unwrap();
    stream
}

/// Returns once the reply has begun, and leaves the rest unread.
async fn begin(address: SocketAddr, path: &str) -> TcpStream {
    let mut stream = ask(address, path).await;
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 200", "{path}");
    stream
}

/// Reads a whole reply, or a stream for as long as it lasts.
async fn fetch(address: SocketAddr, path: &str) {
    let mut stream = begin(address, path).await;
    let mut buffer = vec![0; 256 << 10];
    while stream.read(&mut buffer).await.unwrap() > 0 {}
}

/// Calls for ever, and counts the requests that it repeats.
async fn call(agent: &Agent, caller: Caller, requests: &Cell<u32>) {
    let address = agent.http_address;
    match caller {
        Caller::Nobody => {}
        Caller::Polling(path) => loop {
            tokio::join!(fetch(address, path), sleep(BEAT));
            requests.set(requests.get() + 1);
        },
        Caller::FilteredStreams => {
            let path = |n| format!("/v1/services/large/events?tag={}&not_tag=t{n}", seed::tag(n));
            join_all((0..100).map(async |n| fetch(address, &path(n)).await)).await;
        }
        Caller::Dashboard => fetch(address, "/dashboard/events").await,
        Caller::Template => {
            fs::write(agent.path("etc/list.j2"), TEMPLATE).unwrap();
            agent.reload(json!({ "templates": [{ "source": "list.j2", "destination": "../list" }] })).await;
        }
    }
    pending().await
}

/// Adds an instance and removes it again, for ever. After `distinct` instances it comes back to the first.
async fn change(nodes: &Nodes, spacing: Duration, distinct: u32) {
    let mut beat = interval(spacing);
    for number in (0..distinct).cycle() {
        let (path, data) = seed::instance("large", 100_000 + number);
        beat.tick().await;
        nodes.put(&path, data).await;
        beat.tick().await;
        nodes.remove(&path).await;
    }
}

/// A lookup that an earlier one has delayed is timed from when it was due, so a stall counts for all that it held up.
fn time_small_lookups(address: SocketAddr) -> Vec<f64> {
    let mut wire = Wire::connect(address);
    let start = Instant::now();
    let mut seconds = Vec::new();
    let mut due = start;
    while due < start + MEASURED {
        let mut since = due;
        if let Some(early) = due.checked_duration_since(Instant::now()) {
            std::thread::sleep(early);
            since = Instant::now();
        }
        wire.ask("/v1/services/s10");
        wire.reply();
        seconds.push(since.elapsed().as_secs_f64());
        due += LOOKUP_SPACING;
    }
    seconds
}

async fn beside_callers(zk: &Zookeeper, nodes: &Nodes, size: u32) {
    table(
        &format!("A small lookup beside a caller of {size} instances, at 10 changes a second"),
        &["Caller", "p99", "Longest", "CPU a second: serving thread", "All threads", "Requests a second"],
    );
    let agent = loaded_agent(zk, size).await;
    let pid = agent.process().pid();
    let address = agent.http_address;
    for (name, caller) in CALLERS {
        let requests = Cell::new(0);
        let measure = async {
            // The first reply renders everything, and the figures are for those that follow.
            if let Caller::Polling(path) = caller {
                fetch(address, path).await;
            }
            sleep(secs(if matches!(caller, Caller::FilteredStreams) { 3 } else { 1 })).await;
            let counters = || [thread_cpu_seconds(pid, "http"), cpu_seconds(pid), f64::from(requests.get())];
            let (before, start) = (counters(), Instant::now());
            let seconds = spawn_blocking(move || time_small_lookups(address)).await.unwrap();
            let (after, elapsed) = (counters(), start.elapsed().as_secs_f64());
            let [serving, all, requests] = [0, 1, 2].map(|n| (after[n] - before[n]) / elapsed);
            let [p99, longest] = [99, 100].map(|percent| millis(percentile(&seconds, percent)));
            row(&[&name, &p99, &longest, &millis(serving), &millis(all), &format!("{requests:.0}")]);
        };
        tokio::select! {
            () = measure => {}
            () = call(&agent, caller, &requests) => {}
            () = change(nodes, BEAT, 1000) => {}
        }
    }
}

async fn slow_readers(zk: &Zookeeper, size: u32) {
    table(&format!("Private memory that slow readers of {size} instances add"), &["Reply", "One reader", "Ten"]);
    let agent = loaded_agent(zk, size).await;
    let mut readers = Vec::new();
    for path in [TARGETS, "/v1/services/large/events", "/v1/health/service/large"] {
        let before = agent.process().private_memory();
        let added = || megabytes(agent.process().private_memory().saturating_sub(before));
        readers.push(begin(agent.http_address, path).await);
        let for_one = added();
        readers.extend(join_all((1..10).map(|_| begin(agent.http_address, path))).await);
        row(&[&format!("`{path}`"), &for_one, &added()]);
    }
}

async fn waiting_connections() {
    table("Private memory of waiting connections", &["Kind", "Connections", "Each", "Still held after they close"]);
    let (zk, _nodes) = seed::sized(&[10]).await;
    for (kind, count) in [("Long poll", 300), ("Long poll", 3000), ("Event stream", 300), ("Event stream", 3000)] {
        let agent = Agent::start(&zk, json!({})).await;
        agent.counts("s10", 10).await;
        let path = match kind {
            "Long poll" => format!("/v1/services/s10?wait=5m&index={}", agent.lookup("s10").await["index"]),
            _ => "/v1/services/s10/events".into(),
        };
        let before = agent.process().private_memory();
        let added = || agent.process().private_memory().saturating_sub(before);
        let mut connections = Vec::new();
        for _ in 0..count {
            connections.push(ask(agent.http_address, &path).await);
        }
        sleep(secs(1)).await;
        let each = format!("{:.1} KB", added() as f64 / f64::from(count) / 1000.0);
        drop(connections);
        sleep(secs(6)).await;
        row(&[&kind, &count, &each, &megabytes(added())]);
    }
}

/// The changes come back to the same 1,000 instances, so the delta has its full size after ten seconds.
async fn eureka_memory() {
    table(
        "Private memory with Eureka's clients",
        &["Instances", "Before any", "After a full fetch", "With deltas at 200 changes a second: least", "Most"],
    );
    for size in SIZES {
        let (zk, nodes) = registry(size).await;
        let agent = loaded_agent(&zk, size).await;
        let before = agent.process().private_memory();
        fetch(agent.http_address, "/eureka/apps/").await;
        let fetched = agent.process().private_memory();
        let mut samples = Vec::new();
        let poll = async {
            for round in 0..44 {
                tokio::join!(fetch(agent.http_address, "/eureka/apps/delta"), sleep(5 * BEAT));
                if round >= 24 {
                    samples.push(agent.process().private_memory());
                }
            }
        };
        tokio::select! {
            polled = timeout(secs(120), poll) => polled.expect("the deltas keep pace"),
            () = change(&nodes, secs(1) / 200, 1000) => {}
        }
        samples.sort();
        let [before, fetched, least, most] = [before, fetched, samples[0], samples[samples.len() - 1]].map(megabytes);
        row(&[&size, &before, &fetched, &least, &most]);
    }
}
