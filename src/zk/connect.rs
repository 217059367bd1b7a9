//! One attempt to reach one server.

use std::cell::Cell;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, timeout};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client as client;

use super::abilities::Abilities;
use super::line::Line;
use super::relay::{self, Relay};
use super::route::Route;
use super::session::ZkSession;
use super::{diagnose, threads};
use crate::config::zookeeper::{AuthScheme, Tls, Zookeeper};
use crate::model::Endpoint;
use crate::model::check::Identity;
use crate::net::tls;
use crate::store::Session;
use crate::telemetry::metrics::METRICS;

/// Beyond this, TCP resends so seldom that a new connection finds a healed link sooner than the old one.
const LONGEST_SILENCE: Duration = Duration::from_secs(4);

/// The id and password with which a session is resumed.
pub type Ticket = client::SessionInfo;

/// Why a server gave no session. The variants differ in what the dialer does next.
pub enum Failure {
    /// The session that was to be resumed is gone; a new one can be had at once.
    Expired,
    /// The crate does not say why; `diagnose` can.
    Unreachable,
    Refused(ConnectRefusal),
}

/// A cause that trying again will not mend, in words for the operator.
#[derive(Debug, thiserror::Error)]
pub enum ConnectRefusal {
    #[error("authentication failed; check this ensemble's `auth`")]
    Authentication,
    #[error("this server is too old; zoocar needs ZooKeeper 3.4 or later")]
    TooOld,
    #[error("cannot start a thread: {0}")]
    NoThread(std::io::Error),
    #[error(
        "zookeeper-client started no task that the agent can end; \
         this binary was built with a version of that crate which zoocar does not support"
    )]
    NoTask,
    #[error(transparent)]
    Tls(TlsError),
    #[error("{}", tls::explain_io(.0, tls::Client::Zookeeper))]
    Handshake(std::io::Error),
    #[error(
        "its certificate needs a relay on loopback, which cannot be opened ({0}); reissue it with a subjectAltName"
    )]
    NoRelay(std::io::Error),
    #[error(transparent)]
    Other(client::Error),
}

/// Why the `zookeeper.tls` settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("`ca_file`: {0}")]
    Authority(client::Error),
    #[error("`cert_file` and `key_file`: {0}")]
    Identity(client::Error),
    #[error("`cert_file` and `key_file`: {0}")]
    Pairing(tls::Unusable),
    #[error(
        "`cert_file`: the client needs a well-formed certificate of X.509 version 3; reissue it with an extension, such \
         as extendedKeyUsage=clientAuth"
    )]
    CertificateForm,
    #[error("no certificate can be valid for the server name {0:?}")]
    ServerName(String),
}

/// A connection with a session. Dropping it cuts the connection and leaves the session, with its nodes, on the server.
pub struct Established {
    session: Arc<ZkSession>,
    pub server: Endpoint,
    granted_timeout: Duration,
    states: client::StateWatcher,
    running: Running,
}

/// The crate's task for one connection. Dropping this cuts the connection.
struct Running {
    called_off: CancellationToken,
    // The crate panics when its task vanishes under a waiting request, so requests are called off first.
    _call_off_requests: DropGuard,
    task: AbortOnDropHandle<()>,
    _relay: Option<Relay>,
}

#[async_trait]
impl Line for Established {
    fn session(&self) -> Arc<dyn Session> {
        self.session.clone()
    }

    fn server(&self) -> &Endpoint {
        &self.server
    }

    fn granted_timeout(&self) -> Duration {
        self.granted_timeout
    }

    async fn lost(&mut self) {
        self.running.called_off.run_until_cancelled(self.states.changed()).await;
    }

    async fn close(mut self) {
        self.session.release();
        _ = (&mut self.running.task).await;
    }
}

/// Keeps hold of the task that the crate spawns, which is the only way to stop it from reconnecting.
#[derive(Default)]
struct TaskCatcher(Cell<Option<AbortOnDropHandle<()>>>);

impl spawns_core::Spawn for TaskCatcher {
    fn spawn(&self, task: spawns_core::Task) {
        self.0.set(Some(AbortOnDropHandle::new(tokio::spawn(Box::into_pin(task.future)))));
    }
}

