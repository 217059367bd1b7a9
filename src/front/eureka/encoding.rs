//! The format and the compression of a reply, as its request asks for them.

use hyper::HeaderMap;
use hyper::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, HeaderName, HeaderValue, VARY};

use super::document::Format;
use crate::front::server::pieces::Pieces;
use crate::front::server::reply::{self, JSON, Response};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub format: Format,
    pub gzip: bool,
}

impl Encoding {
    /// As in Eureka, a client gets XML unless it names JSON.
    pub fn negotiate(headers: &HeaderMap) -> Self {
        let format = if accepts(headers, ACCEPT, "json") { Format::Json } else { Format::Xml };
        Self { format, gzip: accepts(headers, ACCEPT_ENCODING, "gzip") }
    }

    /// The reply for a body that already has this encoding.
    pub fn respond(self, body: Pieces) -> Response {
        let content_type = match self.format {
            Format::Json => JSON,
            Format::Xml => "application/xml",
        };
        let mut response = reply::body(content_type, body);
        let headers = response.headers_mut();
        headers.insert(VARY, HeaderValue::from_static("accept, accept-encoding"));
        if self.gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        response
    }
}

/// Whether one of a header's choices contains `word`, and is not refused.
fn accepts(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    let mut choices = values.flat_map(|value| value.split(','));
    choices.any(|choice| choice.to_ascii_lowercase().contains(word) && !is_refused(choice))
}

/// A client refuses a choice by giving it the quality 0.
fn is_refused(choice: &str) -> bool {
    let mut qualities = choice.split(';').filter_map(|parameter| parameter.trim().strip_prefix("q="));
    qualities.any(|quality| quality.parse() == Ok(0.0))
}
