//! Counting the services, instances and unreadable nodes of registries, with the decoders that an agent would use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::roots::Found;
use super::snapshot::{AT_ONCE, Bound, Gap, Snapshot};
use crate::layout::{self, Decoded, Decoder, Layout, MAX_NODE_BYTES, Record};
use crate::store::{Znode, below};

/// What one registry holds, as far as the limits let it be read.
#[derive(Debug, Default)]
pub struct Census {
    pub services: BTreeMap<String, Counts>,
    /// The nodes that an agent would skip, each with the reason.
    pub undecodable: BTreeMap<String, String>,
    /// The nodes that an ACL hides.
    pub refused: BTreeSet<String>,
    /// The limits that kept some of its nodes from being read.
    pub bounds: BTreeSet<Bound>,
}

/// What one service's nodes are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    /// The disabled ones are included.
    pub instances: usize,
    pub disabled: usize,
    pub unreadable: usize,
    /// The nodes that a limit kept from being read. More may lie below them.
    pub unread: usize,
}

/// Gives one census for each registry. They are taken side by side, so that a large one leaves requests for the others.
pub async fn take(snapshot: &Snapshot<'_>, registries: &[Found]) -> Vec<Census> {
    let mut by_index = BTreeMap::<String, Vec<&Found>>::new();
    for found in registries {
        for index in layout::of(&found.registry).indexes() {
            by_index.entry(index).or_default().push(found);
        }
    }
    join_all(registries.iter().map(|found| count_registry(snapshot, found, &by_index))).await
}

async fn count_registry(snapshot: &Snapshot<'_>, found: &Found, by_index: &BTreeMap<String, Vec<&Found>>) -> Census {
    let layout = layout::of(&found.registry);
    let mut census = Census::default();
    let mut names = BTreeSet::new();
    let mut optional_trees = BTreeSet::new();
    for index in layout.indexes() {
        let children = match snapshot.list(&index).await {
            Ok(children) => children,
            Err(gap) => {
                census.note_gap(&index, gap);
                continue;
            }
        };
        for child in children.iter().filter(|child| belongs_to(found, &by_index[&index], &index, child)) {
            let Some(name) = layout.service_name(&index, child.clone()) else { continue };
            if name != *child {
                optional_trees.extend(layout.optional_tree(&name));
            }
            names.insert(name);
        }
    }
    let load = |name| Service::load(snapshot, &*layout, name, &optional_trees);
    let mut services = stream::iter(names).map(load).buffer_unordered(AT_ONCE);
    while let Some(service) = services.next().await {
        if let Some(service) = service {
            census.add(service);
        }
    }
    census
}

/// Several registries can share a root. A child of it counts for those whose nodes were seen in it, or else for the first.
fn belongs_to(own: &Found, sharing: &[&Found], index: &str, child: &str) -> bool {
    let path = format!("{index}/{child}");
    let was_seen_by = |found: &Found| {
        let first_below = found.directories.range(format!("{path}/")..).next();
        found.directories.contains(&path) || first_below.is_some_and(|directory| below(directory, &path).is_some())
    };
    // ZooKeeper's own root has all sorts of other trees in it, and so has that of a program such as HBase.
    if index.is_empty() || sharing.iter().any(|found| was_seen_by(found)) {
        return was_seen_by(own);
    }
    sharing.iter().find(|found| found.program.is_none()).is_some_and(|first| std::ptr::eq(*first, own))
}

impl Census {
    fn note_gap(&mut self, path: &str, gap: Gap) {
        match gap {
            Gap::Missing => {}
            Gap::Refused => _ = self.refused.insert(path.into()),
            Gap::Bound(bound) => _ = self.bounds.insert(bound),
        }
    }

