//! Steady calls from every caller, none of which may fail.

use std::cell::{Cell, RefCell};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;

use crate::callers::{Answer, Caller, Callers, Kind};
use crate::support::*;

const CALLS_AT_ONCE: usize = 6;
const PAUSE: Duration = ms(5);
/// A caller has left a backend after this many calls in a row to others.
const CALLS_ELSEWHERE: usize = 120;

/// The answers that each caller has had so far.
pub struct Traffic(Vec<(Kind, RefCell<Vec<Answer>>)>);

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

/// Every caller calls the name for as long as the body runs. A failed call fails the test.
pub async fn under_load(callers: &mut Callers, name: &str, body: impl AsyncFnOnce(&Traffic)) {
    let traffic = Traffic(callers.0.iter().map(|caller| (caller.kind, RefCell::default())).collect());
    let is_done = Cell::new(false);
    let keep_calling = async |caller: &mut Caller, answers: &RefCell<Vec<Answer>>| {
        while !is_done.get() {
            for call in caller.call(name, CALLS_AT_ONCE).await {
                let answer = call.unwrap_or_else(|failure| panic!("a call of {:?} failed: {failure}", caller.kind));
                answers.borrow_mut().push(answer);
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    let loads = callers.0.iter_mut().zip(&traffic.0).map(|(caller, (_, answers))| keep_calling(caller, answers));
    let run_body = async {
        body(&traffic).await;
        is_done.set(true);
    };
    tokio::join!(join_all(loads), run_body);
}

impl Traffic {
    /// Waits until every caller has made a new call to the backend.
    pub async fn reaches(&self, backend: &str) {
        let since = now();
        for (kind, answers) in &self.0 {
            let has_called = async || last_call(&answers.borrow(), backend) > since;
            eventually(format!("{kind:?} calls {backend}"), has_called).await;
        }
    }

    /// Drains an instance, and waits until every caller has left its backend.
    ///
    /// It gives each caller's time from the request for the drain to its last call there.
    pub async fn drain(&self, provider: &Agent, instance: &str, backend: &str) -> Vec<(Kind, Duration)> {
        let asked = now();
        provider.control.put(&format!("/v1/local/{instance}/drain"), json!({})).await.expect(200);
        let mut delays = Vec::new();
        for (kind, answers) in &self.0 {
            let has_left = async || {
                let answers = answers.borrow();
                let elsewhere = answers.iter().rev().take_while(|call| call.at > asked && call.backend != backend);
                elsewhere.count() >= CALLS_ELSEWHERE
            };
            eventually(format!("{kind:?} leaves {backend}"), has_left).await;
            delays.push((*kind, last_call(&answers.borrow(), backend).saturating_sub(asked)));
        }
        delays
    }
}

fn last_call(answers: &[Answer], backend: &str) -> Duration {
    answers.iter().rfind(|answer| answer.backend == backend).map(|answer| answer.at).unwrap_or_default()
}
