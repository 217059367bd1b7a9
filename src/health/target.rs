//! From the host that a check names to the addresses that it tries.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{NoVerdict, ProbeError};
use crate::config::Live;
use crate::model::Endpoint;
use crate::net::advertise::own_addresses;
use crate::net::resolver::{self, Failure, Resolution, User};

/// After this long, a lookup is left to finish by itself and the last addresses are used.
const LOOKUP_WAIT: Duration = Duration::from_millis(250);

/// The addresses that one run of a check tries.
pub struct Target {
    pub addresses: Vec<SocketAddr>,
    /// This is set if the addresses are only a guess, at which a pass counts and a failure does not.
    pub unresolved: Option<NoVerdict>,
}

pub async fn locate(endpoint: &Endpoint, service: &str, config: &Live) -> Result<Target, ProbeError> {
    let Endpoint { host, port } = endpoint;
    let with_port = |addresses: Vec<IpAddr>| addresses.into_iter().map(|ip| SocketAddr::new(ip, *port)).collect();
    let Resolution { addresses, failure } = resolver::resolve(host, User::Checks(service), LOOKUP_WAIT).await;
    let failure = match failure {
        Some(Failure::NoSuchName(cause)) => return Err(ProbeError::Failed(format!("{host}: {cause}"))),
        Some(failure) if addresses.is_empty() => failure,
        _ => return Ok(Target { addresses: with_port(addresses), unresolved: None }),
    };
    let unresolved = NoVerdict::Unresolved { host: host.clone(), cause: failure.to_string() };
    // The advertised name stands for this host, so a silent resolver need not keep its services from registering.
    let is_advertised = config.borrow().placement.advertised.as_ref().is_ok_and(|own| own.address == *host);
    if is_advertised && let Ok(addresses) = own_addresses() {
        return Ok(Target { addresses: with_port(addresses), unresolved: Some(unresolved) });
    }
    Err(ProbeError::NoVerdict(unresolved))
}
