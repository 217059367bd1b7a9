//! One path that we write to, and the reads and writes that settle it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;
use tracing::{info, warn};

use super::plan::{self, Found, NodeState, Owners, Step, Wanted};
use super::protect::containers_above;
use super::survey::Survey;
use super::{Registered, State, neighbours};
use crate::backoff::Backoff;
use crate::layout::format;
use crate::store::{
    Changes, Mode, PacedSession, Session, StoreError, Version, Watch, WatchKind, Znode, parent, without_sequence,
};
use crate::telemetry::metrics::METRICS;

const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// An optional node may be refused for good, and no one is waiting for it.
const LONGEST_OPTIONAL_RETRY: Duration = Duration::from_secs(60);
/// Whoever keeps overwriting our node must not make us spin.
const REPAIR_SPACING: Duration = Duration::from_millis(100);
/// An instance that moves to another path keeps its old node for this long, at most, while the new one awaits a verdict.
const SUCCESSOR_WAIT: Duration = Duration::from_secs(10);
/// No server's `jute.maxbuffer` is as low as this, so a smaller node is never why a connection is dropped.
const SAFE_REQUEST_BYTES: usize = 2 << 10;
/// A large node that this many connections in a row have ended on is taken for the cause, and is tried seldom.
const SUSPICIOUS_LOSSES: u32 = 3;
const SUSPENSION: Duration = Duration::from_secs(60);
/// A sequential node's number, and the length that precedes each path in a transaction.
const PATH_OVERHEAD_BYTES: usize = 14;
/// Only the owners of a directory's nodes are needed, so larger ones are measured instead of fetched.
const MAX_SIBLING_BYTES: usize = 4 << 10;

/// One path, with what is wanted there and how far ZooKeeper has followed.
pub struct ManagedPath {
    path: Arc<str>,
    pub sequential: bool,
    /// Whether an earlier process wrote to this path.
    pub is_inherited: bool,
    /// Whether its nodes fit within the session's [`Room`](super::room::Room).
    pub has_room: bool,
    /// Whether an instance that leaves this path wants no node anywhere.
    pub is_withdrawing: bool,
    wanted: Vec<Wanted>,
    /// The directories that ZooKeeper may remove once our node has left them, from its parent up.
    containers: Vec<String>,
    /// Instances that no longer want a node here, until its removal is confirmed.
    leaving: Vec<Arc<str>>,
    /// Instances that had a node here under an earlier process and want none now, until its removal is confirmed.
    left_behind: Vec<Arc<str>>,
    /// The data that was last wanted here, if another session's node kept it from being written.
    unwritten: Option<Vec<u8>>,
    /// `None` until the wanted nodes have been tried.
    outcome: Option<Result<Vec<NodeState>, WriteRefused>>,
    /// The nodes to read, each with its watch. `None` until they have been looked for on this connection.
    watched: Option<BTreeMap<String, Watch>>,
    /// Whether the last attempt was cancelled or lost its connection, so that the outcome of a write is unknown.
    is_unfinished: bool,
    /// The connections in a row that have ended during an attempt, and when the last one did.
    losses: (u32, Instant),
    due: Option<Instant>,
    postponed_until: Option<Instant>,
    not_before: Instant,
    backoff: Backoff,
}

/// Paths are settled in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// An instance is down or drained, and callers should stop finding it before anything else is done.
    Withdrawal,
    Write(Mode),
    /// Other removals go last, so that an instance whose path changes is never missing.
    Cleanup,
}

/// What one pass over the paths shares.
pub struct Pass<'a> {
    pub session: &'a PacedSession,
    pub owners: Owners<'a>,
    pub changes: &'a Arc<Changes>,
    pub survey: &'a Survey,
    /// The bytes of paths that the session may hold.
    pub room: usize,
}

/// Why the last attempt at a path failed. It is made again after a pause.
#[derive(PartialEq, Debug, thiserror::Error)]
enum WriteRefused {
    /// The store's text names the path.
    #[error("{0}")]
    Refused(String),
    #[error("cannot write {path}: {cause}")]
    Unsettled { path: String, cause: StoreError },
}

/// A write that succeeded.
struct Written {
    /// This is the word that the log and the metric use.
    operation: &'static str,
    path: String,
}

impl ManagedPath {
    pub fn new(path: Arc<str>, sequential: bool, now: Instant) -> Self {
        Self {
            path,
            sequential,
            is_inherited: false,
            has_room: false,
            is_withdrawing: false,
            wanted: Vec::new(),
            containers: Vec::new(),
            leaving: Vec::new(),
            left_behind: Vec::new(),
            unwritten: None,
            outcome: None,
            watched: None,
            is_unfinished: false,
            losses: (0, now),
            due: Some(now),
            postponed_until: None,
            not_before: now,
            backoff: Backoff::default(),
        }
    }

