//! Finding the top-level names that other names are nested in, such as `com` for `com/example/orders`.
//!
//! An index shows only the first part of a name, and loading every service to learn the rest would cost too much. So
//! this task looks at a few nodes of each service that is not loaded, and loads only those that hold directories. It
//! sets no watch, and works only when a caller asks for the names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::catalog::directory::{Directory, Spelling};
use crate::catalog::{Catalog, LOAD_WAIT, NO_FILTER};
use crate::layout::Layout;
use crate::store::{PacedSession, Session, Stamp, StoreError, Znode, parent};

pub const WAITING_CALLERS: usize = 1024;
const SAMPLE_SIZE: usize = 3;
const SAMPLES_AT_ONCE: usize = 32;
/// Only the stamps are of use, so a node with more data than this is measured instead of fetched.
const MAX_BYTES: usize = 4 << 10;
/// What was found is trusted for this long, and for [`TRUST_PER_NAME`] more, which bounds the rate of reads.
const SHORTEST_TRUST: Duration = Duration::from_millis(250);
const TRUST_PER_NAME: Duration = Duration::from_millis(5);

/// A caller waits until this is dropped.
pub type Caller = oneshot::Sender<()>;

type Layouts = Vec<Arc<dyn Layout>>;

/// One service's directory in one registry.
struct Place<'a> {
    name: Arc<str>,
    path: String,
    layout: &'a dyn Layout,
}

/// What one connection has found out so far.
struct Survey {
    layouts: Layouts,
    catalog: Arc<Catalog>,
    session: PacedSession,
    /// The directories whose samples had only instances, each with its stamp from before the sample.
    flat: BTreeMap<String, Option<Stamp>>,
    trusted_until: Instant,
    /// The names that the last round went through.
    surveyed: Weak<Directory>,
}

pub async fn serve(
    session: PacedSession,
    layouts: Layouts,
    catalog: Arc<Catalog>,
    mut callers: mpsc::Receiver<Caller>,
) {
    let mut survey = Survey {
        layouts,
        catalog,
        session,
        flat: BTreeMap::new(),
        trusted_until: Instant::now(),
        surveyed: Weak::new(),
    };
    let mut waiting = Vec::new();
    while callers.recv_many(&mut waiting, WAITING_CALLERS).await > 0 {
        // The next caller repeats a round that failed.
        _ = survey.round().await;
        waiting.clear();
    }
}

impl Survey {
    async fn round(&mut self) -> Result<(), StoreError> {
        let directory = self.catalog.directory().clone();
        let is_trusted = Instant::now() < self.trusted_until;
        if is_trusted && self.surveyed.ptr_eq(&Arc::downgrade(&directory)) {
            return Ok(());
        }
        let layouts = self.layouts.clone();
        let mut places = unloaded_places(&directory, &layouts);
        let trust = SHORTEST_TRUST + TRUST_PER_NAME * places.len() as u32;
        if is_trusted {
            places.retain(|place| !self.flat.contains_key(&place.path));
        }
        let mut stamps = self.stamps(&places).await?;
        places.retain(|place| self.flat.get(&place.path) != stamps.get(&place.path));

        let nesting = self.those_with_directories(&places).await?;
        for place in &nesting {
            stamps.remove(&place.path);
        }
        join_all(
            nesting.iter().map(|place| self.catalog.lookup(&place.name, Spelling::AsGiven, &NO_FILTER, LOAD_WAIT)),
        )
        .await;

        if !is_trusted {
            self.flat.clear();
            self.trusted_until = Instant::now() + trust;
        }
        self.flat.extend(stamps);
        self.surveyed = Arc::downgrade(&directory);
        Ok(())
    }

    /// A directory that is missing or unreadable has no stamp.
    async fn stamps(&self, places: &[Place<'_>]) -> Result<BTreeMap<String, Option<Stamp>>, StoreError> {
        let paths = places.iter().map(|place| place.path.clone()).collect();
        let mut stamps = BTreeMap::new();
        let mut note = |path, node: Result<Znode, StoreError>| {
            stamps.insert(path, node.ok().map(|node| node.stamp));
        };
        self.session.read_each(paths, MAX_BYTES, &mut note).await?;
        Ok(stamps)
    }

    async fn those_with_directories<'a>(&self, places: &'a [Place<'a>]) -> Result<Vec<&'a Place<'a>>, StoreError> {
        let samples = stream::iter(0..places.len()).map(|position| self.sample(&places[position]));
        let samples: Vec<Vec<String>> = samples.buffered(SAMPLES_AT_ONCE).try_collect().await?;
        let mut parents = BTreeSet::new();
        let mut note = |path: String, node: Result<Znode, StoreError>| {
            // A persistent node without data may be a directory that has yet to get its first child.
            if node.is_ok_and(|node| node.has_children || (node.owner == 0 && node.size() == 0)) {
                parents.insert(parent(&path).to_owned());
            }
        };
        self.session.read_each(samples.concat(), MAX_BYTES, &mut note).await?;
        Ok(places.iter().filter(|place| parents.contains(&place.path)).collect())
    }

    /// The paths of the children that are likeliest to be parts of names. Those are short words, and ids have digits.
    async fn sample(&self, place: &Place<'_>) -> Result<Vec<String>, StoreError> {
        let mut children = match self.session.list(&place.path).await {
            Err(StoreError::Refused(_)) => Vec::new(),
            listing => listing?,
        };
        children.sort_by_cached_key(|child| (child.bytes().any(|byte| byte.is_ascii_digit()), child.len()));
        let decoder = place.layout.decoder(&place.name);
        let paths = children.iter().map(|child| format!("{}/{child}", place.path));
        // In some layouts a service's own instances are in a subdirectory.
        let of_other_names = paths.filter(|path| decoder.hidden_name(path).as_deref() != Some(&place.name));
        Ok(of_other_names.take(SAMPLE_SIZE).collect())
    }
}

/// The places where names may be nested that the catalog does not know. It knows all of those in a loaded service.
fn unloaded_places<'a>(directory: &Directory, layouts: &'a [Arc<dyn Layout>]) -> Vec<Place<'a>> {
    let mut places = Vec::new();
    for slot in directory.slots().filter(|slot| slot.view.load().is_none()) {
        for layout in layouts {
            if let Some(path) = layout.decoder(&slot.name).nests_below() {
                places.push(Place { name: slot.name.clone(), path, layout: &**layout });
            }
        }
    }
    places
}
