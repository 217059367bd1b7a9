use std::fs;

use crate::shipped::{self, command};
use crate::support::*;

const TARGETS: &str = "/v1/prometheus/targets";

#[tokio::test]
async fn each_alert_fires_for_its_fault_alone() {
    run(command("promtool check config").arg(shipped::path("examples/prometheus/prometheus.yml"))).await.success();
    run(command("promtool test rules").arg(shipped::path("tests/operations/alerts.yml"))).await.success();
}

#[tokio::test]
async fn targets_are_never_given_from_an_unknown_list() {
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;
    agent.http.get(TARGETS).await.error(503);
    agent.http.get(&format!("{TARGETS}?service=orders")).await.error(503);
    assert_contains(agent.http.get(&format!("{TARGETS}?servcie=orders")).await.error(400), "`service`");
}

#[tokio::test]
async fn prometheus_discovers_instances_and_has_data_for_every_panel_and_alert() {
    let zk = Zookeeper::start().await;
    let target = Target::with(Behaviour::Body(200, "orders_placed 7\n".into())).await;
    let nodes = zk.client().await;
    nodes.register_with("cart", "six", json!({"address": "::1", "port": 80, "sslPort": 443})).await;
    nodes.register("cart", "odd", "a/b c", 80).await;
    let mut service = target.service("orders");
    (service["tags"], service["metadata"]) = (json!(["metrics"]), json!({"metrics.path": "/stats", "é \"": "\n"}));
    let agent = Agent::start(&zk, json!({"services": [service], "zone": "eu"})).await;
    agent.lists("orders", &["orders-1"]).await;
    let addresses = async |query: &str| {
        let groups = agent.http.json(&format!("{TARGETS}{query}")).await;
        Value::from_iter(groups.as_array().unwrap().iter().map(|group| group["targets"][0].clone()))
    };
    assert_eq!(addresses("").await, json!(["[::1]:80", target.address]));
    assert_eq!(addresses("?service=cart&service=cart&service=none").await, json!(["[::1]:80"]));

    let labels = agent.http.json(TARGETS).await[0]["labels"].take();
    assert_eq!([&labels["__meta_zoocar_port"], &labels["__meta_zoocar_tls_port"]], ["80", "443"]);

    let changes = [("127.0.0.1:8761", agent.http_address.to_string()), ("15s", "1s".into())];
    for name in ["prometheus.yml", "alerts.yml"] {
        fs::write(agent.path(name), shipped::adapted(&format!("examples/prometheus/{name}"), &changes)).unwrap();
    }
    let address = free_address();
    let log = Log::new("prometheus");
    let line =
        format!("prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={address}");
    let _prometheus = Process::spawn(command(line).current_dir(agent.path("")), &log);
    let api = Http::tcp(address);
    let finds = async |expression: &str| {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", expression).finish();
        within(secs(60), expression, async || {
            let reply = api.try_get(&format!("/api/v1/query?{query}")).await.map_err(|error| error.to_string())?;
            if reply.status == 200 && reply.json()["data"]["result"][0].is_object() { Ok(()) } else { Err(reply.text) }
        })
        .await;
    };
    finds(&format!("orders_placed{{job='orders', zone='eu', instance='{}'}} == 7", target.address)).await;
    assert_contains(api.get("/api/v1/targets").await.text, &target.url("/stats"));

    let variables = [("$instance", ".*".into()), ("$__rate_interval", "1m".into())];
    let dashboard: Value =
        serde_json::from_str(&shipped::adapted("examples/grafana/dashboard.json", &variables)).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for expression in pluck(&panel["targets"], "expr") {
            finds(&expression).await;
        }
    }
    // This agent has only the main ensemble, which one alert leaves to another.
    let alerts = shipped::adapted("examples/prometheus/alerts.yml", &[("ensemble!=", "ensemble=".into())]);
    for selector in alerts.split([' ', '(', '[', ')']).filter(|word| word.starts_with("zoocar_")) {
        finds(selector).await;
    }

    nodes.register_with("cart", "off", json!({"enabled": false})).await;
    eventually_eq(json!(["192.0.2.1:8080", "[::1]:80"]), async || addresses("?service=cart&all=true").await).await;
    assert_eq!(addresses("?service=cart").await, json!(["[::1]:80"]));
}
