//! A provider's node in a small form, from which its instances can be worked out again.

use std::sync::Arc;

use foldhash::HashSet;

use super::application::{Export, REVISION, STORAGE};
use super::{GROUP, NodeError, ServiceKey, TIMESTAMP, VERSION};
use crate::layout::{DecodeError, parse, payloads};
use crate::model::{Instance, Metadata, authority, labels};

/// What a document may add to the memory that one member's node takes.
pub const MAX_GROWTH: usize = 32 << 10;
/// Roughly what an instance takes beside its parameters.
const INSTANCE_BYTES: usize = 256;

/// Where a provider is registered. If it has a node at both levels, the interface's is listed, since it says more.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Interface,
    Application,
}

/// What one node says about a provider, before any metadata document or rule is applied.
pub struct ProviderNode {
    pub level: Level,
    address: Box<str>,
    port: u16,
    timestamp: Option<u64>,
    /// All parameters but the timestamp. The instances of one release have them in common.
    pub parameters: Arc<Metadata>,
}

/// One copy of each set of parameters.
#[derive(Default)]
pub struct ParameterPool(HashSet<Arc<Metadata>>);

impl ParameterPool {
    fn share(&mut self, parameters: Metadata) -> Arc<Metadata> {
        if let Some(known) = self.0.get(&parameters) {
            return known.clone();
        }
        let shared = Arc::new(parameters);
        self.0.insert(shared.clone());
        shared
    }

    pub fn drop_unused(&mut self) {
        self.0.retain(|parameters| Arc::strong_count(parameters) > 1);
    }
}

impl ProviderNode {
    /// Takes the address and port of `at`, and shares the parameters through the pool.
    pub fn new<'a>(
        level: Level,
        at: &Instance,
        parameters: impl Iterator<Item = (&'a str, &'a str)>,
        pool: &mut ParameterPool,
    ) -> Result<Self, DecodeError> {
        let (address, port) = parse::endpoint(&at.address, at.port)?;
        let mut timestamp = None;
        let mut common = Vec::new();
        for (key, value) in parameters {
            if key == TIMESTAMP {
                timestamp = timestamp.or(value.parse().ok());
            } else if !payloads::is_internal(key) {
                common.push((key, value));
            }
        }
        let parameters = pool.share(common.into_iter().collect());
        Ok(Self { level, address: address.into(), port, timestamp, parameters })
    }

    /// A parameter's value. As in Dubbo, a missing one is the same as an empty one.
    pub fn get(&self, key: &str) -> &str {
        self.parameters.get(key).unwrap_or_default()
    }

    /// Dubbo's Java library names its release in each URL.
    pub fn is_java_url(&self) -> bool {
        self.level == Level::Interface && !self.get("release").is_empty()
    }

    /// Refuses a document that would make far more of this node than it is: each export repeats its parameters.
    pub fn check_growth(&self, exports: &[Export]) -> Result<(), NodeError> {
        let own = memory_for(&self.parameters);
        let total: usize = exports.iter().map(|export| INSTANCE_BYTES + own + memory_for(&export.parameters)).sum();
        if total > own + MAX_GROWTH {
            return Err(NodeError::DocumentAddsTooMuch);
        }
        Ok(())
    }

    /// The name that Dubbo gives a member's node.
    pub fn authority(&self) -> String {
        authority(&self.address, self.port)
    }

    /// The provider as an instance. As in Dubbo, an export's port and parameters win over the node's own.
    pub fn instance(&self, export: Option<&Export>) -> Instance {
        let port = export.and_then(|export| export.port).unwrap_or(self.port);
        let mut instance = Instance::new(authority(&self.address, port), &*self.address, Some(port));
        let timestamp = self.timestamp.map(|timestamp| timestamp.to_string());
        let own = self.parameters.iter().filter(|(key, _)| ![REVISION, STORAGE].contains(key));
        let exported = export.into_iter().flat_map(|export| export.parameters.iter());
        let timestamp = timestamp.as_deref().map(|text| (TIMESTAMP, text));
        payloads::apply_dubbo(own.chain(timestamp).chain(exported), &mut instance);
        // One port can serve several groups and versions.
        if instance.metadata.get(GROUP).or(instance.metadata.get(VERSION)).is_some() {
            let ServiceKey { group, version, .. } = ServiceKey::of(&instance.metadata);
            instance.id = format!("{}:{version}:{group}", instance.id).trim_end_matches(':').into();
        }
        instance
    }
}

/// An estimate of the bytes that these parameters take in an instance, where each tag is a string of its own.
fn memory_for(parameters: &Metadata) -> usize {
    let text: usize = parameters.iter().map(|(key, value)| key.len() + value.len() + 12).sum();
    let tags = parameters.get(labels::TAGS).map_or(0, |tags| tags.split(',').count());
    text + tags * 2 * size_of::<String>()
}
