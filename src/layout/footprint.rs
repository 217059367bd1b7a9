//! Where services write their nodes, and whether those places fit together.
//!
//! A node in the wrong directory can make every lookup of other consumers fail. This module finds the cases that the
//! settings alone show. What is already in ZooKeeper is judged with [`format`](super::format).

use std::collections::BTreeMap;

use super::{of, sample_nodes};
use crate::model::registry::{EnsembleId, LayoutKind};
use crate::model::service::Service;
use crate::store::{Mode, parent};

/// Where one service writes its instances.
#[derive(Default)]
pub struct Footprint(Vec<Place>);

struct Place {
    ensemble: EnsembleId,
    directory: String,
    layout: LayoutKind,
    /// The path of a node that no other service can share.
    exclusive_path: Option<String>,
}

/// The footprints of some services, which are known to fit together.
#[derive(Default)]
pub struct Footprints(BTreeMap<EnsembleId, Occupied>);

/// The places that are taken in one ensemble.
#[derive(Default)]
struct Occupied {
    directories: BTreeMap<String, Directory>,
    /// The id of the service that each exclusive path belongs to.
    owners: BTreeMap<String, String>,
}

struct Directory {
    layout: LayoutKind,
    /// How many places lie in it.
    places: usize,
}

/// Why two footprints, or two places of one, do not fit together.
#[derive(Debug, thiserror::Error)]
pub enum Conflict {
    #[error(
        "{} and {} nodes would share {directory}, and one node of the other kind makes a consumer's whole lookup \
         fail. Give one registry another root{}, or pick one with the service's `registries`",
        .existing.name(), .added.name(), dubbo_advice([*.existing, *.added])
    )]
    SharedDirectory { directory: String, existing: LayoutKind, added: LayoutKind },
    #[error(
        "{inner} would lie inside {outer}, where {} consumers take every child for an instance and fail; change a \
         name or a root",
        .outer_layout.name()
    )]
    NestedDirectory { inner: String, outer: String, outer_layout: LayoutKind },
    #[error(
        "{other_id:?} has the node {path} too; list both under one service's `dubbo.interfaces`, or give each a \
         `dubbo.application` of its own"
    )]
    SharedNode { path: String, other_id: String },
}

fn dubbo_advice(layouts: [LayoutKind; 2]) -> &'static str {
    if layouts.contains(&LayoutKind::Dubbo) { ", give the service a `dubbo.application` of its own" } else { "" }
}

impl Footprint {
    pub fn of(service: &Service) -> Self {
        let mut places = Vec::new();
        for registry in &service.registries {
            for node in sample_nodes(&*of(registry), &service.registration) {
                if !matches!(node.mode, Mode::Ephemeral | Mode::Sequential) {
                    continue;
                }
                let directory = parent(&node.path).into();
                // Other layouts have the id in the path, or nothing in the data to disagree about.
                let is_exclusive = registry.layout == LayoutKind::Dubbo && !node.data.is_empty();
                let exclusive_path = is_exclusive.then_some(node.path);
                places.push(Place { ensemble: registry.ensemble, directory, layout: registry.layout, exclusive_path });
            }
        }
        Self(places)
    }

    /// Checks that the service's own directories fit together.
    pub(super) fn check_alone(&self) -> Result<(), Conflict> {
        let mut earlier = Footprints::default();
        for place in &self.0 {
            let occupied = earlier.0.entry(place.ensemble).or_default();
            occupied.check_directory(&place.directory, place.layout)?;
            occupied.enter(place);
        }
        Ok(())
    }
}

impl Footprints {
    /// Adds the footprint of the service `id`. If it does not fit, nothing of it is added.
    pub fn add(&mut self, id: &str, footprint: &Footprint) -> Result<(), Conflict> {
        self.check(footprint)?;
        for place in &footprint.0 {
            let occupied = self.0.entry(place.ensemble).or_default();
            occupied.enter(place);
            if let Some(path) = &place.exclusive_path {
                occupied.owners.insert(path.clone(), id.into());
            }
        }
        Ok(())
    }

    /// Takes away a footprint that was added.
    pub fn remove(&mut self, footprint: &Footprint) {
        for place in &footprint.0 {
            let Some(occupied) = self.0.get_mut(&place.ensemble) else { continue };
            occupied.leave(place);
            if let Some(path) = &place.exclusive_path {
                occupied.owners.remove(path);
            }
        }
    }

    fn check(&self, footprint: &Footprint) -> Result<(), Conflict> {
        for place in &footprint.0 {
            let Some(occupied) = self.0.get(&place.ensemble) else { continue };
            occupied.check_directory(&place.directory, place.layout)?;
            if let Some(path) = &place.exclusive_path
                && let Some(owner) = occupied.owners.get(path)
            {
                return Err(Conflict::SharedNode { path: path.clone(), other_id: owner.clone() });
            }
        }
        Ok(())
    }
}

impl Occupied {
    fn enter(&mut self, place: &Place) {
        let vacant = Directory { layout: place.layout, places: 0 };
        self.directories.entry(place.directory.clone()).or_insert(vacant).places += 1;
    }

    fn leave(&mut self, place: &Place) {
        let Some(directory) = self.directories.get_mut(&place.directory) else { return };
        directory.places -= 1;
        if directory.places == 0 {
            self.directories.remove(&place.directory);
        }
    }

    fn check_directory(&self, directory: &str, layout: LayoutKind) -> Result<(), Conflict> {
        if let Some(&Directory { layout: existing, .. }) = self.directories.get(directory)
            && existing != layout
        {
            return Err(Conflict::SharedDirectory { directory: directory.into(), existing, added: layout });
        }
        for (end, _) in directory.match_indices('/') {
            let ancestor = &directory[..end];
            if let Some(outer) = self.directories.get(ancestor) {
                check_nesting(ancestor, outer.layout, directory)?;
            }
        }
        if let Some(descendant) = self.first_below(directory) {
            check_nesting(directory, layout, descendant)?;
        }
        Ok(())
    }

    fn first_below(&self, directory: &str) -> Option<&str> {
        let prefix = format!("{directory}/");
        let (next, _) = self.directories.range(prefix.clone()..).next()?;
        next.starts_with(&prefix).then_some(next)
    }
}

fn check_nesting(outer: &str, outer_layout: LayoutKind, inner: &str) -> Result<(), Conflict> {
    if outer_layout.reads_every_child() {
        return Err(Conflict::NestedDirectory { inner: inner.into(), outer: outer.into(), outer_layout });
    }
    Ok(())
}
