//! Parsing files beside the rounds, so that a slow one holds up no other and its result is never lost.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::blocking::DISK;

/// A file of more bytes is never waited for in a round.
const SMALL_BYTES: u64 = 16 << 10;
/// A round waits this long for a small file.
const PATIENCE: Duration = Duration::from_millis(100);
/// A large file takes long to parse on a throttled processor, so only after this long does it count as hanging.
pub const LARGE_OVERDUE_AFTER: Duration = Duration::from_secs(30);
const SMALL_OVERDUE_AFTER: Duration = Duration::from_secs(2);

/// Each class has room of its own, so large files cannot crowd out small ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Small,
    Large,
}

impl Size {
    pub fn of(bytes: u64) -> Self {
        if bytes <= SMALL_BYTES { Self::Small } else { Self::Large }
    }

    /// This bounds the threads and the memory of the jobs under way.
    fn max_jobs(self) -> usize {
        match self {
            Self::Small => 12,
            Self::Large => 3,
        }
    }

    fn overdue_after(self) -> Duration {
        match self {
            Self::Small => SMALL_OVERDUE_AFTER,
            Self::Large => LARGE_OVERDUE_AFTER,
        }
    }
}

/// Blocking jobs, at most one for each path. Every result is kept until it is taken, however late it comes.
pub struct Jobs<T> {
    under_way: BTreeMap<PathBuf, Job>,
    tasks: JoinSet<(PathBuf, T)>,
    finished: BTreeMap<PathBuf, T>,
}

struct Job {
    size: Size,
    overdue_at: Instant,
}

impl<T: Send + 'static> Jobs<T> {
    pub fn new() -> Self {
        Self { under_way: BTreeMap::new(), tasks: JoinSet::new(), finished: BTreeMap::new() }
    }

    /// Starts the job, and waits a moment for a small one. It does nothing if the path has a job or there is no room.
    pub async fn offer(&mut self, path: &Path, size: Size, work: impl FnOnce() -> T + Send + 'static) {
        if self.under_way.contains_key(path) || self.finished.contains_key(path) {
            return;
        }
        while size == Size::Small && self.is_full(size) && !self.is_stuck(path, size) {
            self.wait_for_one(Instant::now() + PATIENCE).await;
        }
        if self.is_full(size) {
            return;
        }
        let started = Instant::now();
        self.under_way.insert(path.into(), Job { size, overdue_at: started + size.overdue_after() });
        let key = path.to_owned();
        self.tasks.spawn(async move { (key, DISK.run(work).await) });
        while size == Size::Small && self.under_way.contains_key(path) && started.elapsed() < PATIENCE {
            self.wait_for_one(started + PATIENCE).await;
        }
    }

    fn of_size(&self, size: Size) -> impl Iterator<Item = &Job> {
        self.under_way.values().filter(move |job| job.size == size)
    }

    fn is_full(&self, size: Size) -> bool {
        self.of_size(size).count() >= size.max_jobs()
    }

    /// Whether the path's job is overdue, or overdue jobs leave no room for it.
    pub fn is_stuck(&self, path: &Path, size: Size) -> bool {
        match self.under_way.get(path) {
            Some(job) => job.is_overdue(),
            None => self.is_full(size) && self.of_size(size).all(Job::is_overdue),
        }
    }

    /// Waits until each job has finished or is overdue.
    pub async fn finish(&mut self) {
        while !self.under_way.values().all(Job::is_overdue) {
            self.wait_for_one(Instant::now() + PATIENCE).await;
        }
    }

    async fn wait_for_one(&mut self, deadline: Instant) {
        if let Ok(Some(Ok((path, result)))) = timeout_at(deadline, self.tasks.join_next()).await {
            self.under_way.remove(&path);
            self.finished.insert(path, result);
        }
    }

    pub fn take_finished(&mut self) -> BTreeMap<PathBuf, T> {
        while let Some(Ok((path, result))) = self.tasks.try_join_next() {
            self.under_way.remove(&path);
            self.finished.insert(path, result);
        }
        std::mem::take(&mut self.finished)
    }
}

impl Job {
    fn is_overdue(&self) -> bool {
        self.overdue_at <= Instant::now()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn slow_jobs_hold_up_no_other_and_their_results_are_kept() {
        let mut jobs = Jobs::new();
        let mut releases = Vec::new();
        for (name, size) in [("a", Size::Small), ("b", Size::Large), ("c", Size::Large), ("d", Size::Large)] {
            let (release, released) = mpsc::channel::<()>();
            releases.push(release);
            jobs.offer(Path::new(name), size, move || released.recv().map_or("late", |()| "early")).await;
        }
        jobs.offer(Path::new("a"), Size::Small, || "twice").await;
        jobs.offer(Path::new("e"), Size::Large, || "past the limit").await;
        jobs.offer(Path::new("quick"), Size::Small, || "quick").await;
        while !jobs.is_stuck(Path::new("a"), Size::Small) {
            jobs.wait_for_one(Instant::now() + PATIENCE).await;
        }
        assert_eq!(Vec::from_iter(jobs.take_finished().into_values()), ["quick"]);

        drop(releases);
        while !jobs.under_way.is_empty() {
            jobs.wait_for_one(Instant::now() + PATIENCE).await;
        }
        assert_eq!(Vec::from_iter(jobs.take_finished().into_values()), ["late"; 4]);
    }
}
