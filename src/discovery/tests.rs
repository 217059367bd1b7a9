//! Discovery's task, walks and cache together, under paused time and on a store in memory.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::task;
use crate::catalog::directory::Spelling;
use crate::catalog::{Catalog, LOAD_WAIT, NO_FILTER};
use crate::config::tests::with;
use crate::ensembles::{Ensembles, Member};
use crate::store::memory::Memory;
use crate::store::{Connection, Link, Settled, audit};

const SETTLED: Duration = Duration::from_millis(200);
const RETRIED: Duration = Duration::from_secs(6);

struct Bench {
    store: Arc<Memory>,
    catalog: Arc<Catalog>,
    link: watch::Sender<Link>,
    ensembles: watch::Sender<Arc<Ensembles>>,
}

fn store_with(paths: &[&str]) -> Arc<Memory> {
    let store = Arc::new(Memory::default());
    for path in paths {
        add_instance(&store, path);
    }
    store
}

fn add_instance(store: &Memory, path: &str) {
    store.put(path, json!({"address": path.replace('/', "."), "port": 1}).to_string());
}

impl Bench {
    fn start(store: Arc<Memory>, settings: &str) -> Self {
        let link = watch::Sender::new(Link::Up(store.connect()));
        let config = Arc::new(with(settings));
        let member = Member {
            id: config.ensembles[0].id,
            link: link.subscribe(),
            settled: watch::channel(Some(Settled { connection: 1, revision: 0, has_refusals: false })).1,
            adoption: watch::channel(crate::zk::Adoption::of_first(config.ensembles[0].settings.clone())).1,
        };
        let ensembles = watch::Sender::new(Arc::new(Ensembles { config, members: vec![member] }));
        let (catalog, _) = task::spawn(ensembles.subscribe(), Default::default());
        Self { store, catalog, link, ensembles }
    }

    fn reload(&self, settings: &str) {
        let members = self.ensembles.borrow().members.clone();
        self.ensembles.send_replace(Arc::new(Ensembles { config: Arc::new(with(settings)), members }));
    }

    /// The ids, followed by `stale` if the list is. Without a list it gives `unavailable`.
    async fn lookup(&self, name: &str) -> String {
        let lookup = self.catalog.lookup(name, Spelling::AsGiven, &NO_FILTER, LOAD_WAIT).await;
        let Ok(list) = self.catalog.list(name, lookup) else { return "unavailable".into() };
        let ids = list.instances.iter().map(|listed| &*listed.instance.id);
        ids.chain(list.stale_since.map(|_| "stale")).collect::<Vec<_>>().join(" ")
    }

    async fn after(&self, pause: Duration, name: &str) -> String {
        sleep(pause).await;
        self.lookup(name).await
    }

    async fn cut(&self) {
        self.store.cut();
        self.link.send_replace(Link::Down { error: "cut".into(), read_only: None });
        sleep(SETTLED).await;
    }

