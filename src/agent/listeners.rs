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
/// Room for a burst of queries. The kernel grants at most its own limit.
const UDP_BUFFER_BYTES: usize = 1 << 20;
const RELEASE_WAIT: Duration = Duration::from_secs(5);
const LAST_MESSAGES: Duration = Duration::from_secs(1);

// The names in systemd's descriptor store.
const HTTP: &str = "http";
const DNS_UDP: &str = "dns-udp";
const DNS_TCP: &str = "dns-tcp";
const METRICS: &str = "metrics";
const CONTROL: &str = "control";

pub struct Listeners {
    pub http: TcpListener,
    /// The only blocking one.
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    pub metrics: Option<TcpListener>,
}

/// The control socket lies in the state directory, so it may come late, or never.
pub struct Control {
    directory: StateDir,
    stored: Option<Socket>,
}

impl Listeners {
    /// Takes over the sockets that systemd kept, binds the others, and gives those to systemd. Between two processes
    /// the sockets thus stay open, and lookups wait in them.
    pub fn bind(config: &Config, directory: &StateDir) -> anyhow::Result<(Self, Control)> {
        let failed =
            |setting: &'static str, address: SocketAddr| move || format!("cannot listen on {address} (`{setting}`)");
        let (http, dns, metrics) = (config.http.listen, config.dns.listen, config.metrics.listen);
        let path = directory.path(CONTROL_SOCKET);
        let mut stored = Stored::keep(|name, bound| match name {
            HTTP => is_at(bound, http),
            DNS_UDP | DNS_TCP => is_at(bound, dns),
            METRICS => metrics.is_some_and(|metrics| is_at(bound, metrics)),
            CONTROL => bound.as_pathname() == Some(&path),
            _ => false,
        });
        let dns_tcp: TcpListener =
            stored.or_bind(DNS_TCP, || tcp_beside_free_udp(dns)).with_context(failed("dns.listen", dns))?;
        let listeners = Self {
            dns_udp: stored.or_bind(DNS_UDP, || udp(dns_tcp.local_addr()?)).with_context(failed("dns.listen", dns))?,
            dns_tcp,
            http: stored.or_bind(HTTP, || tcp(http)).with_context(failed("http.listen", http))?,
            metrics: metrics
                .map(|address| stored.or_bind(METRICS, || tcp(address)).with_context(failed("metrics.listen", address)))
                .transpose()?,
        };
        Ok((listeners, Control { directory: directory.clone(), stored: stored.take(CONTROL) }))
    }

    pub fn addresses(&self) -> io::Result<Addresses> {
        Ok(Addresses {
            http: self.http.local_addr()?,
            dns: self.dns_udp.local_addr()?,
            metrics: self.metrics.as_ref().map(TcpListener::local_addr).transpose()?,
        })
    }
}

impl Control {
    /// Waits for as long as the directory fails. Gives `None` if no socket can ever have its path.
    pub async fn bind(self) -> Option<UnixListener> {
        let path = self.directory.path(CONTROL_SOCKET);
        if let Err(error) = SockAddr::unix(&path) {
            tracing::warn!(path = %path.display(), %error, "no control socket, so no `zoocar drain` or `reload`");
            return None;
        }
        if let Some(stored) = self.stored {
            if self.directory.create_eventually(CONTROL_SOCKET, Path::try_exists).await {
                return stored.set_nonblocking(true).is_ok().then(|| stored.into());
            }
            systemd::remove_from_store(CONTROL);
        }
        let socket = self.directory.create_eventually(CONTROL_SOCKET, control).await;
        systemd::store(CONTROL, &socket);
        Some(socket.into())
    }
}

/// For an agent that cannot start. In sockets that systemd kept open, lookups would wait for an answer in vain.
pub async fn close_stored() {
    [HTTP, DNS_UDP, DNS_TCP, METRICS, CONTROL].into_iter().for_each(systemd::remove_from_store);
    _ = tokio::time::timeout(LAST_MESSAGES, systemd::flush()).await;
}

/// What systemd kept for us.
struct Stored {
    sockets: Vec<(String, Socket)>,
    /// systemd closes a dropped socket in its own time, and until then its port is taken.
    released_by: Instant,
}

impl Stored {
    fn keep(is_wanted: impl Fn(&str, &SockAddr) -> bool) -> Self {
        let fits = |(name, socket): &(String, Socket)| socket.local_addr().is_ok_and(|bound| is_wanted(name, &bound));
        let (sockets, unwanted): (Vec<_>, Vec<_>) = systemd::stored_sockets().into_iter().partition(fits);
        for (name, _) in &unwanted {
            tracing::info!(name, "dropping a stored socket that no longer matches the config");
            systemd::remove_from_store(name);
        }
        let wait = if unwanted.is_empty() { Duration::ZERO } else { RELEASE_WAIT };
        Self { sockets, released_by: Instant::now() + wait }
    }

    fn take(&mut self, name: &str) -> Option<Socket> {
        let position = self.sockets.iter().position(|(stored, _)| stored == name)?;
        Some(self.sockets.swap_remove(position).1)
    }

    fn or_bind<S: From<Socket>>(&mut self, name: &str, bind: impl Fn() -> io::Result<Socket>) -> io::Result<S> {
        let socket = match self.take(name) {
            Some(socket) => socket,
            None => self.once_released(bind).inspect(|socket| systemd::store(name, socket))?,
        };
        socket.set_nonblocking(name != DNS_UDP)?;
        Ok(socket.into())
    }

    fn once_released(&self, bind: impl Fn() -> io::Result<Socket>) -> io::Result<Socket> {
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

fn is_at(bound: &SockAddr, wanted: SocketAddr) -> bool {
    bound.as_socket().is_some_and(|bound| bound.ip() == wanted.ip() && [0, bound.port()].contains(&wanted.port()))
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
    let is_free = |socket: &Socket| socket.local_addr().ok().and_then(|bound| udp(bound.as_socket()?).ok()).is_some();
    let tries = if address.port() == 0 { 8 } else { 0 };
    (0..tries).filter_map(|_| tcp(address).ok()).find(is_free).map_or_else(|| tcp(address), Ok)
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
