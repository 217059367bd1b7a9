//! Deltas when the agent has a gap in what it saw, and what the whole registry costs.

use crate::api::{self, Copy, get, records};
use crate::support::*;

/// One UP instance in the place of another, which the hash cannot show.
async fn replace(nodes: &Nodes, old: &str, new: &str) {
    nodes.remove(&format!("/services/orders/{old}")).await;
    nodes.register("orders", new, "192.0.2.1", 80).await;
}

#[tokio::test]
async fn deltas_stay_true_across_restarts() {
    let zk = Zookeeper::start().await;
    let mut agent = api::agent(&zk).await;
    let nodes = zk.client().await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    nodes.register("steady", "s", "192.0.2.2", 80).await;
    agent.lists("steady", &["s"]).await;
    let mut early = Copy::fetch(&agent).await;
    let mut late = Copy::fetch(&agent).await;
    replace(&nodes, "a", "b").await;
    late.follow(&agent, &["ORDERS/b", "STEADY/s"]).await;

    agent.kill();
    replace(&nodes, "b", "c").await;
    agent.launch().await;
    // Another client's full fetch must not make the agent forget what the first two have.
    Copy::fetch(&agent).await;
    for copy in [&mut early, &mut late] {
        copy.follow(&agent, &["ORDERS/c", "STEADY/s"]).await;
    }
    assert!(records(&get(&agent, "apps/delta").await.json()).iter().all(|record| record["app"] == "ORDERS"));
}

#[tokio::test]
async fn with_an_empty_state_directory_a_client_from_before_gets_every_instance() {
    let zk = Zookeeper::start().await;
    zk.client().await.register("orders", "a", "192.0.2.1", 80).await;
    let delta = async |agent: &Agent, client| {
        let reply = agent.http.get_with("/eureka/apps/delta", &[api::ACCEPT_JSON, ("user-agent", client)]).await;
        pluck(&json!(records(&reply.json())), "instanceId")
    };
    let after_a_new_client = async || {
        let agent = api::agent(&zk).await;
        let fetch = async || agent.http.get_with("/eureka/apps", &[("user-agent", "Java")]).await.status;
        eventually_eq(200, fetch).await;
        assert!(delta(&agent, "Java").await.is_empty());
        agent
    };
    assert_eq!(delta(&after_a_new_client().await, "Python").await, ["a"]);

    let agent = after_a_new_client().await;
    assert_eq!(api::put(&agent, "CART/c?status=UP&lastDirtyTimestamp=1700000000000").await, 404);
    assert_eq!(delta(&agent, "Java").await, ["a"]);
}

#[tokio::test]
async fn the_registry_is_watched_only_while_it_is_asked_for() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "cache: {idle: 2s}").await;
    let nodes = zk.client().await;
    let cached = async || agent.metric("zoocar_cache_services", &[]).await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    nodes.register("cart", "c", "192.0.2.2", 80).await;
    api::shows(&agent, "CART/c", "UP").await;
    assert!(cached().await <= 1.0);
    let mut copy = Copy::fetch(&agent).await;
    assert_eq!(copy.0.len(), 2);
    eventually_eq(0.0, cached).await;
    replace(&nodes, "a", "b").await;
    copy.follow(&agent, &["CART/c", "ORDERS/b"]).await;
}

#[tokio::test]
async fn a_full_fetch_is_whole_or_refused_and_a_delta_has_only_the_changes() {
    let zk = Zookeeper::start().await;
    let proxy = Proxy::start(zk.address).await;
    let nodes = zk.client().await;
    for service in 0..40 {
        nodes.register_many(&format!("s{service}"), 25).await;
    }
    let agent = api::agent(proxy.address).await;
    assert_eq!(agent.ids("s0").await.len(), 25);
    proxy.cut();
    assert_contains(get(&agent, "apps").await.error(503), "only a part of the registry");
    get(&agent, "apps/delta").await.error(503);
    get(&agent, "apps/S1").await.error(503);
    get(&agent, "apps/S0").await.expect(200);
    proxy.heal();
    assert_eq!(Copy::fetch(&agent).await.0.len(), 1000);

    nodes.register("s7", "i3", "192.0.2.9", 81).await;
    let delta = eventually("a delta", async || {
        Some(records(&get(&agent, "apps/delta").await.json())).filter(|delta| !delta.is_empty())
    });
    // Node's client files an instance under its address, so the old one is deleted first.
    let entry = |record: &Value| json!([record["actionType"], record["instanceId"], record["port"]["$"]]);
    assert_eq!(
        json!(Vec::from_iter(delta.await.iter().map(entry))),
        json!([["DELETED", "i3", 8080], ["ADDED", "i3", 81]])
    );
}
