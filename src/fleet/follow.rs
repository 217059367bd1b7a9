//! The task that reads other agents' pages, for as long as someone asks this agent about them.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::page::{MAX_PAGE_BYTES, NameFilter, Page, PageName};
use super::place::{Place, Surroundings};
use crate::backoff::Backoff;
use crate::catalog::LOAD_WAIT;
use crate::clock::Moment;
use crate::config::fleet::AGENTS;
use crate::config::{Config, Live};
use crate::locked;
use crate::store::{Changes, Connection, Link, PacedSession, Priority, Session, StoreError, WatchKind, Znode, below};
use crate::telemetry::metrics::METRICS;

/// Pages stay loaded this long after the last question about them, or for `cache.idle` if that is less.
const IDLE: Duration = Duration::from_secs(60);
/// With questions about more services than this, every page is read.
const MAX_INTERESTS: usize = 64;
/// Pages past either limit are skipped.
const MAX_PAGES: usize = 50_000;
const MAX_BYTES: usize = 32 << 20;
/// Someone is waiting for the view, so a refused read is soon tried again.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A burst of changes is folded into few snapshots.
const SPACING: Duration = Duration::from_millis(20);

/// The pages that were read, at one moment.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// Each page comes with the session that owns it.
    pub pages: Vec<(i64, Arc<Page>)>,
    /// The nodes that are unreadable, malformed, past a limit, or not the work of the session that they name.
    pub skipped: usize,
    /// When a live session last confirmed the pages, unless one does now.
    pub stale_since: Option<Moment>,
    /// Why nothing can be read now.
    pub error: Option<String>,
    interests: BTreeSet<NameFilter>,
}

impl Snapshot {
    /// Whether it has all the pages that `interest` selects.
    pub fn answers(&self, interest: NameFilter) -> bool {
        self.interests.contains(&interest) || self.interests.contains(&NameFilter::EMPTY)
    }
}

/// What the askers, on any thread, share with the task.
#[derive(Default)]
pub struct Reader {
    /// When each filter was last asked for.
    interests: Mutex<BTreeMap<NameFilter, Instant>>,
    interest_added: Notify,
    snapshots: watch::Sender<Arc<Snapshot>>,
}

pub fn idle_time(config: &Config) -> Duration {
    IDLE.min(config.cache.idle)
}

impl Reader {
    /// Gives the pages that `interest` selects, and perhaps others. It waits only for their first load, and briefly.
    pub async fn ask(&self, interest: NameFilter) -> Arc<Snapshot> {
        self.note(interest);
        let mut snapshots = self.snapshots.subscribe();
        _ = timeout(LOAD_WAIT, snapshots.wait_for(|snapshot| snapshot.answers(interest) || snapshot.error.is_some()))
            .await;
        snapshots.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.subscribe()
    }

    fn note(&self, mut interest: NameFilter) {
        let mut interests = locked(&self.interests);
        if interests.len() >= MAX_INTERESTS && !interests.contains_key(&interest) {
            interest = NameFilter::EMPTY;
        }
        let earlier = interests.insert(interest, Instant::now());
        if earlier.is_none() {
            self.interest_added.notify_one();
        }
    }

    /// Forgets the interests that have lapsed. It gives the others, and the moment at which the next of them does.
    fn interests(&self, config: &Live) -> Option<(BTreeSet<NameFilter>, Instant)> {
        let idle = idle_time(&config.borrow());
        let mut interests = locked(&self.interests);
        interests.retain(|_, asked| asked.elapsed() < idle);
        let next_lapse = *interests.values().min()? + idle;
        Some((interests.keys().copied().collect(), next_lapse))
    }

    async fn until_unwanted(&self, config: &Live) {
        while let Some((_, next_lapse)) = self.interests(config) {
            sleep_until(next_lapse).await;
        }
    }

    pub async fn run(self: Arc<Self>, mut surroundings: Surroundings, config: Live) {
        loop {
            self.publish(Snapshot::default());
            while self.interests(&config).is_none() {
                self.interest_added.notified().await;
            }
            tokio::select! {
                () = self.until_unwanted(&config) => {}
                // The box keeps this task small on an agent that nobody asks.
                never = Box::pin(self.follow_each_connection(&mut surroundings, &config)) => match never {},
            }
        }
    }

    async fn follow_each_connection(&self, surroundings: &mut Surroundings, config: &Live) -> Infallible {
        loop {
            let (place, connection) = surroundings.now();
            let error = match (&place.settings.overlap, &*surroundings.member.link.borrow()) {
                (Some(overlap), _) => Some(overlap.to_string()),
                (None, Link::Down { error, .. }) => Some(error.clone()),
                (None, Link::Connecting | Link::Up(_)) => None,
            };
            let connection = connection.filter(|_| error.is_none());
            self.mark_stale(error);
            tokio::select! {
                biased;
                () = surroundings.changed(&place) => {}
                Some(never) = async { Some(self.serve(&place, connection.as_ref()?, config).await) } => match never {},
            }
        }
    }

