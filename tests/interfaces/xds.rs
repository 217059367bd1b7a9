//! The rules and limits of the xDS stream, seen by a client that can also misbehave.

use envoy_types::pb::envoy::config::cluster::v3::Cluster;
use envoy_types::pb::envoy::config::core::v3::Node as ClientNode;
use envoy_types::pb::envoy::config::endpoint::v3::ClusterLoadAssignment as Assignment;
use envoy_types::pb::envoy::config::listener::v3::Listener;
use envoy_types::pb::envoy::config::route::v3::route::Action;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::HttpConnectionManager;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::http_connection_manager::RouteSpecifier;
use envoy_types::pb::envoy::service::discovery::v3::DiscoveryRequest;
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Struct, Value as Field};
use envoy_types::pb::google::rpc::Status as Rejection;
use prost::Message;
use tonic::Code;

use crate::support::ads::{self, Ads};
use crate::support::*;

const ADS_PATH: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";

/// `orders` has one instance.
async fn start(config: impl std::fmt::Display) -> (Zookeeper, Nodes, Agent) {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    let agent = Agent::start(&zk, config).await;
    (zk, nodes, agent)
}

fn list(name: &str, addresses: &[&str]) -> (String, Vec<String>) {
    (name.into(), addresses.iter().map(ToString::to_string).collect())
}

async fn watching(agent: &Agent, name: &str) -> Ads {
    let mut stream = Ads::open(agent.http_address).await;
    stream.ask::<Assignment>(&[name]);
    stream
}

async fn cluster_names(stream: &mut Ads) -> Vec<String> {
    stream.resources::<Cluster>().await.into_iter().map(|cluster| cluster.name).collect()
}

fn retries_of(listener: &Listener) -> u32 {
    let packed = listener.api_listener.clone().unwrap().api_listener.unwrap();
    let manager = HttpConnectionManager::decode(&packed.value[..]).unwrap();
    let Some(RouteSpecifier::RouteConfig(routes)) = manager.route_specifier else { panic!("no routes") };
    let Some(Action::Route(action)) = &routes.virtual_hosts[0].routes[0].action else { panic!("no action") };
    action.retry_policy.as_ref().map_or(0, |policy| policy.num_retries.unwrap().value)
}

#[tokio::test]
async fn only_news_is_sent_and_a_rejection_is_shown() {
    let (_zk, nodes, agent) = start("").await;
    let mut stream = Ads::open(agent.http_address).await;
    stream.ask::<Listener>(&["Orders:8080"]);
    let listeners = stream.next().await;
    assert_eq!(ads::unpack::<Listener>(&listeners)[0].name, "Orders:8080");
    stream.send(ads::acknowledgement(&listeners, &["Orders:8080"]));
    stream.ask::<Assignment>(&["Orders:8080"]);
    let first = stream.next().await;
    assert_eq!(ads::addresses(&ads::unpack(&first)[0]), ["192.0.2.1:80"]);

    let mut rejection = ads::acknowledgement(&first, &["Orders:8080"]);
    rejection.error_detail = Some(Rejection { message: "too few cats".into(), ..Default::default() });
    stream.send(rejection);
    agent.logs(&["rejected", "too few cats"]).await;
    assert_eq!(agent.metric("zoocar_xds_rejections_total", &[]).await, 1.0);
    let client = &agent.status().await["xds"]["clients"][0];
    assert_eq!((&client["node"], &client["names"]), (&json!("bare"), &json!(["Orders:8080"])));
    assert_contains(&client["last_rejection"], "too few cats");

    // Neither the rejection nor a change that callers cannot see gets a response.
    nodes.register_with("orders", "a", json!({"port": 80, "zoocar": {"metadata": {"k": "v"}}})).await;
    nodes.register("orders", "b", "192.0.2.2", 80).await;
    assert_eq!(stream.endpoints().await, list("Orders:8080", &["192.0.2.1:80", "192.0.2.2:80"]));
    drop(stream);
    eventually_eq(0, async || agent.status().await["xds"]["streams"].clone()).await;
}

