//! The vocabulary that every other module shares.

pub mod check;
mod endpoint;
pub mod registry;
mod secret;
pub mod service;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::endpoint::{Endpoint, authority, is_host_name, parse_port};
pub use self::secret::Secret;
pub use crate::json::Json;

pub const DEFAULT_WEIGHT: u32 = 100;
/// The metadata key under which a node keeps [`Instance::eureka`], since no layout has another place for it.
pub const EUREKA_KEY: &str = "eureka.instance";
const MAX_NAME_BYTES: usize = 255;

/// One endpoint of a service, as lookups show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub id: String,
    /// An IP address or a host name.
    pub address: String,
    /// Null only with `all=true`, since such an instance is not usable.
    pub port: Option<u16>,
    pub tls_port: Option<u16>,
    pub weight: u32,
    pub zone: Option<String>,
    pub tags: Vec<String>,
    #[schemars(with = "BTreeMap<String, String>")]
    pub metadata: Metadata,
    pub enabled: bool,
    /// The instance's base URI, when its node gives one other than `http://address:port`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    /// Curator's free-form payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub payload: Option<Json>,
    /// If a Eureka client registered it: the rest of its record, in a form that may change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub eureka: Option<Json>,
}

impl Instance {
    pub fn new(id: impl Into<String>, address: impl Into<String>, port: Option<u16>) -> Self {
        Self {
            id: id.into(),
            address: address.into(),
            port,
            tls_port: None,
            weight: DEFAULT_WEIGHT,
            zone: None,
            tags: Vec::new(),
            metadata: Metadata::default(),
            enabled: true,
            uri: None,
            payload: None,
            eureka: None,
        }
    }

    pub fn is_usable(&self) -> bool {
        self.enabled && self.port.is_some()
    }

    /// Leaves only the app's own keys in the metadata of a node that was read.
    pub fn separate_eureka(&mut self) {
        if let Some(record) = self.metadata.get(EUREKA_KEY).and_then(crate::json::parse_object) {
            self.eureka = Some(Json::of(&record));
            self.metadata = self.metadata.iter().filter(|(key, _)| *key != EUREKA_KEY).collect();
        }
    }

    /// Whether it has any of the fields for which Curator's format has no place.
    pub fn has_extras(&self) -> bool {
        !self.tags.is_empty() || !self.metadata.is_empty() || self.weight != DEFAULT_WEIGHT || self.zone.is_some()
    }
}

/// A local instance as a layout publishes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub name: String,
    pub instance: Instance,
    pub dubbo: DubboExport,
}

/// What a service is to Dubbo. With no interface or no application, its name stands in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DubboExport {
    pub interfaces: Vec<String>,
    pub application: Option<String>,
    pub protocol: Option<String>,
    /// Empty for none, like `version`.
    pub group: String,
    pub version: String,
    pub parameters: Metadata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// No check has finished yet.
    Unknown,
    Up,
    Down,
}

/// A sorted string map in two allocations, which takes a fraction of a `BTreeMap`'s memory at these sizes.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Metadata {
    /// Each key and then its value, with nothing between.
    text: Box<str>,
    /// Where each key starts, where its value starts, and where that ends.
    bounds: Box<[[u32; 3]]>,
}

impl Metadata {
    pub fn get(&self, key: &str) -> Option<&str> {
        let position = self.bounds.binary_search_by(|bounds| self.entry(bounds).0.cmp(key)).ok()?;
        Some(self.entry(&self.bounds[position]).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.bounds.iter().map(|bounds| self.entry(bounds))
    }

    pub fn is_empty(&self) -> bool {
        self.bounds.is_empty()
    }

    fn entry(&self, bounds: &[u32; 3]) -> (&str, &str) {
        let [key, value, end] = bounds.map(|at| at as usize);
        (&self.text[key..value], &self.text[value..end])
    }
}

/// Of two equal keys, the later wins.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Metadata {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs = Vec::from_iter(pairs);
        let sorted: BTreeMap<&str, &str> = pairs.iter().map(|(key, value)| (key.as_ref(), value.as_ref())).collect();
        let mut text = String::with_capacity(sorted.iter().map(|(key, value)| key.len() + value.len()).sum());
        let append = |(key, value): (&str, &str)| {
            let start = text.len();
            text.extend([key, value]);
            [start, start + key.len(), text.len()].map(|at| at as u32)
        };
        let bounds = sorted.into_iter().map(append).collect();
        Self { text: text.into(), bounds }
    }
}

impl std::fmt::Debug for Metadata {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Metadata {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(BTreeMap::<String, String>::deserialize(deserializer)?.into_iter().collect())
    }
}

/// Wall-clock time, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The end of the year 9999, past which RFC 3339 has no spelling.
    const LAST: u64 = 253_402_300_799_000;

    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn after(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis() as u64))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub fn rfc3339(self) -> String {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(self.0.min(Self::LAST))).to_string()
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}

/// Checks that `text` can be one znode's name for every ZooKeeper client.
pub fn check_node_name(text: &str) -> Result<(), String> {
    // Java's client refuses the private-use area, the specials and all that needs a surrogate pair.
    let refused = |c: &char| c.is_control() || matches!(c, '/' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    match text.chars().find(refused) {
        Some(c) => Err(format!("a znode name cannot contain {c:?}")),
        None if matches!(text, "" | "." | "..") => Err(format!("{text:?} cannot be a znode name")),
        None if text.len() > MAX_NAME_BYTES => Err(format!("the limit is {MAX_NAME_BYTES} bytes")),
        None => Ok(()),
    }
}

/// The candidate that `typed` most likely meant, if any is close.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&typed, candidate), candidate));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}
