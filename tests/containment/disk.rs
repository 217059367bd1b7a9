//! A state directory that hangs, is full, or holds what it should not.

use std::fs;
use std::time::Instant;

use zookeeper_client::Permission;

use crate::support::scene::*;
use crate::support::*;
use crate::tampering::{Tracer, hang};

const NOT_KEPT: &str = "will not outlast a restart";
const SPECIAL_KEY: &str = "$serde_json::private::RawValue";

pub fn eureka_registration(id: &str, fields: Value) -> Value {
    let mut instance = json!({
        "instanceId": id, "app": "CART", "hostName": "192.0.2.1", "ipAddr": "192.0.2.1", "status": "UP",
        "port": {"$": 8080, "@enabled": "true"}, "vipAddress": "cart", "dataCenterInfo": {"name": "MyOwn"},
    });
    instance.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({"instance": instance})
}

fn serving(target: &Target) -> Value {
    json!({"services": [target.service("orders")], "http": {"writable": ["*"]}})
}

async fn is_drained(agent: &Agent) -> bool {
    agent.local("orders-1").await["drain"].is_object()
}

#[tokio::test]
async fn writes_that_hang_hold_up_no_registration_removal_or_reply() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let mut target = Target::start().await;
    let mut agent = Agent::new(&zk, serving(&target));
    let drafts = ["sessions", "local", "eureka/changes", "eureka/instances", "cache/names"];
    let drafts = drafts.map(|name| agent.state_dir().join(name).with_extension("draft"));
    hang(&mut agent, "/^rename", &drafts);
    agent.launch().await;
    let _tracer = Tracer::of(&agent).await;
    holds_node(&agent, &nodes, "orders").await;
    assert_contains(&agent.shows_fault("state_directory").await["error"], "does not answer");
    target.stop().await;
    gone(&nodes, ORDERS).await;
    target.listen().await;
    holds_node(&agent, &nodes, "orders").await;

    agent.http.post("/eureka/apps/CART", eureka_registration("cart-1", json!({}))).await.expect(204);
    agent.http.put("/eureka/apps/CART/cart-1", Value::Null).await.expect(200);
    agent.http.put("/v1/local/cart-1/heartbeat", Value::Null).await.expect(200);
    eventually("Eureka lists it", async || agent.http.get("/eureka/apps").await.text.contains("cart-1")).await;

    assert_contains(agent.cli(&["drain", "orders"]).await.failure(), NOT_KEPT);
    assert_eq!(nodes.node(ORDERS).await, None);
    assert_eq!(agent.log().matches("cannot write to the state directory").count(), 1);
    agent.signal(Signal::SIGTERM);
    agent.logs(&["the next process may lack the latest drains"]).await;
    agent.logs(&["stopped"]).await;
}

#[tokio::test]
async fn a_journal_that_was_held_up_reaches_the_disk_and_holds_up_no_drain() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut agent = Agent::new(&zk, serving(&target));
    let journal = agent.state_dir().join("sessions.json");
    hang(&mut agent, "/^rename", &[journal.with_extension("draft")]);
    agent.launch().await;
    let tracer = Tracer::of(&agent).await;
    agent.shows_fault("state_directory").await;
    agent.cli(&["drain", "orders"]).await.success();
    drop(tracer);
    agent.recovers_from("state_directory").await;
    assert_contains(fs::read_to_string(journal).unwrap(), ORDERS);
}

