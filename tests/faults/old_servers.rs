//! Servers without persistent watches: 3.4, 3.5, and the present one with `WatchManagerOptimized`.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use zookeeper_client::{Acls, CreateMode, Permission};

use crate::support::scene::*;
use crate::support::*;

const SERVICES: [&str; 3] = ["orders", "orders/eu", "cart"];
/// The audit would mend a missed event after half a minute.
const BEFORE_THE_AUDIT: Duration = secs(15);

fn version(version: &str) -> ZookeeperOptions {
    ZookeeperOptions { version: Some(version.into()), ..ZookeeperOptions::default() }
}

fn optimized() -> ZookeeperOptions {
    let manager = "zookeeper.watchManagerName=org.apache.zookeeper.server.watch.WatchManagerOptimized";
    ZookeeperOptions { properties: vec![manager.into()], ..version("") }
}

macro_rules! on_each_old_server {
    ($($test:ident),*) => {$(
        mod $test {
            #[tokio::test]
            async fn on_3_4() {
                super::$test(super::version("3.4.14")).await;
            }

            #[tokio::test]
            async fn on_3_5() {
                super::$test(super::version("3.5.10")).await;
            }

            #[tokio::test]
            async fn with_optimized_watches() {
                super::$test(super::optimized()).await;
            }
        }
    )*};
}

on_each_old_server!(
    lookups_follow_any_changes,
    a_takeover_shows_as_no_removal,
    nodes_are_repaired_and_withdrawn,
    an_agent_lists_the_sequential_nodes_that_it_has_read_as_its_own,
    watches_outlast_an_acl_that_hid_their_events,
    a_list_is_stale_while_its_directory_cannot_be_listed,
    the_server_is_asked_no_more_than_it_must_be
);

async fn ports_in(agent: &Agent, service: &str) -> BTreeMap<String, u64> {
    let list = agent.lookup(&service.replace('/', "%2F")).await;
    let instances = list["instances"].as_array().unwrap().iter();
    instances.map(|instance| (instance["id"].as_str().unwrap().into(), instance["port"].as_u64().unwrap())).collect()
}

async fn lookups_follow_any_changes(options: ZookeeperOptions) {
    let zk = Zookeeper::start_with(options).await;
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let agent = Agent::start(&link, json!({"watch": ["orders"]})).await;
    agent.connected().await;
    assert_eq!(agent.status().await["zookeeper"]["emulated_watches"], true);
    let connections = link.connections();

    let mut random = fastrand::Rng::with_seed(34);
    let mut expected = SERVICES.map(|_| BTreeMap::<String, u64>::new());
    for round in 0..60 {
        // A slow link lets several changes fall between an event and the read that follows it.
        link.latency(ms(random.u64(0..2) * 5));
        for _ in 0..random.usize(1..12) {
            let which = random.usize(..SERVICES.len());
            let service = SERVICES[which];
            let id = format!("i{}", random.u8(..4));
            match random.u8(..10) {
                0 if service != "orders" => {
                    nodes.remove(&format!("/services/{service}")).await;
                    expected[which].clear();
                }
                0..4 => {
                    nodes.remove(&format!("/services/{service}/{id}")).await;
                    expected[which].remove(&id);
                }
                _ => {
                    let port = random.u16(1..);
                    nodes.register(service, &id, "192.0.2.1", port).await;
                    expected[which].insert(id, port.into());
                }
            }
        }
        if round % 20 == 19 {
            nodes.remove("/services").await;
            expected = Default::default();
        }
        for (service, expected) in SERVICES.iter().zip(&expected) {
            within(BEFORE_THE_AUDIT, format!("{service} is {expected:?} after round {round}"), async || {
                let ports = ports_in(&agent, service).await;
                if ports == *expected { Ok(()) } else { Err(ports) }
            })
            .await;
        }
    }
    assert_eq!(link.connections(), connections);
}

