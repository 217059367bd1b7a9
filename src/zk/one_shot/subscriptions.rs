//! Who wants to hear of which paths.

use std::sync::Arc;

use foldhash::HashMap;

use crate::store::{Changes, WatchKind, parent};

/// The store's watches on one connection, by their paths from ZooKeeper's own root.
#[derive(Default)]
pub struct Subscriptions {
    by_path: HashMap<String, Vec<Subscriber>>,
    last_id: u64,
}

struct Subscriber {
    id: u64,
    kind: WatchKind,
    /// The subscriber's paths start after this many bytes.
    chroot_length: usize,
    changes: Arc<Changes>,
}

impl Subscriptions {
    /// Gives the id that [`Self::remove`] takes.
    pub fn add(&mut self, path: String, chroot_length: usize, kind: WatchKind, changes: Arc<Changes>) -> u64 {
        self.last_id += 1;
        self.by_path.entry(path).or_default().push(Subscriber { id: self.last_id, kind, chroot_length, changes });
        self.last_id
    }

    pub fn remove(&mut self, path: &str, id: u64) {
        let Some(subscribers) = self.by_path.get_mut(path) else { return };
        subscribers.retain(|subscriber| subscriber.id != id);
        if subscribers.is_empty() {
            self.by_path.remove(path);
        }
    }

    /// Whether a watch of either kind starts at the path.
    pub fn start_at(&self, path: &str) -> bool {
        self.by_path.contains_key(path)
    }

    /// Whether the path is part of a watched tree.
    pub fn cover(&self, path: &str) -> bool {
        self.of_trees_with(path).next().is_some()
    }

    /// Says that the node was created, changed or deleted.
    pub fn announce_node(&self, path: &str) {
        for subscriber in self.of_trees_with(path) {
            subscriber.tell(path);
        }
        self.announce_children(path);
    }

    /// Announces each of these children of the directory.
    pub fn announce_each(&self, directory: &str, names: &[String]) {
        for name in names {
            self.announce_node(&format!("{directory}/{name}"));
        }
    }

    /// Says that the list of the node's children has changed.
    pub fn announce_children(&self, path: &str) {
        for subscriber in self.at(path, WatchKind::Children) {
            subscriber.tell(path);
        }
    }

    fn at(&self, path: &str, kind: WatchKind) -> impl Iterator<Item = &Subscriber> {
        self.by_path.get(path).into_iter().flatten().filter(move |subscriber| subscriber.kind == kind)
    }

    fn of_trees_with<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a Subscriber> {
        let upwards = std::iter::successors(Some(path), |path| if path.is_empty() { None } else { Some(parent(path)) });
        upwards.flat_map(|root| self.at(root, WatchKind::Tree))
    }
}

impl Subscriber {
    fn tell(&self, path: &str) {
        self.changes.add(path[self.chroot_length..].into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_subscriber_hears_of_its_own_paths_below_its_chroot() {
        let mut subscriptions = Subscriptions::default();
        let [tree, index, whole] = [(); 3].map(|()| Arc::new(Changes::default()));
        let tree_id = subscriptions.add("/prod/s/a".into(), 5, WatchKind::Tree, tree.clone());
        subscriptions.add("/prod/s".into(), 5, WatchKind::Children, index.clone());
        assert!(subscriptions.cover("/prod/s/a/x/y") && !subscriptions.cover("/prod/s/ab"));
        assert!(subscriptions.start_at("/prod/s") && !subscriptions.cover("/prod/s"));

        subscriptions.add(String::new(), 0, WatchKind::Tree, whole.clone());
        subscriptions.announce_node("/prod/s/a/x");
        subscriptions.announce_children("/prod/s/a");
        subscriptions.announce_children("/prod/s");
        subscriptions.remove("/prod/s/a", tree_id);
        subscriptions.announce_node("/prod/s/a");
        assert_eq!(Vec::from_iter(tree.take_now()), ["/s/a/x"]);
        assert_eq!(Vec::from_iter(index.take_now()), ["/s"]);
        assert_eq!(Vec::from_iter(whole.take_now()), ["/prod/s/a", "/prod/s/a/x"]);
    }
}
