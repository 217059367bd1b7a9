//! The facade: all that a front end or a source of services can ask of the running agent.
//!
//! A front end imports this module, `config` and the base layer, and none of the engine's modules. The engine's types
//! that appear in the methods are therefore exported again here.

mod fleet;
mod reader;
mod reload;
mod services;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::timeout;

pub use self::fleet::{FleetChanges, FleetView};
pub use self::reader::CatalogReader;
pub use self::reload::{ConfigStatus, ReloadError, ReloadRequest, Reloaded, Reloader};
pub use self::services::ChangeOutcome;
pub use self::status::{
    Addresses, AdvertiseStatus, EnsembleStatus, LinkState, NodeStatus, TemplateState, TemplateStatus, ZookeeperStatus,
};
pub use crate::catalog::directory::{Directory, Spelling};
pub use crate::catalog::filter::{Filter, TagRule, ZonePreference};
pub use crate::catalog::list::{Difference, List};
pub use crate::catalog::listed::{Instances, Listed};
pub use crate::catalog::pick::HiddenInstance;
pub use crate::catalog::pick::Strategy;
pub use crate::catalog::rotation::Rotation;
pub use crate::catalog::runs::{Edit, Run, Runs};
pub use crate::catalog::selection::Selection;
pub use crate::catalog::shares::{Shares, Weighted, heaviest};
pub use crate::catalog::{Everything, Indexes, LOAD_WAIT, Lookup, Unavailable};
use crate::config::Live;
use crate::discovery::Discovery;
pub use crate::discovery::{CacheStatus, Troubles};
use crate::ensembles::{Ensembles, EnsemblesWatch};
use crate::fleet::Fleet;
pub use crate::fleet::view::{AgentRow, InstanceRow};
pub use crate::fleet::{Outcome, Owner, SendError};
use crate::local::Local;
pub use crate::local::status::ServiceStatus;
pub use crate::local::{Accepted, Caller, Change, NotRecorded, Refusal, RefusalKind, Unconfirmed};
pub use crate::local::{Allotment, Declaration, Declared, LeftOut, Privilege, ReopenedPort, ServiceSet};
pub use crate::local::{Drain, Order, User, WeightOverride};
use crate::model::Health;
use crate::model::registry::MAIN_ENSEMBLE;
pub use crate::reconcile::State as RegistrationState;
use crate::telemetry::{faults, history};
use crate::zk::Adoption;

/// The agent calls itself ready after this long, even if a service in `watch` has not loaded.
const READY_WITHIN: Duration = Duration::from_secs(5);
/// A reload waits this long for a session under new ZooKeeper settings.
const ADOPT_WITHIN: Duration = Duration::from_secs(5);
/// It waits this long for an ensemble that it has added, so that a check which follows finds that in use.
const JOIN_WITHIN: Duration = Duration::from_secs(2);

/// The running parts that a [`Node`] stands in front of.
pub struct Engine {
    pub config: Live,
    pub discovery: Discovery,
    pub local: Local,
    pub ensembles: EnsemblesWatch,
    pub fleet: Fleet,
    pub reloader: Reloader,
}

/// The running agent, as its front ends see it.
///
/// Any thread may call any method. Reads of the catalog never pass through the engine's thread, and wait only for a
/// service's first load. Changes to local services and the status do pass through it.
pub struct Node {
    config: Live,
    catalog: CatalogReader,
    discovery: Discovery,
    local: Local,
    ensembles: EnsemblesWatch,
    fleet: Fleet,
    reloader: Reloader,
    addresses: Addresses,
    ready: AtomicBool,
}

impl Node {
    /// The node is not ready at first. A task on the current runtime makes it so.
    pub fn start(engine: Engine, addresses: Addresses) -> Arc<Self> {
        let Engine { config, discovery, local, fleet, ensembles, reloader } = engine;
        let node = Arc::new(Self {
            config,
            catalog: CatalogReader::new(discovery.catalog.clone()),
            discovery,
            local,
            ensembles,
            fleet,
            reloader,
            addresses,
            ready: AtomicBool::new(false),
        });
        tokio::spawn(node.clone().become_ready());
        node.obey_commands();
        node
    }

    async fn become_ready(self: Arc<Self>) {
        let names = self.config.borrow().watch.clone();
        _ = timeout(READY_WITHIN, self.until_loaded(&names)).await;
        self.ready.store(true, Relaxed);
    }

    async fn until_loaded(&self, names: &[String]) {
        let mut changes = self.catalog.changes();
        let is_loaded = |name: &String| {
            let lookup = self.catalog.peek(name, Spelling::AsGiven);
            self.catalog.list(name, lookup).is_ok()
        };
        while !names.iter().all(is_loaded) {
            if changes.changed().await.is_err() {
                return;
            }
        }
    }
}

/// Finding other services.
impl Node {
    /// Gives the names, the instance lists and the changes to them.
    pub fn catalog(&self) -> &CatalogReader {
        &self.catalog
    }

