//! Discovery's loop: it owns the cache, and starts mirrors on each connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::cache::Cache;
use super::index;
use super::mirror::{LOADS_AT_ONCE, Mirror, Update};
use super::nesting;
use super::persist::{self, Restored, Unsaved, Writer};
use super::scope::Scope;
use super::status::CacheStatus;
use crate::catalog::{Catalog, Demand, PULSE};
use crate::config::Live;
use crate::layout;
use crate::state_dir::StateDir;
use crate::store::{Connection, Link, LinkWatch, Priority, Settled, SettledWatch};

/// Our own nodes go back first after a reconnection, but the cache does not wait for them for ever.
const OWN_NODES_FIRST: Duration = Duration::from_secs(1);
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
    writer: Arc<Mutex<Writer>>,
}

pub(super) enum Request {
    Status(oneshot::Sender<CacheStatus>),
    NestedNames(nesting::Caller),
    Unsaved(oneshot::Sender<Unsaved>),
    AllAsUnsaved(oneshot::Sender<Unsaved>),
}

impl Discovery {
    pub async fn status(&self) -> CacheStatus {
        self.ask(Request::Status).await
    }

    /// Loads the services that others are nested in. Without a connection it returns at once.
    pub async fn find_nested_names(&self) {
        _ = timeout(NESTED_NAMES_WITHIN, self.ask(Request::NestedNames)).await;
    }

