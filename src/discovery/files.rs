//! The formats of the cache's files. Fields that the first release did not write are optional.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::listing::Listing;
use super::names::KnownNames;
use super::scope::Scope;
use super::service::Located;
use crate::catalog::list::Difference;
use crate::catalog::listed::{Instances, Listed};
use crate::clock::Moment;
use crate::layout::Record;
use crate::layout::secrets::remove_stored_credentials;
use crate::model::registry::EnsembleId;
use crate::model::{Instance, Timestamp};
use crate::state_dir::{CACHE_FOLDER, Stored};

/// The names of one ensemble's files. Those of the first ensemble have no prefix.
pub struct Shelf(String);

impl Shelf {
    pub fn of(ensemble: EnsembleId) -> Self {
        match ensemble {
            EnsembleId::FIRST => Self(format!("{CACHE_FOLDER}/")),
            EnsembleId(number) => Self(format!("{CACHE_FOLDER}/{number}+")),
        }
    }

    pub fn names_file(&self) -> String {
        format!("{}names.json", self.0)
    }

    /// How the names of a service's files begin. Its name can be longer than a file's, and can differ from another in
    /// case alone.
    pub fn stem_of(&self, service: &str) -> String {
        format!("{}{:032x}.", self.0, xxh3_128(service.as_bytes()))
    }

    /// Level 0 has the whole list, and each higher one has changes.
    pub fn file_of(&self, service: &str, level: usize) -> String {
        match level {
            0 => format!("{}json", self.stem_of(service)),
            _ => format!("{}{level}.json", self.stem_of(service)),
        }
    }

    /// The file with the whole list, for any file of the same service.
    pub fn first_beside(file: &str) -> String {
        format!("{}.json", file.split('.').next().unwrap_or(file))
    }

    pub fn has(&self, file: &str) -> bool {
        file.strip_prefix(&self.0).is_some_and(|rest| !rest.contains('+'))
    }
}

/// The service names. Its modification time says until when every file was current, but for those in `behind`.
#[derive(Serialize, Deserialize)]
pub struct NamesFile {
    scope: Arc<Scope>,
    stale_since: Option<Timestamp>,
    /// The names in all registries together.
    content: Listing,
    /// The same for each registry, if there are several. Null stands for one that was never listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    by_registry: Vec<Option<Listing>>,
    /// The files whose last write has not succeeded, or whose service is stale, each with the time until which it was current.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub behind: BTreeMap<String, Timestamp>,
}

impl NamesFile {
    /// `None` if no registry has been listed.
    pub fn new(names: &KnownNames, behind: BTreeMap<String, Timestamp>) -> Option<Self> {
        names.listings.iter().any(Option::is_some).then(|| Self {
            scope: names.scope.clone(),
            stale_since: names.stale_since.map(Moment::to_wall),
            content: match &names.listings[..] {
                [Some(only)] => only.clone(),
                several => several.iter().flatten().flat_map(Listing::iter).cloned().collect(),
            },
            by_registry: if names.scope.len() > 1 { names.listings.clone() } else { Vec::new() },
            behind,
        })
    }

    pub fn into_names(self, current_until: Timestamp) -> KnownNames {
        let mut listings = self.by_registry;
        if listings.len() != self.scope.len() {
            listings = vec![Some(self.content); self.scope.len()];
        }
        let stale_since = Some(Moment::from_wall(self.stale_since.unwrap_or(current_until)));
        KnownNames { scope: self.scope, listings, stale_since }
    }
}

/// One service at one moment, as the disk should have it.
pub struct Snapshot {
    pub name: Arc<str>,
    pub scope: Arc<Scope>,
    /// They follow the order of `scope`.
    pub by_registry: Vec<Instances>,
    /// `None` if a live session confirms the content.
    pub stale_since: Option<Moment>,
}

/// One service as the disk had it.
pub struct StoredService {
    pub name: Arc<str>,
    pub scope: Arc<Scope>,
    pub instances: Vec<Located>,
    pub stale_since: Moment,
}

/// A file of one service, with its instances as `I`. It has the whole list, or the changes since another file.
#[derive(Serialize, Deserialize)]
pub struct ListFile<I> {
    scope: Arc<Scope>,
    stale_since: Option<Timestamp>,
    /// A random number, by which a file of changes names this very version.
    #[serde(default)]
    stamp: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Content<I>>,
    /// It stands in place of `content`, so that no release which knows no changes can take them for the whole list.
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Changes<I>>,
}

