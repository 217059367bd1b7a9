//! Files that are rendered from the catalog, for load balancers and the like.

mod answers;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod inputs;
mod install;
mod memory;
mod recover;
pub mod render;
mod task;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use self::task::Updater;
use crate::config::Live;
use crate::config::template::Template;
use crate::locked;
use crate::node::{CatalogReader, TemplateStatus};
use crate::state_dir::StateDir;

/// The handle of one destination's task.
struct Running {
    /// Dropping it ends the task, though never between a write and its reload.
    settings: watch::Sender<Arc<Template>>,
    status: watch::Receiver<TemplateStatus>,
}

/// The configured templates, each with a task that keeps its destination current. Clones share the tasks.
#[derive(Clone, Default)]
pub struct Templates(Arc<Mutex<BTreeMap<PathBuf, Running>>>);

impl Templates {
    /// The tasks run on the current runtime, and come and go with the templates in the config.
    pub fn start(config: Live, catalog: CatalogReader, directory: StateDir) -> Self {
        let templates = Self::default();
        tokio::spawn(templates.clone().follow(config, catalog, directory));
        templates
    }

    /// The status of each template, in the order of the destinations.
    pub fn status(&self) -> Vec<TemplateStatus> {
        locked(&self.0).values().map(|running| running.status.borrow().clone()).collect()
    }

    async fn follow(self, mut config: Live, catalog: CatalogReader, directory: StateDir) {
        loop {
            let settings = config.borrow_and_update().clone();
            self.apply(&settings.templates, &catalog, &directory);
            if config.changed().await.is_err() {
                return;
            }
        }
    }

    fn apply(&self, wanted: &[Arc<Template>], catalog: &CatalogReader, directory: &StateDir) {
        let mut tasks = locked(&self.0);
        tasks.retain(|destination, _| wanted.iter().any(|template| template.destination == *destination));
        for template in wanted {
            if let Some(running) = tasks.get(&template.destination) {
                if *running.settings.borrow() != *template {
                    running.settings.send_replace(template.clone());
                }
            } else {
                let (settings, watched) = watch::channel(template.clone());
                let status = Updater::start(watched, catalog.clone(), directory.clone());
                tasks.insert(template.destination.clone(), Running { settings, status });
            }
        }
    }
}
