//! Keeping one destination current.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::answers::{Answers, Call};
use super::inputs::Inputs;
use super::install::{InstallError, install, present_text};
use super::memory::{Evidence, Memory};
use super::render::{RenderError, render};
use crate::backoff::Backoff;
use crate::blocking::COMPUTE;
use crate::config::template::Template;
use crate::model::Timestamp;
use crate::net::resolver::Resolver;
use crate::node::{CatalogReader, TemplateState, TemplateStatus};
use crate::state_dir::StateDir;
use crate::telemetry::faults::{Affected, Indicator, Kind};
use crate::telemetry::metrics::METRICS;

/// Host names change without an event, so they are polled. This is also within the shortest `cache.idle`, so the lists stay loaded.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Other services' churn costs at most one look per this long.
const LOOK_SPACING: Duration = Duration::from_millis(20);
/// A file that is behind already should not wait for a long debounce as well.
const DEBOUNCE_WHILE_WAITING: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A first load or lookup may hold the file back for this long. One that takes longer is a fault.
const LOAD_WAIT: Duration = Duration::from_secs(3);
/// An update that takes this long is a fault, though it goes on.
const SLOW_UPDATE: Duration = Duration::from_secs(5);

/// The task of one destination. It renders the template, installs the text, and waits until something that the
/// rendering read has changed. A gap in the catalog never takes backends out of the file.
pub struct Updater {
    catalog: CatalogReader,
    resolver: Resolver,
    memory: Memory,
    /// The last answer to each call of the template.
    answers: Answers,
    /// See [`Inputs::partial`].
    partial: BTreeSet<Call>,
    /// Since when the catalog has had no answer to each call that lacks one.
    gaps_since: BTreeMap<Call, Instant>,
    /// Since when first loads have held the file back.
    held_since: Option<Instant>,
    status: watch::Sender<TemplateStatus>,
    indicator: Arc<Indicator>,
}

/// How an update ended.
enum Update {
    /// The file has the text, in which earlier answers may stand in.
    Done,
    /// The file was left alone, since it cannot be told what it should hold for some call.
    HeldBack,
    Failed(UpdateError),
}

/// Why an update failed. It is tried again after a pause, or as soon as the template or its inputs change.
#[derive(Debug, thiserror::Error)]
enum UpdateError {
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Install(#[from] InstallError),
}

impl Updater {
    /// The task runs until the sender of `settings` is dropped. The receiver gives its status.
    pub fn start(
        settings: watch::Receiver<Arc<Template>>,
        catalog: CatalogReader,
        directory: StateDir,
    ) -> watch::Receiver<TemplateStatus> {
        let path = settings.borrow().destination.clone();
        let destination = path.display().to_string();
        let indicator = Arc::new(Indicator::new(Kind::Template, &destination));
        let first = TemplateStatus { destination, state: TemplateState::Waiting, error: None, written_at: None };
        let (status, watched) = watch::channel(first);
        let updater = Self {
            catalog,
            resolver: Resolver::on_this_runtime(),
            memory: Memory::new(directory, &path),
            answers: Answers::new(),
            partial: BTreeSet::new(),
            gaps_since: BTreeMap::new(),
            held_since: None,
            status,
            indicator,
        };
        tokio::spawn(updater.run(settings));
        watched
    }

    async fn run(mut self, mut settings: watch::Receiver<Arc<Template>>) {
        let mut backoff = Backoff::default();
        loop {
            let template = settings.borrow_and_update().clone();
            let alarm = self.alarm_if_slow();
            let (update, inputs) = tokio::select! {
                updated = self.update(&template) => updated,
                never = alarm => never,
            };
            let state = self.report(&update, &inputs);
            let retry = if state == TemplateState::Failed {
                let pause = FIRST_RETRY + backoff.next(LONGEST_RETRY);
                Some(Instant::now() + pause)
            } else {
                backoff = Backoff::default();
                self.next_end_of_wait()
            };
            let debounce = match update {
                Update::HeldBack => template.debounce.min(DEBOUNCE_WHILE_WAITING),
                Update::Done | Update::Failed(_) => template.debounce,
            };
            tokio::select! {
                biased;
                changed = settings.changed() => if changed.is_err() { return },
                () = self.until_due(&inputs, debounce) => {}
                () = crate::sleep_until(retry) => {}
            }
        }
    }

    /// Shows a fault once an update has taken too long. It never returns.
    fn alarm_if_slow<T>(&self) -> impl Future<Output = T> + use<T> {
        let indicator = self.indicator.clone();
        let status = self.status.clone();
        let services = if self.answers.is_empty() { Affected::AllServices } else { affected(self.answers.keys()) };
        async move {
            sleep(SLOW_UPDATE).await;
            let cause = format!("its directory or one of its commands has not answered for {SLOW_UPDATE:?}");
            indicator.raise("a template's file is behind", &cause, services);
            status.send_modify(|status| {
                if status.state != TemplateState::Failed {
                    status.state = TemplateState::Waiting;
                    status.error = Some(cause);
                }
            });
            std::future::pending().await
        }
    }

    /// Renders and writes. Where the catalog and the earlier answers leave a gap, it asks what the file holds now.
    async fn update(&mut self, template: &Arc<Template>) -> (Update, Inputs) {
        loop {
            let (text, inputs) = self.render(template).await;
            if inputs.open_gaps().next().is_none() {
                self.held_since = None;
                if let Err(error) = self.write(template, text, &inputs.answers).await {
                    METRICS.template_updates.with_label_values(&["failed"]).inc();
                    return (Update::Failed(error), inputs);
                }
                return (Update::Done, inputs);
            }
            let held_since = *self.held_since.get_or_insert_with(Instant::now);
            if should_wait(&inputs, held_since.elapsed()) {
                return (Update::HeldBack, inputs);
            }
            match self.recall(template, text.ok(), &inputs).await {
                Ok(recalled) if recalled.is_empty() => return (Update::HeldBack, inputs),
                Ok(recalled) => self.answers.extend(recalled),
                Err(error) => return (Update::Failed(error.into()), inputs),
            }
        }
    }

