//! Where each service's nodes are, and what is in them. One has sequential nodes, which the agent handles apart.

use crate::history::Instance;
use crate::support::{Value, curator_node, json};

/// The last two have few instances, so they often have none, and ZooKeeper then removes their names.
pub const SERVICES: [&str; 4] = ["orders", "payments", "search", "reports"];
const SEQUENTIAL: &str = "payments";
pub const ROOTS: [&str; 2] = ["/services", "/serversets"];
/// It is not written.
const DEFAULT_WEIGHT: u64 = 100;

/// The agent's `registries`.
pub fn registries() -> Value {
    json!([{"layout": "curator", "root": ROOTS[0], "extras": true}, {"layout": "serverset", "root": ROOTS[1]}])
}

pub fn registry_of(service: &str) -> &'static str {
    if service == SEQUENTIAL { "serverset" } else { "curator" }
}

pub fn directory(service: &str) -> String {
    format!("{}/{service}", ROOTS[usize::from(service == SEQUENTIAL)])
}

/// Without its number, if the node is sequential.
pub fn path(service: &str, id: &str) -> String {
    format!("{}/{}", directory(service), if service == SEQUENTIAL { "member_" } else { id })
}

pub fn encode(path: &str, Instance { service, address, port, weight }: &Instance) -> Vec<u8> {
    let node = if *service == SEQUENTIAL {
        let endpoint = json!({"host": address, "port": port});
        json!({"serviceEndpoint": endpoint, "status": "ALIVE", "metadata": {"weight": weight.to_string()}})
    } else {
        let mut node = curator_node(service, path.rsplit_once('/').unwrap().1, address, *port);
        node["zoocar"] = json!({"weight": weight});
        node
    };
    node.to_string().into()
}

/// The one of [`SERVICES`] that has this path, in either root.
pub fn service_of(path: &str) -> Option<&'static str> {
    SERVICES.into_iter().find(|service| path.split('/').nth(2) == Some(service))
}

pub fn decode(path: &str, data: &[u8]) -> Option<Instance> {
    let service = service_of(path).filter(|service| path.starts_with(&directory(service)))?;
    let node: Value = serde_json::from_slice(data).ok()?;
    let (address, port, weight) = if service == SEQUENTIAL {
        let endpoint = &node["serviceEndpoint"];
        (
            &endpoint["host"],
            &endpoint["port"],
            node["metadata"]["weight"].as_str().map_or(Some(DEFAULT_WEIGHT), |text| text.parse().ok())?,
        )
    } else {
        (&node["address"], &node["port"], node["zoocar"]["weight"].as_u64().unwrap_or(DEFAULT_WEIGHT))
    };
    let port = port.as_u64()?.try_into().ok()?;
    Some(Instance { service, address: address.as_str()?.into(), port, weight: weight.try_into().ok()? })
}
