//! An ensemble that is dead, silent or protected costs nothing on the other.

use zookeeper_client::Permission;

use crate::sites::*;
use crate::support::scene::*;
use crate::support::*;

fn serving(config: Value, target: &Target) -> Value {
    and(config, "services", json!([target.service("orders")]))
}

#[track_caller]
fn is_listed_in(site: &Site) -> impl Future<Output = ()> {
    eventually_eq(["orders-1"], async || site.nodes.children("/services/orders").await)
}

#[tokio::test]
async fn a_drain_says_which_ensembles_confirmed_it() {
    let (near, far) = two_sites().await;
    let target = Target::start().await;
    let agent = agent_on(&near, serving(with_twin(&far), &target)).await;
    registration(&agent, "orders-1", "registered").await;
    assert_contains(agent.cli(&["drain", "orders-1"]).await.success(), "confirmed by far, zookeeper");
    assert!(near.nodes.node(ORDERS).await.is_none() && far.nodes.node(ORDERS).await.is_none());
    agent.cli(&["resume", "orders-1", "--wait", "30s"]).await.success();

    far.link.cut();
    link_is(&agent, "far", "disconnected").await;
    let drain = agent.cli(&["drain", "orders-1"]).await;
    assert_eq!(drain.code, Some(5));
    assert_contains(drain.stderr, "far is out of reach; confirmed by zookeeper");
    assert!(near.nodes.node(ORDERS).await.is_none());
    assert_eq!(agent.local("orders-1").await["ensembles"]["zookeeper"]["state"], "absent");

    // The node is still there, although the ensemble is no longer written to.
    agent.reload(serving(with_fallback(&far), &target)).await;
    assert_eq!(agent.cli(&["drain", "orders-1"]).await.code, Some(5));
    far.link.heal();
    gone(&far.nodes, ORDERS).await;
}

#[tokio::test]
async fn a_fallback_that_refuses_reads_fails_no_services_check() {
    let (near, far) = two_sites().await;
    near.nodes.register("cart", "near", "192.0.2.1", 80).await;
    let admin = client_as(&far.zk, "admin:admin").await;
    for path in ["/services", "/services/cart"] {
        create_with(&admin, path, "", &[digest("admin:admin", Permission::ALL).await]).await;
    }
    let agent = agent_on(&near, with_fallback(&far)).await;
    assert_contains(agent.http.get("/v1/services/cart?registry=dc2").await.error(503), "NoAuth");
    agent.cli(&["status", "cart", "--check"]).await.success();
    agent.cli(&["status", "--check"]).await.failure();
}

#[tokio::test]
async fn an_ensemble_that_is_only_read_has_no_say_in_a_drain() {
    let (near, far) = two_sites().await;
    let target = Target::start().await;
    let agent = agent_on(&near, serving(with_fallback(&far), &target)).await;
    registration(&agent, "orders-1", "registered").await;
    assert_eq!(far.nodes.children("/").await, ["zookeeper"]);
    far.link.cut();
    link_is(&agent, "far", "disconnected").await;
    assert_contains(agent.cli(&["drain", "orders-1"]).await.success(), "confirmed by zookeeper\n");
    agent.cli(&["drain", "--all", "--until-restart"]).await.success();
}

#[tokio::test]
async fn a_silent_ensemble_holds_up_nothing_on_the_other() {
    for is_main_silent in [false, true] {
        let (near, far) = two_sites().await;
        let (silent, live) = if is_main_silent { (&near, &far) } else { (&far, &near) };
        let mut target = Target::start().await;
        silent.link.blackhole();
        let mut agent = Agent::new(&near.link, serving(with_twin(&far), &target));
        agent.launch().await;
        is_listed_in(live).await;
        sees(&agent, "orders", stale(&["orders-1"])).await;

        let body = json!({"name": "jobs", "port": target.port()});
        let registered = agent.control.put("/v1/local/job", body).await.expect(200).json();
        let live_name = if is_main_silent { "far" } else { "zookeeper" };
        assert_eq!(registered["ensembles"][live_name]["state"], "registered");
        assert_eq!(registered["registration"]["state"], "pending");

        target.stop().await;
        gone(&live.nodes, ORDERS).await;
        target.listen().await;
        is_listed_in(live).await;
        assert!(agent.stop(Signal::SIGTERM).await.success());
        assert!(live.nodes.node(ORDERS).await.is_none());
    }
}

