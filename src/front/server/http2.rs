//! Serving a connection that has turned out to speak HTTP/2, as gRPC does.

use std::convert::Infallible;
use std::io::Cursor;
use std::pin::pin;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use super::activity::HEAD_TIMEOUT;
use super::pieces::Pieces;
use super::reply::{Error, Response};
use super::{GrpcResponse, Handler, ListenerKind, MAX_HEAD_BYTES, Request, Server};
use crate::net::accept::Stream;

const MAX_STREAMS: u32 = 100;
/// No more than this waits in memory for a client that does not read, beside the message that is being sent.
const SEND_BUFFER_BYTES: usize = 64 << 10;

/// `already_read` is what the HTTP/1 server took from the stream before it gave up.
pub async fn serve<H: Handler>(
    server: Arc<Server<H>>,
    already_read: Vec<u8>,
    stream: impl Stream,
    listener: ListenerKind,
) {
    let (reader, writer) = tokio::io::split(stream);
    let io = TokioIo::new(tokio::io::join(Cursor::new(already_read).chain(reader), writer));
    // Each open stream holds a clone.
    let in_use = Arc::new(());
    let service = service_fn(|request| {
        let server = server.clone();
        let in_use = in_use.clone();
        async move {
            let response = if is_grpc(&request) { server.handler.handle_http2(request, listener) } else { refusal() };
            Ok::<_, Infallible>(response.map(|body| {
                body.map_frame(move |frame| {
                    let _held = &in_use;
                    frame
                })
            }))
        }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.max_concurrent_streams(MAX_STREAMS).max_send_buf_size(SEND_BUFFER_BYTES);
    builder.max_header_list_size(MAX_HEAD_BYTES as u32).auto_date_header(false);
    let mut connection = pin!(builder.serve_connection(io, service));
    // A connection with no stream would otherwise keep its place for ever.
    loop {
        tokio::select! {
            _ = &mut connection => return,
            () = sleep(HEAD_TIMEOUT) => if Arc::strong_count(&in_use) == 1 { return },
        }
    }
}

fn is_grpc(request: &Request) -> bool {
    request.headers().get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// gRPC's own refusals have the status 200, which any other client would take for success.
fn refusal() -> GrpcResponse {
    let error = Error::new(StatusCode::HTTP_VERSION_NOT_SUPPORTED, "only xDS is served over HTTP/2; use HTTP/1.1");
    Response::from(error).map(|body| tonic::body::Body::new(body.map_frame(move |frame| frame.map_data(Pieces::join))))
}
