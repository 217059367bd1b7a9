//! Converging ZooKeeper on the nodes that this host wants there.
//!
//! Start-up, a reconnection, an expiry and a tampered node all take one path: read, plan, write, read again.

mod journal;
mod leftovers;
mod neighbours;
mod path;
mod paths;
mod plan;
mod protect;
mod room;
mod rules;
mod survey;
mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::watch;

pub use self::journal::Journal;
pub use self::task::run;
use crate::layout::{Publication, RuleNodes};
use crate::store::{NodeSpec, Settled, SettledWatch};

/// The nodes that should exist, by instance id. All our other nodes are removed.
#[derive(Clone, Default)]
pub struct Desired {
    pub revision: u64,
    pub claims: BTreeMap<Arc<str>, Claim>,
}

/// The nodes that one instance wants.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// The service that the nodes stand for, if they stand for one.
    pub service: Option<Arc<str>>,
    pub nodes: Arc<[NodeSpec]>,
    /// The service has no verdict yet: a node that is there is kept as it is, and none is created.
    pub provisional: bool,
    /// What the nodes are made from, if operators' rules in ZooKeeper can change them.
    pub ruled: Option<Arc<Publication>>,
}

impl Claim {
    pub fn of(publication: Publication, provisional: bool) -> Self {
        let nodes = publication.nodes(&RuleNodes::new());
        let service = Some(publication.registration.name.as_str().into());
        let ruled = if publication.rule_trees().is_empty() { None } else { Some(Arc::new(publication)) };
        Self { service, nodes, provisional, ruled }
    }
}

/// How far ZooKeeper has come.
#[derive(Default)]
pub struct Report {
    /// The revision of [`Desired`] that this describes. It is `None` until every node has been tried on the present
    /// connection.
    pub revision: Option<u64>,
    /// An id that is missing here has no node.
    pub instances: BTreeMap<Arc<str>, Registered>,
}

pub type ReportWatch = watch::Receiver<Arc<Report>>;

/// Where the reconciler says how far it has come: in full for `local`, and in brief for the link and for discovery.
#[derive(Default)]
pub struct Progress {
    reports: watch::Sender<Arc<Report>>,
    settled: watch::Sender<Option<Settled>>,
}

impl Progress {
    pub fn reports(&self) -> ReportWatch {
        self.reports.subscribe()
    }

    pub fn settled(&self) -> SettledWatch {
        self.settled.subscribe()
    }

    /// `connection` is the one on which every node has been tried, if there is one.
    fn publish(&self, connection: Option<u64>, revision: u64, instances: BTreeMap<Arc<str>, Registered>) {
        let has_refusals = instances.values().any(|instance| instance.state == State::Refused);
        let settled = connection.map(|connection| Settled { connection, revision, has_refusals });
        let report = Report { revision: settled.map(|settled| settled.revision), instances };
        self.reports.send_replace(Arc::new(report));
        self.settled.send_replace(settled);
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
