//! The dashboard's event stream: everything once, then only what changed.
//!
//! An update is worked out when the reader can take it, so a slow page queues nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::stream;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::latest::Latest;
use crate::blocking::COMPUTE;
use crate::front::app::App;
use crate::front::server::pieces::Pieces;
use crate::front::server::reply::Reply;
use crate::front::server::sse;
use crate::front::status::Status;
use crate::model::{Instance, Json, Metadata};
use crate::node::{Difference, Instances, List, ServiceStatus};
use crate::telemetry::metrics::GaugeGuard;

/// The first update waits this long for the lists, so that a page seldom opens with services that are not loaded.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// Gathers a burst of changes into one update.
const SPACING: Duration = Duration::from_millis(250);
/// Checks announce nothing, so they are looked at this often.
const LOOK_AGAIN: Duration = Duration::from_millis(750);
/// The page takes a longer silence for a lost connection.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

#[derive(Default, Serialize)]
struct Update<'a> {
    /// On the first update, the page forgets what it had.
    first: bool,
    /// The status is sent without its services, and only if it changed.
    status: Option<Json>,
    overview: Option<Json>,
    local: Vec<Json>,
    local_gone: Vec<String>,
    services: Vec<ServiceUpdate<'a>>,
    services_gone: Vec<&'a str>,
}

/// What is true of the catalog as a whole.
#[derive(Serialize)]
struct Overview<'a> {
    names_known: bool,
    /// The age of the stalest thing that the page shows, if any is stale. A deleted service's cached list is not shown.
    stale_seconds: Option<u64>,
    /// The number of skipped nodes of each service that has any.
    skipped: &'a BTreeMap<Arc<str>, usize>,
}

/// A local service, with what it publishes. No list has that while the service is down.
#[derive(Serialize)]
struct LocalUpdate<'a> {
    #[serde(flatten)]
    status: &'a ServiceStatus,
    tls_port: Option<u16>,
    zone: Option<&'a str>,
    tags: &'a [String],
    metadata: &'a Metadata,
    payload: Option<&'a str>,
}

#[derive(Serialize)]
struct ServiceUpdate<'a> {
    name: &'a str,
    #[serde(flatten)]
    marks: Marks,
    upserted: Vec<&'a Instance>,
    /// The ids and payloads of `upserted`. These are text, since JavaScript would round their long numbers.
    payloads: Vec<(&'a str, &'a str)>,
    removed: Vec<&'a str>,
}

/// What the page says of a list as a whole.
#[derive(Default, PartialEq, Serialize)]
struct Marks {
    loaded: bool,
    stale: bool,
    fallback: bool,
}

/// A name has `None` while its instances are not known.
type Lists = BTreeMap<Arc<str>, Option<Arc<List>>>;

/// One page's stream, with what the page has been sent.
struct Feed {
    app: Arc<App>,
    changes: watch::Receiver<()>,
    updates: u64,
    status: Latest,
    overview: Latest,
    /// A hash of each local service, by id.
    sent_local: BTreeMap<String, u64>,
    sent_lists: Lists,
    _place: GaugeGuard,
}

pub fn stream(app: &Arc<App>) -> Reply {
    let place = app.start_waiting()?;
    let feed = Feed {
        app: app.clone(),
        changes: app.node.catalog().changes(),
        updates: 0,
        status: Latest::default(),
        overview: Latest::default(),
        sent_local: BTreeMap::new(),
        sent_lists: Lists::new(),
        _place: place,
    };
    let events = stream::unfold(feed, async |feed| Some(feed.next().await));
    Ok(sse::respond(events, &app.closing))
}

impl Feed {
    /// Waits for a change. An empty update stands in for one when it is time to show that the stream lives.
    async fn next(mut self) -> (Pieces, Self) {
        let deadline = Instant::now() + KEEP_ALIVE;
        let first = self.updates == 0;
        loop {
            if first {
                self.app.node.catalog().wait_for_everything(FIRST_WAIT).await;
            } else {
                sleep(SPACING).await;
                _ = timeout(LOOK_AGAIN, self.changes.changed()).await;
            }
            let status = Status::of(&self.app).await;
            let loaded = self.app.node.catalog().everything().await.lists;
            let event;
            (event, self) = COMPUTE.run(move || (self.update(status, loaded, deadline), self)).await;
            if let Some(event) = event {
                return (event, self);
            }
        }
    }

