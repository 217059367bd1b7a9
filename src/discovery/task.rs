//! Discovery's loop: it owns the cache, and starts mirrors on each connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::cache::{Cache, CacheStatus};
use super::mirror::{Mirror, Update};
use super::persist::{self, Scope, Writer};
use crate::catalog::{Catalog, Demand, Indexes};
use crate::config::Live;
use crate::reconcile::ReportWatch;
use crate::state_dir::StateDir;
use crate::store::{Link, LinkWatch};
use crate::{layout, locked};

const LOADS_AT_ONCE: usize = 32;
/// Our own nodes go back first after a reconnection, but the cache does not wait for them for ever.
const OWN_NODES_FIRST: Duration = Duration::from_secs(1);
const WRITE_SPACING: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Discovery {
    pub catalog: Arc<Catalog>,
    status_requests: mpsc::Sender<oneshot::Sender<CacheStatus>>,
    scope: watch::Receiver<Scope>,
    writer: Arc<Mutex<Writer>>,
}

impl Discovery {
    pub async fn status(&self) -> CacheStatus {
        let (reply, status) = oneshot::channel();
        _ = self.status_requests.send(reply).await;
        status.await.unwrap_or_default()
    }

    /// Call it on discovery's thread, where the catalog and its scope change together.
    pub async fn write_to_disk(&self) {
        let (directory, scope, writer) =
            (self.catalog.directory().clone(), self.scope.borrow().clone(), self.writer.clone());
        locked(&writer).write(&directory, &scope);
    }

    async fn keep_on_disk(self) {
        let mut changes = self.catalog.changes();
        loop {
            _ = timeout(persist::TOUCH_EVERY, changes.changed()).await;
            let next = Instant::now() + WRITE_SPACING;
            self.write_to_disk().await;
            sleep_until(next).await;
        }
    }
}

/// The catalog holds the disk cache when this returns.
pub async fn start(mut config: Live, link: LinkWatch, reports: ReportWatch, directory: StateDir) -> Discovery {
    let ((catalog, demands), settings) = (Catalog::new(), config.borrow_and_update().clone());
    let scope = Scope::new(&settings.zookeeper.chroot, &settings.placement.registries);
    let cache = Cache::new(catalog.clone(), settings, persist::load(&directory, &scope).await, Indexes::default());
    let ((scope, scope_watch), (status_requests, asked)) = (watch::channel(scope), mpsc::channel(16));
    let discovery = Discovery {
        catalog,
        status_requests,
        scope: scope_watch,
        writer: Arc::new(Mutex::new(Writer::new(directory).await)),
    };
    let owner = Owner { cache, scope, link, reports, losses: 0, mirrors: None };
    tokio::spawn(owner.run(config, demands, asked));
    tokio::spawn(discovery.clone().keep_on_disk());
    discovery
}

struct Owner {
    cache: Cache,
    scope: watch::Sender<Scope>,
    link: LinkWatch,
    reports: ReportWatch,
    losses: u64,
    mirrors: Option<Mirrors>,
}

/// All that belongs to one connection. Dropping it ends the tasks, and discards what they had yet to deliver.
struct Mirrors {
    mirror: Mirror,
    updates: mpsc::Receiver<Update>,
    services: HashMap<Arc<str>, AbortOnDropHandle<()>>,
    _others: Vec<AbortOnDropHandle<()>>,
}

impl Owner {
    async fn run(
        mut self,
        mut config: Live,
        mut demands: mpsc::UnboundedReceiver<Demand>,
        mut asked: mpsc::Receiver<oneshot::Sender<CacheStatus>>,
    ) {
        self.follow_link();
        let sweep_period = |cache: &Cache| (cache.config.cache.idle / 2).min(Duration::from_secs(60));
        let mut sweep = std::pin::pin!(sleep(sweep_period(&self.cache)));
        loop {
            let next_release = self.cache.next_release();
            tokio::select! {
                Ok(()) = self.link.changed() => self.follow_link(),
                Ok(()) = config.changed() => {
                    self.cache.config = config.borrow_and_update().clone();
                    self.cache.want_standing();
                    if *self.scope.borrow() != self.current_scope() {
                        self.follow_link();
                    }
                }
                Some(update) = async { self.mirrors.as_mut()?.updates.recv().await } => self.cache.apply(update),
                Some(demand) = demands.recv() => match demand {
                    Demand::Service(name) => self.cache.demand(&name),
                    Demand::Everything => self.cache.want_everything(),
                },
                Some(reply) = asked.recv() => drop(reply.send(self.cache.status())),
                () = crate::sleep_until(next_release) => self.cache.release_holds(),
                () = &mut sweep => {
                    sweep.as_mut().reset(Instant::now() + sweep_period(&self.cache));
                    if let Some(mirrors) = &mut self.mirrors {
                        self.cache.drop_idle();
                        mirrors.services.retain(|name, _| self.cache.entries.contains_key(name));
                    }
                }
            }
            self.mirror_added();
        }
    }

    /// A new chroot counts only once a connection has it.
    fn current_scope(&self) -> Scope {
        let chroot = self
            .link
            .borrow()
            .connection()
            .map_or_else(|| self.scope.borrow().chroot().into(), |connection| connection.chroot.clone());
        Scope::new(&chroot, &self.cache.config.placement.registries)
    }

    fn follow_link(&mut self) {
        let link = self.link.borrow_and_update().clone();
        let scope = self.current_scope();
        self.mirrors = None;
        if self.scope.send_replace(scope.clone()) != scope {
            self.cache.reset();
        }
        let connection = match link {
            Link::Connecting => return,
            Link::Down { error } => {
                return self.cache.unconfirm(Some(format!("ZooKeeper is out of reach ({error})").into()), false);
            }
            Link::Up(connection) => connection,
        };
        self.cache.unconfirm(None, std::mem::replace(&mut self.losses, connection.losses) != connection.losses);
        let (sender, updates) = mpsc::channel(LOADS_AT_ONCE);
        let layouts = self.cache.config.placement.registries.iter().map(layout::of).collect();
        let mirror = Mirror {
            session: connection.session,
            layouts,
            loads: Arc::new(Semaphore::new(0)),
            annexes: watch::Sender::default(),
            updates: sender,
        };
        let (mut reports, loads) = (self.reports.clone(), mirror.loads.clone());
        let open_the_gate = tokio::spawn(async move {
            _ = timeout(OWN_NODES_FIRST, reports.wait_for(|report| report.connection == connection.number)).await;
            loads.add_permits(LOADS_AT_ONCE);
        });
        let names = (0..mirror.layouts.len()).map(|registry| tokio::spawn(mirror.clone().names(registry)));
        let others = names.chain([open_the_gate]).map(AbortOnDropHandle::new).collect();
        self.mirrors = Some(Mirrors { mirror, updates, services: HashMap::new(), _others: others });
        self.cache.added = self.cache.entries.keys().cloned().collect();
        self.mirror_added();
    }

    fn mirror_added(&mut self) {
        for name in self.cache.added.drain(..) {
            if let Some(Mirrors { mirror, services, .. }) = &mut self.mirrors {
                services.insert(name.clone(), AbortOnDropHandle::new(tokio::spawn(mirror.clone().service(name))));
            }
        }
    }
}
