//! Remembering which ensemble each id stands for, so that a restart gives no ensemble another's cache or nodes.

use crate::config::Config;
use crate::config::ensembles::Identity;
use crate::state_dir::{StateDir, Survives};

const FILE: &str = "ensembles.json";

/// The file, with what it is known to hold.
pub struct Identities {
    directory: StateDir,
    stored: Vec<Identity>,
}

impl Identities {
    /// Gives the ensembles of a new process the ids that they had in the last. Without a record they keep their order.
    pub async fn recall(config: &mut Config, directory: StateDir) -> Self {
        let stored = match directory.read::<Vec<Identity>>(FILE).await {
            Ok(Some(stored)) => stored.data,
            Ok(None) | Err(_) => Vec::new(),
        };
        config.continue_ensembles(&stored);
        Self { directory, stored }
    }

    pub(super) fn record(&mut self, config: &Config) {
        let identities = config.identities();
        if identities != self.stored {
            self.directory.save(FILE, identities.clone(), Survives::Crash);
            self.stored = identities;
        }
    }
}
