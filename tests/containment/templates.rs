//! A service that is not known keeps its place in a template's file, which goes on following the others.

use std::fs;

use zookeeper_client::Permission;

use crate::names::NameServer;
use crate::support::scene::*;
use crate::support::*;

const NGINX: &str = include_str!("../../examples/nginx/upstreams.conf.j2");
const NO_SERVER: &str = "127.0.0.1:1 down";

async fn rendering(zk: &Zookeeper, source: &str, destinations: &[&str]) -> Agent {
    let template = |name| json!({"source": "list.j2", "destination": format!("../{name}"), "debounce": "10ms"});
    let templates = Vec::from_iter(destinations.iter().map(template));
    let agent = Agent::new(zk, json!({"templates": templates, "cache": {"hold": "0s"}}));
    fs::write(agent.path("etc/list.j2"), source).unwrap();
    agent
}

/// Waits until the file `out` has exactly these `server` lines.
#[track_caller]
fn has_servers(agent: &Agent, expected: &[&str]) -> impl Future<Output = ()> {
    eventually_eq(expected.to_vec(), async || {
        let text = fs::read_to_string(agent.path("out")).unwrap_or_default();
        let servers = text.lines().filter_map(|line| line.trim().strip_prefix("server "));
        Vec::from_iter(servers.map(|server| server.trim_end_matches(';').replace(" weight=100", "")))
    })
}

#[tokio::test]
async fn an_unresolvable_service_keeps_its_backends_and_holds_up_no_other() {
    isolated(async {
        let _names = NameServer::start().await;
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        nodes.register("orders", "a", "192.0.2.1", 80).await;
        nodes.register("payments", "a", "missing.test", 80).await;
        let mut agent = rendering(&zk, NGINX, &["out"]).await;
        agent.launch().await;
        has_servers(&agent, &["192.0.2.1:80", NO_SERVER]).await;

        nodes.register("payments", "a", "192.0.2.9", 80).await;
        has_servers(&agent, &["192.0.2.1:80", "192.0.2.9:80"]).await;
        agent.recovers_from("template").await;
        nodes.register("payments", "a", "dead.test", 80).await;
        assert_eq!(agent.shows_fault("template").await["services"], json!(["payments"]));
        nodes.remove("/services/orders/a").await;
        has_servers(&agent, &[NO_SERVER, "192.0.2.9:80"]).await;

        for (port, loses_state) in [(81, false), (82, true)] {
            agent.stop(Signal::SIGTERM).await;
            if loses_state {
                fs::remove_dir_all(agent.state_dir()).unwrap();
            }
            nodes.register("orders", "a", "192.0.2.1", port).await;
            agent.launch().await;
            has_servers(&agent, &[&format!("192.0.2.1:{port}"), "192.0.2.9:80"]).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_template_whose_only_service_is_unresolvable_gets_a_first_file_and_never_loses_a_good_one() {
    isolated(async {
        let _names = NameServer::start().await;
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        nodes.register("payments", "a", "missing.test", 80).await;
        let mut agent = rendering(&zk, &NGINX.replace(r#""orders", "#, ""), &["out"]).await;
        agent.launch().await;
        has_servers(&agent, &[NO_SERVER]).await;
        agent.shows_fault("template").await;
        nodes.register("payments", "a", "192.0.2.9", 80).await;
        has_servers(&agent, &["192.0.2.9:80"]).await;

        agent.stop(Signal::SIGTERM).await;
        fs::remove_dir_all(agent.state_dir()).unwrap();
        nodes.register("payments", "a", "missing.test", 80).await;
        agent.launch().await;
        agent.shows_fault("template").await;
        has_servers(&agent, &["192.0.2.9:80"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_refused_service_keeps_its_instances_and_a_file_that_cannot_be_read_back_is_left_alone() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    nodes.register("payments", "p", "192.0.2.9", 80).await;
    let source = "{% for it in service('orders') + service('payments') %}\nserver {{ it.id }}\n{% endfor %}";
    let mut agent = rendering(&zk, source, &["out"]).await;
    agent.launch().await;
    has_servers(&agent, &["a", "p"]).await;
    let records = async || fs::read_dir(agent.state_dir().join("templates")).map(Iterator::count).unwrap_or(0);
    eventually_eq(1, records).await;

    agent.stop(Signal::SIGTERM).await;
    fs::remove_dir_all(agent.state_dir().join("cache")).unwrap();
    nodes.set_acl("/services/payments", &[anyone(Permission::ADMIN)], None).await.unwrap();
    nodes.register("orders", "b", "192.0.2.2", 80).await;
    agent.launch().await;
    has_servers(&agent, &["a", "b", "p"]).await;
    assert_eq!(agent.shows_fault("template").await["services"], json!(["payments"]));

    agent.stop(Signal::SIGTERM).await;
    fs::remove_dir_all(agent.state_dir()).unwrap();
    agent.launch().await;
    assert_eq!(agent.shows_fault("template").await["services"], json!(["orders", "payments"]));
    has_servers(&agent, &["a", "b", "p"]).await;
}

#[tokio::test]
async fn a_stalled_destination_holds_up_no_other() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let mut agent = rendering(&zk, NGINX, &["stalled", "out"]).await;
    sh(&format!("mkfifo {}", agent.path("stalled").display())).await;
    agent.launch().await;
    assert_contains(&agent.shows_fault("template").await["subject"], "stalled");
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    has_servers(&agent, &["192.0.2.1:80", NO_SERVER]).await;
    assert!(agent.stop(Signal::SIGTERM).await.success());
}
