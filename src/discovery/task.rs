//! Discovery's loop: it owns the cache, and has a follower for each ensemble.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::cache::Cache;
use super::ensemble::{Plan, Reach};
use super::follower::{self, Follower};
use super::persist::{self, Restored, Unsaved, Writers};
use super::status::{CacheStatus, Troubles};
use crate::catalog::{Catalog, Demand, PULSE};
use crate::config::Config;
use crate::config::ensembles::Ensemble;
use crate::ensembles::{Ensembles, EnsemblesWatch};
use crate::model::registry::EnsembleId;
use crate::state_dir::StateDir;

const WRITE_SPACING: Duration = Duration::from_secs(1);
const LONGEST_SWEEP: Duration = Duration::from_secs(60);
/// The search for nested names goes on after this, but its caller gets the names that are known.
const NESTED_NAMES_WITHIN: Duration = Duration::from_secs(2);
const WAITING_REQUESTS: usize = 16;

/// The handle to the running discovery.
#[derive(Clone)]
pub struct Discovery {
    pub catalog: Arc<Catalog>,
    requests: mpsc::Sender<Request>,
    writers: Arc<Mutex<Writers>>,
}

pub(super) enum Request {
    Status(oneshot::Sender<CacheStatus>),
    Troubles(String, oneshot::Sender<Troubles>),
    NestedNames(oneshot::Sender<Vec<oneshot::Receiver<()>>>),
    Unsaved(oneshot::Sender<Vec<Unsaved>>),
    AllAsUnsaved(oneshot::Sender<Vec<Unsaved>>),
}

impl Discovery {
    pub async fn status(&self) -> CacheStatus {
        self.ask(Request::Status).await
    }

    /// A nested name has the troubles of the service that it is nested in.
    pub async fn troubles(&self, name: &str) -> Troubles {
        self.ask(|reply| Request::Troubles(name.into(), reply)).await
    }

    /// Loads the services that others are nested in. Without a connection it returns at once.
    pub async fn find_nested_names(&self) {
        let search = async { join_all(self.ask(Request::NestedNames).await).await };
        _ = timeout(NESTED_NAMES_WITHIN, search).await;
    }

    /// Hands all changes to the state directory, which writes them in its own time.
    pub async fn write_to_disk(&self) {
        let mut writers = self.writers.lock().await;
        let has_lost_files = writers.take_loss();
        let request = if has_lost_files { Request::AllAsUnsaved } else { Request::Unsaved };
        let unsaved = self.ask(request).await;
        // There is always an ensemble, so only a task that has ended gives nothing.
        if !unsaved.is_empty() {
            writers.write(unsaved).await;
        }
    }

    async fn keep_on_disk(self, directory: StateDir) {
        let mut losses = directory.cache_losses();
        let mut changes = self.catalog.changes();
        loop {
            let next = Instant::now() + WRITE_SPACING;
            self.write_to_disk().await;
            sleep_until(next).await;
            tokio::select! {
                _ = timeout(persist::TOUCH_EVERY - WRITE_SPACING, changes.changed()) => {}
                _ = losses.changed() => {}
            }
        }
    }

    async fn ask<T: Default>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> T {
        let (reply, answer) = oneshot::channel();
        _ = self.requests.send(request(reply)).await;
        answer.await.unwrap_or_default()
    }
}

/// The catalog holds the disk cache when this returns.
pub async fn start(ensembles: EnsemblesWatch, directory: StateDir) -> Discovery {
    let config = ensembles.borrow().config.clone();
    let (restored, writers) = persist::restore(directory.clone(), &with_registries(&config)).await;
    let (catalog, requests) = spawn(ensembles, restored);
    let discovery = Discovery { catalog, requests, writers: Arc::new(Mutex::new(writers)) };
    tokio::spawn(discovery.clone().keep_on_disk(directory));
    discovery
}

/// Starts the cache's task, with no disk.
pub(super) fn spawn(
    mut ensembles: EnsemblesWatch,
    mut restored: BTreeMap<EnsembleId, Restored>,
) -> (Arc<Catalog>, mpsc::Sender<Request>) {
    let (catalog, demands) = Catalog::new();
    let (request_sender, requests) = mpsc::channel(WAITING_REQUESTS);
    let first = ensembles.borrow_and_update().clone();
    let mut task = Task {
        next_sweep: Instant::now(),
        catalog: catalog.clone(),
        cache: Cache::new(catalog.clone(), first.config.clone()),
        ensembles,
        followers: Vec::new(),
        demands,
        requests,
    };
    let reach = Reach::Starting(Instant::now());
    for ensemble in with_registries(&first.config) {
        task.add(&first, ensemble, reach.clone(), restored.remove(&ensemble.id).unwrap_or_default());
    }
    task.cache.publish_all();
    catalog.beat();
    tokio::spawn(task.run());
    (catalog, request_sender)
}

/// There is at least one, since there is at least one registry.
fn with_registries(config: &Config) -> Vec<&Ensemble> {
    config.ensembles.iter().filter(|ensemble| config.registries_in(ensemble.id).next().is_some()).collect()
}

