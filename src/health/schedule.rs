//! When a check runs next.

use std::time::Duration;

use super::{CheckResult, NoVerdict};
use crate::model::check::Check;

/// After a hurry, a long interval is cut to this until the check has risen, for this many probes at most.
const EAGER_INTERVAL: Duration = Duration::from_secs(2);
const EAGER_PROBES: u32 = 30;
/// A run with no verdict is repeated this soon, however long the interval.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Decides the time from the start of one run of a check to the start of the next. It reads no clock.
pub struct Schedule {
    /// The next pause, unless something shortens it.
    usual_pause: Duration,
    eager_probes_left: u32,
    passes_in_a_row: u32,
}

impl Schedule {
    /// `jitter` lies between 0 and 1. It shortens the first pause, which spreads checks that started together.
    pub fn new(check: &Check, jitter: f64) -> Self {
        let usual_pause = check.interval.mul_f64(0.25 + 0.75 * jitter);
        Self { usual_pause, eager_probes_left: 0, passes_in_a_row: 0 }
    }

    /// Notes what a run found, and returns the pause that follows it.
    pub fn pause_after(&mut self, finding: &Result<CheckResult, NoVerdict>, check: &Check) -> Duration {
        let mut pause = self.usual_pause;
        self.usual_pause = check.interval;
        match finding {
            Ok(outcome) if outcome.passed => self.passes_in_a_row = self.passes_in_a_row.saturating_add(1),
            Ok(_) => self.passes_in_a_row = 0,
            Err(_) => pause = pause.min(RETRY_INTERVAL),
        }
        let has_risen = self.passes_in_a_row >= check.rise;
        self.eager_probes_left = if has_risen { 0 } else { self.eager_probes_left.saturating_sub(1) };
        if self.eager_probes_left > 0 {
            pause = pause.min(EAGER_INTERVAL);
        }
        pause
    }

    /// Notes that the service may just have started.
    pub fn hurry(&mut self) {
        self.eager_probes_left = EAGER_PROBES;
        self.passes_in_a_row = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::check::Probe;

    /// `+` passes, `-` fails, `?` has no verdict and `!` hurries. The answer has the seconds after each run.
    fn pauses(events: &str) -> Vec<u64> {
        let defaults = Check::with_defaults(Probe::Exec(Vec::new()));
        let check = Check { interval: Duration::from_secs(60), rise: 2, ..defaults };
        let mut schedule = Schedule::new(&check, 0.0);
        let mut pauses = Vec::new();
        for event in events.chars() {
            let finding = match event {
                '+' => Ok(CheckResult::pass(String::new())),
                '-' => Ok(CheckResult::fail(String::new())),
                '?' => Err(NoVerdict::Shortage(String::new())),
                _ => {
                    schedule.hurry();
                    continue;
                }
            };
            pauses.push(schedule.pause_after(&finding, &check).as_secs());
        }
        pauses
    }

    #[test]
    fn only_the_first_pause_has_jitter_and_a_run_with_no_verdict_is_repeated_soon() {
        assert_eq!(pauses("+-?+"), [15, 60, 1, 60]);
    }

    #[test]
    fn a_hurry_lasts_until_the_check_has_risen_or_its_probes_are_used_up() {
        assert_eq!(pauses("+!-++-"), [15, 2, 2, 60, 60]);
        let failing = pauses(&format!("+!{}", "-".repeat(EAGER_PROBES as usize)));
        assert!(failing.ends_with(&[2, 60]), "{failing:?}");
    }
}
