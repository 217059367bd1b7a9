//! Takeover, twins, and stopping.

use crate::support::scene::*;
use crate::support::*;

/// The client crate cannot save a session, so each process has its own. Watchers see a takeover as a deletion.
#[tokio::test]
async fn no_other_agent_notices_a_restart_or_a_crash() {
    let timeout = secs(6);
    let Scene { mut agent, nodes, zk, link: _link, target: _target } = Scene::start(timeout).await;
    let observer = Agent::start(&zk, "").await;
    observer.lists("orders", &["orders-1"]).await;
    let data = nodes.node(ORDERS).await.unwrap().data;

    never_misses(&observer, "orders", &nodes, async {
        for signal in [Signal::SIGUSR2, Signal::SIGKILL].repeat(3) {
            let before = agent.connected().await;
            assert_eq!(agent.stop(signal).await.success(), signal == Signal::SIGUSR2);
            assert_eq!(nodes.owner(ORDERS).await, Some(before));
            agent.launch().await;
            holds_node(&agent, &nodes, "orders").await;
        }
        holds_for(2 * timeout, "the node outlives the old sessions", async || has_node(&agent, &nodes, "orders").await)
            .await;
    })
    .await;
    assert_eq!(nodes.node(ORDERS).await.unwrap().data, data);
}

/// The files of this many services are amended line by line, where small ones are replaced.
#[tokio::test]
async fn a_crash_keeps_each_change_among_many_services_and_a_stop_leaves_plain_files() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let hourly = json!({"tcp": target.port(), "interval": "1h", "timeout": "20s"});
    let service = |n| json!({"name": "crowd", "id": format!("{n:060}"), "port": target.port(), "checks": [hourly]});
    let mut agent = Agent::start(&zk, json!({"services": Vec::from_iter((0..60).map(service))})).await;
    eventually_eq(60, async || nodes.children("/services/crowd").await.len()).await;
    let lines = |agent: &Agent, name| std::fs::read_to_string(agent.state_dir().join(name)).unwrap().lines().count();
    let lease = json!({"name": "cart", "port": target.port(), "lease": "1h"});
    let drained = format!("/v1/local/{:060}", 7);
    agent.control.put(&format!("{drained}/drain"), json!({"reason": "kept"})).await.expect(200);
    for id in ["stays", "leaves"] {
        agent.control.put(&format!("/v1/local/{id}"), lease.clone()).await.expect(200);
    }
    eventually("the journal is amended", async || lines(&agent, "sessions.json") > 1).await;
    let data = nodes.node("/services/cart/stays").await.unwrap().data;
    agent.control.delete("/v1/local/leaves").await.expect(204);
    // One of two changes in a row may be the one that replaces the file.
    eventually("the state is amended", async || {
        agent.control.put(&format!("{drained}/weight"), json!({"weight": fastrand::u16(1..)})).await.expect(200);
        lines(&agent, "local.json") > 1
    })
    .await;
    let weight = agent.control.json(&drained).await["weight"].take();

    agent.restart(Signal::SIGKILL).await;
    let status = agent.control.json(&drained).await;
    assert_eq!((&status["drain"]["reason"], &status["weight"]), (&json!("kept"), &weight));
    agent.control.get("/v1/local/leaves").await.error(404);
    eventually_eq(Some(agent.connected().await), async || nodes.owner("/services/cart/stays").await).await;
    assert_eq!(nodes.node("/services/cart/stays").await.unwrap().data, data);

    agent.control.put("/v1/local/last", lease).await.expect(200);
    agent.stop(Signal::SIGUSR2).await;
    assert_eq!(["local.json", "sessions.json"].map(|name| lines(&agent, name)), [1, 1]);
}

#[tokio::test]
async fn a_sequential_node_is_taken_over_unnoticed_too() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let registries = json!([{"layout": "serverset", "root": "/sets"}]);
    let mut agent = Agent::start(&zk, json!({"registries": registries, "services": [target.service("orders")]})).await;
    let observer = Agent::start(&link, json!({"registries": registries})).await;
    eventually_eq(1, async || observer.ids("orders").await.len()).await;
    let mut events = observer.http.events("/v1/services/orders/events").await;
    let mut listed = events.next().await.1["instances"].as_array().unwrap().len();

    // This sets the two events of a takeover apart.
    link.delay(ms(30));
    for _ in 0..3 {
        agent.restart(Signal::SIGUSR2).await;
        registration(&agent, "orders-1", "registered").await;
        let [name] = &nodes.children("/sets/orders").await[..] else { panic!("not one node") };
        assert_eq!(nodes.owner(&format!("/sets/orders/{name}")).await, Some(agent.connected().await));
    }
    nodes
        .put(
            "/sets/orders/member_0000000099",
            json!({"serviceEndpoint": {"host": "192.0.2.98", "port": 98}, "status": "ALIVE"}).to_string(),
        )
        .await;
    while listed < 2 {
        let (_, event) = events.next().await;
        let count = |key: &str| event[key].as_array().unwrap().len();
        listed = listed + count("upserted") - count("removed");
        assert!(listed > 0, "{event}");
    }
}

