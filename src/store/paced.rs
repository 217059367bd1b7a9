//! A session that keeps its reads within a budget, so that they harm neither the server nor each other.
//!
//! Replies come in the order of their requests. What a request waits for is therefore all that is in flight before
//! it, and keeping that small is what lets our own writes and urgent reads pass a bulk load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::budget::{self, ReadHistory, Sample};
use super::{Acl, Changes, LivePriority, NodeSpec, Priority, Session, StoreError, Version, Watch, WatchKind, Znode};
use crate::backoff::Backoff;

/// ZooKeeper works on the next request of a bulk read while we decode the reply to one.
const REQUESTS_PER_READ: usize = 2;
/// A request of at most this many units is small.
const SMALL_UNITS: usize = 16;
const STATS_AT_ONCE: usize = 32;
const THROTTLED_ATTEMPTS: usize = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// One connection's session, as used at some priority. Clones share the connection's budget.
#[derive(Clone)]
pub struct PacedSession {
    shared: Arc<Shared>,
    priority: Arc<LivePriority>,
}

struct Shared {
    session: Arc<dyn Session>,
    history: Arc<ReadHistory>,
    has_halved: AtomicBool,
    own: Lane,
    in_use: Lane,
    bulk: Lane,
}

/// A share of the budget, which the other priorities cannot use up.
struct Lane {
    /// The units that large requests share.
    units: usize,
    for_large: Semaphore,
    /// Small requests have units of their own, so that they never queue behind large ones.
    for_small: Semaphore,
    /// See [`Sample::risk`].
    risk: Semaphore,
}

impl Lane {
    fn new(units: usize, small_units: usize) -> Self {
        Self {
            units,
            for_large: Semaphore::new(units),
            for_small: Semaphore::new(small_units),
            risk: Semaphore::new(budget::MAX_RISK),
        }
    }
}

/// Paths to read in one request, and what that is expected to cost.
#[derive(Default)]
struct Batch {
    paths: Vec<String>,
    units: usize,
}

type Replies = Vec<(String, Result<Znode, StoreError>)>;

/// Takes each path with what was read of it.
pub type Sink<'a> = &'a mut (dyn FnMut(String, Result<Znode, StoreError>) + Send);

impl PacedSession {
    /// It has the priority of our own registrations.
    pub fn new(session: Arc<dyn Session>, history: Arc<ReadHistory>) -> Self {
        let shared = Shared {
            session,
            history,
            has_halved: AtomicBool::new(false),
            own: Lane::new(64, 128),
            in_use: Lane::new(128, 64),
            bulk: Lane::new(64, 64),
        };
        Self { shared: Arc::new(shared), priority: LivePriority::new(Priority::Own) }
    }

    pub fn at(&self, priority: Priority) -> Self {
        self.following(LivePriority::new(priority))
    }

    /// Each request has the priority that holds when it is made.
    pub fn following(&self, priority: Arc<LivePriority>) -> Self {
        Self { shared: self.shared.clone(), priority }
    }

    pub fn priority(&self) -> &LivePriority {
        &self.priority
    }

    /// Reads any number of nodes, in any order. Data over `max_bytes` is omitted, and is fetched once at most.
    pub async fn read_each(&self, paths: Vec<String>, max_bytes: usize, sink: Sink<'_>) -> Result<(), StoreError> {
        self.read_from(Sample::default(), paths, max_bytes, sink).await
    }

    /// The same connection with paths that start at ZooKeeper's own root, unless this one's do. It has its own budget.
    pub fn above_chroot(&self) -> Option<Self> {
        let session = self.shared.session.without_chroot()?;
        Some(Self::new(session, self.shared.history.clone()))
    }

    /// `sample` is what is known of the nodes' sizes beforehand.
    async fn read_from(
        &self,
        sample: Sample,
        mut paths: Vec<String>,
        max_bytes: usize,
        sink: Sink<'_>,
    ) -> Result<(), StoreError> {
        let mut doubtful: Vec<_> = paths.extract_if(.., |path| self.shared.history.was_oversized(path)).collect();
        fastrand::shuffle(&mut paths);
        let unread = self.read_while_worthwhile(sample, paths, max_bytes, sink).await?;
        doubtful.extend(unread);
        for paths in doubtful.chunks(STATS_AT_ONCE) {
            for (path, node) in self.measure_and_fetch(paths.to_vec(), max_bytes).await? {
                sink(path, node);
            }
        }
        Ok(())
    }

