//! Deciding when a change to a local service is published, so that a flapping service costs ZooKeeper little.
//!
//! Readers believe the registry over the view. An absence can therefore stay published while its service comes and
//! goes, and the view is still right about everything but the time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::page::Absence;
use crate::clock::{Calendar, Deadlines, Moment};
use crate::local::standing::{Cause, InstanceState};

/// Each published change of a service adds this to its debt, which time pays off.
const COST: Duration = Duration::from_secs(5);
/// A service with more debt than this is flapping.
const CREDIT: Duration = Duration::from_secs(25);
/// Even a flapping service shows a new state or reason this long after its last change.
const NEWS_SPACING: Duration = Duration::from_millis(600);
/// Every service passes through a start and a withdrawal, so these count only once they have lasted.
const START_SHOWS_AFTER: Duration = Duration::from_secs(2);
const WITHDRAWAL_SHOWS_AFTER: Duration = Duration::from_millis(500);

/// What is published of each local service that is absent, or lately was. It reads no clock.
pub struct Damper {
    tracks: BTreeMap<Arc<str>, Track>,
    /// When time alone next changes what is shown of each.
    deadlines: Deadlines,
    /// What the last process published, by id. A service that is still in that state keeps its time.
    inherited: BTreeMap<String, Absence>,
}

struct Track {
    /// How the service stands now, and when it came into that state.
    actual: Option<(Absence, Moment)>,
    shown: Option<Absence>,
    shown_at: Moment,
    debt_ends: Moment,
}

impl Damper {
    pub fn new(inherited: BTreeMap<String, Absence>) -> Self {
        Self { tracks: BTreeMap::new(), deadlines: Deadlines::default(), inherited }
    }

    /// Takes how a service stands, and gives what to show of it. Call this after each change, and when it is
    /// [due](Self::due).
    pub fn observe(&mut self, id: &str, cause: Option<&Cause>, now: Moment, calendar: Calendar) -> Option<Absence> {
        let (id, mut track) = self.tracks.remove_entry(id).unwrap_or_else(|| (id.into(), Track::new()));
        track.note(cause, now, calendar);
        if let (Some(inherited), Some((actual, _))) = (self.inherited.remove(&*id), &mut track.actual) {
            if actual.cause.state == inherited.cause.state {
                actual.since = inherited.since;
            } else if actual.cause.state == InstanceState::Starting {
                self.inherited.insert(id.to_string(), inherited);
            }
        }
        let deadline = track.advance(now);
        self.deadlines.set(&id, deadline);
        let shown = track.shown.clone();
        if track.actual.is_some() || track.shown.is_some() || track.debt_ends > now {
            self.tracks.insert(id, track);
        }
        shown
    }

    /// Forgets a service that is gone.
    pub fn forget(&mut self, id: &Arc<str>) {
        self.tracks.remove(id);
        self.deadlines.set(id, None);
    }

    /// Forgets what the last process published of ids that no service has. Every service must have been observed.
    pub fn forget_unclaimed(&mut self) {
        self.inherited.retain(|id, _| self.tracks.contains_key(id.as_str()));
    }

    /// The next moment at which time alone changes what is shown.
    pub fn deadline(&self) -> Option<Moment> {
        self.deadlines.earliest()
    }

    /// The services for which that moment has come.
    pub fn due(&self, now: Moment) -> BTreeSet<Arc<str>> {
        self.deadlines.reached(now).collect()
    }
}

impl Track {
    fn new() -> Self {
        Self { actual: None, shown: None, shown_at: Moment::LONG_AGO, debt_ends: Moment::LONG_AGO }
    }

    fn note(&mut self, cause: Option<&Cause>, now: Moment, calendar: Calendar) {
        match (&mut self.actual, cause) {
            (Some((actual, _)), Some(cause)) if actual.cause.state == cause.state => actual.cause.clone_from(cause),
            (_, Some(cause)) => {
                self.actual = Some((Absence { cause: cause.clone(), since: calendar.timestamp(now) }, now))
            }
            (_, None) => self.actual = None,
        }
    }

