//! What the state of a container means for the services in it.

use std::sync::Arc;

use crate::clock::Moment;
use crate::model::Health;
use crate::model::service::ContainerState;

/// A reason why a service is not up although its checks may pass.
pub struct Objection {
    /// With `Unknown` the service keeps a node that it has, and gets none that it lacks.
    pub health: Health,
    pub reason: &'static str,
}

/// Whether a service's port is still its container's.
///
/// A check cannot tell which container answers at a port. So once that has closed, only the engine ends the doubt.
#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    Certain,
    Closed,
    /// It has been open again since this moment.
    Reopened(Moment),
}

/// A service that stays out until an inspection that began after `since` has described its container.
#[derive(Clone, PartialEq)]
pub struct ReopenedPort {
    pub service_id: Arc<str>,
    pub container_id: Arc<str>,
    pub since: Moment,
}

impl Tenure {
    /// Nothing says what became of the port of a service that the last process had out of service.
    pub fn at_start(state: Option<ContainerState>, was_in_service: bool) -> Self {
        let is_without_engine = matches!(state, Some(ContainerState::Awaited | ContainerState::Unconfirmed));
        if is_without_engine && !was_in_service { Self::Closed } else { Self::Certain }
    }

    pub fn next(self, is_port_closed: bool, now: Moment) -> Self {
        match self {
            _ if is_port_closed => Self::Closed,
            Self::Closed => Self::Reopened(now),
            Self::Certain | Self::Reopened(_) => self,
        }
    }
}

pub fn objection(state: ContainerState, tenure: Tenure) -> Option<Objection> {
    let (health, reason) = match state {
        ContainerState::Running if matches!(tenure, Tenure::Reopened(_)) => {
            (Health::Unknown, "its port was closed, and the container engine has yet to confirm whose it is now")
        }
        ContainerState::Running => return None,
        ContainerState::Unconfirmed if tenure == Tenure::Certain => return None,
        ContainerState::Unconfirmed => {
            (Health::Down, "the container engine does not answer, and another container may have its port by now")
        }
        ContainerState::Awaited => (Health::Unknown, "the container engine has not answered yet"),
        ContainerState::Starting => (Health::Down, "its container has not passed the engine's health check yet"),
        ContainerState::Unhealthy => (Health::Down, "the engine calls its container unhealthy"),
        ContainerState::Paused => (Health::Down, "its container is paused"),
        ContainerState::Detached => (Health::Down, "the engine no longer gives its container's port or address"),
        ContainerState::Stopped => (Health::Down, "its container has stopped"),
    };
    Some(Objection { health, reason })
}
