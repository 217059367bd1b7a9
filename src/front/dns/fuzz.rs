//! The fuzz target for DNS queries, and for the replies to those that are forwarded.

use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use domain::base::{Message, Rtype};

use super::answer::Outcome;
use super::forward::{answers, is_conclusive};
use super::wire::Transport;
use super::{Client, Server};
use crate::front::fuzz::CATALOG;
use crate::fuzz::CONFIG;

static SERVER: LazyLock<Arc<Server>> = LazyLock::new(|| {
    let runtime = crate::agent::runtime().expect("a runtime");
    let _entered = runtime.enter();
    let (_, config) = tokio::sync::watch::channel(CONFIG.clone());
    Server::new(config, CATALOG.clone())
});

pub fn packet(input: &[u8]) {
    for transport in [Transport::Udp, Transport::Tcp] {
        let mut reply = Vec::new();
        let client = Client { ip: None, asked_at: Ipv4Addr::LOCALHOST.into(), transport };
        if let Outcome::Replied = SERVER.try_answer(input, client, false, &mut reply) {
            let message = Message::from_slice(&reply).expect("a whole header");
            assert!(message.header().qr() && reply[..2] == input[..2]);
            assert!(message.question().all(|question| question.is_ok()) && message.iter().all(|record| record.is_ok()));
            assert!(reply.len() <= 512 || message.opt().is_some() || matches!(transport, Transport::Tcp));
        }
    }
}

/// The input is another resolver's reply to a query for `a`.
pub fn forwarded(input: &[u8]) {
    const QUERY: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x01a\0\0\x01\0\x01";
    if answers(input, QUERY) {
        assert!(input.starts_with(b"id"), "a reply with another id is passed on");
        is_conclusive(input);
    }
}

pub fn forwarded_seeds() -> Vec<Vec<u8>> {
    vec![b"id\x81\x80\0\x01\0\0\0\0\0\0\x01A\0\0\x01\0\x01".into()]
}

pub fn seeds() -> Vec<Vec<u8>> {
    const HEADER: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\x01";
    const OPT_WITH_COOKIE: &[u8] = b"\0\0\x29\x04\xd0\0\0\0\0\0\x0c\0\x0a\0\x08a cookie";
    let query = |(name, kind): (&str, Rtype)| {
        let labels = name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
        [HEADER, &Vec::from_iter(labels), &[0], &kind.to_int().to_be_bytes(), &[0, 1], OPT_WITH_COOKIE].concat()
    };
    [
        ("a.b.service.consul", Rtype::A),
        ("v2.a.b.near.dc1.consul", Rtype::AAAA),
        ("_a.b._tcp.service.consul", Rtype::SRV),
        ("c000020a.addr.consul", Rtype::A),
        ("consul", Rtype::SOA),
        ("consul", Rtype::NS),
        ("_a.b._https.consul", Rtype::SRV),
    ]
    .map(query)
    .into()
}
