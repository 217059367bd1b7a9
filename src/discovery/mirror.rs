//! Tasks that watch a part of ZooKeeper for the length of one connection, and send what they read.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::listing::Listing;
use super::missing_root::RootFinder;
use super::spellings::respell;
use super::walk::{OptionalTrees, Readings, Walk};
use crate::backoff::Backoff;
use crate::layout::Layout;
use crate::store::audit::Audit;
use crate::store::{Connection, LivePriority, PacedSession, Priority, Session, StoreError};

/// The loads under way at each priority.
pub const LOADS_AT_ONCE: usize = 64;
/// A caller is waiting for each of these, so a small one must not have to wait until large ones are done.
const AWAITED_LOADS_AT_ONCE: usize = 512;
/// A list whose changes, or whose reload, take longer than this to read is stale meanwhile.
const LATE_AFTER: Duration = Duration::from_secs(2);
/// A load waits this long while instances are asked, rather than publish a guess. Lookups wait longer for a load.
const ANSWER_WAIT: Duration = Duration::from_secs(1);
const SPARE_TREES: usize = 64;
/// A changed ACL sends no event, so a refused read is tried again.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// This bounds the rate of those retries in a service with very many unreadable nodes.
const RETRY_PER_NODE: Duration = Duration::from_millis(2);

/// What the mirrors tell the cache. A registry is named by its position.
pub enum Update {
    Names(usize, Result<Listing, Arc<str>>),
    NamesLate(usize),
    /// All of a service's nodes, or why they cannot be followed.
    Loaded(Arc<str>, Result<Readings, Arc<str>>),
    Changed(Arc<str>, Readings),
    Late(Arc<str>),
    /// Each change that came during a pause of the process has been sent, or reported as late.
    CaughtUp,
}

/// What all of one connection's mirrors share.
pub struct Mirror {
    /// The name of the ensemble.
    pub ensemble: Arc<str>,
    pub session: PacedSession,
    pub chroot: String,
    pub audit: Arc<Audit>,
    pub layouts: Vec<Arc<dyn Layout>>,
    pub optional_trees: watch::Sender<OptionalTrees>,
    pub root_finder: RootFinder,
    updates: mpsc::Sender<Update>,
    /// One for each priority but that of our own nodes. They have no permits until [`Self::allow_loads`].
    loads: [Semaphore; Priority::Own as usize],
    /// Has a token for each mirror that knows of a change and has not sent it yet.
    behind: TaskTracker,
}

impl Mirror {
    pub fn new(
        ensemble: Arc<str>,
        connection: &Connection,
        layouts: Vec<Arc<dyn Layout>>,
        root_finder: RootFinder,
        updates: mpsc::Sender<Update>,
    ) -> Self {
        let behind = TaskTracker::new();
        // Only a closed tracker reports that it is empty.
        behind.close();
        Self {
            ensemble,
            session: connection.session.at(Priority::InUse),
            chroot: connection.chroot.clone(),
            audit: connection.audit.clone(),
            layouts,
            optional_trees: watch::Sender::default(),
            root_finder,
            updates,
            loads: std::array::from_fn(|_| Semaphore::new(0)),
            behind,
        }
    }

    pub fn allow_loads(&self) {
        self.loads[Priority::Bulk as usize].add_permits(LOADS_AT_ONCE);
        self.loads[Priority::InUse as usize].add_permits(LOADS_AT_ONCE);
        self.loads[Priority::Awaited as usize].add_permits(AWAITED_LOADS_AT_ONCE);
    }

    /// Sends [`Update::CaughtUp`], unless the connection turns out to be over.
    pub async fn catch_up_after_pause(self: Arc<Self>) {
        // The events that waited in the socket come before this reply. Even a refusal proves the session.
        while let Err(StoreError::Disconnected | StoreError::Throttled) = self.session.stat("").await {
            sleep(LATE_AFTER).await;
        }
        tokio::task::yield_now().await;
        _ = timeout(LATE_AFTER, self.behind.wait()).await;
        self.send(Update::CaughtUp).await;
    }

