//! Dubbo's URLs, which are escaped once as a whole to make a node's name.

use std::collections::BTreeMap;

use crate::model::labels::Labels;

pub struct Url<'a> {
    pub protocol: &'a str,
    /// `host` or `host:port`.
    pub authority: &'a str,
    pub path: &'a str,
    pub parameters: BTreeMap<&'a str, &'a str>,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let (protocol, rest) = base.split_once("://").ok_or("its name is not a Dubbo URL")?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // Credentials are dropped, so that they reach no lookup.
        let authority = authority.rsplit_once('@').map_or(authority, |(_, authority)| authority);
        let mut parameters = BTreeMap::new();
        for (key, value) in query.split(['&', ';']).filter_map(|pair| pair.split_once('=')) {
            match key.strip_prefix("default.") {
                Some(key) => _ = parameters.entry(key).or_insert(value),
                None => _ = parameters.insert(key, value),
            }
        }
        Ok(Self { protocol, authority, path, parameters })
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.parameters.get(key).copied()
    }
}

pub fn node_name(protocol: &str, authority: &str, path: &str, parameters: &Labels) -> String {
    let pairs = parameters.iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!("{key}={value}"));
    encode(&format!("{protocol}://{authority}/{path}?{}", pairs.collect::<Vec<_>>().join("&")))
}

/// The text of the URL that names the node at `path`.
pub fn in_path(path: &str) -> Result<String, String> {
    decode(path.rsplit('/').next().unwrap_or_default()).ok_or("its name is not UTF-8 once decoded".into())
}

pub fn host(address: &str) -> String {
    if address.contains(':') { format!("[{address}]") } else { address.into() }
}

/// The same bytes as Java's `URLEncoder`, which matters: consumers search the escaped text.
pub fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub fn decode(name: &str) -> Option<String> {
    percent_encoding::percent_decode_str(&name.replace('+', " ")).decode_utf8().ok().map(String::from)
}

/// Says why consumers would not get a parameter back, or would lose others over it.
pub fn check_parameter(key: &str, value: &str) -> Result<(), String> {
    let pair = format!("{key}={value}");
    if let Some(separator) = pair.chars().find(|c| "&;#".contains(*c)).or(key.contains('=').then_some('=')) {
        return Err(format!("Dubbo's {key:?} cannot contain `{separator}`: consumers split a provider's URL there"));
    }
    match ["pid=", "timestamp="].into_iter().find(|word| pair.contains(word)) {
        Some(word) => Err(format!(
            "Dubbo's {key:?} would put `{word}` in the provider's URL; Dubbo 3 cuts that out wherever it stands, \
             and garbles the next parameter"
        )),
        None if key.trim().is_empty() => Err("a Dubbo parameter needs a name".into()),
        None => Ok(()),
    }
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
