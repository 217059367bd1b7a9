//! Standard error that blocks or fails costs log lines, and nothing else.

use std::fs::File;
use std::io::{BufRead, BufReader, PipeReader, Write};
use std::process::Stdio;

use crate::support::scene::*;
use crate::support::*;

/// Starts an agent that serves `orders-1`, with this as its standard error.
async fn logging_to(stderr: impl Into<Stdio>, zk: &Zookeeper, target: &Target) -> (Agent, Process) {
    let agent = Agent::new(zk, json!({"services": [target.service("orders")]}));
    let process = Process::spawn_as_is(agent.command().stdin(Stdio::null()).stderr(stderr));
    eventually("the agent listens", async || agent.control.try_get("/healthz").await).await;
    (agent, process)
}

/// A pipe that takes nothing more until it is read.
fn full_pipe() -> (PipeReader, std::io::PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let capacity = nix::fcntl::fcntl(&writer, nix::fcntl::F_SETPIPE_SZ(4096)).unwrap();
    writer.write_all(&vec![b'\n'; capacity as usize]).unwrap();
    (reader, writer)
}

async fn follows_the_target(agent: &Agent, target: &Target, nodes: &Nodes) {
    holds_node(agent, nodes, "orders").await;
    target.set(Behaviour::Status(503));
    gone(nodes, ORDERS).await;
    target.set(Behaviour::Status(200));
    holds_node(agent, nodes, "orders").await;
}

#[tokio::test]
async fn an_unread_pipe_costs_lines_which_are_counted() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let (reader, writer) = full_pipe();
    let (agent, _process) = logging_to(writer, &zk, &target).await;
    follows_the_target(&agent, &target, &zk.client().await).await;
    agent.shows_fault("log").await;
    eventually("lines are dropped", async || {
        agent.control.put("/v1/local/orders-1/drain", json!({"reason": "x".repeat(1000)})).await.expect(200);
        agent.metric("zoocar_log_lines_dropped_total", &[]).await > 0.0
    })
    .await;

    let notice = std::thread::spawn(|| {
        let mut lines = BufReader::new(reader).lines();
        (lines.by_ref().map_while(Result::ok).find(|line| line.contains("log lines were dropped")), lines)
    });
    eventually("the loss is logged", async || notice.is_finished()).await;
    let (notice, _still_open) = notice.join().unwrap();
    let dropped = agent.metric("zoocar_log_lines_dropped_total", &[]).await;
    assert_contains(notice.unwrap(), &format!("lost={dropped}"));
    agent.recovers_from("log").await;
}

#[tokio::test]
async fn a_closed_pipe_and_a_full_disk_show_as_faults() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let (_, closed) = std::io::pipe().unwrap();
    let full = File::options().write(true).open("/dev/full").unwrap();
    for (stderr, cause) in [(Stdio::from(closed), "Broken pipe"), (Stdio::from(full), "No space left")] {
        let (agent, process) = logging_to(stderr, &zk, &target).await;
        follows_the_target(&agent, &target, &zk.client().await).await;
        assert_contains(&agent.shows_fault("log").await["error"], cause);
        eventually("lines are dropped", async || agent.metric("zoocar_log_lines_dropped_total", &[]).await > 0.0).await;
        process.signal(Signal::SIGTERM);
        assert!(process.exit().await.success());
    }
}

#[tokio::test]
async fn neither_a_stop_nor_a_failed_start_waits_for_the_pipe() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let (_reader, writer) = full_pipe();
    let (agent, process) = logging_to(writer.try_clone().unwrap(), &zk, &target).await;
    process.signal(Signal::SIGTERM);
    assert!(process.exit().await.success());

    agent.write_config("no such key: 1");
    assert_eq!(Process::spawn_as_is(agent.command().stderr(writer)).exit().await.code(), Some(1));
}
