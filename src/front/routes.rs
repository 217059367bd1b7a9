//! The one table of routes. Dispatch, the 405 replies and the OpenAPI document all follow from it.
//!
//! To add a route, add a row and an [`Action`]. The compiler then asks for its handler in `router`, and for its
//! description in `openapi`. A test asks for its row in docs/reference/http.md.
//!
//! Eureka is mounted at [`EUREKA`], and keeps its own routes. So does Consul's API, whose paths lie between ours.

use hyper::Method;

use super::server::reply::Error;
use super::server::routing::{self, route};
use crate::model::closest;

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
    route(Method::PUT, &["v1", "local", "{id}", "weight"], Action::SetWeight),
    route(Method::DELETE, &["v1", "local", "{id}", "weight"], Action::ResetWeight),
    route(Method::PUT, &["v1", "local", "{id}", "heartbeat"], Action::Heartbeat),
    route(Method::POST, &["v1", "leave"], Action::Leave),
    route(Method::GET, &["v1", "fleet"], Action::Fleet),
    route(Method::GET, &["v1", "fleet", "events"], Action::WatchFleet),
    route(Method::PUT, &["v1", "fleet", "{id}", "drain"], Action::FleetDrain),
    route(Method::DELETE, &["v1", "fleet", "{id}", "drain"], Action::FleetResume),
    route(Method::PUT, &["v1", "fleet", "{id}", "weight"], Action::FleetSetWeight),
    route(Method::DELETE, &["v1", "fleet", "{id}", "weight"], Action::FleetResetWeight),
    route(Method::GET, &["v1", "status"], Action::Status),
    route(Method::GET, &["v1", "events"], Action::ListEvents),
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
    SetWeight,
    ResetWeight,
    Heartbeat,
    Leave,
    Fleet,
    WatchFleet,
    FleetDrain,
    FleetResume,
    FleetSetWeight,
    FleetResetWeight,
    Status,
    ListEvents,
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

/// Splits a path into `buffer`. It may end in one slash, unless a name or an id could follow that.
///
/// Any other empty segment is refused. It is most often a script's unset variable, and to skip it would turn
/// `/v1/local//drain` into a request about the service `drain`.
pub fn split<'a, 'path>(
    path: &'path str,
    buffer: &'a mut [&'path str; MAX_SEGMENTS],
) -> Result<&'a [&'path str], Error> {
    let mut filled = 0;
    let mut follows_empty = false;
    for segment in path.split('/').skip(1) {
        if follows_empty && !is_in_eureka_base(&buffer[..filled], segment) {
            return Err(empty_segment());
        }
        follows_empty = segment.is_empty();
        if !follows_empty && filled < MAX_SEGMENTS {
            buffer[filled] = segment;
            filled += 1;
        }
    }
    if follows_empty && filled < MAX_SEGMENTS {
        buffer[filled] = "";
        if routing::allowed_methods(ROUTES, &buffer[..=filled]).is_some() {
            return Err(empty_segment());
        }
    }
    Ok(&buffer[..filled])
}

/// Eureka clients join their base URL to a route as they find it, which may double a slash.
fn is_in_eureka_base(before: &[&str], next: &str) -> bool {
    matches!((before, next), ([], EUREKA) | ([EUREKA] | [EUREKA, "v2"], _))
}

fn empty_segment() -> Error {
    Error::bad_request("the path has an empty segment; fill in the missing name or id, or remove the extra slash")
}

pub fn find(method: &Method, path: &[&str]) -> Option<&'static Route> {
    routing::find(ROUTES, method, path)
}

