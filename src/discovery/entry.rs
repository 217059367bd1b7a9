//! One cached service, and its publication to its slot in the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::service::CachedService;
use crate::catalog::Indexes;
use crate::catalog::directory::{Hidden, Slot, View};
use crate::catalog::list::List;
use crate::catalog::listed::{Instances, Listed, is_same};
use crate::clock::Moment;
use crate::model::Timestamp;
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// A fault names this many of a service's hidden nested names. Beyond that it stands for the whole service.
const MAX_NAMES_IN_A_FAULT: usize = 16;

/// A service that is loaded, or is about to be.
pub struct Entry {
    pub slot: Arc<Slot>,
    pub service: CachedService,
    pub last_used: Instant,
    /// Since when nothing has confirmed the service as a whole.
    pub stale_since: Option<Moment>,
    /// Why its mirror cannot follow it.
    pub failure: Option<Arc<str>>,
    /// It exists while any read of the service is refused.
    indicator: Option<Box<Indicator>>,
    /// Whether the indicator stands for the service as a whole.
    was_refused: bool,
}

impl Entry {
    pub fn new(slot: Arc<Slot>, now: Instant) -> Self {
        let service = CachedService::new(slot.name.clone());
        Self { slot, service, last_used: now, stale_since: None, failure: None, indicator: None, was_refused: false }
    }

    /// Why the service as a whole cannot be read.
    pub fn refusal(&self) -> Option<&Arc<str>> {
        self.failure.as_ref().or(self.service.refusal())
    }

    /// Since when the stalest of its lists has been stale.
    pub fn stalest(&self) -> Option<Moment> {
        let view = self.slot.view.load();
        let of_lists = view.iter().flat_map(|view| view.lists()).filter_map(|list| list.stale_since);
        of_lists.chain(self.stale_since).min()
    }

    /// Shows the service to readers, and says whether they see anything new. `paused_since` makes every list stale.
    pub fn publish(&mut self, paused_since: Option<Moment>, indexes: &mut Indexes) -> bool {
        self.show_fault();
        let is_stale = self.service.is_stale() || paused_since.is_some();
        self.stale_since = is_stale.then(|| self.stale_since.or(paused_since).unwrap_or_else(Moment::now));
        let before = self.slot.view.load_full();
        let view = if self.service.has_list() {
            Some(self.lists(before.as_deref(), indexes))
        } else {
            self.stale_since = self.stale_since.filter(|_| self.service.is_dormant());
            self.refusal().cloned().map(View::Refused)
        };
        let is_changed = !is_same_view(before.as_deref(), view.as_ref());
        if is_changed {
            self.slot.show(view);
        }
        is_changed
    }

    /// A list that did not change stays the same allocation, and so keeps its index.
    fn lists(&self, before: Option<&View>, indexes: &mut Indexes) -> View {
        let old_lists: BTreeMap<&str, &Arc<List>> =
            before.into_iter().flat_map(View::lists).map(|list| (&*list.name, list)).collect();
        let all = self.service.instances();
        let hidden = self.service.hidden();
        let mut list_of = |name: &str, instances: &[Arc<Listed>]| {
            let old = old_lists.get(name).copied();
            let stale_since = self.staleness(name, old, hidden);
            if let Some(old) = old.filter(|old| old.stale_since == stale_since && are_same(&old.instances, instances)) {
                for (kept, read) in old.instances.iter().zip(instances).filter(|(kept, read)| !Arc::ptr_eq(kept, read))
                {
                    kept.set_registered_in(read.registered_in());
                }
                return old.clone();
            }
            let shared: Instances = if instances.len() == all.len() { all.clone() } else { instances.into() };
            Arc::new(List::new(name.into(), indexes.next(Timestamp::now()), stale_since, shared))
        };
        let (own, nested) = all.split_at(all.partition_point(|listed| listed.nested.is_none()));
        let own = list_of(&self.slot.name, own);
        let groups = nested.chunk_by(|a, b| a.nested == b.nested);
        let nested = groups.map(|group| list_of(group[0].nested.as_deref().unwrap_or_default(), group)).collect();
        View::Lists { own, nested, hidden: hidden.clone() }
    }

    fn staleness(&self, name: &str, old: Option<&Arc<List>>, hidden: &Hidden) -> Option<Moment> {
        if self.stale_since.is_none() && hidden.refusal(name).is_none() {
            return None;
        }
        Some(old.and_then(|old| old.stale_since).or(self.stale_since).unwrap_or_else(Moment::now))
    }

    fn show_fault(&mut self) {
        let first_refusal = self.service.refusals().next().map(|refusal| &refusal.reason);
        let Some(cause) = self.refusal().or(first_refusal).cloned() else {
            if let Some(indicator) = self.indicator.take() {
                indicator.clear();
            }
            return;
        };
        let is_refused = self.refusal().is_some();
        if is_refused != self.was_refused {
            // This is another fault, which gets a log line of its own.
            self.indicator = None;
            self.was_refused = is_refused;
        }
        let summary = if is_refused { "cannot load a service" } else { "cannot read all of a service" };
        let affected = self.affected();
        let indicator = self.indicator.get_or_insert_with(|| Box::new(Indicator::new(Kind::Read, &self.slot.name)));
        indicator.raise(summary, cause, affected);
    }

    /// One team's unreadable directory must not count against the names nested beside it.
    fn affected(&self) -> Affected {
        let name = &*self.slot.name;
        let has_own_instances = self.service.instances().first().is_some_and(|listed| listed.nested.is_none());
        if self.refusal().is_some() || has_own_instances || self.service.refusals().len() > MAX_NAMES_IN_A_FAULT {
            return Affected::service(name);
        }
        let mut names = Vec::new();
        for refusal in self.service.refusals() {
            // A layout without nested names hides none of them.
            let Some(hidden_name) = refusal.hides.as_deref() else { continue };
            // The node may be an instance of the name that it lies in.
            let outer_name = hidden_name.rsplit_once('/').map_or(name, |(outer, _)| outer);
            let is_instance =
                self.service.instances().iter().any(|listed| listed.nested.as_deref() == Some(outer_name));
            names.push(if is_instance { outer_name } else { hidden_name }.to_owned());
        }
        Affected::Services(names)
    }
}

fn are_same(a: &[Arc<Listed>], b: &[Arc<Listed>]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
}

fn is_same_view(a: Option<&View>, b: Option<&View>) -> bool {
    match (a, b) {
        (None, None) => true,
        (Some(View::Refused(a)), Some(View::Refused(b))) => a == b,
        (Some(a @ View::Lists { hidden: hidden_in_a, .. }), Some(b @ View::Lists { hidden: hidden_in_b, .. })) => {
            hidden_in_a == hidden_in_b && a.lists().map(Arc::as_ptr).eq(b.lists().map(Arc::as_ptr))
        }
        _ => false,
    }
}
