//! Noticing within a fraction of a second that a service's listening socket is gone.

use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::listener::Listeners;
use super::probe::connect;
use crate::net::Endpoint;
use crate::net::advertise::is_own;

/// Waking is most of what an idle agent costs, so this is as long as removal within 250 ms comfortably allows.
const PERIOD: Duration = Duration::from_millis(150);
/// Time for a server that closes its socket and binds again to do so.
const REBIND: Duration = Duration::from_millis(20);
/// A service may come back where the kernel does not show it to us, so a closed port is also tried this often.
const RETRY: Duration = Duration::from_secs(2);
/// While no listener is seen, its name and this host's addresses are read again this often.
const RESOLVE_AGAIN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct CrashDetector {
    listeners: Arc<Listeners>,
    /// All services are looked at on one beat, so the idle agent wakes once per period.
    origin: Instant,
}

impl CrashDetector {
    pub fn new() -> Option<Self> {
        let unavailable = |error: &_| tracing::warn!(%error, "crash detection is off, so only the checks decide");
        Some(Self { listeners: Arc::new(Listeners::open().inspect_err(unavailable).ok()?), origin: Instant::now() })
    }

    /// Reports `true` when a listener appears, and `false` when one that was seen is gone. Of a listener that is
    /// never seen, as behind NAT or in another namespace, it reports nothing.
    pub async fn follow<F: Future>(self, target: Endpoint, mut was_seen: bool, report: impl Fn(bool) -> F) {
        loop {
            let addresses = own_addresses(&target).await;
            if std::mem::take(&mut was_seen) || timeout(RESOLVE_AGAIN, self.until(&addresses, true)).await.is_ok() {
                self.follow_while_visible(&addresses, &report).await;
            }
        }
    }

    /// Returns once the port is open although the kernel shows no listener.
    async fn follow_while_visible<F: Future>(&self, addresses: &[SocketAddr], report: &impl Fn(bool) -> F) {
        loop {
            report(true).await;
            self.until(addresses, false).await;
            sleep(REBIND).await;
            if self.sees(addresses) == Some(true) {
                continue;
            }
            if !is_refused(addresses).await {
                return;
            }
            report(false).await;
            while timeout(RETRY, self.until(addresses, true)).await.is_err() {
                if !is_refused(addresses).await {
                    report(true).await;
                    return;
                }
            }
        }
    }

    fn sees(&self, addresses: &[SocketAddr]) -> Option<bool> {
        addresses.iter().try_fold(false, |seen, address| Some(seen || self.listeners.exists(*address).ok()?))
    }

    async fn until(&self, addresses: &[SocketAddr], listening: bool) {
        while self.sees(addresses) != Some(listening) {
            let beats = self.origin.elapsed().as_millis() / PERIOD.as_millis() + 1;
            sleep_until(self.origin + Duration::from_millis((beats * PERIOD.as_millis()) as u64)).await;
        }
    }
}

/// The kernel matches a wildcard listener to any address, so another host's service would pass for a local one.
async fn own_addresses(target: &Endpoint) -> Vec<SocketAddr> {
    // Callers choose these names, and slow ones must not take the threads that write the state files.
    static RESOLVING: Semaphore = Semaphore::const_new(8);
    let resolved = match target.host.parse() {
        Ok(ip) => vec![SocketAddr::new(ip, target.port)],
        Err(_) => {
            let (turn, target) = (RESOLVING.acquire().await, target.clone());
            let resolve = move || {
                let _turn = turn;
                (target.host, target.port).to_socket_addrs().map(Vec::from_iter).unwrap_or_default()
            };
            tokio::task::spawn_blocking(resolve).await.unwrap_or_default()
        }
    };
    resolved.into_iter().filter(|address| is_own(address.ip())).collect()
}

async fn is_refused(addresses: &[SocketAddr]) -> bool {
    let mut refused = false;
    for address in addresses {
        match timeout(PERIOD, connect(address)).await {
            Ok(Err(error)) => refused |= error.kind() == ErrorKind::ConnectionRefused,
            Ok(Ok(())) | Err(_) => return false,
        }
    }
    refused
}
