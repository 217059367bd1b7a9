//! Deciding what to write of a service, so that the bytes follow the size of its changes.
//!
//! A large service is stored as a whole list and a few ever smaller layers of changes, each in a file. A layer that
//! grows too large for the one below takes that one's place.

use std::sync::Arc;

use super::files::{ListFile, Snapshot};
use crate::catalog::list::Difference;
use crate::catalog::listed::Instances;

/// A file with no more instances than this is simply written again.
const SMALL: usize = 64;
/// Each layer is at most this fraction of the one below, which bounds their number and their total size.
const SHRINKAGE: usize = 4;

/// What has been handed to the disk of one service, the whole list first.
#[derive(Default)]
pub struct Layers {
    layers: Vec<Layer>,
    /// The most that there have been. The files of the higher ones are still there, and follow nothing.
    pub most: usize,
}

struct Layer {
    stamp: u64,
    /// The number of instances and removals in its file.
    size: usize,
    /// What it gives, together with those below.
    result: Arc<Snapshot>,
}

/// One file's content: the changes from `below`, or else the whole list. The work is done when it is serialized.
pub struct LayerFile {
    stamp: u64,
    below: Option<(u64, Arc<Snapshot>)>,
    result: Arc<Snapshot>,
}

impl Layers {
    /// The level of the highest layer.
    pub fn top(&self) -> usize {
        self.layers.len().saturating_sub(1)
    }

    /// Whether the files have these instances, and no date of their own that is now wrong.
    pub fn already_hold(&self, snapshot: &Snapshot) -> bool {
        self.layers.last().is_some_and(|Layer { result, .. }| {
            let mut lists = result.by_registry.iter().zip(&snapshot.by_registry);
            let is_date_right = result.stale_since.is_none() || result.stale_since == snapshot.stale_since;
            is_date_right && result.scope == snapshot.scope && lists.all(|(stored, new)| stored.are_same_as(new))
        })
    }

    /// Gives the file to write at the new [`Self::top`]. Nothing is laid on a file that may not be on the disk.
    pub fn add(&mut self, snapshot: Snapshot, is_top_written: bool) -> LayerFile {
        if !is_top_written {
            self.layers.pop();
        }
        let mut size = snapshot.by_registry.iter().map(Instances::len).sum();
        while let Some(below) = self.layers.last() {
            if let Some(changes) = below.room_for(&snapshot) {
                size = changes;
                break;
            }
            self.layers.pop();
        }
        let below = self.layers.last().map(|layer| (layer.stamp, layer.result.clone()));
        let file = LayerFile { stamp: fastrand::u64(..), below, result: Arc::new(snapshot) };
        self.layers.reserve_exact(1);
        self.layers.push(Layer { stamp: file.stamp, size, result: file.result.clone() });
        self.most = self.most.max(self.layers.len());
        file
    }

    /// The files are gone, so the next one must have the whole list.
    pub fn forget(&mut self) {
        self.layers.clear();
    }
}

impl Layer {
    /// Gives the number of changes from this layer to `later`, if those may lie on it.
    fn room_for(&self, later: &Snapshot) -> Option<usize> {
        if self.size <= SMALL || self.result.scope != later.scope {
            return None;
        }
        let changes = differences(Some(&self.result), later).map(|each| each.upserted.len() + each.removed.len()).sum();
        (changes * SHRINKAGE <= self.size).then_some(changes)
    }
}

/// There is one for each registry. With no `earlier`, every instance is new.
fn differences<'a>(earlier: Option<&'a Snapshot>, later: &'a Snapshot) -> impl Iterator<Item = Difference<'a>> {
    later.by_registry.iter().enumerate().map(move |(registry, new)| {
        match earlier.and_then(|earlier| earlier.by_registry.get(registry)) {
            Some(old) => Difference::between(old, new),
            None => Difference { upserted: new.iter().collect(), removed: Vec::new() },
        }
    })
}

impl serde::Serialize for LayerFile {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let follows = self.below.as_ref().map(|(stamp, _)| *stamp);
        let earlier = self.below.as_ref().map(|(_, earlier)| &**earlier);
        let differences = differences(earlier, &self.result).collect();
        ListFile::new(&self.result, self.stamp, follows, differences).serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::catalog::listed::Listed;
    use crate::discovery::files::assemble;
    use crate::discovery::scope::Scope;
    use crate::model::{Instance, Timestamp};
    use crate::state_dir::Stored;

    #[test]
    fn the_files_always_give_the_last_list_and_little_is_written() {
        const CHANGES: usize = 600;
        let config = crate::config::tests::with("registries: [{ layout: curator }, { layout: plain }]");
        let scope = Arc::new(Scope::new("", &config.placement.registries));
        let mut random = fastrand::Rng::with_seed(7);
        let instance = |n: u16, port| {
            let nested = (n >= 900).then(|| "s/nested".into());
            Listed::new(nested, Instance::new(format!("{n:04}"), "h", Some(port)))
        };
        let mut by_registry = vec![Instances::from_iter((0..1000).map(|n| instance(n, 1))); 2];
        let mut layers = Layers::default();
        let mut disk = BTreeMap::new();
        let mut written = 0;
        for change in 0..CHANGES {
            let changed = instance(random.u16(..1100), random.u16(1..));
            let list = &mut by_registry[random.usize(..2)];
            *list = list.updated([(changed.key(), random.bool().then_some(&changed))]);
            let snapshot = Snapshot {
                name: "s".into(),
                scope: scope.clone(),
                by_registry: by_registry.clone(),
                stale_since: None,
            };
            let text = serde_json::to_string(&layers.add(snapshot, change % 50 != 9 || change < 50)).unwrap();
            written += text.len();
            disk.insert(layers.top(), text);
            if change % 40 != 39 {
                continue;
            }
            let read = |text: &String| Stored { data: serde_json::from_str(text).unwrap(), modified: Timestamp(0) };
            let restored = assemble(disk.values().map(read).collect(), |_| Timestamp(0)).pop().unwrap();
            for (registry, expected) in by_registry.iter().enumerate() {
                let own = restored.instances.iter().filter(|(own, _)| *own == Some(registry));
                let mut found = Vec::from_iter(own.map(|(_, listed)| listed));
                found.sort_by_key(|listed| listed.key());
                assert!(expected.iter().eq(found), "after {change} changes");
            }
        }
        assert!(layers.most >= 3);
        assert!(written < CHANGES * disk[&0].len() / 20, "{written} bytes");
    }
}
