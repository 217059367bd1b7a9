//! Pauses between retries: doubling, capped, and jittered so that a fleet does not retry in step.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);

/// The pauses of one run of failures. A success replaces it with a new one.
#[derive(Default)]
pub struct Backoff {
    last_ceiling: Duration,
}

impl Backoff {
    /// The pause is between half the current ceiling and all of it. The cap may differ from call to call.
    pub fn next(&mut self, cap: Duration) -> Duration {
        self.last_ceiling = (self.last_ceiling * 2).max(FIRST).min(cap);
        self.last_ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}
