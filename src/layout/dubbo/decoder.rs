//! The providers of one name, which can be an interface or an application.
//!
//! What a provider's node means depends on others: the mapping, its revision's document, and the rules. So nodes are
//! kept in a small form, and worked out again, without a read, when one of those changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::application::{self, Document, Member, REMOTE, STORAGE};
use super::context::Context;
use super::nodes::Nodes;
use super::provider::ProviderNode;
use super::revisions::RevisionId;
use super::url::{self, Url};
use super::{APPLICATION, CATEGORIES, Dubbo, INTERFACE, NodeError, PROTOCOL, RESERVED, rules};
use crate::layout::{Answer, DecodeError, Decoder, Emit, Notice, Question, check_tags, curator, parse, within_limit};
use crate::store::{Znode, below, parent};

/// Decodes the providers of one name. It emits instances only from [`Decoder::finish`].
pub struct DubboDecoder {
    /// The directory of provider URLs.
    providers_path: String,
    /// The directories of rule URLs.
    overrides_path: String,
    routes_path: String,
    /// The hashes of the paths of the routes that only older consumers apply.
    ignored_routes: BTreeSet<u64>,
    mapping_path: String,
    /// The trees without which providers would be missed.
    essential_trees: Vec<String>,
    known_trees: BTreeSet<String>,
    new_trees: Vec<String>,
    /// The revision of each document that is followed, by its path.
    document_paths: BTreeMap<String, RevisionId>,
    nodes: Nodes,
    /// How many of the nodes are URLs that Dubbo's Java library wrote.
    java_urls: usize,
    context: Context,
    /// Whether the first `finish` is over.
    is_loaded: bool,
}

impl DubboDecoder {
    pub fn new(dubbo: Dubbo, service: &str) -> Self {
        let mut decoder = Self {
            providers_path: dubbo.category(service, "providers"),
            overrides_path: dubbo.category(service, rules::OVERRIDE_URLS),
            routes_path: dubbo.category(service, rules::ROUTE_URLS),
            ignored_routes: BTreeSet::new(),
            mapping_path: dubbo.mapping(service),
            essential_trees: Vec::new(),
            known_trees: BTreeSet::new(),
            new_trees: Vec::new(),
            document_paths: BTreeMap::new(),
            nodes: Nodes::default(),
            java_urls: 0,
            context: Context::new(dubbo.clone(), service),
            is_loaded: false,
        };
        let is_reserved = RESERVED.contains(&service);
        if dubbo.mode.by_interface() && !is_reserved {
            decoder.essential_trees.extend([decoder.providers_path.clone(), decoder.overrides_path.clone()]);
            decoder.follow(decoder.routes_path.clone());
        }
        if dubbo.mode.by_application() {
            decoder.essential_trees.push(decoder.mapping_path.clone());
            // Under a shared root, an interface's node would bring in all of its consumers' URLs.
            if !(dubbo.has_shared_root() && dubbo.mode.by_interface()) {
                decoder.follow_application(service);
            }
        }
        for tree in decoder.essential_trees.clone() {
            decoder.follow(tree);
        }
        decoder
    }

    /// Asks for a tree to be watched and read, unless it already is.
    fn follow(&mut self, tree: String) {
        if !self.known_trees.contains(&tree) {
            self.known_trees.insert(tree.clone());
            self.new_trees.push(tree);
        }
    }

    fn follow_application(&mut self, name: &str) {
        let dubbo = &self.context.dubbo;
        if !(dubbo.has_shared_root() && RESERVED.contains(&name)) {
            self.follow(dubbo.applications.directory(name));
        }
    }

    fn follow_document(&mut self, path: String, id: RevisionId) {
        self.follow(path.clone());
        self.document_paths.insert(path, id);
    }

    /// Follows the rules of all that a node may come to stand for, as far as its revision is known.
    fn follow_rules(&mut self, hash: u64) {
        let Some(node) = self.nodes.get(hash) else { return };
        let dubbo = &self.context.dubbo;
        let mut assumed = node.provider();
        if node.get(APPLICATION) != self.context.service {
            assumed.parameters.insert(INTERFACE, &self.context.service);
        }
        let mut paths = rules::files(dubbo, &assumed);
        for export in self.context.exports(node) {
            paths.extend(rules::files(dubbo, &node.exported(export)));
        }
        for path in paths {
            self.follow(path);
        }
    }

