//! The agent's own supply of descriptors, local ports, processes and memory.
//!
//! The kernel hands out the lowest free descriptor. Each use here declines the numbers near the limit, so those stay
//! free for the uses above it, and the very last for ZooKeeper and the state directory.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::telemetry::faults::Kind;
use crate::telemetry::faults::recurring::Recurring;

/// Whoever goes without something notes it here.
pub static SHORTAGE: Recurring = Recurring::new(Kind::Resources, "this process", "the agent is short of resources");

const USUAL_LIMIT: u64 = 1024;

/// What a descriptor is for, from the least important use to the most.
#[derive(Clone, Copy)]
pub enum Use {
    /// A client's connection, or a query that is passed on for one.
    Client,
    Check,
    /// A connection to the control socket, or one that may be a probe of the agent's health.
    Supervision,
}

impl Use {
    /// Whether this use may keep the descriptor.
    pub fn may_keep(self, descriptor: &impl AsRawFd) -> bool {
        let limit = descriptor_limit();
        let left_to_others = match self {
            Self::Client => limit / 8,
            Self::Check => limit / 16,
            Self::Supervision => limit / 32,
        };
        (descriptor.as_raw_fd() as usize) < limit - left_to_others
    }

    /// Fails as the kernel would if this use may have no further descriptor.
    pub fn check_room(self) -> io::Result<()> {
        let next = spare_descriptor()?;
        if self.may_keep(&next) { Ok(()) } else { Err(Errno::EMFILE.into()) }
    }
}

/// A descriptor that only holds its number.
pub fn spare_descriptor() -> io::Result<OwnedFd> {
    io::stdin().as_fd().try_clone_to_owned()
}

/// The limit now. An operator can change it while the agent runs.
pub fn descriptor_limit() -> usize {
    let soft = getrlimit(Resource::RLIMIT_NOFILE).map_or(USUAL_LIMIT, |(soft, _)| soft);
    usize::try_from(soft).unwrap_or(usize::MAX)
}

/// Raises the limit towards `wanted`, as far as the host allows.
pub fn raise_descriptor_limit(wanted: u64) {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        _ = setrlimit(Resource::RLIMIT_NOFILE, wanted.min(hard).max(soft), hard);
    }
}

/// Whether the error tells of our own means, and so says nothing of what we tried to reach or run.
pub fn is_shortage(error: &io::Error) -> bool {
    use Errno::{EADDRINUSE, EADDRNOTAVAIL, EAGAIN, EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC};
    // ENOSPC is what epoll gives when the user has too many watches.
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(EMFILE | ENFILE | EADDRNOTAVAIL | EADDRINUSE | ENOBUFS | ENOMEM | EAGAIN | ENOSPC))
}
