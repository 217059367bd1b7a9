//! The fuzz target for the cache on disk. An input is the files of one ensemble, with NUL between.

use std::sync::Arc;

use serde_json::json;

use super::files::{NamesFile, Snapshot, StoredService, assemble};
use super::layers::Layers;
use super::names::Names;
use super::scope::Scope;
use super::service::CachedService;
use crate::fuzz::CONFIG;
use crate::model::{Instance, Timestamp};
use crate::state_dir::Stored;
use crate::state_dir::fuzz::{file, fixture, read};

fn configured() -> Scope {
    Scope::new("", &CONFIG.placement.registries[..2])
}

pub fn cache(input: &[u8]) {
    let files = Vec::from_iter(input.split(|byte| *byte == 0));
    if let Some(names) = read::<NamesFile>(files[0]) {
        let names = Names::new(names.into_names(Timestamp(1)), configured().into());
        assert!(names.all().all(|name| names.contains(name)));
    }
    for stored in services_in(&files) {
        let Some(snapshot) = restore(stored) else { continue };
        let counts = Vec::from_iter(snapshot.by_registry.iter().map(|instances| instances.len()));
        let saved = file(&Layers::default().add(snapshot, true));
        let stored = services_in(&[saved.as_bytes()]).pop().expect("the agent's own file");
        let again = restore(stored).expect("a list").by_registry;
        assert!(again.iter().map(|instances| instances.len()).eq(counts), "a restart would change the list");
    }
}

fn services_in(files: &[&[u8]]) -> Vec<StoredService> {
    let stored = files.iter().filter_map(|file| Some(Stored { data: read(file)?, modified: Timestamp(1) }));
    assemble(stored.collect(), |_| Timestamp(1))
}

/// Takes a service into the cache, and gives what would be saved of it.
fn restore(StoredService { name, scope, instances, stale_since }: StoredService) -> Option<Snapshot> {
    let mut service = CachedService::restore(Arc::clone(&name), scope, instances);
    service.configure(&configured());
    let (scope, by_registry) = service.snapshot()?;
    Some(Snapshot { name, scope, by_registry, stale_since: Some(stale_since) })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let scope = configured();
    let instance = |id: &str| Instance::new(id, "192.0.2.1", Some(80));
    let lists = json!({"a": [instance("1"), instance("2")], "a/b": [instance("3")]});
    let content = json!({"name": "a", "lists": lists, "registries": {"a": [0, 1], "a/b": [null]}});
    let upserted = json!({"name": "a", "lists": {"a": [instance("4")]}});
    let changes = json!({"follows": 1, "upserted": upserted, "removed": [[0, "a/b", "3"]]});
    let files = [
        json!({"scope": scope, "content": ["a"], "by_registry": [["a"], null], "behind": {"cache/a.json": 1}}),
        json!({"scope": scope, "stamp": 1, "content": content}),
        json!({"scope": scope, "stamp": 2, "stale_since": 5, "changes": changes}),
    ];
    let layered = files.each_ref().map(file).join("\0");
    vec![layered.into(), fixture("cache/names.json"), fixture("cache/b8cf73916c7dd2ce25c9110241b3c862.json")]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_seed_has_a_list_with_changes() {
        let seeds = seeds();
        let files = Vec::from_iter(seeds[0].split(|byte| *byte == 0));
        let stored = services_in(&files).pop().unwrap();
        let ids = Vec::from_iter(stored.instances.iter().map(|(_, listed)| &listed.instance.id));
        assert_eq!(ids, ["1", "2", "4"]);
    }
}
