//! `zoocar status` names the cause of each way in which an instance can be missing.

use zookeeper_client::{Acls, CreateMode};

use crate::exits;
use crate::support::*;

/// Waits until the status, with its runs of spaces closed up, has all the parts.
async fn explains(agent: &Agent, arguments: &[&str], parts: &[&str]) -> String {
    eventually(format!("a status with {parts:?}"), async || {
        let text = agent.cli(&[&["status"], arguments].concat()).await.success();
        let text = Vec::from_iter(text.split(' ').filter(|word| !word.is_empty())).join(" ");
        if parts.iter().all(|part| text.contains(part)) { Ok(text) } else { Err(text) }
    })
    .await
}

#[tokio::test]
async fn a_local_service_is_explained_in_each_state() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    let target = Target::start().await;
    let config = json!({"services": [target.service("orders")]});
    let agent = Agent::start(link.address, &config).await;
    let session = format!("session {}", agent.connected().await);
    let address = format!("Address 127.0.0.1 ({})", agent.status().await["advertise"]["reason"].as_str().unwrap());
    explains(&agent, &[], &["orders-1: registered", "znode /services/orders/orders-1", &session, &address]).await;
    agent.lists("orders", &["orders-1"]).await;
    agent.cli(&["status", "--check", "orders-1"]).await.success();

    target.set(Behaviour::Body(503, "the database is down".into()));
    explains(&agent, &[], &["orders-1: NOT REGISTERED", "why its http check fails", "the database is down"]).await;
    assert_contains(exits(4, agent.cli(&["status", "--check"]).await), "the database is down");
    assert_contains(exits(4, agent.cli(&["lookup", "orders"]).await), "`zoocar status orders`");
    target.set(Behaviour::Status(200));

    agent.cli(&["drain", "orders", "--reason", "new kernel", "--for", "1h"]).await.success();
    explains(&agent, &["orders"], &["why drained until 2", ": new kernel", "Lookups of orders give 0 instances"]).await;
    agent.cli(&["resume", "orders", "--wait", "30s"]).await.success();

    agent.write_config("servces: []\n");
    explains(&agent, &[], &["not in force", "did you mean `services`?"]).await;
    exits(4, agent.cli(&["status", "--check"]).await);
    agent.reload(&config).await;

    link.cut();
    explains(&agent, &[], &["ZooKeeper disconnected", "orders-1: NOT CONFIRMED", "stale, last confirmed"]).await;
    assert_contains(exits(4, agent.cli(&["status", "--check"]).await), "ZooKeeper is not connected");
    link.heal();
    explains(&agent, &[], &["orders-1: registered"]).await;

    let mut disabled = config.clone();
    disabled["services"][0]["enabled"] = false.into();
    disabled["templates"] = json!([{"source": "source", "destination": "out", "check": ["false"]}]);
    std::fs::write(agent.path("etc/source"), "text").unwrap();
    agent.reload(disabled).await;
    explains(&agent, &[], &["why it is disabled", "etc/out: failed"]).await;
    agent.cli(&["drain", "--all", "--until-restart"]).await.success();
    explains(&agent, &[], &["NOT REGISTERED", "why withdrawn until the agent next starts"]).await;
}

#[tokio::test]
async fn refusals_conflicts_and_other_hosts_nodes_are_explained() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    nodes.register("remote", "good", "192.0.2.1", 80).await;
    nodes.register_with("remote", "off", json!({"enabled": false})).await;
    nodes.put("/services/remote/garbled", "not JSON").await;
    nodes.create("/services/locked", b"", &CreateMode::Persistent.with_acls(Acls::anyone_read())).await.unwrap();
    let first = Agent::start(&zk, json!({"services": [target.service("twin")]})).await;
    first.lists("twin", &["twin-1"]).await;
    let silent = json!({"name": "batch", "id": "batch-1", "port": 1, "checks": [{"ttl": "1h"}]});
    let agent =
        Agent::start(&zk, json!({"services": [target.service("twin"), target.service("locked"), silent]})).await;

    explains(&agent, &["twin"], &["NOT REGISTERED", "belongs to another live session", &first.connected().await]).await;
    explains(&agent, &["batch-1"], &["why no heartbeat has come yet"]).await;
    let refusal = eventually("a refusal", async || {
        agent.local("locked-1").await["registration"]["error"].as_str().map(String::from)
    });
    let text = explains(&agent, &["locked"], &[&format!("why {}", refusal.await)]).await;
    assert!(!text.contains("twin"), "{text}");
    let parts = ["give 1 instance", "left out off at 192.0.2.1:8080: disabled", "skipped /services/remote/garbled: "];
    explains(&agent, &["remote"], &parts).await;

    assert_eq!(pluck(&agent.cli(&["status", "twin", "--json"]).await.json()["services"], "id"), ["twin-1"]);
    assert_contains(exits(4, agent.cli(&["status", "bach-1"]).await), "did you mean `batch-1`?");
    assert_contains(exits(4, agent.cli(&["drain", "bach-1"]).await), "batch-1");
    let url = agent.http.url("");
    assert_contains(exits(4, agent.cli(&["drain", "lockd", "--url", &url]).await), "did you mean `locked`?");
    assert_contains(exits(1, agent.cli(&["reload", "--url", &url]).await), "leave out --url");
}
