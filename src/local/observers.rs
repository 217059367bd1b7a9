//! The tasks that check each local service and watch it for crashes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::entry::Entry;
use crate::config::Live;
use crate::health::crash::CrashDetector;
use crate::health::probe::Prober;
use crate::health::{NoVerdict, Outcome};
use crate::model::check::Check;
use crate::model::service::Service;
use crate::model::{Endpoint, Health};

/// It can outlive the check or service that it is about, so it names them.
pub enum Observation {
    Checked { id: Arc<str>, check: Arc<Check>, finding: Result<Outcome, NoVerdict> },
    Listening { id: Arc<str>, endpoint: Endpoint, listening: bool },
}

pub struct Observers {
    running: HashMap<Arc<str>, Running>,
    prober: Prober,
    crash_detector: Option<CrashDetector>,
    inbox: mpsc::Sender<Observation>,
}

struct Running {
    service: Arc<Service>,
    checks: Vec<RunningCheck>,
    crash_watch: Option<AbortOnDropHandle<()>>,
}

struct RunningCheck {
    check: Arc<Check>,
    hurry: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl Observers {
    pub fn new(inbox: mpsc::Sender<Observation>, config: Live) -> Self {
        Self { running: HashMap::new(), prober: Prober::new(config), crash_detector: CrashDetector::new(), inbox }
    }

    /// Starts and stops tasks to match `entries`. A check that did not change keeps its task and its schedule.
    pub fn follow(&mut self, entries: &BTreeMap<Arc<str>, Entry>) {
        self.running.retain(|id, _| entries.contains_key(id));
        for (id, entry @ Entry { service, .. }) in entries {
            if self.running.get(id).is_some_and(|running| Arc::ptr_eq(&running.service, service)) {
                continue;
            }
            let (mut old_checks, old_watch) = match self.running.remove(id) {
                Some(old) => (old.checks, old.crash_watch.filter(|_| old.service.endpoint == service.endpoint)),
                None => (Vec::new(), None),
            };
            let polled = service.checks.iter().filter(|check| check.is_polled());
            let checks = polled.map(|check| match old_checks.iter().position(|old| *old.check == *check) {
                Some(position) => old_checks.swap_remove(position),
                None => self.start_check(id.clone(), service.name(), Arc::new(check.clone())),
            });
            let running = Running {
                service: service.clone(),
                checks: checks.collect(),
                crash_watch: old_watch.or_else(|| self.start_crash_watch(id.clone(), entry)),
            };
            self.running.insert(id.clone(), running);
        }
    }

    /// Runs at once those of a service's checks that do not pass.
    pub fn hurry(&self, Entry { service, checks, .. }: &Entry) {
        let passes = |check: &Check| {
            service.checks.iter().zip(checks).any(|(known, state)| known == check && state.judge.health == Health::Up)
        };
        let running = self.running.get(service.id()).into_iter().flat_map(|running| &running.checks);
        running.filter(|running| !passes(&running.check)).for_each(|running| running.hurry.notify_one());
    }

    fn start_check(&self, id: Arc<str>, service: &str, check: Arc<Check>) -> RunningCheck {
        let (inbox, hurry, named) = (self.inbox.clone(), Arc::new(Notify::new()), check.clone());
        let report =
            move |finding| post(inbox.clone(), Observation::Checked { id: id.clone(), check: named.clone(), finding });
        let task =
            tokio::spawn(crate::health::repeat(check.clone(), self.prober.for_service(service), hurry.clone(), report));
        RunningCheck { check, hurry, _task: AbortOnDropHandle::new(task) }
    }

    fn start_crash_watch(&self, id: Arc<str>, entry: &Entry) -> Option<AbortOnDropHandle<()>> {
        let (inbox, endpoint) = (self.inbox.clone(), entry.service.endpoint.clone());
        let report = move |listening| {
            post(inbox.clone(), Observation::Listening { id: id.clone(), endpoint: endpoint.clone(), listening })
        };
        Some(AbortOnDropHandle::new(tokio::spawn(self.crash_detector.clone()?.follow(
            entry.service.name().into(),
            entry.service.endpoint.clone(),
            entry.was_listening(),
            report,
        ))))
    }
}

async fn post(inbox: mpsc::Sender<Observation>, observation: Observation) {
    _ = inbox.send(observation).await;
}