async fn a_takeover_shows_as_no_removal(options: ZookeeperOptions) {
    let zk = Zookeeper::start_with(options).await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let registries = json!([{"layout": "curator"}, {"layout": "serverset", "root": "/sets"}]);
    let mut agent = Agent::start(&zk, json!({"registries": registries, "services": [target.service("orders")]})).await;
    let mut observers = Vec::new();
    for registry in registries.as_array().unwrap() {
        let observer = Agent::start(&zk, json!({"registries": [registry]})).await;
        observer.counts("orders", 1).await;
        let mut events = observer.http.events("/v1/services/orders/events").await;
        events.next().await;
        observers.push((observer, events));
    }

    for _ in 0..10 {
        agent.restart(Signal::SIGUSR2).await;
        holds_node(&agent, &nodes, "orders").await;
        registration(&agent, "orders-1", "registered").await;
        let [name] = &nodes.children("/sets/orders").await[..] else { panic!("not one node") };
        assert_eq!(nodes.owner(&format!("/sets/orders/{name}")).await, Some(agent.connected().await));
    }

    // Each stream is read up to this second instance.
    nodes.register("orders", "last", "192.0.2.98", 98).await;
    let member = json!({"serviceEndpoint": {"host": "192.0.2.98", "port": 98}, "status": "ALIVE"});
    nodes.put("/sets/orders/member_0000009999", member.to_string()).await;
    for (_, events) in &mut observers {
        let mut listed = 1;
        loop {
            let (_, event) = events.next().await;
            let count = |key: &str| event[key].as_array().unwrap().len();
            listed = listed + count("upserted") - count("removed");
            assert!(listed > 0, "{event}");
            if event["upserted"].to_string().contains("192.0.2.98") {
                break;
            }
        }
    }
}

/// Dropping a watch that has not fired would cost the connection on 3.4, and the drain drops one.
async fn nodes_are_repaired_and_withdrawn(options: ZookeeperOptions) {
    let zk = Zookeeper::start_with(options).await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let agent = Agent::start(format!("{link}/prod"), json!({"services": [target.service("orders")]})).await;
    let path = "/prod/services/orders/orders-1";
    let is_right = async || nodes.node(path).await.is_some_and(|node| node.json()["id"] == "orders-1");
    eventually("the node", is_right).await;
    let connections = link.connections();

    for _ in 0..2 {
        nodes.put(path, "{}").await;
        eventually("the data is repaired", is_right).await;
        nodes.delete(path, None).await.unwrap();
        eventually("the node is back", is_right).await;
        agent.lists("orders", &["orders-1"]).await;

        agent.cli(&["drain", "orders-1"]).await.success();
        assert_eq!(nodes.node(path).await, None);
        agent.lists("orders", &[]).await;
        agent.cli(&["resume", "orders-1"]).await.success();
        agent.lists("orders", &["orders-1"]).await;
    }
    assert_eq!(link.connections(), connections);
}

/// Only a few directories are listed at a time, so the agent reads most of its new nodes before a listing shows them.
async fn an_agent_lists_the_sequential_nodes_that_it_has_read_as_its_own(options: ZookeeperOptions) {
    let zk = Zookeeper::start_with(options).await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let names = Vec::from_iter((0..40).map(|number| format!("s{number}")));
    for name in &names {
        nodes.put(&format!("/serversets/{name}"), "").await;
    }
    let config = |services| json!({"registries": [{"layout": "serverset"}], "watch": names, "services": services});
    let link = Proxy::start(zk.address).await;
    let agent = Agent::start(&link, config(Vec::new())).await;
    for name in &names {
        agent.counts(name, 0).await;
    }

    link.latency(ms(20));
    agent.reload(config(names.iter().map(|name| json!({"name": name, "port": target.port()})).collect())).await;
    for name in &names {
        within(BEFORE_THE_AUDIT, format!("{name} is listed"), async || agent.ids(name).await.len() == 1).await;
    }
}

/// A server that hides an event because of an ACL uses the watch up all the same.
async fn watches_outlast_an_acl_that_hid_their_events(options: ZookeeperOptions) {
    let zk = Zookeeper::start_with(options).await;
    let nodes = zk.client().await;
    nodes.register("orders", "a", "192.0.2.1", 1).await;
    nodes.register("orders", "b", "192.0.2.1", 1).await;
    let agent = Agent::start(&zk, "").await;
    agent.lists("orders", &["a", "b"]).await;
    let permit = async |path: &str, permission| nodes.set_acl(path, &[anyone(permission)], None).await.unwrap();
    let shows = async |expected: &[(&str, u64)]| {
        let expected = BTreeMap::from_iter(expected.iter().map(|(id, port)| (id.to_string(), *port)));
        within(BEFORE_THE_AUDIT, format!("{expected:?}"), async || ports_in(&agent, "orders").await == expected).await;
    };

    permit("/services/orders/b", Permission::ADMIN).await;
    nodes.delete("/services/orders/b", None).await.unwrap();
    shows(&[("a", 1)]).await;
    for port in [2, 3] {
        nodes.register("orders", "b", "192.0.2.1", port).await;
        shows(&[("a", 1), ("b", port.into())]).await;
    }

    permit("/services/orders", Permission::ADMIN | Permission::DELETE).await;
    nodes.delete("/services/orders/b", None).await.unwrap();
    permit("/services/orders", Permission::ALL).await;
    // This makes the agent read the directory, as the audit would.
    nodes.put("/services/orders", "").await;
    shows(&[("a", 1)]).await;
    for _ in 0..2 {
        nodes.register("orders", "c", "192.0.2.1", 1).await;
        shows(&[("a", 1), ("c", 1)]).await;
        nodes.remove("/services/orders/c").await;
        shows(&[("a", 1)]).await;
    }
}

