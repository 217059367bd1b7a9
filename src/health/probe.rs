//! One run of one check.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::connection::Route;
use super::credentials::CredentialCache;
use super::slots::{self, Speed};
use super::target::{self, Target};
use super::{ProbeError, grpc, http, tcp};
use crate::config::Live;
use crate::model::Endpoint;
use crate::model::check::{Channel, Check, Probe};
use crate::process;
use crate::resources::Use;
use crate::telemetry::metrics::METRICS;

/// A probe whose program or certificates are not loaded within this long has no verdict.
const LOAD_WAIT: Duration = Duration::from_secs(10);

/// Runs the checks of one service.
#[derive(Clone)]
pub struct Prober {
    service: Arc<str>,
    credentials: CredentialCache,
    config: Live,
}

/// What a probe found, and how long the service took over it.
struct Run {
    finding: Result<String, ProbeError>,
    took: Duration,
}

impl Prober {
    pub fn new(config: Live) -> Self {
        Self { service: Arc::default(), credentials: CredentialCache::default(), config }
    }

    /// Returns a prober that shares this one's credentials, and whose faults name `service`.
    pub fn for_service(&self, service: &str) -> Self {
        Self { service: service.into(), ..self.clone() }
    }

    pub fn service(&self) -> &str {
        &self.service
    }

    /// Only the service's own time counts against the timeout, and no wait for the resolver, a slot or the disk.
    pub(super) async fn run(&self, check: &Check, speed: &mut Speed) -> Result<String, ProbeError> {
        let Target { addresses, unresolved } = match check.probe.target() {
            Some(endpoint) => target::locate(endpoint, &self.service, &self.config).await?,
            None => Target { addresses: Vec::new(), unresolved: None },
        };
        // The probe is boxed, so that a check holds little memory between its runs.
        let run = slots::run(*speed, &self.service, || Box::pin(self.probe(check, &addresses))).await?;
        METRICS.check_duration.observe(run.took.as_secs_f64());
        *speed = Speed::of(run.took, check.timeout);
        match (run.finding, unresolved) {
            (Err(ProbeError::Failed(_) | ProbeError::Quoting { .. }), Some(unresolved)) => {
                Err(ProbeError::NoVerdict(unresolved))
            }
            (finding, _) => finding,
        }
    }

    /// An error means that the probe could not begin.
    async fn probe(&self, check: &Check, addresses: &[SocketAddr]) -> Result<Run, ProbeError> {
        if let Err(error) = Use::Check.check_room() {
            return Err(ProbeError::shortage(error));
        }
        let run = match &check.probe {
            Probe::Http(probe) => {
                let route = self.route(&probe.exchange.channel, &probe.target, addresses).await?;
                // These two are boxed, so that a run of another kind needs no room for their buffers.
                timed(check, |deadline| Box::pin(http::probe(probe, &route, deadline))).await
            }
            Probe::Grpc { target, call } => {
                let route = self.route(&call.channel, target, addresses).await?;
                timed(check, |deadline| Box::pin(grpc::probe(call, &route, deadline))).await
            }
            Probe::Tcp(_) => timed(check, |_| tcp::probe(addresses)).await,
            Probe::Forwarded { backends, .. } => {
                timed(check, |deadline| Box::pin(tcp::probe_forwarded(addresses, backends, deadline))).await
            }
            Probe::Exec(command) => {
                let running = loaded("the program", process::start(command)).await??;
                timed(check, async |_| Ok(running.finish().await?)).await
            }
            Probe::Ttl(_) => return Err(ProbeError::Failed("a ttl check is fed by heartbeats".into())),
        };
        Ok(run)
    }

    async fn route<'a>(
        &self,
        channel: &'a Channel,
        target: &'a Endpoint,
        addresses: &'a [SocketAddr],
    ) -> Result<Route<'a>, ProbeError> {
        let credentials = match &channel.tls {
            Some(tls) => Some(loaded("the certificates", self.credentials.get(tls)).await??),
            None => None,
        };
        Ok(Route { channel, target, addresses, credentials })
    }
}

/// Gives up after [`LOAD_WAIT`]. A slow disk is the agent's problem, and not the service's.
async fn loaded<T>(what: &str, loading: impl Future<Output = T>) -> Result<T, ProbeError> {
    let late = |_| ProbeError::shortage(format_args!("loading {what} takes over {LOAD_WAIT:?}"));
    timeout(LOAD_WAIT, loading).await.map_err(late)
}

/// Runs a probe under the check's timeout. The probe is told its deadline.
async fn timed<F: Future<Output = Result<String, ProbeError>>>(check: &Check, probe: impl FnOnce(Instant) -> F) -> Run {
    let began = Instant::now();
    let deadline = began + check.timeout;
    let finding = match timeout_at(deadline, probe(deadline)).await {
        Ok(finding) => finding,
        Err(_) => Err(ProbeError::Failed(format!("timed out after {}", humantime::format_duration(check.timeout)))),
    };
    Run { finding, took: began.elapsed() }
}

impl From<process::Error> for ProbeError {
    fn from(error: process::Error) -> Self {
        match error {
            process::Error::Failed { status, output } => {
                Self::Quoting { summary: status.to_string(), quote: format!(" {output}") }
            }
            _ if error.is_shortage() => Self::shortage(error),
            _ => Self::failed(error),
        }
    }
}
