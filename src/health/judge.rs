//! From a check's results to its verdict.

use crate::model::Health;
use crate::model::check::Check;

/// Each repeated fall doubles the passes needed to come back, this many times at most.
const MAX_DOUBLINGS: u32 = 3;
/// This many passes in a row clear the record: five minutes at the default interval.
const PASSES_TO_FORGIVE: u32 = 150;

/// Keeps the verdict of one check. The first pass ever counts at once, and after it only runs of results do.
#[derive(Clone, Debug, PartialEq)]
pub struct Judge {
    pub health: Health,
    has_passed: bool,
    passes: u32,
    failures: u32,
    falls: u32,
}

impl Default for Judge {
    fn default() -> Self {
        Self { health: Health::Unknown, has_passed: false, passes: 0, failures: 0, falls: 0 }
    }
}

impl Judge {
    pub fn observe(&mut self, passed: bool, check: &Check) {
        if passed {
            self.passes = self.passes.saturating_add(1);
            self.failures = 0;
        } else {
            self.passes = 0;
            self.failures = self.failures.saturating_add(1);
        }
        if passed && !self.has_passed {
            self.has_passed = true;
            self.health = Health::Up;
            return;
        }
        match self.health {
            Health::Unknown => self.health = if passed { Health::Up } else { Health::Down },
            Health::Up if self.failures >= check.fall => {
                self.health = Health::Down;
                self.falls = self.falls.saturating_add(1);
            }
            Health::Down if self.passes >= self.rise(check) => self.health = Health::Up,
            Health::Up if self.passes >= PASSES_TO_FORGIVE => self.forgive(),
            Health::Up | Health::Down => {}
        }
    }

    /// The process is gone, so its successor has to pass afresh. A crash is no flap: it was caught at once.
    pub fn crashed(&mut self) {
        self.health = Health::Down;
        self.passes = 0;
    }

    /// The passes so far may be an earlier process's, so the next result decides.
    pub fn doubt(&mut self) {
        if self.health == Health::Up {
            self.health = Health::Unknown;
        }
    }

    /// Forgets the earlier falls, so that the next return needs no extra passes.
    pub fn forgive(&mut self) {
        self.falls = 0;
    }

    fn rise(&self, check: &Check) -> u32 {
        // Heartbeats are too far apart to wait for more of them.
        let doublings = if check.is_polled() { self.falls.saturating_sub(1).min(MAX_DOUBLINGS) } else { 0 };
        check.rise.saturating_mul(1 << doublings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::check::Probe;

    /// `+` passes and `-` fails; the answer has `U` or `D` after each.
    fn verdicts(results: &str) -> String {
        let check = Check::with_defaults(Probe::Exec(Vec::new()));
        let mut judge = Judge::default();
        let mut verdicts = String::new();
        for result in results.chars() {
            judge.observe(result == '+', &check);
            verdicts.push(if judge.health == Health::Up { 'U' } else { 'D' });
        }
        verdicts
    }

    #[test]
    fn the_first_pass_registers_and_then_runs_of_results_decide() {
        assert_eq!(verdicts("--+"), "DDU");
        assert_eq!(verdicts("+-+-+--+"), "UUUUUUUU");
        assert_eq!(verdicts("+---+-++"), "UUUDDDDU");
    }

    #[test]
    fn flapping_delays_the_return_and_never_the_removal() {
        assert_eq!(verdicts("+---++---++++---++++++++"), "UUUDDUUUDDDDUUUDDDDDDDDU");
        assert!(verdicts(&format!("+---++---{}---++", "+".repeat(200))).ends_with("UUDDU"));
    }
}