    fn add(&mut self, service: Service) {
        let mut own = Counts { unread: service.unread, ..Counts::default() };
        for (path, gap) in &service.gaps {
            self.note_gap(path, *gap);
            own.unreadable += usize::from(*gap == Gap::Refused);
        }
        // Two nodes with one id are one instance, which is enabled if either says so.
        let mut instances = BTreeMap::<(Option<Box<str>>, String), bool>::new();
        for (path, decoded) in service.decoded {
            match decoded {
                Ok(Some(Record { nested, instance })) => {
                    *instances.entry((nested, instance.id)).or_default() |= instance.enabled;
                }
                Ok(None) => {}
                Err(error) => {
                    own.unreadable += 1;
                    self.undecodable.insert(path.to_string(), error.to_string());
                }
            }
        }
        let mut has_nested = false;
        for ((nested, _), is_enabled) in instances {
            has_nested |= nested.is_some();
            let counts = match nested {
                Some(name) => self.services.entry(name.into()).or_default(),
                None => &mut own,
            };
            counts.instances += 1;
            counts.disabled += usize::from(!is_enabled);
        }
        // A name that only holds nested ones is no service.
        if !has_nested || own != Counts::default() {
            self.services.insert(service.name, own);
        }
    }
}

/// One top-level name's nodes, those of nested names included.
struct Service {
    name: String,
    decoded: BTreeMap<Arc<str>, Decoded>,
    gaps: BTreeMap<String, Gap>,
    unread: usize,
}

impl Service {
    /// Gives `None` if the name turns out to be no service. A decoder's questions to instances are never asked.
    async fn load(
        snapshot: &Snapshot<'_>,
        layout: &dyn Layout,
        name: String,
        optional_trees: &BTreeSet<String>,
    ) -> Option<Self> {
        if let Some(evidence) = layout.evidence(&name)
            && snapshot.measure(&evidence).await == Err(Gap::Missing)
        {
            return None;
        }
        let mut decoder = layout.decoder(&name);
        let mut level = decoder.new_trees();
        level.extend(layout.optional_tree(&name).filter(|tree| optional_trees.contains(tree)));
        let mut service = Self { name, decoded: BTreeMap::new(), gaps: BTreeMap::new(), unread: 0 };
        while !level.is_empty() {
            let mut next_level = Vec::new();
            for paths in level.chunks(AT_ONCE) {
                let reads = paths.iter().map(|path| read(snapshot, path, decoder.is_document(path)));
                for (path, reading) in paths.iter().zip(join_all(reads).await) {
                    next_level.extend(service.take_in(path, reading, &mut *decoder));
                }
            }
            level = if next_level.is_empty() { decoder.new_trees() } else { next_level };
        }
        decoder.finish(&mut |key, decoded| _ = service.decoded.insert(key, decoded));
        Some(service)
    }

    /// Gives the paths of the node's children.
    fn take_in(&mut self, path: &str, reading: Result<Reading, Gap>, decoder: &mut dyn Decoder) -> Vec<String> {
        let emit = &mut |key, decoded| _ = self.decoded.insert(key, decoded);
        let (gap, nodes) = match reading {
            Ok(Reading { node, children: Ok(children) }) => {
                decoder.read(path.into(), Some(&node), emit);
                return children.iter().map(|child| format!("{path}/{child}")).collect();
            }
            Err(Gap::Missing) => {
                decoder.read(path.into(), None, emit);
                return Vec::new();
            }
            Ok(Reading { node, children: Err(gap) }) => (gap, node.child_count),
            Err(gap) => (gap, 1),
        };
        if matches!(gap, Gap::Bound(_)) {
            self.unread += nodes;
        }
        self.gaps.insert(path.into(), gap);
        Vec::new()
    }
}

struct Reading {
    node: Arc<Znode>,
    children: Result<Arc<[String]>, Gap>,
}

/// The data of a directory is left out.
async fn read(snapshot: &Snapshot<'_>, path: &str, is_document: bool) -> Result<Reading, Gap> {
    let mut node = snapshot.measure(path).await?;
    if !node.has_children {
        node = snapshot.fetch(path, if is_document { usize::MAX } else { MAX_NODE_BYTES }).await?;
    }
    Ok(Reading { node, children: snapshot.list(path).await })
}
