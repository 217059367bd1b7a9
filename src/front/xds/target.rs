//! What a name that a client dials stands for. It is read as DNS reads it, and needs no domain.

use std::sync::Arc;

use crate::config::Config;
use crate::front::naming::tags::{Candidate, Selected};
use crate::front::naming::{Choice, Name, classify_with_registry};
use crate::node::{CatalogReader, Directory, Filter, Lookup, Spelling};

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
    /// No service or tag has the name. With `is_partial`, a preferred registry that is not known may have it.
    Nothing {
        is_partial: bool,
    },
    /// The agent cannot know yet, so clients keep what they have.
    Unknown,
}

pub struct Service {
    pub name: Arc<str>,
    pub index: u64,
    /// The preferred instances, and then those to call if none of them can be reached.
    pub tiers: Vec<Selected>,
}

/// A port after a name means nothing.
fn without_port(name: &str) -> &str {
    let is_port = |digits: &str| digits.parse::<u16>().is_ok();
    name.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(name, |(host, _)| host)
}

/// The readings of a name, the most exact first.
fn readings(name: &str, config: &Config) -> Vec<Reading> {
    let host = without_port(name);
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

/// The service that a name most likely stands for, by the names alone. Only [`find`] also looks at the tags.
pub fn likely_service(name: &str, config: &Config, directory: &Directory) -> String {
    let exists = |reading: &Reading| directory.find(&reading.service, reading.spelling).is_some();
    let found = readings(name, config).into_iter().find(exists);
    found.map_or_else(|| without_port(name).into(), |reading| reading.service)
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
        if standing.gap.is_some() {
            return Found::Unknown;
        }
        let mut tiers = vec![preferred];
        if base.prefer.is_some() {
            tiers.extend(candidate.select(&list, &Filter { prefer: None, ..base }));
        }
        return Found::Service(Service { name: list.name.clone(), index: list.index, tiers });
    }
    Found::Nothing { is_partial: catalog.directory().parts.choose(&Filter::default()).standing.is_partial }
}
