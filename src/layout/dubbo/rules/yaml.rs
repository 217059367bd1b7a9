//! Rules as Dubbo's config centre stores them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Pattern, Rule};
use crate::layout::dubbo::{APPLICATION, NodeError};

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
    /// This is how Dubbo spells it.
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

/// The rules in a node's data that can change what a lookup shows.
pub fn parse(data: &[u8]) -> Result<Vec<Rule>, NodeError> {
    // The budget counts each use of an alias, and is more than a node of the largest size needs without any.
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_events: 50_000, max_total_scalar_bytes: 128 << 10 },
    };
    let parsed = serde_saphyr::from_slice_with_options(data, options);
    let file: Option<File> = parsed.map_err(|_| NodeError::InvalidYaml)?;
    let Some(file) = file.filter(|file| file.enabled != Some(false)) else { return Ok(Vec::new()) };
    let has_application_scope = file.scope.as_deref() == Some(APPLICATION);
    Ok(file.configs.into_iter().flatten().filter_map(|item| item.rule(has_application_scope)).collect())
}

impl Item {
    /// Gives `None` for a rule that is off, that binds only some consumers, or whose conditions are not understood.
    fn rule(self, has_application_scope: bool) -> Option<Rule> {
        let conditions = self.conditions.unwrap_or_default();
        if self.enabled == Some(false) || conditions.param.is_some() {
            return None;
        }
        let mut addresses = address_lists(self.addresses, conditions.address);
        let applications = names(self.applications, conditions.application)?;
        if self.side.as_deref() == Some("consumer") {
            // On this side, the addresses and applications are those of consumers.
            let binds_all_addresses = addresses.iter().all(|patterns| patterns.contains(&Pattern::Any));
            if !binds_all_addresses || !applications.is_empty() || has_application_scope {
                return None;
            }
            addresses.clear();
        }
        addresses.extend(address_lists(self.provider_addresses, conditions.provider_address));
        let services = names(self.services, conditions.service)?;
        let rule = Rule { addresses, applications, services, ..Rule::default() };
        let parameters = self.parameters?;
        rule.with_effects(|key| parameters.get(key)?.as_deref())
    }
}

/// One list of patterns for the listed addresses, and one for the condition. An empty list is left out.
fn address_lists(listed: Option<Vec<String>>, condition: Option<AddressCondition>) -> Vec<Vec<Pattern>> {
    let mut lists = Vec::new();
    if let Some(texts) = listed {
        lists.push(patterns(texts));
    }
    if let Some(AddressCondition { exact, wildcard, cird }) = condition {
        lists.push(patterns([exact, wildcard, cird].into_iter().flatten()));
    }
    lists.retain(|patterns| !patterns.is_empty());
    lists
}

fn patterns(texts: impl IntoIterator<Item = String>) -> Vec<Pattern> {
    texts.into_iter().map(|text| Pattern::new(&text)).collect()
}

/// The names that a rule selects, where an empty list stands for any. Gives `None` if a condition is not `exact`.
fn names(listed: Option<Vec<String>>, condition: Option<OneOf>) -> Option<Vec<String>> {
    let mut names = listed.unwrap_or_default();
    if let Some(condition) = condition {
        for alternative in condition.oneof {
            names.push(alternative.exact?);
        }
    }
    if names.iter().any(|name| name == "*") {
        names.clear();
    }
    Some(names)
}
