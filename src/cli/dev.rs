//! `zoocar dev`: the whole agent around a sample service, with nothing to set up.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::anyhow;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;

use super::output::print;
use crate::agent::{self, Options, validate};
use crate::config::listeners::DEFAULT_HTTP;
use crate::config::value::Reader;
use crate::net::accept;
use crate::net::advertise::Network;

#[derive(clap::Args)]
pub struct Args {
    /// Use this ZooKeeper instead of a store in memory
    #[arg(long, value_name = "ADDR")]
    zookeeper: Option<String>,
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value_t = DEFAULT_HTTP)]
    http: SocketAddr,
    /// Where to serve DNS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8753")]
    dns: SocketAddr,
}

pub async fn run(Args { zookeeper, http, dns }: Args) -> anyhow::Result<()> {
    let (state_dir, sample) =
        (tempfile::Builder::new().prefix("zoocar-dev-").tempdir()?, TcpListener::bind("127.0.0.1:0").await?);
    let port = sample.local_addr()?.port();
    tokio::spawn(serve_sample(sample));
    let settings = json!({
        "zookeeper": { "servers": zookeeper.as_deref().unwrap_or("memory") },
        "registries": [{ "extras": true }],
        "advertise": "127.0.0.1",
        "state_dir": state_dir.path(),
        "http": { "listen": http, "writable": ["*"] },
        "dns": { "listen": dns },
        "services": [{ "name": "hello", "port": port, "tags": ["sample"], "checks": [{ "http": "/health" }] }],
    });
    let config =
        validate::parse(&settings.to_string(), &Reader::for_file(Path::new(""), &|_| None), &Network::default());
    let config = config.map_err(|problem| anyhow!(problem.message))?;
    agent::run(Options { config, file: None, in_memory: zookeeper.is_none(), keep_registrations: false }, |at| {
        let store = zookeeper.as_ref().map_or("a store in memory".into(), |servers| format!("ZooKeeper at {servers}"));
        let (http, url) = (at.http, format!(" --url http://{}", at.http));
        let lines = [
            format!(
                "\nThe sample service `hello` runs at http://127.0.0.1:{port} and is registered in {store}. Try:\n"
            ),
            format!("  zoocar lookup hello{}", if http == DEFAULT_HTTP { "" } else { &url }),
            format!("  curl http://{http}/v1/services/hello"),
            format!("  dig @{} -p {} hello.service.zk.internal SRV", at.dns.ip(), at.dns.port()),
            // Named in any case, since another agent's control socket would be found first.
            format!("  zoocar drain hello --for 10s{url}"),
            format!("\nThe dashboard is at http://{http}/\n"),
        ];
        _ = print(lines.join("\n"));
    })
    .await
}

async fn hello(_: hyper::Request<hyper::body::Incoming>) -> Result<hyper::Response<String>, Infallible> {
    Ok(hyper::Response::new("Hello from zoocar's sample service\n".into()))
}

async fn serve_sample(listener: TcpListener) {
    let hello = hyper::service::service_fn(hello);
    accept::each(
        64,
        crate::resources::Use::Client,
        || listener.accept(),
        |stream, seat| {
            let connection = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), hello);
            seat.map(|seat| tokio::spawn(async move { (connection.await, seat) }));
        },
    )
    .await;
}
