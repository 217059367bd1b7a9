//! Taking turns among the instances of a selection.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A round-robin counter that threads share without a lock.
pub struct Rotation(AtomicUsize);

impl Default for Rotation {
    /// A random start keeps a fleet, and a list that often changes, from favouring the first instance.
    fn default() -> Self {
        Self(fastrand::usize(..usize::MAX / 2).into())
    }
}

impl Rotation {
    /// Takes a turn, and gives its position among `length` items. With no items it gives 0.
    pub fn advance(&self, length: usize) -> usize {
        let turn = self.0.fetch_add(1, Relaxed);
        turn.checked_rem(length).unwrap_or(0)
    }
}
