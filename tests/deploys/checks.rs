//! The check kinds and their options.

use std::process::Command;

use crate::support::nginx::nginx;
use crate::support::*;
use crate::{fails_with, offline, service};

/// A service with one check, which runs often.
pub fn quick(name: &str, port: u16, mut check: Value) -> Value {
    (check["interval"], check["timeout"]) = ("100ms".into(), "10s".into());
    service(name, port, json!([check]))
}

/// nginx, which takes gRPC over TLS on the port that is returned, and passes it on.
async fn behind_tls(upstream: u16, authority: &Certificates, log: &Log) -> (Process, u16) {
    let identity = authority.issue("greeter", "IP:127.0.0.1").await;
    let port = free_port();
    let cert = identity.cert_file.display();
    let key = identity.key_file.display();
    let server = format!(
        "server {{
           listen 127.0.0.1:{port} ssl http2; ssl_certificate {cert}; ssl_certificate_key {key};
           location / {{ grpc_pass 127.0.0.1:{upstream}; }}
         }}"
    );
    (nginx(&server, identity.cert_file.parent().unwrap(), log), port)
}

#[tokio::test]
async fn a_grpc_check_follows_grpc_javas_health_service() {
    let mut server = Peer::start("grpc-java", java("dubbo").arg("zoocar.GrpcServer")).await;
    let port = server.details["port"].as_u64().unwrap() as u16;
    let plain = Target::start().await;
    let authority = Certificates::create().await;
    let log = Log::new("nginx");
    let (nginx, tls_port) = behind_tls(port, &authority, &log).await;
    let agent = offline(json!({"services": [
        quick("tls", tls_port, json!({"grpc": "", "ca_file": authority.ca_file})),
        quick("greeter", port, json!({"grpc": "com.example.Greeter"})),
        quick("whole", port, json!({"grpc": ""})),
        quick("admin-port", plain.port(), json!({"grpc": "", "port": port})),
        quick("unknown", port, json!({"grpc": "com.example.Nobody"})),
        quick("needs-tls", tls_port, json!({"grpc": ""})),
        quick("has-no-tls", port, json!({"grpc": "", "tls": true, "verify": false})),
        quick("not-grpc", plain.port(), json!({"grpc": ""})),
    ]}))
    .await;
    for id in ["greeter", "whole", "admin-port", "tls"] {
        agent.judges(id, "up").await;
    }
    fails_with(&agent, "unknown", "NOT_FOUND").await;
    fails_with(&agent, "not-grpc", "check that this port speaks gRPC").await;
    fails_with(&agent, "needs-tls", "set `tls: true`").await;
    fails_with(&agent, "has-no-tls", "set `tls: false`").await;

    server.call(json!({"op": "health", "status": "NOT_SERVING"})).await;
    fails_with(&agent, "greeter", "NOT_SERVING").await;
    assert_eq!(agent.local("whole").await["health"], "up");
    server.call(json!({"op": "health", "status": "SERVING"})).await;
    agent.judges("greeter", "up").await;

    drop(nginx);
    agent.reload(json!({"services": []})).await;
    eventually_eq("", async || sh(&format!("ss -Htn state established dport = :{port}")).await).await;
}

#[tokio::test]
async fn an_http_check_sends_its_method_and_headers_and_keeps_them_secret() {
    let target = Target::start().await;
    let check =
        json!({"http": "/ready?key=s3cret", "method": "post", "headers": {"Host": "shop.example", "X-Key": "${KEY}"}});
    let mut agent =
        Agent::new(free_address(), json!({"services": [quick("orders", target.port(), check)]})).env("KEY", "s3cret");
    agent.launch().await;
    agent.judges("orders", "up").await;
    for part in
        ["POST /ready?key=s3cret HTTP/1.1\r\n", "Host: shop.example\r\n", "X-Key: s3cret\r\n", "Content-Length: 0\r\n"]
    {
        assert_contains(target.last_request(), part);
    }
    target.set(Behaviour::Status(500));
    fails_with(&agent, "orders", "HTTP 500").await;
    assert!(!format!("{}{}", agent.status().await, agent.log()).contains("s3cret"));
}

