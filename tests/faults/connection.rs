//! Finding a server, and keeping the session.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, UdpSocket};

use crate::support::scene::*;
use crate::support::*;

/// The client crate forgets persistent watches when it reconnects, and ZooKeeper never replays what they missed.
#[tokio::test]
async fn a_short_cut_keeps_the_session_the_node_and_the_watches() {
    let timeout = secs(12);
    let Scene { agent, link, nodes, target: _target, zk: _zk } = Scene::start(timeout).await;
    let session = agent.connected().await;
    let node = nodes.node(ORDERS).await;
    nodes.register("cart", "before", "192.0.2.1", 80).await;
    agent.lists("cart", &["before"]).await;

    link.cut();
    nodes.remove("/services/cart/before").await;
    nodes.register("cart", "meanwhile", "192.0.2.2", 80).await;
    holds_for(timeout / 3, "the last list is served", async || agent.ids("cart").await == ["before"]).await;
    link.heal();

    // The session is unbroken, so nothing is held.
    eventually("the change shows", async || agent.ids("cart").await != ["before"]).await;
    assert_eq!(view(&agent, "cart").await, fresh(&["meanwhile"]));
    watches_work(&agent, &nodes, "cart").await;
    assert_eq!((agent.connected().await, nodes.node(ORDERS).await), (session, node));
}

#[tokio::test]
async fn a_rolling_restart_keeps_the_session_the_node_and_the_watches() {
    let mut ensemble = Ensemble::start().await;
    let target = Target::start().await;
    let config = json!({"zookeeper": {"session_timeout": "1m"}, "services": [target.service("orders")]});
    let agent = Agent::start(&ensemble, config).await;
    agent.lists("orders", &["orders-1"]).await;
    let session = agent.connected().await;
    let node = ensemble.client().await.node(ORDERS).await;
    for position in 0..3 {
        ensemble.servers[position].restart().await;
        for server in &mut ensemble.servers {
            server.serving().await;
        }
        let nodes = ensemble.client().await;
        watches_work(&agent, &nodes, "orders").await;
        assert_eq!((&agent.connected().await, &nodes.node(ORDERS).await), (&session, &node));
    }
    agent.logs(&["lost the connection"]).await;
}

/// The client crate's pauses double without a cap: it would try after about 13 s, and then after 26 s.
#[tokio::test]
async fn a_cut_for_most_of_the_session_timeout_keeps_the_session() {
    let Scene { agent, link, nodes, target: _target, zk: _zk } = Scene::start(secs(24)).await;
    let session = agent.connected().await;
    agent.lists("orders", &["orders-1"]).await;
    link.cut();
    holds_for(secs(15), "the node stays", async || nodes.node(ORDERS).await.is_some()).await;
    link.heal();
    watches_work(&agent, &nodes, "orders").await;
    assert_eq!(agent.connected().await, session);
}

/// The client crate cannot resend more than 128 KiB of watched paths, so the agent must set these afresh.
#[tokio::test]
async fn five_thousand_watched_services_survive_a_reconnection() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    let nodes = zk.client().await;
    let names = Vec::from_iter((0..5000).map(|n| format!("a-service-with-a-long-name-{n}")));
    nodes.put("/services", "").await;
    for batch in names.chunks(250) {
        futures_util::future::join_all(batch.iter().map(|name| nodes.register(name, "a", "192.0.2.1", 80))).await;
    }
    let agent = Agent::start(&link, json!({"zookeeper": {"session_timeout": "1m"}, "watch": names})).await;
    let holds = async |instances: usize| {
        let is_loaded = async || {
            let cache = agent.status().await["cache"].take();
            tokio::time::sleep(ms(200)).await;
            if cache["instances"] == instances && cache["stale"] == 0 { Ok(()) } else { Err(cache) }
        };
        within(secs(90), "the cache is whole", is_loaded).await;
    };
    holds(5000).await;
    let session = agent.connected().await;

    link.cut();
    for name in names.iter().step_by(100) {
        nodes.register(name, "b", "192.0.2.2", 80).await;
    }
    link.heal();
    holds(5050).await;
    for name in [&names[0], &names[2500], &names[4999]] {
        watches_work(&agent, &nodes, name).await;
    }
    assert_eq!(agent.connected().await, session);
}

