//! The conventions by which fleets store instances in ZooKeeper, each as a pure codec.

mod curator;
pub mod labels;
mod spring;
mod uri_spec;

use std::sync::Arc;

use crate::config::registry::{LayoutKind, Registry};
use crate::config::service::Service;
use crate::model::{Instance, Registration, Timestamp};
use crate::store::{Node, Znode};

/// Larger nodes are neither written nor decoded.
pub const MAX_NODE_BYTES: usize = 64 << 10;

pub trait Layout: Send + Sync {
    /// The directory whose children name the services.
    fn index(&self) -> String;

    /// The service that a child of the index stands for, if any.
    fn service_name(&self, child: &str) -> Option<String> {
        Some(child.into())
    }

    /// The subtrees that describe a service. Each gets one recursive watch.
    fn trees(&self, service: &str) -> Vec<String>;

    /// Whether a node in those subtrees, or one below it, can matter. Others are never read.
    fn follows(&self, _service: &str, _path: &str) -> bool {
        true
    }

    /// `Ok(None)` for a node that only gives structure. The error says why a node is skipped.
    fn decode(&self, service: &str, path: &str, node: &Znode) -> Result<Option<Record>, String>;

    /// Says why an instance cannot be written here without harm to the layout's own consumers.
    fn check(&self, registration: &Registration) -> Result<(), String>;

    /// `since` is when the instance came into service.
    fn encode(&self, registration: &Registration, since: Timestamp) -> Vec<Node>;

    /// Whether the operator has yet to say if this registry carries tags, metadata, weight and zone.
    fn extras_are_undecided(&self) -> bool {
        false
    }
}

/// What one node says about a service.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// The whole name, such as `com/example/orders`, of an instance that is nested below the service.
    pub nested: Option<Box<str>>,
    pub instance: Instance,
}

pub fn of(registry: &Registry) -> Arc<dyn Layout> {
    let tree = curator::Tree { root: registry.root.clone() };
    match registry.layout {
        LayoutKind::Curator => Arc::new(curator::Curator { tree, extras: registry.extras }),
        LayoutKind::Spring => Arc::new(spring::Spring(tree)),
    }
}

/// Checks that a service can be written to each of its registries.
pub fn check(service: &Service) -> Result<(), String> {
    for layout in service.registries.iter().map(of) {
        layout.check(&service.registration)?;
        let nodes = layout.encode(&service.registration, Timestamp(0));
        if nodes.iter().any(|node| node.path.len() + node.data.len() > MAX_NODE_BYTES) {
            return Err(format!("this instance's node would be over the limit of {} KiB", MAX_NODE_BYTES >> 10));
        }
    }
    Ok(())
}