#[tokio::test]
async fn on_a_full_disk_a_change_applies_and_fails_and_is_recorded_once_there_is_room() {
    isolated(async {
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        let link = Proxy::start(zk.address).await;
        let target = Target::start().await;
        let mut agent = Agent::new(&link, serving(&target));
        let state = agent.state_dir().display().to_string();
        sh(&format!("mkdir {state}; mount -t tmpfs -o size=256k tmpfs {state}")).await;
        agent.launch().await;
        holds_node(&agent, &nodes, "orders").await;
        // A write that is under way frees a block as it ends, so the disk is filled until it stays full.
        eventually("the disk is full", async || {
            sh(&format!("cat /dev/zero >>{state}/filler || true")).await;
            agent.cli(&["resume", "orders"]).await;
            agent.cli(&["drain", "orders"]).await.code == Some(1)
        })
        .await;

        let drain = agent.cli(&["drain", "orders"]).await.failure();
        assert_contains(&drain, NOT_KEPT);
        assert_contains(&drain, "No space left");
        assert_eq!(nodes.node(ORDERS).await, None);
        agent.shows_fault("state_directory").await;
        let lease = json!({"name": "db", "address": "192.0.2.2", "port": 1, "lease": "1h"});
        assert_contains(agent.http.put("/v1/local/db-1", lease).await.error(507), NOT_KEPT);
        agent.lists("db", &["db-1"]).await;
        agent.http.put("/v1/local/db-1/heartbeat", Value::Null).await.expect(200);
        assert_contains(agent.http.delete("/v1/local/db-1").await.error(507), NOT_KEPT);
        agent.http.post("/eureka/apps/CART", eureka_registration("cart-1", json!({}))).await.expect(204);
        agent.http.put("/eureka/apps/CART/cart-1/status?value=OUT_OF_SERVICE", Value::Null).await.error(507);
        eventually_eq("", async || sh(&format!("find {state} -name '*.draft' 2>&1 || true")).await).await;

        link.cut();
        cannot_connect(&agent, "").await;
        let both = agent.cli(&["drain", "orders", "--reason", "again"]).await.failure();
        assert_contains(&both, NOT_KEPT);
        assert_contains(&both, "ZooKeeper has not confirmed");

        fs::remove_file(format!("{state}/filler")).unwrap();
        agent.recovers_from("state_directory").await;
        agent.restart(Signal::SIGKILL).await;
        assert_eq!(agent.local("orders-1").await["drain"]["reason"], "again");
        agent.kill();
        sh(&format!("umount --lazy {state}")).await;
    })
    .await;
}

#[tokio::test]
async fn a_fifo_or_a_directory_in_the_place_of_a_file_or_a_draft_costs_nothing() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    for make in ["mkfifo", "mkdir"] {
        let mut agent = Agent::new(&zk, serving(&target));
        let state = agent.state_dir().display().to_string();
        sh(&format!("mkdir -p {state}/cache; cd {state}; {make} local.json sessions.json cache/names.json")).await;
        fs::write(format!("{state}/cache/left-over.draft"), "{").unwrap();
        agent.launch().await;
        agent.lists("orders", &["orders-1"]).await;
        agent.cli(&["resume", "orders"]).await.success();
        sh(&format!("cd {state}; rm local.json; {make} local.json local.draft")).await;
        agent.cli(&["drain", "orders"]).await.success();
        agent.restart(Signal::SIGKILL).await;
        assert!(is_drained(&agent).await);
        assert!(!agent.state_dir().join("cache/left-over.draft").exists());
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_read_for_a_while_is_neither_set_aside_nor_replaced() {
    let Scene { mut agent, nodes, link: _link, target: _target, zk: _zk } = Scene::start(secs(20)).await;
    agent.cli(&["drain", "orders"]).await.success();
    agent.kill();
    let file = agent.state_dir().join("local.json");
    fs::rename(&file, agent.path("whole.json")).unwrap();
    std::os::unix::fs::symlink("local.json", &file).unwrap();
    agent.launch().await;
    assert_contains(&agent.shows_fault("state_directory").await["error"], "cannot read");
    let lease = json!({"name": "db", "address": "192.0.2.2", "port": 1, "lease": "1h"});
    assert_contains(agent.control.put("/v1/local/db-1", lease).await.error(507), "cannot be read");
    assert!(file.is_symlink());

    fs::rename(agent.path("whole.json"), &file).unwrap();
    agent.recovers_from("state_directory").await;
    eventually("the drain is back", async || is_drained(&agent).await).await;
    gone(&nodes, ORDERS).await;
    agent.restart(Signal::SIGUSR2).await;
    assert!(is_drained(&agent).await);
    assert_eq!(agent.local("db-1").await["source"], "runtime");
}

#[tokio::test]
async fn the_agent_starts_and_registers_while_the_whole_directory_hangs() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut agent = Agent::new(&zk, serving(&target));
    let paths = ["", "cache", "control.sock"].map(|name| agent.state_dir().join(name).components().collect());
    hang(&mut agent, "%file", &paths);
    agent.spawn();
    let tracer = Tracer::of(&agent).await;
    let nodes = zk.client().await;
    eventually("the service is registered", async || nodes.node(ORDERS).await).await;
    agent.lists("orders", &["orders-1"]).await;
    let status = agent.http.json("/v1/status").await;
    assert_eq!(status["faults"][0]["kind"], "state_directory");

    drop(tracer);
    eventually("the control socket answers", async || agent.control.try_get("/healthz").await).await;
    agent.recovers_from("state_directory").await;
    agent.cli(&["drain", "orders"]).await.success();
}

