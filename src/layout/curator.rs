//! Apache Curator's service discovery: JSON at `<root>/<name>/<id>`.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::tree::{Leaf, Tree};
use super::uri_spec::{UriSpec, Variables};
use super::{CheckError, DecodeError, Decoder, Layout, RuleNodes, format, parse, payloads};
use crate::model::{DEFAULT_WEIGHT, Instance, Json, Metadata, Registration, Timestamp, labels};
use crate::store::{Format, Mode, NodeSpec, Parents, Payload};

/// A `uriSpec` can repeat long values, so a URI may be at most this much longer than its node's data.
const MAX_URI_GROWTH: usize = 1024;

/// The service type of an ephemeral node, and of a node that names none.
const DYNAMIC: &str = "DYNAMIC";

/// Spring and most of Curator ignore `enabled`, so a disabled instance is kept under its service's name plus this.
pub const DISABLED: &str = "~disabled";

/// The `curator` layout.
pub struct Curator {
    pub tree: Tree,
    /// See [`Registry::extras`](crate::model::registry::Registry::extras).
    pub extras: Option<bool>,
}

/// A node's data. It is as lenient as Curator's own reader, which takes `"80"` for 80 and ignores unknown keys.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored<'a> {
    address: Option<String>,
    /// Only a `uriSpec` uses these four, so they stay unparsed until one does.
    #[serde(default, borrow, deserialize_with = "present")]
    name: Option<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "present")]
    id: Option<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "present")]
    service_type: Option<&'a RawValue>,
    #[serde(default, borrow, rename = "registrationTimeUTC")]
    registration_time: Option<&'a RawValue>,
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

