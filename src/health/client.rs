//! The HTTP client of the `http` and `grpc` probes.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, RequestBuilder, Response};

use super::{Miss, tcp};
use crate::blocking::DISK;
use crate::locked;
use crate::model::check::Trust;
use crate::resources::{self, Use};

/// Rotated CA files would otherwise pile up.
const MAX_CLIENTS: usize = 64;
const MAX_BODY_BYTES: usize = 64 << 10;

tokio::task_local! {
    /// Where the request that this task is sending goes.
    static ADDRESSES: Vec<SocketAddr>;
}

/// Shares clients between checks, since one that loads the system's CAs is large.
#[derive(Clone, Default)]
pub struct Clients(Arc<Mutex<HashMap<ClientKind, Building>>>);

/// It is kept when its callers give up, so that a stalled disk costs only one thread.
type Building = Shared<BoxFuture<'static, Result<Client, String>>>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct ClientKind {
    tls: Option<Trust>,
    http2: bool,
}

impl Clients {
    pub async fn get(&self, tls: &Option<Trust>, http2: bool) -> Result<Client, Miss> {
        let kind = ClientKind { tls: tls.clone(), http2 };
        let cause = match self.building(&kind).await {
            Ok(client) => return Ok(client),
            Err(cause) => cause,
        };
        locked(&self.0).remove(&kind);
        // With no descriptor to read them, the system seems to have no CAs.
        Use::Check.check_room()?;
        Err(Miss::Failed(cause))
    }

    fn building(&self, kind: &ClientKind) -> Building {
        let mut clients = locked(&self.0);
        if clients.len() >= MAX_CLIENTS && !clients.contains_key(kind) {
            clients.clear();
        }
        clients.entry(kind.clone()).or_insert_with(|| load(kind.clone()).boxed().shared()).clone()
    }
}

async fn load(kind: ClientKind) -> Result<Client, String> {
    let reads_the_disk = kind.tls == Some(Trust::System);
    let built = if reads_the_disk { DISK.run(move || build(&kind)).await } else { build(&kind) };
    built.map_err(|error| anyhow::Error::from(error).root_cause().to_string())
}

fn build(kind: &ClientKind) -> reqwest::Result<Client> {
    let builder = Client::builder()
        .no_proxy()
        .dns_resolver(AlreadyResolved)
        .redirect(reqwest::redirect::Policy::none())
        // A held connection would block a single-threaded server, and would hide a closed listener.
        .pool_max_idle_per_host(0)
        .user_agent(concat!("zoocar/", env!("CARGO_PKG_VERSION")));
    let builder = if kind.http2 { builder.http2_prior_knowledge() } else { builder.http1_only() };
    let builder = match &kind.tls {
        None => builder.tls_certs_only([]),
        Some(Trust::System) => builder,
        Some(Trust::Pem(pem)) => builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem.0.as_bytes())?),
        Some(Trust::Any) => builder.tls_danger_accept_invalid_certs(true),
    };
    builder.build()
}

/// Stands in for the client's own resolver, which takes a thread for each request.
struct AlreadyResolved;

impl Resolve for AlreadyResolved {
    fn resolve(&self, _: Name) -> Resolving {
        let addresses = ADDRESSES.try_with(|addresses| Box::new(addresses.clone().into_iter()) as Addrs);
        Box::pin(std::future::ready(addresses.map_err(Into::into)))
    }
}

/// Sends the request to one of `addresses`, whatever host its URL names.
pub async fn send(request: RequestBuilder, addresses: &[SocketAddr]) -> Result<Response, Miss> {
    let error = match ADDRESSES.scope(addresses.to_vec(), async { request.send().await }).await {
        Ok(response) => return Ok(response),
        Err(error) => error,
    };
    // The client reports one address's error of several, and takes a host without IPv6 for one without ports.
    let is_ambiguous = match os_error(&error).map(io::Error::kind) {
        Some(ErrorKind::AddrNotAvailable) => true,
        Some(ErrorKind::ConnectionRefused | ErrorKind::NetworkUnreachable) => addresses.len() > 1,
        _ => false,
    };
    if is_ambiguous {
        tcp::probe(addresses).await?;
    }
    Err(explain(error))
}

/// Stops at the size limit.
pub async fn read_body(response: &mut Response, body: &mut Vec<u8>) -> Result<(), Miss> {
    while body.len() < MAX_BODY_BYTES
        && let Some(chunk) = response.chunk().await.map_err(explain)?
    {
        body.extend(chunk.iter().take(MAX_BODY_BYTES - body.len()));
    }
    Ok(())
}

/// Gives the root cause, which is the useful part, and never the URL, which may hold a secret.
fn explain(error: reqwest::Error) -> Miss {
    let is_shortage = os_error(&error).is_some_and(resources::is_shortage);
    let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
    if is_shortage { Miss::shortage(cause) } else { Miss::Failed(cause) }
}

fn os_error(error: &reqwest::Error) -> Option<&io::Error> {
    let causes = anyhow::Chain::new(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.into_iter().find(|cause| cause.raw_os_error().is_some())
}
