//! Polling with a deadline, in place of sleeping.

use std::fmt::Debug;
use std::panic::Location;
use std::time::{Duration, Instant};

/// The default deadline. It is generous because only a failing test waits this long.
pub const PATIENCE: Duration = secs(30);
const POLL: Duration = ms(20);

pub const fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

pub const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// What a probe returns: `true`, `Some` and `Ok` are success, and an `Err` is shown if the wait fails.
pub trait Outcome {
    type Value;
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        if self { Ok(()) } else { Err(String::new()) }
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|seen| format!("; last saw {seen:?}"))
    }
}

/// Polls until the probe succeeds, and fails the test after `limit`.
#[track_caller]
pub fn within<O: Outcome>(
    limit: Duration,
    what: impl std::fmt::Display,
    mut probe: impl AsyncFnMut() -> O,
) -> impl Future<Output = O::Value> {
    let caller = Location::caller();
    async move {
        let start = Instant::now();
        loop {
            match probe().await.into_result() {
                Ok(value) => return value,
                Err(seen) => assert!(start.elapsed() < limit, "{caller}: waited {limit:?} for: {what}{seen}"),
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Polls until the probe succeeds, [`within`] the default deadline.
#[track_caller]
pub fn eventually<O: Outcome>(
    what: impl std::fmt::Display,
    probe: impl AsyncFnMut() -> O,
) -> impl Future<Output = O::Value> {
    within(PATIENCE, what, probe)
}

/// Polls until the probe returns `expected`.
#[track_caller]
pub fn eventually_eq<E: Debug, T: PartialEq<E> + Debug>(
    expected: E,
    mut probe: impl AsyncFnMut() -> T,
) -> impl Future<Output = ()> {
    eventually(format!("{expected:?}"), async move || {
        let seen = probe().await;
        if seen == expected { Ok(()) } else { Err(seen) }
    })
}

/// Polls for the whole `period`, and fails the test as soon as the probe fails.
#[track_caller]
pub fn holds_for<O: Outcome>(
    period: Duration,
    what: impl std::fmt::Display,
    mut probe: impl AsyncFnMut() -> O,
) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move {
        let start = Instant::now();
        loop {
            let elapsed = start.elapsed();
            if let Err(seen) = probe().await.into_result() {
                panic!("{caller}: no longer true after {elapsed:?}: {what}{seen}");
            }
            if elapsed >= period {
                return;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Awaits the future, and fails the test rather than hang.
#[track_caller]
pub fn promptly<T>(what: impl std::fmt::Display, future: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move {
        let result = tokio::time::timeout(PATIENCE, future).await;
        result.unwrap_or_else(|_| panic!("{caller}: waited {PATIENCE:?} for: {what}"))
    }
}
