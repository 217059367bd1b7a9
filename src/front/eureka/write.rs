//! Registrations and changes to them. None needs ZooKeeper to be within reach.
//!
//! A registration or a renewal also succeeds without the disk: after a restart that has lost it, the client's next
//! renewal gets 404 and it registers again. Nobody repeats the other changes, so they fail unless they are recorded,
//! and if ZooKeeper refuses them.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Incoming;
use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout_at};

use super::address::{ThisHost, make_reachable};
use super::info::{self, Info};
use super::local_instance::{self, LocalInstance, native_ids};
use super::status::Status;
use super::{Eureka, parse, visibility};
use crate::config::Config;
use crate::config::value::FromText;
use crate::front::changes::verdict;
use crate::front::server::reply::{self, Error, Reply};
use crate::front::server::request::read_body;
use crate::model::Timestamp;
use crate::model::service::Registrar;
use crate::node::{Accepted, Caller, Change, Node, Refusal, Unconfirmed};
use crate::{clock, locked};

/// How long a write waits for the disk, and for ZooKeeper so that a read that follows it sees it.
const SHOW_WITHIN: Duration = Duration::from_secs(2);

/// The instance that a request names, and who asks.
pub struct Target {
    pub application: String,
    pub id: String,
    pub caller: Caller,
}

pub async fn register(eureka: &Eureka, application: &str, body: &mut Incoming, caller: Caller) -> Reply {
    let outcome = try_to_register(eureka, application, body, caller).await;
    if let Err(error) = &outcome {
        locked(&eureka.refusals).note(application, error);
    }
    outcome
}

