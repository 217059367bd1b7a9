//! Answering a template's calls from the catalog, and noting what was read, so that only a change to that renders it
//! again.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::answers::{Answer, Answers, Call, Query, backends};
use crate::model::{callable, is_host_name};
use crate::net::resolver::Resolver;
use crate::node::{CatalogReader, Filter, Instances, List, Spelling, Unavailable};

/// What one rendering read. It serves that rendering's calls, and can tell afterwards whether any would now differ.
pub struct Inputs {
    catalog: CatalogReader,
    resolver: Resolver,
    /// The last answer to each call, which stands in where the catalog has none.
    earlier: Answers,
    /// The calls whose last answer owed nothing to a preferred registry, since that was unknown then too.
    pub partial: BTreeSet<Call>,
    /// Each list's index, or why there is no list.
    lists: BTreeMap<String, Result<u64, Gap>>,
    /// The names, or why there are none, if the template asked for them.
    names: Option<Result<Vec<Arc<str>>, Gap>>,
    /// What each host name resolved to, by service and host name.
    addresses: BTreeMap<(String, String), Address>,
    /// What each call was given, from the catalog or from the earlier answers.
    pub answers: Answers,
    /// The calls that the catalog cannot answer. One that is not in `answers` too makes the text unfit for use.
    pub gaps: BTreeMap<Call, Gap>,
}

/// Why the catalog cannot answer a call.
#[derive(Clone, PartialEq)]
pub struct Gap {
    pub reason: String,
    /// Whether a load or a lookup is under way that is likely to close it.
    pub is_closing: bool,
}

impl Gap {
    fn of(unavailable: &Unavailable, reason: String) -> Self {
        Self { reason, is_closing: matches!(unavailable, Unavailable::Loading) }
    }
}

/// What is known of a host name.
#[derive(Clone, Copy, PartialEq)]
struct Address {
    /// This is the lowest address, IPv4 first, so that a resolver's shuffling changes nothing.
    ip: Option<IpAddr>,
    /// Whether the first lookup is about to end.
    is_awaited: bool,
}

impl Inputs {
    pub fn new(catalog: CatalogReader, resolver: Resolver, earlier: Answers, partial: BTreeSet<Call>) -> Self {
        Self {
            catalog,
            resolver,
            earlier,
            partial,
            lists: BTreeMap::new(),
            names: None,
            addresses: BTreeMap::new(),
            answers: Answers::new(),
            gaps: BTreeMap::new(),
        }
    }

    /// Rendering goes on past a gap, so that all the missing lists load at once.
    pub fn answer(&mut self, call: &Call) -> Arc<Answer> {
        if let Some(answer) = self.answers.get(call) {
            return answer.clone();
        }
        let answer = match self.read(call) {
            Ok(answer) => Arc::new(answer),
            Err(gap) => {
                self.gaps.insert(call.clone(), gap);
                let Some(earlier) = self.earlier.get(call) else { return Arc::new(Answer::Nothing) };
                earlier.clone()
            }
        };
        self.answers.insert(call.clone(), answer.clone());
        answer
    }

    /// The gaps for which no earlier answer stands in.
    pub fn open_gaps(&self) -> impl Iterator<Item = (&Call, &Gap)> {
        self.gaps.iter().filter(|(call, _)| !self.answers.contains_key(call))
    }

    /// Asking counts as a use of every list and host name, which keeps them all cached.
    pub fn have_changed(&self) -> bool {
        let mut have_changed = self.names.as_ref().is_some_and(|seen| self.look_up_names() != *seen);
        for (name, seen) in &self.lists {
            let index = self.look_up(name).map(|list| list.index);
            have_changed |= index != *seen;
        }
        for ((service, host), seen) in &self.addresses {
            let address = self.resolve(service, host);
            have_changed |= address != *seen;
        }
        have_changed
    }

    fn read(&mut self, call: &Call) -> Result<Answer, Gap> {
        match call {
            Call::Names => {
                let names = self.look_up_names();
                self.names = Some(names.clone());
                Ok(Answer::Names(names?))
            }
            Call::Instances(query) => {
                let selected = self.select(query, call)?;
                Ok(Answer::Instances(selected.iter().map(|listed| listed.instance.clone()).collect()))
            }
            Call::Backends(query) => self.backends(query, call),
        }
    }

