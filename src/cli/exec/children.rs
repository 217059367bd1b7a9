//! Starting, collecting and ending child processes, including the orphans that this process has adopted.

use std::collections::BTreeSet;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};
use tokio::time::{Instant, sleep};

use super::RELAY_PID;
use super::signals::status_after;

/// A process that outlasts SIGKILL by this long is stuck in the kernel, or is another user's.
const GIVE_UP_AFTER: Duration = Duration::from_secs(2);
const SEARCH_SPACING: Duration = Duration::from_millis(20);

/// What has happened to a child.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Stopped,
    Continued,
    Ended(Ending),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Ending {
    /// The exit status, as a shell would give it.
    pub status: u8,
    pub is_by_signal: bool,
}

/// Starts a program with our streams and environment, and with the `blocked` signals.
///
/// On a terminal it stays in our process group, so that Ctrl-C, Ctrl-Z and reading work as the shell has arranged
/// them. Elsewhere it gets its own, so that a signal to our group reaches it only through us.
pub fn spawn(
    program: &OsString,
    arguments: &[OsString],
    variables: &[(&str, String)],
    blocked: SigSet,
) -> nix::Result<Pid> {
    let mut flags = PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF;
    if !has_terminal() {
        flags |= PosixSpawnFlags::POSIX_SPAWN_SETPGROUP;
    }
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_flags(flags)?;
    attributes.set_sigmask(&blocked)?;
    // Every Rust program ignores SIGPIPE, and its children would inherit that.
    attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
    let arguments = c_strings(arguments.iter().cloned())?;
    let environment = c_strings(environment_with(variables))?;
    posix_spawnp(&c_string(program.clone())?, &PosixSpawnFileActions::init()?, &attributes, &arguments, &environment)
}

fn has_terminal() -> bool {
    File::open("/dev/tty").is_ok()
}

/// Gives our environment as `NAME=value` texts, with these variables set.
fn environment_with(variables: &[(&str, String)]) -> Vec<OsString> {
    let mut entries: Vec<OsString> = variables.iter().map(|(name, value)| format!("{name}={value}").into()).collect();
    for (mut name, value) in std::env::vars_os() {
        if name != RELAY_PID && !variables.iter().any(|(replaced, _)| name == *replaced) {
            name.push("=");
            name.push(value);
            entries.push(name);
        }
    }
    entries
}

fn c_strings(texts: impl IntoIterator<Item = OsString>) -> nix::Result<Vec<CString>> {
    texts.into_iter().map(c_string).collect()
}

fn c_string(text: OsString) -> nix::Result<CString> {
    CString::new(text.into_vec()).map_err(|_| Errno::EINVAL)
}

/// Collects every child that has ended, and gives the latest event of the `watched` one.
pub fn collect(watched: Option<Pid>) -> Option<Event> {
    let mut latest = None;
    // Unlike nix, rustix can report an end by a real-time signal.
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED) {
        if watched != Some(Pid::from_raw(pid.as_raw_pid())) {
            continue;
        }
        latest = Some(match (status.exit_status(), status.terminating_signal()) {
            (Some(code), _) => Event::Ended(Ending { status: code as u8, is_by_signal: false }),
            (_, Some(signal)) => Event::Ended(Ending { status: status_after(signal), is_by_signal: true }),
            _ if status.stopped() => Event::Stopped,
            _ => Event::Continued,
        });
    }
    latest
}

/// Ends every descendant: by SIGTERM during `grace`, and then by SIGKILL. As each ends, we adopt its children.
pub async fn end_all(grace: Duration) {
    let start = Instant::now();
    let mut warned = BTreeSet::new();
    while start.elapsed() < grace + GIVE_UP_AFTER {
        collect(None);
        if !has_child(Id::All) {
            return;
        }
        for child in own_children() {
            if start.elapsed() >= grace {
                _ = kill(child, Signal::SIGKILL);
            } else if !warned.contains(&child) {
                warned.insert(child);
                _ = kill(child, Signal::SIGTERM);
            }
        }
        sleep(SEARCH_SPACING).await;
    }
}

/// The kernel confirms each pid, since `/proc` may be that of another PID namespace.
fn own_children() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
    pids.filter(|pid| has_child(Id::Pid(*pid))).collect()
}

fn has_child(which: Id) -> bool {
    waitid(which, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) != Err(Errno::ECHILD)
}
