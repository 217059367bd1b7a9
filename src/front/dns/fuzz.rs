//! The fuzz target for DNS queries.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};

use domain::base::{Message, Rtype};

use super::answer::Outcome;
use super::wire::Transport;
use super::{Client, Server};
use crate::catalog::Catalog;
use crate::catalog::directory::{Directory, Slot, View};
use crate::catalog::list::List;
use crate::catalog::listed::Listed;
use crate::fuzz::CONFIG;
use crate::model::Instance;

/// It knows one service, which is too large for a small reply.
static SERVER: LazyLock<Arc<Server>> = LazyLock::new(|| {
    let runtime = crate::agent::runtime().expect("a runtime");
    let _entered = runtime.enter();
    let listed = |n: u8| {
        let ip: IpAddr =
            if n < 35 { [192, 0, 2, n].into() } else { Ipv4Addr::new(192, 0, 2, n).to_ipv6_compatible().into() };
        let instance =
            Instance { tags: vec!["v2".into()], ..Instance::new(format!("{n:02}"), ip.to_string(), Some(80)) };
        Listed::new(None, instance)
    };
    let (catalog, _) = Catalog::new();
    let slot = Slot::new("a.b".into());
    let own = Arc::new(List::new("a.b".into(), 1, None, (0..40).map(listed).collect()));
    slot.show(Some(View::Lists { own, nested: Vec::new(), hidden: Default::default() }));
    let mut directory = Directory::of(vec![(slot, true)]);
    directory.is_known = true;
    catalog.set_directory(directory);
    let (_, config) = tokio::sync::watch::channel(CONFIG.clone());
    Server::new(config, crate::node::CatalogReader::new(catalog))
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
