//! A service's lease and its `ttl` checks.

use std::time::Duration;

use super::{Entry, Now};
use crate::clock::Moment;
use crate::health::CheckResult;
use crate::model::Health;
use crate::model::check::Probe;
use crate::model::service::Lease;

/// The status shows a cancellation as a `ttl` check of this length that has run out.
pub const CANCELLATION_TTL: Duration = Duration::from_millis(100);
/// The results that the status and the metrics show for a cancellation: see [`CANCELLATION_TTL`].
pub const CANCELLATION_RESULTS: [bool; 2] = [true, false];
/// A heartbeat that is not urgent waits this long for others, with which it shares a write.
pub const HEARTBEAT_SAVE_DELAY: Duration = Duration::from_secs(1);
/// The delay is too large a part of any shorter lease or `ttl`.
const SHORTEST_SILENCE_FOR_DELAY: Duration = Duration::from_secs(10);

/// What a command has left to do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// There is something to publish or to save.
    Changed,
    /// Only the time of a heartbeat has to be saved, within [`HEARTBEAT_SAVE_DELAY`].
    Renewed,
    /// Only the deadline for the next heartbeat has moved.
    Unchanged,
}

/// The output of a `ttl` check that has run out.
pub fn no_heartbeat_for(ttl: Duration) -> String {
    format!("no heartbeat for {}", humantime::format_duration(ttl))
}

impl Entry {
    /// A lease is never down, since the service is removed when it runs out.
    pub fn lease_health(&self) -> Option<Health> {
        match self.service.lease {
            None => None,
            Some(_) if self.renewals.history.is_empty() => Some(Health::Unknown),
            Some(_) => Some(Health::Up),
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.service.lease == Some(Lease::Cancelled)
    }

    pub(super) fn lease_period(&self) -> Option<Duration> {
        self.service.lease.map(Lease::period)
    }

    /// The position of each `ttl` check, and the silence that fails it.
    fn ttl_checks(&self) -> Vec<(usize, Duration)> {
        let mut ttl_checks = Vec::new();
        for (position, check) in self.service.checks.iter().enumerate() {
            if let Probe::Ttl(ttl) = check.probe {
                ttl_checks.push((position, ttl * check.fall));
            }
        }
        ttl_checks
    }

    /// The shortest silence that fails a `ttl` check or ends the lease.
    fn shortest_silence(&self) -> Option<Duration> {
        self.ttl_checks().into_iter().map(|(_, ttl)| ttl).chain(self.lease_period()).min()
    }

    pub fn expects_heartbeats(&self) -> bool {
        self.shortest_silence().is_some()
    }

    /// Renews the lease and passes the `ttl` checks.
    pub fn heartbeat(&mut self, now: Now) -> Effect {
        self.last_heartbeat = now.moment;
        let Some(shortest) = self.shortest_silence() else { return Effect::Unchanged };
        let verdict_changed = self.pass_heartbeat(Duration::ZERO, "heartbeat");
        // A rough time is enough for the next process, and spares the disk a write per heartbeat.
        let saved_age = self.saved.heartbeat.map_or(Duration::MAX, |last| now.moment.since(last));
        let is_save_due = saved_age >= shortest / 4;
        if is_save_due {
            self.saved.heartbeat = Some(now.moment);
        }
        // Should the agent die before it saves this heartbeat, the one before must hold for long enough.
        let can_wait = saved_age <= shortest / 2 && shortest >= SHORTEST_SILENCE_FOR_DELAY;
        if verdict_changed || (is_save_due && !can_wait) {
            Effect::Changed
        } else if is_save_due {
            Effect::Renewed
        } else {
            Effect::Unchanged
        }
    }

    /// Counts a heartbeat of this age wherever it still holds, and says whether a verdict changed.
    pub(super) fn pass_heartbeat(&mut self, age: Duration, output: &str) -> bool {
        let mut changed = false;
        for (position, ttl) in self.ttl_checks() {
            if age < ttl {
                changed |= self.observe(position, CheckResult::pass(output.into()));
            }
        }
        if self.lease_period().is_some_and(|period| age < period) {
            changed |= self.lease_health() == Some(Health::Unknown);
            self.renewals.record(CheckResult::pass(output.into()));
        }
        changed
    }

    /// When the lease runs out, unless a heartbeat comes first. See [`Self::advance`] for `grace_until`.
    pub fn lease_end(&self, grace_until: Moment) -> Option<Moment> {
        Some(self.heartbeat_deadline(self.lease_period()?, grace_until))
    }

    fn heartbeat_deadline(&self, silence: Duration, grace_until: Moment) -> Moment {
        self.last_heartbeat.after(silence).max(grace_until)
    }

    /// Fails the `ttl` checks that have run out, and gives the moment at which the next one does.
    pub(super) fn fail_silent_checks(&mut self, now: Moment, grace_until: Moment) -> Option<Moment> {
        let mut deadlines = Vec::new();
        for (position, ttl) in self.ttl_checks() {
            let deadline = self.heartbeat_deadline(ttl, grace_until);
            if now < deadline {
                deadlines.push(deadline);
            } else if self.checks[position].judge.health != Health::Down {
                // The silence has already lasted `fall` periods, so the verdict needs no further failures.
                self.checks[position].judge.crashed();
                self.observe(position, CheckResult::fail(no_heartbeat_for(ttl)));
            }
        }
        deadlines.into_iter().min()
    }
}
