//! Finding out whether a local service works: probes observe, the judge decides.

pub mod crash;
mod grpc;
mod http;
pub mod judge;
mod listener;
pub mod probe;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use self::probe::Prober;
use crate::config::check::Check;
use crate::metrics::METRICS;

/// What a probe saw, for people.
pub type Outcome = Result<String, String>;

/// After a hurry, a long interval is cut to this until the check has risen, for this many probes at most.
const EAGER_INTERVAL: Duration = Duration::from_secs(2);
const EAGER_PROBES: u32 = 30;

/// Runs a check for ever, one probe at a time. `hurry` says that the service may just have started.
pub async fn repeat<F: Future>(check: Arc<Check>, prober: Prober, hurry: Arc<Notify>, report: impl Fn(Outcome) -> F) {
    // The first probe runs at once; a random second pause spreads checks that started together.
    let mut pause = check.interval.mul_f64(0.25 + 0.75 * fastrand::f64());
    let (mut eager_probes, mut passes) = (0_u32, 0_u32);
    loop {
        let began = Instant::now();
        let outcome = prober.run(&check).await;
        METRICS.check_duration.observe(began.elapsed().as_secs_f64());
        passes = if outcome.is_ok() { passes.saturating_add(1) } else { 0 };
        report(outcome).await;
        eager_probes = if passes < check.rise { eager_probes.saturating_sub(1) } else { 0 };
        if eager_probes > 0 {
            pause = pause.min(EAGER_INTERVAL);
        }
        if timeout_at(began + std::mem::replace(&mut pause, check.interval), hurry.notified()).await.is_ok() {
            (eager_probes, passes) = (EAGER_PROBES, 0);
        }
    }
}
