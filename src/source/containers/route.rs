//! The address and the port at which callers reach a port of a container.

use std::net::{IpAddr, SocketAddr};

use super::container::Container;
use super::labels::Settings;

/// The way to one port of a container.
pub struct Route {
    /// `None` stands for the address that the agent advertises.
    pub address: Option<IpAddr>,
    pub port: u16,
    /// Where a proxy that holds the port would pass connections on to. It is empty if there is none, or none is known.
    pub backends: Vec<SocketAddr>,
}

/// Why a port cannot be registered.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoRoute {
    #[error("its TCP port {0} is not published; publish it, or set `zoocar.address=container`")]
    Unpublished(u16),
    #[error("its port {0} is published only on loopback, where no other host can reach it")]
    OnlyOnLoopback(u16),
    #[error("`zoocar.address` is {0:?}; use `host` or `container`")]
    UnknownAddress(String),
    #[error("it has no address of its own")]
    NoOwnAddress,
    #[error("set `zoocar.network` to one of its networks: {}", .0.join(", "))]
    WhichNetwork(Vec<String>),
}

impl Route {
    /// `port` is the one inside the container. A label never gives an address, and only chooses among the engine's.
    pub fn to(container: &Container, port: u16, settings: &Settings, advertised: &str) -> Result<Self, NoRoute> {
        let network = settings.get("network").map(|setting| setting.value.trim());
        let wants_own_address = match settings.get("address").map(|setting| setting.value.trim()) {
            None => network.is_some(),
            Some("host") => false,
            Some("container") => true,
            Some(other) => return Err(NoRoute::UnknownAddress(other.into())),
        };
        if container.uses_host_network {
            return Ok(Self { address: None, port, backends: Vec::new() });
        }
        if wants_own_address {
            return Ok(Self { address: Some(own_address(container, network)?), port, backends: Vec::new() });
        }
        let socket = published_socket(container, port, advertised)?;
        let address = if socket.ip().is_unspecified() { None } else { Some(socket.ip()) };
        let backends = container.addresses.values().map(|own| SocketAddr::new(*own, port)).collect();
        Ok(Self { address, port: socket.port(), backends })
    }
}

fn own_address(container: &Container, network: Option<&str>) -> Result<IpAddr, NoRoute> {
    let addresses = &container.addresses;
    if addresses.is_empty() {
        return Err(NoRoute::NoOwnAddress);
    }
    let chosen = match network {
        Some(network) => addresses.get(network),
        None if addresses.len() == 1 => addresses.values().next(),
        None => None,
    };
    chosen.copied().ok_or_else(|| NoRoute::WhichNetwork(addresses.keys().cloned().collect()))
}

/// Prefers a socket at the advertised address. Docker may give IPv4 and IPv6 different ports.
fn published_socket(container: &Container, port: u16, advertised: &str) -> Result<SocketAddr, NoRoute> {
    let advertised_ip = advertised.parse::<IpAddr>().ok();
    let advertises_ipv6 = advertised_ip.is_some_and(|ip| ip.is_ipv6());
    let advertises_loopback = advertised == "localhost" || advertised_ip.is_some_and(|ip| ip.is_loopback());
    let preference = |socket: &&SocketAddr| {
        let covers_advertised = socket.ip().is_unspecified() && socket.is_ipv6() == advertises_ipv6;
        let is_advertised = covers_advertised || Some(socket.ip()) == advertised_ip;
        (!is_advertised, socket.ip().is_loopback(), socket.ip().is_unspecified())
    };
    let sockets = container.tcp_ports.get(&port).into_iter().flatten();
    let socket = sockets.min_by_key(preference).ok_or(NoRoute::Unpublished(port))?;
    if socket.ip().is_loopback() && !advertises_loopback {
        return Err(NoRoute::OnlyOnLoopback(port));
    }
    Ok(*socket)
}
