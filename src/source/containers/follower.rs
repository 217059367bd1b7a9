//! Keeping the inventory in step with one engine.
//!
//! Events make it quick, and lists make it right: one is read whenever the stream of events is opened, and at intervals.

use std::path::Path;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;
use tracing::debug;

use super::client::{Client, Error, Event, Events, List, Status};
use super::container::Inspection;
use super::inventory::Inventory;
use crate::backoff::Backoff;
use crate::sleep_until;

/// A stream can stall in silence, so this bounds how long a change goes unnoticed.
const LIST_EVERY: Duration = Duration::from_secs(10);
/// An engine may begin a stream after it has answered the list that was asked for with it, so another list follows.
const STREAM_SETTLES_IN: Duration = Duration::from_secs(1);
const LONGEST_LIST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_STREAM_PAUSE: Duration = LIST_EVERY;
const INSPECTIONS_AT_ONCE: usize = 16;

/// An outcome, with the time at which it was asked for.
type Reply<T> = (Result<T, Error>, Instant);

/// The requests under way to one engine, and what they have found. Dropping it ends them.
pub struct Follower {
    client: Client,
    pub inventory: Inventory,
    stream: Phase<Events>,
    stream_opened: Instant,
    stream_backoff: Backoff,
    /// Why the stream ended, if it did so before it had settled.
    stream_failure: Option<String>,
    list: Phase<BoxFuture<'static, Reply<List>>>,
    list_backoff: Backoff,
    list_failure: Option<String>,
    has_tried_list: bool,
    /// Whether events may have been missed since every container was last inspected.
    has_gap: bool,
    inspections: FuturesUnordered<BoxFuture<'static, (String, Reply<Inspection>)>>,
}

/// A request that is under way, or the time for the next.
enum Phase<T> {
    Active(T),
    Due(Instant),
}

