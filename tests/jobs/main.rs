//! Programs that join the fleet from the command line: `exec`, `register` and `pick`, and who may use them.

#[path = "../support/mod.rs"]
pub mod support;

mod commands;
mod no_port;
mod outages;
mod processes;
mod users;

use std::process::Command;

use nix::unistd::Pid;
use support::*;

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/jobs/program.py");

/// An agent with no ZooKeeper, which processes and write rules do not need.
async fn offline(config: Value) -> Agent {
    let mut agent = Agent::new(free_address(), config);
    agent.launch().await;
    agent
}

/// The words of a command line that has no quotes.
fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// `zoocar exec` under a `wrapper` such as `setsid`, pointed at the agent.
fn exec_under(wrapper: &str, agent: &Agent, options: &str, program: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.args(words(wrapper)).arg(agent::binary()).arg("exec").args(words(options)).arg("--").args(program);
    command.env("ZOOCAR_SOCKET", agent.socket()).env_remove("PORT");
    command
}

/// `zoocar exec` in a session of its own, so that it has no terminal even if the tests do.
fn exec(agent: &Agent, options: &str, program: &[&str]) -> Command {
    exec_under("setsid", agent, options, program)
}

/// A running `zoocar exec` of [`PROGRAM`].
struct Job {
    process: Process,
    log: Log,
    id: String,
    program: Pid,
    /// The program's parent.
    parent: Pid,
}

impl Job {
    async fn start(agent: &Agent, options: &str) -> Self {
        Self::of(&mut exec(agent, options, &["python3", PROGRAM])).await
    }

    async fn of(command: &mut Command) -> Self {
        let log = Log::new("job");
        let process = Process::spawn(command, &log);
        Self::started(process, log).await
    }

    async fn started(process: Process, log: Log) -> Self {
        let find = async || Some(log.text().split_once("started ")?.1.split_once('\n')?.0.to_owned());
        let line = eventually("the program starts", find).await;
        let [program, parent, id] = words(&line)[..] else { panic!("{line}") };
        let pid = |text: &str| Pid::from_raw(text.parse().unwrap());
        Self { id: id.into(), program: pid(program), parent: pid(parent), process, log }
    }

    async fn says(&self, text: &str) {
        eventually(format!("the job says {text:?}"), async || self.log.text().contains(text)).await;
    }
}

/// The letter that `ps` shows for the process's state, unless the process is gone.
fn state_of(pid: impl std::fmt::Display) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

async fn ends(pid: Pid) {
    eventually(format!("{pid} ends"), async || matches!(state_of(pid), None | Some('Z'))).await;
}

fn send(pid: Pid, signal: Signal) {
    nix::sys::signal::kill(pid, signal).unwrap();
}

/// The standard error of a command that must have exited with this status.
#[track_caller]
fn exits(code: i32, output: Output) -> String {
    assert_eq!(output.code, Some(code), "{output}");
    output.stderr
}
