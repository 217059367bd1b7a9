//! The instance lists that lookups read. `discovery` is their one writer; readers take no lock.

mod attachments;
pub mod directory;
pub mod endpoints;
pub mod filter;
pub mod join;
pub mod list;
pub mod listed;
pub mod parts;
pub mod pick;
pub mod rank;
mod rendezvous;
pub mod rotation;
pub mod runs;
pub mod selection;
pub mod shares;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::OptionFuture;
use tokio::sync::{Notify, mpsc, watch};

use self::directory::{Directory, Slot, Spelling, View};
use self::filter::Filter;
use self::list::List;
pub use self::parts::Unavailable;
use self::pick::Picker;
use crate::clock::{AtomicMoment, Moment};
use crate::model::Timestamp;
use crate::store::Priority;
use crate::telemetry::metrics::Lookups;

/// How long a lookup waits for a service's first load.
pub const LOAD_WAIT: Duration = Duration::from_secs(3);
/// The writer shows that it runs at least this often.
pub const PULSE: Duration = Duration::from_secs(1);
/// After a longer silence, nothing that the writer confirmed is known to hold.
const WRITER_IS_LATE: Duration = Duration::from_secs(2);

/// The filter of a lookup that asks for nothing special.
pub static NO_FILTER: LazyLock<Filter> = LazyLock::new(Filter::default);

/// Every known name, and the list of each service that is loaded.
///
/// Any thread may read it, and gets a snapshot that stays whole while the writer moves on. A lookup of a service that
/// is not loaded sends the writer a [`Demand`]. The catalog knows no protocol: a front end keeps what it derives from a
/// list as an attachment of a [`selection::Selection`].
pub struct Catalog {
    directory: ArcSwap<Directory>,
    directory_changed: Notify,
    any_change: watch::Sender<()>,
    /// The queue holds a slot at most once for each priority, so the directory's size bounds it.
    demands: mpsc::UnboundedSender<Demand>,
    /// Whether a reader has asked for every service since the writer last looked.
    everything_used: AtomicBool,
    /// The [`Moment`] at which the writer last ran.
    pulse: AtomicMoment,
    /// Only readers use this, and only for picks.
    pub picker: Mutex<Picker>,
}

/// A reader's request for something that is not loaded, or whose priority it has raised.
pub enum Demand {
    Service(Arc<str>),
    Everything,
}

/// What the catalog knows of a name.
pub enum Lookup {
    Found(Arc<List>),
    /// No registry has this name. [`Catalog::list`] shows that as an empty list.
    Unknown,
    /// The first load is under way.
    Loading,
    /// The agent cannot know, for this reason.
    Unavailable(Arc<str>),
}

impl From<Unavailable> for Lookup {
    fn from(unavailable: Unavailable) -> Self {
        match unavailable {
            Unavailable::Loading => Self::Loading,
            Unavailable::Failed(reason) => Self::Unavailable(reason),
        }
    }
}

impl Lookup {
    pub fn count_in(&self, counters: &Lookups) {
        match self {
            Self::Found(_) => counters.found.inc(),
            Self::Unknown => counters.unknown.inc(),
            Self::Loading | Self::Unavailable(_) => counters.unavailable.inc(),
        }
    }
}

/// Every service that the agent holds.
pub struct Everything {
    pub lists: Vec<Arc<List>>,
    /// Whether those are all that exist, but for services that are unreadable or have only just appeared.
    pub complete: bool,
}

