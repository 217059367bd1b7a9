//! Curator's `uriSpec`: a template for an instance's URI.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::DecodeError;
use super::parse::bare_host;
use crate::model::Instance;

/// The name of the variable that carries an attachment starts with this.
const ATTACHMENT: &str = "zoocar:";

/// A list of literal texts and variables. Every version of Curator renders an unknown variable as nothing.
#[derive(Serialize, Deserialize)]
pub struct UriSpec<'a> {
    #[serde(borrow)]
    parts: Vec<Part<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    value: Cow<'a, str>,
    #[serde(default)]
    variable: bool,
}

/// What the variables stand for, as the node has it. Curator renders a field that is null as nothing.
pub struct Variables<'a> {
    pub name: &'a str,
    pub id: &'a str,
    pub address: &'a str,
    pub port: Option<u16>,
    pub tls_port: Option<u16>,
    pub registration_time: i64,
    pub service_type: &'a str,
}

impl<'a> UriSpec<'a> {
    pub fn parse(template: &'a str) -> Self {
        let mut parts = Vec::new();
        // Text and variables alternate between the braces.
        for (position, value) in template.split(['{', '}']).enumerate() {
            if !value.is_empty() {
                parts.push(Part { value: value.into(), variable: position % 2 == 1 });
            }
        }
        Self { parts }
    }

    /// Curator switches the scheme for an instance with a TLS port but not the port, and adds no brackets.
    pub fn for_instance(instance: &Instance) -> Self {
        let is_ipv6 = instance.address.contains(':');
        let has_own_tls_port = instance.tls_port.is_some_and(|tls| Some(tls) != instance.port);
        let template = match (is_ipv6, has_own_tls_port) {
            (false, false) => "{scheme}://{address}:{port}",
            (false, true) => "{scheme}://{address}:{ssl-port}",
            (true, false) => "{scheme}://[{address}]:{port}",
            (true, true) => "{scheme}://[{address}]:{ssl-port}",
        };
        Self::parse(template)
    }

    /// Adds text that other agents can read, and that leaves the URI as it is.
    pub fn attach(&mut self, text: &str) {
        self.parts.push(Part { value: format!("{ATTACHMENT}{text}").into(), variable: true });
    }

    pub fn attachment(&self) -> Option<&str> {
        self.parts.iter().filter(|part| part.variable).find_map(|part| part.value.strip_prefix(ATTACHMENT))
    }

    /// The URI, unless it says no more than the instance's address and ports. It has at most `limit` bytes.
    pub fn unusual_uri(&self, variables: &Variables, limit: usize) -> Result<Option<String>, DecodeError> {
        let Variables { address, port, tls_port, .. } = *variables;
        let scheme = if tls_port.is_some() { "https" } else { "http" };
        let mut uri = String::with_capacity(48);
        let mut digits = itoa::Buffer::new();
        for part in &self.parts {
            let text = match (part.variable, &*part.value) {
                (false, text) => text,
                (true, "scheme") => scheme,
                (true, "name") => variables.name,
                (true, "id") => variables.id,
                (true, "address") => address,
                (true, "port") => port.map_or("", |port| digits.format(port)),
                (true, "ssl-port") => tls_port.map_or("", |port| digits.format(port)),
                (true, "registration-time-utc") => digits.format(variables.registration_time),
                (true, "service-type") => &variables.service_type.to_ascii_lowercase(),
                (true, "[") => "{",
                (true, "]") => "}",
                (true, _) => "",
            };
            if uri.len() + text.len() > limit {
                return Err(DecodeError::UriTooLong { limit });
            }
            uri.push_str(text);
        }
        let is_usual = tls_port.or(port).is_some_and(|port| is_origin(&uri, scheme, address, port));
        Ok((!uri.is_empty() && !is_usual).then_some(uri))
    }
}

/// Whether the URI has just these parts. Curator adds no brackets to an IPv6 address, so they may be missing.
fn is_origin(uri: &str, scheme: &str, address: &str, port: u16) -> bool {
    let Some((found_scheme, authority)) = uri.split_once("://") else { return false };
    let Some((host, found_port)) = authority.rsplit_once(':') else { return false };
    found_scheme == scheme && bare_host(host) == bare_host(address) && found_port.parse() == Ok(port)
}
