//! Waiting until lookups show a write, so that a client which reads just after it sees its own change.

use std::sync::Arc;

use super::local_instance::LocalInstance;
use super::{info, lookup};
use crate::model::{Health, Instance, authority};
use crate::node::{List, Node};

/// Returns once the catalog shows the instance as this agent publishes it, or cannot tell. The caller bounds the wait.
pub async fn until_shown(node: &Node, local: &LocalInstance) {
    let service = node.service(&local.native_id).await;
    let is_published = service.is_some_and(|service| service.health == Health::Up && service.drain.is_none());
    let expected = if is_published { Some(local.instance()) } else { None };
    let mut changes = node.catalog().changes();
    loop {
        let Ok(lists) = lookup::lists_of(node.catalog(), &local.info.app).await else { return };
        if agrees(find_shown(&lists, local), expected.as_ref()) {
            return;
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

fn find_shown<'a>(lists: &'a [Arc<List>], local: &LocalInstance) -> Option<&'a Instance> {
    if let Some((instance, _)) = lookup::find(lists, &local.info.app, &local.info.id) {
        return Some(instance);
    }
    // A layout with no metadata knows the instance by its native id, or by its address.
    let endpoint = authority(&local.address, local.info.main_port());
    for id in [&local.native_id, &endpoint] {
        if let Some(listed) = lists.iter().find_map(|list| list.get(id)) {
            return Some(&listed.instance);
        }
    }
    None
}

fn agrees(shown: Option<&Instance>, expected: Option<&Instance>) -> bool {
    match (shown, expected) {
        (Some(shown), Some(expected)) => {
            let details = info::details(shown);
            shown.enabled == expected.enabled && (details.is_none() || details == info::details(expected))
        }
        (None, None) => true,
        _ => false,
    }
}
