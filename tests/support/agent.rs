//! The real binary, with a configuration and a state directory of its own.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::dns::Dns;
use super::http::Http;
use super::network::free_address;
use super::pluck;
use super::process::{Log, Output, Process, run};
use super::wait::{eventually, eventually_eq};

/// The binary under test: `ZOOCAR_BIN`, else the one that Cargo built.
pub fn binary() -> PathBuf {
    match std::env::var_os("ZOOCAR_BIN") {
        Some(path) => fs::canonicalize(path).unwrap(),
        None => env!("CARGO_BIN_EXE_zoocar").into(),
    }
}

/// A command line of the binary, cut off from any agent that really runs on this machine.
pub fn zoocar(args: &[&str]) -> Command {
    let mut command = Command::new(binary());
    remove_ambient_settings(&mut command);
    command.args(args);
    command
}

fn remove_ambient_settings(command: &mut Command) {
    for name in ["ZOOCAR_SOCKET", "ZOOCAR_CONFIG", "NOTIFY_SOCKET", "STATE_DIRECTORY"] {
        command.env_remove(name);
    }
}

/// An agent that keeps its ports, file and state across restarts.
///
/// A configuration is YAML text or a `json!` value. It is merged, map by map, over the defaults in [`Agent::new`],
/// and `null` removes a default.
pub struct Agent {
    /// The API over TCP.
    pub http: Http,
    /// The API over the control socket.
    pub control: Http,
    pub dns: Dns,
    pub http_address: SocketAddr,
    /// Variables for the next start, and for [`cli`](Self::cli).
    pub env: Vec<(String, String)>,
    /// The binary for the next start.
    pub binary: PathBuf,
    /// A program and its arguments that run the binary at the next start, such as `unshare --pid`.
    pub wrapper: Vec<String>,
    defaults: Value,
    process: Option<Process>,
    dir: TempDir,
    log: Log,
}

impl Agent {
    /// Starts an agent and waits until it is ready and has a session.
    pub async fn start(servers: impl Display, config: impl Display) -> Self {
        let mut agent = Self::new(servers, config);
        agent.launch().await;
        agent.connected().await;
        agent.ready().await;
        agent
    }

