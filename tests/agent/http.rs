//! The HTTP API's routes, guards and refusals.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn filters_narrow_a_lookup() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    for (id, fields) in [
        ("a", json!({"zoocar": {"tags": ["v1", "blue"], "zone": "east", "metadata": {"team": "a&b c"}}})),
        ("b", json!({"zoocar": {"tags": ["v2", "blue"], "zone": "west", "metadata": {"team": "other"}}})),
        ("bare", json!({})),
        ("disabled", json!({"enabled": false, "zoocar": {"tags": ["v2"]}})),
        ("portless", json!({"port": null})),
    ] {
        nodes.register_with("orders", id, fields).await;
    }
    let agent = Agent::start(&zk, "").await;

    for (query, ids) in [
        ("", "a b bare"),
        ("tag=blue", "a b"),
        ("tag=blue&tag=v2", "b"),
        ("tag=v1&tag=v2", ""),
        ("zone=east", "a"),
        ("meta.team=a%26b+c", "a"),
        ("meta.team=other&zone=east", ""),
        ("meta.missing=x", ""),
        ("all=true", "a b bare disabled portless"),
        ("all=true&tag=v2", "b disabled"),
    ] {
        assert_eq!(agent.ids(&format!("orders?{query}")).await.join(" "), ids, "{query}");
    }
}

#[tokio::test]
async fn names_and_single_instances_are_served_on_both_listeners() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("orders", "192.0.2.1:80", "192.0.2.1", 80).await;
    nodes.register("café au lait", "a b", "192.0.2.2", 80).await;
    let agent = Agent::start(&zk, "").await;

    for api in [&agent.http, &agent.control] {
        assert_eq!(api.json("/v1/services").await, json!({"services": ["café au lait", "orders"], "stale": false}));
        let list = api.get("/v1/services/orders").await.expect(200);
        assert_contains(list.header("content-type"), "application/json");
        assert_eq!(api.json("/v1/services/orders/instances/192.0.2.1:80").await, list.json()["instances"][0]);
        assert_eq!(api.json("/v1/services/caf%C3%A9%20au%20lait/instances/a%20b").await["address"], "192.0.2.2");
        api.get("/v1/services/orders/instances/nobody").await.error(404);
    }

    nodes.remove("/services/café au lait").await;
    eventually_eq(json!(["orders"]), async || agent.http.json("/v1/services").await["services"].take()).await;
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused() {
    let metrics = free_address();
    let config =
        json!({"http": {"allowed_hosts": ["agent.example", "proxy.example:8080"]}, "metrics": {"listen": metrics}});
    let mut agent = Agent::new(free_address(), config);
    agent.launch().await;
    let with = async |name, value| agent.http.get_with("/v1/local", &[(name, value)]).await;

    for host in ["localhost", "LOCALHOST:8761", "127.0.0.1", "192.0.2.1:80", "[::1]", "[::1]:80", "agent.example:80"] {
        assert_eq!(with("host", host).await.status, 200, "{host}");
    }
    with("host", "proxy.example:8080").await.expect(200);
    for host in
        ["other.example", "proxy.example:80", "localhost.other.example", "127.0.0.1.other.example:80", "xagent.example"]
    {
        assert_contains(with("host", host).await.error(403), "allowed_hosts");
    }
    let own = agent.http.url("");
    with("origin", &own).await.expect(200);
    for origin in ["http://other.example", "http://localhost.other.example", "http://192.0.2.1", "null"] {
        assert_eq!(with("origin", origin).await.status, 403, "{origin}");
    }

    for path in ["/metrics", "/healthz", "/readyz"] {
        let scrape = async || Http::tcp(metrics).get_with(path, &[("host", "other.example")]).await.status;
        eventually_eq(200, scrape).await;
    }
    Http::tcp(metrics).get("/v1/local").await.error(404);
}

#[tokio::test]
async fn a_client_that_closes_its_sending_half_gets_the_whole_reply() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    // A few large instances make a long reply, and load within a lookup's wait on any server.
    for number in 0..20 {
        nodes.register_with("orders", &format!("i{number}"), json!({"payload": {"note": "x".repeat(8000)}})).await;
    }
    let agent = Agent::start(&zk, "").await;

    // Neither reply is ready at once: one needs a first load, and the other another thread.
    for (path, key, least_bytes) in [("/v1/services/orders", "instances", 160_000), ("/v1/status", "services", 0)] {
        let mut stream = TcpStream::connect(agent.http_address).await.unwrap();
        let mut reply = String::new();
        stream.write_all(format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n").as_bytes()).await.unwrap();
        stream.shutdown().await.unwrap();
        promptly("the reply and the close", stream.read_to_string(&mut reply)).await.unwrap();
        let body: Value = serde_json::from_str(reply.split_once("\r\n\r\n").expect(path).1).unwrap();
        assert!(body[key].is_array() && reply.len() > least_bytes, "{reply}");
    }
}

/// Sends the bytes, and returns the reply's status if there is a reply.
async fn status_for(address: SocketAddr, request: &[u8]) -> Option<u16> {
    let mut stream = TcpStream::connect(address).await.unwrap();
    // The agent may answer and close before it has read everything.
    _ = stream.write_all(request).await;
    let mut start = [0; 12];
    promptly("a reply or a close", stream.read_exact(&mut start)).await.ok()?;
    str::from_utf8(&start[9..]).unwrap().parse().ok()
}

