//! From the crash or drain of a service to its absence on another host, for each system on its default settings.

use std::collections::VecDeque;
use std::process::Command;

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::rivals::Rival;
use crate::support::{
    Agent, Http, Log, Peer, Process, Value, Zookeeper, ZookeeperOptions, eventually_eq, free_port, json, ms, secs,
    within,
};
use crate::table::{millis, percentile, row, table};
use crate::wire::{Wire, wall_seconds};

/// The argument that makes this program the service to be killed.
pub const VICTIM: &str = "--victim";
const DRAINS: usize = 100;
/// Each of these has a process to kill, so that their waits overlap.
const SERVICES: usize = 10;
const OUR_KILLS: usize = 100;
/// The peers take seconds to notice a crash, so they get fewer.
const CONSUL_KILLS_PER_SERVICE: usize = 4;
/// Consul has no default. Its documentation uses this one throughout.
const CONSUL_CHECK_SECONDS: u64 = 10;

/// The seconds that each removal took.
struct Delays {
    crashes: Vec<f64>,
    drains: Vec<f64>,
}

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

pub async fn run() {
    // These are the values of ZooKeeper's sample config. They limit Curator's session of 60 s to 40 s.
    let config = vec!["tickTime=2000".into(), "maxSessionTimeout=40000".into()];
    let zk = Zookeeper::start_with(ZookeeperOptions { config, ..Default::default() }).await;
    let log = Log::new("victims");
    table("Until another host no longer lists the instance", &["System", "Event", "Samples", "Median", "p99", "Worst"]);
    report("zoocar", &with_zoocar(&zk, &log).await);
    report("Consul", &with_consul(&log).await);
    report("Curator", &with_curator(&zk).await);
}

fn report(system: &str, delays: &Delays) {
    for (event, seconds) in [("SIGKILL", &delays.crashes), ("Drain", &delays.drains)] {
        let [median, p99, worst] = [50, 99, 100].map(|percent| millis(percentile(seconds, percent)));
        row(&[&system, &event, &seconds.len(), &median, &p99, &worst]);
    }
}

fn name_at(port: u16) -> String {
    format!("p{port}")
}

async fn with_zoocar(zk: &Zookeeper, log: &Log) -> Delays {
    let mut victims = VecDeque::new();
    let mut services = Vec::new();
    for _ in 0..SERVICES {
        let port = free_port();
        victims.push_back((port, start_victim(port, log)));
        services.push(json!({ "name": name_at(port), "id": name_at(port), "port": port }));
    }
    let provider = Agent::start(zk, json!({ "services": services, "http": { "writable": ["*"] } })).await;
    let consumer = Agent::start(zk, json!({})).await;

    let mut crashes = Vec::new();
    for _ in 0..OUR_KILLS {
        let (port, victim) = victims.pop_front().unwrap();
        // A kill falls anywhere between two looks at the socket.
        let pause = fastrand::u64(150..300);
        crashes.push(time_in_zoocar(&consumer, &name_at(port), pause, async { drop(victim) }).await);
        victims.push_back((port, start_victim(port, log)));
    }

    let name = name_at(victims[0].0);
    let path = format!("/v1/local/{name}/drain");
    let mut drains = Vec::new();
    for _ in 0..DRAINS {
        let drain = async { _ = provider.http.put(&path, Value::Null).await.expect(200) };
        drains.push(time_in_zoocar(&consumer, &name, 20, drain).await);
        provider.http.delete(&path).await.expect(200);
    }
    Delays { crashes, drains }
}

async fn time_in_zoocar(consumer: &Agent, name: &str, pause_ms: u64, removal: impl Future<Output = ()>) -> f64 {
    eventually_eq(1, async || consumer.ids(name).await.len()).await;
    let mut wire = Wire::connect(consumer.http_address);
    wire.long_poll(name);
    let waiting = wire.reply_in_background();
    sleep(ms(pause_ms)).await;
    let began = wall_seconds();
    removal.await;
    let reply = waiting.await.unwrap();
    assert!(consumer.ids(name).await.is_empty());
    reply.at - began
}

