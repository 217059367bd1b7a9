//! An ensemble of which only a read-only server is left.

use crate::support::scene::*;
use crate::support::*;

/// Only the first server can turn read-only. An empty `version` is the usual one.
async fn ensemble(version: &str) -> Ensemble {
    let mut config = Vec::from_iter((1..=3).map(|id| format!("server.{id}=127.0.0.1:{}:{}", free_port(), free_port())));
    // A read-only server of 3.9 needs local sessions to give any.
    config.extend(["localSessionsEnabled=true", "localSessionsUpgradingEnabled=true"].map(String::from));
    // An election ends the test's own local sessions, so a slow member must not cause one.
    config.extend(["initLimit=240", "syncLimit=240"].map(String::from));
    let options = ZookeeperOptions { version: Some(version.into()), config, properties: Vec::new() };
    let mut servers = [1, 2, 3].map(|id| Zookeeper::member(id, options.clone()));
    servers[0].options.properties.push("readonlymode.enabled=true".into());
    servers[1].spawn();
    servers[2].spawn();
    answers_isro(&servers[1], "rw").await;
    answers_isro(&servers[2], "rw").await;
    // It joins last, so that it never leads and does not turn read-only during the first election.
    servers[0].spawn();
    answers_isro(&servers[0], "rw").await;
    Ensemble { servers }
}

/// It allows for a server's start and an election.
async fn answers_isro(server: &Zookeeper, expected: &str) {
    let answers = async || server.command("isro").await.is_ok_and(|answer| answer == expected);
    within(secs(90), format!("the server answers {expected}"), answers).await;
}

/// A server may confirm a write before its own log has it.
async fn has_logged(server: &Zookeeper, path: &str) {
    let search = format!("grep -rl {path} {} || true", server.data_dir().display());
    eventually(format!("the server has logged {path}"), async || !sh(&search).await.trim().is_empty()).await;
}

async fn reads_from_a_read_only_server(agent: &Agent) {
    let error = async || agent.status().await["zookeeper"]["error"].to_string();
    eventually("a read-only server is read", async || error().await.contains("which is read-only")).await;
}

async fn an_agent_with_no_cache_serves_stale_lists_until_the_quorum_is_back(version: &str) {
    let mut ensemble = ensemble(version).await;
    let target = Target::start().await;
    ensemble.servers[0].client().await.register("payments", "p1", "192.0.2.1", 80).await;
    has_logged(&ensemble.servers[0], "/services/payments/p1").await;
    ensemble.servers[1].stop();
    ensemble.servers[2].stop();
    answers_isro(&ensemble.servers[0], "ro").await;

    let link = Proxy::start(ensemble.servers[0].address).await;
    let servers = format!("{link},{}", free_address());
    let mut agent = Agent::new(servers, json!({"services": [target.service("orders")]}));
    agent.launch().await;
    sees(&agent, "payments", stale(&["p1"])).await;
    assert_eq!(view(&agent, "unknown").await, stale(&[]));
    reads_from_a_read_only_server(&agent).await;
    assert_eq!(agent.cli(&["status", "--check"]).await.code, Some(4));
    agent.judges("orders-1", "up").await;
    let writes = [Opcode::WRITES, &[Opcode::Check, Opcode::Sync]].concat();
    holds_for(secs(1), "no write is tried", async || link.requests(&writes) == 0).await;

    ensemble.servers[1].spawn();
    answers_isro(&ensemble.servers[0], "rw").await;
    let nodes = ensemble.servers[0].client().await;
    holds_node(&agent, &nodes, "orders").await;
    sees(&agent, "payments", fresh(&["p1"])).await;
    watches_work(&agent, &nodes, "payments").await;
}

#[tokio::test]
async fn without_a_cache_a_read_only_server_is_read() {
    an_agent_with_no_cache_serves_stale_lists_until_the_quorum_is_back("").await;
}

#[tokio::test]
async fn without_a_cache_a_read_only_server_of_3_4_is_read() {
    an_agent_with_no_cache_serves_stale_lists_until_the_quorum_is_back("3.4.14").await;
}

#[tokio::test]
async fn a_read_only_server_that_is_behind_costs_neither_the_cache_nor_the_session() {
    let mut ensemble = ensemble("").await;
    let target = Target::start().await;
    let nodes = ensemble.servers[0].client().await;
    nodes.register("payments", "old", "192.0.2.1", 80).await;
    nodes.register("cart", "c1", "192.0.2.2", 80).await;
    has_logged(&ensemble.servers[0], "/services/cart/c1").await;
    ensemble.servers[0].stop();
    let nodes = ensemble.client().await;
    let config = json!({"zookeeper": {"session_timeout": "100s"}, "services": [target.service("orders")]});
    let agent = Agent::start(&ensemble, config).await;
    nodes.register("payments", "new", "192.0.2.3", 80).await;
    nodes.remove("/services/payments/old").await;
    sees(&agent, "payments", fresh(&["new"])).await;
    sees(&agent, "orders", fresh(&["orders-1"])).await;
    let session = agent.connected().await;

    ensemble.stop();
    ensemble.servers[0].spawn();
    answers_isro(&ensemble.servers[0], "ro").await;
    reads_from_a_read_only_server(&agent).await;
    sees(&agent, "cart", stale(&["c1"])).await;
    assert_eq!(view(&agent, "payments").await, stale(&["new"]));
    assert_eq!(view(&agent, "orders").await, stale(&["orders-1"]));

    ensemble.servers[1].spawn();
    ensemble.servers[2].spawn();
    answers_isro(&ensemble.servers[0], "rw").await;
    assert_eq!(agent.connected().await, session);
    sees(&agent, "payments", fresh(&["new"])).await;
    sees(&agent, "cart", fresh(&["c1"])).await;
}

/// It answers the request for a session with an error, in a form that no client expects there.
#[tokio::test]
async fn a_read_only_server_that_gives_no_session_is_one_more_that_is_down() {
    let config = Vec::from_iter((1..=3).map(|id| format!("server.{id}=127.0.0.1:{}:{}", free_port(), free_port())));
    let properties = vec!["readonlymode.enabled=true".into()];
    let mut alone = Zookeeper::member(1, ZookeeperOptions { version: Some(String::new()), config, properties });
    alone.spawn();
    answers_isro(&alone, "ro").await;
    let link = Proxy::opaque(alone.address).await;
    let mut agent = Agent::new(&link, "");
    agent.launch().await;
    eventually("the server has answered", async || link.reply_bytes() > 0).await;
    cannot_connect(&agent, "it has no quorum").await;
    holds_for(secs(1), "lookups fail", async || agent.http.get("/v1/services/orders").await.status == 503).await;
}
