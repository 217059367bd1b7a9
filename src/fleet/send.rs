//! The sender's side of the exchange in `command`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::command::{self, Command, OUTCOME_WITHIN, Outcome, Reply, TICKET_LIFE, TICKET_WITHIN};
use super::page::{Page, json};
use super::place::{self, Place, Surroundings, ephemeral_node};
use super::view::{self, Owned, agent_id};
use crate::config::fleet::{COMMANDS, REPLIES};
use crate::model::{Endpoint, closest};
use crate::store::{Acl, Changes, Connection, LinkWatch, NodeSpec, Session, StoreError, Watch, WatchKind};

/// An ambiguous id's error names this many of its hosts.
const NAMED_HOSTS: usize = 8;

/// Why a command has no outcome. Nothing was ordered, unless the text says otherwise.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error(
        "no running agent publishes an instance with the id {id:?}{place}; {advice}. An instance that no agent \
         registers, such as a Java provider, takes no commands"
    )]
    NoOwner { id: String, place: String, advice: String },
    #[error("several agents have an instance with the id {id:?}: {hosts}; choose one with --host")]
    Ambiguous { id: String, hosts: String },
    #[error("the agent on {0} has not opted in to commands; set `fleet.commands` in its agent.yaml")]
    NotOptedIn(String),
    #[error("cannot send the command: {0}")]
    Unreachable(String),
    #[error("ZooKeeper does not let this agent send commands: {0}")]
    NotPermitted(String),
    #[error("too many commands are under way")]
    Busy,
    #[error(
        "the agent on {0} does not answer, so it may be stopped or cut off; it was given no order, and will obey none later"
    )]
    NoAnswer(String),
    #[error(
        "the agent on {0} was given the order, and has not said what became of it; it will not obey it later, and \
         `zoocar fleet` shows whether it did"
    )]
    NoOutcome(String),
}

/// The agent that has an instance.
#[derive(Clone, Debug)]
pub struct Owner {
    pub session: i64,
    pub host: String,
    /// The instance's id there.
    pub id: String,
    pub service: String,
}

impl Owner {
    pub fn agent_id(&self) -> String {
        agent_id(self.session)
    }
}

/// `wanted` is an instance's id or its `address:port`. `host` is an agent's host name, address or id.
pub fn find_owner(pages: &[(i64, Arc<Page>)], wanted: &str, host: Option<&str>) -> Result<Owner, SendError> {
    let mut members = view::members(pages);
    members.retain(|owned| host.is_none_or(|host| is_on(owned, host)));
    let mut found = Vec::from_iter(members.iter().filter(|owned| owned.member.id == wanted));
    if found.is_empty() {
        found.extend(members.iter().filter(|owned| endpoint(owned).is_some_and(|endpoint| endpoint == wanted)));
    }
    match found[..] {
        [] => {
            let place = host.map(|host| format!(" on {host:?}")).unwrap_or_default();
            Err(SendError::NoOwner { id: wanted.into(), place, advice: advice(wanted, &members) })
        }
        [only] if only.agent.commands => Ok(Owner {
            session: only.session,
            host: only.agent.host.clone(),
            id: only.member.id.clone(),
            service: only.member.service.clone(),
        }),
        [only] => Err(SendError::NotOptedIn(only.agent.host.clone())),
        _ => {
            let describe = |owned: &&Owned| format!("{} (agent {})", owned.agent.host, agent_id(owned.session));
            let hosts = Vec::from_iter(found.iter().take(NAMED_HOSTS).map(describe)).join(", ");
            Err(SendError::Ambiguous { id: wanted.into(), hosts })
        }
    }
}

fn is_on(owned: &Owned, host: &str) -> bool {
    let has_address = owned.agent.address.as_deref() == Some(host) || owned.member.address == host;
    owned.agent.host.eq_ignore_ascii_case(host) || has_address || agent_id(owned.session) == host
}

fn endpoint(owned: &Owned) -> Option<String> {
    Some(Endpoint { host: owned.member.address.clone(), port: owned.member.port? }.to_string())
}

fn advice(wanted: &str, members: &[Owned]) -> String {
    if members.iter().any(|owned| owned.member.service.eq_ignore_ascii_case(wanted)) {
        return "that is a service's name, and a command takes one instance's id".into();
    }
    match closest(wanted, members.iter().map(|owned| owned.member.id.as_str())) {
        Some(meant) => format!("its agent may be stopped, or you may mean {meant:?}"),
        None => "its agent may be stopped, and `zoocar fleet` lists the ids".into(),
    }
}

/// One command on its way, with the channel for its outcome. If that is closed in time, nothing is ordered.
pub struct Errand {
    pub owner: Owner,
    pub command: Command,
    pub reply: oneshot::Sender<Result<Outcome, SendError>>,
}