/// What is wrong with the engine as a whole.
pub enum Trouble<'a> {
    NoList(&'a str),
    NoEvents(&'a str),
}

impl Follower {
    pub fn new(socket: &Path, mut inventory: Inventory) -> Self {
        let now = Instant::now();
        inventory.abandon_inspections();
        Self {
            client: Client::new(socket),
            inventory,
            stream: Phase::Due(now),
            stream_opened: now,
            stream_backoff: Backoff::default(),
            stream_failure: None,
            list: Phase::Due(now),
            list_backoff: Backoff::default(),
            list_failure: None,
            has_tried_list: false,
            has_gap: true,
            inspections: FuturesUnordered::new(),
        }
    }

    pub fn trouble(&self) -> Option<Trouble<'_>> {
        let no_list = self.list_failure.as_deref().map(Trouble::NoList);
        no_list.or(self.stream_failure.as_deref().map(Trouble::NoEvents))
    }

    /// Returns once the engine has told all that it is going to for now.
    pub async fn catch_up(&mut self) {
        self.start_requests();
        while !self.has_tried_list || !self.inspections.is_empty() {
            self.step().await;
            self.start_requests();
        }
    }

    /// Waits for the next piece of news, and says whether there may be something to publish. It can be cancelled.
    pub async fn step(&mut self) -> bool {
        self.start_requests();
        let has_room = self.inspections.len() < INSPECTIONS_AT_ONCE;
        let next_inspection = if has_room { self.inventory.next_due() } else { None };
        let alarm = [self.stream.due(), self.list.due(), next_inspection].into_iter().flatten().min();
        tokio::select! {
            event = self.stream.next_event() => self.take_event(event),
            (listed, asked) = self.list.outcome() => {
                self.take_list(listed, asked);
                true
            }
            Some((id, (reply, asked))) = self.inspections.next() => {
                self.inventory.take_inspection(&id, reply, asked, Instant::now())
            }
            () = sleep_until(alarm) => false,
        }
    }

    fn start_requests(&mut self) {
        let now = Instant::now();
        if self.stream.is_due(now) {
            self.stream = Phase::Active(self.client.events());
            self.stream_opened = now;
            self.has_gap = true;
            self.list.hasten(now);
        }
        if self.inventory.wants_list() && self.list_failure.is_none() {
            self.list.hasten(now);
        }
        if self.list.is_due(now) {
            self.list = Phase::Active(self.client.clone().list().map(move |listed| (listed, now)).boxed());
        }
        while self.inspections.len() < INSPECTIONS_AT_ONCE
            && let Some(id) = self.inventory.start_inspection(now)
        {
            let client = self.client.clone();
            let inspection = async move {
                let reply = client.inspect(&id).await;
                (id, (reply, now))
            };
            self.inspections.push(inspection.boxed());
        }
    }

    fn take_event(&mut self, event: Option<Result<Event, Error>>) -> bool {
        let now = Instant::now();
        let cause = match event {
            Some(Ok(event)) => {
                let has_stopped = event.status == Some(Status::Stopped);
                self.inventory.take_event(event, now);
                return has_stopped;
            }
            Some(Err(error)) => error.to_string(),
            None => "the engine ends the stream".into(),
        };
        debug!(cause, "the container engine's events have ended");
        // The end of a stream that worked is no fault, unless the next one fails too.
        let has_worked = now >= self.stream_opened + STREAM_SETTLES_IN && self.stream_failure.is_none();
        if has_worked {
            self.stream_backoff = Backoff::default();
        } else {
            self.stream_failure = Some(cause);
        }
        self.stream = Phase::Due(now + self.stream_backoff.next(LONGEST_STREAM_PAUSE));
        true
    }

    fn take_list(&mut self, listed: Result<List, Error>, asked: Instant) {
        let now = Instant::now();
        self.has_tried_list = true;
        let running = match listed {
            Ok(running) => running,
            Err(error) => {
                self.list_failure = Some(error.to_string());
                self.list = Phase::Due(now + self.list_backoff.next(LONGEST_LIST_PAUSE));
                self.has_gap = true;
                self.inventory.lose_engine();
                return;
            }
        };
        let is_back = self.list_failure.take().is_some();
        let has_news = self.inventory.take_list(&running, asked, now);
        let had_gap = std::mem::take(&mut self.has_gap);
        if had_gap {
            self.inventory.note_gap(now);
        }
        self.list_backoff = Backoff::default();
        self.list = Phase::Due(now + LIST_EVERY);

        let settled = self.stream_opened + STREAM_SETTLES_IN;
        // News that came without an event shows that the stream has stalled.
        if is_back || (has_news && !had_gap) {
            self.stream = Phase::Due(now);
            self.stream_failure = None;
            self.stream_backoff = Backoff::default();
        } else if matches!(self.stream, Phase::Active(_)) && asked < settled {
            self.list.hasten(settled);
        } else if matches!(self.stream, Phase::Active(_)) {
            self.stream_failure = None;
        }
    }
}

impl<T> Phase<T> {
    fn due(&self) -> Option<Instant> {
        match self {
            Self::Active(_) => None,
            Self::Due(due) => Some(*due),
        }
    }

    fn is_due(&self, now: Instant) -> bool {
        self.due().is_some_and(|due| due <= now)
    }

    fn hasten(&mut self, latest: Instant) {
        if let Self::Due(due) = self {
            *due = latest.min(*due);
        }
    }

    /// Never returns while no request is under way.
    async fn active(&mut self) -> &mut T {
        match self {
            Self::Active(request) => request,
            Self::Due(_) => std::future::pending().await,
        }
    }
}

impl Phase<Events> {
    async fn next_event(&mut self) -> Option<Result<Event, Error>> {
        self.active().await.next().await
    }
}

impl<T> Phase<BoxFuture<'static, T>> {
    async fn outcome(&mut self) -> T {
        self.active().await.await
    }
}
