//! Queries. Whatever grows with the registry runs off the HTTP thread, where it would hold up every lookup.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue, USER_AGENT, VARY};
use hyper::http::request::Parts;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep, timeout_at};
use xxhash_rust::xxh3::xxh3_64;

use super::audience::Fetch;
use super::document::{Format, Frame};
use super::info::Info;
use super::member::Member;
use super::registry::{Registry, Scope};
use super::rendering::{Encoding, Rendering, Row};
use super::status::census;
use super::{Eureka, document, info, member, request};
use crate::blocking::COMPUTE;
use crate::clock::steady_timestamp;
use crate::config::Live;
use crate::front::server::reply;
use crate::front::server::reply::{Error, JSON, Reply, Response};
use crate::model::Instance;
use crate::node::{LOAD_WAIT, List, Spelling};
use crate::telemetry::metrics::METRICS;

/// A client that is turned away has no registry until its next try. Java waits 8 s for an answer.
const WAIT_FOR_ANY_ANSWER: Duration = Duration::from_secs(7);
const WAIT_FOR_A_NEWER_ANSWER: Duration = Duration::from_secs(1);
/// Each look visits every service, and a load announces each of them.
const LOOK_SPACING: Duration = Duration::from_millis(10);
const LONGEST_SWEEP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Vip {
    Plain,
    Secure,
}

pub async fn registry(eureka: &Eureka, scope: Scope, head: &Parts) -> Reply {
    let (encoding, mut registry) = (encoding(head), current(eureka).await?);
    let kind = xxh3_64(head.headers.get(USER_AGENT).map_or(&[], HeaderValue::as_bytes));
    let fetch = Fetch { scope, kind, heard_older_app: eureka.heard_older_app.load(Relaxed) };
    if registry.admit(&fetch, steady_timestamp()) {
        registry = COMPUTE
            .run(move || {
                registry.repeat_all(steady_timestamp());
                registry
            })
            .await;
        eureka.memory.keep(registry.take_unsaved()).await;
    }
    let body = match registry.cached(scope, encoding) {
        Some(body) => body,
        None => COMPUTE.run(move || registry.render(scope, encoding)).await,
    };
    METRICS.eureka_fetches.with_label_values(&[if scope == Scope::Full { "full" } else { "delta" }]).inc();
    Ok(respond(encoding, body))
}

pub async fn application(eureka: &Eureka, name: &str, head: &Parts) -> Reply {
    let (encoding, lists, shared_name) = (encoding(head), lists_of(eureka, name).await?, name.into());
    if lists.iter().all(|list| list.instances.is_empty()) {
        return Err(Error::not_found(format!("the application {name:?} has no instance")));
    }
    render(eureka, encoding, Frame::Application, move || member::members(&shared_name, &lists, &[])).await
}

pub async fn instance(eureka: &Eureka, name: &str, id: &str, head: &Parts) -> Reply {
    one_instance(find(&lists_of(eureka, name).await?, name, id).map(|(_, info)| info), id, head)
}

/// The instance that Eureka's clients know by this id, whatever the id of its node.
pub fn find<'a>(lists: &'a [Arc<List>], application: &str, id: &str) -> Option<(&'a Instance, Info)> {
    let (native_ids, may_have_id) = (request::native_ids(application, id), info::may_have_id(id));
    lists.iter().find_map(|list| {
        let named = native_ids.iter().map(String::as_str).chain([id]).filter_map(|id| list.get(id));
        let renamed = list.instances.iter().filter(|listed| may_have_id(&listed.instance));
        let mut candidates =
            named.chain(renamed).map(|listed| (&listed.instance, Info::of(&list.name, &listed.instance)));
        candidates.find(|(_, info)| info.id == id)
    })
}

pub async fn instance_anywhere(eureka: &Eureka, id: &str, head: &Parts) -> Reply {
    let registry = current(eureka).await?;
    let found = registry.members().find(|member| member.id() == id).map(|member| member.info());
    one_instance(found, id, head)
}

pub async fn vip(eureka: &Eureka, kind: Vip, wanted: &str, head: &Parts) -> Reply {
    let matches = |member: &&Arc<Member>| {
        let vips = match kind {
            Vip::Plain => &member.summary.identity.vip,
            Vip::Secure => &member.secure_vip,
        };
        vips.iter().flat_map(|vips| vips.split(',')).any(|vip| vip == wanted)
    };
    let members: Vec<_> = current(eureka).await?.members().filter(matches).cloned().collect();
    let census = census(members.iter().map(|member| member.summary.status));
    render(eureka, encoding(head), Frame::Applications { version: -1, census }, move || members).await
}

fn one_instance(info: Option<Info>, id: &str, head: &Parts) -> Reply {
    let info = info.ok_or_else(|| Error::not_found(format!("no instance has the id {id:?}")))?;
    let encoding = Encoding { gzip: false, ..encoding(head) };
    Ok(respond(encoding, document::instance(encoding.format, &info).into()))
}