    pub fn path(&self) -> &Arc<str> {
        &self.path
    }

    pub fn wanted(&self) -> &[Wanted] {
        &self.wanted
    }

    /// Notes that an earlier process wrote the nodes of `instances` here.
    pub fn inherit(&mut self, instances: Vec<Arc<str>>) {
        self.is_inherited = true;
        self.left_behind = instances;
        self.left_behind.retain(|id| self.wanted.iter().all(|wanted| wanted.id != *id));
        self.touched();
    }

    /// The instances that want a node here, in order, and then those that may still have one.
    pub fn instances(&self) -> impl Iterator<Item = &Arc<str>> {
        self.wanted.iter().map(|wanted| &wanted.id).chain(&self.leaving).chain(&self.left_behind)
    }

    pub fn want(&mut self, wanted: Vec<Wanted>, now: Instant) {
        if wanted == self.wanted {
            return;
        }
        if let Some(first) = wanted.first() {
            self.containers = containers_above(&first.node);
        }
        self.leaving.extend(self.wanted.iter().map(|old| old.id.clone()));
        self.leaving.retain(|id| wanted.iter().all(|new| new.id != *id));
        self.left_behind.retain(|id| wanted.iter().all(|new| new.id != *id));
        self.wanted = wanted;
        self.is_withdrawing &= !self.leaving.is_empty();
        if !self.wanted.is_empty() {
            self.postponed_until = None;
        }
        self.outcome = None;
        self.due = Some(now);
    }

    pub fn leaving(&self) -> &[Arc<str>] {
        &self.leaving
    }

    /// Leaves an unwanted node in place for a while, since the instance's new node has yet to be written.
    pub fn await_successor(&mut self, awaits: bool, now: Instant) {
        if awaits && self.wanted.is_empty() {
            self.postponed_until.get_or_insert(now + SUCCESSOR_WAIT);
        } else {
            self.postponed_until = None;
        }
    }

    /// A change may end the cause of a refusal, as when an expiry makes room in a quota, so it cuts a pause short.
    pub fn touched(&mut self) {
        self.due = Some(self.due.map_or(self.not_before, |due| due.min(self.not_before)));
    }

    pub fn disconnected(&mut self, now: Instant) {
        if self.is_unfinished {
            self.losses = (self.losses.0 + 1, now);
        }
        self.is_unfinished = false;
        self.watched = None;
        self.due = Some(now);
        self.backoff = Backoff::default();
    }

    pub fn due(&self) -> Option<Instant> {
        self.due.map(|due| self.postponed_until.map_or(due, |until| until.max(due)))
    }

    pub fn stage(&self) -> Stage {
        match self.wanted.first() {
            _ if self.is_withdrawing => Stage::Withdrawal,
            Some(first) => Stage::Write(first.node.mode),
            None => Stage::Cleanup,
        }
    }

    /// A path that the server does not even let us ask about has no node to remove.
    pub fn is_finished(&self) -> bool {
        let is_clear = match &self.outcome {
            Some(Ok(rivals)) => rivals.is_empty() || !self.is_withdrawing,
            Some(Err(_)) | None => false,
        };
        self.wanted.is_empty() && (is_clear || self.drops_connections())
    }

    /// What the wanted nodes add to the transaction that ends the session.
    pub fn session_bytes(&self) -> usize {
        let nodes = match self.wanted.first().map(|first| first.node.mode) {
            Some(Mode::Sequential) => self.wanted.len(),
            Some(Mode::Ephemeral) => 1,
            Some(Mode::Document | Mode::ListItem) | None => 0,
        };
        nodes * (self.path.len() + PATH_OVERHEAD_BYTES)
    }

    fn is_optional(&self) -> bool {
        self.wanted.first().is_some_and(|first| first.node.is_optional)
    }

    fn request_bytes(&self) -> usize {
        self.path.len() + self.wanted.iter().map(|wanted| wanted.node.data.len()).max().unwrap_or(0)
    }

    fn drops_connections(&self) -> bool {
        self.losses.0 >= SUSPICIOUS_LOSSES && self.request_bytes() > SAFE_REQUEST_BYTES
    }

    /// Refuses what would harm ZooKeeper, or cost the other services their connection.
    fn check_harmless(&self, room: usize, now: Instant) -> Result<(), StoreError> {
        let path = excerpt_of(&self.path);
        if !self.has_room && self.session_bytes() > 0 {
            return Err(StoreError::Refused(format!(
                "cannot create {path}: the paths of one agent's nodes may add up to {room} bytes, since \
                 ZooKeeper removes them in one transaction, which its jute.maxbuffer limits; \
                 spread the services over more agents"
            )));
        }
        if self.drops_connections() && now < self.losses.1 + SUSPENSION {
            return Err(StoreError::Refused(format!(
                "cannot write {path}: the server drops the connection over its {} bytes; \
                 make the node smaller, or raise the server's jute.maxbuffer",
                self.request_bytes()
            )));
        }
        Ok(())
    }

