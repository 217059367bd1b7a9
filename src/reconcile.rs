//! Converging ZooKeeper on the nodes that this host wants there.
//!
//! Start-up, a reconnection, an expiry and a tampered node all take one path: read, plan, write, read again.

mod adopted;
mod change_log;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod journal;
mod leftovers;
mod neighbours;
mod path;
mod path_index;
mod paths;
mod plan;
mod protect;
mod room;
mod rules;
mod survey;
mod task;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::Instant;

pub use self::change_log::{ChangeLog, Changed, Cursor};
pub use self::journal::JournalFile;
pub use self::neighbours::check_unrelated;
pub use self::task::run;
use crate::layout::{Publication, RuleNodes};
use crate::model::registry::EnsembleId;
use crate::store::{NodeSpec, Settled, SettledWatch};

/// The nodes that should exist, by instance id. All our other nodes are removed.
#[derive(Default)]
pub struct Desired {
    pub revision: u64,
    claims: BTreeMap<Arc<str>, Claim>,
    changes: ChangeLog,
}

/// The nodes that one instance wants.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// The service that the nodes stand for, if they stand for one.
    pub service: Option<Arc<str>>,
    pub shares: Arc<[Share]>,
    /// The service has no verdict yet: a node that is there is kept as it is, and none is created.
    pub provisional: bool,
}

/// The part of a claim that is in one ensemble.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub ensemble: EnsembleId,
    pub nodes: Arc<[NodeSpec]>,
    /// What the nodes are made from, if operators' rules in ZooKeeper can change them.
    pub ruled: Option<Arc<Publication>>,
}

impl Desired {
    pub fn claim(&self, id: &str) -> Option<&Claim> {
        self.claims.get(id)
    }

    /// Replaces the claims of some ids, or with `None` takes them away.
    pub fn revise(&mut self, revision: u64, claims: impl IntoIterator<Item = (Arc<str>, Option<Claim>)>) {
        self.revision = revision;
        for (id, claim) in claims {
            match claim {
                Some(claim) => self.claims.insert(id.clone(), claim),
                None => self.claims.remove(&id),
            };
            self.changes.note(id);
        }
    }

    /// The id's claim, if that wants nodes in the ensemble.
    fn claim_in(&self, id: &str, ensemble: EnsembleId) -> Option<&Claim> {
        self.claim(id).filter(|claim| claim.share(ensemble).is_some())
    }

    fn shares_in(&self, ensemble: EnsembleId) -> impl Iterator<Item = &Share> {
        self.claims.values().filter_map(move |claim| claim.share(ensemble))
    }
}

impl Claim {
    pub fn of(publication: &Publication, provisional: bool) -> Self {
        let mut shares = Vec::new();
        for ensemble in BTreeSet::from_iter(publication.registries.iter().map(|registry| registry.ensemble)) {
            let mut own = publication.clone();
            own.registries.retain(|registry| registry.ensemble == ensemble);
            let nodes = own.nodes(&RuleNodes::new());
            let ruled = if own.rule_trees().is_empty() { None } else { Some(Arc::new(own)) };
            shares.push(Share { ensemble, nodes, ruled });
        }
        Self { service: Some(publication.registration.name.as_str().into()), shares: shares.into(), provisional }
    }

    fn share(&self, ensemble: EnsembleId) -> Option<&Share> {
        self.shares.iter().find(|share| share.ensemble == ensemble)
    }
}

/// How far one ensemble has come.
#[derive(Default)]
pub struct Report {
    /// The revision of [`Desired`] that this describes. It is `None` until every node has been tried on the present
    /// connection.
    pub revision: Option<u64>,
    /// Since when `revision` has been `None`.
    pub unsettled_since: Option<Instant>,
    /// An id that is missing here has no node.
    pub instances: BTreeMap<Arc<str>, Registered>,
}

/// The latest report of each ensemble that has made one.
#[derive(Default)]
pub struct Reports {
    pub by_ensemble: BTreeMap<EnsembleId, Report>,
    /// The instances that have changed in any of them.
    pub changes: ChangeLog,
}

pub type ReportWatch = watch::Receiver<Reports>;

/// Where a reconciler says how far it has come: in full for `local`, and in brief for the link and for discovery.
/// Dropping it takes the report back.
pub struct Progress {
    ensemble: EnsembleId,
    reports: watch::Sender<Reports>,
    settled: watch::Sender<Option<Settled>>,
    refused: BTreeSet<Arc<str>>,
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.reports.send_modify(|reports| {
            let report = reports.by_ensemble.remove(&self.ensemble).unwrap_or_default();
            for id in report.instances.into_keys() {
                reports.changes.note(id);
            }
        });
    }
}

impl Progress {
    pub fn new(ensemble: EnsembleId, reports: watch::Sender<Reports>) -> Self {
        Self { ensemble, reports, settled: watch::Sender::default(), refused: BTreeSet::new() }
    }

    pub fn settled(&self) -> SettledWatch {
        self.settled.subscribe()
    }

    /// `connection` is the one on which every node has been tried, if there is one. The instances that are not given
    /// stand as they did.
    fn publish(&mut self, connection: Option<u64>, revision: u64, instances: BTreeMap<Arc<str>, Option<Registered>>) {
        for (id, instance) in &instances {
            if instance.as_ref().is_some_and(|instance| instance.state == State::Refused) {
                self.refused.insert(id.clone());
            } else {
                self.refused.remove(id);
            }
        }
        let has_refusals = !self.refused.is_empty();
        let settled = connection.map(|connection| Settled { connection, revision, has_refusals });
        self.reports.send_modify(|reports| reports.update(self.ensemble, settled, instances));
        self.settled.send_replace(settled);
    }
}

impl Reports {
    fn update(
        &mut self,
        ensemble: EnsembleId,
        settled: Option<Settled>,
        instances: BTreeMap<Arc<str>, Option<Registered>>,
    ) {
        let report = self.by_ensemble.entry(ensemble).or_default();
        report.revision = settled.map(|settled| settled.revision);
        report.unsettled_since = settled.is_none().then(|| report.unsettled_since.unwrap_or_else(Instant::now));
        for (id, instance) in instances {
            if report.instances.get(&id) == instance.as_ref() {
                continue;
            }
            match instance {
                Some(instance) => report.instances.insert(id.clone(), instance),
                None => report.instances.remove(&id),
            };
            self.changes.note(id);
        }
    }
}

// This is how one instance stands in ZooKeeper. A doc comment here would enter the OpenAPI document.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Registration")]
pub struct Registered {
    pub state: State,
    pub paths: Vec<String>,
    pub error: Option<String>,
}

/// An instance with several nodes is in the last of these that any node is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "RegistrationState")]
pub enum State {
    #[default]
    Absent,
    Registered,
    /// ZooKeeper has not confirmed what is wanted.
    Pending,
    /// Another live session holds the node.
    Conflict,
    Refused,
}

impl Report {
    /// Whether ZooKeeper has been asked for everything up to `revision` of the desired state.
    pub fn covers(&self, revision: u64) -> bool {
        self.revision.is_some_and(|reported| reported >= revision)
    }

    /// What is known of `id` as of `revision`.
    pub fn of(&self, id: &str, revision: u64) -> Registered {
        let known = self.instances.get(id).cloned().unwrap_or_default();
        if self.covers(revision) { known } else { Registered { state: State::Pending, ..known } }
    }
}
