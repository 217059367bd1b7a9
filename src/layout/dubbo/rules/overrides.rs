//! Overrides: which providers one selects, and what it does to their parameters.

use super::matching::{ANY_HOST, AddressMatch, ParameterMatch, TextMatch};
use crate::layout::dubbo::provider::{Level, Provider};
use crate::layout::dubbo::{APPLICATION, DISABLED, GROUP, TAG, VERSION};
use crate::model::labels::WEIGHT;

/// The parameters that change what a lookup shows.
pub const EFFECTS: [&str; 3] = [WEIGHT, DISABLED, TAG];

/// Who applies a rule. Of consumers' rules, lookups apply those that bind every consumer.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Provider,
    Consumer,
}

/// One override that is switched on.
#[derive(Default)]
pub struct Override {
    /// `None` stands for both.
    pub side: Option<Side>,
    /// The hosts of those who apply it.
    pub hosts: Vec<String>,
    /// The port in a rule of Dubbo 2.6. With it, the host is a provider's on both sides.
    pub port: Option<u16>,
    /// The providers that it is about, each as a host or with a port. An empty list stands for any, as in the next two.
    pub providers: Vec<String>,
    /// The applications of those who apply it.
    pub applications: Vec<String>,
    pub services: Vec<String>,
    /// Parameters that a provider must have, which a rule writes as `~key=value`.
    pub required: Vec<(String, String)>,
    pub conditions: Conditions,
    pub priority: i64,
    /// Whether it leaves alone a parameter that the provider has.
    pub only_if_absent: bool,
    pub effects: Vec<(&'static str, String)>,
}

/// The `match` section of a rule.
#[derive(Default)]
pub struct Conditions {
    /// This and `application` are about who applies the rule.
    pub host: Option<AddressMatch>,
    pub application: Option<Vec<TextMatch>>,
    pub provider: Option<AddressMatch>,
    pub service: Option<Vec<TextMatch>>,
    pub parameters: Vec<ParameterMatch>,
}

/// Applies the rules of one source. Those that name the host come last, and so win, and after that `priority` counts.
pub fn apply<'a>(rules: impl Iterator<Item = &'a Override>, side: Side, provider: &mut Provider<'a>) {
    let mut addressed = Vec::new();
    for rule in rules {
        if let Some(host) = rule.host_for(side, provider) {
            addressed.push((host, rule));
        }
    }
    addressed.sort_by_key(|(host, rule)| (*host, rule.priority));
    for (_, rule) in addressed {
        if !(rule.binds(side, provider) && rule.selects(side, provider)) {
            continue;
        }
        for (key, value) in &rule.effects {
            // Unless it names providers, a consumer's rule sets the tag that the consumer asks for.
            if side == Side::Consumer && *key == TAG && !rule.names_providers() {
                continue;
            }
            // A consumer keeps what its rules set apart from the provider's own parameters, and looks only there.
            let is_present = match side {
                Side::Provider => !provider.get(key).is_empty(),
                Side::Consumer => provider.overridden.iter().any(|(set, _)| set == key),
            };
            if side == Side::Consumer && !is_present {
                provider.overridden.push((key, provider.get(key)));
            }
            if !(rule.only_if_absent && is_present) {
                provider.parameters.insert(key, value);
            }
        }
    }
}

impl Override {
    /// The one of its hosts by which the rule reaches this side, if any does.
    fn host_for(&self, side: Side, provider: &Provider) -> Option<&str> {
        if self.side.is_some_and(|own| own != side) || self.port.is_some_and(|port| port != provider.port) {
            return None;
        }
        // In a rule of Dubbo 2.6, which alone can be for both sides, a host with no port is a consumer's.
        let has_provider_hosts = self.port.is_some() || self.side == Some(Side::Provider);
        let is_reached = |host: &&str| *host == ANY_HOST || (has_provider_hosts && *host == provider.host);
        self.hosts.iter().map(String::as_str).filter(is_reached).max()
    }

    fn names_providers(&self) -> bool {
        self.port.is_some() || self.conditions.provider.is_some() || self.providers.iter().any(|host| host != ANY_HOST)
    }

    /// Whether the provider itself, or else every consumer, is among those who apply the rule.
    fn binds(&self, side: Side, provider: &Provider) -> bool {
        let Conditions { host, application, .. } = &self.conditions;
        match side {
            Side::Provider => {
                let name = provider.get(APPLICATION);
                is_listed(&self.applications, name)
                    && is_one_of(application, name)
                    && host.as_ref().is_none_or(|host| host.matches_host(provider.host))
            }
            Side::Consumer => {
                is_listed(&self.applications, "*")
                    && is_one_of(application, "*")
                    && host.as_ref().is_none_or(AddressMatch::matches_every_host)
            }
        }
    }

    fn selects(&self, side: Side, provider: &Provider) -> bool {
        // A consumer that goes by interface compares its rules with a copy of the URL that has no other parameters.
        let sees_all = side == Side::Provider || provider.level != Level::Interface;
        let parameter = |key: &str| if sees_all || [GROUP, VERSION].contains(&key) { provider.get(key) } else { "" };
        let service = provider.key().text();
        let authority = provider.authority();
        (self.providers.is_empty() || self.providers.iter().any(|address| names(address, provider, &authority)))
            && is_listed(&self.services, &service)
            && self.required.iter().all(|(key, value)| value == "*" || value == parameter(key))
            && self.conditions.provider.as_ref().is_none_or(|address| address.matches_authority(&authority))
            && is_one_of(&self.conditions.service, &service)
            && self.conditions.parameters.iter().all(|condition| condition.value.matches(parameter(&condition.key)))
    }
}

fn names(address: &str, provider: &Provider, authority: &str) -> bool {
    match address.strip_prefix("0.0.0.0:") {
        Some(port) => port == "*" || port.parse() == Ok(provider.port),
        None => [ANY_HOST, provider.host, authority].contains(&address),
    }
}

fn is_listed(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|listed| listed == name || listed == "*")
}

fn is_one_of(alternatives: &Option<Vec<TextMatch>>, text: &str) -> bool {
    alternatives.as_ref().is_none_or(|alternatives| alternatives.iter().any(|condition| condition.matches(text)))
}
