//! A store inside the process, for `zoocar dev` and for tests.

mod faults;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;

use self::faults::Faults;
use super::{
    Acl, Changes, Connection, Mode, NodeSpec, PacedSession, Session, StoreError, Version, Watch, WatchKind, Znode,
    below, parent,
};
use crate::locked;

const SESSION: i64 = 1;

/// A tree of nodes with one session, which never expires.
#[derive(Default)]
pub struct Memory(Mutex<Tree>);

#[derive(Default)]
struct Tree {
    nodes: BTreeMap<String, Znode>,
    watchers: Vec<Weak<Watcher>>,
    /// Counts the writes. It numbers sequential nodes, and stands for ZooKeeper's transaction id.
    writes: i64,
    faults: Faults,
}

struct Watcher {
    path: String,
    kind: WatchKind,
    changes: Arc<Changes>,
}

impl Memory {
    /// A store that has these directories, and nothing else.
    pub fn with_directories<'a>(paths: impl IntoIterator<Item = &'a str>) -> Arc<Self> {
        let mut tree = Tree::default();
        for path in paths {
            tree.insert(path, Znode::default());
        }
        Arc::new(Self(Mutex::new(tree)))
    }

    pub fn connect(self: &Arc<Self>) -> Connection {
        Connection {
            session: PacedSession::new(self.clone(), Arc::default()),
            audit: Arc::default(),
            number: 1,
            losses: 0,
            server: "memory".into(),
            chroot: String::new(),
            move_error: None,
        }
    }
}

impl Tree {
    fn children<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a str> {
        let descendants = self.nodes.range(format!("{path}/")..).map_while(move |(node, _)| below(node, path));
        descendants.filter(|name| !name.contains('/'))
    }

    fn read(&self, path: &str) -> Result<Znode, StoreError> {
        let top = path.is_empty().then(Znode::default);
        let node = self.nodes.get(path).cloned().or(top).ok_or(StoreError::Missing)?;
        self.faults.check_read(path)?;
        let child_count = self.children(path).count();
        Ok(Znode { has_children: child_count > 0, child_count, ..node })
    }

    fn at(&mut self, version: &Version) -> Result<&mut Znode, StoreError> {
        self.faults.check_write(&version.path)?;
        let node = self.nodes.get_mut(&version.path).ok_or(StoreError::Missing)?;
        if node.version == version.number { Ok(node) } else { Err(StoreError::Raced) }
    }

    fn insert(&mut self, path: &str, mut node: Znode) {
        if !parent(path).is_empty() && !self.nodes.contains_key(parent(path)) {
            self.insert(parent(path), Znode::default());
        }
        self.writes += 1;
        node.stamp.created = self.writes;
        node.stamp.modified = self.writes;
        self.nodes.insert(path.into(), node);
        self.announce_to_parent(path);
    }

    fn update(&mut self, version: &Version, data: &[u8]) -> Result<(), StoreError> {
        self.writes += 1;
        let modified = self.writes;
        let node = self.at(version)?;
        node.data = data.into();
        node.version += 1;
        node.stamp.modified = modified;
        self.announce(&version.path, WatchKind::Tree);
        Ok(())
    }

    fn remove(&mut self, version: &Version) -> Result<(), StoreError> {
        self.at(version)?;
        self.nodes.remove(&version.path);
        self.announce_to_parent(&version.path);
        Ok(())
    }

    fn announce_to_parent(&mut self, child: &str) {
        if let Some(directory) = self.nodes.get_mut(parent(child)) {
            directory.stamp.children += 1;
        }
        self.announce(child, WatchKind::Tree);
        self.announce(parent(child), WatchKind::Children);
    }

    fn announce(&mut self, path: &str, kind: WatchKind) {
        if self.faults.check_read(path).is_err() {
            return;
        }
        self.watchers.retain(|watcher| watcher.strong_count() > 0);
        for watcher in self.watchers.iter().filter_map(Weak::upgrade) {
            let is_covered = path == watcher.path || kind == WatchKind::Tree && below(path, &watcher.path).is_some();
            if watcher.kind == kind && is_covered {
                watcher.changes.add(path.into());
            }
        }
    }
}

#[async_trait]
impl Session for Memory {
    fn id(&self) -> i64 {
        SESSION
    }

    fn has_ended(&self) -> bool {
        locked(&self.0).faults.is_cut
    }

    async fn list(&self, path: &str) -> Result<Vec<String>, StoreError> {
        self.travel().await?;
        let tree = locked(&self.0);
        tree.faults.check_read(path)?;
        Ok(tree.children(path).map(String::from).collect())
    }

    async fn stat(&self, path: &str) -> Result<Znode, StoreError> {
        self.travel().await?;
        let mut node = locked(&self.0).read(path)?;
        node.omit_data();
        Ok(node)
    }

    async fn read(&self, paths: &[String]) -> Result<Vec<Result<Znode, StoreError>>, StoreError> {
        self.travel().await?;
        let mut tree = locked(&self.0);
        let nodes: Vec<_> = paths.iter().map(|path| tree.read(path)).collect();
        tree.faults.count_reply(&nodes);
        Ok(nodes)
    }

    async fn watch(&self, path: &str, kind: WatchKind, changes: Arc<Changes>) -> Result<Watch, StoreError> {
        self.travel().await?;
        let watcher = Arc::new(Watcher { path: path.into(), kind, changes });
        locked(&self.0).watchers.push(Arc::downgrade(&watcher));
        Ok(Box::new(watcher))
    }

    async fn create(&self, node: &NodeSpec, replacing: Option<&Version>) -> Result<String, StoreError> {
        self.travel().await?;
        let mut tree = locked(&self.0);
        tree.faults.check_write(&node.path)?;
        let (path, owner) = match node.mode {
            Mode::Sequential => (format!("{}{:010}", node.path, tree.writes), SESSION),
            Mode::Ephemeral => (node.path.clone(), SESSION),
            Mode::Document | Mode::ListItem => (node.path.clone(), 0),
        };
        if let Some(old) = replacing {
            tree.remove(old)?;
        }
        if tree.nodes.contains_key(&path) {
            return Err(StoreError::Raced);
        }
        tree.insert(&path, Znode { data: node.data.clone(), owner, ..Znode::default() });
        Ok(path)
    }

    async fn create_with_acl(&self, node: &NodeSpec, _: &Acl, replacing: Option<&Version>) -> Result<(), StoreError> {
        self.create(node, replacing).await?;
        Ok(())
    }

    async fn acl(&self, _: &str) -> Result<Acl, StoreError> {
        self.travel().await?;
        Ok(Acl::open())
    }

    async fn update(&self, node: &Version, data: &[u8]) -> Result<(), StoreError> {
        self.travel().await?;
        locked(&self.0).update(node, data)
    }

    async fn delete(&self, node: &Version) -> Result<(), StoreError> {
        self.travel().await?;
        locked(&self.0).remove(node)
    }
}
