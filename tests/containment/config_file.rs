//! A config file, a file that it names, or systemd's socket, that does not answer.

use std::fs;
use std::os::unix::net::UnixDatagram;

use crate::support::scene::*;
use crate::support::*;
use crate::tampering::{Tracer, hang};

#[tokio::test]
async fn a_fifo_in_the_place_of_the_file_or_of_a_secret_is_refused_until_it_is_replaced() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "").await;
    let fifo = agent.path("fifo").display().to_string();
    sh(&format!("mkfifo {fifo}; mv {fifo} {}", agent.config_path().display())).await;
    assert_contains(&agent.shows_fault("config").await["error"], "agent.yaml is a pipe");

    sh(&format!("mkfifo {fifo}")).await;
    agent.configure(json!({"http": {"token_file": fifo}}));
    assert_contains(agent.cli(&["reload"]).await.failure(), "fifo: it is a pipe");

    sh(&format!("rm {fifo}; echo secret >{fifo}")).await;
    agent.recovers_from("config").await;
    eventually_eq(401, async || agent.http.get("/v1/status").await.status).await;
}

#[tokio::test]
async fn a_named_file_that_hangs_holds_up_only_reloads() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let mut target = Target::start().await;
    let mut agent = Agent::new(&zk, json!({"services": [target.service("orders")]}));
    let secret = agent.path("secret");
    fs::write(&secret, "secret").unwrap();
    hang(&mut agent, "%file", std::slice::from_ref(&secret));
    agent.launch().await;
    let tracer = Tracer::of(&agent).await;
    holds_node(&agent, &nodes, "orders").await;

    agent.configure(json!({"services": [target.service("orders")], "http": {"token_file": secret}}));
    assert_contains(agent.cli(&["reload"]).await.failure(), "does not answer");
    agent.shows_fault("config").await;
    target.stop().await;
    gone(&nodes, ORDERS).await;

    drop(tracer);
    agent.recovers_from("config").await;
    eventually_eq(401, async || agent.http.get("/v1/status").await.status).await;
}

#[tokio::test]
async fn a_full_notify_socket_holds_up_nothing_and_loses_no_message() {
    let zk = Zookeeper::start().await;
    let mut agent = Agent::new(&zk, "");
    let path = agent.path("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_nonblocking(true).unwrap();
    // A sender has a limit of its own, so the socket is full only once a new sender is refused.
    let send = || {
        let sender = UnixDatagram::unbound().unwrap();
        sender.set_nonblocking(true).unwrap();
        sender.send_to(b"filler", &path)
    };
    while send().is_ok() {}
    agent = agent.env("NOTIFY_SOCKET", path.display());
    agent.launch().await;
    agent.connected().await;
    agent.cli(&["reload"]).await.success();

    let mut heard = String::new();
    let mut buffer = [0; 1024];
    while !heard.contains("READY=1") {
        let length = eventually("a message", async || systemd.recv(&mut buffer)).await;
        heard.push_str(str::from_utf8(&buffer[..length]).unwrap());
    }
    assert_contains(heard, "FDNAME=http");
}
