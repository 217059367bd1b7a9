//! What the tasks that share a connection tell each other about it.

use std::sync::Arc;

use tokio::sync::watch;

use super::PacedSession;
use super::audit::Audit;

/// The state of the way to the store.
#[derive(Clone)]
pub enum Link {
    /// The first attempt is still under way.
    Connecting,
    Up(Connection),
    Down {
        error: String,
        /// A connection to a server that has no quorum. It takes no write, and what it shows may be of any age.
        read_only: Option<Connection>,
    },
}

pub type LinkWatch = watch::Receiver<Link>;

impl Link {
    pub fn connection(&self) -> Option<&Connection> {
        match self {
            Self::Up(connection) => Some(connection),
            Self::Connecting | Self::Down { .. } => None,
        }
    }

    pub fn read_only(&self) -> Option<&Connection> {
        match self {
            Self::Down { read_only, .. } => read_only.as_ref(),
            Self::Connecting | Self::Up(_) => None,
        }
    }
}

/// One unbroken connection. Watches end with it, and what happened before it must be read again.
#[derive(Clone)]
pub struct Connection {
    pub session: PacedSession,
    /// Discovery runs it.
    pub audit: Arc<Audit>,
    /// Counts connections, from 1. A read-only one has 0.
    pub number: u64,
    /// Counts the outages that cost the session, and the one that the agent started in.
    pub losses: u64,
    pub server: String,
    pub chroot: String,
    /// Why newer settings have not replaced this connection yet.
    pub move_error: Option<String>,
}

/// Says that each of our own nodes has been tried on a connection. What must not hold them up waits for this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settled {
    /// See [`Connection::number`].
    pub connection: u64,
    /// It rises with each change to the nodes that this host wants.
    pub revision: u64,
    /// Whether ZooKeeper refused any of the nodes.
    pub has_refusals: bool,
}

/// It holds `None` from the end of a connection until our nodes are settled on the next.
pub type SettledWatch = watch::Receiver<Option<Settled>>;
