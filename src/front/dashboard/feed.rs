//! The dashboard's event stream: everything once, then only what changed.
//!
//! An update is worked out when the reader can take it, so a slow page queues nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use xxhash_rust::xxh3::xxh3_64;

use crate::front::App;
use crate::front::native::events;
use crate::front::native::lookup::start_waiting;
use crate::front::native::status::Status;
use crate::front::server::reply::Reply;
use crate::model::Json;
use crate::node::{Difference, List, ServiceStatus};
use crate::telemetry::metrics::Held;

/// Gathers a burst of changes into one update.
const SPACING: Duration = Duration::from_millis(250);
/// Checks announce nothing, so they are looked at this often.
const LOOK_AGAIN: Duration = Duration::from_millis(750);
/// The page takes a longer silence for a lost connection.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

#[derive(Default, Serialize)]
struct Update<'a> {
    /// The page forgets what it had.
    first: bool,
    /// Without its services, and only if it changed.
    status: Option<Json>,
    local: Vec<Json>,
    local_gone: Vec<String>,
    services: Vec<ServiceUpdate<'a>>,
    services_gone: Vec<&'a str>,
}

#[derive(Serialize)]
struct ServiceUpdate<'a> {
    name: &'a str,
    loaded: bool,
    stale: bool,
    upserted: Vec<&'a Json>,
    removed: Vec<&'a str>,
}

/// `None` for a name whose instances are not known.
type Lists = BTreeMap<Arc<str>, Option<Arc<List>>>;

struct Reader {
    app: Arc<App>,
    changes: watch::Receiver<()>,
    updates: u64,
    sent_status: Option<Json>,
    /// A hash of each local service, by id.
    sent_local: BTreeMap<String, u64>,
    sent_lists: Lists,
    _place: Held,
}

pub fn stream(app: &Arc<App>) -> Reply {
    let reader = Reader {
        app: app.clone(),
        changes: app.node.catalog().changes(),
        updates: 0,
        sent_status: None,
        sent_local: BTreeMap::new(),
        sent_lists: Lists::new(),
        _place: start_waiting(app)?,
    };
    Ok(events::respond(app, stream::unfold(reader, async |mut reader| Some((reader.next().await, reader)))))
}

impl Reader {
    async fn next(&mut self) -> Bytes {
        let (deadline, first) = (Instant::now() + KEEP_ALIVE, self.updates == 0);
        loop {
            if !first {
                sleep(SPACING).await;
                _ = timeout(LOOK_AGAIN, self.changes.changed()).await;
            }
            let mut status = Status::of(&self.app).await;
            let (local, local_gone) = self.local_changes(&std::mem::take(&mut status.services));
            let status = Json::of(&status);
            let status = (self.sent_status.replace(status.clone()).as_ref() != Some(&status)).then_some(status);
            let lists = self.lists();
            let before = std::mem::replace(&mut self.sent_lists, lists);
            let update = Update { first, status, local, local_gone, ..list_changes(&before, &self.sent_lists) };
            if !update.is_empty() || Instant::now() >= deadline {
                self.updates += 1;
                return events::event("update", self.updates, Json::of(&update).text().as_bytes());
            }
        }
    }

    fn lists(&self) -> Lists {
        let catalog = self.app.node.catalog();
        let mut lists = Lists::from_iter(catalog.directory().names().into_iter().map(|name| (name, None)));
        for list in catalog.everything().lists {
            lists.entry(list.name.clone()).and_modify(|known| *known = Some(list));
        }
        lists
    }

    fn local_changes(&mut self, services: &[ServiceStatus]) -> (Vec<Json>, Vec<String>) {
        let (mut before, mut changed) = (std::mem::take(&mut self.sent_local), Vec::new());
        for service in services {
            let json = Json::of(service);
            let hash = xxh3_64(json.text().as_bytes());
            if before.remove(&service.id) != Some(hash) {
                changed.push(json);
            }
            self.sent_local.insert(service.id.clone(), hash);
        }
        (changed, before.into_keys().collect())
    }
}

impl Update<'_> {
    fn is_empty(&self) -> bool {
        let counts = [self.local.len(), self.local_gone.len(), self.services.len(), self.services_gone.len()];
        self.status.is_none() && counts == [0; 4]
    }
}

fn list_changes<'a>(before: &'a Lists, after: &'a Lists) -> Update<'a> {
    let staleness = |list: &Option<Arc<List>>| list.as_ref().map(|list| list.stale_since.is_some());
    let instances = |list: Option<&'a Arc<List>>| list.map_or(&[][..], |list| &list.instances);
    let change = |(name, new): (&'a Arc<str>, &'a Option<Arc<List>>)| {
        let old = before.get(name);
        let (were, are) = (instances(old.and_then(Option::as_ref)), instances(new.as_ref()));
        let difference = if std::ptr::eq(were, are) { Difference::default() } else { Difference::between(were, are) };
        (!difference.is_empty() || old.map(staleness) != Some(staleness(new))).then(|| ServiceUpdate {
            name,
            loaded: new.is_some(),
            stale: staleness(new) == Some(true),
            upserted: difference.upserted.iter().map(|listed| &listed.json).collect(),
            removed: difference.removed.iter().map(|listed| &*listed.instance.id).collect(),
        })
    };
    Update {
        services: after.iter().filter_map(change).collect(),
        services_gone: before.keys().filter(|name| !after.contains_key(*name)).map(|name| &**name).collect(),
        ..Update::default()
    }
}
