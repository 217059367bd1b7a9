//! Reading and damaging the nodes behind the agents' backs, while servers come and go.

use std::net::SocketAddr;

use zookeeper_client::{Acls, Client, CreateMode, Error};

use crate::history::{Desired, Instance, Node};
use crate::layouts::{ROOTS, decode, encode};
use crate::support::{self, secs, within};

pub struct Registry {
    servers: String,
}

impl Registry {
    pub fn new(servers: &[SocketAddr]) -> Self {
        Self { servers: Vec::from_iter(servers.iter().map(SocketAddr::to_string)).join(",") }
    }

    /// Tries until it gets through. No attempt is abandoned, because its requests could then take effect later.
    async fn with_session<T>(&self, work: impl AsyncFn(&Client) -> Result<T, Error>) -> T {
        within(secs(120), "ZooKeeper answers the test", async || {
            let client = Client::connector().with_session_timeout(secs(6)).connect(&self.servers).await?;
            client.sync("/").await?;
            work(&client).await
        })
        .await
    }

    pub async fn nodes(&self) -> Vec<Node> {
        self.with_session(nodes).await
    }

    /// Deletes the trees, but for what the agents put back meanwhile. Says whether there was any.
    pub async fn delete_trees(&self, roots: &[String]) -> bool {
        self.with_session(async |client| delete(client, roots).await).await
    }

    /// Says whether any was there.
    pub async fn delete(&self, victims: &[Desired]) -> bool {
        self.with_session(async |client| delete(client, &paths_of(client, victims).await?).await).await
    }

    /// Says whether the node was there.
    pub async fn overwrite(&self, victim: &Desired, forged: &Instance) -> bool {
        self.with_session(async |client| {
            let Some(path) = paths_of(client, std::slice::from_ref(victim)).await?.pop() else { return Ok(false) };
            Ok(unless_raced(client.set_data(&path, &encode(&path, forged), None).await)?.is_some())
        })
        .await
    }

    /// As persistent nodes.
    pub async fn create(&self, nodes: &[Desired]) {
        self.with_session(async |client| {
            let [container, persistent] =
                [CreateMode::Container, CreateMode::Persistent].map(|mode| mode.with_acls(Acls::anyone_all()));
            for Desired { path, instance, .. } in nodes {
                client.mkdir(path.rsplit_once('/').unwrap().0, &container).await?;
                match client.create(path, &encode(path, instance), &persistent).await {
                    Ok(_) | Err(Error::NodeExists) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
        .await;
    }
}

/// Every node below a service's.
async fn nodes(client: &Client) -> Result<Vec<Node>, Error> {
    let mut nodes = Vec::new();
    for root in ROOTS {
        for service in children(client, root).await? {
            for path in children(client, &service).await? {
                let Some((data, stat)) = unless_raced(client.get_data(&path).await)? else { continue };
                let (instance, owner) = (decode(&path, &data), support::Node { data, stat }.owner());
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

async fn delete(client: &Client, paths: &[String]) -> Result<bool, Error> {
    let mut any = false;
    for path in paths {
        any |= Box::pin(delete(client, &children(client, path).await?)).await?;
        any |= unless_raced(client.delete(path, None).await)?.is_some();
    }
    Ok(any)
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
