//! The part of the desired state that one ensemble's reconciler has taken in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Changed, Claim, Cursor, Desired, Share};
use crate::model::registry::EnsembleId;

/// A copy of the claims that want nodes in the ensemble.
pub struct Adopted {
    ensemble: EnsembleId,
    pub revision: u64,
    cursor: Cursor,
    claims: BTreeMap<Arc<str>, Claim>,
}

impl Adopted {
    pub fn new(ensemble: EnsembleId) -> Self {
        Self { ensemble, revision: 0, cursor: Cursor::default(), claims: BTreeMap::new() }
    }

    pub fn get(&self, id: &str) -> Option<(&Claim, &Share)> {
        let claim = self.claims.get(id)?;
        Some((claim, claim.share(self.ensemble)?))
    }

    /// Catches up with `desired`, and gives the ids whose claims have changed by that.
    pub fn follow(&mut self, desired: &Desired) -> BTreeSet<Arc<str>> {
        let mut ids = match desired.changes.read(&mut self.cursor) {
            Changed::Only(ids) => ids,
            Changed::All => self.claims.keys().chain(desired.claims.keys()).cloned().collect(),
        };
        ids.retain(|id| self.claims.get(id) != desired.claim_in(id, self.ensemble));
        for id in &ids {
            match desired.claim_in(id, self.ensemble) {
                Some(claim) => self.claims.insert(id.clone(), claim.clone()),
                None => self.claims.remove(id),
            };
        }
        self.revision = desired.revision;
        ids
    }

    /// Whether some instance that is here wants no node in `desired`.
    pub fn has_withdrawal_in(&self, desired: &Desired) -> bool {
        let is_withdrawn =
            |id: &Arc<str>| self.claims.contains_key(id) && desired.claim_in(id, self.ensemble).is_none();
        let mut cursor = self.cursor;
        match desired.changes.read(&mut cursor) {
            Changed::Only(ids) => ids.iter().any(is_withdrawn),
            Changed::All => self.claims.keys().any(is_withdrawn),
        }
    }
}
