//! Limits and surprises of ZooKeeper itself.

use zookeeper_client::Permission;

use crate::support::scene::*;
use crate::support::*;

async fn configured(line: &str) -> Zookeeper {
    Zookeeper::start_with(ZookeeperOptions { config: vec![line.into()], ..Default::default() }).await
}

/// A request over a megabyte makes the server drop the connection.
#[tokio::test]
async fn megabytes_of_long_paths_are_read_without_losing_the_connection() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let ids = Vec::from_iter((0..600).map(|n| format!("{n:02500}")));
    futures_util::future::join_all(ids.iter().map(|id| nodes.register("orders", id, "192.0.2.1", 80))).await;
    let agent = Agent::start(&zk, "watch: [orders]").await;
    eventually_eq(600, async || agent.status().await["cache"]["instances"].take()).await;
    assert!(!agent.log().contains("lost the connection"));
}

/// Before ZooKeeper 3.9, a second kind of watch on a path ends the first.
#[tokio::test]
async fn watches_on_nested_paths_leave_each_other_alone() {
    let registries = json!([{"root": "/services"}, {"name": "inner", "root": "/services/inner"}]);
    let Scene { agent, nodes, target, link: _link, zk: _zk } =
        Scene::with(secs(60), json!({"registries": registries})).await;
    agent.lists("orders", &["orders-1"]).await;
    agent.lookup("inner").await;
    for name in ["cart", "billing"] {
        nodes.register(&format!("inner/{name}"), "a", "192.0.2.1", 80).await;
        agent.lists(name, &["a"]).await;
    }

    // This removes the watch on our own node, below the service's.
    target.set(Behaviour::Status(503));
    agent.lists("orders", &[]).await;
    watches_work(&agent, &nodes, "orders").await;
}

#[tokio::test]
async fn a_session_timeout_that_the_server_shortens_is_logged_and_met() {
    let zk = configured("maxSessionTimeout=3000").await;
    let target = Target::start().await;
    let config = json!({"zookeeper": {"session_timeout": "2m"}, "services": [target.service("orders")]});
    let agent = Agent::start(&zk, config).await;
    let nodes = zk.client().await;
    agent.logs(&["connected", "session_timeout=3s"]).await;
    holds_node(&agent, &nodes, "orders").await;
    let node = nodes.node(ORDERS).await;
    holds_for(secs(5), "the node stays", async || nodes.node(ORDERS).await == node).await;
}

#[tokio::test]
async fn a_server_with_too_many_clients_is_suspected_of_it() {
    let zk = configured("maxClientCnxns=1").await;
    let other = zk.client().await;
    let mut agent = Agent::new(&zk, "");
    agent.launch().await;
    cannot_connect(&agent, "too many clients").await;
    drop(other);
    agent.connected().await;
}

/// A watch on an unreadable path succeeds and stays silent, and a change of ACL sends no event.
#[tokio::test]
async fn what_cannot_be_read_is_named_and_shows_once_it_can() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let hidden = [anyone(Permission::ADMIN)];
    let paths = ["/services", "/services/orders", "/services/orders/b"];
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    nodes.register("orders", "b", "192.0.2.2", 80).await;
    for path in paths {
        nodes.set_acl(path, &hidden, None).await.unwrap();
    }
    let agent = Agent::start(&zk, "watch: [orders]").await;
    for path in paths {
        let refusal = format!("{path}: not authorized");
        agent.logs(&[&refusal]).await;
        eventually("the status names it", async || agent.status().await["cache"].to_string().contains(&refusal)).await;
        match path {
            "/services/orders/b" => agent.lists("orders", &["a"]).await,
            _ => assert_contains(agent.http.get("/v1/services/orders").await.error(503), &refusal),
        }
        nodes.set_acl(path, &[anyone(Permission::ALL)], None).await.unwrap();
    }
    sees(&agent, "orders", fresh(&["a", "b"])).await;
    assert!(!agent.status().await["cache"].to_string().contains("not authorized"));
}
