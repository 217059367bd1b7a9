//! Dubbo's application level: an instance's node, and the document that says what its revision provides.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::{GROUP, INTERFACE, PROTOCOL, VERSION, is_plumbing};
use crate::layout::tree;
use crate::model::{Metadata, check_node_name, labels};

pub const PAYLOAD_CLASS: &str = "org.apache.dubbo.registry.zookeeper.ZookeeperInstance";
pub const REVISION: &str = "dubbo.metadata.revision";
pub const STORAGE: &str = "dubbo.metadata.storage-type";
/// The storage type that puts the document in ZooKeeper. With the default, only the provider itself has it.
pub const REMOTE: &str = "remote";
pub const ENDPOINTS: &str = "dubbo.endpoints";

/// Each export is an instance for every member of the revision.
const MAX_EXPORTS: usize = 128;
/// Each application in a mapping is a subtree to watch.
const MAX_APPLICATIONS: usize = 1024;

/// One way in which a revision provides an interface.
#[derive(Clone, PartialEq)]
pub struct Export {
    /// It overrides each instance's own.
    pub port: Option<u16>,
    pub parameters: Metadata,
}

impl Export {
    /// For want of a document: the interface's name and nothing else.
    pub fn bare(interface: &str) -> Self {
        Self { port: None, parameters: [(INTERFACE, interface)].into_iter().collect() }
    }
}

#[derive(Deserialize)]
struct Document {
    services: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    name: Option<String>,
    path: Option<String>,
    group: Option<String>,
    version: Option<String>,
    protocol: Option<String>,
    port: Option<i64>,
    #[serde(default, deserialize_with = "crate::json::any")]
    params: Value,
}

/// What a document says about one interface.
pub fn exports(data: &[u8], interface: &str) -> Result<Vec<Export>, String> {
    let entries = tree::json::<Document>(data, "Dubbo's metadata")?.services.into_values();
    let export = |entry: Entry| {
        let fields = [
            (INTERFACE, Some(interface.into())),
            (GROUP, entry.group),
            (VERSION, entry.version),
            (PROTOCOL, entry.protocol),
        ];
        let fields = fields.into_iter().filter_map(|(key, value)| Some((key, value?)));
        Export {
            port: entry.port.and_then(|port| u16::try_from(port).ok()).filter(|port| *port != 0),
            parameters: labels::entries(&entry.params).filter(|(key, _)| !is_plumbing(key)).chain(fields).collect(),
        }
    };
    Ok(entries.filter(|entry| entry.name.as_deref().or(entry.path.as_deref()) == Some(interface)).map(export).collect())
}

pub fn check_export_count(exports: &[Export]) -> Result<(), String> {
    if exports.len() > MAX_EXPORTS {
        return Err(format!("it exports one interface in more than the limit of {MAX_EXPORTS} ways"));
    }
    Ok(())
}

/// The applications in a mapping node.
pub fn names(data: &[u8]) -> Result<BTreeSet<String>, String> {
    let items = str::from_utf8(data).unwrap_or_default().split(',').map(str::trim);
    let names: BTreeSet<String> = items.filter(|name| check_node_name(name).is_ok()).map(String::from).collect();
    if names.len() > MAX_APPLICATIONS {
        return Err(format!("it names more than the limit of {MAX_APPLICATIONS} applications"));
    }
    Ok(names)
}
