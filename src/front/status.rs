//! The status document, which `/v1/status` and the dashboard both show.

use schemars::JsonSchema;
use serde::Serialize;

use super::app::App;
use super::server::Limits;
use crate::node::{
    Addresses, AdvertiseStatus, CacheStatus, ConfigStatus, HiddenInstance, NodeStatus, ServiceStatus, TemplateStatus,
    ZookeeperStatus,
};
use crate::telemetry::faults::Fault;

// This is the node's status, with what only the process and the front ends know.
#[derive(Serialize, JsonSchema)]
pub struct Status {
    version: &'static str,
    pid: u32,
    ready: bool,
    listeners: Addresses,
    limits: Limits,
    advertise: AdvertiseStatus,
    zone: Option<String>,
    pub zookeeper: ZookeeperStatus,
    pub cache: CacheStatus,
    /// The instances that this host's picks avoid, because of reported errors.
    hidden_instances: Vec<HiddenInstance>,
    pub config: ConfigStatus,
    /// What is degraded now.
    pub faults: Vec<Fault>,
    pub services: Vec<ServiceStatus>,
    pub templates: Vec<TemplateStatus>,
}

impl Status {
    pub async fn of(app: &App) -> Self {
        let NodeStatus {
            ready,
            listeners,
            advertise,
            zone,
            zookeeper,
            cache,
            hidden_instances,
            config,
            faults,
            services,
        } = app.node.status().await;
        Self {
            version: env!("CARGO_PKG_VERSION"),
            pid: std::process::id(),
            ready,
            listeners,
            limits: app.limits,
            advertise,
            zone,
            zookeeper,
            cache,
            hidden_instances,
            config,
            faults,
            services,
            templates: (app.template_status)(),
        }
    }
}
