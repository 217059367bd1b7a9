//! The `http`, `dns` and `metrics` sections.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::value::{FromText, Problem, Reader, Secret, Value};
use crate::net::is_host_name;

pub const DEFAULT_HTTP: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8761);

#[derive(Clone, Debug, PartialEq)]
pub struct Http {
    pub listen: SocketAddr,
    /// Names that may be registered or drained over TCP.
    pub writable: Vec<WildMatch>,
    pub allowed_hosts: Vec<WildMatch>,
    pub token: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Dns {
    pub listen: SocketAddr,
    /// In lower case, with no dot at either end.
    pub domain: String,
    /// A label that may stand before the domain, as Consul's datacenter does.
    pub datacenter: Option<String>,
    pub ttl_seconds: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metrics {
    pub listen: Option<SocketAddr>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpFile {
    listen: Option<Value<SocketAddr>>,
    #[serde(default)]
    writable: Vec<Value<WildMatch>>,
    #[serde(default)]
    allowed_hosts: Vec<Value<WildMatch>>,
    token: Option<Value<Secret>>,
    token_file: Option<Value<PathBuf>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DnsFile {
    listen: Option<Value<SocketAddr>>,
    domain: Option<Value<Domain>>,
    datacenter: Option<Value<Domain>>,
    ttl: Option<Value<Duration>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MetricsFile {
    listen: Option<Value<SocketAddr>>,
}

impl HttpFile {
    pub fn resolve(&self, reader: &Reader) -> Result<Http, Problem> {
        let http = Http {
            listen: reader.or(&self.listen, DEFAULT_HTTP)?,
            writable: reader.all(&self.writable)?,
            allowed_hosts: reader.all(&self.allowed_hosts)?,
            token: reader.secret("token", &self.token, &self.token_file)?,
        };
        match &self.listen {
            Some(listen) if !http.listen.ip().is_loopback() && http.token.is_none() => Err(listen.problem(
                "other hosts can reach this address, so it needs `http.token` or `http.token_file`; \
                 for probes and scraping alone, use `metrics.listen`",
            )),
            _ => Ok(http),
        }
    }
}

impl DnsFile {
    pub fn resolve(&self, reader: &Reader) -> Result<Dns, Problem> {
        let domain = reader.or(&self.domain, Domain("zk.internal".into()))?.0;
        Ok(Dns {
            listen: reader.or(&self.listen, (Ipv4Addr::LOCALHOST, 8753).into())?,
            datacenter: reader
                .optional(&self.datacenter)?
                .map(|label| label.0)
                .or((domain == "consul").then(|| "dc1".into())),
            domain,
            ttl_seconds: reader.or(&self.ttl, Duration::ZERO)?.as_secs() as u32,
        })
    }
}

impl MetricsFile {
    pub fn resolve(&self, reader: &Reader) -> Result<Metrics, Problem> {
        Ok(Metrics { listen: reader.optional(&self.listen)? })
    }
}

pub struct Domain(String);

impl FromText for Domain {
    fn from_text(text: &str) -> Result<Self, String> {
        let domain = text.trim().trim_matches('.').to_ascii_lowercase();
        // Room is left for the longest SRV target under it.
        let fits = is_host_name(&domain) && domain.len() <= 200;
        fits.then_some(Self(domain)).ok_or("use a DNS name such as zk.internal".into())
    }
}
