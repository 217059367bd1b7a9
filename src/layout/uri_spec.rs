//! Curator's `uriSpec`: a template for an instance's URI.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::model::{Instance, authority};

#[derive(Serialize, Deserialize)]
pub struct UriSpec<'a> {
    #[serde(borrow)]
    parts: Vec<Part<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    value: Cow<'a, str>,
    variable: bool,
}

impl<'a> UriSpec<'a> {
    pub fn parse(template: &'a str) -> Self {
        // Text and variables alternate between the braces.
        let parts = template.split(['{', '}']).enumerate().filter(|(_, value)| !value.is_empty());
        Self {
            parts: parts.map(|(position, value)| Part { value: value.into(), variable: position % 2 == 1 }).collect(),
        }
    }

    /// Curator switches the scheme for an instance with a TLS port but not the port, and adds no brackets.
    pub fn for_instance(instance: &Instance) -> Self {
        Self::parse(
            match (instance.address.contains(':'), instance.tls_port.is_some_and(|tls| Some(tls) != instance.port)) {
                (false, false) => "{scheme}://{address}:{port}",
                (false, true) => "{scheme}://{address}:{ssl-port}",
                (true, false) => "{scheme}://[{address}]:{port}",
                (true, true) => "{scheme}://[{address}]:{ssl-port}",
            },
        )
    }

    /// The URI, unless it says no more than the instance's address and ports.
    pub fn unusual_uri(&self, name: &str, instance: &Instance) -> Option<String> {
        let scheme = if instance.tls_port.is_some() { "https" } else { "http" };
        let (mut uri, mut digits) = (String::with_capacity(48), itoa::Buffer::new());
        for part in &self.parts {
            uri.push_str(match (part.variable, &*part.value) {
                (false, text) => text,
                (true, "scheme") => scheme,
                (true, "name") => name,
                (true, "id") => &instance.id,
                (true, "address") => &instance.address,
                (true, "port") => instance.port.map_or("", |port| digits.format(port)),
                (true, "ssl-port") => instance.tls_port.map_or("", |port| digits.format(port)),
                (true, "[") => "{",
                (true, "]") => "}",
                (true, _) => "",
            });
        }
        let usual = instance
            .tls_port
            .or(instance.port)
            .map(|port| format!("{scheme}://{}", authority(&instance.address, port)));
        (!uri.is_empty() && Some(&uri) != usual.as_ref()).then_some(uri)
    }
}
