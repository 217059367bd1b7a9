//! Names, instance lists and picks.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use hyper::header::{ETAG, HeaderValue, IF_NONE_MATCH, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{StatusCode, Uri};
use schemars::JsonSchema;
use serde::Serialize;

use crate::clock::Moment;
use crate::front::App;
use crate::front::server::params::Params;
use crate::front::server::reply;
use crate::front::server::reply::{Error, JSON, Reply};
use crate::model::Json;
use crate::node::{CatalogReader, LOAD_WAIT, List, Listed, Lookup, Selection, Spelling, Strategy};
use crate::telemetry::metrics::{Held, METRICS};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[derive(Serialize, JsonSchema)]
pub struct Freshness {
    /// True unless a live ZooKeeper session confirms this now.
    stale: bool,
    /// Since a live ZooKeeper session last confirmed this.
    #[serde(skip_serializing_if = "Option::is_none")]
    age_seconds: Option<u64>,
}

impl Freshness {
    /// `stale_since` is what a list, or the directory, says of itself.
    pub fn of(stale_since: Option<Moment>, catalog: &CatalogReader) -> Self {
        let stale_since = stale_since.or_else(|| catalog.late_since());
        Self { stale: stale_since.is_some(), age_seconds: stale_since.map(|since| since.elapsed().as_secs()) }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Names {
    services: Vec<Arc<str>>,
    #[serde(flatten)]
    freshness: Freshness,
}

#[derive(Serialize, JsonSchema)]
pub struct Instances<'a> {
    name: &'a str,
    /// Differs after each change to the service. Below 2^53.
    index: u64,
    #[serde(flatten)]
    freshness: Freshness,
    #[schemars(with = "Vec<crate::model::Instance>")]
    instances: Vec<&'a Json>,
}

#[derive(Serialize, JsonSchema)]
pub struct ErrorReported {
    /// Whether this host's picks now avoid the instance.
    hidden: bool,
}

pub async fn names(app: &App) -> Reply {
    let catalog = app.node.catalog();
    let known = catalog.wait_for_names(LOAD_WAIT).await;
    let directory = catalog.directory();
    match (directory.names(), known) {
        (services, Err(reason)) if services.is_empty() => Err(Error::unavailable(reason.to_string())),
        (services, _) => Ok(reply::json(&Names { services, freshness: Freshness::of(directory.stale_since, catalog) })),
    }
}

pub async fn instances(app: &App, name: &str, head: &Parts) -> Reply {
    let params = Params::parse(head.uri.query(), &["all", "index", "wait"], app.node.config())?;
    let is_cached = |index: u64| {
        let lines = head.headers.get_all(IF_NONE_MATCH).iter().filter_map(|tags| tags.to_str().ok());
        let mut tags = lines.flat_map(|tags| tags.split(',')).map(str::trim);
        tags.any(|tag| tag == "*" || tag.trim_start_matches("W/").trim_matches('"').parse() == Ok(index))
    };
    let mut list = find(app, name).await?;
    if params.index.map_or_else(|| params.wait.is_some() && is_cached(list.index), |index| index == list.index) {
        let index = list.index;
        drop(list);
        list = Box::pin(long_poll(app, name, index, params.wait.unwrap_or(DEFAULT_WAIT).min(LONGEST_WAIT))).await?;
    }
    let catalog = app.node.catalog();
    // A late writer has yet to give the stale list a new index.
    let mut response = match is_cached(list.index) && catalog.late_since().is_none() {
        true => reply::empty(StatusCode::NOT_MODIFIED),
        false => reply::body(JSON, render(&list, &list.select(&params.filter), catalog)),
    };
    let tag = HeaderValue::try_from(["\"", itoa::Buffer::new().format(list.index), "\""].concat());
    response.headers_mut().extend(tag.map(|tag| (ETAG, tag)));
    Ok(response)
}

pub fn may_be_long_poll(uri: &Uri) -> bool {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        .any(|(name, _)| name == "index" || name == "wait")
}

async fn long_poll(app: &App, name: &str, index: u64, wait: Duration) -> Result<Arc<List>, Error> {
    let (_place, catalog) = (start_waiting(app)?, app.node.catalog());
    let changed = app.closing.run_until_cancelled(catalog.changed(name, index, wait)).await;
    as_list(app, name, changed.unwrap_or_else(|| catalog.peek(name, Spelling::AsGiven)))
}

pub fn start_waiting(app: &App) -> Result<Held, Error> {
    if METRICS.waiting.get() >= app.limits.waiting as i64 {
        let limit = app.limits.waiting;
        return Err(Error::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("the limit is {limit} long polls and event streams"),
        )
        .with_header(RETRY_AFTER, "1"));
    }
    Ok(Held::one(&METRICS.waiting))
}

