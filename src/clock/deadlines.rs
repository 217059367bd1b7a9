//! The next deadline of each of many things, of which only the earliest is waited for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Moment;

/// At most one deadline for each id.
#[derive(Default)]
pub struct Deadlines {
    by_id: BTreeMap<Arc<str>, Moment>,
    in_order: BTreeSet<(Moment, Arc<str>)>,
}

impl Deadlines {
    /// Replaces the id's deadline, or with `None` takes it away.
    pub fn set(&mut self, id: &Arc<str>, deadline: Option<Moment>) {
        if let Some(old) = self.by_id.remove(id) {
            self.in_order.remove(&(old, id.clone()));
        }
        if let Some(deadline) = deadline {
            self.by_id.insert(id.clone(), deadline);
            self.in_order.insert((deadline, id.clone()));
        }
    }

    pub fn earliest(&self) -> Option<Moment> {
        self.in_order.first().map(|(deadline, _)| *deadline)
    }

    /// The ids whose deadlines have come. They stay until they are [set](Self::set) again.
    pub fn reached(&self, now: Moment) -> impl Iterator<Item = Arc<str>> {
        self.in_order.iter().take_while(move |(deadline, _)| *deadline <= now).map(|(_, id)| id.clone())
    }
}
