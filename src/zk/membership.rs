//! Noticing that `servers` lists more than one ensemble.
//!
//! An ensemble has no id, and two may have the same nodes and the same configuration. But every member can resume a
//! session of any other, since it asks the leader, and no stranger can. So a trial session is taken from server to server.
//! That holds for observers and for followers that are behind, and whatever a reconfiguration does.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::abilities::Abilities;
use super::connect::{Failure, Ticket, open};
use super::local_sessions;
use super::route::Route;
use super::servers::{Servers, Target};
use crate::config::ensembles::Ensemble;
use crate::config::zookeeper::Zookeeper;
use crate::config::{Config, Live};
use crate::model::registry::EnsembleId;
use crate::store::{Link, LinkWatch, Session};
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// A survey starts at random within this time. The first is soon, so that a deploy's check can find the mistake.
const FIRST_SPREAD: Duration = Duration::from_secs(1);
const SPREAD: Duration = Duration::from_secs(10);
/// The pause after a survey that some server did not pass doubles between these two.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
/// A name may come to stand for another server.
const REPEAT: Duration = Duration::from_secs(3600);
const ATTEMPT: Duration = Duration::from_secs(4);
/// The trial session has to outlast the wait for silent servers. A server grants no more than this by default.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(40);

/// What one trial session has shown. A server is named as [`label`] names it.
#[derive(Default)]
struct Survey {
    /// The servers that know the session.
    members: BTreeSet<String>,
    /// The servers that have a quorum and do not know it.
    strangers: BTreeSet<String>,
    unanswered: BTreeSet<String>,
}

/// Surveys the servers after each new session and now and then, and holds a fault while they are not one ensemble.
pub async fn watch_over(ensemble: Ensemble, config: Live, link: LinkWatch) -> Infallible {
    let (division, divisions) = watch::channel(None);
    tokio::select! {
        never = keep_surveying(ensemble.settings.clone(), link, division) => never,
        never = show(&ensemble, config, divisions) => never,
    }
}

/// Holds the fault while there is a division. A reload may change which services it affects.
async fn show(ensemble: &Ensemble, mut config: Live, mut division: watch::Receiver<Option<String>>) -> Infallible {
    let indicator = Indicator::new(Kind::Zookeeper, &ensemble.name);
    loop {
        let affected = affected_by(ensemble.id, &config.borrow_and_update());
        let cause = division.borrow_and_update().clone();
        match cause {
            Some(cause) => indicator.raise("`servers` lists more than one ensemble", cause, affected),
            None => indicator.clear(),
        }
        tokio::select! {
            Ok(()) = config.changed() => {}
            Ok(()) = division.changed() => {}
            else => std::future::pending().await,
        }
    }
}

/// An ensemble that is only a fallback, and is not written to, must not fail the checks of services that are at home.
fn affected_by(ensemble: EnsembleId, config: &Config) -> Affected {
    let best = config.placement.registries.iter().map(|registry| registry.priority).min();
    let is_relied_on =
        config.registries_in(ensemble).any(|registry| registry.register || Some(registry.priority) == best);
    if is_relied_on { Affected::AllServices } else { Affected::NO_SERVICE }
}

/// `division` describes the groups of servers while there is more than one.
async fn keep_surveying(
    settings: Zookeeper,
    mut link: LinkWatch,
    division: watch::Sender<Option<String>>,
) -> Infallible {
    let settings = Zookeeper { session_timeout: TRIAL_TIMEOUT, ..settings };
    let mut servers = Servers::new(&settings);
    let mut divided = BTreeSet::new();
    let mut spread = FIRST_SPREAD;
    let mut retry = FIRST_RETRY;
    loop {
        _ = link.wait_for(|link| link.connection().is_some()).await;
        sleep(spread.mul_f64(fastrand::f64())).await;
        spread = SPREAD;
        let session = session_of(&link.borrow());
        let survey = survey(&settings, servers.round().await).await;
        if !survey.strangers.is_empty() {
            division.send_replace(Some(survey.describe()));
            divided = &survey.members | &survey.strangers;
        } else if survey.unanswered.is_disjoint(&divided) {
            division.send_replace(None);
            divided.clear();
        }
        let have_all_passed = survey.strangers.is_empty() && survey.unanswered.is_empty() && servers.are_resolved();
        let pause = if have_all_passed { REPEAT } else { retry };
        retry = if have_all_passed { FIRST_RETRY } else { LONGEST_RETRY.min(retry * 2) };
        // A move to another ensemble looks like an expiry.
        let has_new_session = |link: &Link| session_of(link).is_some_and(|id| Some(id) != session);
        _ = timeout(pause, link.wait_for(has_new_session)).await;
    }
}

