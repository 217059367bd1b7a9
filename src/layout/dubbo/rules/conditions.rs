//! Condition routes, such as `=> host != 10.0.0.5`. Lookups apply those that hold for every call of every consumer.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::cost::Budget;
use super::matching::matches_glob;
use super::yaml;
use crate::layout::dubbo::NodeError;
use crate::layout::dubbo::parameters::is_discarded;
use crate::layout::dubbo::provider::Provider;

/// The routes in one node. A node that is switched off has none.
#[derive(Default)]
pub struct Routes {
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
        let version = file["configVersion"].as_str().unwrap_or_default().to_lowercase();
        let is_version_3_1 = version.starts_with("v3.1");
        if !is_version_3_1 && version.as_str() > "v3.1" {
            return Err(NodeError::InvalidRule("configVersion"));
        }
        if yaml::flag(&file["valid"]) == Some(false) {
            return Err(NodeError::InvalidRule("valid"));
        }
        if yaml::items(&file["conditions"]).is_empty() {
            return Err(NodeError::NoRules);
        }
        if yaml::flag(&file["enabled"]) == Some(false) {
            return Ok(routes);
        }
        for item in yaml::items(&file["conditions"]) {
            match item.as_str() {
                Some(text) if !is_version_3_1 => routes.add(text, budget)?,
                // Version 3.1 has objects here, which split calls between subsets.
                None if is_version_3_1 => routes.depends_on_the_call = true,
                _ => return Err(NodeError::InvalidRule("conditions")),
            }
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
        if !matches!(&*when.replace(char::is_whitespace, ""), "" | "true" | "host=*") {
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
        for clause in text.trim_end_matches([',', '&', ' ']).split('&') {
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

    /// A value such as `$region` stands for the consumer's own.
    fn needs_only_the_provider(&self) -> bool {
        let is_about_the_call = |key: &str| key.starts_with("arguments") || key.starts_with("attachments");
        let mut patterns = self.0.values().flat_map(|values| values.wanted.iter().chain(&values.unwanted));
        !self.0.keys().any(|key| is_about_the_call(key) || is_discarded(key))
            && !patterns.any(|pattern| pattern.starts_with('$'))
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
        let is_among = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, value));
        !value.is_empty() && !is_among(&self.unwanted) && (self.wanted.is_empty() || is_among(&self.wanted))
    }
}

/// A pattern is a glob, or a span such as `1~9`. Dubbo takes what is no number for 0, and a span with no end for all.
fn matches(pattern: &str, value: &str) -> bool {
    let Some((low, high)) = pattern.split_once('~') else { return matches_glob(pattern, value) };
    let number = |text: &str| text.parse::<u32>().unwrap_or(0);
    high.is_empty() || (number(low)..=number(high)).contains(&number(value))
}

fn sample<'a>(provider: &Provider<'a>, key: &str) -> Cow<'a, str> {
    match key {
        "host" => provider.host.into(),
        "port" => provider.port.to_string().into(),
        "address" => provider.authority().into(),
        "path" if provider.get(key).is_empty() => provider.key().interface.into(),
        _ => provider.as_registered(key).into(),
    }
}