async fn try_to_register(eureka: &Eureka, application: &str, body: &mut Incoming, caller: Caller) -> Reply {
    let node = &*eureka.node;
    let mut info = read_registration(application, body).await?;
    let config = node.config().borrow().clone();
    let address = reachable_address(&mut info, &config)?;
    _ = node.catalog().wait_for_names(SHOW_WITHIN).await;
    let service = local_instance::service_name(&info, &node.catalog().directory());
    caller.check(&service, &config).await?;

    let write_lock = eureka.write_lock.lock().await;
    let local = match find(node, application, &info.id).await {
        Some(old) if old.cancelled => LocalInstance { address, info: settled(info, None), cancelled: false, ..old },
        Some(old) if was_overtaken(&info, &old.info) => old,
        Some(old) => LocalInstance { address, info: settled(info, Some(&old.info)), ..old },
        None => {
            let native_id = free_native_id(node, &info).await;
            LocalInstance { service, native_id, address, info: settled(info, None), cancelled: false }
        }
    };
    let accepted = submit(node, &local, registering(node, &local), caller, write_lock).await?;
    _ = until_recorded_and_shown(node, &local, &accepted).await;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

async fn read_registration(application: &str, body: &mut Incoming) -> Result<Info, Error> {
    let body = read_body(body).await?;
    let info = parse::registration(&body, now()).map_err(|error| Error::bad_request(error.to_string()))?;
    if info.app != application {
        let message = format!("the body's `app` is {:?}, but the path's is {application:?}", info.app);
        return Err(Error::bad_request(message));
    }
    Ok(info)
}

fn reachable_address(info: &mut Info, config: &Config) -> Result<String, Error> {
    let host_name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let advertised = config.placement.advertised.as_ref().ok().map(|advertised| &*advertised.address);
    let host = ThisHost { name: host_name.trim(), advertised };
    make_reachable(info, &host).map_err(|error| Error::bad_request(error.to_string()))
}

/// Whether a later registration arrived before this one.
///
/// Clients stamp requests by the wall clock, so the stamps say nothing of their order once that has stepped back.
fn was_overtaken(new: &Info, old: &Info) -> bool {
    let has_stepped_back = old.registered > new.registered.saturating_add(SHOW_WITHIN.as_millis() as i64);
    old.dirty > new.dirty && !has_stepped_back
}

/// A new record with the status and the override that it gets in place of the `old` one.
fn settled(new: Info, old: Option<&Info>) -> Info {
    let overridden = match old {
        Some(old) if old.overridden != Status::Unknown => old.overridden,
        _ => new.overridden,
    };
    let status = Status::settled(new.status, overridden, old.map(|old| old.status));
    Info { status, overridden, ..new }
}

/// The native id for a new instance. Two applications may use one id, since some clients default to the host name.
async fn free_native_id(node: &Node, info: &Info) -> String {
    let ids = native_ids(&info.app, &info.id);
    let Some(verbatim) = ids.verbatim else { return ids.derived };
    match node.service(&verbatim).await {
        Some(holder) if info::application(&holder.name) != info.app => ids.derived,
        _ => verbatim,
    }
}

pub async fn renew(eureka: &Eureka, target: &Target, query: &str) -> Reply {
    // 404 makes the client register again. Java would read any body as an instance.
    let register_again = || Ok(reply::empty(StatusCode::NOT_FOUND));
    let dirty = parameter(query, "lastDirtyTimestamp").and_then(|text| text.parse::<i64>().ok());
    let Ok(local) = find_live(&eureka.node, target).await else {
        if dirty.is_some_and(|dirty| is_before_start(eureka, dirty)) {
            eureka.heard_older_app.store(true, Relaxed);
        }
        return register_again();
    };
    let client_has_newer_record = dirty.is_some_and(|dirty| dirty > local.info.dirty);
    if client_has_newer_record || local.info.status == Status::Unknown {
        return register_again();
    }
    match eureka.node.heartbeat(&local.native_id, target.caller).await {
        Ok(()) => Ok(reply::empty(StatusCode::OK)),
        Err(Refusal::UnknownId { .. }) => register_again(),
        Err(refusal) => Err(refusal.into()),
    }
}

fn is_before_start(eureka: &Eureka, client_millis: i64) -> bool {
    let wall_time = Timestamp(client_millis.max(0) as u64);
    clock::to_steady(wall_time) < eureka.started
}

/// Removes an instance. One that is drained stays as a cancelled registration, so that the drain outlasts a restart.
pub async fn cancel(eureka: &Eureka, target: &Target) -> Reply {
    let node = &*eureka.node;
    let write_lock = eureka.write_lock.lock().await;
    let mut local = find_live(node, target).await?;
    local.cancelled = true;
    local.info.status = Status::Down;
    let is_drained = node.service(&local.native_id).await.is_some_and(|service| service.drain.is_some());
    let change = if is_drained { registering(node, &local) } else { Change::Remove };
    let accepted = submit(node, &local, change, target.caller, write_lock).await?;
    reply_once_recorded(node, &local, &accepted).await
}

pub async fn set_override(eureka: &Eureka, target: &Target, query: &str) -> Reply {
    let Some(status) = status_in(query)? else {
        return Err(Error::bad_request("give a status, as in ?value=OUT_OF_SERVICE"));
    };
    let edit = |info: &mut Info| {
        if info.status != status {
            info.status = status;
            info.overridden = status;
        }
    };
    amend(eureka, target, edit).await
}

/// Without a value the status is `UNKNOWN`, so the next heartbeat fails and the client registers its own.
pub async fn clear_override(eureka: &Eureka, target: &Target, query: &str) -> Reply {
    let status = status_in(query)?.unwrap_or(Status::Unknown);
    let edit = |info: &mut Info| {
        if info.overridden != Status::Unknown {
            info.status = status;
            info.overridden = Status::Unknown;
        }
    };
    amend(eureka, target, edit).await
}

pub async fn merge_metadata(eureka: &Eureka, target: &Target, query: &str) -> Reply {
    let edit = |info: &mut Info| {
        let entries = form_urlencoded::parse(query.as_bytes()).into_owned();
        info.metadata.extend(entries);
    };
    amend(eureka, target, edit).await
}

/// Registers an instance again with an edited record.
async fn amend(eureka: &Eureka, target: &Target, edit: impl FnOnce(&mut Info)) -> Reply {
    let node = &*eureka.node;
    let write_lock = eureka.write_lock.lock().await;
    let mut local = find_live(node, target).await?;
    let before = local.info.clone();
    edit(&mut local.info);
    if local.info != before {
        local.info.updated = now().max(before.updated.saturating_add(1));
    }
    let accepted = submit(node, &local, registering(node, &local), target.caller, write_lock).await?;
    reply_once_recorded(node, &local, &accepted).await
}

fn registering(node: &Node, local: &LocalInstance) -> Change {
    let description = local.describe(&node.config().borrow());
    Change::Register(Registrar::Eureka, Box::new(description))
}

/// Makes the change, and lets the next write start. It need not wait for this one's disk or ZooKeeper.
async fn submit(
    node: &Node,
    local: &LocalInstance,
    change: Change,
    caller: Caller,
    write_lock: MutexGuard<'_, ()>,
) -> Result<Accepted, Refusal> {
    let accepted = node.change(&local.native_id, change, caller).await;
    drop(write_lock);
    accepted
}

/// Waits a short time for the disk and for lookups to have a change. It fails if the disk lacks the change or if
/// ZooKeeper refuses it, but not if ZooKeeper is out of reach or slow.
async fn until_recorded_and_shown(node: &Node, local: &LocalInstance, accepted: &Accepted) -> Result<(), Error> {
    let shown = async {
        if !node.is_connected() {
            return Ok(());
        }
        let deadline = Instant::now() + SHOW_WITHIN;
        match timeout_at(deadline, node.confirmed(&local.native_id, accepted)).await {
            Ok(Ok(()) | Err(Unconfirmed::Partly(_))) => {
                _ = timeout_at(deadline, visibility::until_shown(node, local)).await
            }
            Ok(Err(refusal @ Unconfirmed::Refused(_))) => return Err(refusal),
            Ok(Err(Unconfirmed::OutOfReach)) | Err(_) => {}
        }
        Ok(())
    };
    let (recorded, confirmed) = tokio::join!(accepted.recorded(SHOW_WITHIN), shown);
    verdict(recorded, confirmed)
}

/// The reply to a change that no client repeats.
async fn reply_once_recorded(node: &Node, local: &LocalInstance, accepted: &Accepted) -> Reply {
    until_recorded_and_shown(node, local, accepted).await?;
    Ok(reply::empty(StatusCode::OK))
}

/// The instance that was registered here under Eureka's names for it, even if it was cancelled since.
async fn find(node: &Node, application: &str, id: &str) -> Option<LocalInstance> {
    let ids = native_ids(application, id);
    for native_id in ids.iter() {
        if let Some(service) = node.service(native_id).await
            && let Some(local) = LocalInstance::of(&service.definition)
            && local.info.app == application
            && local.info.id == id
        {
            return Some(local);
        }
    }
    None
}

async fn find_live(node: &Node, target: &Target) -> Result<LocalInstance, Error> {
    let Target { application, id, .. } = target;
    match find(node, application, id).await {
        Some(local) if !local.cancelled => Ok(local),
        _ => Err(Error::not_found(format!(
            "{id:?} of {application:?} is not registered with this agent through Eureka; only its own agent can \
             change it"
        ))),
    }
}

pub(super) fn status_in(query: &str) -> Result<Option<Status>, Error> {
    let Some(text) = parameter(query, "value") else { return Ok(None) };
    match Status::from_text(&text) {
        Ok(status) => Ok(Some(status)),
        Err(why) => Err(Error::bad_request(format!("`value`: {why}"))),
    }
}

fn parameter<'a>(query: &'a str, name: &str) -> Option<Cow<'a, str>> {
    let (_, value) = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name)?;
    Some(value)
}

/// The wall clock in milliseconds, as Eureka's records have it.
fn now() -> i64 {
    Timestamp::now().0 as i64
}
