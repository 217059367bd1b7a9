//! The formats of instance nodes, and the directories that a write must look into first.

use std::fmt;

/// A directory that a registration writes to. Its consumers must be able to read a node of this format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbours {
    /// The registry's root, which is the directory or an ancestor of it.
    pub root: String,
    pub directory: String,
    pub format: Format,
}

/// The convention that a node follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    Curator(Payload),
    /// Curator's JSON with Spring's payload.
    Spring,
    /// Curator's JSON with Dubbo's payload.
    DubboApplication,
    /// Anything below Dubbo's own root: URLs, mappings and documents.
    DubboInterface,
    Plain,
    Nerve,
    ServerSet,
}

/// A Curator consumer casts every payload to the one class that it was built for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload {
    Null,
    /// The payload is null, and so are both ports.
    NullWithoutPort,
    /// Text, a number or a map.
    Untyped,
    Class(String),
}

impl Format {
    /// Whether its nodes hold Curator's JSON. Those consumers fail on any child that is not such an instance.
    pub fn is_curator_json(&self) -> bool {
        matches!(self, Self::Curator(_) | Self::Spring | Self::DubboApplication)
    }
}

impl fmt::Display for Format {
    /// Gives the word that `layout` takes in the configuration.
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Curator(_) => "curator",
            Self::Spring => "spring",
            Self::DubboApplication | Self::DubboInterface => "dubbo",
            Self::Plain => "plain",
            Self::Nerve => "nerve",
            Self::ServerSet => "serverset",
        })
    }
}
