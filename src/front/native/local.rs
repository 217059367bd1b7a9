//! `/v1/local`: this host's services, and changes to them.

use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Incoming;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::config::service;
use crate::config::value::FromText;
use crate::front::App;
use crate::front::changes::{RECORD_HEARTBEAT_WITHIN, verdict};
use crate::front::server::reply;
use crate::front::server::reply::{Error, Reply};
use crate::front::server::request::read_body;
use crate::json;
use crate::model::service::Origin;
use crate::node::{Caller, Change, Drain, RegistrationState, ServiceStatus, Unconfirmed};

const MAX_REASON_BYTES: usize = 1024;
const LEAVE_WITHIN: Duration = Duration::from_secs(5);
/// How long a change waits for the disk before its reply says that it is not recorded.
const RECORD_WITHIN: Duration = Duration::from_secs(4);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "LocalServices")]
pub struct Services {
    services: Vec<ServiceStatus>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DrainRequest {
    /// Why, for whoever reads the status.
    reason: String,
    /// A duration, after which the service resumes by itself.
    expires_in: Option<String>,
}

pub async fn all(app: &App) -> Reply {
    Ok(reply::json(&Services { services: app.node.services().await }))
}

pub async fn one(app: &App, id: &str) -> Reply {
    let service = app.node.service(id).await;
    service.as_ref().map(reply::json).ok_or_else(|| Error::not_found(format!("no local service has the id {id:?}")))
}

/// The registration stands even if ZooKeeper is slow or down; the reply's `registration` says how far it is.
pub async fn register(app: &App, id: &str, body: Incoming, caller: Caller) -> Reply {
    let json::Any(request) = parse(&read_body(body).await?)?;
    let description = service::body::read(&request).map_err(|error| Error::bad_request(error.to_string()))?;
    let accepted = app.node.change(id, Change::Register(Origin::Api, Box::new(description)), caller).await?;
    let judged = async {
        if app.node.is_connected() {
            app.node.judged(id).await;
        }
    };
    let (recorded, ()) = tokio::join!(accepted.recorded(RECORD_WITHIN), judged);
    verdict(recorded, Ok(()))?;
    one(app, id).await
}

pub async fn drain(app: &App, id: &str, query: Option<&str>, body: Incoming, caller: Caller) -> Reply {
    let body = read_body(body).await?;
    let DrainRequest { mut reason, mut expires_in } =
        if body.trim_ascii().is_empty() { DrainRequest::default() } else { parse(&body)? };
    for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        match &*name {
            "reason" => reason = value.into(),
            "expires_in" => expires_in = Some(value.into()),
            // A misspelled expiry would drain for ever.
            _ => return Err(Error::bad_request(format!("`{name}`: a drain takes only `reason` and `expires_in`"))),
        }
    }
    if reason.len() > MAX_REASON_BYTES {
        return Err(Error::bad_request(format!("the limit for `reason` is {MAX_REASON_BYTES} bytes")));
    }
    let expires_in = expires_in
        .as_deref()
        .map(Duration::from_text)
        .transpose()
        .map_err(|why| Error::bad_request(format!("`expires_in`: {why}")))?;
    if expires_in.is_some_and(|span| span.is_zero()) {
        return Err(Error::bad_request("a drain that expires at once drains nothing; leave the expiry out for none"));
    }
    let drain = Drain { reason, until: expires_in.map(|span| Moment::now().after(span)) };
    change(app, id, Change::Drain(drain), caller).await
}

/// Answers once ZooKeeper shows the change and the disk has it, so that a deploy script can go on safely.
pub async fn change(app: &App, id: &str, change: Change, caller: Caller) -> Reply {
    let resumes = matches!(change, Change::Resume);
    let accepted = app.node.change(id, change, caller).await?;
    let confirmed = async {
        app.node.confirmed(id, &accepted).await?;
        if resumes { registered_if_healthy(app, id).await } else { Ok(()) }
    };
    let (recorded, confirmed) = tokio::join!(accepted.recorded(RECORD_WITHIN), confirmed);
    verdict(recorded, confirmed)?;
    Ok(app.node.service(id).await.as_ref().map_or_else(|| reply::empty(StatusCode::NO_CONTENT), reply::json))
}

/// A resumed service asks for its node only once its checks have passed, and ZooKeeper may refuse it then.
async fn registered_if_healthy(app: &App, id: &str) -> Result<(), Unconfirmed> {
    app.node.judged(id).await;
    match app.node.service(id).await {
        Some(service) if service.registration.state != RegistrationState::Pending => {
            Unconfirmed::check(&service.registration)
        }
        _ => Ok(()),
    }
}

/// Withdraws every service until the next process starts. A drain would outlast it, and so would leave a pod out of
/// service after a restart of its sidecar alone.
pub async fn leave(app: &App, caller: Caller) -> Reply {
    if caller != Caller::Trusted {
        let advice = "this works only on the control socket; run `zoocar drain --all --until-restart`";
        return Err(Error::new(StatusCode::FORBIDDEN, advice));
    }
    tracing::info!("withdrawing every service until the next start");
    if let Err(why) = app.node.withdraw(LEAVE_WITHIN).await {
        let message = format!("the services are withdrawn, but ZooKeeper has not confirmed it: {why}");
        return Err(Error::new(StatusCode::GATEWAY_TIMEOUT, message));
    }
    all(app).await
}

pub async fn heartbeat(app: &App, id: &str, caller: Caller) -> Reply {
    let accepted = app.node.change(id, Change::Heartbeat, caller).await?;
    _ = accepted.recorded(RECORD_HEARTBEAT_WITHIN).await;
    one(app, id).await
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(json)
        .map_err(|error| Error::bad_request(format!("the body is not the expected JSON: {error}")))
}
