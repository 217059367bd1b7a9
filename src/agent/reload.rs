//! Reading the config file: at the start, on a change to it, on SIGHUP, and on request.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use super::file_watch::FileWatch;
use super::{systemd, validate};
use crate::config::source::Pipes;
use crate::config::{Config, Live};
use crate::node::{ConfigStatus, ReloadError, ReloadRequest, Reloader};
use crate::source::files;
use crate::telemetry::history::{Kind, Note};
use crate::telemetry::logging;
use crate::telemetry::metrics::METRICS;

/// A program may be writing a secret into a pipe, so the start is patient.
const FIRST_READ_WITHIN: Duration = Duration::from_secs(30);
/// A file may be refused for a cause that passes without a change to it, such as a shortage of descriptors.
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The pause doubles up to this, since most refusals are mistakes in the file.
const LONGEST_RETRY: Duration = Duration::from_secs(8);

/// Reads the file for the first time. The watch notices any change from then on.
pub async fn open(path: &Path) -> anyhow::Result<(Config, FileWatch)> {
    let mut file = FileWatch::new(path).context("cannot start a thread")?;
    let read = file.read(|path| validate::load(path, Pipes::Read));
    let Ok(reading) = timeout(FIRST_READ_WITHIN, read).await else {
        bail!("{}, or a file that it names, does not answer", path.display());
    };
    Ok((reading.config?, file))
}

/// Puts `config` in force. With a file, it starts the task that reloads it.
pub fn start(
    config: Config,
    file: Option<FileWatch>,
    service_files: files::Handle,
) -> std::io::Result<(Reloader, Live)> {
    log_address(&config);
    let path = file.as_ref().map(|file| file.path().display().to_string());
    let own_watch = config.watch.clone();
    let (config, live) = watch::channel(Arc::new(config));
    let (status, status_watch) = watch::channel(ConfigStatus { path, ..Default::default() });
    let (reloader, requested) = Reloader::new(status_watch);
    if let Some(file) = file {
        let hangups = signal(SignalKind::hangup())?;
        tokio::spawn(ReloadTask { file, service_files, own_watch, config, status }.run(hangups, requested));
    }
    Ok((reloader, live))
}

/// The only writer of the running settings. Nothing else waits while it waits for a file.
struct ReloadTask {
    file: FileWatch,
    service_files: files::Handle,
    /// The `watch` of the config file alone.
    own_watch: Vec<String>,
    config: watch::Sender<Arc<Config>>,
    status: watch::Sender<ConfigStatus>,
}

impl ReloadTask {
    async fn run(mut self, mut hangups: Signal, mut requested: mpsc::Receiver<ReloadRequest>) {
        let mut retry_after = FIRST_RETRY;
        loop {
            let is_refused = self.status.borrow().error.is_some();
            let (trigger, request) = tokio::select! {
                () = sleep(retry_after), if is_refused => {
                    retry_after = LONGEST_RETRY.min(retry_after * 2);
                    self.retry().await;
                    continue;
                }
                () = self.service_files.watched_changed() => {
                    self.follow_watched();
                    continue;
                }
                () = self.file.changed() => ("the file changed", None),
                _ = hangups.recv() => ("SIGHUP came", None),
                Some(request) = requested.recv() => ("a reload was requested", Some(request)),
            };
            retry_after = FIRST_RETRY;
            systemd::reloading();
            let outcome = self.reload().await;
            // The service files are their teams' affair: they are read even if agent.yaml is refused, and fail no reload.
            self.service_files.rescan().await;
            self.follow_watched();
            systemd::ready();
            self.report(&outcome, trigger);
            if let Some(request) = request {
                _ = request.send(outcome.map(drop));
            }
        }
    }

    /// Reads a refused file again, and reports only an outcome that differs from the last.
    async fn retry(&mut self) {
        // A file that has changed is read once its writer has finished.
        let has_changed = self.file.has_changed().await;
        if has_changed {
            return;
        }
        let outcome = self.reload().await;
        let error = outcome.as_ref().err().map(ReloadError::to_string);
        if error != self.status.borrow().error {
            self.report(&outcome, "a refused file was read again");
        }
    }

    /// Puts the file in force, and returns the settings that have to wait for a restart.
    async fn reload(&mut self) -> Result<Vec<&'static str>, ReloadError> {
        let reading = self.file.read(|path| validate::load(path, Pipes::Refuse)).await;
        self.file.report_pipes(reading.config.is_err());
        if !reading.is_whole {
            return Err(ReloadError::BeingWritten(self.file.path().into()));
        }
        let mut next = reading.config.map_err(|error| ReloadError::Invalid(error.into()))?;
        self.own_watch.clone_from(&next.watch);
        self.set_watched(&mut next);
        let running = self.config.borrow().clone();
        next.continue_ensembles(&running.identities());
        let restart_needed = next.keep_fixed_settings(&running);
        if !restart_needed.is_empty() {
            let settings = restart_needed.join(", ");
            warn!(settings, "these settings cannot change live; restart the agent to apply them");
        }
        if next != *running {
            logging::configure(next.log);
            info!(services = next.services.len(), "reloaded the config");
            if next.placement.advertised != running.placement.advertised {
                log_address(&next);
            }
            self.config.send_replace(Arc::new(next));
        }
        Ok(restart_needed)
    }

    /// Puts the names that service files watch in force, beside those of the config file.
    fn follow_watched(&self) {
        let running = self.config.borrow().clone();
        let mut next = Config::clone(&running);
        self.set_watched(&mut next);
        if next != *running {
            self.config.send_replace(Arc::new(next));
        }
    }

    fn set_watched(&self, config: &mut Config) {
        let files::Watched { mut trusted, mut untrusted } = self.service_files.watched();
        trusted.retain(|name| !self.own_watch.contains(name));
        untrusted.retain(|name| !self.own_watch.contains(name) && !trusted.contains(name));
        config.watch = self.own_watch.iter().chain(&trusted).chain(&untrusted).cloned().collect();
        config.only_read = untrusted;
    }

    fn report(&self, outcome: &Result<Vec<&'static str>, ReloadError>, trigger: &str) {
        let label = if outcome.is_ok() { "applied" } else { "refused" };
        METRICS.reloads.with_label_values(&[label]).inc();
        let note = match outcome {
            Ok(_) => Note::new(Kind::Reloaded, trigger),
            Err(error) => Note::new(Kind::ReloadRefused, format_args!("{trigger}: {error}")),
        };
        note.about(self.file.path().display()).record();
        match outcome {
            Ok(restart_needed) => self.status.send_modify(|status| {
                status.error = None;
                status.restart_needed.clone_from(restart_needed);
            }),
            Err(error) => {
                let error = error.to_string();
                error!(error, "the config file is refused; the running settings stay");
                self.status.send_modify(|status| status.error = Some(error));
            }
        }
    }
}

fn log_address(config: &Config) {
    match &config.placement.advertised {
        Ok(advertised) => info!(address = advertised.address, reason = advertised.reason, "advertising"),
        Err(error) => info!(reason = error.to_string(), "no address to advertise"),
    }
}
