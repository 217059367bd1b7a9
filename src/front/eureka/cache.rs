//! Keeping the served registry up to date while clients ask for it, and dropping it when they stop.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};
use tokio::time::{Instant, sleep, timeout_at};

use super::files::RegistryFiles;
use super::registry::ServedRegistry;
use crate::blocking::COMPUTE;
use crate::clock::steady_timestamp;
use crate::config::Live;
use crate::front::server::reply::Error;
use crate::model::Timestamp;
use crate::node::{CatalogReader, Everything, List, Node};
use crate::state_dir::StateDir;

/// A client that is turned away has no registry until its next try. Java waits 8 s for an answer.
const WAIT_FOR_ANY_ANSWER: Duration = Duration::from_secs(7);
const WAIT_FOR_A_NEWER_ANSWER: Duration = Duration::from_secs(1);
/// Looks at the catalog are this far apart, since each visits every service, and a load announces each service.
const LOOK_SPACING: Duration = Duration::from_millis(10);
const COMPARED_IN_PLACE: usize = 1000;
const LONGEST_SWEEP_PERIOD: Duration = Duration::from_secs(60);

/// It holds `None` while no client asks for the whole registry.
type Slot = Option<ServedRegistry>;
/// Other requests for the registry wait while this is held. It can move to another thread.
pub type LockedRegistry = OwnedMappedMutexGuard<Slot, ServedRegistry>;

/// The one [`ServedRegistry`], which is built on the first request, and its files.
pub struct RegistryCache {
    slot: Arc<Mutex<Slot>>,
    files: RegistryFiles,
}

impl RegistryCache {
    pub fn new(directory: StateDir) -> Self {
        Self { slot: Arc::default(), files: RegistryFiles::new(directory) }
    }

    /// The registry, up to date. While a part of the catalog is not loaded, it stays as it last was whole.
    pub async fn current(&self, node: &Node) -> Result<LockedRegistry, Error> {
        let (mut slot, lists) = self.lock_when_loaded(node.catalog()).await;
        let now = steady_timestamp();
        if let Some(lists) = lists {
            // With many services, even the comparison is work for another thread.
            let is_current =
                |registry: &ServedRegistry| lists.len() <= COMPARED_IN_PLACE && registry.is_current(&lists, now);
            if !slot.as_ref().is_some_and(is_current) {
                slot = self.refresh(node, slot, lists, now).await;
            }
        }
        let Ok(mut registry) = OwnedMutexGuard::try_map(slot, Option::as_mut) else {
            return Err(incomplete(node.catalog()));
        };
        self.save(&mut registry).await;
        registry.last_used = std::time::Instant::now();
        Ok(registry)
    }

    /// Gives the disk a short time to get what a reply is about to show.
    pub async fn save(&self, registry: &mut ServedRegistry) {
        if let Some(unsaved) = registry.take_unsaved() {
            self.files.save(unsaved).await;
        }
    }

    /// Gives the lists too, if all have loaded. They are taken under the lock, so that no update goes back in time.
    async fn lock_when_loaded(&self, catalog: &CatalogReader) -> (OwnedMutexGuard<Slot>, Option<Vec<Arc<List>>>) {
        let start = Instant::now();
        let mut changes = catalog.changes();
        loop {
            let slot = self.slot.clone().lock_owned().await;
            let everything = catalog.everything().await;
            let patience = patience(catalog, &everything, slot.is_some());
            if start.elapsed() >= patience {
                return (slot, everything.complete.then_some(everything.lists));
            }
            drop(slot);
            drop(everything);
            _ = timeout_at(start + patience, changes.changed()).await;
            sleep(LOOK_SPACING).await;
        }
    }

    /// Updates the registry, or builds it if there is none.
    async fn refresh(
        &self,
        node: &Node,
        mut slot: OwnedMutexGuard<Slot>,
        lists: Vec<Arc<List>>,
        now: Timestamp,
    ) -> OwnedMutexGuard<Slot> {
        let mut loaded = None;
        if slot.is_none() {
            loaded = self.files.load().await;
            tokio::spawn(drop_when_idle(self.slot.clone(), node.config().clone()));
        }
        let work = move || {
            match &mut *slot {
                Some(registry) if registry.is_current(&lists, now) => {}
                Some(registry) => registry.update(lists, now),
                None => *slot = Some(ServedRegistry::open(loaded, lists, now)),
            }
            slot
        };
        COMPUTE.run(work).await
    }
}

/// How long a request waits for better lists than these.
fn patience(catalog: &CatalogReader, everything: &Everything, has_registry: bool) -> Duration {
    if has_registry && everything.complete {
        return Duration::ZERO;
    }
    if catalog.directory().outage.is_some() {
        return Duration::ZERO;
    }
    if !everything.complete {
        return if has_registry { WAIT_FOR_A_NEWER_ANSWER } else { WAIT_FOR_ANY_ANSWER };
    }
    // Just after a start, the lists can be those from the disk.
    let is_stale = everything.lists.iter().any(|list| list.stale_since.is_some());
    if is_stale { WAIT_FOR_A_NEWER_ANSWER } else { Duration::ZERO }
}

fn incomplete(catalog: &CatalogReader) -> Error {
    let directory = catalog.directory();
    let why = directory.outage.as_deref().or(directory.refusal.as_deref()).unwrap_or("it is still loading");
    Error::unavailable(format!("only a part of the registry is known: {why}"))
}

/// Drops the registry once nobody has asked for `cache.idle`. The catalog lets go of its lists after the same time.
async fn drop_when_idle(slot: Arc<Mutex<Slot>>, config: Live) {
    loop {
        let idle = config.borrow().cache.idle;
        sleep(idle.min(LONGEST_SWEEP_PERIOD)).await;
        let mut slot = slot.lock().await;
        let Some(registry) = &mut *slot else { return };
        if registry.last_used.elapsed() >= idle {
            *slot = None;
            return;
        }
        registry.drop_unused_bodies();
    }
}
