//! What Spring's and Dubbo's keys say about an instance. Both put them into the payloads of Curator's nodes.

use super::secrets::is_credential;
use crate::model::{Instance, Metadata, labels};

pub const SPRING_CLASS: &str = "org.springframework.cloud.zookeeper.discovery.ZookeeperInstance";
pub const SPRING_STATUS: &str = "instance_status";
pub const DUBBO_CLASS: &str = "org.apache.dubbo.registry.zookeeper.ZookeeperInstance";
pub const ENDPOINTS: &str = "dubbo.endpoints";

/// Takes what Spring's payload says about an instance.
pub fn apply_spring(metadata: Metadata, instance: &mut Instance) {
    instance.enabled &= metadata.get(SPRING_STATUS).is_none_or(is_up);
    labels::apply(metadata, instance);
}

/// Whether Spring's load balancer would call an instance with this status.
pub fn is_up(status: &str) -> bool {
    status.trim().is_empty() || status.eq_ignore_ascii_case("UP")
}

/// Takes what a provider's parameters say about it.
pub fn apply_dubbo<'a>(parameters: impl Iterator<Item = (&'a str, &'a str)>, instance: &mut Instance) {
    let shown = parameters.filter(|(key, value)| !is_internal(key) && !is_credential(key, value) && !value.is_empty());
    let metadata: Metadata = shown.collect();
    instance.enabled = metadata.get("enabled").is_none_or(is_true) && !metadata.get("disabled").is_some_and(is_true);
    labels::apply(metadata, instance);
}

/// Whether a parameter is Dubbo's own business. Those say nothing to a caller, and would be most of a large list.
pub fn is_internal(key: &str) -> bool {
    matches!(key, "anyhost" | "background" | "category" | "deprecated" | "dubbo" | "dynamic" | "generic" | "pid")
        || matches!(key, "side" | "service-name-mapping" | "prefer.serialization" | "meta-v" | "REGISTRY_CLUSTER")
        || matches!(key, "methods" | ENDPOINTS | "dubbo.metadata-service.url-params")
}

/// Reads a flag as Java's `parseBoolean` does.
pub fn is_true(text: &str) -> bool {
    text.eq_ignore_ascii_case("true")
}
