//! The HTTP client of the `http` and `grpc` probes.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, RequestBuilder, Response};

use super::{ProbeError, tcp};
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

/// A client, or the work of building it. That goes on when its callers give up, so a stalled disk costs one thread.
type Building = Shared<BoxFuture<'static, Result<Client, Arc<reqwest::Error>>>>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct ClientKind {
    tls: Option<Trust>,
    http2: bool,
}

impl Clients {
    pub async fn get(&self, tls: &Option<Trust>, http2: bool) -> Result<Client, ProbeError> {
        let kind = ClientKind { tls: tls.clone(), http2 };
        let error = match self.building(&kind).await {
            Ok(client) => return Ok(client),
            Err(error) => error,
        };
        locked(&self.0).remove(&kind);
        // With no descriptor to read them, the system seems to have no CAs.
        Use::Check.check_room()?;
        Err(ProbeError::Failed(root_cause(&error)))
    }

    fn building(&self, kind: &ClientKind) -> Building {
        let mut clients = locked(&self.0);
        if clients.len() >= MAX_CLIENTS && !clients.contains_key(kind) {
            clients.clear();
        }
        let building = clients.entry(kind.clone()).or_insert_with(|| load(kind.clone()).boxed().shared());
        building.clone()
    }
}

async fn load(kind: ClientKind) -> Result<Client, Arc<reqwest::Error>> {
    let reads_the_disk = kind.tls == Some(Trust::System);
    let built = if reads_the_disk { DISK.run(move || build(&kind)).await } else { build(&kind) };
    built.map_err(Arc::new)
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
pub async fn send(request: RequestBuilder, addresses: &[SocketAddr]) -> Result<Response, ProbeError> {
    let sending = ADDRESSES.scope(addresses.to_vec(), async { request.send().await });
    let error = match sending.await {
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

/// Appends to `body`, and stops at the size limit.
pub async fn read_body(response: &mut Response, body: &mut Vec<u8>) -> Result<(), ProbeError> {
    while body.len() < MAX_BODY_BYTES {
        let Some(chunk) = response.chunk().await.map_err(explain)? else { break };
        body.extend(chunk.iter().take(MAX_BODY_BYTES - body.len()));
    }
    Ok(())
}

/// Gives the root cause, which is the useful part, and never the URL, which may hold a secret.
fn explain(error: reqwest::Error) -> ProbeError {
    let is_shortage = os_error(&error).is_some_and(resources::is_shortage);
    let cause = root_cause(&error.without_url());
    if is_shortage { ProbeError::shortage(cause) } else { ProbeError::Failed(cause) }
}

fn root_cause(error: &reqwest::Error) -> String {
    anyhow::Chain::new(error).last().unwrap_or(error).to_string()
}

fn os_error(error: &reqwest::Error) -> Option<&io::Error> {
    let mut causes = anyhow::Chain::new(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.find(|cause| cause.raw_os_error().is_some())
}
