//! Noticing a client whose copy of the registry is older than a start with no history.
//!
//! The hash code cannot show such a client that one instance took another's place. Requests name no client, so this
//! goes by their `User-Agent` and by the heartbeats that arrive.

use foldhash::HashSet;

use super::history::RETENTION;
use crate::model::Timestamp;

const MAX_USER_AGENTS: usize = 64;

/// Whether a client asks for every instance, or for the recent changes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FetchKind {
    Full,
    Delta,
}

/// A request for the registry, with the signs of who sent it.
pub struct Fetch {
    pub kind: FetchKind,
    /// A hash of the `User-Agent`.
    pub user_agent: u64,
    /// Whether an app that is older than this process has sent a heartbeat for a registration that it does not have.
    pub heard_older_app: bool,
}

/// Remembers which kinds of client were given the whole registry since the start.
pub struct ClientTracker {
    since: Timestamp,
    served_in_full: HashSet<u64>,
}

impl ClientTracker {
    pub fn new(now: Timestamp) -> Self {
        Self { since: now, served_in_full: HashSet::default() }
    }

    pub fn note(&mut self, fetch: &Fetch) {
        if fetch.kind == FetchKind::Full && self.served_in_full.len() < MAX_USER_AGENTS {
            self.served_in_full.insert(fetch.user_agent);
        }
    }

    /// Whether a fetch may be a delta for a copy that this process did not serve.
    pub fn may_have_older_copy(&self, fetch: &Fetch, now: Timestamp) -> bool {
        let is_suspect = fetch.heard_older_app || !self.served_in_full.contains(&fetch.user_agent);
        fetch.kind == FetchKind::Delta && is_suspect && now.since(self.since) < RETENTION
    }
}
