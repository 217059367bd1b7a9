//! Reading a request's path and body.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{HeaderMap, StatusCode, Uri};

use super::Request;
use super::reply::{Error, Response};

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

/// Undoes the percent-encoding of one segment of a path.
pub fn decode(segment: &str) -> Result<Cow<'_, str>, Error> {
    percent_encoding::percent_decode_str(segment).decode_utf8().map_err(|_| Error::bad_request("the path is not UTF-8"))
}

/// A body that is left unread ends the connection. The reply says so, or the client would send its next request there.
pub async fn read_body(body: &mut Incoming) -> Result<Bytes, Error> {
    read_within_limits(body).await.map_err(|error| error.with_header(CONNECTION, "close"))
}

/// Reads what the route has left of the body, so that the connection can take another request after `response`.
pub async fn discard_body(body: &mut Incoming, mut response: Response) -> Response {
    let is_closing = response.headers().contains_key(CONNECTION);
    if !is_closing && read_within_limits(body).await.is_err() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn read_within_limits(body: &mut Incoming) -> Result<Bytes, Error> {
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let reading = Limited::new(body, MAX_BODY_BYTES).collect();
    let Ok(outcome) = tokio::time::timeout(BODY_TIMEOUT, reading).await else {
        return Err(Error::new(StatusCode::REQUEST_TIMEOUT, format!("the body must arrive within {BODY_TIMEOUT:?}")));
    };
    match outcome {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => Err(Error::bad_request(format!("cannot read the body: {error}"))),
    }
}

fn too_large() -> Error {
    Error::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the limit for a body is {} KiB", MAX_BODY_BYTES >> 10))
}

/// A request's head points into the 8 KB buffer that it was read into. A copy lets that go while the request waits.
pub fn detach(request: &mut Request) {
    if let Ok(uri) = Uri::try_from(request.uri().to_string()) {
        *request.uri_mut() = uri;
    }
    detach_headers(request.headers_mut());
}

pub fn detach_headers(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
            *value = copy;
        }
    }
}
