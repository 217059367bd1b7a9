//! How far each ensemble has come with a local service, from the reconcilers' reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::config::Config;
use crate::model::registry::EnsembleId;
use crate::model::service::Service;
use crate::reconcile::{Registered, Report, Reports, State};

/// An ensemble that has been out of reach for this long is not waited for, once another has answered.
const LONG_GONE: Duration = Duration::from_secs(5);

/// Why ZooKeeper does not show a change. The agent goes on trying.
#[derive(Debug, thiserror::Error)]
pub enum Unconfirmed {
    #[error("ZooKeeper is out of reach")]
    OutOfReach,
    /// Some of several ensembles have not answered, and none refuses. The text says how each stands.
    #[error("{0}")]
    Partly(String),
    #[error("{0}")]
    Refused(String),
}

/// The ensembles that a service is written to.
pub fn ensembles_of(service: &Service) -> BTreeSet<EnsembleId> {
    service.registries.iter().map(|registry| registry.ensemble).collect()
}

/// How something stands in each ensemble that it concerns.
pub struct Confirmation {
    by_name: Vec<(Arc<str>, Registered)>,
    /// Whether an ensemble that is connected has yet to answer.
    is_under_way: bool,
    /// Whether one has yet to answer that may well do so soon, as after a short break.
    is_expected: bool,
    /// Whether the agent has several ensembles, so that messages have to name them.
    has_several: bool,
}

impl Confirmation {
    /// One instance, as of `revision`. An ensemble that it is no longer written to counts while a node is left there.
    pub fn of_instance(
        id: &str,
        revision: u64,
        written: &BTreeSet<EnsembleId>,
        reports: &Reports,
        config: &Config,
    ) -> Self {
        let has_node = |report: &Report| report.instances.contains_key(id);
        Self::gather(written, reports, config, has_node, |report| report.of(id, revision))
    }

    /// All instances together, as of `revision`.
    pub fn of_all(revision: u64, written: &BTreeSet<EnsembleId>, reports: &Reports, config: &Config) -> Self {
        let worst = |report: &Report| {
            let pending = report.instances.values().find(|instance| instance.state == State::Pending);
            match pending.or(report.instances.values().max_by_key(|instance| instance.state)) {
                _ if !report.covers(revision) => Registered { state: State::Pending, ..Registered::default() },
                worst => worst.cloned().unwrap_or_default(),
            }
        };
        Self::gather(written, reports, config, |report| !report.instances.is_empty(), worst)
    }

    fn gather(
        written: &BTreeSet<EnsembleId>,
        reports: &Reports,
        config: &Config,
        has_node: impl Fn(&Report) -> bool,
        read: impl Fn(&Report) -> Registered,
    ) -> Self {
        let mut all = Self {
            by_name: Vec::new(),
            is_under_way: false,
            is_expected: false,
            has_several: config.ensembles.len() > 1,
        };
        let no_report = Report::default();
        for ensemble in &config.ensembles {
            let report = reports.by_ensemble.get(&ensemble.id).unwrap_or(&no_report);
            let is_connected = report.revision.is_some();
            if written.contains(&ensemble.id) || has_node(report) {
                let registered = read(report);
                all.is_under_way |= is_connected && registered.state == State::Pending;
                let is_long_gone = report.unsettled_since.is_some_and(|since| since.elapsed() >= LONG_GONE);
                all.is_expected |= !is_long_gone && registered.state == State::Pending;
                all.by_name.push((ensemble.name.clone(), registered));
            }
        }
        all
    }

    fn states(&self) -> impl Iterator<Item = State> {
        self.by_name.iter().map(|(_, registered)| registered.state)
    }

    /// It is `None` for an ensemble that this does not concern.
    pub fn state_in(&self, ensemble: &str) -> Option<State> {
        self.by_name.iter().find(|(name, _)| **name == *ensemble).map(|(_, registered)| registered.state)
    }

    /// Whether every ensemble has answered.
    fn is_settled(&self) -> bool {
        self.states().all(|state| state != State::Pending)
    }

    /// Whether some ensemble has answered, or none has to.
    pub fn has_an_answer(&self) -> bool {
        self.is_settled() || self.states().any(|state| state != State::Pending)
    }

    /// Whether some ensemble has answered, and waiting for the others is unlikely to help.
    pub fn is_as_settled_as_expected(&self) -> bool {
        self.has_an_answer() && !self.is_expected
    }

    /// Whether some ensemble has answered, and the others are out of reach.
    pub fn is_settled_where_reachable(&self) -> bool {
        self.has_an_answer() && !self.is_under_way
    }

    /// All ensembles taken together, as the nodes in one are.
    pub fn overall(&self) -> Registered {
        let mut overall = Registered::default();
        for (name, registered) in &self.by_name {
            overall.state = overall.state.max(registered.state);
            overall.paths.extend_from_slice(&registered.paths);
            if let (None, Some(error)) = (&overall.error, &registered.error) {
                overall.error = Some(if self.has_several { format!("in {name}: {error}") } else { error.clone() });
            }
        }
        overall
    }

    /// It is empty if the agent has only one ensemble.
    pub fn by_ensemble(&self) -> BTreeMap<Arc<str>, Registered> {
        self.by_name.iter().filter(|_| self.has_several).cloned().collect()
    }

    /// Succeeds if every ensemble is known to hold what is wanted.
    pub fn check(&self) -> Result<(), Unconfirmed> {
        let mut confirming = Vec::new();
        let mut others = Vec::new();
        let mut refusal = None;
        for (name, registered) in &self.by_name {
            match (registered.state, &registered.error) {
                (State::Absent | State::Registered, _) => confirming.push(&**name),
                (_, Some(error)) => {
                    others.push(format!("in {name}: {error}"));
                    refusal.get_or_insert(error);
                }
                (_, None) => others.push(format!("{name} is out of reach")),
            }
        }
        if others.is_empty() {
            return Ok(());
        }
        if !self.has_several {
            return Err(refusal.cloned().map_or(Unconfirmed::OutOfReach, Unconfirmed::Refused));
        }
        let confirming = if confirming.is_empty() { "no ensemble".into() } else { confirming.join(", ") };
        let text = format!("{}; confirmed by {confirming}", others.join("; "));
        Err(if refusal.is_some() { Unconfirmed::Refused(text) } else { Unconfirmed::Partly(text) })
    }
}
