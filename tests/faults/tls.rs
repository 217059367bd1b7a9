//! TLS and mutual TLS.

use std::fs;
use std::process::Command;

use zookeeper_client::{Acl, AuthId, Permission};

use crate::support::scene::*;
use crate::support::*;

/// A server, and its secure port. Its certificate is valid for `localhost` alone.
async fn secure(authority: &Certificates, client_auth: &str) -> (Zookeeper, u16) {
    let identity = authority.issue("server", "DNS:localhost").await;
    let port = free_port();
    let store = identity.key_file.with_extension("store");
    fs::write(&store, [&identity.key_file, &identity.cert_file].map(|file| fs::read(file).unwrap()).concat()).unwrap();
    let config = format!(
        "secureClientPort={port}
         secureClientPortAddress=127.0.0.1
         serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
         ssl.keyStore.location={}
         ssl.keyStore.type=PEM
         ssl.trustStore.location={}
         ssl.trustStore.type=PEM
         ssl.clientAuth={client_auth}",
        store.display(),
        authority.ca_file.display(),
    );
    (Zookeeper::start_with(ZookeeperOptions { config: vec![config], ..Default::default() }).await, port)
}

fn serving(target: &Target, server: &str, tls: Value) -> Value {
    json!({"zookeeper": {"servers": server, "tls": tls}, "log": {"level": "debug"}, "services": [target.service("orders")]})
}

#[tokio::test]
async fn the_servers_certificate_is_verified_and_each_failure_is_named() {
    let authority = Certificates::create().await;
    let stranger = Certificates::create().await;
    let target = Target::start().await;
    let (mut zk, port) = secure(&authority, "none").await;
    let server = format!("localhost:{port}");
    let trusting = json!({"ca_file": authority.ca_file});
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;
    for (server, tls, cause) in [
        (server.clone(), json!({"ca_file": stranger.ca_file}), "invalid peer certificate"),
        (format!("127.0.0.1:{port}"), trusting.clone(), "only for localhost; use one of those in `zookeeper.servers`"),
        (format!("127.0.0.1:{port}"), Value::Null, "the port needs TLS"),
        (zk.to_string(), trusting.clone(), "that this is the secure port"),
    ] {
        agent.reload(serving(&target, &server, tls)).await;
        cannot_connect(&agent, &format!("{server}: ")).await;
        cannot_connect(&agent, cause).await;
    }

    agent.reload(serving(&target, &server, trusting)).await;
    holds_node(&agent, &zk.client().await, "orders").await;
    zk.restart().await;
    let nodes = zk.client().await;
    holds_node(&agent, &nodes, "orders").await;
    watches_work(&agent, &nodes, "orders").await;
}

#[tokio::test]
async fn a_self_signed_certificate_that_the_client_refuses_is_explained() {
    let authority = Certificates::create().await;
    let address = free_address();
    let log = Log::new("openssl s_server");
    let mut command = Command::new("openssl");
    command.args(["s_server", "-www", "-accept", &address.to_string(), "-cert"]).arg(&authority.ca_file);
    let _server = Process::spawn(command.arg("-key").arg(authority.ca_file.with_extension("key")), &log);
    let mut agent = Agent::new(address, json!({"zookeeper": {"tls": {"ca_file": authority.ca_file}}}));
    agent.launch().await;
    cannot_connect(&agent, "it is marked as a CA, or is of X.509 version 1; reissue it").await;
}

#[tokio::test]
async fn with_mutual_tls_our_certificate_owns_the_node() {
    let authority = Certificates::create().await;
    let stranger = Certificates::create().await;
    let target = Target::start().await;
    let (zk, port) = secure(&authority, "need").await;
    let server = format!("localhost:{port}");
    let issued_by = async |issuer: &Certificates| {
        let identity = issuer.issue("agent", "IP:127.0.0.1").await;
        json!({"ca_file": authority.ca_file, "cert_file": identity.cert_file, "key_file": identity.key_file})
    };
    for tls in [json!({"ca_file": authority.ca_file}), issued_by(&stranger).await] {
        let mut agent = Agent::new(&server, serving(&target, &server, tls));
        agent.launch().await;
        cannot_connect(&agent, "TLS failed: received fatal alert").await;
    }

    let tls = issued_by(&authority).await;
    let key = fs::read_to_string(tls["key_file"].as_str().unwrap()).unwrap();
    let agent = Agent::start(&server, serving(&target, &server, tls)).await;
    let nodes = zk.client().await;
    holds_node(&agent, &nodes, "orders").await;
    let expected = [Acl::new(Permission::ALL, AuthId::new("x509", "CN=agent")), anyone(Permission::READ)];
    assert_eq!(nodes.get_acl(ORDERS).await.unwrap().0, expected);
    watches_work(&agent, &nodes, "orders").await;
    keeps_secret(&agent, key.lines().nth(1).unwrap()).await;
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_without_showing_the_key() {
    let authority = Certificates::create().await;
    let identity = authority.issue("agent", "IP:127.0.0.1").await;
    let ca = &authority.ca_file;
    let key = &identity.key_file;
    for (server, tls, cause) in [
        // The client crate panics on this name.
        ("zk.1", json!({"ca_file": ca}), "no certificate can be valid"),
        ("localhost", json!({"ca_file": key}), "`ca_file`"),
        ("localhost", json!({"ca_file": ca, "cert_file": key, "key_file": identity.cert_file}), "`key_file`"),
        ("localhost", json!({"ca_file": ca, "cert_file": ca, "key_file": key}), "does not belong"),
    ] {
        let agent = Agent::new(server, json!({"zookeeper": {"tls": tls}}));
        let refusal = agent.cli(&["validate", "--config", agent.config_path().to_str().unwrap()]).await.failure();
        assert_contains(&refusal, cause);
        assert!(!refusal.contains(fs::read_to_string(key).unwrap().lines().nth(1).unwrap()));
    }
}

#[tokio::test]
async fn a_server_is_reached_again_by_name_when_no_thread_can_be_created() {
    let authority = Certificates::create().await;
    let target = Target::start().await;
    let (mut zk, port) = secure(&authority, "none").await;
    let config = serving(&target, &format!("localhost:{port}"), json!({"ca_file": authority.ca_file}));
    let mut agent = Agent::new(free_address(), config);
    agent.wrapper = without_root();
    agent.launch().await;
    holds_node(&agent, &zk.client().await, "orders").await;

    set_limit(&agent, "nproc", 1).await;
    zk.restart().await;
    agent.lists("orders", &["orders-1"]).await;
    watches_work(&agent, &zk.client().await, "orders").await;
}
