//! Opening TCP connections, and telling a refusal from our own lack of means.

use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use nix::libc::EINPROGRESS;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::ProbeError;

/// An address that stays silent for this long is joined by the next, as in curl.
const HEAD_START: Duration = Duration::from_millis(200);
/// A proxy on this host learns of a refusal much sooner. The probe must still count as a quick one.
const HANG_UP_WITHIN: Duration = Duration::from_millis(100);

/// Passes if any of the addresses accepts a connection.
pub async fn probe(addresses: &[SocketAddr]) -> Result<String, ProbeError> {
    open(addresses).await?;
    Ok("connected".into())
}

/// As [`probe`], for a port that a proxy holds. Such a proxy accepts first, and hangs up once its backend has refused.
///
/// A healthy service may hang up too, so the backends are then tried without the proxy, and only their refusal counts.
pub async fn probe_forwarded(
    addresses: &[SocketAddr],
    backends: &[SocketAddr],
    deadline: Instant,
) -> Result<String, ProbeError> {
    let stream = open(addresses).await?;
    let wait = HANG_UP_WITHIN.min(deadline.saturating_duration_since(Instant::now()) / 3);
    let has_hung_up = matches!(timeout(wait, stream.peek(&mut [0])).await, Ok(Ok(0) | Err(_)));
    drop(stream);
    let refuses =
        async |backend| connect(backend).await.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
    if has_hung_up
        && let Ok(refusals) = timeout(wait, join_all(backends.iter().copied().map(refuses))).await
        && !refusals.contains(&false)
    {
        return Err(ProbeError::Failed(
            "the connection is accepted and closed at once, and the container refuses it".into(),
        ));
    }
    Ok("connected".into())
}

/// Connects to the first address that accepts. The service is at fault only if each of them could be tried.
pub async fn open(addresses: &[SocketAddr]) -> Result<TcpStream, ProbeError> {
    let mut failure = ProbeError::Failed("there is no address to connect to".into());
    let mut untried = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.extend(untried.next().map(|address| connect(*address)));
        let outcome = tokio::select! {
            outcome = attempts.next() => outcome,
            () = sleep(HEAD_START), if untried.len() > 0 => continue,
        };
        match outcome {
            Some(Ok(stream)) => return Ok(stream),
            // An address that could not be tried outweighs the others' refusals.
            Some(Err(error)) if matches!(failure, ProbeError::Failed(_)) => failure = error.into(),
            Some(Err(_)) => {}
            None => return Err(failure),
        }
    }
}

/// Opens a connection. `AddrNotAvailable` always means that we have no local port left.
pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = match handshake(address).await {
        Err(error) if error.kind() == ErrorKind::AddrNotAvailable && has_no_source(address) => {
            return Err(io::Error::new(ErrorKind::NetworkUnreachable, "this host has no IPv6 address to connect from"));
        }
        outcome => outcome?,
    };
    // With nothing listening on a port in the ephemeral range, a socket can connect to itself.
    if stream.local_addr().ok() == stream.peer_addr().ok() {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

/// A quick server may accept, answer and reset before we look. Tokio would call that a failure, and lose the answer.
async fn handshake(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    if let Err(error) = socket.connect(&address.into())
        && error.raw_os_error() != Some(EINPROGRESS)
    {
        return Err(error);
    }
    let stream = TcpStream::from_std(socket.into())?;
    stream.writable().await?;
    match stream.take_error()? {
        Some(error) if !matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => Err(error),
        _ => Ok(stream),
    }
}

/// The kernel gives the same error when IPv6 is off as when the ports have run out. A UDP socket needs no TCP port.
fn has_no_source(address: SocketAddr) -> bool {
    if address.is_ipv4() {
        return false;
    }
    let routed = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).and_then(|socket| socket.connect(address));
    routed.is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
}
