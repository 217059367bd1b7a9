//! Keeping the ACLs that operators give to the containers above our nodes.
//!
//! ZooKeeper removes an empty container, and whoever registers next creates it with its parent's ACL.

use std::collections::BTreeSet;

use tokio::sync::watch;
use tokio::time::sleep;

use super::Desired;
use crate::model::registry::EnsembleId;
use crate::store::audit::PERIOD;
use crate::store::{NodeSpec, PacedSession, Parents, Session, StoreError, Znode, parent};

/// Only the directories' stamps are of use.
const MAX_BYTES: usize = 4 << 10;

/// The node's ancestors that ZooKeeper may remove, from its parent up.
pub fn containers_above(node: &NodeSpec) -> Vec<String> {
    let Parents::ContainersBelow(root) = &node.parents else { return Vec::new() };
    let mut containers = Vec::new();
    let mut directory = parent(&node.path);
    while directory.len() > root.len() {
        containers.push(directory.to_owned());
        directory = parent(directory);
    }
    containers
}

/// Looks for protected containers now and then, since our nodes may go with the session, when nothing can be done.
pub async fn watch_over(desired: watch::Receiver<Desired>, ensemble: EnsembleId, session: PacedSession) {
    loop {
        sleep(PERIOD).await;
        let mut containers = BTreeSet::new();
        for share in desired.borrow().shares_in(ensemble) {
            containers.extend(share.nodes.iter().flat_map(containers_above));
        }
        let mut with_set_acl = Vec::new();
        let mut note = |path: String, node: Result<Znode, StoreError>| {
            if node.is_ok_and(|node| node.stamp.acl > 0) {
                with_set_acl.push(path);
            }
        };
        // What fails in one round is tried in the next.
        _ = session.read_each(containers.into_iter().collect(), MAX_BYTES, &mut note).await;
        for directory in with_set_acl {
            _ = session.keep_if_protected(&directory).await;
        }
    }
}
