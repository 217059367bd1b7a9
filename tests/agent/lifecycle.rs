//! Starting and stopping.

use std::net::{SocketAddr, TcpListener};

use crate::support::*;

#[tokio::test]
async fn a_stop_signal_deregisters_at_once() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    // The session outlasts the test, so its expiry cannot do the agent's work.
    let config = json!({"zookeeper": {"session_timeout": "120s"}, "services": [target.service("orders")]});
    let mut agent = Agent::new(&zk, config);

    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        agent.launch().await;
        agent.lists("orders", &["orders-1"]).await;
        assert_eq!(agent.stop(signal).await.code(), Some(0));
        assert!(nodes.children("/services/orders").await.is_empty(), "{signal}");
    }
}

#[tokio::test]
async fn the_emptied_directory_of_a_service_is_swept_away() {
    let properties = vec!["znode.container.checkIntervalMs=100".into()];
    let zk = Zookeeper::start_with(ZookeeperOptions { properties, ..ZookeeperOptions::default() }).await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let agent = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;
    agent.lists("orders", &["orders-1"]).await;

    target.set(Behaviour::Status(500));
    if runs_old_zookeeper() {
        // The agent makes no containers there, so an operator has to do the sweeping.
        eventually("the directory is removed", async || nodes.delete("/services/orders", None).await).await;
    }
    eventually("the container goes", async || nodes.node("/services/orders").await.is_none()).await;
    target.set(Behaviour::Status(200));
    agent.lists("orders", &["orders-1"]).await;
}

#[tokio::test]
async fn the_status_gives_the_ports_that_the_kernel_chose() {
    let any = json!({"listen": "127.0.0.1:0"});
    let mut agent = Agent::new(free_address(), json!({"http": any, "dns": any, "metrics": any}));
    agent.launch().await;

    let status = agent.http.json("/v1/status").await;
    assert_eq!(
        (&status["version"], &status["pid"]),
        (&json!(env!("CARGO_PKG_VERSION")), &json!(agent.process().pid()))
    );
    let metrics: SocketAddr = status["listeners"]["metrics"].as_str().unwrap().parse().unwrap();
    Http::tcp(metrics).get("/healthz").await.expect(200);
    for transport in ["+notcp", "+tcp"] {
        assert_contains(agent.dns.dig(&format!("{transport} zk.internal SOA")).await, "status: NOERROR");
    }
}

#[tokio::test]
async fn without_servers_the_agent_refuses_to_start() {
    let agent = Agent::new("", "zookeeper: null");
    assert_contains(run(&mut agent.command()).await.failure(), "zookeeper.servers");
}

#[tokio::test]
async fn a_port_that_is_taken_is_named() {
    let agent = Agent::new(free_address(), "");
    let _taken = TcpListener::bind(agent.http_address).unwrap();
    assert_contains(run(&mut agent.command()).await.failure(), &agent.http_address.to_string());
}
