//! Ways to make an agent's system calls hang and its wall clock step, which take effect at its next start.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::support::*;

/// The strace that delays an agent's calls. Dropping it ends the delays, and must come before the agent's end: a
/// process cannot be reaped while one of its threads is held.
pub struct Tracer(Pid);

impl Tracer {
    pub async fn of(agent: &Agent) -> Self {
        eventually("strace has attached", async || {
            let status = fs::read_to_string(format!("/proc/{}/status", agent.process().pid())).unwrap();
            let pid = status.lines().find_map(|line| line.strip_prefix("TracerPid:")).unwrap().trim().parse().unwrap();
            (pid != 0).then(|| Self(Pid::from_raw(pid)))
        })
        .await
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        _ = kill(self.0, Signal::SIGKILL);
    }
}

/// Holds each of these system calls on these paths until the [`Tracer`] is dropped. `calls` is in strace's syntax.
pub fn hang(agent: &mut Agent, calls: &str, paths: &[PathBuf]) {
    let options = format!(
        "strace --daemonize --follow-forks --quiet=all --output=/dev/null --trace={calls} \
         --inject={calls}:delay_enter=600s"
    );
    agent.wrapper = options.split(' ').map(Into::into).collect();
    agent.wrapper.extend(paths.iter().map(|path| format!("--trace-path={}", path.display())));
}

/// One agent's wall clock. Its monotonic clock, and the machine's clocks, stay as they are.
pub struct WallClock(PathBuf);

impl WallClock {
    pub async fn of(agent: &mut Agent) -> Self {
        let clock = Self(agent.path("clock"));
        clock.set_offset(0);
        let library = sh("faketime -m -f +0 printenv LD_PRELOAD").await;
        let variables = [
            ("LD_PRELOAD", library.trim()),
            ("FAKETIME_TIMESTAMP_FILE", clock.0.to_str().unwrap()),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("NO_FAKE_STAT", "1"),
        ];
        agent.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
        clock
    }

    /// Puts it this many seconds ahead of the machine's.
    pub fn set_offset(&self, seconds: i64) {
        replace(&self.0, format!("{seconds:+}"));
    }
}

fn replace(path: &Path, text: String) {
    let draft = path.with_extension("draft");
    fs::write(&draft, text).unwrap();
    fs::rename(draft, path).unwrap();
}
