//! Refusing what would break other consumers' lookups, as far as the settings show it.

use std::collections::BTreeMap;

use super::{MAX_NODE_BYTES, RuleNodes, of};
use crate::config::registry::LayoutKind;
use crate::config::service::Service;
use crate::model::Timestamp;
use crate::store::{Mode, Node, parent};

/// The directories that some services write their instances to.
#[derive(Default)]
pub struct Directories {
    layouts: BTreeMap<String, LayoutKind>,
    /// The id that each fixed path belongs to.
    owners: BTreeMap<String, String>,
}

/// Checks that a service can be written to each of its registries.
pub fn check(service: &Service) -> Result<(), String> {
    Directories::default().add(service)
}

impl Directories {
    /// Checks a service by itself, and beside those that were added before.
    pub fn add(&mut self, service: &Service) -> Result<(), String> {
        for registry in &service.registries {
            let layout = of(registry);
            layout.check(&service.registration)?;
            for node in layout.encode(&service.registration, Timestamp(0), &RuleNodes::new()) {
                if node.path.len() + node.data.len() > MAX_NODE_BYTES {
                    return Err(format!(
                        "this instance's node would be over the limit of {} KiB",
                        MAX_NODE_BYTES >> 10
                    ));
                }
                if matches!(node.mode, Mode::Ephemeral | Mode::Sequential) {
                    self.enter(parent(&node.path), registry.layout)?;
                    self.own(node, service.id(), registry.layout)?;
                }
            }
        }
        Ok(())
    }

    fn enter(&mut self, directory: &str, layout: LayoutKind) -> Result<(), String> {
        if let Some(other) = self.layouts.insert(directory.into(), layout).filter(|other| *other != layout) {
            let or_application = match [layout, other].contains(&LayoutKind::Dubbo) {
                true => ", give the service a `dubbo.application` of its own",
                false => "",
            };
            return Err(format!(
                "{} and {} nodes would share {directory}, and one node of the other kind makes a consumer's whole \
                 lookup fail. Give one registry another root{or_application}, or pick one with the service's \
                 `registries`",
                other.name(),
                layout.name()
            ));
        }
        let inside = format!("{directory}/");
        let inner = self.layouts.range(inside.clone()..).next().filter(|(inner, _)| inner.starts_with(&inside));
        let ancestors =
            directory.match_indices('/').filter_map(|(end, _)| self.layouts.get_key_value(&directory[..end]));
        let mut nestings = (ancestors.map(|(outer, kind)| (&**outer, *kind, directory)))
            .chain(inner.map(|(inner, _)| (directory, layout, &**inner)));
        match nestings.find(|(_, kind, _)| kind.reads_every_child()) {
            None => Ok(()),
            Some((outer, kind, inner)) => Err(format!(
                "{inner} would lie inside {outer}, where {} consumers take every child for an instance and fail; \
                 change a name or a root",
                kind.name()
            )),
        }
    }

    fn own(&mut self, node: Node, id: &str, layout: LayoutKind) -> Result<(), String> {
        // Other layouts have the id in the path, or nothing in the data to disagree about.
        if layout != LayoutKind::Dubbo || node.data.is_empty() {
            return Ok(());
        }
        match self.owners.insert(node.path.clone(), id.into()).filter(|other| other != id) {
            None => Ok(()),
            Some(other) => Err(format!(
                "{other:?} has the node {} too; list both under one service's `dubbo.interfaces`, or give each a \
                 `dubbo.application` of its own",
                node.path
            )),
        }
    }
}
