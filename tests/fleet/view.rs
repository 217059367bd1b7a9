//! What the view shows.

use crate::*;

#[tokio::test]
async fn any_host_sees_who_is_down_or_drained_and_why() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    nodes.register("orders", "java", "192.0.2.1", 8080).await;
    let mut orders = target.service("orders");
    orders["checks"][0]["http"] = "/health/path-secret?token=query-secret".into();
    let owner = Agent::start(&zk, json!({"zone": "eu-1", "services": [orders, unchecked("cart", 1)]})).await;
    let asked = Agent::start(&zk, "").await;

    let view = shows(&asked, "orders", &["java registered", "orders-1 registered"]).await;
    assert_eq!((&view["stale"], &view["warnings"], view.get("agents")), (&json!(false), &json!([]), None));
    assert_eq!(view["instances"][0]["host"], Value::Null);
    let mut events = asked.http.events("/v1/fleet/events?service=orders").await;

    target.set(Behaviour::Body(500, "output-secret".into()));
    let row = shows(&asked, "ORDERS", &["java registered", "orders-1 down"]).await["instances"][1].take();
    let expected = json!({
        "service": "orders", "host": host_name(), "agent": owner.connected().await, "address": "127.0.0.1",
        "port": target.port(), "reason": "its http check fails", "zone": "eu-1",
    });
    assert_eq!(with(row.clone(), expected), row);
    let since = humantime::parse_rfc3339(row["since"].as_str().unwrap()).unwrap();
    assert!(since.elapsed().unwrap() < PATIENCE);
    while states(&events.next().await.1) != ["java registered", "orders-1 down"] {}
    assert_contains(owner.local("orders-1").await, "output-secret");
    for page in nodes.children(PAGES).await {
        let text = nodes.node(&format!("{PAGES}/{page}")).await.unwrap().json().to_string();
        assert!(!text.contains("secret"), "{text}");
    }

    owner.cli(&["drain", "cart-1", "--reason", "disk \u{1b}[2Jswap", "--for", "1h"]).await.success();
    let view = shows(&asked, "", &["cart-1 drained", "java registered", "orders-1 down"]).await;
    assert_eq!(view["instances"][0]["reason"], "disk \u{1b}[2Jswap");
    assert!(view["instances"][0]["until"].is_string());
    let agents = view["agents"].as_array().unwrap();
    let ours = agents.iter().find(|agent| agent["zone"] == "eu-1").unwrap();
    let expected =
        json!({"host": host_name(), "version": env!("CARGO_PKG_VERSION"), "instances": 2, "commands": false});
    assert_eq!((agents.len(), &with(ours.clone(), expected)), (2, ours));

    let text = asked.cli(&["fleet"]).await.success();
    for part in ["orders-1", "its http check fails", r"disk \u001b[2Jswap; until", "eu-1", "192.0.2.1:8080"] {
        assert_contains(&text, part);
    }
    assert!(!asked.cli(&["fleet", "orders"]).await.success().contains("cart"));
    assert_eq!(states(&asked.cli(&["fleet", "cart", "--json"]).await.json()), ["cart-1 drained"]);
    assert_contains(fails(&asked, &["fleet", "ordres"], 4).await, "did you mean `orders`?");
    assert_contains(fails(&asked, &["fleet", "--", "drain"], 4).await, "has no instance");
    for query in ["service=", "name=orders", "service=a&service=b"] {
        asked.http.get(&format!("/v1/fleet?{query}")).await.error(400);
    }

    target.set(Behaviour::Status(200));
    owner.cli(&["resume", "cart-1"]).await.success();
    shows(&asked, "", &["cart-1 registered", "java registered", "orders-1 registered"]).await;
    holds_children(&nodes, PAGES, 2).await;
    assert_eq!(nodes.children("/zoocar").await, ["agents"]);
}

#[tokio::test]
async fn a_change_shows_within_a_second() {
    let zk = Zookeeper::start().await;
    let owner = Agent::start(&zk, json!({"services": [unchecked("orders", 1)]})).await;
    let asked = Agent::start(&zk, "").await;
    finds_owner(&asked).await;
    let mut delays = Vec::new();
    for round in 0..9 {
        let reason = format!("round {round}");
        owner.control.put("/v1/local/orders-1/drain", json!({"reason": reason})).await.expect(200);
        let changed = std::time::Instant::now();
        eventually_eq(reason, async || fleet(&asked, "orders").await["instances"][0]["reason"].take()).await;
        delays.push(changed.elapsed());
    }
    // A busy machine may hold up a few of them.
    delays.sort();
    assert!(delays[4] < secs(1), "{delays:?}");
}

