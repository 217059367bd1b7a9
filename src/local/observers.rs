//! The tasks that check each local service and watch it for crashes.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::entry::Entry;
use super::ports::Port;
use crate::config::Live;
use crate::health::crash::{CrashDetector, Sighting, Subject};
use crate::health::probe::Prober;
use crate::health::{CheckResult, NoVerdict};
use crate::model::check::Check;
use crate::model::service::Service;
use crate::model::{Endpoint, Health};

/// What a task has seen. An observation can outlive the check or service that it is about, so it names them.
pub enum Observation {
    Checked { id: Arc<str>, check: Arc<Check>, finding: Result<CheckResult, NoVerdict> },
    Sighted { id: Arc<str>, registrations: u64, endpoint: Endpoint, sighting: Sighting },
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
    /// See [`Entry::registrations`].
    registrations: u64,
    crash_watches: Vec<AbortOnDropHandle<()>>,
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

    /// Starts and stops tasks to match the id's entry. A check that did not change keeps its task and its schedule.
    pub fn follow(&mut self, id: &Arc<str>, entry: Option<&Entry>) {
        let old = self.running.remove(id);
        let Some(entry) = entry else { return };
        let running = match old {
            Some(old) if Arc::ptr_eq(&old.service, &entry.service) && old.registrations == entry.registrations => old,
            old => self.start(id, entry, old),
        };
        self.running.insert(id.clone(), running);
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
        let mut crash_watches = Vec::new();
        if let Some(old) = old {
            old_checks = old.checks;
            let has_same_ports = old.service.published_endpoints() == service.published_endpoints();
            if has_same_ports && old.registrations == entry.registrations {
                crash_watches = old.crash_watches;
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
        if crash_watches.is_empty() {
            crash_watches.extend(entry.ports.iter().filter_map(|port| self.start_crash_watch(id.clone(), entry, port)));
        }
        Running { service: service.clone(), checks, registrations: entry.registrations, crash_watches }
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
    fn start_crash_watch(&self, id: Arc<str>, entry: &Entry, port: &Port) -> Option<AbortOnDropHandle<()>> {
        let detector = self.crash_detector.clone()?;
        let subject = Subject {
            service: entry.service.name().into(),
            endpoint: port.endpoint.clone(),
            is_advertised: entry.definition.description.address.is_none(),
            was_seen: port.is_lost() || port.is_recorded_in(&entry.saved.listeners),
        };
        let inbox = self.inbox.clone();
        let registrations = entry.registrations;
        let endpoint = port.endpoint.clone();
        let report = move |sighting| {
            let observation =
                Observation::Sighted { id: id.clone(), registrations, endpoint: endpoint.clone(), sighting };
            post(inbox.clone(), observation)
        };
        Some(AbortOnDropHandle::new(tokio::spawn(detector.follow(subject, report))))
    }
}

fn passes(entry: &Entry, check: &Check) -> bool {
    let mut states = entry.service.checks.iter().zip(&entry.checks);
    states.any(|(known, state)| known == check && state.judge.health == Health::Up)
}

async fn post(inbox: mpsc::Sender<Observation>, observation: Observation) {
    _ = inbox.send(observation).await;
}