    /// Shows how the service stands if that is due, and otherwise says when it will be.
    fn advance(&mut self, now: Moment) -> Option<Moment> {
        let mut wanted = None;
        let mut ripens = None;
        if let Some((actual, began)) = &self.actual {
            let shows_at = began.after(shows_after(&actual.cause));
            if shows_at <= now {
                wanted = Some(actual.clone());
            } else {
                ripens = Some(shows_at);
            }
        }
        if wanted == self.shown {
            return ripens;
        }
        let is_news = wanted.as_ref().is_some_and(|new| self.shown.as_ref().is_none_or(|old| old.cause != new.cause));
        let mut due = self.debt_ends.before(CREDIT);
        if is_news {
            due = due.min(self.shown_at.after(NEWS_SPACING));
        }
        if due > now {
            return Some(ripens.map_or(due, |ripens| ripens.min(due)));
        }
        self.shown = wanted;
        self.shown_at = now;
        // The debt has a limit, so that the view is exact soon after even a long spell of flapping.
        self.debt_ends = self.debt_ends.max(now).after(COST).min(now.after(CREDIT + COST));
        ripens
    }
}

fn shows_after(cause: &Cause) -> Duration {
    match cause.state {
        InstanceState::Starting => START_SHOWS_AFTER,
        InstanceState::Drained if cause.reason == Cause::WITHDRAWN => WITHDRAWAL_SHOWS_AFTER,
        _ => Duration::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Timestamp;

    const TICK: Duration = Duration::from_millis(100);

    /// Gives what is shown after each tick, if the service is in these states at those ticks.
    fn replay(mut damper: Damper, states: &[Option<InstanceState>]) -> Vec<Option<Absence>> {
        let mut now = Moment::now();
        let calendar = Calendar::now();
        let mut shown = Vec::new();
        for state in states {
            let cause = state.map(|state| Cause::new(state, "why"));
            shown.push(damper.observe("id", cause.as_ref(), now, calendar));
            now = now.after(TICK);
        }
        shown
    }

    #[test]
    fn a_minute_of_flapping_is_few_changes_and_a_short_start_is_none() {
        let flapping = [Some(InstanceState::Down), None].repeat(300);
        let mut shown = replay(Damper::new(BTreeMap::new()), &flapping);
        shown.dedup();
        assert!(shown.len() <= 30, "{}", shown.len());

        let starting = replay(Damper::new(BTreeMap::new()), &[Some(InstanceState::Starting); 21]);
        assert_eq!(starting.iter().position(Option::is_some), Some(20));
    }

    #[test]
    fn a_restart_keeps_the_time_only_of_a_state_that_goes_on() {
        let inherited = Absence { cause: Cause::new(InstanceState::Down, "why"), since: Timestamp(7) };
        let is_kept = |first| {
            let damper = Damper::new([("id".to_owned(), inherited.clone())].into());
            replay(damper, &[first, Some(InstanceState::Down)])[1] == Some(inherited.clone())
        };
        assert_eq!(
            [Some(InstanceState::Starting), None, Some(InstanceState::Drained)].map(is_kept),
            [true, false, false]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn after_any_history_a_state_shows_within_a_second_and_a_recovery_within_six(
            history in proptest::collection::vec(0..3_usize, 0..200),
            last in 0..3_usize,
        ) {
            let choices = [None, Some(InstanceState::Down), Some(InstanceState::Drained)];
            let mut states = Vec::from_iter(history.iter().map(|choice| choices[*choice]));
            states.extend([choices[last]].repeat(if last == 0 { 51 } else { 7 }));
            let shown = replay(Damper::new(BTreeMap::new()), &states).pop().unwrap();
            prop_assert_eq!(shown.map(|absence| absence.cause.state), choices[last]);
        }
    }
}
