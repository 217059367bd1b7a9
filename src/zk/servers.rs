//! The ensemble's addresses, and what the last attempt taught us about each.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::route::Route;
use crate::config::zookeeper::Zookeeper;
use crate::model::Endpoint;
use crate::net::resolver::{self, Failure, Resolution, User};

/// A lookup that takes longer holds up no other server: it goes on, and serves a later round.
const FIRST_LOOKUP_WAIT: Duration = Duration::from_secs(1);
const LOOKUP_WAIT: Duration = Duration::from_millis(200);
const MAX_ADDRESSES: usize = 32;

/// The configured servers, each with the addresses that its name last had.
pub struct Servers {
    servers: Vec<Server>,
    lookup_wait: Duration,
}

struct Server {
    name: Endpoint,
    /// The client crate would try a name's addresses in one order for ever. But with TLS it needs the name.
    is_dialled_by_name: bool,
    lookup_error: Option<Failure>,
    targets: Vec<Target>,
}

/// One address of one server.
pub struct Target {
    /// The server as it is configured.
    pub name: Endpoint,
    pub route: Route,
    /// Why it gave no session, and when we found that out.
    pub cause: Option<(String, Instant)>,
    /// It took connections, but was long about the session.
    pub is_slow: bool,
    /// When it kept us waiting, or gave the connection that has since broken. The others are tried first.
    pub demoted: Option<Instant>,
}

impl Servers {
    pub fn new(settings: &Zookeeper) -> Self {
        let server = |name: &Endpoint| Server {
            name: name.clone(),
            is_dialled_by_name: settings.tls.is_some() && name.host.parse::<IpAddr>().is_err(),
            lookup_error: None,
            targets: Vec::new(),
        };
        Self { servers: settings.servers.iter().map(server).collect(), lookup_wait: FIRST_LOOKUP_WAIT }
    }

    /// Looks the names up again, and gives every address in the order in which to try them.
    pub async fn round(&mut self) -> Vec<&mut Target> {
        let patience = std::mem::replace(&mut self.lookup_wait, LOOKUP_WAIT);
        join_all(self.servers.iter_mut().map(|server| server.resolve(patience))).await;
        let mut targets: Vec<_> = self.servers.iter_mut().flat_map(|server| &mut server.targets).collect();
        fastrand::shuffle(&mut targets);
        targets.sort_by_key(|target| target.demoted);
        targets
    }

    /// Whether the last round found the addresses of every name.
    pub fn are_resolved(&self) -> bool {
        self.servers.iter().all(|server| server.lookup_error.is_none())
    }

    /// Whether the last round went without a name whose lookup is still under way.
    pub fn awaits_a_lookup(&self) -> bool {
        self.servers.iter().any(|server| server.lookup_error == Some(Failure::NoAnswer))
    }

    /// Why each server gave no session.
    pub fn causes(&self) -> String {
        let mut lines = Vec::new();
        for Server { name, lookup_error, targets, .. } in &self.servers {
            let target_causes = targets.iter().flat_map(|target| &target.cause).map(|(cause, _)| cause.clone());
            for cause in lookup_error.iter().map(ToString::to_string).chain(target_causes) {
                lines.push(format!("{name}: {cause}"));
            }
        }
        lines.sort();
        lines.dedup();
        lines.join("; ")
    }
}

impl Server {
    async fn resolve(&mut self, patience: Duration) {
        let Endpoint { host, port } = &self.name;
        let resolved = timeout(patience, resolver::resolve(host, User::Zookeeper, patience / 2)).await;
        let Resolution { addresses, failure } =
            resolved.unwrap_or(Resolution { addresses: Vec::new(), failure: Some(Failure::NoAnswer) });
        self.lookup_error.clone_from(&failure);
        let addresses = if !self.is_dialled_by_name {
            addresses.iter().take(MAX_ADDRESSES).map(|ip| Endpoint { host: ip.to_string(), port: *port }).collect()
        } else if failure.is_none() {
            vec![self.name.clone()]
        } else {
            // The crate would look the name up again, on one of its few threads, which a dead name must not take.
            Vec::new()
        };
        self.targets.retain(|target| addresses.contains(&target.route.address));
        for address in addresses {
            if self.targets.iter().all(|target| target.route.address != address) {
                self.targets.push(Target::new(&self.name, address));
            }
        }
    }
}

impl Target {
    fn new(name: &Endpoint, address: Endpoint) -> Self {
        Self { name: name.clone(), route: Route::to(address), cause: None, is_slow: false, demoted: None }
    }
}
