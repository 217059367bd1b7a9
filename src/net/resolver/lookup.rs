//! One lookup of one name, which other names cannot hold up.
//!
//! The system's resolver honours nsswitch.conf, but takes a thread for as long as a name server stays silent, so dead
//! names can take all the threads that we allow. A lookup that is late therefore has a scout ask the name server
//! without a thread. A name for which the server answers is given one of the threads that are kept for such names.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use dns_lookup::{AddrInfoHints, LookupErrorKind, SockType};
use tokio::time::{sleep, timeout};

use super::system::Settings;
use super::{Failure, scout};
use crate::blocking::Pool;
use crate::resources::{self, Use};
use crate::turns::Turns;

const MAX_ADDRESSES: usize = 64;
const HEAD_START: Duration = Duration::from_millis(50);
/// Scouts hold a socket each, so the first is brief. A server that is slower has the answer ready for the second.
const FIRST_SCOUT_WAIT: Duration = Duration::from_millis(100);
const LATER_SCOUT_WAIT: Duration = Duration::from_millis(500);
const SCOUT_PAUSE: Duration = Duration::from_secs(2);

const FIRST_TRY_THREADS: usize = 12;
const RETRY_THREADS: usize = 4;
const SCOUTED_THREADS: usize = 7;

/// For calls that may take as long as the resolver's timeouts.
static MAY_HANG: Pool = Pool::new("resolver", FIRST_TRY_THREADS + RETRY_THREADS);
/// For calls that should return at once. Its extra thread reads the system's settings.
static PROMPT: Pool = Pool::new("resolver", SCOUTED_THREADS + 1);

static FIRST_TRIES: Turns = Turns::new(FIRST_TRY_THREADS, 3);
static RETRIES: Turns = Turns::new(RETRY_THREADS, 1);
static SCOUTED: Turns = Turns::new(SCOUTED_THREADS, 3);
static FIRST_SCOUTS: Turns = Turns::new(32, 8);
static LATER_SCOUTS: Turns = Turns::new(16, 4);

/// Starts the first threads, while the host still allows that.
pub fn start_threads() -> io::Result<()> {
    MAY_HANG.start()?;
    PROMPT.start()
}

/// Gives at least one address, or a failure. It has no deadline of its own.
pub async fn look_up(name: &str, owner: &str, has_failed: bool) -> Result<Vec<IpAddr>, Failure> {
    if let Some(addresses) = listed(name).await {
        return Ok(addresses);
    }
    let turns = if has_failed { &RETRIES } else { &FIRST_TRIES };
    tokio::select! {
        outcome = ask_system(name, owner, turns, &MAY_HANG) => outcome,
        outcome = ask_once_scouted(name, owner, has_failed) => outcome,
    }
}

async fn listed(name: &str) -> Option<Vec<IpAddr>> {
    Settings::current(&PROMPT).await.addresses_in_hosts_file(name)
}

async fn ask_once_scouted(name: &str, owner: &str, has_failed: bool) -> Result<Vec<IpAddr>, Failure> {
    sleep(HEAD_START).await;
    let mut is_answered = !has_failed && send_scout(name, owner, &FIRST_SCOUTS, FIRST_SCOUT_WAIT).await;
    while !is_answered {
        // An operator may get round a dead name server by adding the name to the file.
        if let Some(addresses) = listed(name).await {
            return Ok(addresses);
        }
        is_answered = send_scout(name, owner, &LATER_SCOUTS, LATER_SCOUT_WAIT).await;
        if !is_answered {
            sleep(SCOUT_PAUSE).await;
        }
    }
    ask_system(name, owner, &SCOUTED, &PROMPT).await
}

/// Says whether the name server answered within `patience`.
async fn send_scout(name: &str, owner: &str, turns: &'static Turns, patience: Duration) -> bool {
    let _turn = turns.take(owner).await;
    let settings = Settings::current(&PROMPT).await;
    matches!(timeout(patience, scout::ask(name, &settings)).await, Ok(Ok(())))
}

async fn ask_system(
    name: &str,
    owner: &str,
    turns: &'static Turns,
    pool: &'static Pool,
) -> Result<Vec<IpAddr>, Failure> {
    let turn = turns.take(owner).await;
    let name = name.to_owned();
    let call = move || {
        // The turn lasts as long as the call, even if nobody waits for it any more.
        let _turn = turn;
        get_addresses(&name)
    };
    pool.run(call).await
}

/// It blocks.
fn get_addresses(name: &str) -> Result<Vec<IpAddr>, Failure> {
    // The crate's `lookup_host` calls `res_init` after a failure. If that finds no descriptor, glibc crashes at the
    // thread's next lookup.
    let hints = AddrInfoHints { socktype: SockType::Stream.into(), ..AddrInfoHints::default() };
    let error = match dns_lookup::getaddrinfo(Some(name), None, Some(hints)) {
        Ok(found) => {
            let addresses = Vec::from_iter(found.flatten().map(|info| info.sockaddr.ip()).take(MAX_ADDRESSES));
            let none = || Failure::NoSuchName("the name has no address".into());
            return if addresses.is_empty() { Err(none()) } else { Ok(addresses) };
        }
        Err(error) => error,
    };
    // The C library says that a name does not exist when it has no descriptor with which to ask.
    if let Err(shortage) = Use::Check.check_room()
        && resources::is_shortage(&shortage)
    {
        return Err(Failure::Unavailable(shortage.to_string()));
    }
    let is_about_the_name = matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData);
    let cause = io::Error::from(error).to_string();
    Err(if is_about_the_name { Failure::NoSuchName(cause) } else { Failure::Unavailable(cause) })
}
