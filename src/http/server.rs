//! Connections, and the limits on them.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use super::{App, Door, router};
use crate::metrics::METRICS;
use crate::net::accept::{self, Seat};
use crate::net::owed;

const MAX_CONNECTIONS: usize = 10_000;
const MAX_SIDE_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// It also ends idle connections. Not a round number, which a client's polling period would race with.
const HEAD_TIMEOUT: Duration = Duration::from_secs(12);

const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\ncontent-length: 60\r\n\
    retry-after: 1\r\nconnection: close\r\n\r\n{\"error\":\"too many connections; the limit is in /v1/status\"}";

#[derive(Clone, Copy, serde::Serialize)]
pub struct Limits {
    pub connections: usize,
    /// Long polls and event streams. The other connections stay free for plain lookups.
    pub waiting: usize,
}

impl Limits {
    /// Raises the limit on descriptors, and leaves half of them to checks, ZooKeeper and the other listeners.
    pub fn claim() -> Self {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
        let wanted = hard.min(4 * MAX_CONNECTIONS as u64).max(soft);
        let descriptors = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
        let connections = MAX_CONNECTIONS.min(descriptors as usize / 2);
        Self { connections, waiting: connections * 4 / 5 }
    }
}

pub async fn serve_tcp(listener: TcpListener, door: Door, app: Arc<App>) {
    let limit = if door == Door::Main { app.limits.connections } else { MAX_SIDE_CONNECTIONS };
    app.closing
        .run_until_cancelled(accept::each(limit, || listener.accept(), |stream, seat| serve(stream, seat, door, &app)))
        .await;
}

pub async fn serve_control(listener: UnixListener, app: Arc<App>) {
    accept::each(MAX_SIDE_CONNECTIONS, || listener.accept(), |stream, seat| serve(stream, seat, Door::Control, &app))
        .await;
}

fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, seat: Seat, door: Door, app: &Arc<App>) {
    let Some(seat) = seat else {
        METRICS.reject("limit");
        return accept::turn_away(stream, TOO_MANY);
    };
    let (app, owed) = (app.clone(), Mutex::new(Some(owed::first_reply())));
    tokio::spawn(async move {
        let (app, owed) = (&app, &owed);
        let service = hyper::service::service_fn(|request| async move {
            let mut response = router::route(request, door, app).await.unwrap_or_else(|error| error.into());
            crate::locked(owed).take();
            if app.closing.is_cancelled() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        if builder.serve_connection(TokioIo::new(stream), service).await.is_err_and(|error| error.is_parse()) {
            METRICS.reject("malformed");
        }
        drop(seat);
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_canned_refusal_gives_its_true_length() {
        let (head, body) = str::from_utf8(super::TOO_MANY).unwrap().split_once("\r\n\r\n").unwrap();
        assert!(head.contains(&format!("content-length: {}\r\n", body.len())), "{}", body.len());
    }
}
