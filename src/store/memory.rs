//! A store inside the process, for `zoocar dev`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;

use super::{Changes, Connection, Mode, Node, Scope, Session, StoreError, Version, Watch, Znode, below, parent};
use crate::locked;

const SESSION: i64 = 1;

#[derive(Default)]
pub struct Memory(Mutex<Tree>);

#[derive(Default)]
struct Tree {
    nodes: BTreeMap<String, Znode>,
    watchers: Vec<Weak<Watcher>>,
    sequence: u32,
}

struct Watcher {
    path: String,
    scope: Scope,
    changes: Arc<Changes>,
}

impl Memory {
    pub fn connect() -> Connection {
        Connection {
            session: Arc::new(Self::default()),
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
        self.nodes
            .range(format!("{path}/")..)
            .map_while(move |(node, _)| below(node, path))
            .filter(|name| !name.contains('/'))
    }

    fn at(&mut self, version: &Version) -> Result<&mut Znode, StoreError> {
        let node = self.nodes.get_mut(&version.path).ok_or(StoreError::Missing)?;
        if node.version == version.number { Ok(node) } else { Err(StoreError::Raced) }
    }

    fn insert(&mut self, path: &str, node: Znode) {
        if !parent(path).is_empty() && !self.nodes.contains_key(parent(path)) {
            self.insert(parent(path), Znode::default());
        }
        self.nodes.insert(path.into(), node);
        self.announce(path);
    }

    fn remove(&mut self, version: &Version) -> Result<(), StoreError> {
        self.at(version)?;
        self.nodes.remove(&version.path);
        self.announce(&version.path);
        Ok(())
    }

    fn announce(&mut self, path: &str) {
        self.watchers.retain(|watcher| watcher.strong_count() > 0);
        for watcher in self.watchers.iter().filter_map(Weak::upgrade) {
            match watcher.scope {
                Scope::Children if parent(path) == watcher.path => watcher.changes.add(watcher.path.clone()),
                Scope::Tree if path == watcher.path || below(path, &watcher.path).is_some() => {
                    watcher.changes.add(path.into())
                }
                Scope::Children | Scope::Tree => {}
            }
        }
    }
}

#[async_trait]
impl Session for Memory {
    fn id(&self) -> i64 {
        SESSION
    }

    async fn list(&self, path: &str) -> Result<Vec<String>, StoreError> {
        Ok(locked(&self.0).children(path).map(String::from).collect())
    }

    async fn count(&self, path: &str) -> Result<usize, StoreError> {
        Ok(locked(&self.0).children(path).count())
    }

    async fn read(&self, paths: &[String]) -> Result<Vec<Result<Znode, StoreError>>, StoreError> {
        let tree = locked(&self.0);
        let read = |path: &String| {
            Some(Znode { has_children: tree.children(path).next().is_some(), ..tree.nodes.get(path)?.clone() })
        };
        Ok(paths.iter().map(|path| read(path).ok_or(StoreError::Missing)).collect())
    }

    async fn watch(&self, path: &str, scope: Scope, changes: Arc<Changes>) -> Result<Watch, StoreError> {
        let watcher = Arc::new(Watcher { path: path.into(), scope, changes });
        locked(&self.0).watchers.push(Arc::downgrade(&watcher));
        Ok(Box::new(watcher))
    }

    async fn create(&self, node: &Node, replacing: Option<&Version>) -> Result<String, StoreError> {
        let mut tree = locked(&self.0);
        tree.sequence += 1;
        let (path, owner) = match node.mode {
            Mode::Sequential => (format!("{}{:010}", node.path, tree.sequence), SESSION),
            Mode::Ephemeral => (node.path.clone(), SESSION),
            Mode::Document | Mode::ListItem => (node.path.clone(), 0),
        };
        replacing.map(|old| tree.remove(old)).transpose()?;
        if tree.nodes.contains_key(&path) {
            return Err(StoreError::Raced);
        }
        tree.insert(&path, Znode { data: node.data.clone(), owner, ..Znode::default() });
        Ok(path)
    }

    async fn update(&self, node: &Version, data: &[u8]) -> Result<(), StoreError> {
        let mut tree = locked(&self.0);
        let stored = tree.at(node)?;
        (stored.data, stored.version) = (data.into(), stored.version + 1);
        tree.announce(&node.path);
        Ok(())
    }

    async fn delete(&self, node: &Version) -> Result<(), StoreError> {
        locked(&self.0).remove(node)
    }
}
