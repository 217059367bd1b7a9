//! Finding the instances of a list by their address and port.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::quality::RandomState;

use super::listed::Listed;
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

/// Some instances in the order of [`Entry::place`]. Like a list, it never changes, and its versions share their memory.
#[derive(Default)]
pub struct Endpoints(Runs<Entry>);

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

impl Endpoints {
    /// It must have each allocation that `left`, and none that `came`.
    pub fn updated(&self, left: &[&Arc<Listed>], came: &[&Arc<Listed>]) -> Self {
        let mut changes = Vec::from_iter(left.iter().map(|listed| (Entry::of(listed), false)));
        changes.extend(came.iter().map(|listed| (Entry::of(listed), true)));
        changes.sort_unstable_by_key(|(entry, _)| entry.place());
        let mut edits = Vec::with_capacity(changes.len());
        for (entry, is_new) in changes {
            let position = self.0.partition_point(|other| other.place() < entry.place());
            edits.push((position, if is_new { Edit::InsertBefore(entry) } else { Edit::Remove }));
        }
        Self(self.0.edited(edits))
    }

    /// The instances whose endpoints have this hash.
    pub fn at(&self, hash: EndpointHash) -> impl Iterator<Item = &Arc<Listed>> {
        let first = self.0.partition_point(|entry| entry.hash < hash);
        let from_there = (first..).map_while(|position| self.0.get(position));
        from_there.take_while(move |entry| entry.hash == hash).map(|entry| &entry.listed)
    }

    /// The instances that have the endpoint of this one.
    pub fn at_that_of(&self, listed: &Listed) -> impl Iterator<Item = &Arc<Listed>> {
        self.at(EndpointHash::of(listed)).filter(|own| own.endpoint() == listed.endpoint())
    }
}
