//! The tasks that check each local service and watch it for crashes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::entry::Entry;
use crate::config::Live;
use crate::health::crash::CrashDetector;
use crate::health::probe::Prober;
use crate::health::{CheckResult, NoVerdict};
use crate::model::check::Check;
use crate::model::service::Service;
use crate::model::{Endpoint, Health};

/// What a task has seen. An observation can outlive the check or service that it is about, so it names them.
pub enum Observation {
    Checked { id: Arc<str>, check: Arc<Check>, finding: Result<CheckResult, NoVerdict> },
    Listening { id: Arc<str>, endpoint: Endpoint, is_listening: bool },
}

/// The running tasks, by the id of their service. Dropping a handle ends its task.
pub struct Observers {
    running: HashMap<Arc<str>, Running>,
    prober: Prober,
    crash_detector: Option<CrashDetector>,
    inbox: mpsc::Sender<Observation>,
}

/// The tasks of one service.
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
        for (id, entry) in entries {
            let is_current = self.running.get(id).is_some_and(|running| Arc::ptr_eq(&running.service, &entry.service));
            if !is_current {
                let old = self.running.remove(id);
                let running = self.start(id, entry, old);
                self.running.insert(id.clone(), running);
            }
        }
    }

    /// Runs at once those of a service's checks that do not pass.
    pub fn hurry(&self, entry: &Entry) {
        let Some(running) = self.running.get(entry.service.id()) else { return };
        for task in &running.checks {
            if !passes(entry, &task.check) {
                task.hurry.notify_one();
            }
        }
    }

    /// Starts a service's tasks, but takes over those of the `old` ones that still apply.
    fn start(&self, id: &Arc<str>, entry: &Entry, old: Option<Running>) -> Running {
        let service = &entry.service;
        let mut old_checks = Vec::new();
        let mut crash_watch = None;
        if let Some(old) = old {
            old_checks = old.checks;
            if old.service.endpoint == service.endpoint {
                crash_watch = old.crash_watch;
            }
        }
        let mut checks = Vec::with_capacity(service.checks.len());
        for check in service.checks.iter().filter(|check| check.is_polled()) {
            let task = match old_checks.iter().position(|old| *old.check == *check) {
                Some(position) => old_checks.swap_remove(position),
                None => self.start_check(id.clone(), service.name(), Arc::new(check.clone())),
            };
            checks.push(task);
        }
        if crash_watch.is_none() {
            crash_watch = self.start_crash_watch(id.clone(), entry);
        }
        Running { service: service.clone(), checks, crash_watch }
    }

    fn start_check(&self, id: Arc<str>, service: &str, check: Arc<Check>) -> RunningCheck {
        let inbox = self.inbox.clone();
        let reported = check.clone();
        let report = move |finding| {
            post(inbox.clone(), Observation::Checked { id: id.clone(), check: reported.clone(), finding })
        };
        let hurry = Arc::new(Notify::new());
        let prober = self.prober.for_service(service);
        let task = tokio::spawn(crate::health::repeat(check.clone(), prober, hurry.clone(), report));
        RunningCheck { check, hurry, _task: AbortOnDropHandle::new(task) }
    }

    /// Gives `None` on a host where crashes cannot be detected.
    fn start_crash_watch(&self, id: Arc<str>, entry: &Entry) -> Option<AbortOnDropHandle<()>> {
        let detector = self.crash_detector.clone()?;
        let service = &entry.service;
        let inbox = self.inbox.clone();
        let endpoint = service.endpoint.clone();
        let report = move |is_listening| {
            post(inbox.clone(), Observation::Listening { id: id.clone(), endpoint: endpoint.clone(), is_listening })
        };
        let watch = detector.follow(service.name().into(), service.endpoint.clone(), entry.was_listening(), report);
        Some(AbortOnDropHandle::new(tokio::spawn(watch)))
    }
}

fn passes(entry: &Entry, check: &Check) -> bool {
    let mut states = entry.service.checks.iter().zip(&entry.checks);
    states.any(|(known, state)| known == check && state.judge.health == Health::Up)
}

async fn post(inbox: mpsc::Sender<Observation>, observation: Observation) {
    _ = inbox.send(observation).await;
}
