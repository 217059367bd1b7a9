//! One local service's state, and the health that follows from it.

mod claim;
mod heartbeats;
mod listeners;
mod orders;
mod results;

use std::fmt::Display;
use std::sync::Arc;

use tracing::{info, warn};

use self::claim::Encoded;
pub use self::heartbeats::{CANCELLATION_RESULTS, CANCELLATION_TTL, Effect, HEARTBEAT_SAVE_DELAY, no_heartbeat_for};
pub use self::results::Results;
use self::results::{CheckState, count_result};
use super::container::{Objection, Tenure};
use super::ports::Port;
use super::saved::{InService, Saved};
use crate::clock::{Calendar, Moment};
use crate::health::CheckResult;
use crate::health::judge::Judge;
use crate::layout::Footprint;
use crate::model::Health;
use crate::model::check::Probe;
use crate::model::service::{Definition, Lease, Service};
use crate::telemetry::history::{Kind, Note};

/// The present. Every timer runs on `moment`, and the calendar serves only to show times.
#[derive(Clone, Copy)]
pub struct Now {
    pub moment: Moment,
    pub calendar: Calendar,
}

impl Now {
    pub fn read() -> Self {
        Self { moment: Moment::now(), calendar: Calendar::now() }
    }
}

/// One local service, with all that decides whether it should have a node.
pub struct Entry {
    pub definition: Definition,
    /// The definition as the settings in force resolve it.
    pub service: Arc<Service>,
    pub footprint: Footprint,
    pub saved: Saved,
    /// These are in the order of the service's checks.
    pub checks: Vec<CheckState>,
    /// The heartbeats that have renewed its lease.
    pub renewals: Results,
    /// These are in the order of the service's published endpoints.
    pub ports: Vec<Port>,
    /// How often it was registered in this process. A sighting from before the latest time no longer counts.
    pub registrations: u64,
    /// This matters only to a service in a container.
    tenure: Tenure,
    /// A new process may have started, so the checks that do not pass should run now.
    pub wants_checks: bool,
    /// Before the first heartbeat, this is the moment from which one has been expected.
    last_heartbeat: Moment,
    logged_health: Health,
    encoded: Option<Encoded>,
    /// The revision of the desired state in which its claim last changed.
    pub revision: u64,
}

impl Entry {
    pub fn new(definition: Definition, service: Service, saved: Saved, now: Now) -> Self {
        let mut entry = Self {
            tenure: Tenure::at_start(definition.description.container, saved.in_service.is_some()),
            definition,
            footprint: Footprint::of(&service),
            saved,
            checks: vec![CheckState::default(); service.checks.len()],
            service: Arc::new(service),
            renewals: Results::default(),
            ports: Vec::new(),
            registrations: 0,
            wants_checks: false,
            last_heartbeat: now.moment,
            logged_health: Health::Unknown,
            encoded: None,
            revision: 0,
        };
        entry.follow_published_endpoints();
        entry.follow_drained_setting();
        // The app could not reach the agent during a restart, so a heartbeat that still holds gets a whole new period.
        if let Some(last) = entry.saved.heartbeat {
            entry.pass_heartbeat(now.moment.since(last), "heartbeat before the agent's restart");
        }
        entry
    }

    /// Takes a new definition. A check of the same thing keeps its state, even if its timing changed.
    pub fn redefine(&mut self, definition: Definition, service: Service, now: Now) {
        self.wants_checks |= definition.description.container != self.definition.description.container;
        self.definition = definition;
        if *self.service == service {
            return;
        }
        if !self.expects_heartbeats() {
            self.last_heartbeat = now.moment;
        }
        self.checks = service.checks.iter().map(|check| self.state_of(&check.probe)).collect();
        if service.lease.map(Lease::period) != self.lease_period() {
            self.renewals = Results::default();
        }
        if service.lease == Some(Lease::Cancelled) && !self.is_cancelled() {
            for passed in CANCELLATION_RESULTS {
                count_result(passed);
            }
        }
        self.footprint = Footprint::of(&service);
        self.service = Arc::new(service);
        self.encoded = None;
        self.follow_published_endpoints();
        self.follow_drained_setting();
    }

