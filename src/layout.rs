//! The conventions by which fleets store instances in ZooKeeper, each as a pure codec.

mod availability;
mod curator;
mod dubbo;
mod error;
mod extensions;
mod footprint;
pub mod format;
mod nerve;
mod parse;
mod payloads;
mod plain;
pub mod secrets;
mod serverset;
mod spring;
mod tree;
mod uri_spec;

use std::collections::BTreeMap;
use std::sync::Arc;

#[cfg(any(test, feature = "fuzz"))]
pub use self::dubbo::fuzz;
use self::error::TooManyTags;
pub use self::error::{CheckError, DecodeError};
pub use self::footprint::{Conflict, Footprint, Footprints};
use self::tree::Tree;
use crate::model::registry::{LayoutKind, Registry};
use crate::model::service::Service;
use crate::model::{Endpoint, Instance, Registration, Timestamp};
use crate::store::{Format, NodeSpec, Znode};

/// Larger instance nodes are neither written nor decoded.
pub const MAX_NODE_BYTES: usize = 64 << 10;
/// A tag takes many times its length in memory, so instances with more are neither written nor decoded.
const MAX_TAGS: usize = 1024;

/// One convention for storing instances, bound to one registry's paths.
///
/// A layout does no I/O and reads no clock. It names the paths to read, and turns instances into nodes and back.
pub trait Layout: Send + Sync {
    /// The directories whose children name the services.
    fn indexes(&self) -> Vec<String>;

    /// Whether nodes of this format are meant for it.
    fn reads(&self, format: &Format) -> bool;

    /// The service that a child of one of them stands for, if any.
    fn service_name(&self, _index: &str, child: String) -> Option<String> {
        Some(child)
    }

    /// A node without which a name in the index is no service. It is `None` if the name is enough.
    fn evidence(&self, _service: &str) -> Option<String> {
        None
    }

    /// A decoder for one service, which has seen no node yet.
    fn decoder(&self, service: &str) -> Box<dyn Decoder>;

    /// A further subtree for the decoder. Few services have one, so it is watched only once an index lists it.
    fn optional_tree(&self, _service: &str) -> Option<String> {
        None
    }

    /// Whether the layout's own consumers can read an instance that has no port.
    fn takes_no_port(&self) -> bool {
        false
    }

    /// Whether its nodes have a place for an instance's weight.
    fn carries_weight(&self) -> bool {
        true
    }

    /// Refuses an instance whose nodes the layout's own consumers would misread, or fail on.
    fn check(&self, _registration: &Registration) -> Result<(), CheckError> {
        Ok(())
    }

    /// A name under which the layout registers an instance, and which its settings need not mention.
    fn derived_name(&self, _registration: &Registration) -> Option<String> {
        None
    }

    /// The nodes that publish an instance, which came into service at `since`.
    ///
    /// A disabled instance has no node where consumers would call it.
    fn encode(&self, registration: &Registration, since: Timestamp, rules: &RuleNodes) -> Vec<NodeSpec>;

    /// The subtrees in which operators put rules that a provider must apply to its own nodes.
    fn rule_trees(&self, _registration: &Registration) -> Vec<String> {
        Vec::new()
    }

    /// The node by which a consumer shows that it uses a service. `agent` tells apart two agents at one address.
    fn consumer(&self, _service: &str, _address: &str, _agent: &str) -> Option<NodeSpec> {
        None
    }
}

/// Turns one service's nodes in one registry into records.
///
/// The caller passes every node of the [`new_trees`](Self::new_trees) to [`read`](Self::read) until there are no new
/// trees, and then calls [`finish`](Self::finish). After a change it does the same with the nodes that changed.
pub trait Decoder: Send {
    /// The subtrees to watch and read from now on. Each is given once, and a node that was read can bring up more.
    fn new_trees(&mut self) -> Vec<String>;

    /// The name whose instances may be missed if this node cannot be read: the service's own, or one nested below it.
    fn hidden_name(&self, path: &str) -> Option<String>;

    /// Whether the node is of use even if it is larger than [`MAX_NODE_BYTES`].
    fn is_document(&self, _path: &str) -> bool {
        false
    }

    /// The transaction in which the node's instance last registered. Some writers rewrite their nodes as a heartbeat.
    fn registered_in(&self, node: &Znode) -> i64 {
        node.stamp.created
    }

    /// The node below which other services may be nested, if the layout has such names.
    fn nests_below(&self) -> Option<String> {
        None
    }

    /// Takes a node as it is now, or `None` if it is gone.
    fn read(&mut self, path: Arc<str>, node: Option<&Znode>, emit: Emit);

    /// Emits what had to wait for other nodes. Call it once there are no new trees.
    fn finish(&mut self, _emit: Emit) {}

    /// What only instances can tell, and have not told yet. Only a load waits for the answers, and briefly.
    fn questions(&self) -> Vec<Question> {
        Vec::new()
    }

    /// Takes the outcome of the question with this key. Like a node that was read, it can bring up new trees.
    fn answer(&mut self, _key: &str, _answer: Answer) {}

    /// What the records of the last [`finish`](Self::finish) leave out of account.
    fn notices(&self) -> Vec<Notice> {
        Vec::new()
    }
}

