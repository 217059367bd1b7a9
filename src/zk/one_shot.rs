//! The store's lasting watches, on a server that has only watches that fire once.
//!
//! A subscription sends no request. Instead, each read of a subscribed path sets the server's watch on it, and a
//! subscriber reads a path again whenever it hears of it. So a node is fetched no more often than elsewhere.
//!
//! The event for a directory names no child. The directory is therefore listed again, and each name that has come or
//! gone is announced.
//!
//! A read sets the watch even if there should be one already. A server that hides an event because of an ACL uses the
//! watch up all the same.

mod armed;
mod subscriptions;
mod watching;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::armed::{Armed, Membership};
use self::subscriptions::Subscriptions;
use self::watching::{Reading, THROTTLED_PAUSE};
use super::abilities::Abilities;
use super::requests::{Requests, znode};
use crate::locked;
use crate::store::{Changes, StoreError, WatchKind, Znode, parent, spelled};

/// The listings that events cause are outside the read budget, so they have a bound of their own.
const LISTINGS_AT_ONCE: usize = 8;
/// Whoever reads a directory usually lists it next, which sets its watch. It is listed here if they have not by then.
const READER_LISTS_WITHIN: Duration = Duration::from_secs(1);

/// The reads and watches of one connection. Paths start at ZooKeeper's own root, which is the empty path.
pub struct OneShotWatches {
    requests: Requests,
    abilities: Abilities,
    state: Mutex<State>,
    listings: Semaphore,
}

#[derive(Default)]
struct State {
    subscriptions: Subscriptions,
    armed: Armed,
    /// The directories that are being listed again. Each token is cancelled once the new children are announced.
    relisting: HashMap<String, CancellationToken>,
}

/// A subscription lasts until this is dropped.
pub struct Subscription {
    watches: Arc<OneShotWatches>,
    path: String,
    id: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        locked(&self.watches.state).subscriptions.remove(&self.path, self.id);
    }
}

impl OneShotWatches {
    pub fn new(requests: Requests, abilities: Abilities) -> Arc<Self> {
        Arc::new(Self { requests, abilities, state: Mutex::default(), listings: Semaphore::new(LISTINGS_AT_ONCE) })
    }

    /// `path` is below `chroot`, and so are the paths that `changes` hears of.
    pub fn subscribe(
        self: &Arc<Self>,
        chroot: &str,
        path: &str,
        kind: WatchKind,
        changes: Arc<Changes>,
    ) -> Result<Subscription, StoreError> {
        if self.requests.have_ended() {
            return Err(StoreError::Disconnected);
        }
        let path = format!("{chroot}{path}");
        let id = locked(&self.state).subscriptions.add(path.clone(), chroot.len(), kind, changes);
        Ok(Subscription { watches: self.clone(), path, id })
    }

    /// Sends one request for each path, all at once.
    pub async fn read(self: &Arc<Self>, paths: Vec<String>) -> Result<Vec<Result<Znode, StoreError>>, StoreError> {
        let mut nodes = join_all(paths.iter().map(|path| self.fetch(path))).await;
        let mut missing = Vec::new();
        for (path, node) in paths.iter().zip(&mut nodes) {
            if *node == Err(StoreError::Missing) && self.may_be_replaced_in_two_steps(path) {
                missing.push((path, node));
            }
        }
        if !missing.is_empty() {
            self.await_pending_writes().await?;
            join_all(missing.into_iter().map(async |(path, node)| *node = self.fetch(path).await)).await;
        }
        try_join_all(paths.iter().zip(&nodes).map(|(path, node)| self.follow_up(path, node))).await?;
        Ok(nodes)
    }

    pub async fn stat(self: &Arc<Self>, path: &str) -> Result<Znode, StoreError> {
        let mut node = self.measure(path).await;
        if node == Err(StoreError::Missing) && self.may_be_replaced_in_two_steps(path) {
            self.await_pending_writes().await?;
            node = self.measure(path).await;
        }
        self.follow_up(path, &node).await?;
        node
    }

    /// A missing directory has no children.
    pub async fn list(self: &Arc<Self>, path: &str) -> Result<Vec<String>, StoreError> {
        let is_subscribed = self.is_covered(path) || locked(&self.state).subscriptions.start_at(path);
        let listing = if is_subscribed {
            self.list_and_watch(path).await
        } else {
            self.requests.send("list", path, async |client| client.list_children(spelled(path)).await).await
        };
        if listing != Err(StoreError::Missing) {
            return listing;
        }
        self.follow_missing(path).await?;
        Ok(Vec::new())
    }

