//! The state directory: one agent's lock on it, and the versioned JSON files inside.

mod calls;
mod content;
mod files;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod held;
mod ledger;
mod repair;
mod writes;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use self::calls::{Access, Calls};
use self::files::Files;
pub use self::ledger::Ledger;
use self::repair::Losses;
pub use self::writes::Write;
use self::writes::{Backlog, Operation, Writes};
use crate::model::Timestamp;

pub const CONTROL_SOCKET: &str = "control.sock";
/// The folder that may hold any number of files. They share a bounded number of threads.
pub const CACHE_FOLDER: &str = "cache";
/// A call that takes longer counts as stalled.
pub const STALLED_AFTER: Duration = Duration::from_secs(2);
/// A predecessor that was just told to exit gets this long to let go. It may spend 2 s on its last replies and writes.
const LOCK_WAIT: Duration = Duration::from_secs(3);
const LOCK_SPACING: Duration = Duration::from_millis(10);
/// A failed call is made again after this long, which leaves several tries before the start goes on without it.
const CALL_AGAIN: Duration = Duration::from_millis(500);
const READS_AT_ONCE: usize = 16;
/// The name under which calls on the directory itself are made.
const ITSELF: &str = "";

/// A handle to the directory. A directory that fails or stalls costs persistence, never the agent's service.
///
/// Files are named by their path below it. No method blocks its thread, and each needs a Tokio runtime. The
/// directory raises and clears the `state_directory` fault itself, so callers need not log its errors.
#[derive(Clone)]
pub struct StateDir {
    calls: Arc<Calls>,
    writes: Arc<Writes>,
    losses: Arc<Losses>,
    ledgers: Arc<Mutex<BTreeMap<&'static str, Arc<dyn Backlog>>>>,
}

/// What a write must outlast once it is reported as done.
#[derive(Clone, Copy, PartialEq)]
pub enum Survives {
    /// This suits data that can be fetched again or is worthless after a reboot.
    Crash,
    PowerLoss,
}

/// A file's content.
pub struct Stored<T> {
    pub data: T,
    /// When [`StateDir::save`] was called for it, however late the write came, or when it was last touched.
    pub modified: Timestamp,
}

/// The file of a [`Ledger`].
pub struct Amended<T, A> {
    pub content: T,
    /// They apply in this order.
    pub amendments: Vec<A>,
}

/// Why a read or a write is not done. Each of these may pass.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Failed { path: PathBuf, cause: Arc<io::Error> },
    #[error("{}: the disk does not answer", path.display())]
    Stalled { path: PathBuf },
    #[error("{}: too many other files are waiting for the disk", path.display())]
    Crowded { path: PathBuf },
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        self.has_kind(io::ErrorKind::NotFound)
    }

    fn has_kind(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Failed { cause, .. } if cause.kind() == kind)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("another agent is using the state directory {}; give each its own `state_dir`", .0.display())]
pub struct InUse(PathBuf);

