//! Showing the nodes that ZooKeeper does not let us remove. Their services may be gone, with any status of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Desired, Registered, State};
use crate::model::registry::EnsembleId;
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// Holds a fault for as long as an instance that wants no node is refused its removal, or is listed by
/// another session's node.
pub struct Leftovers {
    /// The service of each instance that wants a node, or may still have one.
    services: BTreeMap<Arc<str>, Arc<str>>,
    indicator: Indicator,
}

impl Leftovers {
    pub fn new() -> Self {
        Self { services: BTreeMap::new(), indicator: Indicator::new(Kind::Removal, "registrations") }
    }

    pub fn show(&mut self, desired: &Desired, ensemble: EnsembleId, instances: &BTreeMap<Arc<str>, Registered>) {
        self.services.retain(|id, _| instances.contains_key(id));
        for (id, claim, _) in desired.in_ensemble(ensemble) {
            if let Some(service) = &claim.service {
                self.services.insert(id.clone(), service.clone());
            }
        }
        let mut first_error = None;
        let mut affected = Vec::new();
        for (id, instance) in instances {
            if matches!(instance.state, State::Refused | State::Conflict) && !desired.wants_nodes(id, ensemble) {
                first_error = first_error.or(instance.error.as_ref());
                affected.extend(self.services.get(id).map(ToString::to_string));
            }
        }
        match first_error {
            Some(error) => self.indicator.raise("an instance is still listed", error, Affected::Services(affected)),
            None => self.indicator.clear(),
        }
    }
}
