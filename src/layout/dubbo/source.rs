//! A provider's node in a small form, from which its instances can be worked out again.

use std::sync::Arc;

use foldhash::HashSet;

use super::application::{Export, REVISION, STORAGE};
use super::{GROUP, ServiceKey, TIMESTAMP, VERSION};
use crate::layout::tree::instance_at;
use crate::model::labels;
use crate::model::{Instance, Metadata, authority};

/// What a document may add to the memory that one member's node takes.
const MAX_GROWTH: usize = 32 << 10;
/// Roughly what an instance takes beside its parameters.
const INSTANCE_BYTES: usize = 256;

/// Of a provider's two nodes the first is listed, since it says more.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Interface,
    Application,
}

pub struct Source {
    pub level: Level,
    address: Box<str>,
    port: u16,
    timestamp: Option<u64>,
    /// All the others, which the instances of one release have in common.
    pub parameters: Arc<Metadata>,
}

/// One copy of each set of parameters.
#[derive(Default)]
pub struct Pool(HashSet<Arc<Metadata>>);

impl Pool {
    pub fn source<'a>(
        &mut self,
        level: Level,
        at: &Instance,
        parameters: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Source, String> {
        let (address, port) = (instance_at(&at.address, at.port)?.address.into(), at.port.unwrap_or(0));
        let mut timestamp = None;
        let is_common = |(key, value): &(&str, &str)| {
            timestamp = timestamp.or_else(|| value.parse().ok().filter(|_| *key == TIMESTAMP));
            *key != TIMESTAMP && !super::is_plumbing(key)
        };
        let common: Metadata = parameters.filter(is_common).collect();
        let parameters = self.0.get(&common).cloned().unwrap_or_else(|| Arc::new(common));
        self.0.insert(parameters.clone());
        Ok(Source { level, address, port, timestamp, parameters })
    }

    pub fn drop_unused(&mut self) {
        self.0.retain(|parameters| Arc::strong_count(parameters) > 1);
    }
}

impl Source {
    pub fn get(&self, key: &str) -> &str {
        self.parameters.get(key).unwrap_or_default()
    }

    /// Dubbo's Java library names its release in each URL.
    pub fn is_java_url(&self) -> bool {
        self.level == Level::Interface && !self.get("release").is_empty()
    }

    /// Refuses a document that would make far more of this node than it is: each export repeats its parameters.
    pub fn check_growth(&self, exports: &[Export]) -> Result<(), String> {
        let own = memory_for(&self.parameters);
        let total: usize = exports.iter().map(|export| INSTANCE_BYTES + own + memory_for(&export.parameters)).sum();
        if total > own + MAX_GROWTH {
            return Err(format!("its metadata document would add over {} KiB to it", MAX_GROWTH >> 10));
        }
        Ok(())
    }

    /// The name that Dubbo gives a member's node.
    pub fn authority(&self) -> String {
        authority(&self.address, self.port)
    }

    /// As in Dubbo, a document's port and parameters win over the instance's own.
    pub fn provider(&self, export: Option<&Export>) -> Instance {
        let port = export.and_then(|export| export.port).unwrap_or(self.port);
        let mut instance = Instance::new(authority(&self.address, port), &*self.address, Some(port));
        let timestamp = self.timestamp.map(|timestamp| timestamp.to_string());
        let own = self.parameters.iter().filter(|(key, _)| ![REVISION, STORAGE].contains(key));
        let exported = export.into_iter().flat_map(|export| export.parameters.iter());
        super::apply(own.chain(timestamp.as_deref().map(|text| (TIMESTAMP, text))).chain(exported), &mut instance);
        // One port can serve several groups and versions.
        if instance.metadata.get(GROUP).or(instance.metadata.get(VERSION)).is_some() {
            let ServiceKey { group, version, .. } = ServiceKey::of(&instance);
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
