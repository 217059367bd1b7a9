//! One local service's state, and what it wants in ZooKeeper at a given time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tracing::{info, warn};

use super::Drain;
use crate::config::check::{Check, Probe};
use crate::config::service::Service;
use crate::health::Outcome;
use crate::health::judge::Judge;
use crate::layout::{Footprint, Publication};
use crate::metrics::METRICS;
use crate::model::{Health, Timestamp};
use crate::reconcile::Claim;

const HISTORY: usize = 30;
const WARM_UP_STEPS: u32 = 4;
const DRAINED_BY_FILE: &str = "`drained: true` in its settings";

/// Both clocks. Deadlines inside this process use the steady one; what outlives it uses the wall.
#[derive(Clone, Copy)]
pub struct Now {
    pub steady: Instant,
    pub wall: Timestamp,
}

/// The part of an entry that is kept across restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// The body of a run-time registration. `None` for a service of the file.
    pub request: Option<Arc<serde_json::Value>>,
    pub drain: Option<Drain>,
    /// The setting as last seen, so that a resume outlasts it.
    starts_drained: bool,
    /// When it came into service. Keeping it leaves the node's data and any warm-up untouched by a restart.
    pub since: Option<Timestamp>,
    heartbeat: Option<Timestamp>,
    /// Where its listening socket was seen and not yet missed, so that the next process notices if it is gone.
    listener: Option<String>,
}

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
    fed: Instant,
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
            fed: now.steady,
            announced: Health::Unknown,
            encoded: None,
            revision: 0,
        };
        entry.redefine(service, now);
        // The app could not reach us during a restart, so a heartbeat that still holds gets a whole new period.
        for (position, ttl) in entry.ttls() {
            if entry.kept.heartbeat.is_some_and(|last| now.wall.since(last) < ttl) {
                entry.observe(position, Ok("heartbeat before the agent's restart".into()));
            }
        }
        entry
    }

    /// A check of the same thing keeps its state, even if its timing changed.
    pub fn redefine(&mut self, service: Arc<Service>, now: Now) {
        if self.ttls().is_empty() {
            self.fed = now.steady;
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
        // Or a restart would register a dead lease holder again.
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
        self.fed = now.steady;
        let (kept, mut changed) = (self.kept.heartbeat, false);
        for (position, ttl) in self.ttls() {
            changed |= self.observe(position, Ok("heartbeat".into()));
            // Rough is enough here, and spares the disk a write per heartbeat.
            self.kept.heartbeat = self.kept.heartbeat.filter(|last| now.wall.since(*last) < ttl / 4).or(Some(now.wall));
        }
        changed || kept != self.kept.heartbeat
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

    pub fn lease_has_ended(&self, now: Now) -> bool {
        self.service.lease.is_some_and(|lease| now.steady >= self.fed + lease)
    }

    /// Applies what time alone changes, and gives the next moment at which that happens.
    pub fn advance(&mut self, now: Now) -> Option<Instant> {
        if self.kept.drain.as_ref().and_then(|drain| drain.until).is_some_and(|until| until <= now.wall) {
            self.resume();
        }
        let mut deadlines = Vec::new();
        for (position, ttl) in self.ttls() {
            if now.steady < self.fed + ttl {
                deadlines.push(self.fed + ttl);
            } else if self.checks[position].judge.health != Health::Down {
                self.checks[position].judge.crashed();
                self.observe(position, Err(format!("no heartbeat for {}", humantime::format_duration(ttl))));
            }
        }
        let health = self.health();
        if std::mem::replace(&mut self.announced, health) != health {
            self.announce(health);
        }
        self.kept.since = match (health, &self.kept.drain) {
            (Health::Down, _) | (_, Some(_)) => None,
            (Health::Unknown, None) => self.kept.since,
            (Health::Up, None) => self.kept.since.or(Some(now.wall)),
        };
        let on_the_wall = [self.kept.drain.as_ref().and_then(|drain| drain.until), self.warm_up(now.wall).1];
        deadlines
            .into_iter()
            .chain(on_the_wall.into_iter().flatten().map(|time| now.steady + time.since(now.wall)))
            .min()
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
    pub fn warm_up(&self, now: Timestamp) -> (u32, Option<Timestamp>) {
        let (full, step) = (self.service.registration.instance.weight, self.service.warm_up / (WARM_UP_STEPS - 1));
        let mut rises =
            (1..WARM_UP_STEPS).filter_map(|reached| Some((reached, self.kept.since?.after(step * reached))));
        match rises.find(|(_, time)| !step.is_zero() && now < *time) {
            Some((reached, time)) => {
                ((u64::from(full) * u64::from(reached)).div_ceil(WARM_UP_STEPS.into()) as u32, Some(time))
            }
            None => (full, None),
        }
    }

    /// Call [`Self::advance`] first.
    pub fn claim(&mut self, now: Now) -> Option<Claim> {
        let (weight, provisional) = (self.warm_up(now.wall).0, self.health() == Health::Unknown);
        // With no record of a start, an inherited node is still kept until the verdict.
        let since = self.kept.since.or((provisional && self.kept.drain.is_none()).then_some(Timestamp(0)))?;
        if self.encoded.as_ref().is_none_or(|(old_weight, old_since, _)| (*old_weight, *old_since) != (weight, since)) {
            let mut registration = self.service.registration.clone();
            registration.instance.weight = weight;
            let publication = Publication { registration, registries: self.service.registries.clone(), since };
            self.encoded = Some((weight, since, Claim::of(publication, provisional)));
        }
        self.encoded.as_ref().map(|(.., claim)| Claim { provisional, ..claim.clone() })
    }
}
