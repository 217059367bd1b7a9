//! A local service as a Dubbo provider.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::application::{REMOTE, REVISION, STORAGE};
use super::provider::{Level, Provider};
use super::rules::overrides::Side;
use super::rules::{self, Rules};
use super::{
    APPLICATION, DISABLED, Dubbo, GROUP, INTERFACE, PROTOCOL, ProviderError, RESERVED, TAG, TIMESTAMP, VERSION, url,
};
use crate::layout::payloads::{DUBBO_CLASS, ENDPOINTS};
use crate::layout::{RuleNodes, curator};
use crate::model::labels::{self, Labels, WEIGHT};
use crate::model::{Instance, Registration, Timestamp, authority, check_node_name};
use crate::store::{Format, Mode, Neighbours, NodeSpec, Parents, parent};

const DEFAULT_PROTOCOL: &str = "tri";
/// Consumers add the weights up in a Java `int`.
const MAX_WEIGHT: u32 = 1_000_000;
const MAX_INTERFACES: usize = 500;
/// Each interface's URL repeats the parameters, and ZooKeeper logs all of a session's paths in one record of 1 MB.
const MAX_REPEATED_BYTES: usize = 256 << 10;

/// The parameters that say who a provider is, and that the agent writes itself.
const OWN: [&str; 12] = [
    APPLICATION,
    INTERFACE,
    GROUP,
    VERSION,
    PROTOCOL,
    WEIGHT,
    "category",
    DISABLED,
    "dynamic",
    "enabled",
    "path",
    "side",
];
/// The other parameters that Dubbo acts on, and that an app's metadata could have by chance.
const INTERPRETED: &str = "actives async cache classifier client cluster codec connections dubbo exchanger filter \
    forks generic heartbeat lazy loadbalance local merger methods mock payload proxy release retries router scope \
    serialization sticky stub timeout token transporter validation warmup";
/// The parameters that consumers parse as a Java `int`.
const NUMERIC: [&str; 4] = ["warmup", "timeout", "retries", "connections"];

pub fn check(dubbo: &Dubbo, registration: &Registration) -> Result<(), ProviderError> {
    for interface in interfaces(registration) {
        check_interface(interface)?;
    }
    if dubbo.mode.by_application() {
        check_application(dubbo, registration)?;
    }
    if !protocol(registration).chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(ProviderError::InvalidProtocol);
    }
    if registration.instance.weight > MAX_WEIGHT {
        return Err(ProviderError::WeightTooLarge { limit: MAX_WEIGHT });
    }
    check_parameters(dubbo, registration)
}

fn check_application(dubbo: &Dubbo, registration: &Registration) -> Result<(), ProviderError> {
    let name = application(dubbo, registration);
    if check_node_name(&name).is_err() || name.contains([',', ' ']) {
        return Err(ProviderError::InvalidApplication(name.into()));
    }
    let is_taken = RESERVED.contains(&&*name) || interfaces(registration).any(|interface| interface == name);
    if dubbo.has_shared_root() && is_taken {
        return Err(ProviderError::ApplicationNameTaken(name.into()));
    }
    Ok(())
}

