//! The reconciler's task and paths together, under paused time and on a store in memory.

use std::time::Duration;

use tokio::time::sleep;

use super::*;
use crate::config::tests::with;
use crate::model::Timestamp;
use crate::state_dir::StateDir;
use crate::store::memory::Memory;
use crate::store::{Link, Mode, Parents};

const SETTLED: Duration = Duration::from_millis(500);
const RETRIED: Duration = Duration::from_secs(6);

struct Bench {
    store: Arc<Memory>,
    desired: watch::Sender<Desired>,
    link: watch::Sender<Link>,
    reports: ReportWatch,
    _folder: tempfile::TempDir,
}

fn claim(path: &str, data: &str) -> Claim {
    let node = NodeSpec::new(path.into(), data, Mode::Ephemeral, Parents::Persistent);
    let share = Share { ensemble: EnsembleId(0), nodes: [node].into(), ruled: None };
    Claim { service: None, shares: [share].into(), provisional: false }
}

impl Bench {
    /// The clock is paused only once the disk has been read, since it would otherwise run ahead of that thread.
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let journal =
            JournalFile::open(StateDir::lock(folder.path()).await.unwrap(), watch::channel(Arc::new(with(""))).1);
        let store = Arc::new(Memory::default());
        let desired = watch::Sender::default();
        let link = watch::Sender::new(Link::Up(store.connect()));
        let (sender, mut reports) = watch::channel(Reports::default());
        let progress = Progress::new(EnsembleId(0), sender);
        tokio::spawn(run(desired.subscribe(), link.subscribe(), progress, journal));
        reports.wait_for(|reports| reports.by_ensemble.values().any(|report| report.covers(0))).await.unwrap();
        tokio::time::pause();
        Self { store, desired, link, reports, _folder: folder }
    }

    fn set(&self, id: &str, claim: Option<Claim>) {
        self.desired.send_modify(|desired| desired.revise(desired.revision + 1, [(id.into(), claim)]));
    }

    async fn after(&self, pause: Duration, id: &str) -> Registered {
        sleep(pause).await;
        self.reports.borrow().by_ensemble[&EnsembleId(0)].of(id, self.desired.borrow().revision)
    }

    fn has(&self, path: &str) -> bool {
        self.store.node(path).is_some()
    }
}

#[tokio::test]
async fn a_refused_write_is_tried_again_and_holds_up_no_other() {
    let bench = Bench::start().await;
    bench.store.set_writable("/s/a", false);
    bench.set("a", Some(claim("/s/a", "")));
    bench.set("b", Some(claim("/s/b", "")));
    assert_eq!(bench.after(SETTLED, "a").await.state, State::Refused);
    assert!(bench.has("/s/b"));
    bench.store.set_writable("/s/a", true);
    assert_eq!(bench.after(RETRIED, "a").await.state, State::Registered);
    bench.store.erase("/s/a");
    assert!(bench.after(SETTLED, "a").await.state == State::Registered && bench.has("/s/a"));
}

#[tokio::test]
async fn a_withdrawal_passes_a_long_series_of_writes() {
    let bench = Bench::start().await;
    bench.set("dying", Some(claim("/z/dying", "")));
    sleep(SETTLED).await;
    bench.store.delay(Duration::from_millis(30));
    for number in 0..2000 {
        bench.set(&number.to_string(), Some(claim(&format!("/s/{number}"), "")));
    }
    sleep(SETTLED).await;
    bench.set("dying", None);
    assert_eq!(bench.after(SETTLED, "dying").await.state, State::Absent);
    assert!(!bench.has("/z/dying") && !bench.has("/s/999"));
    sleep(Duration::from_secs(20)).await;
    assert!((0..2000).all(|number| bench.has(&format!("/s/{number}"))));
}

#[tokio::test]
async fn a_node_that_moves_stays_until_the_verdict_on_its_successor() {
    let bench = Bench::start().await;
    bench.set("a", Some(claim("/s/old", "")));
    sleep(SETTLED).await;
    bench.set("a", Some(Claim { provisional: true, ..claim("/s/new", "") }));
    sleep(RETRIED).await;
    assert!(bench.has("/s/old") && !bench.has("/s/new"));
    bench.set("a", Some(claim("/s/new", "")));
    assert_eq!(bench.after(SETTLED, "a").await.paths, ["/s/new"]);
    assert!(!bench.has("/s/old"));
}

#[tokio::test]
async fn a_newcomer_is_refused_once_the_session_is_full() {
    let bench = Bench::start().await;
    let long = |id: &str| claim(&format!("/s/{}", id.repeat(room::MAX_SESSION_BYTES * 2 / 5)), "");
    for (id, state) in [("c", State::Registered), ("b", State::Registered), ("a", State::Refused)] {
        bench.set(id, Some(long(id)));
        assert_eq!(bench.after(SETTLED, id).await.state, state);
    }
    bench.set("b", None);
    assert_eq!(bench.after(RETRIED, "a").await.state, State::Registered);
}

#[tokio::test]
async fn a_large_node_that_connections_keep_ending_on_is_suspended() {
    let bench = Bench::start().await;
    bench.store.delay(Duration::from_millis(100));
    bench.set("large", Some(claim("/s/large", &"x".repeat(10_000))));
    bench.set("small", Some(claim("/s/small", "")));
    sleep(Duration::from_millis(250)).await;
    for _ in 0..4 {
        sleep(Duration::from_millis(50)).await;
        bench.link.send_replace(Link::Up(bench.store.connect()));
    }
    assert!(bench.after(RETRIED, "large").await.error.unwrap().contains("jute.maxbuffer"));
    assert!(bench.has("/s/small"));
    assert_eq!(bench.after(Duration::from_secs(60), "large").await.state, State::Registered);
}

#[tokio::test]
async fn a_refused_rule_is_read_again_and_is_kept_once_known() {
    const RULE: &str = "/dubbo/config/dubbo/app.configurators";
    let bench = Bench::start().await;
    bench.store.put(RULE, "key: app\nconfigs: [{side: provider, parameters: {disabled: true}}]");
    bench.store.set_readable(RULE, false);
    let config = with("registries: [{layout: dubbo, mode: interface}]\nservices: [{name: app, port: 1}]");
    let service = &config.resolve_services().unwrap()[0];
    let registration = service.registration.clone();
    let registries = service.registries.clone();
    bench.set("a", Some(Claim::of(&Publication { registration, registries, since: Timestamp(1) }, false)));
    let is_disabled = async |pause| bench.after(pause, "a").await.paths[0].contains("enabled%3Dfalse");
    assert!(!is_disabled(SETTLED * 2).await);
    bench.store.set_readable(RULE, true);
    assert!(is_disabled(RETRIED).await);

    bench.store.set_readable(RULE, false);
    bench.link.send_replace(Link::Up(bench.store.connect()));
    assert!(is_disabled(RETRIED).await);
}
