//! What a template asks for, and what it is given.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::Instance;

/// This is HAProxy's limit.
pub const MAX_WEIGHT: u64 = 256;

/// Within one rendering, equal calls get the same answer.
pub type Answers = BTreeMap<Call, Arc<Answer>>;

/// One call of a template's function, with its arguments.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Names,
    Instances(Query),
    Backends(Query),
}

/// The arguments of a call that asks about one service.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Query {
    pub service: String,
    pub tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_tag: Option<String>,
    pub zone: Option<String>,
    pub all: bool,
}

impl Call {
    pub fn service(&self) -> Option<&str> {
        match self {
            Self::Names => None,
            Self::Instances(query) | Self::Backends(query) => Some(&query.service),
        }
    }
}

/// What a call returns. Calls and answers are saved in the state directory, so their serialized form must stay readable.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// An empty list, for a call of any kind.
    Nothing,
    Names(Vec<Arc<str>>),
    Instances(Vec<Instance>),
    Backends(Vec<Backend>),
}

impl Answer {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Nothing => true,
            Self::Names(names) => names.is_empty(),
            Self::Instances(instances) => instances.is_empty(),
            Self::Backends(backends) => backends.is_empty(),
        }
    }
}

/// An instance that a load balancer can use as it stands.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Backend {
    /// `ip:port`.
    pub endpoint: String,
    pub ip: String,
    pub port: u16,
    /// The instance's weight, scaled to lie between 1 and 256.
    pub weight: u64,
    pub instance: Instance,
}

impl Backend {
    fn new(endpoint: SocketAddr, weight: u64, instance: Instance) -> Self {
        Self { endpoint: endpoint.to_string(), ip: endpoint.ip().to_string(), port: endpoint.port(), weight, instance }
    }

    /// A backend of whose instance nothing more is known.
    pub fn bare(endpoint: SocketAddr, weight: u64) -> Self {
        let instance = Instance::new(endpoint.to_string(), endpoint.ip().to_string(), Some(endpoint.port()));
        Self::new(endpoint, weight, instance)
    }
}

/// Gives one backend for each endpoint, sorted. A weight of 0 takes an instance out, unless that would leave none.
pub fn backends(located: Vec<(SocketAddr, &Instance)>) -> Vec<Backend> {
    let heaviest = located.iter().map(|(_, instance)| u64::from(instance.weight)).max().unwrap_or(0);
    let by_endpoint: BTreeMap<_, _> =
        located.into_iter().filter(|(_, instance)| instance.weight > 0 || heaviest == 0).collect();
    let mut backends = Vec::with_capacity(by_endpoint.len());
    for (endpoint, instance) in by_endpoint {
        let weight = scaled(instance.weight, heaviest);
        backends.push(Backend::new(endpoint, weight, instance.clone()));
    }
    backends
}

/// Shrinks all weights alike if the heaviest is above the limit.
fn scaled(weight: u32, heaviest: u64) -> u64 {
    let scaled = u64::from(weight) * MAX_WEIGHT / heaviest.max(MAX_WEIGHT);
    scaled.max(1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn backends_are_distinct_and_their_weights_fit(
            given in proptest::collection::vec((1..4u16, prop_oneof![Just(0), 1..300u32, any::<u32>()]), 0..6),
        ) {
            let instance = |(port, weight): &(u16, u32)| Instance { weight: *weight, ..Instance::new("i", "h", Some(*port)) };
            let instances = Vec::from_iter(given.iter().map(instance));
            let found = backends(instances.iter().map(|instance| (([192, 0, 2, 1], instance.port.unwrap()).into(), instance)).collect());
            prop_assert_eq!(found.is_empty(), given.is_empty());
            prop_assert!(found.is_sorted_by(|a, b| a.port < b.port));
            prop_assert!(found.iter().all(|backend| (1..=256).contains(&backend.weight)));
        }
    }
}
