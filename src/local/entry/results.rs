//! What is kept of the runs of a check, and of a lease's renewals.

use std::collections::VecDeque;
use std::fmt::Display;

use crate::health::CheckResult;
use crate::health::judge::Judge;
use crate::telemetry::metrics::METRICS;

const HISTORY: usize = 30;

/// The verdict of one check, and the results behind it.
#[derive(Clone, Default)]
pub struct CheckState {
    pub judge: Judge,
    pub results: Results,
}

/// The latest results of a check or a lease.
#[derive(Clone, Default)]
pub struct Results {
    /// What the last run saw, for people.
    pub output: String,
    /// See [`CheckResult::quote_at`].
    pub quote_at: usize,
    /// Whether the last run decided nothing. The output then says why.
    pub is_inconclusive: bool,
    /// Whether each run passed, oldest first.
    pub history: VecDeque<bool>,
}

impl Results {
    /// The output of a failure, without anything that the service said.
    pub fn summary(&self) -> &str {
        self.output.get(..self.quote_at).unwrap_or_default()
    }

    pub fn record_no_verdict(&mut self, cause: &dyn Display) {
        self.output = format!("no verdict: {cause}");
        self.quote_at = self.output.len();
        self.is_inconclusive = true;
    }

    pub(super) fn record(&mut self, outcome: CheckResult) {
        let CheckResult { passed, output, quote_at } = outcome;
        count_result(passed);
        self.output = output;
        self.quote_at = quote_at;
        self.is_inconclusive = false;
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(passed);
    }
}

pub fn count_result(passed: bool) {
    let result = if passed { "pass" } else { "fail" };
    METRICS.checks.with_label_values(&[result]).inc();
}