    /// Takes all that is given as sent. Before `deadline`, it gives no event if the page has it all.
    fn update(&mut self, mut status: Status, loaded: Vec<Arc<List>>, deadline: Instant) -> Option<Pieces> {
        let services = std::mem::take(&mut status.node.services);
        let mut update = Update { first: self.updates == 0, ..Update::default() };
        self.add_local_changes(&services, &mut update);
        update.status = self.status.if_changed(&status);
        let lists = self.lists(loaded);
        let overview = self.overview_of(&lists, &status);
        update.overview = self.overview.if_changed(&overview);
        let before = std::mem::replace(&mut self.sent_lists, lists);
        update.add_list_changes(&before, &self.sent_lists);
        if update.is_empty() && Instant::now() < deadline {
            return None;
        }
        self.updates += 1;
        Some(sse::long_event("update", self.updates, &Json::of(&update).into_bytes().into()))
    }

    fn lists(&self, loaded: Vec<Arc<List>>) -> Lists {
        let names = self.app.node.catalog().directory().names();
        let mut lists: Lists = names.into_iter().map(|name| (name, None)).collect();
        for list in loaded {
            if let Some(known) = lists.get_mut(&list.name) {
                *known = Some(list);
            }
        }
        lists
    }

    fn overview_of<'a>(&self, lists: &Lists, status: &'a Status) -> Overview<'a> {
        let catalog = self.app.node.catalog();
        let of_lists = lists.values().flatten().filter_map(|list| list.stale_since);
        let stale_since = of_lists.chain(catalog.late_since()).min();
        Overview {
            names_known: catalog.names_are_known().is_ok(),
            stale_seconds: stale_since.map(|since| since.elapsed().as_secs()),
            skipped: &status.node.cache.skipped_by_service,
        }
    }

    fn add_local_changes(&mut self, services: &[ServiceStatus], update: &mut Update) {
        let mut before = std::mem::take(&mut self.sent_local);
        for service in services {
            let json = Json::of(&LocalUpdate::of(service));
            let hash = xxh3_64(json.text().as_bytes());
            let sent_hash = before.remove(&service.id);
            if sent_hash != Some(hash) {
                update.local.push(json);
            }
            self.sent_local.insert(service.id.clone(), hash);
        }
        update.local_gone = before.into_keys().collect();
    }
}

impl<'a> LocalUpdate<'a> {
    fn of(status: &'a ServiceStatus) -> Self {
        let description = &status.definition.description;
        Self {
            status,
            tls_port: description.tls_port,
            zone: description.zone.as_deref(),
            tags: &description.tags,
            metadata: &description.metadata,
            payload: description.payload.as_ref().map(Json::text),
        }
    }
}

impl<'a> Update<'a> {
    fn is_empty(&self) -> bool {
        self.status.is_none()
            && self.overview.is_none()
            && self.local.is_empty()
            && self.local_gone.is_empty()
            && self.services.is_empty()
            && self.services_gone.is_empty()
    }

    fn add_list_changes(&mut self, before: &'a Lists, after: &'a Lists) {
        for (name, list) in after {
            let new = list.as_deref();
            let old = before.get(name).and_then(Option::as_deref);
            let difference = difference(old, new);
            let is_new_name = !before.contains_key(name);
            let marks = Marks::of(new);
            if is_new_name || marks != Marks::of(old) || !difference.is_empty() {
                self.services.push(ServiceUpdate {
                    name,
                    marks,
                    upserted: difference.upserted.iter().map(|listed| &listed.instance).collect(),
                    payloads: difference.upserted.iter().filter_map(|listed| payload(&listed.instance)).collect(),
                    removed: difference.removed.iter().map(|listed| &*listed.instance.id).collect(),
                });
            }
        }
        self.services_gone = before.keys().filter(|name| !after.contains_key(*name)).map(|name| &**name).collect();
    }
}

fn payload(instance: &Instance) -> Option<(&str, &str)> {
    Some((&instance.id, instance.payload.as_ref()?.text()))
}

impl Marks {
    fn of(list: Option<&List>) -> Self {
        let Some(list) = list else { return Self::default() };
        Self { loaded: list.is_conclusive(), stale: list.stale_since.is_some(), fallback: list.is_from_fallback() }
    }
}

/// A list that is not loaded counts as empty.
fn difference<'a>(old: Option<&'a List>, new: Option<&'a List>) -> Difference<'a> {
    static NONE: LazyLock<Instances> = LazyLock::new(Instances::default);
    let instances = |list: Option<&'a List>| list.map_or(&*NONE, |list| &list.instances);
    Difference::between(instances(old), instances(new))
}
