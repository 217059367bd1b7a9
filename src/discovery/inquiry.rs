//! Putting a layout's questions to instances, for what ZooKeeper does not hold.
//!
//! The process asks each question once, whichever services need it, and keeps the answer across connections.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Client, StatusCode};
use tokio::time::{Instant, sleep_until, timeout};

use crate::backoff::Backoff;
use crate::layout::{DecodeError, Question};
use crate::locked;
use crate::model::Endpoint;
use crate::net::resolver::{self, User};
use crate::turns::Turns;

const TURN_WAIT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// An attempt fails only when this many instances have, so that one which is down does not decide it.
const CALLS_PER_ATTEMPT: usize = 4;
const LOOKUP_WAIT: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 2 << 20;
/// Beyond either of these, the answers that were used longest ago are forgotten.
const MAX_REMEMBERED: usize = 4096;
const MAX_REMEMBERED_BYTES: usize = 16 << 20;

/// The calls under way, shared between services.
static TURNS: Turns = Turns::new(8, 2);
static INQUIRIES: Mutex<BTreeMap<String, Inquiry>> = Mutex::new(BTreeMap::new());
/// It trusts no CA, which spares it from reading the system's.
static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    builder.http2_prior_knowledge().pool_max_idle_per_host(0).tls_certs_only([]).build()
});

/// A reply that has passed its question's check, or why the last attempt brought none.
pub type Outcome = Result<Bytes, Arc<InquiryError>>;

/// Why one attempt brought no answer.
#[derive(Debug, thiserror::Error)]
pub enum InquiryError {
    #[error("too many other providers are being asked")]
    Busy,
    #[error("{0}: {1}")]
    Call(Endpoint, CallError),
}

/// Why a call to one instance brought no answer. No message quotes the reply.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("it has no address that may be called")]
    NoAddress,
    #[error("no reply within {} s", CALL_TIMEOUT.as_secs())]
    Timeout,
    #[error("{}", anyhow::Chain::new(.0).last().unwrap_or(.0))]
    Transport(#[from] reqwest::Error),
    #[error("the HTTP client could not be set up")]
    NoClient,
    #[error("HTTP {0}")]
    Status(StatusCode),
    #[error("the reply is over the limit of {} MiB", MAX_REPLY_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Reply(#[from] DecodeError),
}

/// What has become of one question.
struct Inquiry {
    outcome: Option<Outcome>,
    last_used: Instant,
    /// Whoever holds this makes the next attempt.
    schedule: Arc<tokio::sync::Mutex<Schedule>>,
}

#[derive(Default)]
struct Schedule {
    backoff: Backoff,
    last_ended: Option<Instant>,
    pause: Duration,
}

/// The outcome of the last attempt at a question, if one has ended.
pub fn last_outcome(key: &str) -> Option<Outcome> {
    with_inquiry(key, |inquiry| inquiry.outcome.clone())
}

/// Returns once a further attempt at the question has ended, which may be another service's.
pub async fn attempt(question: &Question, service: &str) {
    let began = Instant::now();
    let schedule = with_inquiry(&question.key, |inquiry| inquiry.schedule.clone());
    let mut schedule = schedule.lock().await;
    if let Some(last_ended) = schedule.last_ended {
        let is_answered = matches!(last_outcome(&question.key), Some(Ok(_)));
        if is_answered || last_ended >= began {
            return;
        }
        sleep_until(last_ended + schedule.pause).await;
    }
    let outcome = ask(question, service).await.map_err(Arc::new);
    with_inquiry(&question.key, |inquiry| inquiry.outcome = Some(outcome));
    forget_oldest(&mut locked(&INQUIRIES));
    schedule.last_ended = Some(Instant::now());
    schedule.pause = schedule.backoff.next(LONGEST_RETRY);
}

