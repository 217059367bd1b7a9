//! Finding out whether a local service works: probes observe, the judge decides.

mod client;
pub mod crash;
mod grpc;
mod http;
pub mod judge;
mod listener;
pub mod probe;
mod slots;
mod target;
mod tcp;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use self::probe::Prober;
use self::slots::Speed;
use crate::model::check::Check;
use crate::resources::{self, SHORTAGE};
use crate::telemetry::metrics::METRICS;

/// What a probe saw, for people.
pub type Outcome = Result<String, String>;

/// After a hurry, a long interval is cut to this until the check has risen, for this many probes at most.
const EAGER_INTERVAL: Duration = Duration::from_secs(2);
const EAGER_PROBES: u32 = 30;
/// A run with no verdict is repeated this soon, however long the interval.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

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
enum Miss {
    Failed(String),
    NoVerdict(NoVerdict),
}

impl From<io::Error> for Miss {
    fn from(error: io::Error) -> Self {
        if resources::is_shortage(&error) { Self::shortage(error) } else { Self::Failed(error.to_string()) }
    }
}

impl Miss {
    fn shortage(cause: impl ToString) -> Self {
        Self::NoVerdict(NoVerdict::Shortage(cause.to_string()))
    }
}

/// Runs a check for ever, one probe at a time. `hurry` says that the service may just have started.
pub async fn repeat<F: Future>(
    check: Arc<Check>,
    prober: Prober,
    hurry: Arc<Notify>,
    report: impl Fn(Result<Outcome, NoVerdict>) -> F,
) {
    slots::pace_first_probe().await;
    // A random first pause spreads checks that started together.
    let mut pause = check.interval.mul_f64(0.25 + 0.75 * fastrand::f64());
    let mut speed = Speed::Quick;
    let mut eager_probes = 0_u32;
    let mut passes = 0_u32;
    loop {
        let began = Instant::now();
        let finding = match prober.run(&check, &mut speed).await {
            Ok(output) => {
                passes = passes.saturating_add(1);
                Ok(Ok(output))
            }
            Err(Miss::Failed(output)) => {
                passes = 0;
                Ok(Err(output))
            }
            Err(Miss::NoVerdict(cause)) => {
                count_no_verdict(&cause, prober.service());
                pause = pause.min(RETRY_INTERVAL);
                Err(cause)
            }
        };
        report(finding).await;

        eager_probes = if passes < check.rise { eager_probes.saturating_sub(1) } else { 0 };
        if eager_probes > 0 {
            pause = pause.min(EAGER_INTERVAL);
        }
        let is_hurried = timeout_at(began + pause, hurry.notified()).await.is_ok();
        if is_hurried {
            eager_probes = EAGER_PROBES;
            passes = 0;
        }
        pause = check.interval;
    }
}

/// The resolver shows its own faults.
fn count_no_verdict(cause: &NoVerdict, service: &str) {
    METRICS.checks.with_label_values(&["no_verdict"]).inc();
    if let NoVerdict::Shortage(cause) = cause {
        SHORTAGE.note(format_args!("a check cannot run: {cause}"), [service]);
    }
}
