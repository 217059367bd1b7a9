//! One path that we write to, and the reads and writes that settle it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::neighbours::Inspection;
use super::plan::{self, Found, Owners, Standing, Step, Wanted};
use super::survey::Survey;
use super::{Registered, State};
use crate::backoff::Backoff;
use crate::metrics::METRICS;
use crate::store::{Changes, Mode, Parents, Scope, Session, StoreError, Version, Watch, parent, without_sequence};

const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// Whoever keeps overwriting our node must not make us spin.
const REPAIR_SPACING: Duration = Duration::from_millis(100);

pub struct Site {
    path: String,
    pub sequential: bool,
    wanted: Vec<Wanted>,
    /// Whether ZooKeeper may remove the directory once our node has left it.
    is_in_container: bool,
    /// Instances that no longer want a node here, until its removal is confirmed.
    leaving: Vec<Arc<str>>,
    /// `None` until the wanted nodes have been tried.
    outcome: Option<Result<Vec<Standing>, String>>,
    /// The nodes to read, each with its watch. `None` until they have been looked for on this connection.
    watched: Option<BTreeMap<String, Watch>>,
    pub due: Option<Instant>,
    not_before: Instant,
    backoff: Backoff,
}

/// What one pass over the sites shares.
pub struct Pass<'a> {
    pub session: &'a dyn Session,
    pub owners: Owners<'a>,
    pub changes: &'a Arc<Changes>,
    pub survey: &'a Survey,
}

impl Site {
    pub fn new(path: String, sequential: bool) -> Self {
        let now = Instant::now();
        Self {
            path,
            sequential,
            wanted: Vec::new(),
            is_in_container: false,
            leaving: Vec::new(),
            outcome: None,
            watched: None,
            due: Some(now),
            not_before: now,
            backoff: Backoff::default(),
        }
    }

    pub fn want(&mut self, wanted: Vec<Wanted>) {
        if wanted != self.wanted {
            self.is_in_container |= wanted.iter().any(|wanted| wanted.node.parents != Parents::Persistent);
            self.leaving.extend(self.wanted.iter().map(|old| old.id.clone()));
            self.leaving.retain(|id| wanted.iter().all(|new| new.id != *id));
            (self.wanted, self.outcome, self.due) = (wanted, None, Some(Instant::now()));
        }
    }

    pub fn touched(&mut self) {
        self.due = self.due.or(Some(self.not_before));
    }

    pub fn disconnected(&mut self) {
        (self.watched, self.due, self.backoff) = (None, Some(Instant::now()), Backoff::default());
    }

    /// Sites are settled in this order. Removals go last, so an instance whose path changes is never missing.
    pub fn stage(&self) -> (bool, Option<Mode>) {
        (self.wanted.is_empty(), self.wanted.first().map(|first| first.node.mode))
    }

    pub fn is_finished(&self) -> bool {
        self.wanted.is_empty() && matches!(self.outcome, Some(Ok(_)))
    }

    pub async fn settle(&mut self, pass: &Pass<'_>) {
        let outcome = self.converge(pass).await;
        self.due = outcome.is_err().then(|| Instant::now() + self.backoff.next(LONGEST_RETRY));
        if outcome == Err(StoreError::Disconnected) {
            self.watched = None;
            return;
        }
        let outcome = outcome.map_err(|error| match error {
            StoreError::Refused(why) => why,
            other => format!("cannot write {}: {other}", self.path),
        });
        match &outcome {
            same if self.outcome.as_ref() == Some(same) => {}
            Err(error) => warn!(%error, "ZooKeeper refused a registration; it will be tried again"),
            Ok(standings) => {
                if let Some(Standing::HeldBy(owner)) = standings.first() {
                    warn!(error = self.conflict(*owner), "registration conflict");
                }
                (self.leaving, self.backoff) = (Vec::new(), Backoff::default());
            }
        }
        self.outcome = Some(outcome);
    }

    async fn converge(&mut self, pass: &Pass<'_>) -> Result<Vec<Standing>, StoreError> {
        let mut was_in_place =
            matches!(&self.outcome, Some(Ok(standings)) if matches!(standings.first(), Some(Standing::At(_))));
        // A node takes two writes at most; the rest is room for races.
        for _ in 0..2 * self.wanted.len() + self.leaving.len() + 8 {
            let found = self.observe(pass).await?;
            // Taking a node over from an earlier session repairs nothing.
            was_in_place &=
                found.iter().all(|found| found.node.owner == pass.owners.live || !pass.owners.include(found));
            let step = plan::next(&self.wanted, &found, pass.owners);
            if matches!(step, Step::Create { .. } | Step::Update(..))
                && !found.iter().any(|found| pass.owners.include(found))
            {
                let inspection = Inspection { survey: pass.survey, session: pass.session };
                for wanted in self.wanted.iter().filter(|wanted| !wanted.provisional) {
                    inspection.check(&wanted.node.neighbours).await?;
                }
            }
            let written = match step {
                Step::Settled(standings) => return Ok(standings),
                Step::Create { node, replacing } => {
                    let operation = if replacing.is_some() { "replace" } else { "create" };
                    pass.session.create(&node, replacing.as_ref()).await.map(|path| (operation, path))
                }
                Step::Update(old, data) => pass.session.update(&old, &data).await.map(|()| ("update", old.path)),
                Step::Delete(old) => self.delete(&old, pass.session).await.map(|()| ("delete", old.path)),
            };
            let (operation, path) = match written {
                Err(StoreError::Missing | StoreError::Raced) => continue,
                written => written?,
            };
            METRICS.registration_writes.with_label_values(&[operation]).inc();
            if std::mem::take(&mut was_in_place) {
                METRICS.repairs.inc();
                self.not_before = Instant::now() + REPAIR_SPACING;
                warn!(path, operation, "repaired a registration");
            } else {
                info!(path, operation, "{}", if operation == "delete" { "deregistered" } else { "registered" });
            }
            self.watch(path, pass).await?;
        }
        Err(StoreError::Raced)
    }

