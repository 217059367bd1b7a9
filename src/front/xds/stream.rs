//! One client's stream: what it has asked for, and what it is owed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use envoy_types::pb::envoy::config::cluster::v3::Cluster;
use envoy_types::pb::envoy::config::core::v3::Node as ClientNode;
use envoy_types::pb::envoy::config::endpoint::v3::ClusterLoadAssignment;
use envoy_types::pb::envoy::config::listener::v3::Listener;
use envoy_types::pb::envoy::service::discovery::v3::DiscoveryRequest;
use envoy_types::pb::google::protobuf::Any;
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::util::pack_any;
use prost::Name;
use tokio::time::Instant;
use tonic::{Status, Streaming};
use tracing::warn;

use super::all_clusters::AllClusters;
use super::interest::Interest;
use super::topics::{Inbox, Topics};
use super::wire::{self, Resources, Response};
use super::{endpoints, resources, target};
use crate::config::xds::CallPolicy;
use crate::config::{Config, Live};
use crate::front::app::App;
use crate::front::server::{ListenerKind, Request, guard};
use crate::front::xds_clients::{SERVICES_KEY, TOKEN_KEY};
use crate::process::excerpt;
use crate::telemetry::metrics::{GaugeGuard, METRICS};

const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(12);
const NAMES_SHOWN: usize = 20;
/// A client can reject without end, so its later rejections are only counted.
const REJECTIONS_LOGGED: u64 = 10;

/// The policy of each name in a response of listeners or clusters.
type Policies = HashMap<Arc<str>, CallPolicy>;

/// Dropping it ends its subscriptions.
pub struct ClientStream {
    number: u64,
    app: Arc<App>,
    topics: Arc<Topics>,
    requests: Streaming<DiscoveryRequest>,
    settings: Live,
    /// The settings that the listeners and clusters were made from.
    config: Arc<Config>,
    needs_token: bool,
    token: Option<String>,
    /// The time by which the first request must come, until it has.
    first_request_due: Option<Instant>,
    is_java: bool,
    listeners: Interest,
    clusters: Interest,
    endpoints: Interest,
    owes_listeners: bool,
    owes_clusters: bool,
    sent_listeners: Policies,
    sent_clusters: Policies,
    /// The names whose endpoints are to be sent before the inbox is read again, so that no busy name starves another.
    owed_endpoints: BTreeSet<Arc<str>>,
    inbox: Arc<Inbox>,
    all_clusters: AllClusters,
    responses: u64,
    _place: GaugeGuard,
}

