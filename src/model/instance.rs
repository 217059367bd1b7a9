//! An instance of a service, as it is looked up and as it is published.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::endpoint::location;
use super::labels::WEIGHT;
use super::{Endpoint, Extensions, Json, Metadata, Shared};

pub const DEFAULT_WEIGHT: u32 = 100;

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
    #[schemars(with = "Option<String>")]
    pub zone: Shared<Option<String>>,
    #[schemars(with = "Vec<String>")]
    pub tags: Shared<Vec<String>>,
    #[schemars(with = "BTreeMap<String, String>")]
    pub metadata: Metadata,
    pub enabled: bool,
    /// If this is present, lookups give the instance only to callers that ask for one of its tags.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved: Option<Box<Reservation>>,
    /// The instance's base URI, when its node gives one other than `http://address:port`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    /// Curator's free-form payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub payload: Option<Shared<Json>>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub extensions: Extensions,
}

/// The callers for whom an instance is set aside, as a canary is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reservation {
    /// They are among the instance's tags too. If there are none, no caller gets the instance.
    pub tags: Vec<String>,
    /// The metadata key by which the fleet's own consumers ask for such a tag. A filter on it counts as asking.
    pub key: String,
}

impl Instance {
    /// An enabled instance with the default weight, and no other field set.
    pub fn new(id: impl Into<String>, address: impl Into<String>, port: Option<u16>) -> Self {
        Self {
            id: id.into(),
            address: address.into(),
            port,
            tls_port: None,
            weight: DEFAULT_WEIGHT,
            zone: Shared::default(),
            tags: Shared::default(),
            metadata: Metadata::default(),
            enabled: true,
            reserved: None,
            uri: None,
            payload: None,
            extensions: Extensions::default(),
        }
    }

    /// Sets the instance aside, and adds the reservation's tags to its own.
    pub fn reserve(&mut self, reservation: Reservation) {
        let mut tags = self.tags.to_vec();
        for tag in &reservation.tags {
            if !tags.contains(tag) {
                tags.push(tag.clone());
            }
        }
        self.tags = tags.into();
        self.reserved = Some(Box::new(reservation));
    }

    /// Whether it can take calls at all.
    pub fn is_usable(&self) -> bool {
        self.enabled && self.port.is_some()
    }

    /// Gives its address at `port`, and then at `tls_port` if that is another one.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        let other_port = self.tls_port.filter(|tls_port| Some(*tls_port) != self.port);
        let ports = self.port.into_iter().chain(other_port);
        ports.map(|port| Endpoint { host: self.address.clone(), port }).collect()
    }

    /// Gives its address, with its port if it has one.
    pub fn location(&self) -> String {
        location(&self.address, self.port)
    }
}

/// A local instance as a layout publishes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub name: String,
    pub instance: Instance,
    /// Whether the service sets a weight. If not, the instance has the default one, or a part of that during a warm-up.
    pub has_weight: bool,
    pub dubbo: DubboExport,
}

impl Registration {
    /// Sets the weight, also where the metadata has an entry that readers would take for it.
    pub fn set_weight(&mut self, weight: u32) {
        let instance = &mut self.instance;
        instance.weight = weight;
        if instance.metadata.get(WEIGHT).is_some() {
            let text = weight.to_string();
            instance.metadata = instance.metadata.iter().chain([(WEIGHT, text.as_str())]).collect();
        }
    }
}

/// What a service is to Dubbo. If it names no interface or no application, the service's name stands in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DubboExport {
    pub interfaces: Vec<String>,
    pub application: Option<String>,
    pub protocol: Option<String>,
    /// As in Dubbo's own URLs, an empty group or version means that there is none.
    pub group: String,
    pub version: String,
    pub parameters: Metadata,
}

// A doc comment here would become part of the OpenAPI document.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// No check has finished yet.
    Unknown,
    Up,
    Down,
}
