//! Refusing what would break other consumers' lookups, as far as the settings show it.

use std::collections::BTreeMap;

use super::{Layout, MAX_NODE_BYTES, RuleNodes, of};
use crate::model::Timestamp;
use crate::model::registry::{LayoutKind, Registry};
use crate::model::service::Service;
use crate::store::{Mode, Node, parent};

/// Where one service writes its instances.
#[derive(Default)]
pub struct Footprint(Vec<Place>);

struct Place {
    directory: String,
    layout: LayoutKind,
    /// The path of a node that no other service can share.
    sole: Option<String>,
}

/// The footprints of some services, which are known to fit together.
#[derive(Default)]
pub struct Directories {
    layouts: BTreeMap<String, LayoutKind>,
    /// The id that each sole path belongs to.
    owners: BTreeMap<String, String>,
}

/// Checks that a service can be written to each of its registries.
pub fn check(service: &Service) -> Result<(), String> {
    super::check_tags(&service.registration.instance)?;
    for layout in service.registries.iter().map(of) {
        layout.check(&service.registration)?;
        if nodes(&*layout, service).iter().any(|node| node.path.len() + node.data.len() > MAX_NODE_BYTES) {
            return Err(format!("this instance's node would be over the limit of {} KiB", MAX_NODE_BYTES >> 10));
        }
    }
    let mut directories = Directories::default();
    Footprint::of(service).0.iter().try_for_each(|place| {
        directories.check_directory(&place.directory, place.layout)?;
        directories.enter(service.id(), place);
        Ok(())
    })
}

fn nodes(layout: &dyn Layout, service: &Service) -> Vec<Node> {
    layout.encode(&service.registration, Timestamp(0), &RuleNodes::new())
}

impl Footprint {
    pub fn of(service: &Service) -> Self {
        let in_registry = |registry: &Registry| {
            let (layout, nodes) = (registry.layout, nodes(&*of(registry), service).into_iter());
            nodes.filter(|node| matches!(node.mode, Mode::Ephemeral | Mode::Sequential)).map(move |node| Place {
                directory: parent(&node.path).into(),
                layout,
                // Other layouts have the id in the path, or nothing in the data to disagree about.
                sole: (layout == LayoutKind::Dubbo && !node.data.is_empty()).then_some(node.path),
            })
        };
        Self(service.registries.iter().flat_map(in_registry).collect())
    }
}

impl Directories {
    /// Adds nothing of a service that does not fit.
    pub fn add(&mut self, id: &str, footprint: &Footprint) -> Result<(), String> {
        self.check(footprint, None)?;
        footprint.0.iter().for_each(|place| self.enter(id, place));
        Ok(())
    }

    /// The error names `whose` footprint this is, or else the service that it meets.
    pub fn check(&self, footprint: &Footprint, whose: Option<&str>) -> Result<(), String> {
        for Place { directory, layout, sole } in &footprint.0 {
            self.check_directory(directory, *layout)?;
            if let Some((path, owner)) = sole.as_ref().and_then(|path| self.owners.get_key_value(path)) {
                return Err(format!(
                    "{:?} has the node {path} too; list both under one service's `dubbo.interfaces`, or give each \
                     a `dubbo.application` of its own",
                    whose.unwrap_or(owner)
                ));
            }
        }
        Ok(())
    }

    fn enter(&mut self, id: &str, place: &Place) {
        self.layouts.insert(place.directory.clone(), place.layout);
        self.owners.extend(place.sole.clone().map(|path| (path, id.into())));
    }

    fn check_directory(&self, directory: &str, layout: LayoutKind) -> Result<(), String> {
        if let Some(other) = self.layouts.get(directory).copied().filter(|other| *other != layout) {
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
}
