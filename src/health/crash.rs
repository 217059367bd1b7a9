//! Noticing within a fraction of a second that a service's listening socket is gone.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::sock_diag::SockDiag;
use super::tcp::connect;
use crate::model::Endpoint;
use crate::net::advertise::own_addresses;
use crate::net::resolver::{self, Failure, Resolution, User};
use crate::resources::{self, SHORTAGE};

/// Waking is most of what an idle agent costs, so this is as long as removal within 250 ms comfortably allows.
const PERIOD: Duration = Duration::from_millis(150);
/// This is the time for a server that closes its socket and binds again to do so.
const REBIND: Duration = Duration::from_millis(20);
/// A service may come back where the kernel does not show it to us, so a closed port is also tried this often.
const RETRY: Duration = Duration::from_secs(2);
/// While no listener is seen, its name and this host's addresses are read again this often.
const RESOLVE_AGAIN: Duration = Duration::from_secs(30);

/// One process may have held thousands of the ports, and each confirmation takes a descriptor.
static CONFIRMING: Semaphore = Semaphore::const_new(16);

/// Polls the kernel for the listening sockets of local services. Its clones share one socket, on one thread.
#[derive(Clone)]
pub struct CrashDetector {
    kernel: Arc<SockDiag>,
    /// All services are looked at on one beat, so the idle agent wakes once per period.
    origin: Instant,
}

/// What a connection says of a port on which the kernel shows no listener.
enum Port {
    Closed,
    /// It is open or filtered, so only the checks can judge it.
    NotClosed,
    /// We lacked the means to connect.
    Untried,
}

impl CrashDetector {
    /// Returns `None`, with a warning, if the kernel cannot be asked.
    pub fn new() -> Option<Self> {
        match SockDiag::open() {
            Ok(kernel) => Some(Self { kernel: Arc::new(kernel), origin: Instant::now() }),
            Err(error) => {
                tracing::warn!(%error, "crash detection is off, so only the checks decide");
                None
            }
        }
    }

    /// Reports `true` when a listener appears, and `false` when one that was seen is gone. Of a listener that is
    /// never seen, as behind NAT or in another namespace, it reports nothing.
    pub async fn follow<F: Future>(
        self,
        service: String,
        target: Endpoint,
        was_seen: bool,
        report: impl Fn(bool) -> F,
    ) {
        let mut is_seen = was_seen;
        loop {
            let Some(addresses) = local_addresses(&service, &target).await else {
                sleep(RETRY).await;
                continue;
            };
            if !is_seen {
                is_seen = timeout(RESOLVE_AGAIN, self.until(&addresses, true)).await.is_ok();
            }
            if is_seen {
                self.follow_while_visible(&service, &addresses, &report).await;
            }
            is_seen = false;
        }
    }

    /// Returns once the port is open although the kernel shows no listener.
    async fn follow_while_visible<F: Future>(
        &self,
        service: &str,
        addresses: &[SocketAddr],
        report: &impl Fn(bool) -> F,
    ) {
        loop {
            report(true).await;
            let is_closed = self.until_gone(service, addresses).await;
            if !is_closed {
                return;
            }
            report(false).await;
            while timeout(RETRY, self.until(addresses, true)).await.is_err() {
                if let Port::NotClosed = try_port(service, addresses).await {
                    report(true).await;
                    return;
                }
            }
        }
    }

    /// Waits until the kernel shows no listener, and says whether the port is closed too.
    async fn until_gone(&self, service: &str, addresses: &[SocketAddr]) -> bool {
        loop {
            self.until(addresses, false).await;
            sleep(REBIND).await;
            if self.sees(addresses) == Some(true) {
                continue;
            }
            match try_port(service, addresses).await {
                Port::Closed => return true,
                Port::NotClosed => return false,
                Port::Untried => sleep(PERIOD).await,
            }
        }
    }

    /// Gives `None` if the kernel cannot be asked.
    fn sees(&self, addresses: &[SocketAddr]) -> Option<bool> {
        for address in addresses {
            if self.kernel.has_listener(*address).ok()? {
                return Some(true);
            }
        }
        Some(false)
    }

    /// Waits until the kernel shows a listener, or shows none.
    async fn until(&self, addresses: &[SocketAddr], listening: bool) {
        while self.sees(addresses) != Some(listening) {
            sleep_until(self.next_beat()).await;
        }
    }

    fn next_beat(&self) -> Instant {
        let beats = self.origin.elapsed().as_millis() / PERIOD.as_millis() + 1;
        self.origin + Duration::from_millis((beats * PERIOD.as_millis()) as u64)
    }
}

/// The target's addresses on this host, or `None` if they cannot be known now. The kernel matches a wildcard listener
/// to any address, so another host's service would pass for a local one.
async fn local_addresses(service: &str, target: &Endpoint) -> Option<Vec<SocketAddr>> {
    let Resolution { mut addresses, failure } = resolver::resolve(&target.host, User::Checks(service), RETRY).await;
    if addresses.is_empty() && !matches!(failure, Some(Failure::NoSuchName(_))) {
        return None;
    }
    if addresses.iter().any(|ip| !ip.to_canonical().is_loopback()) {
        let own = match own_addresses() {
            Err(error) if resources::is_shortage(&error) => return None,
            listed => listed.unwrap_or_default(),
        };
        addresses.retain(|ip| ip.to_canonical().is_loopback() || own.contains(&ip.to_canonical()));
    }
    Some(addresses.into_iter().map(|ip| SocketAddr::new(ip, target.port)).collect())
}

async fn try_port(service: &str, addresses: &[SocketAddr]) -> Port {
    let _turn = CONFIRMING.acquire().await;
    let mut port = Port::NotClosed;
    for address in addresses {
        match timeout(PERIOD, connect(*address)).await {
            Ok(Err(error)) if resources::is_shortage(&error) => {
                SHORTAGE.note(format_args!("a crash cannot be confirmed: {error}"), [service]);
                return Port::Untried;
            }
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => port = Port::Closed,
            Ok(Err(_)) => {}
            Ok(Ok(())) | Err(_) => return Port::NotClosed,
        }
    }
    port
}
