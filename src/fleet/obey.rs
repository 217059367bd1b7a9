//! The owner's side of the exchange in `command`. On an agent that has not opted in, it only waits for a reload.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::warn;

use super::command::{self, Command, OUTCOME_WITHIN, Outcome, Reply, TICKET_LIFE};
use super::page::json;
use super::place::{self, LONGEST_RETRY, Place, SHORTEST_RETRY, Surroundings, ephemeral_node};
use crate::backoff::Backoff;
use crate::config::fleet::{COMMANDS, Commands, REPLIES};
use crate::store::{Acl, Changes, Connection, PacedSession, Priority, Session, StoreError, WatchKind, below};
use crate::telemetry::faults::{Affected, Indicator, Kind};
use crate::telemetry::metrics::METRICS;

/// Further calls get no answer until one of these has ended.
const MAX_EXCHANGES: usize = 256;

/// Carries a command out on this agent.
pub type Executor = Arc<dyn Fn(Command) -> BoxFuture<'static, Outcome> + Send + Sync>;

/// Why `commands: true` obeys nothing.
#[derive(Debug, thiserror::Error)]
#[error(
    "anyone may send commands, since the ACL of {path} lets every client {action}; restrict that ACL, or set \
     `fleet.commands` to `open`"
)]
struct Unguarded {
    path: String,
    action: &'static str,
}

pub async fn run(mut surroundings: Surroundings, executor: Executor) {
    let indicator = Indicator::new(Kind::Fleet, "fleet.commands");
    loop {
        let (place, mut connection) = surroundings.now();
        if place.settings.commands == Commands::Ignored || place.settings.overlap.is_some() {
            indicator.clear();
            connection = None;
        }
        let inbox = connection.map(|connection| {
            Arc::new(Inbox {
                session: connection.session.at(Priority::InUse),
                connection,
                place: place.clone(),
                surroundings: surroundings.clone(),
                executor: executor.clone(),
            })
        });
        tokio::select! {
            biased;
            () = surroundings.changed(&place) => {}
            Some(never) = async { Some(Box::pin(inbox?.serve(&indicator)).await) } => match never {},
        }
    }
}

/// What the exchanges on one connection share.
struct Inbox {
    connection: Connection,
    session: PacedSession,
    place: Place,
    surroundings: Surroundings,
    executor: Executor,
}

/// An exchange that is under way. Its task ends by itself, so that it always removes its reply.
struct Running {
    changes: Arc<Changes>,
    task: JoinHandle<()>,
}

