//! The providers of one name, which can be an interface or an application.
//!
//! What a provider's node means depends on others: the mapping, its revision's document, and the rules. So nodes are
//! kept in a small form, and worked out again, without a read, when one of those changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::application::{self, Export, REMOTE, REVISION, STORAGE};
use super::rules::{self, Rules};
use super::url::{self, Url};
use super::{APPLICATION, Dubbo, GROUP, INTERFACE, PROTOCOL, RESERVED, ServiceKey, VERSION};
use crate::layout::tree::{instance_at, instance_named};
use crate::layout::{Decoded, Emit, Reader, Record, curator, within_limit};
use crate::model::{Instance, Metadata, check_node_name};
use crate::store::{Znode, below, parent};

pub struct DubboReader {
    dubbo: Dubbo,
    service: String,
    /// The directories of provider URLs and rule URLs, and the mapping node.
    providers: String,
    overrides: String,
    mapping: String,
    /// The trees that every lookup of this name reads.
    essential: Vec<String>,
    known_trees: BTreeSet<String>,
    new_trees: Vec<String>,
    sources: BTreeMap<Arc<str>, Source>,
    /// The sources that changed since the last `finish`, with the number of records that each had then.
    changed: BTreeMap<Arc<str>, usize>,
    java_urls: usize,
    context: Context,
    /// The context as of the last `finish`, if it has changed since.
    earlier: Option<Context>,
}

enum Source {
    /// By interface. The path says it all.
    Url { by_java: bool },
    /// By application.
    Member { member: Box<Member>, records: usize },
}

struct Member {
    address: Box<str>,
    port: Option<u16>,
    metadata: Metadata,
}

#[derive(Clone, Default)]
struct Context {
    rules: Rules,
    applications: BTreeSet<String>,
    /// What each document, by its path, says about this interface.
    documents: BTreeMap<String, Vec<Export>>,
    /// A mapping is never cleaned up, so it alone is believed only if Java providers do not register by interface.
    java_registers_by_interface: bool,
}

impl DubboReader {
    pub fn new(dubbo: Dubbo, service: &str) -> Self {
        let (providers, overrides) = (dubbo.category(service, "providers"), dubbo.category(service, rules::CATEGORY));
        let (mapping, mut essential) = (dubbo.mapping(service), Vec::new());
        if dubbo.mode.by_interface() && !RESERVED.contains(&service) {
            essential.extend([providers.clone(), overrides.clone()]);
        }
        if dubbo.mode.by_application() {
            essential.extend([mapping.clone(), dubbo.applications.directory(service)]);
        }
        Self {
            known_trees: essential.iter().cloned().collect(),
            new_trees: essential.clone(),
            service: service.into(),
            sources: BTreeMap::new(),
            changed: BTreeMap::new(),
            java_urls: 0,
            context: Context::default(),
            earlier: None,
            dubbo,
            providers,
            overrides,
            mapping,
            essential,
        }
    }

    fn follow(&mut self, trees: impl IntoIterator<Item = String>) {
        for tree in trees {
            if !self.known_trees.contains(&tree) {
                self.known_trees.insert(tree.clone());
                self.new_trees.push(tree);
            }
        }
    }

    fn follow_rules(&mut self, provider: &Instance) {
        self.follow(Vec::from_iter(self.dubbo.rule_paths(provider)));
    }

    fn edit_context(&mut self) -> &mut Context {
        self.earlier.get_or_insert_with(|| self.context.clone());
        &mut self.context
    }

