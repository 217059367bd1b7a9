//! Noticing that a service's nodes are of a layout which no registry has. It sends no request of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::inspect::{self, Sighting};
use crate::layout::{Layout, Notice};
use crate::store::Znode;

/// Each look parses a node once more, so one round of reads gets only so many.
const LOOKS_PER_ROUND: usize = 16;
/// A few nodes are kept, so that the notice outlasts the first of them.
const KEPT: usize = 4;

/// Some of one service's nodes in one registry that are instances in another layout.
#[derive(Default)]
pub struct Strangers {
    sightings: BTreeMap<Arc<str>, Sighting>,
    looks: usize,
}

impl Strangers {
    /// Takes a node that gave no instance, or `None` for one that did or is gone.
    pub fn note(&mut self, path: Arc<str>, node: Option<&Znode>, layouts: &[Arc<dyn Layout>]) {
        self.sightings.remove(&path);
        let Some(node) = node.filter(|node| !node.has_children) else { return };
        if self.looks == LOOKS_PER_ROUND || self.sightings.len() == KEPT {
            return;
        }
        self.looks += 1;
        if let Some(sighting) = Sighting::of(&path, node)
            && !layouts.iter().any(|layout| layout.reads(&sighting.node.format))
        {
            self.sightings.insert(path, sighting);
        }
    }

    /// Ends a round of reads, and gives the notice if there are such nodes.
    pub fn conclude(&mut self) -> Option<Notice> {
        self.looks = 0;
        let sighting = self.sightings.values().next()?;
        let found = inspect::registries(std::slice::from_ref(sighting)).pop()?;
        let text = format!(
            "these look like {}, and no registry has that layout; try {}, or run `zoocar inspect`",
            found.nodes(),
            inspect::entry(&found)
        );
        Some(Notice { path: sighting.directory.clone(), text, is_provisional: false })
    }
}
