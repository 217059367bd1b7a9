//! The DNS front end, on UDP and TCP.

mod answer;
mod hosts;
mod name;
mod tcp;
mod udp;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use self::answer::{Need, Outcome};
use self::hosts::Hosts;
pub use self::tcp::serve as serve_tcp;
pub use self::udp::serve as serve_udp;
use self::wire::Transport;
use crate::catalog::Catalog;
use crate::catalog::directory::Spelling;
use crate::config::Live;

/// Under a resolver's usual timeout, so that it hears SERVFAIL rather than nothing.
const LOAD_WAIT: Duration = Duration::from_secs(2);

pub struct Server {
    config: Live,
    catalog: Arc<Catalog>,
    hosts: Arc<Hosts>,
}

impl Server {
    /// Host names are resolved on the current runtime.
    pub fn new(config: Live, catalog: Arc<Catalog>) -> Arc<Self> {
        Arc::new(Self { config, catalog, hosts: Hosts::new() })
    }

    fn try_answer(&self, packet: &[u8], transport: Transport, may_wait: bool, reply: &mut Vec<u8>) -> Outcome {
        let sources =
            answer::Sources { config: &self.config.borrow(), catalog: &self.catalog, hosts: &self.hosts, may_wait };
        answer::answer(packet, transport, &sources, reply)
    }

    /// Waits for what the answer needs: a service's first load, and then its host names.
    async fn answer(&self, packet: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let mut reply = Vec::new();
        let deadline = tokio::time::Instant::now() + LOAD_WAIT;
        loop {
            let patience = deadline.saturating_duration_since(tokio::time::Instant::now());
            match self.try_answer(packet, transport, !patience.is_zero(), &mut reply) {
                Outcome::Replied => return Some(reply),
                Outcome::Ignored => return None,
                Outcome::Wait(Need::Service(name)) => _ = self.catalog.lookup(&name, Spelling::Any, patience).await,
                Outcome::Wait(Need::HostNames) => self.hosts.progress().await,
            }
        }
    }
}
