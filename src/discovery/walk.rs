//! Reading one service's nodes in every registry: all of them at first, and then those that changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::directories::Directories;
use super::inquiry;
use super::nodes::NodeKey;
use super::service::{ReadRefusal, Reading};
use super::strangers::Strangers;
use crate::catalog::listed::Listed;
use crate::layout::{Decoded, Decoder, Layout, MAX_NODE_BYTES, Notice};
use crate::store::audit::{Audit, Audited};
use crate::store::{Changes, PacedSession, Session, StoreError, Watch, WatchKind, Znode, below, parent};

const MAX_NODES: usize = 500_000;
const MAX_TREES: usize = 4096;
/// The most parts that a path may have, below the chroot.
const MAX_DEPTH: usize = 32;
const LISTINGS_AT_ONCE: usize = 4;
/// Constant churn must not keep a list from being published.
const MAX_REPLACEMENT_ROUNDS: usize = 8;

/// The [`Layout::optional_tree`] subtrees that exist, each with its registry's position.
pub type OptionalTrees = BTreeSet<(usize, String)>;

pub type Readings = Vec<(NodeKey, Reading)>;

/// One service's watches on one connection, and what has been read under them.
pub struct Walk<'a> {
    name: &'a str,
    session: &'a PacedSession,
    layouts: &'a [Arc<dyn Layout>],
    registries: Vec<Registry>,
    new_optional_trees: OptionalTrees,
    watches: Vec<Watch>,
    pub changes: Arc<Changes>,
    audited: Arc<Audited>,
    /// ZooKeeper sends no event about a node that we may not read, so these have to be polled. Each has its registry's
    /// position, since two registries may share a path and read it before and after a change to its ACL.
    pub unreadable: BTreeSet<NodeKey>,
    /// Something changed without an event, and only a new walk can find out what.
    pub is_out_of_step: bool,
    readings: Readings,
    missed_a_node: bool,
    /// No path has been read twice yet, so there is nothing for an empty reading to undo.
    is_first_pass: bool,
}

/// The service's part of one registry.
struct Registry {
    reader: Box<dyn Decoder>,
    /// The roots of the trees that are watched, in order.
    roots: Vec<String>,
    directories: Directories,
    /// The attempts that are under way at the reader's questions, by their keys.
    attempts: BTreeMap<String, AbortOnDropHandle<()>>,
    /// The reader's notices as last passed on.
    notices: Vec<Notice>,
    strangers: Strangers,
}

impl Registry {
    fn has_root(&self, path: &str) -> bool {
        self.roots.binary_search_by(|root| root.as_str().cmp(path)).is_ok()
    }

    fn add_roots(&mut self, roots: &[String]) {
        self.roots.extend_from_slice(roots);
        self.roots.sort();
        self.roots.dedup();
        self.roots.shrink_to_fit();
    }

    fn follows(&self, path: &str) -> bool {
        self.has_root(path) || self.roots.iter().any(|root| below(path, root).is_some())
    }
}

/// What reading some nodes leads on to.
#[derive(Default)]
struct Leads {
    to_list: Vec<String>,
    /// Nodes that had no children when they were last read, and have one now.
    new_parents: BTreeSet<String>,
}

impl<'a> Walk<'a> {
    pub fn new(name: &'a str, session: &'a PacedSession, layouts: &'a [Arc<dyn Layout>], audit: &Audit) -> Self {
        let registry = |layout: &Arc<dyn Layout>| Registry {
            reader: layout.decoder(name),
            roots: Vec::new(),
            directories: Directories::default(),
            attempts: BTreeMap::new(),
            notices: Vec::new(),
            strangers: Strangers::default(),
        };
        let changes = Arc::<Changes>::default();
        Self {
            name,
            session,
            layouts,
            registries: layouts.iter().map(registry).collect(),
            new_optional_trees: OptionalTrees::new(),
            watches: Vec::new(),
            audited: audit.join(changes.clone()),
            changes,
            unreadable: BTreeSet::new(),
            is_out_of_step: false,
            readings: Vec::new(),
            missed_a_node: false,
            is_first_pass: true,
        }
    }

    pub fn trees(&self) -> usize {
        self.watches.len()
    }

    /// Whether what was read rests on a guess that an instance's answer is about to settle.
    pub fn is_provisional(&self) -> bool {
        self.registries.iter().flat_map(|registry| &registry.notices).any(|notice| notice.is_provisional)
    }

    /// Notes this service's optional trees, for the next [`Self::catch_up`] to read.
    pub fn adopt(&mut self, optional_trees: &OptionalTrees) {
        for (registry, layout) in self.layouts.iter().enumerate() {
            let Some(root) = layout.optional_tree(self.name) else { continue };
            let is_followed = self.registries[registry].has_root(&root);
            let tree = (registry, root);
            if optional_trees.contains(&tree) && !is_followed {
                self.new_optional_trees.insert(tree);
            }
        }
    }

