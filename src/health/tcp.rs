//! The TCP probe, and telling a refusal from our own lack of means.

use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, SocketAddr, UdpSocket};

use tokio::net::TcpStream;

use super::ProbeError;

/// Passes if any of the addresses accepts a connection. It fails only if each of them could be tried.
pub async fn probe(addresses: &[SocketAddr]) -> Result<String, ProbeError> {
    let mut failure = ProbeError::Failed("there is no address to connect to".into());
    for address in addresses {
        let Err(error) = connect(*address).await else { return Ok("connected".into()) };
        // An address that could not be tried outweighs the others' refusals.
        if matches!(failure, ProbeError::Failed(_)) {
            failure = error.into();
        }
    }
    Err(failure)
}

/// Opens a connection and closes it. `AddrNotAvailable` always means that we have no local port left.
pub async fn connect(address: SocketAddr) -> io::Result<()> {
    let stream = match TcpStream::connect(address).await {
        Err(error) if error.kind() == ErrorKind::AddrNotAvailable && has_no_source(address) => {
            return Err(io::Error::new(ErrorKind::NetworkUnreachable, "this host has no IPv6 address to connect from"));
        }
        outcome => outcome?,
    };
    // With nothing listening on a port in the ephemeral range, a socket can connect to itself.
    if stream.local_addr().ok() == stream.peer_addr().ok() {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(())
}

/// The kernel gives the same error when IPv6 is off as when the ports have run out. A UDP socket needs no TCP port.
fn has_no_source(address: SocketAddr) -> bool {
    if address.is_ipv4() {
        return false;
    }
    let routed = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).and_then(|socket| socket.connect(address));
    routed.is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
}
