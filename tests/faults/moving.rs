//! New servers and credentials on a reload.

use zookeeper_client::Permission;

use crate::support::scene::*;
use crate::support::*;

#[tokio::test]
async fn new_servers_apply_by_takeover_and_mistyped_ones_cost_nothing() {
    let Scene { agent, link, nodes, target, zk } = Scene::start(secs(120)).await;
    let observer = Agent::start(&zk, "").await;
    for agent in [&agent, &observer] {
        agent.lists("orders", &["orders-1"]).await;
    }
    let session = agent.connected().await;
    let index = agent.lookup("orders").await["index"].take();
    let config = |servers: String| json!({"zookeeper": {"servers": servers}, "services": [target.service("orders")]});

    never_misses(&observer, "orders", &nodes, async {
        agent.reload(config(free_address().to_string())).await;
        cannot_connect(&agent, "Connection refused").await;
        assert_eq!(agent.connected().await, session);

        agent.reload(config(zk.to_string())).await;
        eventually_eq(1, async || link.requests(&[Opcode::CloseSession])).await;
        assert_ne!(agent.connected().await, session);
        has_node(&agent, &nodes, "orders").await.unwrap();
        assert_eq!(agent.lookup("orders").await["index"], index, "the list was kept throughout");
    })
    .await;
    watches_work(&agent, &nodes, "orders").await;
    assert_eq!(agent.status().await["zookeeper"]["error"], Value::Null);
    assert_eq!(agent.metric("zoocar_registration_repairs_total", &[]).await, 0.0);
}

#[tokio::test]
async fn a_move_to_another_ensemble_holds_the_lists_but_one_to_another_chroot_drops_them() {
    let Scene { agent, nodes: old, target, link: _link, zk: _zk } = Scene::start(secs(120)).await;
    old.register("cart", "a", "192.0.2.1", 80).await;
    agent.lists("cart", &["a"]).await;
    let zk = Zookeeper::start().await;
    let config = |servers: String| json!({"zookeeper": {"servers": servers}, "cache": {"hold": "10m"}, "services": [target.service("orders")]});

    agent.reload(config(zk.to_string())).await;
    let new = zk.client().await;
    holds_node(&agent, &new, "orders").await;
    gone(&old, ORDERS).await;
    sees(&agent, "cart", stale(&["a"])).await;

    agent.reload(config(format!("{zk}/staging"))).await;
    gone(&new, ORDERS).await;
    assert_eq!(new.owner(&format!("/staging{ORDERS}")).await, Some(agent.connected().await));
    sees(&agent, "cart", fresh(&[])).await;
}

#[tokio::test]
async fn a_rotated_password_file_applies_by_takeover_and_a_wrong_password_deregisters_nothing_healthy() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = client_as(&zk, "agent:first-secret").await;
    let first = digest("agent:first-secret", Permission::ALL).await;
    let second = digest("agent:second-secret", Permission::ALL).await;
    create_with(&nodes, "/services", "", &[first, second.clone(), anyone(Permission::READ)]).await;
    let mut agent = Agent::new(&zk, "");
    let file = agent.path("etc/password");
    let rotate = |password: &str| std::fs::write(&file, format!("{password}\n")).unwrap();
    rotate("first-secret");
    let zookeeper = json!({"session_timeout": "2m", "auth": {"username": "agent", "password_file": file}});
    agent.configure(json!({"zookeeper": zookeeper, "services": [target.service("orders")]}));
    agent.launch().await;
    let observer = Agent::start(&zk, "").await;
    observer.lists("orders", &["orders-1"]).await;

    never_misses(&observer, "orders", &nodes, async {
        rotate("mistyped-secret");
        assert_contains(registration(&agent, "orders-1", "refused").await, "NoAuth");
        holds_for(secs(1), "the old node stays", async || nodes.node(ORDERS).await.is_some()).await;
        rotate("second-secret");
        holds_node(&agent, &nodes, "orders").await;
    })
    .await;
    assert!(client_as(&zk, "agent:second-secret").await.get_acl(ORDERS).await.unwrap().0.contains(&second));

    // A node that the new session cannot remove must not outlast its service.
    rotate("mistyped-secret");
    registration(&agent, "orders-1", "refused").await;
    target.set(Behaviour::Status(503));
    gone(&nodes, ORDERS).await;
    keeps_secret(&agent, "-secret").await;
}
