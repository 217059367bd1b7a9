//! Waiting for the nodes that show some names in an index to be services.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::layout::MAX_NODE_BYTES;
use crate::store::{Changes, PacedSession, Session, StoreError, Watch, WatchKind};

/// Which [`Layout::evidence`](crate::layout::Layout::evidence) nodes of one index exist.
///
/// A node that was seen once is believed for as long as its name is listed, so only missing ones cost a watch.
#[derive(Default)]
pub struct Evidence {
    seen: BTreeSet<String>,
    awaited: BTreeMap<String, Watch>,
}

impl Evidence {
    pub fn exists(&self, path: &str) -> bool {
        self.seen.contains(path)
    }

    /// Looks for these nodes and forgets all others. `changes` hears of a missing one when it is created.
    pub async fn look_for(
        &mut self,
        paths: &BTreeSet<String>,
        session: &PacedSession,
        changes: &Arc<Changes>,
    ) -> Result<(), StoreError> {
        self.seen.retain(|path| paths.contains(path));
        self.read(paths, session).await?;
        let unwatched = Vec::from_iter(paths.difference(&self.seen).filter(|path| !self.awaited.contains_key(*path)));
        if unwatched.is_empty() {
            return Ok(());
        }
        // The same kind as a service's watch: before ZooKeeper 3.9, two kinds on one path end each other.
        let watches = unwatched.iter().map(|path| session.watch(path, WatchKind::Tree, changes.clone()));
        let watches = try_join_all(watches).await?;
        self.awaited.extend(unwatched.into_iter().cloned().zip(watches));
        // A node may have been created before its watch was.
        self.read(paths, session).await
    }

    async fn read(&mut self, paths: &BTreeSet<String>, session: &PacedSession) -> Result<(), StoreError> {
        let missing = paths.difference(&self.seen).cloned().collect();
        let mut take = |path: String, node| {
            if !matches!(node, Err(StoreError::Missing)) {
                self.seen.insert(path);
            }
        };
        session.read_each(missing, MAX_NODE_BYTES, &mut take).await?;
        self.awaited.retain(|path, _| paths.contains(path) && !self.seen.contains(path));
        Ok(())
    }
}
