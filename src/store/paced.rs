//! A session that keeps its reads within a budget, so that they harm neither the server nor each other.
//!
//! Replies come in the order of their requests. What a request waits for is therefore all that is in flight before
//! it, and keeping that small is what lets our own writes and urgent reads pass a bulk load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

use super::budget::{self, ReadHistory, Sample};
use super::{Changes, Node, Session, StoreError, Version, Watch, WatchKind, Znode};
use crate::backoff::Backoff;

/// ZooKeeper works on the next request of a bulk read while we decode the reply to one.
const REQUESTS_PER_READ: usize = 2;
const STATS_AT_ONCE: usize = 32;
const THROTTLED_ATTEMPTS: usize = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Who is waiting for a read, from the least urgent to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A service that is loaded only because all are, or that nobody has asked for on this connection.
    Bulk,
    /// A service that is being looked up.
    InUse,
    /// A service that `watch` names, or whose first load a caller is waiting for.
    Awaited,
    /// What this host's own registrations need.
    Own,
}

/// One connection's session, as used at some priority. Clones share the connection's budget.
#[derive(Clone)]
pub struct PacedSession {
    shared: Arc<Shared>,
    priority: watch::Receiver<Priority>,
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
    units: usize,
    free: Semaphore,
}

impl Lane {
    fn new(units: usize) -> Self {
        Self { units, free: Semaphore::new(units) }
    }
}

/// Takes each path with what was read of it.
pub type Sink<'a> = &'a mut (dyn FnMut(String, Result<Znode, StoreError>) + Send);

impl PacedSession {
    /// It has the priority of our own registrations.
    pub fn new(session: Arc<dyn Session>, history: Arc<ReadHistory>) -> Self {
        let shared = Shared {
            session,
            history,
            has_halved: AtomicBool::new(false),
            own: Lane::new(64),
            in_use: Lane::new(128),
            bulk: Lane::new(64),
        };
        Self { shared: Arc::new(shared), priority: watch::channel(Priority::Own).1 }
    }

    pub fn at(&self, priority: Priority) -> Self {
        self.following(watch::channel(priority).1)
    }

    /// Each request has the priority that the channel holds when it is made.
    pub fn following(&self, priority: watch::Receiver<Priority>) -> Self {
        Self { shared: self.shared.clone(), priority }
    }

    /// Reads any number of nodes, in any order. Data over `max_bytes` is omitted, and is fetched once at most.
    pub async fn read_each(&self, mut paths: Vec<String>, max_bytes: usize, sink: Sink<'_>) -> Result<(), StoreError> {
        let doubtful = paths.extract_if(.., |path| self.shared.history.was_oversized(path)).collect();
        paths.extend(self.without_oversized(doubtful, max_bytes, sink).await?);
        fastrand::shuffle(&mut paths);
        while !paths.is_empty() {
            let unread = self.read_while_worthwhile(paths, max_bytes, sink).await?;
            paths = self.without_oversized(unread, max_bytes, sink).await?;
        }
        Ok(())
    }

    /// Stops once most of the bytes are of no use, and gives the paths that it has not read.
    async fn read_while_worthwhile(
        &self,
        mut paths: Vec<String>,
        max_bytes: usize,
        sink: Sink<'_>,
    ) -> Result<Vec<String>, StoreError> {
        let mut sample = Sample::default();
        let mut requests = FuturesUnordered::new();
        let mut nodes_in_flight = 0;
        loop {
            let is_worthwhile = sample.mean_bytes().is_none_or(|mean| mean <= max_bytes);
            let room = sample.window() - nodes_in_flight;
            if is_worthwhile && room > 0 && requests.len() < REQUESTS_PER_READ && !paths.is_empty() {
                let (batch, units) = self.next_batch(&mut paths, room, sample);
                nodes_in_flight += batch.len();
                requests.push(self.read_batch(batch, units));
                continue;
            }
            let Some(reply) = requests.next().await else { return Ok(paths) };
            for (path, mut node) in reply? {
                nodes_in_flight -= 1;
                if let Ok(node) = &mut node {
                    sample.add(node.data.len());
                    if node.data.len() > max_bytes {
                        self.shared.history.note_oversized(&path);
                        node.omit_data();
                    }
                }
                sink(path, node);
            }
        }
    }

