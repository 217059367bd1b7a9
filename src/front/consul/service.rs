//! The routes about one service.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::OnceCell;

use super::entries::Form;
use super::query::Query;
use super::response;
use crate::blocking::COMPUTE;
use crate::front::app::App;
use crate::front::server::reply::Reply;
use crate::node::Selection;

/// A longer list is rendered on another thread, so that it holds up no other request.
const RENDERED_IN_PLACE: usize = 200;

/// A selection's reply in each form, with the datacenter that it names. All of its readers share one.
#[derive(Default)]
struct Rendered([OnceCell<(Arc<str>, Bytes)>; 3]);

/// Gives a service's instances, after a change if the client already has the present ones.
pub async fn entries(app: &App, name: &str, form: Form, query: &Query) -> Reply {
    let mut list = app.find(name, &query.filter).await?;
    if query.index == Some(list.index) {
        let index = list.index;
        // An old list must not stay alive for the length of the wait.
        drop(list);
        list = Box::pin(app.long_poll(name, &query.filter, index, query.wait)).await?;
    }
    let selection = list.select(&query.filter);
    let render = || render(form, list.name.clone(), selection.clone(), query.datacenter.clone());
    let Rendered(forms) = selection.attachment();
    let (datacenter, body) =
        forms[form as usize].get_or_init(async || (query.datacenter.clone(), render().await)).await;
    // A reload may have renamed the datacenter since.
    let body = if *datacenter == query.datacenter { body.clone() } else { render().await };
    response::indexed(app, body, list.index, selection.standing.stale_since, query)
}

async fn render(form: Form, name: Arc<str>, selection: Arc<Selection>, datacenter: Arc<str>) -> Bytes {
    let is_small = selection.instances.len() <= RENDERED_IN_PLACE;
    let work =
        move || form.render(&name, selection.instances.iter().map(|listed| &listed.instance), &datacenter).into();
    if is_small { work() } else { COMPUTE.run(work).await }
}
