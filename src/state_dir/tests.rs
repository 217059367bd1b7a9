use std::sync::{Mutex, mpsc};

use serde::Serializer;

use super::*;

const PATIENCE: Duration = Duration::from_secs(30);

/// Content whose write hangs until the sender is dropped.
struct Hung(Mutex<mpsc::Receiver<()>>);

impl Serialize for Hung {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        _ = crate::locked(&self.0).recv();
        serializer.serialize_u32(0)
    }
}

fn hang(directory: &StateDir, name: &str) -> mpsc::Sender<()> {
    let (release, released) = mpsc::channel();
    directory.save(name, Hung(Mutex::new(released)), Survives::Crash);
    release
}

#[tokio::test]
async fn a_hung_file_holds_up_no_other_and_ends_with_the_latest_content_and_time() {
    let folder = tempfile::tempdir().unwrap();
    let directory = StateDir::lock(folder.path()).await.unwrap();
    let releases = ["cache/a.json", "cache/b.json", "cache/c.json"].map(|name| hang(&directory, name));
    directory.save("cache/d.json", 1, Survives::Crash).within(PATIENCE).await.unwrap();
    directory.save("cache/a.json", 1, Survives::Crash);
    directory.save("cache/a.json", 2, Survives::Crash);
    let last = directory.touch("cache/a.json", Timestamp(5_000));
    directory.remove("cache/b.json");
    assert!(matches!(last.within(Duration::from_millis(50)).await, Err(Error::Stalled { .. })));

    drop(releases);
    directory.flush().await;
    let stored = directory.read_eventually::<u32>("cache/a.json").await.unwrap();
    assert_eq!((stored.data, stored.modified), (2, Timestamp(5_000)));
    assert!(directory.read_eventually::<u32>("cache/b.json").await.is_none());
}

/// A list of numbers that is too large to be replaced at each change. An amendment adds a number.
async fn large_ledger(directory: &StateDir) -> Ledger<Vec<u32>> {
    let ledger = Ledger::new(directory.clone(), "list.json", Vec::new(), Survives::Crash);
    ledger.rewrite(|list| list.extend(0..3000)).within(PATIENCE).await.unwrap();
    ledger
}

fn push(ledger: &Ledger<Vec<u32>>, number: u32) -> Write {
    ledger.amend(&[number], Survives::Crash, |list| list.push(number))
}

/// The list on the disk, and the number of its amendments.
async fn stored_list(directory: &StateDir) -> (Vec<u32>, usize) {
    let Amended { mut content, amendments } = directory.read_ledger::<Vec<u32>, [u32; 1]>("list.json").await.unwrap();
    content.extend(amendments.iter().flatten());
    (content, amendments.len())
}

#[tokio::test]
async fn a_ledger_has_each_change_once_and_at_most_twice_its_size() {
    let folder = tempfile::tempdir().unwrap();
    let directory = StateDir::lock(folder.path()).await.unwrap();
    let ledger = large_ledger(&directory).await;
    push(&ledger, 3000).within(PATIENCE).await.unwrap();
    assert_eq!(stored_list(&directory).await, (Vec::from_iter(0..=3000), 1));

    for number in 3001..20_000 {
        push(&ledger, number);
        tokio::task::yield_now().await;
    }
    directory.flush().await;
    assert_eq!(stored_list(&directory).await.0, Vec::from_iter(0..20_000));
    let length = || directory.path("list.json").metadata().unwrap().len();
    let with_amendments = length();

    directory.close_ledgers();
    push(&ledger, 20_000).within(PATIENCE).await.unwrap();
    assert_eq!(directory.read_eventually::<Vec<u32>>("list.json").await.unwrap().data, Vec::from_iter(0..=20_000));
    assert!(with_amendments <= 2 * length());
}

#[tokio::test]
async fn a_torn_amendment_costs_only_itself_and_a_file_that_was_changed_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let directory = StateDir::lock(folder.path()).await.unwrap();
    let ledger = large_ledger(&directory).await;
    push(&ledger, 3000).within(PATIENCE).await.unwrap();
    let path = directory.path("list.json");
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap() + "\n[30").unwrap();
    assert_eq!(stored_list(&directory).await, (Vec::from_iter(0..=3000), 1));

    push(&ledger, 3001).within(PATIENCE).await.unwrap();
    assert_eq!(stored_list(&directory).await, (Vec::from_iter(0..=3001), 0));
    std::fs::remove_file(&path).unwrap();
    push(&ledger, 3002).within(PATIENCE).await.unwrap();
    assert_eq!(stored_list(&directory).await, (Vec::from_iter(0..=3002), 0));
}

#[tokio::test]
async fn a_thousand_hung_cache_files_leave_room_for_the_others_and_are_one_fault() {
    let folder = tempfile::tempdir().unwrap();
    let directory = StateDir::lock(folder.path()).await.unwrap();
    let faults =
        || crate::telemetry::faults::current().into_iter().filter(|fault| Path::new(&fault.subject) == folder.path());
    let releases = Vec::from_iter((0..1000).map(|number| hang(&directory, &format!("cache/{number}.json"))));
    let shown = async {
        while !faults().any(|fault| fault.error.ends_with("other files affected: 31")) {
            sleep(LOCK_SPACING).await;
        }
    };
    timeout(PATIENCE, shown).await.unwrap();
    directory.save("local.json", 1, Survives::Crash).within(PATIENCE).await.unwrap();
    assert_eq!(faults().count(), 1);

    drop(releases);
    directory.flush().await;
    assert_eq!(faults().count(), 0);
}
