//! Finding out what a directory holds, at a cost that does not grow with repetition.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::plan::Found;
use crate::layout::format;
use crate::store::{Connection, Format, PacedSession, Session, StoreError, Znode};

/// A directory's nodes are all of one format unless it is broken already, so a few of them tell.
const SAMPLED: usize = 6;
/// ZooKeeper gives all of a directory's names or none, so the sample of a directory with more is used again.
const CROWDED: usize = 64;
/// A crowded directory is listed again after this long, unless its sampled instances are still there.
const RELIST_AFTER: Duration = Duration::from_secs(60);
/// A larger node is fetched once, and afterwards only measured.
const MAX_REREAD_BYTES: usize = 16 << 10;
const MAX_REMEMBERED: usize = 1024;

/// The samples of directories, which all registrations on one connection share.
///
/// A directory is looked into once in a pass. In later passes a crowded one costs a single read of its sample.
pub struct Survey {
    /// Its paths start at ZooKeeper's own root.
    session: PacedSession,
    chroot: String,
    /// The format of each large node that was sampled, and the transaction that had last changed it.
    large_nodes: Mutex<HashMap<String, (i64, Option<Format>)>>,
    directories: Mutex<HashMap<String, SharedSample>>,
}

/// Its lock lets one registration look while the others wait for the result.
type SharedSample = Arc<tokio::sync::Mutex<Option<Sample>>>;

/// What some of a directory's children are.
#[derive(Clone, Default)]
pub struct Contents {
    /// The path and format of each sampled instance.
    pub instances: Vec<(String, Format)>,
    /// The paths of the sampled children that have children.
    pub subdirectories: Vec<String>,
}

struct Sample {
    contents: Contents,
    /// The sampled children that are no instance. They are kept since they may gain children.
    others: Vec<String>,
    is_crowded: bool,
    listed_at: Instant,
    is_from_this_pass: bool,
}

impl Survey {
    pub fn new(connection: &Connection) -> Self {
        Self {
            session: connection.session.above_chroot().unwrap_or_else(|| connection.session.clone()),
            chroot: connection.chroot.clone(),
            large_nodes: Mutex::default(),
            directories: Mutex::default(),
        }
    }

    /// A path below the chroot, as [`Self::look`] takes it.
    pub fn whole_path(&self, path: &str) -> String {
        format!("{}{path}", self.chroot)
    }

    /// Forgets all but the samples of crowded directories, and has those read again before their next use.
    pub fn end_pass(&self) {
        let mut directories = crate::locked(&self.directories);
        let mut kept = 0;
        directories.retain(|_, slot| {
            let Ok(mut slot) = slot.try_lock() else { return false };
            let Some(sample) = slot.as_mut().filter(|sample| sample.is_crowded) else { return false };
            sample.is_from_this_pass = false;
            kept += 1;
            kept <= MAX_REMEMBERED
        });
        directories.shrink_to_fit();
    }

    /// A directory that is missing, or that an ACL hides, shows as empty: an ACL may let us write but not read.
    pub async fn look(&self, directory: &str) -> Result<Contents, StoreError> {
        let slot = self.slot_of(directory);
        let mut slot = slot.lock().await;
        if let Some(sample) = slot.as_mut() {
            if !sample.is_from_this_pass {
                sample.confirm(self).await?;
            }
            if sample.is_from_this_pass {
                return Ok(sample.contents.clone());
            }
        }
        let sample = Sample::take(directory, self).await?;
        let contents = sample.contents.clone();
        *slot = Some(sample);
        Ok(contents)
    }