/// Resumes the session in `ticket`, or starts one and leaves its ticket there.
pub async fn connect(
    settings: &Zookeeper,
    route: &mut Route,
    ticket: &mut Option<Ticket>,
) -> Result<Established, Failure> {
    let is_new = ticket.is_none();
    let mut opened = open(settings, route, ticket).await?;
    if is_new {
        METRICS.sessions.inc();
    }
    let abilities = if Abilities::is_before_3_6(&opened.client).await.map_err(classify)? {
        // Such a server closes the connection over the question.
        opened.cut();
        opened = open(settings, route, ticket).await?;
        Abilities::before_3_6(&opened.client).await
    } else {
        Abilities::since_3_6(&opened.client).await
    };
    Ok(opened.establish(abilities.map_err(classify)?, settings, &route.address))
}

/// Starts a session without asking what the server can do, since that question goes through the quorum as a write does.
pub async fn connect_to_inspect(settings: &Zookeeper, route: &mut Route) -> Result<Established, Failure> {
    let opened = open(settings, route, &mut None).await?;
    Ok(opened.establish(Abilities::OF_EVERY_SERVER, settings, &route.address))
}

/// Starts a session on a server that has no quorum. It gives `None` if the server has one.
pub async fn connect_read_only(settings: &Zookeeper, route: &mut Route) -> Result<Option<Established>, Failure> {
    let connector = connector(settings, None).map_err(|error| Failure::Refused(ConnectRefusal::Tls(error)))?;
    let connector = connector.with_readonly(true);
    let mut opened = open_with(connector.clone(), settings, route).await?;
    let mut reads_in_bulk = true;
    if opened.is_read_only() && Abilities::is_before_3_6(&opened.client).await.map_err(classify)? {
        opened.cut();
        opened = open_with(connector, settings, route).await?;
        reads_in_bulk = false;
    }
    if !opened.is_read_only() {
        opened.close().await;
        return Ok(None);
    }
    // Nothing is written or watched there, and no node is in the middle of a replacement.
    let abilities = Abilities { persistent_watches: reads_in_bulk, atomic_replacement: true, containers: false };
    Ok(Some(opened.establish(abilities, settings, &route.address)))
}

/// A connection on which nothing has been asked yet. Dropping it leaves the session on the server.
pub struct Opened {
    // The task must go before the client, or it would close the session.
    running: Running,
    states: client::StateWatcher,
    pub client: client::Client,
}

impl Opened {
    fn establish(self, abilities: Abilities, settings: &Zookeeper, server: &Endpoint) -> Established {
        let Self { running, states, client } = self;
        Established {
            granted_timeout: client.session_timeout(),
            session: Arc::new(ZkSession::new(client, abilities, settings, running.called_off.clone())),
            server: server.clone(),
            states,
            running,
        }
    }

    fn is_read_only(&self) -> bool {
        self.client.session().is_readonly()
    }

    /// Ends the session.
    pub async fn close(self) {
        let Self { mut running, client, .. } = self;
        drop(client);
        _ = (&mut running.task).await;
    }

    /// Keeps the crate from reconnecting, which would take the session from the next connection.
    fn cut(&self) {
        self.running.task.abort();
    }
}

/// Resumes or starts a session as [`connect`] does, and asks the server nothing.
pub async fn open(settings: &Zookeeper, route: &mut Route, ticket: &mut Option<Ticket>) -> Result<Opened, Failure> {
    let connector =
        connector(settings, ticket.clone()).map_err(|error| Failure::Refused(ConnectRefusal::Tls(error)))?;
    let opened = open_with(connector, settings, route).await?;
    *ticket = Some(opened.client.session().clone());
    Ok(opened)
}

/// Leaves TLS to the crate, until that turns out to refuse the server's certificate.
async fn open_with(connector: client::Connector, settings: &Zookeeper, route: &mut Route) -> Result<Opened, Failure> {
    let Some(tls) = &settings.tls else { return open_directly(connector, "tcp", &route.address).await };
    let patience = longest_silence(settings);
    if !route.is_relayed {
        let began = Instant::now();
        let outcome = open_directly(connector.clone(), "tcp+tls", &route.address).await;
        let was_turned_away = matches!(outcome, Err(Failure::Unreachable)) && began.elapsed() < patience;
        if was_turned_away && route.may_need_relay() {
            diagnose::judge_certificate(tls, route, patience).await;
        }
        if !route.is_relayed {
            return outcome;
        }
    }
    let stream = timeout(patience, diagnose::open(&route.address)).await;
    let Ok(Ok(stream)) = stream else { return Err(Failure::Unreachable) };
    let secured = timeout(patience, relay::handshake(stream, tls, &route.address.host)).await;
    let Ok(secured) = secured else { return Err(Failure::Unreachable) };
    let secured = secured.map_err(|error| Failure::Refused(ConnectRefusal::Handshake(error)))?;
    let relay = Relay::start(secured).await.map_err(|error| Failure::Refused(ConnectRefusal::NoRelay(error)))?;
    start_client(connector, format!("tcp://{}", relay.address), Some(relay)).await
}

