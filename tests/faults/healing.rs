//! ZooKeeper returns to exactly the desired nodes, whatever happened to them.

use zookeeper_client::{Acls, CreateMode, Permission};

use crate::support::scene::*;
use crate::support::*;

#[tokio::test]
async fn an_expired_session_is_replaced_whether_the_link_was_closed_or_silent() {
    let Scene { agent, link, nodes, target: _target, zk: _zk } = Scene::start(SHORT_SESSION).await;
    agent.lists("orders", &["orders-1"]).await;
    for break_link in [Proxy::cut, Proxy::blackhole] {
        let before = agent.connected().await;
        break_link(&link);
        gone(&nodes, ORDERS).await;
        registration(&agent, "orders-1", "pending").await;
        link.heal();
        holds_node(&agent, &nodes, "orders").await;
        assert_ne!(agent.connected().await, before);
        watches_work(&agent, &nodes, "orders").await;
    }
    holds_for(2 * SHORT_SESSION, "the node stays", async || has_node(&agent, &nodes, "orders").await).await;
    assert!(!agent.log().contains("panicked"));
}

/// The servers come back with every old session, so a node can exist and still be about to vanish.
#[tokio::test]
async fn after_the_whole_ensemble_was_down_only_live_sessions_hold_nodes() {
    let mut ensemble = Ensemble::start().await;
    let target = Target::start().await;
    let timeout = secs(5);
    let config = |name| json!({"zookeeper": {"session_timeout": span(timeout)}, "services": [target.service(name)]});
    let steady = Agent::start(&ensemble, config("orders")).await;
    let mut crashing = Agent::start(&ensemble, config("cart")).await;
    steady.lists("orders", &["orders-1"]).await;
    steady.lists("cart", &["cart-1"]).await;

    ensemble.stop();
    crashing.restart(Signal::SIGKILL).await;
    holds_for(timeout + secs(1), "lookups go on", async || steady.ids("cart").await == ["cart-1"]).await;
    ensemble.restart().await;

    let nodes = ensemble.client().await;
    holds_node(&steady, &nodes, "orders").await;
    holds_node(&crashing, &nodes, "cart").await;
    assert!(!crashing.log().contains("conflict") && !crashing.log().contains("repaired"));
    holds_for(2 * timeout, "both nodes stay", async || {
        has_node(&steady, &nodes, "orders").await.and(has_node(&crashing, &nodes, "cart").await)
    })
    .await;
}

#[tokio::test]
async fn what_changed_while_the_link_was_cut_shows_after_it() {
    let Scene { agent, link, nodes, target: a, zk: _zk } = Scene::start(secs(60)).await;
    let b = Target::with(Behaviour::Status(503)).await;
    let c = Target::start().await;
    let config = |weight: u32| {
        let mut weighted = c.service("c");
        weighted["weight"] = weight.into();
        json!({"zookeeper": {"session_timeout": "1m"}, "services": [a.service("orders"), b.service("b"), weighted]})
    };
    agent.reload(config(10)).await;
    holds_node(&agent, &nodes, "c").await;
    let session = agent.connected().await;

    link.cut();
    a.set(Behaviour::Status(503));
    b.set(Behaviour::Status(200));
    agent.reload(config(70)).await;
    agent.judges("orders-1", "down").await;
    agent.judges("b-1", "up").await;
    link.heal();

    gone(&nodes, ORDERS).await;
    holds_node(&agent, &nodes, "b").await;
    eventually_eq(70, async || agent.lookup("c").await["instances"][0]["weight"].take()).await;
    assert_eq!(agent.connected().await, session);
}

#[tokio::test]
async fn a_write_that_arrives_late_is_undone() {
    let Scene { agent, link, nodes, target, zk: _zk } = Scene::start(secs(60)).await;
    target.set(Behaviour::Status(503));
    gone(&nodes, ORDERS).await;
    registration(&agent, "orders-1", "absent").await;

    link.blackhole();
    for (status, health) in [(200, "up"), (503, "down")] {
        target.set(Behaviour::Status(status));
        agent.judges("orders-1", health).await;
    }
    link.heal();
    registration(&agent, "orders-1", "absent").await;
    holds_for(secs(1), "there is no node", async || nodes.node(ORDERS).await.is_none()).await;
}

#[tokio::test]
async fn a_lost_reply_to_a_create_leaves_one_node() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    // The second layout's nodes are sequential, so a blind retry would succeed.
    for layout in ["curator", "serverset"] {
        let link = Proxy::start(zk.address).await;
        let directory = format!("/{layout}/orders");
        nodes.put(&directory, "").await;
        link.drop_next_create_reply();
        let registries = json!([{"layout": layout, "root": format!("/{layout}")}]);
        let agent =
            Agent::start(&link, unpublished(json!({"registries": registries, "services": [target.service("orders")]})))
                .await;
        registration(&agent, "orders-1", "registered").await;
        assert_eq!((link.dropped_replies(), link.requests(Opcode::CREATES)), (1, 1));
        assert_eq!(nodes.children(&directory).await.len(), 1);
    }
}