    /// Reads these paths again, and any tree that has yet to be read.
    pub async fn catch_up(&mut self, mut paths: BTreeSet<String>) -> Result<Readings, StoreError> {
        for round in 0.. {
            self.missed_a_node = false;
            for registry in 0..self.registries.len() {
                // Even a deletion only means "read again": a takeover deletes and creates in one transaction.
                let followed = paths.iter().filter(|path| self.registries[registry].follows(path));
                self.descend(registry, followed.map(|path| within_depth(path).to_owned()).collect()).await?;
                self.load_new_trees(registry).await?;
            }
            self.is_first_pass = false;
            // A node that is gone may have been replaced under another name. The event for that name comes before
            // the reply that misses the old one, so reading on keeps the instance from dropping out in between.
            let awaits_events = self.registries.iter().any(|registry| registry.directories.awaits_events());
            let reads_on = self.missed_a_node || awaits_events && round == 0;
            if !reads_on || round == MAX_REPLACEMENT_ROUNDS {
                break;
            }
            paths = self.changes.take_arrived().await;
        }
        for (position, registry) in self.registries.iter_mut().enumerate() {
            self.is_out_of_step |= registry.directories.conclude();
            registry.reader.finish(&mut |key, decoded| self.readings.push(((position, key), reading(decoded, 0))));
            let mut notices = registry.reader.notices();
            notices.extend(registry.strangers.conclude());
            if notices != registry.notices {
                self.readings.push(((position, "".into()), Reading::Notices(notices.clone())));
                registry.notices = notices;
            }
        }
        Ok(std::mem::take(&mut self.readings))
    }

    /// Gives the reader the answers that have come, and starts an attempt at each question that is still open.
    fn pursue_questions(&mut self, registry: usize) {
        let Registry { reader, attempts, .. } = &mut self.registries[registry];
        let mut earlier_attempts = std::mem::take(attempts);
        for question in reader.questions() {
            let key = question.key.clone();
            match inquiry::last_outcome(&key) {
                Some(Ok(reply)) => {
                    reader.answer(&key, Ok(&reply));
                    continue;
                }
                Some(Err(error)) => reader.answer(&key, Err(&*error)),
                None => {}
            }
            let under_way = earlier_attempts.remove(&key).filter(|attempt| !attempt.is_finished());
            let attempt = under_way.unwrap_or_else(|| {
                let service = self.name.to_owned();
                let changes = self.changes.clone();
                AbortOnDropHandle::new(tokio::spawn(async move {
                    inquiry::attempt(&question, &service).await;
                    // The key is no path, so this wakes the walk and has it read nothing.
                    changes.add(question.key);
                }))
            });
            attempts.insert(key, attempt);
        }
    }

    async fn load_new_trees(&mut self, registry: usize) -> Result<(), StoreError> {
        loop {
            self.pursue_questions(registry);
            let mut roots = self.registries[registry].reader.new_trees();
            roots.extend(self.new_optional_trees.extract_if(.., |(owner, _)| *owner == registry).map(|(_, root)| root));
            // An index is never watched as a tree: before ZooKeeper 3.9, two kinds of watch on one path end each other.
            roots.retain(|root| self.layouts.iter().all(|layout| !layout.indexes().contains(root)));
            if roots.is_empty() {
                return Ok(());
            }
            self.check_limit(self.watches.len() + roots.len(), MAX_TREES, "subtrees")?;
            // Watching comes before reading, so no change falls between the two.
            let watches = roots.iter().map(|root| self.session.watch(root, WatchKind::Tree, self.changes.clone()));
            self.watches.reserve_exact(roots.len());
            self.watches.extend(try_join_all(watches).await?);
            self.registries[registry].add_roots(&roots);
            self.descend(registry, roots).await?;
        }
    }

    /// Reads these nodes, and all below them that the walk does not know yet.
    async fn descend(&mut self, registry: usize, mut level: Vec<String>) -> Result<(), StoreError> {
        // An event can lead all the way up to a known directory, and from there all the way down.
        for _ in 0..2 * MAX_DEPTH {
            if level.is_empty() {
                break;
            }
            let leads = self.read(registry, level).await?;
            level = self.list(registry, leads.to_list).await?;
            let directories = &self.registries[registry].directories;
            level.extend(leads.new_parents.into_iter().filter(|path| !directories.contains(path)));
        }
        Ok(())
    }

    /// Gives the children that are new to the walk.
    async fn list(&mut self, registry: usize, directories: Vec<String>) -> Result<Vec<String>, StoreError> {
        let session = self.session;
        let list = |path: String| async move { (session.list(&path).await, path) };
        let mut listings = stream::iter(directories).map(list).buffer_unordered(LISTINGS_AT_ONCE);
        let mut children = Vec::new();
        while let Some((listing, path)) = listings.next().await {
            let directories = &mut self.registries[registry].directories;
            match listing {
                Ok(names) => children.extend(directories.note_listing(&path, names)),
                Err(refusal @ StoreError::Refused(_)) => {
                    directories.forget(&path);
                    self.note_refusal(registry, path.into(), &refusal);
                }
                Err(error) => return Err(error),
            }
            self.check_limit(self.readings.len() + children.len(), MAX_NODES, "nodes")?;
        }
        Ok(children)
    }

