//! The task that turns the local services into what this agent has to say. It runs with or without ZooKeeper.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::announcement::Announcement;
use super::damper::Damper;
use super::page::{Absence, Agent, Member};
use crate::clock::{Calendar, Moment};
use crate::config::fleet::Commands;
use crate::config::{Config, Live};
use crate::layout;
use crate::local::standing::Standing;
use crate::local::{Changed, Local};

const MIN_SPACING: Duration = Duration::from_millis(50);
/// A look at very many services takes time, so it is followed by a pause this many times as long.
const REST_FACTOR: u32 = 4;

/// `announcements` holds `None` while the agent publishes nothing. The first is sent even then.
pub async fn run(
    mut config: Live,
    local: Local,
    inherited: BTreeMap<String, Absence>,
    announcements: watch::Sender<Option<Announcement>>,
) {
    let mut damper = Damper::new(inherited);
    loop {
        if is_publishing(&config.borrow_and_update()) {
            announce(&mut config, &local, damper, &announcements).await;
        }
        damper = Damper::new(BTreeMap::new());
        announcements.send_replace(None);
        let is_closed = config.wait_for(|settings| is_publishing(settings)).await.is_err();
        if is_closed {
            return std::future::pending().await;
        }
    }
}

fn is_publishing(config: &Config) -> bool {
    config.fleet.publish && config.fleet.overlap.is_none()
}

/// Keeps the announcement current, until the settings end the publishing.
async fn announce(
    config: &mut Live,
    local: &Local,
    mut damper: Damper,
    announcements: &watch::Sender<Option<Announcement>>,
) {
    let mut changes = local.standing_changes();
    loop {
        let settings = config.borrow_and_update().clone();
        if !is_publishing(&settings) {
            return;
        }
        let changed = changes.take().and(Changed::Only(damper.due(Moment::now())));
        let standings = local.standings(changed.clone()).await;
        let began = Instant::now();
        let gone = gone(&changed, &standings, announcements.borrow().as_ref());
        for id in &gone {
            damper.forget(id);
        }
        let members = Vec::from_iter(standings.iter().map(|standing| observe(standing, &mut damper)));
        damper.forget_unclaimed();
        announcements.send_if_modified(|announcement| revise(announcement, agent(&settings), &gone, members));
        sleep(MIN_SPACING.max(began.elapsed() * REST_FACTOR)).await;
        tokio::select! {
            Ok(()) = config.changed() => {}
            () = changes.next() => {}
            () = crate::sleep_until(damper.deadline().map(Moment::instant)) => {}
        }
    }
}

/// The ids that were asked about, and that no service has.
fn gone(asked: &Changed, standings: &[Standing], announced: Option<&Announcement>) -> BTreeSet<Arc<str>> {
    let mut gone = match asked {
        Changed::Only(ids) => ids.clone(),
        Changed::All => announced.into_iter().flat_map(Announcement::ids).cloned().collect(),
    };
    for standing in standings {
        gone.remove(standing.service.id());
    }
    gone
}

/// Says whether the announcement has changed.
fn revise(
    announcement: &mut Option<Announcement>,
    agent: Agent,
    gone: &BTreeSet<Arc<str>>,
    members: Vec<Member>,
) -> bool {
    let old_revision = announcement.as_ref().map(Announcement::revision);
    let announcement = announcement.get_or_insert_with(|| Announcement::new(agent.clone()));
    announcement.set_agent(agent);
    for id in gone {
        announcement.remove(id);
    }
    for member in members {
        announcement.set(member);
    }
    old_revision != Some(announcement.revision())
}

pub fn host_name() -> String {
    dns_lookup::get_hostname().unwrap_or_default()
}

fn agent(config: &Config) -> Agent {
    Agent {
        host: host_name(),
        address: config.placement.advertised.as_ref().ok().map(|advertised| advertised.address.clone()),
        version: env!("CARGO_PKG_VERSION").into(),
        zone: config.placement.zone.clone(),
        commands: config.fleet.commands != Commands::Ignored,
    }
}

/// Tells the damper how a service stands, and gives what is to be published of it.
fn observe(standing: &Standing, damper: &mut Damper) -> Member {
    let service = &standing.service;
    let absence = damper.observe(service.id(), standing.cause.as_ref(), Moment::now(), Calendar::now());
    let mut aliases = layout::claimed_names(service);
    aliases.retain(|name| name != service.name());
    aliases.sort();
    aliases.dedup();
    Member {
        id: service.id().into(),
        service: service.name().into(),
        aliases,
        address: service.address().into(),
        port: service.registration.instance.port,
        absence,
    }
}