#[tokio::test]
async fn a_name_with_no_instance_is_empty_until_it_has_one() {
    let (_zk, nodes, agent) = start("").await;
    let mut stream = watching(&agent, "v2.cart").await;
    assert_eq!(stream.endpoints().await, list("v2.cart", &[]));
    nodes.register("cart", "old", "192.0.2.3", 80).await;
    nodes.register_with("cart", "new", json!({"zoocar": {"tags": ["v2"]}})).await;
    assert_eq!(stream.endpoints().await, list("v2.cart", &["192.0.2.1:8080"]));
    nodes.remove("/services/cart/new").await;
    assert_eq!(stream.endpoints().await, list("v2.cart", &[]));
}

#[tokio::test]
async fn a_list_that_is_not_known_is_not_sent_as_empty() {
    let (zk, _nodes, _) = start("").await;
    let proxy = Proxy::start(zk.address).await;
    proxy.cut();
    let mut agent = Agent::new(&proxy, "");
    agent.launch().await;
    let mut stream = watching(&agent, "orders").await;
    eventually_eq(json!(["orders"]), async || agent.status().await["xds"]["clients"][0]["names"].clone()).await;
    proxy.heal();
    assert_eq!(stream.endpoints().await, list("orders", &["192.0.2.1:80"]));
}

#[tokio::test]
async fn a_client_that_asks_for_all_clusters_follows_the_names_and_the_settings() {
    let (_zk, nodes, agent) = start("").await;
    let mut stream = Ads::open(agent.http_address).await;
    stream.ask::<Cluster>(&[]);
    assert_eq!(cluster_names(&mut stream).await, ["orders"]);
    nodes.register("cart", "c", "192.0.2.3", 80).await;
    assert_eq!(cluster_names(&mut stream).await, ["cart", "orders"]);
    stream.ask::<Assignment>(&["cart"]);
    assert_eq!(stream.endpoints().await, list("cart", &["192.0.2.3:80"]));

    agent.reload(json!({"xds": {"services": [{"name": "c*", "eject_outliers": true}]}})).await;
    let clusters = stream.resources::<Cluster>().await;
    assert_eq!(Vec::from_iter(clusters.iter().map(|cluster| cluster.outlier_detection.is_some())), [true, false]);
    assert_eq!(stream.endpoints().await, list("cart", &["192.0.2.3:80"]));
}

#[tokio::test]
async fn a_stream_needs_the_token_and_ends_when_it_changes() {
    let (_zk, _nodes, agent) = start(json!({"http": {"token": "open-sesame"}})).await;
    assert_eq!(watching(&agent, "orders").await.error().await.code(), Code::Unauthenticated);

    let token = Field { kind: Some(Kind::StringValue("open-sesame".into())) };
    let metadata = Some(Struct { fields: [("zoocar.token".into(), token)].into() });
    let client = ads::connect(agent.http_address).await;
    let mut stream = Ads::on(client, ClientNode { metadata, ..Default::default() }).await.unwrap();
    stream.ask::<Assignment>(&["orders"]);
    assert_eq!(stream.endpoints().await, list("orders", &["192.0.2.1:80"]));
    assert!(!format!("{}{}", agent.status().await, agent.log()).contains("open-sesame"));

    agent.reload(json!({"http": {"token": "another-one"}})).await;
    assert_eq!(stream.error().await.code(), Code::Unauthenticated);
}

