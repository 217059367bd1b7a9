//! An address as a node's name: `<root>/<name>/<ip>:<port>`, whatever the data.

use super::tree::Tree;
use super::{Decoder, Layout, RuleNodes, parse};
use crate::model::{Registration, Timestamp, authority};
use crate::store::{Format, Mode, NodeSpec, Parents};

/// The `plain` layout. It carries an address and a port, and nothing else.
pub struct Plain(pub Tree);

impl Layout for Plain {
    fn indexes(&self) -> Vec<String> {
        vec![self.0.root.clone()]
    }

    fn decoder(&self, service: &str) -> Box<dyn Decoder> {
        self.0.decoder(service, |leaf| parse::instance_named(leaf.name).map(Some))
    }

    fn encode(&self, registration: &Registration, _: Timestamp, _: &RuleNodes) -> Vec<NodeSpec> {
        let Registration { name, instance, .. } = registration;
        if !instance.enabled {
            return Vec::new();
        }
        let Some(port) = instance.port else { return Vec::new() };
        let root = &self.0.root;
        let path = format!("{}/{}", self.0.directory(name), authority(&instance.address, port));
        let node = NodeSpec::new(path, "", Mode::Ephemeral, Parents::ContainersBelow(root.clone()));
        vec![node.guarded(root, Format::Plain)]
    }
}
