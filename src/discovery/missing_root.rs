//! The fault of a root that does not exist, and the small search that says where the registries are instead.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use crate::inspect::{self, Limits};
use crate::model::Endpoint;
use crate::model::registry::subject_in;
use crate::store::{PacedSession, Priority};
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// A whole fleet may have the same mistake, so each agent's search is small.
const LIMITS: Limits = Limits { requests: 300, bytes: 256 << 10, children: 2000, time: Duration::from_secs(10) };
/// In a new fleet the first registration creates the root within this time, and then nothing is searched.
const LEAST_WAIT: Duration = Duration::from_secs(1);
/// Agents that start together spread their searches over this time.
const SPREAD: Duration = Duration::from_secs(2);
/// A search serves every connection and every registry for this long.
const RESULT_LASTS: Duration = Duration::from_secs(600);

/// One registry's fault. Dropping it withdraws the fault, and ends its search.
pub struct MissingRoot {
    /// The root, with the chroot before it.
    path: String,
    indicator: Arc<Indicator>,
    search: Option<AbortOnDropHandle<()>>,
}

impl MissingRoot {
    pub fn new(ensemble: &str, path: String) -> Self {
        let indicator = Indicator::new(Kind::MissingRoot, subject_in(ensemble, &path));
        Self { path, indicator: Arc::new(indicator), search: None }
    }

    /// Shows the fault at once, and adds to its cause when the search has found a registry.
    pub fn raise(&mut self, cause: String, finder: &RootFinder, session: &PacedSession) {
        show(&self.indicator, &cause);
        let indicator = self.indicator.clone();
        let path = self.path.clone();
        let finder = finder.clone();
        // The chroot may be what is mistyped.
        let session = session.above_chroot().unwrap_or_else(|| session.clone()).at(Priority::Bulk);
        self.search = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            if let Some(whereabouts) = finder.whereabouts(&session, &path).await {
                show(&indicator, &format!("{cause}. But {whereabouts}; `zoocar inspect` says more"));
            }
        })));
    }

    pub fn clear(&mut self) {
        self.search = None;
        self.indicator.clear();
    }
}

fn show(indicator: &Indicator, cause: &str) {
    // A service that registers there creates the root, and a lookup that finds nothing shows that by itself.
    indicator.raise("a registry's root does not exist", cause, Affected::NO_SERVICE);
}

/// Keeps one ensemble's last search across connections. Clones share it.
#[derive(Clone, Default)]
pub struct RootFinder {
    servers: Vec<Endpoint>,
    last: Arc<Mutex<Option<LastSearch>>>,
}

struct LastSearch {
    began: Instant,
    whereabouts: Option<String>,
}

impl RootFinder {
    /// Forgets the last search if it was of other servers.
    pub fn point_to(&mut self, servers: &[Endpoint]) {
        if self.servers != servers {
            *self = Self { servers: servers.into(), last: Arc::default() };
        }
    }

    async fn whereabouts(&self, session: &PacedSession, missing: &str) -> Option<String> {
        let mut last = self.last.lock().await;
        if let Some(last) = &*last
            && last.began.elapsed() < RESULT_LASTS
        {
            return last.whereabouts.clone();
        }
        sleep(LEAST_WAIT + SPREAD.mul_f32(fastrand::f32())).await;
        // A search that is cut off counts too, so that a flapping link does not repeat it.
        let last = last.insert(LastSearch { began: Instant::now(), whereabouts: None });
        let likely_names = Vec::from_iter(missing.split('/').skip(1));
        let found = inspect::locate(session, LIMITS, &likely_names).await.ok()?;
        last.whereabouts = inspect::whereabouts(&found);
        if let Some(found) = &last.whereabouts {
            info!(missing, found, "there is a registry at another root");
        }
        last.whereabouts.clone()
    }
}
