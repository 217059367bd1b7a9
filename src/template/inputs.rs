//! What a template reads, noted as it does, so that only a change to that renders it again.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::catalog::directory::Spelling;
use crate::catalog::list::List;
use crate::net::resolver::Resolver;

#[derive(Clone)]
pub struct Inputs {
    catalog: Arc<Catalog>,
    hosts: Resolver,
    /// Each list's index, or why there is no list.
    lists: BTreeMap<String, Result<u64, Arc<str>>>,
    names: Option<Vec<Arc<str>>>,
    addresses: BTreeMap<String, Resolution>,
    /// Why the text must not be used.
    pub unknown: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Resolution {
    Pending,
    Done(Option<IpAddr>),
}

impl Inputs {
    pub fn new(catalog: Arc<Catalog>, hosts: Resolver) -> Self {
        Self { catalog, hosts, lists: BTreeMap::new(), names: None, addresses: BTreeMap::new(), unknown: None }
    }

    /// Rendering goes on without an unknown list, so that all the missing ones load at once.
    pub fn list(&mut self, name: &str) -> Option<Arc<List>> {
        let list = self.look_up(name);
        self.lists.entry(name.into()).or_insert_with(|| list.clone().map(|list| list.index));
        list.inspect_err(|reason| self.unknown = Some(format!("{name:?} is not known: {reason}"))).ok()
    }

    pub fn names(&mut self) -> Vec<Arc<str>> {
        // No service has the empty name, so its list is known exactly when the names are.
        if self.list("").is_none() {
            self.unknown = Some("the service names are not known".into());
        }
        self.names.get_or_insert_with(|| self.catalog.directory().names()).clone()
    }

    pub fn address_of(&mut self, host: &str) -> Option<IpAddr> {
        let resolution = self.resolve(host);
        match *self.addresses.entry(host.into()).or_insert(resolution) {
            Resolution::Done(ip) => ip,
            Resolution::Pending => {
                self.unknown = Some(format!("{host} is being resolved"));
                None
            }
        }
    }

    /// Asking counts as a use of every list, which keeps them all cached.
    pub fn have_changed(&self) -> bool {
        self.lists.iter().filter(|(name, seen)| self.look_up(name).map(|list| list.index) != **seen).count() > 0
            || self.names.as_ref().is_some_and(|seen| self.catalog.directory().names() != *seen)
            || self.addresses.iter().any(|(host, seen)| self.resolve(host) != *seen)
    }

    fn look_up(&self, name: &str) -> Result<Arc<List>, Arc<str>> {
        self.catalog.list(name, self.catalog.peek(name, Spelling::AsGiven))
    }

    /// The lowest address, IPv4 first, so that a resolver's shuffling changes nothing.
    fn resolve(&self, host: &str) -> Resolution {
        let mut ips = Vec::new();
        let is_pending = self.hosts.peek("", [host], |ip| ips.push(ip));
        if is_pending { Resolution::Pending } else { Resolution::Done(ips.into_iter().min()) }
    }
}
