//! Telling the history which instances have come, gone or changed between two views of a service.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::directory::View;
use crate::catalog::list::{Difference, List};
use crate::catalog::listed::Instances;
use crate::model::Instance;
use crate::telemetry::history::{Kind, Note};

/// A larger change is recorded as one event.
const MAX_NAMED: usize = 20;

/// Only the registries that both views know are compared, so a first load and an outage give no event. With no view
/// `before`, the service is known to have had no instance.
pub fn record(before: Option<&View>, after: &View) {
    let mut registries = known_registries(after);
    if let Some(before) = before {
        let known_before = known_registries(before);
        registries.retain(|registry| known_before.contains(registry));
    }
    let old_lists = before.into_iter().flat_map(|before| before.lists_apart_from(Some(after)));
    let mut old_lists = BTreeMap::from_iter(old_lists.map(|list| (&list.name, list)));
    for list in after.lists_apart_from(before) {
        match old_lists.remove(&list.name) {
            Some(old) if Arc::ptr_eq(old, list) => {}
            Some(old) => compare(&list.name, &instances_in(old, &registries), &instances_in(list, &registries)),
            None => compare(&list.name, &Instances::default(), &instances_in(list, &registries)),
        }
    }
    for (name, old) in old_lists {
        compare(name, &instances_in(old, &registries), &Instances::default());
    }
}

fn known_registries(view: &View) -> Vec<&str> {
    let View::Lists { own, .. } = view else { return Vec::new() };
    own.parts.iter().filter(|part| part.instances().is_some()).map(|part| part.registry.name.as_str()).collect()
}

/// An instance that is in several of the registries counts once, whatever their priorities.
fn instances_in(list: &List, registries: &[&str]) -> Instances {
    let mut parts = list.parts.by_position();
    parts.retain(|part| registries.contains(&part.registry.name.as_str()));
    list.parts.union(&parts)
}

fn compare(service: &str, before: &Instances, after: &Instances) {
    let Difference { upserted, removed } = Difference::between(before, after);
    if upserted.len() + removed.len() > MAX_NAMED {
        let came = after.len() + removed.len() - before.len();
        let changed = upserted.len() - came;
        let cause = format!("{came} came, {} left and {changed} changed, which makes {}", removed.len(), after.len());
        Note::new(Kind::InstancesChanged, cause).service(service).record();
        return;
    }
    for listed in removed {
        let cause = format!("{} left ZooKeeper", listed.instance.location());
        Note::new(Kind::InstanceRemoved, cause).of(service, &listed.instance.id).record();
    }
    for listed in upserted {
        let new = &listed.instance;
        let note = match before.find(&new.id) {
            Some(old) => Note::new(Kind::InstanceChanged, describe_change(&old.instance, new)),
            None => Note::new(Kind::InstanceAdded, format_args!("{} appeared in ZooKeeper", new.location())),
        };
        note.of(service, &new.id).record();
    }
}

/// It gives no value of the metadata or the payload, where apps keep all sorts of things.
fn describe_change(old: &Instance, new: &Instance) -> String {
    let mut changes = Vec::new();
    if old.location() != new.location() {
        changes.push(format!("address {} to {}", old.location(), new.location()));
    }
    if old.weight != new.weight {
        changes.push(format!("weight {} to {}", old.weight, new.weight));
    }
    if old.enabled != new.enabled {
        changes.push(if new.enabled { "enabled" } else { "disabled" }.into());
    }
    if old.tags != new.tags {
        changes.push(format!("tags [{}] to [{}]", old.tags.join(", "), new.tags.join(", ")));
    }
    if changes.is_empty() { "its metadata or another field changed".into() } else { changes.join("; ") }
}
