//! What the handlers of the routes in the table share.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::header::RETRY_AFTER;
use tokio_util::sync::CancellationToken;

use super::server::Limits;
use super::server::reply::Error;
use super::xds_clients::XdsClients;
use crate::node::{Filter, LOAD_WAIT, List, Lookup, Node, Selection, Spelling, TemplateStatus, Unavailable};
use crate::telemetry::metrics::{GaugeGuard, METRICS};

/// All that a handler can reach: the facade, and the few facts of the process that lie outside it.
pub struct App {
    pub node: Arc<Node>,
    pub template_status: Box<dyn Fn() -> Vec<TemplateStatus> + Send + Sync>,
    pub xds_clients: XdsClients,
    pub limits: Limits,
    /// It is cancelled when the process is about to exit. Long polls are then answered, and streams end.
    pub closing: CancellationToken,
}

impl App {
    /// Gives a service's list once it can answer `filter`, and counts the lookup. An unknown name has an empty list.
    pub async fn find(&self, name: &str, filter: &Filter) -> Result<Arc<List>, Error> {
        let lookup = self.node.catalog().lookup_for(name, Spelling::AsGiven, filter, LOAD_WAIT).await;
        lookup.count_in(&METRICS.http_lookups);
        self.list_or_error(name, lookup)
    }

    /// Gives the list once its index is other than `index`, the wait is over, or the agent is about to exit.
    pub async fn long_poll(&self, name: &str, filter: &Filter, index: u64, wait: Duration) -> Result<Arc<List>, Error> {
        let _place = self.start_waiting()?;
        let catalog = self.node.catalog();
        let lookup = match self.closing.run_until_cancelled(catalog.changed(name, filter, index, wait)).await {
            Some(lookup) => lookup,
            None => catalog.peek_for(name, Spelling::AsGiven, filter),
        };
        wait_for_turn(filter).await;
        self.list_or_error(name, lookup)
    }

    /// Gives every service's list. It fails rather than leave out one that is merely not loaded.
    pub async fn everything(&self) -> Result<Vec<Arc<List>>, Error> {
        let everything = self.node.catalog().wait_for_everything(LOAD_WAIT).await;
        if !everything.complete {
            return Err(Error::unavailable("not every service is cached; ask again, or ask for services by name"));
        }
        Ok(everything.lists)
    }

    fn list_or_error(&self, name: &str, lookup: Lookup) -> Result<Arc<List>, Error> {
        let list = self.node.catalog().list(name, lookup);
        list.map_err(|reason| not_cached(name, &reason))
    }

    /// Takes one of the places for long polls and event streams, until the result is dropped.
    pub fn start_waiting(&self) -> Result<GaugeGuard, Error> {
        let limit = self.limits.waiting;
        if METRICS.waiting.get() >= limit as i64 {
            let message = format!("the limit is {limit} long polls and event streams");
            return Err(Error::new(StatusCode::TOO_MANY_REQUESTS, message).with_header(RETRY_AFTER, "1"));
        }
        Ok(GaugeGuard::one(&METRICS.waiting))
    }
}

/// Applies a filter to one of [`App::everything`]. The filter may need a registry that is not loaded.
pub fn select(list: &List, filter: &Filter) -> Result<Arc<Selection>, Error> {
    let selection = list.select(filter);
    match &selection.standing.gap {
        Some(gap) => Err(not_cached(&list.name, gap)),
        None => Ok(selection),
    }
}

/// One change wakes every waiting request, and each filter has work of its own to do. A caller that does that work
/// straight after this lets the thread serve its sockets between one filter and the next.
pub async fn wait_for_turn(filter: &Filter) {
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    if *filter != Filter::default() {
        let _turn = TURN.lock().await;
        tokio::task::yield_now().await;
    }
}

fn not_cached(name: &str, reason: &Unavailable) -> Error {
    Error::unavailable(format!("{name:?} is not cached: {reason}"))
}
