//! Operators' overrides of a provider's weight and state: `override://` URLs, and YAML in the config centre.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use serde::de::IgnoredAny;
use wildmatch::WildMatch;

use super::url::{self, Url};
use super::{APPLICATION, Dubbo, GROUP, ServiceKey, VERSION, is_true};
use crate::model::labels::{self, WEIGHT};
use crate::model::{Instance, authority};
use crate::store::below;

pub const EXTENSION: &str = ".configurators";
pub const CATEGORY: &str = "configurators";

/// Every provider is compared with every rule, address and name in a node.
const MAX_COMPARISONS: usize = 2048;
/// A wildcard match can take the pattern's length times the host's.
const MAX_WILDCARD_BYTES: usize = 64;

/// The rules in force, by the path of their node.
#[derive(Clone, Default, PartialEq)]
pub struct Rules(BTreeMap<String, Vec<Rule>>);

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
    /// Of a host, or of `host:port`.
    Text(WildMatch),
    Network(IpNet),
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes a node as it is now. One that is gone or broken has no rules.
    pub fn read(&mut self, path: &str, data: Option<&[u8]>) -> Result<(), String> {
        self.0.remove(path);
        let rules = match data {
            None => Vec::new(),
            Some(data) if path.ends_with(EXTENSION) && !path.contains("%3A%2F%2F") => from_yaml(data)?,
            Some(_) => from_url(&Url::parse(&url::in_path(path)?)?)?.into_iter().collect(),
        };
        check_cost(&rules)?;
        if !rules.is_empty() {
            self.0.insert(path.into(), rules);
        }
        Ok(())
    }

    /// In Dubbo's order: URLs, the application's YAML, the interface's YAML. Within each, the more specific wins.
    pub fn apply(&self, dubbo: &Dubbo, provider: &mut Instance) {
        if self.is_empty() {
            return;
        }
        let directory = dubbo.category(ServiceKey::of(provider).interface, CATEGORY);
        let urls = self.0.iter().filter(|(path, _)| below(path, &directory).is_some()).map(|(_, rules)| (0, rules));
        let yaml = (1..).zip(dubbo.rule_paths(provider)).filter_map(|(rank, path)| Some((rank, self.0.get(&path)?)));
        let ranked = urls.chain(yaml).flat_map(|(rank, rules)| rules.iter().map(move |rule| (rank, rule)));
        let mut matching: Vec<_> = ranked.filter(|(_, rule)| rule.matches(provider)).collect();
        matching.sort_by_key(|(rank, rule)| (*rank, rule.is_specific(), rule.priority));
        let (mut weight, mut disabled) = (None, None);
        for (_, rule) in matching {
            (weight, disabled) = (rule.weight.or(weight), rule.disabled.or(disabled));
        }
        provider.weight = weight.unwrap_or(provider.weight);
        provider.enabled &= disabled != Some(true);
    }
}

impl Rule {
    fn matches(&self, provider: &Instance) -> bool {
        let key = ServiceKey::of(provider);
        let agrees = |wanted: &Option<String>, actual: &str| wanted.as_deref().is_none_or(|wanted| wanted == actual);
        let among = |wanted: &[String], actual: &str| wanted.is_empty() || wanted.iter().any(|one| one == actual);
        among(&self.applications, provider.metadata.get(APPLICATION).unwrap_or_default())
            && agrees(&self.group, key.group)
            && agrees(&self.version, key.version)
            && (self.services.is_empty() || self.services.contains(&key.text()))
            && self.addresses.iter().all(|patterns| patterns.iter().any(|pattern| pattern.matches(provider)))
    }

    fn is_specific(&self) -> bool {
        self.addresses.iter().any(|patterns| !patterns.contains(&Pattern::Any))
    }

    /// `None` if it changes nothing that a lookup shows.
    fn with_effects<'a>(self, parameter: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let (weight, disabled) = (parameter(WEIGHT).and_then(labels::weight), parameter("disabled").map(is_true));
        (weight.is_some() || disabled.is_some()).then_some(Self { weight, disabled, ..self })
    }
}

