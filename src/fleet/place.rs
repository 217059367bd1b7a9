//! Where the view is, and the ACLs that its nodes get.

use std::sync::Arc;
use std::time::Duration;

use crate::config::Config;
use crate::config::fleet::{AGENTS, Fleet};
use crate::config::zookeeper::Grant;
use crate::ensembles::{Ensembles, EnsemblesWatch, Member};
use crate::model::registry::EnsembleId;
use crate::store::{
    Acl, AclEntry, Connection, LinkWatch, Mode, NodeSpec, Parents, Session, StoreError, Version, parent,
};
use crate::{layout, reconcile};

/// A refusal lasts until an operator acts, so it is tried again after pauses of this range.
pub const SHORTEST_RETRY: Duration = Duration::from_secs(1);
pub const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// The settings that the view's tasks depend on.
#[derive(Clone, PartialEq)]
pub struct Place {
    pub ensemble: EnsembleId,
    pub settings: Fleet,
    /// The node whose ACL the view takes. There is none if no registry is on the view's ensemble.
    pub registry_root: Option<String>,
    /// The ACL of this host's instances, if that keeps some clients from reading them.
    private_acl: Option<Acl>,
}

/// Follows the place and the connection. A task starts afresh whenever either changes.
#[derive(Clone)]
pub struct Surroundings {
    ensembles: EnsemblesWatch,
    /// The view's ensemble, as of the last call of [`Self::now`].
    pub member: Member,
}

impl Surroundings {
    pub fn new(ensembles: EnsemblesWatch) -> Self {
        let member = ensembles.borrow().main().clone();
        Self { ensembles, member }
    }

    pub fn config(&self) -> Arc<Config> {
        self.ensembles.borrow().config.clone()
    }

    pub fn now(&mut self) -> (Place, Option<Connection>) {
        let ensembles = self.ensembles.borrow().clone();
        self.member = ensembles.main().clone();
        (Place::of(&ensembles), self.member.link.borrow_and_update().connection().cloned())
    }

    /// `place` is what [`Self::now`] last gave.
    pub async fn changed(&mut self, place: &Place) {
        let moved = async { self.ensembles.wait_for(|ensembles| Place::of(ensembles) != *place).await.is_ok() };
        tokio::select! {
            true = moved => {}
            Ok(()) = self.member.link.changed() => {}
            else => std::future::pending().await,
        }
    }
}

impl Place {
    fn of(ensembles: &Ensembles) -> Self {
        let ensemble = ensembles.main().id;
        let registry = ensembles.config.registries_in(ensemble).next();
        let registry_root = registry.and_then(|registry| layout::of(registry).indexes().into_iter().next());
        let instance_acl = acl_of(&ensembles.config.ensembles[0].settings.acl);
        let private_acl = Some(instance_acl).filter(|acl| !acl.lets_anyone('r'));
        Self { ensemble, settings: ensembles.config.fleet.clone(), registry_root, private_acl }
    }

    /// `name` is one of the constants in `config::fleet`.
    pub fn directory(&self, name: &str) -> String {
        format!("{}/{name}", self.settings.root)
    }

    /// A page has what the instances' nodes have, so it is as private as those are, even below an open root.
    pub async fn page_acl(&self, connection: &Connection) -> Result<Acl, StoreError> {
        match &self.private_acl {
            Some(acl) => Ok(acl.clone()),
            None => self.acl(connection).await,
        }
    }

    /// The ACL of the registry's root. A root that does not exist will get its nearest ancestor's.
    pub async fn acl(&self, connection: &Connection) -> Result<Acl, StoreError> {
        let session = &connection.session;
        let mut path = self.registry_root.as_ref().unwrap_or(&self.settings.root).as_str();
        loop {
            match session.acl(path).await {
                Err(StoreError::Missing) if path.is_empty() => break,
                Err(StoreError::Missing) => path = parent(path),
                outcome => return outcome,
            }
        }
        // Not even the chroot exists.
        self.check_neighbours(connection).await?;
        unless_raced(session.create(&directory_node(path), None).await)?;
        session.acl(path).await
    }

    /// Creates an ephemeral node in one of the view's directories, and the directory too if it is missing.
    pub async fn create(
        &self,
        connection: &Connection,
        node: &NodeSpec,
        acl: &Acl,
        replacing: Option<&Version>,
    ) -> Result<(), StoreError> {
        let session = &connection.session;
        match session.create_with_acl(node, acl, replacing).await {
            Err(StoreError::Missing) if replacing.is_none() => {
                self.create_directory(connection, parent(&node.path)).await?;
                session.create_with_acl(node, acl, None).await
            }
            outcome => outcome,
        }
    }

