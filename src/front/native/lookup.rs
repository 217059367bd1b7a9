//! Names, instance lists and picks.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use hyper::header::{ETAG, HeaderValue, IF_NONE_MATCH};
use hyper::http::request::Parts;
use hyper::{HeaderMap, StatusCode, Uri};
use schemars::JsonSchema;
use serde::Serialize;

use crate::blocking::compute_if_many;
use crate::clock::Moment;
use crate::front::app::App;
use crate::front::arrays::{self, Shape};
use crate::front::params::{Params, refuse_query};
use crate::front::server::pieces::Pieces;
use crate::front::server::reply;
use crate::front::server::reply::{Error, JSON, Reply};
use crate::model::{Instance, Json};
use crate::node::{CatalogReader, Filter, LOAD_WAIT, List, Listed, Selection, Strategy, Unavailable};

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
        let age_seconds = stale_since.map(|since| since.elapsed().as_secs());
        Self { stale: stale_since.is_some(), age_seconds }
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
    instances: Vec<&'a Instance>,
}

#[derive(Serialize, JsonSchema)]
pub struct ErrorReported {
    /// Whether this host's picks now avoid the instance.
    hidden: bool,
}

/// Gives the names that are known. It fails only if there are none, and some may be missing.
pub async fn names(app: &App, query: Option<&str>) -> Reply {
    refuse_query(query, "filters and waiting work on one service, at /v1/services/{name}")?;
    let catalog = app.node.catalog();
    let known = catalog.wait_for_names(LOAD_WAIT).await;
    if catalog.directory().is_known {
        Box::pin(app.node.find_nested_names()).await;
    }
    let catalog = catalog.clone();
    compute_if_many(catalog.service_count(), move || list_names(&catalog, known)).await
}

fn list_names(catalog: &CatalogReader, known: Result<(), Unavailable>) -> Reply {
    let directory = catalog.directory();
    let services = directory.names();
    if let Err(reason) = known
        && services.is_empty()
    {
        return Err(Error::unavailable(reason.to_string()));
    }
    let freshness = Freshness::of(directory.stale_since, catalog);
    Ok(reply::json(&Names { services, freshness }))
}

/// Gives a service's list. If the client asks to wait and already has that list, it is a long poll.
pub async fn instances(app: &App, name: &str, head: &Parts) -> Reply {
    let params = Params::parse(head.uri.query(), &["all", "index", "wait"], app.node.config())?;
    let mut list = app.find(name, &params.filter).await?;
    let must_wait = match params.index {
        Some(index) => index == list.index,
        None => params.wait.is_some() && client_has(&head.headers, list.index),
    };
    if must_wait {
        let index = list.index;
        // An old list must not stay alive for the length of the poll.
        drop(list);
        let wait = params.wait.unwrap_or(DEFAULT_WAIT).min(LONGEST_WAIT);
        list = Box::pin(app.long_poll(name, &params.filter, index, wait)).await?;
    }
    let catalog = app.node.catalog();
    // When the writer is late, the list has become stale without getting a new index.
    let is_unchanged = client_has(&head.headers, list.index) && catalog.late_since().is_none();
    let mut response = if is_unchanged {
        reply::empty(StatusCode::NOT_MODIFIED)
    } else {
        let selection = list.select(&params.filter);
        reply::body(JSON, render(&list, &selection, catalog).await)
    };
    let tag = ["\"", itoa::Buffer::new().format(list.index), "\""].concat();
    if let Ok(tag) = HeaderValue::try_from(tag) {
        response.headers_mut().insert(ETAG, tag);
    }
    Ok(response)
}

/// Whether `If-None-Match` names the list with this index.
fn client_has(headers: &HeaderMap, index: u64) -> bool {
    let lines = headers.get_all(IF_NONE_MATCH).iter().filter_map(|line| line.to_str().ok());
    let mut tags = lines.flat_map(|line| line.split(',')).map(str::trim);
    tags.any(|tag| tag == "*" || tag.trim_start_matches("W/").trim_matches('"').parse() == Ok(index))
}

pub fn may_be_long_poll(uri: &Uri) -> bool {
    let query = uri.query().unwrap_or_default();
    form_urlencoded::parse(query.as_bytes()).any(|(name, _)| name == "index" || name == "wait")
}

