//! `zoocar register`, `deregister` and `pick`.

use std::collections::BTreeSet;
use std::fs;

use crate::*;

#[tokio::test]
async fn register_takes_flags_and_forgets_a_service_that_exits() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "").await;
    let mut target = Target::start().await;
    let cli = async |line: &str| agent.cli(&words(line)).await;
    let flags = format!("register --name web --port {} --check-http /health", target.port());
    let id = format!("web-127.0.0.1-{}", target.port());
    for tag in ["v1", "v2"] {
        assert_eq!(cli(&format!("{flags} --tag {tag}")).await.success(), format!("{id}\n"));
        agent.lists(&format!("web?tag={tag}"), &[&id]).await;
    }
    assert_contains(target.last_request(), "GET /health");
    cli(&format!("{flags} --id kept --keep-on-exit")).await.success();

    target.stop().await;
    eventually_eq(Value::Null, async || agent.local(&id).await).await;
    agent.judges("kept", "down").await;
    assert_contains(cli(&format!("{flags} --id late")).await.stderr, "cannot find late yet");
    assert_eq!(cli("deregister kept").await.success(), "kept is deregistered\n");
    assert_contains(exits(4, cli("deregister kept").await), "no local service");
    assert_contains(exits(1, cli("register --name job").await), "--lease");
    assert_eq!(cli("register --name job --lease 1m").await.success(), "job-127.0.0.1\n");
    agent.lists("job?all=true", &["job-127.0.0.1"]).await;
}

#[tokio::test]
async fn register_reads_a_file_as_the_agent_reads_its_own() {
    let zk = Zookeeper::start().await;
    let mut target = Target::start().await;
    let agent = Agent::start(&zk, "").await.env("WEB_PORT", target.port());
    let register = async |text: &str| {
        fs::write(agent.path("web.yaml"), text).unwrap();
        agent.cli(&words("register --file web.yaml")).await
    };
    let text = "\u{feff}name: web\r\nid: w1\r\nport: ${WEB_PORT}\r\nmetadata: { version: 1.10 }\r\n";
    assert_eq!(register(text).await.success(), "w1\n");
    agent.lists("web?meta.version=1.10", &["w1"]).await;
    let kept = |id| json!({"name": "web", "id": id, "port": target.port(), "forget_on_exit": false});
    assert_eq!(register(&json!({"services": [kept("w2"), kept("w3")]}).to_string()).await.success(), "w2\nw3\n");
    let with_path = "{name: a, port: 80, checks: [{http: /, unix_socket: a.sock}]}";
    assert_contains(exits(1, register(with_path).await), "can name a file");
    assert_contains(exits(1, register("name: web\nprot: 80").await), "web.yaml:2:1: unknown key `prot`");
    assert_contains(exits(1, register("{name: a, port: 80, checks: [exec: [id]]}").await), "`exec` check");
    exits(2, agent.cli(&words("register --file web.yaml --tag v2")).await);

    target.stop().await;
    eventually_eq(Value::Null, async || agent.local("w1").await).await;
    agent.judges("w2", "down").await;
}

#[tokio::test]
async fn pick_follows_filters_and_strategies_and_tells_none_from_unknown() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("web", "a", "192.0.2.1", 80).await;
    let extras = json!({"tags": ["v2"], "zone": "near"});
    nodes.register_with("web", "b", json!({"address": "2001:db8::1", "port": 81, "zoocar": extras})).await;
    let agent = Agent::start(&zk, json!({"zone": "near"})).await;
    let pick = async |line: &str| agent.cli(&words(&format!("pick {line}"))).await;

    let two_turns = BTreeSet::from([pick("web").await.success(), pick("web").await.success()]);
    assert_eq!(Vec::from_iter(two_turns), ["192.0.2.1:80\n", "[2001:db8::1]:81\n"]);
    for filter in ["--tag v2", "--zone near", "--prefer-zone"] {
        assert_eq!(pick(&format!("web {filter}")).await.success(), "[2001:db8::1]:81\n");
    }
    let hashed = agent.http.json("/v1/services/web/pick?strategy=hash&key=k").await;
    assert_eq!(pick("web --strategy hash --key k --json").await.json(), hashed);
    assert_contains(exits(2, pick("web --strategy hash").await), "--key");
    assert_contains(exits(4, pick("web --tag v3").await), "none passes the filters");
    assert_contains(exits(4, pick("wep").await), "web");
    exits(5, offline(json!({})).await.cli(&words("pick web")).await);
}
