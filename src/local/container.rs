//! What the state of a container means for the services in it.

use crate::model::Health;
use crate::model::service::ContainerState;

/// A reason why a service is not up although its checks may pass.
pub struct Objection {
    /// With `Unknown` the service keeps a node that it has, and gets none that it lacks.
    pub health: Health,
    pub reason: &'static str,
}

pub fn objection(state: ContainerState, may_have_lost_port: bool) -> Option<Objection> {
    let (health, reason) = match state {
        ContainerState::Running => return None,
        ContainerState::Unconfirmed if !may_have_lost_port => return None,
        ContainerState::Unconfirmed => {
            (Health::Down, "the container engine does not answer, and another container may have its port by now")
        }
        ContainerState::Awaited => (Health::Unknown, "the container engine has not answered yet"),
        ContainerState::Starting => (Health::Down, "its container has not passed the engine's health check yet"),
        ContainerState::Unhealthy => (Health::Down, "the engine calls its container unhealthy"),
        ContainerState::Paused => (Health::Down, "its container is paused"),
        ContainerState::Stopped => (Health::Down, "its container has stopped"),
    };
    Some(Objection { health, reason })
}

/// A check cannot tell which container answers at a port. So once that has closed, only the engine ends the doubt.
pub fn may_have_lost_port(state: Option<ContainerState>, was_in_doubt: bool, is_port_closed: bool) -> bool {
    let is_without_engine = matches!(state, Some(ContainerState::Awaited | ContainerState::Unconfirmed));
    is_without_engine && (was_in_doubt || is_port_closed)
}
