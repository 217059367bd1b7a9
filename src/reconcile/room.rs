//! How many bytes of paths one session may hold.
//!
//! ZooKeeper logs the end of a session with all of its paths in one transaction. A server cannot read a transaction
//! of more than twice its `jute.maxbuffer`, not even from its own log at a restart. It tells no client that setting,
//! so a host with many paths finds out by sending ever larger requests that change nothing.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::{Session, StoreError, Version};

/// Servers with the default settings cannot exchange a transaction that is much larger.
pub const MAX_SESSION_BYTES: usize = 1_000_000;
/// No server refuses a request of this size.
const ALWAYS_TAKEN: usize = 15_625;
/// A trial that the server refuses costs the connection, so it is repeated ever more seldom.
const PAUSE_PER_FAILURE: Duration = Duration::from_secs(60);

/// What is known of the largest request that the servers take.
pub struct Room {
    taken: usize,
    /// The trials in a row that got no answer, and when the last one began.
    failures: u32,
    last_trial: Instant,
}

impl Room {
    pub fn new() -> Self {
        Self { taken: ALWAYS_TAKEN, failures: 0, last_trial: Instant::now() }
    }

    /// The bytes of paths that are known to be safe.
    pub fn bytes(&self) -> usize {
        MAX_SESSION_BYTES.min(2 * self.taken)
    }

    /// Tries to prove room for `needed` bytes. It may be cancelled at any point.
    pub async fn grow(&mut self, needed: usize, session: &dyn Session) {
        while self.bytes() < needed.min(MAX_SESSION_BYTES) {
            // The first failure may be chance.
            let pause = PAUSE_PER_FAILURE * self.failures.saturating_sub(1);
            if self.last_trial.elapsed() < pause {
                return;
            }
            self.last_trial = Instant::now();
            self.failures += 1;
            let size = 2 * self.taken;
            let never_matches = Version { path: String::new(), number: i32::MAX };
            let outcome = session.update(&never_matches, &vec![0; size]).await;
            if outcome == Err(StoreError::Disconnected) {
                return;
            }
            self.failures = 0;
            self.taken = size;
        }
    }
}
