//! The operators' rules that change our own nodes, as a Java provider would apply them to its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracing::{info, warn};

use crate::layout::RuleNodes;
use crate::store::{Changes, Scope, Session, StoreError, Watch, parent};

const MAX_RULES_PER_TREE: usize = 1000;
const MAX_RULE_BYTES: usize = 64 << 10;

/// A copy, for the length of one connection, of some nodes and their children.
#[derive(Default)]
pub struct Rules {
    pub nodes: RuleNodes,
    pub changes: Arc<Changes>,
    watches: BTreeMap<String, Watch>,
}

impl Rules {
    /// Follows these trees and no others.
    pub async fn follow(&mut self, trees: BTreeSet<String>, session: &dyn Session) {
        self.watches.retain(|tree, _| trees.contains(tree));
        self.nodes.retain(|path, _| trees.contains(path) || trees.contains(parent(path)));
        for tree in trees {
            if !self.watches.contains_key(&tree) {
                let loaded = self.load(tree, session).await;
                loaded.unwrap_or_else(complain);
            }
        }
    }

    pub async fn refresh(&mut self, mut paths: BTreeSet<String>, session: &dyn Session) {
        paths.retain(|path| self.watches.contains_key(path) || self.watches.contains_key(parent(path)));
        paths.iter().for_each(|path| info!(path, "an override rule changed; applying it to this host's providers"));
        self.read(paths.into_iter().collect(), session).await.unwrap_or_else(complain);
    }

    async fn load(&mut self, tree: String, session: &dyn Session) -> Result<(), StoreError> {
        self.watches.insert(tree.clone(), session.watch(&tree, Scope::Tree, self.changes.clone()).await?);
        let children = session.list(&tree).await?;
        let children = children.iter().take(MAX_RULES_PER_TREE).map(|child| format!("{tree}/{child}"));
        self.read(children.chain([tree.clone()]).collect(), session).await
    }

    async fn read(&mut self, paths: Vec<String>, session: &dyn Session) -> Result<(), StoreError> {
        for (node, path) in session.read(&paths).await?.into_iter().zip(paths) {
            self.nodes.remove(&path);
            let has_room = self.nodes.len() < MAX_RULES_PER_TREE * self.watches.len();
            match node {
                Ok(node) if has_room && node.data.len() <= MAX_RULE_BYTES => _ = self.nodes.insert(path, node.data),
                Ok(_) => warn!(path, "an override rule is over the limits, and is not applied"),
                Err(error) => complain(error),
            }
        }
        Ok(())
    }
}

/// Rules that cannot be read must not keep a service from being registered.
fn complain(error: StoreError) {
    if let StoreError::Refused(error) = error {
        warn!(error, "cannot read override rules; registering without them");
    }
}