fn check_parameters(dubbo: &Dubbo, registration: &Registration) -> Result<(), ProviderError> {
    let export = &registration.dubbo;
    if let Some((key, _)) = export.parameters.iter().find(|(key, _)| OWN.contains(key)) {
        return Err(ProviderError::ReservedParameter(key.into()));
    }
    let shared = shared_parameters(registration);
    let application = application(dubbo, registration);
    let mut all = vec![(APPLICATION, &*application), (GROUP, &export.group), (VERSION, &export.version)];
    all.extend(shared.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    let bytes: usize = all.iter().map(|(key, value)| key.len() + value.len()).sum();
    if export.interfaces.len() > MAX_INTERFACES || export.interfaces.len() * bytes > MAX_REPEATED_BYTES {
        return Err(ProviderError::TooLarge { interfaces: MAX_INTERFACES, bytes: MAX_REPEATED_BYTES });
    }
    for (key, value) in all {
        url::check_parameter(key, value)?;
    }
    for key in NUMERIC {
        if shared.get(key).is_some_and(|value| value.parse::<i32>().is_err()) {
            return Err(ProviderError::NotANumber(key));
        }
    }
    Ok(())
}

pub fn check_interface(name: &str) -> Result<(), ProviderError> {
    let has_java_characters = name.chars().all(|c| c.is_alphanumeric() || "._-$".contains(c));
    if !has_java_characters || check_node_name(name).is_err() || RESERVED.contains(&name) {
        return Err(ProviderError::InvalidInterface(name.into()));
    }
    Ok(())
}

pub fn rule_trees(dubbo: &Dubbo, registration: &Registration) -> Vec<String> {
    let mut trees = Vec::new();
    let application = application(dubbo, registration);
    for interface in interfaces(registration) {
        trees.extend(rules::override_files(dubbo, &provider(registration, &application, interface)));
        trees.push(dubbo.category(interface, rules::OVERRIDE_URLS));
    }
    trees
}

/// The rules in the nodes that lie in this registration's rule trees.
fn rules_for(dubbo: &Dubbo, registration: &Registration, rule_nodes: &RuleNodes) -> Rules {
    let mut rules = Rules::default();
    if rule_nodes.is_empty() {
        return rules;
    }
    let trees = BTreeSet::from_iter(rule_trees(dubbo, registration));
    for (path, data) in rule_nodes {
        if trees.contains(path) || trees.contains(parent(path)) {
            // A broken rule binds no Java provider either.
            _ = rules.insert(path, data);
        }
    }
    rules.fit(interfaces(registration).count());
    rules
}

pub fn encode(dubbo: &Dubbo, registration: &Registration, since: Timestamp, rule_nodes: &RuleNodes) -> Vec<NodeSpec> {
    let rules = rules_for(dubbo, registration, rule_nodes);
    let application = application(dubbo, registration);
    let mut shared = shared_parameters(registration);
    shared.insert(TIMESTAMP.into(), since.0.to_string());
    let mut providers = Vec::new();
    for interface in interfaces(registration) {
        let mut provider = provider(registration, &application, interface);
        provider.parameters.extend(shared.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        rules.override_parameters(dubbo, Side::Provider, &mut provider);
        providers.push(provider);
    }
    let mut nodes = Vec::new();
    if dubbo.mode.by_interface() {
        nodes.extend(providers.iter().map(|provider| url_node(dubbo, registration, provider)));
    }
    // Told by application that a provider is disabled, a consumer closes its connection and then keeps it for good.
    providers.retain(Provider::is_enabled);
    if dubbo.mode.by_application() && !providers.is_empty() {
        nodes.extend(application_nodes(dubbo, registration, &providers, &shared, since));
    }
    guard_together(dubbo, &mut nodes);
    nodes
}

/// Has each node wait for the checks of those that it comes with, so that a refused provider leaves nothing behind.
///
/// The application's directory counts for all of them, since a mapping sends consumers there.
fn guard_together(dubbo: &Dubbo, nodes: &mut [NodeSpec]) {
    let mut places: Vec<Neighbours> = nodes.iter().flat_map(|node| node.neighbours.iter().cloned()).collect();
    let place_of = |node: &NodeSpec| {
        let directory = parent(&node.path).into();
        Neighbours { root: dubbo.root.clone(), directory, format: Format::DubboInterface }
    };
    places.extend(nodes.iter().filter(|node| node.neighbours.is_empty() && !node.is_optional).map(place_of));
    places.dedup();
    let places: Arc<[Neighbours]> = places.into();
    for node in nodes {
        node.neighbours =
            if node.is_optional { places.iter().cloned().chain([place_of(node)]).collect() } else { places.clone() };
    }
}

fn interfaces(registration: &Registration) -> impl Iterator<Item = &str> {
    let listed = registration.dubbo.interfaces.as_slice();
    let names = if listed.is_empty() { std::slice::from_ref(&registration.name) } else { listed };
    names.iter().map(String::as_str)
}

pub fn application<'a>(dubbo: &Dubbo, registration: &'a Registration) -> Cow<'a, str> {
    let name = &registration.name;
    if let Some(application) = &registration.dubbo.application {
        return application.into();
    }
    // Consumers take each child of an application's node for a member, so that cannot be an interface's node too.
    let is_interface = interfaces(registration).any(|interface| interface == name);
    if is_interface && dubbo.has_shared_root() && dubbo.mode.by_application() {
        return format!("{name}-app").into();
    }
    name.into()
}

