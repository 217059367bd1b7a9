//! A mistake in the settings costs neither registrations nor the cache.

use std::fs;

use crate::support::scene::*;
use crate::support::*;
use crate::tampering::{Tracer, hang};

#[tokio::test]
async fn the_servers_that_worked_are_dialled_after_a_mistyped_reload() {
    let Scene { agent, link, nodes, target, zk: _zk } = Scene::start(SHORT_SESSION).await;
    let services = json!([target.service("orders")]);
    agent.reload(json!({"zookeeper": {"servers": free_address().to_string()}, "services": services})).await;
    assert_contains(&agent.shows_fault("zookeeper").await["error"], "Connection refused");

    link.cut();
    gone(&nodes, ORDERS).await;
    link.heal();
    holds_node(&agent, &nodes, "orders").await;
    watches_work(&agent, &nodes, "orders").await;
    agent.shows_fault("zookeeper").await;

    agent.reload(json!({"zookeeper": {"session_timeout": span(SHORT_SESSION)}, "services": services})).await;
    agent.recovers_from("zookeeper").await;
}

#[tokio::test]
async fn each_registry_keeps_its_cache_when_the_others_change_during_an_outage() {
    let registries = |layouts: &[&str]| json!({"registries": Vec::from_iter(layouts.iter().map(|layout| json!({"layout": layout})))});
    let mut zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("cart", "a", "192.0.2.1", 80).await;
    nodes.put("/service/cart/192.0.2.1:80", "").await;
    nodes.put("/service/cart/192.0.2.2:80", "").await;
    let mut agent = Agent::start(&zk, registries(&["curator", "plain"])).await;
    sees(&agent, "cart", fresh(&["192.0.2.2:80", "a"])).await;
    zk.stop();

    for (layouts, ids) in [
        (&["nerve", "curator", "plain"][..], &["192.0.2.2:80", "a"][..]),
        (&["plain"], &["192.0.2.1:80", "192.0.2.2:80"]),
        (&["serverset", "curator"], &["a"]),
    ] {
        agent.reload(registries(layouts)).await;
        sees(&agent, "cart", stale(ids)).await;
        agent.restart(Signal::SIGUSR2).await;
        assert_eq!(view(&agent, "cart").await, stale(ids));
        assert_eq!(view(&agent, "unheard-of").await, stale(&[]));
    }
}

#[tokio::test]
async fn a_list_whose_file_could_not_be_written_tells_its_true_age() {
    let Scene { mut agent, link, nodes, target: _target, zk: _zk } = Scene::start(secs(60)).await;
    nodes.register("cart", "cart-1", "192.0.2.1", 80).await;
    agent.lists("cart", &["cart-1"]).await;
    agent.lists("orders", &["orders-1"]).await;
    let file = eventually("the list is on disk", async || {
        let mut files = fs::read_dir(agent.state_dir().join("cache")).ok()?.flatten().map(|entry| entry.path());
        files.find(|file| {
            let is_whole = file.extension().is_some_and(|ending| ending == "json");
            is_whole && fs::read_to_string(file).is_ok_and(|content| content.contains("cart-1"))
        })
    })
    .await;

    agent.kill();
    hang(&mut agent, "/^rename", &[file.with_extension("draft")]);
    agent.launch().await;
    let tracer = Tracer::of(&agent).await;
    nodes.register("cart", "cart-2", "192.0.2.2", 80).await;
    agent.lists("cart", &["cart-1", "cart-2"]).await;
    agent.shows_fault("state_directory").await;
    holds_for(secs(5), "changes go on", async || {
        watches_work(&agent, &nodes, "orders").await;
        true
    })
    .await;
    agent.signal(Signal::SIGKILL);
    drop(tracer);
    agent.kill();
    link.cut();

    agent.wrapper.clear();
    agent.launch().await;
    assert_eq!(view(&agent, "cart").await, stale(&["cart-1"]));
    let age = async |service| agent.lookup(service).await["age_seconds"].as_u64().unwrap();
    let of_cart = age("cart").await;
    let of_orders = age("orders").await;
    assert!(of_cart >= 5 && of_orders < of_cart, "{of_cart} and {of_orders}");
}
