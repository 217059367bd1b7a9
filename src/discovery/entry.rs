//! One cached service, and its publication to its slot in the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::changes;
use super::ensemble::Ensemble;
use super::replica::Replica;
use crate::catalog::Indexes;
use crate::catalog::directory::{Hidden, Slot, View};
use crate::catalog::list::List;
use crate::catalog::listed::Instances;
use crate::catalog::parts::{Content, Part, Parts, Wait};
use crate::catalog::rank::Rank;
use crate::clock::Moment;
use crate::model::Timestamp;

/// A service that is loaded, or is about to be.
pub struct Entry {
    pub slot: Arc<Slot>,
    pub last_used: Instant,
    /// There is one for each of the cache's ensembles, in their order.
    pub replicas: Vec<Replica>,
}

/// What one registry has of a top-level name and of all those that are nested in it.
struct Holding<'a> {
    registry: &'a Arc<Rank>,
    replica: &'a Replica,
    ensemble: &'a Ensemble,
    content: Content,
    is_stale: bool,
}

impl Entry {
    pub fn new(slot: Arc<Slot>, ensembles: usize, now: Instant) -> Self {
        let replicas = (0..ensembles).map(|_| Replica::new(slot.name.clone())).collect();
        Self { slot, last_used: now, replicas }
    }

    /// Whether all that it holds is from registries that are no longer configured.
    pub fn is_dormant(&self) -> bool {
        let mut services = self.replicas.iter().map(|replica| &replica.service);
        services.clone().any(|service| service.is_dormant()) && !services.any(|service| service.has_list())
    }

    pub fn is_empty(&self) -> bool {
        !self.is_dormant() && !self.replicas.iter().any(|replica| replica.service.has_instances())
    }

    pub fn next_release(&self) -> Option<Instant> {
        self.replicas.iter().filter_map(|replica| replica.service.next_release()).min()
    }

    /// Since when the stalest of an ensemble's parts has been stale.
    pub fn stalest_in(&self, ensemble: &Ensemble) -> Option<Moment> {
        let view = self.slot.view.load();
        let parts = view.iter().flat_map(|view| view.lists()).flat_map(|list| list.parts.iter());
        parts.filter(|part| ensemble.plan.ranks.contains(&part.registry)).filter_map(|part| part.stale_since).min()
    }

    /// Shows the service to readers, and says whether they see anything new.
    pub fn publish(&mut self, ensembles: &[Ensemble], indexes: &mut Indexes) -> bool {
        for (replica, ensemble) in self.replicas.iter_mut().zip(ensembles) {
            replica.show_fault(&self.slot.name, ensemble);
            replica.update_staleness(ensemble);
        }
        let before = self.slot.view.load_full();
        let view = if self.replicas.iter().any(|replica| replica.service.has_list()) {
            self.pass_over_failures(ensembles);
            Some(self.lists(before.as_deref(), ensembles, indexes))
        } else {
            self.refusal(ensembles).map(View::Refused)
        };
        let is_changed = !is_same_view(before.as_deref(), view.as_ref());
        if is_changed {
            if let Some(view) = &view
                && (before.is_some() || self.slot.has_just_appeared())
            {
                changes::record(before.as_deref(), view);
            }
            self.slot.show(view);
        }
        is_changed
    }

    /// Lookups are about to be answered without the replicas that cannot be read, and go on so while those recover.
    fn pass_over_failures(&mut self, ensembles: &[Ensemble]) {
        for (replica, ensemble) in self.replicas.iter_mut().zip(ensembles) {
            if !replica.service.has_list() && has_failed(replica, ensemble) {
                replica.wait = Wait::UnlessAnyAnswers;
            }
        }
    }

    /// A refusal is the answer only once no other ensemble can give a list.
    fn refusal(&self, ensembles: &[Ensemble]) -> Option<Arc<str>> {
        if !self.replicas.iter().zip(ensembles).all(|(replica, ensemble)| has_failed(replica, ensemble)) {
            return None;
        }
        self.replicas.iter().find_map(Replica::refusal).cloned()
    }

