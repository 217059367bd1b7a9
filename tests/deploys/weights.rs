//! Overriding a weight, and the share of calls that follows from weights.

use crate::support::*;

const WEIGHT: &str = "/v1/local/orders-1/weight";

async fn listed_weight(agent: &Agent) -> Value {
    agent.http.json("/v1/services/orders").await["instances"][0]["weight"].take()
}

#[tokio::test]
async fn a_weight_outlasts_a_reload_a_kill_and_a_drain_until_it_is_reset_or_expires() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut config = json!({"services": [target.service("orders")]});
    let mut agent = Agent::start(&zk, &config).await;
    agent.lists("orders", &["orders-1"]).await;

    let said = agent.cli(&["weight", "orders", "10", "--reason", "canary"]).await.success();
    assert_eq!(said, "orders-1 has the weight 10\n");
    eventually_eq(10, async || listed_weight(&agent).await).await;
    config["services"][0]["weight"] = 70.into();
    agent.reload(&config).await;
    agent.cli(&["drain", "orders"]).await.success();
    agent.restart(Signal::SIGKILL).await;
    agent.cli(&["resume", "orders", "--wait", "25s"]).await.success();
    eventually_eq(10, async || listed_weight(&agent).await).await;
    assert_contains(agent.cli(&["status"]).await.success(), "set to 10 in place of 70: canary");

    assert_contains(agent.cli(&["weight", "orders-1", "--reset"]).await.success(), "70");
    agent.restart(Signal::SIGKILL).await;
    eventually_eq(70, async || listed_weight(&agent).await).await;

    agent.cli(&["weight", "orders-1", "0", "--for", "1s"]).await.success();
    eventually_eq(Value::Null, async || agent.local("orders-1").await["weight_override"].take()).await;
    eventually_eq(70, async || listed_weight(&agent).await).await;
}

#[tokio::test]
async fn a_bad_weight_or_caller_is_refused_with_the_cause() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let agent = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;

    assert_contains(agent.http.put(WEIGHT, json!({"weight": 5})).await.error(403), "http.writable");
    assert_contains(agent.http.delete(WEIGHT).await.error(403), "http.writable");
    for weight in [json!(-1), json!(1.5), json!("heavy"), json!(1u64 << 32), Value::Null] {
        assert_contains(agent.control.put(WEIGHT, json!({"weight": weight})).await.error(400), "`weight`");
    }
    assert_contains(
        agent.control.put(&format!("{WEIGHT}?weight=1&for=1h"), Value::Null).await.error(400),
        "expires_in",
    );
    assert_contains(agent.cli(&["weight", "orders", "1", "--for", "0s"]).await.failure(), "changes nothing");
    assert_contains(agent.cli(&["weight", "orders", "-1"]).await.failure(), "invalid value");
    assert_contains(agent.cli(&["weight", "orders"]).await.failure(), "<WEIGHT>");
    assert_contains(agent.cli(&["weight", "ordres-1", "1"]).await.failure(), "did you mean `orders-1`");
    assert_eq!(agent.local("orders-1").await["weight_override"], Value::Null);

    assert_eq!(agent.control.put(WEIGHT, json!({"weight": "7"})).await.expect(200).json()["weight"], 7);
    assert_eq!(agent.control.put(&format!("{WEIGHT}?weight=8"), Value::Null).await.expect(200).json()["weight"], 8);
}
