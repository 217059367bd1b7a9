//! The formats of the cache's files. Fields that the first release did not write are optional.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128;

use super::names::{KnownNames, Listing};
use super::scope::Scope;
use super::service::Located;
use crate::catalog::listed::Listed;
use crate::clock::Moment;
use crate::layout::Record;
use crate::model::registry::EnsembleId;
use crate::model::{Instance, Json, Timestamp};
use crate::state_dir::CACHE_FOLDER;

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

    /// A name can be longer than a file's, and can differ from another in case alone.
    pub fn file_of(&self, service: &str) -> String {
        format!("{}{:032x}.json", self.0, xxh3_128(service.as_bytes()))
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
    content: BTreeSet<Arc<str>>,
    /// The same for each registry, if there are several. Null stands for one that was never listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    by_registry: Vec<Option<Listing>>,
    /// The files whose last write has not succeeded, each with the time until which it was current.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub behind: BTreeMap<String, Timestamp>,
}

impl NamesFile {
    /// `None` if no registry has been listed.
    pub fn new(names: &KnownNames, behind: BTreeMap<String, Timestamp>) -> Option<Self> {
        names.listings.iter().any(Option::is_some).then(|| Self {
            scope: names.scope.clone(),
            stale_since: names.stale_since.map(Moment::to_wall),
            content: names.listings.iter().flatten().flat_map(|listing| listing.iter().cloned()).collect(),
            by_registry: if names.scope.len() > 1 { names.listings.clone() } else { Vec::new() },
            behind,
        })
    }

    pub fn into_names(self, current_until: Timestamp) -> KnownNames {
        let mut listings = self.by_registry;
        if listings.len() != self.scope.len() {
            listings = vec![Some(Arc::new(self.content)); self.scope.len()];
        }
        let stale_since = Some(Moment::from_wall(self.stale_since.unwrap_or(current_until)));
        KnownNames { scope: self.scope, listings, stale_since }
    }
}

/// One service as it is kept on disk. It serializes as a [`ListFile`].
pub struct StoredService {
    pub name: Arc<str>,
    pub scope: Arc<Scope>,
    pub instances: Vec<Located>,
    /// `None` if a live session confirms the content.
    pub stale_since: Option<Moment>,
}

/// The file of one service, with its instances as `I`.
#[derive(Serialize, Deserialize)]
pub struct ListFile<I> {
    scope: Arc<Scope>,
    stale_since: Option<Timestamp>,
    content: Content<I>,
}

#[derive(Serialize, Deserialize)]
struct Content<I> {
    name: Arc<str>,
    /// The service's own list, and any nested below it.
    lists: BTreeMap<String, Vec<I>>,
    /// If the scope has several registries, the position of the one that each of those instances came from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    registries: BTreeMap<String, Vec<Option<usize>>>,
}

impl Serialize for StoredService {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut content = Content::<&Json> {
            name: self.name.clone(),
            lists: BTreeMap::from([(self.name.to_string(), Vec::new())]),
            registries: BTreeMap::new(),
        };
        for group in self.instances.chunk_by(|(_, a), (_, b)| a.nested == b.nested) {
            let list = group[0].1.nested.as_deref().unwrap_or(&self.name);
            content.lists.entry(list.into()).or_default().extend(group.iter().map(|(_, listed)| &listed.json));
            if self.scope.len() > 1 {
                content.registries.entry(list.into()).or_default().extend(group.iter().map(|(registry, _)| *registry));
            }
        }
        let stale_since = self.stale_since.map(Moment::to_wall);
        ListFile { scope: self.scope.clone(), stale_since, content }.serialize(serializer)
    }
}

impl ListFile<Instance> {
    pub fn into_service(self, current_until: Timestamp) -> StoredService {
        let Content { name, lists, mut registries } = self.content;
        let mut instances = Vec::new();
        for (list, members) in lists {
            let mut registries = registries.remove(&list).unwrap_or_default().into_iter();
            let nested: Option<Box<str>> = (*list != *name).then(|| list.into());
            for instance in members {
                let registry = registries.next().flatten();
                let record = Record::new(nested.clone(), instance);
                instances.push((registry, Listed::new(record.nested, record.instance)));
            }
        }
        let stale_since = Some(Moment::from_wall(self.stale_since.unwrap_or(current_until)));
        StoredService { name, scope: self.scope, instances, stale_since }
    }
}
