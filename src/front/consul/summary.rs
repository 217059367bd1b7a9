//! The routes about all services together. Their indexes move only when their replies would differ.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::{Instant, sleep, timeout_at};
use xxhash_rust::xxh3::Xxh3;

use super::entries::{Entry, Form};
use super::query::Query;
use super::shown::shown;
use super::{Consul, response};
use crate::blocking::COMPUTE;
use crate::clock::Moment;
use crate::front::app::{App, select};
use crate::front::arrays;
use crate::front::server::pieces::Pieces;
use crate::front::server::reply::{Error, Reply};
use crate::locked;
use crate::model::{Json, Timestamp};
use crate::node::{Filter, Indexes, List, Selection};

/// Each look visits every service, so a waiting request takes a burst of changes together.
const LOOK_SPACING: Duration = Duration::from_millis(100);
/// Looking counts as a use of every service, which keeps them all loaded through a long wait.
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Summary {
    /// Each name with all of its tags.
    Services,
    AllChecks,
    /// The checks that do not pass. There never are any.
    NoChecks,
}

/// The latest index of each summary, in each registry or in all.
#[derive(Default)]
pub struct Versions(Mutex<VersionTable>);

#[derive(Default)]
struct VersionTable {
    indexes: Indexes,
    by_subject: BTreeMap<(Summary, Option<String>), Version>,
}

#[derive(Default)]
struct Version {
    fingerprint: Option<u64>,
    index: u64,
}

impl Versions {
    fn index_of(&self, summary: Summary, registry: Option<String>, fingerprint: u64) -> u64 {
        let VersionTable { indexes, by_subject } = &mut *locked(&self.0);
        let version = by_subject.entry((summary, registry)).or_default();
        if version.fingerprint != Some(fingerprint) {
            *version = Version { fingerprint: Some(fingerprint), index: indexes.next(Timestamp::now()) };
        }
        version.index
    }
}

/// The services that have an instance, at one moment.
struct Snapshot {
    services: Vec<(Arc<str>, Arc<Selection>)>,
    stale_since: Option<Moment>,
    fingerprint: u64,
}

/// The tags of a selection's instances, and a hash of them.
#[derive(Default)]
struct Tags(OnceLock<(Vec<String>, u64)>);

fn tags_of(selection: &Selection) -> &(Vec<String>, u64) {
    selection.attachment::<Tags>().0.get_or_init(|| {
        // Most instances have the same few lists of tags.
        let lists = HashSet::from_iter(shown(selection).iter().map(|listed| &listed.instance.tags));
        let distinct = BTreeSet::from_iter(lists.into_iter().flat_map(|tags| tags.iter()));
        let mut hasher = Xxh3::new();
        distinct.hash(&mut hasher);
        (distinct.into_iter().cloned().collect(), hasher.finish())
    })
}

impl Snapshot {
    async fn take(app: &App, summary: Summary, filter: &Filter) -> Result<Self, Error> {
        let lists = if summary == Summary::NoChecks { Vec::new() } else { app.everything().await? };
        let stale_since = app.node.catalog().directory().parts.choose(filter).standing.stale_since;
        let filter = filter.clone();
        COMPUTE.run(move || Self::of(lists, summary, &filter, stale_since)).await
    }

    fn of(
        lists: Vec<Arc<List>>,
        summary: Summary,
        filter: &Filter,
        mut stale_since: Option<Moment>,
    ) -> Result<Self, Error> {
        let mut services = Vec::new();
        let mut hasher = Xxh3::new();
        for list in lists {
            let selection = select(&list, filter)?;
            stale_since = stale_since.into_iter().chain(selection.standing.stale_since).min();
            if shown(&selection).is_empty() {
                continue;
            }
            let content = if summary == Summary::Services { tags_of(&selection).1 } else { list.index };
            (&list.name, content).hash(&mut hasher);
            services.push((list.name.clone(), selection));
        }
        Ok(Self { services, stale_since, fingerprint: hasher.finish() })
    }

    fn render(&self, summary: Summary, datacenter: &Arc<str>, filter: &Filter) -> Pieces {
        if summary == Summary::Services {
            let tags = BTreeMap::from_iter(self.services.iter().map(|(name, selection)| (name, &tags_of(selection).0)));
            return Json::of(&tags).into_bytes().into();
        }
        let check =
            |name: &Arc<str>| Entry { form: Form::Checks, service: name.clone(), datacenter: datacenter.clone() };
        let lists = self.services.iter().map(|(name, selection)| (check(name), shown(selection).clone()));
        arrays::render(&Vec::from_iter(lists), filter)
    }
}

impl Consul {
    /// Gives a summary, after a change to it if the client already has the present one.
    pub(super) async fn summarize(&self, app: &App, summary: Summary, query: &Query) -> Reply {
        if !query.filter.tags.is_empty() {
            return Err(Error::bad_request("`tag` works only on the routes about one service"));
        }
        let deadline = Instant::now() + query.wait;
        let mut changes = app.node.catalog().changes();
        let mut place = None;
        loop {
            changes.mark_unchanged();
            let snapshot = Snapshot::take(app, summary, &query.filter).await?;
            let index = self.versions.index_of(summary, query.filter.registry.clone(), snapshot.fingerprint);
            if query.index != Some(index) || Instant::now() >= deadline || app.closing.is_cancelled() {
                let stale_since = snapshot.stale_since;
                let datacenter = query.datacenter.clone();
                let filter = query.filter.clone();
                let body = COMPUTE.run(move || snapshot.render(summary, &datacenter, &filter)).await;
                return response::indexed(app, body, index, stale_since, query);
            }
            // Old lists must not stay alive for the length of the wait.
            drop(snapshot);
            if place.is_none() {
                place = Some(app.start_waiting()?);
            }
            let change = async {
                sleep(LOOK_SPACING).await;
                _ = changes.changed().await;
            };
            let next_look = deadline.min(Instant::now() + LOOK_AT_LEAST_EVERY);
            app.closing.run_until_cancelled(timeout_at(next_look, change)).await;
        }
    }
}
