//! The part of a tree that has been read so far, and the limits on reading more.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::name_of;
use crate::locked;
use crate::store::{Session, StoreError, Znode, parent};

/// The most requests that are in flight at once.
pub const AT_ONCE: usize = 16;
/// A reply that is expected to be larger has the connection to itself.
const LARGE_BYTES: usize = 8 << 10;
/// Only replies up to this size may use the last quarter of the bytes, so that large nodes cannot end the whole look.
const SMALL_BYTES: usize = 2 << 10;
/// A reply's header and a node's metadata take about this much.
const REPLY_OVERHEAD: usize = 96;
/// ZooKeeper tells how many children a node has, but not how long their names are.
const USUAL_NAME_BYTES: usize = 64;
const DUBBO_URL_BYTES: usize = 1024;
/// A listing has this many bytes before each name.
const NAME_OVERHEAD: usize = 4;
/// A directory with more parts or more bytes in its path is not listed.
const MAX_DEPTH: usize = 32;
const MAX_PATH_BYTES: usize = 1024;

/// What one look may ask of ZooKeeper.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub requests: usize,
    /// The size of all replies. A listing's size is not known beforehand, so the last ones can go past this.
    pub bytes: usize,
    /// ZooKeeper gives all of a directory's names or none, so one with more children is not listed.
    pub children: usize,
    pub time: Duration,
}

impl Limits {
    /// The share that a search may use, which leaves the rest for counting.
    pub fn for_search(self) -> Self {
        Self { requests: self.requests.div_ceil(5), bytes: self.bytes.div_ceil(4), time: self.time / 2, ..self }
    }
}

/// The requests that were sent, and the size of their replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Spent {
    pub requests: usize,
    pub bytes: usize,
}

/// The limit that kept a request from being sent or awaited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Requests,
    Bytes,
    Time,
    Children,
    Depth,
}

/// Why a node, or the list of its children, is not known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    Missing,
    Refused,
    Bound(Bound),
}

type Answers<T> = HashMap<String, Result<T, Gap>>;

/// Remembers each answer, and asks for no watch. A node's size is asked before its data.
pub struct Snapshot<'a> {
    session: &'a dyn Session,
    began: Instant,
    in_flight: Semaphore,
    state: Mutex<State>,
}

struct State {
    limits: Limits,
    is_frozen: bool,
    /// The bound that last stopped a request, which a frozen snapshot gives as its reason.
    last_bound: Bound,
    spent: Spent,
    /// Once this is set, nothing more is sent.
    failure: Option<StoreError>,
    measured: Answers<Arc<Znode>>,
    fetched: Answers<Arc<Znode>>,
    /// The names are sorted.
    listed: Answers<Arc<[String]>>,
}

impl<'a> Snapshot<'a> {
    pub fn new(session: &'a dyn Session, limits: Limits) -> Self {
        let state = State {
            limits,
            is_frozen: false,
            last_bound: Bound::Requests,
            spent: Spent::default(),
            failure: None,
            measured: Answers::new(),
            fetched: Answers::new(),
            listed: Answers::new(),
        };
        Self { session, began: Instant::now(), in_flight: Semaphore::new(AT_ONCE), state: Mutex::new(state) }
    }

    /// What has been spent already counts against the new limits.
    pub fn set_limits(&self, limits: Limits) {
        let mut state = locked(&self.state);
        state.limits = limits;
        state.is_frozen = false;
    }

    /// Sends nothing until new limits are set.
    pub fn freeze(&self) {
        locked(&self.state).is_frozen = true;
    }

    pub fn finish(self) -> Result<Spent, StoreError> {
        let mut state = locked(&self.state);
        state.failure.take().map_or(Ok(state.spent), Err)
    }

    pub fn has_measured(&self, path: &str) -> bool {
        locked(&self.state).measured.contains_key(path)
    }

    /// The node with its data omitted.
    pub async fn measure(&self, path: &str) -> Result<Arc<Znode>, Gap> {
        if self.is_known_to_be_missing(path) {
            return Err(Gap::Missing);
        }
        let request = async || Ok((Arc::new(self.session.stat(path).await?), 0));
        self.ask(path, |state| &mut state.measured, 0, request).await
    }

