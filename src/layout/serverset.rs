//! Twitter's ServerSets, as Finagle and Prometheus read them: JSON in sequential nodes named `member_<number>`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::tree::{Leaf, Tree};
use super::{DecodeError, Decoder, Layout, RuleNodes, parse};
use crate::model::{Instance, Registration, Timestamp, authority, labels};
use crate::store::{Format, Mode, NodeSpec, Parents};

pub const MEMBER: &str = "member_";
const WEIGHT_VECTOR: &str = "vector_";
const ALIVE: &str = "ALIVE";
const TLS_ENDPOINT: &str = "https";
const SHARD: &str = "shard";

/// The `serverset` layout.
pub struct ServerSet(pub Tree);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    service_endpoint: Endpoint,
    additional_endpoints: Option<BTreeMap<String, Endpoint>>,
    status: Option<String>,
    shard: Option<i64>,
    #[serde(default, deserialize_with = "crate::json::any")]
    metadata: Value,
}

#[derive(Deserialize)]
struct Endpoint {
    host: String,
    port: u16,
}

impl Layout for ServerSet {
    fn indexes(&self) -> Vec<String> {
        vec![self.0.root.clone()]
    }

    fn decoder(&self, service: &str) -> Box<dyn Decoder> {
        self.0.decoder(service, decode)
    }

    fn encode(&self, registration: &Registration, _: Timestamp, _: &RuleNodes) -> Vec<NodeSpec> {
        let Registration { name, instance, .. } = registration;
        // Only one of Finagle's resolvers looks at the status, and neither Prometheus nor Synapse does.
        if !instance.enabled {
            return Vec::new();
        }
        let endpoint = |port| json!({ "host": instance.address, "port": port });
        let mut stored = json!({
            "serviceEndpoint": endpoint(instance.port),
            "additionalEndpoints": {},
            "status": ALIVE,
            "metadata": labels::of(instance),
        });
        if instance.tls_port.is_some() {
            stored["additionalEndpoints"][TLS_ENDPOINT] = endpoint(instance.tls_port);
        }
        if let Some(shard) = instance.metadata.get(SHARD).and_then(|shard| shard.parse::<i32>().ok()) {
            stored[SHARD] = shard.into();
        }
        let prefix = format!("{}/{MEMBER}", self.0.directory(name));
        let node = NodeSpec::new(prefix, stored.to_string(), Mode::Sequential, Parents::Persistent);
        vec![node.guarded(&self.0.root, Format::ServerSet)]
    }
}

fn decode(leaf: &Leaf) -> Result<Option<Instance>, DecodeError> {
    if !leaf.name.starts_with(MEMBER) {
        if leaf.is_empty_directory() || leaf.name.starts_with(WEIGHT_VECTOR) {
            return Ok(None);
        }
        return Err(DecodeError::NotAMember);
    }
    let stored: Stored = parse::json(leaf.data, "a ServerSet's")?;
    let main = stored.service_endpoint;
    let mut others = stored.additional_endpoints.unwrap_or_default();
    let mut instance = parse::instance_at(&main.host, Some(main.port))?;
    instance.enabled = stored.status.as_deref() == Some(ALIVE);
    if let Some(tls) = others.get(TLS_ENDPOINT)
        && tls.host == main.host
        && tls.port != 0
    {
        instance.tls_port = Some(tls.port);
        others.remove(TLS_ENDPOINT);
    }
    let others = others.iter().map(|(name, other)| (format!("endpoint.{name}"), authority(&other.host, other.port)));
    let shard = stored.shard.map(|shard| (SHARD.into(), shard.to_string()));
    let own = labels::entries(&stored.metadata).map(|(key, value)| (key.into(), value));
    let metadata = others.chain(shard).chain(own).collect();
    labels::apply(metadata, &mut instance);
    Ok(Some(instance))
}
