//! TLS and mutual TLS.

use std::fs;
use std::process::Command;

use tokio::net::TcpStream;
use zookeeper_client::{Acl, AuthId, Permission};

use crate::support::certificates::Identity;
use crate::support::scene::*;
use crate::support::*;

/// A server, and its secure port. Its certificate is valid for `localhost` alone.
pub async fn secure(authority: &Certificates, client_auth: &str) -> (Zookeeper, u16) {
    presenting(&authority.issue("server", "DNS:localhost").await, authority, client_auth).await
}

/// The same with any certificate. `authority` issues those of the clients.
async fn presenting(identity: &Identity, authority: &Certificates, client_auth: &str) -> (Zookeeper, u16) {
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
    let zk = Zookeeper::start_with(ZookeeperOptions { config: vec![config], ..Default::default() }).await;
    // The server opens its secure port only after the other one serves.
    eventually("the secure port is open", async || TcpStream::connect(("127.0.0.1", port)).await).await;
    (zk, port)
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

/// A certificate for `CN=localhost` with no subjectAltName. `making` is a shell command that writes `cn.pem`.
async fn with_only_a_cn(authority: &Certificates, making: &str) -> Identity {
    let directory = authority.ca_file.parent().unwrap();
    let request = "openssl req -new -newkey rsa:2048 -nodes -subj /CN=localhost -keyout cn.key -out cn.csr";
    sh(&format!("cd {} && {request} && {making}", directory.display())).await;
    Identity { cert_file: directory.join("cn.pem"), key_file: directory.join("cn.key") }
}

const SIGNED_BY_THE_CA: &str = "openssl x509 -req -in cn.csr -CA ca.pem -CAkey ca.key -days 2 -out cn.pem";

#[tokio::test]
async fn a_self_signed_certificate_with_only_a_cn_is_accepted() {
    let as_in_zookeepers_guide = "keytool -genkeypair -alias zk -keyalg RSA -keysize 2048 -dname cn=localhost \
         -keystore cn.p12 -storetype PKCS12 -storepass password \
         && keytool -exportcert -rfc -alias zk -keystore cn.p12 -storepass password -file cn.pem \
         && openssl pkcs12 -in cn.p12 -passin pass:password -nocerts -nodes | openssl pkey -out cn.key";
    let marked_as_a_ca = "openssl req -x509 -key cn.key -subj /CN=localhost -days 2 -out cn.pem";
    let target = Target::start().await;
    for making in [as_in_zookeepers_guide, marked_as_a_ca] {
        let authority = Certificates::create().await;
        let identity = with_only_a_cn(&authority, making).await;
        let (zk, port) = presenting(&identity, &authority, "none").await;
        let server = format!("localhost:{port}");
        let agent = Agent::start(&server, serving(&target, &server, json!({"ca_file": identity.cert_file}))).await;
        holds_node(&agent, &zk.client().await, "orders").await;
    }
}

#[tokio::test]
async fn a_cn_is_verified_like_any_name_and_its_connection_heals_like_any_other() {
    let authority = Certificates::create().await;
    let stranger = Certificates::create().await;
    let target = Target::start().await;
    let (mut zk, port) = presenting(&with_only_a_cn(&authority, SIGNED_BY_THE_CA).await, &authority, "need").await;
    let server = format!("localhost:{port}");
    let own = authority.issue("agent", "IP:127.0.0.1").await;
    let trusting = |ca_file| json!({"ca_file": ca_file, "cert_file": own.cert_file, "key_file": own.key_file});
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;
    for (server, tls, cause) in [
        (server.clone(), trusting(&stranger.ca_file), "invalid peer certificate"),
        (format!("127.0.0.1:{port}"), trusting(&authority.ca_file), "only for localhost; use one of those"),
        (server.clone(), json!({"ca_file": authority.ca_file}), "received fatal alert"),
    ] {
        agent.reload(serving(&target, &server, tls)).await;
        cannot_connect(&agent, cause).await;
    }

    agent.reload(serving(&target, &server, trusting(&authority.ca_file))).await;
    holds_node(&agent, &zk.client().await, "orders").await;
    let session = agent.connected().await;
    zk.restart().await;
    let nodes = zk.client().await;
    holds_node(&agent, &nodes, "orders").await;
    watches_work(&agent, &nodes, "orders").await;
    assert_eq!(agent.connected().await, session);
    assert_eq!(nodes.get_acl(ORDERS).await.unwrap().0[0].id(), "CN=agent");
}

#[tokio::test]
async fn beside_a_revocation_list_a_certificate_with_only_a_cn_has_to_be_reissued() {
    let authority = Certificates::create().await;
    let listing = "touch index && printf '[ca]\\ndefault_ca=d\\n[d]\\ndatabase=index\\ncrlnumber=number\\n' > ca.cnf \
         && echo 01 > number \
         && openssl ca -gencrl -config ca.cnf -cert ca.pem -keyfile ca.key -md sha256 -crldays 2 >> ca.pem";
    let identity = with_only_a_cn(&authority, &format!("{SIGNED_BY_THE_CA} && {listing}")).await;
    let address = free_address();
    let log = Log::new("openssl s_server");
    let mut command = Command::new("openssl");
    command.args(["s_server", "-www", "-accept", &address.to_string(), "-cert"]).arg(&identity.cert_file);
    let _server = Process::spawn(command.arg("-key").arg(&identity.key_file), &log);
    let server = format!("localhost:{}", address.port());
    let mut agent = Agent::new(server, json!({"zookeeper": {"tls": {"ca_file": authority.ca_file}}}));
    agent.launch().await;
    cannot_connect(&agent, "reissue it with").await;
}

#[tokio::test]
async fn a_distant_server_with_only_a_cn_is_reached() {
    let authority = Certificates::create().await;
    let (_zk, port) = presenting(&with_only_a_cn(&authority, SIGNED_BY_THE_CA).await, &authority, "none").await;
    let link = Proxy::opaque(([127, 0, 0, 1], port).into()).await;
    link.latency(ms(250));
    let server = link.to_string().replace("127.0.0.1", "localhost");
    let agent = Agent::start(server, json!({"zookeeper": {"tls": {"ca_file": authority.ca_file}}})).await;
    sees(&agent, "orders", fresh(&[])).await;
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
