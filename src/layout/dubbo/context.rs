//! Everything beside a provider's own node that decides what the node means.

use std::collections::{BTreeMap, BTreeSet};

use super::application::Export;
use super::listing::{self, Claim};
use super::provider::{Provider, ProviderNode};
use super::revisions::{Knowledge, RevisionId, Revisions};
use super::rules::Rules;
use super::rules::overrides::Side;
use super::{APPLICATION, Dubbo, INTERFACE};
use crate::layout::Notice;

/// The mapping, the documents and the rules of one name.
pub struct Context {
    pub dubbo: Dubbo,
    pub service: String,
    pub rules: Rules,
    /// The applications that the interface's mapping names.
    pub applications: BTreeSet<String>,
    /// What each document in ZooKeeper, by its path, says about this interface.
    pub documents: BTreeMap<String, Vec<Export>>,
    pub revisions: Revisions,
    /// A mapping is never cleaned up, so it alone is believed only if Java providers do not register by interface.
    pub java_registers_by_interface: bool,
}

impl Context {
    pub fn new(dubbo: Dubbo, service: &str) -> Self {
        Self {
            dubbo,
            service: service.into(),
            rules: Rules::default(),
            applications: BTreeSet::new(),
            documents: BTreeMap::new(),
            revisions: Revisions::default(),
            java_registers_by_interface: false,
        }
    }

    /// The providers that a node stands for at the wanted ports.
    pub fn claims<'a>(&'a self, node: &'a ProviderNode, is_wanted: impl Fn(u16) -> bool) -> Vec<Claim<'a>> {
        let exports = self.listed_exports(node);
        if exports.is_empty() {
            let mut claims = self.claims_without_exports(node);
            claims.retain(|claim| is_wanted(claim.provider().port));
            return claims;
        }
        let wanted = exports.iter().filter(|export| is_wanted(node.port_of(export)));
        wanted.map(|export| Claim::Member(node.exported(export))).collect()
    }

    fn claims_without_exports<'a>(&'a self, node: &'a ProviderNode) -> Vec<Claim<'a>> {
        if node.member.is_none() {
            return vec![Claim::Url(node.provider())];
        }
        let application = node.get(APPLICATION);
        if application == self.service {
            return node.at_endpoints().into_iter().map(Claim::Member).collect();
        }
        let is_unknown = RevisionId::of(node).is_some_and(|id| matches!(self.knowledge(&id), Knowledge::Unknown));
        if !is_unknown || !self.applications.contains(application) || self.java_registers_by_interface {
            return Vec::new();
        }
        let mut providers = node.at_endpoints();
        for provider in &mut providers {
            provider.parameters.insert(INTERFACE, &self.service);
        }
        providers.into_iter().map(Claim::Assumed).collect()
    }

    /// A member's exports, if its application counts for this name.
    pub fn listed_exports(&self, node: &ProviderNode) -> &[Export] {
        let application = node.get(APPLICATION);
        if application == self.service || self.applications.contains(application) { self.exports(node) } else { &[] }
    }

    /// The providers that some claims on one host and port amount to, with every override applied.
    pub fn providers<'a>(&'a self, claims: Vec<Claim<'a>>) -> Vec<Provider<'a>> {
        let mut providers = listing::providers(claims);
        for provider in &mut providers {
            // A Java provider has applied its side's rules already, and doing so again changes nothing.
            self.rules.override_parameters(&self.dubbo, Side::Provider, provider);
            self.rules.override_parameters(&self.dubbo, Side::Consumer, provider);
        }
        providers
    }

    /// The exports of a member's revision, as far as they are known.
    pub fn exports(&self, node: &ProviderNode) -> &[Export] {
        match RevisionId::of(node).map(|id| self.knowledge(&id)) {
            Some(Knowledge::Exports(exports)) => exports,
            _ => &[],
        }
    }

    fn knowledge(&self, id: &RevisionId) -> Knowledge<'_> {
        let paths = self.dubbo.documents(&id.application, &id.revision);
        match paths.iter().find_map(|path| self.documents.get(path)) {
            Some(exports) => Knowledge::Exports(exports),
            None => self.revisions.knowledge(id),
        }
    }

    /// What lookups of the name cannot take into account.
    pub fn notices(&self) -> Vec<Notice> {
        let path_if_unknown = |id: &RevisionId| {
            let is_known = matches!(self.knowledge(id), Knowledge::Exports(_));
            let matters = self.applications.contains(&id.application);
            (matters && !is_known).then(|| self.dubbo.applications.directory(&id.application))
        };
        let mut notices = self.revisions.notices(path_if_unknown, !self.java_registers_by_interface);
        notices.extend(self.rules.notices());
        notices
    }
}
