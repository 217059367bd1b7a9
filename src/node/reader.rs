//! The part of the facade that only reads the catalog.

use std::ops::Deref;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout_at;

use super::{Directory, Everything, Filter, List, Lookup, Selection, Spelling, Unavailable};
use crate::blocking::compute_if_many;
use crate::catalog::pick::Picker;
use crate::catalog::{Catalog, NO_FILTER};
use crate::clock::Moment;
use crate::config::tuning::Pick;
use crate::locked;

/// Names, instance lists and the changes to them. A front end that changes nothing, such as DNS, holds only this.
///
/// A read takes no lock. What it gives is a snapshot, which stays whole while the catalog moves on. The methods that
/// wait return the catalog's own futures, so that a lookup's future is no larger for passing through here.
#[derive(Clone)]
pub struct CatalogReader(Arc<Catalog>);

impl CatalogReader {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self(catalog)
    }

    /// Gives the names that are known now.
    pub fn directory(&self) -> impl Deref<Target = Arc<Directory>> + use<> {
        self.0.directory()
    }

    /// Says at once whether every name is known.
    pub fn names_are_known(&self) -> Result<(), Unavailable> {
        self.0.directory().names_are_known()
    }

    /// Waits up to `patience` until every name is known. The error says why some may be missing.
    pub fn wait_for_names(&self, patience: Duration) -> impl Future<Output = Result<(), Unavailable>> {
        self.0.wait_for_names(patience)
    }

    /// Answers at once, for a lookup with no filter. A service that is not loaded starts to load.
    pub fn peek(&self, name: &str, spelling: Spelling) -> Lookup {
        self.0.peek(name, spelling, &NO_FILTER)
    }

    /// The same for a lookup with a filter, which may need other registries.
    pub fn peek_for(&self, name: &str, spelling: Spelling, filter: &Filter) -> Lookup {
        self.0.peek(name, spelling, filter)
    }

    /// Waits up to `patience` for a first load, so the answer is `Loading` only past that.
    pub fn lookup(&self, name: &str, spelling: Spelling, patience: Duration) -> impl Future<Output = Lookup> {
        self.0.lookup(name, spelling, &NO_FILTER, patience)
    }

    /// The same for a lookup with a filter.
    pub fn lookup_for(
        &self,
        name: &str,
        spelling: Spelling,
        filter: &Filter,
        patience: Duration,
    ) -> impl Future<Output = Lookup> {
        self.0.lookup(name, spelling, filter, patience)
    }

    /// Waits up to `patience` for the service's index to be other than `index`, in a list that can answer `filter`.
    pub fn changed(&self, name: &str, filter: &Filter, index: u64, patience: Duration) -> impl Future<Output = Lookup> {
        self.0.changed(name, filter, index, patience)
    }

    /// Gives the list that an answer stands for, or why there is none. An unknown name has an empty list.
    pub fn list(&self, name: &str, lookup: Lookup) -> Result<Arc<List>, Unavailable> {
        self.0.list(name, lookup)
    }

    /// Gives what is loaded now, and starts to load the rest. All stay loaded while this is called now and then.
    pub async fn everything(&self) -> Everything {
        let catalog = self.0.clone();
        compute_if_many(self.service_count(), move || catalog.everything()).await
    }

    /// About how many services there are, which is the size of any work that visits them all.
    pub fn service_count(&self) -> usize {
        self.0.directory().slot_count()
    }

    /// Gives the instances that a pick chooses among. It takes a lock, unlike a lookup.
    pub fn candidates(&self, list: &List, filter: &Filter, settings: &Pick) -> Arc<Selection> {
        self.picker().candidates(list, filter, settings, Instant::now())
    }

    pub(super) fn picker(&self) -> MutexGuard<'_, Picker> {
        locked(&self.0.picker)
    }

    /// Waits up to `patience` for [`Self::everything`] to be complete, and gives it either way.
    pub async fn wait_for_everything(&self, patience: Duration) -> Everything {
        let deadline = tokio::time::Instant::now() + patience;
        let mut changes = self.changes();
        let everything = self.everything().await;
        if everything.complete {
            return everything;
        }
        // Gathering every list after each load would cost the square of their number.
        while let Ok(Ok(())) = timeout_at(deadline, changes.changed()).await {
            if self.0.has_everything() {
                let everything = self.everything().await;
                if everything.complete {
                    return everything;
                }
            }
        }
        self.everything().await
    }

    /// The receiver fires after any change to any list or name.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes()
    }

    /// Gives when the catalog's writer last ran, if that is so long ago that every list counts as stale.
    pub fn late_since(&self) -> Option<Moment> {
        self.0.late_since()
    }
}
