//! The one table of routes. Dispatch, the 405 replies and the OpenAPI document all follow from it.
//!
//! To add a route, add a row and an [`Action`]. The compiler then asks for its handler in `router`, and for its
//! description in `openapi`. Eureka is mounted at [`EUREKA`], and keeps its own routes.

use hyper::Method;

use super::server::reply::Error;
use super::server::routing::{self, route};

/// The first segment of every path that belongs to Eureka.
pub const EUREKA: &str = "eureka";
/// No route has this many segments, so a longer path can be cut short without matching one.
pub const MAX_SEGMENTS: usize = 8;

/// The first row that fits a request wins, so a fixed segment must stand above a variable in the same place.
pub static ROUTES: &[Route] = &[
    route(Method::GET, &["v1", "services"], Action::ListServices),
    route(Method::GET, &["v1", "services", "{name}"], Action::Lookup),
    route(Method::GET, &["v1", "services", "{name}", "events"], Action::Watch),
    route(Method::GET, &["v1", "services", "{name}", "pick"], Action::Pick),
    route(Method::GET, &["v1", "services", "{name}", "instances", "{id}"], Action::GetInstance),
    route(Method::POST, &["v1", "services", "{name}", "instances", "{id}", "errors"], Action::ReportError),
    route(Method::GET, &["v1", "prometheus", "targets"], Action::ListTargets),
    route(Method::GET, &["v1", "local"], Action::ListLocal),
    route(Method::GET, &["v1", "local", "{id}"], Action::GetLocal),
    route(Method::PUT, &["v1", "local", "{id}"], Action::Register),
    route(Method::DELETE, &["v1", "local", "{id}"], Action::Deregister),
    route(Method::PUT, &["v1", "local", "{id}", "drain"], Action::Drain),
    route(Method::DELETE, &["v1", "local", "{id}", "drain"], Action::Resume),
    route(Method::PUT, &["v1", "local", "{id}", "heartbeat"], Action::Heartbeat),
    route(Method::POST, &["v1", "leave"], Action::Leave),
    route(Method::GET, &["v1", "status"], Action::Status),
    route(Method::POST, &["v1", "reload"], Action::Reload),
    route(Method::GET, &["metrics"], Action::Metrics),
    route(Method::GET, &["healthz"], Action::Health),
    route(Method::GET, &["readyz"], Action::Readiness),
    route(Method::GET, &["openapi.json"], Action::OpenApi),
    route(Method::GET, &[], Action::Dashboard),
    route(Method::GET, &["dashboard", "events"], Action::DashboardFeed),
    route(Method::GET, &["dashboard", "{file}"], Action::DashboardFile),
];

/// What a route does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    ListServices,
    Lookup,
    Watch,
    Pick,
    GetInstance,
    ReportError,
    ListTargets,
    ListLocal,
    GetLocal,
    Register,
    Deregister,
    Drain,
    Resume,
    Heartbeat,
    Leave,
    Status,
    Reload,
    Metrics,
    Health,
    Readiness,
    OpenApi,
    Dashboard,
    DashboardFeed,
    DashboardFile,
}

pub type Route = routing::Route<Action>;

/// Splits a path into `buffer`. Empty segments count for nothing, so `/a//b/` is `/a/b`.
pub fn split<'a, 'path>(path: &'path str, buffer: &'a mut [&'path str; MAX_SEGMENTS]) -> &'a [&'path str] {
    let mut filled = 0;
    for segment in path.split('/').filter(|segment| !segment.is_empty()).take(MAX_SEGMENTS) {
        buffer[filled] = segment;
        filled += 1;
    }
    &buffer[..filled]
}

pub fn find(method: &Method, path: &[&str]) -> Option<&'static Route> {
    routing::find(ROUTES, method, path)
}

/// The error for a request that has no route: 405 if its path takes other methods, and otherwise 404.
pub fn refusal(path: &[&str]) -> Error {
    match routing::allowed_methods(ROUTES, path) {
        Some(allowed) => Error::method_not_allowed(&allowed),
        None => {
            Error::not_found("no such route; instances are at /v1/services/{name}, with a slash in a name written %2F")
        }
    }
}

#[cfg(test)]
mod tests {
    use hyper::StatusCode;

    use super::*;

    #[test]
    fn no_route_is_hidden_by_another_or_by_the_mount_or_too_long() {
        for route in ROUTES {
            assert_eq!(find(&route.method, route.segments).unwrap().endpoint, route.endpoint);
            assert_ne!(route.segments.first(), Some(&EUREKA));
            assert!(route.segments.len() < MAX_SEGMENTS);
        }
    }

    #[test]
    fn variables_are_decoded_and_head_is_routed_as_get() {
        let mut buffer = [""; MAX_SEGMENTS];
        let path = split("/v1//services/a%2Fb/instances/%FF/", &mut buffer);
        let route = find(&Method::HEAD, path).unwrap();
        assert_eq!(route.endpoint, Action::GetInstance);
        assert_eq!(route.variable("name", path).unwrap(), "a/b");
        assert_eq!(route.variable("id", path).unwrap_err().status, StatusCode::BAD_REQUEST);
    }

    #[test]
    fn a_refusal_names_each_allowed_method_once() {
        assert_eq!(refusal(&["v1", "local", "a"]).error, "this path takes GET, PUT, DELETE");
        assert_eq!(refusal(&["dashboard", "events"]).error, "this path takes GET");
        let mut buffer = [""; MAX_SEGMENTS];
        let too_long = split("/v1/services/a/instances/b/errors/c/d/e", &mut buffer);
        assert_eq!(refusal(too_long).status, StatusCode::NOT_FOUND);
    }
}
