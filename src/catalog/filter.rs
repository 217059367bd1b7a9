//! Filtering, which every front end shares.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::listed::{Instances, Listed};
use super::runs::Run;
use crate::locked;
use crate::model::Instance;

/// Callers choose the filters, so a run forgets its results when it has this many.
const MAX_RESULTS_PER_RUN: usize = 256;

/// Which instances a caller wants. An instance must meet every condition, and the default admits each usable one
/// that is not reserved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    /// Whether to admit disabled instances too, those with no port, and those that are reserved for others.
    pub all: bool,
    pub tags: Vec<String>,
    /// An instance must have none of these.
    pub not_tags: Vec<String>,
    /// Without a rule, an instance must have each tag exactly as it is spelled.
    pub tag_rule: Option<&'static TagRule>,
    pub zone: Option<String>,
    /// An empty value matches a missing key too.
    pub metadata: Vec<(String, String)>,
    pub prefer: Option<ZonePreference>,
    /// The name of the only registry to ask.
    pub registry: Option<String>,
}

/// A front end's own test of whether an instance has a tag.
#[derive(Debug)]
pub struct TagRule {
    /// Rules are compared by name, since functions cannot be compared. No two rules may share one.
    pub name: &'static str,
    pub matches: fn(tag: &str, instance: &Instance) -> bool,
}

impl PartialEq for TagRule {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for TagRule {}

impl Hash for TagRule {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

/// Narrows a selection to one zone, as long as that has `minimum` usable instances.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ZonePreference {
    pub zone: String,
    pub minimum: usize,
}

impl ZonePreference {
    /// The preference for the agent's own zone, or `None` if it has no zone.
    pub fn new(zone: Option<&str>, minimum: u32) -> Option<Self> {
        Some(Self { zone: zone?.into(), minimum: minimum as usize })
    }

    fn narrow(&self, instances: Instances) -> Instances {
        let near = Filter { all: true, zone: Some(self.zone.clone()), ..Filter::default() }.apply(&instances);
        let usable = near.iter().filter(|listed| listed.instance.is_usable());
        let is_enough = usable.take(self.minimum).count() == self.minimum;
        if is_enough { near } else { instances }
    }
}

/// The part of one run that passes a filter.
#[derive(Clone)]
enum Passing {
    All,
    Only(Option<Arc<Run<Arc<Listed>>>>),
}

/// What a run of a large service remembers, so that a change costs each filter only the run that it touched.
#[derive(Default)]
struct Results(Mutex<HashMap<Arc<Filter>, Passing>>);

impl Filter {
    /// The result shares the memory of each run that passes whole.
    pub(super) fn apply(&self, instances: &Instances) -> Instances {
        let key = (instances.runs().len() > 1).then(|| Arc::new(self.clone()));
        let mut runs = Vec::with_capacity(instances.runs().len());
        let mut do_all_pass = true;
        for run in instances.runs() {
            let passing = match &key {
                Some(key) => key.remembered_part_of(run),
                None => self.part_of(run),
            };
            do_all_pass &= matches!(passing, Passing::All);
            match passing {
                Passing::All => runs.push(run.clone()),
                Passing::Only(part) => runs.extend(part),
            }
        }
        let admitted = if do_all_pass { instances.clone() } else { Instances::join(runs) };
        match &self.prefer {
            Some(preference) => preference.narrow(admitted),
            None => admitted,
        }
    }

    /// Whether any of the instances would pass without `all`.
    pub(super) fn admits_any_for_calls(&self, instances: &Instances) -> bool {
        Self { all: false, ..self.clone() }.admits_any(instances)
    }

    /// Whether any of the instances would pass with `all`.
    pub(super) fn describes_any(&self, instances: &Instances) -> bool {
        Self { all: true, ..self.clone() }.admits_any(instances)
    }

    /// The first instance usually settles it. Otherwise the runs remember what a search would find.
    fn admits_any(&self, instances: &Instances) -> bool {
        instances.get(0).is_some_and(|first| self.admits(&first.instance)) || !self.apply(instances).is_empty()
    }

