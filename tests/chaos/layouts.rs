//! Where each service's nodes are, and what is in them. One has sequential nodes, which the agent handles apart.

use crate::history::Instance;
use crate::support::{Value, curator_node, json};

/// The last two have few instances, so they often have none, and ZooKeeper then removes their names.
pub const SERVICES: [&str; 4] = ["orders", "payments", "search", "reports"];
const SEQUENTIAL: &str = "payments";
pub const ROOTS: [&str; 2] = ["/services", "/serversets"];
/// The registry in the second ensemble, which has the lower priority.
pub const FAR_ROOT: &str = "/far";
/// This service is written only there, so every lookup of it is a failover.
pub const ONLY_FAR: &str = "reports";
/// This one is written to both ensembles.
const IN_BOTH: &str = "orders";
pub const OFTEN_EMPTY: &str = "search";
/// It is not written.
const DEFAULT_WEIGHT: u64 = 100;

/// The agent's `registries`.
pub fn registries(far_ensemble: &str) -> Value {
    json!([
        {"layout": "curator", "root": ROOTS[0], "extras": true},
        {"layout": "serverset", "root": ROOTS[1]},
        {"name": "far", "root": FAR_ROOT, "extras": true, "ensemble": far_ensemble, "priority": 2},
    ])
}

pub fn registries_of(service: &str) -> &'static [&'static str] {
    match service {
        SEQUENTIAL => &["serverset"],
        ONLY_FAR => &["far"],
        IN_BOTH => &["curator", "far"],
        _ => &["curator"],
    }
}

pub fn is_far(path: &str) -> bool {
    path.starts_with(FAR_ROOT)
}

/// The directory that lookups of the service usually rest on.
pub fn directory(service: &str) -> String {
    let root = if service == ONLY_FAR { FAR_ROOT } else { ROOTS[usize::from(service == SEQUENTIAL)] };
    format!("{root}/{service}")
}

/// The path of an instance's second node, if it has one.
pub fn path_of_copy(service: &str, id: &str) -> Option<String> {
    (service == IN_BOTH).then(|| format!("{FAR_ROOT}/{service}/{id}"))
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

/// The one of [`SERVICES`] that has this path, in any root.
pub fn service_of(path: &str) -> Option<&'static str> {
    SERVICES.into_iter().find(|service| path.split('/').nth(2) == Some(service))
}

pub fn decode(path: &str, data: &[u8]) -> Option<Instance> {
    let service = service_of(path).filter(|service| path.starts_with(&directory(service)) || is_far(path))?;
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
