//! Remote drains, resumptions and weights.

use zookeeper_client::{Acls, CreateMode};

use crate::*;

async fn is_drained(owner: &Agent) -> bool {
    owner.local("orders-1").await["drain"].is_object()
}

#[tokio::test]
async fn a_command_returns_once_the_owner_has_acted_and_names_its_sender() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let mut owner = Agent::start(&zk, obedient()).await;
    let sender = Agent::start(&zk, "").await;
    shows(&sender, "orders", &["orders-1 registered"]).await;
    finds_owner(&sender).await;

    let mut drain = sender.client(&["fleet", "drain", "orders-1", "--reason", "deploy", "--for", "1h"]);
    assert_eq!(run(drain.env("SUDO_USER", "ann")).await.success(), format!("orders-1 on {} is drained\n", host_name()));
    assert_eq!(nodes.node(ORDERS).await, None);
    let drain = owner.local("orders-1").await["drain"].take();
    assert!(drain["reason"] == "deploy" && drain["until"].is_string(), "{drain}");
    owner.logs(&["drained", "ann, as user", &host_name(), "claimed"]).await;
    assert_contains(&drain["by"], "ann, as user");
    assert_contains(owner.cli(&["status", "orders-1"]).await.success(), "ann, as user");
    assert_contains(owner.http.json("/v1/events").await, "ann, as user");
    assert_eq!(shows(&sender, "orders", &["orders-1 drained"]).await["instances"][0]["by"], drain["by"]);

    sender.cli(&["fleet", "resume", "127.0.0.1:1", "--wait", "20s"]).await.success();
    assert!(nodes.node(ORDERS).await.is_some());
    sender.cli(&["fleet", "weight", "orders-1", "10"]).await.success();
    assert_eq!(owner.local("orders-1").await["weight"], 10);
    eventually_eq(10, async || fleet(&sender, "orders").await["instances"][0]["weight"].take()).await;
    owner.cli(&["fleet", "weight", "orders-1", "--reset"]).await.success();
    assert_eq!(owner.local("orders-1").await["weight"], 100);
    assert_eq!(owner.metric("zoocar_fleet_commands_total", &[("result", "obeyed")]).await, 4.0);

    // A remote drain lasts as a local one does, and is not obeyed again once that has ended it.
    sender.cli(&["fleet", "drain", "orders-1"]).await.success();
    owner.restart(Signal::SIGKILL).await;
    assert_contains(&owner.local("orders-1").await["drain"]["by"], "through ZooKeeper");
    owner.cli(&["resume", "orders-1"]).await.success();
    holds_for(secs(1), "it stays resumed", async || !is_drained(&owner).await).await;
    holds_children(&nodes, COMMANDS, 0).await;
}

#[tokio::test]
async fn a_command_that_cannot_be_obeyed_says_why() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("orders", "java", "192.0.2.1", 8080).await;
    let config = |commands: Value| with(obedient(), json!({"fleet": {"commands": commands}}));
    let mut owner = Agent::start(&zk, config(json!(false))).await;
    let sender = Agent::start(&zk, json!({"http": {"writable": ["*"]}})).await;
    let drain = ["fleet", "drain", "orders-1"];
    let opted_in = async |expected: bool| {
        let has_any = async || fleet(&sender, "").await["agents"].to_string().contains(r#""commands":true"#);
        eventually_eq(expected, has_any).await;
    };
    shows(&sender, "orders", &["java registered", "orders-1 registered"]).await;

    finds_owner(&sender).await;
    assert_contains(fails(&sender, &drain, 1).await, "has not opted in");
    assert_eq!(nodes.children("/zoocar").await, ["agents"]);
    assert_contains(fails(&sender, &["fleet", "drain", "java"], 4).await, "Java provider");
    assert_contains(fails(&sender, &["fleet", "drain", "orders"], 4).await, "a service's name");
    assert_contains(fails(&sender, &["fleet", "drain", "orders-1", "--host", "other"], 4).await, "on \"other\"");

    owner.reload(config(json!(true))).await;
    opted_in(true).await;
    assert_contains(fails(&sender, &drain, 1).await, "anyone may send");
    assert_contains(fleet_fault(&owner).await, "anyone may send");
    owner.cli(&["status", "--check"]).await.success();

    owner.reload(config(json!("open"))).await;
    owner.recovers_from("fleet").await;
    assert_contains(sender.http.put("/v1/fleet/orders-1/drain", json!({})).await.error(403), "control socket");
    sender.control.put("/v1/fleet/orders-1/drain?expires=1s", json!({})).await.error(400);
    assert!(!is_drained(&owner).await);

    owner.stop(Signal::SIGTERM).await;
    opted_in(false).await;
    assert_contains(fails(&sender, &drain, 4).await, "its agent may be stopped");
}

