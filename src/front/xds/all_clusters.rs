//! The names of the clusters for a client that asks for all, as Envoy does.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::interest::{MAX_NAMES, can_be_asked_for};
use crate::node::{CatalogReader, Filter, Node};

/// Finding every name visits every service, so a burst of changes is taken together.
const NAMES_SPACING: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct AllClusters {
    /// It is `None` while the names are not known.
    pub names: Option<Vec<Arc<str>>>,
    /// The changes of the catalog and the time of the next look, unless the client has named its services.
    following: Option<(watch::Receiver<()>, Instant)>,
    /// Whether the client has clusters from an earlier stream. It deletes those that a response lacks.
    has_earlier_clusters: bool,
}

impl AllClusters {
    /// Starts to follow the catalog's names, unless the client has named its services.
    pub fn follow(&mut self, catalog: &CatalogReader, has_earlier_clusters: bool) {
        if self.names.is_none() {
            let mut changes = catalog.changes();
            changes.mark_changed();
            self.following = Some((changes, Instant::now()));
            self.has_earlier_clusters = has_earlier_clusters;
        }
    }

    /// Gives `None` at once unless the catalog's names are followed. Cancelling it loses no change.
    pub async fn may_have_changed(&mut self, node: &Node) -> Option<()> {
        let (changes, next_look) = self.following.as_mut()?;
        sleep_until(*next_look).await;
        changes.changed().await.ok()?;
        // A later nested name is found when the client asks for the endpoints of its first part.
        if self.names.is_none() && node.catalog().names_are_known().is_ok() {
            changes.mark_changed();
            node.find_nested_names().await;
            changes.mark_unchanged();
        }
        *next_look = Instant::now() + NAMES_SPACING;
        Some(())
    }

    /// Reads the catalog's names, and says whether they have changed.
    pub fn look(&mut self, catalog: &CatalogReader) -> Result<bool, Status> {
        let directory = catalog.directory();
        let is_partial = directory.parts.choose(&Filter::default()).standing.is_partial;
        let would_delete = is_partial && self.has_earlier_clusters;
        if directory.names_are_known().is_err() || would_delete {
            return Ok(false);
        }
        let mut names = directory.names();
        // Such a name would cost the client the clusters of all other services too.
        names.retain(|name| can_be_asked_for(name));
        if names.len() > MAX_NAMES {
            let advice = "name the services that this client needs to `zoocar xds-bootstrap --envoy`";
            return Err(Status::resource_exhausted(format!("there are more than {MAX_NAMES} services; {advice}")));
        }
        let has_changed = self.names.as_ref() != Some(&names);
        self.names = Some(names);
        Ok(has_changed)
    }
}
