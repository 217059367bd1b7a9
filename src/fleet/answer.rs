//! The owner's side of one exchange in `command`.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::warn;

use super::command::{self, Command, OUTCOME_WITHIN, Outcome, Reply, TICKET_LIFE, TICKET_WITHIN};
use super::page::json;
use super::place::{self, Place, Surroundings, ephemeral_node};
use crate::config::fleet::{COMMANDS, Commands};
use crate::store::{Acl, Changes, Connection, Priority, Session, StoreError, Znode};
use crate::telemetry::metrics::METRICS;

/// Carries a command out on this agent.
pub type Executor = Arc<dyn Fn(Command) -> BoxFuture<'static, Outcome> + Send + Sync>;

/// Why `commands: true` obeys nothing.
#[derive(Debug, thiserror::Error)]
#[error(
    "anyone may send commands, since the ACL of {path} lets every client {action}; restrict that ACL, or set \
     `fleet.commands` to `open`"
)]
pub struct Unguarded {
    path: String,
    action: &'static str,
}

/// Whoever may delete the directory could put one with an ACL of their own in its place.
pub async fn check_guard(place: &Place, session: &dyn Session) -> Result<Result<(), Unguarded>, StoreError> {
    if place.settings.commands == Commands::Open {
        return Ok(Ok(()));
    }
    let guards = [
        (place.directory(COMMANDS), 'c', "create nodes there"),
        (place.settings.root.clone(), 'd', "replace the directories in it"),
    ];
    for (path, permission, action) in guards {
        if session.acl(&path).await?.lets_anyone(permission) {
            return Ok(Err(Unguarded { path, action }));
        }
    }
    Ok(Ok(()))
}

/// The answer to one call. It goes on across the connections of its session, as the sender's nodes do.
pub struct Answer {
    pub place: Place,
    pub surroundings: Surroundings,
    pub executor: Executor,
    /// The session that was called.
    pub owner: i64,
    pub call_path: String,
    pub reply_path: String,
    /// It gets an entry whenever the call or its command may have changed.
    pub changes: Arc<Changes>,
}

impl Answer {
    /// Ends by itself, and removes its reply.
    pub async fn run(self) {
        if let Err(StoreError::Refused(cause)) = self.exchange().await {
            warn!(cause, "cannot answer a remote command");
        }
        place::clean_up(self.surroundings.member.link, self.owner, vec![self.reply_path]).await;
    }

    async fn exchange(&self) -> Result<(), StoreError> {
        let admission = self.in_session(|connection| self.admit(connection));
        let Some((acl, guard)) = timeout(TICKET_WITHIN, admission).await.unwrap_or(Ok(None))? else { return Ok(()) };
        let outcome = match guard {
            Ok(()) => self.take_command(&acl).await?,
            Err(unguarded) => Outcome::Forbidden(unguarded.to_string()),
        };
        let is_refused = matches!(outcome, Outcome::Refused(_) | Outcome::Forbidden(_));
        METRICS.fleet_commands.with_label_values(&[if is_refused { "refused" } else { "obeyed" }]).inc();

        // This outlasts the sender's wait even after an error. A second answer to the call would know nothing of this
        // one, and would tell the sender that its command was not obeyed.
        let sender_gives_up = Instant::now() + OUTCOME_WITHIN;
        let reply = Reply::Outcome(outcome);
        let delivery = self.in_session(|connection| self.deliver(connection, &reply, &acl));
        let delivered = timeout_at(sender_gives_up, delivery).await.unwrap_or(Ok(()));
        if delivered.is_err() {
            sleep_until(sender_gives_up).await;
        }
        delivered
    }

    /// Gives the ACL for the replies and the guard's verdict, unless the call has gone.
    async fn admit(&self, connection: Connection) -> Result<Option<(Acl, Result<(), Unguarded>)>, StoreError> {
        if read(&connection, &self.call_path).await?.is_none() {
            return Ok(None);
        }
        let acl = self.place.acl(&connection).await?;
        let guard = check_guard(&self.place, &connection.session).await?;
        Ok(Some((acl, guard)))
    }

    /// Gives out a ticket, and obeys the command that comes with it in time.
    async fn take_command(&self, acl: &Acl) -> Result<Outcome, StoreError> {
        let ticket = command::random();
        let void_at = Instant::now() + TICKET_LIFE;
        let arrival = self.in_session(|connection| self.await_command(connection, ticket, acl));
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

    async fn await_command(&self, connection: Connection, ticket: u64, acl: &Acl) -> Result<Znode, StoreError> {
        self.reply(&connection, &Reply::Ticket(ticket), acl).await?;
        let path = command::command_path(&self.call_path, ticket);
        loop {
            if let Some(node) = read(&connection, &path).await? {
                return Ok(node);
            }
            self.changes.take().await;
        }
    }

    /// Returns once the sender has removed its call.
    async fn deliver(&self, connection: Connection, outcome: &Reply, acl: &Acl) -> Result<(), StoreError> {
        self.reply(&connection, outcome, acl).await?;
        while read(&connection, &self.call_path).await?.is_some() {
            self.changes.take().await;
        }
        Ok(())
    }

    async fn reply(&self, connection: &Connection, reply: &Reply, acl: &Acl) -> Result<(), StoreError> {
        let earlier = place::version_of(&connection.session, &self.reply_path, self.owner).await?;
        self.place.create(connection, &ephemeral_node(&self.reply_path, json(reply)), acl, earlier.as_ref()).await
    }

    async fn in_session<T, F>(&self, step: impl Fn(Connection) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        place::in_session(self.surroundings.member.link.clone(), self.owner, step).await
    }
}

async fn read(connection: &Connection, path: &str) -> Result<Option<Znode>, StoreError> {
    command::read_message(&connection.session.at(Priority::InUse), path).await
}
