//! The routing profiles among a service's providers, kept so that a census need not visit every provider.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::routing::{Census, Profile};

/// The hash of a host and a port.
pub type Place = u64;

#[derive(Default)]
pub struct Profiles {
    by_place: BTreeMap<Place, Box<[Arc<Profile>]>>,
    /// How many providers have each.
    counts: BTreeMap<Arc<Profile>, usize>,
}

impl Profiles {
    /// Replaces those of the providers at one place.
    pub fn set(&mut self, place: Place, profiles: impl Iterator<Item = Profile>) {
        let new = Box::from_iter(profiles.map(|profile| self.add(profile)));
        let old = if new.is_empty() { self.by_place.remove(&place) } else { self.by_place.insert(place, new) };
        for profile in old.unwrap_or_default() {
            match self.counts.get_mut(&profile) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = self.counts.remove(&profile),
            }
        }
    }

    fn add(&mut self, profile: Profile) -> Arc<Profile> {
        let entry = self.counts.entry(Arc::new(profile));
        let shared = entry.key().clone();
        *entry.or_default() += 1;
        shared
    }

    pub fn census(&self) -> Census {
        Census::of(self.counts.keys().map(|profile| &**profile))
    }
}
