//! The store's operations on a real ZooKeeper.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::{
    Acl, Acls, AddWatchMode, AuthId, Client, CreateMode, Error, EventType, MultiReadResult, MultiWriteResult,
    Permission, Stat,
};

use super::{acl, persist};
use crate::config::zookeeper::{Grant, Zookeeper};
use crate::store::{
    Changes, Mode, NodeSpec, Parents, Session, Stamp, StoreError, Version, Watch, WatchKind, Znode, parent,
};
use crate::telemetry::metrics::{GaugeGuard, METRICS};

/// One connection of the client crate. It sends what it is asked for, and `PacedSession` sets the limits.
#[derive(Clone)]
pub struct ZkSession {
    client: Arc<ArcSwapOption<Client>>,
    id: i64,
    /// Applied here and not by the crate, so that a missing chroot can be created like any parent.
    chroot: String,
    instance_acl: Vec<Acl>,
    called_off: CancellationToken,
}

impl ZkSession {
    pub fn new(client: Client, settings: &Zookeeper, called_off: CancellationToken) -> Self {
        Self {
            id: client.session_id().0,
            client: Arc::new(ArcSwapOption::from_pointee(client)),
            chroot: settings.chroot.clone(),
            instance_acl: settings.acl.iter().map(acl_entry).collect(),
            called_off,
        }
    }

    /// Lets go of the client, which then closes the session.
    pub fn release(&self) {
        self.client.store(None);
    }

    fn absolute(&self, path: &str) -> String {
        let whole = format!("{}{path}", self.chroot);
        if whole.is_empty() { "/".into() } else { whole }
    }

    async fn request<T, F>(
        &self,
        action: &str,
        path: &str,
        send: impl FnOnce(Arc<Client>) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let client = self.client.load_full().ok_or(StoreError::Disconnected)?;
        let operation = if matches!(action, "create" | "update" | "delete") { "write" } else { action };
        METRICS.requests.with_label_values(&[operation]).inc();
        tokio::select! {
            biased;
            () = self.called_off.cancelled() => Err(StoreError::Disconnected),
            reply = send(client) => reply.map_err(|error| classify(error, action, path)),
        }
    }

    async fn create_here(
        &self,
        path: &str,
        node: &NodeSpec,
        replacing: Option<&Version>,
        acl: &[Acl],
    ) -> Result<String, StoreError> {
        let mode = match node.mode {
            Mode::Ephemeral => CreateMode::Ephemeral,
            Mode::Sequential => CreateMode::EphemeralSequential,
            Mode::Document | Mode::ListItem => CreateMode::Persistent,
        };
        let create = async |client: Arc<Client>| {
            let mut transaction = client.new_multi_writer();
            if let Some(old) = replacing {
                transaction.add_delete(&self.absolute(&old.path), Some(old.number))?;
            }
            transaction.add_create(path, &node.data, &mode.with_acls(Acls::new(acl)))?;
            match transaction.commit().await?.pop() {
                Some(MultiWriteResult::Create { path, .. }) => {
                    Ok(path.strip_prefix(&self.chroot).unwrap_or(&path).into())
                }
                _ => Err(Error::RuntimeInconsistent),
            }
        };
        self.request("create", path, create).await
    }

