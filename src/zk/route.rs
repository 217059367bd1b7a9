//! The way to one address of a server.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::Endpoint;

/// Looking at a certificate costs the server a handshake.
const ACCEPTANCE_LASTS: Duration = Duration::from_secs(10);

/// An address, and what earlier attempts have shown of how to connect to it.
#[derive(Clone)]
pub struct Route {
    pub address: Endpoint,
    /// Whether its certificate needs a [`Relay`](super::relay::Relay).
    pub is_relayed: bool,
    /// When its certificate was last found to need none.
    pub accepted_at: Option<Instant>,
}

impl Route {
    pub fn to(address: Endpoint) -> Self {
        Self { address, is_relayed: false, accepted_at: None }
    }

    /// Whether the certificate may be why an attempt has failed.
    pub fn may_need_relay(&self) -> bool {
        !self.is_relayed && self.accepted_at.is_none_or(|time| time.elapsed() >= ACCEPTANCE_LASTS)
    }
}