    fn take(&mut self, path: &Arc<str>, node: Option<&Znode>) -> Result<(), String> {
        let (directory, under) = (parent(path), |name| below(path, &format!("{}/{name}", self.dubbo.root)).is_some());
        if directory == self.providers {
            self.forget(path);
            node.map_or(Ok(()), |_| self.add_url(path))
        } else if parent(directory) == self.dubbo.applications.root {
            self.forget(path);
            node.filter(|node| !node.has_children).map_or(Ok(()), |node| self.add_member(path, node))
        } else if **path == self.mapping {
            let names = application::names(node.map_or(Ok(&[][..]), within_limit)?);
            let names: BTreeSet<_> = names.filter(|name| check_node_name(name).is_ok()).map(String::from).collect();
            self.follow(Vec::from_iter(names.iter().map(|name| self.dubbo.applications.directory(name))));
            self.edit_context().applications = names;
            Ok(())
        } else if directory == self.overrides || under("config") {
            let data = node.map(within_limit).transpose();
            self.edit_context().rules.read(path, data.clone().unwrap_or(None)).and(data.map(drop))
        } else if under("metadata") {
            self.edit_context().documents.remove(&**path);
            node.map_or(Ok(()), |node| self.add_document(path, node))
        } else {
            Ok(())
        }
    }

    fn forget(&mut self, path: &Arc<str>) {
        let records = match self.sources.remove(path) {
            Some(Source::Url { by_java }) => {
                self.java_urls -= usize::from(by_java);
                1
            }
            Some(Source::Member { records, .. }) => records,
            None => 0,
        };
        self.changed.entry(path.clone()).or_insert(records);
    }

    fn add_url(&mut self, path: &Arc<str>) -> Result<(), String> {
        let provider = self.provider_at(path)?;
        let by_java = provider.metadata.get("release").is_some();
        self.java_urls += usize::from(by_java);
        self.follow_rules(&provider);
        self.sources.insert(path.clone(), Source::Url { by_java });
        Ok(())
    }

    /// Spring Cloud shares the directory, so an instance with another payload is no fault, and no provider.
    fn add_member(&mut self, path: &Arc<str>, node: &Znode) -> Result<(), String> {
        let application = parent(path).rsplit('/').next().unwrap_or_default();
        let (instance, is_dubbos) = curator::read(application, "", within_limit(node)?)?;
        if is_dubbos {
            let metadata = instance.metadata.iter().chain([(APPLICATION, application)]).collect();
            let member = Member { address: instance.address.into(), port: instance.port, metadata };
            let provider = member.provider(None, Some(&self.service))?;
            self.follow_rules(&provider);
            self.follow(self.document_of(&member));
            self.sources.insert(path.clone(), Source::Member { member: Box::new(member), records: 0 });
        }
        Ok(())
    }

    /// A document covers all of an application's interfaces, so it may be larger than an instance's node.
    fn add_document(&mut self, path: &str, node: &Znode) -> Result<(), String> {
        let exports = application::exports(&node.data, &self.service)?;
        for export in &exports {
            self.follow_rules(&Instance { metadata: export.parameters.clone(), ..Instance::new("", "", None) });
        }
        self.edit_context().documents.insert(path.into(), exports);
        Ok(())
    }

    fn document_of(&self, member: &Member) -> Option<String> {
        member.metadata.get(STORAGE).filter(|storage| *storage == REMOTE)?;
        self.dubbo.document(member.metadata.get(APPLICATION)?, member.metadata.get(REVISION)?)
    }

    fn provider_at(&self, path: &str) -> Result<Instance, String> {
        let text = url::in_path(path)?;
        let url = Url::parse(&text)?;
        if url.get("category").is_some_and(|category| category != "providers") {
            return Err("its URL is not a provider's".into());
        }
        let path = (url.path != self.service).then_some(("path", url.path));
        let own = [(PROTOCOL, url.protocol), (INTERFACE, &self.service)].into_iter().chain(path);
        Ok(provider(instance_named(url.authority)?, url.parameters.into_iter().chain(own)))
    }

    fn providers_of(&self, member: &Member, context: &Context) -> Vec<Result<Instance, String>> {
        let application = member.metadata.get(APPLICATION).unwrap_or_default();
        let (is_own, is_mapped) = (application == self.service, context.applications.contains(application));
        let provides_something = member.metadata.get(REVISION).is_some_and(|revision| revision != "0");
        match self.document_of(member).and_then(|path| context.documents.get(&path)) {
            Some(exports) if !exports.is_empty() && (is_own || is_mapped) => {
                exports.iter().map(|export| member.provider(Some(export), None)).collect()
            }
            _ if is_own => vec![member.provider(None, None)],
            None if is_mapped && provides_something && !context.java_registers_by_interface => {
                vec![member.provider(None, Some(&self.service))]
            }
            _ => Vec::new(),
        }
    }

