//! Finding out whether a local service works: probes observe, the judge decides.

mod census;
mod connection;
pub mod crash;
mod credentials;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod grpc;
mod http;
mod http1;
mod http2;
pub mod judge;
pub mod probe;
mod quote;
mod request;
mod schedule;
mod slots;
pub mod sock_diag;
mod target;
mod tcp;

use std::io;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use self::probe::Prober;
use self::schedule::Schedule;
use self::slots::Speed;
use crate::model::check::Check;
use crate::resources::{self, SHORTAGE};
use crate::telemetry::metrics::METRICS;

/// The result of one run of a check.
pub struct CheckResult {
    pub passed: bool,
    /// What the probe saw, for people.
    pub output: String,
    /// The output up to this position is in the agent's own words. The rest quotes the service, and may hold a secret.
    pub quote_at: usize,
}

impl CheckResult {
    pub fn pass(output: String) -> Self {
        Self { passed: true, output, quote_at: 0 }
    }

    pub fn fail(output: String) -> Self {
        Self { passed: false, quote_at: output.len(), output }
    }
}

/// Why a run says nothing about its service.
#[derive(Debug, thiserror::Error)]
pub enum NoVerdict {
    #[error("the agent is short of resources: {0}")]
    Shortage(String),
    #[error("{host} cannot be resolved: {cause}")]
    Unresolved { host: String, cause: String },
}

/// Why a probe did not pass.
#[derive(Debug)]
enum ProbeError {
    /// The service is at fault. The text is the check's output.
    Failed(String),
    /// The same, where the output goes on with what the service said.
    Quoting {
        summary: String,
        quote: String,
    },
    NoVerdict(NoVerdict),
}

impl From<io::Error> for ProbeError {
    fn from(error: io::Error) -> Self {
        if resources::is_shortage(&error) { Self::shortage(error) } else { Self::Failed(error.to_string()) }
    }
}

impl ProbeError {
    fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    fn shortage(cause: impl ToString) -> Self {
        Self::NoVerdict(NoVerdict::Shortage(cause.to_string()))
    }
}

/// Runs a check for ever, one probe at a time. `hurry` says that the service may just have started.
pub async fn repeat<F: Future>(
    check: Arc<Check>,
    prober: Prober,
    hurry: Arc<Notify>,
    report: impl Fn(Result<CheckResult, NoVerdict>) -> F,
) {
    slots::pace_first_probe().await;
    let mut schedule = Schedule::new(&check, fastrand::f64());
    let mut speed = Speed::Quick;
    loop {
        let began = Instant::now();
        let finding = match prober.run(&check, &mut speed).await {
            Ok(output) => Ok(CheckResult::pass(output)),
            Err(ProbeError::Failed(output)) => Ok(CheckResult::fail(output)),
            Err(ProbeError::Quoting { summary, quote }) => {
                Ok(CheckResult { passed: false, quote_at: summary.len(), output: summary + quote.trim_end() })
            }
            Err(ProbeError::NoVerdict(cause)) => {
                count_no_verdict(&cause, prober.service());
                Err(cause)
            }
        };
        let pause = schedule.pause_after(&finding, &check);
        report(finding).await;

        let is_hurried = timeout_at(began + pause, hurry.notified()).await.is_ok();
        if is_hurried {
            schedule.hurry();
        }
    }
}

/// Only a shortage is shown as a fault here, since the resolver shows its own.
fn count_no_verdict(cause: &NoVerdict, service: &str) {
    METRICS.checks.with_label_values(&["no_verdict"]).inc();
    if let NoVerdict::Shortage(cause) = cause {
        SHORTAGE.note(format_args!("a check cannot run: {cause}"), [service]);
    }
}
