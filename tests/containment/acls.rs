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
