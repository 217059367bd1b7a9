//! Noticing within a fraction of a second that a service's listening socket is gone.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::census::{Census, PortCount};
use super::sock_diag::{Listener, SockDiag};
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
/// Debian gives the host's own name the last of these, so programs that bind to that name end up there.
const LOOPBACK: [IpAddr; 3] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST), IpAddr::V4(Ipv4Addr::new(127, 0, 1, 1))];
/// A missing listener is looked for at this many other addresses. Some hosts have thousands.
const MAX_OTHER_ADDRESSES: usize = 16;

/// One process may have held thousands of the ports, and each confirmation takes a descriptor.
static CONFIRMING: Semaphore = Semaphore::const_new(16);

/// Polls the kernel for the listening sockets of local services. Its clones share one socket, on one thread.
#[derive(Clone)]
pub struct CrashDetector {
    kernel: Arc<SockDiag>,
    /// All services are looked at on one beat, so the idle agent wakes once per period.
    origin: Instant,
    census: Arc<Census>,
    _counting: Arc<AbortOnDropHandle<()>>,
}

/// A published port to follow.
pub struct Subject {
    pub service: String,
    pub endpoint: Endpoint,
    /// Whether its host is the advertised one, which stands for this host even if no interface has it.
    pub is_advertised: bool,
    /// Whether a listener was seen there before, so that its absence now is a crash.
    pub was_seen: bool,
}

/// What is known of a published port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sighting {
    pub presence: Presence,
    pub elsewhere: Option<Elsewhere>,
}

/// Whether anything listens at the published address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Listening {
        user: u32,
    },
    /// A listener was seen, and now the port refuses connections.
    Gone,
    /// The kernel shows none, which is no crash: it may be yet to start, behind NAT or in another namespace.
    Unseen,
}

/// A listener that has the port at another address of this host, while the published address has none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Elsewhere {
    pub address: IpAddr,
    /// Whether the published address refused a connection. One that is not this host's is not tried.
    pub is_refused: bool,
}

/// The addresses of this host at which a subject's listener is looked for.
struct Places {
    published: Vec<SocketAddr>,
    others: Vec<SocketAddr>,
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
            Ok(kernel) => Some(Self::start(kernel)),
            Err(error) => {
                tracing::warn!(%error, "crash detection is off, so only the checks decide");
                None
            }
        }
    }

    fn start(kernel: SockDiag) -> Self {
        let origin = Instant::now();
        let census = Arc::new(Census::default());
        let counted = census.clone();
        let counting = tokio::spawn(async move { counted.run(|| next_beat(origin)).await });
        Self { kernel: Arc::new(kernel), origin, census, _counting: Arc::new(AbortOnDropHandle::new(counting)) }
    }

    /// Reports what it finds at first, and then each change.
    pub async fn follow<F: Future>(self, subject: Subject, report: impl Fn(Sighting) -> F) {
        let service = &subject.service;
        let mut count = self.census.follow(subject.endpoint.port);
        let mut places = Places::of(&subject).await;
        let mut located = Instant::now();
        let mut presence = match self.listener(&places.published) {
            Ok(Some(Listener { user, .. })) => Presence::Listening { user },
            _ if subject.was_seen => self.confirm_absence(service, &places.published).await,
            _ => Presence::Unseen,
        };
        let mut neighbour = None;
        let mut elsewhere = None;
        let mut reported = None;
        loop {
            // The search may need a connection, so a crash is reported before it.
            let is_listening = matches!(presence, Presence::Listening { .. });
            let found = if is_listening { None } else { self.bound_elsewhere(&places) };
            if found != neighbour {
                elsewhere = None;
            }
            let sighting = Sighting { presence, elsewhere };
            if reported != Some(sighting) {
                reported = Some(sighting);
                report(sighting).await;
            }
            if found != neighbour {
                neighbour = found;
                elsewhere = confirm_misbinding(service, &places.published, found).await;
                continue;
            }
            if presence == Presence::Unseen && neighbour.is_none() {
                count.while_unused().await;
            }
            if presence == Presence::Unseen && located.elapsed() >= RESOLVE_AGAIN {
                places = Places::of(&subject).await;
                located = Instant::now();
            }
            presence = self.next_presence(service, &places.published, presence, &mut count).await;
        }
    }

    /// Waits for a change. While there is no listener, it returns after [`RETRY`] even without one.
    async fn next_presence(
        &self,
        service: &str,
        addresses: &[SocketAddr],
        last: Presence,
        count: &mut PortCount,
    ) -> Presence {
        if let Presence::Listening { user } = last {
            return match self.until_other_than(addresses, Some(user), count).await {
                Some(user) => Presence::Listening { user },
                None => self.confirm_absence(service, addresses).await,
            };
        }
        if let Ok(Some(user)) = timeout(RETRY, self.until_other_than(addresses, None, count)).await {
            return Presence::Listening { user };
        }
        if last == Presence::Gone && !matches!(try_port(service, addresses).await, Port::NotClosed) {
            return Presence::Gone;
        }
        // A listener may have come just in time for that connection, and its user matters.
        match self.listener(addresses) {
            Ok(Some(Listener { user, .. })) => Presence::Listening { user },
            _ => Presence::Unseen,
        }
    }

    /// Looks again for a listener that was just missed, and tries its port.
    async fn confirm_absence(&self, service: &str, addresses: &[SocketAddr]) -> Presence {
        loop {
            sleep(REBIND).await;
            if let Ok(Some(Listener { user, .. })) = self.listener(addresses) {
                return Presence::Listening { user };
            }
            match try_port(service, addresses).await {
                Port::Closed => return Presence::Gone,
                Port::NotClosed => return Presence::Unseen,
                Port::Untried => sleep(PERIOD).await,
            }
        }
    }

    fn listener(&self, addresses: &[SocketAddr]) -> io::Result<Option<Listener>> {
        for address in addresses {
            if let Some(listener) = self.kernel.listener(*address)? {
                return Ok(Some(listener));
            }
        }
        Ok(None)
    }

    fn bound_elsewhere(&self, places: &Places) -> Option<IpAddr> {
        let Listener { address, .. } = self.listener(&places.others).ok()??;
        // NAT reaches any listener but one on loopback.
        let is_behind_nat = places.published.is_empty() && !address.is_loopback();
        if is_behind_nat { None } else { Some(address) }
    }

    /// Waits until the listener's user differs from `known`, and gives the new one. `None` stands for no listener.
    async fn until_other_than(
        &self,
        addresses: &[SocketAddr],
        known: Option<u32>,
        count: &mut PortCount,
    ) -> Option<u32> {
        loop {
            if let Ok(listener) = self.listener(addresses) {
                let user = listener.map(|listener| listener.user);
                if user != known {
                    return user;
                }
                if count.agrees_with(listener) {
                    count.changed().await;
                    continue;
                }
            }
            next_beat(self.origin).await;
        }
    }
}

