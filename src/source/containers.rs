//! Services from the labels of Docker's or Podman's containers.
//!
//! `follower` keeps an `inventory` in step with the engine, and `describe` turns each container of that into
//! descriptions. This module declares those, shows the faults, and follows the `containers` setting.

mod client;
mod container;
mod describe;
mod follower;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod inventory;
mod labels;
mod memory;
mod reply;
mod route;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tracing::info;

use self::follower::Follower;
use self::inventory::Inventory;
use self::memory::Memory;
use self::summary::Summary;
use crate::clock::Moment;
use crate::config::Live;
use crate::config::containers::Containers;
use crate::model::service::Declarer;
use crate::node::{Declaration, Node, ReopenedPort, ServiceSet};
use crate::sleep_until;
use crate::state_dir::StateDir;
use crate::telemetry::faults::Kind;
use crate::telemetry::faults::subjects::Subjects;

/// Without a memory of the containers, the start waits this long for the engine, so that their drains are kept.
const FIRST_ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// A declaration takes time for every local service, so a burst of changes is folded into few.
const DECLARATION_SPACING: Duration = Duration::from_millis(50);

/// The declarer of all containers' services. While `containers` is off, it only waits for a reload.
pub struct ContainerSource {
    config: Live,
    engine: Option<Engine>,
    memory: Memory,
    declared: BTreeMap<Declarer, ServiceSet>,
    faults: Subjects,
}

struct Engine {
    settings: Containers,
    follower: Follower,
}

impl ContainerSource {
    /// Also gives the first sets, so that the services of the last process keep their nodes and their drains.
    pub async fn open(mut config: Live, directory: StateDir) -> (Self, Declaration) {
        let settings = config.borrow_and_update().containers.clone();
        let mut source = Self {
            config,
            engine: None,
            memory: Memory::new(directory),
            declared: BTreeMap::new(),
            faults: Subjects::new(Kind::Source),
        };
        if let Some(settings) = settings {
            let remembered = source.memory.load().await;
            let has_memory = remembered.is_some();
            let mut engine = Engine::new(settings, Inventory::remembering(remembered.unwrap_or_default()));
            if !has_memory {
                _ = timeout(FIRST_ANSWER_WITHIN, engine.follower.catch_up()).await;
            }
            source.engine = Some(engine);
        }
        let summary = source.summarize();
        let first_sets = source.publish(summary);
        (source, first_sets)
    }

    pub async fn follow(mut self, node: Arc<Node>) {
        let mut earliest = Instant::now();
        let mut due = None;
        let mut reopened_ports = node.reopened_ports();
        loop {
            tokio::select! {
                Ok(()) = self.config.changed() => {
                    self.follow_settings();
                    due = Some(earliest);
                }
                Ok(()) = reopened_ports.changed() => due = Some(earliest),
                has_news = step(&mut self.engine) => {
                    if has_news || !reopened_ports.borrow().is_empty() {
                        due = Some(earliest);
                    }
                }
                () = sleep_until(due) => {
                    let ports = reopened_ports.borrow_and_update().clone();
                    self.declare(&node, ports).await;
                    earliest = Instant::now() + DECLARATION_SPACING;
                    due = None;
                }
            }
        }
    }

    fn follow_settings(&mut self) {
        let settings = self.config.borrow_and_update().containers.clone();
        self.engine = match (self.engine.take(), settings) {
            (None, None) => None,
            (None, Some(settings)) => Some(Engine::new(settings, Inventory::default())),
            (Some(_), None) => {
                info!("no longer following containers");
                self.memory.erase();
                None
            }
            (Some(old), Some(settings)) if old.settings.socket == settings.socket => Some(Engine { settings, ..old }),
            // Another path may lead to the same engine. If not, its first list removes the old containers.
            (Some(old), Some(settings)) => Some(Engine::new(settings, old.follower.inventory)),
        };
    }

    async fn declare(&mut self, node: &Node, reopened_ports: Vec<ReopenedPort>) {
        let mut summary = self.summarize();
        let mut is_outdated = false;
        // A stopped container keeps its services only for the sake of a drain, which must outlast its restart.
        for (container, service_ids) in &summary.stopped {
            if !is_any_drained(node, service_ids).await
                && let Some(engine) = &mut self.engine
            {
                engine.follower.inventory.release(container);
                is_outdated = true;
            }
        }
        if is_outdated {
            summary = self.summarize();
        }
        let mut declaration = self.publish(summary);
        if let Some(engine) = &mut self.engine {
            engine.confirm_ports(reopened_ports, &mut declaration);
        }
        if !declaration.is_empty() {
            node.declare(declaration).await;
        }
    }

    fn summarize(&self) -> Summary {
        let Some(Engine { settings, follower }) = &self.engine else { return Summary::default() };
        let config = self.config.borrow().clone();
        let advertised = config.placement.advertised.as_ref().map_or("", |advertised| &advertised.address);
        Summary::of(&follower.inventory, follower.trouble(), settings, advertised)
    }

    /// Shows the faults and saves the containers. It gives the sets that have changed.
    fn publish(&mut self, summary: Summary) -> Declaration {
        self.faults.show(&summary.findings);
        if let Some(engine) = &self.engine {
            self.memory.save(&engine.follower.inventory);
        }
        let mut declaration = Declaration::default();
        for (declarer, set) in &summary.sets {
            let old = self.declared.get_key_value(declarer);
            if old.is_none_or(|(old_declarer, old_set)| {
                old_set != set || old_declarer.to_string() != declarer.to_string()
            }) {
                declaration.set(declarer.clone(), set.clone());
            }
        }
        for declarer in self.declared.keys() {
            if !summary.sets.contains_key(declarer) {
                declaration.remove(declarer.clone());
            }
        }
        self.declared = summary.sets;
        declaration
    }
}

impl Engine {
    fn new(settings: Containers, inventory: Inventory) -> Self {
        info!(socket = %settings.socket.display(), "following containers");
        Self { follower: Follower::new(&settings.socket, inventory), settings }
    }

    /// Confirms each port whose container has been described since it opened, and has the others inspected.
    fn confirm_ports(&mut self, ports: Vec<ReopenedPort>, declaration: &mut Declaration) {
        let inventory = &mut self.follower.inventory;
        for port in ports {
            let open_for = Moment::now().since(port.since);
            if inventory.described(&port.container_id).is_some_and(|described| described.elapsed() < open_for) {
                declaration.confirm(port);
            } else {
                inventory.inspect_soon(&port.container_id, Instant::now());
            }
        }
    }
}

/// Without an engine it never returns.
async fn step(engine: &mut Option<Engine>) -> bool {
    match engine {
        Some(engine) => engine.follower.step().await,
        None => std::future::pending().await,
    }
}

async fn is_any_drained(node: &Node, ids: &[String]) -> bool {
    for id in ids {
        if node.service(id).await.is_some_and(|service| service.drain.is_some()) {
            return true;
        }
    }
    false
}
