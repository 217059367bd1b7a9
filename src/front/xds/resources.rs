//! The listener and the cluster of a name. They depend only on the policy of its service.

use envoy_types::pb::envoy::config::cluster::v3::circuit_breakers::Thresholds;
use envoy_types::pb::envoy::config::cluster::v3::cluster::{
    ClusterDiscoveryType, DiscoveryType, EdsClusterConfig, LbPolicy,
};
use envoy_types::pb::envoy::config::cluster::v3::{CircuitBreakers, Cluster, OutlierDetection};
use envoy_types::pb::envoy::config::core::v3::config_source::ConfigSourceSpecifier;
use envoy_types::pb::envoy::config::core::v3::{AggregatedConfigSource, ApiVersion, ConfigSource};
use envoy_types::pb::envoy::config::listener::v3::{ApiListener, Listener};
use envoy_types::pb::envoy::config::route::v3::route::Action;
use envoy_types::pb::envoy::config::route::v3::route_action::hash_policy::{Header, PolicySpecifier};
use envoy_types::pb::envoy::config::route::v3::route_action::{ClusterSpecifier, HashPolicy};
use envoy_types::pb::envoy::config::route::v3::route_match::PathSpecifier;
use envoy_types::pb::envoy::config::route::v3::{
    RetryPolicy, Route, RouteAction, RouteConfiguration, RouteMatch, VirtualHost,
};
use envoy_types::pb::envoy::extensions::filters::http::router::v3::Router;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::http_connection_manager::RouteSpecifier;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::http_filter::ConfigType;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::{
    HttpConnectionManager, HttpFilter,
};
use envoy_types::pb::envoy::extensions::upstreams::http::v3::HttpProtocolOptions;
use envoy_types::pb::envoy::extensions::upstreams::http::v3::http_protocol_options::explicit_http_config::ProtocolConfig;
use envoy_types::pb::envoy::extensions::upstreams::http::v3::http_protocol_options::{
    ExplicitHttpConfig, UpstreamProtocolOptions,
};
use envoy_types::pb::google::protobuf::{Any, Duration, UInt32Value};
use envoy_types::util::pack_any;
use prost::Name;

use crate::config::xds::CallPolicy;

/// Without this a cluster allows only 1,024 calls at once.
const MAX_CONCURRENT_CALLS: u32 = 1_000_000;
const OUTLIER_INTERVAL_SECONDS: i64 = 1;
const OUTLIER_EJECTION_SECONDS: i64 = 30;
const OUTLIER_FAILURE_PERCENT: u32 = 50;
const OUTLIER_LEAST_CALLS: u32 = 10;
/// A fault of the whole service must not send all calls to the last few instances.
const MOST_EJECTED_PERCENT: u32 = 50;

pub fn number(value: u32) -> Option<UInt32Value> {
    Some(UInt32Value { value })
}

fn seconds(seconds: i64) -> Option<Duration> {
    Some(Duration { seconds, nanos: 0 })
}

/// What gRPC asks for first. It sends every call to the cluster of the same name.
pub fn listener(name: &str, policy: &CallPolicy) -> Any {
    let route = Route {
        r#match: Some(RouteMatch { path_specifier: Some(PathSpecifier::Prefix(String::new())), ..Default::default() }),
        action: Some(Action::Route(route_action(name, policy))),
        ..Default::default()
    };
    let host = VirtualHost { name: name.into(), domains: vec!["*".into()], routes: vec![route], ..Default::default() };
    let routes = RouteConfiguration { name: name.into(), virtual_hosts: vec![host], ..Default::default() };
    let router = HttpFilter {
        name: "router".into(),
        config_type: Some(ConfigType::TypedConfig(pack_any(Router::default()))),
        ..Default::default()
    };
    let manager = HttpConnectionManager {
        route_specifier: Some(RouteSpecifier::RouteConfig(routes)),
        http_filters: vec![router],
        ..Default::default()
    };
    let api_listener = Some(ApiListener { api_listener: Some(pack_any(manager)) });
    pack_any(Listener { name: name.into(), api_listener, ..Default::default() })
}

fn route_action(cluster: &str, policy: &CallPolicy) -> RouteAction {
    let mut action =
        RouteAction { cluster_specifier: Some(ClusterSpecifier::Cluster(cluster.into())), ..Default::default() };
    if policy.retries > 0 {
        let retry_on = "unavailable".into();
        action.retry_policy = Some(RetryPolicy { retry_on, num_retries: number(policy.retries), ..Default::default() });
    }
    if let Some(name) = &policy.hash_header {
        let header = Header { header_name: name.clone(), ..Default::default() };
        action.hash_policy.push(HashPolicy { policy_specifier: Some(PolicySpecifier::Header(header)), terminal: true });
    }
    action
}

/// The same cluster suits gRPC and Envoy.
pub fn cluster(name: &str, policy: &CallPolicy) -> Any {
    let source = ConfigSource {
        config_source_specifier: Some(ConfigSourceSpecifier::Ads(AggregatedConfigSource {})),
        resource_api_version: ApiVersion::V3.into(),
        ..Default::default()
    };
    let limits = Thresholds {
        max_requests: number(MAX_CONCURRENT_CALLS),
        max_connections: number(MAX_CONCURRENT_CALLS),
        max_pending_requests: number(MAX_CONCURRENT_CALLS),
        ..Default::default()
    };
    let lb_policy = if policy.hash_header.is_some() { LbPolicy::RingHash } else { LbPolicy::RoundRobin };
    let mut cluster = Cluster {
        name: name.into(),
        cluster_discovery_type: Some(ClusterDiscoveryType::Type(DiscoveryType::Eds.into())),
        eds_cluster_config: Some(EdsClusterConfig { eds_config: Some(source), ..Default::default() }),
        lb_policy: lb_policy.into(),
        circuit_breakers: Some(CircuitBreakers { thresholds: vec![limits], ..Default::default() }),
        outlier_detection: policy.ejects_outliers.then(outlier_detection),
        ..Default::default()
    };
    if policy.speaks_http2 {
        cluster.typed_extension_protocol_options.insert(HttpProtocolOptions::full_name(), http2_only());
    }
    pack_any(cluster)
}

fn outlier_detection() -> OutlierDetection {
    OutlierDetection {
        interval: seconds(OUTLIER_INTERVAL_SECONDS),
        base_ejection_time: seconds(OUTLIER_EJECTION_SECONDS),
        max_ejection_percent: number(MOST_EJECTED_PERCENT),
        failure_percentage_threshold: number(OUTLIER_FAILURE_PERCENT),
        failure_percentage_request_volume: number(OUTLIER_LEAST_CALLS),
        failure_percentage_minimum_hosts: number(2),
        enforcing_failure_percentage: number(100),
        // gRPC for Node crashes at its first sweep unless this is set.
        enforcing_success_rate: number(0),
        ..Default::default()
    }
}

fn http2_only() -> Any {
    let explicit =
        ExplicitHttpConfig { protocol_config: Some(ProtocolConfig::Http2ProtocolOptions(Default::default())) };
    let upstream_protocol_options = Some(UpstreamProtocolOptions::ExplicitHttpConfig(explicit));
    pack_any(HttpProtocolOptions { upstream_protocol_options, ..Default::default() })
}
