//! The task that keeps this agent's pages in ZooKeeper.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::quality::FixedState;
use futures_util::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::announcement::{Announcement, Pages, Text};
use super::page::{Absence, MAX_PAGE_BYTES, PageName};
use super::place::{self, LONGEST_RETRY, Place, SHORTEST_RETRY, Surroundings};
use crate::backoff::Backoff;
use crate::config::fleet::AGENTS;
use crate::state_dir::{STALLED_AFTER, StateDir, Survives};
use crate::store::audit::Audited;
use crate::store::{Acl, Changes, Connection, LinkWatch, Session, SettledWatch, StoreError, Version, Watch, WatchKind};
use crate::telemetry::faults::{Affected, Indicator, Kind};
use crate::telemetry::metrics::METRICS;

const FILE: &str = "fleet/published.json";
/// A server drops the connection over a request that exceeds its `jute.maxbuffer`. None is set lower than this.
const SAFE_PAGE_BYTES: usize = 14_000;
/// The paths of a session's nodes must fit one transaction, and the registrations have the first claim on that.
const MAX_PAGES: usize = 256;
const WRITES_AT_ONCE: usize = 8;
/// After a pass that wrote, the next waits this long, and as long again as the written bytes take at this rate.
const MIN_SPACING: Duration = Duration::from_millis(150);
const BYTES_PER_SECOND: f64 = (512 << 10) as f64;
const MAX_SPACING: Duration = Duration::from_secs(5);

/// What the next process needs in order to remove this one's pages, and to keep their times.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    paths: BTreeSet<String>,
    pub absences: BTreeMap<String, Absence>,
}

impl Record {
    /// If the disk is late, the last process's pages go with its session.
    pub async fn load(directory: &StateDir) -> Self {
        let stored = timeout(STALLED_AFTER, directory.read_eventually(FILE)).await;
        stored.ok().flatten().map(|stored| stored.data).unwrap_or_default()
    }
}

pub struct Publisher {
    announcements: watch::Receiver<Option<Announcement>>,
    directory: StateDir,
    saved: Record,
    /// Each path where a session of this agent may have a page, with a digest of what is known to be written there.
    written: BTreeMap<String, Option<u64>>,
    pages: Pages,
    page_bytes: usize,
    indicator: Indicator,
}

/// What the publisher knows on one connection.
struct Visit<'a> {
    place: &'a Place,
    connection: &'a Connection,
    session: &'a dyn Session,
    changes: Arc<Changes>,
    audited: Arc<Audited>,
    /// It is `None` until it is read, and again after a change to the registry's root.
    acl: Option<Acl>,
    /// It tells when a missing root is created, since that may bring another ACL.
    root_watch: Option<Watch>,
    page_watches: BTreeMap<String, Watch>,
    /// The pages that were found intact, and have had no event since.
    intact: BTreeSet<String>,
}

/// A page that has to be looked at.
struct Put<'a> {
    path: &'a String,
    text: &'a str,
    digest: u64,
    /// Whether this very page was written, so that it may still be there.
    was_written: bool,
}

/// How a page was found. One that was lacking has been written.
#[derive(PartialEq)]
enum Found {
    Intact,
    Lacking,
}

impl Publisher {
    pub fn new(announcements: watch::Receiver<Option<Announcement>>, directory: StateDir, inherited: Record) -> Self {
        Self {
            announcements,
            directory,
            written: inherited.paths.iter().map(|path| (path.clone(), None)).collect(),
            saved: inherited,
            pages: Pages::default(),
            page_bytes: MAX_PAGE_BYTES,
            indicator: Indicator::new(Kind::Fleet, "fleet.publish"),
        }
    }

    pub async fn run(mut self, mut surroundings: Surroundings) {
        loop {
            let earlier = surroundings.member.clone();
            let (place, connection) = surroundings.now();
            if place.ensemble != earlier.id {
                self.leave(&earlier.link);
            }
            self.show(&place, None);
            let settled = surroundings.member.settled.clone();
            tokio::select! {
                biased;
                () = surroundings.changed(&place) => {}
                Some(never) = async { Some(self.serve(&place, connection.as_ref()?, settled).await) } => match never {},
            }
        }
    }

    /// In a migration the session of the view's former ensemble lives on, and its pages would with it.
    fn leave(&mut self, link: &LinkWatch) {
        for path in std::mem::take(&mut self.written).into_keys() {
            if let Some(name) = name_in(&path) {
                tokio::spawn(place::clean_up(link.clone(), name.session, vec![path]));
            }
        }
    }

