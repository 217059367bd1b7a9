//! The providers of one name, which can be an interface or an application.
//!
//! What a provider's node means depends on others: the mapping, its revision's document, and the rules. So nodes are
//! kept in a small form, and worked out again, without a read, when one of those changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::application::{self, Export, REMOTE, REVISION, STORAGE};
use super::provider::{Level, ParameterPool, ProviderNode};
use super::rules::{self, Rules};
use super::url::{self, Url};
use super::{APPLICATION, Dubbo, INTERFACE, NodeError, PROTOCOL, RESERVED};
use crate::layout::{DecodeError, Decoder, Emit, Record, check_tags, curator, parse, within_limit};
use crate::model::{Instance, Metadata};
use crate::store::{Znode, below, parent};

/// Decodes the providers of one name. It emits instances only from [`Decoder::finish`].
pub struct DubboDecoder {
    dubbo: Dubbo,
    service: String,
    /// The directory of provider URLs.
    providers_path: String,
    /// The directory of rule URLs.
    overrides_path: String,
    mapping_path: String,
    /// The trees that every lookup of this name reads.
    essential_trees: Vec<String>,
    known_trees: BTreeSet<String>,
    new_trees: Vec<String>,
    /// The providers' nodes, by the hash of their path, which is far shorter than a URL.
    nodes: BTreeMap<u64, ProviderNode>,
    /// The nodes that changed since the last `finish`, as they were then.
    changed: BTreeMap<u64, Option<Box<ProviderNode>>>,
    pool: ParameterPool,
    /// How many of the nodes are URLs that Dubbo's Java library wrote.
    java_urls: usize,
    context: Context,
    /// The context as of the last `finish`, if it has changed since.
    earlier_context: Option<Context>,
}

/// Everything beside a provider's own node that decides what the node means.
#[derive(Clone, Default)]
struct Context {
    rules: Rules,
    /// The applications that the interface's mapping names.
    applications: BTreeSet<String>,
    /// What each document, by its path, says about this interface.
    documents: BTreeMap<String, Vec<Export>>,
    /// A mapping is never cleaned up, so it alone is believed only if Java providers do not register by interface.
    java_registers_by_interface: bool,
}

impl DubboDecoder {
    pub fn new(dubbo: Dubbo, service: &str) -> Self {
        let providers_path = dubbo.category(service, "providers");
        let overrides_path = dubbo.category(service, rules::CATEGORY);
        let mapping_path = dubbo.mapping(service);
        let mut essential_trees = Vec::new();
        if dubbo.mode.by_interface() && !RESERVED.contains(&service) {
            essential_trees.extend([providers_path.clone(), overrides_path.clone()]);
        }
        if dubbo.mode.by_application() {
            essential_trees.extend([mapping_path.clone(), dubbo.applications.directory(service)]);
        }
        Self {
            known_trees: essential_trees.iter().cloned().collect(),
            new_trees: essential_trees.clone(),
            service: service.into(),
            nodes: BTreeMap::new(),
            changed: BTreeMap::new(),
            pool: ParameterPool::default(),
            java_urls: 0,
            context: Context::default(),
            earlier_context: None,
            dubbo,
            providers_path,
            overrides_path,
            mapping_path,
            essential_trees,
        }
    }

    /// Asks for a tree to be watched and read, unless it already is.
    fn follow(&mut self, tree: String) {
        if !self.known_trees.contains(&tree) {
            self.known_trees.insert(tree.clone());
            self.new_trees.push(tree);
        }
    }

    fn follow_rules(&mut self, parameters: &Metadata) {
        for path in self.dubbo.rule_paths(parameters) {
            self.follow(path);
        }
    }

    /// Gives the context to be changed, after saving it for the next `finish` to compare with.
    fn edit_context(&mut self) -> &mut Context {
        if self.earlier_context.is_none() {
            self.earlier_context = Some(self.context.clone());
        }
        &mut self.context
    }

    fn is_below(&self, path: &str, child_of_root: &str) -> bool {
        below(path, &format!("{}/{child_of_root}", self.dubbo.root)).is_some()
    }

    fn update(&mut self, path: &str, znode: Option<&Znode>) -> Result<(), DecodeError> {
        let directory = parent(path);
        if directory == self.providers_path {
            self.update_url(path, znode)
        } else if parent(directory) == self.dubbo.applications.root {
            self.update_member(path, znode)
        } else if path == self.mapping_path {
            self.update_mapping(znode)
        } else if directory == self.overrides_path || self.is_below(path, "config") {
            self.update_rules(path, znode)
        } else if self.is_below(path, "metadata") {
            self.update_document(path, znode)
        } else {
            Ok(())
        }
    }

