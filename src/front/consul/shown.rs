//! Which instances Consul's clients get. Most of them call whatever they are given, and ignore weights.

use std::sync::OnceLock;

use crate::model::{Instance, callable, is_host_name};
use crate::node::{Instances, Listed, Selection, TagRule};

/// Consul ignores the letter case of a tag in a query.
pub static TAG_RULE: TagRule = TagRule { name: "consul", matches: has_tag };

#[derive(Default)]
struct Shown(OnceLock<Instances>);

/// Leaves out the instances that a real Consul would not register, and those of weight 0 unless all are.
pub fn shown(selection: &Selection) -> &Instances {
    selection.attachment::<Shown>().0.get_or_init(|| {
        let mut instances = Vec::from_iter(selection.instances.iter().filter(|listed| can_be_called(listed)).cloned());
        if instances.iter().any(|listed| listed.instance.weight > 0) {
            instances.retain(|listed| listed.instance.weight > 0);
        }
        // Most selections lose nothing, and then share their memory.
        if instances.len() == selection.instances.len() {
            selection.instances.clone()
        } else {
            Instances::from_iter(instances)
        }
    })
}

/// A template writes an address into a proxy's settings as it is, where other text would mean something else.
fn can_be_called(listed: &Listed) -> bool {
    match listed.ip {
        Some(ip) => callable(Some(ip), listed.instance.port).is_some(),
        None => is_host_name(&listed.instance.address),
    }
}

fn has_tag(tag: &str, instance: &Instance) -> bool {
    instance.tags.iter().any(|own| own.eq_ignore_ascii_case(tag))
}
