//! The tasks that set the server's watches and wait for them.
//!
//! No watch is ever removed, since ZooKeeper 3.4 closes the connection over that request, and the crate sends it when a
//! path's last watcher is dropped. So each request that sets a watch runs in a task that lasts until the watch fires, or
//! until a newer one is set on the same path.
//!
//! Only the server's messages wake these tasks, so the runtime's one thread runs them in the order of those messages.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::info;
use zookeeper_client::{Client, EventType, OneshotWatcher, Stat};

use super::{OneShotWatches, State};
use crate::locked;
use crate::store::{StoreError, Znode, spelled};
use crate::zk::requests::znode;

pub const THROTTLED_PAUSE: Duration = Duration::from_millis(200);

/// The two requests that set a watch on a node.
#[derive(Clone, Copy)]
pub enum Reading {
    /// It sets none on a missing node.
    Data,
    Stat,
}

/// A watch that the server holds.
struct ServerWatch {
    watcher: OneshotWatcher,
    superseded: CancellationToken,
}

/// A directory as the server listed it.
struct Listing {
    names: Vec<String>,
    stat: Stat,
    watcher: OneshotWatcher,
}

impl OneShotWatches {
    /// Reads the node, and announces it when it next changes.
    pub(super) async fn read_and_watch(self: &Arc<Self>, path: &str, reading: Reading) -> Result<Znode, StoreError> {
        let (reply, replied) = oneshot::channel();
        tokio::spawn(self.clone().watch_node(path.to_owned(), reading, reply));
        replied.await.unwrap_or(Err(StoreError::Disconnected))
    }

    /// Lists the directory, and goes on watching it for as long as it is part of a watched tree.
    pub(super) async fn list_and_watch(self: &Arc<Self>, path: &str) -> Result<Vec<String>, StoreError> {
        let (reply, replied) = oneshot::channel();
        tokio::spawn(self.clone().watch_directory(path.to_owned(), reply));
        replied.await.unwrap_or(Err(StoreError::Disconnected))
    }

    async fn watch_node(
        self: Arc<Self>,
        path: String,
        reading: Reading,
        reply: oneshot::Sender<Result<Znode, StoreError>>,
    ) {
        let (node, watcher) = match Box::pin(self.request_node(&path, reading)).await {
            Ok((node, watcher)) => (node.ok_or(StoreError::Missing), Some(watcher)),
            Err(error) => (Err(error), None),
        };
        if node == Err(StoreError::Missing) {
            locked(&self.state).armed.note_gone(&path);
        }
        let exists = node.is_ok();
        _ = reply.send(node);
        let Some(watcher) = watcher else { return };
        let superseded = locked(&self.state).armed.note_node(&path, exists);
        self.reconnect_if_cluttered();

        let Some(event) = self.event_of(ServerWatch { watcher, superseded }).await else { return };
        let mut state = locked(&self.state);
        state.armed.forget_node(&path);
        if event == EventType::NodeDeleted {
            state.armed.note_gone(&path);
        }
        state.subscriptions.announce_node(&path);
    }

    async fn request_node(&self, path: &str, reading: Reading) -> Result<(Option<Znode>, OneshotWatcher), StoreError> {
        let request = async |client: Arc<Client>| match reading {
            Reading::Data => {
                let (data, stat, watcher) = client.get_and_watch_data(spelled(path)).await?;
                Ok((Some(znode(data, stat)), watcher))
            }
            Reading::Stat => {
                let (stat, watcher) = client.check_and_watch_stat(spelled(path)).await?;
                Ok((stat.map(|stat| znode(Vec::new(), stat)), watcher))
            }
        };
        self.requests.send("read", path, request).await
    }

    /// Only the end of a connection clears the server of watches that nobody wants.
    fn reconnect_if_cluttered(&self) {
        let State { armed, subscriptions, .. } = &mut *locked(&self.state);
        if armed.is_cluttered(subscriptions) {
            info!("reconnecting, so that ZooKeeper drops the watches that are no longer needed");
            self.requests.call_off();
        }
    }

