//! Binding the sockets. All but the control socket are bound before anything else starts.

use std::fs::{self, Permissions};
use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use socket2::{Domain, SockAddr, Socket, Type};

use super::systemd;
use crate::config::Config;
use crate::front::dns::learn_destinations;
use crate::node::Addresses;
use crate::state_dir::{CONTROL_SOCKET, StateDir};

const BACKLOG: i32 = 4096;
/// This leaves room for a burst of queries. The kernel grants at most its own limit.
const UDP_BUFFER_BYTES: usize = 1 << 20;
const FREE_PORT_TRIES: usize = 8;
/// How long a bind waits for systemd to close a stored socket that has its port.
const RELEASE_WAIT: Duration = Duration::from_secs(5);
/// How long an agent that cannot start waits for systemd to take its messages.
const LAST_MESSAGES: Duration = Duration::from_secs(1);

// These are the names in systemd's descriptor store.
const HTTP: &str = "http";
const DNS_UDP: &str = "dns-udp";
const DNS_TCP: &str = "dns-tcp";
const METRICS: &str = "metrics";
const CONTROL: &str = "control";

/// The bound sockets, which belong to no runtime yet.
pub struct Listeners {
    pub http: TcpListener,
    /// This one alone is blocking, since it has a thread to itself.
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    pub metrics: Option<TcpListener>,
}

/// The control socket lies in the state directory, so it may come late, or never.
pub struct ControlSocket {
    directory: StateDir,
    stored: Option<Socket>,
}

impl Listeners {
    /// Takes over the sockets that systemd kept, binds the others, and gives those to systemd. Between two processes
    /// the sockets thus stay open, and lookups wait in them.
    pub fn bind(config: &Config, directory: &StateDir) -> anyhow::Result<(Self, ControlSocket)> {
        let http_address = config.http.listen;
        let dns_address = config.dns.listen;
        let metrics_address = config.metrics.listen;
        let control_path = directory.path(CONTROL_SOCKET);
        let mut stored = StoredSockets::keep(|name, bound| match name {
            HTTP => is_at(bound, http_address),
            DNS_UDP | DNS_TCP => is_at(bound, dns_address),
            METRICS => metrics_address.is_some_and(|address| is_at(bound, address)),
            CONTROL => bound.as_pathname() == Some(&control_path),
            _ => false,
        });
        let dns_tcp: TcpListener = stored
            .take_or_bind(DNS_TCP, || tcp_beside_free_udp(dns_address))
            .with_context(|| cannot_listen("dns.listen", dns_address))?;
        let dns_udp = stored
            .take_or_bind(DNS_UDP, || udp(dns_tcp.local_addr()?))
            .with_context(|| cannot_listen("dns.listen", dns_address))?;
        let http = stored
            .take_or_bind(HTTP, || tcp(http_address))
            .with_context(|| cannot_listen("http.listen", http_address))?;
        let mut metrics = None;
        if let Some(address) = metrics_address {
            let bound = stored.take_or_bind(METRICS, || tcp(address));
            metrics = Some(bound.with_context(|| cannot_listen("metrics.listen", address))?);
        }
        let stored_control = stored.take(CONTROL);
        let control = ControlSocket { directory: directory.clone(), stored: stored_control };
        Ok((Self { http, dns_udp, dns_tcp, metrics }, control))
    }

    pub fn addresses(&self) -> io::Result<Addresses> {
        let metrics = match &self.metrics {
            Some(listener) => Some(listener.local_addr()?),
            None => None,
        };
        Ok(Addresses { http: self.http.local_addr()?, dns: self.dns_udp.local_addr()?, metrics })
    }
}

fn cannot_listen(setting: &str, address: SocketAddr) -> String {
    format!("cannot listen on {address} (`{setting}`)")
}

impl ControlSocket {
    /// Waits for as long as the directory fails. Gives `None` if no socket can ever have its path.
    pub async fn bind(self) -> Option<UnixListener> {
        let path = self.directory.path(CONTROL_SOCKET);
        if let Err(error) = SockAddr::unix(&path) {
            tracing::warn!(path = %path.display(), %error, "no control socket, so no `zoocar drain` or `reload`");
            return None;
        }
        if let Some(stored) = self.stored {
            if self.directory.create_socket(Path::try_exists).await {
                stored.set_nonblocking(true).ok()?;
                return Some(stored.into());
            }
            systemd::remove_from_store(CONTROL);
        }
        Some(bind_control(&self.directory).await)
    }
}

