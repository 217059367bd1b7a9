//! What one change to a large service costs the agent, at two sizes.

use hickory_proto::rr::RecordType;
use tokio::time::{interval, sleep};

use crate::load::{Load, compare};
use crate::seed;
use crate::support::{Agent, Nodes, Zookeeper, curator_node, json, secs};
use crate::table::{millis, rate, row, table, times};
use crate::usage::{bytes_written, cpu_seconds};
use crate::wire::Wire;

const SIZES: [u32; 2] = [5000, 50_000];
const CHANGES: u32 = 3000;
const STAYING: u32 = 2000;

/// Who asks after each change.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Case {
    NoReader,
    Picks,
    HashPicks,
    DnsQueries,
    Protected,
    /// All but [`STAYING`] of the instances have vanished, and are held.
    Held,
    /// A second registry has half of the instances, and as many others.
    TwoRegistries,
}

const CASES: [Case; 7] =
    [Case::NoReader, Case::Picks, Case::HashPicks, Case::DnsQueries, Case::Protected, Case::Held, Case::TwoRegistries];

pub async fn changes() {
    let (zk, nodes) = seed::sized(&SIZES).await;
    table("The agent's CPU time for one change", &["Case", "5,000 instances", "50,000 instances", "Ratio"]);
    for case in CASES {
        let small = cpu_per_change(&zk, &nodes, SIZES[0], case).await;
        let large = cpu_per_change(&zk, &nodes, SIZES[1], case).await;
        row(&[&format!("{case:?}"), &millis(small), &millis(large), &times(large / small)]);
    }
    by_host_name(&zk, &nodes).await;
}

/// Each change is at another place in the list, and none undoes the one before.
async fn change(nodes: &Nodes, service: &str, size: u32, number: u32) {
    if number.is_multiple_of(2) {
        let (path, data) = seed::instance(service, size + number / 2);
        nodes.put(&path, data).await;
    } else {
        nodes.remove(&seed::instance(service, number / 2).0).await;
    }
}

/// Undoes that many calls of [`change`].
async fn restore(nodes: &Nodes, service: &str, size: u32, changes: u32) {
    for number in 0..changes / 2 {
        nodes.remove(&seed::instance(service, size + number).0).await;
        let (path, data) = seed::instance(service, number);
        nodes.put(&path, data).await;
    }
}

/// Gives an agent that has the whole service.
async fn agent_for(zk: &Zookeeper, nodes: &Nodes, size: u32, case: Case) -> Agent {
    let service = format!("s{size}");
    let mut config = json!({});
    let mut listed = size as usize;
    if matches!(case, Case::Protected | Case::Held) {
        config["cache"] = json!({ "protect": ["*"], "hold": "10m" });
    }
    if case == Case::TwoRegistries {
        seed::service_below(nodes, "/old", &service, (size / 2..size).chain(2 * size..2 * size + size / 2)).await;
        config["registries"] = json!([{}, { "name": "old", "root": "/old/services" }]);
        listed += listed / 2;
    }
    let agent = seed::pinned_agent(zk, config).await;
    agent.counts(&service, listed).await;
    if case == Case::Held {
        seed::remove(nodes, &service, STAYING..size).await;
        // What leaves within five seconds of the others is held with them.
        sleep(secs(6)).await;
        agent.counts(&service, listed).await;
    }
    agent
}

/// An event stream tells when each change has arrived, so its small cost is in every case.
async fn cpu_per_change(zk: &Zookeeper, nodes: &Nodes, size: u32, case: Case) -> f64 {
    let service = format!("s{size}");
    let agent = agent_for(zk, nodes, size, case).await;
    let mut events = Wire::connect(agent.http_address);
    events.ask(&format!("/v1/services/{service}/events"));
    events.event();
    let mut picks = Wire::connect(agent.http_address);
    // The first write of the whole list is no part of a change.
    sleep(secs(3)).await;

    let before = cpu_seconds(agent.process().pid());
    for number in 0..CHANGES {
        change(nodes, &service, size, number).await;
        events.event();
        match case {
            Case::NoReader | Case::Protected | Case::Held | Case::TwoRegistries => {}
            Case::Picks | Case::HashPicks => {
                let query = if case == Case::HashPicks { "?strategy=hash&key=k" } else { "" };
                picks.ask(&format!("/v1/services/{service}/pick{query}"));
                picks.reply();
            }
            Case::DnsQueries => {
                let name = format!("{service}.service.zk.internal");
                agent.dns.udp(&crate::support::dns::question(&name, RecordType::A, None)).await;
            }
        }
    }
    let seconds = cpu_seconds(agent.process().pid()) - before;
    drop(agent);
    restore(nodes, &service, size, CHANGES).await;
    if case == Case::Held {
        seed::service_below(nodes, "", &service, STAYING..size).await;
    }
    seconds / f64::from(CHANGES)
}

/// The names are numbers of loopback addresses, which the system's resolver answers without any traffic.
async fn by_host_name(zk: &Zookeeper, nodes: &Nodes) {
    table("DNS A answers per CPU-second", &["Instances", "By IP address", "By host name", "Ratio"]);
    let agent = seed::pinned_agent(zk, json!({})).await;
    for size in [100, 1000] {
        let [plain, named] = ["plain", "named"].map(|kind| format!("{kind}{size}"));
        seed::service(nodes, &plain, size).await;
        for n in 0..size {
            let node = curator_node(&named, &format!("i{n}"), &format!("0x{:x}", 0x7f01_0000 + n), 8080);
            nodes.put(&format!("/services/{named}/i{n}"), node.to_string()).await;
        }
        let load = |name: &str| Load::dns(agent.dns.address, format!("{name}.service.zk.internal A"));
        for name in [&plain, &named] {
            agent.counts(name, size as usize).await;
            load(name).apply(2).await;
            assert!(!agent.dns.addresses(name).await.is_empty());
        }
        let pid = agent.process().pid();
        let [by_address, by_name] = compare([(pid, load(&plain)), (pid, load(&named))], 2).await;
        row(&[&size, &rate(by_address), &rate(by_name), &times(by_name / by_address)]);
    }
}

/// It takes ten minutes. The first write of each whole list is counted too.
pub async fn disk() {
    const SECONDS: u32 = 600;
    let (zk, nodes) = seed::sized(&SIZES).await;
    let mut agents = Vec::new();
    for size in SIZES {
        agents.push(Agent::start(&zk, json!({ "watch": [format!("s{size}")] })).await);
    }
    let mut beat = interval(secs(1));
    for number in 0..SECONDS {
        beat.tick().await;
        for size in SIZES {
            change(&nodes, &format!("s{size}"), size, number).await;
        }
    }
    table("Disk writes at one change a second, over ten minutes", &["Instances", "Written"]);
    for (size, agent) in SIZES.iter().zip(agents) {
        let per_second = bytes_written(agent.process().pid()) / u64::from(SECONDS);
        row(&[size, &format!("{} KB/s", per_second / 1000)]);
    }
}
