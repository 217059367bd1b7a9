//! Rounds of faults and recovery, and the verdict on them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::checker::{Violation, check};
use crate::history::{Event, Lookup, Protocol};
use crate::schedule::{CYCLE, FAULTS_PER_ROUND, Kind, Schedule, Style};
use crate::shim::Cell;
use crate::support::Proxy;
use crate::world::{Outcome, RECOVERY, World, in_namespaces};
use crate::{containment, freshness};

#[tokio::test]
async fn a_short_run_keeps_every_promise() {
    let every_kind: BTreeSet<_> = CYCLE.iter().flat_map(|style| style.deck()).map(|(kind, ..)| *kind).collect();
    let has_every_kind = |seed: &u64| {
        let mut schedule = Schedule::new(*seed);
        let faults = CYCLE.iter().flat_map(|_| schedule.round().faults);
        BTreeSet::from_iter(faults.map(|fault| fault.kind)) == every_kind
    };
    let seed = (1..).find(has_every_kind).unwrap();
    in_namespaces(run((CYCLE.len() - 1) * FAULTS_PER_ROUND + 1, seed)).await;
}

#[tokio::test]
#[ignore = "it takes a quarter of an hour; scripts/fault-test runs it"]
async fn a_long_run_keeps_every_promise() {
    let setting = |name| std::env::var(name).expect("scripts/fault-test sets this");
    in_namespaces(run(setting("FAULTS").parse().unwrap(), setting("SEED").parse().unwrap())).await;
}

#[tokio::test]
#[ignore = "the short run covers it on the usual server; scripts/test-old-servers runs it"]
async fn two_mixed_rounds_keep_every_promise() {
    in_namespaces(run_mixed_rounds(1)).await;
}

async fn run_mixed_rounds(seed: u64) {
    let world = World::start().await;
    let mut schedule = Schedule::new(seed);
    let mut outcomes = Vec::new();
    recover_and_check(&world, seed, &outcomes).await;
    for round in CYCLE.map(|_| schedule.round()).iter().filter(|round| round.style == Style::Mixed) {
        outcomes.extend(world.play(round).await);
        recover_and_check(&world, seed, &outcomes).await;
    }
    let hits = outcomes.iter().filter(|outcome| outcome.hit).count();
    assert!(hits > FAULTS_PER_ROUND, "only {hits} faults hit");
    assert!(freshness::check(&world.history.events()).judged > 0, "no fresh list was judged");
}

async fn recover_and_check(world: &World, seed: u64, outcomes: &[Outcome]) {
    world.recover(RECOVERY).await;
    let violations = check(&world.history.events());
    if !violations.is_empty() {
        fail(world, seed, outcomes, &violations).await;
    }
}

/// Runs whole rounds until at least this many faults have hit, or a promise is broken. Every run has each style.
async fn run(faults: usize, seed: u64) {
    let world = World::start().await;
    let mut schedule = Schedule::new(seed);
    let mut outcomes = Vec::<Outcome>::new();
    for round in 0.. {
        recover_and_check(&world, seed, &outcomes).await;
        let hits = outcomes.iter().filter(|outcome| outcome.hit).count();
        println!("round {round} is clean: {hits} faults in {} s", world.history.now().as_secs());
        if hits >= faults && round >= CYCLE.len() {
            break;
        }
        outcomes.extend(world.play(&schedule.round()).await);
    }

    let mut hits = BTreeMap::<Kind, usize>::new();
    for outcome in &outcomes {
        *hits.entry(outcome.fault.kind).or_default() += usize::from(outcome.hit);
    }
    println!("\nSeed {seed}: no violation.\n\nFaults");
    for (kind, count) in hits {
        println!("{count:>8}  {kind:?}");
    }
    let evidence = evidence(&world);
    println!("\nEffects");
    for (what, count) in evidence.iter().chain(&other_effects(&world).await) {
        println!("{count:>8}  {what}");
    }
    for (what, count) in evidence {
        assert!(count > 0, "the run proves too little, because it had no {what}");
    }
}

