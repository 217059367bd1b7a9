//! What all layouts but Dubbo's have in common: a directory per service, and in it a node per instance.

use std::sync::Arc;

use super::{DecodeError, Decoded, Decoder, Emit, Record, check_tags, within_limit};
use crate::model::Instance;
use crate::store::{Znode, below};

/// Instances live at `<root>/<service><tail>/<leaf>`. A service's name can have slashes.
#[derive(Clone)]
pub struct Tree {
    pub root: String,
    pub tail: String,
}

/// A node in a service's directory.
pub struct Leaf<'a> {
    pub service: &'a str,
    pub name: &'a str,
    pub data: &'a [u8],
    pub is_ephemeral: bool,
}

/// A layout's way to read one node. It gives `Ok(None)` for a node that belongs there but is no instance.
pub type DecodeLeaf = fn(&Leaf) -> Result<Option<Instance>, DecodeError>;

/// Decodes a service, and those nested below it, in a layout where each node is one instance by itself.
pub struct TreeDecoder {
    tree: Tree,
    service: String,
    decode_leaf: DecodeLeaf,
    has_given_tree: bool,
    /// Whether nodes right below the service's name count too.
    pub tail_is_optional: bool,
    /// Nodes under the service's name plus this suffix are the service's too, and are disabled.
    pub disabled_suffix: Option<&'static str>,
    /// Whether an instance whose node is written over counts as registered anew.
    pub rewriting_registers: bool,
}

impl Tree {
    pub fn directory(&self, service: &str) -> String {
        format!("{}/{service}{}", self.root, self.tail)
    }

    pub fn decoder(&self, service: &str, decode_leaf: DecodeLeaf) -> Box<TreeDecoder> {
        Box::new(TreeDecoder {
            tree: self.clone(),
            service: service.into(),
            decode_leaf,
            has_given_tree: false,
            tail_is_optional: false,
            disabled_suffix: None,
            rewriting_registers: false,
        })
    }
}

impl TreeDecoder {
    /// The node below which lie the service's instances and its nested services.
    fn top(&self) -> String {
        format!("{}/{}", self.tree.root, self.service)
    }

    /// The service's name as the path spells it, and the node's name. `None` if no instance can lie at this path.
    fn split<'a>(&self, path: &'a str) -> Option<(&'a str, &'a str)> {
        let (directory, name) = below(path, &self.tree.root)?.rsplit_once('/')?;
        match directory.strip_suffix(&self.tree.tail) {
            Some(service) => Some((service, name)),
            None if self.tail_is_optional && !path.ends_with(&self.tree.tail) => Some((directory, name)),
            None => None,
        }
    }

    /// The name without the suffix that marks disabled instances, or `None` if it has no such suffix.
    fn without_disabled_suffix(&self, spelled: &str) -> Option<String> {
        let suffix = self.disabled_suffix?;
        let nested = spelled.strip_prefix(&self.service)?.strip_prefix(suffix)?;
        Some([&self.service, nested].concat())
    }

    fn decode(&self, path: &str, node: &Znode) -> Decoded {
        let Some((spelled, name)) = self.split(path) else { return Ok(None) };
        let disabled_service = self.without_disabled_suffix(spelled);
        let service = disabled_service.as_deref().unwrap_or(spelled);
        let leaf = Leaf { service, name, data: within_limit(node)?, is_ephemeral: node.owner != 0 };
        let Some(mut instance) = (self.decode_leaf)(&leaf)? else { return Ok(None) };
        check_tags(&instance)?;
        if disabled_service.is_some() {
            instance.enabled = false;
        }
        let nested = if service == self.service { None } else { Some(service.into()) };
        Ok(Some(Record::new(nested, instance)))
    }
}

impl Decoder for TreeDecoder {
    fn new_trees(&mut self) -> Vec<String> {
        if self.has_given_tree {
            return Vec::new();
        }
        self.has_given_tree = true;
        vec![self.top()]
    }

    fn hidden_name(&self, path: &str) -> Option<String> {
        let directory = self.tree.directory(&self.service);
        if path == directory || below(&directory, path).is_some() {
            return Some(self.service.clone());
        }
        let nested = below(path, &self.top())?;
        let nested = nested.strip_suffix(&self.tree.tail).unwrap_or(nested);
        Some(format!("{}/{nested}", self.service))
    }

    fn registered_in(&self, node: &Znode) -> i64 {
        if self.rewriting_registers { node.stamp.modified } else { node.stamp.created }
    }

    fn nests_below(&self) -> Option<String> {
        Some(self.top())
    }

    fn read(&mut self, path: Arc<str>, node: Option<&Znode>, emit: Emit) {
        let decoded = match node {
            None => Ok(None),
            // A node that has or had children is a directory, unless it is a whole instance as well.
            Some(node) if node.has_children || node.stamp.children != 0 => self.decode(&path, node).or(Ok(None)),
            Some(node) => self.decode(&path, node),
        };
        emit(path, decoded);
    }
}

impl Leaf<'_> {
    /// Where parents are persistent, a nested service's directory outlasts its instances.
    pub fn is_empty_directory(&self) -> bool {
        !self.is_ephemeral && self.data.is_empty()
    }
}
