//! The providers of one name, which can be an interface or an application.
//!
//! What a provider's node means depends on others: the mapping, its revision's document, and the rules. So nodes are
//! kept in a small form, and worked out again, without a read, when one of those changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::application::{self, Export, REMOTE, REVISION, STORAGE};
use super::rules::{self, Rules};
use super::source::{Level, Pool, Source};
use super::url::{self, Url};
use super::{APPLICATION, Dubbo, INTERFACE, PROTOCOL, RESERVED};
use crate::layout::tree::instance_named;
use crate::layout::{Emit, Reader, Record, check_tags, curator, within_limit};
use crate::model::Instance;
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
    /// By the hash of the node's path, which is far shorter than a URL.
    sources: BTreeMap<u64, Source>,
    /// The sources that changed since the last `finish`, as they were then.
    changed: BTreeMap<u64, Option<Box<Source>>>,
    pool: Pool,
    java_urls: usize,
    context: Context,
    /// The context as of the last `finish`, if it has changed since.
    earlier: Option<Context>,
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
            pool: Pool::default(),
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

    fn take(&mut self, path: &str, node: Option<&Znode>) -> Result<(), String> {
        let (directory, under) = (parent(path), |name| below(path, &format!("{}/{name}", self.dubbo.root)).is_some());
        if directory == self.providers {
            let source = node.map(|_| self.read_url(path)).transpose();
            self.replace(path, source)
        } else if parent(directory) == self.dubbo.applications.root {
            let source = node.filter(|node| !node.has_children).map_or(Ok(None), |node| self.read_member(path, node));
            self.replace(path, source)
        } else if path == self.mapping {
            let names = application::names(node.map_or(Ok(&[][..]), within_limit)?)?;
            self.follow(Vec::from_iter(names.iter().map(|name| self.dubbo.applications.directory(name))));
            self.edit_context().applications = names;
            Ok(())
        } else if directory == self.overrides || under("config") {
            let data = node.map(within_limit).transpose();
            self.edit_context().rules.read(path, data.clone().unwrap_or(None)).and(data.map(drop))
        } else if under("metadata") {
            self.edit_context().documents.remove(path);
            node.map_or(Ok(()), |node| self.add_document(path, node))
        } else {
            Ok(())
        }
    }

    /// A node that cannot be understood counts as gone.
    fn replace(&mut self, path: &str, read: Result<Option<Source>, String>) -> Result<(), String> {
        let hash = xxh3_64(path.as_bytes());
        let old = self.sources.remove(&hash);
        self.java_urls -= usize::from(old.as_ref().is_some_and(Source::is_java_url));
        self.changed.entry(hash).or_insert(old.map(Box::new));
        if let Some(source) = read? {
            let provider = source.provider(Some(&Export::bare(&self.service)));
            check_tags(&provider)?;
            self.java_urls += usize::from(source.is_java_url());
            self.follow_rules(&provider);
            self.follow(self.document_of(&source));
            self.sources.insert(hash, source);
        }
        Ok(())
    }

    fn read_url(&mut self, path: &str) -> Result<Source, String> {
        let text = url::in_path(path)?;
        let url = Url::parse(&text)?;
        if url.get("category").is_some_and(|category| category != "providers") {
            return Err("its URL is not a provider's".into());
        }
        let path = (url.path != self.service).then_some(("path", url.path));
        let own = [(PROTOCOL, url.protocol), (INTERFACE, &self.service)].into_iter().chain(path);
        self.pool.source(Level::Interface, &instance_named(url.authority)?, url.parameters.into_iter().chain(own))
    }

    /// Spring Cloud shares the directory, so an instance with another payload is no fault, and no provider.
    fn read_member(&mut self, path: &str, node: &Znode) -> Result<Option<Source>, String> {
        let application = parent(path).rsplit('/').next().unwrap_or_default();
        let (instance, is_dubbos) = curator::read(application, "", within_limit(node)?)?;
        let parameters = instance.metadata.iter().chain([(APPLICATION, application)]);
        is_dubbos.then(|| self.pool.source(Level::Application, &instance, parameters)).transpose()
    }

    /// A document covers all of an application's interfaces, so it may be larger than an instance's node.
    fn add_document(&mut self, path: &str, node: &Znode) -> Result<(), String> {
        let exports = application::exports(&node.data, &self.service)?;
        if let Err(why) = application::check_export_count(&exports) {
            // Without any document, the members would be listed as having no group or version.
            self.edit_context().documents.insert(path.into(), Vec::new());
            return Err(why);
        }
        for export in &exports {
            self.follow_rules(&Instance { metadata: export.parameters.clone(), ..Instance::new("", "", None) });
        }
        self.edit_context().documents.insert(path.into(), exports);
        Ok(())
    }

    fn document_of(&self, source: &Source) -> Option<String> {
        let is_stored = source.level == Level::Application && source.get(STORAGE) == REMOTE;
        is_stored.then(|| self.dubbo.document(source.get(APPLICATION), source.get(REVISION)))?
    }

    fn providers(&self, source: &Source, context: &Context) -> Result<Vec<Instance>, String> {
        let application = source.get(APPLICATION);
        let (is_own, is_mapped) = (application == self.service, context.applications.contains(application));
        let provides_something = !matches!(source.get(REVISION), "" | "0");
        let mut providers = match self.document_of(source).and_then(|path| context.documents.get(&path)) {
            Some(exports) if !exports.is_empty() && (is_own || is_mapped) => {
                source.check_growth(exports)?;
                exports.iter().map(|export| source.provider(Some(export))).collect()
            }
            _ if is_own || source.level == Level::Interface => vec![source.provider(None)],
            None if is_mapped && provides_something && !context.java_registers_by_interface => {
                vec![source.provider(Some(&Export::bare(&self.service)))]
            }
            _ => Vec::new(),
        };
        providers.iter_mut().for_each(|provider| context.rules.apply(&self.dubbo, provider));
        Ok(providers)
    }

    fn member_path(&self, source: &Source) -> Arc<str> {
        let directory = self.dubbo.applications.directory(source.get(APPLICATION));
        format!("{directory}/{}", source.authority()).into()
    }

    /// Emits the difference between what a node meant, in the `earlier` context, and what it means now.
    fn revise(&self, hash: u64, before: Option<&Source>, earlier: &Context, emit: Emit) {
        let now = self.sources.get(&hash);
        let Some(source) = now.or(before) else { return };
        let level = source.level as u8;
        let old = before.map_or(Ok(Vec::new()), |source| self.providers(source, earlier));
        let new = now.map_or(Ok(Vec::new()), |source| self.providers(source, &self.context));
        if let (Some(source), Err(_)) = (before, &old) {
            emit(self.member_path(source), Ok(None));
        }
        if let (Some(source), Err(why)) = (now, &new) {
            emit(self.member_path(source), Err(why.clone()));
        }
        let old = old.unwrap_or_default();
        let new = new.unwrap_or_default();
        // Keys sort as lists do, by id, which spares each change a full sort.
        let key = |provider: &Instance| Arc::from(format!("{} {level}{hash:x}", provider.id));
        if old != new {
            old.iter().filter(|old| new.iter().all(|new| new.id != old.id)).for_each(|gone| emit(key(gone), Ok(None)));
            new.into_iter().for_each(|instance| emit(key(&instance), Ok(Some(Record::new(None, instance)))));
        }
    }
}

