//! From method and path to a handler.

use std::sync::Arc;

use hyper::header::ALLOW;
use hyper::{Method, StatusCode};

use super::native::{events, local, lookup, openapi, status};
use super::server::guard;
use super::server::reply::{Error, Reply};
use super::server::request::decode;
use super::{App, Door, Request, dashboard, eureka, prometheus};
use crate::node::{Caller, Change};

const MAX_SEGMENTS: usize = 8;

pub async fn route(request: Request, door: Door, app: &Arc<App>) -> Reply {
    let (head, body) = request.into_parts();
    let mut segments = [""; MAX_SEGMENTS];
    let path = split(head.uri.path(), &mut segments);
    let is_probe = matches!(path, ["healthz" | "readyz"]);
    match door {
        Door::Main => {
            let settings = &app.node.config().borrow().http;
            guard::check_site(&head.headers, settings)?;
            if !is_probe {
                guard::check_token(&head.headers, settings)?;
            }
        }
        Door::Metrics if !is_probe && path != ["metrics"] => {
            return Err(Error::not_found("this listener serves only /metrics, /healthz and /readyz"));
        }
        Door::Metrics | Door::Control => {}
    }
    match (&head.method, path) {
        (&Method::GET | &Method::HEAD, ["v1", "services", name]) => lookup::instances(app, &decode(name)?, &head).await,
        (&Method::GET | &Method::HEAD, ["v1", "services", name, "pick"]) => {
            lookup::pick(app, &decode(name)?, &head).await
        }
        // Boxed, so that the lookups above do not pay for the size of the others' futures.
        _ => Box::pin(route_others(&head, body, path, door, app)).await,
    }
}

async fn route_others(
    head: &hyper::http::request::Parts,
    body: hyper::body::Incoming,
    path: &[&str],
    door: Door,
    app: &Arc<App>,
) -> Reply {
    let caller = if door == Door::Control { Caller::Trusted } else { Caller::Network };
    let method = if head.method == Method::HEAD { "GET" } else { head.method.as_str() };
    match (method, path) {
        ("GET", ["v1", "services"]) => lookup::names(app).await,
        ("GET", ["v1", "services", name, "events"]) => events::stream(app, &decode(name)?, head).await,
        ("GET", ["v1", "services", name, "instances", id]) => lookup::instance(app, &decode(name)?, &decode(id)?).await,
        ("POST", ["v1", "services", name, "instances", id, "errors"]) => {
            lookup::report_error(app, &decode(name)?, &decode(id)?).await
        }
        ("GET", ["v1", "local"]) => local::all(app).await,
        ("GET", ["v1", "local", id]) => local::one(app, &decode(id)?).await,
        ("PUT", ["v1", "local", id]) => local::register(app, &decode(id)?, body, caller).await,
        ("DELETE", ["v1", "local", id]) => local::change(app, &decode(id)?, Change::Remove, caller).await,
        ("PUT", ["v1", "local", id, "drain"]) => local::drain(app, &decode(id)?, head.uri.query(), body, caller).await,
        ("DELETE", ["v1", "local", id, "drain"]) => local::change(app, &decode(id)?, Change::Resume, caller).await,
        ("PUT", ["v1", "local", id, "heartbeat"]) => local::heartbeat(app, &decode(id)?, caller).await,
        ("GET", ["v1", "status"]) => status::status(app).await,
        ("GET", ["v1", "prometheus", "targets"]) => prometheus::targets(app, head).await,
        ("POST", ["v1", "leave"]) => local::leave(app, caller).await,
        ("POST", ["v1", "reload"]) => status::reload(app, caller).await,
        (_, ["eureka", rest @ ..]) => eureka::route(&app.eureka, method, rest, head, body, caller).await,
        ("GET", ["metrics"]) => status::metrics(app).await,
        ("GET", ["healthz"]) => status::health(app).await,
        ("GET", ["readyz"]) => status::readiness(app),
        ("GET", ["openapi.json"]) => openapi::serve(),
        ("GET", []) => dashboard::page(),
        ("GET", ["dashboard", "events"]) => dashboard::feed::stream(app),
        ("GET", ["dashboard", file]) => dashboard::asset(file),
        _ => Err(match allowed_methods(path) {
            Some(allowed) => Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}"))
                .with_header(ALLOW, allowed),
            None => Error::not_found(
                "no such route; instances are at /v1/services/{name}, with a slash in a name written %2F",
            ),
        }),
    }
}

fn allowed_methods(path: &[&str]) -> Option<&'static str> {
    Some(match path {
        ["v1", "services", _, "instances", _, "errors"] | ["v1", "reload" | "leave"] => "POST",
        ["v1", "prometheus", "targets"] | [] | ["dashboard", _] => "GET",
        ["v1", "local", _] => "GET, PUT, DELETE",
        ["v1", "local", _, "drain"] => "PUT, DELETE",
        ["v1", "local", _, "heartbeat"] => "PUT",
        ["v1", "services" | "local" | "status"] | ["metrics" | "healthz" | "readyz" | "openapi.json"] => "GET",
        ["v1", "services", _] | ["v1", "services", _, "events" | "pick"] | ["v1", "services", _, "instances", _] => {
            "GET"
        }
        _ => return None,
    })
}

/// No route is as long as `segments`, so a path that is cut short there matches none.
fn split<'a, 'path>(path: &'path str, segments: &'a mut [&'path str]) -> &'a [&'path str] {
    let filled = segments
        .iter_mut()
        .zip(path.split('/').filter(|segment| !segment.is_empty()))
        .map(|(place, segment)| *place = segment)
        .count();
    &segments[..filled]
}
