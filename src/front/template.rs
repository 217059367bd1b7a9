//! Files that are rendered from the catalog, for load balancers and the like.

mod answers;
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

use self::task::Keeper;
use crate::config::Live;
use crate::config::template::Template;
use crate::locked;
use crate::node::{CatalogReader, TemplateStatus};
use crate::state_dir::StateDir;

struct Running {
    /// Dropping it ends the task, though never between a write and its reload.
    settings: watch::Sender<Arc<Template>>,
    status: watch::Receiver<TemplateStatus>,
}

/// A task for each destination.
#[derive(Clone, Default)]
pub struct Templates(Arc<Mutex<BTreeMap<PathBuf, Running>>>);

impl Templates {
    pub fn start(mut config: Live, catalog: CatalogReader, directory: StateDir) -> Self {
        let templates = Self::default();
        let running = templates.0.clone();
        tokio::spawn(async move {
            loop {
                let settings = config.borrow_and_update().clone();
                follow(&mut locked(&running), &settings.templates, |template| {
                    let (settings, watched) = watch::channel(template);
                    Running { settings, status: Keeper::start(watched, catalog.clone(), directory.clone()) }
                });
                if config.changed().await.is_err() {
                    return;
                }
            }
        });
        templates
    }

    pub fn status(&self) -> Vec<TemplateStatus> {
        locked(&self.0).values().map(|running| running.status.borrow().clone()).collect()
    }
}

fn follow(
    running: &mut BTreeMap<PathBuf, Running>,
    wanted: &[Arc<Template>],
    start: impl Fn(Arc<Template>) -> Running,
) {
    running.retain(|destination, _| wanted.iter().any(|template| template.destination == *destination));
    for template in wanted {
        let Running { settings, .. } =
            running.entry(template.destination.clone()).or_insert_with(|| start(template.clone()));
        if *settings.borrow() != *template {
            settings.send_replace(template.clone());
        }
    }
}
