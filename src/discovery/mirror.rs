//! Tasks that watch a part of ZooKeeper for the length of one connection, and send what they read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

use super::service::{NodeKey, Reading};
use crate::backoff::Backoff;
use crate::catalog::list::Listed;
use crate::layout::{Layout, MAX_NODE_BYTES};
use crate::store::{Changes, Scope, Session, StoreError, Znode, below};

const MAX_NAMES: usize = 100_000;
const MAX_NODES: usize = 500_000;
const MAX_DEPTH: usize = 8;
/// Nodes are decoded in steps of this many, so that their raw data is never all in memory.
const NODES_PER_STEP: usize = 500;
/// Constant churn must not keep a list from being published.
const MAX_REPLACEMENT_ROUNDS: usize = 8;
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
    pub updates: mpsc::Sender<Update>,
}

/// ZooKeeper sends no event about a node that we may not read, so these are polled.
#[derive(Default)]
struct Unreadable {
    paths: BTreeSet<String>,
    due: Option<Instant>,
}

impl Unreadable {
    fn note(&mut self, readings: &[(NodeKey, Reading)]) {
        for ((_, path), _) in readings.iter().filter(|(_, reading)| matches!(reading, Reading::Unreadable(_))) {
            self.paths.insert(path.to_string());
            self.due.get_or_insert_with(|| Instant::now() + LONGEST_RETRY);
        }
    }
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

    async fn follow_names(&self, registry: usize) -> Result<std::convert::Infallible, StoreError> {
        let (layout, changes) = (&self.layouts[registry], Arc::new(Changes::default()));
        let index = layout.index();
        let _watch = self.session.watch(&index, Scope::Children, changes.clone()).await?;
        loop {
            let next_listing = Instant::now() + LISTING_SPACING;
            let children = self.session.list(&index).await?;
            if children.len() > MAX_NAMES {
                return Err(StoreError::Refused(format!("{index} has more than the limit of {MAX_NAMES} services")));
            }
            let names = children.iter().filter_map(|child| layout.service_name(child)).map(Arc::from).collect();
            _ = self.updates.send(Update::Names(registry, Ok(names))).await;
            sleep_until(next_listing).await;
            changes.take().await;
        }
    }

    async fn follow_service(&self, name: &Arc<str>) -> Result<std::convert::Infallible, StoreError> {
        let trees = self.trees(name);
        let changes = Arc::new(Changes::default());
        let permit = self.loads.acquire().await;
        // Watching comes before reading, so no change falls between the two.
        let _watches =
            try_join_all(trees.iter().map(|(_, root)| self.session.watch(root, Scope::Tree, changes.clone()))).await?;
        let mut loaded = Box::pin(self.load(name, &trees)).await?;
        self.read_replacements(name, &trees, &changes, &mut loaded).await?;
        let mut unreadable = Unreadable::default();
        unreadable.note(&loaded);
        _ = self.updates.send(Update::Loaded(name.clone(), Ok(loaded))).await;
        drop(permit);
        loop {
            // Even a deletion only means "read again": a takeover deletes and creates in one transaction.
            let paths = tokio::select! {
                paths = changes.take() => paths,
                () = crate::sleep_until(unreadable.due) => std::mem::take(&mut unreadable).paths,
            };
            let mut changed = Vec::new();
            self.read_again(name, &trees, &paths, &mut changed).await?;
            self.read_replacements(name, &trees, &changes, &mut changed).await?;
            unreadable.note(&changed);
            if !changed.is_empty() {
                _ = self.updates.send(Update::Changed(name.clone(), changed)).await;
            }
        }
    }

    async fn read_again(
        &self,
        name: &str,
        trees: &[(usize, String)],
        paths: &BTreeSet<String>,
        readings: &mut Vec<(NodeKey, Reading)>,
    ) -> Result<(), StoreError> {
        for (registry, root) in trees {
            let inside = paths.iter().filter(|path| *path == root || below(path, root).is_some());
            self.read(name, *registry, inside.cloned().collect(), readings).await?;
        }
        Ok(())
    }

    /// A node that is gone may have been replaced under another name. The event for that name comes before the
    /// reply that misses the old one, so reading on keeps the instance from dropping out in between.
    async fn read_replacements(
        &self,
        name: &str,
        trees: &[(usize, String)],
        changes: &Changes,
        readings: &mut Vec<(NodeKey, Reading)>,
    ) -> Result<(), StoreError> {
        let mut checked = 0;
        for _ in 0..MAX_REPLACEMENT_ROUNDS {
            if !readings[checked..].iter().any(|(_, reading)| matches!(reading, Reading::Nothing)) {
                break;
            }
            checked = readings.len();
            self.read_again(name, trees, &changes.take_now(), readings).await?;
        }
        Ok(())
    }

    /// Never another registry's index: before ZooKeeper 3.9, two kinds of watch on one path end each other.
    fn trees(&self, name: &str) -> Vec<(usize, String)> {
        let all = self
            .layouts
            .iter()
            .enumerate()
            .flat_map(|(registry, layout)| layout.trees(name).into_iter().map(move |root| (registry, root)));
        all.filter(|(_, root)| self.layouts.iter().all(|layout| layout.index() != *root)).collect()
    }

    async fn load(&self, name: &str, trees: &[(usize, String)]) -> Result<Vec<(NodeKey, Reading)>, StoreError> {
        let mut readings = Vec::new();
        for (registry, root) in trees {
            let mut level = vec![root.clone()];
            for _ in 0..MAX_DEPTH {
                for directory in self.read(name, *registry, std::mem::take(&mut level), &mut readings).await? {
                    level.extend(
                        self.session.list(&directory).await?.iter().map(|child| format!("{directory}/{child}")),
                    );
                    if readings.len() + level.len() > MAX_NODES {
                        return Err(StoreError::Refused(format!(
                            "{root} has more than the limit of {MAX_NODES} nodes"
                        )));
                    }
                }
            }
        }
        Ok(readings)
    }

    /// Adds a reading for each path that the layout follows, and returns those that have children.
    async fn read(
        &self,
        name: &str,
        registry: usize,
        mut paths: Vec<String>,
        readings: &mut Vec<(NodeKey, Reading)>,
    ) -> Result<Vec<String>, StoreError> {
        let (layout, mut directories) = (&*self.layouts[registry], Vec::new());
        paths.retain(|path| layout.follows(name, path));
        for step in paths.chunks(NODES_PER_STEP) {
            for (path, node) in step.iter().zip(self.session.read(step).await?) {
                let reading = match node {
                    Ok(node) => {
                        directories.extend(node.has_children.then(|| path.clone()));
                        decode(layout, name, path, &node)
                    }
                    Err(StoreError::Missing) => Reading::Nothing,
                    // Showing an unreadable service as empty would be a wrong answer.
                    Err(error) if layout.trees(name).contains(path) => return Err(error),
                    Err(error) => Reading::Unreadable(error.to_string()),
                };
                readings.push(((registry, path.as_str().into()), reading));
            }
        }
        Ok(directories)
    }
}

fn decode(layout: &dyn Layout, name: &str, path: &str, node: &Znode) -> Reading {
    if node.data.len() > MAX_NODE_BYTES {
        return Reading::Skipped(format!("its data is over the limit of {} KiB", MAX_NODE_BYTES >> 10));
    }
    match layout.decode(name, path, node) {
        Ok(Some(record)) => Reading::Instance(Listed::new(record)),
        Ok(None) => Reading::Nothing,
        Err(why) => Reading::Skipped(why),
    }
}
