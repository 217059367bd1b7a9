//! The DNS server, judged by an independent codec and by `dig`.

use std::collections::HashSet;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::dns::RecordType::{A, AAAA, NS, SOA, SRV, TXT};
use crate::support::dns::ResponseCode::{BADVERS, FormErr, NXDomain, NoError, NotImp, Refused};
use crate::support::dns::{Message, framed, question, read_frame, srv, texts};
use crate::support::*;

async fn start(config: &str) -> (Zookeeper, Nodes, Agent) {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, config).await;
    (zk, nodes, agent)
}

#[tokio::test]
async fn replies_fit_the_size_that_the_client_allows() {
    let (_zk, nodes, agent) = start("").await;
    for count in [1, 9, 200] {
        let service = format!("of-{count}");
        nodes.register_many(&service, count).await;
        let name = format!("{service}.service.zk.internal");
        let count = usize::from(count);
        agent.counts(&service, count).await;

        for (kind, edns) in
            [A, SRV].into_iter().flat_map(|kind| [None, Some(1232), Some(4096)].map(|edns| (kind, edns)))
        {
            let case = format!("{count} {kind} records with EDNS {edns:?}");
            let (whole, _) = agent.dns.tcp(&question(&name, kind, edns)).await;
            assert_eq!((whole.answers.len(), whole.metadata.truncation), (count, false), "{case}");
            assert_eq!(whole.additionals.len(), if kind == SRV { count } else { 0 }, "{case}");

            let (reply, size) = agent.dns.udp(&question(&name, kind, edns)).await;
            assert!(size <= edns.unwrap_or(512).into(), "{case}: {size} bytes");
            assert_eq!((reply.edns.is_some(), whole.edns.is_some()), (edns.is_some(), edns.is_some()), "{case}");
            assert_eq!(reply.metadata.truncation, reply.answers.len() < count, "{case}");
            assert!(!reply.metadata.truncation || reply.additionals.is_empty(), "{case}: extras go before answers");
            assert!(count == 200 || !reply.metadata.truncation, "{case}: nine answers fit anywhere");
        }
    }

    // `dig` retries over TCP by itself.
    assert_eq!(agent.dns.dig("+short +noedns of-200.service.zk.internal SRV").await.lines().count(), 200);
}

#[tokio::test]
async fn a_client_on_this_host_gets_as_much_as_it_offers_and_a_datagram_carries() {
    let (_zk, nodes, agent) = start("").await;
    nodes.register_many("orders", 1500).await;
    agent.counts("orders", 1500).await;

    for offered in [4097, 8192, 16_384, 40_000, 65_507, u16::MAX] {
        let (reply, size) = agent.dns.udp(&question("orders.service.zk.internal", SRV, Some(offered))).await;
        let room = usize::from(offered.min(65_507));
        assert!(reply.metadata.truncation && (room - 50..=room).contains(&size), "{size} of {offered}");
    }
}

#[tokio::test]
async fn the_apex_names_this_server_and_the_dnssec_bits_are_copied() {
    let (_zk, _nodes, agent) = start("").await;
    let reply = agent.dns.query("ZK.internal", NS).await;
    assert_eq!(texts(&reply.answers), ["7f000001.addr.zk.internal."]);
    assert_eq!(texts(&reply.additionals), ["127.0.0.1"]);
    assert_contains(agent.dns.dig("zk.internal ANY").await, "ANSWER: 2,");

    for name in ["zk.internal", "unknown.service.zk.internal", "example.com"] {
        let reply = agent.dns.dig(&format!("+dnssec +cdflag {name}")).await;
        assert_contains(&reply, "flags: do;");
        assert_contains(&reply, " cd;");
        assert_contains(agent.dns.dig(name).await, "flags:;");
    }
}

#[tokio::test]
async fn a_tag_exists_if_an_instance_has_it_or_one_that_ends_in_it() {
    let (_zk, nodes, agent) = start("").await;
    let variant = json!({"interface": "api", "group": "shop.eu", "version": "1.2.beta"});
    nodes.register_with("api", "a", json!({"zoocar": {"tags": ["blue.East"], "metadata": variant}})).await;
    nodes.register_with("api", "b", json!({"enabled": false, "zoocar": {"tags": ["off"]}})).await;
    nodes.register("com.example.api", "a", "192.0.2.1", 80).await;
    agent.counts("api", 1).await;
    agent.counts("com.example.api", 1).await;

    for (tags, code, answers) in [
        ("blue.east shop.eu 1.2.beta shop.eu.1.2.beta 1.2.beta.shop.eu", NoError, 1),
        ("east eu beta 2.beta eu.1.2.beta beta.shop.eu off example", NoError, 0),
        ("blue ast shop 1.2 x.blue.east eu.beta x.off", NXDomain, 0),
    ] {
        for tag in tags.split(' ') {
            let reply = agent.dns.query(&format!("{tag}.api.service.zk.internal"), A).await;
            assert_eq!((reply.metadata.response_code, reply.answers.len()), (code, answers), "{tag}");
        }
    }
}

