//! The `registries` section: where in ZooKeeper instances live, and in which layout.

use serde::Deserialize;

use super::value::{FromText, List, Problem, Reader, Value, one_of};
use crate::model::check_node_name;

const MAX_REGISTRIES: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Registry {
    /// What a service's `registries` list calls it.
    pub name: String,
    pub layout: LayoutKind,
    /// Empty for ZooKeeper's own root.
    pub root: String,
    /// Whether `curator` nodes carry tags, metadata, weight and zone. `None` when the file does not say.
    pub extras: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LayoutKind {
    Curator,
    Spring,
}

impl LayoutKind {
    const NAMES: &[(&str, Self)] = &[("curator", Self::Curator), ("spring", Self::Spring)];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, kind)| *kind == self).map_or("", |(name, _)| name)
    }

    fn default_root(self) -> &'static str {
        match self {
            Self::Curator | Self::Spring => "/services",
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegistryFile {
    name: Option<Value<String>>,
    layout: Option<Value<LayoutKind>>,
    root: Option<Value<ZnodePath>>,
    extras: Option<Value<bool>>,
}

impl RegistryFile {
    fn resolve(&self, reader: &Reader) -> Result<Registry, Problem> {
        let layout = reader.or(&self.layout, LayoutKind::Curator)?;
        Ok(Registry {
            name: reader.or(&self.name, layout.name().into())?,
            layout,
            root: reader.or(&self.root, ZnodePath(layout.default_root().into()))?.0,
            extras: reader.optional(&self.extras)?,
        })
    }
}

impl Registry {
    pub fn resolve_all(list: &List<RegistryFile>, reader: &Reader) -> Result<Vec<Self>, Problem> {
        let Some(entries) = list.entries("registries")? else {
            return Ok(vec![RegistryFile::default().resolve(reader)?]);
        };
        if !(1..=MAX_REGISTRIES).contains(&entries.len()) {
            return Err(list.problem(format!("give 1 to {MAX_REGISTRIES} registries, or leave the key out")));
        }
        let mut registries: Vec<Self> = Vec::new();
        for entry in entries {
            let registry = entry.value.resolve(reader)?;
            if registries.iter().any(|earlier| (earlier.layout, &earlier.root) == (registry.layout, &registry.root)) {
                return Err(Problem::at(entry.referenced, "this registry is listed twice; keep one"));
            }
            registries.push(registry);
        }
        Ok(registries)
    }
}

impl FromText for LayoutKind {
    fn from_text(text: &str) -> Result<Self, String> {
        one_of(text, Self::NAMES)
    }
}

/// A path with a leading slash and no trailing one, whichever way it was written.
pub struct ZnodePath(pub String);

impl FromText for ZnodePath {
    fn from_text(text: &str) -> Result<Self, String> {
        let names = text.trim().split('/').filter(|name| !name.is_empty());
        names.map(|name| check_node_name(name).map(|()| format!("/{name}"))).collect::<Result<_, _>>().map(Self)
    }
}
