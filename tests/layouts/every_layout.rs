//! What the one reconciler and the one cache do in each layout, and in several at once.

use zookeeper_client::{Acls, CreateMode};

use crate::*;

/// A registry, and the directory in which it keeps the instances of `orders`.
const LAYOUTS: [(&str, &str); 8] = [
    ("{layout: curator, root: /curator, extras: true}", "/curator/orders"),
    ("{layout: spring, root: /spring}", "/spring/orders"),
    ("{layout: dubbo, mode: interface}", "/dubbo/orders/providers"),
    ("{layout: dubbo, mode: application}", "/services/orders"),
    ("{layout: nerve}", "/nerve/services/orders/services"),
    ("{layout: nerve, path: '/encoded/{name}', encode_names: true}", "/encoded/orders"),
    ("{layout: serverset}", "/serversets/orders"),
    ("{layout: plain}", "/service/orders"),
];

fn config(registries: &[(&str, &str)], services: &[Value]) -> String {
    let registries = Vec::from_iter(registries.iter().map(|(registry, _)| *registry));
    format!("registries: [{}]\nservices: {}", registries.join(", "), json!(services))
}

/// The path of the one node in a directory, once that is the session's.
async fn only_node(nodes: &Nodes, directory: &str, session: &str) -> String {
    eventually(format!("one node of {session} in {directory}"), async || {
        let children = nodes.children(directory).await;
        let path = format!("{directory}/{}", children.concat());
        let is_settled = children.len() == 1 && nodes.owner(&path).await.as_deref() == Some(session);
        if is_settled { Ok(path) } else { Err(children) }
    })
    .await
}

#[tokio::test]
async fn takeover_repair_and_draining_work_in_every_layout() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    for layout @ (_, directory) in LAYOUTS {
        let observer = Agent::start(&zk, config(&[layout], &[])).await;
        let mut agent = Agent::start(&zk, config(&[layout], &[target.service("orders")])).await;
        only_node(&nodes, directory, &agent.connected().await).await;
        lists_one(&observer, "orders", json!({"port": target.port()})).await;

        let index = observer.lookup("orders").await["index"].take();
        for signal in [Signal::SIGUSR2, Signal::SIGKILL] {
            agent.restart(signal).await;
            only_node(&nodes, directory, &agent.connected().await).await;
        }
        let session = agent.connected().await;
        let path = only_node(&nodes, directory, &session).await;
        assert_eq!(observer.lookup("orders").await["index"], index, "{directory}: a takeover showed");

        let data = nodes.node(&path).await.unwrap().data;
        nodes.put(&path, "tampered").await;
        eventually(format!("{path} is repaired"), async || {
            nodes.node(&only_node(&nodes, directory, &session).await).await.is_some_and(|node| node.data == data)
        })
        .await;
        nodes.remove(&only_node(&nodes, directory, &session).await).await;
        only_node(&nodes, directory, &session).await;

        agent.cli(&["drain", "orders-1"]).await.success();
        assert_eq!(nodes.children(directory).await, [""; 0]);
        observer.lists("orders", &[]).await;
        agent.cli(&["resume", "orders-1"]).await.success();
        only_node(&nodes, directory, &session).await;
        agent.stop(Signal::SIGTERM).await;
        assert_eq!(nodes.children(directory).await, [""; 0]);
    }
}

/// An observer can hear of the deletion, and miss the node, just as the event for the new one arrives. That is rare.
#[tokio::test]
async fn no_replacement_of_a_sequential_node_shows_however_its_events_are_timed() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let prefix = "/serversets/orders/member_";
    let member = json!({"serviceEndpoint": {"host": "192.0.2.1", "port": 80}, "status": "ALIVE"}).to_string();
    let sequential = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
    nodes.put("/serversets/orders", "").await;
    nodes.create(prefix, member.as_bytes(), &sequential).await.unwrap();
    let mut observers = Vec::new();
    for _ in 0..3 {
        let observer = Agent::start(&zk, config(&[LAYOUTS[6]], &[])).await;
        observer.counts("orders", 1).await;
        let index = observer.lookup("orders").await["index"].take();
        observers.push((observer, index));
    }

    for round in 0..200 {
        let old = nodes.children("/serversets/orders").await.concat();
        let mut replacement = nodes.new_multi_writer();
        replacement.add_delete(&format!("/serversets/orders/{old}"), None).unwrap();
        replacement.add_create(prefix, member.as_bytes(), &sequential).unwrap();
        replacement.commit().await.unwrap();
        for (observer, index) in &observers {
            // The main thread answers this, so the observer cannot fall many replacements behind.
            observer.status().await;
            assert_eq!(observer.lookup("orders").await["index"], *index, "round {round}");
        }
    }
}

