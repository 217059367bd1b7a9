//! Killing children whose program never loads.
//!
//! Until `execve` succeeds, a child holds a copy of each of the agent's descriptors, the listeners and the lock on
//! the state directory among them. Its pid is not known yet, but it still has the name of the thread that made it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tracing::warn;

use super::{CHILDREN, STARTER_NAME};
use crate::locked;

/// The directory in /proc of the thread that is making one start, for as long as that lasts.
#[derive(Clone, Default)]
pub struct StartingThread(Arc<Mutex<Option<PathBuf>>>);

impl StartingThread {
    /// Runs `start` on the calling thread.
    pub fn during<T>(&self, start: impl FnOnce() -> T) -> T {
        *locked(&self.0) = fs::read_link("/proc/thread-self").ok().map(|link| Path::new("/proc").join(link));
        let outcome = start();
        *locked(&self.0) = None;
        outcome
    }
}

/// Kills the child of a start that is still under way when this is dropped, at a deadline or at the agent's exit.
pub struct KillOnDrop(pub StartingThread);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        // The lock keeps the thread from going on to another start.
        let thread = locked(&self.0.0);
        let Some(directory) = &*thread else { return };
        if !proc_has_our_pids() {
            return;
        }
        let children = fs::read_to_string(directory.join("children")).unwrap_or_default();
        for child in children.split_whitespace().filter_map(parse_pid) {
            let has_started = locked(&CHILDREN).awaited.contains(&child);
            if !has_started && has_starters_name(child) {
                _ = kill(child, Signal::SIGKILL);
            }
        }
    }
}

/// Kills the stalled children that a crashed agent has left with its state directory open. It blocks.
pub fn kill_orphans_holding(state_dir: &Path) {
    let Ok(state_dir) = state_dir.canonicalize() else { return };
    if !proc_has_our_pids() {
        return;
    }
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(parse_pid) else { continue };
        if !has_starters_name(pid) || !has_open(pid, &state_dir) {
            continue;
        }
        // The child of a running agent is that agent's concern.
        let is_orphan = parent_of(pid).is_some_and(|parent| !has_open(parent, &state_dir));
        if is_orphan && kill(pid, Signal::SIGKILL).is_ok() {
            warn!(%pid, "killed a command that the last process left before its program had loaded");
        }
    }
}

/// The /proc of another pid namespace would name the wrong processes.
fn proc_has_our_pids() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link.to_str().and_then(parse_pid) == Some(Pid::this()))
}

fn has_starters_name(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim_end() == STARTER_NAME)
}

fn has_open(pid: Pid, path: &Path) -> bool {
    let Ok(descriptors) = fs::read_dir(format!("/proc/{pid}/fd")) else { return false };
    descriptors.flatten().any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|target| target == path))
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    parse_pid(parent.trim())
}

fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().map(Pid::from_raw)
}
