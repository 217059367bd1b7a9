//! The task that listens for calls to this agent. On an agent that has not opted in, it only waits for a reload.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::answer::{Answer, Executor, check_guard};
use super::command;
use super::place::{self, LONGEST_RETRY, Place, SHORTEST_RETRY, Surroundings};
use crate::backoff::Backoff;
use crate::config::fleet::{COMMANDS, Commands, REPLIES};
use crate::store::{Changes, Connection, PacedSession, Priority, Session, StoreError, WatchKind, below};
use crate::telemetry::faults::{Affected, Indicator, Kind};

/// Further calls get no answer until one of these has ended.
const MAX_EXCHANGES: usize = 256;

pub async fn run(mut surroundings: Surroundings, executor: Executor) {
    let indicator = Indicator::new(Kind::Fleet, "fleet.commands");
    let mut exchanges = Exchanges::new();
    loop {
        let (place, mut connection) = surroundings.now();
        if place.settings.commands == Commands::Ignored || place.settings.overlap.is_some() {
            indicator.clear();
            connection = None;
        }
        let inbox = connection.map(|connection| Inbox {
            session: connection.session.at(Priority::InUse),
            connection,
            place: place.clone(),
            surroundings: surroundings.clone(),
            executor: executor.clone(),
        });
        tokio::select! {
            biased;
            () = surroundings.changed(&place) => {}
            Some(never) = async { Some(Box::pin(inbox?.serve(&indicator, &mut exchanges)).await) } => match never {},
        }
    }
}

/// The listener on one connection.
struct Inbox {
    connection: Connection,
    session: PacedSession,
    place: Place,
    surroundings: Surroundings,
    executor: Executor,
}

/// The exchanges by their call's name. They outlast a connection, so that the next does not answer a call again.
type Exchanges = BTreeMap<String, Running>;

/// An exchange that is under way. Its task ends by itself, so that it always removes its reply.
struct Running {
    changes: Arc<Changes>,
    task: JoinHandle<()>,
}

impl Inbox {
    async fn serve(self, indicator: &Indicator, exchanges: &mut Exchanges) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.listen(indicator, exchanges).await;
            if let StoreError::Refused(cause) = error {
                indicator.raise("remote commands cannot reach this agent", cause, Affected::NO_SERVICE);
            }
            sleep(backoff.next(LONGEST_RETRY).max(SHORTEST_RETRY)).await;
        }
    }

    async fn listen(&self, indicator: &Indicator, exchanges: &mut Exchanges) -> Result<Infallible, StoreError> {
        let directory = self.place.directory(COMMANDS);
        let changes = Arc::new(Changes::default());
        let audited = self.connection.audit.join(changes.clone());
        let _watch = self.session.watch(&directory, WatchKind::Tree, changes.clone()).await?;
        // A call may have gone since the last connection, and then no listing names it.
        for running in exchanges.values() {
            running.changes.add(String::new());
        }
        changes.add(directory.clone());
        loop {
            let mut changed = changes.take().await;
            if changed.contains(&directory) || changed.contains(&self.place.settings.root) {
                self.create_directories().await?;
                for path in [&self.place.settings.root, &directory] {
                    audited.note(path, &self.session.stat(path).await);
                }
                match check_guard(&self.place, &self.session).await? {
                    Ok(()) => indicator.clear(),
                    Err(cause) => indicator.raise("remote commands are refused", cause, Affected::NO_SERVICE),
                }
                let names = self.session.list(&directory).await?;
                changed.extend(names.iter().map(|name| format!("{directory}/{name}")));
            }
            exchanges.retain(|_, running| !running.task.is_finished());
            for name in changed.iter().filter_map(|path| below(path, &directory)) {
                self.dispatch(name, exchanges);
            }
        }
    }

    async fn create_directories(&self) -> Result<(), StoreError> {
        for path in [COMMANDS, REPLIES].map(|name| self.place.directory(name)) {
            if place::is_missing(&self.session, &path).await? {
                self.place.create_directory(&self.connection, &path).await?;
            }
        }
        Ok(())
    }

    /// Passes the news of a node to its exchange, or starts one. Other agents' nodes cost no request.
    fn dispatch(&self, name: &str, exchanges: &mut Exchanges) {
        let call_of_command = name.rsplit_once('-').map_or(name, |(call, _ticket)| call);
        if let Some(running) = exchanges.get(name).or(exchanges.get(call_of_command)) {
            running.changes.add(String::new());
        } else if command::is_call_for(self.session.id(), name) && exchanges.len() < MAX_EXCHANGES {
            let changes = Arc::new(Changes::default());
            let answer = Answer {
                place: self.place.clone(),
                surroundings: self.surroundings.clone(),
                executor: self.executor.clone(),
                owner: self.session.id(),
                call_path: format!("{}/{name}", self.place.directory(COMMANDS)),
                reply_path: format!("{}/{name}", self.place.directory(REPLIES)),
                changes: changes.clone(),
            };
            exchanges.insert(name.into(), Running { changes, task: tokio::spawn(answer.run()) });
        }
    }
}
