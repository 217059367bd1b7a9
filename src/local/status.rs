//! A local service as `/v1/local` shows it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::entry::{Entry, Now};
use crate::model::Health;
use crate::reconcile::{Registered, Report, State};

/// A check's output begins with this while its runs decide nothing.
pub const NO_VERDICT: &str = "no verdict";

#[derive(Serialize, JsonSchema)]
pub struct ServiceStatus {
    pub id: String,
    pub name: String,
    pub address: String,
    pub port: u16,
    pub source: Source,
    pub health: Health,
    /// Its listening socket was seen, and is gone.
    pub crashed: bool,
    /// As published now, which is less than configured during warm-up.
    pub weight: u32,
    pub drain: Option<DrainStatus>,
    pub checks: Vec<CheckStatus>,
    pub registration: Registered,
    /// Why callers may not find it, for people. Empty while it is in service and ZooKeeper confirms that.
    pub problems: Vec<String>,
    /// The body of a run-time registration. Its check headers may be secret.
    #[serde(skip)]
    pub request: Option<Arc<serde_json::Value>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    File,
    Runtime,
}

#[derive(Serialize, JsonSchema)]
pub struct DrainStatus {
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
}

impl ServiceStatus {
    /// Whether a probe or a write that is under way is about to decide if it is registered.
    pub(super) fn is_unsettled(&self) -> bool {
        let awaits_heartbeat = self.checks.iter().any(|check| check.kind == "ttl" && check.health == Health::Unknown);
        self.registration.state == State::Pending
            || self.health == Health::Unknown && self.drain.is_none() && !awaits_heartbeat
    }

    pub(super) fn of(entry: &Entry, report: &Report, now: Now) -> Self {
        let service = &entry.service;
        let checks = service.checks.iter().zip(&entry.checks).map(|(check, state)| {
            let (kind, target) = check.probe.describe();
            CheckStatus {
                kind,
                target,
                health: state.judge.health,
                output: state.output.clone(),
                history: state.history.clone().into(),
            }
        });
        let status = Self {
            id: service.id().into(),
            name: service.name().into(),
            address: service.endpoint.host.clone(),
            port: service.endpoint.port,
            source: if entry.kept.request.is_some() { Source::Runtime } else { Source::File },
            health: entry.health(),
            crashed: entry.crashed,
            weight: entry.warm_up(now.moment).0,
            drain: entry.kept.drain.as_ref().map(|drain| DrainStatus {
                reason: drain.reason.clone(),
                until: drain.until.map(|until| now.calendar.timestamp(until).rfc3339()),
            }),
            checks: checks.collect(),
            registration: report.of(service.id(), entry.revision),
            problems: Vec::new(),
            request: entry.kept.request.clone(),
        };
        let mut problems = status.find_problems();
        // Nothing else keeps a healthy service out of ZooKeeper.
        if problems.is_empty() && status.registration.state == State::Absent {
            problems.push("withdrawn until the agent next starts".into());
        }
        if !service.registration.instance.enabled {
            problems.push("it is disabled, so lookups leave it out".into());
        }
        Self { problems, ..status }
    }

    fn find_problems(&self) -> Vec<String> {
        let drained = self.drain.as_ref().map(|DrainStatus { reason, until }| {
            let until = until.as_ref().map(|until| format!(" until {until}")).unwrap_or_default();
            format!("drained{until}{}{reason}", if reason.is_empty() { "" } else { ": " })
        });
        let crashed = self.crashed.then(|| "its listening socket is gone".to_owned());
        let checks = self.checks.iter().filter(|_| !self.crashed).filter_map(CheckStatus::problem);
        let unconfirmed = (self.registration.state == State::Pending)
            .then(|| "ZooKeeper has not confirmed the state of its node".to_owned());
        drained
            .into_iter()
            .chain(crashed)
            .chain(checks)
            .chain(self.registration.error.clone())
            .chain(unconfirmed)
            .collect()
    }
}

impl CheckStatus {
    fn problem(&self) -> Option<String> {
        let Self { kind, output, .. } = self;
        Some(match (self.health, self.history.last()) {
            (Health::Up, _) => return None,
            _ if output.starts_with(NO_VERDICT) => format!("its {kind} check has {output}"),
            (Health::Unknown, _) if *kind == "ttl" => "no heartbeat has come yet".into(),
            (Health::Unknown, _) => format!("its {kind} check has not finished yet"),
            (Health::Down, Some(true)) => format!("its {kind} check passes again, and needs more passes in a row"),
            (Health::Down, _) => {
                format!("its {kind} check fails: {}", output.trim().lines().next().unwrap_or_default())
            }
        })
    }
}
