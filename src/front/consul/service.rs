//! The routes about one service.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::entries::{Entry, Form};
use super::index::is_current;
use super::query::Query;
use super::shown::shown;
use super::{Consul, response};
use crate::front::app::App;
use crate::front::arrays;
use crate::front::server::pieces::Pieces;
use crate::front::server::reply::{Error, Reply};

/// A selection's reply in each form, with the datacenter that it names. All of its readers share one.
#[derive(Default)]
struct Rendered([OnceCell<(Arc<str>, Pieces)>; 3]);

impl Consul {
    /// Gives a service's instances, after a change if the client already has the present ones.
    pub(super) async fn entries(&self, app: &App, name: &str, form: Form, query: &Query) -> Reply {
        let mut list = app.find(name, &query.filter).await?;
        let must_wait = |given| is_current(given, list.index, shown(&list.select(&query.filter)).is_empty());
        if query.index.is_some_and(must_wait) {
            let index = list.index;
            // An old list must not stay alive for the length of the wait.
            drop(list);
            list = Box::pin(app.long_poll(name, &query.filter, index, query.wait)).await?;
        }
        let selection = list.select(&query.filter);
        let is_empty = shown(&selection).is_empty();
        // Clients take no notice of a stale reply's headers, so nothing is denied on a fallback's word alone.
        if is_empty && selection.standing.is_blind {
            return Err(Error::unavailable(format!(
                "{name:?} is not cached, and its preferred registries do not answer"
            )));
        }
        let entry = || Entry { form, service: list.name.clone(), datacenter: query.datacenter.clone() };
        let render = || arrays::array(vec![(entry(), shown(&selection).clone())], &query.filter);
        let Rendered(forms) = selection.attachment();
        let (datacenter, body) =
            forms[form as usize].get_or_init(async || (query.datacenter.clone(), render().await)).await;
        // A reload may have renamed the datacenter since.
        let body = if *datacenter == query.datacenter { body.clone() } else { render().await };
        let index = self.service_indexes.give(list.index, is_empty);
        response::indexed(app, body, index, selection.standing.stale_since, query)
    }
}