#[tokio::test]
async fn a_command_that_timed_out_is_never_obeyed() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let long_session = json!({"zookeeper": {"session_timeout": "60s"}});
    let owner = Agent::start(&zk, with(obedient(), long_session.clone())).await;
    let link = Proxy::start(zk.address).await;
    let sender = Agent::start(&link, long_session).await;
    finds_owner(&sender).await;
    sender.cli(&["fleet", "resume", "orders-1"]).await.success();
    holds_children(&nodes, COMMANDS, 0).await;

    // The sender is cut off too, so its call is still there when the owner wakes.
    owner.signal(Signal::SIGSTOP);
    let cut = async {
        holds_children(&nodes, COMMANDS, 1).await;
        link.blackhole();
    };
    let (error, ()) = tokio::join!(fails(&sender, &["fleet", "drain", "orders-1"], 5), cut);
    assert_contains(error, "does not answer");
    owner.signal(Signal::SIGCONT);
    holds_children(&nodes, REPLIES, 1).await;
    link.cut();
    link.heal();
    holds_children(&nodes, COMMANDS, 0).await;
    holds_children(&nodes, REPLIES, 0).await;
    assert!(!is_drained(&owner).await);
}

#[tokio::test]
async fn a_command_reports_its_true_outcome_though_both_agents_reconnect_meanwhile() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    let sender = Agent::start(&link, "").await;
    // A resumption is answered once the check has a verdict, and this check waits for the test.
    let gate = sender.path("gate");
    let wait = format!("until [ -e {} ]; do sleep 0.1; done", gate.display());
    let service = with(drained("orders", 1), json!({"checks": [{"exec": ["sh", "-c", wait], "timeout": "60s"}]}));
    let mut owner = Agent::new(&link, with(obedient(), json!({"services": [service]})));
    owner.launch().await;
    finds_owner(&sender).await;

    let reconnect = async {
        eventually("the owner has obeyed", async || !is_drained(&owner).await).await;
        link.cut();
        link.heal();
        for agent in [&owner, &sender] {
            let events = async || agent.http.json("/v1/events").await.to_string();
            eventually("its session goes on", async || events().await.contains("the same as before")).await;
        }
        std::fs::write(&gate, "").unwrap();
    };
    let (output, ()) = tokio::join!(sender.cli(&["fleet", "resume", "orders-1"]), reconnect);
    assert_contains(output.success(), "is resumed");
    let nodes = zk.client().await;
    holds_children(&nodes, COMMANDS, 0).await;
    holds_children(&nodes, REPLIES, 0).await;
    assert_eq!(owner.http.json("/v1/events").await.to_string().matches(r#""resumed""#).count(), 1);

    link.blackhole();
    assert_contains(fails(&sender, &["fleet", "drain", "orders-1"], 5).await, "cannot send");
}

/// The test plays the sender, so that it can be late and can repeat itself.
#[tokio::test]
async fn the_owner_takes_only_a_known_order_with_a_fresh_ticket_and_only_once() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let owner = Agent::start(&zk, obedient()).await;
    finds_owner(&owner).await;
    owner.cli(&["fleet", "resume", "orders-1"]).await.success();
    let session = owner.connected().await;
    let ephemeral = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
    let name = |call: u8| format!("{}-{call:x}", session.trim_start_matches("0x"));
    let reply = async |call: u8, key: &str| {
        let read = async || nodes.node(&format!("{REPLIES}/{}", name(call))).await?.json().get(key).cloned();
        eventually(format!("a reply with {key}"), read).await
    };
    let call = async |call: u8| {
        nodes.create(&format!("{COMMANDS}/{}", name(call)), b"", &ephemeral).await.unwrap();
        format!("{COMMANDS}/{}-{:x}", name(call), reply(call, "ticket").await.as_u64().unwrap())
    };
    let order = async |path: &str, action: &str| {
        let command = json!({"id": "orders-1", "sender": "test", "action": action});
        nodes.create(path, command.to_string().as_bytes(), &ephemeral).await.unwrap();
    };

    order(&call(1).await, "remove").await;
    assert_contains(reply(1, "outcome").await, "malformed");

    let path = call(2).await;
    owner.signal(Signal::SIGSTOP);
    order(&path, "drain").await;
    tokio::time::sleep(ms(3100)).await;
    owner.signal(Signal::SIGCONT);
    assert_contains(reply(2, "outcome").await, "in time");
    assert!(!is_drained(&owner).await);

    let path = call(3).await;
    order(&path, "drain").await;
    assert_eq!(reply(3, "outcome").await, "done");
    owner.cli(&["resume", "orders-1"]).await.success();
    nodes.remove(&path).await;
    nodes.remove(&format!("{COMMANDS}/{}", name(3))).await;
    gone(&nodes, &format!("{REPLIES}/{}", name(3))).await;
    call(3).await;
    order(&path, "drain").await;
    assert_contains(reply(3, "outcome").await, "in time");
    assert!(!is_drained(&owner).await);
}