/// A selection's latest reply, which all of its readers share.
#[derive(Default)]
struct CachedReply(ArcSwapOption<Rendered>);

struct Rendered {
    /// The age that the body gives.
    age_seconds: Option<u64>,
    body: Bytes,
}

/// A body is joined once for each change and filter, or once a second while the list is stale and its age moves.
pub fn render(list: &List, selection: &Selection, catalog: &CatalogReader) -> Bytes {
    let freshness = Freshness::of(list.stale_since, catalog);
    let age_seconds = freshness.age_seconds;
    let CachedReply(cached) = selection.attachment();
    if let Some(rendered) = &*cached.load()
        && rendered.age_seconds == age_seconds
    {
        return rendered.body.clone();
    }
    let instances: Vec<_> = selection.instances.iter().map(|listed| &listed.json).collect();
    let instance_bytes: usize = instances.iter().map(|json| json.text().len() + 1).sum();
    let mut body = Vec::with_capacity(list.name.len() + 100 + instance_bytes);
    _ = serde_json::to_writer(&mut body, &Instances { name: &list.name, index: list.index, freshness, instances });
    let body = Bytes::from(body);
    cached.store(Some(Arc::new(Rendered { age_seconds, body: body.clone() })));
    body
}

pub async fn pick(app: &App, name: &str, head: &Parts) -> Reply {
    let Params { filter, strategy, key, .. } =
        Params::parse(head.uri.query(), &["strategy", "key"], app.node.config())?;
    if strategy == Strategy::Hash && key.is_none() {
        return Err(Error::bad_request("`strategy=hash` needs a `key`"));
    }
    let list = find(app, name).await?;
    let picked = app.node.pick(&list, &filter, strategy, &key.unwrap_or_default());
    picked
        .as_deref()
        .map(show)
        .ok_or_else(|| Error::unavailable(format!("{name:?} has no usable instance that matches")))
}

pub async fn instance(app: &App, name: &str, id: &str) -> Reply {
    Ok(show(member(&*find(app, name).await?, id)?))
}

pub async fn report_error(app: &App, name: &str, id: &str) -> Reply {
    let list = find(app, name).await?;
    member(&list, id)?;
    Ok(reply::json(&ErrorReported { hidden: app.node.report_error(&list, id) }))
}

fn member<'a>(list: &'a List, id: &str) -> Result<&'a Listed, Error> {
    list.get(id)
        .map(|listed| &**listed)
        .ok_or_else(|| Error::not_found(format!("{:?} has no instance {id:?}", list.name)))
}

fn show(listed: &Listed) -> reply::Response {
    reply::body(JSON, listed.json.text().to_owned())
}

pub async fn find(app: &App, name: &str) -> Result<Arc<List>, Error> {
    let lookup = app.node.catalog().lookup(name, Spelling::AsGiven, LOAD_WAIT).await;
    lookup.count_in(&METRICS.http_lookups);
    as_list(app, name, lookup)
}

fn as_list(app: &App, name: &str, lookup: Lookup) -> Result<Arc<List>, Error> {
    app.node
        .catalog()
        .list(name, lookup)
        .map_err(|reason| Error::unavailable(format!("{name:?} is not cached: {reason}")))
}