    /// A first answer waits for all its host names, or a restart would drop backends for a moment.
    fn backends(&mut self, query: &Query, call: &Call) -> Result<Answer, Gap> {
        let was_answered = self.earlier.contains_key(call);
        let service = &query.service;
        let selected = self.select(query, call)?;
        let mut located = Vec::new();
        let mut has_unresolved = false;
        let mut is_awaited = false;
        for listed in selected.iter() {
            let host = &listed.instance.address;
            let mut ip = listed.ip;
            if ip.is_none() && is_host_name(host) {
                let latest = self.resolve(service, host);
                // One rendering sees one address for a host, which is the first that it read.
                let address = *self.addresses.entry((service.clone(), host.clone())).or_insert(latest);
                ip = address.ip;
                has_unresolved |= ip.is_none();
                is_awaited |= address.is_awaited;
            }
            if let Some(endpoint) = callable(ip, listed.instance.port) {
                located.push((endpoint, &listed.instance));
            }
        }
        let is_unresolved = located.is_empty() && has_unresolved;
        if is_awaited && (is_unresolved || !was_answered) {
            Err(Gap { reason: format!("the host names of {service:?} are being resolved"), is_closing: true })
        } else if is_unresolved {
            Err(Gap { reason: format!("no host name of {service:?} resolves"), is_closing: false })
        } else {
            Ok(Answer::Backends(backends(located)))
        }
    }

    fn select(&mut self, query: &Query, call: &Call) -> Result<Instances, Gap> {
        let tags = Vec::from_iter(query.tag.clone());
        let not_tags = Vec::from_iter(query.not_tag.clone());
        let filter = Filter { tags, not_tags, zone: query.zone.clone(), all: query.all, ..Filter::default() };
        let list = self.list(&query.service)?;
        let selection = list.select(&filter);
        let was_empty = self.earlier.get(call).is_some_and(|answer| answer.is_empty());
        let name = &query.service;
        if let Some(why) = &selection.standing.gap {
            return Err(Gap::of(why, format!("{name:?} is not known: {why}")));
        }
        // A good file is not blanked on the word of registries that may never have had the service.
        let may_rest_on_unknown = selection.standing.is_partial && !self.partial.contains(call);
        if may_rest_on_unknown && selection.instances.is_empty() && !was_empty {
            return Err(Gap {
                reason: format!("{name:?} is not known in all of its preferred registries"),
                is_closing: false,
            });
        }
        if selection.standing.is_partial {
            self.partial.insert(call.clone());
        } else {
            self.partial.remove(call);
        }
        Ok(selection.instances.clone())
    }

    /// Looks a service up, and notes the first result that this rendering got for it.
    fn list(&mut self, name: &str) -> Result<Arc<List>, Gap> {
        let list = self.look_up(name);
        self.lists.entry(name.into()).or_insert_with(|| list.clone().map(|list| list.index));
        list
    }

    fn look_up(&self, name: &str) -> Result<Arc<List>, Gap> {
        let lookup = self.catalog.peek(name, Spelling::AsGiven);
        self.catalog.list(name, lookup).map_err(|why| Gap::of(&why, format!("{name:?} is not known: {why}")))
    }

    fn look_up_names(&self) -> Result<Vec<Arc<str>>, Gap> {
        let is_blind = self.catalog.directory().parts.choose(&Filter::default()).standing.is_blind;
        match self.catalog.names_are_known() {
            Ok(()) if is_blind && self.earlier.contains_key(&Call::Names) => {
                Err(Gap { reason: "the names in the preferred registries are not known".into(), is_closing: false })
            }
            Ok(()) => Ok(self.catalog.directory().names()),
            Err(why) => Err(Gap::of(&why, "the service names are not known".into())),
        }
    }

    fn resolve(&self, service: &str, host: &str) -> Address {
        let mut ips = Vec::new();
        let is_awaited = self.resolver.peek(service, [host], |ip| ips.push(ip));
        Address { ip: ips.into_iter().min(), is_awaited }
    }
}