    fn update_url(&mut self, path: &str, znode: Option<&Znode>) -> Result<(), DecodeError> {
        self.remove_node(path);
        if znode.is_none() {
            return Ok(());
        }
        let text = url::in_path(path)?;
        let url = Url::parse(&text)?;
        if url.get("category").is_some_and(|category| category != "providers") {
            return Err(NodeError::NotAProvider.into());
        }
        let address = parse::instance_named(url.authority)?;
        let mut parameters = url.parameters;
        parameters.insert(PROTOCOL, url.protocol);
        parameters.insert(INTERFACE, &self.service);
        if url.path != self.service {
            parameters.insert("path", url.path);
        }
        let node = ProviderNode::new(Level::Interface, &address, parameters.into_iter(), &mut self.pool)?;
        self.insert_node(path, node)
    }

    /// Takes the node of an application's instance.
    fn update_member(&mut self, path: &str, znode: Option<&Znode>) -> Result<(), DecodeError> {
        self.remove_node(path);
        let Some(znode) = znode.filter(|znode| !znode.has_children) else { return Ok(()) };
        let application = parent(path).rsplit('/').next().unwrap_or_default();
        let member = curator::read(application, "", within_limit(znode)?)?;
        // Spring Cloud shares the directory, so an instance with another payload is no fault, and no provider.
        if !member.has_dubbo_payload {
            return Ok(());
        }
        let parameters = member.instance.metadata.iter().chain([(APPLICATION, application)]);
        let node = ProviderNode::new(Level::Application, &member.instance, parameters, &mut self.pool)?;
        self.insert_node(path, node)
    }

    /// Every update starts with this, so that a node which cannot be understood counts as gone.
    fn remove_node(&mut self, path: &str) {
        let hash = xxh3_64(path.as_bytes());
        let old = self.nodes.remove(&hash);
        if old.as_ref().is_some_and(ProviderNode::is_java_url) {
            self.java_urls -= 1;
        }
        self.changed.entry(hash).or_insert(old.map(Box::new));
    }

    fn insert_node(&mut self, path: &str, node: ProviderNode) -> Result<(), DecodeError> {
        let provider = node.instance(Some(&Export::bare(&self.service)));
        check_tags(&provider)?;
        if node.is_java_url() {
            self.java_urls += 1;
        }
        self.follow_rules(&provider.metadata);
        if let Some(document) = self.document_of(&node) {
            self.follow(document);
        }
        self.nodes.insert(xxh3_64(path.as_bytes()), node);
        Ok(())
    }

    fn update_mapping(&mut self, znode: Option<&Znode>) -> Result<(), DecodeError> {
        let applications = match znode {
            Some(znode) => application::names(within_limit(znode)?)?,
            None => BTreeSet::new(),
        };
        for application in &applications {
            self.follow(self.dubbo.applications.directory(application));
        }
        self.edit_context().applications = applications;
        Ok(())
    }

    fn update_rules(&mut self, path: &str, znode: Option<&Znode>) -> Result<(), DecodeError> {
        let rules = &mut self.edit_context().rules;
        rules.remove(path);
        if let Some(znode) = znode {
            rules.insert(path, within_limit(znode)?)?;
        }
        Ok(())
    }

    /// A document covers all of an application's interfaces, so it may be larger than an instance's node.
    fn update_document(&mut self, path: &str, znode: Option<&Znode>) -> Result<(), DecodeError> {
        self.edit_context().documents.remove(path);
        let Some(znode) = znode else { return Ok(()) };
        let exports = application::exports(&znode.data, &self.service)?;
        if let Err(error) = application::check_export_count(&exports) {
            // Without any document, the members would be listed as having no group or version.
            self.edit_context().documents.insert(path.into(), Vec::new());
            return Err(error.into());
        }
        for export in &exports {
            self.follow_rules(&export.parameters);
        }
        self.edit_context().documents.insert(path.into(), exports);
        Ok(())
    }

    /// The path of a member's metadata document, if ZooKeeper is where that is stored.
    fn document_of(&self, node: &ProviderNode) -> Option<String> {
        if node.level != Level::Application || node.get(STORAGE) != REMOTE {
            return None;
        }
        self.dubbo.document(node.get(APPLICATION), node.get(REVISION))
    }

