//! Apache Dubbo: providers by interface, as URLs in node names, and by application, as Curator's nodes.

mod application;
mod reader;
mod rules;
mod source;
mod url;
mod writer;

pub use self::application::PAYLOAD_CLASS;
use super::tree::Tree;
use super::{Layout, Reader, RuleNodes};
use crate::model::labels::{self, Labels};
use crate::model::registry::{DubboMode, Registry};
use crate::model::{Instance, Metadata, Registration, Timestamp, check_node_name};
use crate::store::{Format, Mode, Node, Parents};

/// The children of the root that are not interfaces.
const RESERVED: [&str; 3] = ["config", "mapping", "metadata"];

const APPLICATION: &str = "application";
const INTERFACE: &str = "interface";
const GROUP: &str = "group";
const VERSION: &str = "version";
const TIMESTAMP: &str = "timestamp";
const PROTOCOL: &str = "protocol";

#[derive(Clone)]
pub struct Dubbo {
    root: String,
    applications: Tree,
    mode: DubboMode,
}

/// What a consumer asks for. An empty group or version is none.
#[derive(Clone, Copy)]
struct ServiceKey<'a> {
    interface: &'a str,
    group: &'a str,
    version: &'a str,
}

impl<'a> ServiceKey<'a> {
    fn of(instance: &'a Instance) -> Self {
        let get = |key| instance.metadata.get(key).unwrap_or_default();
        Self { interface: get(INTERFACE), group: get(GROUP), version: get(VERSION) }
    }

    /// `group/interface:version`.
    fn text(self) -> String {
        let (slash, colon) =
            (if self.group.is_empty() { "" } else { "/" }, if self.version.is_empty() { "" } else { ":" });
        [self.group, slash, self.interface, colon, self.version].concat()
    }

    /// `interface:version:group`.
    fn rule_name(self) -> String {
        [self.interface, self.version, self.group].join(":")
    }
}

impl Dubbo {
    pub fn new(registry: &Registry) -> Self {
        let applications = Tree { root: registry.dubbo.application_root.clone(), tail: String::new() };
        Self { root: registry.root.clone(), applications, mode: registry.dubbo.mode }
    }

    fn category(&self, interface: &str, category: &str) -> String {
        format!("{}/{}/{category}", self.root, url::encode(interface))
    }

    fn mappings(&self) -> String {
        format!("{}/mapping", self.root)
    }

    fn mapping(&self, interface: &str) -> String {
        format!("{}/{interface}", self.mappings())
    }

    /// `None` if the parts, which can come from a foreign node, make no path.
    fn document(&self, application: &str, revision: &str) -> Option<String> {
        check_node_name(revision).ok().map(|()| format!("{}/metadata/{application}/{revision}", self.root))
    }

    /// The nodes with YAML rules for a provider: its application's, then its interface's, which win.
    fn rule_paths(&self, provider: &Instance) -> impl Iterator<Item = String> {
        let key = Some(ServiceKey::of(provider)).filter(|key| !key.interface.is_empty());
        let subjects = [provider.metadata.get(APPLICATION).map(String::from), key.map(ServiceKey::rule_name)];
        let names = subjects.into_iter().flatten().map(|subject| subject + rules::EXTENSION);
        names.filter(|name| check_node_name(name).is_ok()).map(|name| format!("{}/config/dubbo/{name}", self.root))
    }
}

impl Layout for Dubbo {
    fn indexes(&self) -> Vec<String> {
        let by_interface = self.mode.by_interface().then(|| self.root.clone());
        let by_application = self.mode.by_application().then(|| [self.mappings(), self.applications.root.clone()]);
        by_interface.into_iter().chain(by_application.into_iter().flatten()).collect()
    }

    fn service_name(&self, index: &str, child: String) -> Option<String> {
        if index != self.root {
            return Some(child);
        }
        url::decode(&child).filter(|name| !RESERVED.contains(&&**name) && check_node_name(name).is_ok())
    }

    fn reader(&self, service: &str) -> Box<dyn Reader> {
        Box::new(reader::DubboReader::new(self.clone(), service))
    }

    fn check(&self, registration: &Registration) -> Result<(), String> {
        writer::check(self, registration)
    }

    fn encode(&self, registration: &Registration, since: Timestamp, rules: &RuleNodes) -> Vec<Node> {
        writer::encode(self, registration, since, rules)
    }

    fn rule_trees(&self, registration: &Registration) -> Vec<String> {
        writer::rule_trees(self, registration)
    }

    fn consumer(&self, service: &str, address: &str, agent: &str) -> Option<Node> {
        writer::check_interface(service).ok()?;
        let parameters = [
            (APPLICATION, "zoocar"),
            ("category", "consumers"),
            ("check", "false"),
            (INTERFACE, service),
            ("side", "consumer"),
            ("zoocar.agent", agent),
        ];
        let parameters: Labels = parameters.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let name = url::node_name("consumer", &url::host(address), service, &parameters);
        let path = format!("{}/{name}", self.category(service, "consumers"));
        Some(Node::new(path, "", Mode::Ephemeral, Parents::Persistent).guarded(&self.root, Format::DubboInterface))
    }
}

/// Whether a node's name is the URL of a provider, a consumer or a rule.
pub fn is_url(name: &str) -> bool {
    let Some((protocol, rest)) = name.split_once("%3A%2F%2F") else { return false };
    if matches!(protocol, "consumer" | "override" | "route" | "condition") {
        return true;
    }
    let authority = rest.split("%2F").next().and_then(url::decode).unwrap_or_default();
    authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

/// Takes what a provider's parameters say about it.
pub fn apply<'a>(parameters: impl Iterator<Item = (&'a str, &'a str)>, instance: &mut Instance) {
    let metadata: Metadata = parameters.filter(|(key, value)| !is_plumbing(key) && !value.is_empty()).collect();
    instance.enabled = metadata.get("enabled").is_none_or(is_true) && !metadata.get("disabled").is_some_and(is_true);
    labels::apply(metadata, instance);
}

/// Parameters that say nothing to a caller, and would be most of a large list.
fn is_plumbing(key: &str) -> bool {
    matches!(key, "anyhost" | "background" | "category" | "deprecated" | "dubbo" | "dynamic" | "generic" | "pid")
        || matches!(key, "side" | "service-name-mapping" | "prefer.serialization" | "meta-v" | "REGISTRY_CLUSTER")
        || matches!(key, "methods" | application::ENDPOINTS | "dubbo.metadata-service.url-params")
}

/// Java's `parseBoolean`.
fn is_true(text: &str) -> bool {
    text.eq_ignore_ascii_case("true")
}
