//! Spring Cloud Zookeeper: Curator's nodes, with status and metadata in a payload of Spring's class.

use serde_json::json;

use super::payloads::{SPRING_CLASS, SPRING_STATUS, is_up};
use super::tree::Tree;
use super::{CheckError, Decoder, Layout, RuleNodes, curator};
use crate::model::{Registration, Timestamp, labels};
use crate::store::{Format, NodeSpec};

/// The `spring` layout. It reads all that the `curator` layout reads, and differs only in what it writes.
pub struct Spring(pub Tree);

impl Layout for Spring {
    fn indexes(&self) -> Vec<String> {
        vec![self.0.root.clone()]
    }

    fn reads(&self, format: &Format) -> bool {
        format.is_curator_json()
    }

    fn service_name(&self, _: &str, child: String) -> Option<String> {
        Some(curator::service_name(child))
    }

    fn optional_tree(&self, service: &str) -> Option<String> {
        Some(curator::disabled_directory(&self.0, service))
    }

    fn decoder(&self, service: &str) -> Box<dyn Decoder> {
        curator::decoder(&self.0, service)
    }

    fn check(&self, registration: &Registration) -> Result<(), CheckError> {
        curator::check_name(&registration.name)
    }

    fn encode(&self, registration: &Registration, since: Timestamp, _: &RuleNodes) -> Vec<NodeSpec> {
        let Registration { name, instance, .. } = registration;
        let mut metadata = labels::with_weight(instance);
        let status = metadata.entry(SPRING_STATUS.into()).or_insert_with(|| "UP".into());
        // Spring ignores Curator's `enabled`.
        if !instance.enabled && is_up(status) {
            *status = "OUT_OF_SERVICE".into();
        }
        let payload = json!({ "@class": SPRING_CLASS, "id": name, "name": name, "metadata": metadata });
        let document = curator::document(name, instance, payload, since);
        vec![curator::node(&self.0, &self.0.directory(name), &instance.id, &document)]
    }
}
