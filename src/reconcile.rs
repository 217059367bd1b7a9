//! Converging ZooKeeper on the nodes that this host wants there.
//!
//! Start-up, a reconnection, an expiry and a tampered node all take one path: read, plan, write, read again.

mod journal;
mod neighbours;
mod plan;
mod rules;
mod site;
mod sites;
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
use crate::store::Node;

/// The nodes that should exist, by instance id. All our other nodes are removed.
#[derive(Clone, Default)]
pub struct Desired {
    pub revision: u64,
    pub claims: BTreeMap<Arc<str>, Claim>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub nodes: Arc<[Node]>,
    /// The service has no verdict yet: a node that is there is kept as it is, and none is created.
    pub provisional: bool,
    /// What the nodes are made from, if operators' rules in ZooKeeper can change them.
    pub ruled: Option<Arc<Publication>>,
}

impl Claim {
    pub fn of(publication: Publication, provisional: bool) -> Self {
        let nodes = publication.nodes(&RuleNodes::new());
        Self { nodes, provisional, ruled: (!publication.rule_trees().is_empty()).then(|| Arc::new(publication)) }
    }
}

/// How far ZooKeeper has come.
#[derive(Default)]
pub struct Report {
    /// The connection on which every node has been tried at least once. 0 while there is none.
    pub connection: u64,
    /// The revision of [`Desired`] that this describes.
    pub revision: u64,
    /// An id that is missing here has no node.
    pub instances: BTreeMap<Arc<str>, Registered>,
}

pub type ReportWatch = watch::Receiver<Arc<Report>>;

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
    /// What is known of `id` as of `revision`.
    pub fn of(&self, id: &str, revision: u64) -> Registered {
        let known = self.instances.get(id).cloned().unwrap_or_default();
        if self.connection == 0 || self.revision < revision {
            Registered { state: State::Pending, ..known }
        } else {
            known
        }
    }
}