impl Reader for DubboReader {
    fn new_trees(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_trees)
    }

    fn hidden_name(&self, path: &str) -> Option<String> {
        let is_application = parent(path) == self.dubbo.applications.root;
        let is_needed = is_application || self.is_document(path) || self.essential.iter().any(|tree| tree == path);
        is_needed.then(|| self.service.clone())
    }

    fn is_document(&self, path: &str) -> bool {
        below(path, &self.dubbo.root).is_some_and(|rest| rest.starts_with("metadata/"))
    }

    fn read(&mut self, path: Arc<str>, node: Option<&Znode>, emit: Emit) {
        let taken = self.take(&path, node);
        emit(path, taken.map(|()| None));
    }

    fn finish(&mut self, emit: Emit) {
        if self.context.java_registers_by_interface != (self.java_urls > 0) {
            self.edit_context().java_registers_by_interface = self.java_urls > 0;
        }
        let (earlier, changed) = (self.earlier.take(), std::mem::take(&mut self.changed));
        if let Some(earlier) = &earlier {
            let rules_changed = earlier.rules != self.context.rules;
            for (hash, source) in &self.sources {
                if (rules_changed || source.level == Level::Application) && !changed.contains_key(hash) {
                    self.revise(*hash, Some(source), earlier, emit);
                }
            }
        }
        for (hash, before) in changed {
            self.revise(hash, before.as_deref(), earlier.as_ref().unwrap_or(&self.context), emit);
        }
        self.pool.drop_unused();
    }
}
