//! Running a command from the config file, and leaving nothing of it behind.

mod program;
mod stalled;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::{Pid, getpgid};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

pub use self::program::{Unrunnable, check_program};
use self::stalled::{KillOnDrop, StartingThread};
use crate::blocking::{DISK, Pool};
use crate::turns::Turns;
use crate::{locked, resources};

pub const MAX_OUTPUT_BYTES: usize = 1024;
const STARTS_AT_ONCE: usize = 16;
/// Output is read for this long after the program has exited.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(20);
const STARTER_NAME: &str = "starter";
const ORPHAN_SEARCH_SPACING: Duration = Duration::from_millis(250);

/// A start blocks until the program is loaded, which on a stalled file system may be never.
static STARTER: Pool = Pool::new(STARTER_NAME, STARTS_AT_ONCE);
/// Each program has one start under way, so one that stalls holds up no other.
static STARTS: Turns = Turns::new(STARTS_AT_ONCE, 1);
static CHILDREN: Mutex<Children> = Mutex::new(Children { awaited: BTreeSet::new(), starting: 0 });

/// The children that [`reap_orphans`] must leave alone.
struct Children {
    /// Someone is waiting for the exit status of each of these.
    awaited: BTreeSet<Pid>,
    /// This many are being started, so their pids are not known yet.
    starting: usize,
}

/// Why a command did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the command is empty")]
    Empty,
    #[error("cannot run {program}: {cause}")]
    CannotRun { program: String, cause: io::Error },
    #[error("{status}{}{output}", if output.is_empty() { "" } else { " " })]
    Failed { status: ExitStatus, output: String },
}

impl Error {
    /// Whether the agent lacked the means to run the program.
    pub fn is_shortage(&self) -> bool {
        matches!(self, Self::CannotRun { cause, .. } if resources::is_shortage(cause))
    }
}

/// A program that was started. Dropping it kills the program and its children.
pub struct Running {
    program: String,
    group: Group,
    child: Child,
    output: pipe::Receiver,
}

/// Kills a whole process group when dropped.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        _ = killpg(self.0, Signal::SIGKILL);
        locked(&CHILDREN).awaited.remove(&self.0);
    }
}

/// Starts the first thread, while the host still allows that.
pub fn start_thread() -> io::Result<()> {
    STARTER.start()
}

/// Starts a program with no shell. It has no deadline. Dropping the future kills the child, loaded or not.
pub async fn start(command: &[String]) -> Result<Running, Error> {
    let (program, arguments) = command.split_first().ok_or(Error::Empty)?;
    let turn = STARTS.take(program).await;
    let program = program.clone();
    let arguments = arguments.to_vec();
    let runtime = Handle::current();
    let thread = StartingThread::default();
    let _kill_if_stalled = KillOnDrop(thread.clone());
    let job = move || {
        let _turn = turn;
        let _entered = runtime.enter();
        locked(&CHILDREN).starting += 1;
        let started = thread.during(|| spawn(&program, &arguments));
        locked(&CHILDREN).starting -= 1;
        started.map_err(|cause| Error::CannotRun { program, cause })
    };
    STARTER.run(job).await
}

/// Keeps killing the children that a crashed agent left before their programs had loaded, since they hold its lock on
/// the state directory and its listeners. It begins after a pause, so that it costs a prompt start nothing.
pub async fn kill_stalled_orphans<T>(state_dir: &Path) -> T {
    loop {
        tokio::time::sleep(ORPHAN_SEARCH_SPACING).await;
        let state_dir = state_dir.to_owned();
        DISK.run(move || stalled::kill_orphans_holding(&state_dir)).await;
    }
}

/// Starts the program in a process group of its own, with both outputs in one pipe. It blocks.
fn spawn(program: &str, arguments: &[String]) -> io::Result<Running> {
    let (reader, writer) = io::pipe()?;
    let output = pipe::Receiver::from_owned_fd(reader.into())?;
    let child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .env_remove("NOTIFY_SOCKET")
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?;
    let id = child.id().ok_or(io::ErrorKind::NotFound)?;
    let pid = Pid::from_raw(id as i32);
    locked(&CHILDREN).awaited.insert(pid);
    Ok(Running { program: program.into(), group: Group(pid), child, output })
}

impl Running {
    /// Waits for the program to exit, and gives the start of its output.
    pub async fn finish(self) -> Result<String, Error> {
        let Self { program, group, mut child, output: mut reader } = self;
        let mut output = Vec::new();
        let status = {
            let mut reading = std::pin::pin!(read_output(&mut reader, &mut output));
            tokio::select! {
                _ = &mut reading => child.wait().await,
                status = child.wait() => {
                    // A background child may hold the pipe open.
                    drop(group);
                    _ = tokio::time::timeout(LAST_OUTPUT_WAIT, reading).await;
                    status
                }
            }
        };
        let status = status.map_err(|cause| Error::CannotRun { program, cause })?;
        let output = excerpt(&output);
        if status.success() { Ok(output) } else { Err(Error::Failed { status, output }) }
    }
}

/// Keeps the start of the output. It reads the rest too, or the program would block on a full pipe.
async fn read_output(reader: &mut pipe::Receiver, output: &mut Vec<u8>) -> io::Result<()> {
    reader.take(MAX_OUTPUT_BYTES as u64).read_to_end(output).await?;
    tokio::io::copy(reader, &mut tokio::io::sink()).await?;
    Ok(())
}

/// Returns the start of some program's output, as one printable line.
pub fn excerpt(output: &[u8]) -> String {
    let start = &output[..output.len().min(MAX_OUTPUT_BYTES)];
    let line = String::from_utf8_lossy(start).replace(char::is_control, " ");
    line.trim().into()
}

/// Adopts and collects the orphans of our commands. A container's first process, ours or another, often would not.
pub async fn reap_orphans() -> io::Result<()> {
    _ = nix::sys::prctl::set_child_subreaper(true);
    let mut exits = signal(SignalKind::child())?;
    while exits.recv().await.is_some() {
        while let Some(pid) = next_exited() {
            if may_be_awaited(pid) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            } else {
                _ = waitpid(pid, Some(WaitPidFlag::WNOHANG));
            }
        }
    }
    Ok(())
}

/// Returns a child that has exited, without collecting it.
fn next_exited() -> Option<Pid> {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT).ok()?.pid()
}

/// A command can end before its start has returned. It then leads a process group, which few orphans do.
fn may_be_awaited(pid: Pid) -> bool {
    let children = locked(&CHILDREN);
    children.awaited.contains(&pid) || (children.starting > 0 && getpgid(Some(pid)) == Ok(pid))
}
