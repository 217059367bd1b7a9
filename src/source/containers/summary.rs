//! From the inventory to the sets to declare and the faults to show.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::container::{Container, short_id};
use super::describe::describe;
use super::follower::Trouble;
use super::inventory::Inventory;
use crate::config::containers::Containers;
use crate::model::service::{ContainerName, ContainerState, Declarer, Description};
use crate::node::{Declared, Privilege, ServiceSet};
use crate::telemetry::faults::Affected;
use crate::telemetry::faults::subjects::{Finding, Findings};

/// A cause may quote a label, which can be far longer than anyone reads.
const MAX_CAUSE_CHARS: usize = 400;

/// All that follows from the inventory at one moment.
#[derive(Default)]
pub struct Summary {
    pub sets: BTreeMap<Declarer, ServiceSet>,
    /// The ids of each stopped container's services, by the container's id.
    pub stopped: BTreeMap<String, Vec<String>>,
    pub findings: Findings,
}

impl Summary {
    pub fn of(inventory: &Inventory, trouble: Option<Trouble>, settings: &Containers, advertised: &str) -> Self {
        let privilege = Privilege::Restricted { names: settings.names.clone() };
        let containers = inventory.believed();
        let is_stopped = |(_, container): &(&String, &Container)| container.state == ContainerState::Stopped;
        let (stopped, live): (Vec<_>, Vec<_>) = containers.iter().partition(is_stopped);

        let mut summary = Self::default();
        let mut live_ids = BTreeSet::new();
        for (id, container) in live {
            match describe(id, container, advertised) {
                Ok(services) => {
                    live_ids.extend(services.iter().filter_map(|service| service.id.clone()));
                    summary.add_services(declarer_of(id, &container.name), services, &privilege);
                }
                Err(why) => {
                    let names = container.labels.names().into_iter().filter(|name| privilege.allows_name(name));
                    let finding = finding("a container is refused", &why, names.collect());
                    summary.findings.insert(declarer_of(id, &container.name).to_string(), finding);
                }
            }
        }
        for (id, container) in stopped {
            let mut services = describe(id, container, advertised).unwrap_or_default();
            // A successor with the same `zoocar.id` takes the id over, and the drain with it.
            services.retain(|service| service.id.as_ref().is_some_and(|id| !live_ids.contains(id)));
            summary.stopped.insert(id.clone(), services.iter().filter_map(|service| service.id.clone()).collect());
            summary.add_services(declarer_of(id, &container.name), services, &privilege);
        }

        for (id, cause) in inventory.failures() {
            let declarer = declarer_of(id, containers.get(id).map_or(short_id(id), |container| &container.name));
            let names = claimed_names(summary.sets.get(&declarer));
            let finding = finding("the engine does not describe a container", cause, names);
            summary.findings.insert(declarer.to_string(), finding);
        }
        if let Some(trouble) = trouble {
            let (what, cause) = match trouble {
                Trouble::NoList(cause) => ("the container engine is out of reach, so only the checks decide", cause),
                Trouble::NoEvents(cause) => ("the container engine sends no events, so changes are seen late", cause),
            };
            let finding = finding(what, &cause, claimed_names(summary.sets.values()));
            summary.findings.insert(settings.socket.display().to_string(), finding);
        }
        summary
    }

    fn add_services(&mut self, declarer: Declarer, services: Vec<Description>, privilege: &Privilege) {
        if !services.is_empty() {
            let services = services.into_iter().map(|service| Declared::new(Arc::new(service))).collect();
            self.sets.insert(declarer, ServiceSet { services, privilege: privilege.clone() });
        }
    }
}

fn declarer_of(id: &str, name: &str) -> Declarer {
    Declarer::Container(ContainerName { id: id.into(), shown: name.into() })
}

/// A name that a container may not claim is another team's, whose deploys its faults must not fail.
fn claimed_names<'a>(sets: impl IntoIterator<Item = &'a ServiceSet>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for set in sets {
        let declared = set.services.iter().map(|service| &service.description.name);
        names.extend(declared.filter(|name| set.privilege.allows_name(name)).cloned());
    }
    names
}

/// Leaves out the middle, since a cause begins with the label and ends with the reason.
fn shortened(cause: &str) -> String {
    let chars = Vec::from_iter(cause.chars());
    if chars.len() <= MAX_CAUSE_CHARS {
        return cause.into();
    }
    let kept = MAX_CAUSE_CHARS / 2;
    format!("{}...{}", String::from_iter(&chars[..kept]), String::from_iter(&chars[chars.len() - kept..]))
}

fn finding(summary: &'static str, cause: &dyn ToString, names: BTreeSet<String>) -> Finding {
    Finding { summary, cause: shortened(&cause.to_string()), services: Affected::Services(names.into_iter().collect()) }
}
