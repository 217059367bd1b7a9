//! `/v1/local`: this host's services, and changes to them.

use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Incoming;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::service;
use crate::front::app::App;
use crate::front::changes::verdict;
use crate::front::params::refuse_query;
use crate::front::server::reply;
use crate::front::server::reply::{Error, Reply};
use crate::front::server::request::read_body;
use crate::json;
use crate::model::service::Registrar;
use crate::node::{Caller, ChangeOutcome, RegistrationState, ServiceStatus};
use crate::telemetry::history::{Kind, Note};

const LEAVE_WITHIN: Duration = Duration::from_secs(5);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "LocalServices")]
pub struct Services {
    services: Vec<ServiceStatus>,
}

pub async fn all(app: &App) -> Reply {
    let services = app.node.services().await;
    Ok(reply::json(&Services { services }))
}

pub async fn one(app: &App, id: &str) -> Reply {
    let service = find(app, id).await?;
    Ok(reply::json(&service))
}

async fn find(app: &App, id: &str) -> Result<ServiceStatus, Error> {
    let service = app.node.service(id).await;
    service.ok_or_else(|| Error::not_found(format!("no local service has the id {id:?}; GET /v1/local lists them")))
}

/// The registration stands even if ZooKeeper is slow or down; the reply's `registration` says how far it is.
pub async fn register(app: &App, id: &str, query: Option<&str>, body: &mut Incoming, caller: Caller) -> Reply {
    let body = read_body(body).await?;
    refuse_query(query, "put the service's keys in the JSON body")?;
    let json::Any(request) = parse(&body, r#"{"name": "orders", "port": 8080}"#)?;
    let description = service::body::read(&request).map_err(|error| Error::bad_request(error.to_string()))?;
    let recorded = app.node.register(id, Registrar::Api, description, caller).await?;
    verdict(recorded, Ok(()))?;
    let service = find(app, id).await?;
    check_not_kept_out(&service)?;
    Ok(reply::json(&service))
}

/// Fails if ZooKeeper has answered that the service cannot have its node.
fn check_not_kept_out(service: &ServiceStatus) -> Result<(), Error> {
    let (status, cure) = match service.registration.state {
        RegistrationState::Conflict => (StatusCode::CONFLICT, "DELETE it, and choose an id that no other host uses"),
        RegistrationState::Refused => (StatusCode::GATEWAY_TIMEOUT, "mend that cause, or DELETE it"),
        RegistrationState::Absent | RegistrationState::Registered | RegistrationState::Pending => return Ok(()),
    };
    let cause = service.confirmation.check().err().map(|cause| cause.to_string()).unwrap_or_default();
    let message =
        format!("the registration is recorded, but not in ZooKeeper ({cause}); the agent keeps trying, so {cure}");
    Err(Error::new(status, message))
}

pub async fn deregister(app: &App, id: &str, caller: Caller) -> Reply {
    let outcome = app.node.deregister(id, caller).await?;
    answer_change(app, id, outcome).await
}

/// Succeeds only if ZooKeeper shows the change and the disk has it, so that a deploy script can go on safely.
pub(super) async fn answer_change(app: &App, id: &str, outcome: ChangeOutcome) -> Reply {
    verdict(outcome.recorded, outcome.confirmed)?;
    match app.node.service(id).await {
        Some(service) => Ok(reply::json(&service)),
        None => Ok(reply::empty(StatusCode::NO_CONTENT)),
    }
}

/// Withdraws every service until the next process starts. A drain would outlast it, and so would leave a pod out of
/// service after a restart of its sidecar alone.
pub async fn leave(app: &App, caller: Caller, sender: &str) -> Reply {
    if caller != Caller::Trusted {
        let advice = "this works only on the control socket; run `zoocar drain --all --until-restart`";
        return Err(Error::new(StatusCode::FORBIDDEN, advice));
    }
    tracing::info!("withdrawing every service until the next start");
    Note::new(Kind::Withdrawn, "every service is withdrawn until the next start").by(Some(sender)).record();
    if let Err(why) = app.node.withdraw(LEAVE_WITHIN).await {
        let message = format!("the services are withdrawn, but ZooKeeper has not confirmed it: {why}");
        return Err(Error::new(StatusCode::GATEWAY_TIMEOUT, message));
    }
    all(app).await
}

pub async fn heartbeat(app: &App, id: &str, caller: Caller) -> Reply {
    app.node.heartbeat(id, caller).await?;
    one(app, id).await
}

/// Skips a byte order mark, which some editors put at the start of a file.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8], example: &str) -> Result<T, Error> {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(json).map_err(|error| {
        Error::bad_request(format!("the body is not the expected JSON: {error}; send an object such as {example}"))
    })
}