impl Errand {
    /// Returns once the sender's nodes are gone, which may be long after the reply.
    pub async fn run(self, mut surroundings: Surroundings) {
        let (place, Some(connection)) = surroundings.now() else {
            _ = self.reply.send(Err(SendError::Unreachable("ZooKeeper is out of reach".into())));
            return;
        };
        let name = command::call_name(self.owner.session, command::random());
        let exchange = Exchange {
            call_path: format!("{}/{name}", place.directory(COMMANDS)),
            reply_path: format!("{}/{name}", place.directory(REPLIES)),
            place,
            link: surroundings.member.link,
            sender: connection.session.id(),
            owner: self.owner.session,
            changes: Arc::default(),
            has_called: AtomicBool::new(false),
        };
        let mut paths = vec![exchange.call_path.clone()];
        let outcome = exchange.run(&self, &mut paths).await;
        _ = self.reply.send(outcome);
        place::clean_up(exchange.link, exchange.sender, paths).await;
    }
}

/// It goes on across the connections of the sender's session.
struct Exchange {
    place: Place,
    link: LinkWatch,
    sender: i64,
    owner: i64,
    call_path: String,
    reply_path: String,
    changes: Arc<Changes>,
    /// Whether ZooKeeper has taken the call. Until then, silence is no fault of the owner's.
    has_called: AtomicBool,
}

impl Exchange {
    /// Adds the command's path to `paths` before a node may be there.
    async fn run(&self, errand: &Errand, paths: &mut Vec<String>) -> Result<Outcome, SendError> {
        let host = || errand.owner.host.clone();
        let call = place::in_session(self.link.clone(), self.sender, |connection| self.call(connection));
        let (ticket, acl, _watch) = match timeout(TICKET_WITHIN, call).await {
            Ok(Ok((Reply::Ticket(ticket), acl, watch))) if !errand.reply.is_closed() => (ticket, acl, watch),
            Ok(Ok((Reply::Outcome(outcome), ..))) => return Ok(outcome),
            Ok(Err(StoreError::Refused(cause))) => return Err(SendError::NotPermitted(cause)),
            Ok(Err(error)) => return Err(SendError::Unreachable(error.to_string())),
            Err(_) if !self.has_called.load(Relaxed) => {
                return Err(SendError::Unreachable("ZooKeeper does not answer".into()));
            }
            Ok(Ok(_)) | Err(_) => return Err(SendError::NoAnswer(host())),
        };

        let ticketed = Instant::now();
        let command = ephemeral_node(&command::command_path(&self.call_path, ticket), json(&errand.command));
        paths.push(command.path.clone());
        let step = |connection| self.order(connection, &command, &acl);
        let order = place::in_session(self.link.clone(), self.sender, step);
        if let Ok(Ok(outcome)) = timeout_at(ticketed + OUTCOME_WITHIN, order).await {
            return Ok(outcome);
        }
        // The caller may act on the failure at once, so it hears of that only when the ticket is void.
        sleep_until(ticketed + TICKET_LIFE).await;
        Err(SendError::NoOutcome(host()))
    }

    /// Gives the owner's first reply, and the ACL for the command.
    ///
    /// The caller keeps the watch, since its removal could overtake the next one on the same path.
    async fn call(&self, connection: Connection) -> Result<(Reply, Acl, Watch), StoreError> {
        let acl = self.place.acl(&connection).await?;
        self.create(&connection, &ephemeral_node(&self.call_path, ""), &acl).await?;
        self.has_called.store(true, Relaxed);
        let watch = self.watch_reply(&connection).await?;
        Ok((self.next_reply(&connection).await?, acl, watch))
    }

    async fn order(&self, connection: Connection, command: &NodeSpec, acl: &Acl) -> Result<Outcome, StoreError> {
        self.create(&connection, command, acl).await?;
        let _watch = self.watch_reply(&connection).await?;
        loop {
            if let Reply::Outcome(outcome) = self.next_reply(&connection).await? {
                return Ok(outcome);
            }
            self.changes.take().await;
        }
    }

    /// An earlier connection may have created the node already.
    async fn create(&self, connection: &Connection, node: &NodeSpec, acl: &Acl) -> Result<(), StoreError> {
        place::unless_raced(self.place.create(connection, node, acl, None).await)
    }

    async fn watch_reply(&self, connection: &Connection) -> Result<Watch, StoreError> {
        connection.session.watch(&self.reply_path, WatchKind::Tree, self.changes.clone()).await
    }

    /// Waits until there is a reply. Only the owner's session can give one.
    async fn next_reply(&self, connection: &Connection) -> Result<Reply, StoreError> {
        loop {
            self.changes.take_now();
            if let Some(node) = command::read_message(&connection.session, &self.reply_path).await?
                && node.owner == self.owner
                && let Ok(reply) = serde_json::from_slice(&node.data)
            {
                return Ok(reply);
            }
            self.changes.take().await;
        }
    }
}
