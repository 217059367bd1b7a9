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

use super::value::{FromText, Problem, Reader, Value};
use crate::model::Endpoint;
use crate::model::check::{Check, HttpProbe, Probe, Trust};

const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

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

impl CheckFile {
    /// `own` is the service's endpoint, and `own_tls` says whether it speaks TLS.
    pub fn resolve(entry: &Spanned<Self>, own: &Endpoint, own_tls: bool, reader: &Reader) -> Result<Check, Problem> {
        let (file, here) = (&entry.value, |message: &str| Problem::at(entry.referenced, message));
        let target = Endpoint { host: own.host.clone(), port: reader.or(&file.port, own.port)? };
        let tls = reader.or(&file.tls, own_tls && target == *own || file.ca_file.is_some() || file.verify.is_some())?;
        let probe = match (&file.http, &file.tcp, &file.grpc, &file.exec, &file.ttl) {
            (Some(http), None, None, None, None) => Probe::Http(Box::new(file.http_probe(http, &target, tls, reader)?)),
            (None, Some(tcp), None, None, None) => {
                Probe::Tcp(tcp_target(&reader.get(tcp)?, own).map_err(|why| tcp.problem(why))?)
            }
            (None, None, Some(grpc), None, None) => {
                Probe::Grpc { target, service: reader.get(grpc)?, tls: tls.then(|| file.trust(reader)).transpose()? }
            }
            (None, None, None, Some(exec), None) if !exec.is_empty() => Probe::Exec(reader.all(exec)?),
            (None, None, None, None, Some(_)) => {
                Probe::Ttl(reader.at_least(&file.ttl, SHORTEST_PERIOD, Duration::from_secs(30))?)
            }
            _ => {
                return Err(here(
                    "a check needs exactly one of `http: /path`, `tcp: PORT`, `grpc: NAME`, `exec: [PROGRAM]` and `ttl: 30s`",
                ));
            }
        };
        let kind = probe.describe().0;
        if let Some(key) = file.key_foreign_to(kind) {
            return Err(here(&format!("`{key}` has no meaning for a `{kind}` check; remove it")));
        }
        let default = Check::with_defaults(probe);
        Ok(Check {
            interval: reader.at_least(&file.interval, SHORTEST_PERIOD, default.interval)?,
            timeout: reader.at_least(&file.timeout, SHORTEST_PERIOD, default.timeout)?,
            rise: reader.at_least(&file.rise, 1, default.rise)?,
            fall: reader.at_least(&file.fall, 1, default.fall)?,
            probe: default.probe,
        })
    }

    fn key_foreign_to(&self, kind: &str) -> Option<&'static str> {
        let (polls, speaks_http, is_http) = (kind != "ttl", matches!(kind, "http" | "grpc"), kind == "http");
        let keys = [
            ("interval", self.interval.is_some(), polls),
            ("timeout", self.timeout.is_some(), polls),
            ("port", self.port.is_some(), speaks_http),
            ("tls", self.tls.is_some(), speaks_http),
            ("ca_file", self.ca_file.is_some(), speaks_http),
            ("verify", self.verify.is_some(), speaks_http),
            ("method", self.method.is_some(), is_http),
            ("headers", self.headers.is_some(), is_http),
            ("status", self.status.is_some(), is_http),
            ("body", self.body.is_some(), is_http),
        ];
        keys.into_iter().find(|(_, given, applies)| *given && !applies).map(|(key, ..)| key)
    }

    fn http_probe(
        &self,
        written: &Value<String>,
        base: &Endpoint,
        tls: bool,
        reader: &Reader,
    ) -> Result<HttpProbe, Problem> {
        let text = reader.get(written)?;
        let scheme = if tls { "https" } else { "http" };
        let whole = if text.starts_with('/') { format!("{scheme}://{base}{text}") } else { text };
        let url = Url::parse(&whole).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let target = url.as_ref().and_then(|url| {
            Some(Endpoint { host: url.host_str()?.trim_matches(['[', ']']).into(), port: url.port_or_known_default()? })
        });
        let (url, target) = url
            .zip(target)
            .ok_or_else(|| written.problem("use a path such as /health, or a whole http:// or https:// URL"))?;
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers.iter().flatten() {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(reader.get(value)?).ok());
            let (name, mut value) =
                header.ok_or_else(|| value.problem(format!("{name:?} with this value is not a valid HTTP header")))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let listed = reader.all(self.status.as_deref().unwrap_or_default())?;
        let (method, body) = (reader.or(&self.method, Method::GET)?, reader.optional(&self.body)?);
        if method == Method::HEAD && body.is_some() {
            return Err(written.problem("a reply to HEAD has no body to match; remove `method` or `body`"));
        }
        Ok(HttpProbe {
            tls: (url.scheme() == "https").then(|| self.trust(reader)).transpose()?,
            url,
            target,
            method,
            headers,
            statuses: if listed.is_empty() {
                vec![200..=299]
            } else {
                listed.into_iter().map(|range| range.0).collect()
            },
            body,
            quotes_body: reader.is_for_file(),
        })
    }

    fn trust(&self, reader: &Reader) -> Result<Trust, Problem> {
        match (reader.or(&self.verify, true)?, &self.ca_file, reader.file(&self.ca_file)?) {
            (false, ..) => Ok(Trust::Any),
            (true, Some(at), Some(pem)) => match reqwest::Certificate::from_pem_bundle(pem.0.as_bytes()) {
                Ok(certificates) if !certificates.is_empty() => Ok(Trust::Pem(pem)),
                _ => Err(at.problem("this file holds no PEM certificate")),
            },
            _ => Ok(Trust::System),
        }
    }
}

fn tcp_target(text: &str, own: &Endpoint) -> Result<Endpoint, String> {
    if text.contains(':') {
        return Endpoint::parse(text.trim(), None);
    }
    Ok(Endpoint {
        host: own.host.clone(),
        port: u16::from_text(text).map_err(|why| format!("use a port or host:port; {why}"))?,
    })
}

impl FromText for Method {
    fn from_text(text: &str) -> Result<Self, String> {
        text.trim().to_ascii_uppercase().parse().map_err(|_| "use an HTTP method such as GET or HEAD".into())
    }
}

/// `204`, `200-399` or `2xx`.
pub struct Statuses(RangeInclusive<u16>);

impl FromText for Statuses {
    fn from_text(text: &str) -> Result<Self, String> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let code = |text: &str, digit| {
            text.trim().replace(['x', 'X'], digit).parse().ok().filter(|code| (100..600).contains(code))
        };
        let range = code(low, "0").zip(code(high, "9")).filter(|(low, high)| low <= high);
        range.map(|(low, high)| Self(low..=high)).ok_or("use a status such as 204, 2xx or 200-399".into())
    }
}
