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

impl Rank {
    /// The id by which one of its instances goes while an earlier site has a namesake.
    pub fn qualify(&self, id: &str) -> String {
        format!("{id}@{}", self.name)
    }

    /// Undoes [`Self::qualify`].
    pub fn unqualify<'a>(&self, id: &'a str) -> Option<&'a str> {
        id.strip_suffix(&self.name)?.strip_suffix('@')
    }
}