async fn next_beat(origin: Instant) {
    let beats = origin.elapsed().as_millis() / PERIOD.as_millis() + 1;
    sleep_until(origin + Duration::from_millis((beats * PERIOD.as_millis()) as u64)).await;
}

impl Places {
    /// Waits until the subject's name and this host's addresses can be known.
    async fn of(subject: &Subject) -> Self {
        loop {
            if let Some(places) = Self::find(subject).await {
                return places;
            }
            sleep(RETRY).await;
        }
    }

    async fn find(subject: &Subject) -> Option<Self> {
        let Endpoint { host, port } = &subject.endpoint;
        let user = User::Checks(&subject.service);
        let Resolution { addresses: mut published, failure } = resolver::resolve(host, user, RETRY).await;
        if published.is_empty() && !matches!(failure, Some(Failure::NoSuchName(_))) {
            return None;
        }
        let mut own = Vec::new();
        if published.iter().any(|ip| !ip.to_canonical().is_loopback()) {
            own = match own_addresses() {
                Err(error) if resources::is_shortage(&error) => return None,
                listed => listed.unwrap_or_default(),
            };
        }
        // The kernel matches a wildcard listener to any address, so another host's service would pass for a local one.
        published.retain(|ip| ip.to_canonical().is_loopback() || own.contains(&ip.to_canonical()));
        let mut others = Vec::new();
        if subject.is_advertised || !published.is_empty() {
            let candidates = LOOPBACK.into_iter().chain(own.into_iter().filter(|ip| !ip.is_loopback()));
            others.extend(candidates.filter(|ip| !published.contains(ip)).take(MAX_OTHER_ADDRESSES));
        }
        let with_port = |addresses: Vec<IpAddr>| addresses.into_iter().map(|ip| SocketAddr::new(ip, *port)).collect();
        Some(Self { published: with_port(published), others: with_port(others) })
    }
}

/// Gives `None` unless the published address is of no use. A rule of the firewall may lead from it to the listener.
async fn confirm_misbinding(service: &str, published: &[SocketAddr], bound: Option<IpAddr>) -> Option<Elsewhere> {
    let address = bound?;
    if published.is_empty() {
        return Some(Elsewhere { address, is_refused: false });
    }
    match try_port(service, published).await {
        Port::Closed => Some(Elsewhere { address, is_refused: true }),
        Port::NotClosed | Port::Untried => None,
    }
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
            Ok(Ok(_)) | Err(_) => return Port::NotClosed,
        }
    }
    port
}
