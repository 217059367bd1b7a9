//! The threads that the client crate would start when it first needs them, by which time the host may refuse.

use std::io;
use std::num::NonZeroUsize;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use futures_util::FutureExt;

use crate::locked;

/// A lookup that hangs leaves a thread for the next server's name.
const LOOKUP_THREADS: NonZeroUsize = NonZeroUsize::new(2).unwrap();

/// Starts the thread that drives the crate's sockets. The crate panics if it cannot, so call this at the start.
pub fn start_reactor() {
    async_io::Timer::after(Duration::from_secs(1)).now_or_never();
}

/// Fills the pool in which the crate looks up a TLS server's name, and keeps it from growing.
///
/// When that pool wants a thread and is refused, it tries again without end on the caller's thread.
pub fn start_lookup_threads() -> io::Result<()> {
    static ARE_STARTED: Mutex<bool> = Mutex::new(false);
    let mut are_started = locked(&ARE_STARTED);
    if *are_started {
        return Ok(());
    }
    // A trial shows whether the host allows a thread at all.
    _ = std::thread::Builder::new().spawn(|| ())?.join();
    blocking::set_max_blocking_threads(LOOKUP_THREADS);
    let all_running = Arc::new(Barrier::new(LOOKUP_THREADS.get()));
    for _ in 0..LOOKUP_THREADS.get() {
        let all_running = all_running.clone();
        blocking::unblock(move || all_running.wait()).detach();
    }
    *are_started = true;
    Ok(())
}
