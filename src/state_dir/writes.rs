//! Bringing each file to the latest state that was asked for.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::calls::{Access, Calls};
use super::content::Content;
use super::files::Files;
use super::{Error, Survives, is_in_cache};
use crate::locked;
use crate::model::Timestamp;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The pause grows by this for each file that waits, which bounds the rate of all retries together.
const RETRY_AFTER_PER_FILE: Duration = Duration::from_millis(1);
/// Names may come and go for as long as the disk is stalled, and each has a file in the cache.
const MAX_WAITING_FILES: usize = 50_000;

/// The state that a file is to be brought to.
#[derive(Clone)]
pub enum Operation {
    Replace {
        content: Arc<dyn Content>,
        survives: Survives,
        modified: Timestamp,
    },
    /// Writes whatever the file of a ledger lacks by then.
    CatchUp(Arc<dyn Backlog>),
    Remove,
    /// Puts back what the file last held.
    Restore,
    Touch {
        modified: Timestamp,
    },
}

/// What the directory needs of a ledger, whatever its content.
pub trait Backlog: Send + Sync {
    /// Brings the file up to date. It blocks, and only one thread at a time may call it.
    fn write(&self, name: &str, files: &Files) -> io::Result<()>;

    /// Ends the use of amendments, and says whether the file has to be written for that.
    fn close(&self) -> bool;
}

/// The files that are not yet as asked. Each has one task, which ends when it is.
pub struct Writes {
    calls: Arc<Calls>,
    waiting: Mutex<HashMap<Arc<str>, Waiting>>,
}

struct Waiting {
    operation: Operation,
    /// Counts the requests that `operation` stands for.
    number: u64,
    last_attempt: watch::Sender<Attempt>,
    /// Ends the pause before a retry.
    requested: Arc<Notify>,
}

#[derive(Clone)]
struct Attempt {
    number: u64,
    outcome: Result<(), Error>,
}

/// Tells how a write went. It is done once it, or a later write of the same file, is on disk.
#[derive(Clone)]
pub struct Write {
    path: PathBuf,
    number: u64,
    last_attempt: watch::Receiver<Attempt>,
}

impl Write {
    /// Waits at most `patience`. After an error the write may still be done later.
    pub async fn within(&self, patience: Duration) -> Result<(), Error> {
        timeout(patience, self.tried()).await.unwrap_or_else(|_| Err(self.stalled()))
    }

    /// Waits without a deadline for the first attempt, and gives the outcome of the latest.
    pub async fn tried(&self) -> Result<(), Error> {
        _ = self.last_attempt.clone().wait_for(|attempt| attempt.number >= self.number).await;
        self.outcome().unwrap_or_else(|| Err(self.stalled()))
    }

    /// The outcome of the latest attempt, or `None` until the first has ended.
    pub fn outcome(&self) -> Option<Result<(), Error>> {
        let attempt = self.last_attempt.borrow();
        (attempt.number >= self.number).then(|| attempt.outcome.clone())
    }

    fn stalled(&self) -> Error {
        Error::Stalled { path: self.path.clone() }
    }
}

impl Operation {
    pub fn replace(content: impl Content + 'static, survives: Survives, modified: Timestamp) -> Self {
        Self::Replace { content: Arc::new(content), survives, modified }
    }

    /// The one operation that has the effect of this one followed by `next`.
    fn followed_by(&self, next: Self) -> Self {
        match (self, next) {
            (Self::Replace { content, survives, .. }, Self::Touch { modified }) => {
                Self::Replace { content: content.clone(), survives: *survives, modified }
            }
            (Self::Remove, Self::Touch { .. }) => Self::Remove,
            (Self::Replace { .. } | Self::CatchUp(_) | Self::Remove, Self::Restore) => self.clone(),
            (_, next) => next,
        }
    }

    fn access(&self) -> Access {
        if matches!(self, Self::Touch { .. }) { Access::Touch } else { Access::Write }
    }

