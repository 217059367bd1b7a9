//! Bulk loads harm neither ZooKeeper nor what is more urgent.

use futures_util::future::join_all;
use zookeeper_client::{Acls, CreateMode};

use crate::support::scene::*;
use crate::support::*;

const MEGABYTE: usize = 1_000_000;
const TEN_MEGABITS: usize = 1_250_000;

/// Writes persistent nodes in few requests. Their parents must come before them or exist.
async fn create_all(nodes: &Nodes, all: impl IntoIterator<Item = (String, String)>) {
    let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let mut writer = nodes.new_multi_writer();
    let mut bytes = 0;
    for (path, data) in all {
        if bytes + path.len() + data.len() > 10_000 {
            writer.commit().await.unwrap();
            bytes = 0;
        }
        bytes += path.len() + data.len() + 50;
        writer.add_create(&path, data.as_bytes(), &options).unwrap();
    }
    writer.commit().await.unwrap();
}

fn instance(service: &str, number: usize, padding: usize) -> (String, String) {
    let id = format!("i{number}");
    let mut node = curator_node(service, &id, "192.0.2.1", 1 + number as u16);
    node["padding"] = "x".repeat(padding).into();
    (format!("/services/{service}/{id}"), node.to_string())
}

#[tokio::test]
async fn a_server_with_little_memory_outlives_lookups_of_huge_nodes_which_are_not_fetched_again() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    let nodes = zk.client().await;
    nodes.register_many("big", 2000).await;
    create_all(&nodes, (2000..2060).map(|number| instance("big", number, MEGABYTE))).await;
    let agents = join_all((0..3).map(|_| Agent::start(&link, ""))).await;

    join_all(agents.iter().map(|agent| agent.counts("big", 2000))).await;
    assert_eq!(agents[0].status().await["cache"]["skipped"], 60);
    assert!(link.largest_reply() < 12 * MEGABYTE, "{}", link.largest_reply());

    // Whatever was not fetched at first may be fetched once, so a later load has less left to fetch.
    for _ in 0..2 {
        link.cut();
        for agent in &agents {
            eventually("the list is stale", async || view(agent, "big").await.1).await;
        }
        link.heal();
        for agent in &agents {
            eventually("the list is fresh", async || !view(agent, "big").await.1).await;
        }
    }
    assert!(link.reply_bytes() < 3 * 65 * MEGABYTE, "{}", link.reply_bytes());
    assert!(zk.mode().await.is_some() && !zk.log.text().contains("OutOfMemoryError"));
}

#[tokio::test]
async fn requests_shrink_to_what_the_server_takes_and_a_node_too_large_for_it_costs_only_itself() {
    let properties = vec!["jute.maxbuffer=16384".into()];
    let zk = Zookeeper::start_with(ZookeeperOptions { properties, ..ZookeeperOptions::default() }).await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    nodes.put("/dubbo/demo.Hello/providers", "").await;
    let provider = |port: usize| {
        let url = format!("tri%3A%2F%2F192.0.2.1%3A{port}%2Fdemo.Hello%3Fnote%3D{}", "x".repeat(800));
        (format!("/dubbo/demo.Hello/providers/{url}"), String::new())
    };
    create_all(&nodes, (1..=500).map(provider)).await;
    let mut services = [target.service("orders"), target.service("large")];
    services[1]["metadata"] = json!({"note": "x".repeat(20_000)});
    for service in &mut services {
        service["registries"] = json!(["curator"]);
    }
    let registries = json!([{"layout": "curator"}, {"layout": "dubbo", "mode": "interface"}]);
    let agent = Agent::start(&zk, json!({"registries": registries, "services": services})).await;

    assert_contains(registration(&agent, "large-1", "refused").await, "jute.maxbuffer");
    agent.counts("demo.Hello", 500).await;
    holds_node(&agent, &nodes, "orders").await;
    let attempts = agent.metric("zoocar_zookeeper_connect_attempts_total", &[]).await;
    watches_work(&agent, &nodes, "orders").await;
    assert_eq!(agent.metric("zoocar_zookeeper_connect_attempts_total", &[]).await, attempts);
}

#[tokio::test]
async fn own_writes_and_first_lookups_pass_a_long_load_on_a_slow_link() {
    let Scene { agent, link, nodes, mut target, zk: _zk } = Scene::start(secs(60)).await;
    nodes.put("/services/heavy", "").await;
    create_all(&nodes, (0..600).map(|number| instance("heavy", number, 60_000))).await;
    nodes.register("cart", "cart-1", "192.0.2.1", 80).await;
    eventually("the names are known", async || agent.status().await["cache"]["names"] == 3).await;
    link.bandwidth(Some(TEN_MEGABITS));
    link.reset_counts();
    agent.http.get("/v1/services/heavy").await.error(503);

    agent.lists("cart", &["cart-1"]).await;
    target.stop().await;
    gone(&nodes, ORDERS).await;
    assert!(link.reply_bytes() < 18 * MEGABYTE, "half of the load came first");
    assert!(link.most_bytes_in_flight() < MEGABYTE, "{}", link.most_bytes_in_flight());
    link.bandwidth(None);
    agent.counts("heavy", 600).await;
}