    fn heal(&self, losses: u64) {
        self.store.heal();
        self.link.send_replace(Link::Up(Connection { losses, ..self.store.connect() }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_is_stale_during_a_cut_and_held_after_a_lost_session() {
    let bench = Bench::start(store_with(&["/services/s/a", "/services/s/b"]), "");
    assert_eq!(bench.lookup("s").await, "a b");
    bench.cut().await;
    bench.store.erase("/services/s/b");
    assert_eq!(bench.lookup("s").await, "a b stale");
    bench.heal(1);
    assert_eq!(bench.after(Duration::from_secs(29), "s").await, "a b stale");
    assert_eq!(bench.after(Duration::from_secs(2), "s").await, "a");
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_nested_directory_costs_only_the_names_in_it() {
    let store = store_with(&["/services/com/acme/orders/a", "/services/com/other/b"]);
    store.set_readable("/services/com/acme", false);
    let bench = Bench::start(store, "");
    assert_eq!(bench.lookup("com/acme/orders").await, "unavailable");
    assert_eq!(bench.lookup("com/other").await, "b");
    assert_eq!(bench.lookup("com/unheard-of").await, "");

    bench.store.set_readable("/services/com/acme", true);
    assert_eq!(bench.after(RETRIED, "com/acme/orders").await, "a");

    bench.cut().await;
    bench.store.set_readable("/services/com/acme", false);
    bench.heal(0);
    assert_eq!(bench.after(SETTLED, "com/acme/orders").await, "a stale");
    assert_eq!(bench.lookup("com/other").await, "b");
    bench.store.erase("/services/com/acme/orders/a");
    bench.store.set_readable("/services/com/acme", true);
    assert_eq!(bench.after(RETRIED, "com/acme/orders").await, "");
}

#[tokio::test(start_paused = true)]
async fn an_acl_that_is_mended_between_the_reads_of_two_registries_is_noticed_by_both() {
    for mended_after in 0..30 {
        let store = store_with(&["/services/com/acme/orders/a", "/services/com/other/b"]);
        store.set_readable("/services/com/acme", false);
        store.delay(Duration::from_millis(10));
        let bench = Bench::start(store, "watch: [com]\nregistries: [{layout: curator}, {layout: dubbo}]");
        sleep(Duration::from_millis(10) * mended_after).await;
        bench.store.set_readable("/services/com/acme", true);
        assert_eq!(bench.after(RETRIED, "com/acme/orders").await, "a", "{mended_after}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_with_no_readable_instance_is_not_shown_as_empty() {
    let store = store_with(&["/services/s/a"]);
    store.set_readable("/services/s/a", false);
    let bench = Bench::start(store, "");
    assert_eq!(bench.lookup("s").await, "unavailable");
    add_instance(&bench.store, "/services/s/b");
    assert_eq!(bench.after(SETTLED, "s").await, "b");
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_registry_does_not_freeze_the_other() {
    let store = store_with(&["/old/s/a", "/new/s/b"]);
    store.set_readable("/old/s", false);
    let bench = Bench::start(store, "registries: [{name: old, root: /old}, {name: new, root: /new}]");
    assert_eq!(bench.lookup("s").await, "b stale");
    add_instance(&bench.store, "/new/s/c");
    assert_eq!(bench.after(SETTLED, "s").await, "b c stale");
}

#[tokio::test(start_paused = true)]
async fn changes_that_an_acl_kept_silent_are_found_by_the_audit() {
    let bench = Bench::start(store_with(&["/services/s/a", "/services/s/b"]), "");
    assert_eq!(bench.lookup("s").await, "a b");
    let silently = |path: &str, change: &dyn Fn(&str)| {
        bench.store.set_readable(path, false);
        change(path);
        bench.store.set_readable(path, true);
    };
    silently("/services/s/c", &|path| add_instance(&bench.store, path));
    assert_eq!(bench.after(SETTLED, "s").await, "a b");
    assert_eq!(bench.after(audit::PERIOD, "s").await, "a b c");

    silently("/services/s/a", &|path| bench.store.erase(path));
    silently("/services/s/d", &|path| add_instance(&bench.store, path));
    silently("/services", &|_| add_instance(&bench.store, "/services/t/e"));
    assert_eq!(bench.after(audit::PERIOD, "s").await, "b c d");
    assert_eq!(bench.lookup("t").await, "e");

    bench.store.set_readable("/services/s", false);
    assert_eq!(bench.after(audit::PERIOD, "s").await, "b c d stale");
    bench.store.set_readable("/services/s", true);
    assert_eq!(bench.after(RETRIED, "s").await, "b c d");
}

#[tokio::test(start_paused = true)]
async fn the_audit_of_announced_changes_lists_nothing() {
    let bench = Bench::start(store_with(&["/services/s/a", "/services/t/a"]), "watch: [s, t]");
    sleep(SETTLED).await;
    add_instance(&bench.store, "/services/s/b");
    bench.store.erase("/services/s/a");
    sleep(SETTLED).await;
    // The audit itself is one request, and a directory that has changed is read once more.
    for expected in [2, 1] {
        let before = bench.store.traffic().requests;
        sleep(audit::PERIOD).await;
        assert_eq!(bench.store.traffic().requests - before, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_is_stale_while_its_changes_are_slow_or_throttled() {
    let bench = Bench::start(store_with(&["/services/s/a"]), "");
    assert_eq!(bench.lookup("s").await, "a");
    bench.store.delay(Duration::from_secs(5));
    add_instance(&bench.store, "/services/s/b");
    assert_eq!(bench.after(Duration::from_secs(3), "s").await, "a stale");
    assert_eq!(bench.after(Duration::from_secs(3), "s").await, "a b");

    bench.store.delay(Duration::ZERO);
    bench.store.throttle(usize::MAX);
    bench.store.erase("/services/s/a");
    assert_eq!(bench.after(Duration::from_secs(1), "s").await, "a b stale");
    bench.store.throttle(0);
    assert_eq!(bench.after(RETRIED, "s").await, "b");
}

#[tokio::test(start_paused = true)]
async fn each_registry_keeps_its_part_of_the_cache_through_new_settings() {
    let both = "registries: [{name: x, root: /x}, {name: y, root: /y}]";
    let bench = Bench::start(store_with(&["/x/s/a", "/y/s/b", "/y/t/c"]), both);
    assert_eq!([bench.lookup("s").await, bench.lookup("t").await], ["a b", "c"]);
    bench.cut().await;
    for (settings, expected) in [
        ("registries: [{name: z, root: /z}, {name: x, root: /x}]", ["a stale", "stale"]),
        ("registries: [{root: /typo}]", ["unavailable", "unavailable"]),
        (both, ["a b stale", "c stale"]),
    ] {
        bench.reload(settings);
        assert_eq!([bench.after(SETTLED, "s").await, bench.lookup("t").await], expected, "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn wanted_services_pass_a_bulk_load_and_new_names_hold_nothing_up() {
    let store = store_with(&["/services/watched/a", "/services/wanted/a"]);
    for number in 0..2000 {
        add_instance(&store, &format!("/services/bulk{number}/a"));
    }
    store.delay(Duration::from_millis(30));
    let bench = Bench::start(store, "watch: [watched]");
    assert!(!bench.catalog.everything().complete);
    sleep(SETTLED).await;
    let began = Instant::now();
    assert_eq!(bench.lookup("wanted").await, "a");
    assert!(began.elapsed() <= SETTLED && !bench.catalog.everything().complete);

    sleep(Duration::from_secs(10)).await;
    for number in 0..20 {
        add_instance(&bench.store, &format!("/services/new{number}/a"));
        sleep(Duration::from_millis(50)).await;
        assert!(bench.catalog.everything().complete);
    }

    bench.cut().await;
    bench.store.erase("/services/watched/a");
    bench.heal(0);
    sleep(SETTLED).await;
    let is_stale =
        |name: &str| bench.catalog.cached().lists.iter().any(|list| *list.name == *name && list.stale_since.is_some());
    assert!(!is_stale("watched") && is_stale("bulk999"));
}

#[tokio::test(start_paused = true)]
async fn a_read_only_server_that_is_behind_only_fills_gaps() {
    let paths = ["/services/cached/new", "/services/uncached/a", "/services/young/a"];
    let bench = Bench::start(store_with(&paths), "cache: {idle: 1m}");
    assert_eq!(bench.lookup("cached").await, "new");
    bench.cut().await;
    let behind = store_with(&["/services/cached/old", "/services/uncached/b", "/services/deleted/a"]);
    bench.link.send_replace(Link::Down { error: "no quorum".into(), read_only: Some(behind.connect()) });
    for pause in [SETTLED, Duration::from_secs(600)] {
        assert_eq!(bench.after(pause, "cached").await, "new stale");
        assert_eq!(bench.lookup("uncached").await, "b stale");
        assert_eq!(bench.lookup("young").await, "unavailable");
        assert_eq!(bench.lookup("deleted").await, "stale");
    }
    bench.heal(0);
    assert_eq!(bench.after(SETTLED, "uncached").await, "a");
    assert_eq!(bench.lookup("young").await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_change_under_one_nested_name_changes_that_list_alone() {
    const NAMES: usize = 12;
    let settings = "registries: [{ name: a, root: /a }, { name: b, root: /b }]";
    let bench = Bench::start(store_with(&["/a/top/first/i", "/b/top/first/i"]), settings);
    assert_eq!(bench.lookup("top/first").await, "i");
    let index_of = |name: &str| bench.catalog.directory().loaded(name).map(|list| list.index);
    let mut random = fastrand::Rng::with_seed(1);
    let mut present = BTreeSet::new();
    for _ in 0..300 {
        let node = (random.usize(..NAMES), ["x", "y"][random.usize(..2)], ["a", "b"][random.usize(..2)]);
        let (changed, id, root) = node;
        let indexes = Vec::from_iter((0..NAMES).map(|number| index_of(&format!("top/{number}"))));
        let path = format!("/{root}/top/{changed}/{id}");
        let was_there = present.remove(&node);
        if was_there {
            bench.store.erase(&path);
        } else {
            present.insert(node);
            add_instance(&bench.store, &path);
        }
        sleep(SETTLED).await;
        for (number, index) in indexes.into_iter().enumerate() {
            let name = format!("top/{number}");
            let ids = BTreeSet::from_iter(present.iter().filter(|node| node.0 == number).map(|node| node.1));
            assert_eq!(bench.lookup(&name).await, Vec::from_iter(ids).join(" "));
            assert_eq!(index_of(&name) != index, number == changed, "{name} after {path}");
        }
    }
}