async fn a_list_is_stale_while_its_directory_cannot_be_listed(options: ZookeeperOptions) {
    let zk = Zookeeper::start_with(options).await;
    let nodes = zk.client().await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    let link = Proxy::start(zk.address).await;
    let agent = Agent::start(&link, "").await;
    sees(&agent, "orders", fresh(&["a"])).await;

    link.throttle_reads_of("/services/orders", usize::MAX);
    nodes.register("orders", "b", "192.0.2.1", 80).await;
    within(BEFORE_THE_AUDIT, "a stale list", async || view(&agent, "orders").await == stale(&["a"])).await;
    link.throttle_reads(0);
    sees(&agent, "orders", fresh(&["a", "b"])).await;
    watches_work(&agent, &nodes, "orders").await;
}

/// docs/reference/old-servers.md gives these counts.
async fn the_server_is_asked_no_more_than_it_must_be(options: ZookeeperOptions) {
    let confirms_removals = options.version.as_deref() == Some("3.4.14");
    let zk = Zookeeper::start_with(options).await;
    let nodes = zk.client().await;
    let add = async |id: &str| {
        let path = format!("/services/orders/{id}");
        let data = curator_node("orders", id, "192.0.2.1", 80).to_string();
        nodes.create(&path, data.as_bytes(), &CreateMode::Ephemeral.with_acls(Acls::anyone_all())).await.unwrap();
    };
    nodes.put("/services/orders", "").await;
    join_all((0..1000).map(async |number| add(&format!("{number:036}")).await)).await;
    let link = Proxy::start(zk.address).await;
    let agent = Agent::start(&link, unpublished("")).await;
    agent.counts("orders", 1000).await;
    let take_counts = |work: &str| {
        let counts = (link.requests(Opcode::READS), link.requests(Opcode::LISTINGS));
        println!("{work}: {counts:?} reads and listings, {} bytes", link.reply_bytes());
        link.reset_counts();
        counts
    };
    let (reads, listings) = take_counts("the load");
    assert!(reads <= 1010 && listings <= 3, "{reads} {listings}");

    add("new").await;
    agent.counts("orders", 1001).await;
    assert_eq!(take_counts("a new instance"), (1, 1));
    nodes.register("orders", "new", "192.0.2.1", 81).await;
    eventually_eq(81, async || ports_in(&agent, "orders").await["new"]).await;
    assert_eq!(take_counts("a changed instance"), (1, 0));
    nodes.delete("/services/orders/new", None).await.unwrap();
    agent.counts("orders", 1000).await;
    assert_eq!(take_counts("a removal"), (if confirms_removals { 2 } else { 1 }, 1));
}

/// A new directory is made at each step, since a container would throw the members on 3.4 out of the quorum.
#[tokio::test]
async fn the_session_and_its_watches_outlast_a_rolling_upgrade() {
    let mut ensemble = Ensemble::start_with(version("3.4.14")).await;
    let target = Target::start().await;
    let config = json!({"zookeeper": {"session_timeout": "60s"}, "services": [target.service("orders")]});
    let agent = Agent::start(&ensemble, config).await;
    agent.lists("orders", &["orders-1"]).await;
    let session = agent.connected().await;

    for (step, next) in ["3.5.10", ""].into_iter().enumerate() {
        for number in 0..ensemble.servers.len() {
            let server = &mut ensemble.servers[number];
            server.options.version = Some(next.into());
            // ZooKeeper 3.4 writes no snapshot until it has many transactions.
            server.options.properties = vec!["zookeeper.snapshot.trust.empty=true".into()];
            server.restart().await;
            for server in &mut ensemble.servers {
                server.serving().await;
            }

            let name = format!("new-{step}-{number}");
            let body = json!({"name": name, "port": target.address.port()});
            agent.control.put(&format!("/v1/local/{name}"), body).await;
            agent.lists(&name, &[&name]).await;
            let nodes = ensemble.client().await;
            watches_work(&agent, &nodes, "orders").await;
            holds_node(&agent, &nodes, "orders").await;
            assert_eq!(agent.connected().await, session);
        }
    }
    assert_eq!(agent.status().await["zookeeper"]["emulated_watches"], false);
}
