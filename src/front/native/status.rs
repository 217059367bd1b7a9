//! Status, probes, metrics and reload.

use std::sync::atomic::Ordering::Relaxed;

use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use crate::agent::listeners::Addresses;
use crate::agent::reload::ConfigStatus;
use crate::discovery::CacheStatus;
use crate::front::server::reply;
use crate::front::server::reply::{Error, Reply};
use crate::front::template::{TemplateState, TemplateStatus};
use crate::front::{App, Limits};
use crate::local::Caller;
use crate::local::status::ServiceStatus;
use crate::model::Health;
use crate::reconcile::State;
use crate::store::{Link, Session};
use crate::telemetry::faults;
use crate::telemetry::faults::Fault;
use crate::telemetry::metrics::METRICS;

#[derive(Serialize, JsonSchema)]
pub struct Status {
    version: &'static str,
    pid: u32,
    ready: bool,
    listeners: Addresses,
    limits: Limits,
    advertise: AdvertiseStatus,
    zone: Option<String>,
    zookeeper: ZookeeperStatus,
    cache: CacheStatus,
    config: ConfigStatus,
    /// What is degraded now.
    faults: Vec<Fault>,
    pub services: Vec<ServiceStatus>,
    pub templates: Vec<TemplateStatus>,
}

#[derive(Serialize, JsonSchema)]
struct AdvertiseStatus {
    address: Option<String>,
    /// Why that address, or why none.
    reason: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct ZookeeperStatus {
    state: LinkState,
    /// In hexadecimal, as ZooKeeper's own tools show it.
    session: Option<String>,
    server: Option<String>,
    error: Option<String>,
}

#[derive(Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LinkState {
    #[default]
    Connecting,
    Connected,
    Disconnected,
}

impl Status {
    pub async fn of(app: &App) -> Self {
        let (cache, services) = tokio::join!(app.discovery.status(), app.local.services());
        let placement = &app.config.borrow().clone().placement;
        Self {
            version: env!("CARGO_PKG_VERSION"),
            pid: std::process::id(),
            ready: app.ready.load(Relaxed),
            listeners: app.addresses.clone(),
            limits: app.limits,
            advertise: match placement.advertised.clone() {
                Ok(advertised) => AdvertiseStatus { address: Some(advertised.address), reason: advertised.reason },
                Err(reason) => AdvertiseStatus { address: None, reason },
            },
            zone: placement.zone.clone(),
            zookeeper: match app.link.borrow().clone() {
                Link::Connecting => ZookeeperStatus::default(),
                Link::Down { error } => {
                    ZookeeperStatus { state: LinkState::Disconnected, error: Some(error), ..Default::default() }
                }
                Link::Up(connection) => ZookeeperStatus {
                    state: LinkState::Connected,
                    session: Some(format!("{:#x}", connection.session.id())),
                    server: Some(connection.server),
                    error: connection.move_error,
                },
            },
            cache,
            config: app.reloader.status(),
            faults: faults::current(),
            services,
            templates: app.templates.status(),
        }
    }

    fn set_gauges(&self) {
        let count = |matches: &dyn Fn(&ServiceStatus) -> bool| {
            self.services.iter().filter(|service| matches(service)).count() as i64
        };
        for (label, health) in [("unknown", Health::Unknown), ("up", Health::Up), ("down", Health::Down)] {
            METRICS.local_services.with_label_values(&[label]).set(count(&|service| service.health == health));
        }
        use State::*;
        for (label, state) in [
            ("absent", Absent),
            ("registered", Registered),
            ("pending", Pending),
            ("conflict", Conflict),
            ("refused", Refused),
        ] {
            METRICS
                .registrations
                .with_label_values(&[label])
                .set(count(&|service| service.registration.state == state));
        }
        for (label, state) in [
            ("waiting", TemplateState::Waiting),
            ("current", TemplateState::Current),
            ("failed", TemplateState::Failed),
        ] {
            let templates = self.templates.iter().filter(|template| template.state == state);
            METRICS.templates.with_label_values(&[label]).set(templates.count() as i64);
        }
        for kind in faults::Kind::ALL {
            let count = self.faults.iter().filter(|fault| fault.kind == kind).count();
            METRICS.faults.with_label_values(&[kind.label()]).set(count as i64);
        }
        METRICS.drained.set(count(&|service| service.drain.is_some()));
        METRICS.connected.set((self.zookeeper.state == LinkState::Connected).into());
        METRICS.cached_services.set(self.cache.services as i64);
        METRICS.cached_instances.set(self.cache.instances as i64);
        METRICS.stale_services.set(self.cache.stale as i64);
        METRICS.stale_seconds.set(self.cache.stale_seconds as i64);
        METRICS.refused_reads.set(self.cache.errors.len() as i64);
        METRICS.config_valid.set(self.config.error.is_none().into());
    }
}

pub async fn status(app: &App) -> Reply {
    Ok(reply::json(&Status::of(app).await))
}

pub async fn metrics(app: &App) -> Reply {
    Status::of(app).await.set_gauges();
    let text = prometheus::TextEncoder.encode_to_string(&METRICS.registry.gather());
    Ok(reply::body(
        prometheus::TEXT_FORMAT,
        text.map_err(|error| Error::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?,
    ))
}

/// Passes through the thread that runs checks and ZooKeeper, so a hang there shows.
pub async fn health(app: &App) -> Reply {
    app.local.service("").await;
    Ok(reply::body("text/plain", "ok\n"))
}

pub fn readiness(app: &App) -> Reply {
    let ready = app.ready.load(Relaxed).then(|| reply::body("text/plain", "ready\n"));
    ready.ok_or_else(|| Error::unavailable("the services in `watch` are still loading"))
}

pub async fn reload(app: &App, caller: Caller) -> Reply {
    if caller != Caller::Trusted {
        return Err(Error::new(
            StatusCode::FORBIDDEN,
            "a reload works only on the control socket; run `zoocar reload`",
        ));
    }
    app.reloader.reload().await.map_err(|error| Error::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()))?;
    app.local.caught_up().await?;
    Ok(reply::json(&app.reloader.status()))
}