#[tokio::test]
async fn malformed_requests_get_a_refusal_and_harm_nothing() {
    let zk = Zookeeper::start().await;
    zk.client().await.register("orders", "a", "192.0.2.1", 80).await;
    let agent = Agent::start(&zk, "").await;
    let mut unfinished = TcpStream::connect(agent.http_address).await.unwrap();
    unfinished.write_all(b"GET /v1/serv").await.unwrap();

    for (query, cause) in
        [("index=abc", "index"), ("index=-1", "index"), ("index=1&wait=soon", "wait"), ("all=maybe", "all")]
    {
        assert_contains(agent.http.get(&format!("/v1/services/orders?{query}")).await.error(400), cause);
    }
    for path in ["/v1/services//pick", "/v1/services//events", "/v1/services/", "/v1/services/orders/instances/"] {
        assert_contains(agent.http.get(path).await.error(400), "empty segment");
    }
    assert_contains(agent.control.delete("/v1/local//drain").await.error(400), "empty segment");
    agent.http.get("/v1/services/orders/").await.expect(200);
    agent.http.get("/v2/nothing").await.error(404);
    agent.http.get("/v1/services/orders/nothing").await.error(404);
    agent.http.delete("/v1/services/orders").await.error(405);

    for name in ["%00", "%ff", "%", "..%2F..%2Fzookeeper", "orders%2Fa", &"x".repeat(5000)] {
        let reply = agent.http.get(&format!("/v1/services/{name}")).await;
        let refused = (400..500).contains(&reply.status) && reply.json()["error"].is_string();
        assert!(refused || reply.json()["instances"] == json!([]), "{name}: {reply:?}");
    }
    for request in [
        &b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03\r\n\r\n"[..],
        b"GET /v1/services\r\n\r\n",
        b"GET /v1/services HTTP/1.1\r\nhost localhost\r\n\r\n",
        b"PUT /v1/local/a HTTP/1.1\r\nhost: localhost\r\ncontent-length: -1\r\n\r\n",
    ] {
        assert_eq!(status_for(agent.http_address, request).await, Some(400), "{}", request.escape_ascii());
    }
    let oversized = format!("GET /healthz HTTP/1.1\r\nhost: localhost\r\nx: {}\r\n\r\n", "x".repeat(1 << 20));
    assert!(matches!(status_for(agent.http_address, oversized.as_bytes()).await, Some(431) | None));

    assert_eq!(agent.ids("orders").await, ["a"]);
}

#[tokio::test]
async fn idle_connections_give_way_at_the_limit_and_no_sooner() {
    let mut agent = Agent::new(free_address(), "");
    agent.wrapper = vec!["prlimit".into(), "--nofile=200".into()];
    agent.launch().await;
    let limit = agent.status().await["limits"]["connections"].as_u64().unwrap() as usize;
    let is_served = async |stream: &mut TcpStream| {
        _ = stream.write_all(b"GET /v1/local HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
        let mut reply = Vec::with_capacity(1024);
        _ = promptly("a reply or a close", stream.read_buf(&mut reply)).await;
        reply.starts_with(b"HTTP/1.1 200")
    };

    let mut pool = Vec::new();
    for _ in 0..2 * limit {
        let mut stream = TcpStream::connect(agent.http_address).await.unwrap();
        assert!(is_served(&mut stream).await);
        pool.push(stream);
    }
    for (position, stream) in pool.iter_mut().enumerate() {
        assert_eq!(is_served(stream).await, position >= limit, "{position}");
    }
}

/// Python's `http.client` sends a request's head and its body apart.
#[tokio::test]
async fn a_late_body_that_the_route_ignores_does_not_cost_the_connection() {
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;
    let mut stream = TcpStream::connect(agent.http_address).await.unwrap();
    for (request, status) in [("GET /v1/local", 200), ("PUT /eureka/apps/A/a", 404), ("POST /none", 404)].repeat(2) {
        let head = format!("{request} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n");
        stream.write_all(head.as_bytes()).await.unwrap();
        // A whole exchange on another connection shows that the agent has seen the head.
        agent.http.get("/healthz").await.expect(200);
        stream.write_all(b"{}").await.unwrap();
        let mut reply = Vec::with_capacity(4096);
        promptly("a reply", stream.read_buf(&mut reply)).await.unwrap();
        assert!(reply.starts_with(format!("HTTP/1.1 {status}").as_bytes()), "{request}: {}", reply.escape_ascii());
    }
}

/// Such replies are joined from pieces that outlast a change, and are sent in several turns.
#[tokio::test]
async fn every_form_of_a_large_list_follows_its_changes() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register_many("big", 1100).await;
    let agent = Agent::start(&zk, json!({})).await;
    let forms = [
        ("/v1/services/big", "/instances", "/id"),
        ("/v1/prometheus/targets?service=big", "", "/labels/__meta_zoocar_id"),
        ("/v1/health/service/big", "", "/Service/ID"),
        ("/eureka/apps/BIG", "/application/instance", "/instanceId"),
        ("/eureka/vips/big", "/applications/application/0/instance", "/instanceId"),
    ];
    let all_show = async |expected: &[String]| {
        agent.counts("big", expected.len()).await;
        for (path, array, id) in forms {
            let reply = agent.http.get_with(path, &[("accept", "application/json")]).await.json();
            let items = reply.pointer(array).and_then(Value::as_array).unwrap_or_else(|| panic!("{path}: {reply}"));
            assert!(items.iter().map(|item| item.pointer(id).unwrap().as_str().unwrap()).eq(expected), "{path}");
        }
    };
    let mut ids = nodes.children("/services/big").await;
    ids.sort();
    all_show(&ids).await;
    for position in [1099, 600, 0] {
        let id = ids.remove(position);
        nodes.remove(&format!("/services/big/{id}")).await;
    }
    nodes.register("big", "zz", "192.0.2.1", 80).await;
    ids.push("zz".into());
    eventually("the last change has arrived", async || agent.ids("big").await == ids).await;
    all_show(&ids).await;
}