    /// Hands all changes to the state directory, which writes them in its own time.
    pub async fn write_to_disk(&self) {
        let mut writer = self.writer.lock().await;
        let has_lost_files = writer.take_loss();
        let request = if has_lost_files { Request::AllAsUnsaved } else { Request::Unsaved };
        let unsaved = self.ask(request).await;
        writer.write(unsaved).await;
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

    async fn ask<T: Default>(&self, request: fn(oneshot::Sender<T>) -> Request) -> T {
        let (reply, answer) = oneshot::channel();
        _ = self.requests.send(request(reply)).await;
        answer.await.unwrap_or_default()
    }
}

/// The catalog holds the disk cache when this returns.
pub async fn start(config: Live, link: LinkWatch, settled: SettledWatch, directory: StateDir) -> Discovery {
    let (restored, writer) = persist::restore(directory.clone()).await;
    let (catalog, requests) = spawn(config, link, settled, restored);
    let discovery = Discovery { catalog, requests, writer: Arc::new(Mutex::new(writer)) };
    tokio::spawn(discovery.clone().keep_on_disk(directory));
    discovery
}

/// Starts the cache's task, with no disk.
pub(super) fn spawn(
    mut config: Live,
    link: LinkWatch,
    settled: SettledWatch,
    restored: Restored,
) -> (Arc<Catalog>, mpsc::Sender<Request>) {
    let (catalog, demands) = Catalog::new();
    let (request_sender, requests) = mpsc::channel(WAITING_REQUESTS);
    let cache = Cache::new(catalog.clone(), config.borrow_and_update().clone(), restored);
    catalog.beat();
    let task = Task {
        next_sweep: Instant::now(),
        catalog: catalog.clone(),
        cache,
        config,
        link,
        settled,
        demands,
        requests,
        losses: 0,
        mirrors: None,
    };
    tokio::spawn(task.run());
    (catalog, request_sender)
}

struct Task {
    catalog: Arc<Catalog>,
    cache: Cache,
    config: Live,
    link: LinkWatch,
    settled: SettledWatch,
    demands: mpsc::UnboundedReceiver<Demand>,
    requests: mpsc::Receiver<Request>,
    /// [`Connection::losses`] of the last connection.
    losses: u64,
    mirrors: Option<Mirrors>,
    next_sweep: Instant,
}

enum Event {
    LinkChanged,
    ConfigChanged,
    Update(Update),
    Demand(Demand),
    Request(Request),
    Tick,
}

/// All that belongs to one connection. Dropping it ends the tasks, and discards what they had yet to deliver.
struct Mirrors {
    mirror: Arc<Mirror>,
    updates: mpsc::Receiver<Update>,
    services: HashMap<Arc<str>, (watch::Sender<Priority>, AbortOnDropHandle<()>)>,
    nesting_callers: mpsc::Sender<nesting::Caller>,
    catching_up: Option<AbortOnDropHandle<()>>,
    _others: Vec<AbortOnDropHandle<()>>,
}

impl Task {
    async fn run(mut self) {
        self.follow_link();
        self.schedule_sweep();
        let mut tick = Instant::now() + PULSE;
        loop {
            self.mirror_wanted();
            let event = self.next_event(tick).await;
            self.notice_pause();
            match event {
                Event::LinkChanged => self.follow_link(),
                Event::ConfigChanged => self.follow_config(),
                Event::Update(update) => self.cache.apply(update, Instant::now()),
                Event::Demand(Demand::Service(name)) => self.cache.demand(&name),
                Event::Demand(Demand::Everything) => self.cache.want_everything(Instant::now()),
                Event::Request(Request::Status(reply)) => _ = reply.send(self.cache.status()),
                Event::Request(Request::NestedNames(caller)) => {
                    if let Some(mirrors) = &self.mirrors {
                        _ = mirrors.nesting_callers.try_send(caller);
                    }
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
        let deadline = self.cache.next_release().unwrap_or(tick).min(tick).min(self.next_sweep);
        let next_update = async { self.mirrors.as_mut()?.updates.recv().await };
        tokio::select! {
            Ok(()) = self.link.changed() => Event::LinkChanged,
            Ok(()) = self.config.changed() => Event::ConfigChanged,
            Some(update) = next_update => Event::Update(update),
            Some(demand) = self.demands.recv() => Event::Demand(demand),
            Some(request) = self.requests.recv() => Event::Request(request),
            () = sleep_until(deadline) => Event::Tick,
        }
    }

    /// The process may have been stopped, and its session may have expired meanwhile.
    fn notice_pause(&mut self) {
        if let Some(since) = self.catalog.late_since()
            && let Some(mirrors) = &mut self.mirrors
        {
            self.cache.note_pause(since);
            mirrors.catching_up = Some(owned_task(mirrors.mirror.clone().catch_up_after_pause()));
        }
        self.catalog.beat();
    }

    fn let_time_pass(&mut self) {
        let now = Instant::now();
        self.cache.release_holds(now);
        if now < self.next_sweep {
            return;
        }
        self.schedule_sweep();
        let is_connected = self.link.borrow().connection().is_some();
        if is_connected && let Some(mirrors) = &mut self.mirrors {
            self.cache.drop_idle(now);
            mirrors.services.retain(|name, _| self.cache.contains(name));
        }
    }

    fn schedule_sweep(&mut self) {
        self.next_sweep = Instant::now() + LONGEST_SWEEP.min(self.cache.config().cache.idle / 2);
    }

    fn follow_config(&mut self) {
        self.cache.set_config(self.config.borrow_and_update().clone());
        if *self.cache.scope() != self.current_scope() {
            self.follow_link();
        }
    }

    /// A new chroot counts only once a connection has it.
    fn current_scope(&self) -> Scope {
        let link = self.link.borrow();
        let connection = link.connection().or(link.read_only());
        let chroot = connection.map_or(self.cache.scope().chroot(), |connection| &connection.chroot);
        Scope::new(chroot, &self.cache.config().placement.registries)
    }

    fn follow_link(&mut self) {
        let link = self.link.borrow_and_update().clone();
        let scope = self.current_scope();
        self.mirrors = None;
        match link {
            Link::Connecting => self.cache.await_link(scope, None, Instant::now()),
            Link::Down { read_only: Some(connection), .. } => {
                self.cache.connect_read_only(scope, Instant::now());
                self.mirrors = Some(self.start_mirrors(&connection));
            }
            Link::Down { error, read_only: None } => {
                let outage = format!("ZooKeeper is out of reach ({error})");
                self.cache.await_link(scope, Some(outage.into()), Instant::now());
            }
            Link::Up(connection) => {
                self.cache.connect(scope, self.losses != connection.losses, Instant::now());
                self.losses = connection.losses;
                self.mirrors = Some(self.start_mirrors(&connection));
            }
        }
    }

    fn start_mirrors(&self, connection: &Connection) -> Mirrors {
        let (sender, updates) = mpsc::channel(LOADS_AT_ONCE);
        let layouts = self.cache.config().placement.registries.iter().map(layout::of).collect();
        let mirror = Arc::new(Mirror::new(connection, layouts, sender));
        let (nesting_callers, callers) = mpsc::channel(nesting::WAITING_CALLERS);
        let bulk = connection.session.at(Priority::Bulk);
        let mut others = vec![
            owned_task(nesting::serve(bulk.clone(), mirror.layouts.clone(), self.catalog.clone(), callers)),
            owned_task(connection.audit.clone().run(bulk)),
        ];
        if self.cache.is_read_only() {
            mirror.allow_loads();
        } else {
            others.push(owned_task(allow_loads_after_own_nodes(
                mirror.clone(),
                self.settled.clone(),
                connection.number,
            )));
        }
        for registry in 0..mirror.layouts.len() {
            others.push(owned_task(index::follow(mirror.clone(), registry)));
        }
        Mirrors { mirror, updates, services: HashMap::new(), nesting_callers, catching_up: None, _others: others }
    }

    fn mirror_wanted(&mut self) {
        let wanted = self.cache.take_wanted();
        let Some(mirrors) = &mut self.mirrors else { return };
        for (name, priority) in wanted {
            if let Some((running_at, _)) = mirrors.services.get(&name) {
                // Announcing the same priority again would cost a waiting load its place in the queue.
                if *running_at.borrow() != priority {
                    running_at.send_replace(priority);
                }
                continue;
            }
            let (sender, receiver) = watch::channel(priority);
            let task = owned_task(mirrors.mirror.clone().service(name.clone(), receiver));
            mirrors.services.insert(name, (sender, task));
        }
    }
}

async fn allow_loads_after_own_nodes(mirror: Arc<Mirror>, mut settled: SettledWatch, connection: u64) {
    let is_settled = |settled: &Option<Settled>| settled.is_some_and(|settled| settled.connection == connection);
    _ = timeout(OWN_NODES_FIRST, settled.wait_for(is_settled)).await;
    mirror.allow_loads();
}

fn owned_task(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}
