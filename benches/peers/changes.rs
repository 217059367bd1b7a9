//! How fast a change in ZooKeeper reaches callers.

#![allow(clippy::disallowed_methods, reason = "the rule on threads is for the agent")]

use std::cell::Cell;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::load::{Load, cpu_seconds};
use crate::seed::{self, PERSISTENT};
use crate::support::{Agent, Nodes, Peer, eventually_eq, json, ms, sh};
use crate::table::{megabytes, millis, percentile, rate, row, table};

const WARM_UP: u32 = 700;
const SAMPLES: u32 = 300;

pub fn wall_seconds() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// A bare blocking client, so that its own time stays out of the figures.
pub struct Wire {
    stream: BufReader<TcpStream>,
    body: Vec<u8>,
}

impl Wire {
    pub fn connect(address: SocketAddr) -> Self {
        Self { stream: BufReader::with_capacity(1024, TcpStream::connect(address).unwrap()), body: Vec::new() }
    }

    pub fn ask(&mut self, path: &str) {
        self.stream.get_mut().write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    }

    fn line_starting(&mut self, prefix: &str) -> String {
        (&mut self.stream).lines().find_map(|line| line.unwrap().strip_prefix(prefix).map(String::from)).unwrap()
    }

    /// Reads a whole reply, and gives its index.
    pub fn reply(&mut self) -> String {
        assert_eq!(self.line_starting("HTTP/1.1 "), "200 OK");
        let index = self.line_starting("etag: ").trim_matches('"').to_owned();
        let length = self.line_starting("content-length: ").parse().unwrap();
        while !self.line_starting("").is_empty() {}
        self.body.resize(length, 0);
        self.stream.read_exact(&mut self.body).unwrap();
        index
    }

    pub fn long_poll(&mut self, service: &str) {
        self.ask(&format!("/v1/services/{service}"));
        let index = self.reply();
        self.ask(&format!("/v1/services/{service}?index={index}&wait=5m"));
    }

    /// When the reply was whole.
    pub fn answered(mut self) -> tokio::task::JoinHandle<(f64, Self)> {
        spawn_blocking(move || {
            self.reply();
            (wall_seconds(), self)
        })
    }
}

/// Bytes both ways on a process's connections to these ports.
pub async fn traffic(pid: u32, ports: &[u16]) -> u64 {
    let filter = ports.iter().map(|port| format!("dport = :{port}")).collect::<Vec<_>>().join(" or ");
    let sockets = sh(&format!("ss -HOtinp '{filter}'")).await;
    let fields = sockets.lines().filter(|line| line.contains(&format!("pid={pid},"))).flat_map(str::split_whitespace);
    fields
        .filter_map(|field| {
            field.strip_prefix("bytes_sent:").or(field.strip_prefix("bytes_received:"))?.parse::<u64>().ok()
        })
        .sum()
}

/// Creates the node, and gives the time just before.
async fn create(nodes: &Nodes, (path, data): &(String, String)) -> f64 {
    sleep(ms(2)).await;
    let began = wall_seconds();
    nodes.create(path, data.as_bytes(), &PERSISTENT).await.unwrap();
    began
}

pub async fn latency() {
    table(
        "From creating a znode to having the change: median, and p99",
        &["Instances", "Curator's cache", "Long poll", "Event stream", "Event size", "ZooKeeper bytes per change"],
    );
    let (zk, nodes) = seed::sized(&[10, 5000]).await;
    for size in [10, 5000] {
        let service = format!("s{size}");
        let changes = || (0..WARM_UP + SAMPLES).map(|n| seed::instance(&service, 10_000 + n));
        let summary = |all: &[f64]| {
            format!(
                "{}, {}",
                millis(percentile(&all[WARM_UP as usize..], 50)),
                millis(percentile(&all[WARM_UP as usize..], 99))
            )
        };

        let (mut curator, mut cached) = (Peer::curator(&zk).await, Vec::new());
        curator.call(json!({ "op": "watch", "name": service })).await;
        for node in changes() {
            let began = create(&nodes, &node).await;
            cached.push(curator.receive().await["at"].as_f64().unwrap() / 1e6 - began);
            nodes.delete(&node.0, None).await.unwrap();
            curator.receive().await;
        }
        drop(curator);

        let agent = Agent::start(&zk, json!({ "watch": [service] })).await;
        let bytes = async || traffic(agent.process().pid(), &[zk.address.port()]).await;
        let (mut wire, mut polled, bytes_before) = (Wire::connect(agent.http_address), Vec::new(), bytes().await);
        for node in changes() {
            wire.long_poll(&service);
            let (answered, began) = (wire.answered(), create(&nodes, &node).await);
            let (ended, idle) = answered.await.unwrap();
            polled.push(ended - began);
            wire = idle;
            wire.long_poll(&service);
            nodes.delete(&node.0, None).await.unwrap();
            wire = wire.answered().await.unwrap().1;
        }
        let bytes_per_change = (bytes().await - bytes_before) / u64::from(2 * (WARM_UP + SAMPLES));

        wire.ask(&format!("/v1/services/{service}/events"));
        wire.line_starting("data: ");
        let (mut streamed, mut event_size) = (Vec::new(), 0);
        for node in changes() {
            let event = spawn_blocking(move || (wire.line_starting("data: ").len(), wall_seconds(), wire));
            let (began, ended);
            began = create(&nodes, &node).await;
            (event_size, ended, wire) = event.await.unwrap();
            streamed.push(ended - began);
            nodes.delete(&node.0, None).await.unwrap();
            wire.line_starting("data: ");
        }
        row(&[
            &size,
            &summary(&cached),
            &summary(&polled),
            &summary(&streamed),
            &format!("{event_size} B"),
            &bytes_per_change,
        ]);
    }
}

pub async fn busy() {
    let (zk, nodes) = seed::sized(&[10, 1000]).await;
    let agent = seed::pinned_agent(&zk, json!({})).await;
    table("Lookups of a service while it changes", &["Instances", "Changes per second", "Lookups per second", "p99"]);
    for (size, per_second) in [(10, 0), (10, 1000), (1000, 0), (1000, 1000)] {
        let (service, changes) = (format!("s{size}"), Cell::new(0));
        let load = Load::http(agent.http.url(&format!("/v1/services/{service}")));
        load.apply(1).await;
        let report = tokio::select! {
            () = seed::churn(&nodes, &service, per_second, &changes), if per_second > 0 => unreachable!(),
            report = load.apply(10) => report,
        };
        row(&[&size, &(changes.get() / 10), &rate(report.answers / 10.0), &millis(report.p99())]);
    }

    table(
        "5,000 long polls waiting on 10 instances",
        &["Until the last is answered", "Agent CPU", "Memory while waiting"],
    );
    let agent = seed::pinned_agent(&zk, json!({})).await;
    let mut wires: Vec<_> = (0..5000).map(|_| Wire::connect(agent.http_address)).collect();
    wires.iter_mut().for_each(|wire| wire.long_poll("s10"));
    eventually_eq(5000.0, async || agent.metric("zoocar_http_waiting_requests", &[]).await).await;
    let (memory, cpu, began) = (agent.process().rss(), cpu_seconds(agent.process().pid()), Instant::now());
    create(&nodes, &seed::instance("s10", 99)).await;
    wires.iter_mut().for_each(|wire| _ = wire.reply());
    row(&[
        &millis(began.elapsed().as_secs_f64()),
        &millis(cpu_seconds(agent.process().pid()) - cpu),
        &megabytes(memory),
    ]);
}