async fn open_directly(connector: client::Connector, scheme: &str, server: &Endpoint) -> Result<Opened, Failure> {
    if server.host.parse::<IpAddr>().is_err() {
        threads::start_lookup_threads().map_err(|error| Failure::Refused(ConnectRefusal::NoThread(error)))?;
    }
    start_client(connector, format!("{scheme}://{server}"), None).await
}

async fn start_client(connector: client::Connector, address: String, relay: Option<Relay>) -> Result<Opened, Failure> {
    let mut connecting = pin!(connector.connect(&address));
    let (connected, task) = std::future::poll_fn(|context| {
        let catcher = TaskCatcher::default();
        let _scope = spawns_core::enter(&catcher);
        let polled = connecting.as_mut().poll(context);
        let task = catcher.0.take();
        polled.map(|connected| (connected, task))
    })
    .await;
    let client = connected.map_err(classify)?;
    let called_off = CancellationToken::new();
    let running = Running {
        _call_off_requests: called_off.clone().drop_guard(),
        called_off,
        task: task.ok_or(Failure::Refused(ConnectRefusal::NoTask))?,
        _relay: relay,
    };
    Ok(Opened { running, states: client.state_watcher(), client })
}

fn connector(settings: &Zookeeper, ticket: Option<Ticket>) -> Result<client::Connector, TlsError> {
    let mut connector = client::Client::connector()
        .with_fail_eagerly()
        // This makes the crate create a node with the request that every version knows.
        .with_server_version(3, 4, 0)
        .with_session_timeout(settings.session_timeout)
        .with_connection_timeout(longest_silence(settings));
    if let Some(ticket) = ticket {
        connector = connector.with_session(ticket);
    }
    if let Some(tls) = &settings.tls {
        connector = connector.with_tls(tls_options(tls)?);
    }
    let Some(auth) = &settings.auth else { return Ok(connector) };
    let user = auth.username.clone();
    let password = auth.password.0.clone();
    Ok(match auth.scheme {
        AuthScheme::Digest => connector.with_auth("digest", format!("{user}:{password}").as_bytes()),
        AuthScheme::Sasl => connector.with_sasl(client::SaslOptions::digest_md5(user, password)),
    })
}

/// A silent server is given up early enough to try the others within the session's time.
fn longest_silence(settings: &Zookeeper) -> Duration {
    (settings.session_timeout * 2 / 5).min(LONGEST_SILENCE)
}

fn tls_options(tls: &Tls) -> Result<client::TlsOptions, TlsError> {
    let options = client::TlsOptions::new().with_pem_ca(&tls.ca.0).map_err(TlsError::Authority)?;
    let Some((certificate, key)) = &tls.identity else { return Ok(options) };
    options.with_pem_identity(&certificate.0, &key.0).map_err(TlsError::Identity)
}

/// Finds, without connecting, what would keep these settings from ever giving a connection.
pub fn check_tls(tls: &Tls, servers: &[Endpoint]) -> Result<(), TlsError> {
    for server in servers {
        // The crate would panic on such a name.
        if ServerName::try_from(&*server.host).is_err() {
            return Err(TlsError::ServerName(server.host.clone()));
        }
    }
    tls_options(tls)?;
    match &tls.identity {
        Some((chain, key)) => check_identity(&Identity { chain: chain.clone(), key: key.clone() }),
        None => Ok(()),
    }
}

/// The crate finds these mistakes only when it connects, and does not say what they are.
fn check_identity(identity: &Identity) -> Result<(), TlsError> {
    let pair = tls::certified_key(identity).map_err(TlsError::Pairing)?;
    pair.keys_match().map_err(|_| TlsError::CertificateForm)
}

fn classify(error: client::Error) -> Failure {
    match error {
        client::Error::SessionExpired => Failure::Expired,
        client::Error::NoHosts | client::Error::Timeout | client::Error::ConnectionLoss => Failure::Unreachable,
        client::Error::AuthFailed => Failure::Refused(ConnectRefusal::Authentication),
        client::Error::Unimplemented => Failure::Refused(ConnectRefusal::TooOld),
        other => Failure::Refused(ConnectRefusal::Other(other)),
    }
}
