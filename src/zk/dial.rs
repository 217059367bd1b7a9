//! Trying the servers, round after round, until one gives a session.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::warn;

use super::connect::{Established, Failure, Ticket, connect};
use super::diagnose::{diagnose, open};
use super::servers::{Servers, Target};
use crate::backoff::Backoff;
use crate::config::zookeeper::Zookeeper;
use crate::metrics::METRICS;

/// While the session may still be alive, speed matters most. After that a whole fleet is probably waiting.
const SHORT_OUTAGE_PAUSE: Duration = Duration::from_secs(1);
const LONG_OUTAGE_PAUSE: Duration = Duration::from_secs(3);
const ATTEMPT: Duration = Duration::from_millis(1500);
/// For a distant or overloaded server. Silence ends an attempt much sooner.
const PATIENT_ATTEMPT: Duration = Duration::from_secs(30);
/// A diagnosis costs the server a connection.
const DIAGNOSIS_LASTS: Duration = Duration::from_secs(10);

pub struct Dialer {
    pub settings: Zookeeper,
    /// Whether a round has failed with no session to resume, or the session has expired.
    pub went_without_session: bool,
    servers: Servers,
    ticket: Option<Ticket>,
    backoff: Backoff,
    next_round: Instant,
}

impl Dialer {
    pub fn new(settings: Zookeeper, went_without_session: bool) -> Self {
        Self {
            servers: Servers::new(&settings),
            settings,
            went_without_session,
            ticket: None,
            backoff: Backoff::default(),
            next_round: Instant::now(),
        }
    }

    pub fn restart(&mut self, was_stable: bool) {
        if was_stable {
            self.backoff = Backoff::default();
        }
        self.next_round = Instant::now() + self.backoff.next(SHORT_OUTAGE_PAUSE);
    }

    /// `failed` hears the causes whenever they change.
    pub async fn dial(&mut self, failed: impl Fn(String)) -> Established {
        let (began, mut reported) = (Instant::now(), String::new());
        loop {
            sleep_until(self.next_round).await;
            let is_long = began.elapsed() >= self.settings.session_timeout;
            self.next_round =
                Instant::now() + self.backoff.next(if is_long { LONG_OUTAGE_PAUSE } else { SHORT_OUTAGE_PAUSE });
            let targets = self.servers.round().await;
            // Waiting for one frozen server must not cost a session that the others are about to take back.
            let may_wait = is_long || targets.iter().all(|target| target.is_slow);
            for target in targets {
                let limit = if may_wait && target.is_slow { PATIENT_ATTEMPT } else { ATTEMPT };
                let (settings, address) = (&self.settings, target.address.clone());
                let attempt = async {
                    loop {
                        METRICS.connect_attempts.inc();
                        let resuming = self.ticket.is_some();
                        match connect(settings, &address, &mut self.ticket).await {
                            Err(Failure::Expired) if resuming => {
                                warn!("the ZooKeeper session has expired; starting a new one");
                                (self.ticket, self.went_without_session) = (None, true);
                            }
                            outcome => break outcome,
                        }
                    }
                };
                if let Some(mut established) = learn_from(attempt, limit, target, settings).await {
                    established.server = target.name.clone();
                    return established;
                }
            }
            self.went_without_session |= self.ticket.is_none();
            let causes = self.servers.causes();
            if reported != causes {
                reported.clone_from(&causes);
                failed(causes);
            }
        }
    }
}

/// Runs the attempt, and notes in `target` how it went.
async fn learn_from(
    attempt: impl Future<Output = Result<Established, Failure>>,
    limit: Duration,
    target: &mut Target,
    settings: &Zookeeper,
) -> Option<Established> {
    let began = Instant::now();
    target.is_slow = false;
    let tell_slow_from_dead = async {
        sleep(ATTEMPT / 2).await;
        target.is_slow = open(&target.address).await.is_ok();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = timeout(limit, attempt) => outcome,
        never = tell_slow_from_dead => never,
    };
    let was_late = began.elapsed() >= ATTEMPT / 2;
    target.demoted = (was_late || matches!(outcome, Ok(Ok(_)))).then(Instant::now);
    let cause = match outcome {
        Ok(Ok(established)) => {
            target.cause = None;
            return Some(established);
        }
        Ok(Err(Failure::Refused(why))) => Some(why),
        _ if was_late => None,
        _ if target.cause.as_ref().is_some_and(|(_, found)| found.elapsed() < DIAGNOSIS_LASTS) => return None,
        _ => timeout(ATTEMPT / 2, diagnose(settings, &target.address)).await.ok(),
    };
    target.cause = Some((cause.unwrap_or_else(|| "no answer".into()), Instant::now()));
    None
}
