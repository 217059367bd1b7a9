//! DNS over TCP.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::wire::Transport;
use super::{Client, Server};
use crate::net::{accept, owed};
use crate::resources::Use;
use crate::telemetry::metrics::METRICS;

const MAX_CONNECTIONS: usize = 256;
const MAX_QUERY_BYTES: usize = 4096;
/// For a query to arrive and its reply to leave.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(12);

pub async fn serve(listener: TcpListener, server: Arc<Server>) {
    accept::each(
        MAX_CONNECTIONS,
        Use::Client,
        || listener.accept(),
        |stream, seat| {
            let Some(seat) = seat else { return METRICS.reject("limit") };
            let client = Client { ip: stream.peer_addr().ok().map(|peer| peer.ip()), transport: Transport::Tcp };
            let mut owed = Some(owed::first_reply());
            let (server, mut stream) = (server.clone(), BufReader::with_capacity(1024, stream));
            tokio::spawn(async move {
                while let Ok(Ok(())) = timeout(EXCHANGE_TIMEOUT, exchange(&mut stream, client, &server)).await {
                    owed.take();
                }
                drop(seat);
            });
        },
    )
    .await;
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
    stream.write_all_buf(&mut Buf::chain(&(reply.len() as u16).to_be_bytes()[..], &reply[..])).await
}