    /// It may be cancelled at any point.
    pub async fn settle(&mut self, pass: &Pass<'_>) {
        let outcome = match self.check_harmless(pass.room, Instant::now()) {
            Ok(()) => self.attempt(pass).await,
            Err(refusal) => Err(refusal),
        };
        let longest_retry = if self.is_optional() { LONGEST_OPTIONAL_RETRY } else { LONGEST_RETRY };
        self.due = outcome.is_err().then(|| Instant::now() + self.backoff.next(longest_retry));
        if outcome.is_err() {
            self.not_before = Instant::now() + REPAIR_SPACING;
        }
        match outcome {
            Ok(states) => self.conclude(Ok(states)),
            Err(StoreError::Disconnected) => {}
            Err(StoreError::Refused(why)) => self.conclude(Err(WriteRefused::Refused(why))),
            Err(other) => self.conclude(Err(WriteRefused::Unsettled { path: self.path.to_string(), cause: other })),
        }
    }

    async fn attempt(&mut self, pass: &Pass<'_>) -> Result<Vec<NodeState>, StoreError> {
        // A sequential node may have been created under a name that we never heard.
        if self.is_unfinished {
            self.watched = None;
        }
        self.is_unfinished = true;
        let outcome = self.converge(pass).await;
        if outcome != Err(StoreError::Disconnected) {
            self.is_unfinished = false;
            self.losses.0 = 0;
        }
        outcome
    }

    fn conclude(&mut self, outcome: Result<Vec<NodeState>, WriteRefused>) {
        if self.outcome.as_ref() == Some(&outcome) {
            return;
        }
        match &outcome {
            Err(error) if self.is_optional() => info!(%error, "an optional node is left out"),
            Err(error) => warn!(%error, "ZooKeeper refused a registration; it will be tried again"),
            Ok(states) => {
                if let Some(NodeState::HeldBy(owner)) = states.first() {
                    warn!(error = self.conflict(*owner), "registration conflict");
                }
                if let Some(wanted) = self.wanted.first() {
                    let is_held = matches!(states.first(), Some(NodeState::HeldBy(_)));
                    self.unwritten = if is_held { Some(wanted.node.data.clone()) } else { None };
                }
                let has_rival = self.wanted.is_empty() && !states.is_empty();
                if !has_rival {
                    self.leaving.clear();
                    self.is_withdrawing = false;
                }
                self.left_behind.clear();
                self.backoff = Backoff::default();
            }
        }
        self.outcome = Some(outcome);
    }

    async fn converge(&mut self, pass: &Pass<'_>) -> Result<Vec<NodeState>, StoreError> {
        let mut was_in_place =
            matches!(&self.outcome, Some(Ok(states)) if matches!(states.first(), Some(NodeState::At(_))));
        // A node takes two writes at most; the rest is room for races.
        for _ in 0..2 * self.wanted.len() + self.leaving.len() + 8 {
            let found = self.observe(pass).await?;
            let ours = || found.iter().filter(|found| pass.owners.include(found));
            // Taking a node over from an earlier session repairs nothing.
            was_in_place &= ours().all(|found| found.node.owner == pass.owners.live);
            let step = plan::next(&self.wanted, &found, pass.owners);
            if matches!(step, Step::Create { .. } | Step::Update(..)) && ours().next().is_none() {
                self.check_neighbours(pass).await?;
            }
            let written = match step {
                Step::Settled(states) if self.wanted.is_empty() => return Ok(self.rivals(&found).unwrap_or(states)),
                Step::Settled(states) => return Ok(states),
                Step::Create { node, replacing } => {
                    let operation = if replacing.is_some() { "replace" } else { "create" };
                    pass.session.create(&node, replacing.as_ref()).await.map(|path| Written { operation, path })
                }
                Step::Update(old, data) => {
                    pass.session.update(&old, &data).await.map(|()| Written { operation: "update", path: old.path })
                }
                Step::Delete(old) => {
                    self.delete(&old, pass.session).await.map(|()| Written { operation: "delete", path: old.path })
                }
            };
            let written = match written {
                Err(StoreError::Missing | StoreError::Raced) => continue,
                written => written?,
            };
            self.note_write(&written, was_in_place);
            was_in_place = false;
            self.watch(written.path, pass).await?;
        }
        Err(StoreError::Raced)
    }