#[tokio::test]
async fn each_ensemble_has_its_own_credentials_and_refusals() {
    let (near, far) = two_sites().await;
    let target = Target::start().await;
    let admin = client_as(&far.zk, "agent:secret-word").await;
    for path in ["/services", "/services/cart"] {
        create_with(&admin, path, "", &[digest("agent:secret-word", Permission::ALL).await]).await;
    }
    near.nodes.register("cart", "near", "192.0.2.1", 80).await;
    let mut config = serving(with_twin(&far), &target);
    let agent = agent_on(&near, config.clone()).await;
    assert_contains(registration(&agent, "orders-1", "refused").await, "in far: ");
    is_listed_in(&near).await;
    sees(&agent, "cart", stale(&["near"])).await;
    assert_eq!(view(&agent, "nothing").await, stale(&[]));
    assert!(agent.faults("read").await.iter().any(|fault| fault["subject"] == "dc2 in far"));

    let session = agent.connected().await;
    config["ensembles"]["far"]["auth"] = json!({"username": "agent", "password": "secret-word"});
    agent.reload(config).await;
    registration(&agent, "orders-1", "registered").await;
    sees(&agent, "cart", fresh(&["near"])).await;
    assert_eq!(agent.connected().await, session);
    assert_eq!(near.nodes.get_acl(ORDERS).await.unwrap().0, [anyone(Permission::ALL)]);
    keeps_secret(&agent, "secret-word").await;
}

#[tokio::test]
async fn an_expiry_holds_only_the_instances_of_its_own_ensemble() {
    let (near, far) = two_sites().await;
    let target = Target::start().await;
    near.nodes.register("cart", "near", "192.0.2.1", 80).await;
    far.nodes.register("cart", "far", "192.0.2.2", 80).await;
    let mut config = and(serving(with_twin(&far), &target), "cache", json!({"hold": "10m"}));
    config["ensembles"]["far"]["session_timeout"] = json!(span(SHORT_SESSION));
    let agent = agent_on(&near, config).await;
    is_listed_in(&far).await;
    sees(&agent, "cart", fresh(&["far", "near"])).await;

    far.link.cut();
    gone(&far.nodes, ORDERS).await;
    far.nodes.remove("/services/cart/far").await;
    far.link.heal();
    is_listed_in(&far).await;
    near.nodes.remove("/services/cart/near").await;
    sees(&agent, "cart", stale(&["far"])).await;
    assert_eq!(view(&agent, "cart?registry=home").await, fresh(&[]));
}

#[tokio::test]
async fn a_restart_takes_its_nodes_over_in_each_ensemble() {
    let (near, far) = two_sites().await;
    let target = Target::start().await;
    let mut agent = agent_on(&near, serving(with_twin(&far), &target)).await;
    registration(&agent, "orders-1", "registered").await;
    let observer = Agent::start(&far.zk, "").await;
    observer.lists("orders", &["orders-1"]).await;
    let restarts = async {
        for signal in [Signal::SIGUSR2, Signal::SIGKILL] {
            agent.restart(signal).await;
            registration(&agent, "orders-1", "registered").await;
            let ensembles = agent.status().await["ensembles"].take();
            assert_eq!(far.nodes.owner(ORDERS).await.unwrap(), ensembles["far"]["session"]);
            assert_eq!(near.nodes.owner(ORDERS).await.unwrap(), ensembles["zookeeper"]["session"]);
        }
    };
    never_misses(&observer, "orders", &far.nodes, restarts).await;
}