impl Inbox {
    async fn serve(self: Arc<Self>, indicator: &Indicator) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.listen(indicator).await;
            if let StoreError::Refused(cause) = error {
                indicator.raise("remote commands cannot reach this agent", cause, Affected::NO_SERVICE);
            }
            sleep(backoff.next(LONGEST_RETRY).max(SHORTEST_RETRY)).await;
        }
    }

    async fn listen(self: &Arc<Self>, indicator: &Indicator) -> Result<Infallible, StoreError> {
        let directory = self.place.directory(COMMANDS);
        let changes = Arc::new(Changes::default());
        let audited = self.connection.audit.join(changes.clone());
        let _watch = self.session.watch(&directory, WatchKind::Tree, changes.clone()).await?;
        let mut exchanges = BTreeMap::<String, Running>::new();
        changes.add(directory.clone());
        loop {
            let mut changed = changes.take().await;
            if changed.contains(&directory) || changed.contains(&self.place.settings.root) {
                self.create_directories().await?;
                for path in [&self.place.settings.root, &directory] {
                    audited.note(path, &self.session.stat(path).await);
                }
                match self.check_guard().await? {
                    Ok(()) => indicator.clear(),
                    Err(cause) => indicator.raise("remote commands are refused", cause, Affected::NO_SERVICE),
                }
                let names = self.session.list(&directory).await?;
                changed.extend(names.iter().map(|name| format!("{directory}/{name}")));
            }
            exchanges.retain(|_, running| !running.task.is_finished());
            for name in changed.iter().filter_map(|path| below(path, &directory)) {
                self.dispatch(name, &mut exchanges);
            }
        }
    }

    async fn create_directories(&self) -> Result<(), StoreError> {
        for path in [COMMANDS, REPLIES].map(|name| self.place.directory(name)) {
            if place::is_missing(&self.session, &path).await? {
                let acl = self.place.acl(&self.connection).await?;
                self.place.create_directory(&self.connection, &path, &acl).await?;
            }
        }
        Ok(())
    }

    /// Passes the news of a node to its exchange, or starts one. Other agents' nodes cost no request.
    fn dispatch(self: &Arc<Self>, name: &str, exchanges: &mut BTreeMap<String, Running>) {
        let call_of_command = name.rsplit_once('-').map_or(name, |(call, _ticket)| call);
        if let Some(running) = exchanges.get(name).or(exchanges.get(call_of_command)) {
            running.changes.add(String::new());
        } else if command::is_call_for(self.session.id(), name) && exchanges.len() < MAX_EXCHANGES {
            let changes = Arc::new(Changes::default());
            let task = tokio::spawn(self.clone().answer(name.to_owned(), changes.clone()));
            exchanges.insert(name.into(), Running { changes, task });
        }
    }

    /// Whoever may delete the directory could put one with an ACL of their own in its place.
    async fn check_guard(&self) -> Result<Result<(), Unguarded>, StoreError> {
        if self.place.settings.commands == Commands::Open {
            return Ok(Ok(()));
        }
        let guards = [
            (self.place.directory(COMMANDS), 'c', "create nodes there"),
            (self.place.settings.root.clone(), 'd', "replace the directories in it"),
        ];
        for (path, permission, action) in guards {
            if self.session.acl(&path).await?.lets_anyone(permission) {
                return Ok(Err(Unguarded { path, action }));
            }
        }
        Ok(Ok(()))
    }

    async fn answer(self: Arc<Self>, name: String, changes: Arc<Changes>) {
        let call_path = format!("{}/{name}", self.place.directory(COMMANDS));
        let reply_path = format!("{}/{name}", self.place.directory(REPLIES));
        let Ok(Some(_)) = command::read_message(&self.session, &call_path).await else { return };
        if let Err(StoreError::Refused(cause)) = self.exchange(&call_path, &reply_path, &changes).await {
            warn!(cause, "cannot answer a remote command");
        }
        place::clean_up(self.surroundings.member.link.clone(), self.session.id(), vec![reply_path]).await;
    }

    async fn exchange(&self, call_path: &str, reply_path: &str, changes: &Changes) -> Result<(), StoreError> {
        let acl = self.place.acl(&self.connection).await?;
        let outcome = match self.check_guard().await? {
            Ok(()) => self.take_command(call_path, reply_path, &acl, changes).await?,
            Err(unguarded) => Outcome::Forbidden(unguarded.to_string()),
        };
        let is_refused = matches!(outcome, Outcome::Refused(_) | Outcome::Forbidden(_));
        METRICS.fleet_commands.with_label_values(&[if is_refused { "refused" } else { "obeyed" }]).inc();
        self.reply(reply_path, &Reply::Outcome(outcome), &acl).await?;
        let hung_up = async {
            while command::read_message(&self.session, call_path).await?.is_some() {
                changes.take().await;
            }
            Ok(())
        };
        timeout(OUTCOME_WITHIN, hung_up).await.unwrap_or(Ok(()))
    }

    /// Gives out a ticket, and obeys the command that comes with it in time.
    async fn take_command(
        &self,
        call_path: &str,
        reply_path: &str,
        acl: &Acl,
        changes: &Changes,
    ) -> Result<Outcome, StoreError> {
        let ticket = command::random();
        let void_at = Instant::now() + TICKET_LIFE;
        self.reply(reply_path, &Reply::Ticket(ticket), acl).await?;
        let path = command::command_path(call_path, ticket);
        let arrival = async {
            loop {
                changes.take().await;
                if let Some(node) = command::read_message(&self.session, &path).await? {
                    return Ok(node);
                }
            }
        };
        let arrived = timeout_at(void_at, arrival).await;
        // A process that was paused may find the command and the timer ready at once.
        let node = match arrived {
            Ok(node) if Instant::now() < void_at => node?,
            _ => return Ok(Outcome::Refused("the command did not reach it in time, so it was not obeyed".into())),
        };
        // A reload may have opted out since the call.
        if self.surroundings.config().fleet != self.place.settings {
            return Ok(Outcome::Refused("its `fleet` settings have just changed".into()));
        }
        match Command::decode(&node.data) {
            Ok(command) => Ok((self.executor)(command).await),
            Err(invalid) => Ok(Outcome::Refused(invalid.to_string())),
        }
    }

    async fn reply(&self, path: &str, reply: &Reply, acl: &Acl) -> Result<(), StoreError> {
        let earlier = place::version_of(&self.session, path, self.session.id()).await?;
        self.place.create(&self.connection, &ephemeral_node(path, json(reply)), acl, earlier.as_ref()).await
    }
}
