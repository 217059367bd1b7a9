//! `zoocar events` and `/v1/events`.

use crate::support::*;

async fn events(agent: &Agent, query: &str) -> Vec<Value> {
    agent.http.json(&format!("/v1/events?{query}")).await["events"].as_array().unwrap().clone()
}

/// Waits for an event of this kind whose JSON has all these parts.
async fn records(agent: &Agent, kind: &str, parts: &[&str]) {
    eventually(format!("{kind} with {parts:?}"), async || {
        let events = events(agent, "since=1h").await;
        let fits = |event: &Value| event["kind"] == kind && parts.iter().all(|part| event.to_string().contains(part));
        if events.iter().any(fits) { Ok(()) } else { Err(Value::from(events).to_string()) }
    })
    .await;
}

#[tokio::test]
async fn verdicts_orders_reloads_and_sessions_are_recorded_with_their_causes_and_no_secret() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    let target = Target::start().await;
    let leaky = json!({"name": "leaky", "port": 1, "checks": [{"exec": ["sh", "-c", "echo hunter2; exit 3"]}]});
    let mut config =
        json!({"http": {"writable": ["orders"]}, "watch": ["orders"], "services": [target.service("orders"), leaky]});
    let agent = Agent::start(&link, &config).await;
    records(&agent, "started", &[]).await;
    records(&agent, "up", &["orders-1"]).await;
    agent.lists("orders", &["orders-1"]).await;
    records(&agent, "down", &["leaky", "its exec check fails: exit status: 3"]).await;

    agent.cli(&["weight", "orders", "10", "--reason", "canary"]).await.success();
    records(&agent, "weight_set", &["weight 100 to 10: canary", "uid", "on the control socket"]).await;
    records(&agent, "instance_changed", &["orders-1", "weight 100 to 10"]).await;
    agent.http.put("/v1/local/orders-1/drain", json!({"reason": "new\ndisk"})).await.expect(200);
    records(&agent, "drained", &["disk", "uid", "over TCP"]).await;
    records(&agent, "instance_removed", &["orders-1"]).await;
    agent.cli(&["drain", "orders", "--for", "100ms"]).await.success();
    records(&agent, "resumed", &["its drain expired", r#""by":null"#]).await;
    records(&agent, "instance_added", &["orders-1"]).await;

    target.set(Behaviour::Body(503, "password=hunter2".into()));
    records(&agent, "down", &["orders-1", "its http check fails: HTTP 503"]).await;
    config["services"].as_array_mut().unwrap().pop();
    agent.reload(&config).await;
    records(&agent, "reloaded", &["agent.yaml"]).await;
    records(&agent, "service_removed", &["leaky"]).await;
    agent.write_config("services: [{ unclosed");
    records(&agent, "reload_refused", &["the file changed"]).await;
    link.cut();
    records(&agent, "disconnected", &[r#""subject":"zookeeper""#]).await;
    link.heal();
    eventually("it is connected again", async || {
        events(&agent, "").await.iter().filter(|event| event["kind"] == "connected").count() >= 2
    })
    .await;

    let whole = agent.cli(&["events", "--json"]).await.success();
    assert!(!whole.contains("hunter2") && whole.contains(r#""dropped": []"#), "{whole}");
    let table = agent.cli(&["events", "ORDERS", "--since", "1h"]).await.success();
    assert!(table.contains(r"drained: new\ndisk (by user ") && !table.contains("leaky"), "{table}");
    assert_eq!(agent.cli(&["events", "--since", "2999-01-01T00:00:00Z"]).await.success(), "");
    assert_contains(agent.cli(&["events", "--since", "yesterday"]).await.failure(), "such as 1h");
}

#[tokio::test]
async fn a_first_load_is_no_event_and_a_flapping_service_drops_only_its_own() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register_many("huge", 500).await;
    nodes.register("flappy", "a", "192.0.2.1", 1).await;
    let mut agent = Agent::start(&zk, "watch: [huge, flappy, late]").await;
    agent.counts("huge", 500).await;
    agent.counts("flappy", 1).await;
    assert_eq!(events(&agent, "service=huge").await, [Value::Null; 0]);

    nodes.register("late", "b", "192.0.2.2", 80).await;
    records(&agent, "instance_added", &["late", "192.0.2.2:80"]).await;
    for port in 2..300 {
        let index = agent.lookup("flappy").await["index"].take();
        nodes.register("flappy", "a", "192.0.2.1", port).await;
        agent.lookup(&format!("flappy?index={index}")).await;
    }
    let late = agent.http.json("/v1/events?service=late").await;
    assert_eq!((late["events"].as_array().unwrap().len(), &late["dropped"]), (1, &json!([])));
    assert_eq!(agent.http.json("/v1/events?since=1h").await["dropped"][0]["of"], "flappy");
    assert_contains(agent.cli(&["events", "flappy"]).await.stderr, "warning: the agent dropped");

    // A service that changes while the agent is away does so all at once.
    agent.stop(Signal::SIGTERM).await;
    for id in nodes.children("/services/huge").await.iter().take(30) {
        nodes.remove(&format!("/services/huge/{id}")).await;
    }
    agent.launch().await;
    records(&agent, "instances_changed", &["huge", "30 left", "470"]).await;
}
