//! Waiting for a change: long polls, conditional requests and server-sent events.

use std::time::Instant;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

use crate::support::*;

async fn with_orders() -> (Zookeeper, Nodes, Agent) {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    let agent = Agent::start(&zk, "").await;
    (zk, nodes, agent)
}

#[tokio::test]
async fn a_long_poll_waits_for_its_own_service_only() {
    let (_zk, nodes, agent) = with_orders().await;
    let index = agent.lookup("orders").await["index"].take();

    let start = Instant::now();
    assert_eq!(agent.lookup(&format!("orders?index={index}&wait=300ms")).await["index"], index);
    assert!(start.elapsed() >= ms(300));

    let poll = format!("orders?index={index}&wait=60s");
    let changes = async {
        for n in 0..20 {
            nodes.register("other", &format!("i{n}"), "192.0.2.9", 80).await;
            agent.counts("other", n + 1).await;
        }
        nodes.register("orders", "b", "192.0.2.2", 80).await;
    };
    let (reply, ()) = tokio::join!(promptly("the poll", agent.lookup(&poll)), changes);
    assert_eq!(pluck(&reply["instances"], "id"), ["a", "b"]);
    assert_ne!(reply["index"], index);
}

#[tokio::test]
async fn any_of_several_entity_tags_matches() {
    let (_zk, _nodes, agent) = with_orders().await;
    let tags = format!("\"1\", W/\"{}\"", agent.lookup("orders").await["index"]);
    for tags in [&*tags, "*"] {
        let start = Instant::now();
        agent.http.get_with("/v1/services/orders?wait=300ms", &[("if-none-match", tags)]).await.expect(304);
        assert!(start.elapsed() >= ms(300), "{tags}");
    }
}

#[tokio::test]
async fn a_long_poll_sees_a_service_appear() {
    let (_zk, nodes, agent) = with_orders().await;
    let poll = format!("future?index={}&wait=60s", agent.lookup("future").await["index"]);
    let mut waiting = Box::pin(agent.lookup(&poll));
    assert!(tokio::time::timeout(ms(300), &mut waiting).await.is_err());

    nodes.register("future", "a", "192.0.2.1", 80).await;
    let mut reply = promptly("the poll", waiting).await;
    // The directory is created before its first instance, which may count as a change of its own.
    if reply["instances"] == json!([]) {
        reply = agent.lookup(&format!("future?index={}&wait=20s", reply["index"])).await;
    }
    assert_eq!(pluck(&reply["instances"], "id"), ["a"]);
}

#[tokio::test]
async fn an_index_from_before_a_restart_returns_at_once() {
    let (_zk, nodes, mut agent) = with_orders().await;
    let index = agent.lookup("orders").await["index"].take();
    agent.stop(Signal::SIGTERM).await;
    nodes.register("orders", "a", "192.0.2.2", 80).await;
    agent.launch().await;
    eventually_eq("192.0.2.2", async || agent.lookup("orders").await["instances"][0]["address"].take()).await;

    for index in [index, json!(0), json!((1_u64 << 53) - 1)] {
        let reply = promptly("the poll", agent.lookup(&format!("orders?index={index}&wait=60s"))).await;
        assert_ne!(reply["index"], index);
    }
}

#[tokio::test]
async fn an_etag_matches_until_the_list_changes() {
    let (_zk, nodes, agent) = with_orders().await;
    let first = agent.http.get("/v1/services/orders").await.expect(200);
    let condition = [("if-none-match", first.header("etag"))];

    let unchanged = agent.http.get_with("/v1/services/orders", &condition).await.expect(304);
    assert_eq!((unchanged.header("etag"), &*unchanged.text), (first.header("etag"), ""));

    nodes.register("orders", "b", "192.0.2.2", 80).await;
    agent.lists("orders", &["a", "b"]).await;
    let changed = agent.http.get_with("/v1/services/orders", &condition).await.expect(200);
    assert_ne!(changed.header("etag"), first.header("etag"));
}

#[tokio::test]
async fn events_give_the_list_and_then_each_change() {
    let (_zk, nodes, agent) = with_orders().await;
    let mut events = agent.http.events("/v1/services/orders/events").await;
    assert_eq!(events.next().await, ("list".into(), agent.lookup("orders").await));
    let mut change = async || {
        let (name, data) = events.next().await;
        assert_eq!((&*name, &data["index"]), ("change", &agent.lookup("orders").await["index"]));
        json!([pluck(&data["upserted"], "address"), data["removed"]])
    };

    nodes.register("orders", "b", "192.0.2.2", 80).await;
    assert_eq!(change().await, json!([["192.0.2.2"], []]));
    nodes.register("orders", "b", "192.0.2.3", 80).await;
    assert_eq!(change().await, json!([["192.0.2.3"], []]));
    nodes.remove("/services/orders/a").await;
    assert_eq!(change().await, json!([[], ["a"]]));
    nodes.register_with("orders", "b", json!({"enabled": false})).await;
    assert_eq!(change().await, json!([[], ["b"]]));
}

#[tokio::test]
async fn a_stalled_event_reader_delays_nobody_and_piles_nothing_up() {
    let (_zk, nodes, agent) = with_orders().await;
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stalled = socket.connect(agent.http_address).await.unwrap();
    stalled.write_all(b"GET /v1/services/orders/events HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
    stalled.read_u8().await.unwrap();
    let mut events = agent.http.events("/v1/services/orders/events").await;
    events.next().await;

    // 16 MB in all, which is several times what the kernel buffers for a connection.
    let padding = "x".repeat(40_000);
    let mut memory = 0;
    for port in 1..=400 {
        nodes.register_with("orders", "a", json!({"port": port, "zoocar": {"metadata": {"padding": padding}}})).await;
        let instance = events.next().await.1["upserted"][0].take();
        assert_eq!((&instance["port"], &instance["metadata"]["padding"]), (&json!(port), &json!(padding)));
        if port == 20 {
            memory = agent.process().rss();
        }
    }
    assert!(agent.process().rss() < memory + (5 << 20), "from {memory} to {} bytes", agent.process().rss());
}

#[tokio::test]
async fn the_memory_of_closed_long_polls_goes_back_to_the_host() {
    let (_zk, _nodes, agent) = with_orders().await;
    let index = agent.lookup("orders").await["index"].take();
    let request = format!("GET /v1/services/orders?index={index}&wait=5m HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let before = agent.process().private_memory();
    let added = || agent.process().private_memory().saturating_sub(before);

    let mut polls = Vec::new();
    for _ in 0..400 {
        let mut poll = tokio::net::TcpStream::connect(agent.http_address).await.unwrap();
        poll.write_all(request.as_bytes()).await.unwrap();
        polls.push(poll);
    }
    eventually("every poll waits", async || agent.metric("zoocar_http_waiting_requests", &[]).await == 400.0).await;
    let peak = added();

    // The newest one stays, and so keeps the end of the heap in use.
    let _newest = polls.pop();
    drop(polls);
    eventually("half of the memory is back", async || added() < peak / 2).await;
}
