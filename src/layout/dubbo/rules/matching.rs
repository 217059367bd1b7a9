//! The ways in which Dubbo's rules compare names and addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use regex_lite::Regex;
use serde_json::Value;

use super::cost::Budget;
use super::yaml;
use crate::layout::dubbo::NodeError;

/// Stands for every host.
pub const ANY_HOST: &str = "0.0.0.0";

/// A match takes time in proportion to the text's length, so a longer text matches no regular expression.
const MAX_BYTES_FOR_REGEX: usize = 256;

/// A condition on a text, such as `{prefix: eu-}`.
pub struct TextMatch {
    /// Of several ways to compare, only Dubbo's first counts.
    comparison: Option<Comparison>,
    wants_empty: bool,
    wants_some: bool,
}

enum Comparison {
    Exact(String),
    Prefix(String),
    Regex(Regex),
    Any,
}

impl TextMatch {
    pub fn parse(value: &Value, budget: &mut Budget) -> Result<Self, NodeError> {
        budget.spend(1)?;
        let comparison = if let Some(text) = budget.optional_pattern(&value["exact"])? {
            Some(Comparison::Exact(text))
        } else if let Some(text) = budget.optional_pattern(&value["prefix"])? {
            Some(Comparison::Prefix(text))
        } else if let Some(text) = budget.optional_pattern(&value["regex"])? {
            Some(Comparison::Regex(budget.regex(&from_java(&text))?))
        } else {
            // Here a star is a wildcard only by itself.
            let wildcard = budget.optional_pattern(&value["wildcard"])?;
            wildcard.map(|text| if text == "*" { Comparison::Any } else { Comparison::Exact(text) })
        };
        Ok(Self { comparison, wants_empty: !value["empty"].is_null(), wants_some: !value["noempty"].is_null() })
    }

    /// An empty text is one that is missing.
    pub fn matches(&self, text: &str) -> bool {
        if text.is_empty() {
            return self.wants_empty;
        }
        match &self.comparison {
            Some(Comparison::Exact(wanted)) => text == wanted,
            Some(Comparison::Prefix(prefix)) => text.starts_with(prefix),
            Some(Comparison::Regex(regex)) => text.len() <= MAX_BYTES_FOR_REGEX && regex.is_match(text),
            Some(Comparison::Any) => true,
            None => self.wants_some && !self.wants_empty,
        }
    }
}

/// Java's expression must match the whole text, and has other names for POSIX's classes.
fn from_java(regex: &str) -> String {
    let mut whole = format!("^(?:{regex})$");
    for class in ["Alnum", "Alpha", "Digit", "Lower", "Punct", "Space", "Upper", "XDigit"] {
        whole = whole.replace(&format!(r"\p{{{class}}}"), &format!("[[:{}:]]", class.to_lowercase()));
    }
    whole
}

/// A condition on one of a provider's parameters.
pub struct ParameterMatch {
    pub key: String,
    pub value: TextMatch,
}

impl ParameterMatch {
    pub fn parse_all(list: &Value, budget: &mut Budget) -> Result<Vec<Self>, NodeError> {
        let mut conditions = Vec::new();
        for item in yaml::items(list) {
            let key = budget.optional_pattern(&item["key"])?.unwrap_or_default();
            conditions.push(Self { key, value: TextMatch::parse(&item["value"], budget)? });
        }
        Ok(conditions)
    }
}

/// A condition on a host, or on `host:port`.
pub struct AddressMatch {
    range: Option<String>,
    wildcard: Option<String>,
    exact: Option<String>,
}

impl AddressMatch {
    /// Gives `None` if there is no condition.
    pub fn parse(value: &Value, budget: &mut Budget) -> Result<Option<Self>, NodeError> {
        if !value.is_object() {
            return Ok(None);
        }
        Ok(Some(Self {
            // This is how Dubbo spells it, and it knows no `cidr`.
            range: budget.optional_pattern(&value["cird"])?,
            wildcard: budget.optional_pattern(&value["wildcard"])?,
            exact: budget.optional_pattern(&value["exact"])?,
        }))
    }

