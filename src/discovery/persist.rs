//! The cache on disk: the names, and a file per service, so that a change rewrites only what it touched.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::catalog::directory::{Directory, View};
use crate::catalog::list::Listed;
use crate::config::registry::Registry;
use crate::layout::Record;
use crate::model::{Instance, Json, Timestamp};
use crate::state_dir::{StateDir, Survives};

const FOLDER: &str = "cache";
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

fn service_files(directory: &StateDir) -> Vec<String> {
    let entries = fs::read_dir(directory.path(FOLDER)).into_iter().flatten().flatten();
    entries.map(|entry| format!("{FOLDER}/{}", entry.file_name().display())).filter(|file| file != NAMES).collect()
}

pub fn load(directory: &StateDir, scope: &Scope) -> Stored {
    let written =
        |file: &str| fs::metadata(directory.path(file)).and_then(|file| file.modified()).ok().map(Timestamp::from);
    let last_alive = written(NAMES);
    let age = |stale_since: Option<Timestamp>, file: &str| {
        stale_since.or(last_alive.max(written(file))).unwrap_or(Timestamp(0))
    };
    let names = directory.read::<File<_>>(NAMES).filter(|file| file.scope == *scope);
    let mut stored =
        Stored { names: names.map(|file| (file.content, age(file.stale_since, NAMES))), services: Vec::new() };
    for path in service_files(directory).iter().filter(|file| file.ends_with(".json")) {
        let Some(file) = directory.read::<File<Service<Instance>>>(path).filter(|file| file.scope == *scope) else {
            continue;
        };
        let Service { name, lists } = file.content;
        let records = lists.into_iter().flat_map(|(list, instances)| {
            let nested = (list != name).then(|| Box::from(&*list));
            instances.into_iter().map(move |instance| Listed::new(Record { nested: nested.clone(), instance }))
        });
        stored.services.push((name.clone(), records.collect(), age(file.stale_since, path)));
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
    pub fn new(directory: StateDir) -> Self {
        let services = service_files(&directory).into_iter().map(|file| (file, Weak::new())).collect();
        Self { directory, names: Weak::new(), services }
    }

    /// It blocks. What fails is tried again on the next call.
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
                    .map(|list| (list.name.clone(), list.instances.iter().map(|listed| &listed.json).collect()));
                let content = Service::<&Json> { name: slot.name.clone(), lists: lists.collect() };
                if self
                    .directory
                    .write(&path, &File { scope: scope.clone(), stale_since, content }, Survives::Crash)
                    .is_ok()
                {
                    on_disk = Arc::downgrade(&view);
                }
            }
            written.insert(path, on_disk);
        }
        if !catalog.is_known {
            // Until the names are known, a file that is not in use may still be another scope's only copy.
            return self.services.extend(written);
        }
        for unused in std::mem::replace(&mut self.services, written).keys() {
            _ = fs::remove_file(self.directory.path(unused));
        }
        self.write_names(catalog, scope);
    }

    fn write_names(&mut self, catalog: &Arc<Directory>, scope: &Scope) {
        let touch = || fs::File::open(self.directory.path(NAMES))?.set_modified(SystemTime::now());
        if self.names.as_ptr() == Arc::as_ptr(catalog) && touch().is_ok() {
            return;
        }
        let file =
            File { scope: scope.clone(), stale_since: catalog.stale_since, content: Vec::from_iter(catalog.listed()) };
        if self.directory.write(NAMES, &file, Survives::Crash).is_ok() {
            self.names = Arc::downgrade(catalog);
        }
    }
}
