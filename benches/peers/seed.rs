//! The instances that every server is given, and changes to them.

use std::net::Ipv4Addr;
use std::time::Duration;

use zookeeper_client::{Acls, CreateMode, CreateOptions};

use crate::load::pin_to_server_core;
use crate::support::{Agent, Nodes, Value, Zookeeper, curator_node, json};

pub const PERSISTENT: CreateOptions<'static> = CreateMode::Persistent.with_acls(Acls::anyone_all());

/// An address in the range that is set aside for benchmarks. Nothing connects to it.
pub fn address(n: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 1).to_bits() + n)
}

pub fn id(n: u32) -> String {
    format!("{:08x}-0b6e-4f0a-9d55-{n:012x}", n.wrapping_mul(2_654_435_761))
}

pub fn tag(n: u32) -> &'static str {
    ["even", "odd"][n as usize % 2]
}

/// The path and data of a typical node, which has a UUID, a tag, two metadata keys and a zone.
pub fn instance(service: &str, n: u32) -> (String, String) {
    let id = id(n);
    let mut node = curator_node(service, &id, &address(n).to_string(), 8080);
    let zone = ["eu-1a", "eu-1b"][n as usize % 2];
    node["zoocar"] = json!({ "tags": [tag(n)], "metadata": { "version": "2.10", "team": "checkout" }, "zone": zone });
    (format!("/services/{service}/{id}"), node.to_string())
}

pub async fn service(nodes: &Nodes, name: &str, instances: u32) {
    service_below(nodes, "", name, 0..instances).await;
}

/// `prefix` comes before each node's usual path.
pub async fn service_below(nodes: &Nodes, prefix: &str, name: &str, numbers: impl Iterator<Item = u32>) {
    nodes.mkdir(&format!("{prefix}/services/{name}"), &PERSISTENT).await.unwrap();
    create(nodes, numbers.map(|n| instance(name, n)).map(|(path, data)| (format!("{prefix}{path}"), data))).await;
}

/// Each item is a path and its data.
pub async fn create(nodes: &Nodes, items: impl Iterator<Item = (String, String)>) {
    for batch in Vec::from_iter(items).chunks(500) {
        let mut writer = nodes.new_multi_writer();
        for (path, data) in batch {
            writer.add_create(path, data.as_bytes(), &PERSISTENT).unwrap();
        }
        writer.commit().await.unwrap();
    }
}

pub async fn remove(nodes: &Nodes, name: &str, numbers: impl Iterator<Item = u32>) {
    for batch in Vec::from_iter(numbers).chunks(500) {
        let mut writer = nodes.new_multi_writer();
        for n in batch {
            writer.add_delete(&instance(name, *n).0, None).unwrap();
        }
        writer.commit().await.unwrap();
    }
}

/// Starts a ZooKeeper that holds a service `s<size>` for each size.
pub async fn sized(sizes: &[u32]) -> (Zookeeper, Nodes) {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    for size in sizes {
        service(&nodes, &format!("s{size}"), *size).await;
    }
    (zk, nodes)
}

pub async fn pinned_agent(zk: &Zookeeper, config: Value) -> Agent {
    let agent = Agent::start(zk, config).await;
    pin_to_server_core(agent.process().pid()).await;
    agent
}

/// Adds and removes instances of `service` for ever, and counts the changes.
pub async fn churn(nodes: &Nodes, service: &str, per_second: u32, count: &std::cell::Cell<u32>) {
    const BURST: u32 = 10;
    let mut beat = tokio::time::interval(Duration::from_secs(1) * BURST / per_second);
    for round in 0.. {
        beat.tick().await;
        // An odd round removes the instances that the round before it added.
        let first = 50_000 + round / 2 * BURST % 50_000;
        let change = async |n| {
            let (path, data) = instance(service, n);
            if round % 2 == 0 {
                nodes.put(&path, data).await;
            } else {
                nodes.delete(&path, None).await.unwrap();
            }
        };
        futures_util::future::join_all((first..first + BURST).map(change)).await;
        count.set(count.get() + BURST);
    }
}
