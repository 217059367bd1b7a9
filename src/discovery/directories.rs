//! The directories that a walk has listed, kept so that it can tell whether it has heard of every change to them.

use foldhash::{HashMap, HashSet};

use crate::store::{PathHash, Znode, parent};

/// The listed directories of one service in one registry, by path.
#[derive(Default)]
pub struct Directories {
    /// Most services have one, and the boxes keep the table's empty places small.
    by_path: HashMap<PathHash, Box<Directory>>,
    /// Children that a listing lacked, each with its directory. An event for each should be on its way.
    unlisted: Vec<(PathHash, PathHash)>,
    has_new_acl: bool,
}

struct Directory {
    children: HashSet<PathHash>,
    /// What ZooKeeper's count of creations and deletions should be, going by those that we have seen.
    expected_changes: i32,
    acl_version: i32,
}

impl Directories {
    pub fn contains(&self, path: &str) -> bool {
        self.by_path.contains_key(&PathHash::of(path))
    }

    /// Notes whether a node exists, which it does even if it cannot be read.
    pub fn note_child(&mut self, path: &str, exists: bool) {
        let child = PathHash::of(path);
        if !exists {
            self.by_path.remove(&child);
        }
        let Some(directory) = self.by_path.get_mut(&PathHash::of(parent(path))) else { return };
        let is_change = if exists { directory.children.insert(child) } else { directory.children.remove(&child) };
        if is_change {
            directory.expected_changes = directory.expected_changes.wrapping_add(1);
        }
    }

    /// Notes a directory as it is now, and says whether it has to be listed.
    pub fn note_directory(&mut self, path: &str, node: &Znode) -> bool {
        let Some(directory) = self.by_path.get_mut(&PathHash::of(path)) else {
            let children = HashSet::default();
            let directory = Directory { children, expected_changes: node.stamp.children, acl_version: node.stamp.acl };
            self.by_path.insert(PathHash::of(path), Box::new(directory));
            return node.has_children;
        };
        self.has_new_acl |= directory.acl_version != node.stamp.acl;
        let has_unseen_changes = directory.expected_changes != node.stamp.children;
        directory.expected_changes = node.stamp.children;
        has_unseen_changes
    }

    /// Takes a listing, and gives the paths of the children that are new.
    pub fn note_listing(&mut self, path: &str, names: Vec<String>) -> Vec<String> {
        let Some(directory) = self.by_path.get_mut(&PathHash::of(path)) else { return Vec::new() };
        let mut unlisted = directory.children.clone();
        let mut new_children = Vec::new();
        for name in names {
            let child = [path, "/", &name].concat();
            unlisted.remove(&PathHash::of(&child));
            let is_new = directory.children.insert(PathHash::of(&child));
            if is_new {
                new_children.push(child);
            }
        }
        self.unlisted.extend(unlisted.into_iter().map(|child| (PathHash::of(path), child)));
        new_children
    }

    /// The directory is listed again when it is next read.
    pub fn forget(&mut self, path: &str) {
        let forgotten = self.by_path.remove(&PathHash::of(path));
        self.has_new_acl |= forgotten.is_some_and(|directory| !directory.children.is_empty());
    }

    pub fn awaits_events(&self) -> bool {
        !self.unlisted.is_empty()
    }

    /// Says whether something may have changed without an event, in a way that only reading everything can mend.
    /// Call it once the events that have come are dealt with.
    pub fn conclude(&mut self) -> bool {
        let unlisted = std::mem::take(&mut self.unlisted);
        let is_still_known = |(path, child): &(PathHash, PathHash)| {
            self.by_path.get(path).is_some_and(|directory| directory.children.contains(child))
        };
        self.has_new_acl || unlisted.iter().any(is_still_known)
    }
}
