//! Showing the nodes that ZooKeeper does not let us remove. Their services may be gone, with any status of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Claim, Registered, State};
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// Holds a fault for as long as an instance that wants no node is refused its removal, or is listed by
/// another session's node.
pub struct Leftovers {
    /// The service of each instance that wants a node, or may still have one.
    services: BTreeMap<Arc<str>, Arc<str>>,
    /// Why each of the instances that are left over is still listed.
    errors: BTreeMap<Arc<str>, String>,
    indicator: Indicator,
}

impl Leftovers {
    pub fn new() -> Self {
        let indicator = Indicator::new(Kind::Removal, "registrations");
        Self { services: BTreeMap::new(), errors: BTreeMap::new(), indicator }
    }

    /// Takes what one instance wants in the ensemble now, and how it stands there.
    pub fn note(&mut self, id: &Arc<str>, claim: Option<&Claim>, instance: Option<&Registered>) {
        if let Some(service) = claim.and_then(|claim| claim.service.clone()) {
            self.services.insert(id.clone(), service);
        } else if instance.is_none() {
            self.services.remove(id);
        }
        let stuck = instance.filter(|instance| matches!(instance.state, State::Refused | State::Conflict));
        match stuck.and_then(|instance| instance.error.as_ref()) {
            Some(error) if claim.is_none() => self.errors.insert(id.clone(), error.clone()),
            _ => self.errors.remove(id),
        };
    }

    pub fn show(&self) {
        let Some(first_error) = self.errors.values().next() else { return self.indicator.clear() };
        let affected = self.errors.keys().filter_map(|id| self.services.get(id)).map(ToString::to_string);
        self.indicator.raise("an instance is still listed", first_error, Affected::Services(affected.collect()));
    }
}