#[tokio::test]
async fn a_scheme_chooses_the_port_unless_it_is_a_tag() {
    let (_zk, nodes, agent) = start("").await;
    nodes.register_with("orders", "both", json!({"port": 80, "sslPort": 443})).await;
    nodes.register_with("orders", "plain", json!({"port": 81})).await;
    nodes.register_with("orders", "tls", json!({"port": null, "sslPort": 444})).await;
    agent.counts("orders", 3).await;
    let ports = async |name: &str| {
        let reply = agent.dns.query(&format!("{name}.zk.internal"), SRV).await;
        let mut ports = Vec::from_iter(srv(&reply).iter().map(|record| record.port));
        ports.sort();
        ports
    };

    for name in ["_orders._https", "_orders._HTTPS.service", "_orders._https.near"] {
        assert_eq!(ports(name).await, [443, 444], "{name}");
    }
    assert_eq!(ports("_orders._http").await, [80, 81]);
    assert_eq!(ports("_orders._tcp").await, [80, 81, 444]);

    nodes.register_with("orders", "tagged", json!({"port": 82, "zoocar": {"tags": ["https"]}})).await;
    eventually_eq([82], async || ports("_orders._https").await).await;
}

#[tokio::test]
async fn every_instance_comes_first_for_a_client_that_retries_over_tcp() {
    let (_zk, nodes, agent) = start("").await;
    nodes.register_many("pool", 40).await;
    agent.counts("pool", 40).await;

    for kind in [A, SRV] {
        let query = question("pool.service.zk.internal", kind, None);
        let mut firsts = HashSet::new();
        for _ in 0..40 {
            assert!(agent.dns.udp(&query).await.0.metadata.truncation);
            firsts.insert(agent.dns.tcp(&query).await.0.answers[0].data.to_string());
        }
        assert_eq!(firsts.len(), 40, "{kind}");
    }
}

#[tokio::test]
async fn a_huge_service_gives_a_varying_subset_over_tcp() {
    let (_zk, nodes, agent) = start("").await;
    nodes.register_many("huge", 5000).await;
    agent.counts("huge", 5000).await;

    for kind in [A, SRV] {
        let mut subsets = HashSet::new();
        for _ in 0..3 {
            let (reply, size) = agent.dns.tcp(&question("huge.service.zk.internal", kind, None)).await;
            let records = texts(&reply.answers);
            assert!((500..5000).contains(&records.len()), "{} {kind} records in {size} bytes", records.len());
            assert!(records.windows(2).all(|pair| pair[0] != pair[1]), "no record is repeated");
            subsets.insert(records);
        }
        assert!(subsets.len() > 1, "{kind}");
    }
}

#[tokio::test]
async fn only_unknown_names_do_not_exist() {
    let (_zk, nodes, agent) = start("").await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    nodes.register("com.example.Greeter", "a", "192.0.2.1", 80).await;
    nodes.put("/services/emptied", "").await;
    eventually_eq(3, async || agent.http.json("/v1/services").await["services"].as_array().unwrap().len()).await;

    for (name, kind, code) in [
        ("orders.service.zk.internal", AAAA, NoError),
        ("orders.service.zk.internal", TXT, NoError),
        ("emptied.service.zk.internal", A, NoError),
        ("c0000201.addr.zk.internal", AAAA, NoError),
        ("service.zk.internal", A, NoError),
        ("_tcp.service.zk.internal", A, NoError),
        ("example.Greeter.service.zk.internal", A, NoError),
        ("Greeter.service.zk.internal", A, NoError),
        ("addr.zk.internal", A, NoError),
        ("_v2.service.zk.internal", A, NoError),
        ("_v2.near.zk.internal", NS, NoError),
        ("_https.zk.internal", A, NoError),
        ("0.0.service.zk.internal", A, NoError),
        ("_1.0.0.service.zk.internal", A, NoError),
        ("Greeter._tcp.service.zk.internal", A, NoError),
        ("example.Greeter._v2.zk.internal", A, NoError),
        ("orders.service.zk.internal", NS, NoError),
        ("orders._tcp.service.zk.internal", A, NXDomain),
        ("_greeter._tcp.service.zk.internal", SRV, NXDomain),
        ("v2.orders.service.zk.internal", A, NXDomain),
        ("v2.emptied.service.zk.internal", A, NXDomain),
        ("_orders._v2.service.zk.internal", SRV, NXDomain),
        ("_orders._https.service.zk.internal", SRV, NXDomain),
        ("zk.internal", A, NoError),
        ("unknown.service.zk.internal", A, NXDomain),
        ("_unknown._tcp.service.zk.internal", SRV, NXDomain),
        ("nothex.addr.zk.internal", A, NXDomain),
        ("other.zk.internal", A, NXDomain),
    ] {
        let reply = agent.dns.query(name, kind).await;
        assert_eq!((reply.metadata.response_code, reply.answers.len()), (code, 0), "{name} {kind}");
        assert!(reply.metadata.authoritative, "{name}");
        let [soa] = &reply.authorities[..] else { panic!("{name}: {reply}") };
        assert_eq!((soa.record_type(), &*soa.name.to_ascii(), soa.ttl), (SOA, "zk.internal.", 0), "{name}");
    }
    for name in ["example.com", "internal", "orders.service.xzk.internal", ""] {
        assert_eq!(agent.dns.query(name, A).await.metadata.response_code, Refused, "{name}");
    }
    assert_eq!(agent.dns.query("zk.internal", SOA).await.answers[0].record_type(), SOA);
    assert_contains(agent.dns.dig("unknown.service.zk.internal").await, "status: NXDOMAIN");
}

