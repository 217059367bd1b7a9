//! Who fetches the registry just after a start with no history, when a client may hold a copy from before it.
//!
//! The hash cannot show such a client that one instance took another's place. Requests name no client, so this goes
//! by the signs that there are.

use foldhash::HashSet;

use super::history::RETENTION;
use super::registry::Scope;
use crate::model::Timestamp;

const MAX_KINDS: usize = 64;

pub struct Fetch {
    pub scope: Scope,
    /// A hash of the `User-Agent`.
    pub kind: u64,
    /// Some app that is older than this process has sent a heartbeat for a registration that it does not have.
    pub heard_older_app: bool,
}

pub struct Audience {
    since: Timestamp,
    /// The kinds of client that were given the whole registry.
    served: HashSet<u64>,
}

impl Audience {
    pub fn new(now: Timestamp) -> Self {
        Self { since: now, served: HashSet::default() }
    }

    /// Notes a fetch, and says whether it may be a delta for a copy of which nothing is known.
    pub fn has_unknown_copy(&mut self, fetch: &Fetch, now: Timestamp) -> bool {
        if fetch.scope == Scope::Full && self.served.len() < MAX_KINDS {
            self.served.insert(fetch.kind);
        }
        let is_suspect = fetch.heard_older_app || !self.served.contains(&fetch.kind);
        fetch.scope == Scope::Delta && is_suspect && now.since(self.since) < RETENTION
    }
}
