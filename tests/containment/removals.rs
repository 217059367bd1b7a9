//! A state directory that is removed or replaced under a running agent.

use std::fs;

use crate::support::scene::*;
use crate::support::*;

/// The name of each file and socket in the directory, but for drafts.
async fn files(agent: &Agent) -> String {
    let state = agent.state_dir().display().to_string();
    sh(&format!("find {state} ! -type d ! -name '*.draft' -printf '%P\\n' 2>/dev/null | sort")).await
}

/// An agent that has every kind of file, and a drain that it has only read.
async fn with_every_file(zk: &Zookeeper, target: &Target) -> Agent {
    zk.client().await.register("cart", "a", "localhost", 80).await;
    let templates = json!([{"source": "list.j2", "destination": "../out"}]);
    let mut agent = Agent::new(zk, json!({"services": [target.service("orders")], "templates": templates}));
    fs::write(agent.path("etc/list.j2"), "{{ backends('cart')|length }}").unwrap();
    agent.launch().await;
    agent.lists("orders", &["orders-1"]).await;
    agent.cli(&["drain", "orders"]).await.success();
    agent.restart(Signal::SIGUSR2).await;
    agent.http.get("/eureka/apps").await.expect(200);
    eventually("every file is written", async || {
        let files = files(&agent).await;
        let others = ["control.sock", "local", "sessions", "hosts", "eureka/changes", "eureka/instances", "templates/"];
        others.iter().all(|name| files.contains(name)) && files.matches("cache/").count() == 3
    })
    .await;
    agent
}

#[tokio::test]
async fn a_removed_directory_comes_back_whole_and_locked() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut agent = with_every_file(&zk, &target).await;
    let before = files(&agent).await;
    fs::rename(agent.state_dir(), agent.path("removed")).unwrap();
    fs::remove_dir_all(agent.path("removed")).unwrap();
    within(secs(12), "the files are back", async || files(&agent).await == before).await;
    agent.logs(&["state files were removed or replaced"]).await;
    agent.cli(&["reload"]).await.success();
    assert!(fs::File::open(agent.state_dir()).unwrap().try_lock().is_err());

    agent.restart(Signal::SIGKILL).await;
    assert!(agent.local("orders-1").await["drain"].is_object());
}

#[tokio::test]
async fn a_stop_puts_back_a_file_that_was_just_replaced() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut agent = with_every_file(&zk, &target).await;
    fs::write(agent.path("other"), r#"{"version": 1, "data": {}}"#).unwrap();
    fs::rename(agent.path("other"), agent.state_dir().join("local.json")).unwrap();
    agent.restart(Signal::SIGUSR2).await;
    assert!(agent.local("orders-1").await["drain"].is_object());
}

#[tokio::test]
async fn a_new_directory_that_another_has_locked_is_left_alone_until_it_is_free() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let agent = with_every_file(&zk, &target).await;
    let before = files(&agent).await;
    fs::create_dir(agent.path("theirs")).unwrap();
    let lock = fs::File::open(agent.path("theirs")).unwrap();
    lock.lock().unwrap();
    fs::rename(agent.state_dir(), agent.path("moved")).unwrap();
    fs::rename(agent.path("theirs"), agent.state_dir()).unwrap();
    eventually("the fault shows", async || agent.http.get("/v1/status").await.text.contains("another agent")).await;
    assert_eq!(files(&agent).await.trim(), "");
    drop(lock);
    eventually_eq(before, async || files(&agent).await).await;
    agent.cli(&["resume", "orders"]).await.success();
    holds_node(&agent, &zk.client().await, "orders").await;
}
