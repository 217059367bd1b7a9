//! What lookups say during and after an outage.

use std::time::Instant;

use crate::support::scene::*;
use crate::support::*;

#[tokio::test]
async fn the_last_list_is_served_with_its_age_and_never_evicted() {
    let Scene { agent, link, target: _target, zk: _zk, .. } =
        Scene::with(secs(60), json!({"cache": {"idle": "2s"}})).await;
    agent.lists("orders", &["orders-1"]).await;
    let list = agent.lookup("orders").await;
    assert_eq!((&list["stale"], list.get("age_seconds")), (&json!(false), None));

    let began = Instant::now();
    link.cut();
    // The status is no lookup, so the service is idle meanwhile.
    eventually("5 s of staleness", async || agent.status().await["cache"]["stale_seconds"].as_u64() >= Some(5)).await;
    assert_eq!(view(&agent, "orders").await, stale(&["orders-1"]));
    let age = agent.lookup("orders").await["age_seconds"].as_u64().unwrap();
    assert!((5..=began.elapsed().as_secs()).contains(&age), "{age}");
    assert_eq!(agent.dns.addresses("orders").await, ["127.0.0.1"]);
    assert_eq!(view(&agent, "unheard-of").await, stale(&[]));

    link.heal();
    sees(&agent, "orders", fresh(&["orders-1"])).await;
}

#[tokio::test]
async fn providers_are_served_while_they_return_to_an_empty_ensemble() {
    let (spacing, hold) = scaled((ms(100), secs(8)), (secs(1), secs(30)));
    let mut zk = Zookeeper::start().await;
    let ids = Vec::from_iter((0..=20).map(|n| format!("p{n:02}")));
    let ids = Vec::from_iter(ids.iter().map(String::as_str));
    let nodes = zk.client().await;
    for (id, port) in ids.iter().zip(1..) {
        nodes.register("orders", id, "192.0.2.1", port).await;
    }
    let agent = Agent::start(&zk, json!({"cache": {"hold": span(hold)}})).await;
    sees(&agent, "orders", fresh(&ids)).await;

    zk.wipe();
    let wiped = Instant::now();
    zk.restart().await;
    agent.connected().await;
    let nodes = zk.client().await;
    let returning = &ids[..20];
    for (id, port) in returning.iter().zip(1..) {
        holds_for(spacing, "all are served", async || view(&agent, "orders").await == stale(&ids)).await;
        nodes.register("orders", id, "192.0.2.1", port).await;
    }
    within(hold + PATIENCE, "the hold ends", async || view(&agent, "orders").await != stale(&ids)).await;
    assert!(wiped.elapsed() >= hold);
    assert_eq!(view(&agent, "orders").await, fresh(returning));
}

#[tokio::test]
async fn after_an_expiry_the_missing_are_held_but_a_later_departure_is_believed() {
    let scene = Scene::with(SHORT_SESSION, json!({"cache": {"hold": "10m"}})).await;
    let Scene { agent, link, nodes, .. } = &scene;
    for (id, port) in [("missing", 1), ("leaving", 2)] {
        nodes.register("cart", id, "192.0.2.1", port).await;
    }
    agent.lists("cart", &["leaving", "missing"]).await;

    scene.expire().await;
    nodes.remove("/services/cart/missing").await;
    link.heal();
    watches_work(agent, nodes, "cart").await;
    nodes.remove("/services/cart/leaving").await;
    sees(agent, "cart", stale(&["missing"])).await;

    // The same address and port under a new id is the same provider.
    nodes.register("cart", "renamed", "192.0.2.1", 1).await;
    sees(agent, "cart", fresh(&["renamed"])).await;
}

#[tokio::test]
async fn only_a_start_in_an_outage_holds_what_the_disk_lists() {
    let Scene { mut agent, link, nodes, target: _target, zk: _zk } =
        Scene::with(secs(60), json!({"cache": {"hold": "10m"}})).await;
    for (in_outage, expected) in [(false, fresh(&[])), (true, stale(&["a"]))] {
        nodes.register("cart", "a", "192.0.2.1", 80).await;
        agent.lists("cart", &["a"]).await;
        agent.stop(Signal::SIGUSR2).await;
        nodes.remove("/services/cart/a").await;
        if in_outage {
            link.cut();
        }
        agent.launch().await;
        if in_outage {
            cannot_connect(&agent, &link.to_string()).await;
        }
        link.heal();
        watches_work(&agent, &nodes, "cart").await;
        assert_eq!(view(&agent, "cart").await, expected);
    }
}

#[tokio::test]
async fn a_protected_service_is_held_when_most_of_it_vanishes() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, "cache: {hold: 5s, protect: ['pay*']}").await;
    for service in ["payments", "cart"] {
        nodes.register_many(service, 5).await;
        agent.lists(service, &["i0", "i1", "i2", "i3", "i4"]).await;
    }
    nodes.remove("/services/payments/i4").await;
    sees(&agent, "payments", fresh(&["i0", "i1", "i2", "i3"])).await;

    let mut writer = nodes.new_multi_writer();
    for path in ["payments", "cart"].iter().flat_map(|service| (1..4).map(move |n| format!("/services/{service}/i{n}")))
    {
        writer.add_delete(&path, None).unwrap();
    }
    writer.commit().await.unwrap();
    sees(&agent, "cart", fresh(&["i0", "i4"])).await;
    let (held, _) =
        eventually("a hold", async || Some(view(&agent, "payments").await).filter(|(_, stale)| *stale)).await;
    assert_eq!(held[..4], ["i0", "i1", "i2", "i3"]);
    sees(&agent, "payments", fresh(&["i0"])).await;
}
