//! Who may change what, and what a request or a znode can never make the agent do.

use std::os::unix::fs::PermissionsExt;

use reqwest::Method;

use crate::support::*;
use crate::{fails_with, offline, service};

fn leased(name: &str) -> Value {
    json!({"name": name, "port": free_port(), "lease": "1h"})
}

#[tokio::test]
async fn tcp_changes_only_writable_names() {
    let worker = service("worker", free_port(), json!([{"ttl": "1h"}]));
    let agent = offline(json!({"services": [worker]})).await;
    assert_eq!(agent.socket().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    agent.control.put("/v1/local/cart-1", leased("cart")).await.expect(200);
    for refusal in [
        agent.http.put("/v1/local/cart-2", leased("cart")).await,
        agent.http.delete("/v1/local/cart-1").await,
        agent.http.put("/v1/local/cart-1/heartbeat", Value::Null).await,
        agent.http.put("/v1/local/cart-1/drain", Value::Null).await,
        agent.http.delete("/v1/local/cart-1/drain").await,
    ] {
        assert_contains(refusal.error(403), "writable: [cart]");
    }
    agent.http.put("/v1/local/worker/drain", Value::Null).await.error(403);
    agent.http.post("/v1/reload", Value::Null).await.error(403);
    agent.http.put("/v1/local/worker/heartbeat", Value::Null).await.expect(200);

    agent.reload(json!({"http": {"writable": ["batch-*"]}})).await;
    agent.http.put("/v1/local/batch", leased("batch-7")).await.expect(200);
    agent.http.put("/v1/local/batch", leased("orders")).await.error(403);
    agent.http.put("/v1/local/cart-1", leased("batch-7")).await.error(403);
    assert_eq!(pluck(&agent.status().await["services"], "name"), ["batch-7", "cart"]);
}

#[tokio::test]
async fn a_writable_name_is_no_way_into_another_services_nodes() {
    let writable = ["cart", "*-worker", "com/example/*", "com.example.Cart"];
    let agent = offline(json!({"http": {"writable": writable}, "registries": [{"layout": "dubbo"}]})).await;
    let exporting = async |dubbo: Value| {
        let mut body = leased("cart");
        body["dubbo"] = dubbo;
        agent.http.put("/v1/local/a", body).await
    };
    assert_contains(exporting(json!({"interface": "com.example.Payments"})).await.error(403), "[com.example.Payments]");
    assert_contains(exporting(json!({"application": "payments"})).await.error(403), "[payments]");
    exporting(json!({"interface": "com.example.Cart"})).await.expect(200);

    agent.reload(json!({"http": {"writable": writable}})).await;
    agent.http.put("/v1/local/b", leased("orders/a-worker")).await.error(403);
    agent.http.put("/v1/local/b", leased("com/example/orders")).await.expect(200);
}

#[tokio::test]
async fn a_registration_cannot_aim_the_agent_elsewhere_or_read_through_it() {
    isolated(async {
        // The route makes these addresses reachable, although no interface has them.
        sh("ip address add 192.0.2.1/32 dev lo; ip route add local 198.51.100.0/24 dev lo").await;
        let mut private = Target::at(([0, 0, 0, 0], 8080).into(), Behaviour::Body(500, "s3cret".into())).await;
        let agent = offline(json!({"http": {"writable": ["cart"]}})).await;
        let body = |address: &str, port: u16, check: Value| {
            json!({"name": "cart", "address": address, "port": port, "checks": Vec::from_iter(check.as_object())})
        };
        for (body, status, cause) in [
            (body("198.51.100.7", 8080, json!({"http": "/"})), 403, "this host's addresses"),
            (body("198.51.100.7", 8080, Value::Null), 403, "this host's addresses"),
            (body("private.example", 8080, Value::Null), 403, "this host's addresses"),
            (body("127.0.0.1", 8080, json!({"http": "/", "method": "DELETE"})), 403, "GET or HEAD"),
            (body("127.0.0.1", 8080, json!({"http": "/", "headers": {"X-Admin": "1"}})), 403, "GET or HEAD"),
            (body("127.0.0.1", 8080, json!({"http": "/", "body": "s3"})), 403, "GET or HEAD"),
            (body("127.0.0.1", 8080, json!({"http": "http://198.51.100.7:8080/"})), 400, "its own address"),
            (body("127.0.0.1", 8080, json!({"http": "http://127.0.0.1:8080@198.51.100.7:8080/"})), 400, "its own address"),
            (body("127.0.0.1", 81, json!({"tcp": 8080})), 400, "its own address"),
            (body("127.0.0.1", 81, json!({"grpc": "", "port": 8080})), 400, "its own address"),
            (body("127.0.0.1", 8080, json!({"http": "/", "ca_file": agent.config_path()})), 400, "only agent.yaml"),
        ] {
            assert_contains(agent.http.put("/v1/local/cart", body).await.error(status), cause);
        }
        let elsewhere = json!({"name": "cart", "address": "198.51.100.7", "port": 8080, "lease": "1h"});
        agent.http.put("/v1/local/elsewhere", elsewhere).await.expect(200);
        holds_for(ms(300), "nothing connects", async || private.connections() == 0).await;

        agent.http.put("/v1/local/own", body("192.0.2.1", 8080, json!({"http": "/"}))).await.expect(200);
        agent.control.put("/v1/local/trusted", body("198.51.100.7", 8080, json!({"http": "/"}))).await.expect(200);
        fails_with(&agent, "own", "HTTP 500").await;
        fails_with(&agent, "trusted", "HTTP 500").await;
        assert!(!format!("{}{}", agent.status().await, agent.log()).contains("s3cret"));

        private.stop().await;
        eventually_eq(true, async || agent.local("own").await["crashed"].take()).await;
        holds_for(ms(500), "it is not watched", async || agent.local("elsewhere").await["health"] == "up").await;
    })
    .await;
}

#[tokio::test]
async fn no_request_znode_or_web_page_runs_or_changes_anything() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let config = json!({"http": {"writable": ["*"]}, "pick": {"errors": 1}, "services": [target.service("orders")]});
    let mut agent = Agent::start(&zk, config).await;
    let proof = agent.path("proof");
    let checks = json!([{"exec": ["touch", proof]}]);
    for door in [&agent.http, &agent.control] {
        let refusal = door.put("/v1/local/cart", service("cart", target.port(), checks.clone())).await;
        assert_contains(refusal.error(400), "only agent.yaml can declare an `exec` check");
    }
    let substitution = format!("$(touch {})", proof.display());
    let extras = json!({"checks": checks, "tags": [substitution]});
    zk.client()
        .await
        .register_with("orders", "other", json!({"checks": checks, "payload": extras, "zoocar": extras}))
        .await;
    agent.lists("orders", &["orders-1", "other"]).await;

    let rebound = format!("evil.example:{}", agent.http_address.port());
    let same_site = format!("http://{rebound}");
    for headers in [
        &[("origin", "https://evil.example")][..],
        &[("origin", "null")],
        &[("host", &rebound), ("origin", &same_site)],
    ] {
        for (method, path) in [
            (Method::POST, "/v1/services/orders/instances/other/errors"),
            (Method::PUT, "/v1/local/orders-1/drain"),
            (Method::PUT, "/v1/local/cart"),
            (Method::OPTIONS, "/v1/local/cart"),
        ] {
            let request =
                agent.http.request(method, path).header("content-type", "text/plain").body(leased("cart").to_string());
            let reply =
                Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await;
            assert!(!reply.expect(403).headers.contains_key("access-control-allow-origin"));
        }
    }
    // Old browsers send no Origin with a form, and a form can only GET or POST.
    agent.http.post("/v1/local/orders-1/drain", Value::Null).await.error(405);
    agent.http.get("/v1/local/orders-1/drain").await.error(405);
    assert_ne!(agent.lookup("orders/pick").await, agent.lookup("orders/pick").await);

    agent.restart(Signal::SIGTERM).await;
    agent.lists("orders", &["orders-1", "other"]).await;
    assert_eq!(pluck(&agent.status().await["services"], "id"), ["orders-1"]);
    assert!(!proof.exists());
}