#[tokio::test]
async fn a_service_in_all_layouts_is_listed_once_and_each_carries_its_fields() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let fields = |weight: u32| json!({"tags": ["v2", "a,b"], "weight": weight, "zone": "eu-1a"});
    let all = |more| config(&LAYOUTS, &[with(target.service("orders"), more)]);
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, all(fields(300))).await;
    let session = agent.connected().await;
    let (_, with_room) = LAYOUTS.split_last().unwrap();
    let observers = with_room.iter().map(|layout| Agent::start(&zk, config(&[*layout], &[])));
    let observers = futures_util::future::join_all(observers).await;

    for weight in [300, 7] {
        agent.reload(all(fields(weight))).await;
        for observer in observers.iter().chain([&agent]) {
            lists_one(observer, "orders", fields(weight)).await;
        }
    }
    // Synapse and Finagle never read a node's data twice.
    for (_, directory) in &LAYOUTS[4..7] {
        assert_eq!(nodes.node(&only_node(&nodes, directory, &session).await).await.unwrap().stat.version, 0);
    }

    nodes.put("/service/orders/192.0.2.1:80", "").await;
    agent.lists("orders", &["orders-1", "192.0.2.1:80"]).await;
    nodes.remove("/service/orders/192.0.2.1:80").await;

    agent.reload(all(json!({"enabled": false}))).await;
    for observer in observers.iter().chain([&agent]) {
        observer.lists("orders", &[]).await;
    }
    for observer in &observers[..3] {
        lists_one(observer, "orders?all=true", json!({"enabled": false})).await;
    }
    for (_, directory) in LAYOUTS[3..].iter().chain(&LAYOUTS[..1]) {
        eventually_eq([""; 0], async || nodes.children(directory).await).await;
    }
}

#[tokio::test]
async fn a_lost_create_reply_leaves_one_sequential_node() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    for layout @ (_, directory) in [LAYOUTS[4], LAYOUTS[6]] {
        nodes.put(directory, "").await;
        let proxy = Proxy::start(zk.address).await;
        let agent = Agent::start(&proxy, unpublished(config(&[layout], &[]))).await;
        for (lost, weight) in [(1, 10), (2, 20)] {
            proxy.drop_next_create_reply();
            let orders = with(target.service("orders"), json!({"weight": weight}));
            agent.reload(unpublished(config(&[layout], &[orders]))).await;
            eventually_eq(lost, async || proxy.dropped_replies()).await;
            eventually_eq("registered", async || agent.local("orders-1").await["registration"]["state"].take()).await;
            assert_eq!(nodes.children(directory).await.len(), 1);
            lists_one(&agent, "orders", json!({"weight": weight})).await;
        }
    }
}

#[tokio::test]
async fn members_of_one_serverset_on_one_host_leave_one_by_one() {
    let zk = Zookeeper::start().await;
    let one = Target::start().await;
    let two = Target::start().await;
    let services = [one.service("orders"), with(two.service("orders"), json!({"id": "orders-2"}))];
    let mut agent = Agent::start(&zk, config(&[LAYOUTS[6]], &services)).await;
    agent.lists("orders", &[&loopback(one.port()), &loopback(two.port())]).await;
    agent.restart(Signal::SIGKILL).await;
    agent.cli(&["drain", "orders-1"]).await.success();
    only_node(&zk.client().await, LAYOUTS[6].1, &agent.connected().await).await;
    agent.lists("orders", &[&loopback(two.port())]).await;
}

#[tokio::test]
async fn foreign_nodes_are_skipped_counted_and_left_alone() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let foreign = [("lock", "text"), ("member_0000000099", r#"{"host": 5}"#), ("tri%3A%2F%2Fh%3Ahttp%2Forders", "[]")];
    for layout @ (_, directory) in LAYOUTS {
        for (name, data) in foreign {
            nodes.put(&format!("{directory}/{name}"), data).await;
        }
        let mut agent = Agent::start(&zk, config(&[layout], &[target.service("orders")])).await;
        lists_one(&agent, "orders", json!({"port": target.port()})).await;
        assert_eq!(agent.status().await["cache"]["skipped"], 3, "{directory}");
        assert_eq!(agent.metric("zoocar_cache_skipped_nodes_total", &[]).await, 3.0, "{directory}");
        agent.stop(Signal::SIGTERM).await;
        assert_eq!(nodes.children(directory).await.len(), 3);
    }
}
