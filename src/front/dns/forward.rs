//! Passing a query for another zone on to the resolvers in `dns.forward`. Nothing is cached.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use domain::base::Message;
use domain::base::iana::Rcode;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::wire::Transport;
use crate::resources::Use;
use crate::telemetry::metrics::METRICS;

/// This is under a client's usual timeout, so that it hears SERVFAIL rather than nothing.
const DEADLINE: Duration = Duration::from_secs(3);
/// A resolver that is silent for this long is joined by the next.
const HEAD_START: Duration = Duration::from_millis(500);

/// The limit on forwarded queries also ends a loop through a resolver that forwards back to us.
static UNDER_WAY: Semaphore = Semaphore::const_new(256);
/// The position of the resolver that last answered, which is asked first.
static LAST_ANSWERED: AtomicUsize = AtomicUsize::new(0);

/// Asks over the transport that the client chose, and gives the reply for it, or `None` if no resolver gave one.
pub async fn forward(query: &[u8], transport: Transport, resolvers: &[SocketAddr]) -> Option<Vec<u8>> {
    let Ok(_permit) = UNDER_WAY.try_acquire() else {
        METRICS.reject("limit");
        return None;
    };
    let reply = timeout(DEADLINE, ask_in_turn(query, transport, resolvers)).await.ok().flatten();
    let result = if reply.is_some() { "answered" } else { "failed" };
    METRICS.dns_forwards.with_label_values(&[result]).inc();
    reply
}

async fn ask_in_turn(query: &[u8], transport: Transport, resolvers: &[SocketAddr]) -> Option<Vec<u8>> {
    let first = LAST_ANSWERED.load(Relaxed);
    let mut untried = resolvers.iter().enumerate().cycle().skip(first).take(resolvers.len());
    let mut asked = FuturesUnordered::new();
    let mut refusal = None;
    loop {
        if let Some((position, resolver)) = untried.next() {
            asked.push(async move { (position, ask(query, transport, *resolver).await) });
        }
        tokio::select! {
            finished = asked.next() => match finished {
                Some((position, Ok(reply))) if is_conclusive(&reply) => {
                    LAST_ANSWERED.store(position, Relaxed);
                    return Some(reply);
                }
                Some((_, Ok(reply))) => refusal = Some(reply),
                Some((position, Err(error))) => tracing::debug!(resolver = %resolvers[position], %error, "cannot forward"),
                None => return refusal,
            },
            () = sleep(HEAD_START) => {}
        }
    }
}

/// A forger has to guess both the id and the port, which the kernel draws afresh for each socket.
async fn ask(query: &[u8], transport: Transport, resolver: SocketAddr) -> io::Result<Vec<u8>> {
    Use::Client.check_room()?;
    let mut with_random_id = query.to_vec();
    getrandom::fill(&mut with_random_id[..2]).map_err(|error| io::Error::other(error.to_string()))?;
    let mut reply = match transport {
        Transport::Udp => over_udp(&with_random_id, resolver).await?,
        Transport::Tcp => over_tcp(&with_random_id, resolver).await?,
    };
    reply[..2].copy_from_slice(&query[..2]);
    Ok(reply)
}

async fn over_udp(query: &[u8], resolver: SocketAddr) -> io::Result<Vec<u8>> {
    let any: IpAddr = if resolver.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(resolver).await?;
    socket.send(query).await?;
    let mut reply = Vec::with_capacity(u16::MAX.into());
    while !answers(&reply, query) {
        reply.clear();
        socket.recv_buf(&mut reply).await?;
    }
    Ok(reply)
}

async fn over_tcp(query: &[u8], resolver: SocketAddr) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(resolver).await?;
    let query_length = (query.len() as u16).to_be_bytes();
    stream.write_all(&[&query_length, query].concat()).await?;
    let reply_length = stream.read_u16().await?;
    let mut reply = vec![0; reply_length.into()];
    stream.read_exact(&mut reply).await?;
    if !answers(&reply, query) {
        return Err(io::Error::other("the reply is to another question"));
    }
    Ok(reply)
}

pub(super) fn answers(reply: &[u8], query: &[u8]) -> bool {
    let Ok(reply) = Message::from_slice(reply) else { return false };
    let Ok(query) = Message::from_slice(query) else { return false };
    reply.is_answer(query)
}

/// Whether the reply is about the name, rather than about that resolver.
pub(super) fn is_conclusive(reply: &[u8]) -> bool {
    Message::from_slice(reply).is_ok_and(|reply| !matches!(reply.header().rcode(), Rcode::SERVFAIL | Rcode::REFUSED))
}
