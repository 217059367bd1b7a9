//! A lookup's query string.

use std::borrow::Cow;
use std::time::Duration;

use super::reply::Error;
use crate::config::Live;
use crate::config::value::{FromText, InvalidValue, Keyword};
use crate::model::closest;
use crate::node::{Filter, Strategy, ZonePreference};

const MAX_PARAMS: usize = 32;
const FILTERS: [&str; 6] = ["tag", "zone", "group", "version", "meta.KEY", "prefer_zone"];

impl Keyword for Strategy {
    const WORDS: &[(&str, Self)] = &[
        ("round_robin", Self::RoundRobin),
        ("random", Self::Random),
        ("sticky", Self::Sticky),
        ("weighted", Self::Weighted),
        ("hash", Self::Hash),
    ];
}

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
        for (position, (name, value)) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()).enumerate() {
            let invalid = |why: InvalidValue| Error::bad_request(format!("`{name}`: {why}"));
            match (&*name, own.contains(&&*name)) {
                _ if position == MAX_PARAMS => {
                    return Err(Error::bad_request(format!("the limit is {MAX_PARAMS} parameters")));
                }
                ("tag", _) => params.filter.tags.push(value.into()),
                ("zone", _) => params.filter.zone = Some(value.into()),
                ("group" | "version", _) => params.filter.metadata.push((name.into(), value.into())),
                ("prefer_zone", _) => {
                    params.filter.prefer = bool::from_text(&value)
                        .map_err(invalid)?
                        .then(|| ZonePreference::of(&config.borrow()))
                        .flatten();
                }
                ("all", true) => params.filter.all = bool::from_text(&value).map_err(invalid)?,
                ("index", true) => {
                    params.index = Some(value.parse().map_err(|_| invalid("use the index of an earlier reply".into()))?)
                }
                ("wait", true) => params.wait = Some(Duration::from_text(&value).map_err(invalid)?),
                ("strategy", true) if value.is_empty() => {}
                ("strategy", true) => params.strategy = Strategy::from_text(&value).map_err(invalid)?,
                ("service", true) => params.services.push(value),
                ("key", true) => params.key = Some(value).filter(|key| !key.is_empty()),
                // The customary cache buster.
                ("_", _) => {}
                _ => {
                    let key = name
                        .strip_prefix("meta.")
                        .ok_or_else(|| invalid(InvalidValue::because(unknown(&name, own))))?;
                    params.filter.metadata.push((key.into(), value.into()));
                }
            }
        }
        Ok(params)
    }
}

fn unknown(name: &str, own: &[&str]) -> String {
    let known = [&FILTERS, own].concat();
    match closest(name, known.iter().copied()) {
        Some(meant) => format!("no such parameter; did you mean `{meant}`?"),
        None => format!("no such parameter; this route takes {}", known.join(", ")),
    }
}