    async fn render(&mut self, template: &Arc<Template>) -> (Result<Vec<u8>, RenderError>, Inputs) {
        let template = template.clone();
        let inputs =
            Inputs::new(self.catalog.clone(), self.resolver.clone(), self.answers.clone(), self.partial.clone());
        let (text, inputs) =
            COMPUTE.run(move || render(&template.name, &template.text.0, inputs, Inputs::answer)).await;
        // A rendering that failed did not reach every call, and the answers to the rest may still be needed.
        if text.is_ok() {
            self.answers.clear();
        }
        self.answers.extend(inputs.answers.clone());
        self.partial = inputs.partial.iter().filter(|call| self.answers.contains_key(call)).cloned().collect();
        self.gaps_since.retain(|call, _| inputs.gaps.contains_key(call));
        for call in inputs.gaps.keys() {
            self.gaps_since.entry(call.clone()).or_insert_with(Instant::now);
        }
        (text, inputs)
    }

    /// Finds out what the file holds for the open gaps, as far as that can be told.
    async fn recall(
        &mut self,
        template: &Arc<Template>,
        text: Option<Vec<u8>>,
        inputs: &Inputs,
    ) -> Result<Answers, InstallError> {
        let calls = inputs.open_gaps().map(|(call, _)| call.clone()).collect();
        let file = present_text(template).await?.unwrap_or_default();
        // With no answer at all, a file has nothing to follow. But a program may need some file in order to start.
        if inputs.answers.is_empty() && !file.trim_ascii().is_empty() {
            return Ok(Answers::new());
        }
        let record = self.memory.record().await;
        let evidence = Evidence { template: template.clone(), file, record, answers: inputs.answers.clone(), text };
        Ok(COMPUTE.run(move || evidence.recall(calls)).await)
    }

    async fn write(
        &mut self,
        template: &Arc<Template>,
        text: Result<Vec<u8>, RenderError>,
        answers: &Answers,
    ) -> Result<(), UpdateError> {
        let text = text?;
        let is_changed = install(template, text.clone()).await?;
        self.memory.keep(&text, answers);
        if is_changed {
            METRICS.template_updates.with_label_values(&["applied"]).inc();
            info!(destination = %template.destination.display(), "wrote a template's file");
            self.status.send_modify(|status| status.written_at = Some(Timestamp::now().rfc3339()));
        }
        Ok(())
    }

    /// Shows the outcome in the status, and as a fault if it is one.
    fn report(&self, update: &Update, inputs: &Inputs) -> TemplateState {
        let every_call = || affected(self.answers.keys().chain(inputs.gaps.keys()));
        let is_lasting = |call: &Call| {
            !inputs.gaps[call].is_closing || self.gaps_since.get(call).is_some_and(|since| since.elapsed() >= LOAD_WAIT)
        };
        let lasting = Vec::from_iter(inputs.gaps.keys().filter(|call| is_lasting(call)));
        let shown = lasting.first().copied().or(inputs.gaps.keys().next());
        let reason = shown.map(|call| inputs.gaps[call].reason.clone());
        let (state, error) = match (update, reason) {
            (Update::Failed(error), _) => {
                self.indicator.raise("a template failed", error, every_call());
                (TemplateState::Failed, Some(error.to_string()))
            }
            (_, None) => {
                self.indicator.clear();
                (TemplateState::Current, None)
            }
            (_, Some(reason)) if lasting.is_empty() => {
                self.indicator.clear();
                (TemplateState::Waiting, Some(reason))
            }
            (Update::HeldBack, Some(reason)) => {
                self.indicator.raise("a template's file is left as it is", &reason, every_call());
                (TemplateState::Waiting, Some(reason))
            }
            (Update::Done, Some(reason)) => {
                self.indicator.raise("a template's file keeps a service's last backends", &reason, affected(lasting));
                let error = format!("{reason}; the file keeps what it had for that, and follows the rest");
                (TemplateState::Waiting, Some(error))
            }
        };
        self.status.send_modify(|status| {
            status.state = state;
            status.error = error;
        });
        state
    }

    /// The next moment at which a load has taken too long.
    fn next_end_of_wait(&self) -> Option<Instant> {
        let now = Instant::now();
        let ends = self.gaps_since.values().chain(&self.held_since).map(|since| *since + LOAD_WAIT);
        ends.filter(|end| *end > now).min()
    }

    /// Returns `debounce` after the first change. It goes on looking meanwhile, or the lists could go idle.
    async fn until_due(&self, inputs: &Inputs, debounce: Duration) {
        let mut changes = self.catalog.changes();
        let mut due = None;
        loop {
            let have_changed = inputs.have_changed();
            if have_changed && due.is_none() {
                due = Some(Instant::now() + debounce);
            }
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

/// Whether to leave the file alone instead of finding out what it holds for the open gaps.
fn should_wait(inputs: &Inputs, held_for: Duration) -> bool {
    let is_loading = inputs.open_gaps().any(|(_, gap)| gap.is_closing);
    is_loading && (inputs.answers.is_empty() || held_for < LOAD_WAIT)
}

/// A template that asks for the names may be about any service.
fn affected<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Affected {
    let services: Option<BTreeSet<&str>> = calls.into_iter().map(Call::service).collect();
    match services {
        Some(names) => Affected::Services(names.into_iter().map(String::from).collect()),
        None => Affected::AllServices,
    }
}
