//! One service's instances at one moment.

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;

use super::filter::Filter;
use super::listed::{Instances, Listed, is_same};
use super::parts::{Choice, Part, Parts, Shown, Unavailable};
use super::selection::Selection;
use crate::clock::Moment;

/// Callers choose the filters, so only the latest few are remembered.
const MAX_SELECTIONS: usize = 16;

/// One service's instances at one moment. It never changes: the writer publishes a new list, and this one is freed,
/// with all that was derived from it, when its last reader lets go.
pub struct List {
    pub name: Arc<str>,
    /// It differs after each change to the instances or to their staleness, in any registry.
    pub index: u64,
    /// When a live session last confirmed the answer to a lookup with no filter, unless one does now.
    pub stale_since: Option<Moment>,
    /// Those of the registries that answer a lookup with no filter. They include the disabled ones.
    pub instances: Instances,
    pub parts: Parts,
    /// The priority of the registries that `instances` are from.
    priority: Option<u32>,
    /// Whether every registry's part is known.
    is_whole: bool,
    /// The selection for the default filter.
    usable: OnceLock<Arc<Selection>>,
    /// The selections for other filters, the newest first.
    filtered: ArcSwap<Vec<Arc<Selection>>>,
}

impl List {
    pub fn of(name: Arc<str>, index: u64, parts: Parts) -> Self {
        let Choice { tier, standing } = parts.choose(&Filter::default());
        Self {
            name,
            index,
            stale_since: standing.stale_since,
            instances: parts.union(&tier),
            priority: tier.first().map(|part| part.registry.priority),
            is_whole: parts.are_all_known(),
            parts,
            usable: OnceLock::new(),
            filtered: ArcSwap::default(),
        }
    }

    /// The list of a service in one registry.
    #[cfg(any(test, feature = "fuzz"))]
    pub fn new(name: Arc<str>, index: u64, stale_since: Option<Moment>, instances: Instances) -> Self {
        let part = Part { registry: Arc::default(), stale_since, content: super::parts::Content::Known(instances) };
        Self::of(name, index, Parts::new(vec![part]))
    }

    /// The same list, in which no lookup finds these instances.
    pub fn without(&self, unwanted: Vec<Shown>) -> Self {
        Self::of(self.name.clone(), self.index, self.parts.without(unwanted))
    }

    /// The instances of every registry, whatever its priority. One that is in several comes several times.
    pub fn every_instance(&self) -> impl Iterator<Item = &Arc<Listed>> {
        self.parts.iter().filter_map(Part::instances).flat_map(|instances| instances.iter())
    }

    /// Whether `instances` are from a registry other than the most preferred ones.
    pub fn is_from_fallback(&self) -> bool {
        self.priority.is_some() && self.priority != self.preferred_priority()
    }

    /// Whether an empty list means that there is no instance. It does not while no preferred registry can be read.
    pub fn is_conclusive(&self) -> bool {
        let priority = self.preferred_priority();
        let mut preferred = self.parts.iter().filter(|part| Some(part.registry.priority) == priority);
        !self.instances.is_empty() || preferred.any(|part| part.instances().is_some())
    }

    fn preferred_priority(&self) -> Option<u32> {
        self.parts.iter().next().map(|part| part.registry.priority)
    }

    /// Looks in every registry, those that answer lookups first.
    pub fn get(&self, id: &str) -> Option<&Arc<Listed>> {
        let mut lists = [&self.instances].into_iter().chain(self.parts.iter().filter_map(Part::instances));
        lists.find_map(|instances| instances.find(id))
    }

    /// As [`Self::get`], but for a qualified id it gives the instance that its registry has.
    pub fn original(&self, id: &str) -> Option<&Arc<Listed>> {
        let shown = self.get(id)?;
        let is_it = |own: &&Arc<Listed>| own.endpoint() == shown.endpoint();
        let original =
            self.parts.iter().find_map(|part| part.instances()?.find(part.registry.unqualify(id)?).filter(is_it));
        original.or(Some(shown))
    }

    /// Why a lookup with this filter cannot be answered from this list.
    pub fn gap(&self, filter: &Filter) -> Option<Unavailable> {
        if self.is_whole && filter.registry.is_none() {
            return None;
        }
        self.select(filter).standing.gap.clone()
    }

    fn make_selection(&self, filter: &Filter) -> Selection {
        let Choice { tier, standing } = self.parts.choose(filter);
        let priority = tier.first().map(|part| part.registry.priority);
        let is_usual_tier = priority == self.priority && filter.registry.is_none();
        let among = if is_usual_tier { self.instances.clone() } else { self.parts.union(&tier) };
        Selection::new(filter.clone(), &among, standing)
    }

    /// The instances that pass `filter`, in the most preferred registries that have any. The work is done on the first
    /// call after a change.
    pub fn select(&self, filter: &Filter) -> Arc<Selection> {
        let select = || Arc::new(self.make_selection(filter));
        if *filter == Filter::default() {
            return self.usable.get_or_init(select).clone();
        }
        let known = self.filtered.load();
        if let Some(selection) = known.iter().find(|selection| *selection.filter == *filter) {
            return selection.clone();
        }
        let selection = select();
        // Of two threads that add a selection at once, one may lose its own. That costs only the work to make it again.
        let latest = [&selection].into_iter().chain(known.iter()).take(MAX_SELECTIONS).cloned().collect();
        self.filtered.store(Arc::new(latest));
        selection
    }
}

/// What turns one list of instances into another.
#[derive(Default)]
pub struct Difference<'a> {
    pub upserted: Vec<&'a Arc<Listed>>,
    pub removed: Vec<&'a Arc<Listed>>,
}

impl<'a> Difference<'a> {
    /// It looks only at the runs that the two do not share.
    pub fn between(before: &'a Instances, after: &'a Instances) -> Self {
        let mut difference = Self::default();
        if before.is_clone_of(after) {
            return difference;
        }
        let mut earlier = before.apart_from(after).peekable();
        for new in after.apart_from(before) {
            while let Some(gone) = earlier.next_if(|old| !Arc::ptr_eq(old, new) && old.key() < new.key()) {
                difference.removed.push(gone);
            }
            let old = earlier.next_if(|old| Arc::ptr_eq(old, new) || old.key() == new.key());
            if !old.is_some_and(|old| is_same(old, new)) {
                difference.upserted.push(new);
            }
        }
        difference.removed.extend(earlier);
        difference
    }

    pub fn is_empty(&self) -> bool {
        self.upserted.is_empty() && self.removed.is_empty()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::model::Instance;

    pub fn listed(instance: Instance) -> Arc<Listed> {
        Listed::new(None, instance)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn applying_a_difference_gives_the_later_list(
            mut before in proptest::collection::btree_map("[a-f]", 1..3u16, 0..6),
            after in proptest::collection::btree_map("[a-f]", 1..3u16, 0..6),
        ) {
            let list = |ports: &BTreeMap<String, u16>| ports.iter().map(|(id, port)| listed(Instance::new(id, "h", Some(*port)))).collect::<Instances>();
            let old = list(&before);
            let new = list(&after);
            let difference = Difference::between(&old, &new);
            for listed in difference.removed {
                prop_assert!(before.remove(&listed.instance.id).is_some());
            }
            for listed in difference.upserted {
                prop_assert_ne!(before.insert(listed.instance.id.clone(), listed.instance.port.unwrap()), listed.instance.port);
            }
            prop_assert_eq!(before, after);
        }
    }
}
