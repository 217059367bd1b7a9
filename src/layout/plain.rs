//! An address as a node's name: `<root>/<name>/<ip>:<port>`.

use super::availability::says_unavailable;
use super::tree::{Leaf, Tree};
use super::{DecodeError, Decoder, Layout, RuleNodes, parse};
use crate::model::{Instance, Registration, Timestamp, authority};
use crate::store::{Format, Mode, NodeSpec, Parents, without_sequence};

/// These stand between the fields of a name that holds more than an address.
const SEPARATORS: [char; 7] = [';', ',', '#', '@', '|', '?', '&'];
/// ZooKeeper's counter follows this key at the end of a name. It says nothing about the instance.
const SEQUENCE_KEY: &str = "sequence";

/// The `plain` layout. It carries an address and a port, and nothing else.
pub struct Plain(pub Tree);

impl Layout for Plain {
    fn indexes(&self) -> Vec<String> {
        vec![self.0.root.clone()]
    }

    fn carries_weight(&self) -> bool {
        false
    }

    fn reads(&self, format: &Format) -> bool {
        *format == Format::Plain
    }

    fn decoder(&self, service: &str) -> Box<dyn Decoder> {
        self.0.decoder(service, decode)
    }

    fn encode(&self, registration: &Registration, _: Timestamp, _: &RuleNodes) -> Vec<NodeSpec> {
        let Registration { name, instance, .. } = registration;
        if !instance.enabled {
            return Vec::new();
        }
        let Some(port) = instance.port else { return Vec::new() };
        let root = &self.0.root;
        let path = format!("{}/{}", self.0.directory(name), authority(&instance.address, port));
        let node = NodeSpec::new(path, "", Mode::Ephemeral, Parents::ContainersBelow(root.clone()));
        vec![node.guarded(root, Format::Plain)]
    }
}

fn decode(leaf: &Leaf) -> Result<Option<Instance>, DecodeError> {
    let mut instance = instance_in_name(leaf.name)?;
    instance.enabled = !says_unavailable(leaf.data);
    Ok(Some(instance))
}

pub fn instance_in_name(name: &str) -> Result<Instance, DecodeError> {
    let name = parse::unprotected(name);
    parse::instance_named(name).or_else(|error| instance_among_fields(name).ok_or(error))
}

/// The program that names its servers so, if it is one whose clients expect no other nodes there.
pub fn program_of(name: &str) -> Option<&'static str> {
    if name.contains("_solr") {
        Some("Solr")
    } else if name.starts_with("serverUri=") || name.starts_with("serviceUri=") {
        Some("HiveServer2")
    } else if instance_before_commas(name).is_some() {
        Some("HBase")
    } else {
        None
    }
}

/// Reads a name that holds more than an address. The first address counts, and other `key=value` fields are metadata.
fn instance_among_fields(name: &str) -> Option<Instance> {
    let mut instance = instance_before_commas(name);
    let mut metadata = Vec::new();
    for field in name.split(SEPARATORS) {
        let (key, value) = field.split_once('=').filter(|(key, _)| !key.contains(':')).unwrap_or(("", field));
        if instance.is_none()
            && let Some(found) = instance_at_start(value)
        {
            instance = Some(found);
        } else if !key.is_empty() && key != SEQUENCE_KEY {
            metadata.push((key, value));
        }
    }
    Some(Instance { metadata: metadata.into_iter().collect(), ..instance? })
}

/// Reads `host,port,…`, which is how HBase names a server.
fn instance_before_commas(name: &str) -> Option<Instance> {
    let mut fields = name.split(',');
    let host = fields.next()?;
    let port = fields.next()?;
    instance_at(host, port)
}

/// Reads `host:port` with an ending, such as Solr's `_solr` or the counter of a sequential node.
fn instance_at_start(text: &str) -> Option<Instance> {
    // A part of an IPv6 address must not pass for a host and a port.
    if parse::is_ipv6(parse::bare_host(text)) {
        return parse::instance_named(text).ok();
    }
    text.rmatch_indices(':').find_map(|(colon, _)| {
        let after = &text[colon + 1..];
        let end = after.find(['_', '-', ':', ' ']).unwrap_or(after.len());
        let digits = &after[..end];
        instance_at(&text[..colon], without_sequence(digits).unwrap_or(digits))
    })
}

fn instance_at(host: &str, port: &str) -> Option<Instance> {
    // A time, with or without its date, or a list of numbers is no address.
    if host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-' || byte == b'T') {
        return None;
    }
    parse::instance_at(host, port.parse().ok()).ok()
}
