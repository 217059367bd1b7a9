//! A service's description as JSON: the body of `PUT /v1/local/{id}`, which is also how the state file holds it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::{ServiceFile, ServicePort};
use crate::config::value::{Malformed, Problem, Reader, from_json};
use crate::model::check::{
    Channel, CheckDescription, GrpcCall, HttpDescription, HttpExchange, HttpTarget, ProbeDescription, Tls, Trust,
};
use crate::model::service::{Description, Lease};
use crate::model::{DubboExport, Json, Metadata, authority};

/// Why a body describes no service.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidBody {
    #[error(transparent)]
    Shape(#[from] Malformed),
    #[error("{}", .0.message)]
    Value(Problem),
}

/// Reads a body, which has the keys of a service in the file, and `lease`. It can name no variable and no file.
pub fn read(body: &serde_json::Value) -> Result<Description, InvalidBody> {
    let file: ServiceFile = from_json(body)?;
    file.describe(&Reader::for_request()).map_err(InvalidBody::Value)
}

/// A description in the form that [`read`] takes, without its id.
///
/// It suits only what a run-time registration may hold: a check's files and Unix socket are left out, and so is
/// the cancellation of a lease.
///
/// A new key needs `skip_serializing_if`. An older release refuses a key that it does not know, so it would otherwise
/// set every registration aside.
#[derive(Serialize)]
pub struct Body<'a> {
    name: &'a str,
    address: Option<&'a str>,
    port: serde_json::Value,
    tls_port: Option<u16>,
    enabled: bool,
    weight: Option<u32>,
    zone: Option<&'a str>,
    tags: &'a [String],
    metadata: &'a Metadata,
    lease: Option<String>,
    registries: &'a [String],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checks: Vec<CheckBody<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dubbo: Option<DubboBody<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    forget_on_exit: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    drained: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    warm_up: Option<String>,
}

#[derive(Serialize)]
struct DubboBody<'a> {
    interfaces: &'a [String],
    application: Option<&'a str>,
    protocol: Option<&'a str>,
    group: &'a str,
    version: &'a str,
    parameters: &'a Metadata,
}

/// A key that is null counts as absent, so every kind of check can have all the keys.
#[derive(Default, Serialize)]
struct CheckBody<'a> {
    http: Option<&'a str>,
    tcp: Option<String>,
    grpc: Option<&'a str>,
    exec: Option<&'a [String]>,
    ttl: Option<String>,
    interval: Option<String>,
    timeout: Option<String>,
    rise: Option<u32>,
    fall: Option<u32>,
    port: Option<u16>,
    tls: Option<bool>,
    verify: Option<bool>,
    method: Option<&'a str>,
    headers: Option<BTreeMap<&'a str, &'a str>>,
    status: Option<Vec<String>>,
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    server_name: Option<&'a str>,
}

// The patterns below name every field, so that a new one does not compile until the state file holds it too.

impl<'a> Body<'a> {
    pub fn of(description: &'a Description) -> Self {
        let Description {
            name,
            id: _,
            address,
            port,
            tls_port,
            tags,
            metadata,
            weight,
            zone,
            enabled,
            payload,
            dubbo,
            registries,
            checks,
            lease,
            forgets_on_exit,
            starts_drained,
            warm_up,
            container: _,
        } = description;
        let warm_up = if warm_up.is_zero() { None } else { Some(text_of(*warm_up)) };
        Self {
            name,
            address: address.as_deref(),
            port: ServicePort::to_json(*port),
            tls_port: *tls_port,
            enabled: *enabled,
            weight: *weight,
            zone: zone.as_deref(),
            tags,
            metadata,
            lease: lease.map(Lease::period).map(text_of),
            registries,
            checks: checks.iter().map(CheckBody::of).collect(),
            payload: payload.as_ref(),
            dubbo: dubbo.as_deref().map(DubboBody::of),
            forget_on_exit: *forgets_on_exit,
            drained: *starts_drained,
            warm_up,
        }
    }
}

impl<'a> DubboBody<'a> {
    fn of(dubbo: &'a DubboExport) -> Self {
        let DubboExport { interfaces, application, protocol, group, version, parameters } = dubbo;
        Self {
            interfaces,
            application: application.as_deref(),
            protocol: protocol.as_deref(),
            group,
            version,
            parameters,
        }
    }
}

impl<'a> CheckBody<'a> {
    fn of(check: &'a CheckDescription) -> Self {
        let mut body = Self { rise: Some(check.rise), fall: Some(check.fall), ..Self::default() };
        match &check.probe {
            ProbeDescription::Http(http) => body.set_http(http),
            ProbeDescription::Tcp { host: Some(host), port } => body.tcp = Some(authority(host, *port)),
            ProbeDescription::Tcp { host: None, port } | ProbeDescription::Forwarded { port, .. } => {
                body.tcp = Some(port.to_string());
            }
            ProbeDescription::Grpc { port, call } => {
                let GrpcCall { channel, service } = &**call;
                body.grpc = Some(service);
                body.port = Some(*port);
                body.set_channel(channel);
            }
            ProbeDescription::Exec(command) => body.exec = Some(command),
            ProbeDescription::Ttl(ttl) => body.ttl = Some(text_of(*ttl)),
        }
        if body.ttl.is_none() {
            body.interval = Some(text_of(check.interval));
            body.timeout = Some(text_of(check.timeout));
        }
        body
    }