    fn remembered_part_of(self: &Arc<Self>, run: &Run<Arc<Listed>>) -> Passing {
        let mut results = locked(&run.attachment::<Results>().0);
        if let Some(passing) = results.get(self) {
            return passing.clone();
        }
        if results.len() >= MAX_RESULTS_PER_RUN {
            results.clear();
        }
        let passing = self.part_of(run);
        results.insert(self.clone(), passing.clone());
        passing
    }

    fn part_of(&self, run: &Run<Arc<Listed>>) -> Passing {
        let is_admitted = |listed: &&Arc<Listed>| self.admits(&listed.instance);
        if run.items().iter().all(|listed| is_admitted(&listed)) {
            return Passing::All;
        }
        Passing::Only(Run::of(run.items().iter().filter(is_admitted).cloned()))
    }

    fn admits(&self, instance: &Instance) -> bool {
        if self.all { self.describes(instance) } else { self.admits_for_calls(instance) }
    }

    /// Whether the instance would pass without `all`.
    fn admits_for_calls(&self, instance: &Instance) -> bool {
        instance.is_usable() && self.meets_reservation(instance) && self.describes(instance)
    }

    /// Whether the instance would pass with `all`.
    fn describes(&self, instance: &Instance) -> bool {
        self.tags.iter().all(|tag| self.finds_tag(tag, instance))
            && !self.not_tags.iter().any(|tag| self.finds_tag(tag, instance))
            && (self.zone.is_none() || self.zone == *instance.zone)
            && self.metadata.iter().all(|(key, value)| has_entry(instance, key, value))
    }

    /// Whether an instance is open to all callers, or reserved for a tag that this filter asks for.
    pub fn meets_reservation(&self, instance: &Instance) -> bool {
        let Some(reservation) = &instance.reserved else { return true };
        // A front end's own rule may ignore letter case. The instance has to pass the tags in any case.
        let is_same = |asked: &String, tag: &String| match self.tag_rule {
            Some(_) => asked.eq_ignore_ascii_case(tag),
            None => asked == tag,
        };
        let by_key = self.metadata.iter().filter(|(key, _)| *key == reservation.key).map(|(_, value)| value);
        self.tags.iter().chain(by_key).any(|asked| reservation.tags.iter().any(|tag| is_same(asked, tag)))
    }

    fn finds_tag(&self, tag: &str, instance: &Instance) -> bool {
        match self.tag_rule {
            Some(rule) => (rule.matches)(tag, instance),
            None => instance.tags.iter().any(|own| own == tag),
        }
    }
}

/// Under a reservation's key, an instance has the tags that it is reserved for, whatever its metadata says.
fn has_entry(instance: &Instance, key: &str, value: &str) -> bool {
    match &instance.reserved {
        Some(reservation) if reservation.key == key => reservation.tags.iter().any(|tag| tag == value),
        _ => instance.metadata.get(key).unwrap_or_default() == value,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Reservation;

    #[test]
    fn a_reserved_instance_goes_only_to_those_who_ask_for_its_tag() {
        let mut instance = Instance { tags: vec!["v2".into()].into(), ..Instance::new("i", "h", Some(1)) };
        instance.metadata = [("colour", "gray")].into_iter().collect();
        instance.reserve(Reservation { tags: vec!["gray".into()], key: "lane".into() });
        let tags = |tags: &[&str]| Filter { tags: tags.iter().map(|tag| (*tag).into()).collect(), ..Filter::default() };
        let entry = |key: &str, value: &str| Filter { metadata: vec![(key.into(), value.into())], ..Filter::default() };
        for (filter, expected) in [
            (Filter::default(), false),
            (Filter { all: true, ..Filter::default() }, true),
            (tags(&["v2"]), false),
            (tags(&["gray"]), true),
            (tags(&["gray", "v2"]), true),
            (entry("lane", "gray"), true),
            (entry("lane", ""), false),
            (entry("colour", "gray"), false),
        ] {
            assert_eq!(filter.admits(&instance), expected, "{filter:?}");
        }
    }
}
