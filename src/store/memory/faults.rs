//! Making the store in memory refuse, delay and cut, for the tests of the tasks that use a session.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Memory;
use crate::locked;
#[cfg(any(test, feature = "fuzz"))]
use crate::store::Version;
use crate::store::{StoreError, Znode};

/// What goes wrong with requests. Outside tests, nothing does.
#[derive(Default)]
pub struct Faults {
    unreadable: BTreeSet<String>,
    unwritable: BTreeSet<String>,
    delay: Duration,
    throttled_requests: usize,
    pub is_cut: bool,
    traffic: Traffic,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub requests: usize,
    /// The data in all replies to reads, and in the largest.
    pub bytes: usize,
    pub largest_reply: usize,
}

impl Faults {
    pub fn check_read(&self, path: &str) -> Result<(), StoreError> {
        refuse_if(self.unreadable.contains(path), "read", path)
    }

    pub fn check_write(&self, path: &str) -> Result<(), StoreError> {
        refuse_if(self.unwritable.contains(path), "write", path)
    }

    pub fn count_reply(&mut self, nodes: &[Result<Znode, StoreError>]) {
        let bytes = nodes.iter().flatten().map(|node| node.data.len()).sum();
        self.traffic.bytes += bytes;
        self.traffic.largest_reply = self.traffic.largest_reply.max(bytes);
    }
}

fn refuse_if(is_refused: bool, action: &str, path: &str) -> Result<(), StoreError> {
    if is_refused { Err(StoreError::Refused(format!("cannot {action} {path}: not authorized"))) } else { Ok(()) }
}

impl Memory {
    /// The way that each request takes to the store.
    pub(super) async fn travel(&self) -> Result<(), StoreError> {
        let delay = locked(&self.0).faults.delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let faults = &mut locked(&self.0).faults;
        faults.traffic.requests += 1;
        if faults.is_cut {
            return Err(StoreError::Disconnected);
        }
        if faults.throttled_requests > 0 {
            faults.throttled_requests -= 1;
            return Err(StoreError::Throttled);
        }
        Ok(())
    }
}

#[cfg(any(test, feature = "fuzz"))]
impl Memory {
    /// Writes a persistent node, as another client would.
    pub fn put(&self, path: &str, data: impl Into<Vec<u8>>) {
        let mut tree = locked(&self.0);
        match tree.nodes.get(path).map(|node| node.version) {
            Some(number) => tree.update(&Version { path: path.into(), number }, &data.into()).unwrap(),
            None => tree.insert(path, Znode { data: data.into(), ..Znode::default() }),
        }
    }
}

#[cfg(test)]
impl Memory {
    pub fn erase(&self, path: &str) {
        let mut tree = locked(&self.0);
        let number = tree.nodes[path].version;
        tree.remove(&Version { path: path.into(), number }).unwrap();
    }

    pub fn node(&self, path: &str) -> Option<Znode> {
        locked(&self.0).nodes.get(path).cloned()
    }

    /// As in ZooKeeper, this causes no event, and an unreadable node has none.
    pub fn set_readable(&self, path: &str, is_readable: bool) {
        let mut tree = locked(&self.0);
        if let Some(node) = tree.nodes.get_mut(path) {
            node.stamp.acl += 1;
        }
        set_membership(&mut tree.faults.unreadable, path, !is_readable);
    }

    pub fn set_writable(&self, path: &str, is_writable: bool) {
        set_membership(&mut locked(&self.0).faults.unwritable, path, !is_writable);
    }

    pub fn delay(&self, round_trip: Duration) {
        locked(&self.0).faults.delay = round_trip;
    }

    pub fn throttle(&self, requests: usize) {
        locked(&self.0).faults.throttled_requests = requests;
    }

    /// Fails every request and ends every watch, until [`Self::heal`].
    pub fn cut(&self) {
        let mut tree = locked(&self.0);
        tree.faults.is_cut = true;
        tree.watchers.clear();
    }

    pub fn heal(&self) {
        locked(&self.0).faults.is_cut = false;
    }

    pub fn traffic(&self) -> Traffic {
        locked(&self.0).faults.traffic
    }
}

#[cfg(test)]
fn set_membership(paths: &mut BTreeSet<String>, path: &str, is_member: bool) {
    if is_member {
        paths.insert(path.into());
    } else {
        paths.remove(path);
    }
}
