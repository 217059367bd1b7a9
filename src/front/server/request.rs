//! Reading a request's path and body.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::CONNECTION;

use super::reply::Error;

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub fn decode(segment: &str) -> Result<Cow<'_, str>, Error> {
    percent_encoding::percent_decode_str(segment).decode_utf8().map_err(|_| Error::bad_request("the path is not UTF-8"))
}

/// A body that is left unread ends the connection. The reply says so, or the client would send its next request there.
pub async fn read_body(body: Incoming) -> Result<Bytes, Error> {
    read_within_limits(body).await.map_err(|error| error.with_header(CONNECTION, "close"))
}

async fn read_within_limits(body: Incoming) -> Result<Bytes, Error> {
    let too_large =
        || Error::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the limit for a body is {} KiB", MAX_BODY_BYTES >> 10));
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(Error::bad_request(format!("cannot read the body: {error}"))),
        Err(_) => Err(Error::new(StatusCode::REQUEST_TIMEOUT, format!("the body must arrive within {BODY_TIMEOUT:?}"))),
    }
}
