//! One entry of a service's `checks` list.

mod channel;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use hyper::Method;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use self::channel::ServerName;
use super::value::{FromText, InvalidValue, Problem, Reader, Value};
use crate::model::check::{
    Check, CheckDescription, GrpcCall, HttpDescription, HttpExchange, HttpTarget, ProbeDescription,
};
use crate::model::{Endpoint, Secret};

pub(super) const URL_ADVICE: &str = "use a path such as /health, or a whole http:// or https:// URL";
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
const DEFAULT_TTL: Duration = Duration::from_secs(30);
const DEFAULT_STATUSES: RangeInclusive<u16> = 200..=299;
const NEEDS_PORT: &str = "the service has no port, so this check needs a `port` of its own";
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
    /// For `http` and `grpc`: another port. Default: the service's `port`, or with TLS its `tls_port` if it has one.
    port: Option<Value<u16>>,
    /// For `http` and `grpc`: a Unix socket to connect to, in place of the address and port.
    unix_socket: Option<Value<PathBuf>>,
    /// For `http` and `grpc`: whether to use TLS. Default: if its `port` is its `tls_port`, or with another TLS key.
    tls: Option<Value<bool>>,
    /// The PEM certificates to trust, instead of the system's: authorities, or the service's own.
    ca_file: Option<Value<PathBuf>>,
    /// With false, any certificate is accepted. Default: true.
    verify: Option<Value<bool>>,
    /// The name to ask for by SNI, and to find in the certificate. Default: that of the `Host` header, or else the host.
    server_name: Option<Value<ServerName>>,
    /// A PEM client certificate, followed by any intermediate ones.
    cert_file: Option<Value<PathBuf>>,
    /// The PEM key of the client certificate. Default: the key in `cert_file`.
    key_file: Option<Value<PathBuf>>,
    /// For `http`: the request's method. Default: GET, or POST with a `request_body`.
    method: Option<Value<Method>>,
    /// For `http` and `grpc`: the request's headers.
    headers: Option<BTreeMap<String, Value<String>>>,
    /// For `http`: the body to send.
    request_body: Option<Value<Secret>>,
    /// For `http`: the statuses that pass, such as 204, 2xx or 200-399. Default: any 2xx.
    status: Option<Vec<Value<Statuses>>>,
    /// For `http`: text that the reply's body must contain.
    body: Option<Value<String>>,
}

/// The ports of the service that a check belongs to.
#[derive(Clone, Copy)]
pub struct ServicePorts {
    pub port: Option<u16>,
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
        let given_port = reader.optional(&self.port)?;
        let speaks_only_tls = own.port.is_some() && own.port == own.tls_port;
        let is_own_tls_port = speaks_only_tls && given_port.or(own.port) == own.port;
        let has_tls_settings =
            self.ca_file.is_some() || self.verify.is_some() || self.key_that_needs_tls(reader)?.is_some();
        let uses_tls = reader.or(&self.tls, is_own_tls_port || has_tls_settings)?;
        let own_port = if uses_tls { own.tls_port.or(own.port) } else { own.port };
        let port = given_port.or(own_port);
        let probe = match (&self.http, &self.tcp, &self.grpc, &self.exec, &self.ttl) {
            (Some(http), None, None, None, None) => {
                ProbeDescription::Http(Box::new(self.http_probe(http, port, uses_tls, reader)?))
            }
            (None, Some(tcp), None, None, None) => tcp_probe(tcp, reader)?,
            (None, None, Some(grpc), None, None) => {
                let port = port.ok_or_else(|| grpc.problem(NEEDS_PORT))?;
                let call = GrpcCall { service: grpc_service(grpc, reader)?, channel: self.channel(uses_tls, reader)? };
                ProbeDescription::Grpc { port, call: Box::new(call) }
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
            ("server_name", self.server_name.is_some(), speaks_http),
            ("cert_file", self.cert_file.is_some(), speaks_http),
            ("key_file", self.key_file.is_some(), speaks_http),
            ("unix_socket", self.unix_socket.is_some(), speaks_http),
            ("request_body", self.request_body.is_some(), is_http),
            ("method", self.method.is_some(), is_http),
            ("headers", self.headers.is_some(), speaks_http),
            ("status", self.status.is_some(), is_http),
            ("body", self.body.is_some(), is_http),
        ];
        keys.into_iter().find(|(_, is_given, applies)| *is_given && !applies).map(|(key, ..)| key)
    }

