use std::collections::BTreeSet;
use std::net::SocketAddr;

use tokio::net::UdpSocket;

use crate::resolver::{KNOWN, Manner, Resolver};
use crate::support::dns::{RecordType, ResponseCode, question, texts};
use crate::support::*;

async fn resolver(manner: Manner) -> Resolver {
    Resolver::at(free_address(), manner).await
}

async fn agent(dns: Value) -> Agent {
    let mut agent = Agent::new(free_address(), json!({"dns": dns}));
    agent.launch().await;
    agent
}

#[tokio::test]
async fn other_zones_go_out_with_fresh_ids_and_ports() {
    let resolver = resolver(Manner::Forged).await;
    let agent = agent(json!({"forward": [resolver.address]})).await;
    let query = question(&KNOWN.to_uppercase(), RecordType::A, Some(1232));
    for _ in 0..20 {
        let (reply, _) = agent.dns.udp(&query).await;
        assert_eq!(texts(&reply.answers), ["127.0.0.1"]);
        assert_eq!(reply.queries[0].name().to_ascii(), KNOWN.to_uppercase());
    }
    let (ids, ports): (BTreeSet<_>, BTreeSet<_>) = resolver.heard.lock().unwrap().iter().copied().unzip();
    assert!(ids.len() > 15 && ports.len() > 15, "{ids:?} {ports:?}");
    assert_eq!(agent.dns.query("none.test", RecordType::A).await.metadata.response_code, ResponseCode::NXDomain);

    // Our own zone never leaves, even when the agent cannot answer.
    let own = agent.dns.query("orders.service.zk.internal", RecordType::A).await.metadata;
    assert_eq!((own.response_code, own.recursion_available, resolver.queries()), (ResponseCode::ServFail, true, 21));
    assert_eq!(agent.metric("zoocar_dns_forwards_total", &[("result", "answered")]).await, 21.0);

    agent.reload("").await;
    assert_eq!(agent.dns.udp(&query).await.0.metadata.response_code, ResponseCode::Refused);
}

#[tokio::test]
async fn a_truncated_reply_brings_the_client_back_over_tcp() {
    let resolver = resolver(Manner::Truncating).await;
    let agent = agent(json!({"forward": [resolver.address]})).await;
    assert_eq!(agent.dns.dig(&format!("+short {KNOWN}")).await, "127.0.0.1\n");
    assert_eq!(resolver.queries(), 1);
}

#[tokio::test]
async fn failing_resolvers_are_passed_over() {
    let silent = resolver(Manner::Silent).await;
    let refusing = resolver(Manner::Refusing).await;
    let good = resolver(Manner::Honest).await;
    let agent = agent(json!({"forward": [free_address(), silent.address, refusing.address, good.address]})).await;
    for _ in 0..5 {
        assert_eq!(texts(&agent.dns.query(KNOWN, RecordType::A).await.answers), ["127.0.0.1"]);
    }
    assert!((1..5).contains(&silent.queries()), "the one that answered is asked first");
}

#[tokio::test]
async fn a_silent_resolver_costs_a_bounded_number_of_sockets() {
    let resolver = resolver(Manner::Silent).await;
    let agent = agent(json!({"forward": [resolver.address]})).await;
    let idle = agent.process().fds();
    let socket = agent.dns.socket().await;
    eventually("queries are turned away", async || {
        for _ in 0..100 {
            socket.send(&question(KNOWN, RecordType::A, None).to_vec().unwrap()).await.unwrap();
        }
        agent.metric("zoocar_rejected_total", &[("reason", "limit")]).await > 0.0
    })
    .await;
    assert!(agent.process().fds() < idle + 270);
    assert_eq!(texts(&agent.dns.query("7f000009.addr.zk.internal", RecordType::A).await.answers), ["127.0.0.9"]);
    eventually("the sockets close", async || agent.process().fds() < idle + 10).await;
    assert_eq!(agent.dns.query(KNOWN, RecordType::A).await.metadata.response_code, ResponseCode::ServFail);
}

#[tokio::test]
async fn forwarding_to_itself_or_to_a_name_is_refused() {
    let agent = Agent::new(free_address(), "");
    for (resolver, reason) in [(agent.dns.address.to_string(), "own `dns.listen`"), ("ns.test".into(), "IP address")] {
        agent.configure(json!({"dns": {"forward": [resolver]}}));
        assert_contains(run(zoocar(&["validate", "--config"]).arg(agent.config_path())).await.failure(), reason);
    }
}

#[tokio::test]
async fn a_wildcard_listener_replies_from_the_address_asked_and_is_no_open_resolver() {
    isolated(async {
        sh("ip address add 192.0.2.1/32 dev lo").await;
        let resolver = resolver(Manner::Honest).await;
        for listen in ["0.0.0.0:53", "[::]:53"] {
            let mut settings = json!({"listen": listen, "forward": [resolver.address]});
            let agent = agent(settings.clone()).await;
            let at = |address: &str| Dns::new(SocketAddr::new(address.parse().unwrap(), 53));
            for (name, address) in [(KNOWN, "127.0.0.1\n"), ("7f000009.addr.zk.internal", "127.0.0.9\n")] {
                assert_eq!(at("127.0.0.2").dig(&format!("-b 127.0.0.3 +short {name}")).await, address);
            }
            let stranger = at("192.0.2.1");
            let before = resolver.queries();
            for transport in ["+notcp", "+tcp"] {
                assert_contains(stranger.dig(&format!("-b 192.0.2.1 {transport} {KNOWN}")).await, "status: REFUSED");
            }
            assert_eq!(resolver.queries(), before);

            settings["forward_for"] = json!(["192.0.2.0/24"]);
            agent.reload(json!({"dns": settings})).await;
            assert_eq!(stranger.dig(&format!("-b 192.0.2.1 +short {KNOWN}")).await, "127.0.0.1\n");
        }
    })
    .await;
}

#[tokio::test]
async fn a_wildcard_listener_gives_large_datagrams_only_to_clients_nearby() {
    isolated(async {
        sh("for host in 192.0.2.1 192.0.2.2 10.0.0.2; do ip address add $host/32 dev lo; done").await;
        let zk = Zookeeper::start().await;
        zk.client().await.register_many("orders", 300).await;
        for listen in ["0.0.0.0:53", "[::]:53"] {
            let agent = Agent::start(&zk, json!({"dns": {"listen": listen}})).await;
            agent.counts("orders", 300).await;
            let size_for = async |source: &str| {
                let socket = UdpSocket::bind((source, 0)).await.unwrap();
                let query = question("orders.service.zk.internal", RecordType::SRV, Some(u16::MAX));
                socket.send_to(&query.to_vec().unwrap(), "192.0.2.1:53").await.unwrap();
                promptly("a DNS reply", socket.recv(&mut vec![0; 65_535])).await.unwrap()
            };
            assert!((1100..=1232).contains(&size_for("192.0.2.2").await));
            assert!((8100..=8192).contains(&size_for("10.0.0.2").await));
            let whole = size_for("192.0.2.1").await;
            assert!(whole > 16_000);
            agent.reload(json!({"dns": {"listen": listen, "forward_for": ["192.0.2.0/24"]}})).await;
            assert_eq!(size_for("192.0.2.2").await, whole);

            let server = Dns::new("192.0.2.1:53".parse().unwrap());
            for transport in ["+notcp", "+tcp"] {
                let target = server.dig(&format!("-b 10.0.0.2 {transport} +short zk.internal NS")).await;
                assert_eq!(target, "c0000201.addr.zk.internal.\n");
            }
        }
    })
    .await;
}
