//! What other hosts may be told of a local service: whether it is registered, and if not, why.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::entry::{Entry, Now};
use crate::model::service::Service;
use crate::model::{Health, Timestamp};
use crate::reconcile::{self, ChangeLog, Changed, Cursor, ReportWatch, Reports};

/// One local service at one moment.
pub struct Standing {
    pub service: Arc<Service>,
    /// There is none if the service is registered, or is about to be.
    pub cause: Option<Cause>,
}

/// Why callers do not get an instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub state: InstanceState,
    /// It is one of a few fixed sentences, or an operator's words. It never has a check's target or output.
    pub reason: String,
    /// When a drain ends by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Who ordered a drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

// The doc comments of the variants are published in the OpenAPI document.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InstanceState {
    Registered,
    /// A check fails, or its process or container has gone.
    Down,
    Drained,
    /// Its checks have no verdict yet.
    Starting,
    /// It is healthy, but marked as taking no calls.
    Disabled,
    /// Another session holds its node.
    Conflict,
    /// ZooKeeper refuses its node, or the node would break other consumers.
    Refused,
    /// Its agent gives no cause, and the registries of the agent that was asked do not list it.
    #[serde(other)]
    Unknown,
}

/// Tells which [`Standing`]s may have changed, and when.
pub struct StandingChanges {
    publications: watch::Receiver<ChangeLog>,
    publications_seen: Cursor,
    reports: ReportWatch,
    reports_seen: Cursor,
}

impl StandingChanges {
    pub(super) fn new(publications: watch::Receiver<ChangeLog>, reports: ReportWatch) -> Self {
        Self { publications, publications_seen: Cursor::default(), reports, reports_seen: Cursor::default() }
    }

    /// Waits until [`Self::take`] may have something to give.
    pub async fn next(&mut self) {
        tokio::select! {
            Ok(()) = self.publications.changed() => {}
            Ok(()) = self.reports.changed() => {}
            else => std::future::pending().await,
        }
    }

    /// Gives what has changed since the last call. At first that is everything.
    pub fn take(&mut self) -> Changed {
        let published = self.publications.borrow_and_update().read(&mut self.publications_seen);
        let reported = self.reports.borrow_and_update().changes.read(&mut self.reports_seen);
        published.and(reported)
    }
}

impl Cause {
    /// The reason of a service that is out only because all are, as during a stop.
    pub const WITHDRAWN: &str = "withdrawn until its agent next starts";

    pub fn new(state: InstanceState, reason: impl Into<String>) -> Self {
        Self { state, reason: reason.into(), until: None, by: None }
    }
}

impl Standing {
    pub(super) fn of(entry: &Entry, reports: &Reports, is_withdrawn: bool, now: Now) -> Self {
        Self { service: entry.service.clone(), cause: cause(entry, reports, is_withdrawn, now) }
    }
}

fn cause(entry: &Entry, reports: &Reports, is_withdrawn: bool, now: Now) -> Option<Cause> {
    if let Some(drain) = &entry.saved.drain {
        let reason = if drain.reason.is_empty() { "no reason was given" } else { &drain.reason };
        let until = drain.until.map(|until| now.calendar.timestamp(until));
        return Some(Cause { until, by: entry.saved.drained_by.clone(), ..Cause::new(InstanceState::Drained, reason) });
    }
    let health = entry.health();
    // The last outcome stands until there is a new one, so that a reconnection changes nothing here.
    let registration =
        reports.by_ensemble.values().filter_map(|report| Some(report.instances.get(entry.service.id())?.state)).max();
    let cause = if health == Health::Down {
        Cause::new(InstanceState::Down, why_unhealthy(entry, health))
    } else if is_withdrawn {
        Cause::new(InstanceState::Drained, Cause::WITHDRAWN)
    } else if health == Health::Unknown {
        Cause::new(InstanceState::Starting, why_unhealthy(entry, health))
    } else if registration == Some(reconcile::State::Conflict) {
        Cause::new(InstanceState::Conflict, "another session holds its node, so another host may have the same id")
    } else if registration == Some(reconcile::State::Refused) {
        Cause::new(InstanceState::Refused, "its node cannot be written; `zoocar status` on its host says why")
    } else if !entry.definition.description.enabled {
        Cause::new(InstanceState::Disabled, "it is disabled, so lookups leave it out")
    } else {
        return None;
    };
    Some(cause)
}

fn why_unhealthy(entry: &Entry, health: Health) -> String {
    if let Some(objection) = entry.container_objection().filter(|objection| objection.health == health) {
        return objection.reason.into();
    }
    if entry.has_crashed() {
        return "its listening socket is gone".into();
    }
    if entry.is_cancelled() {
        return "the app has cancelled its lease".into();
    }
    let mut checks = entry.service.checks.iter().zip(&entry.checks);
    let deciding = checks.find(|(_, state)| state.judge.health == health);
    match (deciding.map(|(check, _)| check.probe.describe().0), health) {
        (Some("ttl"), Health::Down) => "its ttl check fails, since its heartbeats have stopped".into(),
        (Some(kind), Health::Down) => format!("its {kind} check fails"),
        (Some("ttl") | None, _) => "no heartbeat has come yet".into(),
        (Some(kind), _) => format!("its {kind} check has no verdict yet"),
    }
}
