//! The operators' rules that change our own nodes, as a Java provider would apply them to its own.
//!
//! Each tree of rules has a task, so that reading one holds up no registration that does not depend on it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use crate::backoff::Backoff;
use crate::layout::{self, RuleNodes};
use crate::store::audit::{Audit, Audited};
use crate::store::{Changes, Connection, PacedSession, Priority, Session, StoreError, WatchKind, Znode, parent};
use crate::telemetry::faults::{Affected, Indicator, Kind};

const MAX_RULES_PER_TREE: usize = 1000;
const MAX_RULE_BYTES: usize = 64 << 10;
/// A provider is registered without rules that take longer than this to read.
const LOAD_WAIT: Duration = Duration::from_secs(3);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// The roots of some trees of rules, each with the names of the services that it applies to.
pub type Trees = BTreeMap<String, Vec<String>>;

/// A copy of some nodes and their children. It outlasts connections, and keeps a rule that becomes unreadable.
pub struct Rules {
    sender: watch::Sender<Known>,
    pub known: watch::Receiver<Known>,
    followers: BTreeMap<String, AbortOnDropHandle<()>>,
}

/// The rules as last read.
#[derive(Default)]
pub struct Known {
    pub nodes: RuleNodes,
    /// The trees whose first reading on this connection is still awaited.
    pub awaited: BTreeSet<String>,
}

impl Rules {
    pub fn new() -> Self {
        let (sender, known) = watch::channel(Known::default());
        Self { sender, known, followers: BTreeMap::new() }
    }

    /// Follows these trees and no others.
    pub fn follow(&mut self, trees: Trees, connection: &Connection) {
        self.followers.retain(|tree, _| trees.contains_key(tree));
        self.sender.send_modify(|known| {
            known.nodes.retain(|path, _| trees.contains_key(path) || trees.contains_key(parent(path)));
            known.awaited.retain(|tree| trees.contains_key(tree));
            known.awaited.extend(trees.keys().filter(|tree| !self.followers.contains_key(*tree)).cloned());
        });
        for (tree, services) in trees {
            self.followers.entry(tree).or_insert_with_key(|tree| {
                let follower = Follower {
                    tree: tree.clone(),
                    services,
                    session: connection.session.at(Priority::Awaited),
                    audit: connection.audit.clone(),
                    known: self.sender.clone(),
                    indicator: Indicator::new(Kind::Read, tree),
                };
                AbortOnDropHandle::new(tokio::spawn(follower.run()))
            });
        }
    }

    pub fn disconnected(&mut self) {
        self.followers.clear();
    }
}

/// Keeps one tree's part of [`Known`] current.
struct Follower {
    tree: String,
    services: Vec<String>,
    session: PacedSession,
    audit: Arc<Audit>,
    known: watch::Sender<Known>,
    indicator: Indicator,
}

impl Follower {
    async fn run(self) {
        let deadline = async {
            sleep(LOAD_WAIT).await;
            self.end_wait();
        };
        tokio::join!(deadline, self.keep_trying());
    }

    /// Rules that cannot be read must not keep a service from being registered.
    async fn keep_trying(&self) {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.follow().await;
            if error != StoreError::Disconnected {
                self.indicator.raise("cannot read override rules", error, Affected::Services(self.services.clone()));
                self.end_wait();
            }
            sleep(backoff.next(LONGEST_RETRY)).await;
        }
    }

    async fn follow(&self) -> Result<Infallible, StoreError> {
        let changes = Arc::new(Changes::default());
        let audited = self.audit.join(changes.clone());
        let _watch = self.session.watch(&self.tree, WatchKind::Tree, changes.clone()).await?;
        self.read(self.all_paths().await?, &audited).await?;
        self.indicator.clear();
        self.end_wait();
        loop {
            let mut paths = changes.take().await;
            paths.retain(|path| self.has(path));
            // The audit names only the root, whatever it is that went unannounced.
            if paths.contains(&self.tree) {
                paths.extend(self.all_paths().await?);
            }
            self.read(paths, &audited).await?;
        }
    }

    /// The paths that have a rule, or had one when they were last read.
    async fn all_paths(&self) -> Result<BTreeSet<String>, StoreError> {
        let children = self.session.list(&self.tree).await?;
        let mut paths = BTreeSet::from([self.tree.clone()]);
        paths.extend(children.iter().take(MAX_RULES_PER_TREE).map(|child| format!("{}/{child}", self.tree)));
        paths.extend(self.known.borrow().nodes.keys().filter(|path| self.has(path)).cloned());
        Ok(paths)
    }

    /// Applies all that it can read, and then fails if there is any node that it cannot.
    async fn read(&self, paths: BTreeSet<String>, audited: &Audited) -> Result<(), StoreError> {
        let mut rules = Vec::new();
        let mut outcome = Ok(());
        let mut take = |path: String, node: Result<Znode, StoreError>| {
            if path == self.tree {
                audited.note(&path, &node);
            }
            match node {
                Ok(node) => rules.push((path, Some(node))),
                Err(StoreError::Missing) => rules.push((path, None)),
                Err(error) => outcome = Err(error),
            }
        };
        self.session.read_each(paths.into_iter().collect(), MAX_RULE_BYTES, &mut take).await?;
        self.known.send_if_modified(|known| self.apply(rules, &mut known.nodes));
        outcome
    }

    /// Says whether any rule changed.
    fn apply(&self, rules: Vec<(String, Option<Znode>)>, nodes: &mut RuleNodes) -> bool {
        let mut count = nodes.keys().filter(|path| self.has(path)).count();
        let mut is_changed = false;
        for (path, node) in rules {
            // A running Java provider keeps its rule when the node gets a typo.
            if let Some(node) = &node
                && nodes.get(&path).is_some_and(|known| *known != node.data)
                && let Err(error) = layout::check_rule(&path, node)
            {
                warn!(path, %error, "an override rule is broken; this host's providers keep its last good version");
                continue;
            }
            let before = nodes.remove(&path);
            count -= usize::from(before.is_some());
            match node {
                Some(node) if count <= MAX_RULES_PER_TREE && node.size() <= MAX_RULE_BYTES => {
                    count += 1;
                    nodes.insert(path.clone(), node.data);
                }
                Some(_) => warn!(path, "an override rule is over the limits, and is not applied"),
                None => {}
            }
            if nodes.get(&path) != before.as_ref() {
                info!(path, "an override rule changed; applying it to this host's providers");
                is_changed = true;
            }
        }
        is_changed
    }

    fn has(&self, path: &str) -> bool {
        path == self.tree || parent(path) == self.tree
    }

    fn end_wait(&self) {
        self.known.send_if_modified(|known| known.awaited.remove(&self.tree));
    }
}
