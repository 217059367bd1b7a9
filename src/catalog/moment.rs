//! Points in time on the monotonic clock, so that no step of the wall clock changes a list's age.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::Timestamp;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Milliseconds since an origin within this process. Unlike an `Instant`, it can lie before the machine's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub(super) i64);

impl Moment {
    pub fn now() -> Self {
        Self(ORIGIN.elapsed().as_millis() as i64)
    }

    /// The moment that was as long ago as `time` was by the wall clock.
    pub fn from_wall(time: Timestamp) -> Self {
        Self(Self::now().0 - Timestamp::now().since(time).as_millis() as i64)
    }

    /// How the wall clock, as it is set now, names this moment.
    pub fn to_wall(self) -> Timestamp {
        Timestamp(Timestamp::now().0.saturating_sub(self.elapsed().as_millis() as u64))
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_millis(u64::try_from(Self::now().0 - self.0).unwrap_or(0))
    }
}
