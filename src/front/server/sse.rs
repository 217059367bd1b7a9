//! Replies that are streams of server-sent events.

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::{BodyExt, BodyStream, Either, StreamBody};
use hyper::body::Frame;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use tokio_util::sync::CancellationToken;

use super::pieces::Pieces;
use super::reply::Response;

pub const EVENT_STREAM: &str = "text/event-stream";
const END: &str = "\n\n";

/// Streams the events until the client goes or `closing` is cancelled.
pub fn respond(
    events: impl Stream<Item = impl Into<Pieces>> + Send + 'static,
    closing: &CancellationToken,
) -> Response {
    let events = events.take_until(closing.clone().cancelled_owned());
    let frames = events.map(|event| Ok(Frame::data(event.into())));
    let mut response = Response::new(Either::Right(StreamBody::new(frames).boxed_unsync()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Without this, nginx holds events back until they fill its buffer.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

pub fn is_stream(response: &Response) -> bool {
    matches!(response.body(), Either::Right(_))
}

/// Ends a stream as soon as `end` completes.
pub fn until(response: Response, end: impl Future<Output = ()> + Send + 'static) -> Response {
    response.map(|body| match body {
        Either::Right(events) => Either::Right(StreamBody::new(BodyStream::new(events).take_until(end)).boxed_unsync()),
        whole => whole,
    })
}

/// Frames one event. `json` must hold no line break.
pub fn event(kind: &str, id: u64, json: &[u8]) -> Bytes {
    [head(kind, id).as_bytes(), json, END.as_bytes()].concat().into()
}

/// The same without a copy, for text that is long or that others share.
pub fn long_event(kind: &str, id: u64, json: &Pieces) -> Pieces {
    json.between(head(kind, id), END)
}

fn head(kind: &str, id: u64) -> String {
    format!("event: {kind}\nid: {id}\ndata: ")
}
