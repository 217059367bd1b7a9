//! One service's instances at one moment.

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;

use super::filter::Filter;
use super::listed::{Instances, Listed, find, is_same};
use super::selection::Selection;
use crate::clock::Moment;

/// Callers choose the filters, so only the latest few are remembered.
const MAX_SELECTIONS: usize = 16;

/// One service's instances at one moment. It never changes: the writer publishes a new list, and this one is freed,
/// with all that was derived from it, when its last reader lets go.
pub struct List {
    pub name: Arc<str>,
    /// It differs after each change to the instances or to their staleness.
    pub index: u64,
    /// When a live session last confirmed it, unless one does now.
    pub stale_since: Option<Moment>,
    /// They include the disabled ones.
    pub instances: Instances,
    /// The selection for the default filter.
    usable: OnceLock<Arc<Selection>>,
    /// The selections for other filters, the newest first.
    filtered: ArcSwap<Vec<Arc<Selection>>>,
}

impl List {
    pub fn new(name: Arc<str>, index: u64, stale_since: Option<Moment>, instances: Instances) -> Self {
        Self { name, index, stale_since, instances, usable: OnceLock::new(), filtered: ArcSwap::default() }
    }

    pub fn get(&self, id: &str) -> Option<&Arc<Listed>> {
        find(&self.instances, id)
    }

    /// The instances that pass `filter`. The work is done on the first call after a change.
    pub fn select(&self, filter: &Filter) -> Arc<Selection> {
        let select = || Arc::new(Selection::new(filter.clone(), &self.instances));
        if *filter == Filter::default() {
            return self.usable.get_or_init(select).clone();
        }
        let known = self.filtered.load();
        if let Some(selection) = known.iter().find(|selection| selection.filter == *filter) {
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
    /// Both slices are sorted. An unchanged instance is usually the same allocation, and costs one comparison.
    pub fn between(before: &'a [Arc<Listed>], after: &'a [Arc<Listed>]) -> Self {
        let mut difference = Self::default();
        let mut before = before.iter().peekable();
        for new in after {
            while let Some(gone) = before.next_if(|old| !Arc::ptr_eq(old, new) && old.key() < new.key()) {
                difference.removed.push(gone);
            }
            let old = before.next_if(|old| Arc::ptr_eq(old, new) || old.key() == new.key());
            if !old.is_some_and(|old| is_same(old, new)) {
                difference.upserted.push(new);
            }
        }
        difference.removed.extend(before);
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
            let list = |ports: &BTreeMap<String, u16>| ports.iter().map(|(id, port)| listed(Instance::new(id, "h", Some(*port)))).collect::<Vec<_>>();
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
