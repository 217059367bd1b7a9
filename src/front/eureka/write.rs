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
use super::{info, parse, read, request};
use crate::catalog::directory::Spelling;
use crate::config::value::FromText;
use crate::front::App;
use crate::front::native::local::{RECORD_HEARTBEAT_WITHIN, verdict};
use crate::front::server::reply;
use crate::front::server::reply::{Error, Reply};
use crate::local::{Accepted, Caller, Change, NotRecorded, Refusal};
use crate::model::{Health, Timestamp, authority};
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

pub async fn register(app: &App, application: &str, body: Incoming, caller: Caller) -> Reply {
    let registered = try_to_register(app, application, body, caller).await;
    registered.inspect_err(|error| locked(&app.eureka.refusals).note(application, error))?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

async fn try_to_register(app: &App, application: &str, body: Incoming, caller: Caller) -> Result<(), Error> {
    let mut info =
        parse::registration(&crate::front::native::local::read(body).await?, now()).map_err(Error::bad_request)?;
    if info.app != application {
        return Err(Error::bad_request(format!(
            "the body's `app` is {:?}, but the path's is {application:?}",
            info.app
        )));
    }
    let (config, catalog) = (app.config.borrow().clone(), &app.discovery.catalog);
    let host_name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let advertised = config.placement.advertised.as_ref().ok().map(|advertised| &*advertised.address);
    let address =
        make_reachable(&mut info, &ThisHost { name: host_name.trim(), advertised }).map_err(Error::bad_request)?;
    // No service has the empty name, so this only waits for the names to be known.
    catalog.lookup("", Spelling::AsGiven, SHOW_WITHIN).await;
    let service = request::service_name(&info, &catalog.directory());
    caller.may_change(&service, &config)?;

    let turn = app.eureka.writing.lock().await;
    let lease = match find(app, application, &info.id).await {
        Some(old) if old.cancelled => Lease { address, info: replacing(None, info), cancelled: false, ..old },
        Some(old) if was_overtaken(&info, &old.info) => old,
        Some(old) => Lease { address, info: replacing(Some(&old.info), info), ..old },
        None => {
            let native_id = free_native_id(app, &info).await;
            Lease { service, native_id, address, info: replacing(None, info), cancelled: false }
        }
    };
    let _recorded = commit(app, &lease, registering(app, &lease), caller, turn).await?;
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
async fn free_native_id(app: &App, info: &Info) -> String {
    let mut ids = request::native_ids(&info.app, &info.id);
    let holder = app.local.service(&ids[0]).await;
    let is_taken = holder.is_some_and(|holder| info::application(&holder.name) != info.app);
    ids.remove(if is_taken { ids.len() - 1 } else { 0 })
}

pub async fn renew(app: &App, target: &Target, query: &str) -> Reply {
    let dirty = parameter(query, "lastDirtyTimestamp").and_then(|text| text.parse::<i64>().ok());
    let is_in_force = |lease: &Lease| lease.info.status != Status::Unknown && dirty <= Some(lease.info.dirty);
    let lease = find_live(app, target).await.ok();
    if lease.is_none()
        && dirty.is_some_and(|dirty| clock::to_steady(Timestamp(dirty.max(0) as u64)) < app.eureka.started)
    {
        app.eureka.heard_older_app.store(true, Relaxed);
    }
    let renewed = match lease.filter(is_in_force) {
        Some(lease) => match app.local.change(&lease.native_id, Change::Heartbeat, target.caller).await {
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

pub async fn cancel(app: &App, target: &Target) -> Reply {
    let turn = app.eureka.writing.lock().await;
    let mut lease = find_live(app, target).await?;
    (lease.cancelled, lease.info.status) = (true, Status::Down);
    let is_drained = app.local.service(&lease.native_id).await.is_some_and(|service| service.drain.is_some());
    let change = if is_drained { registering(app, &lease) } else { Change::Remove };
    let recorded = commit(app, &lease, change, target.caller, turn).await?;
    verdict(recorded, Ok(()))?;
    Ok(reply::empty(StatusCode::OK))
}

pub async fn set_override(app: &App, target: &Target, query: &str) -> Reply {
    let status = status_in(query)?.ok_or_else(|| Error::bad_request("give a status, as in ?value=OUT_OF_SERVICE"))?;
    amend(app, target, |info| {
        if info.status != status {
            (info.status, info.overridden) = (status, status);
        }
    })
    .await
}

/// Without a value the status is `UNKNOWN`, so the next heartbeat fails and the client registers its own.
pub async fn clear_override(app: &App, target: &Target, query: &str) -> Reply {
    let status = status_in(query)?.unwrap_or(Status::Unknown);
    amend(app, target, |info| {
        if info.overridden != Status::Unknown {
            (info.status, info.overridden) = (status, Status::Unknown);
        }
    })
    .await
}

pub async fn merge_metadata(app: &App, target: &Target, query: &str) -> Reply {
    amend(app, target, |info| info.metadata.extend(form_urlencoded::parse(query.as_bytes()).into_owned())).await
}

async fn amend(app: &App, target: &Target, edit: impl FnOnce(&mut Info)) -> Reply {
    let turn = app.eureka.writing.lock().await;
    let mut lease = find_live(app, target).await?;
    let before = lease.info.clone();
    edit(&mut lease.info);
    if lease.info != before {
        lease.info.updated = now().max(before.updated.saturating_add(1));
    }
    let recorded = commit(app, &lease, registering(app, &lease), target.caller, turn).await?;
    verdict(recorded, Ok(()))?;
    Ok(reply::empty(StatusCode::OK))
}

fn registering(app: &App, lease: &Lease) -> Change {
    Change::Register(lease.to_request(&app.config.borrow()))
}

/// Makes the change, and gives what became of its record.
async fn commit(
    app: &App,
    lease: &Lease,
    change: Change,
    caller: Caller,
    turn: MutexGuard<'_, ()>,
) -> Result<Result<(), NotRecorded>, Refusal> {
    let accepted = app.local.change(&lease.native_id, change, caller).await?;
    drop(turn);
    let shown = async {
        if app.link.borrow().connection().is_some() {
            _ = tokio::time::timeout(SHOW_WITHIN, until_shown(app, lease, &accepted)).await;
        }
    };
    let (recorded, ()) = tokio::join!(accepted.recorded(SHOW_WITHIN), shown);
    Ok(recorded)
}

async fn until_shown(app: &App, lease: &Lease, accepted: &Accepted) -> Option<()> {
    app.local.confirmed(&lease.native_id, accepted).await.ok()?;
    let service = app.local.service(&lease.native_id).await;
    let published = service.filter(|service| service.health == Health::Up && service.drain.is_none());
    let (expected, mut changes) = (published.map(|_| lease.instance()), app.discovery.catalog.changes());
    let endpoint = authority(&lease.address, lease.info.main_port());
    loop {
        let lists = read::lists_of(app, &lease.info.app).await.ok()?;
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

async fn find(app: &App, application: &str, id: &str) -> Option<Lease> {
    for native_id in request::native_ids(application, id) {
        let request = app.local.service(&native_id).await.and_then(|service| service.request);
        let lease = request.and_then(|request| Lease::from_request(&native_id, &request));
        if let Some(lease) = lease.filter(|lease| lease.info.app == application && lease.info.id == id) {
            return Some(lease);
        }
    }
    None
}

async fn find_live(app: &App, Target { application, id, .. }: &Target) -> Result<Lease, Error> {
    find(app, application, id).await.filter(|lease| !lease.cancelled).ok_or_else(|| {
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
