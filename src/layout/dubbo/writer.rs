//! A local service as a Dubbo provider.

use std::sync::Arc;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::application::{ENDPOINTS, PAYLOAD_CLASS, REMOTE, REVISION, STORAGE};
use super::rules::{self, Rules};
use super::{APPLICATION, Dubbo, GROUP, INTERFACE, PROTOCOL, RESERVED, ServiceKey, TIMESTAMP, VERSION, url};
use crate::layout::{RuleNodes, curator};
use crate::model::labels::{self, Labels, WEIGHT};
use crate::model::{Instance, Registration, Timestamp, authority, check_node_name};
use crate::store::{Format, Mode, Neighbours, Node, Parents, below, parent};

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
    "disabled",
    "dynamic",
    "enabled",
    "path",
    "side",
];
/// Others that Dubbo acts on, and that an app's metadata could have by chance.
const INTERPRETED: &str = "actives async cache classifier client cluster codec connections dubbo exchanger filter forks \
    generic heartbeat lazy loadbalance local merger methods mock payload proxy release retries router scope \
    serialization sticky stub timeout token transporter validation warmup";

pub fn check(dubbo: &Dubbo, registration: &Registration) -> Result<(), String> {
    let Registration { instance, dubbo: export, .. } = registration;
    interfaces(registration).try_for_each(check_interface)?;
    let application = application(registration);
    if dubbo.mode.by_application() && (check_node_name(application).is_err() || application.contains([',', ' '])) {
        return Err(format!(
            "{application:?} cannot be a Dubbo application's name; set `dubbo.application` to one with no slash, \
             comma or space"
        ));
    }
    if !protocol(registration).chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err("`dubbo.protocol` must be the name of a protocol, such as tri, grpc, rest or dubbo".into());
    }
    if instance.weight > MAX_WEIGHT {
        return Err(format!("the largest weight in Dubbo's layout is {MAX_WEIGHT}: consumers' sums would overflow"));
    }
    if let Some((key, _)) = export.parameters.iter().find(|(key, _)| OWN.contains(key)) {
        return Err(format!("the agent writes Dubbo's `{key}` itself; take it out of `dubbo.parameters`"));
    }
    let names = [(APPLICATION, application), (GROUP, &export.group), (VERSION, &export.version)];
    let shared = shared_parameters(registration);
    let mut all = names.into_iter().chain(shared.iter().map(|(key, value)| (&**key, &**value)));
    let bytes: usize = all.clone().map(|(key, value)| key.len() + value.len()).sum();
    if export.interfaces.len() > MAX_INTERFACES || export.interfaces.len() * bytes > MAX_REPEATED_BYTES {
        return Err(format!(
            "the limits are {MAX_INTERFACES} Dubbo interfaces, and {} KiB for their parameters together",
            MAX_REPEATED_BYTES >> 10
        ));
    }
    all.try_for_each(|(key, value)| url::check_parameter(key, value))?;
    let is_number = |key: &&str| shared.get(*key).is_none_or(|value| value.parse::<i32>().is_ok());
    match ["warmup", "timeout", "retries", "connections"].into_iter().find(|key| !is_number(key)) {
        Some(key) => Err(format!("Dubbo's `{key}` must be a whole number, in milliseconds if it is a time")),
        None => Ok(()),
    }
}

pub fn check_interface(name: &str) -> Result<(), String> {
    let fits = |c: char| c.is_alphanumeric() || "._-$".contains(c);
    match name.chars().all(fits) && check_node_name(name).is_ok() && !RESERVED.contains(&name) {
        true => Ok(()),
        false => {
            Err(format!("{name:?} cannot be a Dubbo interface; set `dubbo.interfaces`, as in [com.example.Greeter]"))
        }
    }
}

pub fn rule_trees(dubbo: &Dubbo, registration: &Registration) -> Vec<String> {
    let of_interface = |interface| {
        let mut trees = Vec::from_iter(dubbo.rule_paths(&identity(registration, interface)));
        trees.push(dubbo.category(interface, rules::CATEGORY));
        trees
    };
    interfaces(registration).flat_map(of_interface).collect()
}