impl StateDir {
    /// Takes the lock, and removes a dead process's drafts.
    ///
    /// A directory that fails or stalls is no error. It is locked once it can be, and nothing is written before that.
    pub async fn lock(path: &Path) -> Result<Self, InUse> {
        let calls = Arc::new(Calls::new(Files::new(path)));
        let directory = Self {
            writes: Arc::new(Writes::new(calls.clone())),
            calls,
            losses: Arc::default(),
            ledgers: Arc::default(),
        };
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            match directory.call(ITSELF, Access::Lock, Files::claim).await {
                Ok(true) => return Ok(directory),
                Ok(false) if Instant::now() < deadline => sleep(LOCK_SPACING).await,
                Ok(false) => return Err(InUse(path.into())),
                Err(_) => {
                    tokio::spawn(directory.clone().lock_late());
                    return Ok(directory);
                }
            }
        }
    }

    async fn lock_late(self) {
        self.call_until_done(ITSELF, Access::Lock, Files::ensure_locked).await;
    }

    /// Runs `create` on the path of the control socket, until it succeeds. It has no deadline.
    pub async fn create_socket<T: Send + 'static>(&self, create: fn(&Path) -> io::Result<T>) -> T {
        let work = move |files: &Files| {
            files.ensure_locked()?;
            let created = create(&files.path(CONTROL_SOCKET))?;
            files.watch(CONTROL_SOCKET)?;
            Ok(created)
        };
        self.call_until_done(CONTROL_SOCKET, Access::Write, work).await
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.calls.files().path(name)
    }

    /// Gives `None` if there is no such file, or if it cannot be understood. Such a file is set aside, so that the next
    /// write does not destroy it.
    ///
    /// After an error the file may still be whole. Do not replace it with less: see [`Self::read_eventually`].
    pub async fn read<T: DeserializeOwned + Send + 'static>(&self, name: &str) -> Result<Option<Stored<T>>, Error> {
        let file = name.to_owned();
        self.call(name, Access::Read, move |files| files.read(&file)).await
    }

    /// As [`Self::read`], but it has no deadline and tries until it succeeds.
    pub async fn read_eventually<T: DeserializeOwned + Send + 'static>(&self, name: &str) -> Option<Stored<T>> {
        let file = name.to_owned();
        self.call_until_done(name, Access::Read, move |files| files.read(&file)).await
    }

    /// As [`Self::read_eventually`], for the file of a [`Ledger`]. A damaged amendment costs only itself.
    pub async fn read_ledger<T, A>(&self, name: &'static str) -> Option<Amended<T, A>>
    where
        T: DeserializeOwned + Send + 'static,
        A: DeserializeOwned + Send + 'static,
    {
        let stored = self.call_until_done(name, Access::Read, move |files| files.read_amended(name)).await;
        stored.map(|stored| stored.data)
    }

    /// Gives those of the files that can be read, in any order. It gives up on the rest once many have stalled.
    pub async fn read_all<T: DeserializeOwned + Send + 'static>(&self, names: Vec<String>) -> Vec<(String, Stored<T>)> {
        let read = |name: String| async move { (self.read(&name).await, name) };
        let mut reads = stream::iter(names).map(read).buffer_unordered(READS_AT_ONCE);
        let mut found = Vec::new();
        let mut stalled = 0;
        while let Some((outcome, name)) = reads.next().await {
            match outcome {
                Ok(Some(stored)) => found.push((name, stored)),
                Err(Error::Stalled { .. }) => stalled += 1,
                Ok(None) | Err(_) => {}
            }
            if stalled == READS_AT_ONCE {
                break;
            }
        }
        found
    }

    /// The names of the JSON files in a folder, each beginning with `folder/`. A missing folder has none.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let name = folder.to_owned();
        self.call(folder, Access::Read, move |files| files.list(&name)).await
    }

    /// Replaces the file atomically, serializing `data` on another thread.
    ///
    /// The write goes ahead whether or not its handle is kept. It is tried again until it succeeds, or until a later
    /// write of the same file takes its place. A file has one write under way at a time, and holds up no other file.
    pub fn save(&self, name: &str, data: impl Serialize + Send + Sync + 'static, survives: Survives) -> Write {
        self.writes.request(name, Operation::replace(data, survives, Timestamp::now()))
    }

    /// Removes the file, on the same terms as [`Self::save`]. It need not exist.
    pub fn remove(&self, name: &str) -> Write {
        self.writes.request(name, Operation::Remove)
    }

    /// Sets the modification time of what was last saved. If the file is missing, that fails and is not tried again.
    pub fn touch(&self, name: &str, modified: Timestamp) -> Write {
        self.writes.request(name, Operation::Touch { modified })
    }

    /// Waits until each write that was asked for so far has been tried. The caller sets the deadline.
    pub async fn flush(&self) {
        for write in self.writes.unfinished() {
            _ = write.tried().await;
        }
    }

    async fn call_until_done<T: Send + 'static>(
        &self,
        name: &str,
        access: Access,
        work: impl FnOnce(&Files) -> io::Result<T> + Clone + Send + 'static,
    ) -> T {
        loop {
            match self.calls.run(name, access, work.clone()).await {
                Ok(outcome) => return outcome,
                Err(_) => sleep(CALL_AGAIN).await,
            }
        }
    }

    /// The call outlives the deadline in a task, so that its fault lasts until the disk answers.
    async fn call<T: Send + 'static>(
        &self,
        name: &str,
        access: Access,
        work: impl FnOnce(&Files) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let calls = self.calls.clone();
        let file = name.to_owned();
        let task = tokio::spawn(async move { calls.run(&file, access, work).await });
        match timeout(STALLED_AFTER, task).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) | Err(_) => Err(Error::Stalled { path: self.path(name) }),
        }
    }
}

fn is_in_cache(name: &str) -> bool {
    name.split_once('/').is_some_and(|(folder, _)| folder == CACHE_FOLDER)
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

#[cfg(test)]
mod tests;
