//! One local service's state, and what it wants in ZooKeeper at a given time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::Drain;
use super::kept::{InService, Kept};
use crate::clock::{Calendar, Moment};
use crate::health::Outcome;
use crate::health::judge::Judge;
use crate::layout::{Footprint, Publication};
use crate::model::check::{Check, Probe};
use crate::model::service::Service;
use crate::model::{Health, Timestamp};
use crate::reconcile::Claim;
use crate::telemetry::metrics::METRICS;

const HISTORY: usize = 30;
const WARM_UP_STEPS: u32 = 4;
const DRAINED_BY_FILE: &str = "`drained: true` in its settings";

/// The present. Every timer runs on `moment`, and the calendar serves only to show times.
#[derive(Clone, Copy)]
pub struct Now {
    pub moment: Moment,
    pub calendar: Calendar,
}

/// One local service.
pub struct Entry {
    pub service: Arc<Service>,
    pub footprint: Footprint,
    pub kept: Kept,
    pub checks: Vec<CheckState>,
    /// Its listening socket was seen, and is gone.
    pub crashed: bool,
    /// A new process may have started, so the checks that do not pass should run now.
    pub wants_checks: bool,
    /// The last heartbeat, or the entry's start.
    fed: Moment,
    announced: Health,
    /// The claim, and the weight and start that it was encoded with.
    encoded: Option<(u32, Timestamp, Claim)>,
    /// The revision of the desired state in which its claim last changed.
    pub revision: u64,
}

#[derive(Clone, Default)]
pub struct CheckState {
    pub judge: Judge,
    pub output: String,
    /// The latest results, oldest first.
    pub history: VecDeque<bool>,
}

impl Entry {
    pub fn new(service: Arc<Service>, kept: Kept, now: Now) -> Self {
        let checks = vec![CheckState::default(); service.checks.len()];
        let mut entry = Self {
            service: service.clone(),
            footprint: Footprint::default(),
            kept,
            checks,
            crashed: false,
            wants_checks: false,
            fed: now.moment,
            announced: Health::Unknown,
            encoded: None,
            revision: 0,
        };
        entry.redefine(service, now);
        // The app could not reach us during a restart, so a heartbeat that still holds gets a whole new period.
        for (position, ttl) in entry.ttls() {
            if entry.kept.heartbeat.is_some_and(|last| now.moment.since(last) < ttl) {
                entry.observe(position, Ok("heartbeat before the agent's restart".into()));
            }
        }
        entry
    }

    /// A check of the same thing keeps its state, even if its timing changed.
    pub fn redefine(&mut self, service: Arc<Service>, now: Now) {
        if self.ttls().is_empty() {
            self.fed = now.moment;
        }
        let state_of = |check: &Check| {
            self.service.checks.iter().position(|old| old.probe == check.probe).map(|old| self.checks[old].clone())
        };
        self.checks = service.checks.iter().map(|check| state_of(check).unwrap_or_default()).collect();
        self.crashed &= service.endpoint == self.service.endpoint;
        match (std::mem::replace(&mut self.kept.starts_drained, service.starts_drained), service.starts_drained) {
            // An operator's own drain must still be there when the setting goes.
            (false, true) if self.kept.drain.as_ref().is_none_or(|drain| drain.until.is_some()) => {
                self.kept.drain = Some(Drain { reason: DRAINED_BY_FILE.into(), until: None })
            }
            (true, false) => _ = self.kept.drain.take_if(|drain| drain.reason == DRAINED_BY_FILE),
            _ => {}
        }
        (self.footprint, self.service, self.encoded) = (Footprint::of(&service), service, None);
    }

    pub fn health(&self) -> Health {
        let any = |health| self.checks.iter().any(|check| check.judge.health == health);
        match (self.crashed || any(Health::Down), any(Health::Unknown)) {
            (true, _) => Health::Down,
            (false, true) => Health::Unknown,
            (false, false) => Health::Up,
        }
    }

    /// Says whether the check's verdict changed.
    pub fn observe(&mut self, position: usize, outcome: Outcome) -> bool {
        let (state, passed) = (&mut self.checks[position], outcome.is_ok());
        METRICS.checks.with_label_values(&[if passed { "pass" } else { "fail" }]).inc();
        let before = state.judge.health;
        state.judge.observe(passed, &self.service.checks[position]);
        state.output = outcome.unwrap_or_else(|failure| failure);
        if state.history.len() == HISTORY {
            state.history.pop_front();
        }
        state.history.push_back(passed);
        state.judge.health != before
    }

    pub fn was_listening(&self) -> bool {
        self.kept.listener == Some(self.service.endpoint.to_string())
    }

    pub fn set_listening(&mut self, listening: bool) {
        self.kept.listener = listening.then(|| self.service.endpoint.to_string());
        // The heartbeat is forgotten, so that a restart does not register a dead lease holder again.
        self.kept.heartbeat = self.kept.heartbeat.filter(|_| listening);
        // On the return too: what passed while the port was closed says nothing of the new process.
        if std::mem::replace(&mut self.crashed, !listening) || !listening {
            self.polled_judges().for_each(Judge::crashed);
        }
        self.wants_checks |= listening && self.health() == Health::Down;
    }

    fn polled_judges(&mut self) -> impl Iterator<Item = &mut Judge> {
        let checks = self.checks.iter_mut().zip(&self.service.checks);
        checks.filter(|(_, check)| check.is_polled()).map(|(state, _)| &mut state.judge)
    }

