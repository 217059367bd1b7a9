//! The store's operations on a real ZooKeeper.

use std::sync::Arc;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::{Acl, Acls, AddWatchMode, Client, CreateMode, EventType, MultiReadResult, Stat};

use super::abilities::Abilities;
use super::one_shot::OneShotWatches;
use super::requests::{Requests, classify, znode};
use super::{acl, create, persist};
use crate::config::zookeeper::Zookeeper;
use crate::store::{
    self, Changes, Mode, NodeSpec, Parents, Session, StoreError, Version, Watch, WatchKind, Znode, parent, spelled,
};
use crate::telemetry::metrics::{GaugeGuard, METRICS};

/// One connection of the client crate. It sends what it is asked for, and `PacedSession` sets the limits.
#[derive(Clone)]
pub struct ZkSession {
    requests: Requests,
    id: i64,
    abilities: Abilities,
    /// The nodes of a server without a quorum never change, so they need no watches.
    is_read_only: bool,
    /// On a server without persistent watches, all reads and watches go through this.
    one_shot: Option<Arc<OneShotWatches>>,
    /// Applied here and not by the crate, so that a missing chroot can be created like any parent.
    chroot: Arc<str>,
    instance_acl: Vec<Acl>,
}

impl ZkSession {
    pub fn new(client: Client, abilities: Abilities, settings: &Zookeeper, called_off: CancellationToken) -> Self {
        let id = client.session_id().0;
        let is_read_only = client.session().is_readonly();
        let requests = Requests::new(client, called_off);
        let one_shot =
            if abilities.persistent_watches { None } else { Some(OneShotWatches::new(requests.clone(), abilities)) };
        Self {
            requests,
            id,
            abilities,
            is_read_only,
            one_shot,
            chroot: settings.chroot.as_str().into(),
            instance_acl: settings
                .acl
                .iter()
                .map(|grant| acl::entry(&grant.scheme, &grant.id, &grant.permissions))
                .collect(),
        }
    }

    /// Lets go of the client, which then closes the session.
    pub fn release(&self) {
        self.requests.release();
    }

    /// The path from ZooKeeper's own root, as the store writes it.
    fn whole(&self, path: &str) -> String {
        format!("{}{path}", self.chroot)
    }

    /// The path as it goes to the server.
    fn absolute(&self, path: &str) -> String {
        spelled(&self.whole(path)).into()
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
        let replacing = replacing.map(|old| Version { path: self.absolute(&old.path), number: old.number });
        let creation = create::Creation { path, data: &node.data, mode, acl, replacing };
        let create = async |client: Arc<Client>| {
            if self.abilities.atomic_replacement {
                creation.in_one_transaction(&client).await
            } else {
                creation.in_two_steps(&client).await
            }
        };
        let created = self.requests.send("create", path, create).await?;
        Ok(created.strip_prefix(&*self.chroot).unwrap_or(&created).into())
    }

