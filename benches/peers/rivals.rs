//! The other servers, each on the server's core and holding the same instances.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::load::on_server_core;
use crate::seed::{address, tag};
use crate::support::peer::peers_dir;
use crate::support::{Http, Log, Process, Value, eventually, free_address, free_port, json};
use crate::usage::process_tree;

/// The listener that shows that a server has started.
enum Listener {
    Http,
    Dns,
}

/// A running server. It and its children are killed on drop.
pub struct Rival {
    pub process: Process,
    pub http: Http,
    pub dns: SocketAddr,
    _files: (TempDir, Log),
}

impl Rival {
    /// `prepare` writes the files, and gives the command for the HTTP and DNS addresses.
    async fn start(prepare: impl FnOnce(&TempDir, SocketAddr, SocketAddr) -> Command, awaited: Listener) -> Self {
        let dir = TempDir::new().unwrap();
        let log = Log::new("peer");
        let http = free_address();
        let dns = free_address();
        let mut command = prepare(&dir, http, dns);
        let process = Process::spawn(command.current_dir(&dir), &log);
        let address = match awaited {
            Listener::Http => http,
            Listener::Dns => dns,
        };
        eventually("the peer listens", async || tokio::net::TcpStream::connect(address).await).await;
        Self { process, http: Http::tcp(http), dns, _files: (dir, log) }
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Starts a Consul agent. `role` has the settings that make it a server or a client.
    async fn consul_agent(serf_port: u16, role: Value) -> Self {
        let prepare = |dir: &TempDir, http: SocketAddr, dns: SocketAddr| {
            let config = json!({
                "node_name": format!("consul-{serf_port}"), "disable_host_node_id": true,
                "bind_addr": "127.0.0.1", "data_dir": "data", "log_level": "err",
                "disable_update_check": true, "performance": { "raft_multiplier": 1 },
                "ports": { "http": http.port(), "dns": dns.port(), "server": free_port(), "serf_lan": serf_port, "serf_wan": -1 },
                "dns_config": { "use_cache": true, "allow_stale": true },
            });
            fs::write(dir.path().join("consul.json"), config.to_string()).unwrap();
            fs::write(dir.path().join("role.json"), role.to_string()).unwrap();
            let mut command = on_server_core(peers_dir().join("bench/bin/consul"));
            command.args(["agent", "-config-file=consul.json", "-config-file=role.json"]);
            command
        };
        let consul = Self::start(prepare, Listener::Http).await;
        let has_leader = async || consul.http.get("/v1/status/leader").await.text.contains("127.0.0.1");
        eventually("Consul has a leader", has_leader).await;
        consul
    }

    /// Gives a server, and a client that has joined it.
    pub async fn consul_pair() -> (Self, Self) {
        let serf_port = free_port();
        let server = Self::consul_agent(serf_port, json!({ "server": true, "bootstrap": true })).await;
        let client = Self::consul_agent(free_port(), json!({ "retry_join": [format!("127.0.0.1:{serf_port}")] })).await;
        (server, client)
    }

    /// Starts a normal server, since `-dev` is slower, with its DNS cache on.
    pub async fn consul(sizes: &[u32]) -> Self {
        let consul = Self::consul_agent(free_port(), json!({ "server": true, "bootstrap": true })).await;
        for (name, n) in instances(sizes) {
            let service = json!({ "ID": name, "Service": name, "Port": 8080, "Tags": [tag(n)], "Meta": { "version": "2.10", "team": "checkout" } });
            let entry = json!({ "Node": format!("n{n}"), "Address": address(n), "Service": service });
            consul.http.put("/v1/catalog/register", entry).await.expect(200);
        }
        consul
    }

    /// Also gives the address of its xDS listener.
    pub async fn go_control_plane() -> (Self, SocketAddr) {
        let xds = free_address();
        let prepare = |_: &TempDir, http: SocketAddr, _| {
            let mut command = on_server_core(peers_dir().join("go-control-plane"));
            command.args([xds.to_string(), http.to_string()]);
            command
        };
        (Self::start(prepare, Listener::Http).await, xds)
    }

    /// Serves the body as a static file.
    pub async fn nginx(file_name: &str, body: &str) -> Self {
        let prepare = |dir: &TempDir, http, _| {
            fs::write(dir.path().join(file_name), body).unwrap();
            let temp = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|kind| format!("{kind}_temp_path temp;"))
                .concat();
            let config = format!(
                "daemon off; master_process off; pid nginx.pid; events {{}} http {{ {temp} access_log off; open_file_cache max=100; \
                 keepalive_requests 100000000; default_type application/json; server {{ listen {http}; root .; }} }}"
            );
            fs::write(dir.path().join("nginx.conf"), config).unwrap();
            let mut command = on_server_core("nginx");
            command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
            command
        };
        Self::start(prepare, Listener::Http).await
    }

    pub async fn coredns(sizes: &[u32]) -> Self {
        let prepare = |dir: &TempDir, _, dns: SocketAddr| {
            write_zone(dir, sizes);
            let config = format!("zk.internal:{} {{\nbind 127.0.0.1\nfile zone\n}}", dns.port());
            fs::write(dir.path().join("Corefile"), config).unwrap();
            on_server_core(peers_dir().join("coredns"))
        };
        Self::start(prepare, Listener::Dns).await
    }

    pub async fn nsd(sizes: &[u32]) -> Self {
        let prepare = |dir: &TempDir, _, dns: SocketAddr| {
            write_zone(dir, sizes);
            let config = format!(
                "server:\n ip-address: 127.0.0.1@{}\n username: \"\"\n zonesdir: {:?}\n database: \"\"\n pidfile: \"\"\n xfrdfile: \"\"\n \
                 xfrdir: .\n zonelistfile: list\n rrl-ratelimit: 0\n minimal-responses: yes\n round-robin: yes\n\
                 remote-control:\n control-enable: no\nzone:\n name: zk.internal\n zonefile: zone\n",
                dns.port(),
                dir.path()
            );
            fs::write(dir.path().join("nsd.conf"), config).unwrap();
            let mut command = on_server_core("nsd");
            command.args(["-d", "-c", "nsd.conf"]);
            command
        };
        Self::start(prepare, Listener::Dns).await
    }
}

impl Drop for Rival {
    fn drop(&mut self) {
        for pid in process_tree(self.pid()) {
            // This fails only if the process is gone already.
            let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
    }
}

/// The service's name and the number of each instance that [`crate::seed::sized`] makes.
fn instances(sizes: &[u32]) -> impl Iterator<Item = (String, u32)> {
    sizes.iter().flat_map(|&size| (0..size).map(move |n| (format!("s{size}"), n)))
}

fn write_zone(dir: &TempDir, sizes: &[u32]) {
    let records: String = instances(sizes).map(|(name, n)| format!("{name}.service 0 IN A {}\n", address(n))).collect();
    let head = "$ORIGIN zk.internal.\n@ 0 IN SOA ns hostmaster 1 3600 600 86400 0\n@ 0 IN NS ns\nns 0 IN A 127.0.0.1\n";
    fs::write(dir.path().join("zone"), format!("{head}{records}")).unwrap();
}
