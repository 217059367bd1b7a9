//! Past a limit the caller is refused, and the agent's own work goes on.

use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::offline;
use crate::support::*;

async fn send(agent: &Agent, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(agent.http_address).await.unwrap();
    stream.write_all(bytes.as_ref()).await.unwrap();
    stream
}

/// All that the agent says before it closes the connection.
async fn last_words(mut stream: TcpStream) -> String {
    let mut text = String::new();
    promptly("the connection is closed", stream.read_to_string(&mut text)).await.unwrap();
    text
}

/// Makes the target sick and then well, and sees both reach ZooKeeper in the session that the agent began with.
async fn work_goes_on(agent: &Agent, target: &Target, nodes: &Nodes) {
    target.set(Behaviour::Status(503));
    eventually_eq(None, async || nodes.node("/services/orders/orders-1").await).await;
    target.set(Behaviour::Status(200));
    eventually("it is back", async || nodes.node("/services/orders/orders-1").await).await;
    assert_eq!(agent.metric("zoocar_zookeeper_sessions_total", &[]).await, 1.0);
}

#[tokio::test]
async fn large_and_slow_requests_are_refused() {
    let agent = offline(json!({"http": {"writable": ["*"]}})).await;
    let put = |rest: &str| format!("PUT /v1/local/a HTTP/1.1\r\nhost: localhost\r\n{rest}");
    let idle = send(&agent, "").await;
    let slow_body = send(&agent, put("content-length: 9\r\n\r\n{")).await;
    let (mut slow_head, mut dripping) = send(&agent, put("x-slow: ")).await.into_split();
    let _drip = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        while dripping.write_all(b"x").await.is_ok() {
            tokio::time::sleep(ms(500)).await;
        }
    }));

    let filler = "x".repeat(200_000);
    for (request, status, cause) in [
        (put("content-length: 10000000000\r\n\r\n"), 413, "64 KiB"),
        (put(&format!("content-length: 200000\r\n\r\n{filler}")), 413, "64 KiB"),
        (put(&format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n{filler}\r\n", filler.len())), 413, "64 KiB"),
        (put(&format!("x-large: {}\r\n\r\n", &filler[..40_000])), 431, "Too Large"),
        (put(&format!("{}\r\n", "x-many: 1\r\n".repeat(101))), 431, "Too Large"),
    ] {
        let reply = last_words(send(&agent, request).await).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")) && reply.contains(cause), "{reply}");
    }
    let large = json!({"name": "a", "port": free_port(), "lease": "1h", "metadata": {"k": filler[..60_000]}});
    agent.http.put("/v1/local/a", large).await.expect(200);
    assert_contains(agent.http.put("/v1/local/a/drain", json!({"reason": filler[..1025]})).await.error(400), "1024");

    assert_contains(last_words(slow_body).await, "the body must arrive within 5s");
    let mut reply = String::new();
    promptly("a refusal", slow_head.read_to_string(&mut reply)).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 408 ") && reply.contains("the headers must arrive within 12s"), "{reply}");
    assert_eq!(last_words(idle).await, "");
    assert_eq!(agent.metric("zoocar_rejected_total", &[("reason", "limit")]).await, 7.0);
}

#[tokio::test]
async fn polls_and_connections_past_the_limit_are_refused_until_others_leave() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let mut agent = Agent::new(&zk, json!({"services": [target.service("orders")]}));
    agent.wrapper = vec!["prlimit".into(), "--nofile=500".into()];
    nodes.register("quiet", "a", "192.0.2.1", 80).await;
    agent.launch().await;
    agent.connected().await;
    let limits = agent.status().await["limits"].take();
    assert_eq!((&limits["connections"], &limits["waiting"]), (&json!(250), &json!(200)));
    agent.lists("orders", &["orders-1"]).await;
    agent.lists("quiet", &["a"]).await;

    let poll = format!("/v1/services/quiet?index={}&wait=5m", agent.lookup("quiet").await["index"]);
    let get = |path: &str| format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
    let waiting = async || agent.metric("zoocar_http_waiting_requests", &[]).await;
    let mut held = Vec::new();
    for path in [&poll, "/v1/services/quiet/events"].repeat(100) {
        held.push(send(&agent, get(path)).await);
    }
    eventually_eq(200.0, waiting).await;
    for path in [&poll, "/v1/services/quiet/events"] {
        let refusal = agent.http.get(path).await;
        assert_eq!(refusal.header("retry-after"), "1");
        assert_contains(refusal.error(429), "the limit is 200");
    }
    assert_eq!(agent.ids("quiet").await, ["a"]);

    for _ in 0..60 {
        held.push(send(&agent, "").await);
    }
    let reply = last_words(send(&agent, get("/v1/services/quiet")).await).await;
    assert!(reply.starts_with("HTTP/1.1 503 ") && reply.contains("too many connections"), "{reply}");
    for probe in ["/healthz", "/readyz"] {
        assert_contains(last_words(send(&agent, get(probe)).await).await, "200 OK");
    }
    work_goes_on(&agent, &target, &nodes).await;
    assert_eq!(agent.dns.addresses("quiet").await, ["192.0.2.1"]);
    agent.cli(&["drain", "orders-1"]).await.success();

    drop(held);
    eventually_eq(0.0, waiting).await;
    assert_contains(last_words(send(&agent, get("/v1/services/quiet")).await).await, "200 OK");
}

#[tokio::test]
async fn registrations_are_bounded_and_a_flood_of_requests_holds_up_no_verdict() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let port = free_port();
    let config = json!({"http": {"writable": ["batch"]}, "services": [target.service("orders")]});
    let agent = Agent::start(&zk, config).await;
    let register = async |n: usize| {
        agent.http.put(&format!("/v1/local/b{n}"), json!({"name": "batch", "port": port, "lease": "1h"})).await
    };
    let statuses: Vec<_> = stream::iter(0..1010).map(register).buffered(100).map(|reply| reply.status).collect().await;
    assert_eq!([200, 429].map(|wanted| statuses.iter().filter(|status| **status == wanted).count()), [1000, 10]);
    assert_contains(register(2000).await.error(429), "the limit is 1000 run-time registrations");
    register(0).await.expect(200);
    eventually_eq(1000, async || nodes.children("/services/batch").await.len()).await;

    let unknown = format!("/v1/local/{}/heartbeat", "b".repeat(10_000));
    let flood = stream::repeat(["/v1/local/b1/heartbeat", &unknown]).flat_map(stream::iter);
    let flood = flood.for_each_concurrent(100, async |path| _ = agent.http.put(path, Value::Null).await);
    tokio::select! {
        () = flood => unreachable!(),
        () = work_goes_on(&agent, &target, &nodes) => {}
    }
    agent.http.delete("/v1/local/b0").await.expect(204);
    register(2000).await.expect(200);
}

#[tokio::test]
async fn the_probes_of_run_time_registrations_are_bounded() {
    let agent = offline(json!({})).await;
    let port = free_port();
    let with_checks = |count: u32| {
        let checks = (1..=count).map(|fall| json!({"tcp": port, "interval": "10ms", "fall": fall}));
        json!({"name": "a", "port": port, "checks": Vec::from_iter(checks)})
    };
    assert_contains(agent.control.put("/v1/local/a", with_checks(17)).await.error(400), "16 checks");
    agent.control.put("/v1/local/a", with_checks(1)).await.expect(200);
    assert_contains(agent.control.put("/v1/local/b", with_checks(10)).await.error(429), "1000 probes a second");
}
