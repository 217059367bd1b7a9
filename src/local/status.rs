//! A local service as `/v1/local` shows it.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::confirmation::Confirmation;
use super::entry::{CANCELLATION_RESULTS, CANCELLATION_TTL, Entry, Now, Results, no_heartbeat_for};
use super::ports::{Port, unopened_tls_port};
use crate::model::Health;
use crate::model::check::Probe;
use crate::model::service::{Declarer, Definition, Origin};
use crate::reconcile::{Registered, State};

// The doc comments in this file's types are published in the OpenAPI document.

// A copy of one local service's state at the moment of asking, joined with the reconciler's latest report on it.
#[derive(Serialize, JsonSchema)]
pub struct ServiceStatus {
    pub id: String,
    pub name: String,
    pub address: String,
    /// Null for a job that takes no calls.
    pub port: Option<u16>,
    pub source: Source,
    /// Where it comes from, for people: agent.yaml, a service file's path, a container, the HTTP API or a Eureka client.
    pub origin: String,
    pub health: Health,
    /// Its listening socket was seen, and is gone.
    pub crashed: bool,
    /// As published now, which is less than configured during warm-up.
    pub weight: u32,
    /// An operator's weight, which stands in for the configured one.
    pub weight_override: Option<WeightOverrideStatus>,
    pub drain: Option<DrainStatus>,
    pub checks: Vec<CheckStatus>,
    pub registration: Registered,
    /// The same for each ensemble that it is written to, if the agent has several.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ensembles: BTreeMap<Arc<str>, Registered>,
    #[serde(skip)]
    pub confirmation: Confirmation,
    /// Why callers may not find it, for people. Empty while it is in service and ZooKeeper confirms that.
    pub problems: Vec<String>,
    /// Why callers may not reach it although it is healthy, for people.
    pub warnings: Vec<String>,
    /// What its source gave. The headers of its checks may be secret.
    #[serde(skip)]
    pub definition: Definition,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    File,
    Container,
    Runtime,
}

