//! Other people's programs, driven by lines of JSON on their standard streams.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout};

use super::process::{Log, Process};
use super::wait::secs;
use super::zookeeper::runs_old_zookeeper;

/// The directory that `scripts/peers` fills.
pub fn peers_dir() -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    root.join(std::env::var_os("ZOOCAR_PEERS").unwrap_or_else(|| "target/peers".into()))
}

/// The class path that `scripts/peers` wrote for the name.
pub fn classpath(name: &str) -> String {
    let path = peers_dir().join(format!("{name}.classpath"));
    match std::fs::read_to_string(&path) {
        Ok(text) => text.trim().to_owned(),
        Err(error) => panic!("cannot read {}: {error}; scripts/test fetches it", path.display()),
    }
}

/// `java` with a peer's class path, tuned to start quickly and stay small.
pub fn java(name: &str) -> Command {
    let mut command = Command::new("java");
    command.args(["-Xmx384m", "-Xshare:auto", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    command.args(["-cp", &classpath(name)]);
    command
}

/// A child that speaks the line protocol of `tests/java/README.md`.
pub struct Peer {
    /// What it announced when it became ready.
    pub details: Value,
    pub process: Process,
    pub log: Log,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    /// Starts the command and waits for its `READY` line.
    pub async fn start(name: &str, command: &mut Command) -> Self {
        let log = Log::new(name);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.writer());
        let mut process = Process::spawn_as_is(command);
        let stdin = process.child.stdin.take().unwrap();
        let stdout = process.child.stdout.take().unwrap();
        let input = ChildStdin::from_std(stdin).unwrap();
        let output = BufReader::new(ChildStdout::from_std(stdout).unwrap()).lines();
        let mut peer = Self { details: Value::Null, process, log, input, output };
        peer.details = peer.line("READY ").await;
        peer
    }

    /// Starts a Java peer with these system properties, as `name=value`.
    pub async fn java(name: &str, properties: &[&str]) -> Self {
        let properties = properties.iter().map(|property| format!("-D{property}"));
        Self::start(name, java(name).args(properties).arg("zoocar.Main")).await
    }

    /// Starts stock Curator, connected to these servers. Curator 5 needs ZooKeeper 3.6, so older ones get Curator 2.
    pub async fn curator(servers: impl Display) -> Self {
        let name = if runs_old_zookeeper() { "curator2" } else { "curator" };
        Self::java(name, &[&format!("zookeeper={servers}")]).await
    }

    /// Sends a request and returns the reply, which must not be an error.
    pub async fn call(&mut self, request: Value) -> Value {
        let reply = self.try_call(&request).await;
        assert!(reply.get("error").is_none(), "{request} gave {reply}");
        reply
    }

    pub async fn try_call(&mut self, request: &Value) -> Value {
        self.input.write_all(format!("{request}\n").as_bytes()).await.unwrap();
        self.receive().await
    }

    /// The next line, for a peer that also speaks unasked.
    pub async fn receive(&mut self) -> Value {
        self.line("").await
    }

    /// Ends its input, and waits for it to deregister and exit.
    pub async fn finish(self) -> ExitStatus {
        drop(self.input);
        self.process.exit().await
    }

    async fn line(&mut self, prefix: &str) -> Value {
        // A Spring application on a busy machine outlasts the default deadline.
        let line = tokio::time::timeout(secs(180), self.output.next_line()).await.expect("the peer is silent");
        let line = line.unwrap().expect("the peer has exited");
        let parsed = line.strip_prefix(prefix).and_then(|json| serde_json::from_str(json).ok());
        parsed.unwrap_or_else(|| panic!("the peer said: {line}"))
    }
}
