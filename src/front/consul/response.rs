//! Consul's headers, and its form of an error.

use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};

use super::query::Query;
use crate::clock::Moment;
use crate::front::app::App;
use crate::front::server::pieces::Pieces;
use crate::front::server::reply::{self, Error, JSON, Reply, Response};

const INDEX: HeaderName = HeaderName::from_static("x-consul-index");
const KNOWN_LEADER: HeaderName = HeaderName::from_static("x-consul-knownleader");
const LAST_CONTACT: HeaderName = HeaderName::from_static("x-consul-lastcontact");

/// A reply from the catalog. A stale list shows as that of a server which has lost its leader.
pub fn indexed(app: &App, body: Pieces, index: u64, stale_since: Option<Moment>, query: &Query) -> Reply {
    let stale_since = stale_since.or_else(|| app.node.catalog().late_since());
    if query.is_consistent && stale_since.is_some() {
        return Err(Error::unavailable("ZooKeeper does not confirm this list now; ask without `consistent` to get it"));
    }
    let mut response = reply::body(JSON, body);
    let headers = response.headers_mut();
    headers.insert(INDEX, index.into());
    match stale_since {
        None => {
            headers.insert(KNOWN_LEADER, HeaderValue::from_static("true"));
            headers.insert(LAST_CONTACT, HeaderValue::from_static("0"));
        }
        Some(since) => {
            headers.insert(KNOWN_LEADER, HeaderValue::from_static("false"));
            headers.insert(LAST_CONTACT, (since.elapsed().as_millis() as u64).into());
        }
    }
    Ok(response)
}

/// Consul's clients show an error's body as it is.
pub fn plain_error(error: Error) -> Response {
    const TEXT: &str = "text/plain; charset=utf-8";
    let text = reply::body(TEXT, error.error.clone()).into_body();
    let mut response = Response::from(error).map(|_| text);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(TEXT));
    response
}