    /// The position of each `ttl` check, a lease included, and the silence that fails it.
    pub fn ttls(&self) -> Vec<(usize, Duration)> {
        let ttl = |(position, check): (usize, &Check)| {
            if let Probe::Ttl(ttl) = check.probe { Some((position, ttl * check.fall)) } else { None }
        };
        self.service.checks.iter().enumerate().filter_map(ttl).collect()
    }

    /// Says whether a verdict or what is kept changed.
    pub fn heartbeat(&mut self, now: Now) -> bool {
        self.fed = now.moment;
        let mut changed = false;
        for (position, ttl) in self.ttls() {
            changed |= self.observe(position, Ok("heartbeat".into()));
            // A rough time is enough for the next process, and spares the disk a write per heartbeat.
            if self.kept.heartbeat.is_none_or(|last| now.moment.since(last) >= ttl / 4) {
                self.kept.heartbeat = Some(now.moment);
                changed = true;
            }
        }
        changed
    }

    /// Takes over the drain that the last process had, or its lack of one.
    pub fn inherit_drain(&mut self, inherited: Kept, now: Now) {
        self.kept.drain = inherited.drain;
        self.kept.starts_drained = inherited.starts_drained;
        self.redefine(self.service.clone(), now);
    }

    pub fn resume(&mut self) {
        if self.kept.drain.take().is_some() {
            // A deploy's restart is no flap.
            self.checks.iter_mut().for_each(|check| check.judge.forgive());
            self.polled_judges().for_each(Judge::doubt);
            self.wants_checks = true;
            info!(id = self.service.id(), "resumed");
        }
    }

    pub fn lease_has_ended(&self, now: Now, deaf_until: Moment) -> bool {
        self.service.lease.is_some_and(|lease| now.moment >= self.fed.after(lease).max(deaf_until))
    }

    /// Applies what time alone changes, and gives the next moment at which that happens.
    ///
    /// No heartbeat counts as missing before `deaf_until`.
    pub fn advance(&mut self, now: Now, deaf_until: Moment) -> Option<Moment> {
        if self.drain_ends().is_some_and(|end| end <= now.moment) {
            self.resume();
        }
        let mut deadlines = Vec::new();
        for (position, ttl) in self.ttls() {
            let deadline = self.fed.after(ttl).max(deaf_until);
            if now.moment < deadline {
                deadlines.push(deadline);
            } else if self.checks[position].judge.health != Health::Down {
                self.checks[position].judge.crashed();
                self.observe(position, Err(format!("no heartbeat for {}", humantime::format_duration(ttl))));
            }
        }
        let health = self.health();
        if self.announced != health {
            self.announced = health;
            self.announce(health);
        }
        if health == Health::Down || self.kept.drain.is_some() {
            self.kept.in_service = None;
        } else if health == Health::Up && self.kept.in_service.is_none() {
            self.kept.in_service = Some(InService { published: now.calendar.timestamp(now.moment), since: now.moment });
        }
        let (_, next_rise) = self.warm_up(now.moment);
        deadlines.into_iter().chain(self.drain_ends()).chain(next_rise).min()
    }

    fn drain_ends(&self) -> Option<Moment> {
        self.kept.drain.as_ref()?.until
    }

    fn announce(&self, health: Health) {
        let failing = self.checks.iter().find(|check| check.judge.health == Health::Down).map(|check| &*check.output);
        match health {
            Health::Up => info!(id = self.service.id(), "service is up"),
            Health::Down => warn!(
                id = self.service.id(),
                cause = if self.crashed { Some("its listening socket is gone") } else { failing },
                "service is down"
            ),
            Health::Unknown => {}
        }
    }

    /// The weight to publish now, and when it next rises.
    pub fn warm_up(&self, now: Moment) -> (u32, Option<Moment>) {
        let full = self.service.registration.instance.weight;
        let Some(InService { since, .. }) = self.kept.in_service else { return (full, None) };
        let step = self.service.warm_up / (WARM_UP_STEPS - 1);
        for reached in 1..WARM_UP_STEPS {
            let next_rise = since.after(step * reached);
            if now < next_rise {
                let weight = (u64::from(full) * u64::from(reached)).div_ceil(WARM_UP_STEPS.into());
                return (weight as u32, Some(next_rise));
            }
        }
        (full, None)
    }

    /// Call [`Self::advance`] first.
    pub fn claim(&mut self, now: Now) -> Option<Claim> {
        let (weight, _) = self.warm_up(now.moment);
        let provisional = self.health() == Health::Unknown;
        let since = match self.kept.in_service {
            Some(in_service) => in_service.published,
            // With no record of a start, an inherited node is still kept until the verdict.
            None if provisional && self.kept.drain.is_none() => Timestamp(0),
            None => return None,
        };
        if self.encoded.as_ref().is_none_or(|(old_weight, old_since, _)| (*old_weight, *old_since) != (weight, since)) {
            let mut registration = self.service.registration.clone();
            registration.instance.weight = weight;
            let publication = Publication { registration, registries: self.service.registries.clone(), since };
            self.encoded = Some((weight, since, Claim::of(publication, provisional)));
        }
        self.encoded.as_ref().map(|(.., claim)| Claim { provisional, ..claim.clone() })
    }
}
