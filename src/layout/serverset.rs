//! Twitter's ServerSets, as Finagle and Prometheus read them: JSON in sequential nodes named `member_<number>`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::availability::says_unavailable;
use super::tree::{Leaf, Tree};
use super::{DecodeError, Decoder, Layout, RuleNodes, parse};
use crate::model::{Instance, Registration, Timestamp, authority, labels};
use crate::store::{Format, Mode, NodeSpec, Parents};

pub const MEMBER: &str = "member_";
/// Finagle's weights and the candidates in an election of Aurora's lie beside the members.
const OTHER_PREFIXES: [&str; 2] = ["vector_", "singleton_candidate_"];
const ALIVE: &str = "ALIVE";
const TLS_ENDPOINT: &str = "https";
const SHARD: &str = "shard";

/// The `serverset` layout.
pub struct ServerSet(pub Tree);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    service_endpoint: Endpoint,
    #[serde(default, deserialize_with = "crate::json::any")]
    additional_endpoints: Value,
    #[serde(default)]
    status: Value,
    #[serde(default)]
    shard: Value,
    #[serde(default, deserialize_with = "crate::json::any")]
    metadata: Value,
}

#[derive(Deserialize)]
struct Endpoint {
    host: String,
    port: Value,
}

impl Endpoint {
    fn checked(&self) -> Result<(&str, u16), DecodeError> {
        parse::endpoint(&self.host, parse::port(&self.port)?)
    }
}

impl Layout for ServerSet {
    fn indexes(&self) -> Vec<String> {
        vec![self.0.root.clone()]
    }

    fn reads(&self, format: &Format) -> bool {
        *format == Format::ServerSet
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

/// Whether the name is a member's. A GUID and a dash may come first, which protect the node's creation.
pub fn is_member(name: &str) -> bool {
    has_prefix(name, MEMBER)
}

fn has_prefix(name: &str, prefix: &str) -> bool {
    name.match_indices(prefix).any(|(start, _)| start == 0 || name[..start].ends_with('-'))
}

fn decode(leaf: &Leaf) -> Result<Option<Instance>, DecodeError> {
    if !is_member(leaf.name) {
        if leaf.is_empty_directory() || OTHER_PREFIXES.iter().any(|prefix| has_prefix(leaf.name, prefix)) {
            return Ok(None);
        }
        return Err(DecodeError::NotAMember);
    }
    let stored: Stored = parse::json(leaf.data, "a ServerSet's")?;
    let (host, port) = stored.service_endpoint.checked()?;
    let mut instance = parse::instance_at(host, Some(port))?;
    instance.enabled = stored.status == ALIVE && !says_unavailable(leaf.data);

    let mut metadata = Vec::new();
    for (name, other) in stored.additional_endpoints.as_object().into_iter().flatten() {
        // As in Finagle, an endpoint that is of no use costs the member nothing else.
        let Ok(other) = Endpoint::deserialize(other) else { continue };
        let Ok((other_host, other_port)) = other.checked() else { continue };
        if name == TLS_ENDPOINT && other_host == host {
            instance.tls_port = Some(other_port);
        } else {
            metadata.push((format!("endpoint.{name}"), authority(other_host, other_port)));
        }
    }
    // A negative number stands for no shard.
    if let Some(shard @ 0..) = parse::whole_number(&stored.shard) {
        metadata.push((SHARD.into(), shard.to_string()));
    }
    metadata.extend(labels::entries(&stored.metadata).map(|(key, value)| (key.into(), value)));
    labels::apply(metadata.into_iter().collect(), &mut instance);
    Ok(Some(instance))
}
