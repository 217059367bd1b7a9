//! Building replies, errors included.

use std::convert::Infallible;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Either, Full};
use hyper::StatusCode;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use schemars::JsonSchema;
use serde::Serialize;

use super::pieces::Pieces;
use crate::model::Json;
use crate::node::{Refusal, RefusalKind};
use crate::telemetry::metrics::METRICS;

pub const JSON: &str = "application/json";

/// Its body is either whole or a stream.
pub type Response = hyper::Response<Either<Full<Pieces>, UnsyncBoxBody<Pieces, Infallible>>>;
/// What a handler gives. The server turns an error into a JSON response.
pub type Reply = Result<Response, Error>;

pub fn body(content_type: &'static str, body: impl Into<Pieces>) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(value: &impl Serialize) -> Response {
    body(JSON, Json::of(value).into_bytes())
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

// A request that is refused or has failed. A doc comment here would appear in the OpenAPI document.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Error {
    #[serde(skip)]
    pub status: StatusCode,
    /// The cause, for people.
    pub error: String,
    #[serde(skip)]
    header: Option<(HeaderName, HeaderValue)>,
}

impl Error {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into(), header: None }
    }

    pub fn bad_request(error: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn not_found(error: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn unavailable(error: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error).with_header(RETRY_AFTER, "1")
    }

    pub fn internal(error: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }

    /// `allowed` lists the path's methods, as in `GET, PUT`.
    pub fn method_not_allowed(allowed: &str) -> Self {
        let mut error = Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}"));
        if let Ok(value) = HeaderValue::from_str(allowed) {
            error.header = Some((ALLOW, value));
        }
        error
    }

    /// An error carries one extra header, so this replaces any earlier one.
    pub fn with_header(self, name: HeaderName, value: &'static str) -> Self {
        Self { header: Some((name, HeaderValue::from_static(value))), ..self }
    }
}

impl From<Error> for Response {
    /// Also counts a refusal in the metrics, since each error passes here once.
    fn from(error: Error) -> Self {
        match error.status.as_u16() {
            400 => METRICS.reject("malformed"),
            401 | 403 => METRICS.reject("forbidden"),
            408 | 413 | 429 => METRICS.reject("limit"),
            _ => {}
        }
        let mut response = json(&error);
        *response.status_mut() = error.status;
        if let Some((name, value)) = error.header {
            response.headers_mut().insert(name, value);
        }
        response
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind() {
            RefusalKind::Unknown => StatusCode::NOT_FOUND,
            RefusalKind::Forbidden => StatusCode::FORBIDDEN,
            RefusalKind::Invalid => StatusCode::BAD_REQUEST,
            RefusalKind::Conflict => StatusCode::CONFLICT,
            RefusalKind::Full => StatusCode::TOO_MANY_REQUESTS,
            RefusalKind::Stopping => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refusal.to_string())
    }
}
