//! Dubbo's application level: an instance's node, and the document that says what its revision provides.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::{GROUP, INTERFACE, NodeError, PROTOCOL, VERSION};
use crate::layout::payloads::is_internal;
use crate::layout::{DecodeError, parse};
use crate::model::{Metadata, check_node_name, labels};

pub const REVISION: &str = "dubbo.metadata.revision";
pub const STORAGE: &str = "dubbo.metadata.storage-type";
/// The storage type that puts the document in ZooKeeper. With the default, only the provider itself has it.
pub const REMOTE: &str = "remote";

/// Each export is an instance for every member of the revision.
pub const MAX_EXPORTS: usize = 128;
/// Each application in a mapping is a subtree to watch.
pub const MAX_APPLICATIONS: usize = 1024;

/// One way in which a revision provides an interface.
#[derive(Clone, PartialEq)]
pub struct Export {
    /// This port overrides each instance's own.
    pub port: Option<u16>,
    pub parameters: Metadata,
}

impl Export {
    /// The export that is assumed where there is no document. It has the interface's name and nothing else.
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

impl Entry {
    fn provides(&self, interface: &str) -> bool {
        self.name.as_deref().or(self.path.as_deref()) == Some(interface)
    }

    fn into_export(self, interface: &str) -> Export {
        let port = self.port.and_then(|port| u16::try_from(port).ok()).filter(|port| *port != 0);
        let mut parameters: Vec<_> = labels::entries(&self.params).filter(|(key, _)| !is_internal(key)).collect();
        parameters.push((INTERFACE, interface.into()));
        for (key, field) in [(GROUP, self.group), (VERSION, self.version), (PROTOCOL, self.protocol)] {
            if let Some(value) = field {
                parameters.push((key, value));
            }
        }
        Export { port, parameters: parameters.into_iter().collect() }
    }
}

/// What a document says about one interface.
pub fn exports(data: &[u8], interface: &str) -> Result<Vec<Export>, DecodeError> {
    let document: Document = parse::json(data, "Dubbo's metadata")?;
    let entries = document.services.into_values().filter(|entry| entry.provides(interface));
    Ok(entries.map(|entry| entry.into_export(interface)).collect())
}

pub fn check_export_count(exports: &[Export]) -> Result<(), NodeError> {
    if exports.len() > MAX_EXPORTS {
        return Err(NodeError::TooManyExports);
    }
    Ok(())
}

/// The applications in a mapping node.
pub fn names(data: &[u8]) -> Result<BTreeSet<String>, NodeError> {
    let items = str::from_utf8(data).unwrap_or_default().split(',').map(str::trim);
    let names: BTreeSet<String> = items.filter(|name| check_node_name(name).is_ok()).map(String::from).collect();
    if names.len() > MAX_APPLICATIONS {
        return Err(NodeError::TooManyApplications);
    }
    Ok(names)
}
