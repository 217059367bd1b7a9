//! Registering at run time.

use crate::support::*;
use crate::{fails_with, offline};

#[tokio::test]
async fn a_registration_is_checked_updated_and_kept_across_restarts() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let path = "/services/cart/cart-1";
    let mut agent = Agent::start(&zk, "http: {writable: [cart]}").await;
    let mut cart = target.service("cart");
    let reply = agent.http.put("/v1/local/cart-1", cart.clone()).await.expect(200).json();
    assert_eq!((&reply["source"], &reply["registration"]["state"]), (&json!("runtime"), &json!("registered")));
    let created = nodes.node(path).await.unwrap().stat.czxid;

    cart["tags"] = json!(["v2"]);
    agent.http.put("/v1/local/cart-1", cart).await.expect(200);
    assert_eq!(nodes.node(path).await.unwrap().stat.czxid, created);
    agent.lists("cart?tag=v2", &["cart-1"]).await;
    target.set(Behaviour::Status(503));
    agent.lists("cart", &[]).await;
    target.set(Behaviour::Status(200));

    agent.reload("{http: {writable: [cart]}, zone: east}").await;
    agent.lists("cart?zone=east", &["cart-1"]).await;
    for signal in [Signal::SIGKILL, Signal::SIGUSR2, Signal::SIGTERM] {
        agent.restart(signal).await;
        let session = agent.connected().await;
        eventually_eq(Some(session), async || nodes.owner(path).await).await;
    }

    agent.http.delete("/v1/local/cart-1").await.expect(204);
    assert_eq!(nodes.node(path).await, None);
    agent.restart(Signal::SIGKILL).await;
    agent.http.get("/v1/local/cart-1").await.error(404);
}

#[tokio::test]
async fn a_lease_lasts_while_it_is_fed_and_through_a_restart() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let mut agent = Agent::start(&zk, "http: {writable: ['batch-*']}").await;
    let leased = |lease| json!({"name": "batch-7", "port": free_port(), "lease": lease});
    agent.http.put("/v1/local/long", leased("1h")).await.expect(200);
    agent.http.put("/v1/local/short", leased("3s")).await.expect(200);
    let beat = async |agent: &Agent| agent.http.put("/v1/local/short/heartbeat", Value::Null).await;
    holds_for(secs(4), "both are registered", async || {
        beat(&agent).await.expect(200);
        nodes.children("/services/batch-7").await == ["long", "short"]
    })
    .await;

    agent.restart(Signal::SIGKILL).await;
    beat(&agent).await.expect(200);
    eventually_eq(["long"], async || nodes.children("/services/batch-7").await).await;
    eventually_eq(404, async || agent.http.get("/v1/local/short").await.status).await;
    beat(&agent).await.error(404);
    let session = agent.connected().await;
    eventually_eq(Some(session), async || nodes.owner("/services/batch-7/long").await).await;
}

#[tokio::test]
async fn with_neither_lease_nor_check_the_port_is_checked() {
    let agent = offline(json!({})).await;
    let port = free_port();
    agent.control.put("/v1/local/cart", json!({"name": "cart", "port": port})).await.expect(200);
    fails_with(&agent, "cart", "refused").await;
    assert_contains(agent.control.put("/v1/local/cart/heartbeat", Value::Null).await.error(409), "no lease");
    let _target = Target::at(([127, 0, 0, 1], port).into(), Behaviour::Status(200)).await;
    agent.judges("cart", "up").await;
}

#[tokio::test]
async fn a_mistaken_body_is_explained_and_odd_text_is_kept() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "services: [{name: orders, id: orders-1, port: 1, checks: [{ttl: 1h}]}]").await;
    for (id, body, status, cause) in [
        ("a", json!({"name": "cart"}), 400, "`port` is missing"),
        ("a", json!({"name": "cart", "port": 1, "tag": []}), 400, "did you mean `tags`"),
        ("a", json!({"name": "cart", "port": 1, "id": "b"}), 400, "not the path's id"),
        ("a", json!({"name": "../cart", "port": 1}), 400, "znode name"),
        ("a%2Fb", json!({"name": "cart", "port": 1}), 400, "znode name"),
        ("orders-1", json!({"name": "orders", "port": 2}), 409, "declared in agent.yaml"),
    ] {
        assert_contains(agent.control.put(&format!("/v1/local/{id}"), body).await.error(status), cause);
    }
    agent.control.delete("/v1/local/orders-1").await.error(409);
    assert_eq!(pluck(&agent.status().await["services"], "id"), ["orders-1"]);

    let odd = "${HOME} \"\\\n\t\0 \u{7f}\u{85} \u{9f}\u{2028} \u{feff}\u{fffe}\u{ffff} 🦓 # *a: [";
    let metadata = json!({"<<": "null", odd: odd, "~": ""});
    let body = json!({"name": "cart", "port": free_port(), "lease": "1h", "metadata": metadata, "payload": metadata});
    agent.control.put("/v1/local/a", body).await.expect(200);
    agent.lists("cart", &["a"]).await;
    let instance = agent.lookup("cart/instances/a").await;
    assert_eq!((&instance["metadata"], &instance["payload"]), (&metadata, &metadata));
}

