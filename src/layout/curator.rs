//! Apache Curator's service discovery: JSON at `<root>/<name>/<id>`.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::tree::{self, Tree, port};
use super::uri_spec::UriSpec;
use super::{Layout, Reader, RuleNodes, dubbo, format, spring};
use crate::model::{DEFAULT_WEIGHT, Instance, Json, Metadata, Registration, Timestamp, labels};
use crate::store::{Format, Mode, Node, Parents, Payload};

/// A `uriSpec` can repeat long values, so a URI may be at most this much longer than its node's data.
const MAX_URI_GROWTH: usize = 1024;

/// Spring and most of Curator ignore `enabled`, so a disabled instance is kept under its service's name plus this.
const DISABLED: &str = "~disabled";

pub struct Curator {
    pub tree: Tree,
    /// See [`Registry::extras`](crate::model::registry::Registry::extras).
    pub extras: Option<bool>,
}

/// As lenient as Curator's own reader, which takes `"80"` for 80 and ignores keys that it does not know.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored<'a> {
    address: Option<String>,
    #[serde(default)]
    port: Value,
    #[serde(default)]
    ssl_port: Value,
    #[serde(default, deserialize_with = "crate::json::any")]
    payload: Value,
    #[serde(borrow)]
    uri_spec: Option<&'a RawValue>,
    #[serde(default = "enabled_when_absent")]
    enabled: Value,
    zoocar: Option<crate::json::Any>,
}

fn enabled_when_absent() -> Value {
    true.into()
}

/// The fields for which Curator has no place. They go in the `uriSpec`, or under a top-level key of our own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Extras {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
    #[serde(skip_serializing_if = "Metadata::is_empty")]
    metadata: Metadata,
    #[serde(skip_serializing_if = "Option::is_none")]
    weight: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
}

impl Layout for Curator {
    fn indexes(&self) -> Vec<String> {
        vec![self.tree.root.clone()]
    }

    fn service_name(&self, _: &str, child: String) -> Option<String> {
        Some(service_name(child))
    }

    fn annex(&self, service: &str) -> Option<String> {
        Some(annex(&self.tree, service))
    }

    fn reader(&self, service: &str) -> Box<dyn Reader> {
        reader(&self.tree, service)
    }

    fn check(&self, registration: &Registration) -> Result<(), String> {
        check_name(&registration.name)?;
        match &registration.instance.payload {
            Some(payload) if payload.text().starts_with('[') => {
                Err("Curator's consumers cannot read a list as `payload`; put it inside an object".into())
            }
            _ => Ok(()),
        }
    }

    fn encode(&self, Registration { name, instance, .. }: &Registration, since: Timestamp, _: &RuleNodes) -> Vec<Node> {
        let mut stored = document(name, instance, crate::json::value_of(&instance.payload).unwrap_or_default(), since);
        // Curator before 4.0 rejects keys that it does not know, so only `extras: true` lets us add any.
        let may_add_keys = self.extras == Some(true);
        let mut directory = self.tree.directory(name);
        if !instance.enabled {
            let (top, nested) = name.split_at(name.find('/').unwrap_or(name.len()));
            directory = annex(&self.tree, top) + nested;
            if may_add_keys {
                stored["enabled"] = false.into();
            }
        }
        if has_extras(instance) && self.extras != Some(false) {
            let extras = json!(Extras {
                tags: instance.tags.clone(),
                metadata: instance.metadata.clone(),
                weight: Some(instance.weight),
                zone: instance.zone.clone(),
            });
            if may_add_keys {
                stored["zoocar"] = extras;
            } else {
                let mut spec = UriSpec::for_instance(instance);
                spec.attach(&extras.to_string());
                stored["uriSpec"] = json!(spec);
            }
        }
        vec![node(&self.tree, &directory, &instance.id, &stored)]
    }
}

/// Whether the instance has any of the fields for which Curator's format has no place.
fn has_extras(instance: &Instance) -> bool {
    !instance.tags.is_empty()
        || !instance.metadata.is_empty()
        || instance.weight != DEFAULT_WEIGHT
        || instance.zone.is_some()
}

pub fn service_name(child: String) -> String {
    child.strip_suffix(DISABLED).filter(|name| !name.is_empty()).map(String::from).unwrap_or(child)
}

pub fn check_name(name: &str) -> Result<(), String> {
    let is_free = !name.split('/').next().is_some_and(|top| top.ends_with(DISABLED));
    is_free
        .then_some(())
        .ok_or(format!("a name cannot end in {DISABLED}, which marks where disabled instances are kept"))
}