fn protocol(registration: &Registration) -> &str {
    registration.dubbo.protocol.as_deref().unwrap_or(DEFAULT_PROTOCOL)
}

/// The service as a provider of one interface, with only the parameters that say who it is and whether it is enabled.
fn provider<'a>(registration: &'a Registration, application: &'a str, interface: &'a str) -> Provider<'a> {
    let instance = &registration.instance;
    let parameters = [
        (APPLICATION, application),
        (INTERFACE, interface),
        (GROUP, &registration.dubbo.group),
        (VERSION, &registration.dubbo.version),
        ("enabled", if instance.enabled { "" } else { "false" }),
    ];
    Provider {
        level: Level::Interface,
        host: &instance.address,
        port: instance.port.unwrap_or(0),
        timestamp: None,
        parameters: parameters.into(),
        overridden: Vec::new(),
    }
}

/// The parameters that do not depend on the interface.
fn shared_parameters(registration: &Registration) -> Labels {
    let mut parameters = Labels::new();
    for (key, value) in labels::of(&registration.instance) {
        if key == WEIGHT {
            continue;
        }
        // A build's `version` in the metadata must not hide the provider from consumers that ask for none.
        let key = if is_interpreted(&key) { format!("meta.{key}") } else { key };
        parameters.insert(key, value);
    }
    // Dubbo's own default would hold the service back for ten minutes, whatever its `warm_up` says.
    parameters.insert("warmup".into(), "0".into());
    for (key, value) in registration.dubbo.parameters.iter() {
        parameters.insert(key.into(), value.into());
    }
    // The weight is always written: a consumer ignores all weights if the first provider in its list has none.
    parameters.insert(WEIGHT.into(), registration.instance.weight.min(MAX_WEIGHT).to_string());
    parameters
}

/// Whether Dubbo acts on a parameter. It takes `default.group` for `group`.
fn is_interpreted(key: &str) -> bool {
    let key = key.strip_prefix("default.").unwrap_or(key);
    OWN.contains(&key) || INTERPRETED.split(' ').any(|word| word == key)
}

/// A provider's weight after the rules. One that is no number would make consumers' calls fail, and is ignored.
fn weight(registration: &Registration, provider: &Provider) -> u32 {
    labels::weight(provider.get(WEIGHT)).unwrap_or(registration.instance.weight).min(MAX_WEIGHT)
}

/// A provider's tag after the rules, unless a URL cannot hold it.
fn tag<'a>(provider: &Provider<'a>) -> &'a str {
    let tag = provider.get(TAG);
    if url::check_parameter(TAG, tag).is_ok() { tag } else { "" }
}

/// A provider's node at the interface level.
fn url_node(dubbo: &Dubbo, registration: &Registration, provider: &Provider) -> NodeSpec {
    let mut parameters: Labels =
        provider.parameters.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
    parameters.insert("side".into(), "provider".into());
    parameters.insert("dynamic".into(), "true".into());
    // Told `disabled=true` of its last provider, a consumer keeps its old list.
    parameters.remove(DISABLED);
    if !provider.is_enabled() {
        parameters.insert("enabled".into(), "false".into());
    }
    parameters.insert(WEIGHT.into(), weight(registration, provider).to_string());
    parameters.insert(TAG.into(), tag(provider).into());

    let interface = provider.key().interface;
    let name = url::node_name(protocol(registration), &provider.authority(), interface, &parameters);
    let path = format!("{}/{name}", dubbo.category(interface, "providers"));
    NodeSpec::new(path, "", Mode::Ephemeral, Parents::Persistent)
}