    /// Takes at least one path, and gives the cost of those taken.
    fn next_batch(&self, paths: &mut Vec<String>, max_nodes: usize, sample: Sample) -> (Vec<String>, usize) {
        let max_units = self.lane().units / REQUESTS_PER_READ;
        let halvings = self.shared.history.halvings(Instant::now());
        let mut batch = Vec::new();
        let mut units = 0;
        while let Some(path) = paths.last() {
            let cost = budget::cost(path, sample, halvings);
            let is_full = batch.len() == max_nodes || units + cost > max_units;
            if is_full && !batch.is_empty() {
                break;
            }
            units += cost;
            batch.extend(paths.pop());
        }
        (batch, units)
    }

    async fn read_batch(
        &self,
        paths: Vec<String>,
        units: usize,
    ) -> Result<impl Iterator<Item = (String, Result<Znode, StoreError>)> + use<>, StoreError> {
        let mut in_flight = InFlight { shared: &self.shared, is_batch: paths.len() > 1, outcome: None };
        let nodes = self.request(units, || self.shared.session.read(&paths)).await;
        in_flight.outcome = Some(nodes.as_ref().map(drop).map_err(StoreError::clone));
        Ok(paths.into_iter().zip(nodes?))
    }

    /// Asks for the nodes' sizes. Those that are missing or too large go to `sink`, and the others are given back.
    async fn without_oversized(
        &self,
        paths: Vec<String>,
        max_bytes: usize,
        sink: Sink<'_>,
    ) -> Result<Vec<String>, StoreError> {
        let measure = |path: String| async move { (self.stat(&path).await, path) };
        let mut replies = stream::iter(paths).map(measure).buffer_unordered(STATS_AT_ONCE);
        let mut worth_reading = Vec::new();
        while let Some((node, path)) = replies.next().await {
            match node {
                Err(error @ (StoreError::Disconnected | StoreError::Throttled)) => return Err(error),
                Ok(node) if node.size() > max_bytes => {
                    self.shared.history.note_oversized(&path);
                    sink(path, Ok(node));
                }
                Ok(_) => {
                    self.shared.history.forget_oversized(&path);
                    worth_reading.push(path);
                }
                Err(error) => sink(path, Err(error)),
            }
        }
        Ok(worth_reading)
    }

    fn lane(&self) -> &Lane {
        match *self.priority.borrow() {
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
        let _units = lane.free.acquire_many(units.min(lane.units) as u32).await;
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

    async fn list(&self, path: &str) -> Result<Vec<String>, StoreError> {
        self.request(2, || self.shared.session.list(path)).await
    }

    async fn stat(&self, path: &str) -> Result<Znode, StoreError> {
        self.request(1, || self.shared.session.stat(path)).await
    }

    /// It holds all of the data at once, so it is for a few nodes. [`Self::read_each`] is for many.
    async fn read(&self, paths: &[String]) -> Result<Vec<Result<Znode, StoreError>>, StoreError> {
        let mut nodes = foldhash::HashMap::default();
        self.read_each(paths.to_vec(), usize::MAX, &mut |path, node| _ = nodes.insert(path, node)).await?;
        Ok(paths.iter().map(|path| nodes.get(path).cloned().unwrap_or(Err(StoreError::Missing))).collect())
    }

    async fn watch(&self, path: &str, kind: WatchKind, changes: Arc<Changes>) -> Result<Watch, StoreError> {
        self.request(1, || self.shared.session.watch(path, kind, changes.clone())).await
    }

    async fn create(&self, node: &Node, replacing: Option<&Version>) -> Result<String, StoreError> {
        self.shared.session.create(node, replacing).await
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