    /// Creates the missing ancestors of `path` with the ACL of the nearest one that exists, so that other providers
    /// can register beside us. Returns that ACL.
    async fn create_parents(&self, path: &str, kind: &Parents) -> Result<Vec<Acl>, StoreError> {
        let mut missing = Vec::new();
        let mut ancestor = parent(path);
        let acl = loop {
            let shown = if ancestor.is_empty() { "/" } else { ancestor };
            match self.request("read", shown, async |client| client.get_acl(shown).await).await {
                Err(StoreError::Missing) if !ancestor.is_empty() => missing.push(ancestor),
                found => break found?.0,
            }
            ancestor = parent(ancestor);
        };
        // Without the admin right, ZooKeeper shows digests as `x`. A copy would lock those users out for good.
        if let Some(first) = missing.last()
            && acl.iter().any(acl::is_masked)
        {
            return Err(StoreError::Refused(format!(
                "cannot create {first} with the ACL of its parent, which hides its digests from us; \
                 create it yourself, or grant the agent `a` on the parent"
            )));
        }
        for directory in missing.into_iter().rev() {
            let is_container = match kind {
                Parents::ContainersBelow(root) => directory.len() > self.chroot.len() + root.len(),
                Parents::Persistent => false,
            };
            let mode = if is_container { CreateMode::Container } else { CreateMode::Persistent };
            let options = mode.with_acls(Acls::new(&acl));
            let create = async |client: Arc<Client>| client.create(directory, &[], &options).await;
            match self.request("create", directory, create).await {
                Ok(_) | Err(StoreError::Raced) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(acl)
    }

    async fn acl_of(&self, path: &str) -> Result<(Vec<Acl>, Stat), StoreError> {
        let path = &self.absolute(path);
        self.request("read", path, async |client| client.get_acl(path).await).await
    }

    /// Replaces an instance's node. If someone has narrowed the old node's ACL, the new node keeps that ACL.
    async fn replace(&self, path: &str, node: &NodeSpec, old: &Version) -> Result<String, StoreError> {
        let (old_acl, stat) = self.acl_of(&old.path).await?;
        let was_set_by_others = stat.aversion > 0 || stat.ephemeral_owner == 0;
        let narrowed = if was_set_by_others { acl::narrowed(&old_acl, &self.instance_acl) } else { None };
        let Some(narrowed) = &narrowed else {
            return self.create_here(path, node, Some(old), &self.instance_acl).await;
        };
        let created = self.create_here(path, node, Some(old), narrowed).await?;
        // Setting the ACL again raises its version, by which the next replacement knows to keep it too.
        let path = &self.absolute(&created);
        match self.request("update", path, async |client| client.set_acl(path, narrowed, Some(0)).await).await {
            Err(StoreError::Disconnected) => Err(StoreError::Disconnected),
            _ => Ok(created),
        }
    }
}

#[async_trait]
impl Session for ZkSession {
    fn id(&self) -> i64 {
        self.id
    }

    fn has_ended(&self) -> bool {
        self.called_off.is_cancelled()
    }

    fn without_chroot(&self) -> Option<Arc<dyn Session>> {
        if self.chroot.is_empty() {
            return None;
        }
        Some(Arc::new(Self { chroot: String::new(), ..self.clone() }))
    }

    async fn list(&self, path: &str) -> Result<Vec<String>, StoreError> {
        let path = &self.absolute(path);
        match self.request("list", path, async |client| client.list_children(path).await).await {
            Err(StoreError::Missing) => Ok(Vec::new()),
            listed => listed,
        }
    }

    async fn stat(&self, path: &str) -> Result<Znode, StoreError> {
        let path = &self.absolute(path);
        let stat = self.request("read", path, async |client| client.check_stat(path).await).await?;
        Ok(znode(Vec::new(), stat.ok_or(StoreError::Missing)?))
    }

    async fn read(&self, paths: &[String]) -> Result<Vec<Result<Znode, StoreError>>, StoreError> {
        let paths: &Vec<_> = &paths.iter().map(|path| self.absolute(path)).collect();
        let read = async |client: Arc<Client>| {
            let mut reader = client.new_multi_reader();
            // A path that this client cannot spell fails alone, and does not hide its siblings.
            let added: Vec<_> = paths.iter().map(|path| reader.add_get_data(path)).collect();
            let mut replies = reader.commit().await?.into_iter();
            let mut nodes = Vec::with_capacity(paths.len());
            for (added, path) in added.into_iter().zip(paths) {
                let reply = match added {
                    Ok(()) => replies.next(),
                    Err(err) => Some(MultiReadResult::Error { err }),
                };
                nodes.push(match reply {
                    Some(MultiReadResult::Data { data, stat }) => Ok(znode(data, stat)),
                    Some(MultiReadResult::Error { err }) => Err(classify(err, "read", path)),
                    _ => Err(StoreError::Refused(format!("cannot read {path}: the reply has no data"))),
                });
            }
            Ok(nodes)
        };
        self.request("read", paths.first().map_or("", String::as_str), read).await
    }

    async fn watch(&self, path: &str, kind: WatchKind, changes: Arc<Changes>) -> Result<Watch, StoreError> {
        let mode = match kind {
            WatchKind::Children => AddWatchMode::Persistent,
            WatchKind::Tree => AddWatchMode::PersistentRecursive,
        };
        let path = &self.absolute(path);
        let mut watcher = self.request("watch", path, async |client| client.watch(path, mode).await).await?;
        let called_off = self.called_off.clone();
        let chroot = self.chroot.clone();
        let forward = async move {
            loop {
                let event = tokio::select! {
                    biased;
                    () = called_off.cancelled() => return,
                    event = watcher.changed() => event,
                };
                match (event.event_type, kind) {
                    // The connection is over, and the crate panics if asked again after some of these.
                    (EventType::Session, _) => return,
                    (EventType::NodeChildrenChanged, WatchKind::Tree) => {}
                    _ => changes.add(event.path.strip_prefix(&chroot).unwrap_or(&event.path).into()),
                }
            }
        };
        let forwarding = AbortOnDropHandle::new(tokio::spawn(forward));
        let counted = GaugeGuard::one(&METRICS.watches);
        Ok(Box::new((forwarding, counted)))
    }

    async fn create(&self, node: &NodeSpec, replacing: Option<&Version>) -> Result<String, StoreError> {
        let path = &self.absolute(&node.path);
        if matches!(node.mode, Mode::Document | Mode::ListItem) {
            let shared_acl = self.create_parents(path, &node.parents).await?;
            return self.create_here(path, node, replacing, &shared_acl).await;
        }
        if let Some(old) = replacing {
            return self.replace(path, node, old).await;
        }
        match self.create_here(path, node, None, &self.instance_acl).await {
            Err(StoreError::Missing) => {
                self.create_parents(path, &node.parents).await?;
                self.create_here(path, node, None, &self.instance_acl).await
            }
            created => created,
        }
    }

    async fn update(&self, node: &Version, data: &[u8]) -> Result<(), StoreError> {
        let path = &self.absolute(&node.path);
        self.request("update", path, async |client| client.set_data(path, data, Some(node.number)).await.map(drop))
            .await
    }

    async fn delete(&self, node: &Version) -> Result<(), StoreError> {
        let path = &self.absolute(&node.path);
        self.request("delete", path, async |client| client.delete(path, Some(node.number)).await).await
    }

    async fn keep_if_protected(&self, directory: &str) -> Result<(), StoreError> {
        let (acl, stat) = self.acl_of(directory).await?;
        // A client cannot tell a container from a persistent node. The replacement's ACL is at version 0 again, so
        // a directory is replaced once at most.
        if stat.num_children > 1 || stat.aversion == 0 {
            return Ok(());
        }
        let (inherited, _) = self.acl_of(parent(directory)).await?;
        if acl == inherited {
            return Ok(());
        }
        let path = &self.absolute(directory);
        if acl.iter().any(acl::is_masked) {
            return Err(StoreError::Refused(format!("cannot copy the ACL of {path}, which hides its digests from us")));
        }
        self.request("create", path, async |client| persist::make_persistent(&client, path).await).await
    }
}

fn znode(data: Vec<u8>, stat: Stat) -> Znode {
    Znode {
        omitted_bytes: usize::try_from(stat.data_length).unwrap_or(0).saturating_sub(data.len()),
        data,
        version: stat.version,
        owner: stat.ephemeral_owner,
        has_children: stat.num_children > 0,
        stamp: Stamp { created: stat.czxid, modified: stat.mzxid, children: stat.cversion, acl: stat.aversion },
    }
}

fn classify(error: Error, action: &str, path: &str) -> StoreError {
    let refused = |cause: &dyn std::fmt::Display| StoreError::Refused(format!("cannot {action} {path}: {cause}"));
    match error {
        Error::NoNode => StoreError::Missing,
        Error::NodeExists | Error::BadVersion => StoreError::Raced,
        // The crate reports an idle timeout or an I/O error as `Custom`.
        Error::ConnectionLoss
        | Error::Custom(_)
        | Error::SessionExpired
        | Error::SessionMoved
        | Error::ClientClosed => StoreError::Disconnected,
        Error::Throttled => StoreError::Throttled,
        Error::NoAuth => refused(&"not authorized (NoAuth); check `zookeeper.auth` against the ACL there"),
        Error::InvalidAcl => {
            refused(&"the server refuses the ACL (InvalidACL); check `zookeeper.acl` and `zookeeper.auth`")
        }
        other => refused(&other),
    }
}

fn acl_entry(grant: &Grant) -> Acl {
    let all = [
        ('c', Permission::CREATE),
        ('d', Permission::DELETE),
        ('r', Permission::READ),
        ('w', Permission::WRITE),
        ('a', Permission::ADMIN),
    ];
    let mut granted = Permission::NONE;
    for (letter, permission) in all {
        if grant.permissions.contains(letter) {
            granted = granted | permission;
        }
    }
    Acl::new(granted, AuthId::new(&grant.scheme, &grant.id))
}
