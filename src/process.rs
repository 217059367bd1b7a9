//! Running a command from the config file, and leaving nothing of it behind.

use std::collections::BTreeSet;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use crate::locked;

const MAX_OUTPUT_BYTES: usize = 1024;

/// The children whose exit status someone is waiting for.
static AWAITED: Mutex<BTreeSet<Pid>> = Mutex::new(BTreeSet::new());

/// Kills a whole process group when dropped.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        _ = killpg(self.0, Signal::SIGKILL);
        locked(&AWAITED).remove(&self.0);
    }
}

/// Runs a program with no shell, and gives the start of its output. Dropping the future kills it and its children.
pub async fn run(command: &[String]) -> Result<String, String> {
    let (program, arguments) = command.split_first().ok_or("the command is empty")?;
    match capture(program, arguments).await {
        Ok((status, output)) if status.success() => Ok(excerpt(&output)),
        Ok((status, output)) => Err(format!("{status} {}", excerpt(&output)).trim_end().into()),
        Err(error) => Err(format!("cannot run {program}: {error}")),
    }
}

async fn capture(program: &str, arguments: &[String]) -> io::Result<(ExitStatus, Vec<u8>)> {
    let (reader, writer) = io::pipe()?;
    let (mut child, group) = {
        // Held across the start, so that a child which ends at once is not taken for an orphan.
        let mut awaited = locked(&AWAITED);
        let child = tokio::process::Command::new(program)
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .env_remove("NOTIFY_SOCKET")
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let pid = Pid::from_raw(child.id().ok_or(io::ErrorKind::NotFound)? as i32);
        awaited.insert(pid);
        (child, Group(pid))
    };

    let (mut reader, mut output) = (pipe::Receiver::from_owned_fd(reader.into())?, Vec::new());
    let status = {
        let mut reading = std::pin::pin!(async {
            (&mut reader).take(MAX_OUTPUT_BYTES as u64).read_to_end(&mut output).await?;
            tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
        });
        tokio::select! {
            _ = &mut reading => child.wait().await?,
            status = child.wait() => {
                // A background child may hold the pipe open.
                drop(group);
                _ = tokio::time::timeout(Duration::from_millis(20), reading).await;
                status?
            }
        }
    };
    Ok((status, output))
}

/// The start of some program's output, as one printable line.
pub fn excerpt(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(&output[..output.len().min(MAX_OUTPUT_BYTES)]).replace(char::is_control, " ");
    text.trim().into()
}

/// Adopts and collects the orphans of our commands. A container's first process, ours or another, often would not.
pub async fn reap_orphans() -> io::Result<()> {
    _ = nix::sys::prctl::set_child_subreaper(true);
    let mut exits = signal(SignalKind::child())?;
    while exits.recv().await.is_some() {
        let peek = || waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT).ok()?.pid();
        while let Some(pid) = peek() {
            if locked(&AWAITED).contains(&pid) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            } else {
                _ = waitpid(pid, Some(WaitPidFlag::WNOHANG));
            }
        }
    }
    Ok(())
}
