//! Digest, SASL, ACLs and chroots.

use zookeeper_client::{Acl, AuthId, Error, Permission};

use crate::support::scene::*;
use crate::support::*;

const PASSWORD: &str = "correct-horse";

fn serving(target: &Target, zookeeper: Value) -> Value {
    json!({"zookeeper": zookeeper, "log": {"level": "debug"}, "services": [target.service("orders")]})
}

fn login() -> Value {
    json!({"auth": {"username": "agent", "password": PASSWORD}})
}

async fn acl(nodes: &Nodes, path: &str) -> Vec<Acl> {
    nodes.get_acl(path).await.unwrap().0
}

#[tokio::test]
async fn with_credentials_others_read_our_node_and_register_beside_it_but_cannot_change_it() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let link = Proxy::start(zk.address).await;
    let stranger = zk.client().await;
    let from_the_environment = json!({"auth": {"username": "agent", "password": "${ZK_PASSWORD}"}});
    let mut agent = Agent::new(&link, serving(&target, from_the_environment)).env("ZK_PASSWORD", PASSWORD);
    agent.launch().await;
    holds_node(&agent, &stranger, "orders").await;

    let credentials = format!("agent:{PASSWORD}");
    let expected = [digest(&credentials, Permission::ALL).await, anyone(Permission::READ)];
    assert_eq!(acl(&client_as(&zk, &credentials).await, ORDERS).await, expected);
    assert_eq!(stranger.set_data(ORDERS, b"{}", None).await, Err(Error::NoAuth));
    assert_eq!(acl(&stranger, "/services/orders").await, [anyone(Permission::ALL)]);
    watches_work(&agent, &stranger, "orders").await;

    // The login belongs to the connection, not to the session.
    link.cut();
    stranger.remove(ORDERS).await;
    link.heal();
    holds_node(&agent, &stranger, "orders").await;
    keeps_secret(&agent, PASSWORD).await;
}

#[tokio::test]
async fn below_a_protected_root_parents_inherit_its_acl() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let colleague = client_as(&zk, "colleague:other").await;
    let mut shared = Vec::new();
    for credentials in [&format!("agent:{PASSWORD}"), "colleague:other"] {
        shared.push(digest(credentials, Permission::ALL).await);
    }
    colleague.set_acl("/", &shared, None).await.unwrap();

    let mut agent = Agent::start(&zk, serving(&target, login())).await;
    holds_node(&agent, &colleague, "orders").await;
    for parent in ["/services", "/services/orders"] {
        assert_eq!(acl(&colleague, parent).await, shared);
    }
    watches_work(&agent, &colleague, "orders").await;
    agent.restart(Signal::SIGKILL).await;
    holds_node(&agent, &colleague, "orders").await;

    // ZooKeeper gives a session to a wrong password, and refuses only what that session asks for.
    let wrong = json!({"auth": {"username": "agent", "password": "wrong-horse"}});
    let intruder = Agent::start(&zk, json!({"zookeeper": wrong, "services": [target.service("cart")]})).await;
    assert_contains(registration(&intruder, "cart-1", "refused").await, "/services: not authorized");
    assert_contains(intruder.http.get("/v1/services/orders").await.error(503), "/services: not authorized");
    intruder.logs(&["/services", "NoAuth"]).await;
    keeps_secret(&intruder, "-horse").await;
}

#[tokio::test]
async fn an_acl_whose_digests_are_hidden_from_us_is_not_copied() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let admin = client_as(&zk, "admin:other").await;
    let limited = Permission::CREATE | Permission::DELETE | Permission::READ;
    let entries = [digest("admin:other", Permission::ALL).await, digest(&format!("agent:{PASSWORD}"), limited).await];
    create_with(&admin, "/services", "", &entries).await;

    let agent = Agent::start(&zk, serving(&target, login())).await;
    assert_contains(registration(&agent, "orders-1", "refused").await, "cannot create /services/orders with the ACL");
    assert_eq!(admin.node("/services/orders").await, None);
    create_with(&admin, "/services/orders", "", &entries).await;
    holds_node(&agent, &admin, "orders").await;
}

#[tokio::test]
async fn a_configured_acl_is_applied_and_an_invalid_one_is_named() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, serving(&target, json!({"acl": ["auth::cdrwa"]}))).await;
    let refusal = registration(&agent, "orders-1", "refused").await;
    assert_contains(&refusal, &format!("{ORDERS}: the server refuses the ACL"));
    agent.logs(&[&refusal]).await;

    agent.reload(serving(&target, json!({"acl": ["ip:127.0.0.1:rw", "world:anyone:r"]}))).await;
    holds_node(&agent, &nodes, "orders").await;
    let local = Acl::new(Permission::READ | Permission::WRITE, AuthId::new("ip", "127.0.0.1"));
    assert_eq!(acl(&nodes, ORDERS).await, [local, anyone(Permission::READ)]);
}

#[tokio::test]
async fn sasl_logs_in_on_every_connection_and_a_wrong_password_is_named() {
    let jaas = tempfile::NamedTempFile::new().unwrap();
    let target = Target::start().await;
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
    std::fs::write(&jaas, format!("Server {{ {module} required user_agent=\"{PASSWORD}\"; }};")).unwrap();
    let zk = Zookeeper::start_with(ZookeeperOptions {
        config: vec!["authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider".into()],
        properties: vec![
            format!("java.security.auth.login.config={}", jaas.path().display()),
            "zookeeper.fips-mode=false".into(),
        ],
        ..Default::default()
    })
    .await;
    let link = Proxy::start(zk.address).await;
    let nodes = zk.client().await;
    let config =
        |password| serving(&target, json!({"auth": {"scheme": "sasl", "username": "agent", "password": password}}));
    let mut agent = Agent::new(&link, config("wrong-horse"));
    agent.launch().await;
    cannot_connect(&agent, "authentication failed").await;

    agent.reload(config(PASSWORD)).await;
    holds_node(&agent, &nodes, "orders").await;
    assert_eq!(
        acl(&nodes, ORDERS).await,
        [Acl::new(Permission::ALL, AuthId::new("sasl", "agent")), anyone(Permission::READ)]
    );
    link.cut();
    nodes.remove(ORDERS).await;
    link.heal();
    holds_node(&agent, &nodes, "orders").await;
    keeps_secret(&agent, "-horse").await;

    let inspect = async |password| {
        let mut command = zoocar(&["inspect", &zk.to_string(), "--auth-scheme", "sasl", "--username", "agent"]);
        run(command.env("ZOOCAR_ZK_PASSWORD", password)).await
    };
    assert_contains(inspect(PASSWORD).await.success(), "curator at /services: 1 service");
    assert_contains(inspect("wrong-horse").await.failure(), "authentication failed");
}

#[tokio::test]
async fn a_chroot_is_created_and_confines_reads_and_writes() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let outside = zk.client().await;
    outside.register("orders", "outsider", "192.0.2.1", 80).await;
    let mut agent = Agent::start(format!("{zk}/eu/prod"), serving(&target, json!({}))).await;
    agent.lists("orders", &["orders-1"]).await;

    let inside = Nodes::connect(format!("{zk}/eu/prod")).await;
    watches_work(&agent, &inside, "orders").await;
    inside.remove(ORDERS).await;
    holds_node(&agent, &inside, "orders").await;
    agent.restart(Signal::SIGUSR2).await;
    holds_node(&agent, &inside, "orders").await;
    assert_eq!(outside.children("/services/orders").await, ["outsider"]);
}
