//! The exchange by which one agent has another drain, resume or weigh an instance.
//!
//! Every node is ephemeral, and its name starts with the owner's session, so no other process can take it up.
//!
//! 1. The sender creates a call, `commands/SESSION-RANDOM`, which is empty.
//! 2. The owner creates `replies/SESSION-RANDOM` with a new ticket, which is good for [`TICKET_LIFE`] by its own clock.
//! 3. The sender creates the command, `commands/SESSION-RANDOM-TICKET`.
//! 4. The owner uses the ticket up, acts, and replaces its reply with the outcome.
//! 5. The sender deletes its nodes, and then the owner deletes its reply.
//!
//! The ticket is why no command is obeyed late or twice, whatever is cut or paused, and however the hosts' clocks
//! differ. A sender that gives up before step 3 has ordered nothing. One that gives up after it has outwaited the ticket.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::local::{Drain, Order, WeightOverride};
use crate::store::{PacedSession, StoreError, Znode};

pub const TICKET_LIFE: Duration = Duration::from_secs(3);
/// The sender waits this long for a ticket, and then this long for the outcome.
pub const TICKET_WITHIN: Duration = Duration::from_secs(4);
pub const OUTCOME_WITHIN: Duration = Duration::from_secs(11);
const MAX_MESSAGE_BYTES: usize = 12 << 10;
const MAX_REASON_BYTES: usize = 1024;
const MAX_SENDER_BYTES: usize = 256;
const LONGEST_EXPIRY: Duration = Duration::from_secs(366 * 24 * 3600);

/// All that a sender can ask for. An unknown key is refused, since it may be a newer release's condition.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    pub id: String,
    /// It is only the sender's claim.
    pub sender: String,
    action: Action,
    #[serde(default)]
    reason: String,
    /// A span and not a time, since the hosts' clocks may differ.
    expires_in_ms: Option<u64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Drain,
    Resume,
    SetWeight(u32),
    ResetWeight,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidCommand {
    #[error("the command is malformed, or is of a newer release")]
    Malformed,
    #[error("the command's reason, sender or expiry is past its limit")]
    TooLong,
}

/// What the owner's node holds.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Ticket(u64),
    Outcome(Outcome),
}

/// What became of a command.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The order is in force, and the owner's disk and ZooKeeper have it.
    Done,
    /// The order is in force, but this is missing.
    Unconfirmed(String),
    Unrecorded(String),
    /// Nothing has changed, for this reason.
    Refused(String),
    Forbidden(String),
}

impl Command {
    pub fn new(id: &str, order: &Order, sender: &str, now: Moment) -> Self {
        let (action, reason, until) = match order {
            Order::Drain(drain) => (Action::Drain, drain.reason.as_str(), drain.until),
            Order::Resume => (Action::Resume, "", None),
            Order::SetWeight(ordered) => (Action::SetWeight(ordered.weight), ordered.reason.as_str(), ordered.until),
            Order::ResetWeight => (Action::ResetWeight, "", None),
        };
        Self {
            id: id.into(),
            sender: sender[..sender.floor_char_boundary(MAX_SENDER_BYTES)].into(),
            action,
            reason: reason.into(),
            expires_in_ms: until.map(|until| until.since(now).as_millis() as u64),
        }
    }

    pub fn decode(data: &[u8]) -> Result<Self, InvalidCommand> {
        let command: Self = serde_json::from_slice(data).map_err(|_| InvalidCommand::Malformed)?;
        let is_too_long = command.reason.len() > MAX_REASON_BYTES
            || command.sender.len() > MAX_SENDER_BYTES
            || command.expires_in().is_some_and(|span| span > LONGEST_EXPIRY);
        if is_too_long { Err(InvalidCommand::TooLong) } else { Ok(command) }
    }

    fn expires_in(&self) -> Option<Duration> {
        self.expires_in_ms.map(Duration::from_millis)
    }

    pub fn order(&self, now: Moment) -> Order {
        let reason = self.reason.clone();
        let until = self.expires_in().map(|span| now.after(span));
        match self.action {
            Action::Drain => Order::Drain(Drain { reason, until }),
            Action::Resume => Order::Resume,
            Action::SetWeight(weight) => Order::SetWeight(WeightOverride { weight, reason, until }),
            Action::ResetWeight => Order::ResetWeight,
        }
    }
}

/// The name of a call, and of the reply to it.
pub fn call_name(owner: i64, random: u64) -> String {
    format!("{owner:x}-{random:x}")
}

pub fn is_call_for(owner: i64, name: &str) -> bool {
    let random = name.split_once('-').and_then(|(_, random)| u64::from_str_radix(random, 16).ok());
    random.is_some_and(|random| call_name(owner, random) == name)
}

pub fn command_path(call_path: &str, ticket: u64) -> String {
    format!("{call_path}-{ticket:x}")
}

/// A number that no other client can guess.
pub fn random() -> u64 {
    getrandom::u64().unwrap_or_else(|_| fastrand::u64(..))
}

/// Gives a node of the exchange, unless it is missing, persistent, or changed since it was created.
pub async fn read_message(session: &PacedSession, path: &str) -> Result<Option<Znode>, StoreError> {
    let mut found = Err(StoreError::Missing);
    session.read_each(vec![path.into()], MAX_MESSAGE_BYTES, &mut |_, node| found = node).await?;
    match found {
        Ok(node) if node.owner != 0 && node.version == 0 => Ok(Some(node)),
        Ok(_) | Err(StoreError::Missing) => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::page::json;

    #[test]
    fn each_order_arrives_as_it_was_given_whatever_the_owners_clock() {
        let sent = Moment::now();
        let received = sent.after(Duration::from_secs(86_400));
        let orders = |now: Moment| {
            let until = Some(now.after(Duration::from_secs(60)));
            let weight = Order::SetWeight(WeightOverride { weight: 10, reason: "é".repeat(512), until });
            [Order::Drain(Drain { reason: "\u{1}".repeat(1024), until }), Order::Resume, weight, Order::ResetWeight]
        };
        for (given, expected) in orders(sent).iter().zip(orders(received)) {
            let text = json(&Command::new(&"i".repeat(255), given, &"é".repeat(300), sent));
            assert!(text.len() <= MAX_MESSAGE_BYTES);
            assert_eq!(Command::decode(text.as_bytes()).unwrap().order(received), expected);
        }
    }

    #[test]
    fn nothing_else_is_a_command() {
        for rest in [
            r#""action":"remove""#,
            r#""action":{"set_weight":-1}"#,
            r#""action":"drain","exec":["sh"]"#,
            r#""action":"drain","expires_in_ms":18446744073709551615"#,
        ] {
            assert!(Command::decode(format!(r#"{{"id":"a","sender":"b",{rest}}}"#).as_bytes()).is_err(), "{rest}");
        }
    }
}
