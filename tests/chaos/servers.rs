//! The ensemble, and the faults that hit it.

use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::sleep;

use crate::support::{Proxy, Zookeeper, ZookeeperOptions, free_address, free_port, ms, secs};

const LEADER_SEARCH: Duration = secs(4);

pub struct Servers {
    pub addresses: Vec<SocketAddr>,
    pub members: Vec<Mutex<Zookeeper>>,
    /// From each server to each other's replication port. Votes go directly.
    links: Vec<([usize; 2], Proxy)>,
}

/// A server that no other fault can hit meanwhile.
pub struct Victim<'a> {
    number: usize,
    server: MutexGuard<'a, Zookeeper>,
}

impl Servers {
    pub async fn start() -> Self {
        let ports = [(); 3].map(|()| (free_address(), free_port()));
        let mut servers = Self { addresses: Vec::new(), members: Vec::new(), links: Vec::new() };
        for number in 0..ports.len() {
            // A silent leader is replaced after 2.5 s.
            let mut config = vec!["syncLimit=10".into(), "initLimit=20".into()];
            for (other, (mut replication, election)) in ports.into_iter().enumerate() {
                if other != number {
                    let link = Proxy::opaque(replication).await;
                    replication = link.address;
                    servers.links.push(([number, other], link));
                }
                config.push(format!("server.{}={replication}:{election}", other + 1));
            }
            let properties = vec![
                "znode.container.checkIntervalMs=1000".into(),
                // Elections that found no quorum for a while otherwise back off to a minute.
                "zookeeper.fastleader.maxNotificationInterval=1000".into(),
            ];
            let server = Zookeeper::stopped(ZookeeperOptions { config, properties, version: None });
            servers.addresses.push(server.address);
            servers.members.push(server.into());
            servers.member(number).await.spawn();
        }
        servers.serving().await;
        servers
    }

    pub async fn member(&self, choice: usize) -> Victim<'_> {
        let number = choice % self.members.len();
        Victim { number, server: self.members[number].lock().await }
    }

    /// `None` if other faults leave the ensemble without one.
    pub async fn leader(&self) -> Option<Victim<'_>> {
        let deadline = Instant::now() + LEADER_SEARCH;
        while Instant::now() < deadline {
            for (number, member) in self.members.iter().enumerate() {
                if let Ok(server) = member.try_lock()
                    && server.mode().await.as_deref() == Some("leader")
                {
                    return Some(Victim { number, server });
                }
            }
            sleep(ms(250)).await;
        }
        None
    }

    /// Black-holes its replication. Until it notices, it answers its clients from old data.
    pub async fn isolate(&self, victim: Victim<'_>, length: Duration) {
        let links = || self.links.iter().filter(|(ends, _)| ends.contains(&victim.number)).map(|(_, link)| link);
        links().for_each(Proxy::blackhole);
        sleep(length).await;
        links().for_each(Proxy::heal);
    }

    /// Ends all three in the given way, and starts them after the gap.
    pub async fn outage(&self, end: fn(&mut Zookeeper), gap: Duration) {
        let mut victims = Vec::new();
        for number in 0..self.members.len() {
            victims.push(self.member(number).await);
        }
        victims.iter_mut().for_each(|victim| end(&mut victim.server));
        sleep(gap).await;
        victims.iter_mut().for_each(Victim::spawn);
    }

    pub async fn serving(&self) {
        join_all(self.members.iter().map(async |member| member.lock().await.serving().await)).await;
    }
}

impl Victim<'_> {
    fn spawn(&mut self) {
        fs::create_dir_all(self.server.data_dir()).unwrap();
        fs::write(self.server.data_dir().join("myid"), (self.number + 1).to_string()).unwrap();
        self.server.spawn();
    }

    pub async fn kill(mut self, gap: Duration) {
        self.server.stop();
        sleep(gap).await;
        self.spawn();
    }

    pub async fn pause(self, length: Duration) {
        self.server.pause();
        sleep(length).await;
        self.server.resume();
    }
}
