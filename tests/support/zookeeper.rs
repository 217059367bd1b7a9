//! Real ZooKeeper servers, alone or as an ensemble.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fmt, fs, io};

use nix::sys::signal::Signal;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::network::{free_address, free_port};
use super::nodes::Nodes;
use super::peer::java;
use super::process::{Log, Process};
use super::wait::{eventually, secs, within};

/// Grants any session timeout from 0.5 s to 2 minutes, and expires a session within a quarter of a second of it.
const CONFIG: &str = "\
tickTime=250
maxSessionTimeout=120000
initLimit=80
syncLimit=20
forceSync=no
preAllocSize=1024
maxClientCnxns=0
admin.enableServer=false
4lw.commands.whitelist=*
clientPortAddress=127.0.0.1
";

/// Whether the tests' usual server has a version that starts so.
pub fn runs_zookeeper(series: &str) -> bool {
    std::env::var("ZOOKEEPER_VERSION").is_ok_and(|version| version.starts_with(series))
}

/// Whether the tests' usual server is from before 3.6, and so has no persistent watches.
pub fn runs_old_zookeeper() -> bool {
    runs_zookeeper("3.4.") || runs_zookeeper("3.5.")
}

/// How a server differs from the usual one of the tests.
#[derive(Clone, Default)]
pub struct ZookeeperOptions {
    /// The default is `ZOOKEEPER_VERSION`, or else the version that `scripts/peers` pins.
    pub version: Option<String>,
    /// Lines for `zoo.cfg`. They win over the defaults.
    pub config: Vec<String>,
    /// JVM properties, as `name=value`.
    pub properties: Vec<String>,
}

/// One server. It displays as its connect string.
pub struct Zookeeper {
    pub address: SocketAddr,
    /// A change to these applies at the next start.
    pub options: ZookeeperOptions,
    id: Option<usize>,
    process: Option<Process>,
    dir: TempDir,
    pub log: Log,
}

impl Zookeeper {
    pub async fn start() -> Self {
        Self::start_with(ZookeeperOptions::default()).await
    }

    pub async fn start_with(options: ZookeeperOptions) -> Self {
        let mut server = Self::stopped(options);
        server.restart().await;
        server
    }

    /// A server that has its address but does not run yet.
    pub fn stopped(options: ZookeeperOptions) -> Self {
        let address = free_address();
        let log = Log::new(format!("ZooKeeper {address}"));
        Self { address, options, id: None, process: None, dir: TempDir::new().unwrap(), log }
    }

    /// The same, as the member of an ensemble whose `server.N` lines are in `options`.
    pub fn member(id: usize, options: ZookeeperOptions) -> Self {
        Self { id: Some(id), ..Self::stopped(options) }
    }

    /// Kills the server if it runs, starts it on the same port and data, and waits until it serves.
    pub async fn restart(&mut self) {
        self.spawn();
        self.serving().await;
    }

    /// [`restart`](Self::restart) without the wait, for a member that has no quorum yet.
    pub fn spawn(&mut self) {
        self.stop();
        let data = self.data_dir();
        fs::create_dir_all(&data).unwrap();
        if let Some(id) = self.id {
            fs::write(data.join("myid"), id.to_string()).unwrap();
        }
        let port = self.address.port();
        let extra = self.options.config.join("\n");
        let config = self.dir.path().join("zoo.cfg");
        fs::write(&config, format!("{CONFIG}dataDir={}\nclientPort={port}\n{extra}\n", data.display())).unwrap();

        let version = self.options.version.clone().or_else(|| std::env::var("ZOOKEEPER_VERSION").ok());
        let mut command = match version.filter(|version| !version.is_empty()) {
            Some(version) => java(&format!("zookeeper-{version}")),
            None => java("zookeeper"),
        };
        command.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dzookeeper.jmx.log4j.disable=true"]);
        command.args(self.options.properties.iter().map(|property| format!("-D{property}")));
        command.arg("org.apache.zookeeper.server.quorum.QuorumPeerMain").arg(config);
        self.process = Some(Process::spawn(&mut command, &self.log));
    }

    /// Waits until the server takes clients.
    pub async fn serving(&mut self) {
        within(secs(60), "ZooKeeper serves", async || {
            assert_eq!(self.process.as_mut().expect("ZooKeeper is stopped").ended(), None, "ZooKeeper exited");
            self.mode().await.is_some()
        })
        .await;
    }

    /// Kills the server, as a crash would.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Kills the server and deletes its data.
    pub fn wipe(&mut self) {
        self.stop();
        fs::remove_dir_all(self.data_dir()).unwrap();
    }

    /// Freezes the server with its connections open.
    pub fn pause(&self) {
        self.process().signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.process().signal(Signal::SIGCONT);
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("ZooKeeper is stopped")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// A new session for reading and writing nodes behind the agents' backs.
    pub async fn client(&self) -> Nodes {
        Nodes::connect(self).await
    }

    /// Sends a four-letter word, such as `mntr` or `cons`.
    pub async fn command(&self, word: &str) -> io::Result<String> {
        let exchange = async {
            let mut stream = TcpStream::connect(self.address).await?;
            stream.write_all(word.as_bytes()).await?;
            let mut reply = String::new();
            stream.read_to_string(&mut reply).await?;
            Ok(reply)
        };
        // A server that is paused or still starting accepts the connection and says nothing.
        tokio::time::timeout(secs(1), exchange).await?
    }

    /// `standalone`, `leader` or `follower`; `None` while the server takes no clients.
    pub async fn mode(&self) -> Option<String> {
        let report = self.command("srvr").await.ok()?;
        report.lines().find_map(|line| line.strip_prefix("Mode: ")).map(String::from)
    }

    /// A figure from `mntr`, such as `zk_watch_count`.
    pub async fn figure(&self, name: &str) -> u64 {
        let report = eventually("an answer to mntr", async || self.command("mntr").await).await;
        let value = report.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('\t')?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in:\n{report}"))
    }
}

impl fmt::Display for Zookeeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// Three servers. It displays as its connect string.
pub struct Ensemble {
    pub servers: [Zookeeper; 3],
}

impl Ensemble {
    pub async fn start() -> Self {
        Self::start_with(ZookeeperOptions::default()).await
    }

    pub async fn start_with(mut options: ZookeeperOptions) -> Self {
        for id in 1..=3 {
            let quorum_port = free_port();
            let election_port = free_port();
            options.config.push(format!("server.{id}=127.0.0.1:{quorum_port}:{election_port}"));
        }
        let servers = [1, 2, 3].map(|id| Zookeeper::member(id, options.clone()));
        let mut ensemble = Self { servers };
        ensemble.restart().await;
        ensemble
    }

    /// Kills the servers that run, starts all three, and waits until they serve.
    pub async fn restart(&mut self) {
        self.stop();
        for server in &mut self.servers {
            server.spawn();
        }
        for server in &mut self.servers {
            server.serving().await;
        }
    }

    pub fn stop(&mut self) {
        for server in &mut self.servers {
            server.stop();
        }
    }

    /// Waits for a leader, and returns its place in `servers`.
    pub async fn leader(&self) -> usize {
        eventually("a leader", async || {
            let modes = futures_util::future::join_all(self.servers.iter().map(Zookeeper::mode)).await;
            modes.iter().position(|mode| mode.as_deref() == Some("leader"))
        })
        .await
    }

    pub async fn client(&self) -> Nodes {
        Nodes::connect(self).await
    }
}

impl fmt::Display for Ensemble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c] = &self.servers;
        write!(f, "{a},{b},{c}")
    }
}
