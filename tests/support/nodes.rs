//! The test's own view of ZooKeeper.

use std::fmt::Display;
use std::ops::Deref;

use futures_util::future::join_all;
use serde_json::{Value, json};
use zookeeper_client::{Acls, Client, Connector, CreateMode, CreateOptions, Error, Stat};

use super::wait::{eventually, secs};

const PERSISTENT: CreateOptions<'static> = CreateMode::Persistent.with_acls(Acls::anyone_all());

/// The data that stock Curator writes for an instance.
pub fn curator_node(service: &str, id: &str, address: &str, port: u16) -> Value {
    json!({
        "name": service, "id": id, "address": address, "port": port, "sslPort": null, "payload": null,
        "registrationTimeUTC": 1_700_000_000_000_u64, "serviceType": "DYNAMIC", "uriSpec": null,
    })
}

/// Its clients create nodes with the request that every version of ZooKeeper knows.
pub fn connector() -> Connector {
    Client::connector().with_server_version(3, 4, 0)
}

/// A znode as one read found it.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub data: Vec<u8>,
    pub stat: Stat,
}

impl Node {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.data).expect("the node holds JSON")
    }

    /// The owning session as the agent's status shows it, or `None` for a persistent node.
    pub fn owner(&self) -> Option<String> {
        match self.stat.ephemeral_owner {
            0 => None,
            session => Some(format!("{session:#x}")),
        }
    }
}

/// A session whose helpers panic on any error. It derefs to the plain client.
///
/// The nodes that it writes are persistent, so they do not depend on this session. Take a new one after an outage.
#[derive(Clone)]
pub struct Nodes(pub Client);

impl Nodes {
    pub async fn connect(servers: impl Display) -> Self {
        let servers = servers.to_string();
        let connect = async || connector().with_session_timeout(secs(30)).connect(&servers).await;
        Self(eventually("a ZooKeeper session", connect).await)
    }

    /// Creates or overwrites the node, and creates its parents.
    pub async fn put(&self, path: &str, data: impl AsRef<[u8]>) {
        loop {
            match self.create(path, data.as_ref(), &PERSISTENT).await {
                Ok(_) => return,
                Err(Error::NoNode) => self.mkdir(path.rsplit_once('/').unwrap().0, &PERSISTENT).await.unwrap(),
                Err(Error::NodeExists) => {
                    self.set_data(path, data.as_ref(), None).await.unwrap();
                    return;
                }
                Err(error) => panic!("cannot create {path}: {error}"),
            }
        }
    }

    /// Writes a Curator instance under `/services`.
    pub async fn register(&self, service: &str, id: &str, address: &str, port: u16) {
        self.register_with(service, id, json!({"address": address, "port": port})).await;
    }

    /// Writes a Curator instance at 192.0.2.1:8080, with `fields` replacing or adding top-level keys.
    pub async fn register_with(&self, service: &str, id: &str, fields: Value) {
        let mut node = curator_node(service, id, "192.0.2.1", 8080);
        node.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.put(&format!("/services/{service}/{id}"), node.to_string()).await;
    }

    /// Writes the Curator instances `i0`, `i1` and so on, each with its own address in 198.18.0.0/16.
    pub async fn register_many(&self, service: &str, count: u16) {
        self.mkdir(&format!("/services/{service}"), &PERSISTENT).await.unwrap();
        for batch in Vec::from_iter(0..count).chunks(500) {
            let create = async |n: &u16| {
                let node = curator_node(service, &format!("i{n}"), &format!("198.18.{}.{}", n / 256, n % 256), 8080);
                let path = format!("/services/{service}/i{n}");
                self.create(&path, node.to_string().as_bytes(), &PERSISTENT).await.unwrap();
            };
            join_all(batch.iter().map(create)).await;
        }
    }

    /// Deletes the node and everything below it, if it exists.
    pub async fn remove(&self, path: &str) {
        for child in self.children(path).await {
            Box::pin(self.remove(&format!("{path}/{child}"))).await;
        }
        let deleted = self.delete(path, None).await;
        unless_missing(path, deleted);
    }

    pub async fn node(&self, path: &str) -> Option<Node> {
        unless_missing(path, self.get_data(path).await).map(|(data, stat)| Node { data, stat })
    }

    /// The sorted names of the children. A missing node has none.
    pub async fn children(&self, path: &str) -> Vec<String> {
        let mut names = unless_missing(path, self.list_children(path).await).unwrap_or_default();
        names.sort();
        names
    }

    /// The [owning session](Node::owner). A missing node has none.
    pub async fn owner(&self, path: &str) -> Option<String> {
        self.node(path).await?.owner()
    }
}

impl Deref for Nodes {
    type Target = Client;
    fn deref(&self) -> &Client {
        &self.0
    }
}

fn unless_missing<T>(path: &str, result: Result<T, Error>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(Error::NoNode) => None,
        Err(error) => panic!("{path}: {error}"),
    }
}
