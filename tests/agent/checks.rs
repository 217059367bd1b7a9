//! Health checks against services that misbehave.

use std::process::Command;
use std::time::Instant;

use crate::support::*;

/// Checks need no ZooKeeper.
async fn checking(services: Value) -> Agent {
    let mut agent = Agent::new(free_address(), json!({"services": services}));
    agent.launch().await;
    agent
}

fn service(name: &str, port: u16, check: Value) -> Value {
    json!({"name": name, "id": name, "port": port, "checks": [check]})
}

#[tokio::test]
async fn a_new_service_is_checked_at_once_and_its_first_verdict_counts() {
    let zk = Zookeeper::start().await;
    let healthy = Target::start().await;
    let sick = Target::with(Behaviour::Status(500)).await;
    let check = json!({"http": "/health?deep=1", "interval": "1h", "timeout": "20s", "rise": 5});
    let services = [service("healthy", healthy.port(), check.clone()), service("sick", sick.port(), check)];
    let agent = Agent::start(&zk, json!({"services": services})).await;

    agent.lists("healthy", &["healthy"]).await;
    assert_eq!(healthy.requests(), 1);
    assert!(healthy.last_request().starts_with("GET /health?deep=1 HTTP/1.1\r\n"));
    eventually("the failure shows", async || {
        agent.local("sick").await["checks"][0]["output"].to_string().contains("500")
    })
    .await;
    assert_eq!(zk.client().await.children("/services").await, ["healthy"]);
}

#[tokio::test]
async fn a_tcp_check_follows_the_port() {
    let mut target = Target::start().await;
    let check = json!({"tcp": target.port(), "interval": "50ms"});
    let agent = checking(json!([service("orders", target.port(), check)])).await;

    agent.judges("orders", "up").await;
    target.stop().await;
    agent.judges("orders", "down").await;
    target.listen().await;
    agent.judges("orders", "up").await;
    assert_eq!(target.requests(), 0);
}

#[tokio::test]
async fn targets_that_never_finish_cost_nothing_and_delay_nobody() {
    let steady = Target::start().await;
    let mut services = vec![steady.service("steady")];
    let mut targets = Vec::new();
    for behaviour in [Behaviour::Hang, Behaviour::DripHead, Behaviour::DripBody, Behaviour::Endless] {
        let name = format!("{behaviour:?}");
        let target = Target::with(behaviour).await;
        // Asking for text in the body makes the check read it.
        let check = json!({"http": "/", "body": "never sent", "interval": "20ms", "timeout": "300ms", "fall": 1});
        services.push(service(&name, target.port(), check));
        targets.push((name, target));
    }
    let agent = checking(json!(services)).await;
    for (name, _) in &targets {
        agent.judges(name, "down").await;
    }

    let memory = agent.process().rss();
    let descriptors = agent.process().fds();
    let start = Instant::now();
    let steady_before = steady.requests();
    futures_util::future::join_all(targets.iter().map(|(_, target)| target.receives(8))).await;

    let due = start.elapsed().as_millis() as usize / 100;
    assert!(steady.requests() - steady_before >= due / 2, "{} of {due} checks ran", steady.requests() - steady_before);
    assert_eq!(agent.local("steady-1").await["health"], "up");
    for (name, target) in &targets {
        // A target may see the next request before it sees the last one's close. Overlapping runs would make 15.
        assert!(target.most_open() <= 3, "{name}: {} at once", target.most_open());
    }
    assert!(agent.process().rss() < memory + (3 << 20), "from {memory} to {} bytes", agent.process().rss());
    assert!(agent.process().fds() <= descriptors + 6);
}