    /// Takes note that more, or less, is known of a revision.
    fn reconsider(&mut self, id: &RevisionId) {
        self.nodes.reconsider(self.context.revisions.members(id));
        let first_member = self.context.revisions.members(id).next();
        if let Some(hash) = first_member {
            self.follow_rules(hash);
        }
    }

    fn update(&mut self, path: &str, znode: Option<&Znode>) -> Result<(), DecodeError> {
        let dubbo = &self.context.dubbo;
        let directory = parent(path);
        let is_in_config_centre = below(path, &format!("{}/config", dubbo.root)).is_some();
        // Under a shared root, what is followed as an application's directory may be an interface's node.
        let is_by_interface =
            [&self.providers_path, &self.overrides_path, &self.routes_path].iter().any(|known| *known == directory);
        if is_by_interface && !dubbo.mode.by_interface() {
            Ok(())
        } else if directory == self.providers_path {
            self.update_url(path, znode)
        } else if path == self.providers_path {
            self.update_providers(znode);
            Ok(())
        } else if path == self.mapping_path {
            self.update_mapping(znode)
        } else if let Some(id) = self.document_paths.get(path) {
            self.update_document(path, id.clone(), znode)
        } else if directory == self.routes_path {
            self.update_route_url(path, znode);
            Ok(())
        } else if is_in_config_centre || is_by_interface {
            self.update_rules(path, znode)
        } else if parent(directory) == dubbo.applications.root {
            self.update_member(path, znode)
        } else {
            Ok(())
        }
    }

    /// A name with no directory of providers may be an application's.
    fn update_providers(&mut self, znode: Option<&Znode>) {
        if znode.is_none() && self.context.dubbo.mode.by_application() {
            self.follow_application(&self.context.service.clone());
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
        parameters.insert(INTERFACE, &self.context.service);
        if url.path != self.context.service {
            parameters.insert("path", url.path);
        }
        let node = ProviderNode::new(&address, None, parameters.into_iter())?;
        self.insert_node(path, node)
    }

    /// Takes the node of an application's instance.
    fn update_member(&mut self, path: &str, znode: Option<&Znode>) -> Result<(), DecodeError> {
        self.remove_node(path);
        let Some(znode) = znode.filter(|znode| !znode.has_children) else { return Ok(()) };
        let (directory, name) = path.rsplit_once('/').unwrap_or_default();
        // An interface's directories, and dubbo-go's documents, lie where members would under a shared root.
        if self.context.dubbo.has_shared_root() && (CATEGORIES.contains(&name) || Document::parse(&znode.data).is_ok())
        {
            return Ok(());
        }
        let application = directory.rsplit('/').next().unwrap_or_default();
        let data = within_limit(znode)?;
        let stored = curator::read(application, "", data)?;
        // Spring Cloud shares the directory, so an instance with another payload is no fault, and no provider.
        if !stored.has_dubbo_payload {
            return Ok(());
        }
        let parameters = stored.instance.metadata.iter().chain([(APPLICATION, application)]);
        let node = ProviderNode::new(&stored.instance, Some(Member::parse(data)?), parameters)?;
        self.insert_node(path, node)
    }

    /// Every update starts with this, so that a node which cannot be understood counts as gone.
    fn remove_node(&mut self, path: &str) {
        let hash = xxh3_64(path.as_bytes());
        let Some(old) = self.nodes.remove(hash) else { return };
        if old.is_java_url() {
            self.java_urls -= 1;
        }
        self.context.revisions.remove_member(hash, &old);
    }

    fn insert_node(&mut self, path: &str, node: ProviderNode) -> Result<(), DecodeError> {
        check_tags(&node.provider().instance())?;
        let hash = xxh3_64(path.as_bytes());
        if node.is_java_url() {
            self.java_urls += 1;
        }
        if let Some(id) = RevisionId::of(&node).filter(|_| node.get(STORAGE) == REMOTE) {
            let [of_java, _] = self.context.dubbo.documents(&id.application, &id.revision);
            self.follow_document(of_java, id);
        }
        self.context.revisions.add_member(hash, &node, self.is_loaded);
        self.nodes.insert(hash, node);
        self.follow_rules(hash);
        Ok(())
    }

    fn update_mapping(&mut self, znode: Option<&Znode>) -> Result<(), DecodeError> {
        let applications = match znode {
            Some(znode) => application::names(within_limit(znode)?)?,
            None => BTreeSet::new(),
        };
        for application in &applications {
            self.follow_application(application);
        }
        self.context.applications = applications;
        self.nodes.reconsider_members();
        Ok(())
    }

    /// Dubbo Admin copies each route file here for Dubbo 2.6. Such a copy needs no notice, since the file is applied.
    fn update_route_url(&mut self, path: &str, znode: Option<&Znode>) {
        let hash = xxh3_64(path.as_bytes());
        if znode.is_some() && !path.contains(rules::COPY_FOR_2_6) {
            self.ignored_routes.insert(hash);
        } else {
            self.ignored_routes.remove(&hash);
        }
    }

    fn update_rules(&mut self, path: &str, znode: Option<&Znode>) -> Result<(), DecodeError> {
        if let Some(znode) = znode {
            self.context.rules.insert(path, within_limit(znode)?)?;
            self.nodes.note_changed_rules();
        } else if self.context.rules.remove(path) {
            self.nodes.note_changed_rules();
        }
        Ok(())
    }

    /// A document covers all of an application's interfaces, so it may be larger than an instance's node.
    fn update_document(&mut self, path: &str, id: RevisionId, znode: Option<&Znode>) -> Result<(), DecodeError> {
        self.context.documents.remove(path);
        self.reconsider(&id);
        let Some(znode) = znode else {
            let [_, of_go] = self.context.dubbo.documents(&id.application, &id.revision);
            self.follow_document(of_go, id);
            return Ok(());
        };
        let document = Document::parse(&znode.data)?;
        // Without any document, the members of one that is refused would be listed as having no group or version.
        self.context.documents.insert(path.into(), Vec::new());
        let exports = document.exports(&self.context.service)?;
        self.context.documents.insert(path.into(), exports);
        self.reconsider(&id);
        Ok(())
    }
}

impl Decoder for DubboDecoder {
    fn new_trees(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_trees)
    }

