//! Gives freed memory back to the host.
//!
//! glibc returns only the free end of a heap by itself, so one small allocation would keep a whole past peak resident.

use std::time::{Duration, Instant};

use crate::blocking::COMPUTE;

const PERIOD: Duration = Duration::from_secs(5);
/// Allocations wait during a trim, so the pause after one is at least this many times as long.
const PAUSE_PER_TRIM: u32 = 1000;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn keep_trimmed() {
    let mut pause = PERIOD;
    loop {
        tokio::time::sleep(pause).await;
        let took = COMPUTE.run(timed_trim).await;
        pause = (took * PAUSE_PER_TRIM).clamp(PERIOD, LONGEST_PAUSE);
    }
}

fn timed_trim() -> Duration {
    let began = Instant::now();
    // musl has no such call, and needs none.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no safe wrapper exists")]
    // SAFETY: the call takes no pointer, and is safe on any thread.
    unsafe {
        nix::libc::malloc_trim(0);
    }
    began.elapsed()
}