#[tokio::test]
async fn any_key_in_a_registration_outlasts_a_restart() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut agent = Agent::start(&zk, serving(&target)).await;
    agent.cli(&["drain", "orders"]).await.success();
    let special = json!({SPECIAL_KEY: "{"});
    agent.http.post("/eureka/apps/CART", eureka_registration("cart-1", json!({"metadata": special}))).await.expect(204);
    let lease = json!({
        "name": "db", "address": "192.0.2.2", "port": 1, "lease": "1h", "metadata": special,
        "payload": {"inner": special},
    });
    agent.http.put("/v1/local/db-1", lease).await.expect(200);

    agent.restart(Signal::SIGKILL).await;
    assert!(is_drained(&agent).await);
    // The replies are compared as text, since the tests' own parser would stumble over the key.
    for (path, expected) in [
        ("/v1/services/cart", format!(r#""metadata":{special}"#)),
        ("/v1/services/db", format!(r#""metadata":{special}"#)),
        ("/v1/services/db", format!(r#""payload":{{"inner":{special}}}"#)),
        ("/eureka/apps", format!(r#""metadata":{special}"#)),
    ] {
        eventually(format!("{path} has {expected}"), async || {
            let text = agent.http.get_with(path, &[("accept", "application/json")]).await.text;
            if text.contains(&expected) { Ok(()) } else { Err(text) }
        })
        .await;
    }
    assert_contains(agent.cli(&["lookup", "db", "--json"]).await.success(), SPECIAL_KEY);
    assert!(!agent.log().contains("cannot use this"));
}

#[tokio::test]
async fn a_damaged_entry_costs_only_itself() {
    let zk = Zookeeper::stopped(ZookeeperOptions::default());
    let target = Target::start().await;
    let mut agent = Agent::new(&zk, serving(&target));
    let entries = json!({"bad": {"drain": 7}, "orders-1": {"drain": {"reason": "kept"}, "starts_drained": false}});
    fs::create_dir(agent.state_dir()).unwrap();
    fs::write(agent.state_dir().join("local.json"), json!({"version": 1, "data": entries}).to_string()).unwrap();
    agent.launch().await;
    assert!(is_drained(&agent).await);
    agent.logs(&["cannot use this entry", "bad"]).await;
    let set_aside = agent.state_dir().join("local-entries.unreadable");
    assert_contains(eventually("it is set aside", async || fs::read_to_string(&set_aside)).await, r#"{"drain":7}"#);
}

#[tokio::test]
async fn a_withdrawal_or_a_resume_that_an_acl_refuses_fails() {
    let Scene { mut agent, nodes, link: _link, target: _target, zk: _zk } = Scene::start(secs(60)).await;
    let allow = async |permission| _ = nodes.set_acl("/services/orders", &[anyone(permission)], None).await.unwrap();
    nodes.register("orders", "other", "192.0.2.1", 80).await;
    agent.cli(&["drain", "orders"]).await.success();
    allow(Permission::READ | Permission::ADMIN).await;
    assert_contains(agent.cli(&["resume", "orders"]).await.failure(), "ZooKeeper has not confirmed");
    allow(Permission::READ | Permission::CREATE | Permission::ADMIN).await;
    registration(&agent, "orders-1", "registered").await;

    let began = Instant::now();
    let leave = ["drain", "--all", "--until-restart", "--wait", "1s"];
    assert_contains(agent.cli(&leave).await.failure(), ORDERS);
    assert!(began.elapsed() >= secs(1));
    assert!(nodes.node(ORDERS).await.is_some());

    // The node now belongs to a dead process's session.
    agent.cli(&["drain", "orders"]).await.failure();
    agent.kill();
    agent.launch().await;
    assert_contains(agent.cli(&["drain", "orders"]).await.failure(), ORDERS);
    allow(Permission::ALL).await;
    gone(&nodes, ORDERS).await;
    agent.cli(&leave[..3]).await.success();
}