#[tokio::test]
async fn accepted_statuses_and_the_body_decide() {
    let target = Target::with(Behaviour::Body(429, r#"{"status":"UP"}"#.into())).await;
    let port = target.port();
    let endless = Target::with(Behaviour::Endless).await;
    let agent = offline(json!({"services": [
        quick("default", port, json!({"http": "/"})),
        quick("listed", port, json!({"http": "/", "status": [200, 429]})),
        quick("class", port, json!({"http": "/", "status": ["4xx"], "method": "HEAD"})),
        quick("range", port, json!({"http": "/", "status": ["200-428"]})),
        quick("body", port, json!({"http": "/", "status": [429], "body": "\"UP\""})),
        quick("other-port", free_port(), json!({"http": "/", "status": [429], "port": port})),
        quick("endless", endless.port(), json!({"http": "/", "body": "UP"})),
    ]}))
    .await;
    for id in ["listed", "class", "body", "other-port"] {
        agent.judges(id, "up").await;
    }
    fails_with(&agent, "default", "HTTP 429").await;
    fails_with(&agent, "range", "HTTP 429").await;
    fails_with(&agent, "endless", "lacks the expected text").await;

    target.set(Behaviour::Body(429, r#"{"status":"DOWN"}"#.into()));
    fails_with(&agent, "body", "DOWN").await;
    assert_eq!(agent.local("listed").await["health"], "up");
}

#[tokio::test]
async fn a_path_is_checked_over_tls_with_a_ca_file_or_unverified() {
    let authority = Certificates::create().await;
    let port = free_port();
    let log = Log::new("openssl s_server");
    let identity = authority.issue("orders", "IP:127.0.0.1").await;
    let mut command = Command::new("openssl");
    command.args(["s_server", "-www", "-accept", &format!("127.0.0.1:{port}"), "-cert"]).arg(identity.cert_file);
    let _server = Process::spawn(command.arg("-key").arg(identity.key_file), &log);
    let agent = offline(json!({"services": [
        quick("ca", port, json!({"http": "/", "ca_file": authority.ca_file})),
        quick("unverified", port, json!({"http": "/", "verify": false})),
        quick("system-roots", port, json!({"http": "/", "tls": true})),
    ]}))
    .await;
    agent.judges("ca", "up").await;
    agent.judges("unverified", "up").await;
    fails_with(&agent, "system-roots", "certificate").await;
}

#[tokio::test]
async fn options_that_cannot_work_are_refused() {
    for (check, cause) in [
        (json!({"http": "/", "method": "HEAD", "body": "UP"}), "no body to match"),
        (json!({"tcp": 80, "status": [200]}), "`status` has no meaning"),
        (json!({"http": "/", "tcp": 80}), "exactly one"),
        (json!({"exec": "true; true"}), "expected a list"),
        (json!({"exec": ["/nope"]}), "the `exec` check of orders cannot run: \"/nope\" does not exist"),
        (json!({"exec": ["nope"]}), "is not in PATH"),
        (json!({"exec": ["/etc/passwd"]}), "not an executable file"),
        (json!({"exec": ["curl -f http://localhost/"]}), "each argument as an item of its own"),
        (json!({"grpc": "localhost:50051"}), "no address"),
        (json!({"grpc": "127.0.0.1:50051/a.B"}), "no address"),
        (json!({"grpc": 50051}), "no address"),
        (json!({"http": "/", "tls_skip_verify": true}), "`verify: false`"),
        (json!({"http": "/", "FailuresBeforeCritical": 2}), "use `fall`"),
        (json!({"args": ["true"]}), "use `exec"),
        (json!({"http": "http://localhost/", "server_name": "a.example"}), "needs TLS"),
        (json!({"http": "/", "server_name": "a.example:443"}), "with no port"),
        (json!({"http": "/", "key_file": "/etc/passwd"}), "needs a `cert_file`"),
        (json!({"http": "/", "cert_file": "/etc/passwd"}), "no PEM certificate"),
        (json!({"http": "/", "unix_socket": "/a".repeat(60)}), "at most 107 bytes"),
        (json!({"grpc": "", "request_body": "a"}), "`request_body` has no meaning"),
    ] {
        let agent = Agent::new(free_address(), json!({"services": [service("orders", 80, json!([check]))]}));
        assert_contains(run(zoocar(&["validate", "--config"]).arg(agent.config_path())).await.failure(), cause);
    }
}

#[tokio::test]
async fn a_missing_program_costs_only_its_own_service() {
    let target = Target::start().await;
    let agent = offline(json!({"services": [target.service("orders")]})).await;
    let listing = run(zoocar(&["validate", "--config"]).arg(agent.config_path())).await.success();
    assert_contains(listing, &format!("checked by {}", target.url("/health")));

    let services = [quick("broken", free_port(), json!({"exec": ["/nope"]})), target.service("cart")];
    agent.reload(json!({"services": services})).await;
    fails_with(&agent, "broken", "cannot run /nope").await;
    agent.judges("cart-1", "up").await;
}

#[tokio::test]
async fn a_registration_names_no_file_or_socket_and_over_tcp_sends_nothing_of_its_own() {
    let target = Target::start().await;
    let agent = offline(json!({"http": {"writable": ["cart"]}})).await;
    let path = agent.path("mine");
    for (check, over_tcp, over_control_socket) in [
        (json!({"http": "/", "unix_socket": path}), 400, 400),
        (json!({"grpc": "", "unix_socket": path}), 400, 400),
        (json!({"http": "/", "cert_file": path}), 400, 400),
        (json!({"http": "/", "key_file": path}), 400, 400),
        (json!({"http": "/", "method": "GET", "request_body": "a"}), 403, 200),
        (json!({"http": "/", "server_name": "admin.example"}), 403, 200),
        (json!({"grpc": "", "server_name": "admin.example"}), 403, 200),
        (json!({"grpc": "", "headers": {"a": "b"}}), 403, 200),
        (json!({"grpc": ""}), 200, 200),
    ] {
        let mut body = service("cart", target.port(), json!([check]));
        // Nothing then waits for a verdict.
        body["drained"] = true.into();
        assert_eq!(agent.http.put("/v1/local/cart", body.clone()).await.status, over_tcp, "{body}");
        assert_eq!(agent.control.put("/v1/local/cart", body.clone()).await.status, over_control_socket, "{body}");
    }
}

#[tokio::test]
async fn a_ttl_check_passes_while_heartbeats_come() {
    let port = free_port();
    let agent = offline(json!({"services": [
        service("worker", port, json!([{"ttl": "3s"}])),
        service("patient", port, json!([{"ttl": "1s", "fall": 600}])),
    ]}))
    .await;
    agent.http.put("/v1/local/patient/heartbeat", Value::Null).await.expect(200);
    assert_ne!(agent.local("worker").await["health"], "up");
    let beat = async || agent.http.put("/v1/local/worker/heartbeat", Value::Null).await.expect(200).json();
    holds_for(secs(4), "heartbeats keep it up", async || beat().await["health"] == "up").await;
    fails_with(&agent, "worker", "no heartbeat for 3s").await;
    assert_eq!(agent.local("patient").await["health"], "up");
    assert_eq!(beat().await["health"], "up");
}

#[tokio::test]
async fn every_check_must_pass() {
    let zk = Zookeeper::start().await;
    let web = Target::start().await;
    let database = Target::start().await;
    let polled = |url: String| json!({"http": url, "interval": "100ms", "timeout": "10s"});
    let checks = json!([polled("/".into()), polled(database.url("/")), {"ttl": "1h"}]);
    let agent = Agent::start(&zk, json!({"services": [service("orders", web.port(), checks)]})).await;
    web.receives(3).await;
    assert!(agent.ids("orders").await.is_empty());
    agent.http.put("/v1/local/orders/heartbeat", Value::Null).await.expect(200);
    agent.lists("orders", &["orders"]).await;
    for target in [&web, &database] {
        target.set(Behaviour::Status(503));
        agent.lists("orders", &[]).await;
        target.set(Behaviour::Status(200));
        agent.lists("orders", &["orders"]).await;
    }
}

#[tokio::test]
async fn each_fall_doubles_the_passes_needed_until_a_resume_forgives() {
    // The script takes its results from a pipe, one per run, so the test sees every verdict.
    let directory = tempfile::tempdir().unwrap();
    let pipe = directory.path().join("results");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut results = std::fs::File::options().read(true).write(true).open(&pipe).unwrap();
    let script = r#"read -r code number < "$0"; echo "run $number."; exit "$code""#;
    let check = json!({"exec": ["sh", "-c", script, pipe], "interval": "10ms", "timeout": "1h", "rise": 1, "fall": 2});
    let agent = offline(json!({"services": [service("orders", free_port(), json!([check]))]})).await;

    let mut number = 0;
    let mut verdicts = async |script: &str| {
        let mut seen = String::new();
        for result in script.chars() {
            number += 1;
            std::io::Write::write_all(&mut results, format!("{} {number}\n", u8::from(result == '-')).as_bytes())
                .unwrap();
            let local = eventually("the result is in", async || {
                Some(agent.local("orders").await).filter(|local| local.to_string().contains(&format!("run {number}.")))
            });
            seen.push(if local.await["health"] == "up" { 'U' } else { 'D' });
        }
        seen
    };
    assert_eq!(verdicts("+-+--+--++--++++").await, "UUUUDUUDDUUDDDDU");
    assert_eq!(verdicts("--+").await, "UDD");
    // Without ZooKeeper both are recorded, but not confirmed.
    let drain = Value::Null;
    let path = "/v1/local/orders/drain";
    agent.control.put(path, drain).await.expect(504);
    agent.control.delete(path).await.expect(504);
    assert_eq!(verdicts("+").await, "U");
}