    fn show(&self, place: &Place, refusal: Option<String>) {
        let overlap = place.settings.overlap.as_ref().filter(|_| place.settings.publish);
        match overlap.map(ToString::to_string).or(refusal) {
            Some(cause) => self.indicator.raise("the fleet view lacks this agent's state", cause, Affected::NO_SERVICE),
            None => self.indicator.clear(),
        }
    }

    async fn serve(&mut self, place: &Place, connection: &Connection, mut settled: SettledWatch) -> Infallible {
        // The registrations come first, and may create the registry's root.
        _ = settled.wait_for(|settled| settled.is_some_and(|settled| settled.connection == connection.number)).await;
        let changes = Arc::new(Changes::default());
        let mut visit = Visit {
            place,
            connection,
            session: &connection.session,
            audited: connection.audit.join(changes.clone()),
            changes,
            acl: None,
            root_watch: None,
            page_watches: BTreeMap::new(),
            intact: BTreeSet::new(),
        };
        let mut backoff = Backoff::default();
        loop {
            match self.pass(&mut visit).await {
                Ok(bytes) => {
                    self.show(place, None);
                    backoff = Backoff::default();
                    if bytes > 0 {
                        sleep(MAX_SPACING.min(MIN_SPACING + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND)))
                            .await;
                    }
                    tokio::select! {
                        Ok(()) = self.announcements.changed() => {}
                        paths = visit.changes.take() => visit.doubt(&paths),
                    }
                }
                Err(StoreError::Refused(cause)) => {
                    self.show(place, Some(cause));
                    visit.acl = None;
                    sleep(backoff.next(LONGEST_RETRY).max(SHORTEST_RETRY)).await;
                }
                Err(_) => sleep(backoff.next(LONGEST_RETRY)).await,
            }
        }
    }

    /// Brings ZooKeeper to the latest announcement, and gives the bytes that it wrote.
    async fn pass(&mut self, visit: &mut Visit<'_>) -> Result<usize, StoreError> {
        visit.doubt(&visit.changes.take_now());
        let has_members = self.announcements.borrow_and_update().as_ref().map(Announcement::has_members);
        let mut pages = BTreeMap::new();
        if let Some(has_members) = has_members
            && visit.prepare(has_members).await?
            && let Some(announcement) = &*self.announcements.borrow()
        {
            pages = self.pages.of(announcement, visit.session.id(), self.page_bytes);
        }
        let is_cut_short = pages.len() > MAX_PAGES;
        let directory = visit.place.directory(AGENTS);
        let pages: BTreeMap<_, _> =
            pages.into_iter().take(MAX_PAGES).map(|(name, text)| (format!("{directory}/{name}"), text)).collect();
        let unwanted = Vec::from_iter(self.written.keys().filter(|path| !pages.contains_key(*path)).cloned());
        visit.page_watches.retain(|path, _| pages.contains_key(path));
        visit.intact.retain(|path| pages.contains_key(path));
        self.save(pages.keys());

        let outcome = self.put_all(visit, &pages, &unwanted).await;
        // A page that is no longer true has to go even if others cannot be written.
        let session = visit.session;
        let removals = unwanted.iter().filter_map(|path| Some(place::remove(session, path, name_in(path)?.session)));
        try_join_all(removals).await?;
        self.written.retain(|path, _| pages.contains_key(path));
        let bytes = outcome? + unwanted.iter().map(String::len).sum::<usize>();
        if is_cut_short {
            return Err(StoreError::Refused(format!("its services need more than the limit of {MAX_PAGES} nodes")));
        }
        Ok(bytes)
    }

    /// Writes the pages that are not there, and gives their bytes.
    async fn put_all(
        &mut self,
        visit: &mut Visit<'_>,
        pages: &BTreeMap<String, Text>,
        unwanted: &[String],
    ) -> Result<usize, StoreError> {
        let mut puts = Vec::new();
        for (path, text) in pages {
            let digest = FixedState::default().hash_one((text.digest, &visit.acl));
            let was_written = self.written.get(path) == Some(&Some(digest));
            if !was_written || !visit.intact.contains(path) {
                puts.push(Put { path, text: &text.json, digest, was_written });
            }
        }
        let mut bytes = 0;
        // The first goes alone, since it may have to create the directory, or be refused as all would.
        let (first, rest) = puts.split_at(puts.len().min(1));
        for batch in [first].into_iter().chain(rest.chunks(WRITES_AT_ONCE)) {
            visit.watch(batch).await?;
            for put in batch.iter().filter(|put| !put.was_written) {
                self.written.insert(put.path.clone(), None);
            }
            // If a large page costs the connection, the smaller size stays in force.
            let page_bytes = self.page_bytes;
            if batch.iter().any(|put| !put.was_written && put.text.len() > SAFE_PAGE_BYTES) {
                self.page_bytes = SAFE_PAGE_BYTES;
            }
            let outcomes = join_all(batch.iter().map(|put| visit.put(put, unwanted))).await;
            if !outcomes.contains(&Err(StoreError::Disconnected)) {
                self.page_bytes = page_bytes;
            }
            for (put, outcome) in batch.iter().zip(outcomes) {
                if outcome? == Found::Intact {
                    visit.intact.insert(put.path.clone());
                    continue;
                }
                METRICS.fleet_writes.inc();
                self.written.insert(put.path.clone(), Some(put.digest));
                // The next pass reads the page back, which some servers need in order to report a change to it.
                visit.changes.add(put.path.clone());
                bytes += put.text.len();
            }
        }
        Ok(bytes)
    }

    fn save<'a>(&mut self, paths: impl Iterator<Item = &'a String>) {
        let mut paths = BTreeSet::from_iter(paths.cloned());
        paths.extend(self.written.keys().cloned());
        let announcement = self.announcements.borrow();
        let none = BTreeMap::new();
        let absences = announcement.as_ref().map_or(&none, Announcement::absences);
        if !paths.is_subset(&self.saved.paths) || *absences != self.saved.absences {
            self.saved = Record { paths, absences: absences.clone() };
            self.directory.save(FILE, self.saved.clone(), Survives::Crash);
        }
    }
}

