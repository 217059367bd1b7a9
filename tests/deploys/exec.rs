//! `exec` checks.

use std::fs;

use crate::support::*;
use crate::{fails_with, offline, service};

fn running(name: &str, command: Value, interval: &str, timeout: &str) -> Value {
    service(name, free_port(), json!([{"exec": command, "interval": interval, "timeout": timeout}]))
}

/// The ids of the processes whose file of this name in `/proc` satisfies `wanted`.
fn processes(file: &str, wanted: impl Fn(&str) -> bool) -> Vec<u32> {
    let ids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(|id| fs::read_to_string(format!("/proc/{id}/{file}")).is_ok_and(|text| wanted(&text))).collect()
}

/// Zombies too.
fn children(parent: u32) -> Vec<u32> {
    processes("status", |status| status.contains(&format!("\nPPid:\t{parent}\n")))
}

/// A `sleep` argument that no other test uses.
fn marked_duration() -> String {
    format!("600.{}", free_port())
}

fn sleepers(duration: &str) -> Vec<u32> {
    processes("cmdline", |line| line.contains(duration))
}

#[tokio::test]
async fn the_exit_status_decides_and_arguments_reach_no_shell() {
    let agent = offline(json!({"services": [
        running("literal", json!(["echo", "$HOME; exit 1", "*"]), "1h", "20s"),
        running("failing", json!(["sh", "-c", "echo out; echo err >&2; exit 3"]), "1h", "20s"),
        running("missing", json!(["/no/such/program"]), "1h", "20s"),
        running("loud", json!(["sh", "-c", "yes | head -c 20000000; exit 1"]), "1h", "25s"),
    ]}))
    .await;
    agent.judges("literal", "up").await;
    assert_eq!(agent.local("literal").await["checks"][0]["output"], "$HOME; exit 1 *");
    fails_with(&agent, "failing", "exit status: 3 out err").await;
    fails_with(&agent, "missing", "cannot run /no/such/program").await;
    fails_with(&agent, "loud", "y y y").await;
    assert!(agent.local("loud").await["checks"][0]["output"].as_str().unwrap().len() < 1100);
}

#[tokio::test]
async fn nothing_outlives_a_script_or_the_agent() {
    let left_behind = marked_duration();
    let unfinished = marked_duration();
    let mut agent = offline(json!({"services": [
        running("forks", json!(["sh", "-c", format!("sleep {left_behind} &")]), "1h", "1h"),
        running("hangs", json!(["sh", "-c", format!("sleep {unfinished} & wait")]), "1h", "1h"),
    ]}))
    .await;
    agent.judges("forks", "up").await;
    eventually("the background child is gone", async || sleepers(&left_behind).is_empty()).await;
    eventually_eq(2, async || sleepers(&unfinished).len()).await;
    assert!(agent.stop(Signal::SIGTERM).await.success());
    eventually("the running script is gone", async || sleepers(&unfinished).is_empty()).await;
}

/// `pid` is the agent's, as the test sees it.
async fn timeouts_leave_nothing(agent: &Agent, pid: u32) {
    let descriptors = || {
        let links =
            fs::read_dir(format!("/proc/{pid}/fd")).unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        // Sockets come and go with the test's requests and the search for ZooKeeper.
        let links = links.filter(|link| !link.to_string_lossy().starts_with("socket:"));
        // The agent keeps each state file open once it has written it.
        links.filter(|link| !link.starts_with(agent.state_dir())).collect::<Vec<_>>()
    };
    // The ZooKeeper client opens descriptors of its own at its first attempt.
    agent.logs(&["cannot reach ZooKeeper"]).await;
    let before = descriptors();
    let duration = marked_duration();
    let forks = agent.path("forks");
    let script = format!(r#"trap '' TERM; sleep {duration} & echo >> "$0"; wait"#);
    let mut services: Vec<_> =
        (0..8).map(|n| running(&format!("s{n}"), json!(["sh", "-c", script, forks]), "10ms", "150ms")).collect();
    services.push(running("passes", json!(["true"]), "20ms", "20s"));
    agent.reload(json!({"services": services})).await;
    within(secs(120), "200 scripts have forked", async || fs::metadata(&forks).is_ok_and(|file| file.len() >= 200))
        .await;
    fails_with(agent, "s0", "timed out after 150ms").await;
    let history = agent.local("passes").await["checks"][0]["history"].to_string();
    assert!(history.contains("true") && !history.contains("false"), "an exit status was lost: {history}");

    agent.reload(json!({"services": []})).await;
    eventually_eq([0_u32; 0], async || sleepers(&duration)).await;
    eventually_eq([0_u32; 0], async || children(pid)).await;
    eventually("the descriptors are closed", async || {
        let after = descriptors();
        if after.len() <= before.len() { Ok(()) } else { Err((before.clone(), after)) }
    })
    .await;
}

#[tokio::test]
async fn two_hundred_timeouts_leave_nothing() {
    let agent = offline(json!({})).await;
    timeouts_leave_nothing(&agent, agent.process().pid()).await;
}

#[tokio::test]
async fn two_hundred_timeouts_leave_nothing_under_pid_1() {
    let mut agent = Agent::new(free_address(), "");
    agent.wrapper = ["unshare", "--map-root-user", "--pid", "--kill-child"].map(String::from).into();
    agent.launch().await;
    assert_eq!(agent.status().await["pid"], 1);
    timeouts_leave_nothing(&agent, children(agent.process().pid())[0]).await;
}