#[tokio::test]
async fn a_listener_that_other_hosts_reach_needs_a_token() {
    isolated(async {
        let open = Agent::new(free_address(), "http: {listen: '0.0.0.0:8761'}");
        assert_contains(run(&mut open.command()).await.failure(), "needs `http.token`");

        let agent = offline(json!({"http": {"listen": "0.0.0.0:8761", "token": "s3cret", "writable": ["cart"]}})).await;
        let http = Http::tcp(([127, 0, 0, 1], 8761).into());
        let register = |name| http.request(Method::PUT, "/v1/local/a").json(&leased(name));
        Reply::to(register("cart")).await.error(401);
        Reply::to(register("cart").bearer_auth("s3cre")).await.error(401);
        Reply::to(register("orders").bearer_auth("s3cret")).await.error(403);
        Reply::to(register("cart").bearer_auth("s3cret")).await.expect(200);
        Reply::to(register("cart").basic_auth("anyone", Some("s3cret"))).await.expect(200);
        http.get("/healthz").await.expect(200);

        // The listener cannot move while the agent runs, so its token stays too.
        agent.reload("").await;
        for path in ["/v1/local", "/v1/services", "/v1/status", "/metrics"] {
            http.get(path).await.error(401);
        }
        assert!(!format!("{}{}", agent.status().await, agent.log()).contains("s3cret"));
    })
    .await;
}
