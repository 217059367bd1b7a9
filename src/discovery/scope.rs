//! The registries that some lists were read from.

use serde::{Deserialize, Serialize};

use crate::model::registry::Registry;

/// Names and instances are kept by their registry's position in a scope. When the settings change, what was read from
/// the registries that remain is still of use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    chroot: String,
    /// The layout and the place of each.
    registries: Vec<(String, String)>,
}

impl Scope {
    pub fn new<'a>(chroot: &str, registries: impl IntoIterator<Item = &'a Registry>) -> Self {
        let registries = registries.into_iter().map(|registry| (registry.layout.name().into(), registry.place()));
        Self { chroot: chroot.into(), registries: registries.collect() }
    }

    pub fn chroot(&self) -> &str {
        &self.chroot
    }

    pub fn len(&self) -> usize {
        self.registries.len()
    }

    /// For each of this scope's registries, its position in `other`.
    pub fn positions_in(&self, other: &Self) -> Vec<Option<usize>> {
        if self.chroot != other.chroot {
            return vec![None; self.len()];
        }
        self.registries.iter().map(|own| other.registries.iter().position(|theirs| theirs == own)).collect()
    }
}