/// The services that are one application to Eureka. It loads no others.
pub async fn lists_of(eureka: &Eureka, application: &str) -> Result<Vec<Arc<List>>, Error> {
    let catalog = eureka.node.catalog();
    let load = async |name: &str, spelling| {
        catalog
            .list(name, catalog.lookup(name, spelling, LOAD_WAIT).await)
            .map_err(|why| Error::unavailable(why.to_string()))
    };
    let mut lists = vec![load(application, Spelling::Any).await?];
    let is_another_spelling =
        |name: &&Arc<str>| name.chars().flat_map(char::to_uppercase).eq(application.chars()) && **name != lists[0].name;
    for name in Vec::from_iter(catalog.directory().listed().filter(is_another_spelling).cloned()) {
        lists.push(load(&name, Spelling::AsGiven).await?);
    }
    Ok(lists)
}

type Locked = tokio::sync::OwnedMappedMutexGuard<Option<Registry>, Registry>;

/// The registry, up to date. While a part of it is not loaded, it stays as it last was whole.
async fn current(eureka: &Eureka) -> Result<Locked, Error> {
    let (mut slot, lists) = when_loaded(eureka).await;
    let now = steady_timestamp();
    if let Some(lists) = lists.filter(|lists| !slot.as_ref().is_some_and(|registry| registry.is_current(lists, now))) {
        let mut recalled = None;
        if slot.is_none() {
            recalled = eureka.memory.recall().await;
            tokio::spawn(drop_when_idle(eureka.registry.clone(), eureka.node.config().clone()));
        }
        slot = COMPUTE
            .run(move || {
                match &mut *slot {
                    Some(registry) => registry.update(lists, now),
                    None => *slot = Some(Registry::open(recalled, lists, now)),
                }
                slot
            })
            .await;
    }
    let mut registry = OwnedMutexGuard::try_map(slot, Option::as_mut).map_err(|_| {
        let directory = eureka.node.catalog().directory();
        let why = directory.outage.as_deref().or(directory.refusal.as_deref()).unwrap_or("it is still loading");
        Error::unavailable(format!("only a part of the registry is known: {why}"))
    })?;
    eureka.memory.keep(registry.take_unsaved()).await;
    registry.used = std::time::Instant::now();
    Ok(registry)
}

/// The lists are taken under the lock, so that no update goes back in time.
async fn when_loaded(eureka: &Eureka) -> (OwnedMutexGuard<Option<Registry>>, Option<Vec<Arc<List>>>) {
    let (catalog, start) = (eureka.node.catalog(), Instant::now());
    let mut changes = catalog.changes();
    loop {
        let slot = eureka.registry.clone().lock_owned().await;
        let all = catalog.everything();
        let patience = match (&*slot, all.complete) {
            (Some(_), true) => Duration::ZERO,
            _ if catalog.directory().outage.is_some() => Duration::ZERO,
            (Some(_), false) => WAIT_FOR_A_NEWER_ANSWER,
            (None, false) => WAIT_FOR_ANY_ANSWER,
            // The disk's lists, just after a start.
            (None, true) if all.lists.iter().any(|list| list.stale_since.is_some()) => WAIT_FOR_A_NEWER_ANSWER,
            (None, true) => Duration::ZERO,
        };
        if start.elapsed() >= patience {
            return (slot, all.complete.then_some(all.lists));
        }
        drop((slot, all));
        _ = timeout_at(start + patience, changes.changed()).await;
        sleep(LOOK_SPACING).await;
    }
}

/// The catalog lets go of the whole registry after the same time.
async fn drop_when_idle(slot: Arc<Mutex<Option<Registry>>>, config: Live) {
    loop {
        let idle = config.borrow().cache.idle;
        sleep(idle.min(LONGEST_SWEEP)).await;
        let mut slot = slot.lock().await;
        slot.take_if(|registry| registry.used.elapsed() >= idle);
        let Some(registry) = &mut *slot else { return };
        registry.drop_unused_bodies();
    }
}

async fn render(
    eureka: &Eureka,
    encoding: Encoding,
    frame: Frame,
    members: impl FnOnce() -> Vec<Arc<Member>> + Send + 'static,
) -> Reply {
    let turn = eureka.renders.clone().acquire_owned().await;
    let body = COMPUTE.run(move || {
        let (_turn, members) = (turn, members());
        Rendering::new(encoding, &frame, &Vec::from_iter(members.iter().map(Row::of)), Rendering::default()).body
    });
    Ok(respond(encoding, body.await))
}

/// As in Eureka, a client gets XML unless it names JSON.
fn encoding(head: &Parts) -> Encoding {
    let accepts = |header, word| {
        let is_refusal = |parameter: &str| parameter.trim().strip_prefix("q=").is_some_and(|q| q.parse() == Ok(0.0));
        let values = head.headers.get_all(header).into_iter().filter_map(|value| value.to_str().ok());
        let mut choices = values.flat_map(|value| value.split(','));
        choices.any(|choice| choice.to_ascii_lowercase().contains(word) && !choice.split(';').any(is_refusal))
    };
    Encoding {
        format: if accepts(ACCEPT, "json") { Format::Json } else { Format::Xml },
        gzip: accepts(ACCEPT_ENCODING, "gzip"),
    }
}

fn respond(encoding: Encoding, body: Bytes) -> Response {
    let mut response = reply::body(if encoding.format == Format::Json { JSON } else { "application/xml" }, body);
    let headers = response.headers_mut();
    headers.insert(VARY, HeaderValue::from_static("accept, accept-encoding"));
    headers.extend(encoding.gzip.then(|| (CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
    response
}
