//! One run of one check.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::time::{Instant, timeout};

use super::{Outcome, grpc, http};
use crate::config::check::{Check, Probe, Trust};
use crate::{locked, process};

/// Rotated CA files would otherwise pile up.
const MAX_CLIENTS: usize = 64;

/// Shares HTTP clients between checks, since one that loads the system's CAs is large.
#[derive(Clone, Default)]
pub struct Prober(Arc<Mutex<HashMap<ClientKind, reqwest::Client>>>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct ClientKind {
    tls: Option<Trust>,
    http2: bool,
}

impl Prober {
    pub async fn run(&self, check: &Check) -> Outcome {
        let deadline = Instant::now() + check.timeout;
        let probe = async {
            match &check.probe {
                Probe::Http(probe) => http::probe(&self.client(&probe.tls, false)?, probe, deadline).await,
                Probe::Grpc { target, service, tls } => {
                    grpc::probe(&self.client(tls, true)?, target, service, tls.is_some()).await
                }
                Probe::Tcp(target) => connect((&*target.host, target.port))
                    .await
                    .map(|()| "connected".into())
                    .map_err(|error| error.to_string()),
                Probe::Exec(command) => process::run(command).await,
                Probe::Ttl(_) => Err("a ttl check is fed by heartbeats".into()),
            }
        };
        timeout(check.timeout, probe)
            .await
            .unwrap_or_else(|_| Err(format!("timed out after {}", humantime::format_duration(check.timeout))))
    }

    fn client(&self, tls: &Option<Trust>, http2: bool) -> Result<reqwest::Client, String> {
        let (mut clients, kind) = (locked(&self.0), ClientKind { tls: tls.clone(), http2 });
        if let Some(client) = clients.get(&kind) {
            return Ok(client.clone());
        }
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        let client = build_client(&kind).map_err(explain)?;
        clients.insert(kind, client.clone());
        Ok(client)
    }
}

fn build_client(kind: &ClientKind) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        // A held connection would block a single-threaded server, and would hide a closed listener.
        .pool_max_idle_per_host(0)
        .user_agent(concat!("zoocar/", env!("CARGO_PKG_VERSION")));
    let builder = if kind.http2 { builder.http2_prior_knowledge() } else { builder.http1_only() };
    match &kind.tls {
        None => builder.tls_certs_only([]),
        Some(Trust::System) => builder,
        Some(Trust::Pem(pem)) => builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem.0.as_bytes())?),
        Some(Trust::Any) => builder.tls_danger_accept_invalid_certs(true),
    }
    .build()
}

pub async fn connect(target: impl ToSocketAddrs) -> io::Result<()> {
    let stream = TcpStream::connect(target).await?;
    // With nothing listening on a port in the ephemeral range, a socket can connect to itself.
    if stream.local_addr().ok() == stream.peer_addr().ok() {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(())
}

/// The root cause, which is the useful part, and never the URL, which may hold a secret.
pub fn explain(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}
