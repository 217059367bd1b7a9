//! An agent with a `services.d`, which the tests of this suite share.

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::*;

pub struct Host {
    pub agent: Agent,
    pub nodes: Nodes,
    pub target: Target,
    _zk: Zookeeper,
}

impl Host {
    /// Starts the agent with an empty directory.
    pub async fn start(config: impl Display) -> Self {
        let mut host = Self::new(config).await;
        make_directory(&host.directory());
        host.launch().await;
        host
    }

    /// Starts ZooKeeper, but not the agent. There is no directory yet.
    pub async fn new(config: impl Display) -> Self {
        let zk = Zookeeper::start().await;
        let agent = Agent::new(&zk, config);
        set_mode(&agent.path("etc"), 0o755);
        Self { agent, nodes: zk.client().await, target: Target::start().await, _zk: zk }
    }

    pub async fn launch(&mut self) {
        self.agent.launch().await;
        self.agent.connected().await;
    }

    /// Restarts the agent so that it keeps its nodes.
    pub async fn restart(&mut self) {
        self.agent.restart(Signal::SIGUSR2).await;
        self.agent.connected().await;
    }

    pub fn directory(&self) -> PathBuf {
        self.agent.path("etc/services.d")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }

    /// Writes a trusted file in place.
    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        write(&self.file(name), text, 0o644);
    }

    /// The text of a file with one healthy service, whose id is `<name>-1`.
    pub fn service(&self, name: &str) -> String {
        format!("name: {name}\nid: {name}-1\nport: {}\n", self.target.port())
    }

    /// Returns once the files as they are now have been applied.
    pub async fn reload(&self) -> Output {
        let output = self.agent.cli(&["reload"]).await;
        assert_eq!(output.code, Some(0), "{output}");
        output
    }

    /// The ids of the agent's own services.
    pub async fn local_ids(&self) -> Vec<String> {
        pluck(&self.agent.status().await["services"], "id")
    }

    /// Waits until the fault of this file says `cause`, and returns all that it says.
    pub async fn refuses(&self, name: &str, cause: &str) -> String {
        eventually(format!("a fault of {name} with {cause:?}"), async || {
            let faults = self.agent.faults("source").await;
            let own = faults.iter().filter(|fault| fault["subject"].as_str().unwrap().ends_with(name));
            let mut errors = own.map(|fault| fault["error"].as_str().unwrap().to_owned());
            errors.find(|error| error.contains(cause)).ok_or(faults.clone())
        })
        .await
    }

    /// Whether `zoocar status NAME --check` passes.
    pub async fn passes_check(&self, name: &str) -> bool {
        self.agent.cli(&["status", name, "--check"]).await.code == Some(0)
    }
}

/// The modes are set outright, since the umask of whoever runs the tests must not decide the trust.
pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub fn make_directory(path: &Path) {
    fs::create_dir(path).unwrap();
    set_mode(path, 0o755);
}

pub fn write(path: &Path, text: impl AsRef<[u8]>, mode: u32) {
    fs::write(path, text).unwrap();
    set_mode(path, mode);
}
