//! The `http`, `dns` and `metrics` sections.

mod writable;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

use self::writable::WritableFile;
pub use self::writable::{UserId, Writable};
use super::value::{FromText, InvalidValue, Problem, Reader, Value, or_empty};
use crate::model::{Secret, is_host_name};

pub const DEFAULT_HTTP: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8761);
pub const DEFAULT_DNS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8753);
const MAX_RESOLVERS: usize = 4;
const RESOLVER_PORT: u16 = 53;
/// This leaves room for the longest SRV target under the domain.
const MAX_DOMAIN_BYTES: usize = 200;

/// The HTTP listener. Unless it is on loopback, it has a token.
#[derive(Clone, Debug, PartialEq)]
pub struct Http {
    pub listen: SocketAddr,
    pub writable: Vec<Writable>,
    pub allowed_hosts: Vec<WildMatch>,
    pub token: Option<Secret>,
}

/// The DNS server.
#[derive(Clone, Debug, PartialEq)]
pub struct Dns {
    pub listen: SocketAddr,
    /// This is in lower case, with no dot at either end.
    pub domain: String,
    /// A label that may stand before the domain, as Consul's datacenter does.
    pub datacenter: Option<String>,
    pub ttl_seconds: u32,
    /// The resolvers for names outside `domain`.
    pub forward: Vec<SocketAddr>,
    /// Who may use them, beside loopback.
    pub forward_for: Vec<IpNet>,
}

impl Dns {
    pub fn forwards_for(&self, client: IpAddr) -> bool {
        let client = client.to_canonical();
        !self.forward.is_empty() && (client.is_loopback() || self.forward_for.iter().any(|net| net.contains(&client)))
    }
}

/// The optional listener for probes and scraping.
#[derive(Clone, Debug, PartialEq)]
pub struct Metrics {
    pub listen: Option<SocketAddr>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpFile {
    /// Any address but loopback needs a token. A change needs a restart. Default: 127.0.0.1:8761.
    listen: Option<Value<SocketAddr>>,
    /// The names that may be registered or drained over TCP, with `*` for any text. An entry with `name` and `users`
    /// admits only those local users.
    #[serde(default, deserialize_with = "or_empty")]
    writable: Vec<WritableFile>,
    /// The names to accept as `Host` beside localhost and IP addresses, with `*` for any text.
    #[serde(default, deserialize_with = "or_empty")]
    allowed_hosts: Vec<Value<WildMatch>>,
    /// What each request over TCP must carry, as a bearer token or a Basic password.
    token: Option<Value<Secret>>,
    /// A file with the token, instead.
    token_file: Option<Value<PathBuf>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DnsFile {
    /// For UDP and TCP. A change needs a restart. Default: 127.0.0.1:8753.
    listen: Option<Value<SocketAddr>>,
    /// As in `orders.service.zk.internal`. Default: zk.internal.
    domain: Option<Value<Domain>>,
    /// A label that may stand before the domain, as in Consul. Default: dc1 with the domain `consul`, else none.
    datacenter: Option<Value<Domain>>,
    /// For negative answers too. Default: 0s.
    ttl: Option<Value<Duration>>,
    /// Up to four resolvers, each an IP address with an optional port, for names outside `domain`.
    #[serde(default, deserialize_with = "or_empty")]
    forward: Vec<Value<ResolverAddress>>,
    /// The addresses and networks, beside loopback, whose queries may be forwarded.
    #[serde(default, deserialize_with = "or_empty")]
    forward_for: Vec<Value<IpNet>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MetricsFile {
    /// An address such as 0.0.0.0:9761. A change needs a restart.
    listen: Option<Value<SocketAddr>>,
}

impl HttpFile {
    pub fn resolve(&self, reader: &Reader) -> Result<Http, Problem> {
        let http = Http {
            listen: reader.or(&self.listen, DEFAULT_HTTP)?,
            writable: WritableFile::resolve_all(&self.writable, reader)?,
            allowed_hosts: reader.all_given(&self.allowed_hosts)?,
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
        let listen = reader.or(&self.listen, DEFAULT_DNS)?;
        let forward = self.resolvers(listen, reader)?;
        let forward_for = reader.all_given(&self.forward_for)?;
        let datacenter = match reader.optional(&self.datacenter)? {
            Some(Domain(label)) => Some(label),
            None if domain == "consul" => Some("dc1".into()),
            None => None,
        };
        let ttl_seconds = reader.or(&self.ttl, Duration::ZERO)?.as_secs() as u32;
        Ok(Dns { listen, domain, datacenter, ttl_seconds, forward, forward_for })
    }

    fn resolvers(&self, listen: SocketAddr, reader: &Reader) -> Result<Vec<SocketAddr>, Problem> {
        let is_ours = |ip: IpAddr| ip == listen.ip() || (ip.is_loopback() && listen.ip().is_unspecified());
        let mut resolvers = Vec::new();
        for value in &self.forward {
            let Some(ResolverAddress(address)) = reader.unless_empty(value)? else { continue };
            if address.port() == listen.port() && is_ours(address.ip()) {
                return Err(value.problem("this is the agent's own `dns.listen`; name another resolver"));
            }
            if resolvers.len() == MAX_RESOLVERS {
                return Err(value.problem(format!("the limit is {MAX_RESOLVERS} resolvers")));
            }
            resolvers.push(address);
        }
        Ok(resolvers)
    }
}

impl MetricsFile {
    pub fn resolve(&self, reader: &Reader) -> Result<Metrics, Problem> {
        Ok(Metrics { listen: reader.optional(&self.listen)? })
    }
}

/// An upstream resolver. It is never a host name, which the agent might have to ask itself about.
pub struct ResolverAddress(SocketAddr);

impl FromText for ResolverAddress {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let address = match text.trim().parse::<IpAddr>() {
            Ok(ip) => Ok(SocketAddr::new(ip, RESOLVER_PORT)),
            Err(_) => SocketAddr::from_text(text),
        };
        match address {
            Ok(address) if address.port() != 0 && !address.ip().is_unspecified() => Ok(Self(address)),
            _ => Err("use a resolver's IP address, such as 192.0.2.53 or 192.0.2.53:5353".into()),
        }
    }
}

impl FromText for IpNet {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let text = text.trim();
        if let Ok(ip) = text.parse::<IpAddr>() {
            return Ok(ip.into());
        }
        text.parse().map_err(|_| "use an IP address or a network, such as 10.0.0.0/8".into())
    }
}

/// A DNS name in lower case, with no dot at either end.
pub struct Domain(String);

impl FromText for Domain {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let domain = text.trim().trim_matches('.').to_ascii_lowercase();
        if !is_host_name(&domain) || domain.len() > MAX_DOMAIN_BYTES {
            return Err("use a DNS name such as zk.internal".into());
        }
        Ok(Self(domain))
    }
}
