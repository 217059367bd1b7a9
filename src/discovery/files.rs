//! The formats of the cache's files. Fields that the first release did not write are optional.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::names::{KnownNames, Listing};
use super::scope::Scope;
use super::service::Located;
use crate::catalog::list::Difference;
use crate::catalog::listed::Listed;
use crate::clock::Moment;
use crate::layout::Record;
use crate::model::registry::EnsembleId;
use crate::model::{Instance, Json, Timestamp};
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
                several => Arc::new(several.iter().flatten().flat_map(|listing| listing.iter().cloned()).collect()),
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
    content: Content<I>,
    /// A random number, by which a file of changes names this very version.
    #[serde(default)]
    stamp: u64,
    /// The stamp of the file that these are changes to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    follows: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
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

impl<'a> ListFile<&'a Json> {
    pub fn new(
        name: Arc<str>,
        scope: Arc<Scope>,
        stale_since: Option<Moment>,
        stamp: u64,
        follows: Option<u64>,
    ) -> Self {
        let lists = BTreeMap::from([(name.to_string(), Vec::new())]);
        let content = Content { name, lists, registries: BTreeMap::new() };
        Self { scope, stale_since: stale_since.map(Moment::to_wall), content, stamp, follows, removed: Vec::new() }
    }

    pub fn add(&mut self, registry: usize, difference: Difference<'a>) {
        let Content { name, lists, registries } = &mut self.content;
        for group in difference.upserted.chunk_by(|a, b| a.nested == b.nested) {
            let list = group[0].nested.as_deref().unwrap_or(name);
            lists.entry(list.into()).or_default().extend(group.iter().map(|listed| &listed.json));
            if self.scope.len() > 1 {
                registries.entry(list.into()).or_default().extend(group.iter().map(|_| Some(registry)));
            }
        }
        self.removed.extend(difference.removed.iter().map(|listed| place(Some(registry), listed)));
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
    for file in files {
        match file.data.follows {
            Some(stamp) => _ = by_predecessor.insert(stamp, file),
            None => wholes.push(file),
        }
    }
    let mut services = Vec::new();
    for mut last in wholes {
        let mut instances = last.data.content.take_instances();
        while let Some(next) = by_predecessor.remove(&last.data.stamp) {
            last = next;
            let upserted = last.data.content.take_instances();
            let mut outdated = BTreeSet::from_iter(last.data.removed.drain(..));
            outdated.extend(upserted.iter().map(|(registry, listed)| place(*registry, listed)));
            instances.retain(|(registry, listed)| !outdated.contains(&place(*registry, listed)));
            instances.extend(upserted);
        }
        let ListFile { scope, stale_since, content: Content { name, .. }, .. } = last.data;
        let stale_since = Moment::from_wall(stale_since.unwrap_or(current_until(&name).max(last.modified)));
        services.push(StoredService { name, scope, instances, stale_since });
    }
    services
}
