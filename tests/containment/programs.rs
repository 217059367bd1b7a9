//! A check's program that never loads.

use std::fs;
use std::process::Command;

use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::support::process::{Log, Process};
use crate::support::*;

/// While it holds its lease on the file, each `execve` of that file waits.
const LEASE_HOLDER: &str = "
import fcntl, signal, sys
signal.signal(signal.SIGIO, signal.SIG_IGN)
file = open(sys.argv[1])
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print('leased', flush=True)
signal.pause()
";

/// The pid of the agent's only child.
async fn stalled_child(agent: &Agent) -> String {
    eventually("the check is being started", async || {
        let threads = fs::read_dir(format!("/proc/{}/task", agent.process().pid())).unwrap();
        let mut lists = threads.flatten().filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
        lists.find(|children| !children.is_empty()).map(|child| child.trim().to_owned())
    })
    .await
}

fn has_ended(pid: &str) -> bool {
    !fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("zombie"))
}

#[tokio::test]
async fn a_program_that_never_loads_is_killed_and_keeps_no_successor_from_starting() {
    let zk = Zookeeper::start().await;
    let mut agent = Agent::new(&zk, "");
    let program = agent.path("program");
    sh(&format!("cp /bin/true {}", program.display())).await;
    let log = Log::new("lease holder");
    let _holder = Process::spawn(Command::new("python3").args(["-c", LEASE_HOLDER]).arg(&program), &log);
    eventually("the lease is taken", async || log.text().contains("leased")).await;
    agent.configure(json!({"services": [{"name": "orders", "port": 1, "checks": [{"exec": [program]}]}]}));
    agent.launch().await;

    let child = stalled_child(&agent).await;
    agent.stop(Signal::SIGUSR2).await;
    within(secs(2), "the exit ends the child", async || has_ended(&child)).await;
    agent.launch().await;

    let child = stalled_child(&agent).await;
    kill(Pid::from_raw(agent.process().pid() as i32), Signal::SIGKILL).unwrap();
    agent.exit().await;
    agent.launch().await;
    agent.logs(&["killed a command that the last process left", &child]).await;

    let child = stalled_child(&agent).await;
    within(secs(15), "the deadline ends the child", async || has_ended(&child)).await;
}
