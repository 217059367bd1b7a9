//! What the agent keeps of one container.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bollard::models::{
    self, ContainerInspectResponse, ContainerStateStatusEnum, EndpointSettings, HealthStatusEnum, PortBinding,
};
use serde::{Deserialize, Serialize};

use super::labels::Labels;
use crate::model::service::ContainerState;

/// The engines show this much of an id.
const SHORT_ID_CHARS: usize = 12;

/// A labelled container as it was last seen running. It holds no secret, so it may be saved and shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub state: ContainerState,
    pub labels: Labels,
    pub uses_host_network: bool,
    /// Its exposed TCP ports, each with the host's sockets that lead to it.
    pub tcp_ports: BTreeMap<u16, Vec<SocketAddr>>,
    /// Its published UDP ports. They are never registered, but Registrator's names depend on their number.
    pub udp_ports: BTreeSet<u16>,
    /// Its own address on each network, by the network's name.
    pub addresses: BTreeMap<String, IpAddr>,
}

/// What the engine says of one id.
#[derive(Debug, PartialEq)]
pub enum Inspection {
    /// It has labels for the agent, and has not stopped. Its state is `Unconfirmed` if the reply does not say that it runs.
    Labelled(Box<Container>),
    Unlabelled,
    Stopped,
}

pub fn short_id(id: &str) -> &str {
    id.get(..SHORT_ID_CHARS).unwrap_or(id)
}

impl Inspection {
    /// Gives `None` for a reply that says too little. The rest of it, with the container's environment, ends here.
    pub fn of(id: &str, reply: ContainerInspectResponse) -> Option<Self> {
        let state = state_of(&reply.state.unwrap_or_default());
        if state == ContainerState::Stopped {
            return Some(Self::Stopped);
        }
        let config = reply.config?;
        let Some(labels) = Labels::select(&config.env.unwrap_or_default(), &config.labels.unwrap_or_default()) else {
            return Some(Self::Unlabelled);
        };
        let network = reply.network_settings.unwrap_or_default();
        let mode = reply.host_config.and_then(|host| host.network_mode);
        if mode.as_deref() != Some("host") && network.ports.is_none() && network.networks.is_none() {
            return None;
        }
        let networks = network.networks.unwrap_or_default();
        let mut container = Container {
            name: reply.name.as_deref().unwrap_or(short_id(id)).trim_start_matches('/').into(),
            state,
            labels,
            uses_host_network: mode.as_deref() == Some("host"),
            tcp_ports: BTreeMap::new(),
            udp_ports: BTreeSet::new(),
            addresses: networks.into_iter().filter_map(|(name, joined)| Some((name, address_in(&joined)?))).collect(),
        };
        for port in config.exposed_ports.unwrap_or_default() {
            container.add_port(&port, &[]);
        }
        for (port, bindings) in network.ports.unwrap_or_default() {
            container.add_port(&port, &bindings.unwrap_or_default());
        }
        Some(Self::Labelled(Box::new(container)))
    }
}

impl Container {
    /// How many ways the engine gives to reach it.
    pub fn routes(&self) -> usize {
        self.tcp_ports.len() + self.tcp_ports.values().flatten().count() + self.addresses.len()
    }

    /// `port` has the form `80/tcp`.
    fn add_port(&mut self, port: &str, bindings: &[PortBinding]) {
        let (number, protocol) = port.split_once('/').unwrap_or((port, "tcp"));
        let Ok(number) = number.parse() else { return };
        let mut sockets = Vec::from_iter(bindings.iter().filter_map(socket_of));
        // The engine's order may change from reply to reply.
        sockets.sort();
        if protocol == "tcp" {
            self.tcp_ports.insert(number, sockets);
        } else if protocol == "udp" && (self.uses_host_network || !sockets.is_empty()) {
            self.udp_ports.insert(number);
        }
    }
}

/// Docker calls a container running while it is paused, and while it waits for a restart.
fn state_of(state: &models::ContainerState) -> ContainerState {
    use ContainerStateStatusEnum::{EMPTY, PAUSED, RUNNING};

    let status = state.status.filter(|status| *status != EMPTY);
    if state.paused == Some(true) || status == Some(PAUSED) {
        return ContainerState::Paused;
    }
    let has_ended = status.is_some_and(|status| status != RUNNING);
    if has_ended || state.running == Some(false) || state.restarting == Some(true) {
        return ContainerState::Stopped;
    }
    match state.health.as_ref().and_then(|health| health.status) {
        Some(HealthStatusEnum::STARTING) => ContainerState::Starting,
        Some(HealthStatusEnum::UNHEALTHY) => ContainerState::Unhealthy,
        None if status.is_none() && state.running.is_none() => ContainerState::Unconfirmed,
        Some(HealthStatusEnum::HEALTHY | HealthStatusEnum::NONE | HealthStatusEnum::EMPTY) | None => {
            ContainerState::Running
        }
    }
}

fn socket_of(binding: &PortBinding) -> Option<SocketAddr> {
    let port = binding.host_port.as_ref()?.parse().ok().filter(|port| *port != 0)?;
    let address = match binding.host_ip.as_deref() {
        // This is how Podman says that the port is on every address.
        None | Some("") => Ipv4Addr::UNSPECIFIED.into(),
        Some(address) => address.parse().ok()?,
    };
    Some(SocketAddr::new(address, port))
}

fn address_in(network: &EndpointSettings) -> Option<IpAddr> {
    let addresses = [&network.ip_address, &network.global_ipv6_address];
    addresses.into_iter().flatten().find_map(|address| address.parse().ok())
}
