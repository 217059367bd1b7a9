//! `containers.json`, from which the next process declares the containers' services before the engine has answered.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::container::Container;
use super::inventory::Inventory;
use crate::clock::Calendar;
use crate::model::service::ContainerState;
use crate::state_dir::{StateDir, Survives};

const FILE: &str = "containers.json";

/// The only writer of the file. The engine outranks it, so one that cannot be read is simply replaced.
pub struct Memory {
    directory: StateDir,
    saved: Option<Arc<Content>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Content {
    /// This tells whether the host has booted since.
    calendar: Calendar,
    pub(super) containers: BTreeMap<String, Container>,
}

impl Memory {
    pub fn new(directory: StateDir) -> Self {
        Self { directory, saved: None }
    }

    /// Gives the last process's containers by their ids, or `None` if they cannot be known.
    pub async fn load(&self) -> Option<BTreeMap<String, Container>> {
        let Content { calendar, mut containers } = self.directory.read(FILE).await.ok()??.data;
        if !calendar.is_same_boot(Calendar::now()) {
            for container in containers.values_mut() {
                container.state = ContainerState::Stopped;
            }
        }
        Some(containers)
    }

    /// Writes only a change, and does not wait for the disk.
    pub fn save(&mut self, inventory: &Inventory) {
        if self.saved.as_ref().is_some_and(|saved| saved.containers.iter().eq(inventory.containers())) {
            return;
        }
        let containers = inventory.containers().map(|(id, container)| (id.clone(), container.clone())).collect();
        let content = Arc::new(Content { calendar: Calendar::now(), containers });
        // A drain outlasts a power loss only if its service is declared at the next start.
        self.directory.save(FILE, content.clone(), Survives::PowerLoss);
        self.saved = Some(content);
    }

    pub fn erase(&mut self) {
        self.directory.remove(FILE);
        self.saved = None;
    }
}
