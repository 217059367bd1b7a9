//! The ensemble, and the faults that hit it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::sleep;

use crate::support::{Ensemble, Zookeeper, ZookeeperOptions, ms, secs};

const LEADER_SEARCH: Duration = secs(4);

pub struct Servers {
    pub addresses: [SocketAddr; 3],
    /// Each is locked for the length of a fault.
    pub members: [Mutex<Zookeeper>; 3],
}

impl Servers {
    pub async fn start() -> Self {
        let Ensemble { servers } = Ensemble::start_with(ZookeeperOptions {
            // A silent leader is replaced after 2.5 s.
            config: vec!["syncLimit=10".into(), "initLimit=40".into()],
            properties: vec![
                "znode.container.checkIntervalMs=1000".into(),
                // Elections that found no quorum for a while otherwise back off to a minute.
                "zookeeper.fastleader.maxNotificationInterval=1000".into(),
            ],
            ..ZookeeperOptions::default()
        })
        .await;
        Self { addresses: servers.each_ref().map(|server| server.address), members: servers.map(Mutex::new) }
    }

    pub async fn member(&self, choice: usize) -> MutexGuard<'_, Zookeeper> {
        self.members[choice % self.members.len()].lock().await
    }

    /// `None` if other faults leave the ensemble without one.
    pub async fn leader(&self) -> Option<MutexGuard<'_, Zookeeper>> {
        let deadline = Instant::now() + LEADER_SEARCH;
        while Instant::now() < deadline {
            for server in self.members.iter().filter_map(|member| member.try_lock().ok()) {
                if server.mode().await.as_deref() == Some("leader") {
                    return Some(server);
                }
            }
            sleep(ms(250)).await;
        }
        None
    }

    /// Ends all three in the given way, and starts them after the gap.
    pub async fn outage(&self, end: fn(&mut Zookeeper), gap: Duration) {
        let mut servers = Vec::new();
        for member in &self.members {
            servers.push(member.lock().await);
        }
        servers.iter_mut().for_each(|server| end(server));
        sleep(gap).await;
        servers.iter_mut().for_each(|server| server.spawn());
    }

    pub async fn serving(&self) {
        join_all(self.members.iter().map(async |member| member.lock().await.serving().await)).await;
    }
}

pub async fn kill(mut server: MutexGuard<'_, Zookeeper>, gap: Duration) {
    server.stop();
    sleep(gap).await;
    server.spawn();
}

pub async fn pause(server: MutexGuard<'_, Zookeeper>, length: Duration) {
    server.pause();
    sleep(length).await;
    server.resume();
}
