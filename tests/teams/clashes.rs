//! Two sources that want one id.

use std::fs;

use crate::host::Host;
use crate::support::scene::{ORDERS, holds_node};
use crate::support::*;

#[tokio::test]
async fn the_holder_stays_and_the_newcomer_takes_the_id_once_it_is_free() {
    let mut host = Host::start("").await;
    host.write("m.yaml", host.service("orders"));
    holds_node(&host.agent, &host.nodes, "orders").await;
    let before = host.nodes.node(ORDERS).await.unwrap().data;

    let port = host.target.port();
    let services = json!([host.target.service("cart"), {"name": "usurper", "id": "orders-1", "port": port}]);
    host.write("a.yaml", format!("services:\n- {}\n- {}\n", services[0], services[1]));
    let error = host.refuses("a.yaml", "a.yaml:3: usurper").await;
    assert_contains(error, &format!("is held by {}", host.file("m.yaml").display()));
    host.restart().await;
    host.refuses("a.yaml", "is held by").await;
    for name in ["orders", "cart"] {
        eventually(format!("the check of {name} passes"), async || host.passes_check(name).await).await;
    }
    assert_eq!(host.nodes.node(ORDERS).await.unwrap().data, before);

    fs::remove_file(host.file("m.yaml")).unwrap();
    host.agent.lists("usurper", &["orders-1"]).await;
    host.agent.lists("orders", &[]).await;
    host.agent.recovers_from("source").await;
}

#[tokio::test]
async fn a_run_time_registration_and_a_file_cannot_displace_each_other() {
    let mut host = Host::start("").await;
    let body = json!({"name": "batch", "port": host.target.port()});
    host.agent.control.put("/v1/local/orders-1", body.clone()).await.expect(200);
    host.write("orders.yaml", host.service("orders"));
    host.refuses("orders.yaml", "is held by the HTTP API").await;
    host.restart().await;
    assert_eq!(host.agent.local("orders-1").await["name"], "batch");

    host.agent.control.delete("/v1/local/orders-1").await;
    holds_node(&host.agent, &host.nodes, "orders").await;
    assert_contains(host.agent.control.put("/v1/local/orders-1", body).await.error(409), "orders.yaml");
}

#[tokio::test]
async fn a_service_moves_from_the_config_to_a_file_without_a_gap() {
    let host = Host::start("").await;
    let service = host.target.service("orders");
    host.agent.reload(json!({"services": [service]})).await;
    holds_node(&host.agent, &host.nodes, "orders").await;
    let before = host.nodes.node(ORDERS).await.unwrap().stat;
    host.write("orders.json", service.to_string());
    host.refuses("orders.json", "is held by agent.yaml").await;
    host.agent.reload("").await;
    assert_eq!(host.agent.local("orders-1").await["origin"], json!(host.file("orders.json")));
    assert_eq!(host.nodes.node(ORDERS).await.unwrap().stat, before);
}