    fn hidden_name(&self, path: &str) -> Option<String> {
        let is_application = parent(path) == self.context.dubbo.applications.root;
        let is_essential = self.essential_trees.iter().any(|tree| tree == path);
        (is_application || is_essential || self.is_document(path)).then(|| self.context.service.clone())
    }

    fn is_document(&self, path: &str) -> bool {
        self.document_paths.contains_key(path)
    }

    fn read(&mut self, path: Arc<str>, node: Option<&Znode>, emit: Emit) {
        match self.update(&path, node) {
            Ok(()) => emit(path, Ok(None)),
            Err(error) => emit(path, Err(error)),
        }
    }

    fn questions(&self) -> Vec<Question> {
        self.context.revisions.questions(&self.context.applications, |hash| self.nodes.get(hash))
    }

    fn answer(&mut self, key: &str, answer: Answer) {
        if let Some(id) = self.context.revisions.answer(key, answer, &self.context.service) {
            self.reconsider(&id);
        }
    }

    fn finish(&mut self, emit: Emit) {
        let has_java_urls = self.java_urls > 0;
        if self.context.java_registers_by_interface != has_java_urls {
            self.context.java_registers_by_interface = has_java_urls;
            self.nodes.reconsider_members();
        }
        self.nodes.emit_changes(&mut self.context, emit);
        self.context.revisions.drop_unused();
        self.is_loaded = true;
    }

    fn notices(&self) -> Vec<Notice> {
        let mut notices = self.context.notices();
        if !self.ignored_routes.is_empty() {
            let text =
                "it has routes that Dubbo 3.3's consumers ignore, as lookups do; move them to a .condition-router file";
            notices.push(Notice { path: self.routes_path.clone(), text: text.into(), is_provisional: false });
        }
        notices
    }
}
