//! What a newcomer is told after a mistake: the cause, and what to do.

use zookeeper_client::{Acls, CreateMode};

use crate::exits;
use crate::support::*;

#[tokio::test]
async fn a_registration_that_cannot_have_its_node_fails() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let first = Agent::start(&zk, "").await;
    let second = Agent::start(&zk, "").await;
    let body = |name| json!({"name": name, "port": free_port(), "lease": "1h"});
    first.control.put("/v1/local/a", body("orders")).await.expect(200);

    let error = second.control.put("/v1/local/a", body("orders")).await.error(409);
    assert_contains(&error, &first.connected().await);
    assert_contains(&error, "choose an id that no other host uses");
    second.control.delete("/v1/local/a").await.expect(204);
    assert_eq!(nodes.owner("/services/orders/a").await, Some(first.connected().await));

    nodes.create("/services/locked", b"", &CreateMode::Persistent.with_acls(Acls::anyone_read())).await.unwrap();
    assert_contains(second.control.put("/v1/local/b", body("locked")).await.error(504), "not authorized");
}

#[tokio::test]
async fn a_reload_fails_while_its_zookeeper_settings_are_not_in_use() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "").await;
    let session = agent.connected().await;
    let typo = free_address().to_string();
    agent.configure(json!({"zookeeper": {"servers": typo}}));
    // The second reload finds the file unchanged.
    for _ in 0..2 {
        let error = exits(5, agent.cli(&["reload"]).await);
        for part in ["the earlier ones stay in use", &typo, "Connection refused", "Correct them"] {
            assert_contains(&error, part);
        }
    }

    agent.configure("");
    agent.cli(&["reload"]).await.success();
    assert_eq!(agent.connected().await, session);
    agent.configure(json!({"zookeeper": {"session_timeout": "17s"}}));
    agent.cli(&["reload"]).await.success();
    assert_ne!(agent.connected().await, session);
}

#[tokio::test]
async fn the_deepest_payload_that_the_agent_serves_can_be_shown() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    for depth in [125, 126] {
        let mut payload = json!("core");
        for _ in 0..depth {
            payload = json!({"k": payload});
        }
        nodes.register_with("deep", &format!("of-{depth}"), json!({"payload": payload})).await;
    }
    let agent = Agent::start(&zk, "").await;

    assert_contains(agent.cli(&["lookup", "deep"]).await.success(), "of-126");
    assert_contains(agent.cli(&["lookup", "deep", "--json"]).await.success(), "core");
    assert_contains(agent.cli(&["status", "deep"]).await.success(), "give 2 instances");
    assert!(!agent.cli(&["services"]).await.success().contains('?'));
}

#[tokio::test]
async fn a_pick_blames_filters_only_if_it_had_some() {
    let zk = Zookeeper::start().await;
    zk.client().await.register_with("orders", "a", json!({"enabled": false})).await;
    let agent = Agent::start(&zk, "").await;

    for (path, advice) in [
        ("odrers/pick", "nor any other; GET /v1/services lists the names"),
        ("orders/pick", "no usable instance; a lookup with `all=true`"),
        ("orders/pick?tag=v2", "matches the filters"),
    ] {
        assert_contains(agent.http.get(&format!("/v1/services/{path}")).await.error(503), advice);
    }
}

#[tokio::test]
async fn what_would_have_no_effect_is_refused_or_remarked_on() {
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;

    assert_contains(agent.http.get("/v1/services?tag=v2").await.error(400), "/v1/services/{name}");
    let body = json!({"name": "a", "port": 1});
    assert_contains(agent.control.put("/v1/local/a?lease=5s", body).await.error(400), "in the JSON body");
    assert_contains(agent.control.put("/v1/local/a", Value::Null).await.error(400), "such as {\"name\"");
    assert_contains(agent.cli(&["drain", "--all"]).await.stderr, "has no local services");
    let url = agent.http.url("/v1/services");
    assert_contains(agent.cli(&["lookup", "a", "--url", &url]).await.failure(), "leave the path out");
}