impl Visit<'_> {
    fn doubt(&mut self, paths: &BTreeSet<String>) {
        for path in paths {
            self.intact.remove(path);
            if Some(path) == self.place.registry_root.as_ref() {
                self.acl = None;
            }
        }
    }

    /// Reads the ACL if need be, and says whether to publish.
    async fn prepare(&mut self, has_members: bool) -> Result<bool, StoreError> {
        if self.acl.is_some() {
            return Ok(true);
        }
        if let Some(root) = &self.place.registry_root {
            let mut node = self.session.stat(root).await;
            if node == Err(StoreError::Missing) {
                if self.root_watch.is_none() {
                    self.root_watch = Some(self.session.watch(root, WatchKind::Children, self.changes.clone()).await?);
                    node = self.session.stat(root).await;
                }
            } else {
                self.root_watch = None;
            }
            self.audited.note(root, &node);
            // A chroot may be mistyped, so an agent that registers nothing must not create it.
            if node.is_err() && !has_members && place::is_missing(self.session, "").await? {
                return Ok(false);
            }
        }
        self.acl = Some(self.place.page_acl(self.connection).await?);
        Ok(true)
    }

    async fn watch(&mut self, puts: &[Put<'_>]) -> Result<(), StoreError> {
        let paths =
            Vec::from_iter(puts.iter().map(|put| put.path).filter(|path| !self.page_watches.contains_key(*path)));
        let requests = paths.iter().map(|path| self.session.watch(path, WatchKind::Tree, self.changes.clone()));
        let watches = try_join_all(requests).await?;
        self.page_watches.extend(paths.into_iter().cloned().zip(watches));
        Ok(())
    }

    /// Writes one page unless it is there, in place of any `unwanted` one at its position.
    async fn put(&self, put: &Put<'_>, unwanted: &[String]) -> Result<Found, StoreError> {
        let session = self.session;
        let mut replacing = match session.stat(put.path).await {
            // A page is always replaced and never updated, so any other version is another client's work.
            Ok(node) if put.was_written && node.owner == session.id() && node.version == 0 => return Ok(Found::Intact),
            Ok(node) => Some(Version { path: put.path.clone(), number: node.version }),
            Err(StoreError::Missing) => None,
            Err(error) => return Err(error),
        };
        let position = name_in(put.path).map(|name| name.position);
        for old in unwanted {
            if let Some(name) = name_in(old).filter(|name| replacing.is_none() && Some(name.position) == position) {
                replacing = place::version_of(session, old, name.session).await?;
            }
        }
        let acl = self.acl.as_ref().ok_or(StoreError::Raced)?;
        self.place.create(self.connection, &place::ephemeral_node(put.path, put.text), acl, replacing.as_ref()).await?;
        Ok(Found::Lacking)
    }
}

fn name_in(path: &str) -> Option<PageName> {
    PageName::parse(path.rsplit('/').next()?)
}
