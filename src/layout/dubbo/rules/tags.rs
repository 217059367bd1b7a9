//! An application's tag rule, which sets some of its providers aside for the calls that ask for a tag.

use std::collections::BTreeMap;

use super::cost::Budget;
use super::matching::{ANY_HOST, ParameterMatch, is_in_range};
use super::yaml;
use crate::layout::dubbo::NodeError;
use crate::layout::dubbo::provider::Provider;

/// The providers of each tag. A rule that is switched off has no tags.
#[derive(Default)]
pub struct TagRule(BTreeMap<String, Members>);

enum Members {
    ByAddress(Vec<String>),
    ByParameters(Vec<ParameterMatch>),
}

impl TagRule {
    pub fn parse(data: &[u8], budget: &mut Budget) -> Result<Self, NodeError> {
        let file = yaml::parse(data)?;
        if file.is_null() {
            return Err(NodeError::NoRules);
        }
        let mut tags = BTreeMap::new();
        if yaml::flag(&file["enabled"]) == Some(false) || yaml::flag(&file["valid"]) == Some(false) {
            return Ok(Self(tags));
        }
        for item in yaml::items(&file["tags"]) {
            budget.spend_on_tag()?;
            let name = budget.pattern(item["name"].as_str().ok_or(NodeError::InvalidRule("name"))?)?;
            let addresses = budget.patterns(&item["addresses"])?;
            if !addresses.is_empty() {
                tags.insert(name, Members::ByAddress(addresses));
            } else if yaml::is_version_3(&file) {
                if !item["match"].is_array() {
                    return Err(NodeError::InvalidRule("match"));
                }
                tags.insert(name, Members::ByParameters(ParameterMatch::parse_all(&item["match"], budget)?));
            }
        }
        Ok(Self(tags))
    }

    /// The tags that the rule gives to a provider.
    pub fn tags_of(&self, provider: &Provider) -> Vec<&str> {
        self.0.iter().filter(|(_, members)| members.include(provider)).map(|(name, _)| name.as_str()).collect()
    }

    /// Whether the rule gives addresses for a tag. Consumers then go by those, even if no provider is at any of them.
    pub fn lists_addresses(&self, tag: &str) -> bool {
        matches!(self.0.get(tag), Some(Members::ByAddress(_)))
    }

    pub fn selects_by_parameters(&self) -> bool {
        self.0.values().any(|members| matches!(members, Members::ByParameters(_)))
    }
}

impl Members {
    fn include(&self, provider: &Provider) -> bool {
        match self {
            Self::ByAddress(addresses) => addresses.iter().any(|address| {
                let is_port_on_any_host = address
                    .split_once(':')
                    .is_some_and(|(host, port)| host == ANY_HOST && port.parse() == Ok(provider.port));
                is_port_on_any_host || is_in_range(address, provider.host, provider.port)
            }),
            Self::ByParameters(conditions) => {
                conditions.iter().all(|condition| condition.value.matches(provider.as_registered(&condition.key)))
            }
        }
    }
}
