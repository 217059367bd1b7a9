//! A health check, as `health` runs it.

use std::ops::RangeInclusive;
use std::time::Duration;

use hyper::Method;
use hyper::header::HeaderMap;
use reqwest::Url;

use super::{Endpoint, Secret};

#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub probe: Probe,
    pub interval: Duration,
    pub timeout: Duration,
    pub rise: u32,
    pub fall: u32,
}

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
    /// Passes while heartbeats arrive at most this far apart.
    Ttl(Duration),
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpProbe {
    pub url: Url,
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

impl Check {
    /// A heartbeat or its absence is a verdict by itself, so `ttl` needs no run of results.
    pub fn with_defaults(probe: Probe) -> Self {
        let (rise, fall) = if matches!(probe, Probe::Ttl(_)) { (1, 1) } else { (2, 3) };
        Self { probe, interval: Duration::from_secs(2), timeout: Duration::from_secs(2), rise, fall }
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