struct Task {
    catalog: Arc<Catalog>,
    cache: Cache,
    ensembles: EnsemblesWatch,
    /// They are in the order of the cache's ensembles.
    followers: Vec<Follower>,
    demands: mpsc::UnboundedReceiver<Demand>,
    requests: mpsc::Receiver<Request>,
    next_sweep: Instant,
}

enum Event {
    OfFollower(usize, follower::Event),
    SettingsChanged,
    Demand(Demand),
    Request(Request),
    Tick,
}

impl Task {
    async fn run(mut self) {
        for at in 0..self.followers.len() {
            self.follow_link(at);
        }
        self.schedule_sweep();
        let mut tick = Instant::now() + PULSE;
        loop {
            self.mirror_wanted();
            let event = self.next_event(tick).await;
            self.notice_pause();
            match event {
                Event::OfFollower(at, follower::Event::LinkChanged) => self.follow_link(at),
                Event::OfFollower(at, follower::Event::Update(update)) => self.cache.apply(at, update, Instant::now()),
                Event::SettingsChanged => self.follow_settings(),
                Event::Demand(Demand::Service(name)) => self.cache.demand(&name),
                Event::Demand(Demand::Everything) => self.cache.want_everything(Instant::now()),
                Event::Request(Request::Status(reply)) => _ = reply.send(self.cache.status()),
                Event::Request(Request::Troubles(name, reply)) => {
                    _ = reply.send(self.cache.troubles(&name).unwrap_or_default());
                }
                Event::Request(Request::NestedNames(reply)) => {
                    _ = reply.send(self.followers.iter().map(Follower::find_nested_names).collect());
                }
                Event::Request(Request::Unsaved(reply)) => _ = reply.send(self.cache.take_unsaved()),
                Event::Request(Request::AllAsUnsaved(reply)) => _ = reply.send(self.cache.take_all_as_unsaved()),
                Event::Tick => {
                    tick = Instant::now() + PULSE;
                    self.let_time_pass();
                }
            }
        }
    }

    async fn next_event(&mut self, tick: Instant) -> Event {
        let deadline = self.cache.next_deadline().unwrap_or(tick).min(tick).min(self.next_sweep);
        let of_followers = select_all(self.followers.iter_mut().map(|follower| Box::pin(follower.next_event())));
        tokio::select! {
            (event, at, _) = of_followers => Event::OfFollower(at, event),
            Ok(()) = self.ensembles.changed() => Event::SettingsChanged,
            Some(demand) = self.demands.recv() => Event::Demand(demand),
            Some(request) = self.requests.recv() => Event::Request(request),
            () = sleep_until(deadline) => Event::Tick,
        }
    }

    fn notice_pause(&mut self) {
        if let Some(since) = self.catalog.late_since() {
            for (at, follower) in self.followers.iter_mut().enumerate() {
                follower.note_pause(&mut self.cache, at, since);
            }
        }
        self.catalog.beat();
    }

    fn let_time_pass(&mut self) {
        let now = Instant::now();
        self.cache.let_time_pass(now);
        if now < self.next_sweep {
            return;
        }
        self.schedule_sweep();
        if self.followers.iter().any(Follower::is_connected) {
            self.cache.drop_idle(now);
            self.forget_dropped();
        }
    }

    fn forget_dropped(&mut self) {
        for follower in &mut self.followers {
            follower.forget_dropped(&self.cache);
        }
    }

    fn schedule_sweep(&mut self) {
        self.next_sweep = Instant::now() + LONGEST_SWEEP.min(self.cache.config().cache.idle / 2);
    }

    /// New ensembles join before old ones leave, so that no lookup in between finds a list empty that is only moving.
    fn follow_settings(&mut self) {
        let latest = self.ensembles.borrow_and_update().clone();
        self.cache.set_config(latest.config.clone());
        let wanted = with_registries(&latest.config);
        let earlier = self.followers.len();
        for ensemble in &wanted {
            if !self.followers.iter().any(|follower| follower.id == ensemble.id) {
                // Lookups are being answered, and do not wait for a connection that may never come.
                self.add(&latest, ensemble, Reach::Connecting, Restored::default());
            }
        }
        for at in (0..self.followers.len()).rev() {
            if !wanted.iter().any(|ensemble| ensemble.id == self.followers[at].id) {
                self.followers.remove(at);
                self.cache.remove_ensemble(at);
            } else if at >= earlier || self.followers[at].plan(&self.cache, at) != *self.cache.plan(at) {
                self.follow_link(at);
            }
        }
    }

    fn add(&mut self, ensembles: &Ensembles, ensemble: &Ensemble, reach: Reach, restored: Restored) {
        let Some(member) = ensembles.member(ensemble.id) else { return };
        self.followers.push(Follower::new(member));
        let plan = Plan::of(&ensembles.config, ensemble.id, &ensemble.settings.chroot);
        self.cache.add_ensemble(ensemble.id, plan, reach, restored);
    }

    fn follow_link(&mut self, at: usize) {
        self.followers[at].follow_link(&mut self.cache, at, &self.catalog);
        self.forget_dropped();
    }

    fn mirror_wanted(&mut self) {
        for (name, priority) in self.cache.take_wanted() {
            for (at, follower) in self.followers.iter_mut().enumerate() {
                if self.cache.needs_mirror(at, &name) {
                    follower.mirror(&name, self.cache.spelling_in(at, &name), priority);
                }
            }
        }
    }
}
