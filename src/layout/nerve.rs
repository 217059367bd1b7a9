//! Airbnb's Nerve, as Synapse and Prometheus read it: JSON in sequential nodes named `<id>_<number>`.

use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::availability::says_unavailable;
use super::tree::{Leaf, Tree};
use super::{DecodeError, Decoder, Layout, RuleNodes, parse};
use crate::model::registry::Registry;
use crate::model::{Instance, Registration, Timestamp, labels};
use crate::store::{Format, Mode, NodeSpec, Parents};

const USUAL_TAIL: &str = "/services";
const ENCODED: &str = "base64_";
/// Synapse hands the weight to HAProxy, which refuses a configuration with a larger one.
const MAX_WEIGHT: u32 = 256;

/// The `nerve` layout.
pub struct Nerve {
    tree: Tree,
    /// Whether the registry has a `path` template. Without one, nodes count with or without the usual tail.
    has_template: bool,
    encode_names: bool,
}

#[derive(Deserialize)]
struct Stored {
    host: String,
    port: Value,
    #[serde(default)]
    name: Value,
    #[serde(default)]
    weight: Value,
    #[serde(default, deserialize_with = "crate::json::any")]
    labels: Value,
    /// Ranger's name for the labels.
    #[serde(default, rename = "nodeData", deserialize_with = "crate::json::any")]
    node_data: Value,
    /// Ranger says here whether the port speaks TLS.
    #[serde(default, rename = "portScheme")]
    port_scheme: Value,
}

impl Nerve {
    pub fn new(registry: &Registry) -> Self {
        Self {
            tree: Tree { root: registry.root.clone(), tail: registry.tail.as_deref().unwrap_or(USUAL_TAIL).into() },
            has_template: registry.tail.is_some(),
            encode_names: registry.encode_names,
        }
    }
}

impl Layout for Nerve {
    fn indexes(&self) -> Vec<String> {
        vec![self.tree.root.clone()]
    }

    fn reads(&self, format: &Format) -> bool {
        *format == Format::Nerve
    }

    fn decoder(&self, service: &str) -> Box<dyn Decoder> {
        let mut decoder = self.tree.decoder(service, decode);
        decoder.tail_is_optional = !self.has_template;
        decoder
    }

    fn encode(&self, registration: &Registration, _: Timestamp, _: &RuleNodes) -> Vec<NodeSpec> {
        let Registration { name, instance, has_weight, .. } = registration;
        if !instance.enabled {
            return Vec::new();
        }
        let mut stored = json!({
            "host": instance.address,
            "port": instance.port,
            "name": instance.id,
            "labels": labels::of(instance),
        });
        // HAProxy takes a missing weight for 1, so our default would draw a hundred times the share of Nerve's own nodes.
        if *has_weight {
            stored["weight"] = instance.weight.min(MAX_WEIGHT).into();
        }
        let data = stored.to_string();
        let prefix = if self.encode_names {
            let text = URL_SAFE.encode(&data);
            format!("{ENCODED}{}_{text}", text.len())
        } else {
            instance.id.clone()
        };
        let path = format!("{}/{prefix}_", self.tree.directory(name));
        let node = NodeSpec::new(path, data, Mode::Sequential, Parents::Persistent);
        vec![node.guarded(&self.tree.root, Format::Nerve)]
    }
}

/// As in Synapse, a name that decodes wins over the data.
fn decode(leaf: &Leaf) -> Result<Option<Instance>, DecodeError> {
    if let Some(data) = json_in_name(leaf.name)
        && let Ok(mut instance) = read(&data)
    {
        // A name cannot change, so only the data can say that the instance has since failed.
        instance.enabled &= !says_unavailable(leaf.data);
        return Ok(Some(instance));
    }
    if leaf.is_empty_directory() {
        return Ok(None);
    }
    read(leaf.data).map(Some)
}

/// The JSON in a name of the form `base64_<length>_<text>`. The text can hold underscores, so it is cut by its length.
pub fn json_in_name(name: &str) -> Option<Vec<u8>> {
    let (length, rest) = name.strip_prefix(ENCODED)?.split_once('_')?;
    let length: usize = length.parse().ok()?;
    let text = rest.get(..length)?;
    URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

fn read(data: &[u8]) -> Result<Instance, DecodeError> {
    let stored: Stored = parse::json(data, "Nerve's")?;
    let port = parse::port(&stored.port)?;
    let mut instance = parse::instance_at(&stored.host, port)?;
    instance.enabled = !says_unavailable(data);
    if stored.port_scheme.as_str().is_some_and(|scheme| scheme.eq_ignore_ascii_case("https")) {
        instance.tls_port = port;
    }
    if let Some(weight) = parse::whole_number(&stored.weight) {
        instance.weight = weight.clamp(0, u32::MAX.into()) as u32;
    }
    let name = labels::text(&stored.name).map(|name| ("name", name));
    let own = labels::entries(&stored.node_data).chain(labels::entries(&stored.labels));
    let metadata = name.into_iter().chain(own).collect();
    labels::apply(metadata, &mut instance);
    Ok(instance)
}
