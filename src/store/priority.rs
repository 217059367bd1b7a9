//! How urgent a read is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tokio::sync::Notify;

/// Who is waiting for a read, from the least urgent to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A service that is loaded only because all are, or that nobody has asked for on this connection.
    Bulk,
    /// A service that is being looked up.
    InUse,
    /// A service that `watch` names, or whose first load a caller is waiting for.
    Awaited,
    /// What this host's own registrations need.
    Own,
}

/// A priority that any thread may change.
pub struct AtomicPriority(AtomicU8);

impl AtomicPriority {
    pub fn new(priority: Priority) -> Self {
        Self((priority as u8).into())
    }

    pub fn load(&self) -> Priority {
        [Priority::Bulk, Priority::InUse, Priority::Awaited, Priority::Own][usize::from(self.0.load(Relaxed))]
    }

    pub fn store(&self, priority: Priority) {
        self.0.store(priority as u8, Relaxed);
    }

    /// Raises it to at least this priority, and says whether it was lower.
    pub fn raise(&self, priority: Priority) -> bool {
        // Reading first spares most calls a write to memory that all threads share.
        if self.load() >= priority {
            return false;
        }
        let before = self.0.fetch_max(priority as u8, Relaxed);
        before < priority as u8
    }
}

/// The priority of one task's reads, which another task may change. Each service has one, and a `watch` channel would
/// take seven times the memory.
pub struct LivePriority {
    current: AtomicPriority,
    changed: Notify,
}

impl LivePriority {
    pub fn new(priority: Priority) -> Arc<Self> {
        Arc::new(Self { current: AtomicPriority::new(priority), changed: Notify::new() })
    }

    pub fn get(&self) -> Priority {
        self.current.load()
    }

    /// Setting the same priority again is no change.
    pub fn set(&self, priority: Priority) {
        if self.get() != priority {
            self.current.store(priority);
            self.changed.notify_waiters();
        }
    }

    /// Hears every change after this call.
    pub fn changed(&self) -> impl Future<Output = ()> {
        self.changed.notified()
    }
}