    /// Stops once most of the bytes are of no use, and gives the paths that it has not read.
    async fn read_while_worthwhile(
        &self,
        mut sample: Sample,
        mut paths: Vec<String>,
        max_bytes: usize,
        sink: Sink<'_>,
    ) -> Result<Vec<String>, StoreError> {
        let mut requests = FuturesUnordered::new();
        let mut nodes_in_flight = 0;
        loop {
            let is_worthwhile = sample.mean_bytes().is_none_or(|mean| mean <= max_bytes);
            let room = sample.window() - nodes_in_flight;
            if is_worthwhile && room > 0 && requests.len() < REQUESTS_PER_READ && !paths.is_empty() {
                let batch = self.next_batch(&mut paths, room, sample);
                nodes_in_flight += batch.paths.len();
                requests.push(self.read_batch(batch, sample, max_bytes));
                continue;
            }
            let Some(replies) = requests.next().await else { return Ok(paths) };
            for (path, node) in replies? {
                nodes_in_flight -= 1;
                if let Ok(node) = &node {
                    sample.add(node.size());
                }
                sink(path, node);
            }
        }
    }

    /// Takes at least one path.
    fn next_batch(&self, paths: &mut Vec<String>, max_nodes: usize, sample: Sample) -> Batch {
        let halvings = self.shared.history.halvings(Instant::now());
        let max_units = self.max_batch_units();
        let mut batch = Batch::default();
        while let Some(path) = paths.pop() {
            let cost = budget::cost(&path, sample.expected_bytes(), halvings);
            let is_full = batch.paths.len() == max_nodes || batch.units + cost > max_units;
            if is_full && !batch.paths.is_empty() {
                paths.push(path);
                break;
            }
            batch.units += cost;
            batch.paths.push(path);
        }
        batch
    }

    fn max_batch_units(&self) -> usize {
        self.lane().units / REQUESTS_PER_READ
    }

    /// Many reads that have each seen little could add up to a flood, so only so many go by their samples at once.
    async fn read_batch(&self, batch: Batch, sample: Sample, max_bytes: usize) -> Result<Replies, StoreError> {
        let risk = sample.risk(batch.paths.len());
        match self.lane().risk.try_acquire_many(risk as u32) {
            Ok(_taken) => self.fetch(batch, max_bytes).await,
            Err(_) => self.measure_and_fetch(batch.paths, max_bytes).await,
        }
    }

    /// Asks for the nodes' sizes first, and then fetches those that are worth it at their true cost.
    async fn measure_and_fetch(&self, paths: Vec<String>, max_bytes: usize) -> Result<Replies, StoreError> {
        let measured = join_all(paths.iter().map(|path| self.stat(path))).await;
        let halvings = self.shared.history.halvings(Instant::now());
        let mut replies = Replies::new();
        let mut batch = Batch::default();
        for (path, node) in paths.into_iter().zip(measured) {
            let bytes = match node {
                Err(error @ (StoreError::Disconnected | StoreError::Throttled)) => return Err(error),
                Ok(node) if node.size() <= max_bytes => node.size(),
                Ok(oversized) => {
                    self.shared.history.note_oversized(&path);
                    replies.push((path, Ok(oversized)));
                    continue;
                }
                Err(error) => {
                    replies.push((path, Err(error)));
                    continue;
                }
            };
            self.shared.history.forget_if_small(&path, bytes);
            let cost = budget::cost(&path, bytes, halvings);
            if batch.units + cost > self.max_batch_units() {
                let full_batch = std::mem::take(&mut batch);
                replies.extend(self.fetch(full_batch, max_bytes).await?);
            }
            batch.units += cost;
            batch.paths.push(path);
        }
        replies.extend(self.fetch(batch, max_bytes).await?);
        Ok(replies)
    }

    async fn fetch(&self, Batch { paths, units }: Batch, max_bytes: usize) -> Result<Replies, StoreError> {
        if paths.is_empty() {
            return Ok(Replies::new());
        }
        let mut in_flight = InFlight { shared: &self.shared, is_batch: paths.len() > 1, outcome: None };
        let nodes = self.request(units, || self.shared.session.read(&paths)).await;
        in_flight.outcome = Some(nodes.as_ref().map(drop).map_err(StoreError::clone));
        let mut replies: Replies = paths.into_iter().zip(nodes?).collect();
        for (path, node) in &mut replies {
            if let Ok(node) = node
                && node.data.len() > max_bytes
            {
                self.shared.history.note_oversized(path);
                node.omit_data();
            }
        }
        Ok(replies)
    }

