//! A service's instance nodes in one registry, and the list that they make.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::catalog::listed::{Instances, Listed, is_same};
use crate::model::Json;
use crate::store::PathHash;

/// A registry's position, and a path in it.
pub type NodeKey = (usize, Arc<str>);

/// For each path, what its node now holds. `None` stands for no instance.
pub type NodeChanges = Vec<(PathHash, Option<Arc<Listed>>)>;

/// The instances that a service's nodes hold.
#[derive(Default)]
pub struct Nodes {
    by_path: foldhash::HashMap<PathHash, Arc<Listed>>,
    /// The first of each key by [`rank`].
    instances: Instances,
    /// The others. A node and its replacement have one key for a moment.
    outranked: Vec<Arc<Listed>>,
}

impl Nodes {
    pub fn apply(&mut self, changes: NodeChanges) {
        let mut added = Vec::new();
        let mut removed = Vec::new();
        for (path, listed) in changes {
            let old = match listed.map(|listed| self.shared(listed)) {
                Some(listed) => {
                    added.push(listed.clone());
                    self.by_path.insert(path, listed)
                }
                None => self.by_path.remove(&path),
            };
            removed.extend(old);
        }
        self.settle(added, removed);
    }

    /// Does the same, and removes every node that is not named.
    pub fn replace(&mut self, nodes: NodeChanges) {
        let removals = self.by_path.keys().map(|path| (*path, None));
        self.apply(removals.chain(nodes).collect());
    }

    /// Gives the listed copy of an instance that has not changed, so that its run stays as it is.
    fn shared(&self, listed: Arc<Listed>) -> Arc<Listed> {
        let Some(known) = self.instances.with_key(listed.key()).filter(|known| is_same(known, &listed)) else {
            return listed;
        };
        known.set_registered_in(listed.registered_in());
        known.clone()
    }

    /// Finds the first instance of each key that has changed.
    fn settle(&mut self, added: Vec<Arc<Listed>>, removed: Vec<Arc<Listed>>) {
        let mut keys = Vec::from_iter(added.iter().chain(&removed).map(|listed| listed.key()));
        keys.sort_unstable();
        keys.dedup();
        let mut contenders = added.clone();
        contenders.extend(keys.iter().filter_map(|key| self.instances.with_key(*key)).cloned());
        contenders.extend(self.outranked.extract_if(.., |listed| keys.binary_search(&listed.key()).is_ok()));
        contenders.sort_unstable_by(rank);

        let mut gone = Vec::from_iter(&removed);
        gone.sort_unstable_by(|a, b| rank(a, b));
        let mut gone = gone.into_iter().peekable();
        let groups = contenders.chunk_by(|a, b| a.key() == b.key());
        let mut firsts = Vec::new();
        for (key, group) in keys.iter().zip(groups) {
            let mut first = None;
            for listed in group {
                let is_gone = gone.next_if(|gone| rank(gone, listed).is_eq()).is_some();
                match first {
                    _ if is_gone => {}
                    None => first = Some(listed),
                    Some(_) => self.outranked.push(listed.clone()),
                }
            }
            firsts.push((*key, first));
        }
        self.instances = self.instances.updated(firsts);
    }

    /// The first instance of each key, in the order of the keys.
    pub fn instances(&self) -> Instances {
        self.instances.clone()
    }
}

/// Of two nodes with one id, one that is usable wins, as it does for the fleet's own consumers: the other may be left from
/// before a restart. The content comes last, so that every agent lists the same.
fn rank(a: &Arc<Listed>, b: &Arc<Listed>) -> Ordering {
    if Arc::ptr_eq(a, b) {
        return Ordering::Equal;
    }
    let is_unusable = |listed: &Listed| !listed.instance.is_usable();
    let by_place = (a.key(), is_unusable(a), a.endpoint()).cmp(&(b.key(), is_unusable(b), b.endpoint()));
    if by_place.is_ne() || a == b {
        return by_place;
    }
    Json::of(&a.instance).text().cmp(Json::of(&b.instance).text())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::catalog::join::Merged;
    use crate::catalog::list::tests::listed;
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
                registries[registry].apply(batch.into_iter().map(|(path, node)| (PathHash::of(&path), node.map(instance))).collect());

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
                let merged: Vec<_> = Merged::default().followed_by(lists).instances.iter().map(|listed| (listed.instance.id.clone(), listed.instance.weight)).collect();
                prop_assert_eq!(merged, Vec::from_iter(expected));
            }
        }
    }
}
