//! Spring Cloud Zookeeper: Curator's nodes, with status and metadata in a payload of Spring's class.

use serde_json::json;

use super::curator::{self, Tree};
use super::{Layout, Record, labels};
use crate::model::{Instance, Metadata, Registration, Timestamp};
use crate::store::{Node, Znode};

pub const PAYLOAD_CLASS: &str = "org.springframework.cloud.zookeeper.discovery.ZookeeperInstance";
const STATUS: &str = "instance_status";

pub struct Spring(pub Tree);

impl Layout for Spring {
    fn index(&self) -> String {
        self.0.root.clone()
    }

    fn trees(&self, service: &str) -> Vec<String> {
        vec![self.0.directory(service)]
    }

    fn decode(&self, service: &str, path: &str, node: &Znode) -> Result<Option<Record>, String> {
        self.0.decode(service, path, node)
    }

    fn check(&self, _: &Registration) -> Result<(), String> {
        Ok(())
    }

    fn encode(&self, Registration { name, instance, .. }: &Registration, since: Timestamp) -> Vec<Node> {
        let mut metadata = labels::of(instance);
        let status = metadata.entry(STATUS.into()).or_insert_with(|| "UP".into());
        // Spring ignores Curator's `enabled`.
        if !instance.enabled && is_up(status) {
            *status = "OUT_OF_SERVICE".into();
        }
        let payload = json!({ "@class": PAYLOAD_CLASS, "id": name, "name": name, "metadata": metadata });
        vec![self.0.node(name, &instance.id, &curator::document(name, instance, payload, since))]
    }
}

/// Takes what Spring's payload says about an instance.
pub fn apply(metadata: Metadata, instance: &mut Instance) {
    instance.enabled &= metadata.get(STATUS).is_none_or(is_up);
    labels::apply(metadata, instance);
}

/// The test of Spring's load balancer.
fn is_up(status: &str) -> bool {
    status.trim().is_empty() || status.eq_ignore_ascii_case("UP")
}