    async fn watch_directory(self: Arc<Self>, path: String, reply: oneshot::Sender<Result<Vec<String>, StoreError>>) {
        let listing = match self.request_listing(&path).await {
            Ok(listing) => listing,
            Err(error) => {
                _ = reply.send(Err(error));
                return;
            }
        };
        _ = reply.send(Ok(listing.names.clone()));
        let mut watch = {
            let mut state = locked(&self.state);
            let was_watched = state.armed.listed_at(&path).is_some();
            let (watch, changed) = state.note_listing(&path, listing);
            // The first listing is no news, since whoever asked for it reads the children.
            if was_watched {
                state.subscriptions.announce_each(&path, &changed);
            }
            watch
        };
        while self.event_of(watch).await.is_some() {
            let Some(next_watch) = self.follow_change(&path).await else { return };
            watch = next_watch;
        }
    }

    /// Finds out which children an event was about. Gives the directory's new watch, if this task is to keep one.
    async fn follow_change(&self, path: &str) -> Option<ServerWatch> {
        let announced = CancellationToken::new();
        {
            let mut state = locked(&self.state);
            state.subscriptions.announce_children(path);
            if state.relisting.contains_key(path) {
                // The reply to that listing comes after this event, so it shows the change.
                return None;
            }
            if !state.subscriptions.cover(path) {
                state.armed.forget_directory(path);
                return None;
            }
            state.relisting.insert(path.into(), announced.clone());
        }
        let listing = self.list_again(path).await;
        let mut state = locked(&self.state);
        state.relisting.remove(path);
        announced.cancel();
        match listing {
            Ok(listing) => {
                let (watch, changed) = state.note_listing(path, listing);
                state.subscriptions.announce_each(path, &changed);
                Some(watch)
            }
            Err(error) => {
                state.armed.forget_directory(path);
                // A deletion is reported by the node's own watch. A reader that meets the refusal keeps trying.
                if matches!(error, StoreError::Refused(_)) {
                    state.subscriptions.announce_node(path);
                }
                None
            }
        }
    }

    async fn list_again(&self, path: &str) -> Result<Listing, StoreError> {
        loop {
            let turn = self.listings.acquire().await;
            match self.request_listing(path).await {
                Err(StoreError::Throttled) => drop(turn),
                listing => return listing,
            }
            // The readers have to find out that they are behind, or they would call their lists fresh.
            locked(&self.state).subscriptions.announce_node(path);
            sleep(THROTTLED_PAUSE).await;
        }
    }

    async fn request_listing(&self, path: &str) -> Result<Listing, StoreError> {
        let request = async |client: Arc<Client>| client.get_and_watch_children(spelled(path)).await;
        let (names, stat, watcher) = self.requests.send("list", path, request).await?;
        Ok(Listing { names, stat, watcher })
    }

    /// Gives `None` if the connection ends first, or a newer watch takes this one's place.
    async fn event_of(&self, watch: ServerWatch) -> Option<EventType> {
        tokio::select! {
            biased;
            event = self.requests.while_connected(watch.watcher.changed()) => {
                event.map(|event| event.event_type).filter(|kind| *kind != EventType::Session)
            }
            () = watch.superseded.cancelled() => None,
        }
    }
}

impl State {
    /// Gives the names that have come or gone, if the directory is part of a watched tree.
    fn note_listing(&mut self, path: &str, listing: Listing) -> (ServerWatch, Vec<String>) {
        let mut names = HashSet::default();
        if self.subscriptions.cover(path) {
            names.extend(listing.names);
        }
        let version = znode(Vec::new(), listing.stat).stamp.into();
        let (superseded, changed) = self.armed.note_listing(path, names, version);
        (ServerWatch { watcher: listing.watcher, superseded }, changed)
    }
}
