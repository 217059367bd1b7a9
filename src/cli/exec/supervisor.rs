//! The program's parent. It decides from signals and from the program's state whether the job should be listed.

use std::ffi::{CStr, OsString};
use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getppid};
use tokio::time::sleep;

use super::children::{self, Ending, Event};
use super::registration::{Handle, Registration, Wish};
use super::signals::{Received, Signals, status_after};
use crate::cli::output::remark;

/// The name of this process. It lacks the word "zoocar", so that a `pkill -9 zoocar` leaves it to clean up.
pub const NAME: &CStr = c"job-supervisor";
/// After a signal has ended the program, the processes that it leaves have this long to end by themselves.
const LEFTOVERS_GRACE: Duration = Duration::from_secs(5);
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// What to run, and how.
pub struct Job {
    /// The program and its arguments. It is not empty.
    pub command: Vec<OsString>,
    pub variables: Vec<(&'static str, String)>,
    /// The time between leaving ZooKeeper and passing SIGTERM on.
    pub wait: Duration,
    /// Our parent, whose end is the job's end.
    pub relay: Pid,
}

/// How far a SIGTERM has come.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Serving,
    /// The job is leaving ZooKeeper or waiting. Another SIGTERM changes nothing, since tools often send two.
    Leaving,
    Signalled,
}

/// Gives the status to exit with. If the agent refuses the job, the program is not started.
pub async fn run(job: Job, mut registration: Registration, signals: Signals) -> anyhow::Result<u8> {
    prctl::set_name(NAME)?;
    // This signal tells of the relay's death even if we are stopped.
    prctl::set_pdeathsig(Signal::SIGCONT)?;
    let interruption = tokio::select! {
        biased;
        signal = job.until_interrupted(&signals) => Some(signal?),
        outcome = registration.reserve() => outcome.map(|()| None)?,
    };
    let started = match interruption {
        Some(signal) => Err(status_after(signal as i32)),
        None => job.start(),
    };
    let program = match started {
        Ok(program) => program,
        Err(status) => {
            registration.keep(Wish::Gone).leave().await;
            return Ok(status);
        }
    };
    let registration = registration.keep(Wish::Listed);
    let (status, leftovers_grace) = job.follow(program, &registration, &signals).await?;
    let end_leftovers = async {
        if let Some(grace) = leftovers_grace {
            children::end_all(grace).await;
        }
    };
    tokio::join!(registration.leave(), end_leftovers);
    Ok(status)
}

impl Job {
    fn is_orphaned(&self) -> bool {
        getppid() != self.relay
    }

    /// Waits for a signal that calls the job off before its program has started.
    async fn until_interrupted(&self, signals: &Signals) -> io::Result<Signal> {
        while !self.is_orphaned() {
            let Received { signal, .. } = signals.next().await?;
            if matches!(signal, Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP | Signal::SIGQUIT) {
                return Ok(signal);
            }
        }
        Ok(Signal::SIGKILL)
    }

    /// Starts the program as a shell would. The error is a shell's status for a program that it cannot start.
    fn start(&self) -> Result<Pid, u8> {
        let spawn = |command: &[OsString]| children::spawn(&command[0], command, &self.variables, SigSet::empty());
        let mut started = spawn(&self.command);
        if started == Err(Errno::ENOEXEC) {
            // It may be a script with no `#!` line.
            let shell = ["/bin/sh", "-c", r#"exec "$0" "$@""#].map(OsString::from);
            started = spawn(&[&shell, &self.command[..]].concat());
        }
        started.map_err(|error| {
            remark(format!("error: cannot run {}: {}", self.command[0].display(), error.desc()));
            if error == Errno::ENOENT { NOT_FOUND } else { CANNOT_RUN }
        })
    }

    /// Runs until the job is over. It gives the exit status and, if the processes that remain are to be ended, their
    /// time of grace. A program that exits of its own accord may mean to leave some.
    async fn follow(
        &self,
        program: Pid,
        registration: &Handle,
        signals: &Signals,
    ) -> io::Result<(u8, Option<Duration>)> {
        let mut phase = Phase::Serving;
        let mut leaving = std::pin::pin!(self.leave_and_wait(registration));
        while !self.is_orphaned() {
            let Received { signal, sender } = tokio::select! {
                received = signals.next() => received?,
                () = &mut leaving, if phase == Phase::Leaving => {
                    phase = Phase::Signalled;
                    _ = kill(program, Signal::SIGTERM);
                    continue;
                }
            };
            match signal {
                Signal::SIGCHLD => match children::collect(Some(program)) {
                    Some(Event::Ended(Ending { status, is_by_signal })) => {
                        let was_ended = is_by_signal || phase != Phase::Serving;
                        return Ok((status, was_ended.then_some(LEFTOVERS_GRACE)));
                    }
                    Some(Event::Stopped) if phase == Phase::Serving => registration.wish(Wish::Disabled),
                    Some(Event::Continued) if phase == Phase::Serving => registration.wish(Wish::Listed),
                    _ => {}
                },
                Signal::SIGTERM if phase != Phase::Signalled => phase = Phase::Leaving,
                // Any other sender has signalled a whole group, so the program or the relay has the signal too.
                _ if sender == Some(self.relay) => _ = kill(program, signal),
                _ => {}
            }
        }
        Ok((status_after(Signal::SIGKILL as i32), Some(Duration::ZERO)))
    }

    async fn leave_and_wait(&self, registration: &Handle) {
        registration.leave().await;
        // No caller knows of a job that has never reached the agent.
        if registration.was_ever_sent() {
            sleep(self.wait).await;
        }
    }
}
