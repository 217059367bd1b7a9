//! The parts of the agent's status. The doc comments of those with a schema appear in the OpenAPI document.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::{CacheStatus, ConfigStatus, HiddenInstance, ServiceStatus};
use crate::config::Config;
use crate::discovery::EnsembleCache;
use crate::store::{Link, Session};
use crate::telemetry::faults::Fault;

// This is the state of the engine at one moment.
#[derive(Serialize, JsonSchema)]
pub struct NodeStatus {
    pub ready: bool,
    pub listeners: Addresses,
    pub advertise: AdvertiseStatus,
    pub zone: Option<String>,
    pub zookeeper: ZookeeperStatus,
    /// Every ensemble by name, with that of `zookeeper` under that name.
    pub ensembles: BTreeMap<Arc<str>, EnsembleStatus>,
    pub cache: CacheStatus,
    /// The instances that this host's picks avoid, because of reported errors.
    pub hidden_instances: Vec<HiddenInstance>,
    pub config: ConfigStatus,
    /// What is degraded now.
    pub faults: Vec<Fault>,
    pub services: Vec<ServiceStatus>,
}

// These are the addresses as bound, so a port of 0 in the config shows as the real one.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Addresses {
    pub http: SocketAddr,
    pub dns: SocketAddr,
    pub metrics: Option<SocketAddr>,
}

#[derive(Serialize, JsonSchema)]
pub struct AdvertiseStatus {
    address: Option<String>,
    /// Why that address, or why none.
    reason: String,
}

impl AdvertiseStatus {
    pub(super) fn of(config: &Config) -> Self {
        match &config.placement.advertised {
            Ok(advertised) => Self { address: Some(advertised.address.clone()), reason: advertised.reason.to_string() },
            Err(reason) => Self { address: None, reason: reason.to_string() },
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub struct ZookeeperStatus {
    pub state: LinkState,
    /// In hexadecimal, as ZooKeeper's own tools show it.
    session: Option<String>,
    server: Option<String>,
    /// The path below which the agent reads and writes, unless that is ZooKeeper's own root.
    chroot: Option<String>,
    /// Whether the server lacks persistent watches, so that the agent sets one on each node instead.
    emulated_watches: bool,
    error: Option<String>,
}

impl ZookeeperStatus {
    pub(super) fn of(link: &Link) -> Self {
        match link {
            Link::Connecting => Self::default(),
            Link::Down { error, read_only } => {
                let error = match read_only {
                    Some(reading) => {
                        format!("{error}; what is not cached is read from {}, which is read-only", reading.server)
                    }
                    None => error.clone(),
                };
                Self { state: LinkState::Disconnected, error: Some(error), ..Self::default() }
            }
            Link::Up(connection) => Self {
                state: LinkState::Connected,
                session: Some(format!("{:#x}", connection.session.id())),
                server: Some(connection.server.clone()),
                chroot: if connection.chroot.is_empty() { None } else { Some(connection.chroot.clone()) },
                emulated_watches: connection.session.emulates_watches(),
                error: connection.move_error.clone(),
            },
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct EnsembleStatus {
    #[serde(flatten)]
    pub link: ZookeeperStatus,
    pub cache: EnsembleCache,
}

// This says whether the agent has a ZooKeeper session. A doc comment would enter the OpenAPI document.
#[derive(Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkState {
    #[default]
    Connecting,
    Connected,
    Disconnected,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct TemplateStatus {
    pub destination: String,
    pub state: TemplateState,
    /// Why the file is not current.
    pub error: Option<String>,
    /// When this process last changed the file, in RFC 3339.
    pub written_at: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TemplateState {
    /// A service that the template reads is not known, so the file keeps what it had for it; or a write is slow.
    Waiting,
    Current,
    Failed,
}
