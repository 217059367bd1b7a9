//! Looking for directories of instances, in an order that no large tree can take over.
//!
//! Each node has a cost, and the cheapest is visited next. A child costs a multiple of its parent, which grows with its
//! place among its siblings. So every branch is sampled to its depth before any is read in its whole width.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::join_all;
use xxhash_rust::xxh3::xxh3_64;

use super::name_of;
use super::sighting::Sighting;
use super::snapshot::{AT_ONCE, Bound, Gap, Snapshot, expected_listing_bytes};
use crate::layout::{MAX_NODE_BYTES, format};
use crate::model::closest;
use crate::store::{below, parent};

/// So many instances settle what a directory is, and its other children are left to the census.
const ENOUGH_INSTANCES: usize = 3;
/// The first few of a directory's children all cost the same.
const EQUAL_CHILDREN: usize = 4;
/// A reply of this size costs as much as one more request.
const BYTES_PER_COST: usize = 4 << 10;
/// The child of the top under which ZooKeeper keeps its own nodes.
const RESERVED: &str = "zookeeper";
/// These are tried in a directory that cannot be listed, since an ACL covers only its own node.
const USUAL_ROOTS: [&str; 6] = ["services", "dubbo", "service", "nerve", "serversets", "discovery"];
/// A name that holds one of these often leads to a registry.
const PROMISING: [&str; 9] = ["serv", "discover", "regist", "dubbo", "nerve", "aurora", "curator", "prod", "provider"];
/// The large trees of Kafka, HBase, Solr and Hadoop start with these.
const UNPROMISING: [&str; 8] =
    ["brokers", "consumers", "config", "configs", "collections", "hbase", "rmstore", "admin"];

/// What a search found, and what it left out.
#[derive(Default)]
pub struct Outcome {
    /// A directory has one for each kind of node that was seen in it.
    pub sightings: Vec<Sighting>,
    /// Only the first of a directory's children that a bound kept out is here.
    pub gaps: BTreeMap<String, Gap>,
}

/// A listed directory, with its children in the order in which to visit them.
struct Directory {
    path: String,
    cost: f64,
    children: Vec<String>,
}

enum Step {
    /// Measures the child at this position. The next sibling is queued only then, which keeps the queue short.
    Measure(Arc<Directory>, usize),
    /// Lists a measured node, or fetches it if it has no children.
    Open(String, f64),
}

enum Visit {
    /// The size of the reply that opening the node would bring.
    Measured(usize),
    Listed(Result<Arc<[String]>, Gap>),
    Leaf(Option<Sighting>),
}

struct Search<'a> {
    snapshot: &'a Snapshot<'a>,
    likely_names: &'a [&'a str],
    /// The steps by their cost and the order of their arrival. The bits of positive numbers sort as the numbers do.
    queue: BTreeMap<(u64, usize), Step>,
    queued: usize,
    /// The sightings of each directory, and the number of instances that they came from.
    sighted: BTreeMap<String, (Vec<Sighting>, usize)>,
    dubbo_roots: BTreeSet<String>,
    gaps: BTreeMap<String, Gap>,
    /// The bounds that have kept a child of each directory out.
    cut_short: HashMap<String, Gap>,
}

pub async fn search(snapshot: &Snapshot<'_>, likely_names: &[&str]) -> Outcome {
    let mut search = Search {
        snapshot,
        likely_names,
        queue: BTreeMap::new(),
        queued: 0,
        sighted: BTreeMap::new(),
        dubbo_roots: BTreeSet::new(),
        gaps: BTreeMap::new(),
        cut_short: HashMap::new(),
    };
    search.note(String::new(), 1.0, Ok(Visit::Listed(snapshot.list("").await)));
    while !search.queue.is_empty() {
        search.take_steps().await;
        // Steps that the snapshot answers never wait, and must not keep other tasks from running.
        tokio::task::yield_now().await;
    }
    let mut gaps = std::mem::take(&mut search.gaps);
    gaps.retain(|path, _| !search.is_settled(path));
    Outcome { sightings: search.sighted.into_values().flat_map(|(sightings, _)| sightings).collect(), gaps }
}

