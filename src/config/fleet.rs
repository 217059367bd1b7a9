//! The `fleet` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::ensembles::Ensemble;
use super::registry::ZnodePath;
use super::value::{FromText, InvalidValue, Problem, Reader, Shape, Value};
use crate::model::registry::{LayoutKind, Registry};

const DEFAULT_ROOT: &str = "/zoocar";

/// The view's directories below its root.
pub const AGENTS: &str = "agents";
pub const COMMANDS: &str = "commands";
pub const REPLIES: &str = "replies";

/// Where the fleet view is, and this agent's part in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Fleet {
    pub root: String,
    pub publish: bool,
    pub commands: Commands,
    /// With this, nothing of the view is written or read. Only the default root can have one.
    pub overlap: Option<Overlap>,
}

/// Whether the agent obeys the commands that come through ZooKeeper.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Commands {
    Ignored,
    /// It obeys them only while an ACL limits who may send one.
    IfGuarded,
    Open,
}

/// A registry whose consumers would take the view's nodes for services or instances.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "the fleet view at {root} would share nodes with the registry at {}, whose consumers would see them; set \
     `fleet.root` to a path outside every registry, or set `fleet.publish` to false",
    if registry_root.is_empty() { "/" } else { registry_root }
)]
pub struct Overlap {
    root: String,
    registry_root: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FleetFile {
    /// The znode that holds the view, outside every registry's root. Default: /zoocar.
    root: Option<Value<ZnodePath>>,
    /// Whether to publish this agent, and the state of its services that are not registered. Default: true.
    publish: Option<Value<bool>>,
    /// `true` obeys drains and weights that come through ZooKeeper, unless anyone may send them, and `open` obeys
    /// even then. Default: false.
    commands: Option<Value<Commands>>,
}

impl FleetFile {
    /// The view is on the first of `ensembles`, which is empty if those are not valid.
    pub fn resolve(&self, registries: &[Registry], ensembles: &[Ensemble], reader: &Reader) -> Result<Fleet, Problem> {
        let root = reader.or(&self.root, ZnodePath(DEFAULT_ROOT.into()))?.0;
        let publish = reader.or(&self.publish, true)?;
        let commands = reader.or(&self.commands, Commands::Ignored)?;
        let is_beside_view = |registry: &&Registry| {
            ensembles.get(registry.ensemble.0).is_some_and(|own| own.identity().has_nodes_of(&ensembles[0].identity()))
        };
        let overlap = registries.iter().filter(is_beside_view).find_map(|registry| overlap(&root, registry));
        if let Some(value) = &self.root {
            if root.is_empty() || is_within(&root, "/zookeeper") {
                return Err(value.problem(format!("that znode is ZooKeeper's own; use one such as {DEFAULT_ROOT}")));
            }
            // A file from before the view existed must still load, so the default root only loses the view.
            if let Some(overlap) = overlap.as_ref().filter(|_| publish) {
                return Err(value.problem(overlap));
            }
        }
        if let Some(value) = &self.commands
            && commands != Commands::Ignored
            && !publish
        {
            return Err(value.problem("a sender finds an instance's agent in the view, so `commands` needs `publish`"));
        }
        Ok(Fleet { root, publish, commands, overlap })
    }
}

fn overlap(root: &str, registry: &Registry) -> Option<Overlap> {
    let mut registry_roots = vec![&registry.root];
    if registry.layout == LayoutKind::Dubbo {
        registry_roots.push(&registry.dubbo.application_root);
    }
    let directories = [AGENTS, COMMANDS, REPLIES].map(|name| format!("{root}/{name}"));
    let shares_nodes = |registry_root: &&String| {
        is_within(root, registry_root) || directories.iter().any(|directory| is_within(registry_root, directory))
    };
    let registry_root = registry_roots.into_iter().find(shares_nodes)?;
    Some(Overlap { root: root.into(), registry_root: registry_root.clone() })
}

fn is_within(path: &str, ancestor: &str) -> bool {
    path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl FromText for Commands {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        match bool::from_text(text) {
            Ok(true) => Ok(Self::IfGuarded),
            Ok(false) => Ok(Self::Ignored),
            Err(_) if text.trim().eq_ignore_ascii_case("open") => Ok(Self::Open),
            Err(_) => Err("use one of: true, false, open".into()),
        }
    }

    fn shape() -> Shape {
        Shape::BooleanOr("open")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::with;

    #[test]
    fn the_default_root_gives_way_to_any_registry_that_would_show_its_nodes() {
        for (registry, overlaps) in [
            ("{root: /services}", false),
            ("{root: /zoocar-prod}", false),
            ("{root: /zoocar/services}", false),
            ("{root: /}", true),
            ("{root: /zoocar}", true),
            ("{root: /zoocar/agents/eu}", true),
            ("{layout: plain, path: '/{name}/nodes'}", true),
            ("{layout: dubbo, application_root: /zoocar}", true),
        ] {
            assert_eq!(with(&format!("registries: [{registry}]")).fleet.overlap.is_some(), overlaps, "{registry}");
        }
    }

    #[test]
    fn commands_take_a_boolean_or_open() {
        for (text, expected) in [
            ("no", Commands::Ignored),
            ("true", Commands::IfGuarded),
            ("'True'", Commands::IfGuarded),
            ("OPEN", Commands::Open),
        ] {
            assert_eq!(with(&format!("fleet: {{commands: {text}}}")).fleet.commands, expected);
        }
    }
}
