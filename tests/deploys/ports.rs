//! A service's published ports: that each is open, at which address, and to whose program.

use std::os::unix::fs::fchown;

use crate::crashes::{is_found_crashed, listener, owner, stays_up};
use crate::support::*;
use crate::{offline, service};

const NOBODY: u32 = 65534;

fn listening(port: u16) -> Process {
    owner(listener("127.0.0.1", port))
}

fn listening_as_nobody(port: u16) -> Process {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    fchown(&socket, Some(NOBODY), None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], port)).into()).unwrap();
    socket.listen(128).unwrap();
    owner(socket)
}

async fn says(agent: &Agent, id: &str, field: &str, text: &str) {
    eventually(format!("the {field} of {id} have {text:?}"), async || {
        let local = agent.local(id).await;
        if local[field].to_string().contains(text) { Ok(()) } else { Err(local) }
    })
    .await;
}

async fn register(agent: &Agent, id: &str, body: &Value) {
    agent.control.put(&format!("/v1/local/{id}"), body.clone()).await.expect(200);
}

async fn is_forgotten(agent: &Agent, id: &str) {
    eventually_eq(404, async || agent.control.get(&format!("/v1/local/{id}")).await.status).await;
}

#[tokio::test]
async fn the_default_check_and_crash_detection_cover_the_tls_port() {
    let port = free_port();
    let tls_port = free_port();
    let _plain = listening(port);
    let hourly = json!([{"tcp": port, "interval": "1h"}]);
    let agent = offline(json!({"services": [
        {"name": "default", "id": "default", "port": port, "tls_port": tls_port},
        {"name": "explicit", "id": "explicit", "port": port, "tls_port": tls_port, "checks": hourly},
    ]}))
    .await;
    agent.judges("default", "down").await;
    says(&agent, "default", "problems", &format!(":{tls_port}")).await;
    agent.judges("explicit", "up").await;
    says(&agent, "explicit", "warnings", &format!("nothing on this host listens at 127.0.0.1:{tls_port}")).await;

    let secure = listening(tls_port);
    agent.judges("default", "up").await;
    stays_up(&agent, "explicit").await;
    eventually_eq(json!([]), async || agent.local("explicit").await["warnings"].clone()).await;
    drop(secure);
    is_found_crashed(&agent, "explicit").await;
    says(&agent, "explicit", "problems", &format!("gone from port {tls_port}")).await;
}

#[tokio::test]
async fn a_listener_on_loopback_alone_is_named_and_a_check_of_it_still_counts() {
    let port = free_port();
    let server = listening(port);
    let local_check = json!([{"tcp": format!("localhost:{port}"), "interval": "100ms"}]);
    let services = [service("default", port, json!([])), service("meshed", port, local_check)];
    let agent = offline(json!({"advertise": "127.0.0.9", "services": services})).await;
    let finding = format!("it listens on 127.0.0.1 only, so its published address 127.0.0.9:{port} refuses");
    agent.judges("default", "down").await;
    says(&agent, "default", "problems", &finding).await;
    agent.judges("meshed", "up").await;
    says(&agent, "meshed", "warnings", &finding).await;
    agent.logs(&["meshed", &finding]).await;
    assert_contains(agent.cli(&["status", "meshed"]).await.to_string(), &finding);

    let mended = owner(listener("127.0.0.9", port));
    agent.judges("default", "up").await;
    eventually_eq(json!([]), async || agent.local("meshed").await["warnings"].clone()).await;

    drop((server, mended));
    is_found_crashed(&agent, "meshed").await;
    let _server = listening(port);
    agent.judges("meshed", "up").await;
}

#[tokio::test]
async fn a_registration_is_not_listed_for_another_users_socket() {
    let port = free_port();
    let server = listening(port);
    let check = json!([{"tcp": port, "interval": "50ms"}]);
    let mut agent = offline(json!({"services": [service("declared", port, check.clone())]})).await;
    let cart = service("cart", port, check);
    register(&agent, "cart", &cart).await;
    stays_up(&agent, "cart").await;
    drop(server);
    is_found_crashed(&agent, "cart").await;

    let stranger = listening_as_nobody(port);
    says(&agent, "cart", "problems", "belongs to another user").await;
    agent.judges("declared", "up").await;
    agent.restart(Signal::SIGUSR2).await;
    says(&agent, "cart", "problems", "belongs to another user").await;
    holds_for(ms(300), "it stays out", async || agent.local("cart").await["health"] == "down").await;

    drop(stranger);
    let server = listening(port);
    agent.judges("cart", "up").await;
    drop(server);
    let _successor = listening_as_nobody(port);
    says(&agent, "cart", "problems", "belongs to another user").await;
    register(&agent, "cart", &cart).await;
    agent.judges("cart", "up").await;
}

#[tokio::test]
async fn forget_on_exit_ends_a_registration_with_its_listener() {
    let mut agent = offline(json!({})).await;
    let body = |port| json!({"name": "cart", "port": port, "forget_on_exit": true});
    let early = free_port();
    register(&agent, "early", &body(early)).await;
    holds_for(ms(400), "it awaits its listener", async || agent.local("early").await["health"] == "down").await;
    let server = listening(early);
    agent.judges("early", "up").await;
    stays_up(&agent, "early").await;
    drop(server);
    is_forgotten(&agent, "early").await;

    let port = free_port();
    let server = listening(port);
    register(&agent, "unwatched", &body(port)).await;
    stays_up(&agent, "unwatched").await;
    agent.stop(Signal::SIGUSR2).await;
    drop(server);
    agent.launch().await;
    is_forgotten(&agent, "unwatched").await;
    is_forgotten(&agent, "early").await;
}

#[tokio::test]
async fn a_successor_that_registers_at_once_is_not_forgotten_for_its_predecessors_exit() {
    let agent = offline(json!({})).await;
    let port = free_port();
    let body = json!({"name": "cart", "port": port, "forget_on_exit": true, "lease": "1h"});
    let predecessor = listening(port);
    register(&agent, "cart", &body).await;
    stays_up(&agent, "cart").await;
    drop(predecessor);
    register(&agent, "cart", &body).await;
    holds_for(ms(700), "it is kept", async || agent.control.get("/v1/local/cart").await.status == 200).await;
    let _successor = listening(port);
    agent.judges("cart", "up").await;
}
