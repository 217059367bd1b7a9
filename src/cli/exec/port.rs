//! The job's port.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

use crate::config::value::{FromText, InvalidValue};

const TRIES: usize = 100;

/// The value of `--port`.
#[derive(Clone, Copy)]
pub enum Wanted {
    Fixed(u16),
    Any,
}

/// The port that the program is told to listen on.
pub struct Port {
    pub number: u16,
    /// A free port stays free until the program binds it, so the kernel could offer it to another job. This abstract
    /// socket, which is named after the port, tells that job to choose again.
    _claim: Option<UnixDatagram>,
}

impl FromText for Wanted {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Any);
        }
        u16::from_text(text).map(Self::Fixed).map_err(|_| "use a number from 1 to 65535, or `auto`".into())
    }
}

impl Wanted {
    pub fn choose(self) -> io::Result<Port> {
        match self {
            Self::Fixed(number) => Ok(Port { number, _claim: None }),
            Self::Any => claim_free_port(),
        }
    }
}

fn claim_free_port() -> io::Result<Port> {
    // A port that is free for the first of these is free for both. A host without IPv6 uses the second.
    let wildcards: [SocketAddr; 2] = [(Ipv6Addr::UNSPECIFIED, 0).into(), (Ipv4Addr::UNSPECIFIED, 0).into()];
    for _ in 0..TRIES {
        let number = TcpListener::bind(&wildcards[..])?.local_addr()?.port();
        let name = net::SocketAddr::from_abstract_name(format!("zoocar-exec-port-{number}"))?;
        match UnixDatagram::bind_addr(&name) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            claim => return Ok(Port { number, _claim: Some(claim?) }),
        }
    }
    Err(ErrorKind::AddrInUse.into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn jobs_that_have_not_bound_their_ports_get_different_ones() {
        let ports: Vec<Port> = (0..400).map(|_| Wanted::Any.choose().unwrap()).collect();
        let numbers: BTreeSet<u16> = ports.iter().map(|port| port.number).collect();
        assert_eq!(numbers.len(), ports.len());
    }
}
