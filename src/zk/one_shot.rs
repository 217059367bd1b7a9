//! The store's lasting watches, on a server that has only watches that fire once.
//!
//! A subscription sends no request. Instead, each read of a subscribed path sets the server's watch on it, and a
//! subscriber reads a path again whenever it hears of it. So a node is fetched no more often than elsewhere.
//!
//! The event for a directory names no child. The directory is therefore listed again, and each child without a watch
//! is announced as new.
//!
//! No watch is ever removed, since ZooKeeper 3.4 closes the connection over that request, and the crate sends it when a
//! watcher is dropped. So each request that sets a watch runs in a task that lasts until the watch fires.

mod subscriptions;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::info;
use zookeeper_client::{Client, Error, EventType, OneshotWatcher};

use self::subscriptions::Subscriptions;
use super::abilities::Abilities;
use super::requests::{Requests, spelled, znode};
use crate::locked;
use crate::store::{Changes, StoreError, WatchKind, Znode, parent};

/// Only the end of a connection clears the server of watches that nobody wants, so it is ended after this many.
const MAX_ABANDONED: usize = 100_000;
/// The listings that events cause are outside the read budget, so they have a bound of their own.
const LISTINGS_AT_ONCE: usize = 8;
/// Whoever reads a directory usually lists it next, which sets its watch. It is listed here if they have not by then.
const READER_LISTS_WITHIN: Duration = Duration::from_secs(1);
const THROTTLED_PAUSE: Duration = Duration::from_millis(200);

/// The reads and watches of one connection. Paths start at ZooKeeper's own root, which is the empty path.
///
/// It relies on the runtime's one thread to run tasks in the order in which the server's messages wake them.
pub struct OneShotWatches {
    requests: Requests,
    abilities: Abilities,
    state: Mutex<State>,
    listings: Semaphore,
}

#[derive(Default)]
struct State {
    subscriptions: Subscriptions,
    /// The paths whose creation, change or deletion the server will report.
    watched_nodes: BTreeSet<String>,
    /// The paths whose next new or deleted child the server will report, or which are being listed again.
    watched_directories: BTreeSet<String>,
    /// The directories that are being listed again. Each token is cancelled once the new children are announced.
    relisting: HashMap<String, CancellationToken>,
    /// The watches that have lost their subscriber on this connection. Some may have fired since.
    abandoned: usize,
}

/// A subscription lasts until this is dropped.
pub struct Subscription {
    watches: Arc<OneShotWatches>,
    path: String,
    id: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = locked(&self.watches.state);
        state.subscriptions.remove(&self.path, self.id);
        if state.subscriptions.cover(&self.path) {
            return;
        }
        // The character after the slash is the zero.
        let descendants = format!("{}/", self.path)..format!("{}0", self.path);
        let abandoned = 1 + state.watched_nodes.range(descendants).count();
        drop(state);
        self.watches.abandon(abandoned);
    }
}

