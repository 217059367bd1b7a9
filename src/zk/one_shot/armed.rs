//! The watches that the server holds for one connection, as far as its replies and events tell.

use foldhash::{HashMap, HashSet};
use tokio_util::sync::CancellationToken;

use super::subscriptions::Subscriptions;
use crate::store::{Stamp, parent};

/// Fewer watches on nodes than this are not worth a new connection, whether or not anyone wants them.
const TOLERATED_WATCHES: usize = 100_000;

/// The latest watch on each path. Noting one gives a token, which is cancelled when a newer watch takes its place.
#[derive(Default)]
pub struct Armed {
    nodes: HashMap<String, NodeWatch>,
    directories: HashMap<String, DirectoryWatch>,
    /// How many watches on nodes there were when they were last counted.
    last_count: usize,
}

struct NodeWatch {
    awaits_creation: bool,
    superseded: CancellationToken,
}

struct DirectoryWatch {
    /// The children in the last listing, less those that are known to have gone since.
    names: HashSet<String>,
    version: Membership,
    superseded: CancellationToken,
}

/// It differs once a directory has gained or lost a child, or has been created anew.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Membership {
    created: i64,
    changes: i32,
}

impl From<Stamp> for Membership {
    fn from(stamp: Stamp) -> Self {
        Self { created: stamp.created, changes: stamp.children }
    }
}

impl Armed {
    pub fn note_node(&mut self, path: &str, exists: bool) -> CancellationToken {
        let superseded = CancellationToken::new();
        let watch = NodeWatch { awaits_creation: !exists, superseded: superseded.clone() };
        if let Some(older) = self.nodes.insert(path.into(), watch) {
            older.superseded.cancel();
        }
        superseded
    }

    pub fn forget_node(&mut self, path: &str) {
        self.nodes.remove(path);
    }

    pub fn awaits_creation(&self, path: &str) -> bool {
        self.nodes.get(path).is_some_and(|watch| watch.awaits_creation)
    }

    /// If the directory's next listing has this name, it is another node.
    pub fn note_gone(&mut self, path: &str) {
        let directory = parent(path);
        if let Some(watch) = self.directories.get_mut(directory)
            && let Some(name) = path.get(directory.len() + 1..)
        {
            watch.names.remove(name);
        }
    }

    /// Also gives the names that have come or gone since the last listing. Without one, that is all of them.
    pub fn note_listing(
        &mut self,
        path: &str,
        names: HashSet<String>,
        version: Membership,
    ) -> (CancellationToken, Vec<String>) {
        let mut earlier_names = HashSet::default();
        if let Some(older) = self.directories.remove(path) {
            older.superseded.cancel();
            earlier_names = older.names;
        }
        let changed = names.symmetric_difference(&earlier_names).cloned().collect();
        let superseded = CancellationToken::new();
        self.directories.insert(path.into(), DirectoryWatch { names, version, superseded: superseded.clone() });
        (superseded, changed)
    }

    pub fn forget_directory(&mut self, path: &str) {
        self.directories.remove(path);
    }

    /// What the directory was at its last listing, if it is watched.
    pub fn listed_at(&self, path: &str) -> Option<Membership> {
        self.directories.get(path).map(|watch| watch.version)
    }

    /// Whether there are very many watches, of which most serve nobody. It counts only when their number has doubled.
    pub fn is_cluttered(&mut self, subscriptions: &Subscriptions) -> bool {
        if self.nodes.len() < TOLERATED_WATCHES.max(2 * self.last_count) {
            return false;
        }
        self.last_count = self.nodes.len();
        // Below a subscription's root, the watch on a directory finds a new node anyway.
        let is_wanted = |(path, watch): &(&String, &NodeWatch)| {
            if watch.awaits_creation { subscriptions.start_at(path) } else { subscriptions.cover(path) }
        };
        2 * self.nodes.iter().filter(is_wanted).count() < self.nodes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::WatchKind;

    fn changes_in(armed: &mut Armed, names: &str) -> String {
        let names = names.chars().map(String::from).collect();
        let (_, mut changed) = armed.note_listing("/s", names, Stamp::default().into());
        changed.sort();
        changed.concat()
    }

    #[test]
    fn a_listing_gives_what_came_or_went_whoever_has_read_it_meanwhile() {
        let mut armed = Armed::default();
        assert_eq!(changes_in(&mut armed, "abc"), "abc");
        armed.note_node("/s/d", true);
        assert_eq!(changes_in(&mut armed, "bcd"), "ad");
        armed.note_gone("/s/b");
        armed.note_gone("/s/c");
        assert_eq!(changes_in(&mut armed, "cd"), "c");
    }

    #[test]
    fn only_watches_that_serve_nobody_are_clutter() {
        let mut subscriptions = Subscriptions::default();
        subscriptions.add("/s".into(), 0, WatchKind::Tree, Default::default());
        for (directory, exists, is_clutter) in [("/s", true, false), ("/s", false, true), ("/dropped", true, true)] {
            let mut armed = Armed::default();
            for number in 0..TOLERATED_WATCHES {
                assert!(!armed.is_cluttered(&subscriptions));
                armed.note_node(&format!("{directory}/{number}"), exists);
            }
            assert_eq!(armed.is_cluttered(&subscriptions), is_clutter, "{directory} {exists}");
        }
    }
}
