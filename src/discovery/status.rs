//! The cache as `/v1/status` shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::entry::Entry;
use super::names::Names;
use crate::catalog::Catalog;

const SKIPPED_PER_SERVICE: usize = 10;
const SKIPPED_IN_ALL: usize = 200;

/// The size of the cache, and what is wrong with its content.
#[derive(Default, Serialize, JsonSchema)]
pub struct CacheStatus {
    /// Names in the registries.
    pub names: usize,
    /// Cached services, their instances, and how many of the services are stale.
    pub services: usize,
    pub instances: usize,
    pub stale: usize,
    /// The age of the stalest.
    pub stale_seconds: u64,
    /// Nodes that are in ZooKeeper now and cannot be understood.
    pub skipped: usize,
    /// Some of those: up to 10 for a service, and 200 in all.
    pub skipped_nodes: Vec<SkippedNode>,
    /// What the fleet's own consumers know or do, and lookups cannot, within the same limits. These are no faults.
    pub notices: Vec<SkippedNode>,
    /// Reads that ZooKeeper refuses.
    pub errors: BTreeSet<Arc<str>>,
}

/// A node that lookups leave out, or cannot take full account of.
#[derive(Serialize, JsonSchema)]
pub struct SkippedNode {
    service: Arc<str>,
    path: String,
    reason: String,
}

impl CacheStatus {
    pub(super) fn of(catalog: &Catalog, names: &Names, entries: &BTreeMap<Arc<str>, Entry>) -> Self {
        let mut status = Self { names: catalog.directory().listed().count(), ..Self::default() };
        status.errors.extend(names.refusals().cloned());
        for list in catalog.cached().lists {
            status.services += 1;
            status.instances += list.instances.len();
            if let Some(since) = list.stale_since {
                status.stale += 1;
                status.stale_seconds = status.stale_seconds.max(since.elapsed().as_secs());
            }
        }
        for (service, entry) in entries {
            status.errors.extend(entry.refusal().cloned());
            status.skipped += entry.service.skipped().len();
            let room = SKIPPED_PER_SERVICE.min(SKIPPED_IN_ALL - status.skipped_nodes.len());
            for (path, reason) in entry.service.skipped().take(room) {
                let node = SkippedNode { service: service.clone(), path: path.into(), reason: reason.into() };
                status.skipped_nodes.push(node);
            }
            let room = SKIPPED_PER_SERVICE.min(SKIPPED_IN_ALL - status.notices.len());
            for notice in entry.service.notices().take(room) {
                let node =
                    SkippedNode { service: service.clone(), path: notice.path.clone(), reason: notice.text.clone() };
                status.notices.push(node);
            }
        }
        status
    }
}