    async fn fetch(self: &Arc<Self>, path: &str) -> Result<Znode, StoreError> {
        if self.is_covered(path) {
            return self.read_and_watch(path, Reading::Data).await;
        }
        let (data, stat) =
            self.requests.send("read", path, async |client| client.get_data(spelled(path)).await).await?;
        Ok(znode(data, stat))
    }

    async fn measure(self: &Arc<Self>, path: &str) -> Result<Znode, StoreError> {
        if self.is_covered(path) {
            return self.read_and_watch(path, Reading::Stat).await;
        }
        let stat = self.requests.send("read", path, async |client| client.check_stat(spelled(path)).await).await?;
        Ok(znode(Vec::new(), stat.ok_or(StoreError::Missing)?))
    }

    fn is_covered(&self, path: &str) -> bool {
        locked(&self.state).subscriptions.cover(path)
    }

    /// On ZooKeeper 3.4, an instance's node is missing for a moment while a restarted agent takes it over.
    fn may_be_replaced_in_two_steps(&self, path: &str) -> bool {
        !self.abilities.atomic_replacement && self.is_covered(parent(path))
    }

    /// Returns once this server has applied all that the leader has been asked to write.
    async fn await_pending_writes(&self) -> Result<(), StoreError> {
        self.requests.send("read", "/", async |client| client.sync("/").await).await
    }

    /// Sets the watches that reading the node has not. It fails if the whole request has to.
    async fn follow_up(self: &Arc<Self>, path: &str, node: &Result<Znode, StoreError>) -> Result<(), StoreError> {
        match node {
            // An ephemeral node can have no children.
            Ok(node) if node.owner != 0 => Ok(()),
            Ok(node) => self.follow_directory(path, node).await,
            Err(StoreError::Missing) => self.follow_missing(path).await,
            Err(error @ (StoreError::Disconnected | StoreError::Throttled)) => Err(error.clone()),
            Err(StoreError::Refused(_) | StoreError::Raced) => Ok(()),
        }
    }

    async fn follow_missing(self: &Arc<Self>, path: &str) -> Result<(), StoreError> {
        // If another node has replaced this one, the reader must hear of that before it learns of the loss.
        let relisting = locked(&self.state).relisting.get(parent(path)).cloned();
        if let Some(relisting) = relisting {
            relisting.cancelled().await;
        }
        // The watch on its directory finds any other node that comes.
        let needs_own_watch = {
            let state = locked(&self.state);
            state.subscriptions.start_at(path) && !state.armed.awaits_creation(path)
        };
        if !needs_own_watch {
            return Ok(());
        }
        match self.read_and_watch(path, Reading::Stat).await {
            Ok(_) | Err(StoreError::Refused(_)) => locked(&self.state).subscriptions.announce_node(path),
            Err(StoreError::Missing) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Sees to it that the subscribers hear of each child that comes after this reading of the directory.
    async fn follow_directory(self: &Arc<Self>, path: &str, node: &Znode) -> Result<(), StoreError> {
        let listed_at = self.listed_at(path);
        if !self.is_covered(path) || listed_at == Some(node.stamp.into()) {
            return Ok(());
        }
        if node.has_children {
            tokio::spawn(self.clone().list_unless_the_reader_does(path.into(), listed_at));
            return Ok(());
        }
        self.find_children(path).await
    }

    fn listed_at(&self, path: &str) -> Option<Membership> {
        locked(&self.state).armed.listed_at(path)
    }

    async fn list_unless_the_reader_does(self: Arc<Self>, path: String, listed_at: Option<Membership>) {
        sleep(READER_LISTS_WITHIN).await;
        while self.is_covered(&path) && self.listed_at(&path) == listed_at {
            let turn = self.listings.acquire().await;
            if self.find_children(&path).await != Err(StoreError::Throttled) {
                return;
            }
            drop(turn);
            sleep(THROTTLED_PAUSE).await;
        }
    }

    async fn find_children(self: &Arc<Self>, path: &str) -> Result<(), StoreError> {
        match self.list_and_watch(path).await {
            Ok(names) => locked(&self.state).subscriptions.announce_each(path, &names),
            // The node's own watch reports its deletion, and no server sends events for a node that we may not read.
            Err(StoreError::Missing | StoreError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