#[derive(Serialize, Deserialize)]
struct Changes<I> {
    /// The stamp of the file that these are changes to.
    follows: u64,
    upserted: Content<I>,
    removed: Vec<Place>,
}

/// An instance's registry, nested name and id.
type Place = (usize, Option<Box<str>>, String);

#[derive(Serialize, Deserialize)]
struct Content<I> {
    name: Arc<str>,
    /// The service's own list, and any nested below it.
    lists: BTreeMap<String, Vec<I>>,
    /// If the scope has several registries, the position of the one that each of those instances came from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    registries: BTreeMap<String, Vec<Option<usize>>>,
}

impl<'a> ListFile<&'a Instance> {
    /// `differences` has an item for each registry. Unless the file `follows` another, they are from an empty list.
    pub fn new(snapshot: &Snapshot, stamp: u64, follows: Option<u64>, differences: Vec<Difference<'a>>) -> Self {
        let Snapshot { name, scope, stale_since, .. } = snapshot;
        let lists = BTreeMap::from([(name.to_string(), Vec::new())]);
        let mut upserted = Content { name: name.clone(), lists, registries: BTreeMap::new() };
        let mut removed = Vec::new();
        for (registry, difference) in differences.into_iter().enumerate() {
            for group in difference.upserted.chunk_by(|a, b| a.nested == b.nested) {
                let list = group[0].nested.as_deref().unwrap_or(name);
                upserted.lists.entry(list.into()).or_default().extend(group.iter().map(|listed| &listed.instance));
                if scope.len() > 1 {
                    upserted.registries.entry(list.into()).or_default().extend(group.iter().map(|_| Some(registry)));
                }
            }
            removed.extend(difference.removed.iter().map(|listed| place(Some(registry), listed)));
        }
        let (content, changes) = match follows {
            None => (Some(upserted), None),
            Some(follows) => (None, Some(Changes { follows, upserted, removed })),
        };
        Self { scope: scope.clone(), stale_since: stale_since.map(Moment::to_wall), stamp, content, changes }
    }
}

/// A file names no registry if there is only one.
fn place(registry: Option<usize>, listed: &Listed) -> Place {
    (registry.unwrap_or(0), listed.nested.clone(), listed.instance.id.clone())
}

impl Content<Instance> {
    fn take_instances(&mut self) -> Vec<Located> {
        let mut instances = Vec::new();
        for (list, members) in std::mem::take(&mut self.lists) {
            let mut registries = self.registries.remove(&list).unwrap_or_default().into_iter();
            let nested: Option<Box<str>> = (*list != *self.name).then(|| list.into());
            for instance in members {
                let registry = registries.next().flatten();
                let record = Record::new(nested.clone(), instance);
                instances.push((registry, Listed::new(record.nested, record.instance)));
            }
        }
        instances
    }
}

/// Applies the files of changes to the whole lists. One that follows no file is left from before, and is ignored.
///
/// `current_until` gives the time until which the names file vouches for a service's files.
pub fn assemble(
    files: Vec<Stored<ListFile<Instance>>>,
    current_until: impl Fn(&str) -> Timestamp,
) -> Vec<StoredService> {
    let mut wholes = Vec::new();
    let mut by_predecessor = BTreeMap::new();
    for mut file in files {
        if let Some(content) = file.data.content.take() {
            wholes.push((content, file));
        } else if let Some(changes) = file.data.changes.take() {
            by_predecessor.insert(changes.follows, (changes, file));
        }
    }
    let mut services = Vec::new();
    for (mut content, mut last) in wholes {
        // Only release 0.1 wrote no stamp.
        if last.data.stamp == 0 {
            for instance in content.lists.values_mut().flatten() {
                remove_stored_credentials(&mut instance.metadata);
            }
        }
        let mut instances = content.take_instances();
        while let Some((mut changes, next)) = by_predecessor.remove(&last.data.stamp) {
            last = next;
            let upserted = changes.upserted.take_instances();
            let mut outdated = BTreeSet::from_iter(changes.removed);
            outdated.extend(upserted.iter().map(|(registry, listed)| place(*registry, listed)));
            instances.retain(|(registry, listed)| !outdated.contains(&place(*registry, listed)));
            instances.extend(upserted);
        }
        let name = content.name;
        let ListFile { scope, stale_since, .. } = last.data;
        let stale_since = Moment::from_wall(stale_since.unwrap_or(current_until(&name).max(last.modified)));
        services.push(StoredService { name, scope, instances, stale_since });
    }
    services
}
