//! Keeping a session: reconnecting, starting anew after an expiry, and moving to new settings.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::connect::{Established, Failure, Ticket, connect, diagnose};
use crate::backoff::Backoff;
use crate::config::Live;
use crate::config::zookeeper::Zookeeper;
use crate::metrics::METRICS;
use crate::net::Endpoint;
use crate::reconcile::ReportWatch;
use crate::store::{Connection, Link, Session};

/// While the session may still be alive, speed matters most. After that a whole fleet is probably waiting.
const SHORT_OUTAGE: Pace = Pace { attempt: Duration::from_millis(1500), longest_pause: Duration::from_secs(1) };
const LONG_OUTAGE: Pace = Pace { attempt: Duration::from_secs(3), longest_pause: Duration::from_secs(3) };
/// Only a connection that lasted this long resets the backoff, so a flapping link stays slow.
const STABLE: Duration = Duration::from_secs(5);
const HANDOVER_LIMIT: Duration = Duration::from_secs(10);

struct Pace {
    attempt: Duration,
    longest_pause: Duration,
}

/// Runs until `close`, and then ends the session. Dropping the future instead leaves the session open.
pub async fn maintain(mut config: Live, link: watch::Sender<Link>, mut reports: ReportWatch, close: CancellationToken) {
    let mut dialer = Dialer::new(config.borrow().zookeeper.clone());
    let mut current: Option<(Established, Instant)> = None;
    let (mut number, mut losses, mut moving) = (0, 0, false);
    loop {
        let (connected, settings) = (current.is_some(), dialer.settings.clone());
        let failed = |error: String| {
            warn!(%error, "cannot reach ZooKeeper");
            link.send_if_modified(|link| {
                match link {
                    // Only the status shows this; it is no new connection.
                    Link::Up(connection) => connection.move_error = Some(error),
                    _ => *link = Link::Down { error },
                }
                !connected
            });
        };
        tokio::select! {
            established = dialer.dial(failed), if !connected || moving => {
                // Failures on the way to new settings are no outage while the old session serves.
                losses += u64::from(std::mem::take(&mut dialer.went_without_session) && !connected);
                (number, moving) = (number + 1, false);
                info!(server = %established.server, session = format!("{:#x}", established.session.id()), "connected to ZooKeeper");
                link.send_replace(Link::Up(Connection {
                    session: established.session.clone(),
                    number,
                    losses,
                    server: established.server.to_string(),
                    chroot: settings.chroot,
                    move_error: None,
                }));
                if let Some((old, _)) = current.replace((established, Instant::now())) {
                    _ = timeout(HANDOVER_LIMIT, reports.wait_for(|report| report.connection == number)).await;
                    _ = timeout(SHORT_OUTAGE.attempt, old.close()).await;
                }
            }
            Some(lasted) = lost(&mut current) => {
                warn!("lost the connection to ZooKeeper");
                link.send_replace(Link::Down { error: "the connection was lost".into() });
                dialer.restart(lasted >= STABLE, current.take().map(|(old, _)| old.server));
            }
            // The old connection serves until the new one is up, so a mistyped server costs nothing.
            Some(changed) = async { config.wait_for(|config| config.zookeeper != settings).await.ok().map(|config| config.zookeeper.clone()) } => {
                info!("the ZooKeeper settings changed; moving to a new session");
                (dialer, moving) = (Dialer { went_without_session: !connected, ..Dialer::new(changed) }, true);
            }
            () = close.cancelled() => break,
        }
    }
    if let Some((established, _)) = current {
        established.close().await;
    }
}

/// How long the connection had lasted.
async fn lost(current: &mut Option<(Established, Instant)>) -> Option<Duration> {
    let (established, since) = current.as_mut()?;
    established.lost().await;
    Some(since.elapsed())
}

struct Dialer {
    settings: Zookeeper,
    ticket: Option<Ticket>,
    went_without_session: bool,
    backoff: Backoff,
    next_round: Instant,
    /// The server that failed us last, which is tried after the others.
    avoid: Option<Endpoint>,
}

impl Dialer {
    fn new(settings: Zookeeper) -> Self {
        Self {
            settings,
            ticket: None,
            went_without_session: false,
            backoff: Backoff::default(),
            next_round: Instant::now(),
            avoid: None,
        }
    }

    fn restart(&mut self, was_stable: bool, avoid: Option<Endpoint>) {
        if was_stable {
            self.backoff = Backoff::default();
        }
        self.next_round = Instant::now() + self.backoff.next(SHORT_OUTAGE.longest_pause);
        self.avoid = avoid;
    }

    /// Tries all servers in random order, round after round. `failed` hears each distinct cause once.
    async fn dial(&mut self, failed: impl Fn(String)) -> Established {
        let began = Instant::now();
        let mut causes: Vec<(Endpoint, String)> =
            self.settings.servers.iter().map(|server| (server.clone(), String::new())).collect();
        let mut reported = String::new();
        loop {
            sleep_until(self.next_round).await;
            let pace = if began.elapsed() < self.settings.session_timeout { SHORT_OUTAGE } else { LONG_OUTAGE };
            self.next_round = Instant::now() + self.backoff.next(pace.longest_pause);
            fastrand::shuffle(&mut causes);
            causes.sort_by_key(|(server, _)| self.avoid.as_ref() == Some(server));
            for (server, cause) in &mut causes {
                let attempt = async {
                    match self.attempt(server).await {
                        Ok(established) => return Some(established),
                        Err(Failure::Refused(why)) => *cause = why,
                        Err(_) if cause.is_empty() => *cause = diagnose(&self.settings, server).await,
                        Err(_) => {}
                    }
                    None
                };
                match timeout(pace.attempt, attempt).await {
                    Ok(Some(established)) => return established,
                    Err(_) if cause.is_empty() => *cause = "no answer".into(),
                    _ => {}
                }
            }
            self.went_without_session |= self.ticket.is_none();
            let mut summary: Vec<String> = causes.iter().map(|(server, cause)| format!("{server}: {cause}")).collect();
            summary.sort();
            if reported != summary.join("; ") {
                reported = summary.join("; ");
                failed(reported.clone());
            }
        }
    }

    async fn attempt(&mut self, server: &Endpoint) -> Result<Established, Failure> {
        loop {
            METRICS.connect_attempts.inc();
            let resuming = self.ticket.is_some();
            let outcome = connect(&self.settings, server, &mut self.ticket).await;
            METRICS.sessions.inc_by(u64::from(!resuming && self.ticket.is_some()));
            match outcome {
                Err(Failure::Expired) if resuming => {
                    warn!("the ZooKeeper session has expired; starting a new one");
                    (self.ticket, self.went_without_session) = (None, true);
                }
                outcome => return outcome,
            }
        }
    }
}
