//! Server-sent events: a service's list, then each change to it.
//!
//! A stream holds only the last list it sent. A slow client therefore queues nothing and delays nobody; it gets
//! fewer, larger changes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::http::request::Parts;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::lookup::{Freshness, render};
use crate::clock::Moment;
use crate::front::app::{App, wait_for_turn};
use crate::front::params::Params;
use crate::front::server::pieces::Pieces;
use crate::front::server::reply::Reply;
use crate::front::server::sse;
use crate::model::{Instance, Json};
use crate::node::{Difference, Filter, Instances, List};
use crate::telemetry::metrics::GaugeGuard;

/// A comment this often keeps proxies from closing a quiet stream, and shows when a client has gone.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// While a service is unavailable, the catalog answers at once, so the stream pauses between its questions.
const ASK_AGAIN: Duration = Duration::from_millis(500);

#[derive(Serialize, JsonSchema)]
pub struct Change<'a> {
    index: u64,
    #[serde(flatten)]
    freshness: Freshness,
    /// New or changed instances.
    upserted: Vec<&'a Instance>,
    /// Ids.
    removed: Vec<&'a str>,
}

/// One client's stream, with what the client has been sent.
struct Subscription {
    app: Arc<App>,
    name: String,
    filter: Filter,
    /// The index of the last list that was looked at, whether or not its change passed the filter.
    index: u64,
    sent: Instances,
    sent_stale: bool,
    _place: GaugeGuard,
}

pub async fn stream(app: &Arc<App>, name: &str, head: &Parts) -> Reply {
    let filter = Params::parse(head.uri.query(), &["all"], app.node.config())?.filter;
    let place = app.start_waiting()?;
    let list = app.find(name, &filter).await?;
    wait_for_turn(&filter).await;
    let selection = list.select(&filter);
    let body = render(&list, &selection, app.node.catalog()).await;
    let first = sse::long_event("list", list.index, &body);
    let subscription = Subscription {
        app: app.clone(),
        name: name.into(),
        filter,
        index: list.index,
        sent: selection.instances.clone(),
        sent_stale: selection.standing.stale_since.is_some(),
        _place: place,
    };
    let changes = stream::unfold(subscription, async |mut subscription| {
        let event = subscription.next().await?;
        Some((event, subscription))
    });
    Ok(sse::respond(stream::iter([first]).chain(changes.map(Pieces::from)), &app.closing))
}

impl Subscription {
    /// Gives the next change, or a comment if there is none in time. It gives `None` once a reload has removed the
    /// registry that is asked, so that the client connects again and is told so.
    async fn next(&mut self) -> Option<Bytes> {
        let deadline = Instant::now() + KEEP_ALIVE;
        while Instant::now() < deadline {
            let catalog = self.app.node.catalog();
            let lookup = catalog.changed(&self.name, &self.filter, self.index, deadline - Instant::now()).await;
            let Ok(list) = catalog.list(&self.name, lookup) else {
                if self.has_lost_its_registry() {
                    return None;
                }
                if !self.sent_stale {
                    return Some(self.mark_stale());
                }
                sleep_until(deadline.min(Instant::now() + ASK_AGAIN)).await;
                continue;
            };
            wait_for_turn(&self.filter).await;
            if let Some(event) = self.advance_to(&list) {
                return Some(event);
            }
        }
        Some(Bytes::from_static(b": keep-alive\n\n"))
    }

    fn has_lost_its_registry(&self) -> bool {
        let Some(asked) = &self.filter.registry else { return false };
        self.app.node.config().borrow().placement.registries.iter().all(|registry| registry.name != *asked)
    }

    /// Gives the event that tells the client that nothing confirms its list any more.
    fn mark_stale(&mut self) -> Bytes {
        self.sent_stale = true;
        let freshness = Freshness::of(Some(Moment::now()), self.app.node.catalog());
        let change = Change { index: self.index, freshness, upserted: Vec::new(), removed: Vec::new() };
        sse::event("change", self.index, Json::of(&change).text().as_bytes())
    }

    /// Takes `list` as sent, and gives the event that leads to it. There is none if the client would see no change.
    fn advance_to(&mut self, list: &List) -> Option<Bytes> {
        let before = self.sent.clone();
        let was_stale = self.sent_stale;
        self.index = list.index;
        let selection = list.select(&self.filter);
        self.sent = selection.instances.clone();
        self.sent_stale = selection.standing.stale_since.is_some();

        let difference = Difference::between(&before, &self.sent);
        if difference.is_empty() && was_stale == self.sent_stale {
            return None;
        }
        let change = Change {
            index: list.index,
            freshness: Freshness::of(selection.standing.stale_since, self.app.node.catalog()),
            upserted: difference.upserted.iter().map(|listed| &listed.instance).collect(),
            removed: difference.removed.iter().map(|listed| &*listed.instance.id).collect(),
        };
        Some(sse::event("change", list.index, Json::of(&change).text().as_bytes()))
    }
}
