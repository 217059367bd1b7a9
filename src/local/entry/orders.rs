//! What an operator has ordered of a service.

use tracing::info;

use super::Entry;
use crate::clock::Moment;
use crate::local::Drain;
use crate::local::saved::Saved;

const DRAINED_BY_FILE: &str = "`drained: true` in its settings";

impl Entry {
    /// Drains or resumes the service if its `drained` setting differs from the one last seen.
    pub(super) fn follow_drained_setting(&mut self) {
        let starts_drained = self.service.starts_drained;
        if starts_drained == self.saved.starts_drained {
            return;
        }
        self.saved.starts_drained = starts_drained;
        let drain = self.saved.drain.as_ref();
        // An operator's own lasting drain must still be there when the setting goes.
        if starts_drained && drain.is_none_or(|drain| drain.until.is_some()) {
            self.saved.drain = Some(Drain { reason: DRAINED_BY_FILE.into(), until: None });
        } else if !starts_drained && drain.is_some_and(|drain| drain.reason == DRAINED_BY_FILE) {
            self.saved.drain = None;
        }
    }

    /// Takes over the drain that the last process had, or its lack of one.
    pub fn inherit_drain(&mut self, inherited: Saved) {
        self.saved.drain = inherited.drain;
        self.saved.starts_drained = inherited.starts_drained;
        self.follow_drained_setting();
    }

    /// Ends any drain. The checks then have to pass afresh.
    pub fn resume(&mut self) {
        if self.saved.drain.is_none() {
            return;
        }
        self.saved.drain = None;
        // A deploy's restart does not count as flapping.
        for check in &mut self.checks {
            check.judge.forgive();
        }
        for judge in self.polled_judges() {
            judge.doubt();
        }
        self.wants_checks = true;
        info!(id = self.service.id(), "resumed");
    }

    pub(super) fn drain_end(&self) -> Option<Moment> {
        self.saved.drain.as_ref()?.until
    }
}
