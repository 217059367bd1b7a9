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
