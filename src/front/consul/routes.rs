//! Which of Consul's routes a request is for, and the refusals of those that are not served.

use hyper::Method;
use hyper::http::request::Parts;

use super::entries::Form;
use super::query::Query;
use super::summary::Summary;
use super::{Consul, agent, response};
use crate::front::app::App;
use crate::front::server::reply::{self, Error, Reply, Response};
use crate::front::server::request::decode;

/// Consul's other routes begin with these, after `/v1`.
const OTHER_AREAS: [&str; 15] = [
    "acl",
    "config",
    "connect",
    "coordinate",
    "discovery-chain",
    "event",
    "internal",
    "kv",
    "namespaces",
    "operator",
    "peering",
    "query",
    "session",
    "snapshot",
    "txn",
];

/// Whether the path is one of Consul's, served or not.
pub fn claims(path: &[&str]) -> bool {
    match path {
        ["v1", "agent" | "catalog" | "health" | "status", _, ..] | ["v1", "kv" | "txn" | "query"] => true,
        ["v1", area, _, ..] => OTHER_AREAS.contains(area),
        _ => false,
    }
}

impl Consul {
    /// Answers a request whose path it [`claims`].
    pub async fn handle(&self, app: &App, path: &[&str], head: &Parts) -> Response {
        self.route(app, path, head).await.unwrap_or_else(response::plain_error)
    }

    async fn route(&self, app: &App, path: &[&str], head: &Parts) -> Reply {
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return Err(Error::bad_request(
                "zoocar serves Consul's API only for reading; register services in agent.yaml, or with PUT /v1/local/{id}",
            ));
        }
        if let ["v1", "kv", ..] = path {
            // A 404 would pass for a missing key.
            return Err(Error::bad_request("zoocar has no key-value store; it serves only Consul's catalog"));
        }
        let query = Query::parse(head.uri.query(), &app.node.config().borrow())?;
        // Consul's clients do not escape the slashes of a nested name.
        let name = || decode(head.uri.path().splitn(5, '/').last().unwrap_or_default().trim_end_matches('/'));
        match path {
            ["v1", "health", "service", _, ..] => self.entries(app, &name()?, Form::Health, &query).await,
            ["v1", "health", "checks", _, ..] => self.entries(app, &name()?, Form::Checks, &query).await,
            ["v1", "catalog", "service", _, ..] => self.entries(app, &name()?, Form::Catalog, &query).await,
            ["v1", "health" | "catalog", "service" | "checks"] => {
                Err(Error::bad_request("the service's name is missing"))
            }
            ["v1", "catalog", "services"] => self.summarize(app, Summary::Services, &query).await,
            ["v1", "health", "state", "any" | "passing"] => self.summarize(app, Summary::AllChecks, &query).await,
            ["v1", "health", "state", "warning" | "critical"] => self.summarize(app, Summary::NoChecks, &query).await,
            ["v1", "catalog", "datacenters"] => Ok(agent::datacenters(app)),
            ["v1", "agent", "self"] => Ok(agent::itself(app)),
            ["v1", "agent", "services"] => Ok(agent::services(app).await),
            ["v1", "status", "leader"] => Ok(reply::json(&app.node.addresses().http)),
            ["v1", "status", "peers"] => Ok(reply::json(&[app.node.addresses().http])),
            _ => Err(Error::bad_request(
                "zoocar does not serve this route of Consul's; it has health/service, health/checks, health/state, \
                 catalog/services, catalog/service, catalog/datacenters, agent/self, agent/services and status",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::front::routes::ROUTES;

    #[test]
    fn it_claims_none_of_our_own_routes() {
        for route in ROUTES {
            assert!(!claims(route.segments), "{:?}", route.segments);
        }
    }
}
