//! `/v1/fleet`: every agent's instances, and orders about them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::events::KEEP_ALIVE;
use super::lookup::Freshness;
use super::orders::{self, DrainRequest, WeightRequest};
use crate::blocking::compute_if_many;
use crate::front::app::App;
use crate::front::params::refuse_others;
use crate::front::routes::Action;
use crate::front::server::reply;
use crate::front::server::reply::{Error, JSON, Reply};
use crate::front::server::request::read_body;
use crate::front::server::sse;
use crate::model::Json;
use crate::node::{AgentRow, Caller, FleetChanges, FleetView, InstanceRow, Order, Outcome, Owner, SendError};
use crate::telemetry::metrics::GaugeGuard;

/// Each event is a whole view, so a stream folds a burst of changes into few.
const STREAM_SPACING: Duration = Duration::from_millis(250);

#[derive(Serialize, JsonSchema)]
pub struct Fleet {
    #[serde(flatten)]
    freshness: Freshness,
    /// What the view may lack, for people.
    warnings: Vec<String>,
    instances: Vec<InstanceRow>,
    /// Only without `service`.
    #[serde(skip_serializing_if = "Option::is_none")]
    agents: Option<Vec<AgentRow>>,
}

/// The instance whose agent has obeyed.
#[derive(Serialize, JsonSchema)]
pub struct Obeyed {
    id: String,
    service: String,
    host: String,
    /// Its agent's `id`.
    agent: String,
}

/// One client's stream. It holds only the last view that it sent, so a slow client queues nothing.
struct Subscription {
    app: Arc<App>,
    service: Option<String>,
    changes: FleetChanges,
    sent: Json,
    events: u64,
    _place: GaugeGuard,
}

pub async fn view(app: &App, query: Option<&str>) -> Reply {
    let service = service_in(query)?;
    Ok(reply::body(JSON, Fleet::render(app, service.as_deref()).await?.into_bytes()))
}

pub async fn stream(app: &Arc<App>, query: Option<&str>) -> Reply {
    let service = service_in(query)?;
    let place = app.start_waiting()?;
    let changes = app.node.fleet_changes();
    let sent = Fleet::render(app, service.as_deref()).await?;
    let first = sse::event("view", 0, sent.text().as_bytes());
    let subscription = Subscription { app: app.clone(), service, changes, sent, events: 0, _place: place };
    let later = stream::unfold(subscription, async |mut subscription| {
        let event = subscription.next().await;
        Some((event, subscription))
    });
    Ok(sse::respond(stream::iter([first]).chain(later), &app.closing))
}

fn service_in(query: Option<&str>) -> Result<Option<String>, Error> {
    let (service, rest) = take_parameter(query, "service")?;
    refuse_others(&rest, "service")?;
    Ok(service)
}

impl Fleet {
    async fn render(app: &App, service: Option<&str>) -> Result<Json, Error> {
        let view = app.node.fleet(service).await;
        let FleetView { instances, agents, stale_since, warnings } =
            view.map_err(|reason| Error::unavailable(format!("the registered instances are not known: {reason}")))?;
        let freshness = Freshness::of(stale_since, app.node.catalog());
        let fleet = Self { freshness, warnings, instances, agents };
        Ok(compute_if_many(fleet.instances.len(), move || Json::of(&fleet)).await)
    }
}

impl Subscription {
    /// Gives the view once it may have changed, or a comment if it has not.
    async fn next(&mut self) -> Bytes {
        sleep(STREAM_SPACING).await;
        _ = timeout(KEEP_ALIVE, self.changes.next()).await;
        let view = Fleet::render(&self.app, self.service.as_deref()).await;
        match view {
            Ok(view) if view != self.sent => {
                self.sent = view;
                self.events += 1;
                sse::event("view", self.events, self.sent.text().as_bytes())
            }
            _ => Bytes::from_static(b": keep-alive\n\n"),
        }
    }
}

/// Serves the four routes that give an order.
pub async fn order(app: &App, action: Action, id: &str, head: &Parts, body: &mut Incoming, caller: Caller) -> Reply {
    if caller != Caller::Trusted {
        let advice =
            "a remote command works only on the control socket; run `zoocar fleet drain`, `resume` or `weight`";
        return Err(Error::new(StatusCode::FORBIDDEN, advice));
    }
    let body = read_body(body).await?;
    let (host, rest) = take_parameter(head.uri.query(), "host")?;
    let (person, rest) = take_parameter(Some(&rest), "sender")?;
    let order = match action {
        Action::FleetDrain => Order::Drain(DrainRequest::read(&body, Some(&rest))?),
        Action::FleetSetWeight => Order::SetWeight(WeightRequest::read(&body, Some(&rest))?),
        _ => {
            refuse_others(&rest, "host, sender")?;
            if action == Action::FleetResume { Order::Resume } else { Order::ResetWeight }
        }
    };
    let mut sender = orders::sender(head, caller).await;
    if let Some(person) = person {
        sender = format!("{person}, as {sender}");
    }
    let sent = app.node.order_remotely(id, host.as_deref(), &order, &sender).await;
    let (owner, outcome) = sent.map_err(|error| Error::new(status_of(&error), error.to_string()))?;
    answer(owner, outcome)
}

fn answer(owner: Owner, outcome: Outcome) -> Reply {
    let agent = owner.agent_id();
    let Owner { id, service, host, .. } = owner;
    let (status, message) = match outcome {
        Outcome::Done => return Ok(reply::json(&Obeyed { id, service, host, agent })),
        Outcome::Unconfirmed(cause) => {
            (StatusCode::GATEWAY_TIMEOUT, format!("has obeyed, but ZooKeeper has not confirmed the change: {cause}"))
        }
        Outcome::Unrecorded(cause) => (
            StatusCode::INSUFFICIENT_STORAGE,
            format!("has obeyed, but the change will not outlast a restart: {cause}"),
        ),
        Outcome::Refused(cause) => (StatusCode::CONFLICT, format!("refuses: {cause}")),
        Outcome::Forbidden(cause) => (StatusCode::FORBIDDEN, format!("refuses: {cause}")),
    };
    Err(Error::new(status, format!("the agent on {host} {message}")))
}

fn status_of(error: &SendError) -> StatusCode {
    match error {
        SendError::NoOwner { .. } => StatusCode::NOT_FOUND,
        SendError::Ambiguous { .. } => StatusCode::CONFLICT,
        SendError::NotOptedIn(_) | SendError::NotPermitted(_) => StatusCode::FORBIDDEN,
        SendError::Busy => StatusCode::TOO_MANY_REQUESTS,
        SendError::Unreachable(_) => StatusCode::SERVICE_UNAVAILABLE,
        SendError::NoAnswer(_) | SendError::NoOutcome(_) => StatusCode::GATEWAY_TIMEOUT,
    }
}

/// Gives the parameter's value, and the query without it. An empty value is most often a script's unset variable.
fn take_parameter(query: Option<&str>, wanted: &str) -> Result<(Option<String>, String), Error> {
    let mut found = None;
    let mut rest = form_urlencoded::Serializer::new(String::new());
    for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        if name != wanted {
            rest.append_pair(&name, &value);
        } else if value.is_empty() || found.is_some() {
            return Err(Error::bad_request(format!("`{wanted}`: give it once and with a value, or leave it out")));
        } else {
            found = Some(value.into());
        }
    }
    Ok((found, rest.finish()))
}