    fn publish(&self, snapshot: Snapshot) {
        METRICS.fleet_nodes.set(snapshot.pages.len() as i64);
        self.snapshots.send_replace(Arc::new(snapshot));
    }

    fn mark_stale(&self, error: Option<String>) {
        self.snapshots.send_modify(|snapshot| {
            let snapshot = Arc::make_mut(snapshot);
            snapshot.error = error;
            if !snapshot.interests.is_empty() {
                snapshot.stale_since.get_or_insert(Moment::now());
            }
        });
    }

    async fn serve(&self, place: &Place, connection: &Connection, config: &Live) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.follow(place, connection, config).await;
            self.mark_stale(Some(error.to_string()));
            sleep(backoff.next(LONGEST_RETRY)).await;
        }
    }

    async fn follow(&self, place: &Place, connection: &Connection, config: &Live) -> Result<Infallible, StoreError> {
        let session = connection.session.at(Priority::InUse);
        let directory = place.directory(AGENTS);
        let changes = Arc::new(Changes::default());
        let audited = connection.audit.join(changes.clone());
        let _watch = session.watch(&directory, WatchKind::Tree, changes.clone()).await?;
        audited.note(&directory, &session.stat(&directory).await);
        let mut pages =
            Pages { session, directory, interests: BTreeSet::new(), held: BTreeMap::new(), bytes: 0, surplus: 0 };
        let mut changed = BTreeSet::new();
        loop {
            // Without any interest, `run` ends this unless a new one comes first.
            let Some((interests, next_lapse)) = self.interests(config) else {
                self.interest_added.notified().await;
                continue;
            };
            let mut has_news = pages.catch_up(interests.clone(), &changed).await?;
            // The two halves of a replacement can come apart, and no snapshot should lack both pages.
            has_news |= pages.catch_up(interests, &changes.take_now()).await?;
            if has_news {
                self.publish(pages.snapshot());
            }
            sleep(SPACING).await;
            changed = tokio::select! {
                paths = changes.take() => paths,
                () = self.interest_added.notified() => BTreeSet::new(),
                () = sleep_until(next_lapse) => BTreeSet::new(),
            };
        }
    }
}

/// The pages that the interests select, on one connection.
struct Pages {
    session: PacedSession,
    directory: String,
    interests: BTreeSet<NameFilter>,
    /// Each page with its size, or `None` for a node that is skipped.
    held: BTreeMap<PageName, Option<(Arc<Page>, usize)>>,
    bytes: usize,
    /// The nodes past [`MAX_PAGES`], as of the last listing.
    surplus: usize,
}

impl Pages {
    /// Says whether anything may differ now.
    async fn catch_up(
        &mut self,
        interests: BTreeSet<NameFilter>,
        changed: &BTreeSet<String>,
    ) -> Result<bool, StoreError> {
        let must_list = interests != self.interests || changed.contains(&self.directory);
        self.interests = interests;
        let mut names = self.selected(changed.iter().filter_map(|path| below(path, &self.directory)));
        if must_list {
            let children = self.session.list(&self.directory).await?;
            let listed = self.selected(children.iter().map(String::as_str));
            self.surplus = listed.len().saturating_sub(MAX_PAGES);
            self.held.retain(|name, held| listed.contains(name) && held.is_some());
            self.bytes = self.held.values().flatten().map(|(_, bytes)| bytes).sum();
            names.extend(listed.into_iter().take(MAX_PAGES).filter(|name| !self.held.contains_key(name)));
        }
        let paths = Vec::from_iter(names.iter().map(|name| format!("{}/{name}", self.directory)));
        let session = self.session.clone();
        session.read_each(paths, MAX_PAGE_BYTES, &mut |path, node| self.take(&path, node)).await?;
        Ok(must_list || !names.is_empty())
    }

    fn selected<'a>(&self, children: impl Iterator<Item = &'a str>) -> BTreeSet<PageName> {
        let is_selected = |name: &PageName| self.interests.iter().any(|interest| name.filter.covers(*interest));
        children.filter_map(PageName::parse).filter(is_selected).collect()
    }

    fn take(&mut self, path: &str, node: Result<Znode, StoreError>) {
        let Some(name) = below(path, &self.directory).and_then(PageName::parse) else { return };
        if let Some((_, bytes)) = self.held.remove(&name).flatten() {
            self.bytes -= bytes;
        }
        if node == Err(StoreError::Missing) || self.held.len() >= MAX_PAGES {
            return;
        }
        let mut held = None;
        // Only a session's own node speaks for it, and such a node cannot outlast its agent.
        if let Ok(node) = node
            && node.owner == name.session
            && node.owner != 0
            && self.bytes + node.size() <= MAX_BYTES
            && let Ok(page) = serde_json::from_slice(&node.data)
        {
            self.bytes += node.size();
            held = Some((Arc::new(page), node.size()));
        }
        self.held.insert(name, held);
    }

    fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot { interests: self.interests.clone(), skipped: self.surplus, ..Snapshot::default() };
        for (name, held) in &self.held {
            match held {
                Some((page, _)) => snapshot.pages.push((name.session, page.clone())),
                None => snapshot.skipped += 1,
            }
        }
        snapshot
    }
}
