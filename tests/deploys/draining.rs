//! Draining, resuming and warm-up.

use crate::service;
use crate::support::*;

const NODE: &str = "/services/orders/orders-1";
const DRAIN: &str = "/v1/local/orders-1/drain";

#[tokio::test]
async fn a_drain_outlasts_a_reload_a_kill_and_a_lost_session() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let mut canary = target.service("canary");
    canary["drained"] = true.into();
    let mut config = json!({
        "zookeeper": {"session_timeout": "4s"},
        "http": {"writable": ["orders"]},
        "services": [target.service("orders"), target.service("witness"), canary],
    });
    let mut agent = Agent::start(link.address, &config).await;
    agent.lists("orders", &["orders-1"]).await;

    let reply = agent.http.put(DRAIN, json!({"reason": "new disk", "expires_in": "1h"})).await.expect(200).json();
    assert_eq!(nodes.node(NODE).await, None);
    let stays_drained = async |agent: &Agent| {
        agent.judges("orders-1", "up").await;
        agent.judges("canary-1", "up").await;
        eventually("the session has its nodes", async || {
            nodes.owner("/services/witness/witness-1").await == Some(agent.connected().await)
        })
        .await;
        assert_eq!(agent.local("orders-1").await["drain"], reply["drain"]);
        assert_eq!((nodes.node(NODE).await, nodes.node("/services/canary").await), (None, None));
    };
    assert!(reply["drain"]["reason"] == "new disk" && reply["drain"]["until"].is_string(), "{reply}");

    config["services"][0]["tags"] = json!(["v2"]);
    agent.reload(&config).await;
    stays_drained(&agent).await;
    agent.restart(Signal::SIGKILL).await;
    stays_drained(&agent).await;
    link.cut();
    eventually_eq(None, async || nodes.node("/services/witness/witness-1").await).await;
    link.heal();
    stays_drained(&agent).await;

    agent.http.delete(DRAIN).await.expect(200);
    assert!(nodes.node(NODE).await.is_some());
    agent.cli(&["resume", "canary-1"]).await.success();
    agent.restart(Signal::SIGTERM).await;
    agent.lists("canary", &["canary-1"]).await;
}

#[tokio::test]
async fn the_commands_return_once_zookeeper_confirms_even_with_a_broken_file() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let config = json!({"services": [target.service("orders"), target.service("cart")]});
    let agent = Agent::start(link.address, &config).await;
    agent.lists("orders", &["orders-1"]).await;
    agent.lists("cart", &["cart-1"]).await;
    agent.write_config(&format!("{}services: [{{ unclosed\n", agent.render("")));
    let cli = async |args: &[&str]| run(zoocar(args).current_dir(agent.path("etc"))).await;
    link.delay(ms(100));

    let began = std::time::Instant::now();
    assert_contains(cli(&["drain", "orders-1", "--reason", "deploy", "--wait", "2s"]).await.success(), "drained");
    assert!(began.elapsed() >= secs(2));
    assert_eq!(agent.local("orders-1").await["drain"]["reason"], "deploy");
    cli(&["drain", "--all"]).await.success();
    assert_eq!((nodes.node(NODE).await, nodes.node("/services/cart/cart-1").await), (None, None));
    cli(&["resume", "--all"]).await.success();
    assert!(nodes.node(NODE).await.is_some() && nodes.node("/services/cart/cart-1").await.is_some());
    assert_contains(cli(&["drain", "ordres-1"]).await.failure(), "did you mean `orders-1`");
    assert_contains(cli(&["drain", "orders-1", "--for", "0s"]).await.failure(), "drains nothing");

    link.cut();
    assert_contains(cli(&["drain", "orders"]).await.failure(), "ZooKeeper has not confirmed");
    link.heal();
    eventually_eq(None, async || nodes.node(NODE).await).await;
}

#[tokio::test]
async fn a_resume_publishes_only_what_passes_afresh() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let check = json!([{"http": "/health", "interval": "1h", "timeout": "20s"}]);
    let agent = Agent::start(&zk, json!({"services": [service("orders", target.port(), check)]})).await;
    agent.lists("orders", &["orders"]).await;
    agent.cli(&["drain", "orders"]).await.success();

    // A new process behind the same socket, still starting.
    target.set(Behaviour::Status(503));
    assert_contains(agent.cli(&["resume", "orders", "--wait", "100ms"]).await.failure(), "not registered in time");
    assert_eq!(agent.metric("zoocar_registration_writes_total", &[("operation", "create")]).await, 1.0);
    target.set(Behaviour::Status(200));
    agent.cli(&["resume", "orders", "--wait", "25s"]).await.success();
    assert_eq!(zk.client().await.children("/services/orders").await, ["orders"]);
}

#[tokio::test]
async fn a_drain_expires_and_the_weight_then_rises_in_steps() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut orders = target.service("orders");
    (orders["weight"], orders["warm_up"], orders["drained"]) = (200.into(), "4500ms".into(), true.into());
    let agent = Agent::start(&zk, json!({"services": [orders]})).await;
    let mut events = agent.http.events("/v1/services/orders/events").await;
    assert_eq!(events.next().await.1["instances"], json!([]));

    agent.cli(&["drain", "orders-1", "--for", "1s"]).await.success();
    for weight in [50, 100, 150, 200] {
        let (_, change) = events.next().await;
        assert_eq!((&change["upserted"][0]["weight"], &change["removed"]), (&json!(weight), &json!([])));
    }
    assert_eq!(agent.local("orders-1").await["drain"], Value::Null);
}

#[tokio::test]
async fn a_query_gives_the_reason_and_the_expiry_or_is_refused() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let agent = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;
    let drain = async |query| agent.control.put(&format!("{DRAIN}?{query}"), Value::Null).await;
    assert_contains(drain("for=1h").await.error(400), "expires_in");
    assert_eq!(agent.local("orders-1").await["drain"], Value::Null);
    let reply = drain("reason=new+disk&expires_in=1h").await.expect(200).json();
    assert!(reply["drain"]["reason"] == "new disk" && reply["drain"]["until"].is_string(), "{reply}");
}
