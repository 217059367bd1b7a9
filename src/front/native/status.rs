//! Status, probes, metrics and reload.

use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use crate::front::server::reply;
use crate::front::server::reply::{Error, Reply};
use crate::front::{App, Limits};
use crate::model::Health;
use crate::node::{
    Addresses, AdvertiseStatus, CacheStatus, Caller, ConfigStatus, LinkState, NodeStatus, RegistrationState,
    ReloadError, ServiceStatus, TemplateState, TemplateStatus, ZookeeperStatus,
};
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

impl Status {
    pub async fn of(app: &App) -> Self {
        let NodeStatus { ready, listeners, advertise, zone, zookeeper, cache, config, faults, services } =
            app.node.status().await;
        Self {
            version: env!("CARGO_PKG_VERSION"),
            pid: std::process::id(),
            ready,
            listeners,
            limits: app.limits,
            advertise,
            zone,
            zookeeper,
            cache,
            config,
            faults,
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
        use RegistrationState::*;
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
    app.node.ping().await;
    Ok(reply::body("text/plain", "ok\n"))
}

pub fn readiness(app: &App) -> Reply {
    let ready = app.node.is_ready().then(|| reply::body("text/plain", "ready\n"));
    ready.ok_or_else(|| Error::unavailable("the services in `watch` are still loading"))
}

pub async fn reload(app: &App, caller: Caller) -> Reply {
    if caller != Caller::Trusted {
        return Err(Error::new(
            StatusCode::FORBIDDEN,
            "a reload works only on the control socket; run `zoocar reload`",
        ));
    }
    match app.node.reload().await {
        Ok(status) => Ok(reply::json(&status)),
        Err(error @ ReloadError::Stopping) => Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
        Err(error) => Err(Error::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string())),
    }
}
