//! What the cache believes, and what it costs ZooKeeper.

use futures_util::future::join_all;

use crate::support::dns::{RecordType, ResponseCode, question};
use crate::support::*;

#[tokio::test]
async fn a_service_that_empties_is_believed() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register_many("orders", 20).await;
    // No wait below outlasts this hold, so none can pass by sitting it out.
    let agent = Agent::start(&zk, "cache: {hold: 1h}").await;
    assert_eq!(agent.ids("orders").await.len(), 20);

    for id in nodes.children("/services/orders").await {
        nodes.remove(&format!("/services/orders/{id}")).await;
    }
    agent.lists("orders", &[]).await;
    assert_eq!(agent.lookup("orders").await["stale"], false);
    assert!(agent.dns.addresses("orders").await.is_empty());
}

#[tokio::test]
async fn with_no_cache_and_no_zookeeper_the_agent_says_that_it_cannot_know() {
    let mut zk = Zookeeper::stopped(ZookeeperOptions::default());
    let mut agent = Agent::new(&zk, "watch: [watched]");
    agent.launch().await;

    for service in ["watched", "orders"] {
        assert_contains(agent.http.get(&format!("/v1/services/{service}")).await.error(503), "ZooKeeper");
        for kind in [RecordType::A, RecordType::SRV] {
            let reply = agent.dns.query(&format!("{service}.service.zk.internal"), kind).await;
            assert_eq!(reply.metadata.response_code, ResponseCode::ServFail);
        }
    }
    agent.http.get("/v1/services").await.error(503);
    agent.http.get("/healthz").await.expect(200);
    agent.ready().await;
    assert_ne!(agent.status().await["zookeeper"]["state"], "connected");
    assert_eq!(agent.metric("zoocar_lookups_total", &[("interface", "dns"), ("result", "unavailable")]).await, 4.0);

    zk.restart().await;
    zk.client().await.register("orders", "a", "192.0.2.1", 80).await;
    agent.lists("orders", &["a"]).await;
}

#[tokio::test]
async fn the_very_first_lookup_is_right() {
    let zk = Zookeeper::start().await;
    zk.client().await.register("orders", "a", "192.0.2.1", 80).await;

    let mut by_http = Agent::new(&zk, "");
    by_http.launch().await;
    assert_eq!(by_http.ids("orders").await, ["a"]);

    let mut by_dns = Agent::new(&zk, "");
    by_dns.launch().await;
    assert_eq!(by_dns.dns.addresses("ORDERS").await, ["192.0.2.1"]);
}

#[tokio::test]
async fn one_new_instance_costs_one_read_whatever_the_size_and_the_audience() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let proxy = Proxy::start(zk.address).await;
    nodes.register_many("orders", 1000).await;
    let agent = Agent::start(&proxy, unpublished("")).await;
    agent.counts("orders", 1000).await;
    let before = agent.lookup("orders").await;
    // An older server cannot read in bulk.
    let load = if runs_old_zookeeper() { 1000..1100 } else { 1..100 };
    assert!(load.contains(&proxy.requests(Opcode::READS)), "{} reads", proxy.requests(Opcode::READS));

    let descriptors = agent.process().fds();
    let poll = format!("/v1/services/orders?index={}&wait=60s", before["index"]);
    let change = async {
        eventually("the polls are waiting", async || agent.process().fds() >= descriptors + 499).await;
        proxy.reset_counts();
        nodes.register("orders", "newcomer", "192.0.2.1", 80).await;
    };
    let (replies, ()) = tokio::join!(join_all((0..500).map(|_| agent.http.get(&poll))), change);

    assert_eq!(pluck(&replies[0].json()["instances"], "id").len(), 1001);
    assert!(replies.iter().all(|reply| reply.text == replies[0].text));
    assert!((1..=3).contains(&proxy.requests(Opcode::READS)), "{} reads", proxy.requests(Opcode::READS));
    // An older server does not say which child is new, so the directory is listed, and so is the persistent newcomer.
    let (listings, bytes) = if runs_old_zookeeper() { (2, 10_000) } else { (0, 2000) };
    assert_eq!(proxy.requests(Opcode::LISTINGS), listings);
    assert!(proxy.reply_bytes() < bytes, "{} bytes", proxy.reply_bytes());
}

#[tokio::test]
async fn a_service_can_be_watched_before_it_exists_and_across_its_deletion() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, unpublished("watch: [watched]")).await;
    for service in ["watched", "asked-for"] {
        assert!(agent.ids(service).await.is_empty());
        assert!(agent.dns.addresses(service).await.is_empty());
    }
    assert_eq!(nodes.children("/").await, ["zookeeper"], "lookups create no nodes");

    for service in ["watched", "asked-for"] {
        for doomed in [&format!("/services/{service}"), "/services"] {
            nodes.register(service, "a", "192.0.2.1", 80).await;
            agent.lists(service, &["a"]).await;
            nodes.remove(doomed).await;
            agent.lists(service, &[]).await;
        }
        nodes.register(service, "b", "192.0.2.2", 80).await;
        agent.lists(service, &["b"]).await;
    }
}

