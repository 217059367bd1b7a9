//! Metrics and logs.

use crate::support::dns::RecordType;
use crate::support::*;

/// Waits until each series, written as `name label=value…` with no prefix, has its value.
async fn shows(agent: &Agent, expected: &[(&str, f64)]) {
    for (series, value) in expected {
        let mut words = series.split(' ');
        let name = format!("zoocar_{}", words.next().unwrap());
        let labels: Vec<_> = words.map(|label| label.split_once('=').unwrap()).collect();
        eventually_eq((*series, *value), async || (*series, agent.metric(&name, &labels).await)).await;
    }
}

#[tokio::test]
async fn metrics_follow_checks_registrations_lookups_and_the_session() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let proxy = Proxy::start(zk.address).await;
    zk.client().await.register_many("billing", 3).await;
    let config = json!({"services": [target.service("orders")]});
    let agent = Agent::start(&proxy, &config).await;

    agent.lookup("billing").await;
    agent.lookup("unknown").await;
    for name in ["billing", "billing", "unknown"] {
        agent.dns.query(&format!("{name}.service.zk.internal"), RecordType::A).await;
    }
    agent.control.post("/v1/reload", Value::Null).await.expect(200);
    let healthy = [
        ("local_services health=up", 1.0),
        ("registrations state=registered", 1.0),
        ("registration_writes_total operation=create", 1.0),
        ("registration_repairs_total", 0.0),
        ("zookeeper_connected", 1.0),
        ("zookeeper_sessions_total", 1.0),
        ("cache_services", 1.0),
        ("cache_instances", 3.0),
        ("cache_stale_services", 0.0),
        ("cache_stale_seconds", 0.0),
        ("lookups_total interface=http result=found", 1.0),
        ("lookups_total interface=http result=unknown", 1.0),
        ("lookups_total interface=dns result=found", 2.0),
        ("lookups_total interface=dns result=unknown", 1.0),
        ("config_reloads_total result=applied", 1.0),
    ];
    shows(&agent, &healthy).await;
    for name in ["checks_total", "zookeeper_connect_attempts_total", "zookeeper_requests_total", "zookeeper_watches"] {
        assert!(agent.metric(&format!("zoocar_{name}"), &[]).await > 0.0, "{name}");
    }

    target.set(Behaviour::Status(500));
    let sick = [
        ("local_services health=up", 0.0),
        ("local_services health=down", 1.0),
        ("local_instances_down service=orders", 1.0),
        ("local_instances_drained service=orders", 0.0),
        ("registrations state=registered", 0.0),
        ("registration_writes_total operation=delete", 1.0),
    ];
    shows(&agent, &sick).await;
    assert!(agent.metric("zoocar_checks_total", &[("result", "fail")]).await >= 2.0);

    proxy.cut();
    shows(&agent, &[("zookeeper_connected", 0.0), ("cache_stale_services", 1.0)]).await;
    eventually("the staleness grows", async || agent.metric("zoocar_cache_stale_seconds", &[]).await > 0.0).await;
    proxy.heal();
    shows(&agent, &[("zookeeper_connected", 1.0), ("cache_stale_services", 0.0)]).await;
}

#[tokio::test]
async fn json_logs_have_a_line_per_change_and_none_per_request() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut agent = Agent::start(&zk, json!({"log": {"format": "json"}, "services": [target.service("orders")]})).await;
    agent.lists("orders", &["orders-1"]).await;
    target.receives(3).await;

    let quiet = agent.log();
    for name in ["orders", "unknown"].repeat(20) {
        agent.lookup(name).await;
        agent.dns.addresses(name).await;
    }
    target.receives(3).await;
    assert_eq!(agent.log(), quiet);

    target.set(Behaviour::Status(503));
    agent.logs(&["orders-1", "503"]).await;
    target.receives(5).await;
    agent.stop(Signal::SIGTERM).await;
    let log = agent.log();
    assert_eq!(log.lines().filter(|line| line.contains("503 ")).count(), 1, "{log}");
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in: {line}"));
        assert!(entry["timestamp"].is_string() && entry["level"].is_string(), "{line}");
    }
}

#[tokio::test]
async fn only_so_many_services_become_labels_and_one_that_is_down_is_among_them() {
    let zk = Zookeeper::start().await;
    let waiting = |n| json!({"name": format!("a{n}"), "port": 1000 + n, "checks": [{"ttl": "1h"}]});
    let mut services = Vec::from_iter((0..120).map(waiting));
    services.push(json!({"name": "zebra", "port": free_port()}));
    let agent = Agent::start(&zk, json!({"services": services})).await;
    let series = async || {
        let text = agent.http.get("/metrics").await.expect(200).text;
        Vec::from_iter(text.lines().filter(|line| line.starts_with("zoocar_local_instances_down")).map(String::from))
    };
    let zebra = r#"zoocar_local_instances_down{service="zebra"} 1"#;
    eventually("it is named", async || series().await.iter().any(|line| line == zebra)).await;
    assert_eq!(series().await.len(), 101);
    agent.reload("").await;
    assert_eq!(series().await, [""; 0]);
}
