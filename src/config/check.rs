//! One entry of a service's `checks` list.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use hyper::Method;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::value::{FromText, InvalidValue, Problem, Reader, Value};
use crate::model::Endpoint;
use crate::model::check::{Check, CheckDescription, HttpDescription, HttpTarget, ProbeDescription, Trust};

pub(super) const URL_ADVICE: &str = "use a path such as /health, or a whole http:// or https:// URL";
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
const DEFAULT_TTL: Duration = Duration::from_secs(30);
const DEFAULT_STATUSES: RangeInclusive<u16> = 200..=299;
const NEEDS_ONE_KIND: &str =
    "a check needs exactly one of `http: /path`, `tcp: PORT`, `grpc: NAME`, `exec: [PROGRAM]` and `ttl: 30s`";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = (["http", "tcp", "grpc", "exec", "ttl"].map(|kind| serde_json::json!({ "required": [kind] })))))]
pub struct CheckFile {
    /// A path on the service's address and port, or a whole URL.
    http: Option<Value<String>>,
    /// A port, or host:port, that must accept a connection.
    tcp: Option<Value<String>>,
    /// A service to ask about by the gRPC health protocol; "" asks about the whole server.
    grpc: Option<Value<String>>,
    /// A program and its arguments, which must exit with 0. No shell reads them.
    exec: Option<Vec<Value<String>>>,
    /// It passes while heartbeats arrive at most this far apart.
    ttl: Option<Value<Duration>>,
    /// The time between runs. Default: 2s.
    interval: Option<Value<Duration>>,
    /// A run that takes longer fails. Default: 2s.
    timeout: Option<Value<Duration>>,
    /// Passes in a row to come back, 1 for `ttl`. The very first pass registers at once. Default: 2.
    rise: Option<Value<u32>>,
    /// Failures in a row to leave, 1 for `ttl`. Default: 3.
    fall: Option<Value<u32>>,
    /// For `http` and `grpc`: a port other than the service's.
    port: Option<Value<u16>>,
    /// For `http` and `grpc`: whether to use TLS. Default: if its `port` is its `tls_port`, or with `ca_file` or `verify`.
    tls: Option<Value<bool>>,
    /// The PEM certificates to trust, instead of the system's.
    ca_file: Option<Value<PathBuf>>,
    /// With false, any certificate is accepted. Default: true.
    verify: Option<Value<bool>>,
    /// For `http`: the request's method. Default: GET.
    method: Option<Value<Method>>,
    /// For `http`: the request's headers.
    headers: Option<BTreeMap<String, Value<String>>>,
    /// For `http`: the statuses that pass, such as 204, 2xx or 200-399. Default: any 2xx.
    status: Option<Vec<Value<Statuses>>>,
    /// For `http`: text that the body must contain.
    body: Option<Value<String>>,
}

/// The ports of the service that a check belongs to.
#[derive(Clone, Copy)]
pub struct ServicePorts {
    pub port: u16,
    pub tls_port: Option<u16>,
}

impl CheckFile {
    pub fn describe(entry: &Spanned<Self>, own: ServicePorts, reader: &Reader) -> Result<CheckDescription, Problem> {
        let file = &entry.value;
        let Some(probe) = file.probe(own, reader)? else {
            return Err(Problem::at(entry.referenced, NEEDS_ONE_KIND));
        };
        let kind = kind_of(&probe);
        if let Some(key) = file.key_foreign_to(kind) {
            return Err(Problem::at(
                entry.referenced,
                format!("`{key}` has no meaning for a `{kind}` check; remove it"),
            ));
        }
        let default = match probe {
            ProbeDescription::Ttl(_) => Check::awaiting_heartbeats(probe),
            _ => Check::polled(probe),
        };
        Ok(Check {
            interval: reader.at_least(&file.interval, SHORTEST_PERIOD, default.interval)?,
            timeout: reader.at_least(&file.timeout, SHORTEST_PERIOD, default.timeout)?,
            rise: reader.at_least(&file.rise, 1, default.rise)?,
            fall: reader.at_least(&file.fall, 1, default.fall)?,
            probe: default.probe,
        })
    }

    /// The value of the `http` key.
    pub fn http(&self) -> Option<&Value<String>> {
        self.http.as_ref()
    }

    /// Gives `None` unless the entry names exactly one kind of probe.
    fn probe(&self, own: ServicePorts, reader: &Reader) -> Result<Option<ProbeDescription>, Problem> {
        let port = reader.or(&self.port, own.port)?;
        let is_own_tls_port = port == own.port && own.tls_port == Some(port);
        let has_tls_settings = self.ca_file.is_some() || self.verify.is_some();
        let uses_tls = reader.or(&self.tls, is_own_tls_port || has_tls_settings)?;
        let probe = match (&self.http, &self.tcp, &self.grpc, &self.exec, &self.ttl) {
            (Some(http), None, None, None, None) => {
                ProbeDescription::Http(Box::new(self.http_probe(http, port, uses_tls, reader)?))
            }
            (None, Some(tcp), None, None, None) => tcp_probe(tcp, reader)?,
            (None, None, Some(grpc), None, None) => {
                ProbeDescription::Grpc { port, service: reader.get(grpc)?, tls: self.trust(uses_tls, reader)? }
            }
            (None, None, None, Some(exec), None) if !exec.is_empty() => ProbeDescription::Exec(reader.all(exec)?),
            (None, None, None, None, Some(_)) => {
                ProbeDescription::Ttl(reader.at_least(&self.ttl, SHORTEST_PERIOD, DEFAULT_TTL)?)
            }
            _ => return Ok(None),
        };
        Ok(Some(probe))
    }

