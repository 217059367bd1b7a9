//! The one resolver of host names, for DNS answers, templates, checks and ZooKeeper's servers.
//!
//! Names are looked up in the background, once for all who ask, and keep their last addresses while lookups fail.

mod lookup;
mod probe;
pub(super) mod system;
mod table;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, interval_at, sleep, timeout, timeout_at};

pub use self::lookup::start_threads;
pub use self::table::User;
use self::table::{Job, Table};
use crate::locked;
use crate::state_dir::{StateDir, Survives};
use crate::telemetry::faults::Kind;
use crate::telemetry::faults::recurring::{NOTE_EVERY, Recurring};

const FILE: &str = "hosts.json";
const SAVE_SPACING: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(3);
/// The end of a lookup can fall between a caller's look and its wait, so the wait is short.
const PROGRESS_WAIT: Duration = Duration::from_millis(50);
/// A name is refreshed only when someone peeks at it, so what rests on a peek must be made again this often.
const GLIMPSE_LASTS: Duration = Duration::from_secs(1);

/// How often any name's addresses have changed.
static CHANGES: AtomicU64 = AtomicU64::new(0);
static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);
static LOOKUP_ENDED: Notify = Notify::const_new();
static WORTH_SAVING: Notify = Notify::const_new();
static UNRESOLVED: Recurring = Recurring::new(Kind::Resolver, "host names", "a host name cannot be resolved");

/// Why a lookup gave no address.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// The resolver says that the name has none. The other failures say nothing about the name.
    #[error("{0}")]
    NoSuchName(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("the lookup of this name has no answer yet")]
    NoAnswer,
}

/// What is known of a name.
pub struct Resolution {
    /// These come from the last lookup that worked. There are none only if there is a failure.
    pub addresses: Vec<IpAddr>,
    /// Why the addresses may be out of date.
    pub failure: Option<Failure>,
}

/// Taken before a peek, it says for how long the peek's result may be used again. The earlier of two is the lesser.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Glimpse {
    changes: u64,
    taken: Instant,
}

impl Glimpse {
    pub fn now() -> Self {
        Self { changes: CHANGES.load(SeqCst), taken: Instant::now() }
    }

    pub fn is_current(self) -> bool {
        self.changes == CHANGES.load(SeqCst) && self.taken.elapsed() < GLIMPSE_LASTS
    }
}

/// A handle that works on any thread. The lookups that it starts run on the runtime where it was made.
#[derive(Clone)]
pub struct Resolver {
    runtime: Handle,
}

impl Resolver {
    pub fn on_this_runtime() -> Self {
        Self { runtime: Handle::current() }
    }

    /// Gives each known address of a service's hosts, and starts the lookups that are due.
    /// It never waits, but says whether a first answer is about to come.
    pub fn peek<'a>(
        &self,
        service: &str,
        names: impl IntoIterator<Item = &'a str>,
        mut found: impl FnMut(IpAddr),
    ) -> bool {
        let mut table = locked(&TABLE);
        let now = Instant::now();
        let mut is_worth_waiting = false;
        for name in names {
            let job = table.visit(name, User::Instances(service), now, |host| {
                for address in &host.addresses {
                    found(*address);
                }
                is_worth_waiting |= host.is_awaited(now);
            });
            if let Some(job) = job {
                self.runtime.spawn(run_job(job));
            }
        }
        is_worth_waiting
    }

    /// Returns when it is worth peeking again.
    pub async fn progress(&self) {
        _ = timeout(PROGRESS_WAIT, LOOKUP_ENDED.notified()).await;
    }
}

/// Returns the addresses to connect to now. It waits for a lookup until that is `patience` old, or for a little longer if
/// there are no last addresses to fall back on.
pub async fn resolve(name: &str, user: User<'_>, patience: Duration) -> Resolution {
    if let Ok(address) = name.parse() {
        return Resolution { addresses: vec![address], failure: None };
    }
    let job = locked(&TABLE).visit(name, user, Instant::now(), |_| ());
    if let Some(job) = job {
        tokio::spawn(run_job(job));
    }
    loop {
        let lookup_ended = LOOKUP_ENDED.notified();
        let (resolution, wait_until) = locked(&TABLE).resolution(name, patience, Instant::now());
        match wait_until {
            Some(deadline) if Instant::now() < deadline => _ = timeout_at(deadline, lookup_ended).await,
            _ => return resolution,
        }
    }
}

/// Looks a name up until that works or nobody asks for it any more, and shows a fault meanwhile.
async fn run_job(job: Job) {
    tokio::select! {
        () = look_up_until_found(&job) => {}
        () = show_fault_while_wanted(&job) => {}
    }
    locked(&TABLE).finish(&job);
    LOOKUP_ENDED.notify_waiters();
}

async fn look_up_until_found(job: &Job) {
    let mut has_failed = false;
    loop {
        let outcome = lookup::look_up(&job.name, &job.owner, has_failed).await;
        has_failed = outcome.is_err();
        let has_changed = locked(&TABLE).record(&job.name, outcome, Instant::now());
        if has_changed {
            CHANGES.fetch_add(1, SeqCst);
            WORTH_SAVING.notify_one();
        }
        if !has_failed {
            return;
        }
        LOOKUP_ENDED.notify_waiters();
        sleep(RETRY_AFTER).await;
    }
}

async fn show_fault_while_wanted(job: &Job) {
    let mut ticks = interval_at(Instant::now() + NOTE_EVERY, NOTE_EVERY);
    loop {
        ticks.tick().await;
        let Some((failure, services)) = locked(&TABLE).pending_failure(&job.name, Instant::now()) else { return };
        UNRESOLVED.note(format_args!("{}: {failure}", job.name), services.iter().map(String::as_str));
    }
}

/// Takes the last addresses from the previous process, and keeps them for the next.
pub async fn remember(directory: StateDir) {
    if let Some(stored) = directory.read_eventually::<BTreeMap<Arc<str>, Vec<IpAddr>>>(FILE).await {
        locked(&TABLE).restore(stored.data, Instant::now());
        CHANGES.fetch_add(1, SeqCst);
        LOOKUP_ENDED.notify_waiters();
    }
    loop {
        WORTH_SAVING.notified().await;
        let addresses = locked(&TABLE).last_addresses();
        directory.save(FILE, addresses, Survives::PowerLoss);
        sleep(SAVE_SPACING).await;
    }
}
