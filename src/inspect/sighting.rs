//! Evidence that a directory belongs to a registry.

use super::name_of;
use crate::layout::format::{self, Recognized};
use crate::store::{Format, Znode, parent};

/// A directory in which instances lie, or one that Dubbo keeps beside those.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    /// For Dubbo's interfaces this is a child of the interface's node, or `<root>/mapping`.
    pub directory: String,
    pub node: Recognized,
}

impl Sighting {
    /// Gives `None` unless the node is an instance beyond reasonable doubt.
    pub fn of(path: &str, node: &Znode) -> Option<Self> {
        let directory = parent(path);
        if node.has_children || directory.is_empty() {
            return None;
        }
        let node = format::recognize(name_of(path), node)?;
        if node.format == Format::DubboInterface && !format::is_dubbo_category(name_of(directory)) {
            return None;
        }
        Some(Self { directory: directory.into(), node })
    }

    /// Recognizes a Dubbo interface or root by the names of its children, which stay when there is no provider.
    pub(super) fn of_listing(path: &str, names: &[String]) -> Option<Self> {
        let has = |wanted: &str| names.iter().any(|name| name == wanted);
        let child = if format::are_dubbo_categories(names) && !path.is_empty() {
            "providers"
        } else if has("mapping") && (has("metadata") || has("config")) {
            "mapping"
        } else {
            return None;
        };
        Some(Self { directory: format!("{path}/{child}"), node: Recognized::plainly(Format::DubboInterface) })
    }

    /// Whether it is of a root's mappings, which by themselves make no registry.
    pub(super) fn is_of_mappings(&self) -> bool {
        self.node.format == Format::DubboInterface && name_of(&self.directory) == "mapping"
    }

    /// The root of Dubbo's interfaces, if the sighting is of those or of their mappings.
    pub(super) fn dubbo_root(&self) -> Option<&str> {
        if self.is_of_mappings() {
            Some(parent(&self.directory))
        } else if self.node.format == Format::DubboInterface {
            Some(parent(parent(&self.directory)))
        } else {
            None
        }
    }
}
