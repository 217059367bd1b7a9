//! The connection that one run of an `http` or `grpc` check makes, over TCP or a Unix socket, with or without TLS.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::either::Either;

use super::{ProbeError, tcp};
use crate::blocking::DISK;
use crate::model::Endpoint;
use crate::model::check::Channel;
use crate::net::tls::{self, Client, Credentials};
use crate::resources;
use crate::turns::Turns;

/// These are names for ALPN.
pub const HTTP_1: &[u8] = b"http/1.1";
pub const HTTP_2: &[u8] = b"h2";

const STALLED_HANDSHAKE: &str = "timed out in the TLS handshake; the server is stuck, or this port has no TLS and needs `tls: false` or an http:// URL";

/// Finding a socket's path can stall with its file system, so each path has one attempt under way.
static PATH_LOOKUPS: Turns = Turns::new(16, 1);

type Plain = Either<TcpStream, UnixStream>;
pub type Stream = Either<Plain, Box<TlsStream<Plain>>>;

/// What a run needs to connect, prepared before the check's timeout starts.
pub struct Route<'a> {
    pub channel: &'a Channel,
    pub target: &'a Endpoint,
    /// The target's addresses. There are none if the channel has a Unix socket.
    pub addresses: &'a [SocketAddr],
    /// This is set if the channel has TLS.
    pub credentials: Option<Arc<Credentials>>,
}

/// An open connection. Dropping it closes it, but [`Self::close`] also explains what TLS has to do with a failure.
pub struct Connection {
    pub stream: Stream,
}

impl Connection {
    /// `protocols` are offered to a server that speaks TLS.
    pub async fn open(route: &Route<'_>, protocols: &[&[u8]], deadline: Instant) -> Result<Self, ProbeError> {
        let plain = match &route.channel.unix_socket {
            Some(path) => Either::Right(open_unix(path).await?),
            None => Either::Left(tcp::open(route.addresses).await?),
        };
        let Some(credentials) = &route.credentials else { return Ok(Self { stream: Either::Left(plain) }) };
        let handshake = timeout_at(deadline, credentials.connect(plain, server_names(route), protocols));
        match handshake.await.map_err(|_| ProbeError::failed(STALLED_HANDSHAKE))? {
            Ok(secured) => Ok(Self { stream: Either::Right(Box::new(secured)) }),
            Err(error) if resources::is_shortage(&error) => Err(ProbeError::shortage(error)),
            Err(error) => Err(ProbeError::Failed(tls::explain_io(&error, Client::Check))),
        }
    }

    /// Whether the server has chosen HTTP/2 in the handshake.
    pub fn speaks_http2(&self) -> bool {
        matches!(&self.stream, Either::Right(secured) if secured.get_ref().1.alpn_protocol() == Some(HTTP_2))
    }

    /// Passes on what the probe found, unless TLS was the cause of its failure. It never waits.
    pub fn close(self, finding: Result<String, ProbeError>) -> Result<String, ProbeError> {
        let Either::Right(mut secured) = self.stream else { return finding };
        if finding.is_err() {
            // In TLS 1.3 the server refuses a client after the handshake, so its alert may still be unread.
            _ = secured.read_u8().now_or_never();
            if let Err(error) = secured.get_mut().1.process_new_packets() {
                return Err(ProbeError::Failed(tls::explain(&error, Client::Check)));
            }
        }
        _ = secured.shutdown().now_or_never();
        finding
    }
}

/// The names that the certificate may have. The first is asked for.
fn server_names(route: &Route) -> Vec<ServerName<'static>> {
    let mut hosts = Vec::new();
    if let Some(name) = route.channel.server_name() {
        hosts.push(name.to_owned());
    } else {
        let host_header = route.channel.header("host").and_then(|host| Endpoint::parse(host.trim(), Some(443)).ok());
        hosts.extend(host_header.map(|endpoint| endpoint.host));
        // curl verifies this one, whatever the header says.
        hosts.push(route.target.host.clone());
    }
    hosts.into_iter().filter_map(|host| host.try_into().ok()).collect()
}

async fn open_unix(path: &Path) -> Result<UnixStream, ProbeError> {
    let turn = PATH_LOOKUPS.take(&path.to_string_lossy()).await;
    let owned_path = path.to_owned();
    let connecting = DISK.run(move || {
        let _turn = turn;
        connect_unix(&owned_path)
    });
    let cause = match connecting.await {
        Ok(socket) => return Ok(UnixStream::from_std(socket.into())?),
        Err(error) if error.kind() == ErrorKind::WouldBlock => "its queue of connections is full".into(),
        Err(error) if resources::is_shortage(&error) => return Err(ProbeError::shortage(error)),
        Err(error) => error.to_string(),
    };
    Err(ProbeError::Failed(format!("cannot connect to {}: {cause}", path.display())))
}

/// It waits for the file system, but never for the server.
fn connect_unix(path: &Path) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(socket)
}