impl Catalog {
    /// The receiver is for the writer.
    pub fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<Demand>) {
        let (demands, demanded) = mpsc::unbounded_channel();
        let catalog = Self {
            directory: ArcSwap::default(),
            directory_changed: Notify::new(),
            any_change: watch::Sender::default(),
            demands,
            everything_used: AtomicBool::new(false),
            pulse: AtomicMoment::new(Moment::now()),
            picker: Mutex::default(),
        };
        (Arc::new(catalog), demanded)
    }

    pub fn directory(&self) -> arc_swap::Guard<Arc<Directory>> {
        self.directory.load()
    }

    /// Answers at once. A service that is not loaded starts to load.
    ///
    /// A list is found only if it can answer `filter`, since another filter may need a registry that is not loaded.
    pub fn peek(&self, name: &str, spelling: Spelling, filter: &Filter) -> Lookup {
        let directory = self.directory.load();
        let Some(slot) = directory.find(name, spelling) else {
            let gap = directory.names_are_known().err().or_else(|| directory.parts.choose(filter).standing.gap);
            return gap.map_or(Lookup::Unknown, Lookup::from);
        };
        slot.touch();
        self.demand(slot, Priority::InUse);
        let lookup = match slot.view.load().as_deref() {
            None => directory.why_not_loaded().into(),
            Some(view) => view.lookup(name),
        };
        if let Lookup::Found(list) = &lookup
            && let Some(gap) = list.gap(filter)
        {
            return gap.into();
        }
        lookup
    }

    fn demand(&self, slot: &Slot, priority: Priority) {
        let has_risen = slot.raise_priority(priority);
        if has_risen {
            _ = self.demands.send(Demand::Service(slot.name.clone()));
        }
    }

    /// When the writer last ran, if that is too long ago. Every list is then stale, whatever it says of itself.
    pub fn late_since(&self) -> Option<Moment> {
        let pulse = self.pulse.load();
        (pulse.elapsed() > WRITER_IS_LATE).then_some(pulse)
    }

    /// Waits up to `patience` for a first load, so the answer is `Loading` only past that.
    pub async fn lookup(&self, name: &str, spelling: Spelling, filter: &Filter, patience: Duration) -> Lookup {
        match self.peek(name, spelling, filter) {
            Lookup::Loading => {
                if let Some(slot) = self.directory.load().find(name, spelling) {
                    self.demand(slot, Priority::Awaited);
                }
                let is_settled = |lookup: &Lookup| !matches!(lookup, Lookup::Loading);
                // The box keeps the future small for the lookups that do not wait.
                Box::pin(self.wait(name, spelling, filter, patience, is_settled)).await
            }
            settled => settled,
        }
    }

    /// Waits up to `patience` until every name is known. The error says why some may be missing.
    pub async fn wait_for_names(&self, patience: Duration) -> Result<(), Unavailable> {
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            // Subscribing comes before looking, so no change falls between the two.
            let directory_changed = self.directory_changed.notified();
            let known = self.directory.load().names_are_known();
            if !matches!(known, Err(Unavailable::Loading)) {
                return known;
            }
            if tokio::time::timeout_at(deadline, directory_changed).await.is_err() {
                return Err(Unavailable::Loading);
            }
        }
    }

    /// Waits up to `patience` for the service's index to be other than `index`.
    pub async fn changed(&self, name: &str, filter: &Filter, index: u64, patience: Duration) -> Lookup {
        let differs = |lookup: &Lookup| match lookup {
            Lookup::Found(list) => list.index != index,
            Lookup::Unknown => self.directory.load().index != index,
            Lookup::Loading => false,
            Lookup::Unavailable(_) => true,
        };
        match self.wait(name, Spelling::AsGiven, filter, patience, differs).await {
            Lookup::Loading => self.lookup(name, Spelling::AsGiven, filter, LOAD_WAIT).await,
            settled => settled,
        }
    }

    /// The list that an answer stands for, or why there is none.
    pub fn list(&self, name: &str, lookup: Lookup) -> Result<Arc<List>, Unavailable> {
        match lookup {
            Lookup::Found(list) => Ok(list),
            Lookup::Unknown => {
                let directory = self.directory.load();
                Ok(Arc::new(List::of(name.into(), directory.index, directory.parts.clone())))
            }
            Lookup::Loading => Err(Unavailable::Loading),
            Lookup::Unavailable(reason) => Err(Unavailable::Failed(reason)),
        }
    }

    /// Loads every service, and keeps them all loaded for as long as this is called within the cache's idle time.
    pub fn everything(&self) -> Everything {
        // Reading first spares most calls a write to memory that all threads share.
        if !self.everything_used.load(Relaxed) {
            let was_used = self.everything_used.swap(true, Relaxed);
            if !was_used {
                _ = self.demands.send(Demand::Everything);
            }
        }
        self.cached()
    }

    /// What is loaded now, in the order of the names. It counts as no use.
    pub fn cached(&self) -> Everything {
        let directory = self.directory.load();
        let mut lists = Vec::new();
        let mut complete = directory.is_known;
        for slot in directory.slots() {
            let view = slot.view.load();
            match view.as_deref().filter(|view| !is_loading(view)) {
                Some(view) => lists.extend(view.lists().cloned()),
                None => complete &= slot.is_newcomer(),
            }
        }
        Everything { lists, complete }
    }

    /// Whether [`Self::everything`] would be complete. Services load in order, so until then the last one tells.
    pub fn has_everything(&self) -> bool {
        let directory = self.directory.load();
        let is_loaded = |slot: &Slot| slot.view.load().as_deref().is_some_and(|view| !is_loading(view));
        directory.is_known && directory.slots().rev().all(|slot| is_loaded(slot) || slot.is_newcomer())
    }

    /// Fires after any change to any list or name.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.any_change.subscribe()
    }

    /// Looks the name up after each change, until the answer is `done` or `patience` runs out.
    async fn wait(
        &self,
        name: &str,
        spelling: Spelling,
        filter: &Filter,
        patience: Duration,
        done: impl Fn(&Lookup) -> bool,
    ) -> Lookup {
        let mut deadline = std::pin::pin!(tokio::time::sleep(patience));
        loop {
            // Subscribing comes before looking, so no change falls between the two.
            let directory_changed = self.directory_changed.notified();
            let slot = self.directory.load().find(name, spelling).cloned();
            let slot_changed = slot.as_deref().map(Slot::changed);
            let lookup = self.peek(name, spelling, filter);
            if done(&lookup) || deadline.is_elapsed() {
                return lookup;
            }
            // An old list must not stay alive for the length of a long poll.
            drop(lookup);
            tokio::select! {
                Some(()) = OptionFuture::from(slot_changed) => {}
                () = directory_changed => {}
                () = &mut deadline => {}
            }
        }
    }
}

fn is_loading(view: &View) -> bool {
    view.lists().any(|list| matches!(list.gap(&NO_FILTER), Some(Unavailable::Loading)))
}

/// The writer's side.
impl Catalog {
    pub fn set_directory(&self, directory: Directory) {
        self.directory.store(Arc::new(directory));
        self.directory_changed.notify_waiters();
        self.announce_change();
    }

    /// Shows that the writer runs. It must be called once in each [`PULSE`].
    pub fn beat(&self) {
        self.pulse.store(Moment::now());
    }

    /// Wakes those who follow [`Self::changes`]. The writer calls it after it has changed any slot.
    pub fn announce_change(&self) {
        self.any_change.send_replace(());
    }

    /// Says whether [`Self::everything`] was called since the last call of this.
    pub fn take_everything_used(&self) -> bool {
        self.everything_used.swap(false, Relaxed)
    }
}

/// Hands out indexes. They follow the clock in microseconds, so that none repeats after a restart, and stay below
/// 2^53 until the year 2255.
#[derive(Default)]
pub struct Indexes(u64);

impl Indexes {
    pub fn next(&mut self, now: Timestamp) -> u64 {
        self.0 = (self.0 + 1).max(now.0 * 1000);
        self.0
    }
}
