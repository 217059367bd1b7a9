//! What the cache knows of one ensemble as a whole: whether it can be reached, and its names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::listing::Listing;
use super::names::{KnownNames, Names};
use super::scope::Scope;
use super::service::Reading;
use super::spellings::Spellings;
use super::walk::Readings;
use crate::catalog::Unavailable;
use crate::catalog::listed::Instances;
use crate::catalog::parts::{Content, Part, Parts, Wait};
use crate::catalog::rank::Rank;
use crate::clock::Moment;
use crate::config::Config;
use crate::model::registry::{EnsembleId, subject_in};
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// At the start, the quicker of two ensembles with one priority does not answer alone before this.
const PEERS_WAIT: Duration = Duration::from_millis(500);
/// Nor does a fallback answer before this, which leaves the preferred ensemble time to get past a silent server.
const FALLBACKS_WAIT: Duration = Duration::from_secs(2);

/// Whether an ensemble can be read now.
#[derive(Clone, PartialEq)]
pub enum Reach {
    /// The agent started at this time, and lookups wait for the ensemble's first connection.
    Starting(Instant),
    /// The same, but that takes long, so only those wait that would otherwise fail over.
    StartingSlowly(Instant),
    /// The first attempt to connect is under way, and no lookup waits for it.
    Connecting,
    Live,
    /// The mirrors read a server that has no quorum. It may be behind, so it only fills gaps and confirms nothing.
    ReadOnly,
    Out(Arc<str>),
}

impl Reach {
    /// When [`Self::after_deadline`] is due, unless the link has changed by then.
    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Starting(since) => Some(*since + PEERS_WAIT),
            Self::StartingSlowly(since) => Some(*since + FALLBACKS_WAIT),
            Self::Connecting | Self::Live | Self::ReadOnly | Self::Out(_) => None,
        }
    }

    pub fn after_deadline(&self) -> Self {
        match self {
            Self::Starting(since) => Self::StartingSlowly(*since),
            _ => Self::Connecting,
        }
    }
}

/// What the settings say of one ensemble's registries.
#[derive(PartialEq)]
pub struct Plan {
    pub name: Arc<str>,
    pub scope: Arc<Scope>,
    /// They follow the order of `scope`.
    pub ranks: Vec<Arc<Rank>>,
    /// Whether another ensemble has a registry that lookups prefer to all of these.
    pub is_fallback: bool,
}

impl Plan {
    pub fn of(config: &Config, id: EnsembleId, chroot: &str) -> Self {
        let mut ranks = Vec::new();
        for (position, registry) in config.placement.registries.iter().enumerate() {
            if registry.ensemble == id {
                ranks.push(Arc::new(Rank {
                    name: registry.name.clone(),
                    ensemble: id,
                    priority: registry.priority,
                    position,
                }));
            }
        }
        let best = config.placement.registries.iter().map(|registry| registry.priority).min();
        let is_fallback = ranks.iter().all(|rank| Some(rank.priority) != best);
        let name = config.ensemble(id).map(|ensemble| ensemble.name.clone()).unwrap_or_default();
        Self { name, scope: Arc::new(Scope::new(chroot, config.registries_in(id))), ranks, is_fallback }
    }

    /// The priority of the most preferred registry.
    pub fn priority(&self) -> u32 {
        self.ranks.iter().map(|rank| rank.priority).min().unwrap_or_default()
    }
}

/// One ensemble that has registries.
pub struct Ensemble {
    pub id: EnsembleId,
    pub plan: Plan,
    pub reach: Reach,
    pub names: Names,
    pub spellings: Spellings,
    /// Which lookups wait for its first listing.
    pub wait: Wait,
    /// When this task last ran before a pause, until the session is proven and the changes since are read.
    pub paused_since: Option<Moment>,
    pub unsaved_services: BTreeSet<Arc<str>>,
    pub has_unsaved_names: bool,
    /// One for each registry whose listing is refused, by its position.
    listing_faults: BTreeMap<usize, Indicator>,
}

impl Ensemble {
    pub fn new(id: EnsembleId, plan: Plan, reach: Reach, known: Option<KnownNames>) -> Self {
        Self {
            id,
            reach,
            has_unsaved_names: known.is_some(),
            names: Names::new(known.unwrap_or_default(), plan.scope.clone()),
            spellings: Spellings::default(),
            plan,
            wait: Wait::Always,
            paused_since: None,
            unsaved_services: BTreeSet::new(),
            listing_faults: BTreeMap::new(),
        }
    }

    /// The subject of a fault that is in this ensemble.
    pub fn subject(&self, subject: &str) -> String {
        subject_in(&self.plan.name, subject)
    }

