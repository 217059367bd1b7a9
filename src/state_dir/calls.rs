//! Running blocking calls on the disk's threads, and showing as one fault all those that fail or stall.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::files::Files;
use super::{Error, STALLED_AFTER, is_in_cache};
use crate::blocking::DISK;
use crate::locked;
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// The cache leaves half of the pool to the other files, however many of its own hang.
const CACHE_THREADS: usize = 32;
/// A healthy disk gains nothing from more calls at once, and each would cost a thread.
const CACHE_TURNS: usize = 2;
/// A slow call gives up its turn after this long, so that it holds up no other file.
const TURN: Duration = Duration::from_millis(100);

/// What a call does to its file, which decides the fault that its failure raises.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Lock,
    Read,
    Write,
    /// A write for which a missing file is no fault.
    Touch,
}

/// The only way to the directory's blocking calls.
pub struct Calls {
    files: Arc<Files>,
    cache_threads: Semaphore,
    cache_turns: Semaphore,
    /// The last call on each of these files failed, or has stalled. The files that matter most come first.
    troubles: Mutex<BTreeMap<(Importance, String), (Access, Error)>>,
    indicator: Indicator,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Importance {
    /// The directory itself and the files directly in it, on which every local service depends for a restart.
    Essential,
    /// The files in folders, which hold copies of what ZooKeeper has.
    Copy,
}

impl Calls {
    pub fn new(files: Files) -> Self {
        Self {
            indicator: Indicator::new(Kind::StateDirectory, files.path("").display()),
            files: Arc::new(files),
            cache_threads: Semaphore::new(CACHE_THREADS),
            cache_turns: Semaphore::new(CACHE_TURNS),
            troubles: Mutex::default(),
        }
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Waits without a deadline. Run it to its end, or a stalled call's thread is no longer counted.
    pub async fn run<T: Send + 'static>(
        &self,
        name: &str,
        access: Access,
        work: impl FnOnce(&Files) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let mut _thread = None;
        let mut turn = None;
        if is_in_cache(name) {
            _thread = self.cache_threads.acquire().await.ok();
            turn = self.cache_turns.acquire().await.ok();
        }
        let files = self.files.clone();
        let mut call = pin!(DISK.run(move || work(&files)));
        let mut in_time = timeout(TURN, &mut call).await;
        drop(turn);
        if in_time.is_err() {
            in_time = timeout(STALLED_AFTER - TURN, &mut call).await;
        }
        let outcome = match in_time {
            Ok(outcome) => outcome,
            Err(_) => {
                self.note(name, access, Some(Error::Stalled { path: self.files.path(name) }));
                call.await
            }
        };
        let outcome = outcome.map_err(|cause| Error::Failed { path: self.files.path(name), cause: Arc::new(cause) });
        let is_expected = |error: &&Error| access == Access::Touch && error.has_kind(io::ErrorKind::NotFound);
        self.note(name, access, outcome.as_ref().err().filter(|error| !is_expected(error)).cloned());
        outcome
    }

    fn note(&self, name: &str, access: Access, trouble: Option<Error>) {
        let importance = if name.contains('/') { Importance::Copy } else { Importance::Essential };
        let key = (importance, name.to_owned());
        let mut troubles = locked(&self.troubles);
        if let Some(error) = trouble {
            troubles.insert(key, (access, error));
        } else if troubles.is_empty() {
            return;
        } else {
            troubles.remove(&key);
            // A folder is listed only at the start, so a call that succeeds in it is the sign that it works again.
            if let Some((folder, _)) = name.rsplit_once('/') {
                troubles.remove(&(Importance::Essential, folder.to_owned()));
            }
        }
        let Some(((importance, _), (access, error))) = troubles.first_key_value() else {
            return self.indicator.clear();
        };
        let summary = match access {
            Access::Lock => "cannot open the state directory",
            Access::Read => "cannot read from the state directory",
            Access::Write | Access::Touch => "cannot write to the state directory",
        };
        let cause = match troubles.len() - 1 {
            0 => error.to_string(),
            others => format!("{error}; other files affected: {others}"),
        };
        let services = if *importance == Importance::Essential { Affected::AllServices } else { Affected::NO_SERVICE };
        self.indicator.raise(summary, cause, services);
    }
}
