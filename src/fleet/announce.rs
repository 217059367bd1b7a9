//! The task that turns the local services into what this agent has to say. It runs with or without ZooKeeper.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::damper::Damper;
use super::page::{Absence, Agent, Member};
use crate::clock::{Calendar, Moment};
use crate::config::fleet::Commands;
use crate::config::{Config, Live};
use crate::layout;
use crate::local::Local;
use crate::local::standing::Standing;

const MIN_SPACING: Duration = Duration::from_millis(50);
/// A look at very many services takes time, so it is followed by a pause this many times as long.
const REST_FACTOR: u32 = 4;

/// All that this agent publishes.
#[derive(PartialEq)]
pub struct Announcement {
    pub agent: Agent,
    pub members: Vec<Member>,
}

/// `announcements` holds `None` while the agent publishes nothing. The first is sent even then.
pub async fn run(
    mut config: Live,
    local: Local,
    inherited: BTreeMap<String, Absence>,
    announcements: watch::Sender<Option<Arc<Announcement>>>,
) {
    let mut damper = Damper::new(inherited);
    let mut changes = local.standing_changes();
    let mut is_first = true;
    loop {
        let settings = config.borrow_and_update().clone();
        let is_publishing = settings.fleet.publish && settings.fleet.overlap.is_none();
        let standings = if is_publishing { local.standings().await } else { Vec::new() };
        let began = Instant::now();
        let causes = standings.iter().map(|standing| (standing.service.id(), standing.cause.as_ref()));
        let deadline = damper.observe(causes, Moment::now(), Calendar::now());
        let members = standings.into_iter().map(|standing| member(&standing, &damper)).collect();
        let announcement = is_publishing.then(|| Arc::new(Announcement { agent: agent(&settings), members }));
        if is_first || *announcements.borrow() != announcement {
            announcements.send_replace(announcement);
            is_first = false;
        }
        sleep(MIN_SPACING.max(began.elapsed() * REST_FACTOR)).await;
        tokio::select! {
            Ok(()) = config.changed() => {}
            () = changes.next(), if is_publishing => {}
            () = crate::sleep_until(deadline.map(Moment::instant)) => {}
        }
    }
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

fn member(standing: &Standing, damper: &Damper) -> Member {
    let service = &standing.service;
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
        absence: damper.shown(service.id()).cloned(),
    }
}
