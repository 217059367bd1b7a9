//! A registry's place among the others.

use crate::model::registry::EnsembleId;

/// A registry as lookups know it.
#[derive(Debug, Default, PartialEq)]
pub struct Rank {
    pub name: String,
    pub ensemble: EnsembleId,
    pub priority: u32,
    /// Its place among all registries in the settings.
    pub position: usize,
}