    /// Its names as the catalog spells them. One that is in several registries comes several times.
    pub fn shown_names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.names.all().map(|own| self.spellings.shown(own))
    }

    /// Whether it lists a name of the catalog, in its own spelling.
    pub fn has_name(&self, name: &str) -> bool {
        self.names.contains(self.spellings.own(name))
    }

    /// The registries are about to be asked afresh. `has_lapsed` says that nothing has followed them until now.
    pub fn start_over(&mut self, plan: Plan, has_lapsed: bool) {
        if self.plan != plan {
            self.plan = plan;
            self.listing_faults.clear();
        }
        self.names.restart(self.plan.scope.clone());
        if has_lapsed {
            self.has_unsaved_names |= self.names.known().stale_since.is_none();
            self.names.unconfirm(self.paused_since.unwrap_or_else(Moment::now));
        }
    }

    /// Takes a registry's answer, and says whether it is news.
    pub fn set_listing(&mut self, registry: usize, listing: Result<Listing, Arc<str>>) -> bool {
        match &listing {
            Ok(_) => {
                if let Some(indicator) = self.listing_faults.remove(&registry) {
                    indicator.clear();
                }
            }
            Err(refusal) => {
                let subject = self.subject(self.plan.ranks.get(registry).map_or("", |rank| &rank.name));
                let indicator =
                    self.listing_faults.entry(registry).or_insert_with(|| Indicator::new(Kind::Read, subject));
                // A loaded service is still followed, and the lookup of any other fails by itself.
                indicator.raise("cannot list a registry", refusal, Affected::NO_SERVICE);
            }
        }
        let is_news = if self.reach == Reach::ReadOnly {
            self.names.fill_gap(registry, listing, Moment::now())
        } else {
            self.names.answer(registry, listing, Moment::now())
        };
        self.has_unsaved_names |= is_news;
        is_news
    }

    /// An empty list would take away the last backends that callers have of a service which a quorum has named.
    pub fn doubts(&self, name: &str, readings: &Readings) -> bool {
        let has_instance = || readings.iter().any(|(_, reading)| matches!(reading, Reading::Instance(_)));
        self.reach == Reach::ReadOnly && !self.names.are_provisional() && self.has_name(name) && !has_instance()
    }

    pub fn note_late_listing(&mut self, registry: usize) {
        self.names.mark_late(registry, Moment::now());
        self.has_unsaved_names = true;
        if self.wait == Wait::Always {
            self.wait = Wait::UnlessPeersAnswer;
        }
    }

    pub fn outage(&self) -> Option<&Arc<str>> {
        if let Reach::Out(outage) = &self.reach { Some(outage) } else { None }
    }

    /// Whether lookups do without what has not been read from it.
    pub fn is_out_of_reach(&self) -> bool {
        matches!(self.reach, Reach::Connecting | Reach::Out(_))
    }

    pub fn names_are_known(&self) -> bool {
        self.names.are_known(self.outage().is_some())
    }

    /// Whether its first listing is worth holding up those who want every name, given the best priority among the
    /// ensembles whose names are known.
    pub fn is_awaited(&self, best_known: Option<u32>) -> bool {
        if self.names_are_known() || self.names.refusals().next().is_some() {
            return false;
        }
        match self.unread(self.wait) {
            Content::Loading(Wait::Always) => true,
            Content::Loading(Wait::UnlessPeersAnswer) => best_known.is_none_or(|best| self.plan.priority() < best),
            _ => false,
        }
    }

    /// The content of something that has not been read from this ensemble.
    pub fn unread(&self, wait: Wait) -> Content {
        match &self.reach {
            Reach::Live | Reach::ReadOnly | Reach::Starting(_) => Content::Loading(wait),
            Reach::StartingSlowly(_) => Content::Loading(wait.max(Wait::UnlessPeersAnswer)),
            Reach::Connecting => Content::Failed(Unavailable::Loading.to_string().into()),
            Reach::Out(outage) => Content::Failed(outage.clone()),
        }
    }

    /// When a live session last confirmed the names, unless one does now.
    pub fn stale_since(&self) -> Option<Moment> {
        self.names.known().stale_since.or(self.paused_since)
    }

    /// What each registry has of a name that none lists.
    pub fn empty_parts(&self, earlier: &Parts) -> Vec<Part> {
        let mut parts = Vec::new();
        for (position, registry) in self.plan.ranks.iter().enumerate() {
            let mut stale_since = self.stale_since();
            let content = match self.names.refusals().next() {
                Some(refusal) => Content::Failed(refusal.clone()),
                None if self.names.is_listed(position) => Content::Known(Instances::default()),
                None => self.unread(self.wait),
            };
            if !matches!(content, Content::Known(_)) {
                let since = stale_since.or(earlier.of(registry).and_then(|part| part.stale_since));
                stale_since = Some(since.unwrap_or_else(Moment::now));
            }
            parts.push(Part { registry: registry.clone(), stale_since, content });
        }
        parts
    }
}
