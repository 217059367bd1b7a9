//! Binding every socket, before anything else starts.

use std::fs::{self, Permissions};
use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use anyhow::Context;
use serde::Serialize;
use socket2::{Domain, SockRef, Socket, Type};

use crate::config::Config;
use crate::state_dir::{CONTROL_SOCKET, StateDir};

const BACKLOG: i32 = 4096;
/// Room for a burst of queries. The kernel grants at most its own limit.
const UDP_BUFFER_BYTES: usize = 1 << 20;

pub struct Listeners {
    pub http: TcpListener,
    /// The only blocking one.
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    pub metrics: Option<TcpListener>,
    pub control: Option<UnixListener>,
}

#[derive(Clone, Serialize)]
pub struct Addresses {
    pub http: SocketAddr,
    pub dns: SocketAddr,
    pub metrics: Option<SocketAddr>,
}

impl Listeners {
    pub fn bind(config: &Config, directory: &StateDir) -> anyhow::Result<Self> {
        let failed =
            |setting: &'static str, address: SocketAddr| move || format!("cannot listen on {address} (`{setting}`)");
        let (dns_udp, dns_tcp) = dns(config.dns.listen).with_context(failed("dns.listen", config.dns.listen))?;
        let path = directory.path(CONTROL_SOCKET);
        let no_control = |error: &_| tracing::warn!(path = %path.display(), %error, "no control socket, so no `zoocar drain` or `reload`");
        Ok(Self {
            http: tcp(config.http.listen).with_context(failed("http.listen", config.http.listen))?,
            dns_udp,
            dns_tcp,
            metrics: config
                .metrics
                .listen
                .map(|address| tcp(address).with_context(failed("metrics.listen", address)))
                .transpose()?,
            control: control(&path).inspect_err(no_control).ok(),
        })
    }

    pub fn addresses(&self) -> io::Result<Addresses> {
        Ok(Addresses {
            http: self.http.local_addr()?,
            dns: self.dns_udp.local_addr()?,
            metrics: self.metrics.as_ref().map(TcpListener::local_addr).transpose()?,
        })
    }
}

fn tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit it, which saves a call per connection.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn dns(address: SocketAddr) -> io::Result<(UdpSocket, TcpListener)> {
    let both = || {
        let tcp = tcp(address)?;
        let udp = UdpSocket::bind(tcp.local_addr()?)?;
        SockRef::from(&udp).set_recv_buffer_size(UDP_BUFFER_BYTES)?;
        Ok((udp, tcp))
    };
    // With port 0, the port that TCP got may be taken for UDP.
    (0..if address.port() == 0 { 8 } else { 0 }).fold(both(), |bound, _| bound.or_else(|_| both()))
}

/// We hold the directory's lock, so a socket that is already there is a dead process's.
fn control(path: &Path) -> io::Result<UnixListener> {
    _ = fs::remove_file(path);
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&socket2::SockAddr::unix(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
