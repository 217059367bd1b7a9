//! The status document, which `/v1/status` and the dashboard both show.

use schemars::JsonSchema;
use serde::Serialize;

use super::app::App;
use super::server::Limits;
use super::xds_clients::XdsStatus;
use crate::node::{NodeStatus, TemplateStatus};

// This is the node's status, with what only the process and the front ends know.
#[derive(Serialize, JsonSchema)]
pub struct Status {
    version: &'static str,
    pid: u32,
    limits: Limits,
    #[serde(flatten)]
    pub node: NodeStatus,
    pub templates: Vec<TemplateStatus>,
    xds: XdsStatus,
}

impl Status {
    pub async fn of(app: &App) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            pid: std::process::id(),
            limits: app.limits,
            node: app.node.status().await,
            templates: (app.template_status)(),
            xds: app.xds_clients.status(),
        }
    }
}
