//! Reading and damaging the nodes behind the agents' backs, while servers come and go.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Error, Permission};

use crate::history::{Desired, Instance, Node};
use crate::layouts::{FAR_ROOT, ROOTS, decode, encode, is_far, service_of};
use crate::support::{self, secs, within};

/// Both ensembles. A path shows which of them it is in.
pub struct Registry {
    pub servers: String,
    pub far_server: String,
}

impl Registry {
    pub fn new(servers: &[SocketAddr], far_server: SocketAddr) -> Self {
        let servers = Vec::from_iter(servers.iter().map(SocketAddr::to_string)).join(",");
        Self { servers, far_server: far_server.to_string() }
    }

    /// Works in the ensemble of `path`, and tries until it gets through. No attempt is abandoned, because its requests
    /// could then take effect later.
    pub async fn with_session<T>(&self, path: &str, work: impl AsyncFn(&Client) -> Result<T, Error>) -> T {
        let servers = if is_far(path) { &self.far_server } else { &self.servers };
        within(secs(120), "ZooKeeper answers the test", async || {
            let client = connect(servers, secs(6)).await?;
            client.sync("/").await?;
            work(&client).await
        })
        .await
    }

    pub async fn nodes(&self) -> Vec<Node> {
        [self.with_session(ROOTS[0], nodes).await, self.with_session(FAR_ROOT, nodes).await].concat()
    }

    /// Deletes trees of one ensemble, but for what the agents put back meanwhile. Says whether there was any.
    pub async fn delete_trees(&self, roots: &[String]) -> bool {
        self.with_session(&roots[0], async |client| delete(client, roots).await).await
    }

    /// Says whether any was there.
    pub async fn delete(&self, victims: &[Desired]) -> bool {
        let mut has_found = false;
        for victims in by_ensemble(victims) {
            let work = async |client: &Client| delete(client, &paths_of(client, &victims).await?).await;
            has_found |= self.with_session(&victims[0].path, work).await;
        }
        has_found
    }

    /// Says whether the node was there.
    pub async fn overwrite(&self, victim: &Desired, forged: &Instance) -> bool {
        self.with_session(&victim.path, async |client| {
            let Some(path) = paths_of(client, std::slice::from_ref(victim)).await?.pop() else { return Ok(false) };
            Ok(unless_raced(client.set_data(&path, &encode(&path, forged), None).await)?.is_some())
        })
        .await
    }

    /// Writes the instances as persistent nodes.
    pub async fn create(&self, nodes: &[Desired]) {
        let content = |node: &Desired| (node.path.clone(), encode(&node.path, &node.instance));
        for nodes in by_ensemble(nodes) {
            self.put(&Vec::from_iter(nodes.iter().map(content))).await;
        }
    }

    /// Creates persistent nodes of one ensemble from paths and data.
    pub async fn put(&self, nodes: &[(String, Vec<u8>)]) {
        self.with_session(&nodes[0].0, async |client| put(client, nodes).await).await;
    }

    /// Leaves everyone but the test only these permissions on the node. Says whether it was there.
    pub async fn permit(&self, path: &str, permitted: Permission) -> bool {
        let mut acl = vec![Acl::new(permitted, AuthId::anyone())];
        if permitted != Permission::ALL {
            acl.push(Acl::new(Permission::ALL, AuthId::authed()));
        }
        self.with_session(path, async |client| Ok(unless_raced(client.set_acl(path, &acl, None).await)?.is_some()))
            .await
    }
}

fn by_ensemble(nodes: &[Desired]) -> impl Iterator<Item = Vec<Desired>> {
    let (far, near): (Vec<_>, Vec<_>) = nodes.iter().cloned().partition(|node| is_far(&node.path));
    [near, far].into_iter().filter(|nodes| !nodes.is_empty())
}

/// Opens a session with the test's own identity, which no ACL of the test keeps out.
pub async fn connect(servers: &str, timeout: Duration) -> Result<Client, Error> {
    support::connector().with_session_timeout(timeout).with_auth("digest", b"test:test").connect(servers).await
}

pub async fn put(client: &Client, nodes: &[(String, Vec<u8>)]) -> Result<(), Error> {
    let directory_mode = if support::runs_zookeeper("3.4.") { CreateMode::Persistent } else { CreateMode::Container };
    let directory = directory_mode.with_acls(Acls::anyone_all());
    let persistent = CreateMode::Persistent.with_acls(Acls::anyone_all());
    for (path, data) in nodes {
        loop {
            match client.create(path, data, &persistent).await {
                Ok(_) | Err(Error::NodeExists) => break,
                Err(Error::NoNode) => client.mkdir(path.rsplit_once('/').unwrap().0, &directory).await?,
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

/// Every node below the directories of the services that the rules judge.
async fn nodes(client: &Client) -> Result<Vec<Node>, Error> {
    let mut nodes = Vec::new();
    for root in ROOTS.into_iter().chain([FAR_ROOT]) {
        for service in children(client, root).await? {
            if service_of(&service).is_none() {
                continue;
            }
            for path in children(client, &service).await? {
                let Some((data, stat)) = unless_raced(client.get_data(&path).await)? else { continue };
                let instance = decode(&path, &data);
                let owner = support::Node { data, stat }.owner();
                nodes.push(Node { path, instance, owner });
            }
        }
    }
    Ok(nodes)
}

async fn paths_of(client: &Client, wanted: &[Desired]) -> Result<Vec<String>, Error> {
    let found = nodes(client).await?.into_iter().filter(|node| wanted.iter().any(|desired| desired.is(node)));
    Ok(found.map(|node| node.path).collect())
}

pub async fn delete(client: &Client, paths: &[String]) -> Result<bool, Error> {
    let delete_tree = async |path: &String| {
        let had_children = Box::pin(delete(client, &children(client, path).await?)).await?;
        let was_deleted = unless_raced(client.delete(path, None).await)?.is_some();
        Ok::<_, Error>(had_children || was_deleted)
    };
    // All are awaited even after an error, so that no request is abandoned.
    let outcomes: Result<Vec<_>, _> = join_all(paths.iter().map(delete_tree)).await.into_iter().collect();
    Ok(outcomes?.contains(&true))
}

async fn children(client: &Client, path: &str) -> Result<Vec<String>, Error> {
    let names = unless_raced(client.list_children(path).await)?.unwrap_or_default();
    Ok(names.iter().map(|name| format!("{path}/{name}")).collect())
}

fn unless_raced<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::NoNode | Error::NotEmpty) => Ok(None),
        result => result.map(Some),
    }
}
