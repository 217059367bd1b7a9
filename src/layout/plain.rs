//! An address as a node's name: `<root>/<name>/<ip>:<port>`, whatever the data.

use super::tree::{Tree, instance_named};
use super::{Layout, Reader, RuleNodes};
use crate::model::{Registration, Timestamp, authority};
use crate::store::{Format, Mode, Node, Parents};

pub struct Plain(pub Tree);

impl Layout for Plain {
    fn indexes(&self) -> Vec<String> {
        vec![self.0.root.clone()]
    }

    fn reader(&self, service: &str) -> Box<dyn Reader> {
        self.0.reader(service, |leaf| instance_named(leaf.name).map(Some))
    }

    fn encode(&self, Registration { name, instance, .. }: &Registration, _: Timestamp, _: &RuleNodes) -> Vec<Node> {
        let Some(port) = instance.port.filter(|_| instance.enabled) else { return Vec::new() };
        let root = &self.0.root;
        let path = format!("{}/{}", self.0.directory(name), authority(&instance.address, port));
        let node = Node::new(path, "", Mode::Ephemeral, Parents::ContainersBelow(root.clone()));
        vec![node.guarded(root, Format::Plain)]
    }
}
