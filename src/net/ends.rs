//! The two addresses of a TCP connection.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use nix::sys::socket::{SockaddrStorage, getpeername, getsockname};

/// An IPv4 address is given as such, even if a dual-stack socket has accepted the connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ends {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl Ends {
    /// Gives `None` for a Unix socket, and for a connection that was reset.
    pub fn of(socket: RawFd) -> Option<Self> {
        let local = ip_address(&getsockname(socket).ok()?)?;
        let remote = ip_address(&getpeername(socket).ok()?)?;
        Some(Self { local, remote })
    }
}

fn ip_address(storage: &SockaddrStorage) -> Option<SocketAddr> {
    if let Some(v4) = storage.as_sockaddr_in() {
        return Some((*v4).into());
    }
    let v6 = storage.as_sockaddr_in6()?;
    Some(SocketAddr::new(v6.ip().to_canonical(), v6.port()))
}
