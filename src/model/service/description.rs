//! What every source of services hands to `local`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ContainerState, Lease};
use crate::model::check::CheckDescription;
use crate::model::{DubboExport, Json, Metadata};

/// A service as its source describes it.
///
/// It holds nothing that comes from the agent's `advertise`, `zone` or `registries`, so it can be resolved again
/// whenever those change.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub name: String,
    /// `None` stands for an id made of the name, the address and the port.
    pub id: Option<String>,
    /// `None` stands for the address that the agent advertises.
    pub address: Option<String>,
    /// `None` stands for a job that takes no calls, and is registered only to be seen.
    pub port: Option<u16>,
    pub tls_port: Option<u16>,
    pub tags: Vec<String>,
    pub metadata: Metadata,
    /// `None` stands for the default weight.
    pub weight: Option<u32>,
    /// `None` stands for the agent's zone.
    pub zone: Option<String>,
    pub enabled: bool,
    pub payload: Option<Json>,
    pub dubbo: Option<Box<DubboExport>>,
    /// The names of the registries to write it to. An empty list stands for all of them.
    pub registries: Vec<String>,
    /// A service with neither a check nor a lease gets a TCP check of `port`, and one of `tls_port`.
    pub checks: Vec<CheckDescription>,
    pub lease: Option<Lease>,
    /// Whether a run-time registration is removed once its listener has vanished.
    pub forgets_on_exit: bool,
    pub starts_drained: bool,
    pub warm_up: Duration,
    /// This is set if a container runs the service. Its address is then the engine's word, and no user's.
    pub container: Option<ContainerState>,
}

// With `Eq`, two `Arc`s of one description compare by their pointers alone.
impl Eq for Description {}

impl Description {
    /// A service that leaves everything else to the defaults.
    pub fn new(name: impl Into<String>, port: u16) -> Self {
        Self {
            name: name.into(),
            id: None,
            address: None,
            port: Some(port),
            tls_port: None,
            tags: Vec::new(),
            metadata: Metadata::default(),
            weight: None,
            zone: None,
            enabled: true,
            payload: None,
            dubbo: None,
            registries: Vec::new(),
            checks: Vec::new(),
            lease: None,
            forgets_on_exit: false,
            starts_drained: false,
            warm_up: Duration::ZERO,
            container: None,
        }
    }
}

/// The source of a description. As text, it is what the status shows.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Declared(Declarer),
    Registered(Registrar),
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Declared(declarer) => declarer.fmt(formatter),
            Self::Registered(Registrar::Api) => formatter.write_str("the HTTP API"),
            Self::Registered(Registrar::Eureka) => formatter.write_str("a Eureka client"),
        }
    }
}

/// One owner's source, which gives its whole set of services at each start and at each change.
///
/// Of two that ask for a free id at the same time, the lesser gets it. The state file remembers which holds each id, so
/// a declarer's name must outlast a restart. As text, it says where a user changes the services.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Declarer {
    /// The `services` list of agent.yaml.
    Config,
    /// The service file with this path.
    File(Arc<str>),
    Container(ContainerName),
}

/// Which container is meant. Only the ids are compared, so a container that is renamed keeps what it holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContainerName {
    pub id: Arc<str>,
    /// The name that people know it by.
    pub shown: Arc<str>,
}

impl Ord for ContainerName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

impl PartialOrd for ContainerName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ContainerName {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for ContainerName {}

impl fmt::Display for Declarer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Config => formatter.write_str("agent.yaml"),
            Self::File(path) => formatter.write_str(path),
            Self::Container(name) => write!(formatter, "container {}", name.shown),
        }
    }
}

/// A source that registers one service at a time, which the agent then has to remember.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Registrar {
    /// `PUT /v1/local/{id}`.
    Api,
    /// A Eureka client.
    Eureka,
}

/// A description with its origin.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub origin: Origin,
    pub description: Arc<Description>,
}
