//! Spring Cloud Zookeeper: Curator's nodes, with status and metadata in a payload of Spring's class.

use serde_json::json;

use super::tree::Tree;
use super::{Layout, Reader, RuleNodes, curator};
use crate::model::{Instance, Metadata, Registration, Timestamp, labels};
use crate::store::Node;

pub const PAYLOAD_CLASS: &str = "org.springframework.cloud.zookeeper.discovery.ZookeeperInstance";
const STATUS: &str = "instance_status";

pub struct Spring(pub Tree);

impl Layout for Spring {
    fn indexes(&self) -> Vec<String> {
        vec![self.0.root.clone()]
    }

    fn service_name(&self, _: &str, child: String) -> Option<String> {
        Some(curator::service_name(child))
    }

    fn annex(&self, service: &str) -> Option<String> {
        Some(curator::annex(&self.0, service))
    }

    fn reader(&self, service: &str) -> Box<dyn Reader> {
        curator::reader(&self.0, service)
    }

    fn check(&self, registration: &Registration) -> Result<(), String> {
        curator::check_name(&registration.name)
    }

    fn encode(&self, Registration { name, instance, .. }: &Registration, since: Timestamp, _: &RuleNodes) -> Vec<Node> {
        let mut metadata = labels::with_weight(instance);
        let status = metadata.entry(STATUS.into()).or_insert_with(|| "UP".into());
        // Spring ignores Curator's `enabled`.
        if !instance.enabled && is_up(status) {
            *status = "OUT_OF_SERVICE".into();
        }
        let payload = json!({ "@class": PAYLOAD_CLASS, "id": name, "name": name, "metadata": metadata });
        let document = curator::document(name, instance, payload, since);
        vec![curator::node(&self.0, &self.0.directory(name), &instance.id, &document)]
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
