//! The cache on disk: the names, and a file per service, so that a change rewrites only what it touched.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::catalog::directory::{Directory, View};
use crate::catalog::list::Listed;
use crate::config::registry::Registry;
use crate::layout::Record;
use crate::model::{Instance, Json, Timestamp};
use crate::state_dir::{CACHE_FOLDER as FOLDER, StateDir, Survives};

const NAMES: &str = "cache/names.json";
/// While all is well the names file is touched this often, which dates the lists for the next process.
pub const TOUCH_EVERY: Duration = Duration::from_secs(10);

/// What the lists are lists of. A cache of another scope is of no use.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    chroot: String,
    /// Layout and place.
    registries: Vec<(String, String)>,
}

impl Scope {
    pub fn new(chroot: &str, registries: &[Registry]) -> Self {
        Self {
            chroot: chroot.into(),
            registries: registries.iter().map(|registry| (registry.layout.name().into(), registry.place())).collect(),
        }
    }

    pub fn chroot(&self) -> &str {
        &self.chroot
    }
}

#[derive(Default)]
pub struct Stored {
    pub names: Option<(BTreeSet<Arc<str>>, Timestamp)>,
    pub services: Vec<(Arc<str>, Vec<Arc<Listed>>, Timestamp)>,
}

#[derive(Serialize, Deserialize)]
struct File<T> {
    scope: Scope,
    /// `None` if a live session confirmed the content when it was written.
    stale_since: Option<Timestamp>,
    content: T,
}

#[derive(Serialize, Deserialize)]
struct Service<I> {
    name: Arc<str>,
    /// The service's own list, and any nested below it.
    lists: BTreeMap<Arc<str>, Vec<I>>,
}

async fn service_files(directory: &StateDir) -> Vec<String> {
    directory.list(FOLDER).await.unwrap_or_default().into_iter().filter(|file| file != NAMES).collect()
}

pub async fn load(directory: &StateDir, scope: &Scope) -> Stored {
    let (names, files) = tokio::join!(directory.read::<File<_>>(NAMES), service_files(directory));
    let names = names.ok().flatten();
    let last_alive = names.as_ref().map_or(Timestamp(0), |names| names.modified);
    let names = names.map(|names| names.data).filter(|file| file.scope == *scope);
    let mut stored = Stored {
        names: names.map(|file| (file.content, file.stale_since.unwrap_or(last_alive))),
        services: Vec::new(),
    };
    for (_, read) in directory.read_all::<File<Service<Instance>>>(files).await {
        let file = read.data;
        if file.scope != *scope {
            continue;
        }
        let Service { name, lists } = file.content;
        let records = lists.into_iter().flat_map(|(list, instances)| {
            let nested = (list != name).then(|| Box::from(&*list));
            instances.into_iter().map(move |instance| Listed::new(Record { nested: nested.clone(), instance }))
        });
        stored.services.push((
            name.clone(),
            records.collect(),
            file.stale_since.unwrap_or(last_alive.max(read.modified)),
        ));
    }
    stored
}

/// Brings the files in line with the catalog.
pub struct Writer {
    directory: StateDir,
    names: Weak<Directory>,
    /// By file. A weak pointer tells views apart without keeping their lists alive.
    services: HashMap<String, Weak<View>>,
}

impl Writer {
    pub async fn new(directory: StateDir) -> Self {
        let services = service_files(&directory).await.into_iter().map(|file| (file, Weak::new())).collect();
        Self { directory, names: Weak::new(), services }
    }

    pub fn write(&mut self, catalog: &Arc<Directory>, scope: &Scope) {
        let mut written = HashMap::new();
        for slot in catalog.slots() {
            let Some(view) = slot.view.load_full() else { continue };
            let Some(stale_since) = view.lists().next().map(|own| own.stale_since) else { continue };
            // A name can be longer than a file's, and can differ from another in case alone.
            let path = format!("{FOLDER}/{:032x}.json", xxh3_128(slot.name.as_bytes()));
            let mut on_disk = self.services.remove(&path).unwrap_or_default();
            if on_disk.as_ptr() != Arc::as_ptr(&view) {
                let lists = view
                    .lists()
                    .map(|list| (list.name.clone(), list.instances.iter().map(|listed| listed.json.clone()).collect()));
                let content = Service::<Json> { name: slot.name.clone(), lists: lists.collect() };
                self.directory.save(&path, File { scope: scope.clone(), stale_since, content }, Survives::Crash);
                on_disk = Arc::downgrade(&view);
            }
            written.insert(path, on_disk);
        }
        if !catalog.is_known {
            // Until the names are known, a file that is not in use may still be another scope's only copy.
            return self.services.extend(written);
        }
        for unused in std::mem::replace(&mut self.services, written).keys() {
            self.directory.remove(unused);
        }
        self.write_names(catalog, scope);
    }

    fn write_names(&mut self, catalog: &Arc<Directory>, scope: &Scope) {
        if self.names.as_ptr() == Arc::as_ptr(catalog) {
            self.directory.touch(NAMES, Timestamp::now());
            return;
        }
        let content = Vec::from_iter(catalog.listed().cloned());
        self.directory.save(
            NAMES,
            File { scope: scope.clone(), stale_since: catalog.stale_since, content },
            Survives::Crash,
        );
        self.names = Arc::downgrade(catalog);
    }
}
