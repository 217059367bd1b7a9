//! A service of this host.

use std::time::Duration;

use super::check::Check;
use super::registry::Registry;
use super::{Endpoint, Registration};

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub registration: Registration,
    pub endpoint: Endpoint,
    pub registries: Vec<Registry>,
    /// Never empty. A lease is a `ttl` check.
    pub checks: Vec<Check>,
    /// A run-time registration is forgotten after this long without a heartbeat.
    pub lease: Option<Duration>,
    pub starts_drained: bool,
    pub warm_up: Duration,
}

impl Service {
    pub fn id(&self) -> &str {
        &self.registration.instance.id
    }

    pub fn name(&self) -> &str {
        &self.registration.name
    }
}
