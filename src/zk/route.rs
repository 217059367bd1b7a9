//! The way to one address of a server.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::Endpoint;

/// Looking at a certificate costs the server a handshake.
const JUDGEMENT_LASTS: Duration = Duration::from_secs(10);

/// An address, and what earlier attempts have shown of how to connect to it.
#[derive(Clone)]
pub struct Route {
    pub address: Endpoint,
    /// Whether its certificate needs a [`Relay`](super::relay::Relay).
    pub is_relayed: bool,
    /// When the last look at its certificate began that showed no such need.
    pub judged_at: Option<Instant>,
}

impl Route {
    pub fn to(address: Endpoint) -> Self {
        Self { address, is_relayed: false, judged_at: None }
    }

    /// Whether the certificate may be why an attempt has failed.
    pub fn may_need_relay(&self) -> bool {
        !self.is_relayed && self.judged_at.is_none_or(|time| time.elapsed() >= JUDGEMENT_LASTS)
    }
}
