//! Apache Curator's service discovery: JSON at `<root>/<name>/<id>`.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::uri_spec::UriSpec;
use super::{Layout, Record, labels, spring};
use crate::model::{DEFAULT_WEIGHT, Instance, Json, Metadata, Registration, Timestamp};
use crate::store::{Mode, Node, Parents, Znode, below};

/// A root with Curator's nodes below it, whichever framework wrote their payloads.
pub struct Tree {
    pub root: String,
}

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
    #[serde(default)]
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

impl Tree {
    pub fn directory(&self, service: &str) -> String {
        format!("{}/{service}", self.root)
    }

    pub fn decode(&self, service: &str, path: &str, node: &Znode) -> Result<Option<Record>, String> {
        let inside = below(path, &self.root).and_then(|rest| rest.rsplit_once('/'));
        let Some((name, id)) = inside else { return Ok(None) };
        if node.has_children && node.data.is_empty() {
            return Ok(None);
        }
        Ok(Some(Record { nested: (name != service).then(|| name.into()), instance: read(name, id, &node.data)? }))
    }

    pub fn node(&self, service: &str, id: &str, document: &Value) -> Node {
        let path = format!("{}/{id}", self.directory(service));
        Node { path, data: document.to_string().into(), mode: Mode::Ephemeral, parents: Parents::Containers }
    }
}

impl Layout for Curator {
    fn index(&self) -> String {
        self.tree.root.clone()
    }

    fn trees(&self, service: &str) -> Vec<String> {
        vec![self.tree.directory(service)]
    }

    fn decode(&self, service: &str, path: &str, node: &Znode) -> Result<Option<Record>, String> {
        self.tree.decode(service, path, node)
    }

    fn check(&self, registration: &Registration) -> Result<(), String> {
        match &registration.instance.payload {
            Some(payload) if payload.text().starts_with('[') => {
                Err("Curator's consumers cannot read a list as `payload`; put it inside an object".into())
            }
            _ => Ok(()),
        }
    }

    fn encode(&self, Registration { name, instance }: &Registration, since: Timestamp) -> Vec<Node> {
        let mut stored = document(name, instance, json!(instance.payload), since);
        // Curator before 4.0 rejects keys that it does not know, so these appear only when they carry something.
        if !instance.enabled {
            stored["enabled"] = false.into();
        }
        if instance.has_extras() && self.extras != Some(false) {
            stored["zoocar"] = json!(Extras {
                tags: instance.tags.clone(),
                metadata: instance.metadata.clone(),
                weight: Some(instance.weight),
                zone: instance.zone.clone(),
            });
        }
        vec![self.tree.node(name, &instance.id, &stored)]
    }

    fn extras_are_undecided(&self) -> bool {
        self.extras.is_none()
    }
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

/// The id is the node's name, as in Curator's caches.
fn read(name: &str, id: &str, data: &[u8]) -> Result<Instance, String> {
    let stored = Stored::deserialize(&mut serde_json::Deserializer::from_slice(data))
        .map_err(|error| format!("not Curator's JSON ({:?} error at column {})", error.classify(), error.column()))?;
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
    match stored.payload["@class"].as_str() {
        Some(spring::PAYLOAD_CLASS) => spring::apply(labels::from_json(&stored.payload["metadata"]), &mut instance),
        _ => instance.payload = (!stored.payload.is_null()).then(|| Json::of(&stored.payload)),
    }
    instance.uri = stored.uri_spec.and_then(|raw| match serde_json::from_str::<UriSpec>(raw.get()) {
        Ok(spec) => spec.unusual_uri(name, &instance),
        Err(_) => UriSpec::parse(&serde_json::from_str::<String>(raw.get()).ok()?).unusual_uri(name, &instance),
    });
    Ok(instance)
}

fn port(value: &Value) -> Result<Option<u16>, String> {
    let number = match value {
        Value::Null => return Ok(None),
        Value::String(text) => text.parse().ok(),
        other => other.as_u64().and_then(|number| u16::try_from(number).ok()),
    };
    number.map(|port| Some(port).filter(|port| *port != 0)).ok_or("the port is not a number from 1 to 65535".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_what_curator_reads() {
        let read = |json: &str| read("orders", "i", json.as_bytes());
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

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_instance_survives_the_round_trip(
            address in "[a-z]{1,9}|fd00::1", port in 1..=u16::MAX, tls_port in proptest::option::of(1..=u16::MAX),
            weight: u32, zone: Option<String>, tags: Vec<String>, metadata: Vec<(String, String)>, enabled: bool,
        ) {
            let metadata = metadata.into_iter().collect();
            let instance = Instance { tls_port, weight, zone, tags, metadata, enabled, ..Instance::new("i", address, Some(port)) };
            let layout = Curator { tree: Tree { root: "/s".into() }, extras: Some(true) };
            let node = layout.encode(&Registration { name: "a/b".into(), instance: instance.clone() }, Timestamp(1)).remove(0);
            let decoded = layout.decode("a", &node.path, &Znode { data: node.data, ..Znode::default() });
            prop_assert_eq!(decoded, Ok(Some(Record { nested: Some("a/b".into()), instance })));
        }
    }
}
