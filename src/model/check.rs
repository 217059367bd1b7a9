//! A health check: as a service's source describes it, and as `health` runs it.

use std::ops::RangeInclusive;
use std::time::Duration;

use hyper::Method;
use hyper::header::HeaderMap;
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
    Grpc {
        target: Endpoint,
        service: String,
        tls: Option<Trust>,
    },
    Exec(Vec<String>),
    /// It passes while heartbeats arrive at most this far apart.
    Ttl(Duration),
}

/// An HTTP request, and the replies that pass.
#[derive(Clone, Debug, PartialEq)]
pub struct HttpProbe {
    pub url: Url,
    /// The host and port of `url`.
    pub target: Endpoint,
    pub tls: Option<Trust>,
    pub method: Method,
    pub headers: HeaderMap,
    pub statuses: Vec<RangeInclusive<u16>>,
    /// Text that the body must contain.
    pub body: Option<String>,
    /// Whether a failure's output may hold the start of the body.
    pub quotes_body: bool,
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
    Grpc {
        port: u16,
        service: String,
        tls: Option<Trust>,
    },
    Exec(Vec<String>),
    Ttl(Duration),
}

/// An [`HttpProbe`] that may refer to its service's address without naming it.
#[derive(Clone, Debug, PartialEq)]
pub struct HttpDescription {
    pub target: HttpTarget,
    pub tls: Option<Trust>,
    pub method: Method,
    pub headers: HeaderMap,
    pub statuses: Vec<RangeInclusive<u16>>,
    pub body: Option<String>,
    pub quotes_body: bool,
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

impl Probe {
    /// The socket that it connects to.
    pub fn target(&self) -> Option<&Endpoint> {
        match self {
            Self::Http(http) => Some(&http.target),
            Self::Tcp(target) | Self::Grpc { target, .. } => Some(target),
            Self::Exec(_) | Self::Ttl(_) => None,
        }
    }

    /// Its kind and its subject, less the URL credentials, query and arguments that may hold a secret.
    pub fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Http(http) => ("http", format!("{}://{}{}", http.url.scheme(), http.target, http.url.path())),
            Self::Tcp(target) => ("tcp", target.to_string()),
            Self::Grpc { target, service, .. } => ("grpc", format!("{target}/{service}")),
            Self::Exec(command) => ("exec", command.first().cloned().unwrap_or_default()),
            Self::Ttl(ttl) => ("ttl", humantime::format_duration(*ttl).to_string()),
        }
    }
}
