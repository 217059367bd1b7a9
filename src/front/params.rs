//! A lookup's query string.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use super::server::reply::Error;
use crate::config::value::{FromText, Keyword};
use crate::config::{Config, Live};
use crate::model::closest;
use crate::node::{Filter, Strategy, ZonePreference};

pub const MAX_PARAMS: usize = 32;
/// Clients add this parameter to get past caches.
pub const CACHE_BUSTER: &str = "_";
const FILTERS: [&str; 8] = ["tag", "not_tag", "zone", "group", "version", "meta.KEY", "prefer_zone", "registry"];

impl Keyword for Strategy {
    const WORDS: &[(&str, Self)] = &[
        ("round_robin", Self::RoundRobin),
        ("random", Self::Random),
        ("sticky", Self::Sticky),
        ("weighted", Self::Weighted),
        ("hash", Self::Hash),
    ];
}

/// The parameters of every route that lists instances. Those that a route does not take keep their defaults.
#[derive(Default)]
pub struct Params<'a> {
    pub filter: Filter,
    pub index: Option<u64>,
    pub wait: Option<Duration>,
    pub strategy: Strategy,
    pub services: Vec<Cow<'a, str>>,
    pub key: Option<Cow<'a, str>>,
}

impl<'a> Params<'a> {
    /// `own` are the route's parameters beside the filters. Any other is refused, since a misspelled filter would
    /// give a wrong answer that looks right.
    pub fn parse(query: Option<&'a str>, own: &[&str], config: &Live) -> Result<Self, Error> {
        let mut params = Self::default();
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        for (position, (name, value)) in pairs.enumerate() {
            if position == MAX_PARAMS {
                return Err(Error::bad_request(format!("the limit is {MAX_PARAMS} parameters")));
            }
            params.set(&name, value, own, config)?;
        }
        Ok(params)
    }

    fn set(&mut self, name: &str, value: Cow<'a, str>, own: &[&str], config: &Live) -> Result<(), Error> {
        let is_own = own.contains(&name);
        match name {
            "tag" => self.filter.tags.push(value.into()),
            "not_tag" => self.filter.not_tags.push(value.into()),
            "zone" => self.filter.zone = Some(value.into()),
            "group" | "version" => self.filter.metadata.push((name.into(), value.into())),
            "prefer_zone" => {
                let is_wanted: bool = parse_value(name, &value)?;
                let config = config.borrow();
                let zone = config.placement.zone.as_deref().filter(|_| is_wanted);
                self.filter.prefer = ZonePreference::new(zone, config.pick.zone_minimum);
            }
            "registry" => self.filter.registry = Some(known_registry(&value, &config.borrow())?),
            "all" if is_own => self.filter.all = parse_value(name, &value)?,
            "index" if is_own => {
                let index = value.parse().map_err(|_| invalid(name, "use the index of an earlier reply"))?;
                self.index = Some(index);
            }
            "wait" if is_own => self.wait = Some(parse_value(name, &value)?),
            "strategy" if is_own && value.is_empty() => {}
            "strategy" if is_own => self.strategy = parse_value(name, &value)?,
            "service" if is_own => self.services.push(value),
            "key" if is_own => self.key = if value.is_empty() { None } else { Some(value) },
            CACHE_BUSTER => {}
            _ => match name.strip_prefix("meta.") {
                Some(key) => self.filter.metadata.push((key.into(), value.into())),
                None => return Err(invalid(name, unknown(name, own))),
            },
        }
        Ok(())
    }
}

fn known_registry(name: &str, config: &Config) -> Result<String, Error> {
    let known = BTreeSet::from_iter(config.placement.registries.iter().map(|registry| registry.name.as_str()));
    if !known.contains(name) {
        let known = Vec::from_iter(known).join(", ");
        return Err(invalid("registry", format!("no registry is named {name:?}; use one of: {known}")));
    }
    Ok(name.into())
}

/// Refuses the query of a route that takes none, where a caller would think that it has an effect.
pub fn refuse_query(query: Option<&str>, advice: &str) -> Result<(), Error> {
    refuse_any(query.unwrap_or_default(), format_args!("this route takes no parameter; {advice}"))
}

/// Refuses what is left of a query once the `known` parameters are taken out.
pub fn refuse_others(rest: &str, known: &str) -> Result<(), Error> {
    refuse_any(rest, format_args!("no such parameter; this route takes {known}"))
}

fn refuse_any(query: &str, why: impl Display) -> Result<(), Error> {
    match form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name != CACHE_BUSTER) {
        Some((name, _)) => Err(invalid(&name, why)),
        None => Ok(()),
    }
}

/// Reads a parameter's value as the config file would. The error names the parameter.
pub fn parse_value<T: FromText>(name: &str, value: &str) -> Result<T, Error> {
    T::from_text(value).map_err(|why| invalid(name, why))
}

fn invalid(name: &str, why: impl Display) -> Error {
    Error::bad_request(format!("`{name}`: {why}"))
}

fn unknown(name: &str, own: &[&str]) -> String {
    let known = [&FILTERS, own].concat();
    match closest(name, known.iter().copied()) {
        Some(meant) => format!("no such parameter; did you mean `{meant}`?"),
        None => format!("no such parameter; this route takes {}", known.join(", ")),
    }
}
