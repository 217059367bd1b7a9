//! What the handlers of the routes in the table share.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::RETRY_AFTER;
use tokio_util::sync::CancellationToken;

use super::server::Limits;
use super::server::reply::Error;
use crate::node::{Filter, LOAD_WAIT, List, Lookup, Node, Spelling, TemplateStatus};
use crate::telemetry::metrics::{GaugeGuard, METRICS};

/// All that a handler can reach: the facade, and the few facts of the process that lie outside it.
pub struct App {
    pub node: Arc<Node>,
    pub template_status: Box<dyn Fn() -> Vec<TemplateStatus> + Send + Sync>,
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

    pub fn list_or_error(&self, name: &str, lookup: Lookup) -> Result<Arc<List>, Error> {
        let list = self.node.catalog().list(name, lookup);
        list.map_err(|reason| Error::unavailable(format!("{name:?} is not cached: {reason}")))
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