    fn http_probe(
        &self,
        written: &Value<String>,
        port: Option<u16>,
        uses_tls: bool,
        reader: &Reader,
    ) -> Result<HttpDescription, Problem> {
        let target = http_target(written, port, reader)?;
        let statuses = self.statuses(reader)?;
        let request_body = reader.optional(&self.request_body)?;
        let usual_method = if request_body.is_some() { Method::POST } else { Method::GET };
        let method = reader.or(&self.method, usual_method)?;
        let body = reader.optional(&self.body)?;
        if method == Method::HEAD && body.is_some() {
            return Err(written.problem("a reply to HEAD has no body to match; remove `method` or `body`"));
        }
        let uses_tls = match &target {
            HttpTarget::Path { .. } => uses_tls,
            HttpTarget::Url(url) => {
                self.warn_of_keys_overruled_by(url, written, reader)?;
                url.scheme() == "https"
            }
        };
        let channel = self.channel(uses_tls, reader)?;
        Ok(HttpDescription { target, exchange: HttpExchange { channel, method, request_body, statuses, body } })
    }

    fn warn_of_keys_overruled_by(&self, url: &Url, written: &Value<String>, reader: &Reader) -> Result<(), Problem> {
        let is_secure = url.scheme() == "https";
        let has_other_port = reader.optional(&self.port)?.is_some_and(|port| Some(port) != url.port_or_known_default());
        let has_other_scheme = reader.or(&self.tls, is_secure)? != is_secure;
        let keys = [
            ("port", has_other_port),
            ("tls", has_other_scheme),
            ("ca_file", !is_secure && reader.optional(&self.ca_file)?.is_some()),
            ("verify", !is_secure && reader.optional(&self.verify)?.is_some()),
        ];
        for (key, is_overruled) in keys {
            if is_overruled {
                reader.warn(written.problem(format!(
                    "`{key}` has no effect, since this URL gives the scheme and the port; change the URL, or use a path"
                )));
            }
        }
        Ok(())
    }

    fn statuses(&self, reader: &Reader) -> Result<Vec<RangeInclusive<u16>>, Problem> {
        let listed = reader.all(self.status.as_deref().unwrap_or_default())?;
        if listed.is_empty() {
            return Ok(vec![DEFAULT_STATUSES]);
        }
        Ok(listed.into_iter().map(|statuses| statuses.0).collect())
    }
}

/// The key that names this kind of probe.
fn kind_of(probe: &ProbeDescription) -> &'static str {
    match probe {
        ProbeDescription::Http(_) => "http",
        ProbeDescription::Tcp { .. } | ProbeDescription::Forwarded { .. } => "tcp",
        ProbeDescription::Grpc { .. } => "grpc",
        ProbeDescription::Exec(_) => "exec",
        ProbeDescription::Ttl(_) => "ttl",
    }
}

fn http_target(written: &Value<String>, port: Option<u16>, reader: &Reader) -> Result<HttpTarget, Problem> {
    let text = reader.get(written)?;
    if text.starts_with('/') {
        let port = port.ok_or_else(|| written.problem(NEEDS_PORT))?;
        return Ok(HttpTarget::Path { port, path: text });
    }
    match Url::parse(&text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(HttpTarget::Url(url)),
        _ => Err(written.problem(URL_ADVICE)),
    }
}

/// Refuses an address, which is what Consul's key of this name and grpcurl's argument hold.
fn grpc_service(written: &Value<String>, reader: &Reader) -> Result<String, Problem> {
    let service = reader.get(written)?;
    let is_number = |text: &str| text.parse::<u16>().is_ok();
    let before_path = service.trim().split('/').next().unwrap_or_default();
    let is_host = before_path == "localhost" || before_path.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if service.contains("://") || is_host || before_path.rsplit(':').next().is_some_and(is_number) {
        return Err(written.problem(
            "`grpc` takes the name of a gRPC service, and no address; write `grpc: \"\"` to ask about the whole server, \
             and add `port: 50051` for another port than the service's",
        ));
    }
    // A server may use any text as a name, so these two are only unlikely.
    if service.starts_with('/') || bool::from_text(&service).is_ok() {
        reader.warn(written.problem(
            "`grpc` takes the name of a gRPC service, such as com.example.Greeter, and no path or switch; write \
             `grpc: \"\"` to ask about the whole server",
        ));
    }
    Ok(service)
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