#[tokio::test]
async fn one_that_no_longer_fits_the_settings_waits_and_can_be_removed() {
    let zk = Zookeeper::start().await;
    let with = |registry| json!({"http": {"writable": ["cart"]}, "registries": [{"name": registry, "extras": true}]});
    let agent = Agent::start(&zk, with("old")).await;
    let body = |name| json!({"name": name, "port": free_port(), "lease": "1h", "registries": ["old"]});
    for id in ["kept", "removed"] {
        agent.control.put(&format!("/v1/local/{id}"), body("orders")).await.expect(200);
    }
    agent.reload(with("new")).await;
    agent.lists("orders", &[]).await;
    agent.http.put("/v1/local/kept", json!({"name": "cart", "port": free_port(), "lease": "1h"})).await.error(403);
    agent.http.delete("/v1/local/kept").await.error(403);
    agent.control.delete("/v1/local/removed").await.expect(204);
    agent.reload(with("old")).await;
    agent.lists("orders", &["kept"]).await;
    assert_eq!(pluck(&agent.status().await["services"], "id"), ["kept"]);
}

#[tokio::test]
async fn heartbeats_drains_and_removals_count_while_the_agent_stops() {
    let zk = Zookeeper::start().await;
    let mut agent = Agent::start(&zk, "shutdown_grace: 10m").await;
    let leased = |lease| json!({"name": "cart", "port": free_port(), "lease": lease});
    for (id, lease) in [("drained", "1h"), ("removed", "1h"), ("fed", "4s")] {
        agent.control.put(&format!("/v1/local/{id}"), leased(lease)).await.expect(200);
    }
    agent.signal(Signal::SIGTERM);
    agent.lists("cart", &[]).await;
    holds_for(secs(5), "heartbeats count", async || {
        agent.control.put("/v1/local/fed/heartbeat", Value::Null).await.status == 200
    })
    .await;
    agent.control.put("/v1/local/new", leased("1h")).await.error(503);
    agent.control.put("/v1/local/drained/drain", Value::Null).await.expect(200);
    agent.control.delete("/v1/local/removed").await.expect(204);

    agent.restart(Signal::SIGKILL).await;
    eventually_eq(["fed"], async || {
        agent.control.put("/v1/local/fed/heartbeat", Value::Null).await.expect(200);
        agent.ids("cart").await
    })
    .await;
}

#[tokio::test]
async fn a_new_port_under_the_same_id_is_published_only_once_it_passes() {
    let zk = Zookeeper::start().await;
    let old = Target::start().await;
    let new = Target::with(Behaviour::Hang).await;
    let nodes = zk.client().await;
    let config = |target: &Target| {
        let check = json!([{"http": "/health", "timeout": "10m"}]);
        json!({"services": [crate::service("cart", target.port(), check)]})
    };
    let mut agent = Agent::start(&zk, config(&old)).await;
    let publishes = async |agent: &Agent, target: &Target| {
        let node = nodes.node("/services/cart/cart").await;
        let seen = node.map(|node| (node.owner(), node.json()["port"].take()));
        seen == Some((Some(agent.connected().await), target.port().into()))
    };
    agent.lists("cart", &["cart"]).await;

    agent.reload(config(&new)).await;
    eventually_eq(1, async || new.requests()).await;
    holds_for(ms(500), "the old port stays", async || publishes(&agent, &old).await).await;
    agent.restart(Signal::SIGUSR2).await;
    eventually("the node is taken over as it is", async || publishes(&agent, &old).await).await;
    new.set(Behaviour::Status(200));
    agent.restart(Signal::SIGUSR2).await;
    eventually("the new port is published", async || publishes(&agent, &new).await).await;
}
