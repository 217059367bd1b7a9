//! One lookup of one name, which other names cannot hold up.
//!
//! The system's resolver honours nsswitch.conf, but takes a thread for as long as a name server stays silent, so dead
//! names can take all the threads that we allow. A lookup that is late therefore also probes the name server,
//! which takes no thread. A name for which the server answers is given one of the threads that are kept for such names.

use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use dns_lookup::{AddrInfoHints, LookupError, LookupErrorKind, SockType};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::system::Settings;
use super::{Failure, probe};
use crate::blocking::Pool;
use crate::resources::{self, Use};
use crate::turns::Turns;

const MAX_ADDRESSES: usize = 64;
const HEAD_START: Duration = Duration::from_millis(50);
/// A name's first probe has brief turns, so that it soon gets one. It waits as long as the system's resolver would.
static FIRST_PROBES: Probes =
    Probes { turns: Turns::new(32, 8), turn: Duration::from_millis(100), patience: Duration::from_secs(5) };
static LATER_PROBES: Probes =
    Probes { turns: Turns::new(16, 4), turn: Duration::from_millis(500), patience: Duration::from_millis(2500) };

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

/// One kind of probe. The turns limit only how fast they are sent, and an answer that comes after its turn counts.
struct Probes {
    turns: Turns,
    /// The longest that a probe keeps its turn.
    turn: Duration,
    /// How long it waits for each answer.
    patience: Duration,
}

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
    tokio::select! {
        true = probe_server(name, owner, &FIRST_PROBES), if !has_failed => {}
        listed = probe_until_answered(name, owner) => {
            if let Some(addresses) = listed {
                return Ok(addresses);
            }
        }
    }
    ask_system(name, owner, &ANSWERED, &PROMPT).await
}

/// Returns once the name server has answered, or with the addresses once the hosts file has the name.
async fn probe_until_answered(name: &str, owner: &str) -> Option<Vec<IpAddr>> {
    sleep(FIRST_PROBES.turn).await;
    loop {
        // An operator may get round a dead name server by adding the name to the file.
        if let Some(addresses) = in_hosts_file(name).await {
            return Some(addresses);
        }
        let next_probe = Instant::now() + LATER_PROBES.patience;
        if probe_server(name, owner, &LATER_PROBES).await {
            return None;
        }
        sleep_until(next_probe).await;
    }
}

/// Says whether the name server answered.
async fn probe_server(name: &str, owner: &str, probes: &'static Probes) -> bool {
    let turn = probes.turns.take(owner).await;
    let settings = Settings::current(&PROMPT).await;
    let mut asking = pin!(probe::ask(name, &settings, probes.patience));
    let within_turn = timeout(probes.turn, &mut asking).await;
    drop(turn);
    match within_turn {
        Ok(outcome) => outcome.is_ok(),
        Err(_) => asking.await.is_ok(),
    }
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
