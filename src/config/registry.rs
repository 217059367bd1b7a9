//! The `registries` section: where in ZooKeeper instances live, and in which layout.

use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{FromText, InvalidValue, Keyword, List, Problem, Reader, Value};
use crate::model::check_node_name;
use crate::model::registry::{DubboMode, DubboRegistry, EnsembleId, LayoutKind, PLACEHOLDER, Registry};

pub const MAX_REGISTRIES: usize = 16;

impl LayoutKind {
    fn default_root(self) -> &'static str {
        match self {
            Self::Curator | Self::Spring => "/services",
            Self::Dubbo => "/dubbo",
            Self::Plain => "/service",
            Self::Nerve => "/nerve/services",
            Self::ServerSet => "/serversets",
        }
    }

    /// Refuses a key that is given but belongs to other layouts.
    fn check_key<T>(self, key: &str, value: &Option<Value<T>>, layouts: &[Self]) -> Result<(), Problem> {
        let Some(value) = value else { return Ok(()) };
        if layouts.contains(&self) {
            return Ok(());
        }
        let names: Vec<_> = layouts.iter().map(|layout| layout.name()).collect();
        Err(value.problem(format!("`{key}` is not for the {} layout, only for: {}", self.name(), names.join(", "))))
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegistryFile {
    /// What a service's `registries` list and a lookup's `registry` call it. Default: its layout.
    name: Option<Value<String>>,
    /// The one of `ensembles` that it is in. Default: that of `zookeeper`.
    ensemble: Option<Value<String>>,
    /// A lookup uses the registries with the lowest priority that have an instance for it. Default: 1.
    priority: Option<Value<u32>>,
    /// Whether this host's services are written to it. With false it is only read. Default: true.
    register: Option<Value<bool>>,
    /// Whose format the nodes are in. Default: curator.
    layout: Option<Value<LayoutKind>>,
    /// The znode that holds the services. Default: the layout's usual one, such as /services.
    root: Option<Value<ZnodePath>>,
    /// For `plain`, `nerve` and `serverset`, instead of `root`: a path with `{name}` as one of its parts.
    path: Option<Value<PathTemplate>>,
    /// For `curator`: true puts tags, metadata, weight and zone in a key that Curator before 4.0 rejects, and false
    /// leaves them out. Default: they are carried in a form that every Curator accepts.
    extras: Option<Value<bool>>,
    /// For `nerve`: whether nodes have their JSON in their names too. Default: false.
    encode_names: Option<Value<bool>>,
    /// For `dubbo`: the levels of discovery to read and write. Default: all.
    mode: Option<Value<DubboMode>>,
    /// For `dubbo`: the znode that holds the applications. Default: /services beside /dubbo, and otherwise `root`.
    application_root: Option<Value<ZnodePath>>,
}

impl RegistryFile {
    fn ensemble(&self, known: &[&str], reader: &Reader) -> Result<EnsembleId, Problem> {
        let (Some(value), Some(name)) = (&self.ensemble, reader.optional(&self.ensemble)?) else {
            return Ok(EnsembleId::default());
        };
        match known.iter().position(|known| *known == name) {
            Some(position) => Ok(EnsembleId(position)),
            None => Err(value.problem(format!(
                "no ensemble is named {name:?}; add it to `ensembles`, or use one of: {}",
                known.join(", ")
            ))),
        }
    }

    fn resolve(&self, ensembles: &[&str], reader: &Reader) -> Result<Registry, Problem> {
        use LayoutKind::{Curator, Dubbo, Nerve, Plain, ServerSet};
        let layout = reader.or(&self.layout, Curator)?;
        layout.check_key("path", &self.path, &[Plain, Nerve, ServerSet])?;
        layout.check_key("encode_names", &self.encode_names, &[Nerve])?;
        layout.check_key("mode", &self.mode, &[Dubbo])?;
        layout.check_key("application_root", &self.application_root, &[Dubbo])?;
        let (root, tail) = match (reader.optional(&self.path)?, &self.root) {
            (Some(_), Some(root)) => return Err(root.problem("give `root` or `path`, not both")),
            (Some(PathTemplate { root, tail }), None) => (root, Some(tail)),
            (None, root) => (reader.or(root, ZnodePath(layout.default_root().into()))?.0, None),
        };
        if let Some(value) = &self.root
            && root.contains(PLACEHOLDER)
        {
            return Err(value.problem(format!("a root has no {PLACEHOLDER}; a template goes under `path`")));
        }
        // A registry's `group` in Dubbo moves the interfaces and the applications to one root.
        let has_group = layout == Dubbo && root != layout.default_root();
        let application_root = if has_group { &root } else { Curator.default_root() };
        let dubbo = DubboRegistry {
            mode: reader.or(&self.mode, DubboMode::All)?,
            application_root: reader.or(&self.application_root, ZnodePath(application_root.into()))?.0,
        };
        Ok(Registry {
            name: reader.or(&self.name, layout.name().into())?,
            ensemble: self.ensemble(ensembles, reader)?,
            priority: reader.or(&self.priority, 1)?,
            register: reader.or(&self.register, true)?,
            layout,
            root,
            tail,
            extras: reader.optional(&self.extras)?,
            encode_names: reader.or(&self.encode_names, false)?,
            dubbo,
        })
    }
}

impl Registry {
    /// `ensembles` has the names of the file's ensembles, in the order of their ids.
    pub fn resolve_all(list: &List<RegistryFile>, ensembles: &[&str], reader: &Reader) -> Result<Vec<Self>, Problem> {
        let Some(entries) = list.entries("registries")? else {
            return Ok(vec![RegistryFile::default().resolve(ensembles, reader)?]);
        };
        if !(1..=MAX_REGISTRIES).contains(&entries.len()) {
            return Err(list.problem(format!("give 1 to {MAX_REGISTRIES} registries, or leave the key out")));
        }
        let mut registries: Vec<Self> = Vec::new();
        for entry in entries {
            let registry = entry.value.resolve(ensembles, reader)?;
            let is_same = |earlier: &Self| earlier.ensemble == registry.ensemble && earlier.has_place_of(&registry);
            if registries.iter().any(is_same) {
                return Err(Problem::at(entry.referenced, "this registry is listed twice; keep one"));
            }
            registries.push(registry);
        }
        Ok(registries)
    }
}

impl Keyword for LayoutKind {
    const WORDS: &[(&str, Self)] = Self::NAMES;
}

/// A path with a leading slash and no trailing one, whichever way it was written.
pub struct ZnodePath(pub String);

impl FromText for ZnodePath {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let mut path = String::new();
        for name in text.trim().split('/').filter(|name| !name.is_empty()) {
            check_node_name(name).map_err(InvalidValue::because)?;
            path.push('/');
            path.push_str(name);
        }
        Ok(Self(path))
    }
}

/// A service's directory, as the parts before and after its name.
pub struct PathTemplate {
    root: String,
    tail: String,
}

impl FromText for PathTemplate {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let path = ZnodePath::from_text(text)?.0;
        if let Some((root, tail)) = path.split_once(&format!("/{PLACEHOLDER}")) {
            let is_whole_part = tail.is_empty() || tail.starts_with('/');
            let has_other_brace = root.contains('{') || tail.contains('{');
            if is_whole_part && !has_other_brace {
                return Ok(Self { root: root.into(), tail: tail.into() });
            }
        }
        Err(InvalidValue::because(format!(
            "one whole part of the path must be {PLACEHOLDER}, as in /nerve/services/{PLACEHOLDER}/services"
        )))
    }
}
