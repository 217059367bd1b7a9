//! Status, probes, metrics and reload.

use hyper::StatusCode;

use super::gauges;
use crate::front::app::App;
use crate::front::server::reply;
use crate::front::server::reply::{Error, Reply};
use crate::front::status::Status;
use crate::node::{Caller, ReloadError};
use crate::telemetry::metrics::METRICS;

pub async fn status(app: &App) -> Reply {
    let status = Status::of(app).await;
    Ok(reply::json(&status))
}

pub async fn metrics(app: &App) -> Reply {
    let status = Status::of(app).await;
    gauges::set(&status);
    let families = METRICS.registry.gather();
    match prometheus::TextEncoder.encode_to_string(&families) {
        Ok(text) => Ok(reply::body(prometheus::TEXT_FORMAT, text)),
        Err(error) => Err(Error::internal(error.to_string())),
    }
}

pub async fn health(app: &App) -> Reply {
    app.node.ping().await;
    Ok(reply::body("text/plain", "ok\n"))
}

pub fn readiness(app: &App) -> Reply {
    if !app.node.is_ready() {
        return Err(Error::unavailable("the services in `watch` are still loading"));
    }
    Ok(reply::body("text/plain", "ready\n"))
}

pub async fn reload(app: &App, caller: Caller) -> Reply {
    if caller != Caller::Trusted {
        let advice = "a reload works only on the control socket; run `zoocar reload`";
        return Err(Error::new(StatusCode::FORBIDDEN, advice));
    }
    match app.node.reload().await {
        Ok(status) => Ok(reply::json(&status)),
        Err(error @ ReloadError::Stopping) => Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
        Err(error) => Err(Error::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string())),
    }
}
