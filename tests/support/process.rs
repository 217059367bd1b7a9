//! Child processes that cannot outlive their test.

use std::fmt;
use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::{NamedTempFile, TempPath};

use super::wait::{eventually, promptly};

/// This lock is held while a child is being started, when it has a copy of every open descriptor.
pub(super) static FORK: Mutex<()> = Mutex::new(());

/// A file that collects a program's output over all its runs. A failing test prints its end.
pub struct Log {
    name: String,
    path: TempPath,
}

impl Log {
    const LINES_SHOWN: usize = 60;

    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), path: NamedTempFile::new().unwrap().into_temp_path() }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.path).unwrap()).into_owned()
    }

    pub fn writer(&self) -> File {
        File::options().append(true).open(&self.path).unwrap()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = self.text();
            let lines: Vec<_> = text.lines().collect();
            let tail = &lines[lines.len().saturating_sub(Self::LINES_SHOWN)..];
            eprintln!("--- {}: last {} of {} lines ---\n{}", self.name, tail.len(), lines.len(), tail.join("\n"));
        }
    }
}

/// A running child, killed and reaped on drop.
pub struct Process {
    pub(super) child: Child,
}

impl Process {
    /// Starts the command with both its outputs going to the log.
    pub fn spawn(command: &mut Command, log: &Log) -> Self {
        command.stdin(Stdio::null()).stdout(log.writer()).stderr(log.writer());
        Self::spawn_as_is(command)
    }

    /// Starts the command with the streams that the caller gave it.
    pub fn spawn_as_is(command: &mut Command) -> Self {
        let fork = FORK.lock().unwrap();
        let child = command.spawn();
        // A panic must not poison the lock for the other tests.
        drop(fork);
        Self { child: child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())) }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    /// The exit status, if the process has ended.
    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Waits for the process to end. Taking it by value keeps a signal from reaching a reused pid.
    pub async fn exit(mut self) -> ExitStatus {
        eventually("the process exits", async || self.ended()).await
    }

    /// Resident memory in bytes.
    pub fn rss(&self) -> u64 {
        self.memory_figure("VmRSS:")
    }

    /// The resident memory that no file backs (`RssAnon`), in bytes, which is what one more copy would add.
    ///
    /// The rest is mostly code, which the kernel shares between processes and can evict.
    pub fn private_memory(&self) -> u64 {
        self.memory_figure("RssAnon:")
    }

    fn memory_figure(&self, label: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let field = status.lines().find_map(|line| line.strip_prefix(label)).expect("the process is alive");
        field.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }

    /// The number of open descriptors.
    pub fn fds(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a finished command left behind.
#[derive(Debug)]
pub struct Output {
    /// The exit code, or `None` if a signal ended the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self}");
        self.stdout
    }

    /// The standard error of a command that must have exited with an error.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(self.code.is_some_and(|code| code != 0) && !self.stderr.contains("panicked"), "{self}");
        self.stderr
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let text = self.success();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in: {text}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {:?}\n{}{}", self.code, self.stdout, self.stderr)
    }
}

/// Runs the command to its end, under the default deadline.
pub async fn run(command: &mut Command) -> Output {
    promptly(format!("{command:?}"), run_unhurried(command)).await
}

pub(super) async fn run_unhurried(command: &mut Command) -> Output {
    let stdout = Log::new("stdout");
    let stderr = Log::new("stderr");
    command.stdin(Stdio::null()).stdout(stdout.writer()).stderr(stderr.writer());
    let mut process = Process::spawn_as_is(command);
    loop {
        if let Some(status) = process.ended() {
            return Output { code: status.code(), stdout: stdout.text(), stderr: stderr.text() };
        }
        tokio::time::sleep(super::wait::ms(5)).await;
    }
}

/// Runs a shell script that must succeed, and returns its output.
pub async fn sh(script: &str) -> String {
    // `ip` is in an sbin directory, which an ordinary user's PATH may lack.
    let script = format!("PATH=$PATH:/usr/sbin:/sbin\n{script}");
    run(Command::new("sh").args(["-ec", &script])).await.success()
}

/// Fetches the URL with `curl`, which must succeed.
pub async fn curl(url: &str) -> String {
    run(Command::new("curl").args(["--disable", "--noproxy", "*", "-fsS", url])).await.success()
}
