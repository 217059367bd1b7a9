//! Finding the registries in a tree that nobody has described, with reads only and within limits.
//!
//! `search` looks for directories of instances, `roots` works out the registries that those belong to, and `census`
//! counts what the layouts' own decoders make of each. All of them read through one `Snapshot`, which enforces the limits.

mod census;
mod entry;
mod roots;
mod search;
mod sighting;
mod snapshot;
#[cfg(test)]
mod tests;

pub use self::census::{Census, Counts};
pub use self::entry::{entry, literal, scalar};
pub use self::roots::{Found, registries};
pub use self::sighting::Sighting;
pub use self::snapshot::{Bound, Gap, Limits, Spent};

use std::collections::BTreeMap;

use self::snapshot::Snapshot;
use crate::model::closest;
use crate::store::{Session, StoreError};

/// What an inspection found. Paths start where the session's do.
pub struct Inspection {
    /// Those with the most services come first.
    pub registries: Vec<(Found, Census)>,
    /// The nodes in which further registries may lie, each with the reason why it was not looked into.
    pub gaps: BTreeMap<String, Gap>,
    pub spent: Spent,
}

/// Finds the registries and counts their services. It fails only if the connection does, or if ZooKeeper throttles it.
pub async fn inspect(session: &dyn Session, limits: Limits) -> Result<Inspection, StoreError> {
    let snapshot = Snapshot::new(session, limits.for_search());
    let first = search::search(&snapshot, &[]).await;
    snapshot.set_limits(limits);
    census::take(&snapshot, &registries(&first.sightings)).await;

    // The census has read what the search only sampled, so a second search can settle more without a request.
    snapshot.freeze();
    let second = search::search(&snapshot, &[]).await;
    snapshot.set_limits(limits);
    let found = registries(&second.sightings);
    let censuses = census::take(&snapshot, &found).await;

    let mut registries = Vec::from_iter(found.into_iter().zip(censuses));
    registries.sort_by_key(|(_, census)| std::cmp::Reverse(census.services.len()));
    Ok(Inspection { registries, gaps: second.gaps, spent: snapshot.finish()? })
}

/// Finds the registries without counting. Paths with parts that resemble `likely_names` come first, in the search too.
pub async fn locate(session: &dyn Session, limits: Limits, likely_names: &[&str]) -> Result<Vec<Found>, StoreError> {
    let snapshot = Snapshot::new(session, limits);
    let outcome = search::search(&snapshot, likely_names).await;
    snapshot.finish()?;
    let mut found = registries(&outcome.sightings);
    found.sort_by_cached_key(|found| {
        let is_likely = |part: &&str| closest(part, likely_names.iter().copied()).is_some();
        std::cmp::Reverse(found.registry.root.split('/').skip(1).filter(is_likely).count())
    });
    Ok(found)
}

/// Says where the first few registries are, as in `/prod/discovery has Curator's nodes`.
pub fn whereabouts(found: &[Found]) -> Option<String> {
    const NAMED: usize = 3;
    let fleets = found.iter().filter(|found| found.program.is_none());
    let clauses = Vec::from_iter(fleets.take(NAMED).map(|found| format!("{} has {}", found.place(), found.nodes())));
    if clauses.is_empty() { None } else { Some(clauses.join(", and ")) }
}

/// The last part of a path.
fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}
