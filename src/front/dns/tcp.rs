//! DNS over TCP.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::wire::Transport;
use super::{Client, Server};
use crate::net::{accept, first_replies};
use crate::resources::Use;
use crate::telemetry::metrics::METRICS;

const MAX_CONNECTIONS: usize = 256;
const MAX_QUERY_BYTES: usize = 4096;
/// A query must arrive, and its reply leave, within this time.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(12);

/// Accepts connections until the future is dropped.
pub async fn serve(listener: TcpListener, server: Arc<Server>) {
    let start = |stream, permit| match permit {
        Some(permit) => _ = tokio::spawn(serve_connection(stream, permit, server.clone())),
        None => METRICS.reject("limit"),
    };
    accept::each(MAX_CONNECTIONS, Use::Client, || listener.accept(), start).await;
}

/// Answers one query after another, until the client closes, errs or is too slow. From this call on, the process waits
/// for the first reply before it exits.
fn serve_connection(stream: TcpStream, permit: OwnedSemaphorePermit, server: Arc<Server>) -> impl Future<Output = ()> {
    let mut first_reply = Some(first_replies::pending());
    let ip = stream.peer_addr().ok().map(|peer| peer.ip());
    let asked_at = stream.local_addr().unwrap_or(server.config.borrow().dns.listen).ip();
    let client = Client { ip, asked_at, transport: Transport::Tcp };
    let mut stream = BufReader::with_capacity(1024, stream);
    async move {
        while let Ok(Ok(())) = timeout(EXCHANGE_TIMEOUT, exchange(&mut stream, client, &server)).await {
            drop(first_reply.take());
        }
        drop(permit);
    }
}

async fn exchange(stream: &mut BufReader<TcpStream>, client: Client, server: &Server) -> io::Result<()> {
    let length = usize::from(stream.read_u16().await?);
    if length > MAX_QUERY_BYTES {
        METRICS.reject("limit");
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut query = vec![0; length];
    stream.read_exact(&mut query).await?;
    let reply = server.answer(&query, client).await.ok_or(io::ErrorKind::InvalidData)?;
    let reply_length = (reply.len() as u16).to_be_bytes();
    let mut framed = Buf::chain(&reply_length[..], &reply[..]);
    stream.write_all_buf(&mut framed).await
}
