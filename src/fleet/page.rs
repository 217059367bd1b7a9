//! The nodes that an agent publishes, as a pure codec.
//!
//! All of them are ephemeral children of one directory. Chapter 0 is the agent's roster, which no change of health
//! touches. The other chapters hold its instances that are not registered, and exist only while there are some.
//! A chapter is one page, unless it is too large for a node.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::local::standing::Cause;
use crate::model::Timestamp;

/// Larger nodes are neither written nor decoded.
pub const MAX_PAGE_BYTES: usize = 256 << 10;
pub const ROSTER_CHAPTER: u8 = 0;
/// A change rewrites only its own chapter, and a reader of one service skips most of the others.
const ABSENCE_CHAPTERS: u64 = 32;

/// What one node holds. Readers ignore keys that they do not know.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Page {
    pub agent: Agent,
    pub instances: Vec<Member>,
}

/// An agent, as it describes itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub host: String,
    pub address: Option<String>,
    pub version: String,
    pub zone: Option<String>,
    /// Whether it has opted in to commands.
    pub commands: bool,
}

/// One of an agent's local services.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    pub service: String,
    /// The further names that it registers under, such as Dubbo's interfaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    pub address: String,
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absence: Option<Absence>,
}

/// Why an instance is not registered, and since when by its host's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Absence {
    pub cause: Cause,
    pub since: Timestamp,
}

impl Member {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.service].into_iter().chain(&self.aliases)
    }
}

/// A Bloom filter of service names. A node's name has one, so a reader knows without a request which nodes to skip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NameFilter(u128);

impl NameFilter {
    /// Every filter covers this one, so it selects every node.
    pub const EMPTY: Self = Self(0);

    pub fn of(name: &str) -> Self {
        let hash = hash_of(name);
        // The lowest bits choose the chapter.
        Self(1 << ((hash >> 8) % 128) | 1 << ((hash >> 16) % 128) | 1 << ((hash >> 24) % 128))
    }

    pub fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

fn hash_of(name: &str) -> u64 {
    xxh3_64(name.to_ascii_lowercase().as_bytes())
}

/// A node's name. It tells nothing of a host or a service to a client that may only list the directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageName {
    /// The session that owns the node, so that no two agents ever want one name.
    pub session: i64,
    /// The chapter, and the page's number in it.
    pub position: (u8, u16),
    pub filter: NameFilter,
}

impl PageName {
    /// Takes only the spelling that [`fmt::Display`] gives.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('-');
        let session = u64::from_str_radix(parts.next()?, 16).ok()?.cast_signed();
        let position = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let filter = NameFilter(u128::from_str_radix(parts.next()?, 16).ok()?);
        let name = Self { session, position, filter };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for PageName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { session, position: (chapter, number), filter } = self;
        write!(formatter, "{session:x}-{chapter}-{number}-{:x}", filter.0)
    }
}

/// An instance as a page has it.
#[derive(PartialEq)]
pub struct Item {
    json: Box<str>,
    filter: NameFilter,
}

impl Item {
    pub fn of(member: &Member) -> Self {
        let filter = member.names().fold(0, |bits, name| bits | NameFilter::of(name).0);
        Self { json: json(member).into(), filter: NameFilter(filter) }
    }
}

/// The chapter that has a service's instances while they are not registered.
pub fn absence_chapter(service: &str) -> u8 {
    (1 + hash_of(service) % ABSENCE_CHAPTERS) as u8
}

/// Gives at least one page. Each has at most `max_bytes`, unless one instance alone needs more.
pub fn paginate<'a>(
    agent: &Agent,
    items: impl Iterator<Item = &'a Item>,
    max_bytes: usize,
) -> Vec<(NameFilter, String)> {
    const TAIL: &str = "]}";
    let head = format!(r#"{{"agent":{},"instances":["#, json(agent));
    let mut pages = Vec::new();
    let mut filter = NameFilter::EMPTY;
    let mut text = head.clone();
    for item in items {
        if text.len() > head.len() {
            if text.len() + ",".len() + item.json.len() + TAIL.len() > max_bytes {
                pages.push((filter, text + TAIL));
                filter = NameFilter::EMPTY;
                text = head.clone();
            } else {
                text.push(',');
            }
        }
        text += &item.json;
        filter.0 |= item.filter.0;
    }
    pages.push((filter, text + TAIL));
    pages
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the view's types have only text as keys")
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::local::standing::InstanceState;

    pub fn agent(host: &str) -> Agent {
        Agent { host: host.into(), address: None, version: "1".into(), zone: None, commands: true }
    }

    pub fn member(service: &str, id: &str, port: u16, state: Option<InstanceState>) -> Member {
        let absence = state.map(|state| Absence { cause: Cause::new(state, "why"), since: Timestamp(0) });
        Member {
            id: id.into(),
            service: service.into(),
            aliases: Vec::new(),
            address: "a".into(),
            port: Some(port),
            absence,
        }
    }
}