    fn set_http(&mut self, http: &'a HttpDescription) {
        let HttpDescription { target, exchange } = http;
        let HttpExchange { channel, method, request_body, statuses, body } = exchange;
        match target {
            HttpTarget::Path { port, path } => {
                self.http = Some(path);
                self.port = Some(*port);
            }
            HttpTarget::Url(url) => self.http = Some(url.as_str()),
        }
        let statuses = statuses.iter().map(|range| format!("{}-{}", range.start(), range.end()));
        self.set_channel(channel);
        self.method = Some(method.as_str());
        self.request_body = request_body.as_ref().map(|text| text.0.as_str());
        self.status = Some(statuses.collect());
        self.body = body.as_deref();
    }

    fn set_channel(&mut self, channel: &'a Channel) {
        // `quotes_reply` is no key: it follows from where the check was written.
        let Channel { unix_socket: _, tls, headers, quotes_reply: _ } = channel;
        self.tls = Some(tls.is_some());
        if let Some(Tls { trust, server_name, identity: _ }) = tls {
            self.verify = Some(*trust != Trust::Any);
            self.server_name = server_name.as_deref();
        }
        if !headers.is_empty() {
            self.headers = Some(headers.iter().map(|(name, value)| (name.as_str(), value.0.as_str())).collect());
        }
    }
}

fn text_of(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn body_with(extra: Value) -> Value {
        let mut body = json!({ "name": "a", "port": 80 });
        body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        body
    }

    #[test]
    fn a_description_is_read_back_as_it_was_written() {
        let http = json!({
            "http": "/a?b", "port": 443, "verify": false, "method": "post", "headers": { "X-A": "b c" },
            "server_name": "a.example", "request_body": "{}",
            "status": ["2xx", 301], "body": "UP", "interval": "1500ms", "timeout": "1us 20ms", "rise": 4, "fall": 5,
        });
        let other_checks = json!([
            { "http": "/" }, { "http": "/", "tls": false }, { "http": "https://u:p@[::1]/x" }, { "tcp": 81 },
            { "tcp": "[::1]:80" }, { "grpc": "" }, { "grpc": "a.B", "port": 9, "headers": { "k": "v" } },
            { "ttl": "1m", "fall": 2 },
        ]);
        let dubbo = json!({
            "interface": "a.B", "application": "x", "protocol": "rest", "group": "g", "version": 1.5,
            "parameters": { "timeout": 5 },
        });
        for extra in [
            json!({}),
            json!({ "checks": [http], "forget_on_exit": true }),
            json!({ "port": "none", "lease": "5s" }),
            json!({ "tls_port": 80, "checks": other_checks }),
            json!({ "dubbo": dubbo, "registries": ["d"], "drained": true, "warm_up": "45d", "lease": "366d" }),
            json!({ "address": "::1", "zone": "z", "weight": 0, "enabled": false, "tags": ["${A}"] }),
            json!({ "metadata": { "k": "" }, "payload": { "$serde_json::private::RawValue": [1.5, null] } }),
        ] {
            let description = read(&body_with(extra)).unwrap();
            let written = crate::json::value_of(&Body::of(&description)).unwrap();
            assert_eq!(read(&written), Ok(description));
        }
    }

    #[test]
    fn any_scalar_serves_as_text_and_null_as_nothing() {
        let lenient = json!({ "port": "80", "enabled": "no", "tags": [1, true], "metadata": null, "zone": null });
        let strict = json!({ "enabled": false, "tags": ["1", "true"] });
        assert_eq!(read(&body_with(lenient)).unwrap(), read(&body_with(strict)).unwrap());
    }

    #[test]
    fn a_body_reads_no_variable_and_no_file() {
        assert_eq!(read(&body_with(json!({ "tags": ["${HOME}"] }))).unwrap().tags, ["${HOME}"]);
        let with_file = body_with(json!({ "checks": [{ "http": "/", "ca_file": "ca.pem" }] }));
        assert_eq!(
            read(&with_file).unwrap_err().to_string(),
            "only agent.yaml or a trusted service file can name a file"
        );
    }

    #[test]
    fn a_body_is_read_and_refused_as_the_file_is() {
        let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
        for extra in [
            json!({ "tag": [] }),
            json!({ "xyzzy": 1 }),
            json!({ "a:b": 1 }),
            json!({ "port": null }),
            json!({ "port": 1.5 }),
            json!({ "port": [1] }),
            json!({ "name": {} }),
            json!({ "tags": "a" }),
            json!({ "tags": {} }),
            json!({ "tags": [null] }),
            json!({ "metadata": [] }),
            json!({ "metadata": "a" }),
            json!({ "dubbo": 1 }),
            json!({ "checks": null }),
            json!({ "checks": [null] }),
            json!({ "checks": ["tcp"] }),
            json!({ "payload": nested(31) }),
            json!({ "payload": nested(32) }),
            json!({ "payload": { "a": [1.5, -1, u64::MAX, "1", "null"] } }),
            json!({ "registries": null }),
            json!({ "metadata": null, "tags": null, "payload": null, "dubbo": null, "lease": null }),
            json!({ "dubbo": { "interfaces": null } }),
            json!({ "dubbo": { "parameters": null } }),
            json!({ "registries": "", "zone": "", "lease": "" }),
        ] {
            let body = body_with(extra);
            let as_yaml = crate::config::yaml::parse::<ServiceFile>(&body.to_string());
            let in_file = as_yaml.and_then(|file| file.describe(&Reader::for_request()));
            let in_body = read(&body).map_err(|error| error.to_string());
            assert_eq!(in_body, in_file.map_err(|problem| problem.message), "{body}");
        }
    }
}