/// Counts which show that the faults did harm, and that the rules were in force. None may be zero.
fn evidence(world: &World) -> Vec<(&'static str, usize)> {
    let is_stale = |lookup: &Lookup| lookup.answer.as_ref().is_ok_and(|answer| answer.stale);
    let (contained_lookups, contained_snapshots) = containment::check(&world.history.events());
    let in_shims = |cell| world.hosts.iter().map(|host| host.shim.count(cell)).sum();
    vec![
        ("HTTP lookups", count_lookups(world, |lookup| lookup.protocol == Protocol::Http)),
        ("DNS lookups", count_lookups(world, |lookup| lookup.protocol != Protocol::Http)),
        ("HTTP answers marked stale", count_lookups(world, is_stale)),
        ("fresh lists compared with what ZooKeeper held", freshness::check(&world.history.events()).judged),
        ("lookups of services that no fault touched", contained_lookups.judged),
        ("snapshots of ZooKeeper compared with such services", contained_snapshots.judged),
        ("file calls stalled", in_shims(Cell::StalledCalls)),
        ("writes refused by a full disk", in_shims(Cell::RefusedWrites)),
        ("log writes blocked", in_shims(Cell::BlockedLogWrites)),
        ("readings of a stepped clock", in_shims(Cell::ShiftedReadings)),
        ("queries that the resolver left unanswered", world.resolver.unanswered()),
        ("reads throttled", in_links(world, Proxy::throttled_reads)),
    ]
}

/// Counts which a short run may leave at zero.
async fn other_effects(world: &World) -> Vec<(&'static str, usize)> {
    let mut logs = String::new();
    for host in &world.hosts {
        logs += &host.agent.lock().await.log();
    }
    vec![
        ("lookups that failed with an excuse", count_lookups(world, |lookup| lookup.answer.is_err())),
        ("connections lost", logs.matches("lost the connection to ZooKeeper").count()),
        ("sessions found expired", logs.matches("session has expired").count()),
        ("replies to a create lost", in_links(world, Proxy::dropped_replies)),
    ]
}

fn count_lookups(world: &World, counts: impl Fn(&Lookup) -> bool) -> usize {
    let events = world.history.events();
    events.iter().filter(|(_, event)| matches!(event, Event::Lookup { lookup, .. } if counts(lookup))).count()
}

fn in_links(world: &World, count: fn(&Proxy) -> usize) -> usize {
    world.hosts.iter().flat_map(|host| &host.links).map(count).sum()
}

/// A time in the history, as the agents' logs show it while their clocks are right.
fn clock(world: &World, at: Duration) -> String {
    humantime::format_rfc3339_millis(SystemTime::now() - (world.history.now() - at)).to_string()
}

async fn fail(world: &World, seed: u64, outcomes: &[Outcome], violations: &[(Duration, Violation)]) -> ! {
    // CI runs one seed on several servers at once.
    let server = std::env::var("ZOOKEEPER_VERSION").map(|version| format!("-{version}")).unwrap_or_default();
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fault-test-{seed}{server}"));
    fs::create_dir_all(&directory).unwrap();
    let save = |name: &str, text: &str| fs::write(directory.join(name), text).unwrap();

    let mut lines = Vec::new();
    for (at, violation) in violations {
        lines.push(format!("{} {violation:?}\n", clock(world, *at)));
    }
    save("violations", &lines.concat());
    let mut trace = String::new();
    for Outcome { fault, during, hit } in outcomes {
        trace += &format!("{} to {} {fault:?} hit: {hit}\n", clock(world, during.start), clock(world, during.end));
    }
    save("faults", &trace);
    let mut changes = String::new();
    for (at, event) in world.history.events().iter() {
        if matches!(event, Event::Changed { .. } | Event::Started { .. }) {
            changes += &format!("{} {event:?}\n", clock(world, *at));
        }
    }
    save("changes", &changes);
    for (number, host) in world.hosts.iter().enumerate() {
        save(&format!("agent{number}.log"), &host.agent.lock().await.log());
    }
    for (number, server) in world.servers.members.iter().enumerate() {
        save(&format!("server{number}.log"), &server.lock().await.log.text());
    }
    let first = lines[..lines.len().min(10)].concat();
    panic!("seed {seed}: {} violations; the faults and logs are in {}\n{first}", lines.len(), directory.display());
}
