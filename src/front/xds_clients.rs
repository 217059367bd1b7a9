//! Who watches what over xDS, for the status.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use schemars::JsonSchema;
use serde::Serialize;

use crate::locked;

const CLIENTS_SHOWN: usize = 200;

/// The node's metadata key for `http.token`, since gRPC sends no credentials without TLS.
pub const TOKEN_KEY: &str = "zoocar.token";
/// The node's metadata key for the services of which Envoy wants clusters.
pub const SERVICES_KEY: &str = "zoocar.services";

#[derive(Serialize, JsonSchema)]
pub struct XdsStatus {
    /// The number of open streams.
    streams: usize,
    /// Up to 200 of them, first those that have rejected something.
    clients: Vec<XdsClient>,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct XdsClient {
    /// The id that it gives.
    pub node: String,
    pub user_agent: String,
    /// Up to 20 of the names that it watches.
    pub names: Vec<Arc<str>>,
    pub rejections: u64,
    pub last_rejection: Option<String>,
}

/// The open streams, by their numbers.
#[derive(Default)]
pub struct XdsClients(Mutex<BTreeMap<u64, XdsClient>>);

impl XdsClients {
    /// Adds the stream if it is new.
    pub fn update<T>(&self, stream: u64, change: impl FnOnce(&mut XdsClient) -> T) -> T {
        change(locked(&self.0).entry(stream).or_default())
    }

    pub fn remove(&self, stream: u64) {
        locked(&self.0).remove(&stream);
    }

    pub fn status(&self) -> XdsStatus {
        let clients = locked(&self.0);
        let rejecting = clients.values().filter(|client| client.rejections > 0);
        let others = clients.values().filter(|client| client.rejections == 0);
        XdsStatus { streams: clients.len(), clients: rejecting.chain(others).take(CLIENTS_SHOWN).cloned().collect() }
    }
}
