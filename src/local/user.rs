//! The local user behind a connection.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use arrayvec::ArrayString;
use nix::unistd;
use tokio::time::{Instant, timeout};

use crate::blocking::Pool;
use crate::config::listeners::UserId;
use crate::health::sock_diag::SockDiag;
use crate::locked;
use crate::net::ends::Ends;

const NAME_WITHIN: Duration = Duration::from_millis(500);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 1024;

/// The user database may be a directory server, which can stall.
static DATABASE: Pool = Pool::new("users", 4);
/// The name of each user id, and when it was asked for. An outage of the database thus costs no running job its lease.
static NAMES: Mutex<BTreeMap<u32, (Instant, Option<Name>)>> = Mutex::new(BTreeMap::new());

/// A user with a longer name is known only by id.
type Name = ArrayString<64>;

/// A user of this host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct User {
    id: u32,
    name: Option<Name>,
}

impl User {
    #[cfg(test)]
    pub fn new(id: u32, name: Option<&str>) -> Self {
        Self { id, name: name.map(|name| Name::from(name).unwrap()) }
    }

    /// Gives the owner of the socket at the far end, unless that is closed or outside this network namespace.
    pub async fn behind(ends: Ends) -> Option<Self> {
        let id = SockDiag::open().ok()?.owner(ends.remote, ends.local).ok()??;
        Some(Self::with_id(id).await)
    }

    pub async fn with_id(id: u32) -> Self {
        Self { id, name: name_of(id).await }
    }

    pub fn is(&self, written: &UserId) -> bool {
        match written {
            UserId::Number(id) => self.id == *id,
            UserId::Name(name) => self.name.as_deref() == Some(name),
        }
    }
}

impl fmt::Display for User {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.name {
            Some(name) => write!(formatter, "{name} (uid {})", self.id),
            None => write!(formatter, "with uid {}", self.id),
        }
    }
}

/// If the database fails or is slow, its last answer stands.
async fn name_of(id: u32) -> Option<Name> {
    let remembered = locked(&NAMES).get(&id).copied();
    if let Some((asked_at, name)) = remembered
        && asked_at.elapsed() < ASK_AGAIN_AFTER
    {
        return name;
    }
    let name = match timeout(NAME_WITHIN, DATABASE.run(move || unistd::User::from_uid(id.into()))).await {
        Ok(Ok(user)) => user.and_then(|user| Name::from(&user.name).ok()),
        Ok(Err(_)) | Err(_) => remembered?.1,
    };
    let mut names = locked(&NAMES);
    if names.len() >= MAX_REMEMBERED {
        names.pop_last();
    }
    names.insert(id, (Instant::now(), name));
    name
}