pub fn encode(dubbo: &Dubbo, registration: &Registration, since: Timestamp, rule_nodes: &RuleNodes) -> Vec<Node> {
    let mut rules = Rules::default();
    for tree in if rule_nodes.is_empty() { Vec::new() } else { rule_trees(dubbo, registration) } {
        for (path, data) in rule_nodes.iter().filter(|(path, _)| **path == tree || below(path, &tree).is_some()) {
            // A broken rule binds no Java provider either.
            _ = rules.read(path, Some(data));
        }
    }
    let ruled = |interface| {
        let mut provider = identity(registration, interface);
        rules.apply(dubbo, &mut provider);
        provider
    };
    let mut providers: Vec<Instance> = interfaces(registration).map(ruled).collect();
    let mut shared = shared_parameters(registration);
    shared.insert(TIMESTAMP.into(), since.0.to_string());
    let mut nodes = Vec::new();
    if dubbo.mode.by_interface() {
        nodes.extend(providers.iter().map(|provider| url_node(dubbo, registration, provider, &shared)));
    }
    // Told by application that a provider is disabled, a consumer closes its connection and then keeps it for good.
    providers.retain(|provider| provider.enabled);
    if dubbo.mode.by_application() && !providers.is_empty() {
        nodes.extend(application_nodes(dubbo, registration, &providers, shared, since));
    }
    guard_together(dubbo, &mut nodes);
    nodes
}

/// Has each node wait for the checks of those that it comes with, so that a refused provider leaves nothing behind.
///
/// The application's directory counts for all of them, since a mapping sends consumers there.
fn guard_together(dubbo: &Dubbo, nodes: &mut [Node]) {
    let mut places: Vec<Neighbours> = nodes.iter().flat_map(|node| node.neighbours.iter().cloned()).collect();
    for node in nodes.iter().filter(|node| node.neighbours.is_empty()) {
        let directory = parent(&node.path).into();
        places.push(Neighbours { root: dubbo.root.clone(), directory, format: Format::DubboInterface });
    }
    places.dedup();
    let places: Arc<[Neighbours]> = places.into();
    for node in nodes {
        node.neighbours = places.clone();
    }
}

fn interfaces(Registration { name, dubbo, .. }: &Registration) -> impl Iterator<Item = &str> {
    dubbo.interfaces.iter().chain(dubbo.interfaces.is_empty().then_some(name)).map(String::as_str)
}

fn application(registration: &Registration) -> &str {
    registration.dubbo.application.as_deref().unwrap_or(&registration.name)
}

fn protocol(registration: &Registration) -> &str {
    registration.dubbo.protocol.as_deref().unwrap_or(DEFAULT_PROTOCOL)
}

/// The instance as a provider of one interface, with only what rules select by as its metadata.
fn identity(registration: &Registration, interface: &str) -> Instance {
    let Registration { instance, dubbo: export, .. } = registration;
    let metadata = [
        (APPLICATION, application(registration)),
        (INTERFACE, interface),
        (GROUP, &export.group),
        (VERSION, &export.version),
    ];
    Instance { metadata: metadata.into_iter().filter(|(_, value)| !value.is_empty()).collect(), ..instance.clone() }
}

/// The parameters that do not depend on the interface.
fn shared_parameters(Registration { instance, dubbo: export, .. }: &Registration) -> Labels {
    // A build's `version` in the metadata must not hide the provider from consumers that ask for none.
    let harmless = |(key, value): (String, String)| match means_something(&key) {
        true => (format!("meta.{key}"), value),
        false => (key, value),
    };
    let mut parameters: Labels =
        labels::of(instance).into_iter().filter(|(key, _)| key != WEIGHT).map(harmless).collect();
    // Dubbo's own default would hold the service back for ten minutes, whatever its `warm_up` says.
    parameters.insert("warmup".into(), "0".into());
    parameters.extend(export.parameters.iter().map(|(key, value)| (key.into(), value.into())));
    parameters.extend([weight(instance)]);
    parameters
}

