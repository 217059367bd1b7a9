//! An ACL that an operator has set outlasts what the agent does.

use zookeeper_client::{Acl, AuthId, Permission};

use crate::support::scene::*;
use crate::support::*;

async fn sweeping_zookeeper() -> Zookeeper {
    let properties = vec!["znode.container.checkIntervalMs=10".into()];
    Zookeeper::start_with(ZookeeperOptions { properties, ..Default::default() }).await
}

fn only_loopback() -> Vec<Acl> {
    vec![Acl::new(Permission::ALL, AuthId::new("ip", "127.0.0.1"))]
}

#[tokio::test]
async fn a_root_outlasts_its_last_service_with_its_acl() {
    let zk = sweeping_zookeeper().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let registries = json!([
        {"layout": "curator", "root": "/a/curator"},
        {"layout": "spring", "root": "/b/spring"},
        {"layout": "plain", "path": "/c/plain/{name}/live"},
        {"layout": "dubbo", "mode": "application", "application_root": "/d/applications"},
    ]);
    let roots = ["/a/curator", "/b/spring", "/c/plain", "/d/applications"];
    let config = json!({"registries": registries, "services": [target.service("orders")]});
    let agent = Agent::start(format!("{zk}/chroot"), config).await;
    registration(&agent, "orders-1", "registered").await;
    let roots = roots.map(|root| format!("/chroot{root}"));
    for root in &roots {
        nodes.set_acl(root, &only_loopback(), None).await.unwrap();
    }

    agent.cli(&["drain", "orders-1"]).await.success();
    for root in &roots {
        gone(&nodes, &format!("{root}/orders")).await;
    }
    holds_for(ms(500), "the roots stay", async || nodes.node(&roots[0]).await.is_some()).await;
    agent.cli(&["resume", "orders-1"]).await.success();
    registration(&agent, "orders-1", "registered").await;
    for root in &roots {
        assert_eq!(nodes.get_acl(&format!("{root}/orders")).await.unwrap().0, only_loopback(), "{root}");
    }
}

#[tokio::test]
async fn a_protected_service_directory_outlasts_its_last_instance() {
    let zk = sweeping_zookeeper().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, json!({"services": [target.service("orders"), target.service("cart")]})).await;
    holds_node(&agent, &nodes, "orders").await;
    holds_node(&agent, &nodes, "cart").await;
    nodes.set_acl("/services/orders", &only_loopback(), None).await.unwrap();

    agent.cli(&["drain", "orders-1"]).await.success();
    agent.cli(&["drain", "cart-1"]).await.success();
    gone(&nodes, "/services/cart").await;
    agent.cli(&["resume", "orders-1"]).await.success();
    holds_node(&agent, &nodes, "orders").await;
    assert_eq!(nodes.get_acl("/services/orders").await.unwrap().0, only_loopback());
}

#[tokio::test]
async fn a_takeover_keeps_a_narrowed_acl_but_not_a_widened_one() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let zookeeper = json!({"acl": ["ip:127.0.0.1:cdrwa", "world:anyone:r"]});
    let mut agent = Agent::start(&zk, json!({"zookeeper": zookeeper, "services": [target.service("orders")]})).await;
    holds_node(&agent, &nodes, "orders").await;
    let configured = nodes.get_acl(ORDERS).await.unwrap().0;

    let open = vec![anyone(Permission::ALL)];
    for (set, expected) in [(only_loopback(), only_loopback()), (open, configured)] {
        nodes.set_acl(ORDERS, &set, None).await.unwrap();
        for _ in 0..2 {
            agent.restart(Signal::SIGKILL).await;
            holds_node(&agent, &nodes, "orders").await;
            registration(&agent, "orders-1", "registered").await;
            assert_eq!(nodes.get_acl(ORDERS).await.unwrap().0, expected);
        }
    }
}

#[tokio::test]
async fn a_protected_directory_above_a_nested_service_outlasts_it() {
    let zk = sweeping_zookeeper().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let agent =
        Agent::start(&zk, json!({"services": [{"name": "team/web", "id": "web-1", "port": target.port()}]})).await;
    registration(&agent, "web-1", "registered").await;
    nodes.set_acl("/services/team", &only_loopback(), None).await.unwrap();
    nodes.set_data("/services/team/web", b"owner=payments", None).await.unwrap();
    agent.cli(&["drain", "web-1"]).await.success();
    holds_for(ms(500), "the directory stays", async || nodes.node("/services/team").await.is_some()).await;
    assert_eq!(nodes.get_acl("/services/team").await.unwrap().0, only_loopback());
    assert_eq!(nodes.get_data("/services/team/web").await.unwrap().0, b"owner=payments");
}

