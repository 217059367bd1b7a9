//! What one ensemble has of one cached service, and how far that can be relied on.

use std::sync::Arc;

use super::ensemble::{Ensemble, Reach};
use super::service::CachedService;
use crate::catalog::listed::Instances;
use crate::catalog::parts::{Content, Wait};
use crate::clock::Moment;
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// A fault names this many of a service's hidden nested names. Beyond that it stands for the whole service.
const MAX_NAMES_IN_A_FAULT: usize = 16;

/// One ensemble's copy of a service that is loaded, or is about to be.
pub struct Replica {
    pub service: CachedService,
    /// Since when nothing has confirmed the service as a whole.
    pub stale_since: Option<Moment>,
    /// Why its mirror cannot follow it.
    pub failure: Option<Arc<str>>,
    /// Which lookups wait for its first load.
    pub wait: Wait,
    /// It exists while any read of the service is refused.
    indicator: Option<Box<Indicator>>,
    /// Whether the indicator stands for the service as a whole.
    was_refused: bool,
}

impl Replica {
    pub fn new(name: Arc<str>) -> Self {
        let service = CachedService::new(name);
        Self { service, stale_since: None, failure: None, wait: Wait::Always, indicator: None, was_refused: false }
    }

    /// Why the service as a whole cannot be read.
    pub fn refusal(&self) -> Option<&Arc<str>> {
        self.failure.as_ref().or(self.service.refusal())
    }

    pub fn note_late(&mut self) {
        self.service.confirmed = false;
        if self.wait == Wait::Always {
            self.wait = Wait::UnlessPeersAnswer;
        }
    }

    /// A pause of the process makes every list stale, and a read-only server confirms none.
    pub fn update_staleness(&mut self, ensemble: &Ensemble) {
        let paused_since = ensemble.paused_since;
        if ensemble.reach == Reach::ReadOnly {
            self.service.confirmed = false;
            self.stale_since = self.stale_since.or(ensemble.stale_since());
        }
        let is_stale = self.service.is_stale() || paused_since.is_some();
        let has_content = self.service.has_list() || self.service.is_dormant();
        let since = self.stale_since.or(paused_since);
        self.stale_since = (is_stale && has_content).then(|| since.unwrap_or_else(Moment::now));
    }

    /// What one of the ensemble's registries has of the top-level `name` and of those nested in it, and whether an
    /// answer that rests on that is stale.
    pub fn content(&self, name: &str, ensemble: &Ensemble, registry: usize) -> (Content, bool) {
        if self.service.has_list() {
            // A registry that a reload has added joins a list that is being served.
            let unread = || ensemble.unread(Wait::UnlessAnyAnswers);
            let content = self.service.instances_in(registry).map_or_else(unread, Content::Known);
            return (content, self.service.is_stale_in(registry) || ensemble.paused_since.is_some());
        }
        if let Some(refusal) = self.refusal() {
            return (Content::Failed(refusal.clone()), true);
        }
        // Nobody need wait for an ensemble that does not have the name.
        if ensemble.reach == Reach::Live && ensemble.names.is_confirmed() && !ensemble.has_name(name) {
            return (Content::Known(Instances::default()), ensemble.paused_since.is_some());
        }
        (ensemble.unread(self.wait), true)
    }

    pub fn show_fault(&mut self, name: &str, ensemble: &Ensemble) {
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
        // A lookup that comes as far as a fallback shows that by itself.
        let affected = if ensemble.plan.is_fallback { Affected::NO_SERVICE } else { self.affected(name) };
        let indicator =
            self.indicator.get_or_insert_with(|| Box::new(Indicator::new(Kind::Read, ensemble.subject(name))));
        indicator.raise(summary, cause, affected);
    }

    /// One team's unreadable directory must not count against the names nested beside it.
    fn affected(&self, name: &str) -> Affected {
        let has_own_instances = self.service.present().get(0).is_some_and(|listed| listed.nested.is_none());
        if self.refusal().is_some() || has_own_instances || self.service.refusals().len() > MAX_NAMES_IN_A_FAULT {
            return Affected::service(name);
        }
        let mut names = Vec::new();
        for refusal in self.service.refusals() {
            // A layout without nested names hides none of them.
            let Some(hidden_name) = refusal.hides.as_deref() else { continue };
            // The node may be an instance of the name that it lies in.
            let outer_name = hidden_name.rsplit_once('/').map_or(name, |(outer, _)| outer);
            let is_instance = self.service.present().iter().any(|listed| listed.nested.as_deref() == Some(outer_name));
            names.push(if is_instance { outer_name } else { hidden_name }.to_owned());
        }
        Affected::Services(names)
    }
}
