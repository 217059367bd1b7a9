//! The index of a reply about one service, which never falls.
//!
//! The catalog has one index for all names that it does not know, and that may be older than a service which has just
//! gone. So an empty reply gets an index above all that were given before. Those indexes are odd and the others even,
//! so that an empty reply and a full one never share an index.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// It holds the highest of the catalog's indexes for which a reply had instances.
#[derive(Default)]
pub struct ServiceIndexes(AtomicU64);

impl ServiceIndexes {
    /// Gives the index for a reply that is made from the list with this index.
    pub fn give(&self, list_index: u64, is_empty: bool) -> u64 {
        let highest = self.0.load(Relaxed);
        if is_empty {
            return highest.max(list_index) * 2 + 1;
        }
        // Most replies write nothing to memory that all threads share.
        if list_index > highest {
            self.0.fetch_max(list_index, Relaxed);
        }
        list_index * 2
    }
}

/// Whether a client that was given `index` already has the reply that this list would make.
pub fn is_current(index: u64, list_index: u64, is_empty: bool) -> bool {
    if is_empty { index % 2 == 1 && index / 2 >= list_index } else { index == list_index * 2 }
}
