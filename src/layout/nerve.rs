//! Airbnb's Nerve, as Synapse and Prometheus read it: JSON in sequential nodes named `<id>_<number>`.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tree::{Leaf, Tree};
use super::{DecodeError, Decoder, Layout, RuleNodes, parse};
use crate::model::registry::Registry;
use crate::model::{DEFAULT_WEIGHT, Instance, Registration, Timestamp, labels};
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
    name: Option<String>,
    #[serde(default)]
    weight: Value,
    #[serde(default, deserialize_with = "crate::json::any")]
    labels: Value,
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

    fn decoder(&self, service: &str) -> Box<dyn Decoder> {
        let mut decoder = self.tree.decoder(service, decode);
        decoder.tail_is_optional = !self.has_template;
        decoder
    }

    fn encode(&self, registration: &Registration, _: Timestamp, _: &RuleNodes) -> Vec<NodeSpec> {
        let Registration { name, instance, .. } = registration;
        if !instance.enabled {
            return Vec::new();
        }
        let data = json!({
            "host": instance.address,
            "port": instance.port,
            "name": instance.id,
            "weight": instance.weight.min(MAX_WEIGHT),
            "labels": labels::of(instance),
        })
        .to_string();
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
        && let Ok(instance) = read(&data)
    {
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
    URL_SAFE.decode(text).ok()
}

fn read(data: &[u8]) -> Result<Instance, DecodeError> {
    let stored: Stored = parse::json(data, "Nerve's")?;
    let port = parse::port(&stored.port)?;
    let mut instance = parse::instance_at(&stored.host, port)?;
    instance.weight = labels::text(&stored.weight).and_then(|text| labels::weight(&text)).unwrap_or(DEFAULT_WEIGHT);
    let name = stored.name.map(|name| ("name", name));
    let metadata = name.into_iter().chain(labels::entries(&stored.labels)).collect();
    labels::apply(metadata, &mut instance);
    Ok(instance)
}