    /// An instance has not left while another session's node sends callers to its address and port. That gives one state
    /// for each instance.
    fn rivals(&self, found: &[Found]) -> Option<Vec<NodeState>> {
        let rival = &found.first()?.node;
        let ours = self.unwritten.as_ref()?;
        let stands_for_us = self.is_withdrawing && rival.owner != 0 && format::name_one_endpoint(ours, &rival.data);
        if stands_for_us { Some(vec![NodeState::HeldBy(rival.owner); self.leaving.len()]) } else { None }
    }

    async fn check_neighbours(&self, pass: &Pass<'_>) -> Result<(), StoreError> {
        for wanted in self.wanted.iter().filter(|wanted| !wanted.provisional) {
            neighbours::check(&wanted.node.neighbours, pass.survey).await?;
        }
        Ok(())
    }

    /// ZooKeeper may remove a container as soon as it is empty, so a protected one is made persistent beforehand.
    /// The second attempt is for instances that leave together, each while the other's node is still there.
    async fn delete(&self, node: &Version, session: &dyn Session) -> Result<(), StoreError> {
        // The node goes whether or not its directories can be kept.
        let attempts = join_all(self.containers.iter().map(|directory| session.keep_if_protected(directory))).await;
        session.delete(node).await?;
        let Some(directory) = self.containers.first() else { return Ok(()) };
        let last_attempt = session.keep_if_protected(directory).await;
        for attempt in attempts.into_iter().skip(1).chain([last_attempt]) {
            if let Err(StoreError::Refused(error)) = attempt {
                warn!(error, "a protected directory may be removed with its ACL; create it as a persistent node");
            }
        }
        Ok(())
    }

    fn note_write(&mut self, Written { operation, path }: &Written, is_repair: bool) {
        METRICS.registration_writes.with_label_values(&[operation]).inc();
        if is_repair {
            METRICS.repairs.inc();
            self.not_before = Instant::now() + REPAIR_SPACING;
            warn!(path, operation, "repaired a registration");
        } else if *operation == "delete" {
            info!(path, operation, "deregistered");
        } else {
            info!(path, operation, "registered");
        }
    }

    /// A failure part-way would leave nodes unwatched, so the caller's retry looks for them afresh.
    async fn watch(&mut self, path: String, pass: &Pass<'_>) -> Result<(), StoreError> {
        let mut watched = self.watched.take().unwrap_or_default();
        if !watched.contains_key(&path) {
            // The same kind as a service's watch: before ZooKeeper 3.9, two kinds on one path end each other.
            watched.insert(path.clone(), pass.session.watch(&path, WatchKind::Tree, pass.changes.clone()).await?);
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
            return Ok(vec![self.path.to_string()]);
        }
        let directory = parent(&self.path);
        let siblings = pass.session.list(directory).await?.into_iter().map(|name| format!("{directory}/{name}"));
        let alike: Vec<String> = siblings.filter(|path| without_sequence(path) == Some(&*self.path)).collect();
        let mut ours = Vec::new();
        let mut take = |path: String, node: Result<Znode, StoreError>| {
            let found = node.map(|node| Found { path, node });
            ours.extend(found.ok().filter(|found| pass.owners.include(found)).map(|found| found.path));
        };
        pass.session.read_each(alike, MAX_SIBLING_BYTES, &mut take).await?;
        Ok(ours)
    }

    fn conflict(&self, owner: i64) -> String {
        format!(
            "{} belongs to another live session, {owner:#x}; it is ours once that goes. Do two agents share this id?",
            self.path
        )
    }

    /// Adds this path's part to each of its instances' reports.
    pub fn report(&self, instances: &mut BTreeMap<Arc<str>, Registered>) {
        if self.is_optional() && matches!(self.outcome, Some(Err(_))) {
            return;
        }
        for (position, id) in self.instances().enumerate() {
            let (state, path, error) = match &self.outcome {
                None => (State::Pending, None, None),
                Some(Err(error)) => (State::Refused, None, Some(error.to_string())),
                Some(Ok(states)) => match states.get(position) {
                    None | Some(NodeState::Absent) => (State::Absent, None, None),
                    Some(NodeState::At(path)) => (State::Registered, Some(path.clone()), None),
                    Some(NodeState::HeldBy(owner)) => (State::Conflict, None, Some(self.conflict(*owner))),
                },
            };
            let report = instances.entry(id.clone()).or_default();
            report.state = report.state.max(state);
            report.paths.extend(path);
            report.error = report.error.take().or(error);
        }
    }
}

/// A path can be far too long for a message.
fn excerpt_of(path: &str) -> &str {
    &path[..path.floor_char_boundary(200)]
}

async fn read(paths: Vec<String>, session: &dyn Session) -> Result<Vec<Found>, StoreError> {
    let nodes = session.read(&paths).await?;
    let present = paths.into_iter().zip(nodes).filter(|(_, node)| *node != Err(StoreError::Missing));
    present.map(|(path, node)| Ok(Found { path, node: node? })).collect()
}
