//! Airbnb's Nerve, as Synapse and Prometheus read it: JSON in sequential nodes named `<id>_<number>`.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tree::{self, Leaf, Tree};
use super::{Layout, Reader, RuleNodes};
use crate::model::registry::Registry;
use crate::model::{DEFAULT_WEIGHT, Instance, Registration, Timestamp, labels};
use crate::store::{Format, Mode, Node, Parents};

const USUAL_TAIL: &str = "/services";
const ENCODED: &str = "base64_";
/// Synapse hands the weight to HAProxy, which refuses a configuration with a larger one.
const MAX_WEIGHT: u32 = 256;

pub struct Nerve {
    tree: Tree,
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

    fn reader(&self, service: &str) -> Box<dyn Reader> {
        let mut reader = self.tree.reader(service, decode);
        reader.tail_is_optional = !self.has_template;
        reader
    }

    fn encode(&self, Registration { name, instance, .. }: &Registration, _: Timestamp, _: &RuleNodes) -> Vec<Node> {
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
        let prefix = match self.encode_names.then(|| URL_SAFE.encode(&data)) {
            Some(text) => format!("{ENCODED}{}_{text}", text.len()),
            None => instance.id.clone(),
        };
        let path = format!("{}/{prefix}_", self.tree.directory(name));
        let node = Node::new(path, data, Mode::Sequential, Parents::Persistent);
        vec![node.guarded(&self.tree.root, Format::Nerve)]
    }
}

/// As in Synapse, a name that decodes wins over the data.
fn decode(leaf: &Leaf) -> Result<Option<Instance>, String> {
    match json_in_name(leaf.name).and_then(|data| read(&data).ok()) {
        None if leaf.is_empty_directory() => Ok(None),
        None => read(leaf.data).map(Some),
        named => Ok(named),
    }
}

/// The text can hold underscores itself, so it is cut by its length.
pub fn json_in_name(name: &str) -> Option<Vec<u8>> {
    let (length, rest) = name.strip_prefix(ENCODED)?.split_once('_')?;
    URL_SAFE.decode(rest.get(..length.parse().ok()?)?).ok()
}

fn read(data: &[u8]) -> Result<Instance, String> {
    let stored: Stored = tree::json(data, "Nerve's")?;
    let mut instance = tree::instance_at(&stored.host, tree::port(&stored.port)?)?;
    instance.weight = labels::text(&stored.weight).and_then(|text| labels::weight(&text)).unwrap_or(DEFAULT_WEIGHT);
    let name = stored.name.map(|name| ("name", name));
    labels::apply(name.into_iter().chain(labels::entries(&stored.labels)).collect(), &mut instance);
    Ok(instance)
}
