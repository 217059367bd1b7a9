//! Apache Dubbo: providers by interface, as URLs in node names, and by application, as Curator's nodes.

mod application;
mod decoder;
mod error;
mod provider;
mod rules;
mod url;
mod writer;

pub use self::error::{NodeError, ProviderError};
use super::tree::Tree;
use super::{CheckError, Decoder, Layout, RuleNodes};
use crate::model::labels::Labels;
use crate::model::registry::{DubboMode, Registry};
use crate::model::{Metadata, Registration, Timestamp, check_node_name};
use crate::store::{Format, Mode, NodeSpec, Parents};

/// The children of the root that are not interfaces.
const RESERVED: [&str; 3] = ["config", "mapping", "metadata"];

const APPLICATION: &str = "application";
const INTERFACE: &str = "interface";
const GROUP: &str = "group";
const VERSION: &str = "version";
const TIMESTAMP: &str = "timestamp";
const PROTOCOL: &str = "protocol";

/// The `dubbo` layout. A service's name can be an interface or an application.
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
    fn of(parameters: &'a Metadata) -> Self {
        let get = |key| parameters.get(key).unwrap_or_default();
        Self { interface: get(INTERFACE), group: get(GROUP), version: get(VERSION) }
    }

    /// The key as Dubbo writes it: `group/interface:version`.
    fn text(self) -> String {
        let slash = if self.group.is_empty() { "" } else { "/" };
        let colon = if self.version.is_empty() { "" } else { ":" };
        [self.group, slash, self.interface, colon, self.version].concat()
    }

    /// The key as the name of a rule's node has it: `interface:version:group`.
    fn rule_name(self) -> String {
        [self.interface, self.version, self.group].join(":")
    }
}

impl Dubbo {
    pub fn new(registry: &Registry) -> Self {
        let applications = Tree { root: registry.dubbo.application_root.clone(), tail: String::new() };
        Self { root: registry.root.clone(), applications, mode: registry.dubbo.mode }
    }

    /// The directory of one kind of URL for an interface, such as its `providers`.
    fn category(&self, interface: &str, category: &str) -> String {
        format!("{}/{}/{category}", self.root, url::encode(interface))
    }

    fn mappings(&self) -> String {
        format!("{}/mapping", self.root)
    }

    /// The node that lists the applications which provide an interface.
    fn mapping(&self, interface: &str) -> String {
        format!("{}/{interface}", self.mappings())
    }

    /// The path of a revision's metadata document. A foreign node can name a revision that makes no path.
    fn document(&self, application: &str, revision: &str) -> Option<String> {
        check_node_name(revision).ok()?;
        Some(format!("{}/metadata/{application}/{revision}", self.root))
    }

    /// The nodes with YAML rules for a provider: its application's, then its interface's, which win.
    fn rule_paths(&self, parameters: &Metadata) -> Vec<String> {
        let mut paths = Vec::new();
        if let Some(application) = parameters.get(APPLICATION) {
            paths.extend(self.rule_path(application));
        }
        let key = ServiceKey::of(parameters);
        if !key.interface.is_empty() {
            paths.extend(self.rule_path(&key.rule_name()));
        }
        paths
    }

    /// The node with the YAML rules for an application or an interface. `None` if the name makes no path.
    fn rule_path(&self, subject: &str) -> Option<String> {
        let name = [subject, rules::EXTENSION].concat();
        check_node_name(&name).ok()?;
        Some(format!("{}/config/dubbo/{name}", self.root))
    }
}

impl Layout for Dubbo {
    fn indexes(&self) -> Vec<String> {
        let mut indexes = Vec::new();
        if self.mode.by_interface() {
            indexes.push(self.root.clone());
        }
        if self.mode.by_application() {
            indexes.push(self.mappings());
            indexes.push(self.applications.root.clone());
        }
        indexes
    }

    fn service_name(&self, index: &str, child: String) -> Option<String> {
        if index != self.root {
            return Some(child);
        }
        url::decode(&child).filter(|name| !RESERVED.contains(&&**name) && check_node_name(name).is_ok())
    }

    fn decoder(&self, service: &str) -> Box<dyn Decoder> {
        Box::new(decoder::DubboDecoder::new(self.clone(), service))
    }

    fn check(&self, registration: &Registration) -> Result<(), CheckError> {
        writer::check(self, registration).map_err(CheckError::Dubbo)
    }

    fn encode(&self, registration: &Registration, since: Timestamp, rules: &RuleNodes) -> Vec<NodeSpec> {
        writer::encode(self, registration, since, rules)
    }

    fn rule_trees(&self, registration: &Registration) -> Vec<String> {
        writer::rule_trees(self, registration)
    }

    fn consumer(&self, service: &str, address: &str, agent: &str) -> Option<NodeSpec> {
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
        let node = NodeSpec::new(path, "", Mode::Ephemeral, Parents::Persistent);
        Some(node.guarded(&self.root, Format::DubboInterface))
    }
}
