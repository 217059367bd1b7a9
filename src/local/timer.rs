//! Waiting for the roster's next deadline, and noticing when the process was paused meanwhile.

use std::time::Duration;

use crate::clock::Moment;

/// After a pause, silence counts again only once the heartbeats that waited in the sockets have had this long.
const CATCH_UP: Duration = Duration::from_secs(1);
/// A wake-up that is later than this shows a pause.
const LATE: Duration = Duration::from_millis(100);
/// An extra wake-up this long before a deadline shows a pause that ends just at the deadline.
const LOOK_AHEAD: Duration = Duration::from_millis(300);
/// With no deadline, the wall clock is still looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// Decides when the roster's owner wakes. Call [`Self::woke`] after each wake-up, whatever its cause.
pub struct Timer {
    deadline: Option<Moment>,
    alarm: Moment,
    grace_until: Moment,
}

impl Timer {
    pub fn new(now: Moment) -> Self {
        Self { deadline: None, alarm: now, grace_until: Moment::LONG_AGO }
    }

    /// Until this moment, a heartbeat may have been sent in time and not yet been read.
    pub fn grace_until(&self) -> Moment {
        self.grace_until
    }

    pub fn set_deadline(&mut self, deadline: Option<Moment>) {
        self.deadline = deadline;
    }

    /// Gives the moment at which to wake next.
    pub fn arm(&mut self, now: Moment) -> Moment {
        self.alarm = now.after(LONGEST_SLEEP);
        if let Some(deadline) = self.deadline {
            let look_ahead = deadline.before(LOOK_AHEAD);
            let next = if now < look_ahead { look_ahead } else { deadline };
            self.alarm = self.alarm.min(next);
        }
        self.alarm
    }

    /// Notes any pause, and says whether the deadline has come.
    pub fn woke(&mut self, now: Moment) -> bool {
        // On a host that is always a little late, leases must still end.
        let is_catching_up = self.alarm <= self.grace_until;
        let tolerance = if is_catching_up { CATCH_UP } else { LATE };
        if now.since(self.alarm) > tolerance {
            self.grace_until = now.after(CATCH_UP);
        }
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_noticed_wherever_it_ends_near_a_deadline() {
        let start = Moment::now();
        let at = |millis| start.after(Duration::from_millis(millis));
        for end in [2_900, 3_000, 3_050, 60_000] {
            let mut timer = Timer::new(start);
            timer.set_deadline(Some(at(3_000)));
            timer.arm(start);
            timer.woke(at(end));
            assert_eq!(timer.grace_until(), at(end).after(CATCH_UP));
        }
    }

    #[test]
    fn a_host_that_is_always_late_postpones_a_deadline_once() {
        let mut now = Moment::now();
        let deadline = now.after(Duration::from_secs(3));
        let mut timer = Timer::new(now);
        timer.set_deadline(Some(deadline));
        for _ in 0..10 {
            now = timer.arm(now).after(2 * LATE);
            if timer.woke(now) {
                if timer.grace_until() <= now {
                    break;
                }
                timer.set_deadline(Some(timer.grace_until()));
            }
        }
        assert!(now.since(deadline) < 2 * CATCH_UP);
    }
}
