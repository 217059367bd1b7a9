//! The recent changes, which make up a delta.
//!
//! Requests carry no cursor, so a delta must suit any copy of the registry that was served within [`RETENTION`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::document::Action;
use super::member::{Identity, Summary};
use crate::model::Timestamp;

/// How long a change stays in deltas, as in Eureka.
pub const RETENTION: Duration = Duration::from_secs(180);
/// Changes are forgotten in batches, at most this often, since that costs a write of the whole registry.
const EXPIRY_SPACING: Duration = Duration::from_secs(30);
const MAX_CHANGES: usize = 100_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Change {
    action: Action,
    /// When a reply first showed it.
    at: Timestamp,
}

/// The instances that changed lately. If there are too many, it gives up on deltas until those have expired.
#[derive(Default)]
pub struct History {
    /// The latest change of each instance. What is being saved shares the identities.
    changes: BTreeMap<Arc<Identity>, Change>,
    next_expiry: Option<Timestamp>,
    /// When changes were last dropped before their time.
    overflowed: Option<Timestamp>,
}

/// A [`History`] as its file has it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedHistory {
    /// The registry's version, from which the next process goes on whatever its clock says.
    #[serde(default)]
    pub version: i64,
    at: Timestamp,
    changes: Vec<(Arc<Identity>, Change)>,
    overflowed: Option<Timestamp>,
}

impl SavedHistory {
    pub fn identities_mut(&mut self) -> impl Iterator<Item = &mut Identity> {
        self.changes.iter_mut().map(|(identity, _)| Arc::make_mut(identity))
    }
}

impl History {
    /// Notes what differs between two sets of instances, and says whether anything does.
    pub fn note(
        &mut self,
        before: impl IntoIterator<Item = Summary>,
        after: impl IntoIterator<Item = Summary>,
        now: Timestamp,
    ) -> bool {
        let mut before =
            HashMap::from_iter(before.into_iter().map(|old| (old.identity, (old.status, old.fingerprint))));
        let mut changed = false;
        for new in after {
            let old = before.remove(&new.identity);
            let action = match old {
                Some((_, fingerprint)) if fingerprint == new.fingerprint => continue,
                Some((status, _)) if status != new.status => Action::Modified,
                Some(_) if self.last_action(&new.identity) == Some(Action::Modified) => Action::Modified,
                _ => Action::Added,
            };
            self.record(new.identity, action, now);
            changed = true;
        }
        for gone in before.into_keys() {
            self.record(gone, Action::Deleted, now);
            changed = true;
        }
        changed
    }

    fn last_action(&self, identity: &Identity) -> Option<Action> {
        self.changes.get(identity).map(|change| change.action)
    }

    /// Counts these instances as changed now, whether they did or not.
    pub fn repeat(&mut self, identities: impl IntoIterator<Item = Identity>, now: Timestamp) {
        for identity in identities {
            let action = self.last_action(&identity).unwrap_or(Action::Added);
            self.record(identity, action, now);
        }
    }

    fn record(&mut self, identity: Identity, action: Action, now: Timestamp) {
        if self.changes.len() == MAX_CHANGES {
            self.changes.clear();
            self.overflowed = Some(now);
        }
        self.changes.insert(Arc::new(identity), Change { action, at: now });
        if self.next_expiry.is_none() {
            self.next_expiry = Some(now.after(RETENTION));
        }
    }

    pub fn expiry_is_due(&self, now: Timestamp) -> bool {
        self.next_expiry.is_some_and(|due| due <= now)
    }

    pub fn expire(&mut self, now: Timestamp) {
        self.forget(now);
        let oldest = self.changes.values().map(|change| change.at).chain(self.overflowed).min();
        self.next_expiry = oldest.map(|oldest| oldest.after(RETENTION).max(now.after(EXPIRY_SPACING)));
    }

    fn forget(&mut self, now: Timestamp) {
        self.changes.retain(|_, change| now.since(change.at) < RETENTION);
        if self.overflowed.is_some_and(|at| now.since(at) >= RETENTION) {
            self.overflowed = None;
        }
    }

    /// Whether it has every change of the last [`RETENTION`].
    pub fn is_whole(&self) -> bool {
        self.overflowed.is_none()
    }

    /// The changes by application. Deletions come first, since a later entry may reuse a deleted one's id or address.
    ///
    /// The oldest of each kind come first, so that new changes leave most of a rendered delta as it was.
    pub fn changes(&self) -> impl Iterator<Item = (&Identity, Action)> {
        let mut changes = Vec::from_iter(&self.changes);
        changes.sort_by_key(|&(identity, change)| (&identity.app, change.action != Action::Deleted, change.at));
        changes.into_iter().map(|(identity, change)| (&**identity, change.action))
    }

    pub fn save(&self, version: i64, now: Timestamp) -> SavedHistory {
        SavedHistory {
            version,
            at: now,
            changes: self.changes.iter().map(|(identity, change)| (identity.clone(), *change)).collect(),
            overflowed: self.overflowed,
        }
    }

    /// Goes on from an earlier process. `exists` tells which instances there are now.
    pub fn restore(saved: SavedHistory, exists: impl Fn(&Identity) -> bool, now: Timestamp) -> Self {
        let mut history = Self {
            changes: saved.changes.into_iter().collect(),
            // No client could fetch during the pause, so it does not count against them.
            next_expiry: Some(now.after(RETENTION)),
            overflowed: saved.overflowed,
        };
        history.forget(saved.at);
        // The wall clock may have stepped back since the times were saved.
        history.overflowed = history.overflowed.map(|at| at.min(now));
        for (identity, change) in &mut history.changes {
            change.at = change.at.min(now);
            // What happened during the pause is not known, and `Modified` suits every client's copy.
            let action = if exists(identity) { Action::Modified } else { Action::Deleted };
            if (action == Action::Deleted) != (change.action == Action::Deleted) {
                *change = Change { action, at: now };
            }
        }
        history
    }
}
