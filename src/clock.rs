//! Time that a step of the wall clock does not move, and its relation to the wall clock.

mod deadlines;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

pub use self::deadlines::Deadlines;
use crate::model::Timestamp;

/// The two clocks cannot be read at the same instant, so a smaller difference between readings is no step.
const SMALLEST_STEP_MILLIS: u64 = 100;

/// The first reading, on which [`steady_timestamp`] is based.
static FIRST_CALENDAR: LazyLock<Calendar> = LazyLock::new(Calendar::now);

/// Milliseconds on the monotonic clock. Unlike an `Instant`, it can lie before the host's boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(i64);

impl Moment {
    pub const LONG_AGO: Self = Self(i64::MIN);

    pub fn now() -> Self {
        // Counting on from the first reading with Tokio's clock lets tests pause time.
        static FIRST: LazyLock<(Duration, Instant)> = LazyLock::new(|| {
            let since_boot = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default();
            (since_boot, Instant::from_std(std::time::Instant::now()))
        });
        let (since_boot, instant) = *FIRST;
        Self(0).after(since_boot + instant.elapsed())
    }

    /// The moment that was as long ago as `time` was by the wall clock, as that is set now.
    pub fn from_wall(time: Timestamp) -> Self {
        Self::now().before(Timestamp::now().since(time))
    }

    /// How the wall clock, as it is set now, names this moment. One that is yet to come counts as now.
    pub fn to_wall(self) -> Timestamp {
        Timestamp(Timestamp::now().0.saturating_sub(millis(self.elapsed()).unsigned_abs()))
    }

    pub fn elapsed(self) -> Duration {
        Self::now().since(self)
    }

    pub fn after(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }

    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    /// Gives the instant that Tokio's timers take.
    pub fn instant(self) -> Instant {
        let remaining = self.since(Self::now());
        Instant::now() + remaining
    }
}

/// A moment that one thread sets and others read.
pub struct AtomicMoment(AtomicI64);

impl AtomicMoment {
    pub fn new(moment: Moment) -> Self {
        Self(AtomicI64::new(moment.0))
    }

    pub fn load(&self) -> Moment {
        Moment(self.0.load(Relaxed))
    }

    pub fn store(&self, moment: Moment) {
        self.0.store(moment.0, Relaxed);
    }
}

/// Translates between moments and the wall clock, as that stood at one time.
///
/// It is stored beside wall-clock times, so that the next process can undo any step that came after.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calendar {
    /// Moments mean nothing after a reboot. This is `None` where the kernel does not name its boots.
    boot: Option<u32>,
    /// The wall clock's milliseconds at moment zero.
    origin: i64,
}

impl Calendar {
    /// Calls give equal values until the wall clock steps.
    pub fn now() -> Self {
        static BOOT: LazyLock<Option<u32>> =
            LazyLock::new(|| std::fs::read("/proc/sys/kernel/random/boot_id").ok().map(|id| xxh3_64(&id) as u32));
        static ORIGIN: AtomicI64 = AtomicI64::new(i64::MIN);
        let before = Moment::now();
        let wall = Timestamp::now();
        let after = Moment::now();
        let measured = signed(wall).saturating_sub(after.0);
        // The thread may have been paused between the readings, which makes them that much less exact.
        let tolerance = SMALLEST_STEP_MILLIS + after.0.abs_diff(before.0);
        if measured.abs_diff(ORIGIN.load(Relaxed)) > tolerance {
            ORIGIN.store(measured, Relaxed);
        }
        Self { boot: *BOOT, origin: ORIGIN.load(Relaxed) }
    }

    pub fn timestamp(self, moment: Moment) -> Timestamp {
        Timestamp(moment.0.saturating_add(self.origin).try_into().unwrap_or(0))
    }

    pub fn moment(self, time: Timestamp) -> Moment {
        Moment(signed(time).saturating_sub(self.origin))
    }

    /// Whether both are known to be from one boot of the host.
    pub fn is_same_boot(self, other: Self) -> bool {
        self.boot.is_some() && self.boot == other.boot
    }

    /// The calendar by which to read times that were stored with `stored`.
    pub fn for_times_of(self, stored: Option<Self>) -> Self {
        let Some(stored) = stored else { return self };
        let has_stepped = stored.origin.abs_diff(self.origin) > SMALLEST_STEP_MILLIS;
        if self.is_same_boot(stored) && has_stepped { stored } else { self }
    }

    #[cfg(test)]
    pub fn stepped(self, millis: i64) -> Self {
        Self { origin: self.origin + millis, ..self }
    }
}

/// What the wall clock would say if it had not stepped since this process first asked.
pub fn steady_timestamp() -> Timestamp {
    FIRST_CALENDAR.timestamp(Moment::now())
}

/// A time on the wall clock as it stands now, on the scale of [`steady_timestamp`].
pub fn to_steady(time: Timestamp) -> Timestamp {
    FIRST_CALENDAR.timestamp(Calendar::now().moment(time))
}

fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

fn signed(time: Timestamp) -> i64 {
    time.0.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_time_is_corrected_for_a_step_unless_the_host_has_rebooted() {
        let stored = Calendar { boot: Some(1), origin: 10_000_000 };
        let time = stored.timestamp(Moment(500));
        for step in [-3_600_000, 3_600_000] {
            let stepped = stored.stepped(step);
            assert_eq!(stepped.for_times_of(Some(stored)).moment(time), Moment(500));
            let rebooted = Calendar { boot: Some(2), ..stepped };
            assert_eq!(rebooted.timestamp(rebooted.for_times_of(Some(stored)).moment(time)), time);
        }
    }
}
