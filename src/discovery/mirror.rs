//! Tasks that watch a part of ZooKeeper for the length of one connection, and send what they read.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::nodes::NodeKey;
use super::service::Reading;
use super::walk::{Annexes, Walk};
use crate::backoff::Backoff;
use crate::layout::Layout;
use crate::store::{Changes, Scope, Session, StoreError};

const MAX_NAMES: usize = 100_000;
const SPARE_TREES: usize = 64;
/// A changed ACL sends no event, so a refused read is tried again.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Each change to an index costs a listing of it, so a burst is folded into few.
const LISTING_SPACING: Duration = Duration::from_millis(50);

pub enum Update {
    /// The names in one registry, by its position.
    Names(usize, Result<BTreeSet<Arc<str>>, Arc<str>>),
    Loaded(Arc<str>, Result<Vec<(NodeKey, Reading)>, Arc<str>>),
    Changed(Arc<str>, Vec<(NodeKey, Reading)>),
}

#[derive(Clone)]
pub struct Mirror {
    pub session: Arc<dyn Session>,
    pub layouts: Arc<[Arc<dyn Layout>]>,
    /// Bounds the loads under way, and with them the client's request queue.
    pub loads: Arc<Semaphore>,
    pub annexes: watch::Sender<Annexes>,
    pub updates: mpsc::Sender<Update>,
}

impl Mirror {
    pub async fn names(self, registry: usize) {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.follow_names(registry).await;
            self.pause(error, &mut backoff, |why| Update::Names(registry, Err(why))).await;
        }
    }

    pub async fn service(self, name: Arc<str>) {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.follow_service(&name).await;
            self.pause(error, &mut backoff, |why| Update::Loaded(name.clone(), Err(why))).await;
        }
    }

    async fn pause(&self, error: StoreError, backoff: &mut Backoff, refusal: impl FnOnce(Arc<str>) -> Update) {
        if let StoreError::Refused(why) = error {
            _ = self.updates.send(refusal(why.into())).await;
        }
        sleep(backoff.next(LONGEST_RETRY)).await;
    }

    async fn follow_names(&self, registry: usize) -> Result<Infallible, StoreError> {
        let (layout, changes) = (&self.layouts[registry], Arc::new(Changes::default()));
        let indexes = layout.indexes();
        let _watches =
            try_join_all(indexes.iter().map(|index| self.session.watch(index, Scope::Children, changes.clone())))
                .await?;
        let (mut listings, mut changed) = (BTreeMap::new(), BTreeSet::new());
        loop {
            let next_listing = Instant::now() + LISTING_SPACING;
            // The event for ZooKeeper's own root has another spelling than ours.
            let is_known = changed.iter().all(|path| indexes.contains(path));
            for index in &indexes {
                if changed.contains(index) || !is_known || !listings.contains_key(index) {
                    listings.insert(index, self.list_names(registry, index).await?);
                }
            }
            let names = listings.values().flatten().cloned().collect();
            _ = self.updates.send(Update::Names(registry, Ok(names))).await;
            sleep_until(next_listing).await;
            changed = changes.take().await;
        }
    }

    async fn list_names(&self, registry: usize, index: &str) -> Result<Vec<Arc<str>>, StoreError> {
        let children = self.session.list(index).await?;
        if children.len() > MAX_NAMES {
            return Err(StoreError::Refused(format!("{index} has more than the limit of {MAX_NAMES} services")));
        }
        let layout = &self.layouts[registry];
        let annex = |child: &String| {
            let name = layout.service_name(index, child.clone()).filter(|name| name != child)?;
            Some((registry, layout.annex(&name)?))
        };
        let found: Annexes = children.iter().filter_map(annex).collect();
        self.annexes.send_if_modified(|annexes| {
            let has_news = !found.is_subset(annexes);
            annexes.retain(|(owner, _)| *owner != registry);
            annexes.extend(found);
            has_news
        });
        Ok(children.into_iter().filter_map(|child| layout.service_name(index, child)).map(Arc::from).collect())
    }

    async fn follow_service(&self, name: &Arc<str>) -> Result<Infallible, StoreError> {
        let mut annexes = self.annexes.subscribe();
        loop {
            let mut walk = Walk::new(name, &*self.session, &self.layouts);
            let permit = self.loads.acquire().await;
            walk.adopt(&annexes.borrow_and_update());
            let loaded = Box::pin(walk.catch_up(BTreeSet::new())).await?;
            _ = self.updates.send(Update::Loaded(name.clone(), Ok(loaded))).await;
            drop(permit);
            // Each of a Dubbo application's releases adds a tree, and only starting over drops the old ones.
            let (most_trees, mut retry) = (walk.trees() * 2 + SPARE_TREES, None);
            while walk.trees() <= most_trees {
                retry = retry.or((!walk.unreadable.is_empty()).then(|| Instant::now() + LONGEST_RETRY));
                let paths = tokio::select! {
                    paths = walk.changes.take() => paths,
                    Ok(()) = annexes.changed() => {
                        walk.adopt(&annexes.borrow_and_update());
                        BTreeSet::new()
                    }
                    () = crate::sleep_until(retry) => {
                        retry = None;
                        std::mem::take(&mut walk.unreadable)
                    }
                };
                let changed = Box::pin(walk.catch_up(paths)).await?;
                if !changed.is_empty() {
                    _ = self.updates.send(Update::Changed(name.clone(), changed)).await;
                }
            }
        }
    }
}
