//! Noticing within a fraction of a second that a service's listening socket is gone.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::listener::Listeners;
use super::probe::connect;
use crate::net::Endpoint;

const PERIOD: Duration = Duration::from_millis(100);
/// Time for a server that closes its socket and binds again to do so.
const REBIND: Duration = Duration::from_millis(20);
/// A service may come back where the kernel does not show it to us, so a closed port is also tried this often.
const RETRY: Duration = Duration::from_secs(2);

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

    /// Reports `false` when a listener that was seen is gone, and `true` when one is back. Of a listener that is
    /// never seen, as behind NAT or in another namespace, it reports nothing.
    pub async fn follow<F: Future>(self, target: Endpoint, report: impl Fn(bool) -> F) {
        let Ok(addresses) = tokio::net::lookup_host((&*target.host, target.port)).await.map(Vec::from_iter) else {
            return;
        };
        loop {
            self.until(&addresses, true).await;
            self.until(&addresses, false).await;
            sleep(REBIND).await;
            if self.sees(&addresses) == Some(true) || !is_refused(&target).await {
                continue;
            }
            report(false).await;
            while timeout(RETRY, self.until(&addresses, true)).await.is_err() && is_refused(&target).await {}
            report(true).await;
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

async fn is_refused(target: &Endpoint) -> bool {
    matches!(timeout(PERIOD, connect(target)).await, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}
