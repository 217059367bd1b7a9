//! The main job: a service beside one agent is found through another.

use crate::support::*;

#[tokio::test]
async fn a_service_is_found_by_every_client_leaves_when_it_fails_and_returns() {
    let zk = Zookeeper::start().await;
    let mut target = Target::start().await;
    let _provider = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;
    let consumer = Agent::start(&zk, "").await;
    let mut curator = Peer::curator(&zk).await;

    let url = consumer.http.url("/v1/services/orders");
    let port = target.port();
    let mut seen = async || {
        let by_curl: Value = serde_json::from_str(&curl(&url).await).unwrap();
        let by_dig = consumer.dns.dig("+short orders.service.zk.internal A orders.service.zk.internal SRV").await;
        let by_curator = curator.call(json!({"op": "pick", "name": "orders"})).await["instance"].take();
        let instances = by_curl["instances"].as_array().unwrap().iter();
        json!({
            "curl": instances.map(|found| json!([found["address"], found["port"]])).collect::<Vec<_>>(),
            "dig": by_dig.lines().map(|line| line.splitn(3, ' ').last()).collect::<Vec<_>>(),
            "curator": by_curator["uri"],
        })
    };
    let present = json!({
        "curl": [["127.0.0.1", port]],
        "dig": ["127.0.0.1", format!("{port} 7f000001.addr.zk.internal.")],
        "curator": target.url(""),
    });
    let absent = json!({"curl": [], "dig": [], "curator": null});

    eventually_eq(present.clone(), &mut seen).await;
    assert_contains(curl(present["curator"].as_str().unwrap()).await, "request");

    target.set(Behaviour::Status(503));
    eventually_eq(absent.clone(), &mut seen).await;
    target.set(Behaviour::Status(200));
    eventually_eq(present.clone(), &mut seen).await;

    target.stop().await;
    eventually_eq(absent, &mut seen).await;
    target.listen().await;
    eventually_eq(present, &mut seen).await;
}

#[tokio::test]
async fn an_instance_arrives_with_all_its_details() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let service = json!({
        "name": "orders", "id": "orders-1", "port": target.port(),
        "tags": ["v2"], "metadata": {"version": "2.10"}, "weight": 7,
    });
    let provider = Agent::start(&zk, json!({"zone": "eu-1a", "services": [service]})).await;
    let consumer = Agent::start(&zk, "").await;

    consumer.lists("orders", &["orders-1"]).await;
    let reply = consumer.lookup("orders").await;
    let instance = json!({
        "id": "orders-1", "address": "127.0.0.1", "port": target.port(), "tls_port": null, "weight": 7,
        "zone": "eu-1a", "tags": ["v2"], "metadata": {"version": "2.10"}, "enabled": true,
    });
    assert_eq!(reply, json!({"name": "orders", "index": reply["index"], "stale": false, "instances": [instance]}));
    assert!(reply["index"].as_u64().unwrap() < 1 << 53);

    let owner = zk.client().await.owner("/services/orders/orders-1").await;
    assert_eq!(owner, Some(provider.connected().await));
    eventually_eq("registered", async || provider.local("orders-1").await["registration"]["state"].take()).await;
    assert_eq!(provider.local("orders-1").await["registration"]["paths"], json!(["/services/orders/orders-1"]));
}

#[tokio::test]
async fn an_ensemble_serves_on_after_losing_its_leader() {
    let mut ensemble = Ensemble::start().await;
    let target = Target::start().await;
    let agent = Agent::start(&ensemble, json!({"services": [target.service("orders")]})).await;
    agent.lists("orders", &["orders-1"]).await;

    let leader = ensemble.leader().await;
    ensemble.servers[leader].stop();
    assert_ne!(ensemble.leader().await, leader);
    ensemble.client().await.register("orders", "orders-2", "192.0.2.2", 8080).await;
    agent.lists("orders", &["orders-1", "orders-2"]).await;
}