#[tokio::test]
async fn names_match_in_any_case_and_every_srv_target_resolves() {
    let (_zk, nodes, agent) = start("").await;
    nodes.register("My_db", "v4", "192.0.2.1", 5432).await;
    nodes.register("My_db", "v6", "2001:db8::1", 5433).await;
    nodes.register("My_db", "named", "localhost", 5434).await;
    agent.counts("My_db", 3).await;

    for name in ["my_db.service.zk.internal", "_my_db._tcp.service.zk.internal"].repeat(10) {
        let mut query = question(name, SRV, None);
        query.queries[0].name.randomize_label_case();
        let (reply, _) = agent.dns.udp(&query).await;
        assert!(reply.queries[0].name.eq_case(&query.queries[0].name), "{reply}");

        let mut endpoints = Vec::new();
        for record in srv(&reply) {
            let mut target = record.target.clone();
            target.randomize_label_case();
            let kind = if record.port == 5433 { AAAA } else { A };
            let addresses = texts(&agent.dns.query(&target.to_ascii(), kind).await.answers);
            endpoints.push(format!("{} {}", record.port, addresses.join(" ")));
        }
        endpoints.sort();
        assert_eq!(endpoints, ["5432 192.0.2.1", "5433 2001:db8::1", "5434 127.0.0.1"], "{reply}");
    }
    assert!(texts(&agent.dns.query("MY_DB.service.zk.internal", AAAA).await.answers).contains(&"2001:db8::1".into()));
}

#[tokio::test]
async fn an_instance_registered_by_host_name_has_address_records() {
    let zk = Zookeeper::start().await;
    zk.client().await.register("orders", "a", "localhost", 80).await;
    let agent = Agent::start(&zk, "").await;

    assert_eq!(agent.dns.addresses("orders").await, ["127.0.0.1"]);
    assert_eq!(agent.lookup("orders").await["instances"][0]["address"], "localhost");
}

#[tokio::test]
async fn a_qualified_host_name_is_the_srv_target_and_comes_with_its_address() {
    isolated(async {
        let hosts = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&hosts, "127.0.0.1 localhost\n192.0.2.7 orders.example\n").unwrap();
        sh(&format!("mount --bind {} /etc/hosts", hosts.path().display())).await;
        let zk = Zookeeper::start().await;
        zk.client().await.register("orders", "a", "orders.example", 80).await;
        let agent = Agent::start(&zk, "").await;

        let reply = agent.dns.query("orders.service.zk.internal", SRV).await;
        assert_eq!(texts(&reply.answers), ["1 100 80 orders.example."]);
        assert_eq!(texts(&reply.additionals), ["192.0.2.7"]);
        assert_eq!(reply.additionals[0].name, srv(&reply)[0].target);
    })
    .await;
}

#[tokio::test]
async fn a_tag_narrows_a_service_unless_the_whole_name_is_one() {
    let (_zk, nodes, agent) = start("dns: {domain: consul, ttl: 5s}").await;
    nodes.register_with("orders", "a", json!({"address": "192.0.2.1", "zoocar": {"tags": ["v1"]}})).await;
    nodes.register_with("orders", "b", json!({"address": "192.0.2.2", "zoocar": {"tags": ["v2"]}})).await;
    agent.counts("orders", 2).await;
    let dig = async |name: &str| agent.dns.dig(&format!("+short {name}.service.consul")).await;

    assert_eq!(dig("v1.orders").await, "192.0.2.1\n");
    assert_eq!(dig("V2.orders").await, "192.0.2.2\n");
    assert_eq!(dig("v3.orders").await, "");
    assert_eq!(agent.dns.query("orders.service.consul", A).await.answers[0].ttl, 5);
    assert_eq!(agent.dns.query("unknown.service.consul", A).await.authorities[0].ttl, 5);

    nodes.register("v1.orders", "c", "192.0.2.3", 80).await;
    eventually_eq("192.0.2.3\n", async || dig("v1.orders").await).await;
}

