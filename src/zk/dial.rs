//! Trying the servers, round after round, until one gives a session.

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::warn;

use super::connect::{Established, Failure, Ticket, connect};
use super::diagnose::{diagnose, open};
use super::line::Line;
use super::route::Route;
use super::servers::{Servers, Target};
use crate::backoff::Backoff;
use crate::config::zookeeper::Zookeeper;
use crate::model::Endpoint;
use crate::telemetry::metrics::METRICS;

/// While the session may still be alive, speed matters most. After that a whole fleet is probably waiting.
const SHORT_OUTAGE_PAUSE: Duration = Duration::from_secs(1);
const LONG_OUTAGE_PAUSE: Duration = Duration::from_secs(3);
const ATTEMPT: Duration = Duration::from_millis(1500);
/// This limit allows for a distant or overloaded server. Silence ends an attempt much sooner.
const PATIENT_ATTEMPT: Duration = Duration::from_secs(30);
/// A diagnosis costs the server a connection.
const DIAGNOSIS_LASTS: Duration = Duration::from_secs(10);

/// Gets connections under one set of settings, and resumes its session for as long as that lives.
#[async_trait]
pub trait Dial: Send + Sync + 'static {
    type Line: Line;

    fn settings(&self) -> &Zookeeper;

    /// It may be cancelled and called again. `failed` hears the causes whenever they change.
    async fn dial(&mut self, failed: &(dyn Fn(String) + Sync)) -> Self::Line;

    /// Notes that the last connection has ended.
    fn restart(&mut self, was_stable: bool);

    /// Says whether, since the last call, the session has expired or a round has failed with none to resume.
    fn take_session_loss(&mut self) -> bool;
}

/// Dials real servers.
pub struct Dialer {
    settings: Zookeeper,
    went_without_session: bool,
    servers: Servers,
    ticket: Option<Ticket>,
    backoff: Backoff,
    next_round: Instant,
}

impl Dialer {
    pub fn new(settings: Zookeeper) -> Self {
        Self {
            servers: Servers::new(&settings),
            settings,
            went_without_session: false,
            ticket: None,
            backoff: Backoff::default(),
            next_round: Instant::now(),
        }
    }

    async fn round(&mut self, is_long_outage: bool) -> Option<Established> {
        let targets = self.servers.round().await;
        // Waiting for one frozen server must not cost a session that the others are about to take back.
        let may_wait = is_long_outage || targets.iter().all(|target| target.is_slow);
        for target in targets {
            let limit = if may_wait && target.is_slow { PATIENT_ATTEMPT } else { ATTEMPT };
            let began = Instant::now();
            let Target { route, is_slow, .. } = target;
            let address = route.address.clone();
            let attempt = resume_or_start(&self.settings, route, &mut self.ticket, &mut self.went_without_session);
            let outcome = tokio::select! {
                biased;
                never = tell_slow_from_dead(&address, is_slow) => match never {},
                outcome = timeout(limit, attempt) => outcome.ok(),
            };
            if let Some(mut established) = learn_from(outcome, began, target, &self.settings).await {
                established.server = target.name.clone();
                return Some(established);
            }
        }
        self.went_without_session |= self.ticket.is_none();
        None
    }
}

#[async_trait]
impl Dial for Dialer {
    type Line = Established;

    fn settings(&self) -> &Zookeeper {
        &self.settings
    }

    async fn dial(&mut self, failed: &(dyn Fn(String) + Sync)) -> Established {
        let began = Instant::now();
        let mut reported = String::new();
        loop {
            sleep_until(self.next_round).await;
            let is_long_outage = began.elapsed() >= self.settings.session_timeout;
            let longest_pause = if is_long_outage { LONG_OUTAGE_PAUSE } else { SHORT_OUTAGE_PAUSE };
            self.next_round = Instant::now() + self.backoff.next(longest_pause);
            if let Some(established) = self.round(is_long_outage).await {
                return established;
            }
            let causes = self.servers.causes();
            if reported != causes {
                reported.clone_from(&causes);
                failed(causes);
            }
        }
    }

    fn restart(&mut self, was_stable: bool) {
        if was_stable {
            self.backoff = Backoff::default();
        }
        self.next_round = Instant::now() + self.backoff.next(SHORT_OUTAGE_PAUSE);
    }

    fn take_session_loss(&mut self) -> bool {
        std::mem::take(&mut self.went_without_session)
    }
}

async fn resume_or_start(
    settings: &Zookeeper,
    route: &mut Route,
    ticket: &mut Option<Ticket>,
    went_without_session: &mut bool,
) -> Result<Established, Failure> {
    if ticket.is_some() {
        METRICS.connect_attempts.inc();
        match connect(settings, route, ticket).await {
            Err(Failure::Expired) => warn!("the ZooKeeper session has expired; starting a new one"),
            outcome => return outcome,
        }
        *ticket = None;
        *went_without_session = true;
    }
    METRICS.connect_attempts.inc();
    connect(settings, route, ticket).await
}

/// Runs beside an attempt. If that takes long, it notes whether the server takes connections at all.
async fn tell_slow_from_dead(address: &Endpoint, is_slow: &mut bool) -> Infallible {
    *is_slow = false;
    sleep(ATTEMPT / 2).await;
    *is_slow = open(address).await.is_ok();
    std::future::pending().await
}

/// Notes in `target` how an attempt went. One that ran out of time has no outcome.
async fn learn_from(
    outcome: Option<Result<Established, Failure>>,
    began: Instant,
    target: &mut Target,
    settings: &Zookeeper,
) -> Option<Established> {
    // A look at the certificate follows the failure, and is no slowness of the server's.
    let ended = target.route.judged_at.filter(|judged| *judged > began).unwrap_or_else(Instant::now);
    let was_late = ended - began >= ATTEMPT / 2;
    let has_connected = matches!(outcome, Some(Ok(_)));
    target.demoted = if was_late || has_connected { Some(Instant::now()) } else { None };
    let has_diagnosis = target.cause.as_ref().is_some_and(|(_, found)| found.elapsed() < DIAGNOSIS_LASTS);
    let cause = match outcome {
        Some(Ok(established)) => {
            target.cause = None;
            return Some(established);
        }
        Some(Err(Failure::Refused(why))) => Some(why.to_string()),
        _ if was_late => None,
        _ if has_diagnosis => return None,
        _ => timeout(ATTEMPT / 2, diagnose(settings, &target.route)).await.ok(),
    };
    target.cause = Some((cause.unwrap_or_else(|| "no answer".into()), Instant::now()));
    None
}