    fn lane(&self) -> &Lane {
        match self.priority.get() {
            Priority::Own => &self.shared.own,
            Priority::Awaited | Priority::InUse => &self.shared.in_use,
            Priority::Bulk => &self.shared.bulk,
        }
    }

    /// A throttled request keeps its units while it pauses, so an overloaded server is asked for less.
    async fn request<T, F>(&self, units: usize, send: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let lane = self.lane();
        let pool = if units <= SMALL_UNITS { &lane.for_small } else { &lane.for_large };
        let _units = pool.acquire_many(units.min(lane.units) as u32).await;
        let mut backoff = Backoff::default();
        for _ in 1..THROTTLED_ATTEMPTS {
            match send().await {
                Err(StoreError::Throttled) => {}
                reply => return reply,
            }
            sleep(backoff.next(LONGEST_PAUSE)).await;
        }
        send().await
    }
}

/// Halves the budget, once for each connection, if the connection ends before a batch is answered.
///
/// It acts when dropped, since the end of a connection usually cancels the read before that can return an error.
struct InFlight<'a> {
    shared: &'a Shared,
    is_batch: bool,
    outcome: Option<Result<(), StoreError>>,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let was_lost = match &self.outcome {
            Some(outcome) => *outcome == Err(StoreError::Disconnected),
            None => self.shared.session.has_ended(),
        };
        if !self.is_batch || !was_lost {
            return;
        }
        let had_halved = self.shared.has_halved.swap(true, Relaxed);
        if !had_halved {
            self.shared.history.halve(Instant::now());
        }
    }
}

#[async_trait]
impl Session for PacedSession {
    fn id(&self) -> i64 {
        self.shared.session.id()
    }

    fn has_ended(&self) -> bool {
        self.shared.session.has_ended()
    }

    fn emulates_watches(&self) -> bool {
        self.shared.session.emulates_watches()
    }

    async fn list(&self, path: &str) -> Result<Vec<String>, StoreError> {
        self.request(2, || self.shared.session.list(path)).await
    }

    async fn stat(&self, path: &str) -> Result<Znode, StoreError> {
        self.request(1, || self.shared.session.stat(path)).await
    }

    /// It holds all of the data at once, and expects no large node, so it is for a few of our own.
    /// [`Self::read_each`] is for all others.
    async fn read(&self, paths: &[String]) -> Result<Vec<Result<Znode, StoreError>>, StoreError> {
        let mut nodes = foldhash::HashMap::default();
        let mut keep = |path, node| _ = nodes.insert(path, node);
        self.read_from(Sample::FAMILIAR, paths.to_vec(), usize::MAX, &mut keep).await?;
        Ok(paths.iter().map(|path| nodes.get(path).cloned().unwrap_or(Err(StoreError::Missing))).collect())
    }

    async fn watch(&self, path: &str, kind: WatchKind, changes: Arc<Changes>) -> Result<Watch, StoreError> {
        self.request(1, || self.shared.session.watch(path, kind, changes.clone())).await
    }

    async fn create(&self, node: &NodeSpec, replacing: Option<&Version>) -> Result<String, StoreError> {
        self.shared.session.create(node, replacing).await
    }

    async fn create_with_acl(&self, node: &NodeSpec, acl: &Acl, replacing: Option<&Version>) -> Result<(), StoreError> {
        self.shared.session.create_with_acl(node, acl, replacing).await
    }

    async fn acl(&self, path: &str) -> Result<Acl, StoreError> {
        self.request(1, || self.shared.session.acl(path)).await
    }

    async fn update(&self, node: &Version, data: &[u8]) -> Result<(), StoreError> {
        self.shared.session.update(node, data).await
    }

    async fn delete(&self, node: &Version) -> Result<(), StoreError> {
        self.shared.session.delete(node).await
    }