/// Waits until someone has removed the control socket, and gives a new one.
pub async fn next_control(directory: &StateDir) -> UnixListener {
    directory.until_socket_is_lost().await;
    systemd::remove_from_store(CONTROL);
    bind_control(directory).await
}

async fn bind_control(directory: &StateDir) -> UnixListener {
    let socket = directory.create_socket(control).await;
    systemd::store(CONTROL, &socket);
    socket.into()
}

/// An agent that cannot start calls this, or lookups would wait in vain in the sockets that systemd keeps open.
pub async fn close_stored() {
    for name in [HTTP, DNS_UDP, DNS_TCP, METRICS, CONTROL] {
        systemd::remove_from_store(name);
    }
    _ = tokio::time::timeout(LAST_MESSAGES, systemd::flush()).await;
}

/// The sockets that systemd kept from the previous process, by name.
struct StoredSockets {
    sockets: Vec<(String, Socket)>,
    /// systemd closes a dropped socket in its own time, and until then its port is taken.
    released_by: Instant,
}

impl StoredSockets {
    /// Keeps the sockets that `is_wanted` accepts, and has systemd close the others.
    fn keep(is_wanted: impl Fn(&str, &SockAddr) -> bool) -> Self {
        let mut sockets = Vec::new();
        let mut wait = Duration::ZERO;
        for (name, socket) in systemd::stored_sockets() {
            if socket.local_addr().is_ok_and(|bound| is_wanted(&name, &bound)) {
                sockets.push((name, socket));
            } else {
                tracing::info!(name, "dropping a stored socket that no longer matches the config");
                systemd::remove_from_store(&name);
                wait = RELEASE_WAIT;
            }
        }
        Self { sockets, released_by: Instant::now() + wait }
    }

    fn take(&mut self, name: &str) -> Option<Socket> {
        let position = self.sockets.iter().position(|(stored, _)| stored == name)?;
        let (_, socket) = self.sockets.swap_remove(position);
        Some(socket)
    }

    fn take_or_bind<S: From<Socket>>(&mut self, name: &str, bind: impl Fn() -> io::Result<Socket>) -> io::Result<S> {
        let socket = match self.take(name) {
            Some(socket) => socket,
            None => {
                let socket = self.bind_once_released(bind)?;
                systemd::store(name, &socket);
                socket
            }
        };
        socket.set_nonblocking(name != DNS_UDP)?;
        Ok(socket.into())
    }

    fn bind_once_released(&self, bind: impl Fn() -> io::Result<Socket>) -> io::Result<Socket> {
        loop {
            match bind() {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < self.released_by => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                settled => return settled,
            }
        }
    }
}

/// A wanted port of 0 matches any port.
fn is_at(bound: &SockAddr, wanted: SocketAddr) -> bool {
    let Some(bound) = bound.as_socket() else { return false };
    bound.ip() == wanted.ip() && (wanted.port() == 0 || wanted.port() == bound.port())
}

fn tcp(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit it, which saves a call per connection.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

fn udp(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_recv_buffer_size(UDP_BUFFER_BYTES)?;
    learn_destinations(&socket, address)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// With port 0, the port that TCP gets may be taken for UDP.
fn tcp_beside_free_udp(address: SocketAddr) -> io::Result<Socket> {
    if address.port() == 0 {
        for _ in 0..FREE_PORT_TRIES {
            if let Ok(socket) = tcp(address)
                && is_free_for_udp(&socket)
            {
                return Ok(socket);
            }
        }
    }
    tcp(address)
}

fn is_free_for_udp(tcp_socket: &Socket) -> bool {
    let Ok(bound) = tcp_socket.local_addr() else { return false };
    bound.as_socket().is_some_and(|address| udp(address).is_ok())
}

/// We hold the directory's lock, so a socket that is already there is a dead process's.
fn control(path: &Path) -> io::Result<Socket> {
    _ = fs::remove_file(path);
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.set_nonblocking(true)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}
