//! Keeping a session: reconnecting, starting anew after an expiry, and moving to new settings.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::connect::Established;
use super::dial::Dialer;
use crate::config::Live;
use crate::reconcile::{Report, ReportWatch, State};
use crate::store::{Connection, Link, Session};

/// Only a connection that lasted this long resets the backoff, so a flapping link stays slow.
const STABLE: Duration = Duration::from_secs(5);
const CLOSE_LIMIT: Duration = Duration::from_secs(1);
const MAX_RETIRING: usize = 8;

/// The sessions of earlier settings, which hold our nodes until the present one has taken them over.
#[derive(Default)]
struct Retiring {
    sessions: Vec<Established>,
    /// The revision of the desired state that their nodes show.
    revision: u64,
}

impl Retiring {
    fn add(&mut self, session: Established, report: &Report) {
        if self.sessions.is_empty() {
            self.revision = report.revision;
        }
        self.sessions.truncate(MAX_RETIRING - 1);
        self.sessions.push(session);
    }

    /// A mistyped password still gets a session, in which every write is refused. The old nodes then stay for as
    /// long as they tell the truth.
    fn may_go(&self, report: &Report, connection: u64) -> bool {
        let is_refused = report.instances.values().any(|instance| instance.state == State::Refused);
        report.connection == connection && (!is_refused || report.revision != self.revision)
    }
}

/// Runs until `close`, and then ends the session. Dropping the future instead leaves the session open.
pub async fn maintain(mut config: Live, link: watch::Sender<Link>, mut reports: ReportWatch, close: CancellationToken) {
    let mut dialer = Dialer::new(config.borrow().zookeeper.clone(), false);
    let mut current: Option<(Established, Instant)> = None;
    let mut retiring = Retiring::default();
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
            biased;
            () = close.cancelled() => break,
            Some(lasted) = lost(&mut current) => {
                warn!("lost the connection to ZooKeeper");
                link.send_replace(Link::Down { error: "the connection was lost".into() });
                // Nothing keeps the retiring nodes true now, so they are left to expire or to be taken over.
                (current, retiring) = (None, Retiring::default());
                dialer.restart(lasted >= STABLE);
            }
            // The old connection serves until the new one is up, so a mistyped server costs nothing.
            Some(changed) = async { config.wait_for(|config| config.zookeeper != settings).await.ok().map(|config| config.zookeeper.clone()) } => {
                info!("the ZooKeeper settings changed; moving to a new session");
                (dialer, moving) = (Dialer::new(changed, !connected), true);
            }
            true = async { reports.wait_for(|report| retiring.may_go(report, number)).await.is_ok() }, if !retiring.sessions.is_empty() => {
                tokio::spawn(close_all(std::mem::take(&mut retiring.sessions)));
            }
            established = dialer.dial(failed), if !connected || moving => {
                let went_without_session = std::mem::take(&mut dialer.went_without_session);
                losses += u64::from(match &current {
                    None => went_without_session,
                    // These may be another ensemble's servers, which the other providers have yet to move to.
                    Some((old, _)) => !settings.servers.contains(&old.server),
                });
                (number, moving) = (number + 1, false);
                info!(
                    server = %established.server,
                    session = format!("{:#x}", established.session.id()),
                    session_timeout = %humantime::format_duration(established.granted_timeout),
                    "connected to ZooKeeper"
                );
                link.send_replace(Link::Up(Connection {
                    session: established.session.clone(),
                    number,
                    losses,
                    server: established.server.to_string(),
                    chroot: settings.chroot,
                    move_error: None,
                }));
                if let Some((old, _)) = current.replace((established, Instant::now())) {
                    retiring.add(old, &reports.borrow());
                }
            }
        }
    }
    retiring.sessions.extend(current.map(|(established, _)| established));
    close_all(retiring.sessions).await;
}

async fn close_all(sessions: Vec<Established>) {
    _ = timeout(CLOSE_LIMIT, join_all(sessions.into_iter().map(Established::close))).await;
}

/// How long the connection had lasted.
async fn lost(current: &mut Option<(Established, Instant)>) -> Option<Duration> {
    let (established, since) = current.as_mut()?;
    established.lost().await;
    Some(since.elapsed())
}