#[tokio::test]
async fn answers_rotate() {
    let (_zk, nodes, agent) = start("").await;
    nodes.register_many("orders", 3).await;
    agent.counts("orders", 3).await;

    let mut firsts = HashSet::new();
    for _ in 0..60 {
        firsts.insert(agent.dns.query("orders.service.zk.internal", A).await.answers[0].data.to_string());
    }
    assert_eq!(firsts.len(), 3);
}

#[tokio::test]
async fn one_tcp_connection_carries_many_queries() {
    let (_zk, nodes, agent) = start("").await;
    nodes.register_many("orders", 1).await;
    agent.counts("orders", 1).await;

    let queries = [A, SRV, A].map(|kind| question("orders.service.zk.internal", kind, None));
    let mut stream = TcpStream::connect(agent.dns.address).await.unwrap();
    stream.write_all(&queries.iter().flat_map(framed).collect::<Vec<_>>()).await.unwrap();
    for query in queries {
        let reply = Message::from_vec(&read_frame(&mut stream).await).unwrap();
        assert_eq!((reply.metadata.id, reply.answers.len()), (query.metadata.id, 1));
    }
}

#[tokio::test]
async fn malformed_packets_get_an_error_or_silence_and_harm_nothing() {
    let (_zk, nodes, agent) = start("").await;
    nodes.register_many("orders", 1).await;
    agent.counts("orders", 1).await;
    let mut query = question("orders.service.zk.internal", A, Some(1232));
    query.metadata.id = 0;
    let good = query.to_vec().unwrap();
    let patched = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();

    // A good query follows each bad packet; what arrives before its answer is the reply to the bad one.
    let socket = agent.dns.socket().await;
    let code_for = async |packet: &[u8]| {
        socket.send(packet).await.unwrap();
        socket.send(&patched(0, b"ok")).await.unwrap();
        let mut code = None;
        loop {
            let mut bytes = Vec::with_capacity(4096);
            promptly("a DNS reply", socket.recv_buf(&mut bytes)).await.unwrap();
            let reply = Message::from_vec(&bytes).unwrap_or_else(|error| panic!("{error} after {packet:?}"));
            if bytes.starts_with(b"ok") {
                assert_eq!(reply.answers.len(), 1);
                return code;
            }
            code = Some(u16::from(reply.metadata.response_code));
        }
    };

    for (what, packet, code) in [
        ("an empty packet", Vec::new(), None),
        ("half a header", good[..6].to_vec(), None),
        ("a response", patched(2, &[0x80]), None),
        ("half a question", good[..20].to_vec(), Some(FormErr)),
        ("no question", patched(4, &[0, 0]), Some(FormErr)),
        ("a pointer to itself", patched(12, &[0xc0, 12]), Some(FormErr)),
        ("a pointer into the header", patched(12, &[0xc0, 4]), Some(FormErr)),
        ("an overlong label", patched(12, &[63]), Some(FormErr)),
        ("an update", patched(2, &[5 << 3]), Some(NotImp)),
        ("EDNS version 1", patched(good.len() - 5, &[1]), Some(BADVERS)),
    ] {
        assert_eq!(code_for(&packet).await, code.map(u16::from), "{what}");
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        code_for(&patched(random.usize(2..good.len()), &[random.u8(..)])).await;
    }

    let mut unfinished = Vec::new();
    for bytes in [&b"\0"[..], b"\0\0", b"\xff\xffabc", b"\0\x03abc"] {
        let mut stream = TcpStream::connect(agent.dns.address).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        unfinished.push(stream);
    }
    assert_eq!(agent.dns.addresses("orders").await, ["198.18.0.0"]);
}

#[tokio::test]
async fn an_address_that_instances_all_over_a_large_service_share_is_given_once() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let register = async |n: u16| nodes.register("big", &format!("i{n}"), &format!("192.0.2.{}", n % 7), n + 1).await;
    register(0).await;
    futures_util::future::join_all((1..1200).map(register)).await;
    let agent = Agent::start(&zk, "").await;
    agent.counts("big", 1200).await;
    for _ in 0..30 {
        let mut addresses = agent.dns.addresses("big").await;
        addresses.sort();
        assert_eq!(addresses, Vec::from_iter((0..7).map(|host| format!("192.0.2.{host}"))));
    }
}
