//! Admitting a request, and handing it to the front end that its route names.

use std::sync::Arc;

use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Uri};
use tokio_util::sync::CancellationToken;

use super::app::App;
use super::consul::{self, Consul};
use super::eureka::Eureka;
use super::native::{events, fleet, history, local, lookup, orders, status};
use super::routes::{self, Action, EUREKA, MAX_SEGMENTS, Route};
use super::server::reply::{Error, Reply, Response};
use super::server::{GrpcResponse, Handler, Limits, ListenerKind, Request, Server, guard, request, sse};
use super::template::Templates;
use super::xds::Xds;
use super::xds_clients::XdsClients;
use super::{dashboard, openapi, prometheus};
use crate::node::{Caller, Node, Order};
use crate::state_dir::StateDir;

/// The server of every HTTP front end.
pub type HttpServer = Arc<Server<Router>>;

/// Once `closing` is cancelled, waiting requests are answered and no connection is kept.
pub fn http_server(
    node: Arc<Node>,
    templates: Templates,
    directory: StateDir,
    limits: Limits,
    closing: CancellationToken,
) -> HttpServer {
    let eureka = Eureka::new(node.clone(), directory);
    let template_status = Box::new(move || templates.status());
    let app =
        Arc::new(App { node, template_status, xds_clients: XdsClients::default(), limits, closing: closing.clone() });
    Server::new(Router { xds: Xds::new(app.clone()), app, eureka, consul: Consul::default() }, limits, closing)
}

/// Holds the state of the HTTP front ends, and is the only part that knows them all.
pub struct Router {
    app: Arc<App>,
    eureka: Eureka,
    consul: Consul,
    xds: Xds,
}

impl Handler for Router {
    async fn handle(&self, request: Request, listener: ListenerKind) -> Reply {
        let (head, mut body) = request.into_parts();
        let reply = self.route(&head, &mut body, listener).await;
        if body.is_end_stream() {
            return reply;
        }
        let response = reply.unwrap_or_else(Response::from);
        Ok(Box::pin(request::discard_body(&mut body, response)).await)
    }

    fn handle_http2(&self, request: Request, listener: ListenerKind) -> GrpcResponse {
        self.xds.handle(request, listener)
    }

    fn may_be_long_poll(&self, uri: &Uri) -> bool {
        lookup::may_be_long_poll(uri)
    }
}

impl Router {
    async fn route(&self, head: &Parts, body: &mut Incoming, listener: ListenerKind) -> Reply {
        let mut buffer = [""; MAX_SEGMENTS];
        let path = routes::split(head.uri.path(), &mut buffer)?;
        self.admit(head, path, listener)?;
        match routes::find(&head.method, path) {
            Some(route) if route.endpoint == Action::Lookup => {
                let reply = lookup::instances(&self.app, &route.variable("name", path)?, head).await;
                self.admit_after_wait(head, path, listener)?;
                reply
            }
            Some(route) if route.endpoint == Action::Pick => {
                lookup::pick(&self.app, &route.variable("name", path)?, head).await
            }
            // The others are boxed, so that the two lookups above do not pay for the size of their futures.
            Some(route) => {
                let response = Box::pin(self.dispatch(route, path, head, body, caller_of(head, listener))).await?;
                Ok(self.while_admitted(response, &head.headers, listener))
            }
            None if consul::claims(path) => {
                let response = Box::pin(self.consul.handle(&self.app, path, head)).await;
                self.admit_after_wait(head, path, listener)?;
                Ok(response)
            }
            None => Box::pin(self.dispatch_unlisted(path, head, body, caller_of(head, listener))).await,
        }
    }

    /// Applies the listener's rules. They go by the path alone, so a stranger learns nothing from a 404 or a 405.
    fn admit(&self, head: &Parts, path: &[&str], listener: ListenerKind) -> Result<(), Error> {
        let is_probe = matches!(path, ["healthz" | "readyz"]);
        match listener {
            ListenerKind::Main => {
                let config = self.app.node.config().borrow();
                // A browser names its Origin when it loads a module, and behind a proxy that may differ from the Host.
                // The scripts are the same on every agent, so another site learns nothing from them.
                if matches!(path, ["dashboard", file] if file.ends_with(".js")) {
                    guard::check_host(&head.headers, &config.http)?;
                } else {
                    guard::check_site(&head.headers, &config.http)?;
                }
                if !is_probe {
                    // Only Consul's clients need the query for this, where a token is easily logged.
                    let query = head.uri.query().filter(|_| config.http.token.is_some() && consul::claims(path));
                    guard::check_token(&head.headers, query, &config.http)?;
                }
                Ok(())
            }
            ListenerKind::Metrics if is_probe || path == ["metrics"] => Ok(()),
            ListenerKind::Metrics => Err(Error::not_found("this listener serves only /metrics, /healthz and /readyz")),
            ListenerKind::Control => Ok(()),
        }
    }

