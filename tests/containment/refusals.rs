//! Reads that ZooKeeper refuses or throttles, and a process that is too late to make them.

use zookeeper_client::{Acls, Permission};

use crate::support::scene::*;
use crate::support::*;

async fn set_readable(nodes: &Nodes, path: &str, is_readable: bool) {
    let closed = [anyone(Permission::CREATE | Permission::DELETE | Permission::WRITE | Permission::ADMIN)];
    let open = Acls::anyone_all();
    nodes.set_acl(path, if is_readable { &open } else { &closed }, None).await.unwrap();
}

async fn check(agent: &Agent, name: &str) -> Option<i32> {
    agent.cli(&["status", name, "--check"]).await.code
}

#[tokio::test]
async fn a_refused_service_is_left_out_and_fails_only_its_own_check() {
    let Scene { agent, nodes, link: _link, target: _target, zk: _zk } = Scene::start(secs(60)).await;
    nodes.register("payments", "payments-1", "192.0.2.1", 80).await;
    set_readable(&nodes, "/services/payments", false).await;
    eventually("the names are known", async || agent.status().await["cache"]["names"] == 2).await;
    for path in ["/v1/prometheus/targets", "/eureka/apps"] {
        let text = agent.http.get(path).await.expect(200).text;
        assert!(text.contains("orders-1") && !text.contains("payments-1"), "{text}");
    }
    assert_eq!(agent.shows_fault("read").await["services"], json!(["payments"]));
    assert_eq!([check(&agent, "orders").await, check(&agent, "payments").await], [Some(0), Some(4)]);

    set_readable(&nodes, "/services/payments", true).await;
    agent.lists("payments", &["payments-1"]).await;
    agent.recovers_from("read").await;
    assert_eq!(agent.log().matches("cannot load a service").count(), 1);
    agent.cli(&["status", "--check"]).await.success();
}

#[tokio::test]
async fn an_unreadable_nested_or_dubbo_directory_gives_503_and_then_its_instances() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("com/acme/orders", "a", "192.0.2.1", 80).await;
    nodes.register("com/other", "b", "192.0.2.2", 80).await;
    let class = "org.apache.dubbo.registry.zookeeper.ZookeeperInstance";
    let payload = json!({"@class": class, "metadata": {"dubbo.metadata.revision": "1"}});
    nodes.register_with("shop", "192.0.2.1:8080", json!({"payload": payload})).await;
    nodes.put("/dubbo/mapping/demo.Hello", "shop").await;
    let cases =
        [("/services/com/acme", "com%2Facme%2Forders", "a"), ("/services/shop", "demo.Hello", "192.0.2.1:8080")];
    for (directory, ..) in cases {
        set_readable(&nodes, directory, false).await;
    }
    let agent = Agent::start(&zk, json!({"registries": [{"layout": "curator"}, {"layout": "dubbo"}]})).await;

    for (directory, name, _) in cases {
        assert_contains(agent.http.get(&format!("/v1/services/{name}")).await.error(503), directory);
    }
    assert_eq!(view(&agent, "com%2Fother").await, fresh(&["b"]));
    agent.cli(&["status", "com/other", "--check"]).await.success();
    for (directory, name, id) in cases {
        set_readable(&nodes, directory, true).await;
        sees(&agent, name, fresh(&[id])).await;
    }
    agent.recovers_from("read").await;
}

#[tokio::test]
async fn a_list_is_stale_while_its_reads_are_throttled() {
    let Scene { agent, link, nodes, target: _target, zk: _zk } = Scene::start(secs(60)).await;
    nodes.register("cart", "a", "192.0.2.1", 80).await;
    sees(&agent, "cart", fresh(&["a"])).await;
    link.throttle_reads_of("cart", usize::MAX);
    nodes.register("cart", "b", "192.0.2.2", 80).await;
    sees(&agent, "cart", stale(&["a"])).await;
    assert_contains(&agent.shows_fault("read").await["error"], "throttles");
    watches_work(&agent, &nodes, "orders").await;
    link.throttle_reads(0);
    sees(&agent, "cart", fresh(&["a", "b"])).await;
    agent.recovers_from("read").await;
}

#[tokio::test]
async fn after_a_pause_no_old_list_passes_for_fresh() {
    let Scene { agent, link, nodes, target: _target, zk: _zk } = Scene::start(secs(60)).await;
    nodes.register("cart", "a", "192.0.2.1", 80).await;
    sees(&agent, "cart", fresh(&["a"])).await;
    agent.signal(Signal::SIGSTOP);
    link.latency(ms(200));
    nodes.remove("/services/cart/a").await;
    holds_for(secs(3), "the instance stays away", async || nodes.children("/services/cart").await.is_empty()).await;

    let (first, ()) = tokio::join!(view(&agent, "cart"), async { agent.signal(Signal::SIGCONT) });
    assert_ne!(first, fresh(&["a"]));
    eventually("the list is confirmed again", async || {
        let seen = view(&agent, "cart").await;
        assert_ne!(seen, fresh(&["a"]));
        seen == fresh(&[])
    })
    .await;
}