/// The error for a request that has no route: 405 if its path takes other methods, and otherwise 404.
pub fn refusal(path: &[&str]) -> Error {
    if let Some(allowed) = routing::allowed_methods(ROUTES, path) {
        return Error::method_not_allowed(&allowed);
    }
    let advice = match ROUTES.iter().find(|route| is_misspelled_as(route, path)) {
        Some(meant) => format!("did you mean /{}?", meant.segments.join("/")),
        None => "instances are at /v1/services/{name}, with a slash in a name written %2F, and /openapi.json lists \
                 every route"
            .into(),
    };
    Error::not_found(format!("no such route; {advice}"))
}

fn is_misspelled_as(route: &Route, path: &[&str]) -> bool {
    let is_close = |(segment, given): (&&str, &&str)| segment.starts_with('{') || closest(given, [*segment]).is_some();
    route.segments.len() == path.len() && route.segments.iter().zip(path).all(is_close)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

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
        let path = split("/v1/services/a%2Fb/instances/%FF/", &mut buffer).unwrap();
        let route = find(&Method::HEAD, path).unwrap();
        assert_eq!(route.endpoint, Action::GetInstance);
        assert_eq!(route.variable("name", path).unwrap(), "a/b");
        assert_eq!(route.variable("id", path).unwrap_err().status, StatusCode::BAD_REQUEST);
    }

    #[test]
    fn no_variable_of_any_route_may_be_empty() {
        for route in ROUTES {
            for variable in route.variables() {
                let path = format!("/{}", route.segments.join("/")).replace(&format!("{{{variable}}}"), "");
                assert_eq!(
                    split(&path, &mut [""; MAX_SEGMENTS]).unwrap_err().status,
                    StatusCode::BAD_REQUEST,
                    "{path}"
                );
            }
        }
    }

    #[test]
    fn a_slash_may_be_spare_only_at_the_end_or_in_eurekas_base() {
        let joined = |path| split(path, &mut [""; MAX_SEGMENTS]).ok().map(|segments| segments.join(" "));
        for (path, segments) in [
            ("/", ""),
            ("/v1/status/", "v1 status"),
            ("/v1/services/a/", "v1 services a"),
            ("/eureka/apps/", "eureka apps"),
            ("//eureka//v2//apps/A", "eureka v2 apps A"),
        ] {
            assert_eq!(joined(path).as_deref(), Some(segments), "{path}");
        }
        for path in
            ["//", "//v1/status", "/v1//status", "/v1/services/a//", "/eureka/apps//i", "/eureka/apps/A//status"]
        {
            assert_eq!(joined(path), None, "{path}");
        }
    }

    #[test]
    fn the_manual_lists_exactly_these_routes() {
        let rows = include_str!("../../docs/reference/http.md").lines().filter_map(|line| line.strip_prefix("| `"));
        let first_cells = rows.filter_map(|row| row.split_once('`')).map(|(cell, _)| cell.to_owned());
        let documented = BTreeSet::from_iter(first_cells.filter(|cell| cell.contains(" /")));
        let served = ROUTES.iter().map(|route| format!("{} /{}", route.method, route.segments.join("/")));
        assert_eq!(documented, BTreeSet::from_iter(served), "docs/reference/http.md needs one row for each route");
    }

    #[test]
    fn a_near_miss_is_pointed_to_its_route() {
        assert_eq!(refusal(&["health"]).error, "no such route; did you mean /healthz?");
        assert_eq!(refusal(&["v1", "service", "a"]).error, "no such route; did you mean /v1/services/{name}?");
        assert!(refusal(&["v1", "services", "com", "acme"]).error.contains("%2F"));
    }

    #[test]
    fn a_refusal_names_each_allowed_method_once() {
        assert_eq!(refusal(&["v1", "local", "a"]).error, "this path takes GET, PUT, DELETE");
        assert_eq!(refusal(&["dashboard", "events"]).error, "this path takes GET");
        let mut buffer = [""; MAX_SEGMENTS];
        let too_long = split("/v1/services/a/instances/b/errors/c/d/e", &mut buffer).unwrap();
        assert_eq!(refusal(too_long).status, StatusCode::NOT_FOUND);
    }
}
