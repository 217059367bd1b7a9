//! The agent's own lack of threads, descriptors or ports is no verdict on any service.

use std::net::TcpListener;

use crate::support::scene::*;
use crate::support::*;

fn with_descriptors(mut agent: Agent, limit: usize) -> Agent {
    agent.wrapper = vec!["prlimit".into(), format!("--nofile={limit}:{limit}")];
    agent
}

/// A service for each kind of check, which a single failure would remove.
fn touchy_services(target: &Target) -> Vec<Value> {
    let kinds = [("tcp", json!(target.port())), ("http", json!("/health")), ("exec", json!(["true"]))];
    let service = |(kind, value): (&str, Value)| {
        let check = json!({kind: value, "interval": "100ms", "timeout": "5s", "fall": 1});
        json!({"name": kind, "id": format!("{kind}-1"), "port": target.port(), "checks": [check]})
    };
    kinds.map(service).into()
}

async fn nodes_stay(nodes: &Nodes) {
    holds_for(secs(2), "the nodes stay", async || {
        let mut missing = Vec::new();
        for name in ["tcp", "http", "exec"] {
            if nodes.children(&format!("/services/{name}")).await.is_empty() {
                missing.push(name);
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(missing) }
    })
    .await;
}

async fn start_touchy(agent: &mut Agent, nodes: &Nodes) {
    agent.launch().await;
    for name in ["tcp", "http", "exec"] {
        holds_node(agent, nodes, name).await;
    }
}

#[tokio::test]
async fn with_no_new_thread_or_process_everything_else_goes_on() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let target = Target::start().await;
    let template = json!({"source": "list.j2", "destination": "../list", "debounce": "10ms"});
    let mut config = json!({"services": touchy_services(&target), "templates": [template]});
    let mut agent = Agent::new(format!("localhost:{}", link.address.port()), &config);
    std::fs::write(agent.path("etc/list.j2"), "{{ backends('cart')|length }}").unwrap();
    agent.wrapper = without_root();
    start_touchy(&mut agent, &nodes).await;

    set_limit(&agent, "nproc", 1).await;
    assert_eq!(agent.shows_fault("resources").await["services"], json!(["exec"]));
    assert_contains(&agent.local("exec-1").await["checks"][0]["output"], "no verdict");
    // Idle threads end after 10 s, so that later work would need new ones.
    holds_for(secs(12), "the agent lives", async || agent.control.try_get("/healthz").await).await;
    nodes_stay(&nodes).await;

    link.cut();
    eventually("the link is down", async || agent.status().await["zookeeper"]["state"] != "connected").await;
    link.heal();
    nodes.register("cart", "a", "localhost", 80).await;
    eventually_eq("1", async || std::fs::read_to_string(agent.path("list")).unwrap_or_default().trim().to_owned())
        .await;
    assert_eq!(agent.dns.addresses("cart").await, ["127.0.0.1"]);
    config["services"].as_array_mut().unwrap().push(target.service("orders"));
    agent.reload(config).await;
    holds_node(&agent, &nodes, "orders").await;
    assert!(agent.stop(Signal::SIGTERM).await.success());
}

#[tokio::test]
async fn with_no_descriptor_no_check_fails() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let mut agent = Agent::new(&zk, json!({"services": touchy_services(&target)}));
    start_touchy(&mut agent, &nodes).await;

    set_limit(&agent, "nofile", 8).await;
    nodes_stay(&nodes).await;
    agent.logs(&["short of resources", "Too many open files"]).await;
    set_limit(&agent, "nofile", 1024).await;
    assert_eq!(agent.shows_fault("resources").await["services"], json!(["exec", "http", "tcp"]));
    assert_eq!(agent.metric("zoocar_checks_total", &[("result", "fail")]).await, 0.0);
    agent.recovers_from("resources").await;
}

#[tokio::test]
async fn with_no_local_port_no_check_fails() {
    isolated(async {
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        let target = Target::start().await;
        let mut agent = Agent::new(&zk, json!({"services": touchy_services(&target)}));
        start_touchy(&mut agent, &nodes).await;

        let _last_ports = ["0.0.0.0:61000", "0.0.0.0:61001"].map(|address| TcpListener::bind(address).unwrap());
        std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "61000 61001").unwrap();
        agent.shows_fault("resources").await;
        eventually_eq(json!(["http", "tcp"]), async || agent.faults("resources").await[0]["services"].take()).await;
        nodes_stay(&nodes).await;
        assert_eq!(agent.metric("zoocar_checks_total", &[("result", "fail")]).await, 0.0);
    })
    .await;
}

#[tokio::test]
async fn a_restart_with_more_services_than_descriptors_deletes_no_node() {
    const SERVICES: usize = 2000;
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let checks = json!([{"tcp": target.port(), "interval": "1m", "timeout": "10s"}]);
    let service = |number| json!({"name": "many", "id": format!("m{number}"), "port": target.port(), "checks": checks});
    let services = Vec::from_iter((0..SERVICES).map(service));
    // A debug build on busy cores must have time to take all the nodes over.
    let config = json!({"services": services, "zookeeper": {"session_timeout": "1m"}});
    let mut agent = with_descriptors(Agent::new(&zk, config), 1024);
    agent.launch().await;
    within(secs(120), "all are registered", async || nodes.children("/services/many").await.len() == SERVICES).await;

    agent.restart(Signal::SIGUSR2).await;
    let passes = async || agent.metric("zoocar_checks_total", &[("result", "pass")]).await;
    within(secs(120), "all have passed", async || passes().await >= SERVICES as f64).await;
    assert_eq!(agent.metric("zoocar_checks_total", &[("result", "fail")]).await, 0.0);
    assert_eq!(agent.metric("zoocar_registration_writes_total", &[("operation", "delete")]).await, 0.0);
    assert_eq!(nodes.children("/services/many").await.len(), SERVICES);
}

#[tokio::test]
async fn targets_that_hang_starve_neither_another_check_nor_the_session() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let target = Target::start().await;
    let hanging = Target::with(Behaviour::Hang).await;
    let checks = json!([{"http": "/health", "timeout": "5m"}]);
    let service =
        |number| json!({"name": "hung", "id": format!("h{number}"), "port": hanging.port(), "checks": checks});
    let services = Vec::from_iter((0..300).map(service).chain([target.service("orders")]));
    let mut agent = with_descriptors(Agent::new(&link, json!({"services": services})), 256);
    agent.launch().await;
    holds_node(&agent, &nodes, "orders").await;
    assert_contains(&agent.shows_fault("resources").await["services"], "hung");

    link.cut();
    target.set(Behaviour::Status(503));
    agent.judges("orders-1", "down").await;
    link.heal();
    gone(&nodes, ORDERS).await;
}

#[tokio::test]
async fn a_reload_that_finds_no_descriptor_is_applied_once_there_is_one() {
    let Scene { agent, nodes, target, link: _link, zk: _zk } = Scene::start(secs(60)).await;
    set_limit(&agent, "nofile", 3).await;
    agent.configure(json!({"services": [target.service("orders"), target.service("cart")]}));
    agent.logs(&["the config file is refused"]).await;
    set_limit(&agent, "nofile", 1024).await;
    holds_node(&agent, &nodes, "cart").await;
}
