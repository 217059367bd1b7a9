//! What a name that a client dials stands for. It is read as DNS reads it, and needs no domain.

use std::sync::Arc;

use crate::config::Config;
use crate::config::xds::CallPolicy;
use crate::front::naming::tags::{Candidate, Selected};
use crate::front::naming::{Choice, Name, classify_with_registry};
use crate::node::{CatalogReader, Filter, Lookup, Spelling};

/// One way to read a name.
struct Reading {
    service: String,
    spelling: Spelling,
    tag: Option<String>,
    is_underscored: bool,
    base: Filter,
}

/// What the catalog has for a name.
pub enum Found {
    Service(Service),
    /// No service or tag has the name.
    Nothing,
    /// The agent cannot know yet, so clients keep what they have.
    Unknown,
}

pub struct Service {
    pub name: Arc<str>,
    pub index: u64,
    /// The preferred instances, and then those to call if none of them can be reached.
    pub tiers: Vec<Selected>,
}

/// The readings of a name, the most exact first. A port after it means nothing.
fn readings(name: &str, config: &Config) -> Vec<Reading> {
    let is_port = |digits: &str| digits.parse::<u16>().is_ok();
    let host = name.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(name, |(host, _)| host);
    let exact = |name: &str| Reading {
        service: name.into(),
        spelling: Spelling::AsGiven,
        tag: None,
        is_underscored: false,
        base: Filter::default(),
    };
    let mut readings = vec![exact(name), exact(host)];
    let labels = host.trim_end_matches('.').to_ascii_lowercase();
    let domain = &config.dns.domain;
    for whole in [labels.clone(), format!("{labels}.service.{domain}"), format!("{labels}.{domain}")] {
        let (name, registry) = classify_with_registry(&whole, config);
        let (candidates, choice) = match name {
            Name::Service { labels, choice } => (Vec::from_iter(Candidate::all_of(labels)), choice),
            Name::Underscored { name, tag, choice } => {
                (vec![Candidate { service: name, tag, is_underscored: true }], choice)
            }
            _ => continue,
        };
        readings.extend(candidates.iter().map(|candidate| Reading::of(candidate, choice, registry, config)));
    }
    readings
}

impl Reading {
    fn of(candidate: &Candidate, choice: Choice, registry: Option<&str>, config: &Config) -> Self {
        Self {
            service: candidate.service.into(),
            spelling: Spelling::Any,
            tag: candidate.tag.map(String::from),
            is_underscored: candidate.is_underscored,
            base: choice.filter(registry, config),
        }
    }
}

/// The first policy in the settings that fits any service which the name may stand for.
pub fn policy(name: &str, config: &Config) -> CallPolicy {
    if config.xds.services.is_empty() {
        return CallPolicy::default();
    }
    let readings = readings(name, config);
    let mut policies = config.xds.services.iter();
    let found = policies.find(|(pattern, _)| readings.iter().any(|reading| pattern.matches(&reading.service)));
    found.map(|(_, policy)| policy.clone()).unwrap_or_default()
}

/// Takes the first reading whose service and tag exist. It starts the loads that it needs.
pub fn find(name: &str, config: &Config, catalog: &CatalogReader) -> Found {
    for Reading { service, spelling, tag, is_underscored, base } in readings(name, config) {
        let list = match catalog.peek_for(&service, spelling, &base) {
            Lookup::Found(list) => list,
            Lookup::Unknown => continue,
            Lookup::Loading | Lookup::Unavailable(_) => return Found::Unknown,
        };
        let candidate = Candidate { service: &service, tag: tag.as_deref(), is_underscored };
        let Some(preferred) = candidate.select(&list, &base) else { continue };
        let standing = &preferred.selection.standing;
        if standing.gap.is_some() || standing.is_blind && preferred.selection.instances.is_empty() {
            return Found::Unknown;
        }
        let mut tiers = vec![preferred];
        if base.prefer.is_some() {
            tiers.extend(candidate.select(&list, &Filter { prefer: None, ..base }));
        }
        return Found::Service(Service { name: list.name.clone(), index: list.index, tiers });
    }
    let is_blind = catalog.directory().parts.choose(&Filter::default()).standing.is_blind;
    if is_blind { Found::Unknown } else { Found::Nothing }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_services_policy_applies_under_each_of_its_names() {
        let config =
            crate::config::tests::with("xds: { services: [{ name: orders, retries: 2 }, { name: 'c*', retries: 1 }] }");
        for (name, retries) in [
            ("orders", 2),
            ("Orders:8080", 2),
            ("v2.orders", 2),
            ("v2.orders.near", 2),
            ("orders.service.curator.zk.internal", 2),
            ("cart", 1),
            ("payments", 0),
            ("orders.v2", 0),
        ] {
            assert_eq!(policy(name, &config).retries, retries, "{name}");
        }
    }
}