impl ClientStream {
    pub fn open(app: Arc<App>, topics: Arc<Topics>, listener: ListenerKind, request: Request) -> Result<Self, Status> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let place = app.start_waiting().map_err(|refusal| Status::resource_exhausted(refusal.error))?;
        let (head, body) = request.into_parts();
        let mut settings = app.node.config().clone();
        let config = settings.borrow_and_update().clone();
        Ok(Self {
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            app,
            topics,
            requests: wire::requests(body),
            settings,
            config,
            needs_token: listener != ListenerKind::Control,
            token: guard::given_token(&head.headers).map(String::from),
            first_request_due: Some(Instant::now() + FIRST_REQUEST_WITHIN),
            is_java: false,
            listeners: Interest::default(),
            clusters: Interest::default(),
            endpoints: Interest::default(),
            owes_listeners: false,
            owes_clusters: false,
            sent_listeners: Policies::new(),
            sent_clusters: Policies::new(),
            owed_endpoints: BTreeSet::new(),
            inbox: Arc::default(),
            all_clusters: AllClusters::default(),
            responses: 0,
            _place: place,
        })
    }

    /// Gives the next response, or the status that ends the stream. That is OK if the client has finished.
    pub async fn next(&mut self) -> Result<Response, Status> {
        loop {
            if let Some(response) = self.owed_response() {
                return Ok(response);
            }
            tokio::select! {
                request = self.requests.message() => match request.inspect_err(|_| METRICS.reject("malformed"))? {
                    Some(request) => self.take(request)?,
                    None => return Err(Status::ok("")),
                },
                () = self.inbox.filled.notified() => self.owed_endpoints = self.inbox.take(),
                Ok(()) = self.settings.changed() => self.follow_settings()?,
                Some(()) = self.all_clusters.may_have_changed(&self.app.node) => {
                    let have_changed = self.all_clusters.look(self.app.node.catalog())?;
                    self.owes_clusters |= have_changed && self.clusters.wants_all;
                }
                () = crate::sleep_until(self.first_request_due) => {
                    return Err(Status::deadline_exceeded("no request has come"));
                }
                () = self.app.closing.cancelled() => return Err(Status::unavailable("the agent is stopping")),
            }
        }
    }

    fn take(&mut self, request: DiscoveryRequest) -> Result<(), Status> {
        if self.first_request_due.take().is_some() {
            self.greet(&request.node.unwrap_or_default())?;
        }
        if let Some(rejection) = &request.error_detail {
            self.note_rejection(&request.type_url, &rejection.message);
        }
        if is_type::<ClusterLoadAssignment>(&request.type_url) {
            self.want_endpoints(&request.resource_names)?;
        } else if is_type::<Listener>(&request.type_url) {
            self.owes_listeners |= self.listeners.update(&request.resource_names)?.needs_reply();
        } else if is_type::<Cluster>(&request.type_url) {
            let shift = self.clusters.update(&request.resource_names)?;
            self.owes_clusters |= shift.needs_reply();
            if shift.now_wants_all {
                let has_earlier_clusters = !request.version_info.is_empty();
                self.all_clusters.follow(self.app.node.catalog(), has_earlier_clusters);
            }
        }
        Ok(())
    }

    /// Only the first request has to say who the client is.
    fn greet(&mut self, node: &ClientNode) -> Result<(), Status> {
        let value = |key: &str| node.metadata.as_ref()?.fields.get(key)?.kind.as_ref();
        if let Some(Kind::StringValue(token)) = value(TOKEN_KEY) {
            self.token = Some(token.clone());
        }
        self.check_token()?;
        if let Some(Kind::ListValue(list)) = value(SERVICES_KEY) {
            let mut named = Interest::default();
            let texts = list.values.iter().filter_map(|item| match &item.kind {
                Some(Kind::StringValue(name)) => Some(name.clone()),
                _ => None,
            });
            named.update(&Vec::from_iter(texts))?;
            self.all_clusters.names = Some(named.names.into_iter().collect());
        }
        self.is_java = node.user_agent_name.contains("Java");
        self.app.xds_clients.update(self.number, |client| {
            client.node = excerpt(node.id.as_bytes());
            client.user_agent = excerpt(node.user_agent_name.as_bytes());
        });
        Ok(())
    }

    fn check_token(&self) -> Result<(), Status> {
        if self.needs_token && !guard::accepts(self.token.as_deref(), &self.config.http) {
            METRICS.reject("forbidden");
            return Err(Status::unauthenticated(
                "this agent has an http.token; `zoocar xds-bootstrap` puts it in the node",
            ));
        }
        Ok(())
    }

    fn note_rejection(&self, type_url: &str, reason: &str) {
        METRICS.xds_rejections.inc();
        let kind = excerpt(type_url.rsplit('.').next().unwrap_or_default().as_bytes());
        let reason = excerpt(reason.as_bytes());
        let (node, count) = self.app.xds_clients.update(self.number, |client| {
            client.rejections += 1;
            client.last_rejection = Some(format!("{kind}: {reason}"));
            (client.node.clone(), client.rejections)
        });
        if count <= REJECTIONS_LOGGED {
            warn!(node, kind, reason, "an xDS client has rejected a resource");
        }
    }

    fn want_endpoints(&mut self, names: &[String]) -> Result<(), Status> {
        let shift = self.endpoints.update(names)?;
        if shift.added.is_empty() && shift.removed.is_empty() {
            return Ok(());
        }
        for name in &shift.removed {
            self.topics.unsubscribe(name, self.number);
        }
        for name in &shift.added {
            self.topics.subscribe(name, self.number, &self.inbox)?;
        }
        let shown = self.endpoints.names.iter().take(NAMES_SHOWN).cloned().collect();
        self.app.xds_clients.update(self.number, |client| client.names = shown);
        Ok(())
    }

    fn follow_settings(&mut self) -> Result<(), Status> {
        let earlier = std::mem::replace(&mut self.config, self.settings.borrow_and_update().clone());
        if self.first_request_due.is_none() {
            self.check_token()?;
        }
        if earlier.xds != self.config.xds {
            self.owes_listeners |= !self.listeners.names.is_empty();
            self.owes_clusters |= !self.clusters.names.is_empty() || self.clusters.wants_all;
        }
        Ok(())
    }

    fn owed_response(&mut self) -> Option<Response> {
        loop {
            if let Some(response) = self.owed_clusters().or_else(|| self.owed_listeners()) {
                return Some(response);
            }
            let name = self.owed_endpoints.pop_first()?;
            let Some(latest) = self.topics.latest(&name).filter(|_| self.endpoints.names.contains(&name)) else {
                continue;
            };
            if let Some(service) = &latest.service
                && self.owe_corrections(&name, service)
            {
                self.owed_endpoints.insert(name);
                continue;
            }
            let resources = if latest.is_empty && self.is_java {
                Resources::encode(vec![pack_any(endpoints::nothing_for_java(&name))])
            } else {
                latest.resources.clone()
            };
            // Each name has a response of its own, since Envoy drops all that come with one which it rejects.
            return Some(self.respond::<ClusterLoadAssignment>(resources));
        }
    }

    /// A name's listener and cluster may have been made for another service than the one that it now stands for.
    /// Those are owed again, and before its endpoints, so that no call follows a wrong policy. Says whether any is.
    fn owe_corrections(&mut self, name: &str, service: &str) -> bool {
        let policy = self.config.xds.policy_of(service);
        let is_listener_wrong = self.sent_listeners.get(name).is_some_and(|sent| *sent != policy);
        if is_listener_wrong {
            self.sent_listeners.remove(name);
            self.owes_listeners = true;
        }
        let is_cluster_wrong = self.sent_clusters.get(name).is_some_and(|sent| *sent != policy);
        if is_cluster_wrong {
            self.sent_clusters.remove(name);
            self.owes_clusters = true;
        }
        is_listener_wrong || is_cluster_wrong
    }

    /// The response has all that are wanted, since a missing one counts as deleted.
    fn owed_listeners(&mut self) -> Option<Response> {
        if !self.owes_listeners {
            return None;
        }
        let (listeners, policies) = self.make_each(&self.listeners.names, resources::listener);
        self.sent_listeners = policies;
        self.owes_listeners = false;
        Some(self.respond::<Listener>(listeners))
    }

    /// The response has all that are wanted, since a missing one counts as deleted.
    fn owed_clusters(&mut self) -> Option<Response> {
        if !self.owes_clusters {
            return None;
        }
        let (clusters, policies) = self.make_each(self.wanted_clusters()?, resources::cluster);
        // Envoy uses a new or changed cluster only once it has been sent the endpoints again.
        let changed = self.endpoints.names.iter().filter(|name| policies.get(*name) != self.sent_clusters.get(*name));
        self.owed_endpoints.extend(changed.filter(|name| policies.contains_key(*name)).cloned());
        self.sent_clusters = policies;
        self.owes_clusters = false;
        Some(self.respond::<Cluster>(clusters))
    }

    /// Gives `None` while the client wants all, and those are not known.
    fn wanted_clusters(&self) -> Option<BTreeSet<&Arc<str>>> {
        let all = if self.clusters.wants_all { self.all_clusters.names.as_deref()? } else { &[] };
        Some(self.clusters.names.iter().chain(all).collect())
    }

    fn make_each<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Arc<str>>,
        make: fn(&str, &CallPolicy) -> Any,
    ) -> (Resources, Policies) {
        let mut resources = Vec::new();
        let mut policies = Policies::new();
        for name in names {
            let policy = self.policy(name);
            resources.push(make(name, &policy));
            policies.insert(name.clone(), policy);
        }
        (Resources::encode(resources), policies)
    }

    /// A client asks for a name's listener and cluster first, when its service may not be loaded yet.
    fn policy(&self, name: &str) -> CallPolicy {
        let settings = &self.config.xds;
        if settings.services.is_empty() {
            return CallPolicy::default();
        }
        if let Some(service) = self.topics.latest(name).and_then(|latest| latest.service.clone()) {
            return settings.policy_of(&service);
        }
        settings.policy_of(&target::likely_service(name, &self.config, &self.app.node.catalog().directory()))
    }

    fn respond<T: Name>(&mut self, resources: Resources) -> Response {
        METRICS.xds_responses.inc();
        self.responses += 1;
        Response::new(T::type_url(), self.responses.to_string(), resources)
    }
}

impl Drop for ClientStream {
    fn drop(&mut self) {
        for name in &self.endpoints.names {
            self.topics.unsubscribe(name, self.number);
        }
        self.app.xds_clients.remove(self.number);
    }
}

/// A type's URL ends in its full name.
fn is_type<T: Name>(url: &str) -> bool {
    url.strip_suffix(T::NAME).and_then(|rest| rest.strip_suffix('.')).is_some_and(|rest| rest.ends_with(T::PACKAGE))
}
