//! The process that the user starts. It passes signals to the supervisor, and exits with the supervisor's status.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getpid, getsid};

use super::children::{self, Event};
use super::signals::{self, Received, Signals};
use super::{RELAY_PID, supervisor};

pub async fn run(signals: Signals) -> anyhow::Result<u8> {
    let supervisor = start_supervisor().context("cannot start the job's supervisor from /proc/self/exe")?;
    let leads_session = getsid(None) == Ok(getpid());
    let mut was_interrupted = false;
    loop {
        let received = signals.next().await?;
        was_interrupted |= received.signal == Signal::SIGINT && received.sender.is_none();
        if received.signal == Signal::SIGCHLD {
            let Some(Event::Ended(ending)) = children::collect(Some(supervisor)) else { continue };
            if ending.is_by_signal {
                children::end_all(Duration::ZERO).await;
            }
            // After Ctrl-C, a shell gives up its script or loop only if the command has died of the signal.
            if was_interrupted && ending.status == signals::status_after(Signal::SIGINT as i32) {
                _ = signals::submit_to(Signal::SIGINT);
            }
            return Ok(ending.status);
        }
        if !has_reached_program(&received, leads_session) {
            _ = kill(supervisor, received.signal);
        }
        // The shell waits for this process, so it must stop when the job does.
        if matches!(received.signal, Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU) {
            _ = signals::submit_to(received.signal);
        }
    }
}

/// Runs this binary again, with the same arguments. It starts with all signals blocked, so that it misses none.
fn start_supervisor() -> nix::Result<Pid> {
    let mut arguments = vec![OsString::from(OsStr::from_bytes(supervisor::NAME.to_bytes()))];
    arguments.extend(std::env::args_os().skip(1));
    children::spawn(&"/proc/self/exe".into(), &arguments, &[(RELAY_PID, getpid().to_string())], SigSet::all())
}

/// A terminal signals the whole process group, which the program is in. Only a hang-up goes to the session's leader.
fn has_reached_program(received: &Received, leads_session: bool) -> bool {
    if received.sender.is_some() {
        return false;
    }
    match received.signal {
        Signal::SIGINT | Signal::SIGQUIT | Signal::SIGWINCH => true,
        Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU => true,
        Signal::SIGHUP | Signal::SIGCONT => !leads_session,
        _ => false,
    }
}
