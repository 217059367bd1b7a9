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
use crate::layout::{self, Publication, RuleNodes};
use crate::store::audit::{Audit, Audited};
use crate::store::{Changes, Connection, PacedSession, Priority, Session, StoreError, WatchKind, Znode, parent};
use crate::telemetry::faults::{Affected, Indicator, Kind};

const MAX_RULES_PER_TREE: usize = 1000;
const MAX_RULE_BYTES: usize = 64 << 10;
/// A provider is registered without rules that take longer than this to read.
const LOAD_WAIT: Duration = Duration::from_secs(3);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// A copy of some nodes and their children. It outlasts connections, and keeps a rule that becomes unreadable.
pub struct Rules {
    sender: watch::Sender<Known>,
    pub known: watch::Receiver<Known>,
    /// The roots of the trees of rules, each with the instances that it applies to and their services' names.
    users: BTreeMap<String, BTreeMap<Arc<str>, String>>,
    /// The same trees, by instance.
    trees: BTreeMap<Arc<str>, Vec<String>>,
    /// The trees that may need a follower started or ended.
    unfollowed: BTreeSet<String>,
    followers: BTreeMap<String, AbortOnDropHandle<()>>,
}

/// The rules as last read.
#[derive(Default)]
pub struct Known {
    pub nodes: RuleNodes,
    /// The trees whose first reading on this connection is still awaited.
    awaited: BTreeSet<String>,
    /// The trees that have had news since the last [`Rules::take_affected`].
    changed: BTreeSet<String>,
}

impl Rules {
    pub fn new() -> Self {
        let (sender, known) = watch::channel(Known::default());
        Self {
            sender,
            known,
            users: BTreeMap::new(),
            trees: BTreeMap::new(),
            unfollowed: BTreeSet::new(),
            followers: BTreeMap::new(),
        }
    }

    /// Replaces what an instance's nodes are made from. Call [`Self::follow`] afterwards.
    pub fn set(&mut self, id: &Arc<str>, ruled: Option<&Publication>) {
        for tree in self.trees.remove(id).unwrap_or_default() {
            if let Some(users) = self.users.get_mut(&tree) {
                users.remove(id);
            }
            self.unfollowed.insert(tree);
        }
        let Some(publication) = ruled else { return };
        let trees = publication.rule_trees();
        for tree in &trees {
            self.users.entry(tree.clone()).or_default().insert(id.clone(), publication.registration.name.clone());
            self.unfollowed.insert(tree.clone());
        }
        self.trees.insert(id.clone(), trees);
    }

    /// Follows the trees that apply to some instance, and no others.
    pub fn follow(&mut self, connection: &Connection) {
        let mut has_dropped_any = false;
        for tree in std::mem::take(&mut self.unfollowed) {
            if self.users.get(&tree).is_none_or(BTreeMap::is_empty) {
                self.users.remove(&tree);
                self.followers.remove(&tree);
                self.sender.send_modify(|known| _ = known.awaited.remove(&tree));
                has_dropped_any = true;
            } else if !self.followers.contains_key(&tree) {
                self.start_follower(tree, connection);
            }
        }
        if has_dropped_any {
            let is_followed = |path: &str| self.users.contains_key(path) || self.users.contains_key(parent(path));
            self.sender.send_modify(|known| known.nodes.retain(|path, _| is_followed(path)));
        }
    }

    fn start_follower(&mut self, tree: String, connection: &Connection) {
        self.sender.send_modify(|known| {
            known.awaited.insert(tree.clone());
            known.changed.insert(tree.clone());
        });
        let follower = Follower {
            tree: tree.clone(),
            services: self.users.get(&tree).into_iter().flat_map(BTreeMap::values).cloned().collect(),
            session: connection.session.at(Priority::Awaited),
            audit: connection.audit.clone(),
            known: self.sender.clone(),
            indicator: Indicator::new(Kind::Read, &tree),
        };
        self.followers.insert(tree, AbortOnDropHandle::new(tokio::spawn(follower.run())));
    }

    /// Gives the instances whose rules have changed, or have begun or ceased to be awaited, since the last call.
    pub fn take_affected(&mut self) -> BTreeSet<Arc<str>> {
        let mut changed = BTreeSet::new();
        self.sender.send_modify(|known| changed = std::mem::take(&mut known.changed));
        self.known.mark_unchanged();
        changed.iter().filter_map(|tree| self.users.get(tree)).flat_map(BTreeMap::keys).cloned().collect()
    }

    /// Whether some of the instance's rules have yet to be read on this connection.
    pub fn are_awaited_by(&self, id: &str) -> bool {
        let known = self.known.borrow();
        self.trees.get(id).is_some_and(|trees| trees.iter().any(|tree| known.awaited.contains(tree)))
    }

    pub fn disconnected(&mut self) {
        self.followers.clear();
        self.unfollowed.extend(self.users.keys().cloned());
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
        self.update(|known| self.apply(rules, &mut known.nodes));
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
        self.update(|known| known.awaited.remove(&self.tree));
    }

    /// `edit` says whether it has changed anything.
    fn update(&self, edit: impl FnOnce(&mut Known) -> bool) {
        self.known.send_if_modified(|known| {
            let is_changed = edit(known);
            if is_changed {
                known.changed.insert(self.tree.clone());
            }
            is_changed
        });
    }
}
