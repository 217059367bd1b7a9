//! What the agent needs of ZooKeeper, as an interface that `zk` and the in-memory store both implement.

mod acl;
pub mod audit;
mod budget;
mod link;
pub mod memory;
mod neighbours;
mod paced;
mod priority;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::sync::Notify;
use xxhash_rust::xxh3::xxh3_64;

pub use self::acl::{Acl, AclEntry};
pub use self::budget::ReadHistory;
pub use self::link::{Connection, Link, LinkWatch, Settled, SettledWatch};
pub use self::neighbours::{Format, Neighbours, Payload};
pub use self::paced::PacedSession;
pub use self::priority::{AtomicPriority, LivePriority, Priority};

/// ZooKeeper adds this many digits to the path of a sequential node.
const SEQUENCE_DIGITS: usize = 10;

/// The operations of one connection. A path is below the chroot, and a missing directory has no children.
#[async_trait]
pub trait Session: Send + Sync {
    fn id(&self) -> i64;

    /// Whether the connection is over, so that every request fails.
    fn has_ended(&self) -> bool;

    /// Whether the server lacks persistent watches, so that lasting ones are made from those that fire once.
    fn emulates_watches(&self) -> bool {
        false
    }

    /// The same connection with paths that start at ZooKeeper's own root, unless this one's do.
    fn without_chroot(&self) -> Option<Arc<dyn Session>> {
        None
    }

    async fn list(&self, path: &str) -> Result<Vec<String>, StoreError>;

    /// The node with its data omitted.
    async fn stat(&self, path: &str) -> Result<Znode, StoreError>;

    /// One result per path, in order. It is a single request unless the session is a [`PacedSession`].
    async fn read(&self, paths: &[String]) -> Result<Vec<Result<Znode, StoreError>>, StoreError>;

    /// Notes in `changes` each path that changes from now on, until the returned value is dropped.
    /// The path need not exist. One path must not be watched with both kinds.
    ///
    /// The caller must then read or list the path, and read again each path that it hears of and cares about. Some
    /// servers report only the first change after a read.
    async fn watch(&self, path: &str, kind: WatchKind, changes: Arc<Changes>) -> Result<Watch, StoreError>;

    /// Creates missing parents too, and returns the node's path. With `replacing`, that node goes in the same
    /// transaction, so no reader finds neither.
    async fn create(&self, node: &NodeSpec, replacing: Option<&Version>) -> Result<String, StoreError>;

    /// As [`Self::create`], but the node gets exactly this ACL, and a missing parent is an error.
    async fn create_with_acl(&self, node: &NodeSpec, acl: &Acl, replacing: Option<&Version>) -> Result<(), StoreError>;

    async fn acl(&self, path: &str) -> Result<Acl, StoreError>;

    async fn update(&self, node: &Version, data: &[u8]) -> Result<(), StoreError>;

    async fn delete(&self, node: &Version) -> Result<(), StoreError>;

    /// Makes a container persistent if it was given an ACL of its own, which would go with it. That is possible
    /// only while all below it is one line of containers, with at most a node of this session at its end.
    async fn keep_if_protected(&self, _directory: &str) -> Result<(), StoreError> {
        Ok(())
    }
}

/// A watch lasts until this is dropped.
pub type Watch = Box<dyn Send + Sync>;

/// What a watch covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WatchKind {
    /// The list of the path's children.
    Children,
    /// The path and all below it.
    Tree,
}

/// A node as read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Znode {
    pub data: Vec<u8>,
    pub version: i32,
    /// The session that an ephemeral node belongs to, else 0.
    pub owner: i64,
    pub has_children: bool,
    /// It tells what listing them would cost.
    pub child_count: usize,
    /// The size of the data if that was not fetched or not kept, else 0.
    pub omitted_bytes: usize,
    pub stamp: Stamp,
}

impl Znode {
    pub fn size(&self) -> usize {
        self.data.len() + self.omitted_bytes
    }

    pub fn omit_data(&mut self) {
        self.omitted_bytes = self.size();
        self.data = Vec::new();
    }
}