    /// The instances that a node stands for in a context.
    fn instances(&self, node: &ProviderNode, context: &Context) -> Result<Vec<Instance>, NodeError> {
        let application = node.get(APPLICATION);
        let is_own = application == self.service;
        let is_mapped = context.applications.contains(application);
        let provides_something = !matches!(node.get(REVISION), "" | "0");
        let exports = self.document_of(node).and_then(|path| context.documents.get(&path));
        let mut instances = match exports {
            Some(exports) if !exports.is_empty() && (is_own || is_mapped) => {
                node.check_growth(exports)?;
                exports.iter().map(|export| node.instance(Some(export))).collect()
            }
            _ if is_own || node.level == Level::Interface => vec![node.instance(None)],
            None if is_mapped && provides_something && !context.java_registers_by_interface => {
                vec![node.instance(Some(&Export::bare(&self.service)))]
            }
            _ => Vec::new(),
        };
        for instance in &mut instances {
            context.rules.apply(&self.dubbo, instance);
        }
        Ok(instances)
    }

    /// The key under which a member's fault is reported.
    fn member_path(&self, node: &ProviderNode) -> Arc<str> {
        let directory = self.dubbo.applications.directory(node.get(APPLICATION));
        format!("{directory}/{}", node.authority()).into()
    }

    /// Emits the difference between what a node meant, as it was `before` and in the `earlier` context, and now.
    fn emit_difference(&self, hash: u64, before: Option<&ProviderNode>, earlier: &Context, emit: Emit) {
        let now = self.nodes.get(&hash);
        let Some(level) = now.or(before).map(|node| node.level) else { return };

        let mut old = Vec::new();
        if let Some(node) = before {
            match self.instances(node, earlier) {
                Ok(instances) => old = instances,
                // This takes back the fault that was reported then.
                Err(_) => emit(self.member_path(node), Ok(None)),
            }
        }
        let mut new = Vec::new();
        if let Some(node) = now {
            match self.instances(node, &self.context) {
                Ok(instances) => new = instances,
                Err(error) => emit(self.member_path(node), Err(error.into())),
            }
        }
        if old == new {
            return;
        }

        for instance in &old {
            if !new.iter().any(|kept| kept.id == instance.id) {
                emit(instance_key(instance, level, hash), Ok(None));
            }
        }
        for instance in new {
            let key = instance_key(&instance, level, hash);
            emit(key, Ok(Some(Record::new(None, instance))));
        }
    }
}

/// The key under which an instance is emitted. Keys sort by id, as lists do, which spares each change a full sort.
fn instance_key(instance: &Instance, level: Level, hash: u64) -> Arc<str> {
    format!("{} {}{hash:x}", instance.id, level as u8).into()
}

impl Decoder for DubboDecoder {
    fn new_trees(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_trees)
    }

    fn hidden_name(&self, path: &str) -> Option<String> {
        let is_application = parent(path) == self.dubbo.applications.root;
        let is_essential = self.essential_trees.iter().any(|tree| tree == path);
        if is_application || is_essential || self.is_document(path) { Some(self.service.clone()) } else { None }
    }

    fn is_document(&self, path: &str) -> bool {
        below(path, &self.dubbo.root).is_some_and(|rest| rest.starts_with("metadata/"))
    }

    fn read(&mut self, path: Arc<str>, node: Option<&Znode>, emit: Emit) {
        match self.update(&path, node) {
            Ok(()) => emit(path, Ok(None)),
            Err(error) => emit(path, Err(error)),
        }
    }

    fn finish(&mut self, emit: Emit) {
        let has_java_urls = self.java_urls > 0;
        if self.context.java_registers_by_interface != has_java_urls {
            self.edit_context().java_registers_by_interface = has_java_urls;
        }
        let earlier = self.earlier_context.take();
        let changed = std::mem::take(&mut self.changed);
        if let Some(earlier) = &earlier {
            let rules_changed = earlier.rules != self.context.rules;
            for (hash, node) in &self.nodes {
                // Of the context, only the rules bear on a provider's URL.
                let is_affected = rules_changed || node.level == Level::Application;
                if is_affected && !changed.contains_key(hash) {
                    self.emit_difference(*hash, Some(node), earlier, emit);
                }
            }
        }
        let earlier = earlier.as_ref().unwrap_or(&self.context);
        for (hash, before) in changed {
            self.emit_difference(hash, before.as_deref(), earlier, emit);
        }
        self.pool.drop_unused();
    }
}
