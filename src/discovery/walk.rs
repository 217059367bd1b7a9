//! Reading one service's nodes in every registry: all of them at first, and then those that changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};

use super::nodes::NodeKey;
use super::service::Reading;
use crate::catalog::list::Listed;
use crate::layout::{Decoded, Layout, Reader};
use crate::store::{Changes, Scope, Session, StoreError, Watch, below};

const MAX_NODES: usize = 500_000;
const MAX_TREES: usize = 4096;
const MAX_DEPTH: usize = 12;
/// Nodes are decoded in steps of this many, so that their raw data is never all in memory.
const NODES_PER_STEP: usize = 500;
/// ZooKeeper works on the next steps while we decode one.
const STEPS_AT_ONCE: usize = 3;
/// Constant churn must not keep a list from being published.
const MAX_REPLACEMENT_ROUNDS: usize = 8;

/// The [`Layout::annex`] subtrees that exist, each with its registry's position.
pub type Annexes = BTreeSet<(usize, String)>;

pub struct Walk<'a> {
    name: &'a str,
    session: &'a dyn Session,
    layouts: &'a [Arc<dyn Layout>],
    /// One for each registry, with the roots of the trees that it follows.
    readers: Vec<(Box<dyn Reader>, Vec<String>)>,
    new_annexes: Annexes,
    watches: Vec<Watch>,
    pub changes: Arc<Changes>,
    /// ZooKeeper sends no event about a node that we may not read, so these have to be polled.
    pub unreadable: BTreeSet<String>,
    readings: Vec<(NodeKey, Reading)>,
    missed_a_node: bool,
    /// No path has been read twice yet, so there is nothing for an empty reading to undo.
    is_first_pass: bool,
}

impl<'a> Walk<'a> {
    pub fn new(name: &'a str, session: &'a dyn Session, layouts: &'a [Arc<dyn Layout>]) -> Self {
        Self {
            name,
            session,
            layouts,
            readers: layouts.iter().map(|layout| (layout.reader(name), Vec::new())).collect(),
            new_annexes: Annexes::new(),
            watches: Vec::new(),
            changes: Arc::default(),
            unreadable: BTreeSet::new(),
            readings: Vec::new(),
            missed_a_node: false,
            is_first_pass: true,
        }
    }

    pub fn trees(&self) -> usize {
        self.watches.len()
    }

    /// Notes this service's annexes, for the next [`Self::catch_up`] to read.
    pub fn adopt(&mut self, annexes: &Annexes) {
        let own =
            self.layouts.iter().enumerate().filter_map(|(registry, layout)| Some((registry, layout.annex(self.name)?)));
        self.new_annexes =
            own.filter(|annex| annexes.contains(annex) && !self.readers[annex.0].1.contains(&annex.1)).collect();
    }

    /// Reads these paths again, and any tree that has yet to be read.
    pub async fn catch_up(&mut self, mut paths: BTreeSet<String>) -> Result<Vec<(NodeKey, Reading)>, StoreError> {
        for round in 0.. {
            for registry in 0..self.readers.len() {
                let roots = &self.readers[registry].1;
                let is_followed =
                    |path: &&String| roots.iter().any(|root| *path == root || below(path, root).is_some());
                // Even a deletion only means "read again": a takeover deletes and creates in one transaction.
                self.read(registry, paths.iter().filter(is_followed).cloned().collect()).await?;
                self.load_new_trees(registry).await?;
            }
            self.is_first_pass = false;
            // A node that is gone may have been replaced under another name. The event for that name comes before
            // the reply that misses the old one, so reading on keeps the instance from dropping out in between.
            if !std::mem::take(&mut self.missed_a_node) || round == MAX_REPLACEMENT_ROUNDS {
                break;
            }
            paths = self.changes.take_now();
        }
        for (registry, (reader, _)) in self.readers.iter_mut().enumerate() {
            reader.finish(&mut |key, decoded| self.readings.push(((registry, key), reading(decoded))));
        }
        Ok(std::mem::take(&mut self.readings))
    }

    async fn load_new_trees(&mut self, registry: usize) -> Result<(), StoreError> {
        loop {
            let mut roots = self.readers[registry].0.new_trees();
            roots.extend(self.new_annexes.extract_if(.., |(owner, _)| *owner == registry).map(|(_, root)| root));
            // Never an index: before ZooKeeper 3.9, two kinds of watch on one path end each other.
            roots.retain(|root| self.layouts.iter().all(|layout| !layout.indexes().contains(root)));
            if roots.is_empty() {
                return Ok(());
            }
            self.limit(self.watches.len() + roots.len(), MAX_TREES, "subtrees")?;
            // Watching comes before reading, so no change falls between the two.
            let watches = roots.iter().map(|root| self.session.watch(root, Scope::Tree, self.changes.clone()));
            self.watches.extend(try_join_all(watches).await?);
            self.readers[registry].1.extend(roots.iter().cloned());
            let mut level = roots;
            for _ in 0..MAX_DEPTH {
                for directory in self.read(registry, std::mem::take(&mut level)).await? {
                    let children = self.session.list(&directory).await?;
                    level.extend(children.into_iter().map(|child| [&directory, "/", &child].concat()));
                    self.limit(self.readings.len() + level.len(), MAX_NODES, "nodes")?;
                }
            }
        }
    }

    fn limit(&self, count: usize, limit: usize, what: &str) -> Result<(), StoreError> {
        let refusal = || StoreError::Refused(format!("{} has more than the limit of {limit} {what}", self.name));
        (count <= limit).then_some(()).ok_or_else(refusal)
    }

    /// Hands the nodes to the registry's reader, and returns those that have children.
    async fn read(&mut self, registry: usize, paths: Vec<String>) -> Result<Vec<String>, StoreError> {
        let (reader, mut directories) = (&mut self.readers[registry].0, Vec::new());
        let (session, mut paths) = (self.session, paths.into_iter());
        let steps = std::iter::from_fn(|| {
            Some(Vec::from_iter(paths.by_ref().take(NODES_PER_STEP))).filter(|step| !step.is_empty())
        });
        let mut replies =
            stream::iter(steps).map(|step| async move { (session.read(&step).await, step) }).buffered(STEPS_AT_ONCE);
        while let Some((nodes, step)) = replies.next().await {
            for (node, path) in nodes?.into_iter().zip(step) {
                let path: Arc<str> = path.into();
                let emit = &mut |key, decoded: Decoded| {
                    if !(self.is_first_pass && matches!(decoded, Ok(None))) {
                        self.readings.push(((registry, key), reading(decoded)));
                    }
                };
                reader.read(path.clone(), node.as_ref().ok(), emit);
                match node {
                    Ok(node) => directories.extend(node.has_children.then(|| path.to_string())),
                    Err(StoreError::Missing) => self.missed_a_node = true,
                    // Showing an unreadable service as empty would be a wrong answer.
                    Err(error) if reader.needs(&path) => return Err(error),
                    Err(error) => {
                        // The reader took it for gone, and a fault that is cleared first would count as news.
                        self.readings.pop_if(|((_, key), _)| *key == path);
                        self.unreadable.insert(path.to_string());
                        self.readings.push(((registry, path), Reading::Unreadable(error.to_string())));
                    }
                }
            }
        }
        Ok(directories)
    }
}

fn reading(decoded: Decoded) -> Reading {
    match decoded {
        Ok(Some(record)) => Reading::Instance(Listed::new(record)),
        Ok(None) => Reading::Nothing,
        Err(why) => Reading::Skipped(why),
    }
}