    /// Creates the missing ancestors of `path` with the ACL of the nearest one that exists, so that other providers
    /// can register beside us. Returns that ACL.
    async fn create_parents(&self, path: &str, kind: &Parents) -> Result<Vec<Acl>, StoreError> {
        let mut missing = Vec::new();
        let mut ancestor = parent(path);
        let acl = loop {
            let shown = spelled(ancestor);
            match self.requests.send("read", shown, async |client| client.get_acl(shown).await).await {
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
            let mode =
                if is_container && self.abilities.containers { CreateMode::Container } else { CreateMode::Persistent };
            let options = mode.with_acls(Acls::new(&acl));
            let create = async |client: Arc<Client>| client.create(directory, &[], &options).await;
            match self.requests.send("create", directory, create).await {
                Ok(_) | Err(StoreError::Raced) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(acl)
    }

    async fn acl_of(&self, path: &str) -> Result<(Vec<Acl>, Stat), StoreError> {
        let path = &self.absolute(path);
        self.requests.send("read", path, async |client| client.get_acl(path).await).await
    }

    /// Gives the task that forwards the events.
    async fn watch_persistently(
        &self,
        path: &str,
        kind: WatchKind,
        changes: Arc<Changes>,
    ) -> Result<AbortOnDropHandle<()>, StoreError> {
        let mode = match kind {
            WatchKind::Children => AddWatchMode::Persistent,
            WatchKind::Tree => AddWatchMode::PersistentRecursive,
        };
        let path = &self.absolute(path);
        let mut watcher = self.requests.send("watch", path, async |client| client.watch(path, mode).await).await?;
        let chroot = self.chroot.clone();
        let requests = self.requests.clone();
        let forward = async move {
            while let Some(event) = requests.while_connected(watcher.changed()).await {
                match (event.event_type, kind) {
                    // The connection is over, and the crate panics if asked again after some of these.
                    (EventType::Session, _) => return,
                    (EventType::NodeChildrenChanged, WatchKind::Tree) => {}
                    _ => changes.add(event.path.strip_prefix(&*chroot).unwrap_or(&event.path).into()),
                }
            }
        };
        Ok(AbortOnDropHandle::new(tokio::spawn(forward)))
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
        match self.requests.send("update", path, async |client| client.set_acl(path, narrowed, Some(0)).await).await {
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
        self.requests.have_ended()
    }

    fn emulates_watches(&self) -> bool {
        self.one_shot.is_some()
    }

    fn without_chroot(&self) -> Option<Arc<dyn Session>> {
        if self.chroot.is_empty() {
            return None;
        }
        Some(Arc::new(Self { chroot: Arc::default(), ..self.clone() }))
    }

    async fn list(&self, path: &str) -> Result<Vec<String>, StoreError> {
        if let Some(one_shot) = &self.one_shot {
            return one_shot.list(&self.whole(path)).await;
        }
        let path = &self.absolute(path);
        match self.requests.send("list", path, async |client| client.list_children(path).await).await {
            Err(StoreError::Missing) => Ok(Vec::new()),
            listed => listed,
        }
    }

    async fn stat(&self, path: &str) -> Result<Znode, StoreError> {
        if let Some(one_shot) = &self.one_shot {
            return one_shot.stat(&self.whole(path)).await;
        }
        let path = &self.absolute(path);
        let stat = self.requests.send("read", path, async |client| client.check_stat(path).await).await?;
        Ok(znode(Vec::new(), stat.ok_or(StoreError::Missing)?))
    }

    async fn read(&self, paths: &[String]) -> Result<Vec<Result<Znode, StoreError>>, StoreError> {
        if let Some(one_shot) = &self.one_shot {
            return one_shot.read(paths.iter().map(|path| self.whole(path)).collect()).await;
        }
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
        self.requests.send("read", paths.first().map_or("", String::as_str), read).await
    }

    async fn watch(&self, path: &str, kind: WatchKind, changes: Arc<Changes>) -> Result<Watch, StoreError> {
        if self.is_read_only {
            return Ok(Box::new(()));
        }
        let counted = || GaugeGuard::one(&METRICS.watches);
        Ok(match &self.one_shot {
            Some(one_shot) => Box::new((one_shot.subscribe(&self.chroot, path, kind, changes)?, counted())),
            None => Box::new((self.watch_persistently(path, kind, changes).await?, counted())),
        })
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

    async fn create_with_acl(
        &self,
        node: &NodeSpec,
        acl: &store::Acl,
        replacing: Option<&Version>,
    ) -> Result<(), StoreError> {
        let entries =
            Vec::from_iter(acl.entries.iter().map(|entry| acl::entry(&entry.scheme, &entry.id, &entry.permissions)));
        self.create_here(&self.absolute(&node.path), node, replacing, &entries).await?;
        Ok(())
    }

    async fn acl(&self, path: &str) -> Result<store::Acl, StoreError> {
        let (entries, _) = self.acl_of(path).await?;
        Ok(acl::copyable(&entries))
    }

    async fn update(&self, node: &Version, data: &[u8]) -> Result<(), StoreError> {
        let path = &self.absolute(&node.path);
        self.requests
            .send("update", path, async |client| client.set_data(path, data, Some(node.number)).await.map(drop))
            .await
    }

    async fn delete(&self, node: &Version) -> Result<(), StoreError> {
        let path = &self.absolute(&node.path);
        self.requests.send("delete", path, async |client| client.delete(path, Some(node.number)).await).await
    }

    async fn keep_if_protected(&self, directory: &str) -> Result<(), StoreError> {
        // A server that cannot replace a node has no containers either.
        if !self.abilities.atomic_replacement {
            return Ok(());
        }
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
        self.requests.send("create", path, async |client| persist::make_persistent(&client, path).await).await
    }
}
