//! Answering a template's calls from the catalog, and noting what was read, so that only a change to that renders it
//! again.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::answers::{Answer, Answers, Call, Query, backends};
use crate::model::is_host_name;
use crate::net::resolver::Resolver;
use crate::node::{CatalogReader, Filter, List, Listed, Lookup, Spelling};

/// What one rendering read.
pub struct Inputs {
    catalog: CatalogReader,
    resolver: Resolver,
    /// The last answer to each call, which stands in where the catalog has none.
    earlier: Answers,
    /// Each list's index, or why there is no list.
    lists: BTreeMap<String, Result<u64, Gap>>,
    names: Option<Vec<Arc<str>>>,
    /// By service and host name.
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

#[derive(Clone, Copy, PartialEq)]
struct Address {
    /// The lowest, IPv4 first, so that a resolver's shuffling changes nothing.
    ip: Option<IpAddr>,
    is_awaited: bool,
}

impl Inputs {
    pub fn new(catalog: CatalogReader, resolver: Resolver, earlier: Answers) -> Self {
        Self {
            catalog,
            resolver,
            earlier,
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
        let mut have_changed = self.names.as_ref().is_some_and(|seen| self.catalog.directory().names() != *seen);
        for (name, seen) in &self.lists {
            have_changed |= self.look_up(name).map(|list| list.index) != *seen;
        }
        for ((service, host), seen) in &self.addresses {
            have_changed |= self.resolve(service, host) != *seen;
        }
        have_changed
    }

    fn read(&mut self, call: &Call) -> Result<Answer, Gap> {
        match call {
            Call::Names => {
                // No service has the empty name, so its list is known exactly when the names are.
                self.list("").map_err(|gap| Gap { reason: "the service names are not known".into(), ..gap })?;
                let names = self.catalog.directory().names();
                self.names = Some(names.clone());
                Ok(Answer::Names(names))
            }
            Call::Instances(query) => {
                let selected = self.select(query)?;
                Ok(Answer::Instances(selected.iter().map(|listed| listed.instance.clone()).collect()))
            }
            Call::Backends(query) => self.backends(query, self.earlier.contains_key(call)),
        }
    }

    /// A first answer waits for all its host names, or a restart would drop backends for a moment.
    fn backends(&mut self, query: &Query, was_answered: bool) -> Result<Answer, Gap> {
        let service = &query.service;
        let selected = self.select(query)?;
        let mut located = Vec::new();
        let mut has_unresolved = false;
        let mut is_awaited = false;
        for listed in selected.iter() {
            let host = &listed.instance.address;
            let mut ip = listed.ip;
            if ip.is_none() && is_host_name(host) {
                let address = self.resolve(service, host);
                let address = *self.addresses.entry((service.clone(), host.clone())).or_insert(address);
                ip = address.ip;
                has_unresolved |= ip.is_none();
                is_awaited |= address.is_awaited;
            }
            located.extend(usable_endpoint(ip, listed.instance.port).map(|endpoint| (endpoint, &listed.instance)));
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

    fn select(&mut self, query: &Query) -> Result<Arc<[Arc<Listed>]>, Gap> {
        let tags = Vec::from_iter(query.tag.clone());
        let filter = Filter { tags, zone: query.zone.clone(), all: query.all, ..Filter::default() };
        Ok(self.list(&query.service)?.select(&filter).instances.clone())
    }

    fn list(&mut self, name: &str) -> Result<Arc<List>, Gap> {
        let list = self.look_up(name);
        self.lists.entry(name.into()).or_insert_with(|| list.clone().map(|list| list.index));
        list
    }

    fn look_up(&self, name: &str) -> Result<Arc<List>, Gap> {
        let lookup = self.catalog.peek(name, Spelling::AsGiven);
        let is_closing = matches!(lookup, Lookup::Loading);
        let gap = |reason| Gap { reason: format!("{name:?} is not known: {reason}"), is_closing };
        self.catalog.list(name, lookup).map_err(gap)
    }

    fn resolve(&self, service: &str, host: &str) -> Address {
        let mut ips = Vec::new();
        let is_awaited = self.resolver.peek(service, [host], |ip| ips.push(ip));
        Address { ip: ips.into_iter().min(), is_awaited }
    }
}

/// Only a real IP address gets through: to a proxy, `unix:/path` or `0.0.0.0` would mean something else entirely.
fn usable_endpoint(ip: Option<IpAddr>, port: Option<u16>) -> Option<SocketAddr> {
    let ip = ip?.to_canonical();
    let port = port.filter(|port| *port != 0 && !ip.is_unspecified())?;
    Some((ip, port).into())
}
