//! Reading and damaging the nodes behind the agents' backs, while servers come and go.

use std::net::SocketAddr;

use zookeeper_client::{Acls, Client, CreateMode, Error};

use crate::history::{Desired, Instance, Node};
use crate::host::SERVICES;
use crate::support::{self, Value, curator_node, json, secs, within};

pub const ROOT: &str = "/services";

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

    /// Every node below a service's.
    pub async fn nodes(&self) -> Vec<Node> {
        self.with_session(async |client| {
            let mut nodes = Vec::new();
            for service in children(client, ROOT).await? {
                for path in children(client, &service).await? {
                    let Some((data, stat)) = unless_raced(client.get_data(&path).await)? else { continue };
                    let (instance, owner) = (decode(&data), support::Node { data, stat }.owner());
                    nodes.push(Node { path, instance, owner });
                }
            }
            Ok(nodes)
        })
        .await
    }

    /// Deletes the nodes and all below them, but for what the agents put back meanwhile. Says whether there was any.
    pub async fn delete(&self, paths: &[String]) -> bool {
        self.with_session(async |client| delete(client, paths).await).await
    }

    /// Says whether the node was there.
    pub async fn overwrite(&self, path: &str, instance: &Instance) -> bool {
        let data = encode(path, instance);
        self.with_session(async |client| unless_raced(client.set_data(path, &data, None).await)).await.is_some()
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

fn encode(path: &str, Instance { service, address, port, weight }: &Instance) -> Vec<u8> {
    let mut node = curator_node(service, path.rsplit_once('/').unwrap().1, address, *port);
    node["zoocar"] = json!({"weight": weight});
    node.to_string().into()
}

fn decode(data: &[u8]) -> Option<Instance> {
    let node: Value = serde_json::from_slice(data).ok()?;
    Some(Instance {
        service: SERVICES.into_iter().find(|service| node["name"] == *service)?,
        address: node["address"].as_str()?.into(),
        port: node["port"].as_u64()?.try_into().ok()?,
        // The default is not written.
        weight: node["zoocar"]["weight"].as_u64().unwrap_or(100).try_into().ok()?,
    })
}
