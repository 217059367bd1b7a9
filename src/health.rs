//! Finding out whether a local service works: probes observe, the judge decides.

pub mod crash;
mod grpc;
mod http;
pub mod judge;
mod listener;
pub mod probe;

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use self::probe::Prober;
use crate::config::check::Check;
use crate::metrics::METRICS;

/// What a probe saw, for people.
pub type Outcome = Result<String, String>;

/// Runs a check for ever, one probe at a time. `hurry` brings the next probe forward.
pub async fn repeat<F: Future>(check: Arc<Check>, prober: Prober, hurry: Arc<Notify>, report: impl Fn(Outcome) -> F) {
    // The first probe runs at once; a random second pause spreads checks that started together.
    let mut pause = check.interval.mul_f64(0.25 + 0.75 * fastrand::f64());
    loop {
        let began = Instant::now();
        let outcome = prober.run(&check).await;
        METRICS.check_duration.observe(began.elapsed().as_secs_f64());
        report(outcome).await;
        _ = timeout_at(began + std::mem::replace(&mut pause, check.interval), hurry.notified()).await;
    }
}
