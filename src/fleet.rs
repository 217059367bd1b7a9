//! The fleet view: what each agent tells the others through ZooKeeper, and the commands that they send each other.
//!
//! `announce` and `publish` write this agent's pages, `follow` reads those of others while someone asks, and `view`
//! joins them with the registries' lists. `command` describes the exchange between `send` and `answer`, which
//! `obey` starts for each call.

mod announce;
mod announcement;
mod answer;
mod command;
mod damper;
mod follow;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod obey;
mod page;
mod place;
mod publish;
mod send;
pub mod view;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::{Instant, sleep};

pub use self::announce::host_name;
pub use self::answer::Executor;
pub use self::command::{Command, Outcome};
use self::follow::Reader;
pub use self::follow::{Snapshot, idle_time};
use self::page::NameFilter;
use self::place::Surroundings;
use self::publish::{Publisher, Record};
use self::send::Errand;
pub use self::send::{Owner, SendError};
use crate::clock::Moment;
use crate::config::Live;
use crate::ensembles::EnsemblesWatch;
use crate::local::{Local, Order};
use crate::state_dir::StateDir;

const MAX_ERRANDS: usize = 256;
/// The view shows a change within this time.
const VIEW_LAG: Duration = Duration::from_millis(800);

/// The handle on the view's tasks, which run on the thread that started them. Any thread may use it.
pub struct Fleet {
    reader: Arc<Reader>,
    surroundings: Surroundings,
    engine: Handle,
    errands: Arc<Semaphore>,
}

/// The pages for one question.
pub struct Reading {
    pub snapshot: Arc<Snapshot>,
    /// Why some pages may be missing from it altogether.
    pub gap: Option<String>,
}

/// The view lives on the ensemble of the `zookeeper` section.
pub fn start(config: Live, ensembles: EnsemblesWatch, local: Local, directory: StateDir) -> Fleet {
    let surroundings = Surroundings::new(ensembles);
    let reader = Arc::new(Reader::default());
    tokio::spawn(reader.clone().run(surroundings.clone(), config.clone()));
    tokio::spawn(publish(surroundings.clone(), config, local, directory));
    Fleet { reader, surroundings, engine: Handle::current(), errands: Arc::new(Semaphore::new(MAX_ERRANDS)) }
}

async fn publish(surroundings: Surroundings, config: Live, local: Local, directory: StateDir) {
    let inherited = Record::load(&directory).await;
    let (announcements, announced) = watch::channel(None);
    let announcing = announce::run(config, local, inherited.absences.clone(), announcements);
    let mut first = announced.clone();
    let publishing = async {
        // Until then, the publisher would take the last process's pages for unwanted, and leave a gap in the view.
        _ = first.changed().await;
        Publisher::new(announced, directory, inherited).run(surroundings).await;
    };
    tokio::join!(announcing, publishing);
}

impl Fleet {
    /// From now on `executor` gets the commands for this agent, whenever its settings opt in.
    pub fn obey(&self, executor: Executor) {
        self.engine.spawn(obey::run(self.surroundings.clone(), executor));
    }

    /// Gives the pages about one service, or all pages. They stay loaded for [`idle_time`].
    pub async fn read(&self, service: Option<&str>) -> Reading {
        let interest = service.map_or(NameFilter::EMPTY, NameFilter::of);
        let snapshot = self.reader.ask(interest).await;
        let mut gap = None;
        if !snapshot.answers(interest) {
            gap = Some(snapshot.error.clone().unwrap_or_else(|| "ZooKeeper has not answered yet".into()));
        }
        Reading { snapshot, gap }
    }

    /// The receiver fires after any change to the pages that are loaded.
    pub fn changes(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.reader.changes()
    }

    /// Has the agent of an instance obey an order, and waits for a bounded time until it has.
    ///
    /// If several agents have the id, `host` must choose one by its host name, address or id.
    pub async fn send(
        &self,
        id: &str,
        host: Option<&str>,
        order: &Order,
        sender: &str,
    ) -> Result<(Owner, Outcome), SendError> {
        let given = Moment::now();
        let permit = self.errands.clone().try_acquire_owned().map_err(|_| SendError::Busy)?;
        let owner = self.find_owner(id, host).await?;
        let (reply, outcome) = oneshot::channel();
        let errand = Errand { command: Command::new(&owner.id, order, sender, given), owner: owner.clone(), reply };
        let surroundings = self.surroundings.clone();
        self.engine.spawn(async move {
            errand.run(surroundings).await;
            drop(permit);
        });
        let outcome = outcome.await.map_err(|_| SendError::NoOutcome(owner.host.clone()))?;
        Ok((owner, outcome?))
    }

    /// The instance or the opt-in may be newer than the view, so a failure stands only once the view has had its time.
    async fn find_owner(&self, id: &str, host: Option<&str>) -> Result<Owner, SendError> {
        let deadline = Instant::now() + VIEW_LAG;
        loop {
            let Reading { snapshot, gap } = self.read(None).await;
            if let Some(cause) = gap.or(snapshot.error.clone()) {
                return Err(SendError::Unreachable(cause));
            }
            let found = send::find_owner(&snapshot.pages, id, host);
            if found.is_ok() || Instant::now() >= deadline {
                return found;
            }
            sleep(VIEW_LAG / 4).await;
        }
    }
}
