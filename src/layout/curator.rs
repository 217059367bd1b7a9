//! Apache Curator's service discovery: JSON at `<root>/<name>/<id>`.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::tree::{self, Tree, port};
use super::uri_spec::UriSpec;
use super::{Layout, Reader, RuleNodes, dubbo, labels, spring};
use crate::model::{DEFAULT_WEIGHT, Instance, Json, Metadata, Registration, Timestamp};
use crate::store::{Mode, Neighbours, Node, Parents};

pub const ADDRESS_KEY: &str = r#""address""#;
const CLASS_KEY: &str = r#""@class""#;

/// Spring and most of Curator ignore `enabled`, so a disabled instance is kept under its service's name plus this.
const DISABLED: &str = "~disabled";

pub struct Curator {
    pub tree: Tree,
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
    #[serde(borrow)]
    zoocar: Option<&'a RawValue>,
}

fn enabled_when_absent() -> Value {
    true.into()
}

/// The fields for which Curator has no place, under a top-level key of our own.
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
        // Curator before 4.0 rejects keys that it does not know, so these appear only when they carry something.
        let mut directory = self.tree.directory(name);
        if !instance.enabled {
            stored["enabled"] = false.into();
            let (top, nested) = name.split_at(name.find('/').unwrap_or(name.len()));
            directory = annex(&self.tree, top) + nested;
        }
        if instance.has_extras() && self.extras != Some(false) {
            stored["zoocar"] = json!(Extras {
                tags: instance.tags.clone(),
                metadata: instance.metadata.clone(),
                weight: Some(instance.weight),
                zone: instance.zone.clone(),
            });
        }
        let neighbours = neighbours(&self.tree, name, &directory, &stored["payload"]);
        vec![Node { neighbours, ..node(&self.tree, &directory, &instance.id, &stored) }]
    }

    fn extras_are_undecided(&self) -> bool {
        self.extras.is_none()
    }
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

/// What must hold before a node with this payload goes into `directory`. Consumers cast each payload to their own
/// class, and all but Dubbo's take a null one.
pub fn neighbours(tree: &Tree, name: &str, directory: &str, payload: &Value) -> Vec<Neighbours> {
    let without = |directory: &str, marker, otherwise| Neighbours {
        directory: directory.into(),
        common: ADDRESS_KEY,
        marker,
        have_marker: false,
        otherwise,
        signs: Vec::new(),
    };
    let mut all = Vec::from_iter(name.match_indices('/').map(|(end, _)| {
        let why = "is an instance, and a nested service beside it would break its consumers; use another name";
        let outer = tree.directory(&name[..end]);
        Neighbours { signs: vec![outer.clone()], ..without(&outer, ADDRESS_KEY, why) }
    }));
    let class = payload["@class"].as_str();
    if class != Some(dubbo::PAYLOAD_CLASS) {
        let why =
            "is Dubbo's, and another kind of node beside it would break Dubbo's consumers; use another name or root";
        // Dubbo's `group` moves its applications and its mappings to one root.
        let signs = vec!["/dubbo/mapping".into(), format!("{}/mapping", tree.root)];
        all.push(Neighbours { signs, ..without(directory, dubbo::PAYLOAD_CLASS, why) });
    }
    if class == Some(spring::PAYLOAD_CLASS) {
        let why = "has a payload of another class, and Spring's beside it would break its consumers; \
                   use the `curator` layout, or another name";
        all.push(Neighbours { common: CLASS_KEY, have_marker: true, ..without(directory, spring::PAYLOAD_CLASS, why) });
    } else if !payload.is_null() {
        let why = "is Spring's, and another `payload` beside it would break Spring's consumers; leave it out";
        all.push(without(directory, spring::PAYLOAD_CLASS, why));
    }
    all
}

pub fn node(tree: &Tree, directory: &str, id: &str, document: &Value) -> Node {
    let parents = Parents::ContainersBelow(tree.root.clone());
    Node::new(format!("{directory}/{id}"), document.to_string(), Mode::Ephemeral, parents)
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
    let extras: Extras = stored.zoocar.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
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
    instance.uri = stored.uri_spec.and_then(|raw| match serde_json::from_str::<UriSpec>(raw.get()) {
        Ok(spec) => spec.unusual_uri(name, &instance),
        Err(_) => UriSpec::parse(&serde_json::from_str::<String>(raw.get()).ok()?).unusual_uri(name, &instance),
    });
    Ok((instance, class == Some(dubbo::PAYLOAD_CLASS)))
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
