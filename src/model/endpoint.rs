//! Hosts and ports.

use std::fmt;
use std::net::Ipv6Addr;
use std::net::{IpAddr, SocketAddr};

/// A host name or IP address, with a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

/// Why some text is not an [`Endpoint`] or a port. The message says what to write instead.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidEndpoint {
    #[error("use host:port")]
    NoPort,
    #[error("a port is a number from 1 to 65535")]
    Port,
    #[error("use host:port, with an IPv6 address in brackets")]
    Host,
}

impl Endpoint {
    /// Parses `host:port`. The port may be left out if there is a default.
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, InvalidEndpoint> {
        let (host, port) = match text.rsplit_once(':') {
            // A colon inside brackets is part of an IPv6 address.
            Some((host, port)) if !text.ends_with(']') => (host, parse_port(port)?),
            _ => (text, default_port.ok_or(InvalidEndpoint::NoPort)?),
        };
        Ok(Self { host: parse_host(host)?, port })
    }
}

fn parse_host(text: &str) -> Result<String, InvalidEndpoint> {
    if let Some(bracketed) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        let ip: Ipv6Addr = bracketed.parse().map_err(|_| InvalidEndpoint::Host)?;
        return Ok(ip.to_string());
    }
    if !is_host_name(text) {
        return Err(InvalidEndpoint::Host);
    }
    Ok(text.into())
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&authority(&self.host, self.port))
    }
}

/// Whether `text` has the form of a DNS host name, which a dotted IPv4 address has too.
pub fn is_host_name(text: &str) -> bool {
    let labels = text.strip_suffix('.').unwrap_or(text);
    text.len() <= 253 && labels.split('.').all(is_label)
}

fn is_label(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed)
}

/// Returns `host:port`, with brackets around an IPv6 address.
pub fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Returns the [`authority`], or the host alone if there is no port.
pub fn location(host: &str, port: Option<u16>) -> String {
    match port {
        Some(port) => authority(host, port),
        None => host.into(),
    }
}

pub fn parse_port(text: &str) -> Result<u16, InvalidEndpoint> {
    match text.trim().parse() {
        Ok(0) | Err(_) => Err(InvalidEndpoint::Port),
        Ok(port) => Ok(port),
    }
}

/// Only a real IP address gets through: to a proxy, `unix:/path` or `0.0.0.0` would mean something else entirely.
pub fn callable(ip: Option<IpAddr>, port: Option<u16>) -> Option<SocketAddr> {
    let ip = ip?.to_canonical();
    let port = port?;
    if port == 0 || ip.is_unspecified() {
        return None;
    }
    Some((ip, port).into())
}
