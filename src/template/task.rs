//! Keeping one destination current.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::inputs::Inputs;
use super::install::install;
use super::render::render;
use super::{TemplateState, TemplateStatus};
use crate::backoff::Backoff;
use crate::catalog::Catalog;
use crate::config::template::Template;
use crate::metrics::METRICS;
use crate::model::Timestamp;
use crate::net::resolver::Resolver;

/// Host names change without an event. It is also within the shortest `cache.idle`, so the lists stay loaded.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Other services' churn costs at most one look per this long.
const LOOK_SPACING: Duration = Duration::from_millis(20);
/// A file that is behind already should not wait for a long debounce as well.
const DEBOUNCE_WHILE_WAITING: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub struct Keeper {
    catalog: Arc<Catalog>,
    hosts: Resolver,
    status: watch::Sender<TemplateStatus>,
}

impl Keeper {
    pub fn start(
        settings: watch::Receiver<Arc<Template>>,
        catalog: Arc<Catalog>,
        hosts: Resolver,
    ) -> watch::Receiver<TemplateStatus> {
        let destination = settings.borrow().destination.display().to_string();
        let (status, watched) = watch::channel(TemplateStatus {
            destination,
            state: TemplateState::Waiting,
            error: None,
            written_at: None,
        });
        tokio::spawn(Self { catalog, hosts, status }.run(settings));
        watched
    }

    async fn run(self, mut settings: watch::Receiver<Arc<Template>>) {
        let mut backoff = Backoff::default();
        loop {
            let template = settings.borrow_and_update().clone();
            let Some((state, inputs)) = self.update(&template).await else { return };
            let retry = match state {
                TemplateState::Failed => Some(Instant::now() + FIRST_RETRY + backoff.next(LONGEST_RETRY)),
                _ => {
                    backoff = Backoff::default();
                    None
                }
            };
            let debounce = match state {
                TemplateState::Waiting => template.debounce.min(DEBOUNCE_WHILE_WAITING),
                _ => template.debounce,
            };
            tokio::select! {
                biased;
                changed = settings.changed() => if changed.is_err() { return },
                () = self.until_due(&inputs, debounce) => {}
                () = crate::sleep_until(retry) => {}
            }
        }
    }

    /// `None` when the process is ending.
    async fn update(&self, template: &Arc<Template>) -> Option<(TemplateState, Inputs)> {
        let (source, inputs) = (template.clone(), Inputs::new(self.catalog.clone(), self.hosts.clone()));
        let (text, inputs) = crate::blocking::COMPUTE.run(move || render(&source.name, &source.text.0, inputs)).await;
        let (state, error) = match &inputs.unknown {
            Some(unknown) => (TemplateState::Waiting, Some(unknown.clone())),
            None => match self.write(template, text).await {
                Ok(()) => (TemplateState::Current, None),
                Err(error) => (TemplateState::Failed, Some(error)),
            },
        };
        self.status.send_modify(|status| {
            if state == TemplateState::Failed && status.error != error {
                warn!(destination = status.destination, error, "a template failed");
            }
            (status.state, status.error) = (state, error);
        });
        Some((state, inputs))
    }

    async fn write(&self, template: &Arc<Template>, text: Result<Vec<u8>, String>) -> Result<(), String> {
        let count = |result| METRICS.template_updates.with_label_values(&[result]).inc();
        if async { install(template, text?).await }.await.inspect_err(|_| count("failed"))? {
            count("applied");
            info!(destination = %template.destination.display(), "wrote a template's file");
            self.status.send_modify(|status| status.written_at = Some(Timestamp::now().rfc3339()));
        }
        Ok(())
    }

    /// Returns `debounce` after the first change. It goes on looking meanwhile, or the lists could go idle.
    async fn until_due(&self, inputs: &Inputs, debounce: Duration) {
        let (mut changes, mut due) = (self.catalog.changes(), None);
        loop {
            due = due.or(inputs.have_changed().then(|| Instant::now() + debounce));
            let look_again = async {
                sleep(LOOK_SPACING).await;
                timeout(LOOK_EVERY, changes.changed()).await
            };
            tokio::select! {
                () = crate::sleep_until(due) => return,
                _ = look_again => {}
            }
        }
    }
}