pub fn annex(tree: &Tree, service: &str) -> String {
    tree.directory(service) + DISABLED
}

/// The id is the node's name, as in Curator's caches.
pub fn reader(tree: &Tree, service: &str) -> Box<dyn Reader> {
    let mut reader =
        tree.reader(service, |leaf| read(leaf.service, leaf.name, leaf.data).map(|(instance, _)| Some(instance)));
    reader.annex_suffix = Some(DISABLED);
    reader
}

pub fn node(tree: &Tree, directory: &str, id: &str, document: &Value) -> Node {
    let data = document.to_string();
    let format = format::identify(id, data.as_bytes()).unwrap_or(Format::Curator(Payload::Null));
    let parents = Parents::ContainersBelow(tree.root.clone());
    Node::new(format!("{directory}/{id}"), data, Mode::Ephemeral, parents).guarded(&tree.root, format)
}

/// The keys that every version of Curator knows.
pub fn document(name: &str, instance: &Instance, payload: Value, since: Timestamp) -> Value {
    json!({
        "name": name,
        "id": instance.id,
        "address": instance.address,
        "port": instance.port,
        "sslPort": instance.tls_port,
        "payload": payload,
        "registrationTimeUTC": since,
        "serviceType": "DYNAMIC",
        "uriSpec": UriSpec::for_instance(instance),
    })
}

/// Also says whether the payload is Dubbo's.
pub fn read(name: &str, id: &str, data: &[u8]) -> Result<(Instance, bool), String> {
    let stored: Stored = tree::json(data, "Curator's")?;
    let address = stored.address.filter(|address| !address.is_empty()).ok_or("no address")?;
    let tls_port = port(&stored.ssl_port)?;
    // Curator also takes a bare template in place of the list of parts.
    let spec_json = stored.uri_spec.map(RawValue::get);
    let template: Option<String> = spec_json.filter(|json| json.starts_with('"')).and_then(parse_json);
    let spec = template.as_deref().map(UriSpec::parse).or_else(|| parse_json(spec_json?));
    let extras = match stored.zoocar {
        Some(extras) => Extras::deserialize(extras.0).ok(),
        None => spec.as_ref().and_then(UriSpec::attachment).and_then(parse_json),
    };
    let extras = extras.unwrap_or_default();
    let mut instance = Instance {
        tls_port,
        weight: extras.weight.unwrap_or(DEFAULT_WEIGHT),
        zone: extras.zone,
        tags: extras.tags,
        metadata: extras.metadata,
        enabled: stored.enabled == true || stored.enabled == "true",
        ..Instance::new(id, address.trim_matches(['[', ']']), port(&stored.port)?.or(tls_port))
    };
    let (class, metadata) = (stored.payload["@class"].as_str(), || labels::from_json(&stored.payload["metadata"]));
    match class {
        Some(spring::PAYLOAD_CLASS) => spring::apply(metadata(), &mut instance),
        Some(dubbo::PAYLOAD_CLASS) => dubbo::apply(metadata().iter(), &mut instance),
        _ => instance.payload = (!stored.payload.is_null()).then(|| Json::of(&stored.payload)),
    }
    if let Some(spec) = &spec {
        let uri = spec.unusual_uri(name, &instance, data.len() + MAX_URI_GROWTH);
        instance.uri = uri.map_err(|error| error.to_string())?;
    }
    Ok((instance, class == Some(dubbo::PAYLOAD_CLASS)))
}

fn parse_json<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    serde_json::from_str(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_curator_reads() {
        let read = |json: &str| read("orders", "i", json.as_bytes()).map(|(instance, _)| instance);
        assert_eq!(read(r#"{"address":"h","port":"80","other":1} junk"#).unwrap(), Instance::new("i", "h", Some(80)));
        assert_eq!(read(r#"{"address":"h","sslPort":443}"#).unwrap().port, Some(443));
        assert!(!read(r#"{"address":"h","port":1,"enabled":null}"#).unwrap().enabled);
        assert_eq!(read("{\"address\":\"h\",\"payload\":[\"a\",\n5]}").unwrap().payload.unwrap().text(), r#"["a",5]"#);
        assert_eq!(
            read(r#"{"address":"h","port":1,"uriSpec":"x://{address}/{name}"}"#).unwrap().uri.unwrap(),
            "x://h/orders"
        );
        for broken in ["", "null", "{}", "text", r#"{"address":"h","port":70000}"#, r#"{"address":"h","port":"http"}"#]
        {
            assert!(read(broken).is_err(), "{broken}");
        }
    }
}