#[tokio::test]
async fn a_node_that_is_deleted_or_altered_is_repaired_logged_and_counted() {
    let Scene { agent, nodes, link: _link, target: _target, zk: _zk } = Scene::start(secs(60)).await;
    let right = nodes.node(ORDERS).await.unwrap().data;
    for (damage, repairs) in ["node", "parent", "data", "persistent"].into_iter().zip(1..) {
        let mut writer = nodes.new_multi_writer();
        match damage {
            "data" => writer.add_set_data(ORDERS, b"{}", None).unwrap(),
            _ => writer.add_delete(ORDERS, None).unwrap(),
        }
        match damage {
            "parent" => writer.add_delete("/services/orders", None).unwrap(),
            "persistent" => {
                writer.add_create(ORDERS, &right, &CreateMode::Persistent.with_acls(Acls::anyone_all())).unwrap()
            }
            _ => {}
        }
        writer.commit().await.unwrap();
        eventually_eq(f64::from(repairs), async || agent.metric("zoocar_registration_repairs_total", &[]).await).await;
        holds_node(&agent, &nodes, "orders").await;
        assert_eq!(nodes.node(ORDERS).await.unwrap().data, right, "{damage}");
    }
    assert_eq!(agent.log().lines().filter(|line| line.contains("repaired") && line.contains(ORDERS)).count(), 4);
}

/// An empty server turns away a client that has seen a later zxid, until that client gives up by itself.
#[tokio::test]
async fn a_wiped_server_gets_the_nodes_and_watches_back_long_before_the_session_would_end() {
    let Scene { agent, mut zk, link: _link, target: _target, .. } = Scene::start(secs(120)).await;
    agent.lists("orders", &["orders-1"]).await;
    zk.wipe();
    zk.restart().await;
    let nodes = zk.client().await;
    holds_node(&agent, &nodes, "orders").await;
    watches_work(&agent, &nodes, "orders").await;
    nodes.register("cart", "cart-1", "192.0.2.1", 80).await;
    agent.lists("cart", &["cart-1"]).await;
}

#[tokio::test]
async fn our_own_nodes_return_before_the_cache_refills() {
    let names = Vec::from_iter((0..500).map(|n| format!("s{n}")));
    let scene = Scene::with(SHORT_SESSION, json!({"watch": names})).await;
    let Scene { agent, link, nodes, .. } = &scene;
    futures_util::future::join_all(names.iter().map(|name| nodes.register(name, "a", "192.0.2.1", 80))).await;
    let is_full = async || {
        let cache = agent.status().await["cache"].take();
        if cache["services"] == 500 && cache["stale"] == 0 { Ok(()) } else { Err(cache) }
    };
    eventually("the cache is full", is_full).await;

    let churn = async {
        for (name, port) in names.iter().cycle().zip((1..1000).cycle()) {
            nodes.register(name, "a", "192.0.2.1", port).await;
            tokio::time::sleep(ms(5)).await;
        }
    };
    let expiry = async {
        scene.expire().await;
        link.reset_counts();
        link.heal();
        holds_node(agent, nodes, "orders").await;
        eventually("the cache is full again", is_full).await;
    };
    tokio::select! {
        () = churn => {}
        () = expiry => {}
    }
    // Only the trial of a watch, and the watches on the index and on our own node, may come earlier.
    let creates = link.positions(&[Opcode::Multi]);
    let watches = link.positions(&[Opcode::AddWatch]);
    assert!(watches.len() > 500 && creates[0] < watches[3], "{creates:?} and {:?}", &watches[..4]);
}

#[tokio::test]
async fn a_refused_write_is_named_blocks_no_other_and_is_tried_again() {
    let Scene { agent, nodes, target, link: _link, zk: _zk } = Scene::start(secs(20)).await;
    let closed = [anyone(Permission::READ | Permission::ADMIN)];
    create_with(&nodes, "/services/billing", "", &closed).await;
    agent.reload(json!({"services": (["billing", "cart", "orders"].map(|name| target.service(name)))})).await;

    assert_contains(registration(&agent, "billing-1", "refused").await, "/services/billing/billing-1: not authorized");
    agent.logs(&["refused", "/services/billing/billing-1", "NoAuth"]).await;
    holds_node(&agent, &nodes, "cart").await;

    // So does a refused removal.
    nodes.set_acl("/services/cart", &closed, None).await.unwrap();
    agent.reload(json!({"services": [target.service("billing")]})).await;
    agent.logs(&["refused", "cannot delete /services/cart/cart-1"]).await;
    gone(&nodes, ORDERS).await;

    for directory in ["/services/billing", "/services/cart"] {
        nodes.set_acl(directory, &[anyone(Permission::ALL)], None).await.unwrap();
    }
    holds_node(&agent, &nodes, "billing").await;
    gone(&nodes, "/services/cart/cart-1").await;
}
