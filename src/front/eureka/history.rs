//! The recent changes, which make up a delta.
//!
//! Requests carry no cursor, so a delta must suit any copy of the registry that was served within [`RETENTION`].

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::document::Action;
use super::member::{Identity, Summary};
use crate::model::Timestamp;

/// As in Eureka.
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

#[derive(Default)]
pub struct History {
    /// The latest of each instance.
    changes: BTreeMap<Identity, Change>,
    next_expiry: Option<Timestamp>,
    /// When changes were last dropped before their time.
    overflowed: Option<Timestamp>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    /// The registry's version, from which the next process goes on whatever its clock says.
    #[serde(default)]
    pub version: i64,
    at: Timestamp,
    changes: Vec<(Identity, Change)>,
    overflowed: Option<Timestamp>,
}

impl History {
    /// Notes what differs between two sets of instances, and says whether anything does.
    pub fn note<'a>(
        &mut self,
        before: impl IntoIterator<Item = &'a Summary>,
        after: impl IntoIterator<Item = &'a Summary>,
        now: Timestamp,
    ) -> bool {
        let mut before: HashMap<_, _> = before.into_iter().map(|summary| (&summary.identity, summary)).collect();
        let mut changed = false;
        for new in after {
            let was_modified = || self.changes.get(&new.identity).is_some_and(|last| last.action == Action::Modified);
            let action = match before.remove(&new.identity) {
                Some(old) if old.fingerprint == new.fingerprint => continue,
                Some(old) if old.status != new.status || was_modified() => Action::Modified,
                _ => Action::Added,
            };
            self.record(&new.identity, action, now);
            changed = true;
        }
        before.keys().for_each(|gone| self.record(gone, Action::Deleted, now));
        changed || !before.is_empty()
    }

    /// Counts these instances as changed now, whether they did or not.
    pub fn repeat<'a>(&mut self, identities: impl IntoIterator<Item = &'a Identity>, now: Timestamp) {
        for identity in identities {
            self.record(identity, self.changes.get(identity).map_or(Action::Added, |last| last.action), now);
        }
    }

    fn record(&mut self, identity: &Identity, action: Action, now: Timestamp) {
        if self.changes.len() == MAX_CHANGES {
            self.changes.clear();
            self.overflowed = Some(now);
        }
        self.changes.insert(identity.clone(), Change { action, at: now });
        self.next_expiry.get_or_insert(now.after(RETENTION));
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
        self.overflowed.take_if(|at| now.since(*at) >= RETENTION);
    }

    pub fn is_whole(&self) -> bool {
        self.overflowed.is_none()
    }

    /// By application, deletions first: a later entry may take the place of one, by its id or by its address.
    pub fn changes(&self) -> Vec<(&Identity, Action)> {
        let mut changes = Vec::from_iter(self.changes.iter().map(|(identity, change)| (identity, change.action)));
        changes.sort_by_key(|&(identity, action)| (&identity.app, action != Action::Deleted));
        changes
    }

    pub fn save(&self, version: i64, now: Timestamp) -> Saved {
        Saved { version, at: now, changes: self.changes.clone().into_iter().collect(), overflowed: self.overflowed }
    }

    /// `exists` tells which instances there are now.
    pub fn restore(saved: Saved, exists: impl Fn(&Identity) -> bool, now: Timestamp) -> Self {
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
