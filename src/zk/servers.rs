//! The ensemble's addresses, and what the last attempt taught us about each.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::config::zookeeper::Zookeeper;
use crate::net::Endpoint;

/// A lookup that takes longer holds up no other server: it goes on, and serves a later round.
const FIRST_LOOKUP_WAIT: Duration = Duration::from_secs(1);
const LOOKUP_WAIT: Duration = Duration::from_millis(200);
const MAX_ADDRESSES: usize = 32;

pub struct Servers {
    servers: Vec<Server>,
    lookup_wait: Duration,
}

struct Server {
    name: Endpoint,
    /// The client crate would try a name's addresses in one order for ever. But with TLS it needs the name.
    resolves_here: bool,
    lookup: Option<AbortOnDropHandle<io::Result<Vec<Endpoint>>>>,
    lookup_error: Option<String>,
    /// From the last lookup that worked, so that a failing resolver does not cost the session.
    targets: Vec<Target>,
}

pub struct Target {
    /// As configured.
    pub name: Endpoint,
    pub address: Endpoint,
    /// Why it gave no session, and when we found that out.
    pub cause: Option<(String, Instant)>,
    /// It took connections, but was long about the session.
    pub is_slow: bool,
    /// When it kept us waiting, or gave the connection that has since broken. The others are tried first.
    pub demoted: Option<Instant>,
}

impl Servers {
    pub fn new(settings: &Zookeeper) -> Self {
        let server = |name: &Endpoint| {
            let resolves_here = settings.tls.is_none() && name.host.parse::<std::net::IpAddr>().is_err();
            let targets = Vec::from_iter((!resolves_here).then(|| Target::new(name, name.clone())));
            Server { name: name.clone(), resolves_here, lookup: None, lookup_error: None, targets }
        };
        Self { servers: settings.servers.iter().map(server).collect(), lookup_wait: FIRST_LOOKUP_WAIT }
    }

    /// Looks the names up again, and gives every address in the order in which to try them.
    pub async fn round(&mut self) -> Vec<&mut Target> {
        let deadline = Instant::now() + std::mem::replace(&mut self.lookup_wait, LOOKUP_WAIT);
        join_all(self.servers.iter_mut().filter(|server| server.resolves_here).map(|server| server.resolve(deadline)))
            .await;
        let mut targets: Vec<_> = self.servers.iter_mut().flat_map(|server| &mut server.targets).collect();
        fastrand::shuffle(&mut targets);
        targets.sort_by_key(|target| target.demoted);
        targets
    }

    /// Why each server gave no session.
    pub fn causes(&self) -> String {
        let mut lines = Vec::new();
        for Server { name, lookup_error, targets, .. } in &self.servers {
            let causes = lookup_error.iter().chain(targets.iter().flat_map(|target| &target.cause).map(|(why, _)| why));
            lines.extend(causes.map(|cause| format!("{name}: {cause}")));
        }
        lines.sort();
        lines.dedup();
        lines.join("; ")
    }
}

impl Server {
    async fn resolve(&mut self, deadline: Instant) {
        let start = || AbortOnDropHandle::new(tokio::spawn(addresses_of(self.name.clone())));
        let Ok(finished) = timeout_at(deadline, self.lookup.get_or_insert_with(start)).await else {
            self.lookup_error.get_or_insert_with(|| "the lookup of this name has no answer yet".into());
            return;
        };
        self.lookup = None;
        let addresses = finished.unwrap_or_else(|error| Err(error.into()));
        self.lookup_error = addresses.as_ref().err().map(ToString::to_string);
        let Ok(addresses) = addresses else { return };
        self.targets.retain(|target| addresses.contains(&target.address));
        for address in addresses {
            if self.targets.iter().all(|target| target.address != address) {
                self.targets.push(Target::new(&self.name, address));
            }
        }
    }
}

impl Target {
    fn new(name: &Endpoint, address: Endpoint) -> Self {
        Self { name: name.clone(), address, cause: None, is_slow: false, demoted: None }
    }
}

async fn addresses_of(Endpoint { host, port }: Endpoint) -> io::Result<Vec<Endpoint>> {
    let found = tokio::net::lookup_host((host, port)).await?;
    Ok(found.take(MAX_ADDRESSES).map(|address| Endpoint { host: address.ip().to_string(), port }).collect())
}
