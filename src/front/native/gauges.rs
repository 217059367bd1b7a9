//! The gauges that follow from the status. They are set at each scrape, so nothing has to keep them true in between.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::front::status::Status;
use crate::model::Health;
use crate::node::{EnsembleStatus, LinkState, NodeStatus, RegistrationState, ServiceStatus, TemplateState};
use crate::telemetry::faults;
use crate::telemetry::metrics::METRICS;

const HEALTH_LABELS: [(&str, Health); 3] = [("unknown", Health::Unknown), ("up", Health::Up), ("down", Health::Down)];
const REGISTRATION_LABELS: [(&str, RegistrationState); 5] = [
    ("absent", RegistrationState::Absent),
    ("registered", RegistrationState::Registered),
    ("pending", RegistrationState::Pending),
    ("conflict", RegistrationState::Conflict),
    ("refused", RegistrationState::Refused),
];
const TEMPLATE_LABELS: [(&str, TemplateState); 3] =
    [("waiting", TemplateState::Waiting), ("current", TemplateState::Current), ("failed", TemplateState::Failed)];

/// Callers can register services, so only this many names become labels. The rest are counted under [`OTHER_NAMES`].
const MAX_NAMES: usize = 100;
const OTHER_NAMES: &str = "(other)";

/// How many of one service's local instances are out of service.
#[derive(Default)]
struct Absences {
    down: i64,
    drained: i64,
}

pub fn set(Status { node: status, templates, .. }: &Status) {
    set_local_services(&status.services);
    set_by_service(&status.services);
    set_ensembles(status);
    for (label, state) in TEMPLATE_LABELS {
        let in_state = count(templates, |template| template.state == state);
        METRICS.templates.with_label_values(&[label]).set(in_state);
    }
    for kind in faults::Kind::ALL {
        let faults = count(&status.faults, |fault| fault.kind == kind);
        METRICS.faults.with_label_values(&[kind.label()]).set(faults);
    }
    let is_connected = status.zookeeper.state == LinkState::Connected;
    METRICS.connected.set(is_connected.into());
    METRICS.cached_services.set(status.cache.services as i64);
    METRICS.cached_instances.set(status.cache.instances as i64);
    METRICS.stale_services.set(status.cache.stale as i64);
    METRICS.stale_seconds.set(status.cache.stale_seconds as i64);
    METRICS.refused_reads.set(status.cache.errors.len() as i64);
    METRICS.config_valid.set(status.config.error.is_none().into());
}

/// A reload may have removed an ensemble, so each scrape starts with no series.
fn set_ensembles(status: &NodeStatus) {
    let gauges = &METRICS.ensembles;
    gauges.reset();
    for (name, ensemble) in &status.ensembles {
        let EnsembleStatus { link, cache } = ensemble;
        gauges.connected.with_label_values(&[name]).set((link.state == LinkState::Connected).into());
        gauges.instances.with_label_values(&[name]).set(cache.instances as i64);
        gauges.stale_services.with_label_values(&[name]).set(cache.stale as i64);
        gauges.stale_seconds.with_label_values(&[name]).set(cache.stale_seconds as i64);
        for (label, state) in REGISTRATION_LABELS {
            let in_state = count(&status.services, |service| service.confirmation.state_in(name) == Some(state));
            gauges.registrations.with_label_values(&[name, label]).set(in_state);
        }
    }
}

fn set_local_services(services: &[ServiceStatus]) {
    for (label, health) in HEALTH_LABELS {
        let with_health = count(services, |service| service.health == health);
        METRICS.local_services.with_label_values(&[label]).set(with_health);
    }
    for (label, state) in REGISTRATION_LABELS {
        let in_state = count(services, |service| service.registration.state == state);
        METRICS.registrations.with_label_values(&[label]).set(in_state);
    }
    METRICS.drained.set(count(services, |service| service.drain.is_some()));
}

fn set_by_service(services: &[ServiceStatus]) {
    let mut by_name = BTreeMap::<&str, Absences>::new();
    for service in services {
        let absences = by_name.entry(&service.name).or_default();
        absences.down += i64::from(service.health == Health::Down);
        absences.drained += i64::from(service.drain.is_some());
    }
    let mut ranked = Vec::from_iter(by_name);
    // The names that an alert needs come first.
    ranked.sort_by_key(|(_, absences)| Reverse((absences.down > 0, absences.drained > 0)));
    METRICS.down_by_service.reset();
    METRICS.drained_by_service.reset();
    for (rank, (name, absences)) in ranked.into_iter().enumerate() {
        let label = if rank < MAX_NAMES { name } else { OTHER_NAMES };
        METRICS.down_by_service.with_label_values(&[label]).add(absences.down);
        METRICS.drained_by_service.with_label_values(&[label]).add(absences.drained);
    }
}

fn count<T>(items: &[T], matches: impl Fn(&T) -> bool) -> i64 {
    items.iter().filter(|item| matches(item)).count() as i64
}
