//! Bounding the probes in flight by the descriptors that we have, so that targets which hang cannot starve the others.
//!
//! Each speed has slots of its own, given in the order of asking. A probe that outstays the quick slots moves to a slow
//! one. If none is free it is cut short with no result, and starts again. After a few such tries it waits for a slow slot.

use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};

use crate::locked;
use crate::resources::{SHORTAGE, descriptor_limit};
use crate::telemetry::faults::recurring::NOTE_EVERY;

const QUICK: Duration = Duration::from_millis(250);
/// A healthy target that is late once must not have to wait until the hanging ones time out.
const QUICK_TRIES: usize = 3;
/// The three speeds together get a quarter of the descriptors.
const DESCRIPTORS_PER_SLOT: usize = 12;
const MAX_SLOTS_PER_SPEED: usize = 4096;
const FIRST_PROBE_SPACING: Duration = Duration::from_millis(1);
const FIRST_PROBES_AT_ONCE: u32 = 32;

static QUICK_SLOTS: Slots = Slots::new();
static SLOW_SLOTS: Slots = Slots::new();
static HANGING_SLOTS: Slots = Slots::new();

/// How a check's last run went.
#[derive(Clone, Copy, PartialEq)]
pub enum Speed {
    Quick,
    Slow,
    /// It reached its timeout.
    Hanging,
}

impl Speed {
    pub fn of(took: Duration, limit: Duration) -> Self {
        if took < QUICK {
            Self::Quick
        } else if took < limit {
            Self::Slow
        } else {
            Self::Hanging
        }
    }
}

/// Waits for a slot and runs the probe in it. A long wait shows as a fault of `service`.
pub async fn run<F: Future>(speed: Speed, service: &str, probe: impl Fn() -> F) -> F::Output {
    if speed == Speed::Hanging {
        let _slot = HANGING_SLOTS.take(service).await;
        return probe().await;
    }
    if speed == Speed::Slow
        && let Some(_slot) = SLOW_SLOTS.try_take()
    {
        return probe().await;
    }
    for _ in 0..QUICK_TRIES {
        let slot = QUICK_SLOTS.take(service).await;
        let mut running = pin!(probe());
        if let Ok(output) = timeout(QUICK, &mut running).await {
            return output;
        }
        drop(slot);
        if let Some(_slot) = SLOW_SLOTS.try_take() {
            return running.await;
        }
    }
    let _slot = SLOW_SLOTS.take(service).await;
    probe().await
}

/// Spaces out checks that start together, which could otherwise overflow a server's backlog.
pub async fn pace_first_probe() {
    let now = Instant::now();
    let start = reserve_start(now);
    if start > now {
        sleep_until(start).await;
    }
}

/// Starts are fixed in advance, so that a busy thread delays the last of them by no more than it delays the first.
fn reserve_start(now: Instant) -> Instant {
    static NEXT_START: Mutex<Option<Instant>> = Mutex::new(None);
    let mut next_start = locked(&NEXT_START);
    let earliest = now.checked_sub(FIRST_PROBE_SPACING * FIRST_PROBES_AT_ONCE).unwrap_or(now);
    let start = next_start.map_or(earliest, |next_start| next_start.max(earliest));
    *next_start = Some(start + FIRST_PROBE_SPACING);
    start
}

/// The slots of one speed. Their number follows the limit on descriptors, which can change while the agent runs.
struct Slots {
    free: Semaphore,
    count: Mutex<usize>,
}

impl Slots {
    const fn new() -> Self {
        Self { free: Semaphore::const_new(1), count: Mutex::new(1) }
    }

    async fn take(&self, service: &str) -> SemaphorePermit<'_> {
        let mut turn = pin!(self.acquire());
        loop {
            match timeout(NOTE_EVERY, &mut turn).await {
                Ok(slot) => return slot,
                Err(_) => {
                    SHORTAGE.note("checks are late, since the limit on descriptors allows no more at once", [service])
                }
            }
        }
    }

    async fn acquire(&self) -> SemaphorePermit<'_> {
        loop {
            let slot = self.free.acquire().await.expect("the semaphore is never closed");
            if let Some(slot) = self.resize(slot) {
                return slot;
            }
        }
    }

    fn try_take(&self) -> Option<SemaphorePermit<'_>> {
        let slot = self.free.try_acquire().ok()?;
        self.resize(slot)
    }

    /// Brings the number of slots to what the limit allows. That may cost the slot that was just taken.
    fn resize<'a>(&self, slot: SemaphorePermit<'a>) -> Option<SemaphorePermit<'a>> {
        let wanted = (descriptor_limit() / DESCRIPTORS_PER_SLOT).clamp(1, MAX_SLOTS_PER_SPEED);
        let mut count = locked(&self.count);
        if *count < wanted {
            self.free.add_permits(wanted - *count);
            *count = wanted;
        }
        let removed = self.free.forget_permits(*count - wanted);
        *count -= removed;
        if *count == wanted {
            return Some(slot);
        }
        *count -= 1;
        slot.forget();
        None
    }
}
