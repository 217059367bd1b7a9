//! Threads for calls that block, in one pool for each thing that can stall.
//!
//! Tokio's own pool is shared by all such calls, and panics when it has no thread and cannot create one. Each pool
//! here keeps one thread from the start. It adds more while all are busy, and queues the work if the host refuses.

use std::collections::VecDeque;
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::locked;

/// Reads and writes of files. A stalled call keeps its thread, so each caller has only one under way for a file.
pub static DISK: Pool = Pool::new("disk", 64);
/// Rendering, and other work that takes the processor for too long to run beside checks or lookups.
pub static COMPUTE: Pool = Pool::new("compute", 4);

/// A thread ends after this long without work, unless it is the only idle one.
const IDLE_LIMIT: Duration = Duration::from_secs(10);

/// Starts each pool's first thread, while the host still allows that.
pub fn start() -> io::Result<()> {
    DISK.start()?;
    COMPUTE.start()
}

/// Runs work that visits this many services or instances: in place if they are few, and otherwise on [`COMPUTE`].
pub async fn compute_if_many<T: Send + 'static>(items: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    const FEW: usize = 500;
    if items <= FEW { work() } else { COMPUTE.run(work).await }
}

/// Runs jobs in the order of their arrival, on at most `max_threads` threads.
pub struct Pool {
    name: &'static str,
    max_threads: usize,
    state: Mutex<State>,
    job_added: Condvar,
}

struct State {
    /// A job leaves when its caller stops waiting, so the number of callers bounds this queue.
    jobs: VecDeque<(u64, Job)>,
    jobs_accepted: u64,
    threads: usize,
    idle_threads: usize,
}

type Job = Box<dyn FnOnce() + Send>;

impl Pool {
    pub const fn new(name: &'static str, max_threads: usize) -> Self {
        let state = State { jobs: VecDeque::new(), jobs_accepted: 0, threads: 0, idle_threads: 0 };
        Self { name, max_threads, state: Mutex::new(state), job_added: Condvar::new() }
    }

    /// Starts the first thread. From then on the pool always has one.
    pub fn start(&'static self) -> io::Result<()> {
        let mut state = locked(&self.state);
        if state.threads == 0 { self.add_thread(&mut state) } else { Ok(()) }
    }

    /// Waits without a deadline. Dropping the future calls the job off if it has not begun, and abandons it otherwise.
    pub async fn run<T: Send + 'static>(&'static self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (reply, result) = oneshot::channel();
        let _queued = self.enqueue(Box::new(move || _ = reply.send(work())));
        result.await.expect("a job runs unless its caller has gone, and a panic in it ends the process")
    }

    fn enqueue(&'static self, job: Job) -> Queued {
        let mut state = locked(&self.state);
        state.jobs_accepted += 1;
        let number = state.jobs_accepted;
        state.jobs.push_back((number, job));
        if state.jobs.len() > state.idle_threads && state.threads < self.max_threads {
            // Without a new thread, the job waits for one that exists.
            _ = self.add_thread(&mut state);
        }
        self.job_added.notify_one();
        Queued { pool: self, number }
    }

    fn add_thread(&'static self, state: &mut State) -> io::Result<()> {
        std::thread::Builder::new().name(self.name.into()).spawn(|| self.serve())?;
        state.threads += 1;
        state.idle_threads += 1;
        Ok(())
    }

    fn serve(&self) {
        let mut state = locked(&self.state);
        loop {
            state = self.wait_for_job(state);
            state.idle_threads -= 1;
            let Some((_, job)) = state.jobs.pop_front() else {
                state.threads -= 1;
                return;
            };
            drop(state);
            job();
            state = locked(&self.state);
            state.idle_threads += 1;
        }
    }

    /// Returns with an empty queue only if the calling thread is to end.
    fn wait_for_job<'a>(&self, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let is_empty = |state: &mut State| state.jobs.is_empty();
        let waited = self.job_added.wait_timeout_while(state, IDLE_LIMIT, is_empty);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.idle_threads > 1 {
            return state;
        }
        self.job_added.wait_while(state, is_empty).unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes a job out of the queue when dropped, if it is still there.
struct Queued {
    pool: &'static Pool,
    number: u64,
}

impl Drop for Queued {
    fn drop(&mut self) {
        let mut state = locked(&self.pool.state);
        let position = state.jobs.binary_search_by_key(&self.number, |(number, _)| *number);
        let Ok(position) = position else { return };
        let called_off = state.jobs.remove(position);
        // What the job owns may use the pool as it is dropped.
        drop(state);
        drop(called_off);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_stalled_job_holds_up_no_other_while_there_is_room() {
        static POOL: Pool = Pool::new("test", 2);
        let (release, released) = mpsc::channel::<u8>();
        let mut stalled = Box::pin(POOL.run(move || released.recv()));
        assert!((&mut stalled).now_or_never().is_none());
        assert_eq!(POOL.run(|| 1).await, 1);
        release.send(2).unwrap();
        assert_eq!(stalled.await, Ok(2));
    }

    #[tokio::test]
    async fn a_queued_job_whose_caller_has_gone_never_runs() {
        static POOL: Pool = Pool::new("test", 1);
        let (release, released) = mpsc::channel::<()>();
        let mut stalled = Box::pin(POOL.run(move || released.recv()));
        assert!((&mut stalled).now_or_never().is_none());
        let (ran, runs) = mpsc::channel();
        assert!(POOL.run(move || ran.send(())).now_or_never().is_none());
        release.send(()).unwrap();
        POOL.run(|| ()).await;
        assert!(runs.recv().is_err());
    }
}