    /// A list that did not change stays the same allocation, and so keeps its index.
    fn lists(&self, before: Option<&View>, ensembles: &[Ensemble], indexes: &mut Indexes) -> View {
        let old_lists: BTreeMap<&str, &Arc<List>> =
            before.into_iter().flat_map(View::lists).map(|list| (&*list.name, list)).collect();
        let mut holdings = Vec::new();
        let mut hidden = Hidden::default();
        for (replica, ensemble) in self.replicas.iter().zip(ensembles) {
            hidden.extend(replica.service.hidden());
            for (position, registry) in ensemble.plan.ranks.iter().enumerate() {
                let (content, is_stale) = replica.content(&self.slot.name, ensemble, position);
                holdings.push(Holding { registry, replica, ensemble, content, is_stale });
            }
        }
        let mut list_of = |nested: Option<&str>| {
            let name = nested.unwrap_or(&self.slot.name);
            let old = old_lists.get(name).copied();
            let parts = holdings.iter().map(|holding| holding.part(name, nested, old)).collect();
            let parts = match old {
                Some(old) => old.parts.followed_by(parts),
                None => Parts::new(parts),
            };
            if let Some(old) = old.filter(|old| old.parts.are_same_as(&parts)) {
                note_registrations(&old.parts, &parts);
                return old.clone();
            }
            Arc::new(List::of(name.into(), indexes.next(Timestamp::now()), parts))
        };
        let own = list_of(None);
        let nested_names = BTreeSet::from_iter(holdings.iter().flat_map(Holding::nested_names));
        let nested = nested_names.into_iter().map(|name| list_of(Some(name))).collect();
        View::Lists { own, nested, hidden }
    }
}

impl Holding<'_> {
    fn nested_names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        let Content::Known(all) = &self.content else { return names };
        while let Some(next) = all.get(all.partition_point(|listed| listed.nested.as_deref() <= names.last().copied()))
        {
            names.extend(next.nested.as_deref());
        }
        names
    }

    /// The part of the list that is called `name`, which `nested` repeats unless it is the top-level one.
    fn part(&self, name: &str, nested: Option<&str>, old: Option<&Arc<List>>) -> Part {
        let content = match &self.content {
            Content::Known(all) => Content::Known(instances_of(all, nested)),
            unknown => unknown.clone(),
        };
        let is_stale = self.is_stale || self.replica.service.hidden().refusal(name).is_some();
        let shown = old.and_then(|old| old.parts.of(self.registry)).and_then(|part| part.stale_since);
        let since = shown.or(self.replica.stale_since).or(self.ensemble.paused_since);
        let stale_since = is_stale.then(|| since.unwrap_or_else(Moment::now));
        Part { registry: self.registry.clone(), stale_since, content }
    }
}

fn has_failed(replica: &Replica, ensemble: &Ensemble) -> bool {
    replica.refusal().is_some() || ensemble.is_out_of_reach()
}

/// Shares the memory of `all` if that has no others.
fn instances_of(all: &Instances, nested: Option<&str>) -> Instances {
    let start = all.partition_point(|listed| listed.nested.as_deref() < nested);
    let end = all.partition_point(|listed| listed.nested.as_deref() <= nested);
    all.range(start..end)
}

/// Tells the instances of a list that stays when they last registered.
fn note_registrations(kept: &Parts, read: &Parts) {
    let lists = kept.iter().filter_map(Part::instances).zip(read.iter().filter_map(Part::instances));
    for (kept, read) in lists.filter(|(kept, read)| !kept.is_clone_of(read)) {
        for (kept, read) in kept.apart_from(read).zip(read.apart_from(kept)) {
            kept.set_registered_in(read.registered_in());
        }
    }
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