fn with_inquiry<T>(key: &str, action: impl FnOnce(&mut Inquiry) -> T) -> T {
    let now = Instant::now();
    let mut inquiries = locked(&INQUIRIES);
    let new = || Inquiry { outcome: None, last_used: now, schedule: Arc::default() };
    let inquiry = inquiries.entry(key.into()).or_insert_with(new);
    inquiry.last_used = now;
    action(inquiry)
}

fn forget_oldest(inquiries: &mut BTreeMap<String, Inquiry>) {
    let size = |inquiry: &Inquiry| inquiry.outcome.iter().flatten().map(Bytes::len).sum::<usize>();
    let mut bytes: usize = inquiries.values().map(size).sum();
    while bytes > MAX_REMEMBERED_BYTES || inquiries.len() > MAX_REMEMBERED {
        let Some((key, oldest)) = inquiries.iter().min_by_key(|(_, inquiry)| inquiry.last_used) else { return };
        bytes -= size(oldest);
        inquiries.remove(&key.clone());
    }
}

/// The instances are chosen at random, so that a fleet's agents spread their calls, and retries get past dead ones.
async fn ask(question: &Question, service: &str) -> Result<Bytes, InquiryError> {
    let mut endpoints = Vec::from_iter(&question.endpoints);
    fastrand::shuffle(&mut endpoints);
    let mut outcome = Err(InquiryError::Busy);
    for endpoint in endpoints.into_iter().take(CALLS_PER_ATTEMPT) {
        outcome = ask_one(question, endpoint, service).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn ask_one(question: &Question, endpoint: &Endpoint, service: &str) -> Result<Bytes, InquiryError> {
    let _turn = timeout(TURN_WAIT, TURNS.take(service)).await.map_err(|_| InquiryError::Busy)?;
    let outcome = timeout(CALL_TIMEOUT, call(question, endpoint, service)).await.unwrap_or(Err(CallError::Timeout));
    outcome.map_err(|error| InquiryError::Call(endpoint.clone(), error))
}

async fn call(question: &Question, endpoint: &Endpoint, service: &str) -> Result<Bytes, CallError> {
    let mut addresses = resolver::resolve(&endpoint.host, User::Instances(service), LOOKUP_WAIT).await.addresses;
    addresses.retain(may_be_called);
    let address = SocketAddr::new(fastrand::choice(addresses).ok_or(CallError::NoAddress)?, endpoint.port);

    let client = CLIENT.as_ref().map_err(|_| CallError::NoClient)?;
    let mut request = client.post(format!("http://{address}{}", question.path)).body(question.body.clone());
    for (name, value) in &question.headers {
        request = request.header(*name, value);
    }
    let mut response = request.send().await?;
    if !response.status().is_success() {
        return Err(CallError::Status(response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(CallError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    (question.check)(&body)?;
    Ok(body.into_boxed_slice().into())
}

/// Anyone who can write a node chooses the address, and clouds keep their hosts' secrets at link-local ones.
fn may_be_called(address: &IpAddr) -> bool {
    let address = address.to_canonical();
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !is_link_local && !address.is_unspecified() && !address.is_multicast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ordinary_addresses_may_be_called() {
        for (address, expected) in [
            ("192.0.2.1", true),
            ("::1", true),
            ("169.254.0.1", false),
            ("::ffff:169.254.0.1", false),
            ("fe80::1", false),
            ("0.0.0.0", false),
        ] {
            assert_eq!(may_be_called(&address.parse().unwrap()), expected, "{address}");
        }
    }

    #[test]
    fn the_answers_used_longest_ago_are_forgotten_first() {
        let start = Instant::now();
        let reply = Bytes::from(vec![0; MAX_REPLY_BYTES]);
        let mut inquiries = BTreeMap::new();
        for age in 0..10 {
            let last_used = start + Duration::from_secs(10 - age);
            let inquiry = Inquiry { outcome: Some(Ok(reply.clone())), last_used, schedule: Arc::default() };
            inquiries.insert(age.to_string(), inquiry);
        }
        forget_oldest(&mut inquiries);
        assert_eq!(String::from_iter(inquiries.into_keys()), "01234567");
    }
}
