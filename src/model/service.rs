//! A service of this host: as its source describes it, and as the agent runs it.

mod description;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::description::{ContainerName, Declarer, Definition, Description, Origin, Registrar};
use super::check::Check;
use super::registry::Registry;
use super::{Endpoint, Registration};

/// A [`Description`] with all that it left to the agent's settings filled in. It is built anew when those change.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub registration: Registration,
    pub registries: Vec<Registry>,
    /// The list is empty only if the service has a lease.
    pub checks: Vec<Check>,
    pub lease: Option<Lease>,
    pub forgets_on_exit: bool,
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

    pub fn address(&self) -> &str {
        &self.registration.instance.address
    }

    pub fn published_endpoints(&self) -> Vec<Endpoint> {
        self.registration.instance.endpoints()
    }
}

/// What is known of the container that runs a service.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ContainerState {
    /// It passes the engine's health check, or has none.
    Running,
    /// The engine's health check has not passed yet.
    Starting,
    Unhealthy,
    Paused,
    /// It runs, but the engine no longer gives the port or the address that it had.
    Detached,
    Stopped,
    /// It was running when the last process ended, and the engine's first answer is still to come.
    Awaited,
    /// It was running when the engine last answered.
    Unconfirmed,
}

/// How long a run-time registration lasts without a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lease {
    /// Each heartbeat renews it for this long.
    Active(Duration),
    /// The app has left, as each Eureka client does when it restarts. The service is down, and remains only so that
    /// its drain still holds when the app comes back.
    Cancelled,
}

impl Lease {
    const KEPT_AFTER_CANCELLATION: Duration = Duration::from_secs(3600);

    /// The silence after which the registration is forgotten.
    pub fn period(self) -> Duration {
        match self {
            Self::Active(period) => period,
            Self::Cancelled => Self::KEPT_AFTER_CANCELLATION,
        }
    }
}
