//! A small fleet in ZooKeeper, and an agent that serves it.

use std::process::Command;

use crate::support::peer::peers_dir;
use crate::support::*;

pub const TOKEN: &str = "open-sesame";

/// `orders` has the instances `a` and `b`, of which `b` has the tag `v2`, and a disabled one.
pub struct Fleet {
    pub agent: Agent,
    pub nodes: Nodes,
    pub zk: Zookeeper,
}

impl Fleet {
    pub async fn start(config: impl std::fmt::Display) -> Self {
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        let fleet = Self { agent: Agent::start(&zk, config).await, nodes, zk };
        fleet.add("orders", "a", "192.0.2.1:80", json!({})).await;
        fleet
            .add("orders", "b", "192.0.2.2:81", json!({"tags": ["v2"], "metadata": {"team": "shop"}, "weight": 7}))
            .await;
        let mut disabled = curator_node("orders", "off", "192.0.2.9", 80);
        disabled["enabled"] = false.into();
        fleet.nodes.put("/services/orders/off", disabled.to_string()).await;
        let count = async || {
            fleet.agent.control.json("/v1/services/orders?all=true").await["instances"].as_array().unwrap().len()
        };
        eventually_eq(3, count).await;
        fleet
    }

    pub async fn with_token() -> Self {
        Self::start(json!({"http": {"token": TOKEN}})).await
    }

    pub async fn add(&self, service: &str, id: &str, endpoint: &str, extras: Value) {
        let (address, port) = endpoint.rsplit_once(':').unwrap();
        let mut node = curator_node(service, id, address, port.parse().unwrap());
        node["zoocar"] = extras;
        self.nodes.put(&format!("/services/{service}/{id}"), node.to_string()).await;
    }

    /// A program of `scripts/peers`, with only the variables that Consul's clients read.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(peers_dir().join(program));
        command
            .env_clear()
            .env("CONSUL_HTTP_ADDR", self.agent.http_address.to_string())
            .env("CONSUL_HTTP_TOKEN", TOKEN);
        command
    }
}

/// The ids in a reply of `health/service`.
pub fn ids(entries: &Value) -> Vec<String> {
    pluck(&entries.as_array().unwrap().iter().map(|entry| entry["Service"].clone()).collect(), "ID")
}

/// What holds for each client library: it lists, filters, and waits for a change.
pub async fn follows_the_fleet(fleet: &Fleet, peer: &mut Peer) {
    let first = peer.call(json!({"op": "instances", "name": "orders"})).await;
    assert_eq!(pluck(&first["instances"], "id"), ["a", "b"]);
    let tagged = peer.call(json!({"op": "instances", "name": "orders", "tag": "v2"})).await;
    assert_eq!(pluck(&tagged["instances"], "id"), ["b"]);
    let names = peer.call(json!({"op": "names"})).await;
    assert_eq!(names["names"], json!({"orders": ["v2"]}));

    let waiting = peer.call(json!({"op": "instances", "name": "orders", "index": first["index"]}));
    let (next, ()) = tokio::join!(waiting, once_waiting(fleet, fleet.nodes.remove("/services/orders/a")));
    assert_eq!(pluck(&next["instances"], "id"), ["b"]);
    let waiting = peer.call(json!({"op": "names", "index": names["index"]}));
    let (next, ()) = tokio::join!(waiting, once_waiting(fleet, fleet.add("cart", "c", "192.0.2.3:80", json!({}))));
    assert_eq!(next["names"], json!({"cart": [], "orders": ["v2"]}));
}

/// Makes the change once a request is blocked.
pub async fn once_waiting(fleet: &Fleet, change: impl Future<Output = ()>) {
    let is_waiting = async || fleet.agent.control.get("/metrics").await.text.contains("zoocar_http_waiting_requests 1");
    eventually("a request waits", is_waiting).await;
    change.await;
}