impl Pattern {
    fn new(text: &str) -> Self {
        match (text.trim(), text.trim().strip_prefix("0.0.0.0:")) {
            ("*" | "0.0.0.0", _) | (_, Some("*" | "0")) => Self::Any,
            (_, Some(port)) => Self::Text(WildMatch::new(&format!("*:{port}"))),
            (text, None) => text.parse().map_or_else(|_| Self::Text(WildMatch::new(text)), Self::Network),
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

fn check_cost(rules: &[Rule]) -> Result<(), String> {
    let patterns = || rules.iter().flat_map(|rule| &rule.addresses).flatten();
    let names: usize = rules.iter().map(|rule| rule.applications.len() + rule.services.len()).sum();
    if rules.len() + patterns().count() + names > MAX_COMPARISONS {
        return Err(format!("it has more than the limit of {MAX_COMPARISONS} rules, addresses and names"));
    }
    for pattern in patterns() {
        if let Pattern::Text(text) = pattern
            && text.pattern_chars().len() > MAX_WILDCARD_BYTES
            && text.pattern_chars().contains(&'*')
        {
            return Err(format!("it has a wildcard address of more than {MAX_WILDCARD_BYTES} characters"));
        }
    }
    Ok(())
}

fn from_url(url: &Url) -> Result<Option<Rule>, String> {
    if url.protocol != "override" {
        return Err("only override:// rules are understood".into());
    }
    let address = Pattern::new(url.authority);
    // A host with no port names a consumer, and `enabled` is about the rule.
    let names_a_consumer = address != Pattern::Any && !url.authority.contains(':');
    if names_a_consumer || !url.get("enabled").is_none_or(is_true) {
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

#[derive(Deserialize)]
struct File {
    scope: Option<String>,
    enabled: Option<bool>,
    configs: Option<Vec<Item>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    enabled: Option<bool>,
    side: Option<String>,
    addresses: Option<Vec<String>>,
    provider_addresses: Option<Vec<String>>,
    applications: Option<Vec<String>>,
    services: Option<Vec<String>>,
    #[serde(rename = "match")]
    conditions: Option<Conditions>,
    parameters: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Conditions {
    address: Option<AddressCondition>,
    provider_address: Option<AddressCondition>,
    application: Option<OneOf>,
    service: Option<OneOf>,
    param: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct AddressCondition {
    exact: Option<String>,
    wildcard: Option<String>,
    /// Dubbo's own spelling.
    #[serde(alias = "cidr")]
    cird: Option<String>,
}

#[derive(Deserialize)]
struct OneOf {
    oneof: Vec<Exact>,
}

#[derive(Deserialize)]
struct Exact {
    exact: Option<String>,
}

fn from_yaml(data: &[u8]) -> Result<Vec<Rule>, String> {
    // The budget counts each use of an alias, and is more than a node of the largest size needs without any.
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_events: 50_000, max_total_scalar_bytes: 128 << 10 },
    };
    let parsed = serde_saphyr::from_slice_with_options(data, options);
    let file: Option<File> =
        parsed.map_err(|_| "not a Dubbo rule in YAML, or too large once its aliases are expanded")?;
    let Some(file) = file.filter(|file| file.enabled != Some(false)) else { return Ok(Vec::new()) };
    let of_application = file.scope.as_deref() == Some(APPLICATION);
    Ok(file.configs.into_iter().flatten().filter_map(|item| item.rule(of_application)).collect())
}

impl Item {
    /// `None` for a rule that is off, that binds only some consumers, or whose conditions are not understood.
    fn rule(self, of_application: bool) -> Option<Rule> {
        let conditions = self.conditions.unwrap_or_default();
        let mut addresses = address_lists(self.addresses, conditions.address);
        let applications = names(self.applications, conditions.application)?;
        if self.side.as_deref() == Some("consumer") {
            // Here, addresses and applications are those of consumers.
            let binds_all = addresses.drain(..).all(|patterns| patterns.contains(&Pattern::Any));
            (binds_all && applications.is_empty() && !of_application).then_some(())?;
        }
        (self.enabled != Some(false) && conditions.param.is_none()).then_some(())?;
        addresses.extend(address_lists(self.provider_addresses, conditions.provider_address));
        let services = names(self.services, conditions.service)?;
        let rule = Rule { addresses, applications, services, ..Rule::default() };
        let parameters = self.parameters?;
        rule.with_effects(|key| parameters.get(key)?.as_deref())
    }
}

fn address_lists(listed: Option<Vec<String>>, condition: Option<AddressCondition>) -> Vec<Vec<Pattern>> {
    let condition = condition.map(|one| [one.exact, one.wildcard, one.cird].into_iter().flatten().collect());
    let lists = listed.into_iter().chain(condition).filter(|texts: &Vec<String>| !texts.is_empty());
    lists.map(|texts| texts.iter().map(|text| Pattern::new(text)).collect()).collect()
}

/// Empty for any name. `None` if a condition is other than `exact`.
fn names(listed: Option<Vec<String>>, condition: Option<OneOf>) -> Option<Vec<String>> {
    let exact = condition.into_iter().flat_map(|condition| condition.oneof).map(|name| name.exact);
    let names: Vec<String> = listed.into_iter().flatten().map(Some).chain(exact).collect::<Option<_>>()?;
    Some(if names.iter().any(|name| name == "*") { Vec::new() } else { names })
}
