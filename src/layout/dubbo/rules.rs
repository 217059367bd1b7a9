//! Operators' overrides of a provider's weight and state: `override://` URLs, and YAML in the config centre.

mod yaml;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use wildmatch::WildMatch;

use super::url::{self, Url};
use super::{APPLICATION, Dubbo, GROUP, NodeError, ServiceKey, VERSION};
use crate::layout::payloads::is_true;
use crate::model::labels::{self, WEIGHT};
use crate::model::{Instance, authority};
use crate::store::below;

pub const EXTENSION: &str = ".configurators";
pub const CATEGORY: &str = "configurators";

/// Every provider is compared with every rule, address and name in a node.
pub const MAX_COMPARISONS: usize = 2048;
/// A wildcard match can take the pattern's length times the host's.
pub const MAX_WILDCARD_BYTES: usize = 64;

/// The rules in force, by the path of their node.
#[derive(Clone, Default, PartialEq)]
pub struct Rules(BTreeMap<String, Vec<Rule>>);

/// One override: the providers that it selects, and what it does to them.
#[derive(Clone, Default, PartialEq)]
struct Rule {
    /// A provider must match one pattern of each list.
    addresses: Vec<Vec<Pattern>>,
    /// `None` matches any.
    group: Option<String>,
    version: Option<String>,
    /// An empty list matches any.
    applications: Vec<String>,
    services: Vec<String>,
    priority: i64,
    weight: Option<u32>,
    disabled: Option<bool>,
}

#[derive(Clone, PartialEq)]
enum Pattern {
    Any,
    /// It is matched against the host, and against `host:port`.
    Text(WildMatch),
    Network(IpNet),
}

impl Rules {
    pub fn remove(&mut self, path: &str) {
        self.0.remove(path);
    }

    /// Adds the rules of a node. A node that is broken adds none.
    pub fn insert(&mut self, path: &str, data: &[u8]) -> Result<(), NodeError> {
        let is_yaml = path.ends_with(EXTENSION) && !path.contains("%3A%2F%2F");
        let rules = if is_yaml { yaml::parse(data)? } else { Vec::from_iter(from_url(path)?) };
        check_cost(&rules)?;
        if !rules.is_empty() {
            self.0.insert(path.into(), rules);
        }
        Ok(())
    }

    /// Applies the rules that select a provider.
    ///
    /// Later rules win, in Dubbo's order: URLs, the application's YAML, the interface's YAML. Within each of those,
    /// the more specific rule wins.
    pub fn apply(&self, dubbo: &Dubbo, provider: &mut Instance) {
        if self.0.is_empty() {
            return;
        }
        let directory = dubbo.category(ServiceKey::of(&provider.metadata).interface, CATEGORY);
        let urls = self.0.iter().filter(|(path, _)| below(path, &directory).is_some());
        let mut matching = select(urls.flat_map(|(_, rules)| rules), provider);
        for path in dubbo.rule_paths(&provider.metadata) {
            if let Some(rules) = self.0.get(&path) {
                matching.extend(select(rules.iter(), provider));
            }
        }
        if let Some(weight) = matching.iter().rev().find_map(|rule| rule.weight) {
            provider.weight = weight;
        }
        if matching.iter().rev().find_map(|rule| rule.disabled) == Some(true) {
            provider.enabled = false;
        }
    }
}

/// The rules that match a provider, with the one that wins last.
fn select<'a>(rules: impl Iterator<Item = &'a Rule>, provider: &Instance) -> Vec<&'a Rule> {
    let mut matching: Vec<_> = rules.filter(|rule| rule.matches(provider)).collect();
    matching.sort_by_key(|rule| (rule.is_specific(), rule.priority));
    matching
}

