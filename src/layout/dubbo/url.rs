//! Dubbo's URLs, which are escaped once as a whole to make a node's name.

use std::collections::BTreeMap;

use super::{GROUP, INTERFACE, NodeError, ProviderError, ServiceKey, VERSION};
use crate::model::labels::Labels;

/// The parts of a URL that is no longer escaped.
pub struct Url<'a> {
    pub protocol: &'a str,
    /// `host` or `host:port`.
    pub authority: &'a str,
    pub path: &'a str,
    pub parameters: BTreeMap<&'a str, &'a str>,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Result<Self, NodeError> {
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let (protocol, rest) = base.split_once("://").ok_or(NodeError::NotAUrl)?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // Credentials are dropped, so that they reach no lookup.
        let authority = authority.rsplit_once('@').map_or(authority, |(_, authority)| authority);
        let mut parameters = BTreeMap::new();
        for (key, value) in query.split(['&', ';']).filter_map(|pair| pair.split_once('=')) {
            if let Some(key) = key.strip_prefix("default.") {
                parameters.entry(key).or_insert(value);
            } else {
                parameters.insert(key, value);
            }
        }
        Ok(Self { protocol, authority, path, parameters })
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.parameters.get(key).copied().filter(|value| !value.is_empty())
    }

    /// The service that the URL is about.
    pub fn service_key(&self) -> ServiceKey<'a> {
        let get = |key| self.get(key).unwrap_or_default();
        ServiceKey { interface: self.get(INTERFACE).unwrap_or(self.path), group: get(GROUP), version: get(VERSION) }
    }
}

/// The escaped URL that names a node. Parameters with an empty value are left out.
pub fn node_name(protocol: &str, authority: &str, path: &str, parameters: &Labels) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let pairs: Vec<String> = given.map(|(key, value)| format!("{key}={value}")).collect();
    let query = pairs.join("&");
    encode(&format!("{protocol}://{authority}/{path}?{query}"))
}

/// The text of the URL that names the node at `path`.
pub fn in_path(path: &str) -> Result<String, NodeError> {
    let name = path.rsplit('/').next().unwrap_or_default();
    decode(name).ok_or(NodeError::NameNotUtf8)
}

/// An address as a URL has it, with brackets around an IPv6 one.
pub fn host(address: &str) -> String {
    if address.contains(':') { format!("[{address}]") } else { address.into() }
}

/// Gives the same bytes as Java's `URLEncoder`, which matters: consumers search the escaped text.
pub fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub fn decode(name: &str) -> Option<String> {
    let with_spaces = name.replace('+', " ");
    let decoded = percent_encoding::percent_decode_str(&with_spaces).decode_utf8().ok()?;
    Some(decoded.into_owned())
}

/// Refuses a parameter that consumers would not get back, or over which they would lose others.
pub fn check_parameter(key: &str, value: &str) -> Result<(), ProviderError> {
    let pair = format!("{key}={value}");
    if let Some(separator) = pair.chars().find(|c| "&;#".contains(*c)) {
        return Err(ProviderError::Separator { key: key.into(), separator });
    }
    if key.contains('=') {
        return Err(ProviderError::Separator { key: key.into(), separator: '=' });
    }
    if let Some(word) = ["pid=", "timestamp="].into_iter().find(|word| pair.contains(word)) {
        return Err(ProviderError::StrippedWord { key: key.into(), word });
    }
    if key.trim().is_empty() {
        return Err(ProviderError::UnnamedParameter);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escapes_as_java_does() {
        assert_eq!(encode("a.B-c_*1 ~$é/"), "a.B-c_*1+%7E%24%C3%A9%2F");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn parameters_that_pass_the_check_survive(
            mut parameters in proptest::collection::btree_map("[a-z=&?%+ ]{1,5}", "[a-z=&;?%+/@: é]{1,9}", 0..6),
        ) {
            parameters.retain(|key, value| check_parameter(key, value).is_ok());
            let text = in_path(&format!("/d/{}", node_name("tri", "[::1]:80", "a.B$C", &parameters))).unwrap();
            let url = Url::parse(&text).unwrap();
            prop_assert_eq!((url.protocol, url.authority, url.path), ("tri", "[::1]:80", "a.B$C"));
            prop_assert!(url.parameters.into_iter().eq(parameters.iter().map(|(key, value)| (&**key, &**value))));
        }
    }
}