/// A stamp differs after any change to a node or to its list of children.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp {
    /// The transaction that created it.
    pub created: i64,
    /// The transaction that last set its data.
    pub modified: i64,
    /// Counts the creations and deletions of its children.
    pub children: i32,
    /// Counts the changes to its ACL.
    pub acl: i32,
}

/// A node as it is to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub path: String,
    pub data: Vec<u8>,
    pub mode: Mode,
    pub parents: Parents,
    /// The directories to look into before this node is created.
    pub neighbours: Arc<[Neighbours]>,
    /// Whether the instance counts as registered even if this node is refused.
    pub is_optional: bool,
}

impl NodeSpec {
    pub fn new(path: String, data: impl Into<Vec<u8>>, mode: Mode, parents: Parents) -> Self {
        Self { path, data: data.into(), mode, parents, neighbours: Arc::default(), is_optional: false }
    }

    /// Has the node's own directory looked into first, for nodes that do not go with `format`.
    pub fn guarded(self, root: &str, format: Format) -> Self {
        let place = Neighbours { root: root.into(), directory: parent(&self.path).into(), format };
        Self { neighbours: [place].into(), ..self }
    }
}

/// The kinds of node, in the order in which one instance's nodes are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    /// Persistent and shared with others: created if missing, and never changed or removed.
    Document,
    Ephemeral,
    /// Ephemeral, with ten digits added to its path. It is replaced rather than changed.
    Sequential,
    /// A persistent, shared, comma-separated list, which must have our data as one of its items.
    ListItem,
}

/// How a node's missing ancestors are created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parents {
    /// ZooKeeper removes those below this root once they are empty. The root and all above it are persistent, since
    /// their ACLs would go with them.
    ContainersBelow(String),
    Persistent,
}

/// A node at the version that was read; a write fails if it has changed since.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub path: String,
    pub number: i32,
}

/// Why a request failed. The variants differ in what the caller does next.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("no such node")]
    Missing,
    /// Someone else wrote first: read again.
    #[error("the node keeps changing")]
    Raced,
    /// The outcome is unknown, and the next connection starts afresh.
    #[error("the connection was lost")]
    Disconnected,
    /// The request was not carried out, and may be sent again.
    #[error("ZooKeeper is overloaded, and throttles requests")]
    Throttled,
    /// The text is for the operator, and names the path and the cause.
    #[error("{0}")]
    Refused(String),
}

/// The paths that changed and were not read again yet. A path is held once, however often it changes.
#[derive(Default)]
pub struct Changes {
    paths: Mutex<BTreeSet<String>>,
    added: Notify,
}

impl Changes {
    pub fn add(&self, path: String) {
        crate::locked(&self.paths).insert(path);
        self.added.notify_one();
    }

    pub fn take_now(&self) -> BTreeSet<String> {
        std::mem::take(&mut *crate::locked(&self.paths))
    }

    /// Includes each event that the server sent before a reply that the caller has had.
    pub async fn take_arrived(&self) -> BTreeSet<String> {
        // Another task passes the events on. It has been woken by now, but the caller may have been ahead of it.
        tokio::task::yield_now().await;
        self.take_now()
    }

    pub async fn take(&self) -> BTreeSet<String> {
        loop {
            let paths = self.take_now();
            if !paths.is_empty() {
                return paths;
            }
            self.added.notified().await;
        }
    }
}

/// Stands for a path that only has to be recognised. A Dubbo provider's path is a hundred times as long.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathHash(u64);

impl PathHash {
    pub fn of(path: &str) -> Self {
        Self(xxh3_64(path.as_bytes()))
    }
}

/// The root is the empty path, so that a child's path is always `parent/name`.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// The path as ZooKeeper and its users write it, with a slash for the root.
pub fn spelled(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}

/// What follows `ancestor/` in `path`.
pub fn below<'a>(path: &'a str, ancestor: &str) -> Option<&'a str> {
    path.strip_prefix(ancestor)?.strip_prefix('/')
}

/// The path that a sequential node was created with.
pub fn without_sequence(path: &str) -> Option<&str> {
    let prefix_length = path.len().checked_sub(SEQUENCE_DIGITS)?;
    let (prefix, ending) = path.split_at_checked(prefix_length)?;
    let is_number = ending.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then_some(prefix)
}