/// The services are on a client agent, and the callers ask the server, which saves Consul a hop.
async fn with_consul(log: &Log) -> Delays {
    let (server, client) = Rival::consul_pair().await;
    let register = async |port: u16| {
        let check = json!({ "TCP": format!("127.0.0.1:{port}"), "Interval": format!("{CONSUL_CHECK_SECONDS}s") });
        let service = json!({ "Name": name_at(port), "Port": port, "Check": check });
        client.http.put("/v1/agent/service/register", service).await.expect(200);
    };
    let kill_repeatedly = async |port: u16| {
        register(port).await;
        let mut delays = Vec::new();
        for _ in 0..CONSUL_KILLS_PER_SERVICE {
            let victim = start_victim(port, log);
            // A kill falls anywhere between two checks.
            let pause = fastrand::u64(..CONSUL_CHECK_SECONDS * 1000);
            delays.push(time_in_consul(&server.http, &name_at(port), pause, async { drop(victim) }).await);
        }
        delays
    };
    let crashes = join_all((0..SERVICES).map(|_| kill_repeatedly(free_port()))).await.concat();

    let port = free_port();
    let _victim = start_victim(port, log);
    register(port).await;
    let name = name_at(port);
    let set_maintenance = async |enable: bool| {
        let path = format!("/v1/agent/service/maintenance/{name}?enable={enable}");
        client.http.put(&path, Value::Null).await.expect(200);
    };
    let mut drains = Vec::new();
    for _ in 0..DRAINS {
        drains.push(time_in_consul(&server.http, &name, 20, set_maintenance(true)).await);
        set_maintenance(false).await;
    }
    Delays { crashes, drains }
}

async fn time_in_consul(consul: &Http, name: &str, pause_ms: u64, removal: impl Future<Output = ()>) -> f64 {
    let path = format!("/v1/health/service/{name}?passing");
    let is_passing = async || consul.json(&path).await != json!([]);
    within(secs(3 * CONSUL_CHECK_SECONDS), "the instance passes", is_passing).await;
    let wait_for_removal = async {
        let mut reply = consul.get(&path).await;
        while reply.json() != json!([]) {
            reply = consul.get(&format!("{path}&wait=1m&index={}", reply.header("x-consul-index"))).await;
        }
        wall_seconds()
    };
    let remove = async {
        sleep(ms(pause_ms)).await;
        let began = wall_seconds();
        removal.await;
        began
    };
    let (removed, began) = tokio::join!(wait_for_removal, remove);
    removed - began
}

/// Each provider is a JVM that registers itself, and the caller is a `ServiceCache` in another.
async fn with_curator(zk: &Zookeeper) -> Delays {
    let mut providers = Vec::new();
    for number in 0..SERVICES {
        let mut provider = Peer::curator(zk).await;
        provider.call(json!({ "op": "register", "name": format!("c{number}"), "id": "a", "port": 80 })).await;
        providers.push(provider);
    }
    let mut consumer = Peer::curator(zk).await;
    for number in 0..SERVICES {
        assert_eq!(consumer.call(json!({ "op": "watch", "name": format!("c{number}") })).await["count"], 1);
    }
    let mut next_count = async |count: u32| {
        let change = consumer.receive().await;
        assert_eq!(change["count"], count);
        change["at"].as_f64().unwrap() / 1e6
    };

    let mut drains = Vec::new();
    for _ in 0..DRAINS {
        sleep(ms(20)).await;
        let began = wall_seconds();
        providers[0].call(json!({ "op": "unregister", "name": "c0", "id": "a" })).await;
        drains.push(next_count(0).await - began);
        providers[0].call(json!({ "op": "register", "name": "c0", "id": "a", "port": 80 })).await;
        next_count(1).await;
    }

    // The providers started at different times, so the kills fall at different points between their pings.
    let began = wall_seconds();
    drop(providers);
    let mut crashes = Vec::new();
    for _ in 0..SERVICES {
        crashes.push(next_count(0).await - began);
    }
    Delays { crashes, drains }
}
