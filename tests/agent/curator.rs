//! Stock Curator reads what the agent writes, and the reverse.

use crate::support::*;

#[tokio::test]
async fn curator_reads_the_agents_instances_whatever_its_payload_class() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let service = json!({"name": "orders", "id": "orders-1", "port": target.port(), "tags": ["v2"], "weight": 7});
    // The Curator of the older servers rejects the key that holds the extras.
    let registry = json!({"layout": "curator", "extras": !runs_old_zookeeper()});
    let agent = Agent::start(&zk, json!({"registries": [registry], "services": [service]})).await;
    let mut curator = Peer::curator(&zk).await;
    agent.lists("orders", &["orders-1"]).await;

    assert_eq!(curator.call(json!({"op": "names"})).await["names"], json!(["orders"]));
    for op in ["query", "cache", "provider"] {
        for class in ["void", "object", "map", "string"] {
            let reply = curator.call(json!({"op": op, "name": "orders", "class": class})).await;
            assert_eq!(pluck(&reply["instances"], "id"), ["orders-1"], "{op} with {class}");
            let instance = &reply["instances"][0];
            assert_eq!(instance["uri"], target.url(""));
            assert_eq!((&instance["serviceType"], &instance["enabled"]), (&json!("DYNAMIC"), &json!(true)));
        }
    }
}

#[tokio::test]
async fn the_agent_follows_curators_instances() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "watch: [billing]").await;
    let mut curator = Peer::curator(&zk).await;
    let register = |id: &str, mut fields: Value| {
        (fields["op"], fields["name"], fields["id"]) = (json!("register"), json!("billing"), json!(id));
        fields
    };
    let instance = async |id: &str| agent.http.json(&format!("/v1/services/billing/instances/{id}")).await;

    curator.call(register("plain", json!({"address": "192.0.2.1", "port": 80, "sslPort": 443}))).await;
    curator.call(register("typed", json!({"address": "192.0.2.2", "port": 80, "payload": {"k": "v"}}))).await;
    curator.call(register("static", json!({"address": "192.0.2.3", "port": 80, "serviceType": "STATIC"}))).await;
    curator.call(register("disabled", json!({"address": "192.0.2.4", "port": 80, "enabled": false}))).await;
    agent.lists("billing?all=true", &["disabled", "plain", "static", "typed"]).await;
    assert_eq!(agent.ids("billing").await, ["plain", "static", "typed"]);
    assert_eq!(agent.dns.addresses("billing").await, ["192.0.2.1", "192.0.2.2", "192.0.2.3"]);
    assert_eq!(instance("plain").await["tls_port"], 443);

    curator.call(register("plain", json!({"address": "192.0.2.1", "port": 81, "update": true}))).await;
    eventually_eq(81, async || instance("plain").await["port"].take()).await;

    curator.call(json!({"op": "unregister", "name": "billing", "id": "typed"})).await;
    agent.lists("billing", &["plain", "static"]).await;
}
