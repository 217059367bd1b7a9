//! An HTTP server with limits on its connections. It knows no route: a [`Handler`] answers each request.

mod activity;
mod connections;
mod fairness;
pub mod guard;
mod http2;
mod limits;
mod overflow;
pub mod pieces;
pub mod reply;
pub mod request;
pub mod routing;
pub mod sse;

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::Either;
use hyper::Uri;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use self::activity::{Activity, Observed};
use self::connections::{Connections, Place};
pub use self::limits::{Limits, ListenerKind};
use self::reply::{Reply, Response};
use crate::locked;
use crate::net::accept::Stream;
use crate::net::ends::{Ends, PeerUser};
use crate::net::half_close::{End, HalfClose};
use crate::net::{accept, first_replies};
use crate::resources::Use;
use crate::telemetry::metrics::METRICS;

const MAX_HEAD_BYTES: usize = 16 << 10;
/// The kernel probes a connection that is idle for this long, and so ends those whose client's host has gone.
const PROBE_PEER_AFTER: Duration = Duration::from_secs(300);
/// A client that takes none of a reply for this long loses its connection.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\ncontent-length: 46\r\n\
    connection: close\r\n\r\n{\"error\":\"the headers must arrive within 12s\"}";
const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\ncontent-length: 60\r\n\
    retry-after: 1\r\nconnection: close\r\n\r\n{\"error\":\"too many connections; the limit is in /v1/status\"}";

pub type Request = hyper::Request<hyper::body::Incoming>;

pub type GrpcResponse = hyper::Response<tonic::body::Body>;

/// Answers the requests of every connection.
pub trait Handler: Send + Sync + 'static {
    /// Every open connection holds room for this future, so it should be small.
    fn handle(&self, request: Request, listener: ListenerKind) -> impl Future<Output = Reply> + Send;

    /// Answers a gRPC request. The server refuses any other that comes over HTTP/2.
    fn handle_http2(&self, request: Request, listener: ListenerKind) -> GrpcResponse;

    /// A long poll is dropped when its client stops sending. Any other request is still answered then.
    fn may_be_long_poll(&self, uri: &Uri) -> bool;
}

/// Serves any number of listeners with one handler. Each connection is a task on the runtime that accepted it.
pub struct Server<H> {
    handler: H,
    limits: Limits,
    closing: CancellationToken,
}

/// What a connection's requests tell the task that serves it.
struct ConnectionState {
    end: End,
    /// Only the control socket knows this.
    user: Option<PeerUser>,
    activity: Arc<Activity>,
    /// While this is held, a stop waits a little for the connection's first reply.
    first_reply: Mutex<Option<TaskTrackerToken>>,
    last_was_refused: AtomicBool,
}

/// Why a connection is no longer served.
enum Ending {
    Closed(hyper::Result<()>),
    LateHead,
}

impl<H: Handler> Server<H> {
    /// Once `closing` is cancelled, the TCP listeners accept no more, and each reply ends its connection.
    pub fn new(handler: H, limits: Limits, closing: CancellationToken) -> Arc<Self> {
        Arc::new(Self { handler, limits, closing })
    }

    pub async fn serve_tcp(self: Arc<Self>, listener: TcpListener, kind: ListenerKind) {
        // Accepted sockets inherit these.
        let socket = SockRef::from(&listener);
        _ = socket.set_tcp_user_timeout(Some(STALL_TIMEOUT));
        _ = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_PEER_AFTER));
        let limit = self.limits.connections_on(kind);
        let connections = Arc::<Connections>::default();
        let serve = |stream, permit| self.spawn_connection(stream, None, connections.admit(permit), kind);
        let accepting = accept::each(limit, Use::Client, || listener.accept(), serve);
        self.closing.run_until_cancelled(accepting).await;
    }

    /// The control socket accepts until the process exits.
    pub async fn serve_control(self: Arc<Self>, listener: UnixListener) {
        let limit = self.limits.connections_on(ListenerKind::Control);
        let connections = Arc::<Connections>::default();
        let serve = |stream: UnixStream, permit| {
            let user = stream.peer_cred().ok().map(|peer| PeerUser(peer.uid()));
            self.spawn_connection(stream, user, connections.admit(permit), ListenerKind::Control);
        };
        accept::each(limit, Use::Supervision, || listener.accept(), serve).await;
    }

    /// A connection past the listener's limit has no place.
    fn spawn_connection(
        self: &Arc<Self>,
        stream: impl Stream,
        user: Option<PeerUser>,
        place: Option<Place>,
        kind: ListenerKind,
    ) {
        let server = self.clone();
        let Some(mut place) = place else {
            overflow::serve(stream, kind, server);
            return;
        };
        let state = ConnectionState {
            end: End::default(),
            user,
            activity: place.activity.clone(),
            first_reply: Mutex::new(Some(first_replies::pending())),
            last_was_refused: AtomicBool::new(false),
        };
        tokio::spawn(async move { server.serve_connection(stream, kind, &state, &mut place).await });
    }

    /// Between requests a connection has no deadline, since a client's pool may keep it for any time.
    async fn serve_connection(
        self: &Arc<Self>,
        stream: impl Stream,
        kind: ListenerKind,
        state: &ConnectionState,
        place: &mut Place,
    ) {
        let socket = stream.as_raw_fd();
        let service = service_fn(|mut request: Request| {
            state.activity.note_request();
            // A write may need its caller's user. A read does not pay for finding the addresses.
            if !request.method().is_safe()
                && let Some(ends) = Ends::of(socket)
            {
                request.extensions_mut().insert(ends);
            }
            if let Some(user) = state.user {
                request.extensions_mut().insert(user);
            }
            // This stands outside the future, since hyper reads on before it polls that.
            if self.handler.may_be_long_poll(request.uri()) {
                request::detach(&mut request);
            } else {
                state.end.hide();
            }
            async move {
                let mut response = self.handler.handle(request, kind).await.unwrap_or_else(Response::from);
                state.end.reveal().await;
                self.note_reply(&mut response, state);
                Ok::<_, Infallible>(response)
            }
        });
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES);
        let stream = Observed { stream, activity: &state.activity };
        let io = TokioIo::new(HalfClose { stream, end: &state.end });
        let mut connection = builder.serve_connection(io, service);
        let mut head_is_late = pin!(state.activity.head_is_late());
        let mut has_place = true;
        let ending = loop {
            tokio::select! {
                biased;
                outcome = &mut connection => break Ending::Closed(outcome),
                () = &mut head_is_late => break Ending::LateHead,
                _ = &mut place.taken, if has_place => has_place = false,
            }
            // A request that has arrived meanwhile is still answered.
            Pin::new(&mut connection).graceful_shutdown();
        };
        let http1::Parts { io, read_buf, .. } = connection.into_parts();
        let stream = io.into_inner().stream.stream;
        match ending {
            // A silent connection is closed in silence, or its client could take the 408 for its first reply.
            Ending::LateHead if !read_buf.is_empty() => {
                METRICS.reject("limit");
                accept::turn_away(stream, TOO_SLOW);
            }
            Ending::Closed(Err(error)) if error.is_parse_version_h2() => {
                state.activity.note_request();
                *locked(&state.first_reply) = None;
                // The copy lets the far larger buffer go.
                let already_read = read_buf.to_vec();
                drop(read_buf);
                // The box keeps the future small for the connections that speak HTTP/1.
                Box::pin(http2::serve(self.clone(), already_read, stream, kind)).await;
            }
            // In these two cases the refusal is sent, but the client may still be writing.
            Ending::Closed(Err(error)) if error.is_parse() => {
                let reason = if error.is_parse_too_large() { "limit" } else { "malformed" };
                METRICS.reject(reason);
                accept::turn_away(stream, b"");
            }
            _ if state.last_was_refused.load(Relaxed) => accept::turn_away(stream, b""),
            _ => {}
        }
    }

    fn note_reply(&self, response: &mut Response, state: &ConnectionState) {
        *locked(&state.first_reply) = None;
        state.last_was_refused.store(response.status().is_client_error(), Relaxed);
        let is_whole = matches!(response.body(), Either::Left(_));
        if is_whole {
            state.activity.note_whole_reply();
        }
        // Nothing tells when a stream has been sent, so its connection ends with it.
        if !is_whole || self.closing.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
}

#[cfg(test)]
mod tests;