/// A POST over HTTP/2 without TLS, to which each of some instances would give the same reply.
pub struct Question {
    /// The reply to one key never changes, and serves every service that asks.
    pub key: String,
    /// There is at least one.
    pub endpoints: Vec<Endpoint>,
    pub path: &'static str,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Refuses a reply's body that is no answer.
    pub check: fn(&[u8]) -> Result<(), DecodeError>,
}

/// The body of the reply to a [`Question`], or why there is none yet.
pub type Answer<'a> = Result<&'a [u8], &'a dyn std::error::Error>;

/// Something that the fleet's own consumers know or do, and that lookups cannot.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// The node that it is about.
    pub path: String,
    pub text: String,
    /// Whether the list rests on a guess that an answer is about to settle.
    pub is_provisional: bool,
}

/// Takes a key, which is usually a path, and what replaces all that was emitted under it before.
pub type Emit<'a> = &'a mut dyn FnMut(Arc<str>, Decoded);

/// What a node means. It is `Ok(None)` if the node is gone or is no instance, and an error if the node is skipped.
pub type Decoded = Result<Option<Record>, DecodeError>;

/// The data of the nodes in some [`Layout::rule_trees`], by path.
pub type RuleNodes = BTreeMap<String, Vec<u8>>;

/// One instance of a service.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// The whole name, such as `com/example/orders`, of an instance that is nested below the service.
    pub nested: Option<Box<str>>,
    pub instance: Instance,
}

impl Record {
    /// Takes an instance as its node describes it, and separates its extensions from the app's own metadata.
    pub fn new(nested: Option<Box<str>>, mut instance: Instance) -> Self {
        extensions::separate(&mut instance);
        Self { nested, instance }
    }
}

/// A local instance in all of its registries.
#[derive(Clone, Debug, PartialEq)]
pub struct Publication {
    pub registration: Registration,
    pub registries: Vec<Registry>,
    pub since: Timestamp,
}

impl Publication {
    pub fn nodes(&self, rules: &RuleNodes) -> Arc<[NodeSpec]> {
        let layouts = self.registries.iter().map(of);
        layouts.flat_map(|layout| layout.encode(&self.registration, self.since, rules)).collect()
    }

    /// The [`Layout::rule_trees`] of all of its registries.
    pub fn rule_trees(&self) -> Vec<String> {
        self.registries.iter().flat_map(|registry| of(registry).rule_trees(&self.registration)).collect()
    }
}

/// The layout in which a registry stores its instances.
pub fn of(registry: &Registry) -> Arc<dyn Layout> {
    let tree = Tree { root: registry.root.clone(), tail: registry.tail.clone().unwrap_or_default() };
    match registry.layout {
        LayoutKind::Curator => Arc::new(curator::Curator { tree, extras: registry.extras }),
        LayoutKind::Spring => Arc::new(spring::Spring(tree)),
        LayoutKind::Dubbo => Arc::new(dubbo::Dubbo::new(registry)),
        LayoutKind::Plain => Arc::new(plain::Plain(tree)),
        LayoutKind::Nerve => Arc::new(nerve::Nerve::new(registry)),
        LayoutKind::ServerSet => Arc::new(serverset::ServerSet(tree)),
    }
}

/// Checks that a service can be written to each of its registries, as far as its own settings show.
pub fn check(service: &Service) -> Result<(), CheckError> {
    check_tags(&service.registration.instance)?;
    for registry in &service.registries {
        let layout = of(registry);
        if service.registration.instance.port.is_none() && !layout.takes_no_port() {
            return Err(CheckError::NoPort { registry: registry.name.clone(), layout: registry.layout.name() });
        }
        layout.check(&service.registration)?;
        let nodes = sample_nodes(&*layout, &service.registration);
        if nodes.iter().any(|node| node.path.len() + node.data.len() > MAX_NODE_BYTES) {
            return Err(CheckError::TooLarge);
        }
    }
    Footprint::of(service).check_alone()?;
    Ok(())
}

/// Every name under which a service can be found. Whoever registers it must be free to claim each of them.
pub fn claimed_names(service: &Service) -> Vec<String> {
    let Registration { name, dubbo, .. } = &service.registration;
    let mut names = Vec::from_iter([name].into_iter().chain(&dubbo.interfaces).chain(&dubbo.application).cloned());
    names.extend(service.registries.iter().filter_map(|registry| of(registry).derived_name(&service.registration)));
    names
}

/// Refuses a node of the [`Layout::rule_trees`] that holds no usable rule. Only Dubbo has such trees.
pub fn check_rule(path: &str, node: &Znode) -> Result<(), DecodeError> {
    Ok(dubbo::check_rule(path, within_limit(node)?)?)
}

/// The nodes of a registration with no time and no rules, which show where it is written and how large it is.
fn sample_nodes(layout: &dyn Layout, registration: &Registration) -> Vec<NodeSpec> {
    layout.encode(registration, Timestamp(0), &RuleNodes::new())
}

/// A node's data, unless there is too much of it to decode.
fn within_limit(node: &Znode) -> Result<&[u8], DecodeError> {
    if node.size() > MAX_NODE_BYTES {
        return Err(DecodeError::TooLarge);
    }
    Ok(&node.data)
}

fn check_tags(instance: &Instance) -> Result<(), TooManyTags> {
    if instance.tags.len() > MAX_TAGS {
        return Err(TooManyTags);
    }
    Ok(())
}

#[cfg(test)]
mod tests;
