//! An operator's orders about a local service: drains and weights.

use std::time::Duration;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::local::{answer_change, parse};
use crate::clock::Moment;
use crate::front::app::App;
use crate::front::params::parse_value;
use crate::front::server::reply::{Error, Reply};
use crate::front::server::request::read_body;
use crate::net::ends::{Ends, PeerUser};
use crate::node::{Caller, Drain, Order, User, WeightOverride};

const MAX_REASON_BYTES: usize = 1024;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DrainRequest {
    /// Why, for whoever reads the status.
    reason: String,
    /// A duration, after which the service resumes by itself.
    expires_in: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WeightRequest {
    /// The weight to publish. It must be given here or in the query.
    weight: Option<Number>,
    /// Why, for whoever reads the status.
    reason: String,
    /// A duration, after which the service gets its own weight back.
    expires_in: Option<String>,
}

/// A number, which a script may have put in quotes.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`weight` must be a whole number from 0 to 4294967295")]
enum Number {
    Bare(u32),
    Quoted(String),
}

impl DrainRequest {
    /// The body may be empty. A parameter of the query overrides the same key of the body.
    pub fn read(body: &[u8], query: Option<&str>) -> Result<Drain, Error> {
        let mut request: Self = parse_or_default(body, r#"{"reason": "deploy"}"#)?;
        for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            match &*name {
                "reason" => request.reason = value.into(),
                "expires_in" => request.expires_in = Some(value.into()),
                // A misspelled expiry would drain for ever.
                _ => return Err(Error::bad_request(format!("`{name}`: a drain takes only `reason` and `expires_in`"))),
            }
        }
        check_reason(&request.reason)?;
        let until = expiry(request.expires_in, "a drain that expires at once drains nothing")?;
        Ok(Drain { reason: request.reason, until })
    }
}

impl WeightRequest {
    /// The body may be empty. A parameter of the query overrides the same key of the body.
    pub fn read(body: &[u8], query: Option<&str>) -> Result<WeightOverride, Error> {
        let mut request: Self = parse_or_default(body, r#"{"weight": 10}"#)?;
        for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            match &*name {
                "weight" => request.weight = Some(Number::Quoted(value.into())),
                "reason" => request.reason = value.into(),
                "expires_in" => request.expires_in = Some(value.into()),
                _ => {
                    let message = format!("`{name}`: this route takes only `weight`, `reason` and `expires_in`");
                    return Err(Error::bad_request(message));
                }
            }
        }
        let weight = match request.weight {
            Some(Number::Bare(weight)) => weight,
            Some(Number::Quoted(text)) => parse_value("weight", &text)?,
            None => return Err(Error::bad_request(r#"`weight` is missing; send an object such as {"weight": 10}"#)),
        };
        check_reason(&request.reason)?;
        let until = expiry(request.expires_in, "a weight that expires at once changes nothing")?;
        Ok(WeightOverride { weight, reason: request.reason, until })
    }
}

fn parse_or_default<T: DeserializeOwned + Default>(body: &[u8], example: &str) -> Result<T, Error> {
    if body.trim_ascii().is_empty() { Ok(T::default()) } else { parse(body, example) }
}

fn check_reason(reason: &str) -> Result<(), Error> {
    if reason.len() > MAX_REASON_BYTES {
        return Err(Error::bad_request(format!("the limit for `reason` is {MAX_REASON_BYTES} bytes")));
    }
    Ok(())
}

fn expiry(expires_in: Option<String>, why_not_zero: &str) -> Result<Option<Moment>, Error> {
    let Some(expires_in) = expires_in else { return Ok(None) };
    let span: Duration = parse_value("expires_in", &expires_in)?;
    if span.is_zero() {
        return Err(Error::bad_request(format!("{why_not_zero}; leave the expiry out for none")));
    }
    Ok(Some(Moment::now().after(span)))
}

pub async fn drain(app: &App, id: &str, head: &Parts, body: &mut Incoming, caller: Caller) -> Reply {
    let body = read_body(body).await?;
    let drain = DrainRequest::read(&body, head.uri.query())?;
    give(app, id, Order::Drain(drain), head, caller).await
}

pub async fn set_weight(app: &App, id: &str, head: &Parts, body: &mut Incoming, caller: Caller) -> Reply {
    let body = read_body(body).await?;
    let ordered = WeightRequest::read(&body, head.uri.query())?;
    give(app, id, Order::SetWeight(ordered), head, caller).await
}

pub async fn give(app: &App, id: &str, order: Order, head: &Parts, caller: Caller) -> Reply {
    let caller = caller.identified().await;
    let sender = sender(head, caller).await;
    let outcome = app.node.order(id, order, &sender, caller).await?;
    answer_change(app, id, outcome).await
}

/// Says who sent a request, as far as the kernel can tell. `caller` must be identified.
pub async fn sender(head: &Parts, caller: Caller) -> String {
    if let Some(PeerUser(id)) = head.extensions.get() {
        return format!("user {} on the control socket", User::with_id(*id).await);
    }
    match (caller, head.extensions.get::<Ends>()) {
        (Caller::Trusted, _) => "a caller on the control socket".into(),
        (Caller::User(user), _) => format!("user {user} over TCP"),
        (_, Some(ends)) => format!("a caller at {}", ends.remote.ip()),
        (_, None) => "a caller over TCP".into(),
    }
}