/// A selection's latest reply, which all of its readers share.
#[derive(Default)]
struct CachedReply(ArcSwapOption<Rendered>);

struct Rendered {
    /// The age that the body gives.
    age_seconds: Option<u64>,
    body: Pieces,
}

/// An instance in the model's own form.
#[derive(Clone, PartialEq)]
struct Native;

impl Shape for Native {
    /// A change to a large list is rendered in place, although it can touch two runs.
    const IN_PLACE: usize = 1024;

    fn write(&self, listed: &Listed, text: &mut Vec<u8>) {
        serde_json::to_writer(text, &listed.instance).expect("an instance has string keys only");
    }
}

/// A body is joined once for each change and filter, or once a second while the list is stale and its age moves.
pub async fn render(list: &List, selection: &Selection, catalog: &CatalogReader) -> Pieces {
    let freshness = Freshness::of(selection.standing.stale_since, catalog);
    let age_seconds = freshness.age_seconds;
    let CachedReply(cached) = selection.attachment();
    if let Some(rendered) = &*cached.load()
        && rendered.age_seconds == age_seconds
    {
        return rendered.body.clone();
    }
    // The box keeps the future small for the lookups that find their body.
    let body = Box::pin(join(list, selection, freshness)).await;
    cached.store(Some(Arc::new(Rendered { age_seconds, body: body.clone() })));
    body
}

async fn join(list: &List, selection: &Selection, freshness: Freshness) -> Pieces {
    let envelope = Instances { name: &list.name, index: list.index, freshness, instances: Vec::new() };
    let mut text = Json::of(&envelope).into_bytes();
    // The instances are the last field.
    text.truncate(text.len() - "[]}".len());
    if selection.instances.runs().len() > 1 {
        return arrays::array(vec![(Native, selection.instances.clone())], &selection.filter).await.between(text, "}");
    }
    arrays::write_whole(&Native, &selection.instances, &mut text);
    text.push(b'}');
    text.shrink_to_fit();
    text.into()
}

pub async fn pick(app: &App, name: &str, head: &Parts) -> Reply {
    let Params { filter, strategy, key, .. } =
        Params::parse(head.uri.query(), &["strategy", "key"], app.node.config())?;
    if strategy == Strategy::Hash && key.is_none() {
        return Err(Error::bad_request("`strategy=hash` needs a `key`"));
    }
    let list = app.find(name, &filter).await?;
    match app.node.pick(&list, &filter, strategy, &key.unwrap_or_default()) {
        Some(picked) => Ok(show(&picked)),
        None => Err(Error::unavailable(why_no_pick(name, &list, &filter))),
    }
}

fn why_no_pick(name: &str, list: &List, filter: &Filter) -> String {
    let has_filters = *filter != Filter { prefer: filter.prefer.clone(), ..Filter::default() };
    if list.instances.is_empty() {
        format!("{name:?} has no usable instance, nor any other; GET /v1/services lists the names")
    } else if has_filters {
        format!("{name:?} has no usable instance that matches the filters; a lookup with `all=true` shows each one")
    } else {
        format!("{name:?} has no usable instance; a lookup with `all=true` shows those that are left out")
    }
}

pub async fn instance(app: &App, name: &str, id: &str) -> Reply {
    let list = app.find(name, &Filter::default()).await?;
    let listed = find_instance(&list, id)?;
    Ok(show(listed))
}

pub async fn report_error(app: &App, name: &str, id: &str) -> Reply {
    let list = app.find(name, &Filter::default()).await?;
    // Errors are remembered only for instances that exist.
    find_instance(&list, id)?;
    let hidden = app.node.report_error(&list, id);
    Ok(reply::json(&ErrorReported { hidden }))
}

fn find_instance<'a>(list: &'a List, id: &str) -> Result<&'a Listed, Error> {
    match list.get(id) {
        Some(listed) => Ok(listed),
        None => Err(Error::not_found(format!(
            "{:?} has no instance {id:?}; a lookup with `all=true` gives the ids",
            list.name
        ))),
    }
}

fn show(listed: &Listed) -> reply::Response {
    reply::json(&listed.instance)
}