#[tokio::test]
async fn made_up_names_cost_no_memory_watches_or_series() {
    let zk = Zookeeper::start().await;
    let proxy = Proxy::start(zk.address).await;
    zk.client().await.register("orders", "a", "192.0.2.1", 80).await;
    let agent = Agent::start(&proxy, unpublished("")).await;
    agent.lists("orders", &["a"]).await;

    // A thousand names: most by DNS, in bursts that fit a socket's buffer.
    let socket = agent.dns.socket().await;
    let mut query = question("00000000.service.zk.internal", RecordType::A, None).to_vec().unwrap();
    let mut ask = async |thousand: usize| {
        for burst in 0..20 {
            for n in 0..49 {
                query[13..21].copy_from_slice(format!("{thousand:03}x{burst:02}{n:02}").as_bytes());
                socket.send(&query).await.unwrap();
            }
            for _ in 0..49 {
                let mut reply = [0; 512];
                promptly("a DNS reply", socket.recv(&mut reply)).await.unwrap();
                assert_eq!(reply[3] & 0xf, ResponseCode::NXDomain.low());
            }
            assert!(agent.ids(&format!("made-up-{thousand}-{burst}")).await.is_empty());
        }
    };
    let series = async || agent.http.get("/metrics").await.text.lines().count();

    ask(0).await;
    let memory = agent.process().rss();
    let watches = zk.figure("zk_watch_count").await;
    let series_before = series().await;
    proxy.reset_counts();
    for thousand in 1..=100 {
        ask(thousand).await;
    }

    assert!(agent.process().rss() < memory + (3 << 20), "from {memory} to {} bytes", agent.process().rss());
    assert_eq!(zk.figure("zk_watch_count").await, watches);
    assert_eq!(series().await, series_before);
    assert_eq!(agent.ids("orders").await, ["a"]);
    assert_eq!(proxy.requests(&[Opcode::LISTINGS, &[Opcode::AddWatch]].concat()), 0);
    // On a slow machine the audit has come round, which reads the two directories.
    assert!(proxy.requests(Opcode::READS) <= 10, "{}", proxy.requests(Opcode::READS));
}

#[tokio::test]
async fn bad_nodes_are_skipped_and_counted() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let nested = "[".repeat(100_000);
    let bad: [&[u8]; 8] = [
        b"",
        b"not json",
        b"\xff\xfe\x00",
        b"null",
        nested.as_bytes(),
        br#"{"address":"192.0.2.9","port":"http"}"#,
        br#"{"address":"192.0.2.9","port":70000}"#,
        br#"{"address":"192.0.2.9","port":-1}"#,
    ];
    let spoil = async |round: &str| {
        for (n, data) in bad.iter().enumerate() {
            nodes.put(&format!("/services/orders/{round}-{n}"), data).await;
        }
    };
    nodes.register("orders", "good", "192.0.2.1", 80).await;
    nodes.register_with("orders", "unknown-payload", json!({"payload": {"@class": "com.example.Unknown"}})).await;
    nodes.register_with("orders", "list-payload", json!({"payload": ["java.lang.Long", 5]})).await;
    spoil("at-load").await;

    let agent = Agent::start(&zk, "").await;
    let skipped = async || agent.metric("zoocar_cache_skipped_nodes_total", &[]).await;
    assert_eq!(agent.ids("orders").await, ["good", "list-payload", "unknown-payload"]);
    eventually_eq(8.0, skipped).await;

    spoil("later").await;
    nodes.put("/services/orders/good/child", "not an instance").await;
    nodes.put("/services/orders/list-payload", "overwritten").await;
    for n in 0..50 {
        let path = format!("/services/orders/vanishing-{n}");
        let options = zookeeper_client::CreateMode::Ephemeral.with_acls(zookeeper_client::Acls::anyone_all());
        let data = curator_node("orders", &format!("vanishing-{n}"), "192.0.2.4", 80).to_string();
        tokio::try_join!(nodes.create(&path, data.as_bytes(), &options), nodes.delete(&path, None)).unwrap();
    }
    nodes.register("orders", "last", "192.0.2.2", 80).await;
    agent.lists("orders", &["good", "last", "unknown-payload"]).await;
    eventually_eq(18.0, skipped).await;

    nodes.register("orders", "later-1", "192.0.2.3", 80).await;
    agent.lists("orders", &["good", "last", "later-1", "unknown-payload"]).await;
}

#[tokio::test]
async fn an_idle_service_is_dropped_and_loads_again() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let proxy = Proxy::start(zk.address).await;
    for service in ["watched", "busy", "streamed", "idle"] {
        nodes.register(service, "a", "192.0.2.1", 80).await;
    }
    let agent = Agent::start(&proxy, unpublished("{watch: [watched], cache: {idle: 2s}}")).await;
    let mut events = agent.http.events("/v1/services/streamed/events").await;
    events.next().await;
    proxy.reset_counts();
    assert_eq!(agent.ids("idle").await, ["a"]);

    let cached_while_busy = async || {
        assert_eq!(agent.dns.addresses("busy").await, ["192.0.2.1"]);
        agent.metric("zoocar_cache_services", &[]).await
    };
    eventually_eq(3.0, cached_while_busy).await;
    // The agent removes no watch from an older server, but it lets each lapse when it fires.
    eventually_eq(!runs_old_zookeeper(), async || proxy.requests(&[Opcode::RemoveWatches]) > 0).await;

    proxy.reset_counts();
    nodes.register("idle", "b", "192.0.2.2", 80).await;
    nodes.register("streamed", "a", "192.0.2.1", 81).await;
    assert_eq!(pluck(&events.next().await.1["upserted"], "id"), ["a"]);
    assert_eq!((proxy.requests(Opcode::READS), proxy.requests(Opcode::LISTINGS)), (1, 0));
    assert_eq!(agent.ids("idle").await, ["a", "b"]);
}
