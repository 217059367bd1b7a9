//! Server-sent events: a service's list, then each change to it.
//!
//! A reader holds only the last list it was sent. A slow one therefore queues nothing and delays nobody; it gets
//! fewer, larger changes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::Frame;
use hyper::header::{CACHE_CONTROL, HeaderValue};
use hyper::http::request::Parts;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::lookup::{Freshness, find, render, start_waiting};
use crate::front::App;
use crate::front::server::params::Params;
use crate::front::server::reply;
use crate::front::server::reply::{Reply, Response};
use crate::model::Json;
use crate::node::{Difference, Filter, Instances};
use crate::telemetry::metrics::Held;

/// Keeps proxies from closing a quiet stream, and shows us a reader that has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Serialize, JsonSchema)]
pub struct Change<'a> {
    index: u64,
    #[serde(flatten)]
    freshness: Freshness,
    /// New or changed instances.
    #[schemars(with = "Vec<crate::model::Instance>")]
    upserted: Vec<&'a Json>,
    /// Ids.
    removed: Vec<&'a str>,
}

struct Reader {
    app: Arc<App>,
    name: String,
    filter: Filter,
    index: u64,
    sent: Instances,
    sent_stale: bool,
    _place: Held,
}

pub async fn stream(app: &Arc<App>, name: &str, head: &Parts) -> Reply {
    let filter = Params::parse(head.uri.query(), &["all"], app.node.config())?.filter;
    let (place, list) = (start_waiting(app)?, find(app, name).await?);
    let selection = list.select(&filter);
    let first = event("list", list.index, &render(&list, &selection, app.node.catalog()));
    let reader = Reader {
        app: app.clone(),
        name: name.into(),
        filter,
        index: list.index,
        sent: selection.instances.clone(),
        sent_stale: list.stale_since.is_some(),
        _place: place,
    };
    let changes = stream::unfold(reader, async |mut reader| Some((reader.next().await, reader)));
    Ok(respond(app, stream::iter([first]).chain(changes)))
}

/// Streams events until the reader or the agent goes.
pub fn respond(app: &App, events: impl futures_util::Stream<Item = Bytes> + Send + 'static) -> Response {
    let frames = events.take_until(app.closing.clone().cancelled_owned()).map(|event| Ok(Frame::data(event)));
    let mut response =
        reply::body("text/event-stream", "").map(|_| Either::Right(StreamBody::new(frames).boxed_unsync()));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

/// `json` is one line.
pub fn event(kind: &str, id: u64, json: &[u8]) -> Bytes {
    [format!("event: {kind}\nid: {id}\ndata: ").as_bytes(), json, b"\n\n"].concat().into()
}

impl Reader {
    async fn next(&mut self) -> Bytes {
        let (catalog, deadline) = (self.app.node.catalog(), Instant::now() + KEEP_ALIVE);
        while Instant::now() < deadline {
            let Ok(list) =
                catalog.list(&self.name, catalog.changed(&self.name, self.index, deadline - Instant::now()).await)
            else {
                sleep_until(deadline.min(Instant::now() + Duration::from_millis(500))).await;
                continue;
            };
            self.index = list.index;
            let before = std::mem::replace(&mut self.sent, list.select(&self.filter).instances.clone());
            let was_stale = std::mem::replace(&mut self.sent_stale, list.stale_since.is_some());
            let difference = Difference::between(&before, &self.sent);
            if !difference.is_empty() || was_stale != self.sent_stale {
                let change = Change {
                    index: list.index,
                    freshness: Freshness::of(list.stale_since, catalog),
                    upserted: difference.upserted.iter().map(|listed| &listed.json).collect(),
                    removed: difference.removed.iter().map(|listed| &*listed.instance.id).collect(),
                };
                return event("change", list.index, Json::of(&change).text().as_bytes());
            }
        }
        Bytes::from_static(b": keep-alive\n\n")
    }
}
