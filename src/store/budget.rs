//! How much may be asked of ZooKeeper at once.
//!
//! The server builds each reply whole in its memory, and a node's size is unknown until it is read. So the nodes in
//! flight are capped for the worst case of a megabyte each, and lowered by the sizes that replies have shown.

use std::sync::Mutex;
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;

use super::PathHash;
use crate::locked;

/// Budgets are counted in units of this many bytes. Each node in flight takes at least one.
const UNIT_BYTES: usize = 2 << 10;
/// What a node is taken to weigh before any of its siblings has been read.
const UNKNOWN_BYTES: usize = 2 * UNIT_BYTES;
const FIRST_NODES: usize = 4;
/// The nodes in flight are at most this multiple of those already read. Nodes are read in random order, so many large
/// ones are very unlikely to follow a sample that had none.
const GROWTH: usize = 4;
/// A batch that follows a sample of `n` nodes may hold about one surprise in each `n + 1`, and a surprise may weigh a
/// megabyte. Risk is counted in this many parts of one surprise.
const RISK_PARTS: usize = 16;
/// The risk that all reads of one lane may take together. It is just enough for a single read's window.
pub const MAX_RISK: usize = (GROWTH + 1) * RISK_PARTS - 1;
const MAX_HALVINGS: u32 = 6;
/// Each such period without a lost connection undoes one halving.
const RECOVERY: Duration = Duration::from_secs(30);
const MAX_OVERSIZED: usize = 100_000;

/// The sizes that one bulk read has met so far.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    nodes: usize,
    bytes: usize,
}

impl Sample {
    /// Stands for nodes that we wrote ourselves, and so have no surprise to fear from.
    pub const FAMILIAR: Self = Self { nodes: 1 << 10, bytes: 0 };

    /// The risk of fetching this many more nodes without asking for their sizes.
    pub fn risk(self, nodes: usize) -> usize {
        (nodes * RISK_PARTS).div_ceil(self.nodes + 1)
    }

    pub fn add(&mut self, bytes: usize) {
        self.nodes += 1;
        self.bytes += bytes;
    }

    pub fn mean_bytes(self) -> Option<usize> {
        self.bytes.checked_div(self.nodes)
    }

    /// What the next node is taken to weigh.
    pub fn expected_bytes(self) -> usize {
        self.mean_bytes().unwrap_or(UNKNOWN_BYTES)
    }

    /// The most nodes that this read may have in flight.
    pub fn window(self) -> usize {
        FIRST_NODES.max(self.nodes * GROWTH)
    }
}

/// The units that one node takes, in its request or in its reply.
pub fn cost(path: &str, reply_bytes: usize, halvings: u32) -> usize {
    let units = reply_bytes.max(path.len()).div_ceil(UNIT_BYTES).max(1);
    units << halvings
}

/// What earlier reads have taught. It outlasts connections, since a read may be what ended the last one.
#[derive(Default)]
pub struct ReadHistory {
    /// How often the budget was halved, as of the time of the last halving.
    halved: Mutex<Option<(u32, Instant)>>,
    /// The paths whose data was too large to be of use.
    oversized: Mutex<HashSet<PathHash>>,
}

impl ReadHistory {
    pub fn halvings(&self, now: Instant) -> u32 {
        let Some((halvings, at)) = *locked(&self.halved) else { return 0 };
        let recovered = (now - at).as_secs() / RECOVERY.as_secs();
        u64::from(halvings).saturating_sub(recovered) as u32
    }

    /// A server drops the connection over a request that exceeds its `jute.maxbuffer`, or when it runs out of memory.
    pub fn halve(&self, now: Instant) {
        let halvings = MAX_HALVINGS.min(self.halvings(now) + 1);
        *locked(&self.halved) = Some((halvings, now));
    }

    pub fn was_oversized(&self, path: &str) -> bool {
        let oversized = locked(&self.oversized);
        !oversized.is_empty() && oversized.contains(&PathHash::of(path))
    }

    pub fn note_oversized(&self, path: &str) {
        let mut oversized = locked(&self.oversized);
        if oversized.len() == MAX_OVERSIZED {
            oversized.clear();
        }
        oversized.insert(PathHash::of(path));
    }

    /// Readers have different limits, so a node that one of them fetches may still be too large for the next.
    pub fn forget_if_small(&self, path: &str, bytes: usize) {
        if bytes <= UNKNOWN_BYTES {
            locked(&self.oversized).remove(&PathHash::of(path));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halvings_add_up_to_a_limit_and_wear_off() {
        let history = ReadHistory::default();
        let start = Instant::now();
        for _ in 0..10 {
            history.halve(start);
        }
        assert_eq!([0, 1, 6, 100].map(|periods| history.halvings(start + RECOVERY * periods)), [6, 5, 0, 0]);
    }
}
