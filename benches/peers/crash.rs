//! From SIGKILL of a service to its absence from another agent's lookups, on default settings.

use std::collections::VecDeque;
use std::process::Command;

use crate::support::{Agent, Log, Process, Zookeeper, eventually_eq, free_port, json, ms};
use crate::table::{millis, percentile, row, table};
use crate::wire::{Wire, wall_seconds};

/// The argument that makes this program the service to be killed.
pub const VICTIM: &str = "--victim";
const KILLS: usize = 100;
/// The services take turns, so that the wait for one to pass its checks again overlaps with the others' kills.
const SERVICES: usize = 10;

pub fn listen_until_killed(port: &str) {
    let listener = std::net::TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    for connection in listener.incoming() {
        drop(connection);
    }
}

fn start_victim(port: u16, log: &Log) -> Process {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([VICTIM, &port.to_string()]);
    Process::spawn(&mut command, log)
}

pub async fn removal() {
    let zk = Zookeeper::start().await;
    let log = Log::new("victims");
    let mut victims = VecDeque::new();
    let mut services = Vec::new();
    for _ in 0..SERVICES {
        let port = free_port();
        let victim = start_victim(port, &log);
        victims.push_back((port, victim));
        services.push(json!({ "name": format!("p{port}"), "port": port }));
    }
    let _provider = Agent::start(&zk, json!({ "services": services })).await;
    let consumer = Agent::start(&zk, json!({})).await;
    let mut delays = Vec::new();
    for _ in 0..KILLS {
        let (port, victim) = victims.pop_front().unwrap();
        let name = format!("p{port}");
        let mut wire = Wire::connect(consumer.http_address);
        eventually_eq(1, async || consumer.ids(&name).await.len()).await;
        wire.long_poll(&name);
        let waiting = wire.reply_in_background();
        // A kill falls anywhere between two looks at the socket.
        tokio::time::sleep(ms(fastrand::u64(150..300))).await;
        let began = wall_seconds();
        drop(victim);
        let reply = waiting.await.unwrap();
        delays.push(reply.at - began);
        assert!(consumer.ids(&name).await.is_empty());
        let successor = start_victim(port, &log);
        victims.push_back((port, successor));
    }
    table("From SIGKILL to removal on another agent, 100 kills", &["Median", "p99", "Worst"]);
    let [median, p99, worst] = [50, 99, 100].map(|percent| millis(percentile(&delays, percent)));
    row(&[&median, &p99, &worst]);
}