#[tokio::test]
async fn a_fleet_retries_at_a_capped_and_uneven_pace_and_converges() {
    let (size, timeout, outage) = scaled((12, secs(4), secs(12)), (100, secs(20), secs(60)));
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut fleet = Vec::new();
    let ids = Vec::from_iter((0..size).map(|n| format!("orders-{n:03}")));
    for id in &ids {
        let link = Proxy::start(zk.address).await;
        let services = json!([{"name": "orders", "id": id, "port": target.port()}]);
        let config =
            json!({"zookeeper": {"session_timeout": span(timeout)}, "watch": ["orders"], "services": services});
        fleet.push((Agent::start(&link, config).await, link));
    }
    let ids = Vec::from_iter(ids.iter().map(String::as_str));
    for (agent, _) in &fleet {
        sees(agent, "orders", fresh(&ids)).await;
    }

    for (_, link) in &fleet {
        link.cut();
        link.reset_counts();
    }
    let mut turns = fleet.iter().cycle();
    holds_for(outage, "lookups go on", async || turns.next().unwrap().0.ids("orders").await == ids).await;
    let mut last_pauses = Vec::new();
    for (_, link) in &fleet {
        let times = link.connection_times();
        assert!(times.len() as u64 <= 20 + outage.as_secs(), "{} connections in {outage:?}", times.len());
        // An attempt can take a second connection, to find out why it failed.
        let pauses: Vec<Duration> =
            times.windows(2).map(|pair| pair[1] - pair[0]).filter(|pause| *pause > ms(500)).collect();
        assert!(pauses.iter().all(|pause| *pause < secs(6)), "the cap is 3 s: {pauses:?}");
        last_pauses.push(*pauses.last().unwrap());
        link.heal();
    }
    last_pauses.sort();
    assert!(last_pauses[size - 2] - last_pauses[1] > ms(200), "the fleet retries in step: {last_pauses:?}");

    promptly("the fleet converges", async {
        for (agent, _) in &fleet {
            sees(agent, "orders", fresh(&ids)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_distant_server_is_reached() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    link.delay(ms(400));
    Agent::start(&link, "").await;
}

#[tokio::test]
async fn servers_that_are_silent_or_speak_another_protocol_are_passed_over() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    let silent = Proxy::start(zk.address).await;
    let other = TcpListener::bind(free_address()).await.unwrap();
    let servers = format!("{silent},{},{link}", other.local_addr().unwrap());
    let babble = async {
        loop {
            _ = other.accept().await.unwrap().0.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await;
        }
    };
    silent.blackhole();
    link.cut();
    let mut agent = Agent::new(servers, "");
    let connect = async {
        agent.launch().await;
        cannot_connect(&agent, &format!("{silent}: no answer")).await;
        link.heal();
        agent.connected().await;
        assert_eq!(agent.status().await["zookeeper"]["server"], link.to_string());
    };
    tokio::select! {
        () = babble => {}
        () = connect => {}
    }
}

/// Gives the namespace its own hosts file, and a name server on loopback.
async fn private_names() -> tempfile::NamedTempFile {
    let [hosts, resolver] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&resolver, "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n").unwrap();
    for (file, target) in [(&hosts, "/etc/hosts"), (&resolver, "/etc/resolv.conf")] {
        sh(&format!("mount --bind {} {target}", file.path().display())).await;
    }
    hosts
}

async fn link_at(last_octet: u8, zk: &Zookeeper) -> Proxy {
    Proxy::at(SocketAddr::from(([127, 0, 0, last_octet], 2181)), zk.address, true).await
}

#[tokio::test]
async fn a_name_that_moves_is_followed_and_one_that_does_not_resolve_blocks_nothing() {
    isolated(async {
        let zk = Zookeeper::start().await;
        let hosts = private_names().await;
        let first = link_at(2, &zk).await;
        let second = link_at(3, &zk).await;
        std::fs::write(&hosts, "127.0.0.2 zk1.test\n127.0.0.9 zk2.test\n").unwrap();
        let _mute_name_server = UdpSocket::bind("127.0.0.1:53").await.unwrap();
        let mut agent = Agent::start("zk1.test,zk2.test,zk3.test", "zookeeper: {session_timeout: 1m}").await;
        let session = agent.connected().await;

        first.cut();
        cannot_connect(&agent, "zk3.test:2181: the lookup of this name has no answer").await;
        std::fs::write(&hosts, "127.0.0.3 zk1.test\n127.0.0.9 zk2.test\n").unwrap();
        assert_eq!(agent.connected().await, session);

        // The last known address outlives the name.
        std::fs::write(&hosts, "").unwrap();
        second.cut();
        cannot_connect(&agent, "zk1.test:2181: the lookup of this name has no answer").await;
        second.heal();
        assert_eq!(agent.connected().await, session);
        assert!(agent.stop(Signal::SIGTERM).await.success());
    })
    .await;
}

/// As with a headless service in Kubernetes.
#[tokio::test]
async fn every_address_of_a_name_is_tried() {
    isolated(async {
        let zk = Zookeeper::start().await;
        let hosts = private_names().await;
        let links = [link_at(2, &zk).await, link_at(3, &zk).await];
        std::fs::write(&hosts, "127.0.0.2 zk.test\n127.0.0.3 zk.test\n").unwrap();
        for [broken, working] in [[0, 1], [1, 0]] {
            links[broken].cut();
            links[working].heal();
            let mut agent = Agent::new("zk.test", "").env("RESOLV_MULTI", "on");
            agent.launch().await;
            agent.connected().await;
        }
    })
    .await;
}