    /// Writes the configuration and starts nothing.
    pub fn new(servers: impl Display, config: impl Display) -> Self {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("etc")).unwrap();
        let http = free_address();
        let dns = free_address();
        let state = dir.path().join("state");
        let agent = Self {
            http: Http::tcp(http),
            control: Http::unix(&state.join("control.sock")),
            dns: Dns::new(dns),
            http_address: http,
            env: Vec::new(),
            binary: binary(),
            wrapper: Vec::new(),
            defaults: json!({
                "zookeeper": {"servers": servers.to_string(), "session_timeout": "20s"},
                "registries": [{"layout": "curator", "root": "/services", "extras": true}],
                "advertise": "127.0.0.1",
                "state_dir": state,
                "http": {"listen": http},
                "dns": {"listen": dns},
            }),
            process: None,
            dir,
            log: Log::new(format!("agent {http}")),
        };
        agent.configure(config);
        agent
    }

    pub fn env(mut self, name: &str, value: impl Display) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    /// A path in the agent's temporary directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn config_path(&self) -> PathBuf {
        self.path("etc/agent.yaml")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.path("state")
    }

    pub fn socket(&self) -> PathBuf {
        self.path("state/control.sock")
    }

    /// The file's text for a configuration. Each top-level key has one line, so block YAML can be appended.
    pub fn render(&self, config: impl Display) -> String {
        let mut merged = self.defaults.clone();
        merge(&mut merged, parse(config));
        merged.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
    }

    /// Replaces the file atomically. A running agent notices by itself.
    pub fn configure(&self, config: impl Display) {
        self.write_config(&self.render(config));
    }

    /// Replaces the file atomically with exactly this text.
    pub fn write_config(&self, text: &str) {
        let draft = self.path("draft.yaml");
        fs::write(&draft, text).unwrap();
        fs::rename(draft, self.config_path()).unwrap();
    }

    /// Replaces the file, and returns once the agent has accepted it.
    pub async fn reload(&self, config: impl Display) {
        self.configure(config);
        self.control.post("/v1/reload", Value::Null).await.expect(200);
    }

    /// The command line that runs this agent.
    pub fn command(&self) -> Command {
        let mut words = self.wrapper.iter().map(OsString::from).chain([self.binary.clone().into()]);
        let mut command = Command::new(words.next().unwrap());
        remove_ambient_settings(&mut command);
        command.args(words).args(["run", "--config"]).arg(self.config_path());
        command.envs(self.env.clone()).current_dir(self.dir.path());
        command
    }

    /// Starts the process and does not wait.
    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "the agent is running already");
        self.process = Some(Process::spawn(&mut self.command(), &self.log));
    }

    /// Starts the process and waits until it listens, with or without ZooKeeper.
    pub async fn launch(&mut self) {
        self.spawn();
        // The clients are made anew, because the old ones may hold connections to the previous process.
        self.control = Http::unix(&self.socket());
        let reply = eventually("the agent listens", async || {
            assert_eq!(self.process.as_mut().unwrap().ended(), None, "the agent exited");
            self.control.try_get("/v1/status").await
        });
        let status = reply.await.expect(200).json();
        let listener = |name: &str| status["listeners"][name].as_str()?.parse().ok();
        self.http_address = listener("http").unwrap_or(self.http_address);
        self.http = Http::tcp(self.http_address);
        self.dns = Dns::new(listener("dns").unwrap_or(self.dns.address));
    }

    /// Waits for a ZooKeeper session, and returns its id.
    pub async fn connected(&self) -> String {
        eventually("the agent has a session", async || {
            let zookeeper = self.status().await["zookeeper"].take();
            match zookeeper["session"].as_str() {
                Some(session) if zookeeper["state"] == "connected" => Ok(session.to_owned()),
                _ => Err(zookeeper),
            }
        })
        .await
    }

    pub async fn ready(&self) {
        eventually("the agent is ready", async || self.control.get("/readyz").await.status == 200).await;
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// The running process, which gives the pid, memory and descriptors.
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the agent is stopped")
    }

    pub fn signal(&self, signal: Signal) {
        self.process().signal(signal);
    }

    /// Waits for the process to end.
    pub async fn exit(&mut self) -> ExitStatus {
        self.process.take().expect("the agent is stopped").exit().await
    }

    /// Sends the signal and waits for the process to end.
    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.exit().await
    }

    /// Kills the process with SIGKILL, and waits for it to end.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Ends the process with the signal, and launches another on the same state.
    pub async fn restart(&mut self, signal: Signal) {
        self.stop(signal).await;
        self.launch().await;
    }

    /// A client command that is pointed at this agent.
    pub fn client(&self, args: &[&str]) -> Command {
        let mut command = zoocar(args);
        command.env("ZOOCAR_SOCKET", self.socket()).envs(self.env.clone()).current_dir(self.dir.path());
        command
    }

    /// Runs a client command to its end.
    pub async fn cli(&self, args: &[&str]) -> Output {
        run(&mut self.client(args)).await
    }

    /// The output of every run so far.
    pub fn log(&self) -> String {
        self.log.text()
    }

    /// Waits for a log line that contains all the parts, and returns it.
    pub async fn logs(&self, parts: &[&str]) -> String {
        let find =
            async || self.log().lines().find(|line| parts.iter().all(|part| line.contains(part))).map(Into::into);
        eventually(format!("a log line with {parts:?}"), find).await
    }

    pub async fn status(&self) -> Value {
        self.control.json("/v1/status").await
    }

    /// Waits until the status, the metric and `status --check` all show a fault of this kind, and returns its entry.
    pub async fn shows_fault(&self, kind: &str) -> Value {
        let fault = eventually(format!("a fault of the kind {kind}"), async || self.faults(kind).await.pop()).await;
        assert!(self.metric("zoocar_faults", &[("kind", kind)]).await >= 1.0);
        assert_eq!(self.cli(&["status", "--check"]).await.code, Some(4));
        fault
    }

    /// Waits until the status shows no fault of this kind.
    pub async fn recovers_from(&self, kind: &str) {
        eventually_eq(Vec::<Value>::new(), async || self.faults(kind).await).await;
    }

    pub async fn faults(&self, kind: &str) -> Vec<Value> {
        let status = self.status().await;
        status["faults"].as_array().unwrap().iter().filter(|fault| fault["kind"] == kind).cloned().collect()
    }

    /// The entry of `/v1/local` with this id, or `null`.
    pub async fn local(&self, id: &str) -> Value {
        let body = self.control.json("/v1/local").await;
        body["services"].as_array().unwrap().iter().find(|service| service["id"] == id).cloned().unwrap_or_default()
    }

    /// Waits until the local service's health is `up`, `down` or `unknown`.
    #[track_caller]
    pub fn judges(&self, id: &str, health: &str) -> impl Future<Output = ()> {
        eventually_eq(health, async || self.local(id).await["health"].take())
    }

    /// The reply to a lookup over TCP, which must be 200. `service` may end in a query string.
    pub async fn lookup(&self, service: &str) -> Value {
        self.http.json(&format!("/v1/services/{service}")).await
    }

    /// The sorted ids in a [`lookup`](Self::lookup).
    pub async fn ids(&self, service: &str) -> Vec<String> {
        pluck(&self.lookup(service).await["instances"], "id")
    }

    /// Waits until a lookup gives exactly these ids, in any order. A 503 meanwhile is not a failure.
    #[track_caller]
    pub fn lists(&self, service: &str, ids: &[&str]) -> impl Future<Output = ()> {
        let mut expected = ids.to_vec();
        expected.sort_unstable();
        eventually(format!("{service} lists {ids:?}"), async move || {
            let reply = self.http.get(&format!("/v1/services/{service}")).await;
            if reply.status != 200 {
                return Err((reply.status, None));
            }
            let seen = pluck(&reply.json()["instances"], "id");
            if seen == expected { Ok(()) } else { Err((reply.status, Some(seen))) }
        })
    }

    /// Waits until a lookup gives this many instances. A 503 meanwhile is not a failure.
    #[track_caller]
    pub fn counts(&self, service: &str, count: usize) -> impl Future<Output = ()> {
        eventually_eq(Some(count), async move || {
            self.http.get(&format!("/v1/services/{service}")).await.json()["instances"].as_array().map(Vec::len)
        })
    }

    /// The sum of the series of this name that have these labels. The metric must exist.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let text = self.control.get("/metrics").await.expect(200).text;
        let series: Vec<_> = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name)).collect();
        assert!(!series.is_empty(), "no metric {name} in:\n{text}");
        series
            .iter()
            .filter(|line| labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\""))))
            .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
            .sum()
    }
}

/// The configuration without the fleet view, for a test that counts or disturbs the requests of another part.
pub fn unpublished(config: impl Display) -> Value {
    let mut config = parse(config);
    config["fleet"] = json!({"publish": false});
    config
}

fn parse(config: impl Display) -> Value {
    let text = config.to_string();
    if text.trim().is_empty() {
        return json!({});
    }
    let parsed = serde_json::from_str(&text).or_else(|_| serde_saphyr::from_str(&text));
    parsed.unwrap_or_else(|error| panic!("{error} in:\n{text}"))
}

fn merge(base: &mut Value, overlay: Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            for (key, value) in overlay {
                if value.is_null() {
                    base.shift_remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, overlay) => *base = overlay,
    }
}
