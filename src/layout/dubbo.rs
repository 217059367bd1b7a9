//! Apache Dubbo: providers by interface, as URLs in node names, and by application, as Curator's nodes.

mod application;
mod context;
mod decoder;
mod error;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod listing;
mod metadata_service;
mod nodes;
mod parameters;
mod profiles;
mod provider;
mod revisions;
mod routing;
mod rules;
mod url;
mod writer;

pub use self::error::{NodeError, ProviderError};
use super::format::{DUBBO_CATEGORIES as CATEGORIES, DUBBO_RESERVED as RESERVED};
use super::tree::Tree;
use super::{CheckError, Decoder, Layout, RuleNodes};
use crate::model::labels::Labels;
use crate::model::registry::{DubboMode, Registry};
use crate::model::{Registration, Timestamp, check_node_name};
use crate::store::{Format, Mode, NodeSpec, Parents};

const APPLICATION: &str = "application";
const INTERFACE: &str = "interface";
const GROUP: &str = "group";
const VERSION: &str = "version";
const TIMESTAMP: &str = "timestamp";
const PROTOCOL: &str = "protocol";
const DISABLED: &str = "disabled";
const TAG: &str = "dubbo.tag";

/// The `dubbo` layout. A service's name can be an interface or an application.
#[derive(Clone)]
pub struct Dubbo {
    root: String,
    applications: Tree,
    mode: DubboMode,
}

/// What a consumer asks for. An empty group or version is none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceKey<'a> {
    interface: &'a str,
    group: &'a str,
    version: &'a str,
}

impl ServiceKey<'_> {
    /// The key as Dubbo writes it: `group/interface:version`.
    fn text(self) -> String {
        let slash = if self.group.is_empty() { "" } else { "/" };
        let colon = if self.version.is_empty() { "" } else { ":" };
        [self.group, slash, self.interface, colon, self.version].concat()
    }

    /// The key as the name of a rule's node has it: `interface:version:group`. It is empty if there is no interface.
    fn rule_name(self) -> String {
        if self.interface.is_empty() {
            return String::new();
        }
        [self.interface, self.version, self.group].join(":")
    }
}

impl Dubbo {
    pub fn new(registry: &Registry) -> Self {
        let applications = Tree { root: registry.dubbo.application_root.clone(), tail: String::new() };
        Self { root: registry.root.clone(), applications, mode: registry.dubbo.mode }
    }

    /// Whether interfaces and applications lie side by side, as a registry's `group` puts them.
    fn has_shared_root(&self) -> bool {
        self.root == self.applications.root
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

    /// The paths of a revision's metadata document: where Java looks for it, and where dubbo-go 3.3 does.
    fn documents(&self, application: &str, revision: &str) -> [String; 2] {
        let root = &self.root;
        [format!("{root}/metadata/{application}/{revision}"), format!("{root}/{application}/{revision}")]
    }

    /// The config centre's node with one kind of rule for an application or an interface, if the name makes a path.
    fn rule_path(&self, subject: &str, ending: &str) -> Option<String> {
        if subject.is_empty() {
            return None;
        }
        let name = [subject, ending].concat();
        check_node_name(&name).ok()?;
        Some(format!("{}/config/dubbo/{name}", self.root))
    }
}

/// Refuses a node that holds no usable rule.
pub fn check_rule(path: &str, data: &[u8]) -> Result<(), NodeError> {
    rules::RuleNode::parse(path, data).map(drop)
}

impl Layout for Dubbo {
    fn indexes(&self) -> Vec<String> {
        let mut indexes = Vec::new();
        if self.mode.by_interface() {
            indexes.push(self.root.clone());
        }
        if self.mode.by_application() {
            indexes.push(self.applications.root.clone());
            indexes.push(self.mappings());
        }
        indexes.dedup();
        indexes
    }

    fn reads(&self, format: &Format) -> bool {
        matches!(format, Format::DubboInterface | Format::DubboApplication)
    }

    fn service_name(&self, index: &str, child: String) -> Option<String> {
        if index != self.root {
            return Some(child);
        }
        url::decode(&child).filter(|name| !RESERVED.contains(&&**name) && check_node_name(name).is_ok())
    }

    /// The root also has directories that are named after applications, with dubbo-go's documents or a group's members.
    fn evidence(&self, service: &str) -> Option<String> {
        // Nearly all interfaces have such a name, and are spared the read.
        let is_class_name = service.rsplit_once('.').is_some_and(|(_, class)| class.starts_with(char::is_uppercase));
        if is_class_name || self.mode.by_application() {
            return None;
        }
        Some(self.category(service, "providers"))
    }

    fn decoder(&self, service: &str) -> Box<dyn Decoder> {
        Box::new(decoder::DubboDecoder::new(self.clone(), service))
    }

    fn check(&self, registration: &Registration) -> Result<(), CheckError> {
        writer::check(self, registration).map_err(CheckError::Dubbo)
    }

    fn derived_name(&self, registration: &Registration) -> Option<String> {
        Some(writer::application(self, registration).into_owned())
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
