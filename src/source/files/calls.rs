//! Making a blocking call for each of many files, so that one which hangs costs only itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::timeout;

use crate::blocking::DISK;
use crate::locked;

/// A thread that has finished no call for this long is given up, and another takes the remaining files.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// With this many calls hanging, there is no more [`Room::Plenty`].
const CROWDED: usize = 4;
/// With this many, no further call is made. The state directory needs the pool's other threads.
const MAX_HANGING: usize = 12;

/// Whether another call may hang. Links are the likely ones to, so they give way first.
#[derive(Clone, Copy, PartialEq)]
pub enum Room {
    Plenty,
    Scarce,
}

/// Remembers the paths whose calls have not returned, and makes no second call for them.
#[derive(Default)]
pub struct Calls {
    under_way: Arc<Mutex<BTreeSet<PathBuf>>>,
}

/// One call of [`Calls::each`], as its threads share it.
struct Batch<T, F> {
    work: F,
    waiting: Mutex<Vec<PathBuf>>,
    results: Mutex<BTreeMap<PathBuf, T>>,
    under_way: Arc<Mutex<BTreeSet<PathBuf>>>,
}

impl Calls {
    /// Runs `work` for each path, in turn on one thread. A path whose call hangs, now or since earlier, gets `None`.
    pub async fn each<T, F>(&self, paths: Vec<PathBuf>, work: F) -> BTreeMap<PathBuf, Option<T>>
    where
        T: Send + 'static,
        F: Fn(&Path, Room) -> T + Send + Sync + 'static,
    {
        let waiting = Mutex::new(paths.clone());
        let batch = Arc::new(Batch { work, waiting, results: Mutex::default(), under_way: self.under_way.clone() });
        while batch.remaining() > 0 {
            let remaining = batch.remaining();
            run_while_it_advances(&batch).await;
            if batch.remaining() == remaining {
                // The pool has no thread to spare.
                break;
            }
        }
        let mut results = locked(&batch.results);
        paths.into_iter().map(|path| (path.clone(), results.remove(&path))).collect()
    }
}

async fn run_while_it_advances<T, F>(batch: &Arc<Batch<T, F>>)
where
    T: Send + 'static,
    F: Fn(&Path, Room) -> T + Send + Sync + 'static,
{
    let shared = batch.clone();
    let mut thread = pin!(DISK.run(move || shared.work_through()));
    loop {
        let remaining = batch.remaining();
        let has_finished = timeout(STALLED_AFTER, &mut thread).await.is_ok();
        if has_finished || batch.remaining() == remaining {
            return;
        }
    }
}

impl<T, F: Fn(&Path, Room) -> T> Batch<T, F> {
    fn remaining(&self) -> usize {
        locked(&self.waiting).len()
    }

    fn work_through(&self) {
        while let Some((path, room)) = self.begin_next() {
            let result = (self.work)(&path, room);
            locked(&self.under_way).remove(&path);
            locked(&self.results).insert(path, result);
        }
    }

    fn begin_next(&self) -> Option<(PathBuf, Room)> {
        let mut under_way = locked(&self.under_way);
        loop {
            let path = locked(&self.waiting).pop()?;
            let hanging = under_way.len();
            if hanging < MAX_HANGING && !under_way.contains(&path) {
                under_way.insert(path.clone());
                return Some((path, if hanging < CROWDED { Room::Plenty } else { Room::Scarce }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn a_call_that_hangs_holds_up_no_other_and_is_not_made_twice() {
        let calls = Calls::default();
        let paths = Vec::from(["a", "hangs", "z"].map(PathBuf::from));
        let release = Arc::new(Barrier::new(2));
        for _ in 0..2 {
            let release = release.clone();
            let work = move |path: &Path, _| {
                if path == "hangs" {
                    release.wait();
                }
            };
            let results = calls.each(paths.clone(), work).await;
            assert_eq!(Vec::from_iter(results.into_values()), [Some(()), None, Some(())]);
        }
        assert_eq!(locked(&calls.under_way).len(), 1);
        release.wait();
    }
}
