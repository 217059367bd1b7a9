//! Envoy, with the output of `zoocar xds-bootstrap --envoy` and one listener.

use std::net::SocketAddr;
use std::process::Command;

use reqwest::Method;
use tempfile::NamedTempFile;
use tokio::net::TcpStream;

use crate::support::peer::peers_dir;
use crate::support::*;

/// The listener sends each request to the cluster that this header names.
pub const SERVICE_HEADER: &str = "x-service";
/// The route hashes this header, which matters only in a cluster that has a `hash_header`.
pub const HASH_HEADER: &str = "x-user";

pub struct Envoy {
    pub address: SocketAddr,
    http: Http,
    _process: Process,
    _own_file: NamedTempFile,
    _log: Log,
}

impl Envoy {
    /// `scripts/test` sets the variable, and says so, unless it has `--all`.
    pub fn is_left_out() -> bool {
        std::env::var_os("ZOOCAR_WITHOUT_ENVOY").is_some()
    }

    pub async fn start(bootstrap: &str) -> Self {
        let address = free_address();
        let own_config = json!({"static_resources": {"listeners": [listener(address)]}});
        Self::with_config(bootstrap, &own_config.to_string(), address).await
    }

    /// `own_config` must have a listener at `address`.
    pub async fn with_config(bootstrap: &str, own_config: &str, address: SocketAddr) -> Self {
        let file = NamedTempFile::with_suffix(".yaml").unwrap();
        std::fs::write(&file, own_config).unwrap();
        let mut command = Command::new(peers_dir().join("py-envoy/bin/envoy"));
        command.args(["--disable-hot-restart", "--concurrency", "1", "--log-level", "warn"]);
        command.arg("--config-path").arg(file.path());
        command.args(["--config-yaml", bootstrap]);
        let log = Log::new("Envoy");
        let process = Process::spawn(&mut command, &log);
        within(secs(120), "Envoy listens", async || TcpStream::connect(address).await).await;
        Self { address, http: Http::tcp(address), _process: process, _own_file: file, _log: log }
    }

    /// Makes a plain HTTP request, and gives the answer or the failure.
    pub async fn call(&self, name: &str, headers: &[(&str, &str)]) -> Result<String, String> {
        let mut request = self.http.request(Method::GET, "/").header(SERVICE_HEADER, name);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let reply = Reply::to(request).await;
        if reply.status == 200 { Ok(reply.text) } else { Err(format!("{}: {}", reply.status, reply.text)) }
    }
}

fn listener(address: SocketAddr) -> Value {
    const FILTERS: &str = "type.googleapis.com/envoy.extensions.filters";
    let action = json!({"cluster_header": SERVICE_HEADER, "hash_policy": [{"header": {"header_name": HASH_HEADER}}]});
    let host = json!({"name": "all", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, "route": action}]});
    let manager = json!({
        "@type": format!("{FILTERS}.network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "test",
        "route_config": {"virtual_hosts": [host]},
        "http_filters": [{"name": "router", "typed_config": {"@type": format!("{FILTERS}.http.router.v3.Router")}}],
    });
    json!({
        "address": {"socket_address": {"address": address.ip(), "port_value": address.port()}},
        "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
    })
}