/// Dubbo takes `default.group` for `group`.
fn means_something(key: &str) -> bool {
    let key = key.strip_prefix("default.").unwrap_or(key);
    OWN.contains(&key) || INTERPRETED.split(' ').any(|word| word == key)
}

/// It is always written: a consumer ignores all weights if the first provider in its list has none.
fn weight(instance: &Instance) -> (String, String) {
    (WEIGHT.into(), instance.weight.min(MAX_WEIGHT).to_string())
}

fn url_node(dubbo: &Dubbo, registration: &Registration, provider: &Instance, shared: &Labels) -> Node {
    let mut parameters = shared.clone();
    let own = provider
        .metadata
        .iter()
        .chain([("side", "provider"), ("dynamic", "true")])
        .chain((!provider.enabled).then_some(("enabled", "false")));
    parameters.extend(own.map(|(key, value)| (key.into(), value.into())).chain([weight(provider)]));
    let (interface, address) =
        (ServiceKey::of(provider).interface, authority(&provider.address, provider.port.unwrap_or(0)));
    let name = url::node_name(protocol(registration), &address, interface, &parameters);
    Node::new(format!("{}/{name}", dubbo.category(interface, "providers")), "", Mode::Ephemeral, Parents::Persistent)
}

fn application_nodes(
    dubbo: &Dubbo,
    registration: &Registration,
    providers: &[Instance],
    mut metadata: Labels,
    since: Timestamp,
) -> Vec<Node> {
    let (name, protocol, own) = (application(registration), protocol(registration), &registration.instance);
    let entries = providers.iter().map(|provider| document_entry(provider, own, protocol));
    let services = Value::Object(entries.collect());
    // Consumers cache documents by revision alone, across applications.
    let revision = format!("{:032x}", xxh3_128(format!("{name} {services}").as_bytes()));
    let document = json!({ "app": name, "revision": revision, "services": services }).to_string();
    let document =
        dubbo.document(name, &revision).map(|path| Node::new(path, document, Mode::Document, Parents::Persistent));

    let endpoints = json!([{ "port": own.port, "protocol": protocol }]).to_string();
    metadata.extend([(REVISION.into(), revision), (STORAGE.into(), REMOTE.into()), (ENDPOINTS.into(), endpoints)]);
    let id = authority(&own.address, own.port.unwrap_or(0));
    let payload = json!({ "@class": PAYLOAD_CLASS, "id": id, "name": name, "metadata": metadata });
    let mut stored = curator::document(name, &Instance::new(&id, url::host(&own.address), own.port), payload, since);
    stored["uriSpec"] = Value::Null;
    let directory = dubbo.applications.directory(name);
    let instance = curator::node(&dubbo.applications, &directory, &id, &stored);

    let mapping = |provider| {
        Node::new(dubbo.mapping(ServiceKey::of(provider).interface), name, Mode::ListItem, Parents::Persistent)
    };
    document.into_iter().chain([instance]).chain(providers.iter().map(mapping)).collect()
}

/// It has no port, and a weight only if a rule changed it, so that all of an application's instances share a revision.
fn document_entry(provider: &Instance, own: &Instance, protocol: &str) -> (String, Value) {
    let key = ServiceKey::of(provider);
    let mut parameters = Labels::from_iter((provider.weight != own.weight).then(|| weight(provider)));
    parameters.insert("side".into(), "provider".into());
    let mut entry = json!({ "name": key.interface, "path": key.interface, PROTOCOL: protocol });
    for (field, value) in
        [(GROUP, key.group), (VERSION, key.version)].into_iter().filter(|(_, value)| !value.is_empty())
    {
        entry[field] = value.into();
        parameters.insert(field.into(), value.into());
    }
    entry["params"] = json!(parameters);
    (format!("{}:{protocol}", key.text()), entry)
}
