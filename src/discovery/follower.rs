//! Following one ensemble's link, with new mirrors on each connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::cache::Cache;
use super::ensemble::Plan;
use super::mirror::{LOADS_AT_ONCE, Mirror, Update};
use super::missing_root::RootFinder;
use super::{index, nesting};
use crate::catalog::Catalog;
use crate::clock::Moment;
use crate::ensembles::Member;
use crate::layout;
use crate::model::registry::{EnsembleId, MAIN_ENSEMBLE};
use crate::store::{Connection, Link, LinkWatch, LivePriority, Priority, Settled, SettledWatch};

/// Our own nodes go back first after a reconnection, but the cache does not wait for them for ever.
const OWN_NODES_FIRST: Duration = Duration::from_secs(1);

/// The link to one ensemble, and what runs on its connection. `at` is that ensemble's position in the cache.
pub struct Follower {
    pub id: EnsembleId,
    link: LinkWatch,
    settled: SettledWatch,
    /// [`Connection::losses`] of the last connection.
    losses: u64,
    mirrors: Option<Mirrors>,
    root_finder: RootFinder,
}

pub enum Event {
    LinkChanged,
    Update(Update),
}

/// All that belongs to one connection. Dropping it ends the tasks, and discards what they had yet to deliver.
struct Mirrors {
    mirror: Arc<Mirror>,
    updates: mpsc::Receiver<Update>,
    services: HashMap<Arc<str>, ServiceMirror>,
    nesting_callers: mpsc::Sender<nesting::Caller>,
    catching_up: Option<AbortOnDropHandle<()>>,
    others: Vec<AbortOnDropHandle<()>>,
}

/// The task that follows one service.
struct ServiceMirror {
    /// What the ensemble calls the service.
    spelling: Arc<str>,
    priority: Arc<LivePriority>,
    _task: AbortOnDropHandle<()>,
}

impl Follower {
    pub fn new(member: &Member) -> Self {
        Self {
            id: member.id,
            link: member.link.clone(),
            settled: member.settled.clone(),
            losses: 0,
            mirrors: None,
            root_finder: RootFinder::default(),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.link.borrow().connection().is_some()
    }

    pub async fn next_event(&mut self) -> Event {
        let next_update = async { self.mirrors.as_mut()?.updates.recv().await };
        tokio::select! {
            Ok(()) = self.link.changed() => Event::LinkChanged,
            Some(update) = next_update => Event::Update(update),
            else => std::future::pending().await,
        }
    }

    /// What the settings now ask of this ensemble. A new chroot counts only once a connection has it.
    pub fn plan(&self, cache: &Cache, at: usize) -> Plan {
        let link = self.link.borrow();
        let connection = link.connection().or(link.read_only());
        let chroot = connection.map_or(cache.plan(at).scope.chroot(), |connection| &connection.chroot);
        Plan::of(cache.config(), self.id, chroot)
    }

    pub fn follow_link(&mut self, cache: &mut Cache, at: usize, catalog: &Arc<Catalog>) {
        let link = self.link.borrow_and_update().clone();
        let plan = self.plan(cache, at);
        self.mirrors = None;
        if let Some(ensemble) = cache.config().ensemble(self.id) {
            self.root_finder.point_to(&ensemble.settings.servers);
        }
        match link {
            Link::Connecting => cache.await_link(at, plan, None),
            Link::Down { read_only: Some(connection), .. } => {
                cache.connect_read_only(at, plan);
                let mirrors = self.start_mirrors(&connection, cache, at, catalog);
                // No node of ours is written there, so the loads have nothing to wait for.
                mirrors.mirror.allow_loads();
                self.mirrors = Some(mirrors);
            }
            Link::Down { error, read_only: None } => {
                let outage = match &*plan.name {
                    MAIN_ENSEMBLE => format!("ZooKeeper is out of reach ({error})"),
                    name => format!("the ensemble {name} is out of reach ({error})"),
                };
                cache.await_link(at, plan, Some(outage.into()));
            }
            Link::Up(connection) => {
                cache.connect(at, plan, self.losses != connection.losses, Instant::now());
                self.losses = connection.losses;
                let mut mirrors = self.start_mirrors(&connection, cache, at, catalog);
                let allow =
                    allow_loads_after_own_nodes(mirrors.mirror.clone(), self.settled.clone(), connection.number);
                mirrors.others.push(owned_task(allow));
                self.mirrors = Some(mirrors);
            }
        }
    }

    fn start_mirrors(&self, connection: &Connection, cache: &Cache, at: usize, catalog: &Arc<Catalog>) -> Mirrors {
        let (sender, updates) = mpsc::channel(LOADS_AT_ONCE);
        let layouts = cache.config().registries_in(self.id).map(layout::of).collect();
        let ensemble = cache.plan(at).name.clone();
        let mirror = Arc::new(Mirror::new(ensemble, connection, layouts, self.root_finder.clone(), sender));
        let (nesting_callers, callers) = mpsc::channel(nesting::WAITING_CALLERS);
        let bulk = connection.session.at(Priority::Bulk);
        let mut others = vec![
            owned_task(nesting::serve(bulk.clone(), mirror.layouts.clone(), catalog.clone(), callers)),
            owned_task(connection.audit.clone().run(bulk)),
        ];
        for registry in 0..mirror.layouts.len() {
            others.push(owned_task(index::follow(mirror.clone(), registry)));
        }
        Mirrors { mirror, updates, services: HashMap::new(), nesting_callers, catching_up: None, others }
    }

    /// The process was stopped from `since` until now, and its session may have expired meanwhile.
    pub fn note_pause(&mut self, cache: &mut Cache, at: usize, since: Moment) {
        if let Some(mirrors) = &mut self.mirrors {
            cache.note_pause(at, since);
            mirrors.catching_up = Some(owned_task(mirrors.mirror.clone().catch_up_after_pause()));
        }
    }

    /// Starts a search for nested names. The receiver ends when the search does, or at once without a connection.
    pub fn find_nested_names(&self) -> oneshot::Receiver<()> {
        let (caller, done) = oneshot::channel();
        if let Some(mirrors) = &self.mirrors {
            _ = mirrors.nesting_callers.try_send(caller);
        }
        done
    }

    /// Starts to follow a service under this ensemble's `spelling` of it, or tells its mirror the new priority.
    pub fn mirror(&mut self, name: &Arc<str>, spelling: &str, priority: Priority) {
        let Some(mirrors) = &mut self.mirrors else { return };
        if let Some(running) = mirrors.services.get(name).filter(|running| *running.spelling == *spelling) {
            running.priority.set(priority);
            return;
        }
        let priority = LivePriority::new(priority);
        let spelling = if **name == *spelling { name.clone() } else { spelling.into() };
        let task = owned_task(mirrors.mirror.clone().service(name.clone(), spelling.clone(), priority.clone()));
        mirrors.services.insert(name.clone(), ServiceMirror { spelling, priority, _task: task });
    }

    /// Stops following the services that the cache has dropped.
    pub fn forget_dropped(&mut self, cache: &Cache) {
        if let Some(mirrors) = &mut self.mirrors {
            mirrors.services.retain(|name, _| cache.contains(name));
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
