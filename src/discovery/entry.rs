//! One cached service, and its publication to its slot in the catalog.

use std::sync::Arc;

use tokio::time::Instant;

use super::changes;
use super::ensemble::Ensemble;
use super::replica::Replica;
use super::views::{self, Holding};
use crate::catalog::Indexes;
use crate::catalog::directory::{Slot, View};
use crate::catalog::parts::Wait;
use crate::clock::Moment;

/// A service that is loaded, or is about to be.
pub struct Entry {
    pub slot: Arc<Slot>,
    pub last_used: Instant,
    /// There is one for each of the cache's ensembles, in their order.
    pub replicas: Vec<Replica>,
    /// What the nested lists that readers see were made from. It is empty if there are none.
    holdings: Box<[Holding]>,
}

impl Entry {
    pub fn new(slot: Arc<Slot>, ensembles: usize, now: Instant) -> Self {
        let replicas = (0..ensembles).map(|_| Replica::new(slot.name.clone())).collect();
        Self { slot, last_used: now, replicas, holdings: Box::default() }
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
        let earlier = std::mem::take(&mut self.holdings);
        let view = if self.replicas.iter().any(|replica| replica.service.has_list()) {
            self.pass_over_failures(ensembles);
            let holdings = self.present_holdings(ensembles);
            let view = views::next(&self.slot.name, before.as_deref(), &earlier, &holdings, indexes);
            if view.nested().is_some_and(|nested| !nested.is_empty()) {
                self.holdings = holdings.into();
            }
            Some(view)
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

    fn present_holdings(&self, ensembles: &[Ensemble]) -> Vec<Holding> {
        let mut holdings = Vec::new();
        for (replica, ensemble) in self.replicas.iter().zip(ensembles) {
            for (position, registry) in ensemble.plan.ranks.iter().enumerate() {
                let (content, is_stale) = replica.content(&self.slot.name, ensemble, position);
                holdings.push(Holding {
                    registry: registry.clone(),
                    content,
                    is_stale,
                    stale_since: replica.stale_since.or(ensemble.paused_since),
                    hidden: replica.service.hidden().clone(),
                });
            }
        }
        holdings
    }
}

fn has_failed(replica: &Replica, ensemble: &Ensemble) -> bool {
    replica.refusal().is_some() || ensemble.is_out_of_reach()
}

fn is_same_view(a: Option<&View>, b: Option<&View>) -> bool {
    match (a, b) {
        (None, None) => true,
        (Some(View::Refused(a)), Some(View::Refused(b))) => a == b,
        (
            Some(View::Lists { own, nested, hidden }),
            Some(View::Lists { own: b_own, nested: b_nested, hidden: b_hidden }),
        ) => Arc::ptr_eq(own, b_own) && nested.is_clone_of(b_nested) && hidden == b_hidden,
        _ => false,
    }
}