/// Subscribing and reading.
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
        let listing = if self.lacks_directory_watch(path) {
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
        let (data, stat) = if self.lacks_node_watch(path) {
            let request = async |client: Arc<Client>, path: String| {
                let (data, stat, watcher) = client.get_and_watch_data(spelled(&path)).await?;
                Ok(((data, stat), watcher))
            };
            self.watch_node(path, request).await?
        } else {
            self.requests.send("read", path, async |client| client.get_data(spelled(path)).await).await?
        };
        Ok(znode(data, stat))
    }

    async fn measure(self: &Arc<Self>, path: &str) -> Result<Znode, StoreError> {
        if !self.lacks_node_watch(path) {
            let stat = self.requests.send("read", path, async |client| client.check_stat(spelled(path)).await).await?;
            return Ok(znode(Vec::new(), stat.ok_or(StoreError::Missing)?));
        }
        let node = self.measure_and_watch(path).await;
        if node == Err(StoreError::Missing) {
            // The server watches for its creation, which will probably never come.
            self.abandon(1);
        }
        node
    }

    async fn measure_and_watch(self: &Arc<Self>, path: &str) -> Result<Znode, StoreError> {
        let request = async |client: Arc<Client>, path: String| client.check_and_watch_stat(spelled(&path)).await;
        let stat = self.watch_node(path, request).await?;
        Ok(znode(Vec::new(), stat.ok_or(StoreError::Missing)?))
    }

    /// On ZooKeeper 3.4, an instance's node is missing for a moment while a restarted agent takes it over.
    fn may_be_replaced_in_two_steps(&self, path: &str) -> bool {
        !self.abilities.atomic_replacement && locked(&self.state).subscriptions.cover(parent(path))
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
            Ok(node) => self.follow_directory(path, node.has_children).await,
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
            state.subscriptions.start_at(path) && !state.watched_nodes.contains(path)
        };
        if !needs_own_watch {
            return Ok(());
        }
        match self.measure_and_watch(path).await {
            Ok(_) | Err(StoreError::Refused(_)) => locked(&self.state).subscriptions.announce_node(path),
            Err(StoreError::Missing) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn follow_directory(self: &Arc<Self>, path: &str, has_children: bool) -> Result<(), StoreError> {
        if !self.is_covered(path) || !self.lacks_directory_watch(path) {
            return Ok(());
        }
        if has_children {
            tokio::spawn(self.clone().list_unless_the_reader_does(path.into()));
            return Ok(());
        }
        self.find_children(path).await
    }

    async fn list_unless_the_reader_does(self: Arc<Self>, path: String) {
        sleep(READER_LISTS_WITHIN).await;
        let _turn = self.listings.acquire().await;
        while self.lacks_directory_watch(&path) && self.find_children(&path).await == Err(StoreError::Throttled) {
            sleep(THROTTLED_PAUSE).await;
        }
    }

    async fn find_children(self: &Arc<Self>, path: &str) -> Result<(), StoreError> {
        match self.list_and_watch(path).await {
            Ok(names) => locked(&self.state).announce_new_children(path, &names),
            // The node's own watch reports its deletion, and no server sends events for a node that we may not read.
            Err(StoreError::Missing | StoreError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// The server's watches.
impl OneShotWatches {
    fn is_covered(&self, path: &str) -> bool {
        locked(&self.state).subscriptions.cover(path)
    }

    fn lacks_node_watch(&self, path: &str) -> bool {
        let state = locked(&self.state);
        state.subscriptions.cover(path) && !state.watched_nodes.contains(path)
    }

    fn lacks_directory_watch(&self, path: &str) -> bool {
        let state = locked(&self.state);
        let is_wanted = state.subscriptions.start_at(path) || state.subscriptions.cover(path);
        is_wanted && !state.watched_directories.contains(path)
    }

    fn abandon(&self, watches: usize) {
        let mut state = locked(&self.state);
        state.abandoned += watches;
        if state.abandoned > MAX_ABANDONED && !self.requests.have_ended() {
            info!("reconnecting, so that ZooKeeper drops the watches that are no longer needed");
            self.requests.call_off();
        }
    }

    /// Sends a request that watches the node, and announces the node when that watch fires.
    async fn watch_node<T, F>(
        self: &Arc<Self>,
        path: &str,
        request: impl FnOnce(Arc<Client>, String) -> F + Send + 'static,
    ) -> Result<T, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<(T, OneshotWatcher), Error>> + Send,
    {
        let (reply, replied) = oneshot::channel();
        let watches = self.clone();
        let path = path.to_owned();
        tokio::spawn(async move {
            let outcome = Box::pin(watches.requests.send("read", &path, |client| request(client, path.clone()))).await;
            let Some(watcher) = hand_over(outcome, reply) else { return };
            locked(&watches.state).watched_nodes.insert(path.clone());
            if watches.fired(watcher).await {
                let mut state = locked(&watches.state);
                state.watched_nodes.remove(&path);
                state.subscriptions.announce_node(&path);
            }
        });
        replied.await.unwrap_or(Err(StoreError::Disconnected))
    }

    /// Lists the directory, and goes on watching it for as long as it is part of a watched tree.
    async fn list_and_watch(self: &Arc<Self>, path: &str) -> Result<Vec<String>, StoreError> {
        let (reply, replied) = oneshot::channel();
        let watches = self.clone();
        let path = path.to_owned();
        tokio::spawn(async move {
            let outcome = watches.request_listing(&path).await;
            let Some(watcher) = hand_over(outcome, reply) else { return };
            let is_first = locked(&watches.state).watched_directories.insert(path.clone());
            if is_first {
                watches.keep_watching(&path, watcher).await;
            } else {
                // Two readers listed it at once. The other's task does the work, and this watcher only has to last.
                watches.fired(watcher).await;
            }
        });
        replied.await.unwrap_or(Err(StoreError::Disconnected))
    }

    async fn keep_watching(&self, path: &str, mut watcher: OneshotWatcher) {
        while self.fired(watcher).await && self.is_covered(path) {
            let announced = CancellationToken::new();
            locked(&self.state).relisting.insert(path.into(), announced.clone());
            let listing = self.list_again(path).await;
            let mut state = locked(&self.state);
            state.relisting.remove(path);
            announced.cancel();
            let Ok((names, next_watcher)) = listing else { break };
            state.announce_new_children(path, &names);
            state.subscriptions.announce_children(path);
            watcher = next_watcher;
        }
        let mut state = locked(&self.state);
        state.watched_directories.remove(path);
        state.subscriptions.announce_children(path);
    }

    async fn list_again(&self, path: &str) -> Result<(Vec<String>, OneshotWatcher), StoreError> {
        let _turn = self.listings.acquire().await;
        loop {
            match self.request_listing(path).await {
                Err(StoreError::Throttled) => sleep(THROTTLED_PAUSE).await,
                listing => return listing,
            }
        }
    }

    async fn request_listing(&self, path: &str) -> Result<(Vec<String>, OneshotWatcher), StoreError> {
        self.requests.send("list", path, async |client| client.list_and_watch_children(spelled(path)).await).await
    }

    /// Waits for the watch's event, and gives `false` if the connection ends first.
    async fn fired(&self, watcher: OneshotWatcher) -> bool {
        let event = self.requests.while_connected(watcher.changed()).await;
        event.is_some_and(|event| event.event_type != EventType::Session)
    }
}

impl State {
    /// A child that has a watch has been read, and that watch reports whatever has become of it.
    fn announce_new_children(&self, directory: &str, names: &[String]) {
        let mut child = format!("{directory}/");
        for name in names {
            child.truncate(directory.len() + 1);
            child.push_str(name);
            if !self.watched_nodes.contains(&child) {
                self.subscriptions.announce_node(&child);
            }
        }
    }
}

/// Gives the reply to whoever asked, if they still wait, and keeps the watcher.
fn hand_over<T>(
    outcome: Result<(T, OneshotWatcher), StoreError>,
    reply: oneshot::Sender<Result<T, StoreError>>,
) -> Option<OneshotWatcher> {
    let (result, watcher) = match outcome {
        Ok((value, watcher)) => (Ok(value), Some(watcher)),
        Err(error) => (Err(error), None),
    };
    _ = reply.send(result);
    watcher
}
