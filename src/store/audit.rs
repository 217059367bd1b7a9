//! Finding the changes that ZooKeeper does not announce.
//!
//! ZooKeeper sends no event for a changed ACL, nor for any change to a node that the client may not read. So the
//! directories that we follow are read again now and then, all in a few requests, and compared with their last stamps.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::sleep;

use super::{Changes, PacedSession, Stamp, StoreError, Znode};
use crate::locked;

pub const PERIOD: Duration = Duration::from_secs(30);
/// An agent that follows very many directories takes longer than a period to go through them.
const PATHS_PER_SECOND: f64 = 200.0;
/// Only the stamps are of use, so a node with much data is measured instead of fetched.
const MAX_BYTES: usize = 4 << 10;

/// One connection's audit.
#[derive(Default)]
pub struct Audit {
    followers: Mutex<Vec<Weak<Audited>>>,
}

/// The paths that one task wants audited. They are audited for as long as the task keeps this.
pub struct Audited {
    changes: Arc<Changes>,
    /// `None` stands for a node that is missing or unreadable. Most services have one path, and the boxes keep the
    /// table's empty places small.
    stamps: Mutex<foldhash::HashMap<Box<str>, Option<Box<Stamp>>>>,
}

impl Audit {
    /// A path whose stamp has changed is added to `changes`, as if there had been an event for it.
    pub fn join(&self, changes: Arc<Changes>) -> Arc<Audited> {
        let audited = Arc::new(Audited { changes, stamps: Mutex::default() });
        locked(&self.followers).push(Arc::downgrade(&audited));
        audited
    }

    pub async fn run(self: Arc<Self>, session: PacedSession) {
        let mut pause = PERIOD;
        loop {
            sleep(pause).await;
            let followers = self.followers_by_path();
            pause = PERIOD.max(Duration::from_secs_f64(followers.len() as f64 / PATHS_PER_SECOND));
            let mut compare = |path: String, node: Result<Znode, StoreError>| {
                for follower in followers[&path].iter().filter_map(Weak::upgrade) {
                    follower.compare(&path, &node);
                }
            };
            // What a failed round has missed shows in the next.
            _ = session.read_each(followers.keys().cloned().collect(), MAX_BYTES, &mut compare).await;
        }
    }

    fn followers_by_path(&self) -> BTreeMap<String, Vec<Weak<Audited>>> {
        let mut followers = locked(&self.followers);
        followers.retain(|follower| follower.strong_count() > 0);
        let mut by_path = BTreeMap::<String, Vec<_>>::new();
        for follower in followers.iter().filter_map(Weak::upgrade) {
            for path in locked(&follower.stamps).keys() {
                by_path.entry(path.to_string()).or_default().push(Arc::downgrade(&follower));
            }
        }
        by_path
    }
}

impl Audited {
    /// Starts to audit the path if it is new, and takes this reading as the one to compare with.
    pub fn note(&self, path: &str, node: &Result<Znode, StoreError>) {
        locked(&self.stamps).insert(path.into(), stamp_of(node));
    }

    pub fn forget(&self, path: &str) {
        locked(&self.stamps).remove(path);
    }

    fn compare(&self, path: &str, node: &Result<Znode, StoreError>) {
        let mut stamps = locked(&self.stamps);
        let Some(stamp) = stamps.get_mut(path) else { return };
        // A node that appeared unreadable has no stamp before or after.
        let is_refused = matches!(node, Err(StoreError::Refused(_)));
        if is_refused || *stamp != stamp_of(node) {
            *stamp = stamp_of(node);
            self.changes.add(path.to_owned());
        }
    }
}

fn stamp_of(node: &Result<Znode, StoreError>) -> Option<Box<Stamp>> {
    node.as_ref().ok().map(|node| Box::new(node.stamp))
}
