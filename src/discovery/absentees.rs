//! The instances of one service that stay listed although ZooKeeper no longer shows them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use tokio::time::Instant;

use crate::catalog::endpoints::Indexed;
use crate::catalog::join::Merged;
use crate::catalog::listed::{Instances, Listed};

/// An instance that ZooKeeper no longer shows.
#[derive(Clone)]
pub struct Absent {
    pub listed: Arc<Listed>,
    /// The registries that it was in, by their positions in the service's scope.
    pub registries: Vec<usize>,
}

impl Absent {
    /// Gives its registries their positions in a new scope.
    pub fn renumber(&mut self, new_positions: &[Option<usize>]) {
        self.registries = self.registries.iter().filter_map(|old| *new_positions.get(*old)?).collect();
    }
}

/// What ends an absent instance's stay, unless it returns first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Until {
    Time(Instant),
    /// It was last seen before its name was hidden.
    NameIsShown,
}

/// A change to the service costs as little with many of these as with none.
#[derive(Default)]
pub struct Absentees {
    /// By their registry's position. None is empty.
    groups: BTreeMap<(Until, usize), Indexed>,
    /// What to serve for each registry that has any.
    served: BTreeMap<usize, Merged>,
}

impl Absentees {
    pub fn add(&mut self, absent: &[Absent], until: Until) {
        let mut by_registry = BTreeMap::<usize, BTreeMap<_, _>>::new();
        for Absent { listed, registries } in absent {
            for registry in registries {
                by_registry.entry(*registry).or_default().insert(listed.key(), Some(listed));
            }
        }
        for (registry, additions) in by_registry {
            let group = self.groups.entry((until, registry)).or_default();
            *group = group.followed_by(group.instances.updated(additions));
        }
    }

    /// Removes those whose stay is of some kind, and gives them.
    pub fn take(&mut self, is_taken: impl Fn(Until) -> bool) -> Vec<Absent> {
        let mut taken = Vec::new();
        for ((_, registry), group) in self.groups.extract_if(.., |(until, _), _| is_taken(*until)) {
            let absent = |listed: &Arc<Listed>| Absent { listed: listed.clone(), registries: vec![registry] };
            taken.extend(group.instances.iter().map(absent));
        }
        taken
    }

    /// A provider may come back under a new id, as Spring's do.
    pub fn drop_returned<'a>(&mut self, present: impl Iterator<Item = &'a Arc<Listed>> + Clone) {
        self.groups.retain(|_, group| {
            let mut returned = Vec::new();
            let mut endpoints = HashSet::default();
            for listed in present.clone() {
                returned.extend(group.instances.with_key(listed.key()).cloned());
                let is_new_endpoint = endpoints.insert(listed.endpoint());
                if is_new_endpoint {
                    returned.extend(group.at_that_of(listed).cloned());
                }
            }
            let removals = BTreeMap::from_iter(returned.iter().map(|listed| (listed.key(), None)));
            *group = group.followed_by(group.instances.updated(removals));
            !group.instances.is_empty()
        });
    }

    /// Gives the registries their positions in a new scope.
    pub fn renumber(&mut self, new_positions: &[Option<usize>]) {
        for ((until, old), group) in std::mem::take(&mut self.groups) {
            if let Some(Some(new)) = new_positions.get(old) {
                self.groups.insert((until, *new), group);
            }
        }
    }

    /// Works out what to serve. `present` has what each registry shows. Call it after any change to either.
    pub fn join_with(&mut self, present: impl Iterator<Item = Instances>) {
        let mut earlier = std::mem::take(&mut self.served);
        for (position, present) in present.enumerate() {
            let groups = self.groups.iter().filter(|((_, registry), _)| *registry == position);
            let lists = Vec::from_iter([present].into_iter().chain(groups.map(|(_, group)| group.instances.clone())));
            if lists.len() > 1 {
                self.served.insert(position, earlier.remove(&position).unwrap_or_default().followed_by(lists));
            }
        }
    }

    /// A registry's instances, the present ones included. It is `None` if the registry has no absent ones.
    pub fn served_in(&self, position: usize) -> Option<&Instances> {
        Some(&self.served.get(&position)?.instances)
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Whether any of a registry's are held until a time.
    pub fn holds_any_in(&self, position: usize) -> bool {
        self.groups.keys().any(|(until, registry)| matches!(until, Until::Time(_)) && *registry == position)
    }

    pub fn next_release(&self) -> Option<Instant> {
        match self.groups.keys().next()? {
            (Until::Time(time), _) => Some(*time),
            (Until::NameIsShown, _) => None,
        }
    }
}
