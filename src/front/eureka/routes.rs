//! Eureka's routes in one table, from which the dispatch and the 405 replies follow.

use hyper::Method;
use hyper::body::Incoming;
use hyper::http::request::Parts;

use super::clients::FetchKind;
use super::member::VipKind;
use super::write::Target;
use super::{Eureka, info, read, write};
use crate::front::server::reply::{Error, Reply};
use crate::front::server::routing::{self, Route, route};
use crate::node::Caller;

/// The paths follow `/eureka` or `/eureka/v2`. The first row that fits a request wins.
static ROUTES: &[Route<Operation>] = &[
    route(Method::GET, &["apps"], Operation::FetchAll),
    route(Method::GET, &["apps", "delta"], Operation::FetchDelta),
    route(Method::GET, &["apps", "{app}"], Operation::GetApplication),
    route(Method::POST, &["apps", "{app}"], Operation::Register),
    route(Method::GET, &["apps", "{app}", "{id}"], Operation::GetInstance),
    route(Method::PUT, &["apps", "{app}", "{id}"], Operation::Renew),
    route(Method::DELETE, &["apps", "{app}", "{id}"], Operation::Cancel),
    route(Method::PUT, &["apps", "{app}", "{id}", "status"], Operation::SetOverride),
    route(Method::DELETE, &["apps", "{app}", "{id}", "status"], Operation::ClearOverride),
    route(Method::PUT, &["apps", "{app}", "{id}", "metadata"], Operation::MergeMetadata),
    route(Method::GET, &["instances", "{id}"], Operation::FindInstance),
    route(Method::GET, &["vips", "{vip}"], Operation::GetVip),
    route(Method::GET, &["svips", "{vip}"], Operation::GetSecureVip),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    FetchAll,
    FetchDelta,
    GetApplication,
    GetInstance,
    FindInstance,
    GetVip,
    GetSecureVip,
    Register,
    Renew,
    Cancel,
    SetOverride,
    ClearOverride,
    MergeMetadata,
}

impl Eureka {
    /// Answers a request. `path` is what follows `/eureka`.
    pub async fn handle(&self, path: &[&str], head: &Parts, body: &mut Incoming, caller: Caller) -> Reply {
        let path = path.strip_prefix(&["v2"]).unwrap_or(path);
        let Some(route) = routing::find(ROUTES, &head.method, path) else {
            return Err(refusal(path));
        };
        let headers = &head.headers;
        let query = head.uri.query().unwrap_or_default();
        let application = || route.variable("app", path).map(|name| info::application(&name));
        let id = || route.variable("id", path);
        let vip = || route.variable("vip", path);
        let target = || Ok::<_, Error>(Target { application: application()?, id: id()?.into(), caller });
        match route.endpoint {
            Operation::FetchAll => read::registry(self, FetchKind::Full, headers).await,
            Operation::FetchDelta => read::registry(self, FetchKind::Delta, headers).await,
            Operation::GetApplication => read::application(self, &application()?, headers).await,
            Operation::GetInstance => read::instance(self, &application()?, &id()?, headers).await,
            Operation::FindInstance => read::instance_anywhere(self, &id()?, headers).await,
            Operation::GetVip => read::vip(self, VipKind::Plain, &vip()?, headers).await,
            Operation::GetSecureVip => read::vip(self, VipKind::Secure, &vip()?, headers).await,
            Operation::Register => write::register(self, &application()?, body, caller).await,
            Operation::Renew => write::renew(self, &target()?, query).await,
            Operation::Cancel => write::cancel(self, &target()?).await,
            Operation::SetOverride => write::set_override(self, &target()?, query).await,
            Operation::ClearOverride => write::clear_override(self, &target()?, query).await,
            Operation::MergeMetadata => write::merge_metadata(self, &target()?, query).await,
        }
    }
}

/// The error for a request that has no route: 405 if its path takes other methods, and otherwise 404.
fn refusal(path: &[&str]) -> Error {
    match routing::allowed_methods(ROUTES, path) {
        Some(allowed) => Error::method_not_allowed(&allowed),
        None => Error::not_found("no such Eureka route; the registry is at /eureka/apps"),
    }
}

#[cfg(test)]
mod tests {
    use hyper::StatusCode;

    use super::*;

    #[test]
    fn no_route_is_hidden_by_another() {
        for route in ROUTES {
            assert_eq!(routing::find(ROUTES, &route.method, route.segments).unwrap().endpoint, route.endpoint);
        }
    }

    #[test]
    fn a_refusal_names_the_methods_that_its_path_takes() {
        for (path, allowed) in [
            ("apps", "GET"),
            ("apps/delta", "GET, POST"),
            ("apps/A/i", "GET, PUT, DELETE"),
            ("apps/A/i/status", "PUT, DELETE"),
            ("apps/A/i/metadata", "PUT"),
            ("svips/a", "GET"),
        ] {
            let segments: Vec<_> = path.split('/').collect();
            assert_eq!(refusal(&segments).error, format!("this path takes {allowed}"));
        }
        assert_eq!(refusal(&["apps", "A", "i", "other"]).status, StatusCode::NOT_FOUND);
    }
}
