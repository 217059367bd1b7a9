//! Connections, and the limits on them.

pub mod guard;
mod overflow;
pub mod params;
pub mod reply;
pub mod request;

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, UnixListener};

use super::native::lookup;
use super::{App, Door, Request, routes};
use crate::net::accept::{Seat, Stream};
use crate::net::half_close::{End, HalfClose};
use crate::net::{accept, owed};
use crate::resources;
use crate::resources::Use;
use crate::telemetry::metrics::METRICS;

const MAX_CONNECTIONS: usize = 10_000;
const MAX_SIDE_CONNECTIONS: usize = 256;
pub(super) const MAX_HEAD_BYTES: usize = 16 << 10;
/// It also ends idle connections. Not a round number, which a client's polling period would race with.
const HEAD_TIMEOUT: Duration = Duration::from_secs(12);
/// A client that takes none of a reply for this long loses its connection.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\ncontent-length: 46\r\n\
    connection: close\r\n\r\n{\"error\":\"the headers must arrive within 12s\"}";
pub(super) const TOO_MANY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\ncontent-length: 60\r\n\
    retry-after: 1\r\nconnection: close\r\n\r\n{\"error\":\"too many connections; the limit is in /v1/status\"}";

#[derive(Clone, Copy, serde::Serialize, schemars::JsonSchema)]
pub struct Limits {
    pub connections: usize,
    /// Long polls and event streams. The other connections stay free for plain lookups.
    pub waiting: usize,
}

impl Limits {
    /// Raises the limit on descriptors, and leaves half of them to checks, ZooKeeper and the other listeners.
    pub fn claim() -> Self {
        resources::raise_descriptor_limit(4 * MAX_CONNECTIONS as u64);
        let connections = MAX_CONNECTIONS.min(resources::descriptor_limit() / 2);
        Self { connections, waiting: connections * 4 / 5 }
    }

    fn connections_at(self, door: Door) -> usize {
        if door == Door::Main { self.connections } else { MAX_SIDE_CONNECTIONS.min(self.connections / 4) }
    }
}

pub async fn serve_tcp(listener: TcpListener, door: Door, app: Arc<App>) {
    // Accepted sockets inherit it.
    _ = socket2::SockRef::from(&listener).set_tcp_user_timeout(Some(STALL_TIMEOUT));
    let limit = app.limits.connections_at(door);
    app.closing
        .run_until_cancelled(accept::each(
            limit,
            Use::Client,
            || listener.accept(),
            |stream, seat| serve(stream, seat, door, &app),
        ))
        .await;
}

pub async fn serve_control(listener: UnixListener, app: Arc<App>) {
    let limit = app.limits.connections_at(Door::Control);
    accept::each(
        limit,
        Use::Supervision,
        || listener.accept(),
        |stream, seat| serve(stream, seat, Door::Control, &app),
    )
    .await;
}

fn serve(stream: impl Stream, seat: Seat, door: Door, app: &Arc<App>) {
    let Some(seat) = seat else {
        return overflow::serve(stream, door, app.clone());
    };
    let (app, owed) = (app.clone(), Mutex::new(Some(owed::first_reply())));
    tokio::spawn(async move {
        let (app, owed, refused) = (&app, &owed, &AtomicBool::new(false));
        let end = &End::default();
        let service = hyper::service::service_fn(|request: Request| {
            // Outside the future, since hyper reads on before it polls that.
            if !lookup::may_be_long_poll(request.uri()) {
                end.hide();
            }
            async move {
                let mut response = routes::route(request, door, app).await.unwrap_or_else(|error| error.into());
                end.reveal().await;
                crate::locked(owed).take();
                refused.store(response.status().is_client_error(), Relaxed);
                if app.closing.is_cancelled() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        let mut connection = builder.serve_connection(TokioIo::new(HalfClose { stream, end }), service);
        let (ending, http1::Parts { io, read_buf, .. }) = ((&mut connection).await, connection.into_parts());
        match ending {
            // An idle connection is closed in silence, or its client could take the 408 for its next reply.
            Err(error) if error.is_timeout() && !read_buf.is_empty() => {
                METRICS.reject("limit");
                accept::turn_away(io.into_inner().stream, TOO_SLOW);
            }
            // In these two the refusal is sent, but the client may still be writing.
            Err(error) if error.is_parse() => {
                METRICS.reject(if error.is_parse_too_large() { "limit" } else { "malformed" });
                accept::turn_away(io.into_inner().stream, b"");
            }
            _ if refused.load(Relaxed) => accept::turn_away(io.into_inner().stream, b""),
            _ => {}
        }
        drop(seat);
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_canned_refusals_give_their_true_lengths() {
        for refusal in [super::TOO_MANY, super::TOO_SLOW] {
            let (head, body) = str::from_utf8(refusal).unwrap().split_once("\r\n\r\n").unwrap();
            assert!(head.contains(&format!("content-length: {}\r\n", body.len())), "{}", body.len());
        }
    }
}