#[tokio::test]
async fn bad_input_ends_only_its_own_stream() {
    let (_zk, nodes, agent) = start("").await;
    let client = ads::connect(agent.http_address).await;
    let open = async || Ads::on(client.clone(), ClientNode::default()).await.unwrap();
    let mut good = open().await;
    good.ask::<Assignment>(&["orders"]);
    good.next().await;

    let many = Vec::from_iter((0..5001).map(|n| format!("s{n}")));
    let long = "x".repeat(1025);
    let huge = "x".repeat(2 << 20);
    for (names, code) in [
        (Vec::from_iter(many.iter().map(String::as_str)), Code::ResourceExhausted),
        (vec![&long], Code::InvalidArgument),
        (vec![&huge], Code::OutOfRange),
    ] {
        let mut bad = open().await;
        bad.ask::<Assignment>(&names);
        assert_eq!(bad.error().await.code(), code);
    }
    let raw = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let not_protobuf = &b"\0\0\0\0\x03\xff\xff\xff"[..];
    let reply = raw
        .post(agent.http.url(ADS_PATH))
        .header("content-type", "application/grpc")
        .body(not_protobuf)
        .send()
        .await
        .unwrap();
    assert_eq!(reply.bytes().await.unwrap(), "");
    assert_eq!(agent.metric("zoocar_rejected_total", &[("reason", "malformed")]).await, 2.0);

    nodes.remove("/services/orders/a").await;
    assert_eq!(good.endpoints().await, list("orders", &[]));
}

#[tokio::test]
async fn a_client_that_does_not_read_delays_nobody_and_skips_to_the_last_list() {
    const CHANGES: usize = 60;
    let (_zk, nodes, agent) = start("").await;
    nodes.register_many("big", 2000).await;
    agent.counts("big", 2000).await;
    let mut slow = watching(&agent, "big").await;
    let mut quick = watching(&agent, "big").await;
    for removed in 0..CHANGES {
        assert_eq!(quick.endpoints().await.1.len(), 2000 - removed);
        nodes.remove(&format!("/services/big/i{removed}")).await;
    }
    let mut skipped_over = 0;
    while slow.endpoints().await.1.len() > 2000 - CHANGES {
        skipped_over += 1;
    }
    assert!(skipped_over < CHANGES / 4, "{skipped_over} lists were queued");
}

#[tokio::test]
async fn a_name_has_the_policy_of_the_service_that_it_stands_for() {
    let policies =
        json!([{"name": "c*", "retries": 3}, {"name": "*service*", "retries": 4}, {"name": "orders", "retries": 1}]);
    let (_zk, nodes, agent) = start(json!({"xds": {"services": policies}})).await;
    nodes.register("payments.orders", "p", "192.0.2.2", 80).await;
    agent.counts("payments.orders", 1).await;
    for (name, retries) in [
        ("Orders:8080", 1),
        ("canary.orders", 1),
        ("v2.orders.near", 1),
        ("orders.service.curator.zk.internal", 1),
        ("payments.orders", 0),
        ("cart", 3),
    ] {
        let mut stream = Ads::open(agent.http_address).await;
        stream.ask::<Listener>(&[name]);
        assert_eq!(retries_of(&stream.resources().await[0]), retries, "{name}");
    }

    // This name reads as a tag of `orders`, until a service has it.
    let mut stream = Ads::open(agent.http_address).await;
    stream.ask::<Listener>(&["old.orders"]);
    assert_eq!(retries_of(&stream.resources().await[0]), 1);
    stream.ask::<Assignment>(&["old.orders"]);
    assert_eq!(stream.endpoints().await, list("old.orders", &[]));
    nodes.register("old.orders", "o", "192.0.2.3", 80).await;
    assert_eq!(retries_of(&stream.resources().await[0]), 0);
    while stream.endpoints().await != list("old.orders", &["192.0.2.3:80"]) {}
}

#[tokio::test]
async fn all_clusters_are_whole_names_that_a_client_can_ask_for() {
    let (zk, nodes, _) = start("").await;
    for name in ["com/example/cart", "*", "xdstp:a", &"x".repeat(1025)] {
        nodes.register(name, "i", "192.0.2.3", 80).await;
    }
    let agent = Agent::start(&zk, "").await;
    let mut stream = Ads::open(agent.http_address).await;
    stream.ask::<Cluster>(&[]);
    let mut names = cluster_names(&mut stream).await;
    // On a busy machine, the first response does not wait for the search for nested names.
    if names == ["com", "orders"] {
        names = cluster_names(&mut stream).await;
    }
    assert_eq!(names, ["com/example/cart", "orders"]);
}

