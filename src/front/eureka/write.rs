//! Registrations and changes to them. None depends on the state of ZooKeeper.
//!
//! A registration or a renewal also succeeds without the disk: after a restart that has lost it, the client's next
//! renewal gets 404 and it registers again. Nobody repeats the other changes, so they fail unless they are recorded.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use hyper::body::Incoming;
use tokio::sync::MutexGuard;
use tracing::warn;

use super::address::{ThisHost, make_reachable};
use super::info::Info;
use super::request::Lease;
use super::status::Status;
use super::{Eureka, info, parse, read, request};
use crate::config::value::FromText;
use crate::front::changes::{RECORD_HEARTBEAT_WITHIN, verdict};
use crate::front::server::reply;
use crate::front::server::reply::{Error, Reply};
use crate::front::server::request::read_body;
use crate::model::service::Origin;
use crate::model::{Health, Timestamp, authority};
use crate::node::{Accepted, Caller, Change, NotRecorded, Refusal};
use crate::{clock, locked};

/// How long a write waits for the disk, and for ZooKeeper so that a read that follows it sees it.
const SHOW_WITHIN: Duration = Duration::from_secs(2);
const LOG_SPACING: Duration = Duration::from_secs(60);
const MAX_LOGGED_PER_SPACING: usize = 100;

/// The instance that a request names, and who asks.
pub struct Target {
    pub application: String,
    pub id: String,
    pub caller: Caller,
}

/// When each refusal was last logged. Clients try again for ever, and most do not show the reason.
#[derive(Default)]
pub struct RefusalLog(HashMap<(String, StatusCode), Instant>);

impl RefusalLog {
    fn note(&mut self, application: &str, error: &Error) {
        self.0.retain(|_, logged| logged.elapsed() < LOG_SPACING);
        let key = (application.into(), error.status);
        if self.0.len() < MAX_LOGGED_PER_SPACING && !self.0.contains_key(&key) {
            self.0.insert(key, Instant::now());
            warn!(application, why = error.error, "refused a Eureka registration");
        }
    }
}