    /// Follows one service, which this ensemble calls `spelling`.
    ///
    /// There may be tens of thousands of these tasks, and nearly all of them wait. Each step that does work is
    /// therefore boxed, so that it takes memory only while it runs.
    pub async fn service(self: Arc<Self>, name: Arc<str>, spelling: Arc<str>, priority: Arc<LivePriority>) {
        let session = self.session.following(priority);
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.walk_once(&name, &spelling, &session).await else { continue };
            Box::pin(self.pause(error, &mut backoff, |why| Update::Loaded(name.clone(), Err(why)))).await;
        }
    }

    /// Loads a service and follows its changes, until it has to be walked afresh.
    async fn walk_once(&self, name: &Arc<str>, spelling: &str, session: &PacedSession) -> Result<(), StoreError> {
        let mut optional_trees = self.optional_trees.subscribe();
        let mut walk = Walk::new(spelling, session, &self.layouts, &self.audit);
        let load = async {
            let turn = self.turn_to_load(session.priority()).await;
            walk.adopt(&optional_trees.borrow_and_update());
            Box::pin(self.load(name, &mut walk, turn)).await
        };
        Box::pin(self.report_if_late(load, || Update::Late(name.clone()))).await.0?;
        // Each of a Dubbo application's releases adds a tree, and only starting over drops the old ones.
        let most_trees = walk.trees() * 2 + SPARE_TREES;
        let mut backoff = Backoff::default();
        let mut retry = None;
        while walk.trees() <= most_trees && !walk.is_out_of_step {
            if walk.unreadable.is_empty() {
                backoff = Backoff::default();
            } else if retry.is_none() {
                let pause = backoff.next(LONGEST_RETRY) + RETRY_PER_NODE * walk.unreadable.len() as u32;
                retry = Some(Box::pin(sleep(pause)));
            }
            let paths = tokio::select! {
                paths = walk.changes.take() => paths,
                Ok(()) = optional_trees.changed() => {
                    walk.adopt(&optional_trees.borrow_and_update());
                    BTreeSet::new()
                }
                Some(()) = OptionFuture::from(retry.as_mut()) => {
                    retry = None;
                    walk.unreadable.iter().map(|(_, path)| path.to_string()).collect()
                }
            };
            Box::pin(self.read_changes(name, &mut walk, paths)).await?;
        }
        Ok(())
    }

    /// A service whose priority rises while it waits moves to the shorter queue.
    async fn turn_to_load(&self, priority: &LivePriority) -> Option<SemaphorePermit<'_>> {
        loop {
            let changed = priority.changed();
            tokio::select! {
                turn = self.loads[priority.get() as usize].acquire() => return turn.ok(),
                () = changed => {}
            }
        }
    }

    async fn load(
        &self,
        name: &Arc<str>,
        walk: &mut Walk<'_>,
        turn: Option<SemaphorePermit<'_>>,
    ) -> Result<(), StoreError> {
        let mut readings = walk.catch_up(BTreeSet::new()).await?;
        if walk.is_provisional() {
            drop(turn);
            readings.extend(await_answers(walk).await?);
        }
        respell(&mut readings, name);
        self.send(Update::Loaded(name.clone(), Ok(readings))).await;
        Ok(())
    }

    async fn read_changes(
        &self,
        name: &Arc<str>,
        walk: &mut Walk<'_>,
        paths: BTreeSet<String>,
    ) -> Result<(), StoreError> {
        let reading = Box::pin(walk.catch_up(paths));
        let (readings, was_late) = self.report_if_late(reading, || Update::Late(name.clone())).await;
        let mut readings = readings?;
        respell(&mut readings, name);
        // The new walk's load replaces everything, and until then the list keeps what it has.
        if !walk.is_out_of_step && (was_late || !readings.is_empty()) {
            self.send(Update::Changed(name.clone(), readings)).await;
        }
        Ok(())
    }

    /// Runs `work` to its end, and sends `late` if that takes long. It also says whether it did.
    pub async fn report_if_late<T>(&self, work: impl Future<Output = T>, late: impl FnOnce() -> Update) -> (T, bool) {
        let _behind = self.behind.token();
        let mut work = pin!(work);
        if let Ok(outcome) = timeout(LATE_AFTER, &mut work).await {
            return (outcome, false);
        }
        Box::pin(self.send(late())).await;
        (work.await, true)
    }

    /// Reports an error that does not end the connection, and waits before the next attempt.
    pub async fn pause(&self, error: StoreError, backoff: &mut Backoff, refusal: impl FnOnce(Arc<str>) -> Update) {
        if error != StoreError::Disconnected {
            self.send(refusal(error.to_string().into())).await;
        }
        sleep(backoff.next(LONGEST_RETRY)).await;
    }

    pub async fn send(&self, update: Update) {
        _ = self.updates.send(update).await;
    }
}

/// Follows changes until the walk's guesses are settled, or the wait is over.
async fn await_answers(walk: &mut Walk<'_>) -> Result<Readings, StoreError> {
    let deadline = Instant::now() + ANSWER_WAIT;
    let mut readings = Readings::new();
    while walk.is_provisional() && Instant::now() < deadline {
        let Ok(paths) = timeout_at(deadline, walk.changes.take()).await else { break };
        readings.extend(walk.catch_up(paths).await?);
    }
    Ok(readings)
}
