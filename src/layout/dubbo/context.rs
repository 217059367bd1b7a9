//! Everything beside a provider's own node that decides what the node means.

use std::collections::{BTreeMap, BTreeSet};

use super::application::Export;
use super::listing::{self, Claim};
use super::provider::{Provider, ProviderNode};
use super::revisions::{Knowledge, RevisionId, Revisions};
use super::rules::Rules;
use super::rules::overrides::Side;
use super::{APPLICATION, Dubbo, INTERFACE, NodeError};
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

    /// The providers that a node stands for.
    pub fn claims<'a>(&'a self, node: &'a ProviderNode) -> Result<Vec<Claim<'a>>, NodeError> {
        if node.member.is_none() {
            return Ok(vec![Claim::Url(node.provider())]);
        }
        let application = node.get(APPLICATION);
        let is_own = application == self.service;
        let is_mapped = self.applications.contains(application);
        let knowledge = RevisionId::of(node).map(|id| self.knowledge(&id));
        match knowledge {
            Some(Knowledge::Exports(exports)) if !exports.is_empty() && (is_own || is_mapped) => {
                node.check_growth(exports)?;
                Ok(exports.iter().map(|export| Claim::Member(node.exported(export))).collect())
            }
            _ if is_own => Ok(node.at_endpoints().into_iter().map(Claim::Member).collect()),
            Some(Knowledge::Unknown) if is_mapped && !self.java_registers_by_interface => {
                let mut providers = node.at_endpoints();
                for provider in &mut providers {
                    provider.parameters.insert(INTERFACE, &self.service);
                }
                Ok(providers.into_iter().map(Claim::Assumed).collect())
            }
            _ => Ok(Vec::new()),
        }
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
        for path in self.rules.unapplied_routes() {
            let text = "it has a condition route that depends on the call or the caller, which lookups do not apply";
            notices.push(Notice { path: path.clone(), text: text.into(), is_provisional: false });
        }
        notices
    }
}
