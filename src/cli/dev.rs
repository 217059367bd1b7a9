//! `zoocar dev`: the whole agent around a sample service, with nothing to set up.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::anyhow;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use super::output::print;
use crate::agent::{self, Options, validate};
use crate::config::Config;
use crate::config::listeners::{DEFAULT_DNS, DEFAULT_HTTP};
use crate::config::value::Reader;
use crate::net::accept::{self, Permit};
use crate::net::advertise::Network;
use crate::resources::Use;

const MAX_SAMPLE_CONNECTIONS: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// Use this ZooKeeper instead of a store in memory
    #[arg(long, value_name = "ADDR")]
    zookeeper: Option<String>,
    /// Serve HTTP at this address
    #[arg(long, value_name = "ADDR", default_value_t = DEFAULT_HTTP)]
    http: SocketAddr,
    /// Serve DNS at this address
    #[arg(long, value_name = "ADDR", default_value_t = DEFAULT_DNS)]
    dns: SocketAddr,
}

pub async fn run(arguments: Args) -> anyhow::Result<()> {
    let state_dir = tempfile::Builder::new().prefix("zoocar-dev-").tempdir()?;
    let sample = TcpListener::bind("127.0.0.1:0").await?;
    let sample_port = sample.local_addr()?.port();
    tokio::spawn(serve_sample(sample));

    let config = sample_config(&arguments, state_dir.path(), sample_port)?;
    let options = Options { config, file: None, in_memory: arguments.zookeeper.is_none(), keep_registrations: false };
    agent::run(options, |bound| {
        _ = print(welcome(arguments.zookeeper.as_deref(), sample_port, bound.http, bound.dns));
    })
    .await
}

/// The settings take the way of a config file, so that they get the same defaults and checks.
fn sample_config(arguments: &Args, state_dir: &Path, sample_port: u16) -> anyhow::Result<Config> {
    let settings = json!({
        "zookeeper": { "servers": arguments.zookeeper.as_deref().unwrap_or("memory") },
        "registries": [{ "extras": true }],
        "advertise": "127.0.0.1",
        "state_dir": state_dir,
        "http": { "listen": arguments.http, "writable": ["*"] },
        "dns": { "listen": arguments.dns },
        "services": [{ "name": "hello", "port": sample_port, "tags": ["sample"], "checks": [{ "http": "/health" }] }],
    });
    let reader = Reader::for_file(Path::new(""), &|_| None);
    validate::parse(&settings.to_string(), &reader, &Network::default()).map_err(|problem| anyhow!(problem.message))
}

/// Says what runs, and which commands to try.
fn welcome(zookeeper: Option<&str>, sample_port: u16, http: SocketAddr, dns: SocketAddr) -> String {
    let store = match zookeeper {
        Some(servers) => format!("ZooKeeper at {servers}"),
        None => "a store in memory".into(),
    };
    let url_option = format!(" --url http://{http}");
    let lookup_option = if http == DEFAULT_HTTP { "" } else { &url_option };
    let lines = [
        format!(
            "\nThe sample service `hello` runs at http://127.0.0.1:{sample_port} and is registered in {store}. Try:\n"
        ),
        format!("  zoocar lookup hello{lookup_option}"),
        format!("  curl http://{http}/v1/services/hello"),
        format!("  dig @{} -p {} hello.service.zk.internal SRV", dns.ip(), dns.port()),
        // A drain always names the URL, since another agent's control socket would be found first.
        format!("  zoocar drain hello --for 10s{url_option}"),
        format!("\nThe dashboard is at http://{http}/\n"),
    ];
    lines.join("\n")
}

async fn hello(_: hyper::Request<hyper::body::Incoming>) -> Result<hyper::Response<String>, Infallible> {
    Ok(hyper::Response::new("Hello from zoocar's sample service\n".into()))
}

async fn serve_sample(listener: TcpListener) {
    let serve = |stream, permit| {
        if let Some(permit) = permit {
            tokio::spawn(serve_connection(stream, permit));
        }
    };
    accept::each(MAX_SAMPLE_CONNECTIONS, Use::Client, || listener.accept(), serve).await;
}

async fn serve_connection(stream: TcpStream, _permit: Permit) {
    let service = hyper::service::service_fn(hello);
    _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}