#[tokio::test]
async fn proxy_variables_are_ignored() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let proxy = Target::with(Behaviour::Status(502)).await;
    let mut agent =
        Agent::new(&zk, json!({"services": [target.service("orders")]})).env("NO_PROXY", "").env("no_proxy", "");
    for name in ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"] {
        agent = agent.env(name, proxy.url(""));
    }
    agent.launch().await;

    agent.lists("orders", &["orders-1"]).await;
    agent.cli(&["reload"]).await.success();
    assert_eq!(proxy.connections(), 0);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Target::start().await;
    let target = Target::with(Behaviour::Redirect(elsewhere.url("/login"))).await;
    let agent = checking(json!([target.service("orders")])).await;

    agent.judges("orders-1", "down").await;
    assert_contains(&agent.local("orders-1").await["checks"][0]["output"], "302");
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn alternating_results_and_changing_output_write_nothing() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let proxy = Proxy::start(zk.address).await;
    let agent = Agent::start(&proxy, unpublished(json!({"services": [target.service("orders")]}))).await;
    let writes_during = async |behaviour| {
        proxy.reset_counts();
        target.set(behaviour);
        target.receives(10).await;
        proxy.requests(Opcode::WRITES)
    };

    agent.lists("orders", &["orders-1"]).await;
    assert_eq!(writes_during(Behaviour::Status(200)).await, 0);
    assert_eq!(writes_during(Behaviour::Cycle(vec![200, 500])).await, 0);

    target.set(Behaviour::Status(500));
    agent.lists("orders", &[]).await;
    assert_eq!(writes_during(Behaviour::Cycle(vec![200, 500])).await, 0);
    assert!(agent.ids("orders").await.is_empty());
}

#[tokio::test]
async fn slow_flapping_delays_reentry_but_never_removal() {
    let target = Target::start().await;
    let agent = checking(json!([target.service("orders")])).await;
    agent.judges("orders-1", "up").await;
    // Counted in checks, which a slow machine does not stretch.
    let checks_until = async |status, health| {
        target.set(Behaviour::Status(status));
        let before = target.requests();
        agent.judges("orders-1", health).await;
        target.requests() - before
    };

    let mut removals = Vec::new();
    let mut returns = Vec::new();
    while returns.last().is_none_or(|&checks| checks < 8) {
        assert!(returns.len() < 8, "no damping: {returns:?}");
        removals.push(checks_until(500, "down").await);
        returns.push(checks_until(200, "up").await);
    }
    removals.push(checks_until(500, "down").await);
    assert!(returns.len() > 1, "one failure is not flapping: {returns:?}");
    assert!(removals.iter().all(|&checks| checks < 8), "{removals:?}");
}

#[tokio::test]
async fn an_https_check_verifies_the_certificate() {
    let ours = Certificates::create().await;
    let theirs = Certificates::create().await;
    let identity = ours.issue("orders", "DNS:localhost").await;
    let address = free_address();
    let log = Log::new("openssl s_server");
    let mut command = Command::new("openssl");
    command.args(["s_server", "-www", "-accept", &address.to_string()]);
    let _server =
        Process::spawn(command.arg("-cert").arg(&identity.cert_file).arg("-key").arg(&identity.key_file), &log);

    let checked = |name, host, ca_file: Option<&Certificates>| {
        let mut check = json!({"http": format!("https://{host}:{}/", address.port()), "interval": "200ms"});
        if let Some(authority) = ca_file {
            check["ca_file"] = json!(authority.ca_file);
        }
        service(name, address.port(), check)
    };
    let agent = checking(json!([
        checked("trusted", "localhost", Some(&ours)),
        checked("other-authority", "localhost", Some(&theirs)),
        checked("system-roots", "localhost", None),
        checked("other-name", "127.0.0.1", Some(&ours)),
    ]))
    .await;

    agent.judges("trusted", "up").await;
    for id in ["other-authority", "system-roots", "other-name"] {
        eventually(format!("{id} fails on its certificate"), async || {
            let local = agent.local(id).await;
            let blamed = local["checks"][0]["output"].to_string().contains("certificate");
            if blamed && local["health"] == "down" { Ok(()) } else { Err(local) }
        })
        .await;
    }
}
