//! The facade: all that a front end or a source of services can ask of the running agent.
//!
//! A front end imports this module, `config` and the base layer, and none of the engine's modules. The engine's types
//! that appear in the methods are therefore exported again here.

mod reader;
mod reload;
mod services;
mod status;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

pub use self::reader::CatalogReader;
pub use self::reload::{ConfigStatus, ReloadError, ReloadRequest, Reloaded, Reloader};
pub use self::services::ChangeOutcome;
pub use self::status::{
    Addresses, AdvertiseStatus, LinkState, NodeStatus, TemplateState, TemplateStatus, ZookeeperStatus,
};
pub use crate::catalog::directory::{Directory, Spelling};
pub use crate::catalog::filter::{Filter, TagRule, ZonePreference};
pub use crate::catalog::list::{Difference, List};
pub use crate::catalog::listed::{Instances, Listed};
pub use crate::catalog::pick::HiddenInstance;
use crate::catalog::pick::Picker;
pub use crate::catalog::pick::Strategy;
pub use crate::catalog::rotation::Rotation;
pub use crate::catalog::selection::Selection;
pub use crate::catalog::{Everything, LOAD_WAIT, Lookup, Unavailable};
use crate::config::Live;
pub use crate::discovery::CacheStatus;
use crate::discovery::Discovery;
use crate::local::Local;
pub use crate::local::status::ServiceStatus;
pub use crate::local::{Accepted, Caller, Change, NotRecorded, Refusal, RefusalKind, Unconfirmed};
pub use crate::local::{Allotment, Declaration, Declared, LeftOut, Privilege, ReopenedPort, ServiceSet};
pub use crate::local::{Drain, Order, User, WeightOverride};
use crate::locked;
use crate::model::Health;
pub use crate::reconcile::State as RegistrationState;
use crate::store::LinkWatch;
use crate::telemetry::faults;
use crate::zk::Adoption;

/// The agent calls itself ready after this long, even if a service in `watch` has not loaded.
const READY_WITHIN: Duration = Duration::from_secs(5);
/// A reload waits this long for a session under new ZooKeeper settings.
const ADOPT_WITHIN: Duration = Duration::from_secs(5);

/// The running parts that a [`Node`] stands in front of.
pub struct Engine {
    pub config: Live,
    pub discovery: Discovery,
    pub local: Local,
    pub link: LinkWatch,
    pub adoption: watch::Receiver<Adoption>,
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
    link: LinkWatch,
    adoption: watch::Receiver<Adoption>,
    reloader: Reloader,
    addresses: Addresses,
    picker: Mutex<Picker>,
    ready: AtomicBool,
}

impl Node {
    /// The node is not ready at first. A task on the current runtime makes it so.
    pub fn start(engine: Engine, addresses: Addresses) -> Arc<Self> {
        let Engine { config, discovery, local, link, adoption, reloader } = engine;
        let node = Arc::new(Self {
            config,
            catalog: CatalogReader::new(discovery.catalog.clone()),
            discovery,
            local,
            link,
            adoption,
            reloader,
            addresses,
            picker: Mutex::default(),
            ready: AtomicBool::new(false),
        });
        tokio::spawn(node.clone().become_ready());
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
        locked(&self.picker).pick(list, filter, strategy, key, &settings, Instant::now())
    }

    /// Counts a failed call to an instance, and says whether this host's picks now avoid it.
    pub fn report_error(&self, list: &List, id: &str) -> bool {
        let settings = self.config.borrow().pick;
        locked(&self.picker).report_error(list, id, &settings, Instant::now())
    }

    fn hidden_instances(&self) -> Vec<HiddenInstance> {
        let settings = self.config.borrow().pick;
        let mut picker = locked(&self.picker);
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
        let wanted = self.config.borrow().zookeeper.clone();
        let adopted = Adoption::wait_for(self.adoption.clone(), &wanted, ADOPT_WITHIN).await;
        let zookeeper_error = adopted.err().map(|cause| cause.to_string());
        Ok(Reloaded { config: self.reloader.status(), zookeeper_error })
    }

    /// Whether the services in `watch` have loaded, or have had their time to.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Relaxed)
    }

    /// Whether the agent has a connection to ZooKeeper now.
    pub fn is_connected(&self) -> bool {
        self.link.borrow().connection().is_some()
    }

    /// Returns once the thread that runs checks and ZooKeeper has answered, so a hang there shows.
    pub async fn ping(&self) {
        self.local.ping().await;
    }

    pub async fn status(&self) -> NodeStatus {
        let (cache, services) = tokio::join!(self.discovery.status(), self.local.services());
        let config = self.config.borrow().clone();
        let mut faults = faults::current();
        for service in services.iter().filter(|service| service.health == Health::Up) {
            for fault in &mut faults {
                fault.spare(&service.name, &service.origin);
            }
        }
        NodeStatus {
            ready: self.is_ready(),
            listeners: self.addresses.clone(),
            advertise: AdvertiseStatus::of(&config),
            zone: config.placement.zone.clone(),
            zookeeper: ZookeeperStatus::of(&self.link.borrow()),
            cache,
            hidden_instances: self.hidden_instances(),
            config: self.reloader.status(),
            faults,
            services,
        }
    }
}
