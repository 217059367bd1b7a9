//! What all layouts but Dubbo's have in common: a directory per service, and in it a node per instance.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{Decoded, Emit, Reader, Record, check_tags, within_limit};
use crate::model::{Instance, authority};
use crate::store::{Znode, below};

/// DNS allows no longer name.
const MAX_HOST_BYTES: usize = 255;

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

pub type Decode = fn(&Leaf) -> Result<Option<Instance>, String>;

pub struct TreeReader {
    tree: Tree,
    service: String,
    decode: Decode,
    started: bool,
    /// Whether nodes right below the service's name count too.
    pub tail_is_optional: bool,
    /// Nodes under the service's name plus this are the service's too, and are disabled.
    pub annex_suffix: Option<&'static str>,
}

impl Tree {
    pub fn directory(&self, service: &str) -> String {
        format!("{}/{service}{}", self.root, self.tail)
    }

    pub fn reader(&self, service: &str, decode: Decode) -> Box<TreeReader> {
        let (tree, service) = (self.clone(), service.into());
        Box::new(TreeReader { tree, service, decode, started: false, tail_is_optional: false, annex_suffix: None })
    }
}

impl TreeReader {
    fn top(&self) -> String {
        format!("{}/{}", self.tree.root, self.service)
    }

    fn decode(&self, path: &str, node: &Znode) -> Decoded {
        let inside = below(path, &self.tree.root).and_then(|rest| rest.rsplit_once('/'));
        let Some((directory, name)) = inside else { return Ok(None) };
        let is_ephemeral = node.owner != 0;
        let without_tail = (self.tail_is_optional && !path.ends_with(&self.tree.tail)).then_some(directory);
        let Some(service) = directory.strip_suffix(&self.tree.tail).or(without_tail) else { return Ok(None) };
        let in_annex = self.annex_suffix.and_then(|suffix| service.strip_prefix(&self.service)?.strip_prefix(suffix));
        let whole_name = in_annex.map(|nested| [&self.service, nested].concat());
        let service = whole_name.as_deref().unwrap_or(service);
        let instance = (self.decode)(&Leaf { service, name, data: within_limit(node)?, is_ephemeral })?;
        if let Some(instance) = &instance {
            check_tags(instance)?;
        }
        let nested = (service != self.service).then(|| service.into());
        Ok(instance.map(|instance| {
            Record::new(nested, Instance { enabled: instance.enabled && in_annex.is_none(), ..instance })
        }))
    }
}

impl Reader for TreeReader {
    fn new_trees(&mut self) -> Vec<String> {
        if std::mem::replace(&mut self.started, true) { Vec::new() } else { vec![self.top()] }
    }

    fn hidden_name(&self, path: &str) -> Option<String> {
        let directory = self.tree.directory(&self.service);
        if path == directory || below(&directory, path).is_some() {
            return Some(self.service.clone());
        }
        let nested = below(path, &self.top())?;
        Some(format!("{}/{}", self.service, nested.strip_suffix(&self.tree.tail).unwrap_or(nested)))
    }

    fn read(&mut self, path: Arc<str>, node: Option<&Znode>, emit: Emit) {
        let decoded = match node {
            None => Ok(None),
            // A node with children is a directory, unless it is a whole instance as well.
            Some(node) if node.has_children => self.decode(&path, node).or(Ok(None)),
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

/// Like Jackson, it ignores what follows the value. The error quotes none of the data.
pub fn json<'a, T: Deserialize<'a>>(data: &'a [u8], whose: &str) -> Result<T, String> {
    T::deserialize(&mut serde_json::Deserializer::from_slice(data))
        .map_err(|error| format!("not {whose} JSON ({:?} error at column {})", error.classify(), error.column()))
}

/// A number or its digits. Null and 0 mean none.
pub fn port(value: &Value) -> Result<Option<u16>, String> {
    let number = match value {
        Value::Null => return Ok(None),
        Value::String(text) => text.parse().ok(),
        other => other.as_u64().and_then(|number| u16::try_from(number).ok()),
    };
    number.map(|port| Some(port).filter(|port| *port != 0)).ok_or("the port is not a number from 1 to 65535".into())
}

/// An instance whose id is `host:port`, for layouts in which nothing else is both unique and stable.
pub fn instance_at(host: &str, port: Option<u16>) -> Result<Instance, String> {
    let (host, port) = (host.trim_matches(['[', ']']), port.filter(|port| *port != 0).ok_or("no port")?);
    let is_host =
        (1..=MAX_HOST_BYTES).contains(&host.len()) && host.chars().all(|c| c.is_alphanumeric() || ".-_:%".contains(c));
    is_host.then(|| Instance::new(authority(host, port), host, Some(port))).ok_or("no host name or address".into())
}

/// From `host:port`, with or without brackets.
pub fn instance_named(text: &str) -> Result<Instance, String> {
    let (host, port) = text.rsplit_once(':').ok_or("its name has no host:port")?;
    instance_at(host, port.parse().ok())
}