    /// ZooKeeper may remove a container as soon as it is empty, so a protected one is made persistent beforehand.
    /// The second attempt is for instances that leave together, each while the other's node is still there.
    async fn delete(&self, node: &Version, session: &dyn Session) -> Result<(), StoreError> {
        if !self.is_in_container {
            return session.delete(node).await;
        }
        // The node goes whether or not its directory can be kept.
        let directory = parent(&node.path);
        let _ = session.keep_if_protected(directory).await;
        session.delete(node).await?;
        if let Err(StoreError::Refused(error)) = session.keep_if_protected(directory).await {
            warn!(error, "a protected directory may be removed with its ACL; create it as a persistent node");
        }
        Ok(())
    }

    /// A failure part-way would leave nodes unwatched, so the caller's retry looks for them afresh.
    async fn watch(&mut self, path: String, pass: &Pass<'_>) -> Result<(), StoreError> {
        let mut watched = self.watched.take().unwrap_or_default();
        if !watched.contains_key(&path) {
            // The same scope as a service's watch: before ZooKeeper 3.9, two scopes on one path end each other.
            watched.insert(path.clone(), pass.session.watch(&path, Scope::Tree, pass.changes.clone()).await?);
        }
        self.watched = Some(watched);
        Ok(())
    }

    async fn observe(&mut self, pass: &Pass<'_>) -> Result<Vec<Found>, StoreError> {
        if self.watched.is_none() {
            for path in self.locate(pass).await? {
                self.watch(path, pass).await?;
            }
        }
        let watched = self.watched.get_or_insert_default();
        let found = read(watched.keys().cloned().collect(), pass.session).await?;
        watched.retain(|path, _| !self.sequential || found.iter().any(|found| found.path == *path));
        Ok(found)
    }

    /// A sequential node may be there under any number: from a predecessor, or from a create whose reply was lost.
    async fn locate(&self, pass: &Pass<'_>) -> Result<Vec<String>, StoreError> {
        if !self.sequential {
            return Ok(vec![self.path.clone()]);
        }
        let directory = parent(&self.path);
        let siblings = pass.session.list(directory).await?.into_iter().map(|name| format!("{directory}/{name}"));
        let alike: Vec<String> = siblings.filter(|path| without_sequence(path) == Some(&self.path)).collect();
        Ok(readable(alike, pass.session)
            .await?
            .into_iter()
            .filter(|found| pass.owners.include(found))
            .map(|found| found.path)
            .collect())
    }

    fn conflict(&self, owner: i64) -> String {
        format!(
            "{} belongs to another live session, {owner:#x}; it is ours once that goes. Do two agents share this id?",
            self.path
        )
    }

    /// Adds this site's part to each of its instances' reports.
    pub fn report(&self, instances: &mut BTreeMap<Arc<str>, Registered>) {
        let ids = self.wanted.iter().map(|wanted| &wanted.id).chain(&self.leaving);
        for (position, id) in ids.enumerate() {
            let (state, path, error) = match &self.outcome {
                None => (State::Pending, None, None),
                Some(Err(error)) => (State::Refused, None, Some(error.clone())),
                Some(Ok(standings)) => match standings.get(position) {
                    None | Some(Standing::Absent) => (State::Absent, None, None),
                    Some(Standing::At(path)) => (State::Registered, Some(path.clone()), None),
                    Some(Standing::HeldBy(owner)) => (State::Conflict, None, Some(self.conflict(*owner))),
                },
            };
            let report = instances.entry(id.clone()).or_default();
            report.state = report.state.max(state);
            report.paths.extend(path);
            report.error = report.error.take().or(error);
        }
    }
}

pub async fn readable(paths: Vec<String>, session: &dyn Session) -> Result<Vec<Found>, StoreError> {
    let nodes = session.read(&paths).await?;
    Ok(paths.into_iter().zip(nodes).filter_map(|(path, node)| Some(Found { path, node: node.ok()? })).collect())
}

async fn read(paths: Vec<String>, session: &dyn Session) -> Result<Vec<Found>, StoreError> {
    let nodes = session.read(&paths).await?;
    let present = paths.into_iter().zip(nodes).filter(|(_, node)| *node != Err(StoreError::Missing));
    present.map(|(path, node)| Ok(Found { path, node: node? })).collect()
}