#[tokio::test]
async fn every_other_cause_has_a_state_and_a_layout_without_ids_shows_the_agents() {
    let zk = Zookeeper::start().await;
    let mut target = Target::start().await;
    let registries = json!([{"layout": "plain"}]);
    let services = json!([
        with(unchecked("idle", 1), json!({"enabled": false})),
        with(unchecked("job", 2), json!({"checks": [{"ttl": "1h"}]})),
        with(unchecked("com/example/nested", 3), json!({"id": "nested-1"})),
        target.service("web"),
    ]);
    let owner = Agent::start(&zk, json!({"registries": registries, "services": services})).await;
    let asked = Agent::start(&zk, json!({"registries": registries})).await;
    shows(&asked, "web", &["web-1 registered"]).await;
    target.stop().await;
    shows(&asked, "", &["idle-1 disabled", "job-1 starting", "nested-1 registered", "web-1 down"]).await;
    shows(&asked, "com/example/nested", &["nested-1 registered"]).await;
    owner.cli(&["drain", "--all", "--until-restart"]).await.success();
    let view = shows(&asked, "com/example/nested", &["nested-1 drained"]).await;
    assert_contains(&view["instances"][0]["reason"], "withdrawn");
}

#[tokio::test]
async fn two_agents_with_one_host_name_and_one_instance_id_both_show() {
    let zk = Zookeeper::start().await;
    let first = Agent::start(&zk, obedient()).await;
    shows(&first, "orders", &["orders-1 registered"]).await;
    let second = Agent::start(&zk, obedient()).await;
    let view = shows(&first, "", &["orders-1 conflict", "orders-1 registered"]).await;
    let second_id = second.connected().await;
    let loser = view["instances"].as_array().unwrap().iter().find(|row| row["state"] == "conflict").unwrap();
    assert_eq!(loser["agent"], second_id);

    assert_contains(fails(&second, &["fleet", "drain", "orders-1"], 1).await, &second_id);
    second.cli(&["fleet", "drain", "orders-1", "--host", &first.connected().await]).await.success();
    shows(&first, "", &["orders-1 drained", "orders-1 registered"]).await;
    assert_eq!(second.local("orders-1").await["drain"], Value::Null);
}

#[tokio::test]
async fn a_reload_moves_or_ends_the_publishing_and_bad_settings_are_refused() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let config = |fleet: Value| json!({"services": [drained("orders", 1)], "fleet": fleet});
    let agent = Agent::start(&zk, config(json!({"publish": false}))).await;
    shows(&agent, "", &[]).await;
    assert_eq!(nodes.node("/zoocar").await, None);

    agent.reload(config(json!({}))).await;
    shows(&agent, "", &["orders-1 drained"]).await;
    agent.reload(config(json!({"root": "/ops/view"}))).await;
    holds_children(&nodes, PAGES, 0).await;
    holds_children(&nodes, "/ops/view/agents", 2).await;
    shows(&agent, "", &["orders-1 drained"]).await;
    agent.reload(config(json!({"root": "/ops/view", "publish": false}))).await;
    holds_children(&nodes, "/ops/view/agents", 0).await;
    shows(&agent, "", &[]).await;

    for (settings, advice) in [
        (json!({"root": "/services/view"}), "outside every registry"),
        (json!({"root": "/"}), "ZooKeeper's own"),
        (json!({"commands": "maybe"}), "true, false, open"),
        (json!({"commands": true, "publish": false}), "needs `publish`"),
    ] {
        agent.configure(config(settings));
        assert_contains(agent.cli(&["reload"]).await.failure(), advice);
    }
}

#[tokio::test]
async fn the_store_in_memory_has_the_view_too() {
    let address = free_address();
    let log = Log::new("dev");
    let arguments = ["dev", "--http", &address.to_string(), "--dns", "127.0.0.1:0"];
    let _dev = Process::spawn(&mut zoocar(&arguments), &log);
    let http = Http::tcp(address);
    let state_is = async |state: &str| {
        eventually(format!("hello is {state}"), async || {
            let row = http.try_get("/v1/fleet").await.ok()?.json().pointer("/instances/0")?.clone();
            (row["state"] == state && row["host"].is_string()).then_some(row)
        })
        .await
    };
    let row = state_is("registered").await;
    http.put(&format!("/v1/local/{}/drain", row["id"].as_str().unwrap()), json!({})).await.expect(200);
    state_is("drained").await;
}
