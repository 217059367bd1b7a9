//! A service's instance nodes in one registry, kept in the order of its list so that one change needs no sort.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::listed::{Instances, Listed, is_same};

/// A registry's position, and a path in it.
pub type NodeKey = (usize, Arc<str>);

/// The instances that a service's nodes hold.
#[derive(Default)]
pub struct Nodes {
    by_path: BTreeMap<Arc<str>, Arc<Listed>>,
    /// The same instances by [`rank`].
    sorted: Vec<Arc<Listed>>,
    /// Whether two may have one key, as a node and its replacement do for a moment.
    keys_may_repeat: bool,
}

impl Nodes {
    /// `None` removes a node.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = (Arc<str>, Option<Arc<Listed>>)>) {
        let mut added = Vec::new();
        let mut removed = Vec::new();
        for (path, listed) in changes {
            let Some(listed) = listed else {
                let old = self.by_path.remove(&path);
                removed.extend(old);
                continue;
            };
            if let Some(unchanged) = self.by_path.get(&path).filter(|old| is_same(old, &listed)) {
                unchanged.set_registered_in(listed.registered_in());
            } else {
                added.push(listed.clone());
                let old = self.by_path.insert(path, listed);
                removed.extend(old);
            }
        }
        self.insert(added);
        self.remove(&removed);
    }

    /// Finds each place by bisection and moves the rest in runs, without looking at the instances in between.
    fn insert(&mut self, mut added: Vec<Arc<Listed>>) {
        if added.is_empty() {
            return;
        }
        added.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)));
        let length = self.sorted.len() + added.len();
        let mut old = std::mem::replace(&mut self.sorted, Vec::with_capacity(length)).into_iter();
        for listed in added {
            let earlier = old.as_slice().partition_point(|other| rank(other) < rank(&listed));
            self.sorted.extend(old.by_ref().take(earlier));
            let mut neighbours = self.sorted.last().into_iter().chain(old.as_slice().first());
            self.keys_may_repeat |= neighbours.any(|other| other.key() == listed.key());
            self.sorted.push(listed);
        }
        self.sorted.extend(old);
    }

    fn remove(&mut self, removed: &[Arc<Listed>]) {
        let position = |gone: &Arc<Listed>| {
            let first = self.sorted.partition_point(|other| other.key() < gone.key());
            Some(first + self.sorted[first..].iter().position(|other| Arc::ptr_eq(other, gone))?)
        };
        let mut positions: Vec<usize> = removed.iter().filter_map(position).collect();
        positions.sort_unstable();
        remove_at(&mut self.sorted, &positions);
        self.keys_may_repeat = self.keys_may_repeat && !self.sorted.is_sorted_by(|a, b| a.key() < b.key());
    }

    /// The first instance of each key, in the order of the keys.
    pub fn instances(&self) -> Instances {
        if !self.keys_may_repeat {
            return self.sorted.as_slice().into();
        }
        self.sorted.chunk_by(|a, b| a.key() == b.key()).map(|same| same[0].clone()).collect()
    }
}

/// Of two nodes with one id, one that is usable wins, as it does for the fleet's own consumers: the other may be left from
/// before a restart. The content comes last, so that every agent lists the same.
fn rank(listed: &Listed) -> impl Ord {
    (listed.key(), !listed.instance.is_usable(), listed.json.text())
}

/// `positions` is sorted.
fn remove_at<T>(items: &mut Vec<T>, sorted_positions: &[usize]) {
    if sorted_positions.is_empty() {
        return;
    }
    let mut remaining = sorted_positions;
    let mut position = 0;
    items.retain(|_| {
        let is_removed = remaining.first() == Some(&position);
        if is_removed {
            remaining = &remaining[1..];
        }
        position += 1;
        !is_removed
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::catalog::parts::merge;
    use crate::model::Instance;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_series_of_changes_gives_each_id_once_from_its_first_registry(
            batches in prop::collection::vec((0..3usize, prop::collection::vec(("[p-s]", prop::option::of(("[a-d]", 1..4u16))), 0..6)), 1..12),
        ) {
            let mut registries: [Nodes; 3] = Default::default();
            let mut truth = BTreeMap::new();
            for (registry, batch) in batches {
                // The weight records the registry.
                let instance = |(id, port)| listed(Instance { weight: registry as u32, ..Instance::new(id, "h", Some(port)) });
                truth.extend(batch.iter().cloned().map(|(path, node)| ((registry, path), node)));
                registries[registry].apply(batch.into_iter().map(|(path, node)| (path.into(), node.map(instance))));

                let mut present = BTreeMap::new();
                for ((registry, _), node) in &truth {
                    if let Some((id, port)) = node {
                        let lowest = present.entry((*registry, id)).or_insert(*port);
                        *lowest = (*lowest).min(*port);
                    }
                }
                let mut expected = BTreeMap::new();
                for ((registry, id), port) in &present {
                    if !present.iter().any(|((other, _), other_port)| other < registry && other_port == port) {
                        expected.entry(id.to_string()).or_insert(*registry as u32);
                    }
                }
                let lists = registries.each_ref().map(Nodes::instances);
                let merged: Vec<_> = merge(&lists.each_ref()).iter().map(|listed| (listed.instance.id.clone(), listed.instance.weight)).collect();
                prop_assert_eq!(merged, Vec::from_iter(expected));
            }
        }
    }
}