    fn perform(&self, name: &str, files: &Files) -> io::Result<()> {
        match self {
            Self::Replace { content, survives, modified } => files.replace(name, &**content, *survives, *modified),
            Self::CatchUp(backlog) => backlog.write(name, files),
            Self::Remove => files.remove(name),
            Self::Restore => files.restore(name),
            Self::Touch { modified } => files.touch(name, *modified),
        }
    }
}

impl Writes {
    pub fn new(calls: Arc<Calls>) -> Self {
        Self { calls, waiting: Mutex::default() }
    }

    pub fn request(self: &Arc<Self>, name: &str, operation: Operation) -> Write {
        let path = self.calls.files().path(name);
        let mut waiting = locked(&self.waiting);
        if let Some(file) = waiting.get_mut(name) {
            file.operation = file.operation.followed_by(operation);
            file.number += 1;
            // The cache asks again with each change, which must not hasten the retries of thousands of files.
            if !is_in_cache(name) {
                file.requested.notify_one();
            }
            return file.handle(path);
        }
        if waiting.len() >= MAX_WAITING_FILES && is_in_cache(name) {
            let refusal = Attempt { number: 1, outcome: Err(Error::Crowded { path: path.clone() }) };
            return Write { path, number: 1, last_attempt: watch::channel(refusal).1 };
        }
        let last_attempt = watch::Sender::new(Attempt { number: 0, outcome: Ok(()) });
        let file = Waiting { operation, number: 1, last_attempt, requested: Arc::default() };
        let write = file.handle(path);
        let name: Arc<str> = name.into();
        tokio::spawn(self.clone().work_on(name.clone(), file.requested.clone()));
        waiting.insert(name, file);
        write
    }

    /// Whether a write of this file is unfinished.
    pub fn has(&self, name: &str) -> bool {
        locked(&self.waiting).contains_key(name)
    }

    pub fn unfinished(&self) -> Vec<Write> {
        locked(&self.waiting).iter().map(|(name, file)| file.handle(self.calls.files().path(name))).collect()
    }

    async fn work_on(self: Arc<Self>, name: Arc<str>, requested: Arc<Notify>) {
        loop {
            let attempt = self.attempt(&name).await;
            let Some(pause) = self.conclude(&name, attempt) else { return };
            if !pause.is_zero() {
                _ = timeout(pause, requested.notified()).await;
            }
        }
    }

    async fn attempt(&self, name: &Arc<str>) -> Attempt {
        let (operation, number) = {
            let waiting = locked(&self.waiting);
            let file = &waiting[name];
            (file.operation.clone(), file.number)
        };
        let file = name.clone();
        let outcome = self.calls.run(name, operation.access(), move |files| operation.perform(&file, files)).await;
        Attempt { number, outcome }
    }

    /// Reports the attempt. Gives the pause before the next one, or `None` if the file needs no more.
    fn conclude(&self, name: &str, attempt: Attempt) -> Option<Duration> {
        let mut waiting = locked(&self.waiting);
        let file = &waiting[name];
        let is_latest = attempt.number == file.number;
        let is_touch = file.operation.access() == Access::Touch;
        let must_retry = match &attempt.outcome {
            Ok(()) => false,
            Err(error) => !(is_touch && error.has_kind(io::ErrorKind::NotFound)),
        };
        file.last_attempt.send_replace(attempt);
        if must_retry {
            return Some(RETRY_AFTER + RETRY_AFTER_PER_FILE * waiting.len() as u32);
        }
        if !is_latest {
            return Some(Duration::ZERO);
        }
        waiting.remove(name);
        if waiting.is_empty() {
            waiting.shrink_to_fit();
        }
        None
    }
}

impl Waiting {
    fn handle(&self, path: PathBuf) -> Write {
        Write { path, number: self.number, last_attempt: self.last_attempt.subscribe() }
    }
}
