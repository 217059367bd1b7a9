//! One local service's state, and what it wants in ZooKeeper at a given time.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::Drain;
use super::container::{self, Objection, ReopenedPort, Tenure};
use super::ports::{Port, Rules};
use super::saved::{InService, Saved};
use crate::clock::{Calendar, Moment};
use crate::health::CheckResult;
use crate::health::crash::Sighting;
use crate::health::judge::Judge;
use crate::layout::{Footprint, Publication};
use crate::model::check::Probe;
use crate::model::service::{ContainerState, Declarer, Definition, Lease, Origin, Service};
use crate::model::{Endpoint, Health, Timestamp};
use crate::reconcile::Claim;
use crate::telemetry::metrics::METRICS;

const HISTORY: usize = 30;
/// The status shows a cancellation as a `ttl` check of this length that has run out.
pub const CANCELLATION_TTL: Duration = Duration::from_millis(100);
/// The results that the status and the metrics show for a cancellation: see [`CANCELLATION_TTL`].
pub const CANCELLATION_RESULTS: [bool; 2] = [true, false];
const WARM_UP_STEPS: u32 = 4;
const DRAINED_BY_FILE: &str = "`drained: true` in its settings";
/// The start that a provisional claim gives when none is on record. Such a claim keeps a node but creates none.
const UNKNOWN_START: Timestamp = Timestamp(0);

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

/// The verdict of one check, and the results behind it.
#[derive(Clone, Default)]
pub struct CheckState {
    pub judge: Judge,
    pub results: Results,
}

/// The latest results of a check or a lease.
#[derive(Clone, Default)]
pub struct Results {
    /// What the last run saw, for people.
    pub output: String,
    /// Whether the last run decided nothing. The output then says why.
    pub is_inconclusive: bool,
    /// Whether each run passed, oldest first.
    pub history: VecDeque<bool>,
}

/// A claim, with the changing values that went into its nodes.
struct Encoded {
    weight: u32,
    since: Timestamp,
    claim: Claim,
}

/// How far a service's warm-up has come.
pub struct WarmUp {
    /// The weight to publish now.
    pub weight: u32,
    next_rise: Option<Moment>,
}

impl Results {
    pub fn record_no_verdict(&mut self, cause: &dyn Display) {
        self.output = format!("no verdict: {cause}");
        self.is_inconclusive = true;
    }

    fn record(&mut self, outcome: CheckResult) {
        let CheckResult { passed, output } = outcome;
        count_result(passed);
        self.output = output;
        self.is_inconclusive = false;
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(passed);
    }
}

fn count_result(passed: bool) {
    let result = if passed { "pass" } else { "fail" };
    METRICS.checks.with_label_values(&[result]).inc();
}