fn session_of(link: &Link) -> Option<i64> {
    Some(link.connection()?.session.id())
}

impl Survey {
    fn describe(&self) -> String {
        let mut groups = [&self.members, &self.strangers].map(|group| Vec::from_iter(group.iter().cloned()).join(", "));
        groups.sort();
        let [one, other] = groups;
        format!(
            "[{one}] and [{other}] do not know each other's sessions, so chance decides which of them this agent \
             registers in and reads; keep one ensemble in the list, and give each other its own entry under `ensembles:`"
        )
    }
}

/// It asks nothing of a lone server.
async fn survey(settings: &Zookeeper, mut targets: Vec<&mut Target>) -> Survey {
    let mut survey = Survey::default();
    if targets.len() < 2 {
        return survey;
    }
    survey.unanswered = targets.iter().map(|target| label(target)).collect();
    let Some((home, ticket)) = start_trial(settings, &mut targets).await else { return survey };
    let mut strangers = BTreeSet::new();
    survey.members.insert(label(home));
    for target in targets {
        match is_member(settings, &mut target.route, &ticket).await {
            Some(true) => _ = survey.members.insert(label(target)),
            Some(false) => _ = strangers.insert(label(target)),
            None => {}
        }
    }
    // No server knows a session that has expired, so only one that is still alive proves anything.
    if let Ok(Ok(opened)) = timeout(ATTEMPT, open(settings, &mut home.route, &mut Some(ticket))).await {
        _ = timeout(ATTEMPT, opened.close()).await;
        survey.strangers = strangers;
    }
    survey.unanswered.retain(|server| !survey.members.contains(server) && !survey.strangers.contains(server));
    survey
}

/// Takes servers from `targets` until one gives a session that its whole ensemble knows.
async fn start_trial<'a>(settings: &Zookeeper, targets: &mut Vec<&'a mut Target>) -> Option<(&'a mut Target, Ticket)> {
    for position in 0..targets.len() {
        if let Ok(Some(ticket)) = timeout(ATTEMPT, global_session(settings, &mut targets[position].route)).await {
            return Some((targets.swap_remove(position), ticket));
        }
    }
    None
}

async fn global_session(settings: &Zookeeper, route: &mut Route) -> Option<Ticket> {
    let mut ticket = None;
    let opened = open(settings, route, &mut ticket).await.ok()?;
    if local_sessions::make_global(&opened.client).await {
        return ticket;
    }
    opened.close().await;
    None
}

/// Gives `None` if the server does not say.
async fn is_member(settings: &Zookeeper, route: &mut Route, ticket: &Ticket) -> Option<bool> {
    if knows(settings, route, ticket).await? {
        return Some(true);
    }
    // A leader that has been cut off and has yet to notice knows no newer session, and nor do its followers.
    timeout(ATTEMPT, prove_quorum(settings, route)).await.ok()??;
    knows(settings, route, ticket).await
}

async fn knows(settings: &Zookeeper, route: &mut Route, ticket: &Ticket) -> Option<bool> {
    match timeout(ATTEMPT, open(settings, route, &mut Some(ticket.clone()))).await {
        Ok(Ok(_)) => Some(true),
        Ok(Err(Failure::Expired)) => Some(false),
        Ok(Err(_)) | Err(_) => None,
    }
}

async fn prove_quorum(settings: &Zookeeper, route: &mut Route) -> Option<()> {
    let opened = open(settings, route, &mut None).await.ok()?;
    // Every version answers this question, and only through its quorum.
    let answer = Abilities::before_3_6(&opened.client).await;
    opened.close().await;
    answer.ok().map(drop)
}

/// The server as it is configured, and its address if the name is not that.
fn label(target: &Target) -> String {
    let Target { name, route, .. } = target;
    if *name == route.address { name.to_string() } else { format!("{name} at {}", route.address.host) }
}
