//! zoocar, a service-discovery agent for ZooKeeper.
//!
//! docs/contributing/architecture.md has the layers and the flow of data, and a glossary stands beside it. `agent` wires
//! the parts together, and `node` is all that a front end sees of them.

mod agent;
mod backoff;
mod blocking;
mod catalog;
pub mod cli;
mod clock;
mod config;
mod discovery;
mod ensembles;
mod file_events;
mod fleet;
mod front;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod health;
mod heap;
mod inspect;
mod json;
mod layout;
mod local;
mod model;
mod net;
mod node;
mod process;
mod reconcile;
mod resources;
mod source;
mod state_dir;
mod store;
mod telemetry;
mod turns;
mod zk;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic ends the process, so a poisoned lock is never met.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// With no deadline it never wakes.
async fn sleep_until(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Property tests try the same cases on every run, unless `PROPTEST_RNG_SEED` gives another seed.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random { Config { rng_seed: RngSeed::Fixed(1), ..config } } else { config }
}
