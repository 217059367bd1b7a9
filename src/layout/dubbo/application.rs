//! Dubbo's application level: an instance's node, and the document that says what its revision provides.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::parameters::{is_discarded, memory_for};
use super::{GROUP, INTERFACE, NodeError, PROTOCOL, VERSION};
use crate::layout::payloads::ENDPOINTS;
use crate::layout::{DecodeError, parse};
use crate::model::{Metadata, check_node_name, labels};

pub const REVISION: &str = "dubbo.metadata.revision";
pub const STORAGE: &str = "dubbo.metadata.storage-type";
/// The storage type that puts the document in ZooKeeper. With the default, only the provider itself has it.
pub const REMOTE: &str = "remote";

/// Each export is an instance for every member of the revision.
const MAX_EXPORTS: usize = 128;
const MAX_EXPORT_BYTES: usize = 64 << 10;
/// An entry takes far more memory than its text. A document with this many real ones is over any limit on its size.
pub const MAX_ENTRIES: usize = 8192;
/// Each application in a mapping is a subtree to watch.
const MAX_APPLICATIONS: usize = 1024;
/// Dubbo has fewer protocols than this, and each is an instance.
const MAX_ENDPOINTS: usize = 8;
const TRIPLE: &str = "tri";

/// One way in which a revision provides an interface.
pub struct Export {
    /// This port overrides each instance's own.
    pub port: Option<u16>,
    pub parameters: Metadata,
}

/// What a member's node says about its ports.
pub struct Member {
    pub endpoints: Vec<ProtocolPort>,
    /// It is `None` unless the member tells its revision's document over Triple.
    pub metadata_service: Option<MetadataService>,
}

pub struct ProtocolPort {
    pub protocol: String,
    pub port: u16,
}

#[derive(Clone, Copy)]
pub struct MetadataService {
    pub port: u16,
    /// The second version is plain gRPC. A Java provider has it if it has protobuf's library.
    pub has_version_2: bool,
}

impl Member {
    pub fn parse(data: &[u8]) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Stored {
            #[serde(default, deserialize_with = "crate::json::any")]
            payload: Value,
        }
        let stored: Stored = parse::json(data, "Curator's")?;
        let metadata = &stored.payload["metadata"];
        let embedded = |key: &str| {
            let text = metadata[key].as_str().unwrap_or_default();
            crate::json::any(&mut serde_json::Deserializer::from_str(text)).unwrap_or_default()
        };

        let listed = embedded(ENDPOINTS);
        let endpoints = listed.as_array().into_iter().flatten().filter_map(ProtocolPort::of).take(MAX_ENDPOINTS);
        let endpoints = Vec::from_iter(endpoints);
        let has_version_2 = metadata["meta-v"] == "2.0.0";
        let announced = ProtocolPort::of(&embedded("dubbo.metadata-service.url-params"));
        // The second version is on Triple's port, even where the node announces the first on another protocol.
        let mut candidates = announced.iter().chain(endpoints.iter().filter(|_| has_version_2));
        let triple = candidates.find(|endpoint| endpoint.protocol == TRIPLE);
        let metadata_service = triple.map(|endpoint| MetadataService { port: endpoint.port, has_version_2 });
        Ok(Self { endpoints, metadata_service })
    }
}

impl ProtocolPort {
    fn of(object: &Value) -> Option<Self> {
        let port = parse::port(&object["port"]).ok()??;
        Some(Self { protocol: object[PROTOCOL].as_str()?.into(), port })
    }
}

/// All that a revision provides.
#[derive(Deserialize)]
pub struct Document {
    #[serde(deserialize_with = "leading_entries")]
    pub services: BTreeMap<String, Entry>,
}

/// Keeps one entry more than the limit, and passes over the rest.
fn leading_entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Entry>, D::Error> {
    struct Entries;

    impl<'de> Visitor<'de> for Entries {
        type Value = BTreeMap<String, Entry>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut entries = BTreeMap::new();
            while let Some((key, entry)) = map.next_entry()? {
                if entries.len() <= MAX_ENTRIES {
                    entries.insert(key, entry);
                }
            }
            Ok(entries)
        }
    }
    deserializer.deserialize_map(Entries)
}

#[derive(Deserialize)]
pub struct Entry {
    pub name: Option<String>,
    pub path: Option<String>,
    pub group: Option<String>,
    pub version: Option<String>,
    pub protocol: Option<String>,
    pub port: Option<i64>,
    #[serde(default, deserialize_with = "crate::json::any")]
    pub params: Value,
}

impl Entry {
    fn provides(&self, interface: &str) -> bool {
        self.name.as_deref().or(self.path.as_deref()) == Some(interface)
    }

    fn into_export(self, interface: &str) -> Export {
        let port = self.port.and_then(|port| u16::try_from(port).ok()).filter(|port| *port != 0);
        let mut parameters: Vec<_> = labels::entries(&self.params).filter(|(key, _)| !is_discarded(key)).collect();
        parameters.push((INTERFACE, interface.into()));
        for (key, field) in [(GROUP, self.group), (VERSION, self.version), (PROTOCOL, self.protocol)] {
            if let Some(value) = field {
                parameters.push((key, value));
            }
        }
        Export { port, parameters: parameters.into_iter().collect() }
    }
}

impl Document {
    pub fn parse(data: &[u8]) -> Result<Self, DecodeError> {
        parse::json(data, "Dubbo's metadata")
    }

    /// What it says about one interface.
    pub fn exports(self, interface: &str) -> Result<Vec<Export>, DecodeError> {
        if self.services.len() > MAX_ENTRIES {
            return Err(NodeError::TooManyEntries { limit: MAX_ENTRIES }.into());
        }
        let entries = self.services.into_values().filter(|entry| entry.provides(interface));
        let exports = Vec::from_iter(entries.map(|entry| entry.into_export(interface)));
        if exports.len() > MAX_EXPORTS {
            return Err(NodeError::TooManyExports { limit: MAX_EXPORTS }.into());
        }
        if exports.iter().map(|export| memory_for(&export.parameters)).sum::<usize>() > MAX_EXPORT_BYTES {
            return Err(NodeError::ExportsTooLarge { limit: MAX_EXPORT_BYTES }.into());
        }
        Ok(exports)
    }
}

/// The applications in a mapping node.
pub fn names(data: &[u8]) -> Result<BTreeSet<String>, NodeError> {
    let items = str::from_utf8(data).unwrap_or_default().split(',').map(str::trim);
    let names: BTreeSet<String> = items.filter(|name| check_node_name(name).is_ok()).map(String::from).collect();
    if names.len() > MAX_APPLICATIONS {
        return Err(NodeError::TooManyApplications { limit: MAX_APPLICATIONS });
    }
    Ok(names)
}
