//! A list whose instances can be found by their address and port.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::quality::RandomState;

use super::listed::{Instances, Listed};
use super::runs::{Edit, Runs};

/// A hash of [`Listed::endpoint`]. It is the same only within one process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndpointHash(u64);

impl EndpointHash {
    pub fn of(listed: &Listed) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self(SEED.hash_one(listed.endpoint()))
    }
}

/// Like the list itself, it never changes, and its versions share their memory.
#[derive(Default)]
pub struct Indexed {
    pub instances: Instances,
    /// They are in the order of [`Entry::place`].
    entries: Runs<Entry>,
}

#[derive(Clone)]
struct Entry {
    hash: EndpointHash,
    listed: Arc<Listed>,
}

impl Entry {
    fn of(listed: &Arc<Listed>) -> Self {
        Self { hash: EndpointHash::of(listed), listed: listed.clone() }
    }

    fn place(&self) -> (EndpointHash, *const Listed) {
        (self.hash, Arc::as_ptr(&self.listed))
    }
}

impl Indexed {
    /// Indexes another version of the list, at the cost of the differences.
    pub fn followed_by(&self, instances: Instances) -> Self {
        let mut changes = Vec::new();
        changes.extend(self.instances.not_in(&instances).into_iter().map(|left| (Entry::of(left), false)));
        changes.extend(instances.not_in(&self.instances).into_iter().map(|came| (Entry::of(came), true)));
        changes.sort_unstable_by_key(|(entry, _)| entry.place());
        let mut edits = Vec::with_capacity(changes.len());
        for (entry, is_new) in changes {
            let position = self.entries.partition_point(|other| other.place() < entry.place());
            edits.push((position, if is_new { Edit::InsertBefore(entry) } else { Edit::Remove }));
        }
        Self { instances, entries: self.entries.edited(edits) }
    }

    /// The instances whose endpoints have this hash.
    pub fn at(&self, hash: EndpointHash) -> impl Iterator<Item = &Arc<Listed>> {
        let first = self.entries.partition_point(|entry| entry.hash < hash);
        let from_there = (first..).map_while(|position| self.entries.get(position));
        from_there.take_while(move |entry| entry.hash == hash).map(|entry| &entry.listed)
    }

    /// The instances that have the endpoint of this one.
    pub fn at_that_of(&self, listed: &Listed) -> impl Iterator<Item = &Arc<Listed>> {
        self.at(EndpointHash::of(listed)).filter(|own| own.endpoint() == listed.endpoint())
    }

    pub fn has_endpoint_of(&self, listed: &Listed) -> bool {
        self.at_that_of(listed).next().is_some()
    }
}