#[tokio::test]
async fn a_zone_whose_instances_all_weigh_nothing_is_left() {
    let (_zk, nodes, agent) = start("zone: here").await;
    nodes.register_with("orders", "near", json!({"zoocar": {"zone": "here", "weight": 0}})).await;
    agent.counts("orders", 2).await;
    assert_eq!(watching(&agent, "orders.near").await.endpoints().await, list("orders.near", &["192.0.2.1:80"]));
}

#[tokio::test]
async fn a_registry_that_is_not_known_takes_nothing_from_a_client() {
    for priority in [1, 2] {
        let (zk, nodes, _) = start("").await;
        nodes.put("/spare/cart/c", curator_node("cart", "c", "192.0.2.3", 80).to_string()).await;
        let proxy = Proxy::start(zk.address).await;
        proxy.cut();
        let spare = json!({"name": "spare", "root": "/spare", "priority": priority});
        let registries = json!([{"name": "home", "ensemble": "far"}, spare]);
        let ensembles = json!({"far": {"servers": proxy.to_string()}});
        let agent = Agent::start(&zk, json!({"ensembles": ensembles, "registries": registries})).await;

        let mut fresh = Ads::open(agent.http_address).await;
        fresh.ask::<Cluster>(&[]);
        assert_eq!(cluster_names(&mut fresh).await, ["cart"]);
        let mut returning = Ads::open(agent.http_address).await;
        returning.send(DiscoveryRequest { version_info: "7".into(), ..ads::request::<Cluster>(&[]) });
        let mut orders = watching(&agent, "orders").await;

        // The last instance that the other registry has still loses its calls when it goes.
        let mut cart = watching(&agent, "cart").await;
        assert_eq!(cart.endpoints().await, list("cart", &["192.0.2.3:80"]));
        nodes.remove("/spare/cart/c").await;
        assert_eq!(cart.endpoints().await, list("cart", &[]));

        proxy.heal();
        assert_eq!(cluster_names(&mut returning).await, ["cart", "orders"]);
        assert_eq!(orders.endpoints().await, list("orders", &["192.0.2.1:80"]));
    }
}

#[tokio::test]
async fn a_plain_request_over_http2_does_not_seem_to_succeed() {
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let reply = client.put(agent.http.url("/v1/local/web/drain")).send().await.unwrap();
    assert_eq!(reply.status(), 505);
    assert_contains(reply.text().await.unwrap(), "use HTTP/1.1");
}

#[test]
fn envoy_needs_no_name_server_to_find_localhost() {
    let output = zoocar(&["xds-bootstrap", "--envoy", "--url", "http://localhost:8761"]).output().unwrap();
    let fragment: Value = serde_saphyr::from_slice(&output.stdout).unwrap();
    let cluster = &fragment["static_resources"]["clusters"][0];
    assert_eq!(cluster["type"], "STATIC");
    assert_contains(cluster["load_assignment"].to_string(), "127.0.0.1");
}

#[tokio::test]
async fn what_is_not_served_is_unimplemented_and_a_finished_stream_ends_well() {
    let (_zk, _nodes, agent) = start("").await;
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let call = async |path: &str, encoding: &str| {
        let request = client.post(agent.http.url(path)).header("content-type", "application/grpc");
        request.header("grpc-encoding", encoding).send().await.unwrap()
    };
    for (path, encoding, advice) in [
        (&*ADS_PATH.replace("/Stream", "/Delta"), "identity", "api_type"),
        ("/a.B/C", "identity", "aggregated"),
        (ADS_PATH, "gzip", "compression"),
    ] {
        let reply = call(path, encoding).await;
        assert_eq!(reply.headers()["grpc-status"], "12");
        assert_contains(reply.headers()["grpc-message"].to_str().unwrap(), advice);
    }
    let finished = reqwest::Body::from(call(ADS_PATH, "identity").await);
    let finished = http_body_util::BodyExt::collect(finished).await.unwrap();
    assert_eq!(finished.trailers().unwrap()["grpc-status"], "0");
}