    /// Loads the services that others are nested in, so that the catalog has their whole names. It waits a short time.
    pub async fn find_nested_names(&self) {
        self.discovery.find_nested_names().await;
    }

    /// Chooses one of the instances that pass `filter`. It avoids those with reported errors, unless no other is left.
    pub fn pick(&self, list: &List, filter: &Filter, strategy: Strategy, key: &str) -> Option<Arc<Listed>> {
        let settings = self.config.borrow().pick;
        self.catalog.picker().pick(list, filter, strategy, key, &settings, Instant::now())
    }

    /// Counts a failed call to an instance, and says whether this host's picks now avoid it.
    pub fn report_error(&self, list: &List, id: &str) -> bool {
        let settings = self.config.borrow().pick;
        self.catalog.picker().report_error(list, id, &settings, Instant::now())
    }

    fn hidden_instances(&self) -> Vec<HiddenInstance> {
        let settings = self.config.borrow().pick;
        let mut picker = self.catalog.picker();
        let mut hidden = Vec::new();
        for name in picker.reported_services() {
            if let Some(list) = self.catalog.directory().loaded(&name) {
                hidden.extend(picker.hidden(&list, &settings, Instant::now()));
            }
        }
        hidden
    }
}

/// The agent itself.
impl Node {
    /// Gives the settings in force. A borrow of them blocks a reload, so it must not last across an `await`.
    pub fn config(&self) -> &Live {
        &self.config
    }

    /// Reads the config file and the service files again. It succeeds once the local services follow the new settings.
    pub async fn reload(&self) -> Result<Reloaded, ReloadError> {
        self.reloader.reload().await?;
        if self.local.caught_up().await.is_err() {
            return Err(ReloadError::Stopping);
        }
        let zookeeper_error = self.why_not_adopted().await;
        Ok(Reloaded { config: self.reloader.status(), zookeeper_error })
    }

    /// Waits until each ensemble's link has taken up the settings in force, and says why one has not.
    async fn why_not_adopted(&self) -> Option<String> {
        let mut ensembles = self.ensembles.clone();
        let is_current = |ensembles: &Arc<Ensembles>| Arc::ptr_eq(&ensembles.config, &self.config.borrow());
        let ensembles = ensembles.wait_for(is_current).await.ok()?.clone();
        let waits = ensembles.iter().map(async |(ensemble, member)| {
            if ensembles.members.len() > 1 {
                _ = timeout(JOIN_WITHIN, member.until_tried()).await;
            }
            let cause = Adoption::wait_for(member.adoption.clone(), &ensemble.settings, ADOPT_WITHIN).await.err()?;
            let name = &*ensemble.name;
            Some(if name == MAIN_ENSEMBLE { cause.to_string() } else { format!("`ensembles.{name}`: {cause}") })
        });
        join_all(waits).await.into_iter().flatten().next()
    }

    /// Gives what this agent has lately seen and done.
    pub fn events(&self, query: &history::Query) -> history::Excerpt {
        history::read(query)
    }

    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    /// Whether the services in `watch` have loaded, or have had their time to.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Relaxed)
    }

    /// Whether the agent is connected to an ensemble that it writes to.
    pub fn is_connected(&self) -> bool {
        let ensembles = self.ensembles.borrow();
        let mut written =
            ensembles.config.placement.written_registries().filter_map(|registry| ensembles.member(registry.ensemble));
        written.any(|member| member.link.borrow().connection().is_some())
    }

    /// Returns once the thread that runs checks and ZooKeeper has answered, so a hang there shows.
    pub async fn ping(&self) {
        self.local.ping().await;
    }

    pub async fn troubles(&self, service: &str) -> Troubles {
        self.discovery.troubles(service).await
    }

    pub async fn status(&self) -> NodeStatus {
        let (mut cache, services) = tokio::join!(self.discovery.status(), self.local.services());
        let config = self.config.borrow().clone();
        let mut faults = faults::current();
        for service in services.iter().filter(|service| service.health == Health::Up) {
            for fault in &mut faults {
                fault.spare(&service.name, &service.origin);
            }
        }
        let ensembles = self.ensembles.borrow().clone();
        let mut by_name = BTreeMap::new();
        for (ensemble, member) in ensembles.iter() {
            let cache = cache.ensembles.remove(&ensemble.id).unwrap_or_default();
            by_name.insert(
                ensemble.name.clone(),
                EnsembleStatus { link: ZookeeperStatus::of(&member.link.borrow()), cache },
            );
        }
        NodeStatus {
            ready: self.is_ready(),
            listeners: self.addresses.clone(),
            advertise: AdvertiseStatus::of(&config),
            zone: config.placement.zone.clone(),
            zookeeper: ZookeeperStatus::of(&ensembles.main().link.borrow()),
            ensembles: by_name,
            cache,
            hidden_instances: self.hidden_instances(),
            config: self.reloader.status(),
            faults,
            services,
        }
    }
}