    fn check_limit(&self, count: usize, limit: usize, what: &str) -> Result<(), StoreError> {
        if count > limit {
            return Err(StoreError::Refused(format!("{} has more than the limit of {limit} {what}", self.name)));
        }
        Ok(())
    }

    async fn read(&mut self, registry: usize, mut paths: Vec<String>) -> Result<Leads, StoreError> {
        let reader = &self.registries[registry].reader;
        let documents = paths.extract_if(.., |path| reader.is_document(path)).collect();
        let session = self.session;
        let mut leads = Leads::default();
        let mut take = |path: String, node: Result<Znode, StoreError>| {
            self.follow(registry, &path, &node, &mut leads);
            self.decode(registry, path.into(), node);
        };
        session.read_each(paths, MAX_NODE_BYTES, &mut take).await?;
        session.read_each(documents, usize::MAX, &mut take).await?;
        Ok(leads)
    }

    /// Keeps the walk's picture of the tree, and notes where that has to be filled in.
    fn follow(&mut self, registry: usize, path: &str, node: &Result<Znode, StoreError>, leads: &mut Leads) {
        let is_root = self.registries[registry].has_root(path);
        let directories = &mut self.registries[registry].directories;
        let was_directory = directories.contains(path);
        let exists = !matches!(node, Err(StoreError::Missing));
        directories.note_child(path, exists);
        self.missed_a_node |= !exists;
        if exists && !is_root && !directories.contains(parent(path)) {
            leads.new_parents.insert(parent(path).into());
        }
        let is_directory = is_root || was_directory || node.as_ref().is_ok_and(|node| node.has_children);
        if !is_directory {
            return;
        }
        if exists || is_root {
            self.audited.note(path, node);
        } else {
            self.audited.forget(path);
        }
        if let Ok(node) = node {
            let needs_listing = directories.note_directory(path, node);
            if needs_listing && !is_too_deep(path, node) {
                leads.to_list.push(path.into());
            }
        }
    }

    fn decode(&mut self, registry: usize, path: Arc<str>, node: Result<Znode, StoreError>) {
        match node {
            Ok(node) if is_too_deep(&path, &node) => {
                let reason = format!("the nodes in {path} are past the limit of {MAX_DEPTH} parts in a path").into();
                let hides = self.registries[registry].reader.hidden_name(&path);
                self.readings.push(((registry, path), Reading::Unreadable(ReadRefusal { reason, hides })));
            }
            Ok(node) => self.tell_reader(registry, path, Some(&node)),
            Err(StoreError::Missing) => self.tell_reader(registry, path, None),
            Err(refusal) => self.note_refusal(registry, path, &refusal),
        }
    }

    fn tell_reader(&mut self, registry: usize, path: Arc<str>, node: Option<&Znode>) {
        let was_unreadable = self.unreadable.remove(&(registry, path.clone()));
        let has_nothing_to_undo = self.is_first_pass && !was_unreadable;
        let reader = &mut self.registries[registry].reader;
        let registered_in = node.map_or(0, |node| reader.registered_in(node));
        let mut is_instance = false;
        let emit = &mut |key, decoded: Decoded| {
            is_instance |= matches!(decoded, Ok(Some(_)));
            if !(has_nothing_to_undo && matches!(decoded, Ok(None))) {
                self.readings.push(((registry, key), reading(decoded, registered_in)));
            }
        };
        reader.read(path.clone(), node, emit);
        self.registries[registry].strangers.note(path, node.filter(|_| !is_instance), self.layouts);
    }

    fn note_refusal(&mut self, registry: usize, path: Arc<str>, error: &StoreError) {
        let hides = self.registries[registry].reader.hidden_name(&path);
        // The reader keeps what it knew of a node that the whole service depends on.
        if hides.as_deref() != Some(self.name) {
            self.tell_reader(registry, path.clone(), None);
            // A fault that is cleared first would count as news.
            self.readings.pop_if(|((_, key), _)| *key == path);
        }
        self.unreadable.insert((registry, path.clone()));
        let refusal = ReadRefusal { reason: error.to_string().into(), hides };
        self.readings.push(((registry, path), Reading::Unreadable(refusal)));
    }
}

/// The path, or its deepest ancestor that is within the limit.
fn within_depth(path: &str) -> &str {
    path.match_indices('/').nth(MAX_DEPTH).map_or(path, |(end, _)| &path[..end])
}

/// Whether the node has children whose paths are past the limit.
fn is_too_deep(path: &str, node: &Znode) -> bool {
    node.has_children && path.matches('/').count() >= MAX_DEPTH
}

fn reading(decoded: Decoded, registered_in: i64) -> Reading {
    match decoded {
        Ok(Some(record)) => {
            let listed = Listed::new(record.nested, record.instance);
            listed.set_registered_in(registered_in);
            Reading::Instance(listed)
        }
        Ok(None) => Reading::Nothing,
        Err(error) => Reading::Skipped(error.to_string()),
    }
}
