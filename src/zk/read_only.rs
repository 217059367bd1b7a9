//! Reading from a server that has no quorum, for as long as no other gives a session.
//!
//! This runs beside the link's own attempts and has a session of its own, which only that server knows. So the agent's
//! real session is resumed as soon as it would have been otherwise.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::connect::{Established, connect_read_only};
use super::line::Line;
use super::servers::Servers;
use crate::config::zookeeper::Zookeeper;
use crate::store::{Connection, Link, PacedSession, ReadHistory};

/// The pause before each round is between this and twice this. A server turns read-only 2 s after it has lost its quorum.
const PAUSE: Duration = Duration::from_secs(2);
const ATTEMPT: Duration = Duration::from_secs(2);

/// Offers a read-only connection in `link` whenever that is down and a server gives one.
pub async fn offer(settings: Zookeeper, link: watch::Sender<Link>) -> Infallible {
    let mut states = link.subscribe();
    let mut servers = Servers::new(&settings);
    let history = Arc::<ReadHistory>::default();
    // Earlier settings may have left theirs.
    show(&link, None);
    _ = states.wait_for(|link| !matches!(link, Link::Connecting)).await;
    loop {
        let still_down = is_down(&states.borrow());
        if still_down && let Some(mut line) = find(&settings, &mut servers).await {
            info!(server = %line.server(), "reading what is not cached from a read-only server");
            show(&link, Some(connection(&line, &settings, history.clone())));
            tokio::select! {
                () = line.lost() => {}
                _ = states.wait_for(|link| link.read_only().is_none()) => {}
            }
            show(&link, None);
        }
        _ = states.wait_for(is_down).await;
        sleep(PAUSE.mul_f64(1.0 + fastrand::f64())).await;
    }
}

fn is_down(link: &Link) -> bool {
    matches!(link, Link::Down { .. })
}

/// Tries each server once. It gives up at one that has a quorum, which the link is about to reach.
async fn find(settings: &Zookeeper, servers: &mut Servers) -> Option<Established> {
    for target in servers.round().await {
        match timeout(ATTEMPT, connect_read_only(settings, &mut target.route)).await {
            Ok(Ok(found)) => {
                let mut line = found?;
                line.server = target.name.clone();
                return Some(line);
            }
            Ok(Err(_)) => {}
            Err(_) => target.demoted = Some(Instant::now()),
        }
    }
    None
}

fn connection(line: &Established, settings: &Zookeeper, history: Arc<ReadHistory>) -> Connection {
    Connection {
        session: PacedSession::new(line.session(), history),
        audit: Arc::default(),
        number: 0,
        losses: 0,
        server: line.server().to_string(),
        chroot: settings.chroot.clone(),
        move_error: None,
    }
}

/// It does nothing if the link is no longer down.
fn show(link: &watch::Sender<Link>, connection: Option<Connection>) {
    link.send_if_modified(|link| {
        let Link::Down { read_only, .. } = link else { return false };
        let is_news = read_only.is_some() || connection.is_some();
        *read_only = connection;
        is_news
    });
}