/// The nodes of the application level: the metadata document, the member, and an item in each interface's mapping.
fn application_nodes(
    dubbo: &Dubbo,
    registration: &Registration,
    providers: &[Provider],
    shared: &Labels,
    since: Timestamp,
) -> Vec<NodeSpec> {
    let name = &*application(dubbo, registration);
    let entries = providers.iter().map(|provider| document_entry(registration, provider, shared));
    let services = Value::Object(entries.collect());
    // Consumers cache documents by revision alone, across applications.
    let hash = xxh3_128(format!("{name} {services}").as_bytes());
    let revision = format!("{hash:032x}");

    let mut nodes = Vec::new();
    let document = json!({ "app": name, "revision": revision, "services": services }).to_string();
    let [for_java, for_go] = dubbo.documents(name, &revision);
    nodes.push(NodeSpec::new(for_java, document.clone(), Mode::Document, Parents::Persistent));
    // Under a shared root, dubbo-go's place is among the members, where Java's consumers would fail on it.
    if !dubbo.has_shared_root() && !RESERVED.contains(&name) {
        let copy = NodeSpec::new(for_go, document, Mode::Document, Parents::Persistent);
        nodes.push(NodeSpec { is_optional: true, ..copy });
    }
    nodes.push(member_node(dubbo, registration, shared.clone(), revision, since));
    for provider in providers {
        let path = dubbo.mapping(provider.key().interface);
        nodes.push(NodeSpec::new(path, name, Mode::ListItem, Parents::Persistent));
    }
    nodes
}

/// The instance's node in its application's directory.
fn member_node(
    dubbo: &Dubbo,
    registration: &Registration,
    mut metadata: Labels,
    revision: String,
    since: Timestamp,
) -> NodeSpec {
    let name = &*application(dubbo, registration);
    let Instance { address, port, .. } = &registration.instance;
    let endpoints = json!([{ "port": port, "protocol": protocol(registration) }]);
    metadata.insert(REVISION.into(), revision);
    metadata.insert(STORAGE.into(), REMOTE.into());
    metadata.insert(ENDPOINTS.into(), endpoints.to_string());

    let id = authority(address, port.unwrap_or(0));
    let payload = json!({ "@class": DUBBO_CLASS, "id": id, "name": name, "metadata": metadata });
    let member = Instance::new(&id, url::host(address), *port);
    let mut stored = curator::document(name, &member, payload, since);
    stored["uriSpec"] = Value::Null;
    let directory = dubbo.applications.directory(name);
    curator::node(&dubbo.applications, &directory, &id, &stored)
}

/// A provider's key and entry in the metadata document.
///
/// The entry has no port, and a weight or a tag only from a rule, so that an application's instances share a revision.
fn document_entry(registration: &Registration, provider: &Provider, shared: &Labels) -> (String, Value) {
    let key = provider.key();
    let protocol = protocol(registration);
    let mut parameters = Labels::new();
    let weight = weight(registration, provider);
    if weight != registration.instance.weight {
        parameters.insert(WEIGHT.into(), weight.to_string());
    }
    let tag = tag(provider);
    if !tag.is_empty() && shared.get(TAG).is_none_or(|own| own != tag) {
        parameters.insert(TAG.into(), tag.into());
    }
    parameters.insert("side".into(), "provider".into());
    let mut entry = json!({ "name": key.interface, "path": key.interface, PROTOCOL: protocol });
    for (field, value) in [(GROUP, key.group), (VERSION, key.version)] {
        if !value.is_empty() {
            entry[field] = value.into();
            parameters.insert(field.into(), value.into());
        }
    }
    entry["params"] = json!(parameters);
    (format!("{}:{protocol}", key.text()), entry)
}
