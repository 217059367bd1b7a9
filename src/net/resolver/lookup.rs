//! One lookup of one name, which other names cannot hold up.
//!
//! The system's resolver honours nsswitch.conf, but takes a thread for as long as a name server stays silent, so dead
//! names can take all the threads that we allow. A lookup that is late therefore also probes the name server,
//! which takes no thread. A name for which the server answers is given one of the threads that are kept for such names.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use dns_lookup::{AddrInfoHints, LookupError, LookupErrorKind, SockType};
use tokio::time::{sleep, timeout};

use super::system::Settings;
use super::{Failure, probe};
use crate::blocking::Pool;
use crate::resources::{self, Use};
use crate::turns::Turns;

const MAX_ADDRESSES: usize = 64;
const HEAD_START: Duration = Duration::from_millis(50);
/// Probes hold a socket each, so the first is brief. A server that is slower has the answer ready for the second.
const FIRST_PROBE_WAIT: Duration = Duration::from_millis(100);
const LATER_PROBE_WAIT: Duration = Duration::from_millis(500);
const PROBE_PAUSE: Duration = Duration::from_secs(2);

const FIRST_TRY_THREADS: usize = 12;
const RETRY_THREADS: usize = 4;
const ANSWERED_THREADS: usize = 7;

/// This pool runs calls that may take as long as the resolver's timeouts.
static MAY_HANG: Pool = Pool::new("resolver", FIRST_TRY_THREADS + RETRY_THREADS);
/// This pool runs calls that should return at once. Its extra thread reads the system's settings.
static PROMPT: Pool = Pool::new("resolver", ANSWERED_THREADS + 1);

static FIRST_TRIES: Turns = Turns::new(FIRST_TRY_THREADS, 3);
static RETRIES: Turns = Turns::new(RETRY_THREADS, 1);
static ANSWERED: Turns = Turns::new(ANSWERED_THREADS, 3);
static FIRST_PROBES: Turns = Turns::new(32, 8);
static LATER_PROBES: Turns = Turns::new(16, 4);

/// Starts the first threads, while the host still allows that.
pub fn start_threads() -> io::Result<()> {
    MAY_HANG.start()?;
    PROMPT.start()
}

/// Gives at least one address, or a failure. It has no deadline of its own.
pub async fn look_up(name: &str, owner: &str, has_failed: bool) -> Result<Vec<IpAddr>, Failure> {
    if let Some(addresses) = in_hosts_file(name).await {
        return Ok(addresses);
    }
    let turns = if has_failed { &RETRIES } else { &FIRST_TRIES };
    tokio::select! {
        outcome = ask_system(name, owner, turns, &MAY_HANG) => outcome,
        outcome = ask_once_answered(name, owner, has_failed) => outcome,
    }
}

async fn in_hosts_file(name: &str) -> Option<Vec<IpAddr>> {
    Settings::current(&PROMPT).await.addresses_in_hosts_file(name)
}

/// Asks the system only after the name server has answered a probe.
async fn ask_once_answered(name: &str, owner: &str, has_failed: bool) -> Result<Vec<IpAddr>, Failure> {
    sleep(HEAD_START).await;
    let mut is_answered = false;
    if !has_failed {
        is_answered = probe_server(name, owner, &FIRST_PROBES, FIRST_PROBE_WAIT).await;
    }
    while !is_answered {
        // An operator may get round a dead name server by adding the name to the file.
        if let Some(addresses) = in_hosts_file(name).await {
            return Ok(addresses);
        }
        is_answered = probe_server(name, owner, &LATER_PROBES, LATER_PROBE_WAIT).await;
        if !is_answered {
            sleep(PROBE_PAUSE).await;
        }
    }
    ask_system(name, owner, &ANSWERED, &PROMPT).await
}

/// Says whether the name server answered within `patience`.
async fn probe_server(name: &str, owner: &str, turns: &'static Turns, patience: Duration) -> bool {
    let _turn = turns.take(owner).await;
    let settings = Settings::current(&PROMPT).await;
    let outcome = timeout(patience, probe::ask(name, &settings)).await;
    matches!(outcome, Ok(Ok(())))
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

/// Calls the system's resolver. It blocks.
fn get_addresses(name: &str) -> Result<Vec<IpAddr>, Failure> {
    // The crate's `lookup_host` calls `res_init` after a failure. If that finds no descriptor, glibc crashes at the
    // thread's next lookup.
    let hints = AddrInfoHints { socktype: SockType::Stream.into(), ..AddrInfoHints::default() };
    let found = dns_lookup::getaddrinfo(Some(name), None, Some(hints)).map_err(classify)?;
    let addresses: Vec<IpAddr> = found.flatten().map(|info| info.sockaddr.ip()).take(MAX_ADDRESSES).collect();
    if addresses.is_empty() {
        return Err(Failure::NoSuchName("the name has no address".into()));
    }
    Ok(addresses)
}

fn classify(error: LookupError) -> Failure {
    // The C library says that a name does not exist when it has no descriptor with which to ask.
    if let Err(shortage) = Use::Check.check_room()
        && resources::is_shortage(&shortage)
    {
        return Failure::Unavailable(shortage.to_string());
    }
    let is_about_the_name = matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData);
    let cause = io::Error::from(error).to_string();
    if is_about_the_name { Failure::NoSuchName(cause) } else { Failure::Unavailable(cause) }
}
