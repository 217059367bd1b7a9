//! From SIGKILL of a service to its absence from another agent's lookups, on default settings.

use std::process::Command;

use crate::changes::{Wire, wall_seconds};
use crate::support::{Agent, Log, Process, Zookeeper, eventually_eq, free_port, json, ms};
use crate::table::{millis, percentile, row, table};

/// The argument that makes this program the service to be killed.
pub const VICTIM: &str = "--victim";
const KILLS: usize = 100;
/// They take turns, so that the wait for one to pass its checks again overlaps with the others' kills.
const SERVICES: usize = 10;

pub fn be_the_victim(port: &str) {
    std::net::TcpListener::bind(format!("127.0.0.1:{port}")).unwrap().incoming().for_each(drop);
}

pub async fn removal() {
    let (zk, log) = (Zookeeper::start().await, Log::new("victims"));
    let start = |port: u16| {
        Process::spawn(Command::new(std::env::current_exe().unwrap()).args([VICTIM, &port.to_string()]), &log)
    };
    let mut victims: Vec<_> = (0..SERVICES).map(|_| free_port()).map(|port| (port, Some(start(port)))).collect();
    let services: Vec<_> =
        victims.iter().map(|(port, _)| json!({ "name": format!("p{port}"), "port": port })).collect();
    let (_provider, consumer) =
        (Agent::start(&zk, json!({ "services": services })).await, Agent::start(&zk, json!({})).await);
    let mut delays = Vec::new();
    for kill in 0..KILLS {
        let (port, victim) = &mut victims[kill % SERVICES];
        let (name, mut wire) = (format!("p{port}"), Wire::connect(consumer.http_address));
        eventually_eq(1, async || consumer.ids(&name).await.len()).await;
        wire.long_poll(&name);
        let answered = wire.answered();
        // A kill falls anywhere between two looks at the socket.
        tokio::time::sleep(ms(fastrand::u64(150..300))).await;
        let began = wall_seconds();
        drop(victim.take());
        delays.push(answered.await.unwrap().0 - began);
        assert!(consumer.ids(&name).await.is_empty());
        *victim = Some(start(*port));
    }
    table("From SIGKILL to removal on another agent, 100 kills", &["Median", "p99", "Worst"]);
    let [median, p99, worst] = [50, 99, 100].map(|percent| millis(percentile(&delays, percent)));
    row(&[&median, &p99, &worst]);
}
