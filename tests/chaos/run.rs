//! Rounds of faults and recovery, and the verdict on them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tokio::task::LocalSet;
use tokio::time::sleep;

use crate::checker::{Violation, check};
use crate::history::{Event, Protocol};
use crate::schedule::{DECK, FAULTS_PER_ROUND, Fault, Kind, Schedule};
use crate::support::Proxy;
use crate::world::{RECOVERY, World};

#[tokio::test]
async fn a_short_run_keeps_every_promise() {
    let has_every_kind = |seed: &u64| {
        let mut schedule = Schedule::new(*seed);
        let faults = [schedule.round(), schedule.round()].concat();
        BTreeSet::from_iter(faults.iter().map(|fault| fault.kind)).len() == DECK.len()
    };
    LocalSet::new().run_until(run(FAULTS_PER_ROUND + 1, (1..).find(has_every_kind).unwrap())).await;
}

#[tokio::test]
#[ignore = "it takes a quarter of an hour; scripts/fault-test runs it"]
async fn a_long_run_keeps_every_promise() {
    let setting = |name| std::env::var(name).expect("scripts/fault-test sets this");
    LocalSet::new().run_until(run(setting("FAULTS").parse().unwrap(), setting("SEED").parse().unwrap())).await;
}

/// Runs whole rounds until at least this many faults have hit, or a promise is broken.
async fn run(faults: usize, seed: u64) {
    let (world, mut schedule) = (World::start().await, Schedule::new(seed));
    let (mut hits, mut trace) = (BTreeMap::<Kind, usize>::new(), String::new());
    for round in 0.. {
        world.recover(RECOVERY).await;
        let (violations, total) = (check(&world.history.events()), hits.values().sum::<usize>());
        if !violations.is_empty() {
            fail(&world, seed, &trace, &violations).await;
        }
        println!("round {round} is clean: {total} faults in {} s", world.history.now().as_secs());
        if total >= faults {
            break;
        }
        let planned = schedule.round();
        let apply = async |fault: &Fault| {
            sleep(fault.at).await;
            let began = world.history.now();
            let hit = world.apply(fault).await;
            (hit, format!("{} to {} {fault:?} hit: {hit}\n", clock(&world, began), clock(&world, world.history.now())))
        };
        for (fault, (hit, line)) in planned.iter().zip(join_all(planned.iter().map(apply)).await) {
            *hits.entry(fault.kind).or_default() += usize::from(hit);
            trace += &line;
        }
    }
    println!("\nSeed {seed}: no violation.\n\nFaults");
    hits.iter().for_each(|(kind, count)| println!("{count:>8}  {kind:?}"));
    println!("\nEffects");
    for (what, count) in effects(&world).await {
        println!("{count:>8}  {what}");
    }
}

/// Evidence that the faults did harm, and that the lookups met it.
async fn effects(world: &World) -> Vec<(&'static str, usize)> {
    let mut logs = String::new();
    for host in &world.hosts {
        logs += &host.agent.lock().await.log();
    }
    let events = world.history.events();
    let lookups = || {
        events
            .iter()
            .filter_map(|(_, event)| if let Event::Lookup { lookup, .. } = event { Some(lookup) } else { None })
    };
    let stale = lookups().filter(|lookup| lookup.answer.as_ref().is_ok_and(|answer| answer.stale)).count();
    assert!(stale > 0, "no lookup met an outage, so the run proves nothing");
    vec![
        ("HTTP lookups", lookups().filter(|lookup| lookup.protocol == Protocol::Http).count()),
        ("DNS lookups", lookups().filter(|lookup| lookup.protocol != Protocol::Http).count()),
        ("HTTP answers marked stale", stale),
        ("lookups refused by an agent that had no list yet", lookups().filter(|lookup| lookup.answer.is_err()).count()),
        ("connections lost", logs.matches("lost the connection to ZooKeeper").count()),
        ("sessions found expired", logs.matches("session has expired").count()),
        ("replies to a create lost", world.hosts.iter().flat_map(|host| &host.links).map(Proxy::dropped_replies).sum()),
    ]
}

/// A time in the history, as the agents' logs show it.
fn clock(world: &World, at: Duration) -> String {
    humantime::format_rfc3339_millis(SystemTime::now() - (world.history.now() - at)).to_string()
}

async fn fail(world: &World, seed: u64, trace: &str, violations: &[(Duration, Violation)]) -> ! {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fault-test-{seed}"));
    fs::create_dir_all(&directory).unwrap();
    let save = |name: &str, text: &str| fs::write(directory.join(name), text).unwrap();
    let lines =
        Vec::from_iter(violations.iter().map(|(at, violation)| format!("{} {violation:?}\n", clock(world, *at))));
    save("violations", &lines.concat());
    save("faults", trace);
    for (number, host) in world.hosts.iter().enumerate() {
        save(&format!("agent{number}.log"), &host.agent.lock().await.log());
    }
    for (number, server) in world.servers.members.iter().enumerate() {
        save(&format!("server{number}.log"), &server.lock().await.log.text());
    }
    let first = lines[..lines.len().min(10)].concat();
    panic!("seed {seed}: {} violations; the faults and logs are in {}\n{first}", lines.len(), directory.display());
}