    /// Applies the rules again to a long poll, since a reload may have changed them during its wait.
    fn admit_after_wait(&self, head: &Parts, path: &[&str], listener: ListenerKind) -> Result<(), Error> {
        if !lookup::may_be_long_poll(&head.uri) {
            return Ok(());
        }
        self.admit(head, path, listener)
    }

    /// Makes a stream end once a reload would refuse its request.
    fn while_admitted(&self, response: Response, headers: &HeaderMap, listener: ListenerKind) -> Response {
        if !matches!(listener, ListenerKind::Main) || !sse::is_stream(&response) {
            return response;
        }
        let mut headers = headers.clone();
        request::detach_headers(&mut headers);
        sse::until(response, guard::revoked(headers, self.app.node.config().clone()))
    }

    async fn dispatch(&self, route: &Route, path: &[&str], head: &Parts, body: &mut Incoming, caller: Caller) -> Reply {
        let app = &self.app;
        let name = || route.variable("name", path);
        let id = || route.variable("id", path);
        match route.endpoint {
            Action::ListServices => lookup::names(app, head.uri.query()).await,
            Action::Lookup => lookup::instances(app, &name()?, head).await,
            Action::Watch => events::stream(app, &name()?, head).await,
            Action::Pick => lookup::pick(app, &name()?, head).await,
            Action::GetInstance => lookup::instance(app, &name()?, &id()?).await,
            Action::ReportError => lookup::report_error(app, &name()?, &id()?).await,
            Action::ListTargets => prometheus::targets(app, head).await,
            Action::ListLocal => local::all(app).await,
            Action::GetLocal => local::one(app, &id()?).await,
            Action::Register => local::register(app, &id()?, head.uri.query(), body, caller).await,
            Action::Deregister => local::deregister(app, &id()?, caller).await,
            Action::Drain => orders::drain(app, &id()?, head, body, caller).await,
            Action::Resume => orders::give(app, &id()?, Order::Resume, head, caller).await,
            Action::SetWeight => orders::set_weight(app, &id()?, head, body, caller).await,
            Action::ResetWeight => orders::give(app, &id()?, Order::ResetWeight, head, caller).await,
            Action::Heartbeat => local::heartbeat(app, &id()?, caller).await,
            Action::Leave => local::leave(app, caller, &orders::sender(head, caller).await).await,
            Action::Fleet => fleet::view(app, head.uri.query()).await,
            Action::WatchFleet => fleet::stream(app, head.uri.query()).await,
            Action::FleetDrain | Action::FleetResume | Action::FleetSetWeight | Action::FleetResetWeight => {
                fleet::order(app, route.endpoint, &id()?, head, body, caller).await
            }
            Action::Status => status::status(app).await,
            Action::ListEvents => history::events(app, head.uri.query()),
            Action::Reload => status::reload(app, caller).await,
            Action::Metrics => status::metrics(app).await,
            Action::Health => status::health(app).await,
            Action::Readiness => status::readiness(app),
            Action::OpenApi => openapi::serve(),
            Action::Dashboard => dashboard::page(),
            Action::DashboardFeed => dashboard::events(app, head.uri.query()),
            Action::DashboardFile => dashboard::asset(route.raw_variable("file", path)?),
        }
    }

    /// Answers a request that the table has no row for.
    async fn dispatch_unlisted(&self, path: &[&str], head: &Parts, body: &mut Incoming, caller: Caller) -> Reply {
        let [EUREKA, rest @ ..] = path else {
            return Err(routes::refusal(path));
        };
        self.eureka.handle(rest, head, body, caller).await
    }
}

fn caller_of(head: &Parts, listener: ListenerKind) -> Caller {
    match listener {
        ListenerKind::Control => Caller::Trusted,
        ListenerKind::Main | ListenerKind::Metrics => {
            head.extensions.get().copied().map_or(Caller::Network, Caller::Connection)
        }
    }
}
