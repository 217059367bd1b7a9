//! One instance as every list shares it.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use foldhash::HashSet;

use super::runs::{Edit, Runs};
use super::shares::Weighted;
use crate::model::Instance;

/// An instance as the catalog holds it. It is made when its node is read, and every later list shares it until the
/// node changes.
#[derive(Debug)]
pub struct Listed {
    pub instance: Instance,
    /// The whole service name, if that is nested.
    pub nested: Option<Box<str>>,
    /// It is `None` when the address is a host name.
    pub ip: Option<IpAddr>,
    /// See [`Self::registered_in`].
    registered_in: AtomicI64,
}

impl PartialEq for Listed {
    fn eq(&self, other: &Self) -> bool {
        self.instance == other.instance && self.nested == other.nested
    }
}

impl Listed {
    pub fn new(nested: Option<Box<str>>, instance: Instance) -> Arc<Self> {
        let ip = instance.address.parse().ok();
        Arc::new(Self { instance, nested, ip, registered_in: AtomicI64::new(0) })
    }

    /// The transaction in which the instance last registered, or 0 if that is not known.
    ///
    /// No reply shows it, so an instance that registers again as it was changes this in place, and no list changes.
    pub fn registered_in(&self) -> i64 {
        self.registered_in.load(Relaxed)
    }

    pub fn set_registered_in(&self, transaction: i64) {
        self.registered_in.store(transaction, Relaxed);
    }

    /// What lists are sorted by, and unique in.
    pub fn key(&self) -> Key<'_> {
        (self.nested.as_deref(), &self.instance.id)
    }

    /// What makes two nodes the same instance, whatever their ids.
    pub fn endpoint(&self) -> (Option<&str>, &str, Option<u16>) {
        (self.nested.as_deref(), &self.instance.address, self.instance.port)
    }
}

impl Weighted for Arc<Listed> {
    fn weight(&self) -> u64 {
        self.instance.weight.into()
    }
}

/// An instance's nested name and id.
pub type Key<'a> = (Option<&'a str>, &'a str);

/// They are sorted by [`Listed::key`].
pub type Instances = Runs<Arc<Listed>>;

impl Instances {
    /// Finds an id among the instances of one list.
    pub fn find(&self, id: &str) -> Option<&Arc<Listed>> {
        self.find_by(|listed| listed.instance.id.as_str().cmp(id))
    }

    pub fn with_key(&self, key: Key) -> Option<&Arc<Listed>> {
        self.find_by(|listed| listed.key().cmp(&key))
    }

    /// Gives each key its new instance, or none. The keys must be in ascending order, with no repeats.
    pub fn updated<'a>(&self, changes: impl IntoIterator<Item = (Key<'a>, Option<&'a Arc<Listed>>)>) -> Self {
        let mut edits = Vec::new();
        for (key, new) in changes {
            let (position, old) = self.search(|listed| listed.key().cmp(&key));
            edits.extend(Edit::between(old, new.cloned()).map(|edit| (position, edit)));
        }
        self.edited(edits)
    }

    /// Those that `other` lacks. It goes by allocation and not by value, so that whatever is kept in step with a list
    /// holds on to no instance that the list has let go of.
    pub fn not_in(&self, other: &Self) -> Vec<&Arc<Listed>> {
        if self.is_clone_of(other) {
            return Vec::new();
        }
        let in_other = HashSet::from_iter(other.apart_from(self).map(Arc::as_ptr));
        self.apart_from(other).filter(|listed| !in_other.contains(&Arc::as_ptr(listed))).collect()
    }

    pub fn are_same_as(&self, other: &Self) -> bool {
        let pairs = || self.apart_from(other).zip(other.apart_from(self));
        self.is_clone_of(other) || self.len() == other.len() && pairs().all(|(a, b)| is_same(a, b))
    }
}

pub fn is_same(a: &Arc<Listed>, b: &Arc<Listed>) -> bool {
    Arc::ptr_eq(a, b) || a == b
}
