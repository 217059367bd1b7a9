//! The DNS front end, on UDP and TCP.

mod addresses;
mod answer;
mod client;
mod forward;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod peer;
mod tcp;
mod turn;
mod udp;
mod weights;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::answer::{Need, Outcome};
use self::client::Client;
pub use self::peer::learn_destinations;
pub use self::tcp::serve as serve_tcp;
pub use self::udp::serve as serve_udp;
use crate::config::Live;
use crate::net::resolver::Resolver;
use crate::node::{CatalogReader, Spelling};

/// This is under a resolver's usual timeout, so that it hears SERVFAIL rather than nothing.
const LOAD_WAIT: Duration = Duration::from_secs(2);

/// Answers queries for both transports. Any thread may use it, and each query sees the settings then in force.
pub struct Server {
    config: Live,
    catalog: CatalogReader,
    hosts: Resolver,
}

impl Server {
    /// Host names are resolved on the current runtime.
    pub fn new(config: Live, catalog: CatalogReader) -> Arc<Self> {
        Arc::new(Self { config, catalog, hosts: Resolver::on_this_runtime() })
    }

    /// It never waits. With `may_wait`, it says what to wait for instead of answering SERVFAIL.
    fn try_answer(&self, packet: &[u8], client: Client, may_wait: bool, reply: &mut Vec<u8>) -> Outcome {
        let config = &self.config.borrow();
        let may_forward = client.ip.is_some_and(|ip| config.dns.forwards_for(ip));
        let sources =
            answer::Sources { config, catalog: &self.catalog, hosts: &self.hosts, client, may_wait, may_forward };
        answer::answer(packet, &sources, reply)
    }

    /// Waits for what the answer needs: a service's first load, and then its host names, or another resolver.
    async fn answer(&self, packet: &[u8], client: Client) -> Option<Vec<u8>> {
        let mut reply = Vec::new();
        let mut deadline = Instant::now() + LOAD_WAIT;
        loop {
            let patience = deadline.saturating_duration_since(Instant::now());
            match self.try_answer(packet, client, !patience.is_zero(), &mut reply) {
                Outcome::Replied => return Some(reply),
                Outcome::Ignored => return None,
                Outcome::Wait(Need::Service(name, filter)) => {
                    _ = self.catalog.lookup_for(&name, Spelling::Any, &filter, patience).await;
                }
                Outcome::Wait(Need::HostNames) => self.hosts.progress().await,
                Outcome::Wait(Need::Resolver) => {
                    let resolvers = self.config.borrow().dns.forward.clone();
                    if let Some(forwarded) = forward::forward(packet, client.transport, &resolvers).await {
                        return Some(forwarded);
                    }
                    // With no time left, the next round answers SERVFAIL.
                    deadline = Instant::now();
                }
            }
        }
    }
}
