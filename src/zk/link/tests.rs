//! The link's state under paused time, with servers that are only names in a set.

use std::collections::BTreeSet;

use async_trait::async_trait;
use tokio::time::sleep;

use super::*;
use crate::config::Config;
use crate::model::Endpoint;
use crate::store::memory::Memory;
use crate::store::{LinkWatch, Settled};

const ROUND: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Servers {
    reachable: BTreeSet<String>,
    connected: BTreeSet<String>,
    closed: Vec<String>,
    has_expired_sessions: bool,
}

struct FakeDialer {
    settings: Zookeeper,
    servers: watch::Sender<Servers>,
}

struct FakeLine {
    server: Endpoint,
    servers: watch::Sender<Servers>,
}

#[async_trait]
impl Dial for FakeDialer {
    type Line = FakeLine;

    fn settings(&self) -> &Zookeeper {
        &self.settings
    }

    async fn dial(&mut self, failed: &(dyn Fn(String) + Sync)) -> FakeLine {
        let server = self.settings.servers[0].clone();
        while !self.servers.borrow().reachable.contains(&server.host) {
            failed(format!("{} is out of reach", server.host));
            sleep(ROUND).await;
        }
        self.servers.send_modify(|servers| _ = servers.connected.insert(server.host.clone()));
        FakeLine { server, servers: self.servers.clone() }
    }

    fn restart(&mut self, _was_stable: bool) {}

    fn take_session_loss(&mut self) -> bool {
        self.servers.borrow().has_expired_sessions
    }
}

#[async_trait]
impl Line for FakeLine {
    fn session(&self) -> Arc<dyn Session> {
        Arc::new(Memory::default())
    }

    fn server(&self) -> &Endpoint {
        &self.server
    }

    fn granted_timeout(&self) -> Duration {
        Duration::ZERO
    }

    async fn lost(&mut self) {
        _ = self.servers.subscribe().wait_for(|servers| !servers.reachable.contains(&self.server.host)).await;
    }

    async fn close(self) {
        self.servers.send_modify(|servers| servers.closed.push(self.server.host.clone()));
    }
}

impl Drop for FakeLine {
    fn drop(&mut self) {
        self.servers.send_modify(|servers| _ = servers.connected.remove(&self.server.host));
    }
}

struct Bench {
    servers: watch::Sender<Servers>,
    config: watch::Sender<Arc<Config>>,
    settled: watch::Sender<Option<Settled>>,
    link: LinkWatch,
}

fn naming(server: &str) -> Arc<Config> {
    let mut config = crate::config::tests::with("");
    config.ensembles[0].settings.servers = vec![Endpoint { host: server.into(), port: 2181 }];
    Arc::new(config)
}

impl Bench {
    async fn connected_to(server: &str) -> Self {
        let (sender, link) = watch::channel(Link::Connecting);
        let bench = Self {
            servers: watch::Sender::default(),
            config: watch::Sender::new(naming(server)),
            settled: watch::Sender::default(),
            link,
        };
        let servers = bench.servers.clone();
        let new_dialer = Box::new(move |settings| FakeDialer { settings, servers: servers.clone() });
        bench.servers.send_modify(|servers| _ = servers.reachable.insert(server.into()));
        let ensemble = bench.config.borrow().ensembles[0].clone();
        let adoption = watch::Sender::new(Adoption::of_first(ensemble.settings.clone()));
        let state =
            LinkState::new(new_dialer, ensemble, bench.config.subscribe(), sender, adoption, bench.settled.subscribe());
        tokio::spawn(state.run(CancellationToken::new()));
        sleep(ROUND).await;
        bench
    }

    async fn reach(&self, reachable: &[&str]) {
        self.servers.send_modify(|servers| servers.reachable = reachable.iter().map(|name| name.to_string()).collect());
        sleep(ROUND * 2).await;
    }

    async fn configure(&self, server: &str) {
        self.config.send_replace(naming(server));
        sleep(ROUND * 2).await;
    }

    async fn settle(&self, revision: u64, has_refusals: bool) {
        self.settled.send_replace(Some(Settled { connection: self.connection().number, revision, has_refusals }));
        sleep(ROUND).await;
    }

    fn connection(&self) -> Connection {
        self.link.borrow().connection().cloned().expect("the link is up")
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_expiry_counts_as_a_loss() {
    let bench = Bench::connected_to("a").await;
    for (expires, expected) in [(false, (2, 0)), (true, (3, 1))] {
        bench.reach(&[]).await;
        assert!(matches!(&*bench.link.borrow(), Link::Down { error, .. } if error == "a is out of reach"));
        bench.servers.send_modify(|servers| servers.has_expired_sessions = expires);
        bench.reach(&["a"]).await;
        assert_eq!((bench.connection().number, bench.connection().losses), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_settings_that_worked_are_dialled_until_new_ones_do() {
    let bench = Bench::connected_to("a").await;
    bench.configure("typo").await;
    bench.reach(&[]).await;
    bench.reach(&["a"]).await;
    assert_eq!(bench.connection().server, "a:2181");
    assert_eq!(bench.connection().move_error.unwrap(), "typo is out of reach");

    bench.configure("a").await;
    assert_eq!((bench.connection().number, bench.connection().move_error), (2, None));
}

#[tokio::test(start_paused = true)]
async fn the_old_session_ends_once_its_nodes_are_taken_over() {
    let bench = Bench::connected_to("a").await;
    bench.reach(&["a", "b"]).await;
    bench.configure("b").await;
    assert_eq!((&*bench.connection().server, bench.connection().losses), ("b:2181", 1));
    assert!(bench.servers.borrow().closed.is_empty());
    bench.settle(0, false).await;
    assert_eq!(bench.servers.borrow().closed, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn while_writes_are_refused_the_old_session_outlasts_cuts_but_no_change() {
    let bench = Bench::connected_to("a").await;
    bench.settle(0, false).await;
    bench.reach(&["a", "b"]).await;
    bench.configure("b").await;
    bench.settle(0, true).await;
    bench.reach(&["a"]).await;
    assert!(bench.servers.borrow().connected.is_empty());
    bench.reach(&["a", "b"]).await;
    bench.settle(0, true).await;
    assert!(bench.servers.borrow().connected.contains("a"));
    bench.settle(1, true).await;
    assert_eq!(bench.servers.borrow().closed, ["a"]);
}