#[tokio::test]
async fn a_watched_list_and_a_first_lookup_come_before_thousands_of_names() {
    let Scene { agent, link, nodes, target: _target, zk: _zk } =
        Scene::with(secs(60), json!({"watch": ["watched"]})).await;
    let service = |name: String| [(format!("/services/{name}"), String::new()), instance(&name, 0, 0)];
    let names = (0..3000).map(|number| format!("bulk{number}")).chain(["watched".into(), "wanted".into()]);
    create_all(&nodes, names.flat_map(service)).await;
    eventually("the names are known", async || agent.status().await["cache"]["names"] == 3003).await;
    link.latency(ms(50));
    agent.http.get("/v1/prometheus/targets").await.error(503);
    agent.lists("wanted", &["i0"]).await;
    assert!(agent.status().await["cache"]["services"].as_u64() < Some(2500));

    link.latency(ms(0));
    eventually_eq(200, async || agent.http.get("/v1/prometheus/targets").await.status).await;
    link.cut();
    sees(&agent, "watched", stale(&["i0"])).await;
    nodes.remove("/services/watched/i0").await;
    link.latency(ms(50));
    link.heal();
    sees(&agent, "watched", fresh(&[])).await;
    assert!(agent.status().await["cache"]["stale"].as_u64() > Some(1500));
}

#[tokio::test]
async fn new_names_hold_up_neither_eureka_nor_prometheus() {
    let Scene { agent, link, nodes, target: _target, zk: _zk } = Scene::start(secs(60)).await;
    nodes.register("cart", "doomed", "192.0.2.1", 80).await;
    link.latency(ms(15));
    let churn = async {
        for number in 0.. {
            nodes.register(&format!("job{number}"), "a", "192.0.2.2", 80).await;
            tokio::time::sleep(ms(50)).await;
        }
    };
    let is_listed = async || agent.http.get("/eureka/apps").await.text.contains("doomed");
    let callers = async {
        eventually_eq(true, is_listed).await;
        nodes.remove("/services/cart/doomed").await;
        eventually_eq(false, is_listed).await;
        holds_for(secs(2), "targets are served", async || agent.http.get("/v1/prometheus/targets").await.status == 200)
            .await;
    };
    tokio::select! {
        () = churn => {}
        () = callers => {}
    }
}

#[tokio::test]
async fn large_nodes_in_many_services_are_no_more_in_flight_than_in_one() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    let nodes = zk.client().await;
    for number in 0..10 {
        let name = format!("s{number}");
        nodes.put(&format!("/services/{name}"), "").await;
        create_all(&nodes, (0..4).map(|number| instance(&name, number, MEGABYTE))).await;
    }
    let agent = Agent::start(&link, "").await;
    link.latency(ms(50));
    eventually_eq(200, async || agent.http.get("/v1/prometheus/targets").await.status).await;
    assert_eq!(agent.status().await["cache"]["skipped"], 40);
    assert!(link.most_bytes_in_flight() < 6 * MEGABYTE, "{}", link.most_bytes_in_flight());
}

#[tokio::test]
async fn a_refused_registration_fetches_its_large_neighbours_only_at_first() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    nodes.put("/services/orders", "").await;
    create_all(&nodes, (0..6).map(|number| instance("orders", number, MEGABYTE))).await;
    let config =
        json!({"registries": [{"layout": "plain", "root": "/services"}], "services": [target.service("orders")]});
    let agent = Agent::start(&link, config).await;
    assert_contains(registration(&agent, "orders-1", "refused").await, "curator");
    link.reset_counts();
    holds_for(secs(2), "little is read", async || link.reply_bytes() < MEGABYTE).await;
}

#[tokio::test]
async fn a_session_holds_no_more_paths_than_the_server_can_log() {
    let properties = vec!["jute.maxbuffer=65536".into()];
    let zk = Zookeeper::start_with(ZookeeperOptions { properties, ..ZookeeperOptions::default() }).await;
    let roomy = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let part = "n".repeat(240);
    let name = |number: usize| format!("s{number}/{part}/{part}/{part}");
    let service = |number| json!({"name": name(number), "id": format!("{number}{part}"), "port": target.port()});
    let services = Vec::from_iter((0..200).map(service));
    let agent = Agent::start(&roomy, json!({"services": services})).await;
    let count = async |state| agent.metric("zoocar_registrations", &[("state", state)]).await as usize;
    eventually_eq(200, async || count("registered").await).await;

    agent.reload(json!({"zookeeper": {"servers": zk.to_string()}, "services": services})).await;
    let registered = eventually("each is decided", async || {
        let registered = count("registered").await;
        let refused = count("refused").await;
        (refused > 0 && registered + refused == 200).then_some(registered)
    })
    .await;
    assert!((100..=131_072 / 1000).contains(&registered), "{registered}");
    assert_eq!(nodes.children("/services").await.len(), registered);
}

#[tokio::test]
async fn a_deleted_name_soon_holds_nothing() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    for name in ["job", "orders"] {
        nodes.register(name, "a", "192.0.2.1", 80).await;
    }
    // Sweeps come twice in this time, so one sees the deletion well before the name has been idle for that long.
    let agent = Agent::start(&zk, json!({"cache": {"idle": "12s"}})).await;
    agent.http.get("/v1/prometheus/targets").await.expect(200);
    let watches = agent.metric("zoocar_zookeeper_watches", &[]).await;
    nodes.remove("/services/job/a").await;
    nodes.remove("/services/job").await;
    eventually_eq(1, async || agent.status().await["cache"]["services"].take()).await;
    eventually_eq(watches - 1.0, async || agent.metric("zoocar_zookeeper_watches", &[]).await).await;
    assert_eq!(agent.ids("job").await, [""; 0]);
}