#[tokio::test]
async fn a_protected_directory_outlasts_the_session_of_its_last_instance() {
    let zk = sweeping_zookeeper().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let config = json!({"zookeeper": {"session_timeout": "4s"}, "services": [target.service("orders")]});
    let mut agent = Agent::start(&zk, config).await;
    holds_node(&agent, &nodes, "orders").await;
    nodes.set_acl("/services/orders", &only_loopback(), None).await.unwrap();
    holds_for(secs(10), "the node stays", async || nodes.node(ORDERS).await.is_some()).await;
    eventually_eq(0, async || nodes.get_acl("/services/orders").await.unwrap().1.aversion).await;
    agent.kill();
    gone(&nodes, ORDERS).await;
    holds_for(ms(500), "the directory stays", async || nodes.node("/services/orders").await.is_some()).await;
    assert_eq!(nodes.get_acl("/services/orders").await.unwrap().0, only_loopback());
}

#[tokio::test]
async fn a_node_that_cannot_be_removed_is_a_fault_after_its_service_has_gone() {
    let Scene { agent, nodes, link: _link, target: _target, zk: _zk } = Scene::start(secs(20)).await;
    nodes.register("orders", "other", "192.0.2.1", 80).await;
    let allow = async |permission| _ = nodes.set_acl("/services/orders", &[anyone(permission)], None).await.unwrap();
    allow(Permission::READ | Permission::ADMIN).await;
    agent.reload("").await;
    assert_eq!(agent.shows_fault("removal").await["services"], json!(["orders"]));
    assert_contains(agent.cli(&["status", "--check"]).await.failure(), ORDERS);
    allow(Permission::ALL).await;
    gone(&nodes, ORDERS).await;
    agent.recovers_from("removal").await;
}

#[tokio::test]
async fn a_drain_fails_while_a_forgotten_session_holds_the_node() {
    let Scene { mut agent, nodes, link: _link, target: _target, zk: _zk } = Scene::start(secs(60)).await;
    agent.kill();
    std::fs::remove_dir_all(agent.state_dir()).unwrap();
    agent.launch().await;
    registration(&agent, "orders-1", "conflict").await;
    assert_contains(agent.cli(&["drain", "orders"]).await.failure(), "another live session");
    nodes.remove(ORDERS).await;
    registration(&agent, "orders-1", "absent").await;
}

#[tokio::test]
async fn a_chroot_inside_the_directory_of_another_layout_is_refused() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    nodes.register("web", "a", "192.0.2.1", 80).await;
    for (chroot, layout) in [("/services/web", "curator"), ("/services/web/deeper", "nerve"), ("/services", "nerve")] {
        let config = json!({"registries": [{"layout": layout}], "services": [target.service("orders")]});
        let agent = Agent::start(format!("{zk}{chroot}"), config).await;
        assert_contains(registration(&agent, "orders-1", "refused").await, "/services/web/a");
        assert_eq!(nodes.children("/services").await, ["web"]);
        assert_eq!(nodes.children("/services/web").await, ["a"]);
    }
}

#[tokio::test]
async fn a_eureka_override_or_cancellation_that_an_acl_refuses_fails() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, json!({"http": {"writable": ["*"]}})).await;
    agent.http.post("/eureka/apps/CART", crate::disk::eureka_registration("cart-1", json!({}))).await.expect(204);
    agent.lists("cart", &["cart-1"]).await;
    nodes.register("cart", "other", "192.0.2.2", 80).await;
    nodes.set_acl("/services/cart", &[anyone(Permission::READ | Permission::ADMIN)], None).await.unwrap();
    let reply = agent.http.put("/eureka/apps/CART/cart-1/status?value=OUT_OF_SERVICE", Value::Null).await;
    assert_contains(reply.error(504), "NoAuth");
    assert_contains(agent.http.delete("/eureka/apps/CART/cart-1").await.error(504), "NoAuth");
    agent.shows_fault("removal").await;
}

#[tokio::test]
async fn a_drain_succeeds_though_another_host_has_the_same_id() {
    let Scene { agent, nodes, link: _link, target: _target, zk } = Scene::start(secs(60)).await;
    let other_target = Target::start().await;
    let twin = Agent::start(&zk, json!({"services": [other_target.service("orders")]})).await;
    registration(&twin, "orders-1", "conflict").await;
    twin.cli(&["drain", "orders"]).await.success();
    twin.cli(&["resume", "orders"]).await.failure();
    agent.cli(&["drain", "orders"]).await.success();
    holds_node(&twin, &nodes, "orders").await;
    agent.cli(&["drain", "orders"]).await.success();
}

#[tokio::test]
async fn settings_that_are_kept_beside_a_chroot_refuse_nothing() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    zk.client().await.put("/company/database", r#"{"host":"db1","port":5432}"#).await;
    let agent = Agent::start(format!("{zk}/company/production"), json!({"services": [target.service("orders")]})).await;
    registration(&agent, "orders-1", "registered").await;
}