    async fn keep_if_protected(&self, directory: &str) -> Result<(), StoreError> {
        self.shared.session.keep_if_protected(directory).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::memory::Memory;

    const LIMIT: usize = 64 << 10;

    fn store_with(sizes: impl IntoIterator<Item = usize>) -> (Arc<Memory>, Vec<String>) {
        let store = Arc::new(Memory::default());
        let mut paths = Vec::new();
        for (number, size) in sizes.into_iter().enumerate() {
            paths.push(format!("/s/{number}"));
            store.put(&paths[number], vec![0; size]);
        }
        store.delay(Duration::from_millis(10));
        (store, paths)
    }

    async fn sizes(session: &PacedSession, paths: &[String]) -> Result<usize, StoreError> {
        let mut sum = 0;
        session.read_each(paths.to_vec(), LIMIT, &mut |_, node| sum += node.unwrap().size()).await?;
        Ok(sum)
    }

    #[tokio::test(start_paused = true)]
    async fn large_nodes_are_never_asked_for_in_bulk_wherever_they_stand() {
        for seed in 0..20 {
            fastrand::seed(seed);
            let small = || std::iter::repeat_n(100, 1000);
            let (store, paths) = store_with(small().chain([LIMIT; 200]).chain(small()));
            let session = PacedSession::new(store.clone(), Arc::default()).at(Priority::InUse);
            assert_eq!(sizes(&session, &paths).await, Ok(200_000 + 200 * LIMIT));
            assert!(store.traffic().largest_reply <= 16 * LIMIT, "{seed}: {}", store.traffic().largest_reply);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn many_short_reads_together_fetch_no_more_oversized_nodes_than_one() {
        let (store, paths) = store_with([1 << 20; 64]);
        let session = PacedSession::new(store.clone(), Arc::default()).at(Priority::InUse);
        let sums = join_all(paths.chunks(4).map(|paths| sizes(&session, paths))).await;
        assert_eq!(sums, vec![Ok(4 << 20); 16]);
        assert_eq!(store.traffic().bytes, 4 << 20);
    }

    #[tokio::test(start_paused = true)]
    async fn a_small_read_does_not_queue_behind_large_ones_of_its_priority() {
        let (store, paths) = store_with([10].into_iter().chain([50_000; 400]));
        let session = PacedSession::new(store, Arc::default()).at(Priority::Awaited);
        let small = async {
            sleep(Duration::from_millis(200)).await;
            let began = Instant::now();
            sizes(&session, &paths[..1]).await.unwrap();
            began.elapsed()
        };
        let (waited, _) = tokio::join!(small, join_all(paths[1..].chunks(4).map(|paths| sizes(&session, paths))));
        assert!(waited <= Duration::from_millis(20), "{waited:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn oversized_nodes_are_measured_instead_of_fetched_again() {
        let (store, paths) = store_with([1 << 20; 40]);
        let history = Arc::new(ReadHistory::default());
        for _connection in 0..2 {
            let session = PacedSession::new(store.clone(), history.clone());
            assert_eq!(sizes(&session, &paths).await, Ok(40 << 20));
            assert_eq!(store.traffic().bytes, 4 << 20);
        }
        store.put(&paths[0], "small");
        let session = PacedSession::new(store.clone(), history);
        assert_eq!(session.read(&paths[..1]).await.unwrap()[0].as_ref().unwrap().data, b"small");
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_ends_under_a_batch_halves_the_next_ones() {
        let (store, paths) = store_with([10; 2000]);
        let history = Arc::new(ReadHistory::default());
        let session = PacedSession::new(store.clone(), history.clone()).at(Priority::InUse);
        let cut = async {
            sleep(Duration::from_millis(55)).await;
            store.cut();
        };
        assert_eq!(tokio::join!(sizes(&session, &paths), cut).0, Err(StoreError::Disconnected));
        assert_eq!(store.traffic().largest_reply, 64 * 10);

        let (store, paths) = store_with([10; 2000]);
        sizes(&PacedSession::new(store.clone(), history).at(Priority::InUse), &paths).await.unwrap();
        assert_eq!(store.traffic().largest_reply, 32 * 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_throttled_read_is_tried_again_a_few_times() {
        let (store, paths) = store_with([7]);
        let session = PacedSession::new(store.clone(), Arc::default());
        store.throttle(THROTTLED_ATTEMPTS - 1);
        assert_eq!(sizes(&session, &paths).await, Ok(7));
        store.throttle(THROTTLED_ATTEMPTS);
        assert_eq!(sizes(&session, &paths).await, Err(StoreError::Throttled));
    }

    #[tokio::test(start_paused = true)]
    async fn bulk_reads_leave_room_for_the_others() {
        let (store, paths) = store_with([10; 500]);
        let own = PacedSession::new(store, Arc::default());
        for _ in 0..100 {
            let bulk = own.at(Priority::Bulk);
            let paths = paths.clone();
            tokio::spawn(async move { sizes(&bulk, &paths).await });
        }
        sleep(Duration::from_millis(100)).await;
        for session in [own.at(Priority::InUse), own] {
            let began = Instant::now();
            sizes(&session, &paths[..1]).await.unwrap();
            assert_eq!(began.elapsed(), Duration::from_millis(10));
        }
    }
}
