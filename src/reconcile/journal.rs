//! What the next process needs in order to take this one's nodes over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::state_dir::{StateDir, Survives};

const FILE: &str = "sessions.json";
/// Older sessions are long expired, unless the agent restarts in a tight loop.
const MAX_SESSIONS: usize = 64;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    /// Ours and our predecessors', latest last. Only their nodes are ever replaced.
    pub sessions: Vec<i64>,
    /// The paths at which those sessions may hold nodes, and whether each is sequential.
    pub sites: BTreeMap<String, bool>,
}

impl Journal {
    pub fn load(directory: &StateDir) -> Self {
        directory.read(FILE).unwrap_or_default()
    }

    /// Call this before the writes that it covers. If it fails, a successor waits for our session to expire instead.
    pub async fn record(&mut self, session: i64, sites: BTreeMap<String, bool>, directory: &StateDir) {
        let is_new = self.sessions.last() != Some(&session);
        if is_new {
            self.sessions.drain(..self.sessions.len().saturating_sub(MAX_SESSIONS - 1));
            self.sessions.push(session);
        }
        // A site that was given up can wait for the next write: reading it once more does no harm.
        if is_new || sites.keys().any(|path| !self.sites.contains_key(path)) {
            self.sites = sites;
            _ = directory.save(FILE, self.clone(), Survives::Crash).await;
        }
    }
}
