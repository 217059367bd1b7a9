//! A service's instance nodes, kept in the order of its list so that one change needs no sort.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use crate::catalog::listed::{Listed, is_same};

/// A registry's position, and a path in it.
pub type NodeKey = (usize, Arc<str>);

/// The instances that a service's nodes hold, in every registry.
#[derive(Default)]
pub struct Nodes {
    by_path: BTreeMap<NodeKey, Arc<Listed>>,
    /// The same instances by [`rank`].
    sorted: Vec<Arc<Listed>>,
    /// The registry of each of `sorted`.
    registries: Vec<usize>,
    /// Whether two may have one key, as a node and its replacement do for a moment.
    keys_may_repeat: bool,
}

impl Nodes {
    /// `None` removes a node.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = (NodeKey, Option<Arc<Listed>>)>) {
        let mut added = Vec::new();
        let mut removed = Vec::new();
        for (key, listed) in changes {
            let registry = key.0;
            let Some(listed) = listed else {
                let old = self.by_path.remove(&key);
                removed.extend(old);
                continue;
            };
            if let Some(unchanged) = self.by_path.get(&key).filter(|old| is_same(old, &listed)) {
                unchanged.set_registered_in(listed.registered_in());
            } else {
                added.push((listed.clone(), registry));
                let old = self.by_path.insert(key, listed);
                removed.extend(old);
            }
        }
        self.insert(added);
        self.remove(&removed);
    }

    /// Finds each place by bisection and moves the rest in runs, without looking at the instances in between.
    fn insert(&mut self, mut added: Vec<(Arc<Listed>, usize)>) {
        if added.is_empty() {
            return;
        }
        added.sort_unstable_by(|a, b| rank(&a.0, a.1).cmp(&rank(&b.0, b.1)));
        let length = self.sorted.len() + added.len();
        let mut old = std::mem::replace(&mut self.sorted, Vec::with_capacity(length)).into_iter();
        let mut old_registries = std::mem::replace(&mut self.registries, Vec::with_capacity(length)).into_iter();
        for (listed, registry) in added {
            let smaller = old.as_slice().partition_point(|other| other.key() < listed.key());
            let rest = old.as_slice().iter().zip(old_registries.as_slice()).skip(smaller);
            let earlier = smaller + rest.take_while(|(other, at)| rank(other, **at) < rank(&listed, registry)).count();
            self.sorted.extend(old.by_ref().take(earlier));
            self.registries.extend(old_registries.by_ref().take(earlier).chain([registry]));
            let mut neighbours = self.sorted.last().into_iter().chain(old.as_slice().first());
            self.keys_may_repeat |= neighbours.any(|other| other.key() == listed.key());
            self.sorted.push(listed);
        }
        self.sorted.extend(old);
        self.registries.extend(old_registries);
    }

    fn remove(&mut self, removed: &[Arc<Listed>]) {
        let position = |gone: &Arc<Listed>| {
            let first = self.sorted.partition_point(|other| other.key() < gone.key());
            Some(first + self.sorted[first..].iter().position(|other| Arc::ptr_eq(other, gone))?)
        };
        let mut positions: Vec<usize> = removed.iter().filter_map(position).collect();
        positions.sort_unstable();
        remove_at(&mut self.sorted, &positions);
        remove_at(&mut self.registries, &positions);
        self.keys_may_repeat = self.keys_may_repeat && !self.sorted.is_sorted_by(|a, b| a.key() < b.key());
    }

    /// The first instance of each key in each registry, with the registry's position.
    pub fn by_registry(&self) -> impl Iterator<Item = (usize, &Arc<Listed>)> {
        let is_repeat = |position: usize| {
            self.keys_may_repeat
                && position > 0
                && self.registries[position - 1] == self.registries[position]
                && self.sorted[position - 1].key() == self.sorted[position].key()
        };
        let firsts = (0..self.sorted.len()).filter(move |position| !is_repeat(*position));
        firsts.map(|position| (self.registries[position], &self.sorted[position]))
    }

    /// The same nodes with each registry at its place in `positions`, less those of registries that have none.
    pub fn renumbered(&self, positions: &[Option<usize>]) -> Self {
        let mut nodes = Self::default();
        nodes.apply(self.by_path.iter().filter_map(|((registry, path), listed)| {
            let position = (*positions.get(*registry)?)?;
            Some(((position, path.clone()), Some(listed.clone())))
        }));
        nodes
    }

    /// Sorted by key. An instance that is in several registries is listed once, as the first of them has it.
    pub fn merged(&self) -> Cow<'_, [Arc<Listed>]> {
        let registry_of = |node: Option<(&NodeKey, _)>| node.map_or(0, |((registry, _), _)| *registry);
        let last = registry_of(self.by_path.last_key_value());
        if registry_of(self.by_path.first_key_value()) == last && !self.keys_may_repeat {
            return self.sorted.as_slice().into();
        }
        let all = || self.sorted.iter().zip(&self.registries);
        let outranking: HashSet<_> =
            all().filter(|(_, at)| **at < last).map(|(listed, at)| (listed.endpoint(), *at)).collect();
        let is_first = |(listed, at): &(&Arc<Listed>, &usize)| {
            !(0..**at).any(|before| outranking.contains(&(listed.endpoint(), before)))
        };
        let mut merged: Vec<_> = all().filter(is_first).map(|(listed, _)| listed.clone()).collect();
        merged.dedup_by(|a, b| a.key() == b.key());
        merged.into()
    }
}

/// Of two nodes with one id, one that is usable wins, as it does for the fleet's own consumers: the other may be left from
/// before a restart. The content comes last, so that every agent lists the same.
fn rank(listed: &Listed, registry: usize) -> impl Ord {
    (listed.key(), registry, !listed.instance.is_usable(), listed.json.text())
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
    use crate::model::Instance;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_series_of_changes_gives_each_id_once_from_its_first_registry(
            batches in prop::collection::vec(prop::collection::vec((0..3usize, "[p-s]", prop::option::of(("[a-d]", 1..4u16))), 0..6), 1..8),
        ) {
            let mut nodes = Nodes::default();
            let mut truth = BTreeMap::new();
            for batch in batches {
                // The weight records the registry.
                let instance = |registry, (id, port)| Instance { weight: registry as u32, ..Instance::new(id, "h", Some(port)) };
                truth.extend(batch.iter().cloned().map(|(registry, path, node)| ((registry, path), node)));
                nodes.apply(batch.into_iter().map(|(registry, path, node)| ((registry, path.into()), node.map(|node| listed(instance(registry, node))))));

                let present = || truth.iter().filter_map(|((registry, _), node)| Some((*registry, node.as_ref()?)));
                let mut expected = BTreeMap::new();
                for (registry, (id, port)) in present() {
                    if !present().any(|(other, node)| other < registry && node.1 == *port) {
                        expected.entry(id.clone()).or_insert(registry as u32);
                    }
                }
                let merged: Vec<_> = nodes.merged().iter().map(|listed| (listed.instance.id.clone(), listed.instance.weight)).collect();
                prop_assert_eq!(merged, Vec::from_iter(expected));
            }
        }
    }
}
