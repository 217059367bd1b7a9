//! Condition routes, such as `=> host != 10.0.0.5`. Lookups apply those that hold for every call of every consumer.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::cost::Budget;
use super::matching::matches_glob;
use super::yaml;
use crate::layout::dubbo::NodeError;
use crate::layout::dubbo::provider::Provider;
use crate::layout::dubbo::url::{self, Url};
use crate::layout::payloads::{is_internal, is_true};

/// The routes in one node. A node that is switched off has none.
#[derive(Default)]
pub struct Routes {
    /// The service that a route in a URL is for.
    pub service: Option<String>,
    pub conditions: Vec<Condition>,
    /// Unless it is forced, a condition that no provider meets is waived.
    pub is_forced: bool,
    /// Whether the node has further routes, which are not among the conditions.
    pub depends_on_the_call: bool,
}

/// What a provider must have, by key. A condition with no keys is one that no provider meets.
pub struct Condition(BTreeMap<String, Values>);

#[derive(Default)]
struct Values {
    wanted: Vec<String>,
    unwanted: Vec<String>,
}

impl Routes {
    pub fn parse(data: &[u8], budget: &mut Budget) -> Result<Self, NodeError> {
        let file = yaml::parse(data)?;
        let mut routes = Self { is_forced: yaml::flag(&file["force"]) == Some(true), ..Self::default() };
        if yaml::items(&file["conditions"]).is_empty() {
            return Err(NodeError::NoRules);
        }
        if yaml::flag(&file["enabled"]) == Some(false) {
            return Ok(routes);
        }
        for item in yaml::items(&file["conditions"]) {
            match item.as_str() {
                Some(text) => routes.add(text, budget)?,
                // Version 3.1 has objects here, which split calls between subsets.
                None => routes.depends_on_the_call = true,
            }
        }
        Ok(routes)
    }

    pub fn from_url(text: &str, budget: &mut Budget) -> Result<Self, NodeError> {
        let url = Url::parse(text)?;
        let service = Some(url.service_key().text());
        let mut routes = Self { service, is_forced: url.get("force").is_some_and(is_true), ..Self::default() };
        if !url.get("enabled").is_none_or(is_true) {
            return Ok(routes);
        }
        if url.get("router").unwrap_or(url.protocol) == "condition" {
            let rule = url.get("rule").and_then(url::decode).ok_or(NodeError::InvalidRule("rule"))?;
            routes.add(&rule, budget)?;
        } else {
            routes.depends_on_the_call = true;
        }
        Ok(routes)
    }

    fn add(&mut self, text: &str, budget: &mut Budget) -> Result<(), NodeError> {
        budget.spend_on_condition()?;
        if text.trim().is_empty() {
            return Err(NodeError::InvalidRule("conditions"));
        }
        let text = text.replace("consumer.", "").replace("provider.", "");
        let (when, then) = text.split_once("=>").unwrap_or(("", &text));
        if !matches!(when.trim(), "" | "true") {
            self.depends_on_the_call = true;
            return Ok(());
        }
        let condition = Condition::parse(then, budget)?;
        if condition.needs_only_the_provider() {
            self.conditions.push(condition);
        } else {
            self.depends_on_the_call = true;
        }
        Ok(())
    }
}

impl Condition {
    /// Parses the right side of a route, such as `host = a, b & port != 80`.
    fn parse(text: &str, budget: &mut Budget) -> Result<Self, NodeError> {
        let mut keys = BTreeMap::<String, Values>::new();
        if matches!(text.trim(), "" | "false") {
            return Ok(Self(keys));
        }
        for clause in text.split('&') {
            let (left, right) = clause.split_once('=').ok_or(NodeError::InvalidRule("conditions"))?;
            let values = keys.entry(budget.pattern(left.trim_end_matches('!').trim())?).or_default();
            let list = if left.ends_with('!') { &mut values.unwanted } else { &mut values.wanted };
            for value in right.split(',').map(str::trim) {
                if value.is_empty() || value.contains(['=', '!', ' ']) {
                    return Err(NodeError::InvalidRule("conditions"));
                }
                list.push(budget.pattern(value)?);
            }
        }
        Ok(Self(keys))
    }

    /// A value such as `$region` stands for the consumer's own, and `1~9` is a span for a call's arguments.
    fn needs_only_the_provider(&self) -> bool {
        let is_about_the_call = |key: &str| key.starts_with("arguments") || key.starts_with("attachments");
        let mut patterns = self.0.values().flat_map(|values| values.wanted.iter().chain(&values.unwanted));
        !self.0.keys().any(|key| is_about_the_call(key) || is_internal(key))
            && !patterns.any(|pattern| pattern.starts_with('$') || pattern.contains('~'))
    }

    /// Whether the route forbids all calls, which holds even if it is not forced.
    pub fn forbids_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_met_by(&self, provider: &Provider) -> bool {
        !self.forbids_all() && self.0.iter().all(|(key, values)| values.admit(&sample(provider, key)))
    }
}

impl Values {
    /// A provider that lacks the key fails even a `!=`.
    fn admit(&self, value: &str) -> bool {
        let is_among = |patterns: &[String]| patterns.iter().any(|pattern| matches_glob(pattern, value));
        !value.is_empty() && !is_among(&self.unwanted) && (self.wanted.is_empty() || is_among(&self.wanted))
    }
}

fn sample<'a>(provider: &Provider<'a>, key: &str) -> Cow<'a, str> {
    match key {
        "host" => provider.host.into(),
        "port" => provider.port.to_string().into(),
        "address" => provider.authority().into(),
        _ => provider.as_registered(key).into(),
    }
}
