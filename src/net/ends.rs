//! The two addresses of a TCP connection, and the user at the far end of a Unix socket.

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

/// The id of the user who opened a connection to a Unix socket.
#[derive(Clone, Copy)]
pub struct PeerUser(pub u32);

fn ip_address(storage: &SockaddrStorage) -> Option<SocketAddr> {
    if let Some(v4) = storage.as_sockaddr_in() {
        return Some((*v4).into());
    }
    let v6 = storage.as_sockaddr_in6()?;
    Some(SocketAddr::new(v6.ip().to_canonical(), v6.port()))
}
