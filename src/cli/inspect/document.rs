//! The report's content, which `--json` prints as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use crate::inspect::{self, Bound, Census, Counts, Found, Gap, Inspection, Limits, Spent};
use crate::layout::secrets::without_secrets;
use crate::model::registry::LayoutKind;
use crate::store::spelled;

/// A list of nodes has at most this many. Its count is given beside it.
const NODES_LISTED: usize = 100;

/// Every path in it is below the chroot.
#[derive(Serialize)]
pub struct Document {
    pub server: String,
    pub chroot: Option<String>,
    pub registries: Vec<Registry>,
    /// The servers that programs such as HBase and Solr keep for their own clients.
    pub other_programs: Vec<Registry>,
    /// Whether no limit and no ACL kept anything from being read.
    pub complete: bool,
    /// The limits that cut the look short.
    pub cut_short_by: BTreeSet<Bound>,
    /// The number of places in which the search left something out.
    pub unsearched: usize,
    /// The nearest to the top come first.
    pub unsearched_nodes: Vec<UnsearchedNode>,
    pub used: Usage,
    pub limits: Allowance,
}

#[derive(Serialize)]
pub struct Registry {
    pub name: String,
    pub layout: &'static str,
    pub root: String,
    /// The template of a service's directory, if the root alone does not tell it.
    pub path: Option<String>,
    pub application_root: Option<String>,
    pub mode: Option<&'static str>,
    pub program: Option<&'static str>,
    /// Its entry for `registries` in agent.yaml.
    pub entry: String,
    pub services: Vec<Service>,
    pub instances: usize,
    pub unreadable: usize,
    pub unreadable_nodes: Vec<UnreadableNode>,
    /// The nodes that a limit kept from being read, so that the counts may be too low.
    pub unread: usize,
}

#[derive(Serialize)]
pub struct Service {
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Serialize)]
pub struct UnreadableNode {
    pub path: String,
    pub reason: String,
}

#[derive(Serialize)]
pub struct UnsearchedNode {
    pub path: String,
    /// This is null if an ACL hides the node.
    pub limit: Option<Bound>,
}

#[derive(Serialize)]
pub struct Usage {
    #[serde(flatten)]
    pub spent: Spent,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Allowance {
    pub requests: usize,
    pub bytes: usize,
    pub children: usize,
    pub seconds: f64,
}

impl Document {
    pub fn new(inspection: &Inspection, server: String, chroot: &str, limits: Limits, elapsed: Duration) -> Self {
        let censuses = || inspection.registries.iter().map(|(_, census)| census);
        let mut gaps = inspection.gaps.clone();
        // A refusal inside a registry is reported with that.
        gaps.retain(|path, _| censuses().all(|census| !census.refused.contains(spelled(path))));
        let mut unsearched_nodes = unsearched(&gaps);
        let mut cut_short_by = BTreeSet::from_iter(unsearched_nodes.iter().filter_map(|node| node.limit));
        cut_short_by.extend(censuses().flat_map(|census| &census.bounds));
        let unsearched = unsearched_nodes.len();
        unsearched_nodes.truncate(NODES_LISTED);
        let all = inspection.registries.iter().map(|(found, census)| Registry::new(found, census));
        let (registries, other_programs) = all.partition(|registry| registry.program.is_none());
        Self {
            server,
            chroot: if chroot.is_empty() { None } else { Some(chroot.into()) },
            registries,
            other_programs,
            complete: cut_short_by.is_empty() && unsearched == 0 && censuses().all(|census| census.refused.is_empty()),
            cut_short_by,
            unsearched,
            unsearched_nodes,
            used: Usage { spent: inspection.spent, seconds: elapsed.as_millis() as f64 / 1000.0 },
            limits: Allowance {
                requests: limits.requests,
                bytes: limits.bytes,
                children: limits.children,
                seconds: limits.time.as_secs_f64(),
            },
        }
    }
}

fn unsearched(gaps: &BTreeMap<String, Gap>) -> Vec<UnsearchedNode> {
    let mut nodes = Vec::new();
    for (path, gap) in gaps {
        let limit = match gap {
            Gap::Missing => continue,
            Gap::Refused => None,
            Gap::Bound(bound) => Some(*bound),
        };
        nodes.push(UnsearchedNode { path: without_secrets(spelled(path)), limit });
    }
    nodes.sort_by_key(|node| node.path.matches('/').count());
    nodes
}

impl Registry {
    fn new(found: &Found, census: &Census) -> Self {
        let registry = &found.registry;
        let dubbo = (registry.layout == LayoutKind::Dubbo).then_some(&registry.dubbo);
        let applications = dubbo.filter(|dubbo| dubbo.mode.by_application());
        let refused = census.refused.iter().map(|path| (path, "an ACL hides it"));
        let undecodable = census.undecodable.iter().map(|(path, reason)| (path, reason.as_str()));
        let unreadable_node =
            |(path, reason): (&String, &str)| UnreadableNode { path: without_secrets(path), reason: reason.into() };
        let service = |(name, counts): (&String, &Counts)| Service { name: name.clone(), counts: *counts };
        Self {
            name: registry.name.clone(),
            layout: registry.layout.name(),
            root: spelled(&registry.root).into(),
            path: registry.tail.is_some().then(|| found.place()),
            application_root: applications.map(|dubbo| spelled(&dubbo.application_root).into()),
            mode: dubbo.map(|dubbo| dubbo.mode.name()),
            program: found.program,
            entry: inspect::entry(found),
            services: census.services.iter().map(service).collect(),
            instances: census.services.values().map(|counts| counts.instances).sum(),
            unreadable: census.refused.len() + census.undecodable.len(),
            unreadable_nodes: refused.chain(undecodable).take(NODES_LISTED).map(unreadable_node).collect(),
            unread: census.services.values().map(|counts| counts.unread).sum(),
        }
    }

    pub fn place(&self) -> &str {
        self.path.as_deref().unwrap_or(&self.root)
    }
}
