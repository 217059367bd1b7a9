//! How many connections each listener takes.

use schemars::JsonSchema;
use serde::Serialize;

use crate::resources;

const MAX_CONNECTIONS: usize = 10_000;
const MAX_SIDE_CONNECTIONS: usize = 256;

/// Which listener a request came through.
#[derive(Clone, Copy, PartialEq)]
pub enum ListenerKind {
    /// `http.listen`.
    Main,
    /// `metrics.listen`, which serves only the metrics and the probes.
    Metrics,
    /// The control socket, which file permissions guard.
    Control,
}

// The limits are fixed at the start, from the descriptors that the process may have.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Limits {
    pub connections: usize,
    /// Long polls and event streams. The other connections stay free for plain lookups.
    pub waiting: usize,
}

impl Limits {
    /// Raises the limit on descriptors, and leaves half of them to checks, ZooKeeper and the other listeners.
    pub fn claim() -> Self {
        resources::raise_descriptor_limit(4 * MAX_CONNECTIONS as u64);
        let connections = MAX_CONNECTIONS.min(resources::descriptor_limit() / 2);
        Self { connections, waiting: connections * 4 / 5 }
    }

    pub(super) fn connections_on(self, listener: ListenerKind) -> usize {
        match listener {
            ListenerKind::Main => self.connections,
            ListenerKind::Metrics | ListenerKind::Control => MAX_SIDE_CONNECTIONS.min(self.connections / 4),
        }
    }
}