pub async fn register(eureka: &Eureka, application: &str, body: Incoming, caller: Caller) -> Reply {
    let registered = try_to_register(eureka, application, body, caller).await;
    registered.inspect_err(|error| locked(&eureka.refusals).note(application, error))?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

async fn try_to_register(eureka: &Eureka, application: &str, body: Incoming, caller: Caller) -> Result<(), Error> {
    let mut info = parse::registration(&read_body(body).await?, now()).map_err(Error::bad_request)?;
    if info.app != application {
        return Err(Error::bad_request(format!(
            "the body's `app` is {:?}, but the path's is {application:?}",
            info.app
        )));
    }
    let (config, catalog) = (eureka.node.config().borrow().clone(), eureka.node.catalog());
    let host_name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let advertised = config.placement.advertised.as_ref().ok().map(|advertised| &*advertised.address);
    let address =
        make_reachable(&mut info, &ThisHost { name: host_name.trim(), advertised }).map_err(Error::bad_request)?;
    _ = catalog.wait_for_names(SHOW_WITHIN).await;
    let service = request::service_name(&info, &catalog.directory());
    caller.may_change(&service, &config)?;

    let turn = eureka.writing.lock().await;
    let lease = match find(eureka, application, &info.id).await {
        Some(old) if old.cancelled => Lease { address, info: replacing(None, info), cancelled: false, ..old },
        Some(old) if was_overtaken(&info, &old.info) => old,
        Some(old) => Lease { address, info: replacing(Some(&old.info), info), ..old },
        None => {
            let native_id = free_native_id(eureka, &info).await;
            Lease { service, native_id, address, info: replacing(None, info), cancelled: false }
        }
    };
    let _recorded = commit(eureka, &lease, registering(eureka, &lease), caller, turn).await?;
    Ok(())
}

/// Clients stamp requests by the wall clock, so the stamps say nothing of their order once that has stepped back.
fn was_overtaken(new: &Info, old: &Info) -> bool {
    let has_stepped_back = old.registered > new.registered.saturating_add(SHOW_WITHIN.as_millis() as i64);
    old.dirty > new.dirty && !has_stepped_back
}

fn replacing(old: Option<&Info>, new: Info) -> Info {
    let overridden = old.map(|old| old.overridden).filter(|old| *old != Status::Unknown).unwrap_or(new.overridden);
    Info { status: Status::settled(new.status, overridden, old.map(|old| old.status)), overridden, ..new }
}

/// Two applications may use one id: some clients default to the host name.
async fn free_native_id(eureka: &Eureka, info: &Info) -> String {
    let mut ids = request::native_ids(&info.app, &info.id);
    let holder = eureka.node.service(&ids[0]).await;
    let is_taken = holder.is_some_and(|holder| info::application(&holder.name) != info.app);
    ids.remove(if is_taken { ids.len() - 1 } else { 0 })
}

pub async fn renew(eureka: &Eureka, target: &Target, query: &str) -> Reply {
    let dirty = parameter(query, "lastDirtyTimestamp").and_then(|text| text.parse::<i64>().ok());
    let is_in_force = |lease: &Lease| lease.info.status != Status::Unknown && dirty <= Some(lease.info.dirty);
    let lease = find_live(eureka, target).await.ok();
    if lease.is_none() && dirty.is_some_and(|dirty| clock::to_steady(Timestamp(dirty.max(0) as u64)) < eureka.started) {
        eureka.heard_older_app.store(true, Relaxed);
    }
    let renewed = match lease.filter(is_in_force) {
        Some(lease) => match eureka.node.change(&lease.native_id, Change::Heartbeat, target.caller).await {
            Err(Refusal::Unknown(_)) => false,
            Err(refusal) => return Err(refusal.into()),
            Ok(accepted) => {
                _ = accepted.recorded(RECORD_HEARTBEAT_WITHIN).await;
                true
            }
        },
        None => false,
    };
    // 404 makes the client register again. Java would read any body as an instance.
    Ok(reply::empty(if renewed { StatusCode::OK } else { StatusCode::NOT_FOUND }))
}

pub async fn cancel(eureka: &Eureka, target: &Target) -> Reply {
    let turn = eureka.writing.lock().await;
    let mut lease = find_live(eureka, target).await?;
    (lease.cancelled, lease.info.status) = (true, Status::Down);
    let is_drained = eureka.node.service(&lease.native_id).await.is_some_and(|service| service.drain.is_some());
    let change = if is_drained { registering(eureka, &lease) } else { Change::Remove };
    let recorded = commit(eureka, &lease, change, target.caller, turn).await?;
    verdict(recorded, Ok(()))?;
    Ok(reply::empty(StatusCode::OK))
}

pub async fn set_override(eureka: &Eureka, target: &Target, query: &str) -> Reply {
    let status = status_in(query)?.ok_or_else(|| Error::bad_request("give a status, as in ?value=OUT_OF_SERVICE"))?;
    amend(eureka, target, |info| {
        if info.status != status {
            (info.status, info.overridden) = (status, status);
        }
    })
    .await
}

/// Without a value the status is `UNKNOWN`, so the next heartbeat fails and the client registers its own.
pub async fn clear_override(eureka: &Eureka, target: &Target, query: &str) -> Reply {
    let status = status_in(query)?.unwrap_or(Status::Unknown);
    amend(eureka, target, |info| {
        if info.overridden != Status::Unknown {
            (info.status, info.overridden) = (status, Status::Unknown);
        }
    })
    .await
}

pub async fn merge_metadata(eureka: &Eureka, target: &Target, query: &str) -> Reply {
    amend(eureka, target, |info| info.metadata.extend(form_urlencoded::parse(query.as_bytes()).into_owned())).await
}

async fn amend(eureka: &Eureka, target: &Target, edit: impl FnOnce(&mut Info)) -> Reply {
    let turn = eureka.writing.lock().await;
    let mut lease = find_live(eureka, target).await?;
    let before = lease.info.clone();
    edit(&mut lease.info);
    if lease.info != before {
        lease.info.updated = now().max(before.updated.saturating_add(1));
    }
    let recorded = commit(eureka, &lease, registering(eureka, &lease), target.caller, turn).await?;
    verdict(recorded, Ok(()))?;
    Ok(reply::empty(StatusCode::OK))
}

fn registering(eureka: &Eureka, lease: &Lease) -> Change {
    let description = lease.describe(&eureka.node.config().borrow());
    Change::Register(Origin::Eureka, Box::new(description))
}

/// Makes the change, and gives what became of its record.
async fn commit(
    eureka: &Eureka,
    lease: &Lease,
    change: Change,
    caller: Caller,
    turn: MutexGuard<'_, ()>,
) -> Result<Result<(), NotRecorded>, Refusal> {
    let accepted = eureka.node.change(&lease.native_id, change, caller).await?;
    drop(turn);
    let shown = async {
        if eureka.node.is_connected() {
            _ = tokio::time::timeout(SHOW_WITHIN, until_shown(eureka, lease, &accepted)).await;
        }
    };
    let (recorded, ()) = tokio::join!(accepted.recorded(SHOW_WITHIN), shown);
    Ok(recorded)
}

async fn until_shown(eureka: &Eureka, lease: &Lease, accepted: &Accepted) -> Option<()> {
    eureka.node.confirmed(&lease.native_id, accepted).await.ok()?;
    let service = eureka.node.service(&lease.native_id).await;
    let published = service.filter(|service| service.health == Health::Up && service.drain.is_none());
    let (expected, mut changes) = (published.map(|_| lease.instance()), eureka.node.catalog().changes());
    let endpoint = authority(&lease.address, lease.info.main_port());
    loop {
        let lists = read::lists_of(eureka, &lease.info.app).await.ok()?;
        let with_record = read::find(&lists, &lease.info.app, &lease.info.id).map(|(instance, _)| instance);
        let named = |id: &str| lists.iter().find_map(|list| list.get(id)).map(|listed| &listed.instance);
        // A layout with no metadata knows it by its native id, or by its address.
        let shown = with_record.or_else(|| named(&lease.native_id)).or_else(|| named(&endpoint));
        let is_shown = match (shown, &expected) {
            (Some(shown), Some(expected)) => {
                let details = info::details(shown);
                shown.enabled == expected.enabled && (details.is_none() || details == info::details(expected))
            }
            (shown, expected) => shown.is_none() && expected.is_none(),
        };
        if is_shown {
            return Some(());
        }
        changes.changed().await.ok()?;
    }
}

async fn find(eureka: &Eureka, application: &str, id: &str) -> Option<Lease> {
    for native_id in request::native_ids(application, id) {
        let service = eureka.node.service(&native_id).await;
        let lease = service.and_then(|service| Lease::of(&service.definition));
        if let Some(lease) = lease.filter(|lease| lease.info.app == application && lease.info.id == id) {
            return Some(lease);
        }
    }
    None
}

async fn find_live(eureka: &Eureka, Target { application, id, .. }: &Target) -> Result<Lease, Error> {
    find(eureka, application, id).await.filter(|lease| !lease.cancelled).ok_or_else(|| {
        Error::not_found(format!(
            "{id:?} of {application:?} is not registered with this agent through Eureka; only its own agent can change it"
        ))
    })
}

fn status_in(query: &str) -> Result<Option<Status>, Error> {
    let status = parameter(query, "value").map(|text| Status::from_text(&text)).transpose();
    status.map_err(|why| Error::bad_request(format!("`value`: {why}")))
}

fn parameter<'a>(query: &'a str, name: &str) -> Option<Cow<'a, str>> {
    form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value)
}

fn now() -> i64 {
    Timestamp::now().0 as i64
}