#[tokio::test]
async fn the_next_process_keeps_a_node_until_its_verdict_and_removes_those_of_the_dead_and_the_departed() {
    let Scene { mut agent, nodes, target, link: _link, zk: _zk } = Scene::start(secs(120)).await;
    let dying = Target::start().await;
    let slow = Target::start().await;
    let mut undecided = slow.service("slow");
    undecided["checks"][0]["timeout"] = "2m".into();
    let config = |services: &[Value]| json!({"zookeeper": {"session_timeout": "2m"}, "services": services});
    let services = [target.service("orders"), dying.service("dead"), undecided, target.service("departed")];
    agent.reload(config(&services)).await;
    for name in ["dead", "slow", "departed"] {
        holds_node(&agent, &nodes, name).await;
    }

    agent.stop(Signal::SIGUSR2).await;
    dying.set(Behaviour::Status(503));
    slow.set(Behaviour::Hang);
    agent.configure(config(&services[..3]));
    agent.launch().await;

    gone(&nodes, "/services/dead/dead-1").await;
    gone(&nodes, "/services/departed/departed-1").await;
    holds_node(&agent, &nodes, "orders").await;
    holds_node(&agent, &nodes, "slow").await;
    assert_eq!(agent.local("slow-1").await["health"], "unknown");
}

#[tokio::test]
async fn a_live_twin_is_reported_and_not_fought() {
    let Scene { mut agent, nodes, target, zk, link: _link } = Scene::start(secs(60)).await;
    let node = nodes.node(ORDERS).await;
    let mut twin = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;
    let conflict = registration(&twin, "orders-1", "conflict").await;
    assert_contains(&conflict, ORDERS);
    assert_contains(&conflict, &agent.connected().await);
    twin.logs(&["conflict", ORDERS]).await;

    // Neither leaving nor returning entitles the twin to the node.
    twin.restart(Signal::SIGTERM).await;
    registration(&twin, "orders-1", "conflict").await;
    holds_for(secs(1), "the node is untouched", async || nodes.node(ORDERS).await == node).await;

    agent.stop(Signal::SIGTERM).await;
    holds_node(&twin, &nodes, "orders").await;
}

/// As when a running machine is cloned: the copy takes the original for its predecessor.
#[tokio::test]
async fn a_twin_with_a_copy_of_the_state_takes_the_node_once() {
    let Scene { agent, nodes, target, zk, link: _link } = Scene::start(secs(60)).await;
    let mut clone = Agent::new(&zk, json!({"services": [target.service("orders")]}));
    std::fs::create_dir(clone.state_dir()).unwrap();
    std::fs::copy(agent.state_dir().join("sessions.json"), clone.state_dir().join("sessions.json")).unwrap();
    clone.launch().await;
    registration(&agent, "orders-1", "conflict").await;
    registration(&clone, "orders-1", "registered").await;
    let node = nodes.node(ORDERS).await;
    holds_for(secs(1), "the node is untouched", async || nodes.node(ORDERS).await == node).await;
}

#[tokio::test]
async fn two_agents_cannot_share_a_state_directory() {
    let mut first = Agent::new(free_address(), "");
    first.launch().await;
    let second = Agent::new(free_address(), json!({"state_dir": first.state_dir()}));
    let refusal = run(&mut second.command()).await.failure();
    assert_contains(refusal, &format!("another agent is using the state directory {}", first.state_dir().display()));
    assert_eq!(first.status().await["pid"], first.process().pid());
}

#[tokio::test]
async fn a_successor_waits_for_a_predecessor_that_is_slow_to_exit() {
    let mut first = Agent::new(free_address(), "");
    first.launch().await;
    let mut second = Agent::new(free_address(), json!({"state_dir": first.state_dir()}));
    second.spawn();
    holds_for(ms(1400), "it waits", async || !second.log().contains("another agent")).await;
    first.kill();
    second.logs(&["started"]).await;
}

#[tokio::test]
async fn on_a_stop_the_nodes_go_first_and_lookups_last_through_the_grace_period() {
    for is_cut in [false, true] {
        let Scene { mut agent, link, nodes, target: _target, zk: _zk } =
            Scene::with(secs(120), json!({"shutdown_grace": "6s"})).await;
        nodes.register("cart", "cart-1", "192.0.2.1", 80).await;
        agent.lists("cart", &["cart-1"]).await;
        if is_cut {
            link.cut();
        }
        agent.signal(Signal::SIGTERM);
        agent.logs(&["stopping"]).await;
        link.heal();
        gone(&nodes, ORDERS).await;

        // Not even a new connection brings the node back.
        link.cut();
        link.heal();
        assert_eq!(agent.dns.addresses("cart").await, ["192.0.2.1"]);
        holds_for(secs(1), "no node, but lookups", async || {
            nodes.node(ORDERS).await.is_none() && agent.ids("cart").await == ["cart-1"]
        })
        .await;
        assert!(agent.exit().await.success());
        assert_eq!(nodes.node(ORDERS).await, None);
    }
}

#[tokio::test]
async fn a_stop_during_a_reconnection_still_removes_the_nodes() {
    let Scene { mut agent, link, nodes, target: _target, zk: _zk } = Scene::start(secs(120)).await;
    link.cut();
    agent.logs(&["lost the connection"]).await;
    agent.signal(Signal::SIGTERM);
    agent.logs(&["stopping"]).await;
    link.delay(ms(20));
    link.heal();
    assert!(agent.exit().await.success());
    gone(&nodes, ORDERS).await;
}

#[tokio::test]
async fn a_stop_gives_up_on_a_zookeeper_that_is_down_or_silent() {
    let Scene { mut agent, link, nodes, target: _target, zk: _zk } = Scene::start(secs(120)).await;
    for break_link in [Proxy::cut, Proxy::blackhole] {
        break_link(&link);
        assert!(agent.stop(Signal::SIGTERM).await.success());
        link.heal();
        agent.launch().await;
        holds_node(&agent, &nodes, "orders").await;
    }
    assert!(!agent.log().contains("panicked"));
}