    fn state_of(&self, probe: &Probe) -> CheckState {
        match self.service.checks.iter().position(|check| check.probe == *probe) {
            Some(position) => self.checks[position].clone(),
            None => CheckState::default(),
        }
    }

    /// Whether a request registered it, as opposed to a source that declares its whole set.
    pub fn is_run_time(&self) -> bool {
        self.saved.request.is_some()
    }

    pub fn health(&self) -> Health {
        let any_check_is = |health| self.checks.iter().any(|check| check.judge.health == health);
        let objection = self.container_objection().map(|objection| objection.health);
        if self.has_crashed() || self.is_cancelled() || any_check_is(Health::Down) || objection == Some(Health::Down) {
            Health::Down
        } else if self.lease_health() == Some(Health::Unknown) || any_check_is(Health::Unknown) || objection.is_some() {
            Health::Unknown
        } else {
            Health::Up
        }
    }

    /// Takes a result of the check at `position`, and says whether the check's verdict changed.
    pub fn observe(&mut self, position: usize, outcome: CheckResult) -> bool {
        let state = &mut self.checks[position];
        let before = state.judge.health;
        state.judge.observe(outcome.passed, &self.service.checks[position]);
        state.results.record(outcome);
        state.judge.health != before
    }

    fn polled_judges(&mut self) -> impl Iterator<Item = &mut Judge> {
        let checks = self.checks.iter_mut().zip(&self.service.checks);
        checks.filter(|(_, check)| check.is_polled()).map(|(state, _)| &mut state.judge)
    }

    /// Applies what time alone changes, and gives the next moment at which that happens.
    ///
    /// No heartbeat counts as missing before `grace_until`.
    pub fn advance(&mut self, now: Now, grace_until: Moment) -> Option<Moment> {
        let next_order_end = self.end_expired_orders(now.moment);
        let next_ttl_end = self.fail_silent_checks(now.moment, grace_until);
        if self.definition.description.container.is_some() {
            self.tenure = self.tenure.next(self.may_port_be_closed(), now.moment);
        }
        let health = self.health();
        if self.logged_health != health {
            self.logged_health = health;
            self.log_health(health);
        }
        if health == Health::Down || self.saved.drain.is_some() {
            self.saved.in_service = None;
        } else if health == Health::Up && self.saved.in_service.is_none() {
            let published = now.calendar.timestamp(now.moment);
            self.saved.in_service = Some(InService { published, since: now.moment });
        }
        let next_rise = self.warm_up(now.moment).next_rise;
        [next_ttl_end, self.lease_end(grace_until), next_order_end, next_rise].into_iter().flatten().min()
    }

    /// Starts an entry of the history about this service.
    pub fn note(&self, kind: Kind, cause: impl Display) -> Note {
        Note::new(kind, cause).of(self.service.name(), self.service.id())
    }

    fn log_health(&self, health: Health) {
        match health {
            Health::Up => {
                info!(id = self.service.id(), "service is up");
                let cause = if self.checks.is_empty() { "it has no check to fail" } else { "its checks pass" };
                self.note(Kind::Up, cause).record();
            }
            Health::Down => {
                let cause = self.cause_of_failure(|_, results| results.output.clone());
                warn!(id = self.service.id(), cause, "service is down");
                let summary = |probe: &Probe, results: &Results| {
                    format!("its {} check fails: {}", probe.describe().0, results.summary())
                };
                self.note(Kind::Down, self.cause_of_failure(summary).unwrap_or_default()).record();
            }
            Health::Unknown => {}
        }
    }

    fn cause_of_failure(&self, describe_check: impl Fn(&Probe, &Results) -> String) -> Option<String> {
        if let Some(Objection { health: Health::Down, reason }) = self.container_objection() {
            return Some(reason.into());
        }
        if let Some(loss) = self.ports.iter().find_map(Port::loss) {
            return Some(loss);
        }
        if self.is_cancelled() {
            return Some(no_heartbeat_for(CANCELLATION_TTL));
        }
        let mut checks = self.service.checks.iter().zip(&self.checks);
        let (check, state) = checks.find(|(_, state)| state.judge.health == Health::Down)?;
        Some(describe_check(&check.probe, &state.results))
    }
}