impl Search<'_> {
    async fn take_steps(&mut self) {
        let mut steps = Vec::new();
        while steps.len() < AT_ONCE
            && let Some((_, step)) = self.queue.pop_first()
        {
            let (path, cost, is_measured) = match step {
                Step::Open(path, cost) => (path, cost, true),
                Step::Measure(directory, position) => {
                    let path = format!("{}/{}", directory.path, directory.children[position]);
                    let cost = directory.cost_of_child(position);
                    self.queue_child(directory, position + 1);
                    (path, cost, false)
                }
            };
            if self.snapshot.has_measured(&path) || !self.is_settled(&path) {
                steps.push((path, cost, is_measured));
            }
        }
        let visits =
            join_all(steps.iter().map(|(path, _, is_measured)| visit(self.snapshot, path, *is_measured))).await;
        for ((path, cost, _), visit) in steps.into_iter().zip(visits) {
            self.note(path, cost, visit);
        }
    }

    fn note(&mut self, path: String, cost: f64, visit: Result<Visit, Gap>) {
        match visit {
            Ok(Visit::Measured(bytes)) => {
                let cost_to_open = cost * (1 + bytes / BYTES_PER_COST) as f64;
                self.push(cost_to_open, Step::Open(path, cost));
            }
            Ok(Visit::Listed(Ok(names))) => self.note_listing(path, cost, &names),
            Ok(Visit::Listed(Err(gap))) | Err(gap @ Gap::Refused) => {
                self.note_gap(&path, gap);
                let children = USUAL_ROOTS.map(String::from).into();
                // A directory of unreadable nodes must not cost several guesses for each.
                if path.is_empty() || gap == Gap::Bound(Bound::Children) || is_promising(name_of(&path)) {
                    self.queue_child(Arc::new(Directory { path, cost, children }), 0);
                }
            }
            Ok(Visit::Leaf(Some(sighting))) => self.note_sighting(sighting),
            Ok(Visit::Leaf(None)) => {}
            Err(gap) => self.note_gap(&path, gap),
        }
    }

    fn note_listing(&mut self, path: String, cost: f64, names: &[String]) {
        if let Some(sighting) = Sighting::of_listing(&path, names) {
            let is_interface = !sighting.is_of_mappings();
            self.note_sighting(sighting);
            if is_interface {
                return;
            }
        }
        let mut children = names.to_vec();
        children.retain(|name| !path.is_empty() || name != RESERVED);
        // Names that sort together tend to be alike, so the hash spreads a sample over the whole directory.
        children.sort_by_cached_key(|name| (self.promise(name), xxh3_64(name.as_bytes())));
        self.queue_child(Arc::new(Directory { path, cost, children }), 0);
    }

    fn note_sighting(&mut self, sighting: Sighting) {
        self.dubbo_roots.extend(sighting.dubbo_root().map(String::from));
        let (sightings, instances) = self.sighted.entry(sighting.directory.clone()).or_default();
        *instances += 1;
        if sightings.iter().all(|earlier| earlier.node.format != sighting.node.format) {
            sightings.push(sighting);
        }
    }

    fn note_gap(&mut self, path: &str, gap: Gap) {
        let is_news = match gap {
            Gap::Missing => path.is_empty(),
            Gap::Refused | Gap::Bound(Bound::Children) => true,
            Gap::Bound(_) => self.cut_short.insert(parent(path).into(), gap) != Some(gap),
        };
        if is_news {
            self.gaps.insert(path.into(), gap);
        }
    }

    /// Whether the node lies where no further registry is to be expected.
    fn is_settled(&self, path: &str) -> bool {
        let has_instances = self.sighted.get(parent(path)).is_some_and(|(_, count)| *count >= ENOUGH_INSTANCES);
        let is_dubbos_own = |root: &String| below(path, root).is_some_and(format::is_in_dubbos_own_directory);
        has_instances || self.dubbo_roots.iter().any(is_dubbos_own)
    }

    /// Lower is better.
    fn promise(&self, name: &str) -> u8 {
        if closest(name, self.likely_names.iter().copied()).is_some() {
            0
        } else if is_promising(name) {
            1
        } else if UNPROMISING.contains(&name) {
            3
        } else {
            2
        }
    }

    fn queue_child(&mut self, directory: Arc<Directory>, position: usize) {
        if position < directory.children.len() {
            self.push(directory.cost_of_child(position), Step::Measure(directory, position));
        }
    }

    fn push(&mut self, cost: f64, step: Step) {
        self.queued += 1;
        self.queue.insert((cost.to_bits(), self.queued), step);
    }
}

impl Directory {
    fn cost_of_child(&self, position: usize) -> f64 {
        let equal_share = self.children.len().min(EQUAL_CHILDREN);
        // Even an only child costs a little more than its parent, or long chains would come before everything else.
        self.cost * (equal_share.max(position + 1) as f64 + 0.25)
    }
}

async fn visit(snapshot: &Snapshot<'_>, path: &str, is_measured: bool) -> Result<Visit, Gap> {
    let node = snapshot.measure(path).await?;
    let has_data_to_judge = (1..=MAX_NODE_BYTES).contains(&node.size());
    Ok(match (node.has_children, is_measured) {
        (true, false) => Visit::Measured(expected_listing_bytes(path, node.child_count)),
        (true, true) => Visit::Listed(snapshot.list(path).await),
        (false, _) if !has_data_to_judge => Visit::Leaf(Sighting::of(path, &node)),
        (false, false) => Visit::Measured(node.size()),
        (false, true) => Visit::Leaf(Sighting::of(path, &*snapshot.fetch(path, MAX_NODE_BYTES).await?)),
    })
}

fn is_promising(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    PROMISING.iter().any(|word| name.contains(word))
}
