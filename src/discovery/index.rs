//! The task that follows the service names in one registry.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};

use super::children::{Children, Tally};
use super::evidence::Evidence;
use super::mirror::{Mirror, Update};
use super::missing_root::MissingRoot;
use super::walk::OptionalTrees;
use crate::backoff::Backoff;
use crate::store::audit::Audited;
use crate::store::{Changes, Session, StoreError, Watch, WatchKind};

const MAX_NAMES: usize = 100_000;
/// Each change to an index costs a listing of it, so a burst is folded into few.
const LISTING_SPACING: Duration = Duration::from_millis(50);
/// A listing cannot be paged, so under churn a long one is followed by a pause as long, up to this.
const LONGEST_SPACING: Duration = Duration::from_secs(1);

pub async fn follow(mirror: Arc<Mirror>, registry: usize) {
    let mut backoff = Backoff::default();
    loop {
        let Err(error) = Index::new(&mirror, registry).follow().await;
        mirror.pause(error, &mut backoff, |why| Update::Names(registry, Err(why))).await;
    }
}

/// The directories whose children name one registry's services.
struct Index<'a> {
    mirror: &'a Mirror,
    registry: usize,
    directories: Vec<String>,
    changes: Arc<Changes>,
    audited: Arc<Audited>,
    watches: Vec<Watch>,
    /// There is an entry for each directory that has been listed.
    children: BTreeMap<String, Children>,
    names: Tally,
    evidence: BTreeMap<String, Evidence>,
    missing_root: MissingRoot,
}

impl<'a> Index<'a> {
    fn new(mirror: &'a Mirror, registry: usize) -> Self {
        let changes = Arc::<Changes>::default();
        let directories = mirror.layouts[registry].indexes();
        let root = directories.first().map_or("", String::as_str);
        Self {
            mirror,
            registry,
            missing_root: MissingRoot::new(&mirror.ensemble, format!("{}{root}", mirror.chroot)),
            directories,
            audited: mirror.audit.join(changes.clone()),
            changes,
            watches: Vec::new(),
            children: BTreeMap::new(),
            names: Tally::default(),
            evidence: BTreeMap::new(),
        }
    }

    async fn follow(mut self) -> Result<Infallible, StoreError> {
        let mirror = self.mirror;
        let mut changed = BTreeSet::new();
        loop {
            let began = Instant::now();
            let registry = self.registry;
            let late = || Update::NamesLate(registry);
            mirror.report_if_late(self.catch_up(&changed), late).await.0?;
            mirror.send(Update::Names(self.registry, Ok(self.names.listing().clone()))).await;
            let after_as_long_again = Instant::now() + began.elapsed().min(LONGEST_SPACING);
            sleep_until(after_as_long_again.max(began + LISTING_SPACING)).await;
            changed = self.changes.take().await;
        }
    }

    async fn catch_up(&mut self, changed: &BTreeSet<String>) -> Result<(), StoreError> {
        if self.watches.is_empty() {
            self.watches = try_join_all(self.directories.iter().map(|directory| self.watch(directory))).await?;
        }
        // The event for ZooKeeper's own root has another spelling than ours, and one for evidence names no index.
        let has_unknown_path = changed.iter().any(|path| !self.directories.contains(path));
        for directory in self.directories.clone() {
            if changed.contains(&directory) || has_unknown_path || !self.children.contains_key(&directory) {
                self.list(directory).await?;
            }
        }
        self.check_root().await
    }

    /// A mistyped root or chroot looks just like an empty registry to lookups, so it is shown as a fault.
    async fn check_root(&mut self) -> Result<(), StoreError> {
        if !self.names.listing().is_empty() || self.has_a_directory().await? {
            self.missing_root.clear();
            return Ok(());
        }
        let chroot = &self.mirror.chroot;
        let paths =
            Vec::from_iter(self.directories.iter().map(|directory| format!("{chroot}{directory}"))).join(" or ");
        let advice = if chroot.is_empty() {
            "check the registry's `root`".into()
        } else if self.exists("").await? {
            format!("check the registry's `root`, and the chroot {chroot}")
        } else {
            format!("the chroot {chroot} does not exist either, so check this ensemble's `servers`")
        };
        let cause = format!("ZooKeeper has no {paths}; {advice}. In a new fleet, the first registration creates it");
        self.missing_root.raise(cause, &self.mirror.root_finder, &self.mirror.session);
        Ok(())
    }

    async fn has_a_directory(&self) -> Result<bool, StoreError> {
        for directory in &self.directories {
            if self.exists(directory).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn exists(&self, path: &str) -> Result<bool, StoreError> {
        match self.mirror.session.stat(path).await {
            Ok(_) | Err(StoreError::Refused(_)) => Ok(true),
            Err(StoreError::Missing) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn watch(&self, directory: &str) -> Result<Watch, StoreError> {
        let session = &self.mirror.session;
        let (watch, node) =
            tokio::join!(session.watch(directory, WatchKind::Children, self.changes.clone()), session.stat(directory));
        self.audited.note(directory, &node);
        watch
    }

    async fn list(&mut self, directory: String) -> Result<(), StoreError> {
        let mirror = self.mirror;
        let listing = mirror.session.list(&directory).await?;
        if listing.len() > MAX_NAMES {
            return Err(StoreError::Refused(format!("{directory} has more than the limit of {MAX_NAMES} services")));
        }
        let layout = &mirror.layouts[self.registry];
        let children = self.children.entry(directory.clone()).or_default();
        children.note_listing(listing, |child| layout.service_name(&directory, child));
        let mut optional_trees = OptionalTrees::new();
        let mut paths = BTreeSet::new();
        for (name, is_spelled_otherwise) in children.names() {
            if is_spelled_otherwise {
                optional_trees.extend(layout.optional_tree(name).map(|root| (self.registry, root)));
            }
            paths.extend(layout.evidence(name));
        }
        announce(mirror, self.registry, optional_trees);
        let evidence = self.evidence.entry(directory).or_default();
        evidence.look_for(&paths, &mirror.session, &self.changes).await?;
        children.count(&mut self.names, |name| layout.evidence(name).is_none_or(|path| evidence.exists(&path)));
        Ok(())
    }
}

/// Every service's mirror wakes for this, so only a new optional tree counts as a change.
fn announce(mirror: &Mirror, registry: usize, found: OptionalTrees) {
    mirror.optional_trees.send_if_modified(|optional_trees| {
        let has_news = !found.is_subset(optional_trees);
        optional_trees.retain(|(owner, _)| *owner != registry);
        optional_trees.extend(found);
        has_news
    });
}