impl Rule {
    fn matches(&self, provider: &Instance) -> bool {
        let key = ServiceKey::of(&provider.metadata);
        let application = provider.metadata.get(APPLICATION).unwrap_or_default();
        (self.applications.is_empty() || self.applications.iter().any(|wanted| wanted == application))
            && self.group.as_deref().is_none_or(|wanted| wanted == key.group)
            && self.version.as_deref().is_none_or(|wanted| wanted == key.version)
            && (self.services.is_empty() || self.services.contains(&key.text()))
            && self.addresses.iter().all(|patterns| patterns.iter().any(|pattern| pattern.matches(provider)))
    }

    fn is_specific(&self) -> bool {
        self.addresses.iter().any(|patterns| !patterns.contains(&Pattern::Any))
    }

    /// Sets the rule's effects from its parameters. Gives `None` if it changes nothing that a lookup shows.
    fn with_effects<'a>(self, parameter: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let weight = parameter(WEIGHT).and_then(labels::weight);
        let disabled = parameter("disabled").map(is_true);
        if weight.is_none() && disabled.is_none() {
            return None;
        }
        Some(Self { weight, disabled, ..self })
    }
}

impl Pattern {
    fn new(text: &str) -> Self {
        let text = text.trim();
        if matches!(text, "*" | "0.0.0.0" | "0.0.0.0:*" | "0.0.0.0:0") {
            Self::Any
        } else if let Some(port) = text.strip_prefix("0.0.0.0:") {
            Self::Text(WildMatch::new(&format!("*:{port}")))
        } else if let Ok(network) = text.parse() {
            Self::Network(network)
        } else {
            Self::Text(WildMatch::new(text))
        }
    }

    fn matches(&self, provider: &Instance) -> bool {
        let host = &*provider.address;
        match self {
            Self::Any => true,
            Self::Text(text) => text.matches(host) || text.matches(&authority(host, provider.port.unwrap_or(0))),
            Self::Network(network) => host.parse::<IpAddr>().is_ok_and(|ip| network.contains(&ip)),
        }
    }
}

/// Refuses a node whose rules would take too long to apply.
fn check_cost(rules: &[Rule]) -> Result<(), NodeError> {
    let patterns = || rules.iter().flat_map(|rule| &rule.addresses).flatten();
    let names: usize = rules.iter().map(|rule| rule.applications.len() + rule.services.len()).sum();
    if rules.len() + patterns().count() + names > MAX_COMPARISONS {
        return Err(NodeError::TooManyRules);
    }
    for pattern in patterns() {
        if let Pattern::Text(text) = pattern
            && text.pattern_chars().len() > MAX_WILDCARD_BYTES
            && text.pattern_chars().contains(&'*')
        {
            return Err(NodeError::WildcardTooLong);
        }
    }
    Ok(())
}

/// The rule in a node's name. It is `None` if the rule does nothing to providers.
fn from_url(path: &str) -> Result<Option<Rule>, NodeError> {
    let text = url::in_path(path)?;
    let url = Url::parse(&text)?;
    if url.protocol != "override" {
        return Err(NodeError::NotAnOverride);
    }
    let address = Pattern::new(url.authority);
    // A host with no port names a consumer.
    let names_a_consumer = address != Pattern::Any && !url.authority.contains(':');
    // Here `enabled` is about the rule, and not about the provider.
    let is_enabled = url.get("enabled").is_none_or(is_true);
    if names_a_consumer || !is_enabled {
        return Ok(None);
    }
    let unless_any = |value: Option<&str>| value.filter(|value| *value != "*").map(String::from);
    let rule = Rule {
        addresses: vec![vec![address]],
        applications: unless_any(url.get(APPLICATION)).into_iter().collect(),
        group: unless_any(url.get(GROUP).or(Some(""))),
        version: unless_any(url.get(VERSION).or(Some(""))),
        priority: url.get("priority").and_then(|priority| priority.parse().ok()).unwrap_or(0),
        ..Rule::default()
    };
    Ok(rule.with_effects(|key| url.get(key)))
}
