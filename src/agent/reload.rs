//! Reloading the config file: on a change to it, on SIGHUP, and on request.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::{error, info, warn};

use super::systemd;
use crate::config::watch::FileWatch;
use crate::config::{Config, Live};
use crate::logging;
use crate::metrics::METRICS;

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct ConfigStatus {
    pub path: Option<String>,
    /// Why the file on disk is not in force.
    pub error: Option<String>,
    /// Settings that differ in the file and take effect at the next start.
    pub restart_needed: Vec<&'static str>,
}

pub struct Reloader {
    requests: mpsc::Sender<oneshot::Sender<Result<(), String>>>,
    status: watch::Receiver<ConfigStatus>,
}

impl Reloader {
    pub async fn reload(&self) -> Result<(), String> {
        let (reply, outcome) = oneshot::channel();
        _ = self.requests.send(reply).await;
        outcome.await.unwrap_or_else(|_| Err("this agent has no config file".into()))
    }

    pub fn status(&self) -> ConfigStatus {
        self.status.borrow().clone()
    }
}

pub fn start(config: Config, file: Option<FileWatch>) -> std::io::Result<(Reloader, Live)> {
    log_address(&config);
    let path = file.as_ref().map(|file| file.path().display().to_string());
    let (config, live) = watch::channel(Arc::new(config));
    let ((status, status_watch), (requests, mut requested)) =
        (watch::channel(ConfigStatus { path, ..Default::default() }), mpsc::channel(16));
    let reloader = Reloader { requests, status: status_watch };
    let Some(mut file) = file else { return Ok((reloader, live)) };
    let mut hangups = signal(SignalKind::hangup())?;
    file.include(&config.borrow().included_files);
    tokio::spawn(async move {
        loop {
            let reply = tokio::select! {
                () = file.changed() => None,
                _ = hangups.recv() => None,
                Some(reply) = requested.recv() => Some(reply),
            };
            systemd::reloading();
            let outcome = reload(&mut file, &config).await;
            systemd::ready();
            METRICS.reloads.with_label_values(&[if outcome.is_ok() { "applied" } else { "refused" }]).inc();
            status.send_modify(|status| match &outcome {
                Ok(restart_needed) => (status.error, status.restart_needed) = (None, restart_needed.clone()),
                Err(error) => {
                    error!(error, "the config file is refused; the running settings stay");
                    status.error = Some(error.clone());
                }
            });
            reply.map(|reply| reply.send(outcome.map(drop)));
        }
    });
    Ok((reloader, live))
}

/// Gives the settings that have to wait for a restart.
async fn reload(file: &mut FileWatch, config: &watch::Sender<Arc<Config>>) -> Result<Vec<&'static str>, String> {
    let path = file.path().to_owned();
    let loaded = file.read_whole(move || Config::load_with_includes(&path)).await;
    let (loaded, included_files) = loaded.ok_or_else(|| {
        format!("{} is still being written; it is read once its writer closes it", file.path().display())
    })?;
    file.include(&included_files);
    let (mut next, running) = (loaded.map_err(|error| error.to_string())?, config.borrow().clone());
    let restart_needed = next.keep_fixed_settings(&running);
    if !restart_needed.is_empty() {
        warn!(
            settings = restart_needed.join(", "),
            "these settings cannot change live; restart the agent to apply them"
        );
    }
    if next != *running {
        logging::configure(next.log);
        info!(services = next.services.len(), "reloaded the config");
        if next.placement.advertised != running.placement.advertised {
            log_address(&next);
        }
        config.send_replace(Arc::new(next));
    }
    Ok(restart_needed)
}

fn log_address(config: &Config) {
    match &config.placement.advertised {
        Ok(advertised) => info!(address = advertised.address, reason = advertised.reason, "advertising"),
        Err(reason) => info!(reason, "no address to advertise"),
    }
}
