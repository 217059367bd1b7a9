//! What is degraded now.
//!
//! Each part of the agent that can lose some of its function holds an [`Indicator`]. Raising it is all that the part
//! has to do: the fault then shows once in the log, in `/v1/status`, in `zoocar_faults` and in `zoocar status --check`.

pub mod recurring;
pub mod subjects;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use schemars::JsonSchema;
use serde::Serialize;
use tracing::{info, warn};

use super::history::{self, Note};
use crate::locked;
use crate::model::Timestamp;

/// The raised faults, by the number of their indicator.
static RAISED: Mutex<BTreeMap<u64, Fault>> = Mutex::new(BTreeMap::new());

/// The part of the agent or of its host that a fault is in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "FaultKind")]
pub enum Kind {
    /// A file of the state directory cannot be read or written.
    StateDirectory,
    /// The config file, or a file that it names, does not answer.
    Config,
    /// A service file or a container is refused, or one of its services is left out.
    Source,
    /// Log lines are being dropped.
    Log,
    /// A template's file is behind, or keeps a service's earlier backends.
    Template,
    /// ZooKeeper refuses a read.
    Read,
    /// A registry's root does not exist in ZooKeeper.
    MissingRoot,
    /// ZooKeeper refuses to remove a node of ours.
    Removal,
    /// A host name cannot be resolved.
    Resolver,
    /// The agent is short of descriptors, local ports, threads or memory.
    Resources,
    /// The `zookeeper` settings in the file give no session, and earlier ones serve; or they list more than one ensemble.
    Zookeeper,
    /// The agent cannot publish its state, or cannot take remote commands. This fails no `zoocar status --check`.
    Fleet,
}

impl Kind {
    pub const ALL: [Self; 12] = [
        Self::StateDirectory,
        Self::Config,
        Self::Source,
        Self::Log,
        Self::Template,
        Self::Read,
        Self::MissingRoot,
        Self::Removal,
        Self::Resolver,
        Self::Resources,
        Self::Zookeeper,
        Self::Fleet,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::StateDirectory => "state_directory",
            Self::Config => "config",
            Self::Source => "source",
            Self::Log => "log",
            Self::Template => "template",
            Self::Read => "read",
            Self::MissingRoot => "missing_root",
            Self::Removal => "removal",
            Self::Resolver => "resolver",
            Self::Resources => "resources",
            Self::Zookeeper => "zookeeper",
            Self::Fleet => "fleet",
        }
    }
}

/// The services for which `zoocar status NAME --check` counts a fault.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Affected {
    /// Null stands for every service.
    AllServices,
    /// These names, and those nested below them. The list is empty if the fault costs no service anything.
    Services(Vec<String>),
    /// The same, but an untrusted source has chosen the names. See [`Fault::spare`].
    #[schemars(skip)]
    Claimed(Vec<String>),
}

impl Affected {
    pub const NO_SERVICE: Self = Self::Services(Vec::new());

    pub fn service(name: &str) -> Self {
        Self::Services(vec![name.to_owned()])
    }

    /// The names that a source gives.
    pub fn named_by_source(names: Vec<String>, is_trusted: bool) -> Self {
        if is_trusted { Self::Services(names) } else { Self::Claimed(names) }
    }
}

/// One thing that is degraded now, as the status shows it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Fault {
    pub kind: Kind,
    /// The file, znode, service or host name that the fault is in.
    pub subject: String,
    /// What does not work, and why.
    pub error: String,
    pub services: Affected,
    /// When it began, in RFC 3339.
    pub since: String,
}

impl Fault {
    /// Keeps an untrusted source's fault from counting for a name that `origin`, if that is another source, serves well.
    pub fn spare(&mut self, name: &str, origin: &str) {
        if let Affected::Claimed(names) = &mut self.services
            && self.subject != origin
        {
            names.retain(|claimed| !covers(claimed, name));
        }
    }
}

/// Whether a fault of `affected` counts for `name`, which it does for the same name and for those nested below it.
pub fn covers(affected: &str, name: &str) -> bool {
    let Some((start, rest)) = name.split_at_checked(affected.len()) else { return false };
    start.eq_ignore_ascii_case(affected) && (rest.is_empty() || rest.starts_with('/'))
}

/// Shows whether one subject works. It starts clear, and dropping it withdraws its fault without a log line.
pub struct Indicator {
    number: u64,
    kind: Kind,
    subject: String,
}

impl Indicator {
    pub fn new(kind: Kind, subject: impl Display) -> Self {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        Self { number, kind, subject: subject.to_string() }
    }

    /// Logs `summary` if the fault is new. A fault that is raised again only has its cause and services updated.
    pub fn raise(&self, summary: &'static str, cause: impl Display, services: Affected) {
        let cause = cause.to_string();
        let error = format!("{summary}: {cause}");
        let mut raised = locked(&RAISED);
        if let Some(fault) = raised.get_mut(&self.number) {
            fault.error = error;
            fault.services = services;
            return;
        }
        let since = Timestamp::now().rfc3339();
        raised.insert(self.number, Fault { kind: self.kind, subject: self.subject.clone(), error, services, since });
        // The log has an indicator too, so nothing is logged under the lock.
        drop(raised);
        warn!(kind = self.kind.label(), subject = self.subject, cause, "{summary}");
        Note::new(history::Kind::Fault, format_args!("{summary}: {cause}")).about(&self.subject).record();
    }

    /// Logs the recovery if there was a fault.
    pub fn clear(&self) {
        let cleared = locked(&RAISED).remove(&self.number);
        if let Some(fault) = cleared {
            info!(kind = self.kind.label(), subject = self.subject, "a fault is over");
            Note::new(history::Kind::FaultOver, fault.error).about(&self.subject).record();
        }
    }
}

impl Drop for Indicator {
    fn drop(&mut self) {
        locked(&RAISED).remove(&self.number);
    }
}

/// Every fault that is raised now.
pub fn current() -> Vec<Fault> {
    locked(&RAISED).values().cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn errors_of(subject: &str) -> Vec<String> {
        current().into_iter().filter(|fault| fault.subject == subject).map(|fault| fault.error).collect()
    }

    #[test]
    fn a_fault_shows_once_with_its_latest_cause_until_it_is_cleared_or_dropped() {
        let indicator = Indicator::new(Kind::Log, "shown once");
        indicator.raise("cannot write", "first", Affected::AllServices);
        indicator.raise("cannot write", "second", Affected::AllServices);
        assert_eq!(errors_of("shown once"), ["cannot write: second"]);
        indicator.clear();
        assert!(errors_of("shown once").is_empty());
        indicator.raise("cannot write", "third", Affected::AllServices);
        drop(indicator);
        assert!(errors_of("shown once").is_empty());
    }

    #[test]
    fn the_metric_and_the_status_spell_each_kind_alike() {
        for kind in Kind::ALL {
            assert_eq!(serde_json::to_value(kind).unwrap(), kind.label());
        }
    }
}
