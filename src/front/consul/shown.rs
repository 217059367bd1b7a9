//! Which instances Consul's clients get. Most of them call whatever they are given, and ignore weights.

use std::sync::{Arc, OnceLock};

use crate::model::{Instance, callable, is_host_name};
use crate::node::{Instances, Listed, Run, Selection, TagRule};

/// Consul ignores the letter case of a tag in a query.
pub static TAG_RULE: TagRule = TagRule { name: "consul", matches: has_tag };

#[derive(Default)]
struct Shown(OnceLock<Instances>);

/// Leaves out the instances that a real Consul would not register, and those of weight 0 unless all are.
pub fn shown(selection: &Selection) -> &Instances {
    selection.attachment::<Shown>().0.get_or_init(|| {
        let runs = || selection.instances.runs();
        let weighted = Instances::join(
            runs().filter_map(|run| run.attachment::<Parts>().weighted.of(run, can_be_called_and_has_weight)),
        );
        if !weighted.is_empty() {
            return weighted;
        }
        Instances::join(runs().filter_map(|run| run.attachment::<Parts>().callable.of(run, can_be_called)))
    })
}

/// What a run remembers, so that a change costs only the run that it touched.
#[derive(Default)]
struct Parts {
    weighted: Part,
    callable: Part,
}

/// The instances of a run that pass one test.
#[derive(Default)]
struct Part(OnceLock<Passing>);

enum Passing {
    /// A run that held itself would never be freed.
    All,
    Only(Option<Arc<Run<Arc<Listed>>>>),
}

impl Part {
    fn of(&self, run: &Arc<Run<Arc<Listed>>>, passes: fn(&Listed) -> bool) -> Option<Arc<Run<Arc<Listed>>>> {
        let work_out = || {
            let passing = run.items().iter().filter(|listed| passes(listed));
            if passing.clone().count() == run.items().len() {
                Passing::All
            } else {
                Passing::Only(Run::of(passing.cloned()))
            }
        };
        match self.0.get_or_init(work_out) {
            Passing::All => Some(run.clone()),
            Passing::Only(part) => part.clone(),
        }
    }
}

fn can_be_called_and_has_weight(listed: &Listed) -> bool {
    listed.instance.weight > 0 && can_be_called(listed)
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
