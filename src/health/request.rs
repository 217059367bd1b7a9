//! The request of an `http` or `grpc` check, in a form that suits both versions of HTTP.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hyper::Method;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::model::check::{Channel, HttpProbe};
use crate::model::{Endpoint, authority};

const USER_AGENT: &str = concat!("zoocar/", env!("CARGO_PKG_VERSION"));

/// A whole request. Its headers and body may be secret.
pub struct Request<'a> {
    pub method: Method,
    pub is_secure: bool,
    /// The value of `Host`, which `headers` leaves out.
    pub authority: String,
    /// It includes the query.
    pub path: String,
    pub headers: Vec<(&'a str, String)>,
    pub body: Bytes,
}

impl<'a> Request<'a> {
    /// Starts a request that has the channel's headers and no body.
    pub fn new(method: Method, target: &Endpoint, path: String, channel: &'a Channel) -> Self {
        let mut headers = Vec::new();
        for (name, value) in &channel.headers {
            if !name.eq_ignore_ascii_case("host") {
                headers.push((name.as_str(), value.0.clone()));
            }
        }
        let is_secure = channel.tls.is_some();
        let authority = authority_of(target, channel);
        let mut request = Self { method, is_secure, authority, path, headers, body: Bytes::new() };
        request.add_default("User-Agent", USER_AGENT);
        request
    }

    /// Builds what curl would send.
    pub fn of_http(probe: &'a HttpProbe) -> Self {
        let HttpProbe { url, target, exchange } = probe;
        let path = match url.query() {
            Some(query) => format!("{}?{query}", url.path()),
            None => url.path().into(),
        };
        let mut request = Self::new(exchange.method.clone(), target, path, &exchange.channel);
        request.add_default("Accept", "*/*");
        if let Some(credentials) = basic_credentials(url) {
            request.add_default("Authorization", credentials);
        }
        if let Some(body) = &exchange.request_body {
            request.body = Bytes::copy_from_slice(body.0.as_bytes());
            request.add_default("Content-Type", "application/x-www-form-urlencoded");
        }
        // Some servers answer 411 to these methods unless they are told a length.
        let is_body_usual = matches!(request.method, Method::POST | Method::PUT | Method::PATCH);
        if is_body_usual || exchange.request_body.is_some() {
            request.add_default("Content-Length", request.body.len());
        }
        request
    }

    /// Adds a header, unless the check has one of that name.
    pub fn add_default(&mut self, name: &'a str, value: impl ToString) {
        if !self.headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)) {
            self.headers.push((name, value.to_string()));
        }
    }
}

/// Some servers refuse a request whose `Host` differs from the name that TLS asked for.
fn authority_of(target: &Endpoint, channel: &Channel) -> String {
    if let Some(given) = channel.header("host") {
        return given.into();
    }
    let with_port = authority(channel.server_name().unwrap_or(&target.host), target.port);
    let usual_port = if channel.tls.is_some() { ":443" } else { ":80" };
    with_port.strip_suffix(usual_port).unwrap_or(&with_port).into()
}

/// Gives the value of `Authorization` for a URL that has a user or a password.
pub fn basic_credentials(url: &Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let decoded = Vec::from_iter(percent_decode_str(&pair));
    Some(format!("Basic {}", BASE64_STANDARD.encode(decoded)))
}
