//! The forms in which overrides are stored: a URL, a JSON list of URLs, and YAML.

use serde_json::Value;

use super::cost::Budget;
use super::matching::{ANY_HOST, AddressMatch, ParameterMatch, TextMatch};
use super::overrides::{Conditions, EFFECTS, Override, Side};
use super::{COPY_FOR_2_6, yaml};
use crate::layout::dubbo::url::Url;
use crate::layout::dubbo::{APPLICATION, NodeError};
use crate::layout::payloads::is_true;
use crate::model::labels;

/// The rules in a node of the config centre that can change what a lookup shows.
pub fn parse(data: &[u8], budget: &mut Budget) -> Result<Vec<Override>, NodeError> {
    let file = yaml::parse(data)?;
    if file.is_object() && !file["configs"].is_array() {
        return Err(NodeError::InvalidRule("configs"));
    }
    let mut rules = Vec::new();
    for url in yaml::texts(&file) {
        rules.extend(from_url(&url, budget)?);
    }
    let items = if file.is_object() { yaml::items(&file["configs"]) } else { &[] };
    if items.is_empty() && yaml::items(&file).is_empty() {
        return Err(NodeError::NoRules);
    }
    for item in items {
        rules.extend(from_item(&file, item, budget)?);
    }
    Ok(rules)
}

/// The rule in a URL. It is `None` if the rule does nothing to lookups.
pub fn from_url(text: &str, budget: &mut Budget) -> Result<Option<Override>, NodeError> {
    let url = Url::parse(text)?;
    if !matches!(url.protocol, "override" | "absent") {
        return Err(NodeError::NotAnOverride);
    }
    let (host, port) = split_address(url.authority)?;
    let mut rule = with_parameters(url.parameters.iter().map(|(key, value)| (*key, *value)), budget)?;
    rule.hosts.push(budget.pattern(host)?);
    rule.services.push(url.service_key().text());
    rule.applications.extend(url.get(APPLICATION).map(String::from));
    rule.providers.extend(url.get("providerAddresses").into_iter().flat_map(|list| list.split(',')).map(String::from));
    budget.spend(rule.providers.len())?;
    rule.only_if_absent = url.protocol == "absent";
    rule.side = url.get("side").and_then(side);

    let is_of_dubbo_2_6 = url.get("configVersion").is_none();
    let names_no_one = if is_of_dubbo_2_6 {
        rule.port = port;
        // With no port, the host would be a consumer's.
        rule.side == Some(Side::Provider) && port.is_none() && host != ANY_HOST
    } else {
        rule.side.is_none()
    };
    let is_passed_over = rule.side == Some(Side::Consumer) && url.get(COPY_FOR_2_6).is_some();
    // Here `enabled` is about the rule, and not about the provider.
    let is_enabled = url.get("enabled").is_none_or(is_true);
    Ok(Some(rule).filter(|rule| is_enabled && !is_passed_over && !names_no_one && !rule.effects.is_empty()))
}

/// The rule in one item of a file's `configs`. It is `None` if the rule does nothing to lookups.
fn from_item(file: &Value, item: &Value, budget: &mut Budget) -> Result<Option<Override>, NodeError> {
    let key = file["key"].as_str().filter(|key| !key.is_empty()).ok_or(NodeError::InvalidRule("key"))?;
    let parameters = item["parameters"].as_object().filter(|parameters| !parameters.is_empty());
    if parameters.is_none_or(|parameters| parameters.values().any(Value::is_null)) {
        return Err(NodeError::InvalidRule("parameters"));
    }
    let mut rule = with_parameters(labels::from_json(&item["parameters"]).iter(), budget)?;
    rule.side = item["side"].as_str().and_then(side);

    let mut addresses = budget.patterns(&item["addresses"])?;
    if addresses.is_empty() {
        addresses.push(ANY_HOST.into());
    }
    for address in &addresses {
        let (host, _) = split_address(address)?;
        rule.hosts.push(host.into());
    }
    for list in yaml::texts(&item["providerAddresses"]) {
        for address in list.split(',') {
            rule.providers.push(budget.pattern(address)?);
        }
    }
    if rule.providers.is_empty() && rule.side == Some(Side::Provider) {
        rule.providers = addresses;
    }
    if file["scope"] == APPLICATION {
        rule.applications.push(budget.pattern(key)?);
        rule.services = budget.patterns(&item["services"])?;
    } else {
        rule.applications = budget.patterns(&item["applications"])?;
        rule.services.push(budget.pattern(key)?);
    }
    if yaml::is_version_3(file) {
        rule.required.clear();
        rule.conditions = conditions(&item["match"], budget)?;
    }

    // Dubbo Admin saves `enabled: false` in items that it means to apply.
    let is_general = item["type"].is_null() || item["type"] == "general";
    let switch = if is_general { yaml::flag(&file["enabled"]) } else { yaml::flag(&item["enabled"]) };
    let is_enabled = switch.unwrap_or(is_general);
    Ok(Some(rule).filter(|rule| is_enabled && rule.side.is_some() && !rule.effects.is_empty()))
}

/// A rule with all that its parameters say, and nothing else.
fn with_parameters<'a>(
    parameters: impl Iterator<Item = (&'a str, &'a str)>,
    budget: &mut Budget,
) -> Result<Override, NodeError> {
    let mut rule = Override::default();
    for (key, value) in parameters.filter(|(_, value)| !value.is_empty()) {
        if let Some(effect) = EFFECTS.into_iter().find(|effect| *effect == key) {
            rule.effects.push((effect, budget.pattern(value)?));
        } else if let Some(effect) = EFFECTS.into_iter().find(|effect| Some(*effect) == key.strip_prefix("default.")) {
            // A later effect wins, as the key without the prefix must.
            rule.effects.insert(0, (effect, budget.pattern(value)?));
        } else if let Some(key) = key.strip_prefix('~') {
            rule.required.push((key.into(), budget.pattern(value)?));
        } else if key == "priority" {
            rule.priority = value.parse().unwrap_or(0);
        }
    }
    Ok(rule)
}

fn conditions(section: &Value, budget: &mut Budget) -> Result<Conditions, NodeError> {
    Ok(Conditions {
        host: AddressMatch::parse(&section["address"], budget)?,
        application: alternatives(&section["app"], budget)?,
        provider: AddressMatch::parse(&section["providerAddress"], budget)?,
        service: alternatives(&section["service"], budget)?,
        parameters: ParameterMatch::parse_all(&section["param"], budget)?,
    })
}

fn alternatives(condition: &Value, budget: &mut Budget) -> Result<Option<Vec<TextMatch>>, NodeError> {
    if !condition.is_object() {
        return Ok(None);
    }
    yaml::items(&condition["oneof"]).iter().map(|item| TextMatch::parse(item, budget).map(Some)).collect()
}

fn side(word: &str) -> Option<Side> {
    match word {
        "provider" => Some(Side::Provider),
        "consumer" => Some(Side::Consumer),
        _ => None,
    }
}

/// The host without brackets, and the port unless it is missing or 0.
fn split_address(address: &str) -> Result<(&str, Option<u16>), NodeError> {
    let Some((host, port)) = address.rsplit_once(':').filter(|_| !address.ends_with(']')) else {
        return Ok((address.trim_matches(['[', ']']), None));
    };
    let port: u16 = port.parse().map_err(|_| NodeError::InvalidRule("addresses"))?;
    Ok((host.trim_matches(['[', ']']), Some(port).filter(|port| *port != 0)))
}
