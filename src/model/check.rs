//! A health check: as a service's source describes it, and as `health` runs it.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use hyper::Method;
use reqwest::Url;

use super::{Endpoint, Secret};

/// A probe, when to run it, and how many results in a row change the verdict.
#[derive(Clone, Debug, PartialEq)]
pub struct Check<P = Probe> {
    pub probe: P,
    pub interval: Duration,
    pub timeout: Duration,
    /// The passes in a row that bring a service back.
    pub rise: u32,
    /// The failures in a row that take a service out.
    pub fall: u32,
}

/// A check of a service whose address is not yet filled in.
pub type CheckDescription = Check<ProbeDescription>;

/// One way to ask whether a service works.
#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Http(Box<HttpProbe>),
    Tcp(Endpoint),
    /// A TCP check of a port that a proxy may hold. A hang-up fails it if all of the proxy's `backends` refuse.
    Forwarded {
        target: Endpoint,
        backends: Box<[SocketAddr]>,
    },
    Grpc {
        target: Endpoint,
        call: Box<GrpcCall>,
    },
    Exec(Vec<String>),
    /// It passes while heartbeats arrive at most this far apart.
    Ttl(Duration),
}

/// An HTTP exchange, and where it takes place.
#[derive(Clone, Debug, PartialEq)]
pub struct HttpProbe {
    pub url: Url,
    /// The host and port of `url`.
    pub target: Endpoint,
    pub exchange: HttpExchange,
}

/// An HTTP request, and the replies that pass.
#[derive(Clone, Debug, PartialEq)]
pub struct HttpExchange {
    pub channel: Channel,
    pub method: Method,
    pub request_body: Option<Secret>,
    pub statuses: Vec<RangeInclusive<u16>>,
    /// Text that the reply's body must contain.
    pub body: Option<String>,
}

/// A call of gRPC's health service.
#[derive(Clone, Debug, PartialEq)]
pub struct GrpcCall {
    pub channel: Channel,
    /// The name to ask about. An empty one stands for the whole server.
    pub service: String,
}

/// How an `http` or a `grpc` check talks to its server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Channel {
    /// With this, the target's host and port are only named in the request.
    pub unix_socket: Option<PathBuf>,
    pub tls: Option<Tls>,
    /// These are valid in HTTP. The names keep their letter case, since some servers mind it.
    pub headers: Vec<(String, Secret)>,
    /// Whether a failure's output may hold text from the reply.
    pub quotes_reply: bool,
}

/// The settings of a check that uses TLS.
#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub trust: Trust,
    /// The name to ask for and to verify, in place of the host's.
    pub server_name: Option<String>,
    pub identity: Option<Identity>,
}

/// A client certificate and its key, as PEM.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub chain: Secret,
    pub key: Secret,
}

/// Which certificates a check accepts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    System,
    Pem(Secret),
    Any,
}

/// A [`Probe`] that may refer to its service's address without naming it.
#[derive(Clone, Debug, PartialEq)]
pub enum ProbeDescription {
    Http(Box<HttpDescription>),
    /// A `host` of `None` stands for the service's address.
    Tcp {
        host: Option<String>,
        port: u16,
    },
    Forwarded {
        port: u16,
        backends: Box<[SocketAddr]>,
    },
    Grpc {
        port: u16,
        call: Box<GrpcCall>,
    },
    Exec(Vec<String>),
    Ttl(Duration),
}

/// An [`HttpProbe`] that may refer to its service's address without naming it.
#[derive(Clone, Debug, PartialEq)]
pub struct HttpDescription {
    pub target: HttpTarget,
    pub exchange: HttpExchange,
}

/// Where an `http` check sends its request.
#[derive(Clone, Debug, PartialEq)]
pub enum HttpTarget {
    /// A path on the service's address.
    Path {
        port: u16,
        path: String,
    },
    Url(Url),
}

impl<P> Check<P> {
    /// The defaults of a check that the agent runs.
    pub fn polled(probe: P) -> Self {
        Self { probe, interval: Duration::from_secs(2), timeout: Duration::from_secs(2), rise: 2, fall: 3 }
    }

    /// The defaults of a `ttl` check. A heartbeat or its absence is a verdict by itself, so one result decides.
    pub fn awaiting_heartbeats(probe: P) -> Self {
        Self { rise: 1, fall: 1, ..Self::polled(probe) }
    }

    /// The same timing and thresholds for another probe.
    pub fn with_probe<Q>(&self, probe: Q) -> Check<Q> {
        Check { probe, interval: self.interval, timeout: self.timeout, rise: self.rise, fall: self.fall }
    }
}

impl Check {
    pub fn with_defaults(probe: Probe) -> Self {
        match probe {
            Probe::Ttl(_) => Self::awaiting_heartbeats(probe),
            _ => Self::polled(probe),
        }
    }

    /// Whether the agent runs it, as opposed to waiting for heartbeats.
    pub fn is_polled(&self) -> bool {
        !matches!(self.probe, Probe::Ttl(_))
    }
}

impl Channel {
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(given, _)| given.eq_ignore_ascii_case(name))?;
        Some(&value.0)
    }

    /// The values may be secret.
    pub fn header_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|(name, value)| (name.as_str(), value.0.as_str()))
    }

    pub fn server_name(&self) -> Option<&str> {
        self.tls.as_ref()?.server_name.as_deref()
    }
}

impl Probe {
    /// The host and port that it connects to.
    pub fn target(&self) -> Option<&Endpoint> {
        match self {
            _ if self.unix_socket().is_some() => None,
            Self::Http(http) => Some(&http.target),
            Self::Tcp(target) | Self::Forwarded { target, .. } | Self::Grpc { target, .. } => Some(target),
            Self::Exec(_) | Self::Ttl(_) => None,
        }
    }

    pub fn channel(&self) -> Option<&Channel> {
        match self {
            Self::Http(http) => Some(&http.exchange.channel),
            Self::Grpc { call, .. } => Some(&call.channel),
            Self::Tcp(_) | Self::Forwarded { .. } | Self::Exec(_) | Self::Ttl(_) => None,
        }
    }

    pub fn unix_socket(&self) -> Option<&PathBuf> {
        self.channel()?.unix_socket.as_ref()
    }

    /// Its kind and its subject, less the URL credentials, query and arguments that may hold a secret.
    pub fn describe(&self) -> (&'static str, String) {
        let (kind, mut subject) = match self {
            Self::Http(http) => ("http", format!("{}://{}{}", http.url.scheme(), http.target, http.url.path())),
            Self::Tcp(target) | Self::Forwarded { target, .. } => ("tcp", target.to_string()),
            Self::Grpc { target, call } => ("grpc", format!("{target}/{}", call.service)),
            Self::Exec(command) => ("exec", command.first().cloned().unwrap_or_default()),
            Self::Ttl(ttl) => ("ttl", humantime::format_duration(*ttl).to_string()),
        };
        if let Some(path) = self.unix_socket() {
            subject += &format!(" through {}", path.display());
        }
        (kind, subject)
    }
}

/// Joins the two parts of [`Probe::describe`]. A URL names its kind by itself.
pub fn label(kind: &str, subject: &str) -> String {
    if kind == "http" { subject.into() } else { format!("{kind} {subject}") }
}