#[derive(Serialize, JsonSchema)]
pub struct DrainStatus {
    /// Who ordered it. Null if its settings did.
    pub by: Option<String>,
    pub reason: String,
    /// RFC 3339.
    pub until: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct WeightOverrideStatus {
    pub weight: u32,
    /// The weight that it has without the override.
    pub configured: u32,
    pub reason: String,
    /// RFC 3339.
    pub until: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct CheckStatus {
    pub kind: &'static str,
    pub target: String,
    pub health: Health,
    pub output: String,
    /// Whether each of the latest runs passed, oldest first.
    pub history: Vec<bool>,
    #[serde(skip)]
    is_fed_by_heartbeats: bool,
    #[serde(skip)]
    is_inconclusive: bool,
}

impl ServiceStatus {
    /// Whether a probe that is under way is about to decide if it is registered.
    pub(super) fn awaits_probe(&self) -> bool {
        let awaits_heartbeat = self.checks.iter().any(CheckStatus::awaits_heartbeat);
        self.health == Health::Unknown && self.drain.is_none() && !awaits_heartbeat
    }

    pub(super) fn of(entry: &Entry, confirmation: Confirmation, now: Now) -> Self {
        let service = &entry.service;
        let source = match entry.definition.origin {
            Origin::Declared(Declarer::Config | Declarer::File(_)) => Source::File,
            Origin::Declared(Declarer::Container(_)) => Source::Container,
            Origin::Registered(_) => Source::Runtime,
        };
        let drain = entry.saved.drain.as_ref().map(|drain| DrainStatus {
            by: entry.saved.drained_by.clone(),
            reason: drain.reason.clone(),
            until: drain.until.map(|until| now.calendar.timestamp(until).rfc3339()),
        });
        let weight_override = entry.saved.weight.as_ref().map(|ordered| WeightOverrideStatus {
            weight: ordered.weight,
            configured: service.registration.instance.weight,
            reason: ordered.reason.clone(),
            until: ordered.until.map(|until| now.calendar.timestamp(until).rfc3339()),
        });
        let mut status = Self {
            id: service.id().into(),
            name: service.name().into(),
            address: service.address().into(),
            port: service.registration.instance.port,
            source,
            origin: entry.definition.origin.to_string(),
            health: entry.health(),
            crashed: entry.has_crashed(),
            weight: entry.warm_up(now.moment).weight,
            weight_override,
            drain,
            checks: CheckStatus::all_of(entry),
            registration: confirmation.overall(),
            ensembles: confirmation.by_ensemble(),
            confirmation,
            problems: Vec::new(),
            warnings: Vec::new(),
            definition: entry.definition.clone(),
        };
        status.problems = status.find_problems(entry);
        let misbindings = entry.ports.iter().filter_map(Port::misbinding).chain(unopened_tls_port(&entry.ports));
        if status.health == Health::Down {
            status.problems.extend(misbindings);
        } else {
            status.warnings.extend(misbindings);
        }
        status
    }

    fn find_problems(&self, entry: &Entry) -> Vec<String> {
        let mut problems = Vec::new();
        if let Some(drain) = &self.drain {
            problems.push(drain.problem());
        }
        if let Some(objection) = entry.container_objection() {
            problems.push(objection.reason.into());
        }
        if self.crashed {
            problems.extend(entry.ports.iter().filter_map(Port::loss));
        } else {
            problems.extend(self.checks.iter().filter_map(CheckStatus::problem));
        }
        if let Some(error) = &self.registration.error {
            problems.push(error.clone());
        }
        if self.registration.state == State::Pending && self.ensembles.is_empty() {
            problems.push("ZooKeeper has not confirmed the state of its node".into());
        }
        for (name, _) in self.ensembles.iter().filter(|(_, registered)| registered.state == State::Pending) {
            problems.push(format!("the ensemble {name} has not confirmed the state of its node"));
        }
        // Only a withdrawal keeps a service with no other problem out of ZooKeeper.
        if problems.is_empty() && self.registration.state == State::Absent {
            problems.push("withdrawn until the agent next starts".into());
        }
        if !self.definition.description.enabled {
            problems.push("it is disabled, so lookups leave it out".into());
        }
        problems
    }
}

impl DrainStatus {
    fn problem(&self) -> String {
        let mut problem = String::from("drained");
        if let Some(until) = &self.until {
            problem += &format!(" until {until}");
        }
        if !self.reason.is_empty() {
            problem += &format!(": {}", self.reason);
        }
        problem
    }
}

impl CheckStatus {
    /// The API has no field for a lease, so a lease and its cancellation follow the checks in the form of `ttl` checks.
    fn all_of(entry: &Entry) -> Vec<Self> {
        let mut all = Vec::new();
        for (check, state) in entry.service.checks.iter().zip(&entry.checks) {
            all.push(Self::new(&check.probe, state.judge.health, &state.results));
        }
        if entry.is_cancelled() {
            let results = Results {
                output: no_heartbeat_for(CANCELLATION_TTL),
                history: CANCELLATION_RESULTS.into(),
                ..Results::default()
            };
            all.push(Self::new(&Probe::Ttl(CANCELLATION_TTL), Health::Down, &results));
        }
        if let (Some(lease), Some(health)) = (entry.service.lease, entry.lease_health()) {
            all.push(Self::new(&Probe::Ttl(lease.period()), health, &entry.renewals));
        }
        all
    }

    fn new(probe: &Probe, health: Health, results: &Results) -> Self {
        let (kind, target) = probe.describe();
        Self {
            kind,
            target,
            health,
            output: results.output.clone(),
            history: results.history.clone().into(),
            is_fed_by_heartbeats: matches!(probe, Probe::Ttl(_)),
            is_inconclusive: results.is_inconclusive,
        }
    }

    fn awaits_heartbeat(&self) -> bool {
        self.is_fed_by_heartbeats && self.health == Health::Unknown
    }

    fn problem(&self) -> Option<String> {
        let Self { kind, target, output, .. } = self;
        let passed_last = self.history.last() == Some(&true);
        let problem = match self.health {
            Health::Up => return None,
            _ if self.is_inconclusive => format!("its {kind} check has {output}"),
            Health::Unknown if self.awaits_heartbeat() => "no heartbeat has come yet".into(),
            Health::Unknown => format!("its {kind} check has not finished yet"),
            Health::Down if passed_last => format!("its {kind} check passes again, and needs more passes in a row"),
            Health::Down => {
                let first_line = output.trim().lines().next().unwrap_or_default();
                // A service can have one on each of its ports, and their outputs look alike.
                let place = if *kind == "tcp" { format!(" at {target}") } else { String::new() };
                format!("its {kind} check fails: {first_line}{place}")
            }
        };
        Some(problem)
    }
}