    /// Gives those of the nodes that exist and may be read, in the order of their paths.
    async fn readable(&self, paths: Vec<String>) -> Result<Vec<Found>, StoreError> {
        let mut found = Vec::new();
        let mut keep = |path: String, node: Result<Znode, StoreError>| {
            if let Ok(node) = node {
                found.push(Found { path, node });
            }
        };
        self.session.read_each(paths, MAX_REREAD_BYTES, &mut keep).await?;
        found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    async fn identify(&self, Found { path, node }: &Found) -> Result<Option<Format>, StoreError> {
        let name = path.rsplit('/').next().unwrap_or_default();
        if node.omitted_bytes == 0 {
            return Ok(format::identify(name, &node.data));
        }
        if let Some((modified, format)) = crate::locked(&self.large_nodes).get(path)
            && *modified == node.stamp.modified
        {
            return Ok(format.clone());
        }
        let mut format = None;
        let mut take = |_, whole: Result<Znode, StoreError>| {
            format = whole.ok().and_then(|whole| format::identify(name, &whole.data));
        };
        self.session.read_each(vec![path.clone()], usize::MAX, &mut take).await?;
        let mut large_nodes = crate::locked(&self.large_nodes);
        if large_nodes.len() == MAX_REMEMBERED {
            large_nodes.clear();
        }
        large_nodes.insert(path.clone(), (node.stamp.modified, format.clone()));
        Ok(format)
    }

    fn slot_of(&self, directory: &str) -> SharedSample {
        let mut directories = crate::locked(&self.directories);
        directories.entry(directory.into()).or_default().clone()
    }
}

impl Sample {
    async fn take(directory: &str, survey: &Survey) -> Result<Self, StoreError> {
        let names = match survey.session.list(directory).await {
            Err(StoreError::Refused(_)) => Vec::new(),
            listed => listed?,
        };
        let mut sample = Self {
            contents: Contents::default(),
            others: Vec::new(),
            is_crowded: names.len() > CROWDED,
            listed_at: Instant::now(),
            is_from_this_pass: true,
        };
        if format::are_dubbo_categories(&names) {
            sample.contents.instances.push((format!("{directory}/configurators"), Format::DubboInterface));
        } else {
            let paths = choose(&names).into_iter().map(|name| format!("{directory}/{name}"));
            sample.read(paths.collect(), survey).await?;
        }
        Ok(sample)
    }

    /// Reads the same children again, and counts the sample for this pass if they still speak for the directory.
    async fn confirm(&mut self, survey: &Survey) -> Result<(), StoreError> {
        let before = self.contents.instances.clone();
        let paths = before.iter().map(|(path, _)| path).chain(&self.others).cloned().collect();
        let read = self.read(paths, survey).await?;
        let is_still_there = |format: &Format| self.contents.instances.iter().any(|(_, now)| now == format);
        self.is_from_this_pass = if before.is_empty() {
            read > 0 && self.listed_at.elapsed() < RELIST_AFTER
        } else {
            before.iter().all(|(_, format)| is_still_there(format))
        };
        Ok(())
    }

    /// Returns how many of the nodes exist.
    async fn read(&mut self, paths: Vec<String>, survey: &Survey) -> Result<usize, StoreError> {
        let nodes = survey.readable(paths).await?;
        let count = nodes.len();
        self.contents = Contents::default();
        self.others.clear();
        for found in nodes {
            if found.node.has_children {
                self.contents.subdirectories.push(found.path.clone());
                self.others.push(found.path);
            } else if let Some(format) = survey.identify(&found).await? {
                self.contents.instances.push((found.path, format));
            } else {
                self.others.push(found.path);
            }
        }
        Ok(count)
    }
}

/// Picks names from all over the list, and one more for each other style of name, which hints at another layout.
fn choose(names: &[String]) -> Vec<&String> {
    let stride = names.len().div_ceil(SAMPLED).max(1);
    let mut styles = Vec::new();
    let mut chosen = Vec::new();
    for (position, name) in names.iter().enumerate() {
        let style = format::suggested_by(name);
        let is_new_style = !styles.contains(&style);
        if is_new_style {
            styles.push(style);
        }
        if is_new_style || position % stride == 0 {
            chosen.push(name);
        }
    }
    chosen
}
