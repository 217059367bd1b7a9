//! One short session for a command that only reads.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::connect::{Established, Failure, connect_to_inspect};
use super::diagnose::diagnose;
use super::line::Line;
use super::servers::Servers;
use crate::config::zookeeper::Zookeeper;
use crate::model::Endpoint;
use crate::store::Session;

/// A round that fails this slowly may have met a busy server, so another follows.
const SLOW_ROUND: Duration = Duration::from_secs(1);
const ROUND_PAUSE: Duration = Duration::from_millis(200);
const DIAGNOSIS_WAIT: Duration = Duration::from_secs(1);
/// A session that is not closed within this time is left to expire.
const CLOSE_WAIT: Duration = Duration::from_secs(1);

/// Why each server gave no session.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach ZooKeeper: {0}")]
pub struct Unreachable(String);

/// A session that causes no transaction but its own start and end. It is not resumed if its connection breaks.
pub struct Visit(Established);

impl Visit {
    /// Tries the servers until `patience` is over, or until each has failed promptly.
    pub async fn begin(settings: &Zookeeper, patience: Duration) -> Result<Self, Unreachable> {
        let deadline = Instant::now() + patience;
        let mut servers = Servers::new(settings);
        loop {
            let began = Instant::now();
            if let Some(visit) = Self::try_each(settings, &mut servers, deadline).await {
                return Ok(visit);
            }
            let may_yet_answer = began.elapsed() >= SLOW_ROUND || servers.awaits_a_lookup();
            if !may_yet_answer || Instant::now() + SLOW_ROUND > deadline {
                return Err(Unreachable(servers.causes()));
            }
            sleep(ROUND_PAUSE).await;
        }
    }

    /// Each server gets an equal share of the time that is left.
    async fn try_each(settings: &Zookeeper, servers: &mut Servers, deadline: Instant) -> Option<Self> {
        let mut targets = servers.round().await;
        while let Some(target) = targets.pop() {
            let share = deadline.saturating_duration_since(Instant::now()) / (targets.len() as u32 + 1);
            let cause = match timeout(share, connect_to_inspect(settings, &mut target.route)).await {
                Ok(Ok(mut established)) => {
                    established.server = target.name.clone();
                    return Some(Self(established));
                }
                Ok(Err(Failure::Refused(why))) => Some(why.to_string()),
                Ok(Err(Failure::Unreachable | Failure::Expired)) => {
                    let until = deadline.min(Instant::now() + DIAGNOSIS_WAIT);
                    timeout_at(until, diagnose(settings, &target.route)).await.ok()
                }
                Err(_) => None,
            };
            // A last round that is short of time must not replace what an earlier one found out.
            let cause = cause.or(target.cause.take().map(|(earlier, _)| earlier));
            target.cause = Some((cause.unwrap_or_else(|| "no answer".into()), Instant::now()));
        }
        None
    }

    pub fn session(&self) -> Arc<dyn Session> {
        self.0.session()
    }

    pub fn server(&self) -> &Endpoint {
        self.0.server()
    }

    pub async fn end(self) {
        _ = timeout(CLOSE_WAIT, self.0.close()).await;
    }
}
