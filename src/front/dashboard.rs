//! The read-only page at `/`, built into the binary.

pub(super) mod detail;
mod feed;
mod latest;

use std::sync::Arc;

use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};

use super::app::App;
use super::server::reply;
use super::server::reply::{Error, Reply};

/// Trusted types make the browser refuse to parse any string as markup, should a script ever try.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub fn page() -> Reply {
    serve("text/html; charset=utf-8", include_str!("dashboard/index.html"))
}

/// Without a query this is the feed that every page needs. A query names the page whose details are wanted.
pub fn events(app: &Arc<App>, query: Option<&str>) -> Reply {
    match query {
        None | Some("") => feed::stream(app),
        Some(query) => detail::stream(app, detail::Page::parse(query)?),
    }
}

pub fn asset(name: &str) -> Reply {
    match name {
        "style.css" => serve("text/css; charset=utf-8", include_str!("dashboard/style.css")),
        "icon.svg" => serve("image/svg+xml", include_str!("dashboard/icon.svg")),
        "dom.js" => serve(SCRIPT, include_str!("dashboard/dom.js")),
        "fleet.js" => serve(SCRIPT, include_str!("dashboard/fleet.js")),
        "instances.js" => serve(SCRIPT, include_str!("dashboard/instances.js")),
        "local.js" => serve(SCRIPT, include_str!("dashboard/local.js")),
        "main.js" => serve(SCRIPT, include_str!("dashboard/main.js")),
        "model.js" => serve(SCRIPT, include_str!("dashboard/model.js")),
        "notices.js" => serve(SCRIPT, include_str!("dashboard/notices.js")),
        "pages.js" => serve(SCRIPT, include_str!("dashboard/pages.js")),
        "place.js" => serve(SCRIPT, include_str!("dashboard/place.js")),
        "search.js" => serve(SCRIPT, include_str!("dashboard/search.js")),
        "stream.js" => serve(SCRIPT, include_str!("dashboard/stream.js")),
        "words.js" => serve(SCRIPT, include_str!("dashboard/words.js")),
        _ => Err(Error::not_found("the dashboard has no such file")),
    }
}

fn serve(content_type: &'static str, text: &'static str) -> Reply {
    let mut response = reply::body(content_type, text);
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        // After an upgrade, old scripts must not read the new feed.
        (CACHE_CONTROL, "no-cache"),
    ];
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}