    /// The first key that is given although this kind of check does not read it.
    fn key_foreign_to(&self, kind: &str) -> Option<&'static str> {
        let is_polled = kind != "ttl";
        let speaks_http = matches!(kind, "http" | "grpc");
        let is_http = kind == "http";
        let keys = [
            ("interval", self.interval.is_some(), is_polled),
            ("timeout", self.timeout.is_some(), is_polled),
            ("port", self.port.is_some(), speaks_http),
            ("tls", self.tls.is_some(), speaks_http),
            ("ca_file", self.ca_file.is_some(), speaks_http),
            ("verify", self.verify.is_some(), speaks_http),
            ("method", self.method.is_some(), is_http),
            ("headers", self.headers.is_some(), is_http),
            ("status", self.status.is_some(), is_http),
            ("body", self.body.is_some(), is_http),
        ];
        keys.into_iter().find(|(_, is_given, applies)| *is_given && !applies).map(|(key, ..)| key)
    }

    fn http_probe(
        &self,
        written: &Value<String>,
        port: u16,
        uses_tls: bool,
        reader: &Reader,
    ) -> Result<HttpDescription, Problem> {
        let target = http_target(reader.get(written)?, port).ok_or_else(|| written.problem(URL_ADVICE))?;
        let headers = self.headers(reader)?;
        let statuses = self.statuses(reader)?;
        let method = reader.or(&self.method, Method::GET)?;
        let body = reader.optional(&self.body)?;
        if method == Method::HEAD && body.is_some() {
            return Err(written.problem("a reply to HEAD has no body to match; remove `method` or `body`"));
        }
        let uses_tls = match &target {
            HttpTarget::Path { .. } => uses_tls,
            HttpTarget::Url(url) => url.scheme() == "https",
        };
        let tls = self.trust(uses_tls, reader)?;
        Ok(HttpDescription { target, tls, method, headers, statuses, body, quotes_body: reader.is_for_file() })
    }

    fn headers(&self, reader: &Reader) -> Result<HeaderMap, Problem> {
        let mut headers = HeaderMap::new();
        for (name, written) in self.headers.iter().flatten() {
            let text = reader.get(written)?;
            let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(text)) else {
                return Err(written.problem(format!("{name:?} with this value is not a valid HTTP header")));
            };
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }

    fn statuses(&self, reader: &Reader) -> Result<Vec<RangeInclusive<u16>>, Problem> {
        let listed = reader.all(self.status.as_deref().unwrap_or_default())?;
        if listed.is_empty() {
            return Ok(vec![DEFAULT_STATUSES]);
        }
        Ok(listed.into_iter().map(|statuses| statuses.0).collect())
    }

    /// Gives `None` for a check without TLS.
    fn trust(&self, uses_tls: bool, reader: &Reader) -> Result<Option<Trust>, Problem> {
        if !uses_tls {
            return Ok(None);
        }
        let verifies = reader.or(&self.verify, true)?;
        let pem = reader.file(&self.ca_file)?;
        if !verifies {
            return Ok(Some(Trust::Any));
        }
        let (Some(written), Some(pem)) = (&self.ca_file, pem) else { return Ok(Some(Trust::System)) };
        match reqwest::Certificate::from_pem_bundle(pem.0.as_bytes()) {
            Ok(certificates) if !certificates.is_empty() => Ok(Some(Trust::Pem(pem))),
            _ => Err(written.problem("this file holds no PEM certificate")),
        }
    }
}

/// The key that names this kind of probe.
fn kind_of(probe: &ProbeDescription) -> &'static str {
    match probe {
        ProbeDescription::Http(_) => "http",
        ProbeDescription::Tcp { .. } => "tcp",
        ProbeDescription::Grpc { .. } => "grpc",
        ProbeDescription::Exec(_) => "exec",
        ProbeDescription::Ttl(_) => "ttl",
    }
}

fn http_target(text: String, port: u16) -> Option<HttpTarget> {
    if text.starts_with('/') {
        return Some(HttpTarget::Path { port, path: text });
    }
    let url = Url::parse(&text).ok()?;
    matches!(url.scheme(), "http" | "https").then_some(HttpTarget::Url(url))
}

fn tcp_probe(written: &Value<String>, reader: &Reader) -> Result<ProbeDescription, Problem> {
    let text = reader.get(written)?;
    if text.contains(':') {
        let target = Endpoint::parse(text.trim(), None).map_err(|why| written.problem(why.to_string()))?;
        return Ok(ProbeDescription::Tcp { host: Some(target.host), port: target.port });
    }
    let port = u16::from_text(&text).map_err(|why| written.problem(format!("use a port or host:port; {why}")))?;
    Ok(ProbeDescription::Tcp { host: None, port })
}

impl FromText for Method {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        text.trim().to_ascii_uppercase().parse().map_err(|_| "use an HTTP method such as GET or HEAD".into())
    }
}

/// A range of HTTP statuses, written as `204`, `200-399` or `2xx`.
pub struct Statuses(RangeInclusive<u16>);

impl FromText for Statuses {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        match (status_code(low, "0"), status_code(high, "9")) {
            (Some(low), Some(high)) if low <= high => Ok(Self(low..=high)),
            _ => Err("use a status such as 204, 2xx or 200-399".into()),
        }
    }
}

/// Reads a status in which each `x` stands for `digit`.
fn status_code(text: &str, digit: &str) -> Option<u16> {
    let code = text.trim().replace(['x', 'X'], digit).parse().ok()?;
    (100..600).contains(&code).then_some(code)
}
