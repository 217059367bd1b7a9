//! One instance as every list shares it.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::model::{Instance, Json};

/// An instance as the catalog holds it. It is made when its node is read, and every later list shares it until the
/// node changes.
#[derive(Debug)]
pub struct Listed {
    pub instance: Instance,
    /// The whole service name, if that is nested.
    pub nested: Option<Box<str>>,
    /// The instance in the model's own serialized form, which the disk cache stores and replies may embed. The writer
    /// renders it, so that no reader's thread has to render a whole service.
    pub json: Json,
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
        let json = Json::of(&instance);
        let ip = instance.address.parse().ok();
        Arc::new(Self { instance, nested, json, ip, registered_in: AtomicI64::new(0) })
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
    pub fn key(&self) -> (Option<&str>, &str) {
        (self.nested.as_deref(), &self.instance.id)
    }

    /// What makes two nodes the same instance, whatever their ids.
    pub fn endpoint(&self) -> (Option<&str>, &str, Option<u16>) {
        (self.nested.as_deref(), &self.instance.address, self.instance.port)
    }
}

/// They are sorted by [`Listed::key`].
pub type Instances = Arc<[Arc<Listed>]>;

/// Finds an id among the instances of one list.
pub fn find<'a>(sorted: &'a [Arc<Listed>], id: &str) -> Option<&'a Arc<Listed>> {
    let position = sorted.binary_search_by(|listed| (*listed.instance.id).cmp(id)).ok()?;
    Some(&sorted[position])
}

pub fn is_same(a: &Arc<Listed>, b: &Arc<Listed>) -> bool {
    Arc::ptr_eq(a, b) || a == b
}

pub fn are_same(a: &[Arc<Listed>], b: &[Arc<Listed>]) -> bool {
    std::ptr::eq(a, b) || a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
}
