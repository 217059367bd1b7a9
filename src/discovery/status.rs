//! The cache as `/v1/status` shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::ensemble::Ensemble;
use super::entry::Entry;
use super::replica::Replica;
use crate::catalog::Catalog;
use crate::layout::secrets::without_secrets;
use crate::model::registry::EnsembleId;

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
    #[serde(skip)]
    pub ensembles: BTreeMap<EnsembleId, EnsembleCache>,
    #[serde(skip)]
    pub skipped_by_service: BTreeMap<Arc<str>, usize>,
}

/// What is wrong with one service's nodes. The fields are those of [`CacheStatus`], but no other service takes their room.
#[derive(Default, Serialize)]
pub struct Troubles {
    skipped: usize,
    skipped_nodes: Vec<SkippedNode>,
    notices: Vec<SkippedNode>,
    errors: BTreeSet<Arc<str>>,
}

impl Troubles {
    pub(super) fn of(service: &Arc<str>, entry: &Entry) -> Self {
        let mut status = CacheStatus::default();
        for replica in &entry.replicas {
            status.add_troubles(service, replica, SKIPPED_IN_ALL);
        }
        let CacheStatus { skipped, skipped_nodes, notices, errors, .. } = status;
        Self { skipped, skipped_nodes, notices, errors }
    }
}

/// What the cache holds from one ensemble. Nested names count with the service that they are nested in.
#[derive(Default, Serialize, JsonSchema)]
pub struct EnsembleCache {
    /// Cached services, the instances that ZooKeeper showed last, and how many of the services are stale.
    pub services: usize,
    pub instances: usize,
    pub stale: usize,
    /// The age of the stalest.
    pub stale_seconds: u64,
}

impl EnsembleCache {
    fn count(&mut self, replica: &Replica) {
        if !replica.service.has_list() {
            return;
        }
        self.services += 1;
        self.instances += replica.service.present().len();
        if let Some(since) = replica.stale_since {
            self.stale += 1;
            self.stale_seconds = self.stale_seconds.max(since.elapsed().as_secs());
        }
    }
}

/// A node that lookups leave out, or cannot take full account of.
#[derive(Serialize, JsonSchema)]
pub struct SkippedNode {
    service: Arc<str>,
    path: String,
    reason: String,
}

impl CacheStatus {
    pub(super) fn of(catalog: &Catalog, ensembles: &[Ensemble], entries: &BTreeMap<Arc<str>, Entry>) -> Self {
        let mut status = Self { names: catalog.directory().listed().count(), ..Self::default() };
        status.errors.extend(ensembles.iter().flat_map(|ensemble| ensemble.names.refusals()).cloned());
        for list in catalog.cached().lists {
            status.services += 1;
            status.instances += list.instances.len();
            if let Some(since) = list.stale_since {
                status.stale += 1;
                status.stale_seconds = status.stale_seconds.max(since.elapsed().as_secs());
            }
        }
        for (service, entry) in entries {
            for (replica, ensemble) in entry.replicas.iter().zip(ensembles) {
                status.ensembles.entry(ensemble.id).or_default().count(replica);
                status.add_troubles(service, replica, SKIPPED_PER_SERVICE);
            }
        }
        status
    }

    fn add_troubles(&mut self, service: &Arc<str>, replica: &Replica, limit: usize) {
        self.errors.extend(replica.refusal().cloned());
        let skipped = replica.service.skipped().len();
        self.skipped += skipped;
        if skipped > 0 {
            *self.skipped_by_service.entry(service.clone()).or_default() += skipped;
        }
        let room = limit.min(SKIPPED_IN_ALL - self.skipped_nodes.len());
        for (path, reason) in replica.service.skipped().take(room) {
            let node = SkippedNode { service: service.clone(), path: without_secrets(path), reason: reason.into() };
            self.skipped_nodes.push(node);
        }
        let room = limit.min(SKIPPED_IN_ALL - self.notices.len());
        for notice in replica.service.notices().take(room) {
            let node = SkippedNode {
                service: service.clone(),
                path: without_secrets(&notice.path),
                reason: notice.text.clone(),
            };
            self.notices.push(node);
        }
    }
}