    pub fn matches_every_host(&self) -> bool {
        match &self.range {
            Some(range) => matches!(range.as_str(), "*" | "*.*.*.*" | "0.0.0.0/0"),
            None => matches!(self.wildcard.as_deref(), Some("*" | ANY_HOST)),
        }
    }

    pub fn matches_host(&self, host: &str) -> bool {
        match &self.range {
            Some(range) => is_in_range(range, host, 0),
            None => self.matches_text(host),
        }
    }

    /// Dubbo fails to take the port off before it tries a range, so none matches here but the one for all.
    pub fn matches_authority(&self, authority: &str) -> bool {
        let range = self.range.as_deref();
        matches!(range, Some("*" | "*.*.*.*")) || range == Some(authority) || self.matches_text(authority)
    }

    fn matches_text(&self, text: &str) -> bool {
        match &self.wildcard {
            Some(wildcard) => wildcard == ANY_HOST || matches_glob(wildcard, text),
            None => self.exact.as_deref() == Some(text),
        }
    }
}

/// Only the last star is a wildcard.
pub fn matches_glob(pattern: &str, text: &str) -> bool {
    match pattern.rsplit_once('*') {
        Some((prefix, suffix)) => text.starts_with(prefix) && text.ends_with(suffix),
        None => pattern == text,
    }
}

/// Whether a provider is in a network such as `10.0.0.0/8`, or fits a pattern such as `10.*.1-9.5` with any port or one.
pub fn is_in_range(pattern: &str, host: &str, port: u16) -> bool {
    let pattern = pattern.trim();
    let ip = host.parse::<IpAddr>().ok();
    if let Ok(network) = pattern.parse::<IpNet>() {
        return ip.is_some_and(|ip| network.contains(&ip));
    }
    let has_port = pattern.contains("]:") || pattern.matches(':').count() == 1;
    let mut hosts = pattern;
    if has_port && let Some((before, wanted_port)) = pattern.rsplit_once(':') {
        if wanted_port.parse() != Ok(port) {
            return false;
        }
        hosts = before;
    }
    let hosts = hosts.trim_matches(['[', ']']);
    if matches!(pattern, "*" | "*.*.*.*") || hosts == host {
        return true;
    }
    match ip {
        Some(ip) if hosts.parse() == Ok(ip) => true,
        Some(IpAddr::V4(ip)) => fits_parts(hosts.split('.'), &ip.octets().map(u16::from), 10),
        Some(IpAddr::V6(ip)) => fits_parts(hosts.split(':'), &ip.segments(), 16),
        None => false,
    }
}

/// Each pattern is a star, a number or a span of numbers.
fn fits_parts<'a>(patterns: impl Iterator<Item = &'a str> + Clone, parts: &[u16], radix: u32) -> bool {
    let fits = |pattern: &str, part: u16| {
        let (low, high) = pattern.split_once('-').unwrap_or((pattern, pattern));
        match (u16::from_str_radix(low, radix), u16::from_str_radix(high, radix)) {
            (Ok(low), Ok(high)) => (low..=high).contains(&part),
            _ => pattern == "*",
        }
    };
    patterns.clone().count() == parts.len() && patterns.zip(parts).all(|(pattern, part)| fits(pattern, *part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_take_networks_spans_and_ports() {
        for (pattern, host, expected) in [
            ("192.0.2.0/30", "192.0.2.3", true),
            ("192.0.2.0/30", "192.0.2.4", false),
            ("192.*.1-2.3:80", "192.0.2.3", true),
            ("192.*.1-2.3:81", "192.0.2.3", false),
            ("192.0.*", "192.0.2.3", false),
            ("[2001:db8::1]:80", "2001:db8:0:0:0:0:0:1", true),
            ("2001:db8:0:0:0:0:*:a-f", "2001:db8::b", true),
            ("web-1:80", "web-1", true),
            ("web-*", "web-1", false),
        ] {
            assert_eq!(is_in_range(pattern, host, 80), expected, "{pattern} {host}");
        }
    }
}