/// Keeps a null apart from an absent key.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// A field as text, which is empty for a null.
fn text_or<'a>(field: Option<&'a RawValue>, when_absent: &'a str) -> Cow<'a, str> {
    let Some(json) = field.map(RawValue::get) else { return when_absent.into() };
    match parse_json::<&str>(json) {
        Some(text) => text.into(),
        None => parse_json(json).as_ref().and_then(labels::text).unwrap_or_default().into(),
    }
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

    fn reads(&self, format: &Format) -> bool {
        format.is_curator_json()
    }

    fn service_name(&self, _: &str, child: String) -> Option<String> {
        Some(service_name(child))
    }

    fn optional_tree(&self, service: &str) -> Option<String> {
        Some(disabled_directory(&self.tree, service))
    }

    fn decoder(&self, service: &str) -> Box<dyn Decoder> {
        decoder(&self.tree, service)
    }

    fn takes_no_port(&self) -> bool {
        true
    }

    fn carries_weight(&self) -> bool {
        self.extras != Some(false)
    }

    fn check(&self, registration: &Registration) -> Result<(), CheckError> {
        check_name(&registration.name)?;
        match &registration.instance.payload {
            Some(payload) if payload.text().starts_with('[') => Err(CheckError::ListPayload),
            _ => Ok(()),
        }
    }

    fn encode(&self, registration: &Registration, since: Timestamp, _: &RuleNodes) -> Vec<NodeSpec> {
        let Registration { name, instance, .. } = registration;
        let payload = crate::json::value_of(&instance.payload).unwrap_or_default();
        let mut stored = document(name, instance, payload, since);
        // Curator before 4.0 rejects keys that it does not know, so only `extras: true` lets us add any.
        let may_add_keys = self.extras == Some(true);
        if !instance.enabled && may_add_keys {
            stored["enabled"] = false.into();
        }
        if has_extras(instance) && self.extras != Some(false) {
            let extras = json!(Extras {
                tags: instance.tags.to_vec(),
                metadata: instance.metadata.clone(),
                weight: Some(instance.weight),
                zone: Option::clone(&instance.zone),
            });
            if may_add_keys {
                stored["zoocar"] = extras;
            } else {
                let mut spec = UriSpec::for_instance(instance);
                spec.attach(&extras.to_string());
                stored["uriSpec"] = json!(spec);
            }
        }
        let directory = if instance.enabled { self.tree.directory(name) } else { disabled_directory(&self.tree, name) };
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

/// The service that a child of the root stands for.
pub fn service_name(child: String) -> String {
    match child.strip_suffix(DISABLED) {
        Some(name) if !name.is_empty() => name.into(),
        _ => child,
    }
}

pub fn check_name(name: &str) -> Result<(), CheckError> {
    let (top, _) = split_name(name);
    if top.ends_with(DISABLED) {
        return Err(CheckError::ReservedSuffix);
    }
    Ok(())
}

/// Where a service's disabled instances are kept. In a nested name, the suffix follows the first part.
pub fn disabled_directory(tree: &Tree, service: &str) -> String {
    let (top, nested) = split_name(service);
    format!("{}{DISABLED}{nested}", tree.directory(top))
}

/// Splits a service's name before its first slash.
fn split_name(name: &str) -> (&str, &str) {
    let end = name.find('/').unwrap_or(name.len());
    name.split_at(end)
}

pub fn decoder(tree: &Tree, service: &str) -> Box<dyn Decoder> {
    let mut decoder = tree.decoder(service, decode);
    decoder.disabled_suffix = Some(DISABLED);
    decoder.rewriting_registers = true;
    decoder
}

/// The id is the node's name, as in Curator's caches.
fn decode(leaf: &Leaf) -> Result<Option<Instance>, DecodeError> {
    let parsed = read(leaf.service, leaf.name, leaf.data)?;
    Ok(Some(parsed.instance))
}

pub fn node(tree: &Tree, directory: &str, id: &str, document: &Value) -> NodeSpec {
    let data = document.to_string();
    let format = format::identify(id, data.as_bytes()).unwrap_or(Format::Curator(Payload::Null));
    let parents = Parents::ContainersBelow(tree.root.clone());
    let node = NodeSpec::new(format!("{directory}/{id}"), data, Mode::Ephemeral, parents);
    node.guarded(&tree.root, format)
}

/// A node's data, with only the keys that every version of Curator knows.
pub fn document(name: &str, instance: &Instance, payload: Value, since: Timestamp) -> Value {
    json!({
        "name": name,
        "id": instance.id,
        "address": instance.address,
        "port": instance.port,
        "sslPort": instance.tls_port,
        "payload": payload,
        "registrationTimeUTC": since,
        "serviceType": DYNAMIC,
        "uriSpec": UriSpec::for_instance(instance),
    })
}

/// What a node's data says.
pub struct Parsed {
    pub instance: Instance,
    /// Whether the node is a member of a Dubbo application.
    pub has_dubbo_payload: bool,
}

pub fn read(service: &str, id: &str, data: &[u8]) -> Result<Parsed, DecodeError> {
    let stored: Stored = parse::json(data, "Curator's")?;
    let address =
        stored.address.filter(|address| !parse::bare_host(address).is_empty()).ok_or(DecodeError::NoAddress)?;
    let tls_port = parse::port(&stored.ssl_port)?;
    let port = parse::port(&stored.port)?;
    // Druid writes -1 for the one port that it does not serve. Without the other port, that is a mistake.
    if tls_port.is_none() && parse::whole_number(&stored.port).is_some_and(i64::is_negative) {
        return Err(DecodeError::InvalidPort);
    }

    // Curator also takes a bare template in place of the list of parts.
    let template: String;
    let spec = match stored.uri_spec.map(RawValue::get) {
        None => None,
        Some(json) if json.starts_with('"') => {
            template = parse_json(json).unwrap_or_default();
            Some(UriSpec::parse(&template))
        }
        Some(json) => parse_json(json),
    };

    let extras = match stored.zoocar {
        Some(extras) => Extras::deserialize(extras.0).ok(),
        None => spec.as_ref().and_then(UriSpec::attachment).and_then(parse_json),
    };
    let extras = extras.unwrap_or_default();
    let mut instance = Instance {
        tls_port,
        weight: extras.weight.unwrap_or(DEFAULT_WEIGHT),
        zone: extras.zone.into(),
        tags: extras.tags.into(),
        metadata: extras.metadata,
        enabled: parse::flag(&stored.enabled) == Some(true),
        ..Instance::new(id, parse::bare_host(&address), port.or(tls_port))
    };
    apply_payload(&stored.payload, &mut instance);
    if let Some(spec) = &spec {
        let variables = Variables {
            name: &text_or(stored.name, service),
            id: &text_or(stored.id, id),
            address: &address,
            port,
            tls_port,
            registration_time: labels::whole_number(&text_or(stored.registration_time, "")).unwrap_or(0),
            service_type: &text_or(stored.service_type, DYNAMIC),
        };
        instance.uri = spec.unusual_uri(&variables, data.len() + MAX_URI_GROWTH)?;
    }
    Ok(Parsed { instance, has_dubbo_payload: stored.payload["@class"] == payloads::DUBBO_CLASS })
}

/// Spring's and Dubbo's payloads are read into the instance's fields. Any other is kept as it is.
fn apply_payload(payload: &Value, instance: &mut Instance) {
    match payload["@class"].as_str() {
        Some(payloads::SPRING_CLASS) => payloads::apply_spring(labels::from_json(&payload["metadata"]), instance),
        Some(payloads::DUBBO_CLASS) => payloads::apply_dubbo(labels::from_json(&payload["metadata"]).iter(), instance),
        _ if payload.is_null() => {}
        _ => {
            // A subclass of Spring's payload has its status, and so has a copy of it from another language.
            instance.enabled &= payload["metadata"][payloads::SPRING_STATUS].as_str().is_none_or(payloads::is_up);
            instance.payload = Some(Json::of(payload).into());
        }
    }
}

fn parse_json<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    serde_json::from_str(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_curator_reads() {
        let read = |json: &str| read("orders", "i", json.as_bytes()).map(|parsed| parsed.instance);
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
