//! What the view costs ZooKeeper.

use crate::*;

#[tokio::test]
async fn only_an_agent_that_is_asked_reads_and_it_reads_only_what_it_is_asked() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    // An agent that misses its root samples the whole ensemble for a registry, and those reads would count here.
    nodes.put("/services", "").await;
    let crowd = Vec::from_iter((1..=100).map(|n| with(idle("crowd"), json!({"id": format!("crowd-{n}")}))));
    let crowded = Agent::start(&zk, json!({"services": crowd})).await;
    let _owner = Agent::start(&zk, json!({"services": [drained("orders", 1)]})).await;
    let link = Proxy::start(zk.address).await;
    let asked = Agent::start(&link, json!({"cache": {"idle": "3s"}})).await;
    holds_children(&nodes, PAGES, 5).await;
    let watches = async || asked.metric("zoocar_zookeeper_watches", &[]).await;
    let held = async || asked.metric("zoocar_fleet_cached_nodes", &[]).await;
    let rewrite_crowd = async |reason: &str| {
        let writes = async || crowded.metric("zoocar_fleet_writes_total", &[]).await;
        let before = writes().await;
        crowded.control.put("/v1/local/crowd-1/drain", json!({"reason": reason})).await.expect(200);
        eventually("the crowd's page is written", async || writes().await > before).await;
    };

    rewrite_crowd("first").await;
    let idle_watches = watches().await;
    assert_eq!(held().await, 0.0);
    shows(&asked, "orders", &["orders-1 drained"]).await;
    assert_eq!((held().await, watches().await), (2.0, idle_watches + 1.0));
    rewrite_crowd("second").await;
    shows(&asked, "orders", &["orders-1 drained"]).await;
    // Either page of the crowd is larger than this.
    assert!(link.reply_bytes() < 6000, "{}", link.reply_bytes());

    assert_eq!(states(&fleet(&asked, "").await).len(), 101);
    eventually_eq((0.0, idle_watches), async || (held().await, watches().await)).await;
    shows(&asked, "orders", &["orders-1 drained"]).await;
}

#[tokio::test]
async fn a_healthy_agent_writes_one_node_once_and_a_flapping_service_few() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let services = Vec::from_iter((1..=5).map(|n| unchecked(&format!("s{n}"), n)));
    let agent = Agent::start(&zk, json!({"services": services})).await;
    let writes = async || agent.metric("zoocar_fleet_writes_total", &[]).await;
    shows(&agent, "", &["s1-1 registered", "s2-1 registered", "s3-1 registered", "s4-1 registered", "s5-1 registered"])
        .await;
    holds_children(&nodes, PAGES, 1).await;
    let roster = format!("{PAGES}/{}", nodes.children(PAGES).await[0]);
    let written = nodes.node(&roster).await;
    let before = writes().await;

    let began = std::time::Instant::now();
    for _ in 0..25 {
        agent.control.put("/v1/local/s1-1/drain", json!({})).await.expect(200);
        tokio::time::sleep(ms(100)).await;
        agent.control.delete("/v1/local/s1-1/drain").await.expect(200);
        tokio::time::sleep(ms(100)).await;
    }
    let allowed = before + 7.0 + began.elapsed().as_secs_f64() / 5.0;
    assert!(writes().await <= allowed, "{} of {allowed}", writes().await);
    shows(&agent, "s1", &["s1-1 registered"]).await;
    holds_children(&nodes, PAGES, 1).await;
    assert_eq!(nodes.node(&roster).await, written);
}

#[tokio::test]
async fn thousands_of_services_that_are_down_all_show_from_few_nodes() {
    let count = scaled(1500, 10_000);
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let service =
        |n| json!({"name": format!("s{n}"), "id": format!("s{n}-1"), "port": "none", "checks": [{"ttl": "1s"}]});
    let mut owner = Agent::new(&zk, json!({"services": Vec::from_iter((1..=count).map(service))}));
    owner.spawn();
    let asked = Agent::start(&zk, "").await;
    within(secs(120), "all are down", async || {
        states(&fleet(&asked, "").await).iter().filter(|state| state.ends_with(" down")).count() == count
    })
    .await;
    shows(&asked, "s1234", &["s1234-1 down"]).await;
    assert!(nodes.children(PAGES).await.len() <= 40);
}

#[tokio::test]
async fn a_server_that_takes_only_small_requests_gets_small_pages() {
    let options = ZookeeperOptions { properties: vec!["jute.maxbuffer=16000".into()], ..Default::default() };
    let zk = Zookeeper::start_with(options).await;
    let mut services = Vec::from_iter((1..=300).map(|n| idle(&format!("s{n}"))));
    services.push(unchecked("orders", 1000));
    let agent = Agent::start(&zk, json!({"services": services})).await;
    shows(&agent, "s300", &["s300-1 drained"]).await;
    shows(&agent, "orders", &["orders-1 registered"]).await;
    assert_eq!(agent.log().matches("lost the connection").count(), 1);
}
