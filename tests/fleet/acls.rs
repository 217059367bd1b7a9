//! Who may read the view, and who may send a command.

use zookeeper_client::{Acl, Error, Permission};

use crate::*;

fn login(username: &str, config: Value) -> Value {
    with(config, json!({"zookeeper": {"auth": {"username": username, "password": "pw"}}}))
}

async fn acl_of(nodes: &Nodes, path: &str) -> Vec<Acl> {
    nodes.get_acl(path).await.unwrap().0
}

#[tokio::test]
async fn the_view_is_as_closed_as_the_registry_and_so_are_commands() {
    let zk = Zookeeper::start().await;
    let member = client_as(&zk, "agent:pw").await;
    let stranger = zk.client().await;
    let acl = [digest("agent:pw", Permission::ALL).await];
    create_with(&member, "/services", "", &acl).await;
    let owner = Agent::start(&zk, login("agent", with(obedient(), json!({"fleet": {"commands": true}})))).await;
    let sender = Agent::start(&zk, login("agent", json!({}))).await;
    finds_owner(&sender).await;
    sender.cli(&["fleet", "drain", "orders-1"]).await.success();
    shows(&sender, "", &["orders-1 drained"]).await;

    let mut paths = Vec::from_iter(member.children(PAGES).await.iter().map(|page| format!("{PAGES}/{page}")));
    paths.extend(["/zoocar", PAGES, COMMANDS, REPLIES].map(String::from));
    for path in paths {
        assert_eq!(acl_of(&member, &path).await, acl, "{path}");
        assert_eq!(stranger.get_data(&path).await.unwrap_err(), Error::NoAuth, "{path}");
    }
    assert_eq!(owner.faults("fleet").await, [] as [Value; 0]);
}

#[tokio::test]
async fn private_instances_below_an_open_root_have_private_pages() {
    let zk = Zookeeper::start().await;
    let member = client_as(&zk, "agent:pw").await;
    let stranger = zk.client().await;
    let mut config = login("agent", json!({"services": [unchecked("orders", 1), drained("cart", 2)]}));
    config["zookeeper"]["acl"] = json!(["auth::cdrwa"]);
    let agent = Agent::start(&zk, &config).await;
    holds_children(&member, PAGES, 2).await;
    shows(&agent, "", &["cart-1 drained", "orders-1 registered"]).await;
    let readable_pages = async || {
        let mut count = 0;
        for page in member.children(PAGES).await {
            count += usize::from(stranger.get_data(&format!("{PAGES}/{page}")).await != Err(Error::NoAuth));
        }
        count
    };

    assert_eq!(stranger.get_data(ORDERS).await.unwrap_err(), Error::NoAuth);
    assert_eq!(readable_pages().await, 0);
    // Agents with other credentials can publish, as they can register.
    assert_eq!(acl_of(&member, PAGES).await, [anyone(Permission::ALL)]);

    config["zookeeper"]["acl"] = json!(["auth::cdrwa", "world:anyone:r"]);
    agent.reload(&config).await;
    eventually_eq(2, readable_pages).await;
}

#[tokio::test]
async fn the_pages_take_the_acl_of_a_root_that_is_created_later() {
    let zk = Zookeeper::start().await;
    let member = client_as(&zk, "agent:pw").await;
    let _agent = Agent::start(&zk, login("agent", json!({}))).await;
    holds_children(&member, PAGES, 1).await;
    let page = format!("{PAGES}/{}", member.children(PAGES).await[0]);
    let acl = [digest("agent:pw", Permission::ALL).await];
    create_with(&member, "/services", "", &acl).await;
    eventually_eq(acl, async || acl_of(&member, &page).await).await;
}

#[tokio::test]
async fn a_refused_view_costs_nothing_else_and_needs_no_reload() {
    let zk = Zookeeper::start().await;
    let admin = client_as(&zk, "admin:pw").await;
    create_with(&admin, "/zoocar", "", &[digest("admin:pw", Permission::ALL).await]).await;
    let agent = Agent::start(&zk, json!({"services": [unchecked("orders", 1), drained("cart", 2)]})).await;
    assert_contains(fleet_fault(&agent).await, "not authorized");
    agent.cli(&["resume", "cart-1"]).await.success();
    agent.lists("orders", &["orders-1"]).await;
    agent.cli(&["status", "--check"]).await.success();
    agent.cli(&["status", "orders", "--check"]).await.success();
    assert_contains(agent.cli(&["status"]).await.success(), "the fleet view lacks");
    shows(&agent, "orders", &["orders-1 registered"]).await;

    admin.set_acl("/zoocar", &[anyone(Permission::ALL)], None).await.unwrap();
    agent.recovers_from("fleet").await;
    eventually_eq(host_name(), async || fleet(&agent, "orders").await["instances"][0]["host"].take()).await;
}

#[tokio::test]
async fn an_agent_that_cannot_see_the_registrys_digests_opens_nothing() {
    let zk = Zookeeper::start().await;
    let admin = client_as(&zk, "admin:pw").await;
    let admins = digest("admin:pw", Permission::ALL).await;
    let unprivileged = Permission::CREATE | Permission::DELETE | Permission::READ;
    create_with(&admin, "/services", "", &[admins.clone(), digest("agent:pw", unprivileged).await]).await;
    let mut agent = Agent::start(&zk, login("agent", json!({"services": [drained("orders", 1)]}))).await;
    assert_contains(fleet_fault(&agent).await, "create it yourself");
    assert_eq!(admin.node("/zoocar").await, None);

    create_with(&admin, "/zoocar", "", &[admins, digest("agent:pw", Permission::ALL).await]).await;
    agent.restart(Signal::SIGTERM).await;
    shows(&agent, "orders", &["orders-1 drained"]).await;
    let page = format!("{PAGES}/{}", admin.children(PAGES).await[0]);
    assert_eq!(zk.client().await.get_data(&page).await.unwrap_err(), Error::NoAuth);
}

/// ZooKeeper's own shell runs the guide's commands as they are written.
#[tokio::test]
async fn the_guides_recipe_lets_only_operators_send_commands() {
    let guide = include_str!("../../docs/guides/fleet-view.md");
    let (_, rest) = guide.split_once("```text\naddauth").unwrap();
    let recipe = format!("addauth{}quit\n", rest.split_once("```").unwrap().0.replace("PASSWORD", "pw"));
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let owner = Agent::start(&zk, with(obedient(), json!({"fleet": {"commands": true}}))).await;
    fleet_fault(&owner).await;
    let operator = Agent::start(&zk, login("ops", json!({}))).await;
    finds_owner(&operator).await;

    // Closing `commands` alone is not enough, since anyone could put another directory in its place.
    nodes.set_acl(COMMANDS, &[digest("ops:pw", Permission::ALL).await, anyone(Permission::READ)], None).await.unwrap();
    assert_contains(fails(&operator, &["fleet", "drain", "orders-1"], 1).await, "replace the directories");

    std::fs::write(owner.path("recipe"), recipe).unwrap();
    let shell = format!("java -cp {} org.apache.zookeeper.ZooKeeperMain -server {zk}", classpath("zookeeper"));
    sh(&format!("{shell} < {}", owner.path("recipe").display())).await;
    assert_contains(fails(&owner, &["fleet", "drain", "orders-1"], 1).await, "does not let this agent send");
    assert_eq!(nodes.delete(COMMANDS, None).await, Err(Error::NoAuth));
    assert_eq!(owner.local("orders-1").await["drain"], Value::Null);
    operator.cli(&["fleet", "drain", "orders-1"]).await.success();
    shows(&owner, "orders", &["orders-1 drained"]).await;
}
