//! A registry: where in ZooKeeper instances live, and in which layout.

use serde::{Deserialize, Serialize};

/// Stands for a service's name in a registry's `path`.
pub const PLACEHOLDER: &str = "{name}";

/// The name of the ensemble that the `zookeeper` section describes.
pub const MAIN_ENSEMBLE: &str = "zookeeper";

/// Words the subject of a fault so that it names its ensemble, unless that is the main one.
pub fn subject_in(ensemble: &str, subject: &str) -> String {
    if ensemble == MAIN_ENSEMBLE { subject.into() } else { format!("{subject} in {ensemble}") }
}

/// Stands for one ensemble for as long as the agent uses it, across restarts and under any name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EnsembleId(pub usize);

impl EnsembleId {
    /// The id of an agent's first ensemble. The files of release 0.1 belong to it.
    pub const FIRST: Self = Self(0);
}

/// One place in ZooKeeper with one layout. Lookups read every registry, and a service is written to those it names.
#[derive(Clone, Debug, PartialEq)]
pub struct Registry {
    /// What a service's `registries` list and a lookup call it. Several registries may share a name.
    pub name: String,
    pub ensemble: EnsembleId,
    /// Lookups prefer the lowest.
    pub priority: u32,
    /// Whether this host's services are written to it.
    pub register: bool,
    pub layout: LayoutKind,
    /// This has no trailing slash, so it is empty for ZooKeeper's own root.
    pub root: String,
    /// What follows a service's name in the `path` template, if there is one.
    pub tail: Option<String>,
    /// Where `curator` nodes carry tags, metadata, weight and zone: in a key of their own if true, nowhere if false,
    /// and otherwise in the `uriSpec`, which every version of Curator accepts.
    pub extras: Option<bool>,
    /// Whether `nerve` nodes have their JSON in their names too.
    pub encode_names: bool,
    pub dubbo: DubboRegistry,
}

/// Whose convention the nodes of a registry follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LayoutKind {
    Curator,
    Spring,
    Dubbo,
    Plain,
    Nerve,
    ServerSet,
}

impl LayoutKind {
    pub const NAMES: &[(&str, Self)] = &[
        Self::Curator.named(),
        Self::Spring.named(),
        Self::Dubbo.named(),
        Self::Plain.named(),
        Self::Nerve.named(),
        Self::ServerSet.named(),
    ];

    /// Returns the word for it in the config file.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Curator => "curator",
            Self::Spring => "spring",
            Self::Dubbo => "dubbo",
            Self::Plain => "plain",
            Self::Nerve => "nerve",
            Self::ServerSet => "serverset",
        }
    }

    const fn named(self) -> (&'static str, Self) {
        (self.name(), self)
    }

    /// Whether its consumers fail on a child that is no instance.
    pub fn reads_every_child(self) -> bool {
        matches!(self, Self::Curator | Self::Spring | Self::Dubbo)
    }
}

impl Registry {
    /// Whether both would hold the same nodes if they were in one ensemble.
    pub fn has_place_of(&self, other: &Self) -> bool {
        self.layout == other.layout && self.place() == other.place()
    }

    /// Tells apart two registries of one layout that hold different nodes.
    pub fn place(&self) -> String {
        match (&self.tail, self.layout) {
            (Some(tail), _) => format!("{}/{PLACEHOLDER}{tail}", self.root),
            (None, LayoutKind::Dubbo) => format!("{} {} {:?}", self.root, self.dubbo.application_root, self.dubbo.mode),
            (None, _) => self.root.clone(),
        }
    }
}

/// The settings that only the `dubbo` layout reads.
#[derive(Clone, Debug, PartialEq)]
pub struct DubboRegistry {
    pub mode: DubboMode,
    pub application_root: String,
}

/// The levels that are read and written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DubboMode {
    All,
    Interface,
    Application,
}

impl DubboMode {
    /// Returns the word for it in the config file.
    pub const fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Interface => "interface",
            Self::Application => "application",
        }
    }

    pub fn by_interface(self) -> bool {
        self != Self::Application
    }

    pub fn by_application(self) -> bool {
        self != Self::Interface
    }
}