    /// A new root gets the registry's ACL. The directory gets the root's, which an operator may have chosen.
    pub async fn create_directory(&self, connection: &Connection, path: &str) -> Result<(), StoreError> {
        let session = &connection.session;
        let acl = self.acl(connection).await?;
        let root = &self.settings.root;
        if is_missing(session, root).await? {
            self.check_neighbours(connection).await?;
            if acl.has_hidden_users {
                return Err(StoreError::Refused(format!(
                    "cannot create {root} with the ACL of the registry's root, which hides its digests from us; \
                     create it yourself, or grant the agent `a` on the registry's root"
                )));
            }
            if !parent(root).is_empty() && is_missing(session, parent(root)).await? {
                unless_raced(session.create(&directory_node(parent(root)), None).await)?;
            }
            unless_raced(session.create_with_acl(&directory_node(root), &acl, None).await)?;
        }
        unless_raced(session.create(&directory_node(path), None).await)
    }

    /// The root or the chroot may lie in a registry that the settings do not name.
    async fn check_neighbours(&self, connection: &Connection) -> Result<(), StoreError> {
        let root = &self.settings.root;
        match reconcile::check_unrelated(root, &self.directory(AGENTS), connection).await {
            Err(StoreError::Refused(_)) => Err(StoreError::Refused(format!(
                "{}{root} would lie among the services or instances of a registry, whose consumers would see it; \
                 change `fleet.root` or the chroot",
                connection.chroot
            ))),
            outcome => outcome,
        }
    }
}

fn acl_of(grants: &[Grant]) -> Acl {
    let entry = |Grant { scheme, id, permissions }| AclEntry { scheme, id, permissions };
    Acl { entries: grants.iter().cloned().map(entry).collect(), has_hidden_users: false }
}

pub fn ephemeral_node(path: &str, data: impl Into<Vec<u8>>) -> NodeSpec {
    NodeSpec::new(path.into(), data, Mode::Ephemeral, Parents::Persistent)
}

fn directory_node(path: &str) -> NodeSpec {
    NodeSpec::new(path.into(), "", Mode::Document, Parents::Persistent)
}

pub async fn is_missing(session: &dyn Session, path: &str) -> Result<bool, StoreError> {
    match session.stat(path).await {
        Ok(_) | Err(StoreError::Refused(_)) => Ok(false),
        Err(StoreError::Missing) => Ok(true),
        Err(error) => Err(error),
    }
}

/// Gives the node's present version, if this session owns a node there.
pub async fn version_of(session: &dyn Session, path: &str, owner: i64) -> Result<Option<Version>, StoreError> {
    match session.stat(path).await {
        Ok(node) if node.owner == owner => Ok(Some(Version { path: path.into(), number: node.version })),
        Ok(_) | Err(StoreError::Missing) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Deletes the node, unless it has gone or is another session's.
pub async fn remove(session: &dyn Session, path: &str, owner: i64) -> Result<(), StoreError> {
    let Some(version) = version_of(session, path, owner).await? else { return Ok(()) };
    match session.delete(&version).await {
        Err(StoreError::Missing) => Ok(()),
        outcome => outcome,
    }
}

/// Runs `step` to its end, starting it again on each new connection of the session. It must be safe to repeat.
///
/// It fails once another session has taken over. The caller bounds the wait for a connection.
pub async fn in_session<T, F>(
    mut link: LinkWatch,
    session: i64,
    step: impl Fn(Connection) -> F,
) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    loop {
        let connection = link.borrow_and_update().connection().cloned();
        if let Some(connection) = connection {
            if connection.session.id() != session {
                return Err(StoreError::Disconnected);
            }
            // A step that waits for an event does not notice that its watch has gone.
            let outcome = tokio::select! {
                outcome = step(connection) => outcome,
                Ok(()) = link.changed() => continue,
            };
            if !matches!(outcome, Err(StoreError::Disconnected)) {
                return outcome;
            }
        }
        link.changed().await.map_err(|_| StoreError::Disconnected)?;
    }
}

/// Deletes nodes of the session `owner`, on this connection or a later one.
pub async fn clean_up(mut link: LinkWatch, owner: i64, paths: Vec<String>) {
    for path in paths {
        loop {
            let connection = link.borrow_and_update().connection().cloned();
            if let Some(connection) = connection {
                let outcome = remove(&connection.session, &path, owner).await;
                if outcome != Err(StoreError::Disconnected) {
                    break;
                }
            }
            if link.changed().await.is_err() {
                return;
            }
        }
    }
}

/// For a creation that has succeeded if the node is there, as when another agent creates the same directory.
pub fn unless_raced<T>(outcome: Result<T, StoreError>) -> Result<(), StoreError> {
    match outcome {
        Ok(_) | Err(StoreError::Raced) => Ok(()),
        Err(error) => Err(error),
    }
}
