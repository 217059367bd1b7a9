//! Which ids of a shared map have changed lately, so that each of its readers can skip the rest.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

/// A reader that is further behind has to look at every id, but only once for this many changes.
const REMEMBERED: usize = 1024;

/// The writer of a map keeps this beside it. It knows nothing of the readers, so none of them can make it grow.
#[derive(Default)]
pub struct ChangeLog {
    latest: VecDeque<Arc<str>>,
    count: u64,
}

/// How far one reader has come. The default is that of a reader who has seen nothing.
#[derive(Clone, Copy, Default)]
pub struct Cursor(Option<u64>);

/// The ids that a reader has to look at.
#[derive(Clone, Debug, PartialEq)]
pub enum Changed {
    Only(BTreeSet<Arc<str>>),
    /// This includes the ids that the reader knows and the map no longer has.
    All,
}

impl ChangeLog {
    pub fn note(&mut self, id: Arc<str>) {
        if self.latest.len() == REMEMBERED {
            self.latest.pop_front();
        }
        self.latest.push_back(id);
        self.count += 1;
    }

    /// Gives what has changed since `cursor`, and moves that to the present.
    pub fn read(&self, cursor: &mut Cursor) -> Changed {
        let Some(seen) = cursor.0.replace(self.count) else { return Changed::All };
        let unseen = self.count - seen;
        if unseen > self.latest.len() as u64 {
            return Changed::All;
        }
        Changed::Only(self.latest.iter().rev().take(unseen as usize).cloned().collect())
    }
}

impl Changed {
    pub fn and(self, other: Self) -> Self {
        let (Self::Only(mut ids), Self::Only(others)) = (self, other) else { return Self::All };
        ids.extend(others);
        Self::Only(ids)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_is_new_or_far_behind_has_to_look_at_everything() {
        let mut log = ChangeLog::default();
        let mut cursor = Cursor::default();
        assert_eq!(log.read(&mut cursor), Changed::All);
        for (count, expected) in [
            (REMEMBERED, Changed::Only(["a".into()].into())),
            (REMEMBERED + 1, Changed::All),
            (0, Changed::Only([].into())),
        ] {
            for _ in 0..count {
                log.note("a".into());
            }
            assert_eq!(log.read(&mut cursor), expected);
        }
    }
}