/// The output of a `ttl` check that has run out.
pub fn no_heartbeat_for(ttl: Duration) -> String {
    format!("no heartbeat for {}", humantime::format_duration(ttl))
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

    /// A port that is still published keeps its state.
    fn follow_published_endpoints(&mut self) {
        let endpoints = self.service.published_endpoints();
        self.saved.listeners.retain(|seen| endpoints.iter().any(|endpoint| endpoint.to_string() == seen.endpoint));
        let mut old_ports = std::mem::replace(&mut self.ports, Vec::with_capacity(endpoints.len()));
        for endpoint in endpoints {
            let port = match old_ports.iter().position(|old| old.endpoint == endpoint) {
                Some(position) => old_ports.swap_remove(position),
                None => Port::new(endpoint),
            };
            self.ports.push(port);
        }
    }

    fn state_of(&self, probe: &Probe) -> CheckState {
        match self.service.checks.iter().position(|check| check.probe == *probe) {
            Some(position) => self.checks[position].clone(),
            None => CheckState::default(),
        }
    }

    /// Drains or resumes the service if its `drained` setting differs from the one last seen.
    fn follow_drained_setting(&mut self) {
        let starts_drained = self.service.starts_drained;
        if starts_drained == self.saved.starts_drained {
            return;
        }
        self.saved.starts_drained = starts_drained;
        let drain = self.saved.drain.as_ref();
        // An operator's own lasting drain must still be there when the setting goes.
        if starts_drained && drain.is_none_or(|drain| drain.until.is_some()) {
            self.saved.drain = Some(Drain { reason: DRAINED_BY_FILE.into(), until: None });
        } else if !starts_drained && drain.is_some_and(|drain| drain.reason == DRAINED_BY_FILE) {
            self.saved.drain = None;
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

    /// Why the state of its container keeps it out, whatever its checks say.
    pub fn container_objection(&self) -> Option<Objection> {
        container::objection(self.definition.description.container?, self.tenure)
    }

    /// What the container engine has to confirm before the service is registered again.
    pub fn reopened_port(&self) -> Option<ReopenedPort> {
        let Origin::Declared(Declarer::Container(container)) = &self.definition.origin else { return None };
        let Tenure::Reopened(since) = self.tenure else { return None };
        if self.definition.description.container != Some(ContainerState::Running) {
            return None;
        }
        Some(ReopenedPort { service_id: self.service.id().into(), container_id: container.id.clone(), since })
    }

    /// Takes the engine's word for the port, unless that has closed once more since the question.
    pub fn confirm_port(&mut self, port: &ReopenedPort) {
        if self.reopened_port().as_ref() == Some(port) {
            self.tenure = Tenure::Certain;
        }
    }

    /// A lease is never down, since the service is removed when it runs out.
    pub fn lease_health(&self) -> Option<Health> {
        match self.service.lease {
            None => None,
            Some(_) if self.renewals.history.is_empty() => Some(Health::Unknown),
            Some(_) => Some(Health::Up),
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.service.lease == Some(Lease::Cancelled)
    }

    fn lease_period(&self) -> Option<Duration> {
        self.service.lease.map(Lease::period)
    }

    /// Takes a result of the check at `position`, and says whether the check's verdict changed.
    pub fn observe(&mut self, position: usize, outcome: CheckResult) -> bool {
        let state = &mut self.checks[position];
        let before = state.judge.health;
        state.judge.observe(outcome.passed, &self.service.checks[position]);
        state.results.record(outcome);
        state.judge.health != before
    }

    /// Whether a listening socket of the service was seen, and is gone.
    pub fn has_crashed(&self) -> bool {
        self.ports.iter().any(Port::is_lost)
    }

    /// Whether it asked to be forgotten when it exits, and has exited.
    pub fn is_due_to_be_forgotten(&self) -> bool {
        // A lease holder that only reopens its port registers again, which must not end its drain.
        let is_left_to_lease = self.service.lease.is_some() && self.saved.drain.is_some();
        self.service.forgets_on_exit
            && !is_left_to_lease
            && self.ports.iter().any(|port| port.has_outlived_registrant(&self.saved.listeners))
            && !self.ports.iter().any(Port::is_listening)
    }

    /// Notes a registration, which may come from a new process and a new user.
    pub fn note_registration(&mut self) {
        self.registrations += 1;
        for port in &mut self.ports {
            port.claim_anew();
        }
    }

    /// Takes the news of one of its published ports.
    pub fn observe_port(&mut self, endpoint: &Endpoint, sighting: Sighting) {
        let mut targets = self.service.checks.iter().filter_map(|check| check.probe.target());
        let is_checked_elsewhere = targets.any(|target| target.port == endpoint.port && target.host != endpoint.host);
        let rules = Rules { is_tied_to_owner: self.is_run_time(), is_checked_elsewhere };
        let had_crashed = self.has_crashed();
        let Some(port) = self.ports.iter_mut().find(|port| port.endpoint == *endpoint) else { return };
        let old_misbinding = port.misbinding();
        let was_listening = port.is_listening();
        port.observe(sighting, rules, &mut self.saved.listeners);
        let has_appeared = port.is_listening() && !was_listening;
        if let Some(cause) = port.misbinding()
            && old_misbinding.as_ref() != Some(&cause)
        {
            warn!(id = self.service.id(), cause, "a service does not listen on its published address");
        }
        // This applies on the return too: what passed while the port was closed says nothing of the new process.
        if had_crashed || self.has_crashed() {
            for judge in self.polled_judges() {
                judge.crashed();
            }
        }
        if self.has_crashed() {
            // The heartbeat is forgotten, so that a restart does not register a dead lease holder again.
            self.saved.heartbeat = None;
        } else if had_crashed || has_appeared {
            self.wants_checks |= self.health() == Health::Down;
        }
    }

    fn polled_judges(&mut self) -> impl Iterator<Item = &mut Judge> {
        let checks = self.checks.iter_mut().zip(&self.service.checks);
        checks.filter(|(_, check)| check.is_polled()).map(|(state, _)| &mut state.judge)
    }

    /// The position of each `ttl` check, and the silence that fails it.
    fn ttl_checks(&self) -> Vec<(usize, Duration)> {
        let mut ttl_checks = Vec::new();
        for (position, check) in self.service.checks.iter().enumerate() {
            if let Probe::Ttl(ttl) = check.probe {
                ttl_checks.push((position, ttl * check.fall));
            }
        }
        ttl_checks
    }

    /// The shortest silence that fails a `ttl` check or ends the lease.
    fn shortest_silence(&self) -> Option<Duration> {
        self.ttl_checks().into_iter().map(|(_, ttl)| ttl).chain(self.lease_period()).min()
    }

    pub fn expects_heartbeats(&self) -> bool {
        self.shortest_silence().is_some()
    }

    /// Renews the lease and passes the `ttl` checks. Says whether a verdict or the saved state changed.
    pub fn heartbeat(&mut self, now: Now) -> bool {
        self.last_heartbeat = now.moment;
        let Some(shortest) = self.shortest_silence() else { return false };
        let verdict_changed = self.pass_heartbeat(Duration::ZERO, "heartbeat");
        // A rough time is enough for the next process, and spares the disk a write per heartbeat.
        let is_save_due = self.saved.heartbeat.is_none_or(|last| now.moment.since(last) >= shortest / 4);
        if is_save_due {
            self.saved.heartbeat = Some(now.moment);
        }
        verdict_changed || is_save_due
    }

    /// Counts a heartbeat of this age wherever it still holds, and says whether a verdict changed.
    fn pass_heartbeat(&mut self, age: Duration, output: &str) -> bool {
        let mut changed = false;
        for (position, ttl) in self.ttl_checks() {
            if age < ttl {
                changed |= self.observe(position, CheckResult::pass(output.into()));
            }
        }
        if self.lease_period().is_some_and(|period| age < period) {
            changed |= self.lease_health() == Some(Health::Unknown);
            self.renewals.record(CheckResult::pass(output.into()));
        }
        changed
    }

    /// Takes over the drain that the last process had, or its lack of one.
    pub fn inherit_drain(&mut self, inherited: Saved) {
        self.saved.drain = inherited.drain;
        self.saved.starts_drained = inherited.starts_drained;
        self.follow_drained_setting();
    }

    /// Ends any drain. The checks then have to pass afresh.
    pub fn resume(&mut self) {
        if self.saved.drain.is_none() {
            return;
        }
        self.saved.drain = None;
        // A deploy's restart does not count as flapping.
        for check in &mut self.checks {
            check.judge.forgive();
        }
        for judge in self.polled_judges() {
            judge.doubt();
        }
        self.wants_checks = true;
        info!(id = self.service.id(), "resumed");
    }

    /// When the lease runs out, unless a heartbeat comes first. See [`Self::advance`] for `grace_until`.
    pub fn lease_end(&self, grace_until: Moment) -> Option<Moment> {
        Some(self.heartbeat_deadline(self.lease_period()?, grace_until))
    }

    fn heartbeat_deadline(&self, silence: Duration, grace_until: Moment) -> Moment {
        self.last_heartbeat.after(silence).max(grace_until)
    }

    /// Applies what time alone changes, and gives the next moment at which that happens.
    ///
    /// No heartbeat counts as missing before `grace_until`.
    pub fn advance(&mut self, now: Now, grace_until: Moment) -> Option<Moment> {
        if self.drain_end().is_some_and(|end| end <= now.moment) {
            self.resume();
        }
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
        [next_ttl_end, self.lease_end(grace_until), self.drain_end(), next_rise].into_iter().flatten().min()
    }

    /// Where the kernel shows no listener, any failed probe may mean that. Without the engine, a TCP check tells.
    fn may_port_be_closed(&self) -> bool {
        let is_without_engine = self.definition.description.container == Some(ContainerState::Unconfirmed);
        let is_known_otherwise = is_without_engine || self.ports.iter().any(Port::is_listening);
        for (check, state) in self.service.checks.iter().zip(&self.checks) {
            let is_tcp = matches!(check.probe, Probe::Tcp(_) | Probe::Forwarded { .. });
            if state.judge.health == Health::Down && (is_tcp || (check.is_polled() && !is_known_otherwise)) {
                return true;
            }
        }
        self.has_crashed()
    }

    /// Fails the `ttl` checks that have run out, and gives the moment at which the next one does.
    fn fail_silent_checks(&mut self, now: Moment, grace_until: Moment) -> Option<Moment> {
        let mut deadlines = Vec::new();
        for (position, ttl) in self.ttl_checks() {
            let deadline = self.heartbeat_deadline(ttl, grace_until);
            if now < deadline {
                deadlines.push(deadline);
            } else if self.checks[position].judge.health != Health::Down {
                // The silence has already lasted `fall` periods, so the verdict needs no further failures.
                self.checks[position].judge.crashed();
                self.observe(position, CheckResult::fail(no_heartbeat_for(ttl)));
            }
        }
        deadlines.into_iter().min()
    }

    fn drain_end(&self) -> Option<Moment> {
        self.saved.drain.as_ref()?.until
    }

    fn log_health(&self, health: Health) {
        match health {
            Health::Up => info!(id = self.service.id(), "service is up"),
            Health::Down => {
                warn!(id = self.service.id(), cause = self.cause_of_failure().as_deref(), "service is down")
            }
            Health::Unknown => {}
        }
    }

    fn cause_of_failure(&self) -> Option<String> {
        if let Some(Objection { health: Health::Down, reason }) = self.container_objection() {
            return Some(reason.into());
        }
        if let Some(loss) = self.ports.iter().find_map(Port::loss) {
            return Some(loss);
        }
        if self.is_cancelled() {
            return Some(no_heartbeat_for(CANCELLATION_TTL));
        }
        let failing = self.checks.iter().find(|check| check.judge.health == Health::Down)?;
        Some(failing.results.output.clone())
    }

    pub fn warm_up(&self, now: Moment) -> WarmUp {
        let full_weight = self.service.registration.instance.weight;
        if let Some(InService { since, .. }) = self.saved.in_service {
            let step = self.service.warm_up / (WARM_UP_STEPS - 1);
            for reached in 1..WARM_UP_STEPS {
                let next_rise = since.after(step * reached);
                if now < next_rise {
                    let weight = (u64::from(full_weight) * u64::from(reached)).div_ceil(WARM_UP_STEPS.into());
                    return WarmUp { weight: weight as u32, next_rise: Some(next_rise) };
                }
            }
        }
        WarmUp { weight: full_weight, next_rise: None }
    }

    /// The nodes that the service wants now, if any. Call [`Self::advance`] first.
    pub fn claim(&mut self, now: Now) -> Option<Claim> {
        let weight = self.warm_up(now.moment).weight;
        let provisional = self.health() == Health::Unknown;
        let since = match self.saved.in_service {
            Some(in_service) => in_service.published,
            // With no record of a start, an inherited node is still kept until the verdict.
            None if provisional && self.saved.drain.is_none() => UNKNOWN_START,
            None => return None,
        };
        if let Some(encoded) = &self.encoded
            && encoded.weight == weight
            && encoded.since == since
        {
            return Some(Claim { provisional, ..encoded.claim.clone() });
        }
        let mut registration = self.service.registration.clone();
        registration.instance.weight = weight;
        let publication = Publication { registration, registries: self.service.registries.clone(), since };
        let claim = Claim::of(publication, provisional);
        self.encoded = Some(Encoded { weight, since, claim: claim.clone() });
        Some(claim)
    }
}