    /// The node with its data, unless there is more than `max_bytes` of that.
    pub async fn fetch(&self, path: &str, max_bytes: usize) -> Result<Arc<Znode>, Gap> {
        let measured = self.measure(path).await?;
        if measured.size() > max_bytes {
            return Ok(measured);
        }
        let request = async || {
            let node = self.session.read(&[path.to_owned()]).await?.pop().ok_or(StoreError::Missing)??;
            let bytes = node.size();
            Ok((Arc::new(node), bytes))
        };
        self.ask(path, |state| &mut state.fetched, measured.size(), request).await
    }

    /// The sorted names of the node's children.
    pub async fn list(&self, path: &str) -> Result<Arc<[String]>, Gap> {
        let count = self.measure(path).await?.child_count;
        if count == 0 {
            return Ok(Arc::default());
        }
        if count > locked(&self.state).limits.children {
            return Err(Gap::Bound(Bound::Children));
        }
        if path.len() > MAX_PATH_BYTES || path.matches('/').count() >= MAX_DEPTH {
            return Err(Gap::Bound(Bound::Depth));
        }
        let request = async || {
            let mut names = self.session.list(path).await?;
            names.sort();
            let bytes = names.iter().map(|name| NAME_OVERHEAD + name.len()).sum();
            Ok((names.into(), bytes))
        };
        self.ask(path, |state| &mut state.listed, expected_listing_bytes(path, count), request).await
    }

    fn is_known_to_be_missing(&self, path: &str) -> bool {
        let state = locked(&self.state);
        let Some(Ok(siblings)) = state.listed.get(parent(path)) else { return false };
        !path.is_empty() && siblings.binary_search_by(|name| name.as_str().cmp(name_of(path))).is_err()
    }

    /// Gives the remembered answer, or sends the request if the limits allow. That gives its answer with its size.
    async fn ask<T: Clone, F: Future<Output = Result<(T, usize), StoreError>>>(
        &self,
        path: &str,
        answers: fn(&mut State) -> &mut Answers<T>,
        expected_bytes: usize,
        request: impl FnOnce() -> F,
    ) -> Result<T, Gap> {
        if let Some(answer) = answers(&mut locked(&self.state)).get(path) {
            return answer.clone();
        }
        let turns = if expected_bytes > LARGE_BYTES { AT_ONCE } else { 1 };
        let _turns = self.in_flight.acquire_many(turns as u32).await;
        let deadline = locked(&self.state).admit(expected_bytes, self.began).map_err(Gap::Bound)?;
        let reply = timeout_at(deadline, request()).await;

        let mut state = locked(&self.state);
        let (answer, bytes) = match reply {
            Ok(Ok((answer, bytes))) => (Ok(answer), bytes),
            Ok(Err(StoreError::Missing)) => (Err(Gap::Missing), 0),
            Ok(Err(StoreError::Refused(_) | StoreError::Raced)) => (Err(Gap::Refused), 0),
            Ok(Err(failure @ (StoreError::Disconnected | StoreError::Throttled))) => {
                state.failure = Some(failure);
                return Err(Gap::Refused);
            }
            Err(_) => {
                state.last_bound = Bound::Time;
                return Err(Gap::Bound(Bound::Time));
            }
        };
        state.spent.bytes = state.spent.bytes - expected_bytes + bytes;
        answers(&mut state).insert(path.into(), answer.clone());
        answer
    }
}

impl State {
    /// Counts a request at its expected size, and gives the time until which its reply is awaited.
    fn admit(&mut self, expected_bytes: usize, began: Instant) -> Result<Instant, Bound> {
        if self.is_frozen || self.failure.is_some() {
            return Err(self.last_bound);
        }
        let deadline = began + self.limits.time;
        let spent =
            Spent { requests: self.spent.requests + 1, bytes: self.spent.bytes + REPLY_OVERHEAD + expected_bytes };
        let reserve = if expected_bytes > SMALL_BYTES { self.limits.bytes / 4 } else { 0 };
        self.last_bound = if Instant::now() >= deadline {
            Bound::Time
        } else if spent.requests > self.limits.requests {
            Bound::Requests
        } else if spent.bytes + reserve > self.limits.bytes {
            Bound::Bytes
        } else {
            self.spent = spent;
            return Ok(deadline);
        };
        Err(self.last_bound)
    }
}

/// What the listing of a directory with so many children is taken to weigh.
pub fn expected_listing_bytes(path: &str, children: usize) -> usize {
    let has_urls = matches!(name_of(path), "providers" | "consumers");
    children.saturating_mul(if has_urls { DUBBO_URL_BYTES } else { USUAL_NAME_BYTES })
}
