use std::cell::Cell;
use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::manager::Manager;
use crate::shipped::{self, command};
use crate::support::dns::{RecordType, texts};
use crate::support::*;

#[tokio::test]
async fn the_unit_is_valid_and_tightly_sandboxed() {
    let directory = tempfile::tempdir().unwrap();
    let unit = directory.path().join("zoocar.service");
    let installed = [("=zoocar r", format!("={} r", agent::binary().display()))];
    std::fs::write(&unit, shipped::adapted("systemd/zoocar.service", &installed)).unwrap();

    // An unknown key is only a warning.
    let verdict = run(command("systemd-analyze verify --man=no").arg(&unit)).await;
    assert!(!verdict.stderr.contains("zoocar"), "{verdict}");
    verdict.success();
    run(command("systemd-analyze security --offline=true --threshold=17").arg(&unit)).await.success();
}

#[tokio::test]
async fn reports_its_state_and_feeds_the_watchdog_while_zookeeper_is_down() {
    isolated(async {
        let mut agent = Agent::new(free_address(), "shutdown_grace: 100ms").env("WATCHDOG_USEC", 400_000);
        let manager = Manager::of(&mut agent);
        agent.spawn();
        manager.hears("READY=1").await;
        agent.http.get("/healthz").await.expect(200);
        manager.hears("STATUS=ZooKeeper is out of reach").await;
        for _ in 0..5 {
            manager.hears("WATCHDOG=1").await;
        }

        // A refused file ends its reload too, or systemd would wait for ever.
        agent.write_config("nonsense: true");
        agent.signal(Signal::SIGHUP);
        for line in ["RELOADING=1", "MONOTONIC_USEC=", "READY=1"] {
            manager.hears(line).await;
        }
        assert!(agent.stop(Signal::SIGTERM).await.success());
        manager.hears("STOPPING=1").await;
        manager.hears("EXTEND_TIMEOUT_USEC=").await;
    })
    .await;
}

#[tokio::test]
async fn the_notification_socket_may_be_abstract() {
    let name = format!("zoocar-test-notify-{}", free_port());
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut agent = Agent::new(free_address(), "").env("NOTIFY_SOCKET", format!("@{name}"));
    agent.spawn();
    let mut text = [0; 1024];
    while socket.recv(&mut text).map(|length| &text[..length] != b"READY=1\n").unwrap() {}
}

#[tokio::test]
async fn lookups_wait_through_restarts() {
    isolated(async {
        let zk = Zookeeper::start().await;
        let target = Target::start().await;
        let mut agent = Agent::new(&zk, json!({"services": [target.service("orders")]}));
        let manager = Manager::of(&mut agent);
        agent.launch().await;
        agent.lists("orders", &["orders-1"]).await;
        manager.hears("READY=1").await;

        let http = agent.http_address;
        let socket = agent.socket();
        let dns = agent.dns;
        let done = Cell::new(false);
        let over_http = async |client: Http| {
            assert_eq!(pluck(&client.json("/v1/services/orders").await["instances"], "id"), ["orders-1"]);
        };
        let over_udp = async || {
            assert_eq!(texts(&dns.query("orders.service.zk.internal", RecordType::A).await.answers), ["127.0.0.1"]);
        };
        let over_tcp = async || assert_eq!(dns.addresses("orders").await, ["127.0.0.1"]);
        let restarts = async {
            for _ in 0..3 {
                assert!(agent.stop(Signal::SIGUSR2).await.success());
                manager.hand_over(&mut agent);
                // These are sent while there is no process at all.
                let start = async {
                    tokio::task::yield_now().await;
                    agent.spawn();
                };
                tokio::join!(over_udp(), over_tcp(), over_http(Http::tcp(http)), over_http(Http::unix(&socket)), start);
                manager.hears("READY=1").await;
            }
            done.set(true);
        };
        tokio::join!(
            restarts,
            until(&done, async || over_http(Http::tcp(http)).await),
            until(&done, over_udp),
            until(&done, over_tcp),
        );
        assert_eq!(manager.stored(), ["control", "dns-tcp", "dns-udp", "http"]);
    })
    .await;
}

async fn until(done: &Cell<bool>, lookup: impl AsyncFn()) {
    while !done.get() {
        lookup().await;
        tokio::time::sleep(ms(2)).await;
    }
}

#[tokio::test]
async fn a_stored_socket_that_no_longer_matches_is_dropped() {
    isolated(async {
        let metrics = free_address();
        let new_http = free_address();
        let mut agent = Agent::new(free_address(), json!({"metrics": {"listen": metrics}}));
        let manager = Manager::of(&mut agent);
        let old_http = agent.http_address;
        let dns_port = agent.dns.address.port();
        agent.launch().await;
        manager.hears("READY=1").await;
        agent.stop(Signal::SIGUSR2).await;

        // The wildcard cannot be bound until the manager has closed the old sockets.
        agent.configure(json!({"http": {"listen": new_http}, "dns": {"listen": format!("0.0.0.0:{dns_port}")}}));
        manager.hand_over(&mut agent);
        agent.spawn();
        manager.hears("READY=1").await;
        Http::tcp(new_http).get("/healthz").await.expect(200);
        let elsewhere = Dns::new(([127, 0, 0, 2], dns_port).into());
        assert_eq!(texts(&elsewhere.query("7f000009.addr.zk.internal", RecordType::A).await.answers), ["127.0.0.9"]);
        assert!(TcpStream::connect(old_http).is_err() && TcpStream::connect(metrics).is_err());
        assert_eq!(manager.stored(), ["control", "dns-tcp", "dns-udp", "http"]);
    })
    .await;
}

#[tokio::test]
async fn lookups_are_refused_while_the_agent_cannot_start() {
    isolated(async {
        let mut agent = Agent::new(free_address(), "");
        let manager = Manager::of(&mut agent);
        agent.launch().await;
        manager.hears("READY=1").await;
        agent.stop(Signal::SIGUSR2).await;

        agent.write_config("nonsense: true");
        manager.hand_over(&mut agent);
        agent.spawn();
        assert_eq!(agent.exit().await.code(), Some(1));
        eventually("the store is empty", async || manager.stored().is_empty()).await;
        assert!(TcpStream::connect(agent.http_address).is_err());

        agent.configure("");
        manager.hand_over(&mut agent);
        agent.launch().await;
        manager.hears("READY=1").await;
        assert_eq!(manager.stored(), ["control", "dns-tcp", "dns-udp", "http"]);
    })
    .await;
}