    fn records(&self, path: &str, source: &Source, context: &Context) -> Vec<Decoded> {
        let providers = match source {
            Source::Url { .. } => vec![self.provider_at(path)],
            Source::Member { member, .. } => self.providers_of(member, context),
        };
        let record = |mut instance| {
            context.rules.apply(&self.dubbo, &mut instance);
            Some(Record { nested: None, instance })
        };
        providers.into_iter().map(|provider| provider.map(record)).collect()
    }

    /// Marks the sources that mean something else now than in the `earlier` context.
    fn revisit(&mut self, earlier: &Context) {
        let rules_changed = earlier.rules != self.context.rules;
        for (path, source) in &self.sources {
            let records = match source {
                Source::Url { .. } if !rules_changed => continue,
                Source::Url { .. } => 1,
                Source::Member { records, .. } => *records,
            };
            if !self.changed.contains_key(path)
                && self.records(path, source, earlier) != self.records(path, source, &self.context)
            {
                self.changed.insert(path.clone(), records);
            }
        }
    }

    /// A member's keys sort after all paths, so of a provider's two nodes the URL is listed. It says more.
    fn key(&self, path: &Arc<str>, position: usize) -> Arc<str> {
        if parent(path) == self.providers { path.clone() } else { format!("export {position} of {path}").into() }
    }
}

impl Reader for DubboReader {
    fn new_trees(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_trees)
    }

    fn needs(&self, path: &str) -> bool {
        self.essential.iter().any(|tree| tree == path)
    }

    fn read(&mut self, path: Arc<str>, node: Option<&Znode>, emit: Emit) {
        let taken = self.take(&path, node);
        if parent(&path) != self.providers {
            emit(path, taken.map(|()| None));
        } else if !self.sources.contains_key(&path) {
            // A URL's record has the node's own key, and `finish` must not emit over a fault.
            self.changed.remove(&path);
            emit(path, taken.map(|()| None));
        }
    }

    fn finish(&mut self, emit: Emit) {
        if self.context.java_registers_by_interface != (self.java_urls > 0) {
            self.edit_context().java_registers_by_interface = self.java_urls > 0;
        }
        if let Some(earlier) = self.earlier.take() {
            self.revisit(&earlier);
        }
        for (path, before) in std::mem::take(&mut self.changed) {
            let now = self.sources.get(&path).map(|source| self.records(&path, source, &self.context));
            let now = now.unwrap_or_default();
            if let Some(Source::Member { records, .. }) = self.sources.get_mut(&path) {
                *records = now.len();
            }
            let gone = std::iter::repeat_n(Ok(None), before.saturating_sub(now.len()));
            for (position, decoded) in now.into_iter().chain(gone).enumerate() {
                emit(self.key(&path, position), decoded);
            }
        }
    }
}

impl Member {
    /// As in Dubbo, the document's parameters win over the instance's.
    fn provider(&self, export: Option<&Export>, interface: Option<&str>) -> Result<Instance, String> {
        let instance = instance_at(&self.address, export.and_then(|export| export.port).or(self.port))?;
        let exported = export.into_iter().flat_map(|export| export.parameters.iter());
        let own = self.metadata.iter().filter(|(key, _)| ![REVISION, STORAGE].contains(key));
        Ok(provider(instance, own.chain(exported).chain(interface.map(|name| (INTERFACE, name)))))
    }
}

/// One port can serve several groups and versions, so the id names those too.
fn provider<'a>(mut instance: Instance, parameters: impl Iterator<Item = (&'a str, &'a str)>) -> Instance {
    super::apply(parameters, &mut instance);
    if instance.metadata.get(GROUP).or(instance.metadata.get(VERSION)).is_some() {
        let ServiceKey { group, version, .. } = ServiceKey::of(&instance);
        instance.id = format!("{}:{version}:{group}", instance.id).trim_end_matches(':').into();
    }
    instance
}
