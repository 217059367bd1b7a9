//! The system under test: applying a fault to it, and observing it once it has healed.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::checker::differences;
use crate::history::{Desired, Event, History, Instance, Observation, Protocol};
use crate::host::{AGENTS, Host, PATIENT_AGENTS, PATIENT_SESSION};
use crate::layouts::{self, ROOTS, SERVICES};
use crate::registry::Registry;
use crate::schedule::{Fault, Kind};
use crate::servers::Servers;
use crate::support::{Proxy, Signal, Zookeeper, ms, secs};

/// Well below a patient agent's session, so that an expiry cannot stand in for a takeover.
pub const RECOVERY: Duration = secs(60);
/// The agent promises that a change reaches the disk within 2 s.
const REST: Duration = ms(2500);

pub struct World {
    pub hosts: Vec<Host>,
    pub servers: Servers,
    pub history: History,
    registry: Registry,
}

impl World {
    /// Call it inside a `LocalSet`.
    pub async fn start() -> Self {
        let (servers, history, mut hosts) = (Servers::start().await, History::new(), Vec::new());
        for number in 0..AGENTS {
            let host = Host::new(number, &servers.addresses, history.clone()).await;
            host.start(true).await;
            hosts.push(host);
        }
        Self { hosts, registry: Registry::new(&servers.addresses), servers, history }
    }

    /// Returns once the fault is over, and says whether it found anything to hit.
    pub async fn apply(&self, &Fault { kind, lasts, agent, choice, .. }: &Fault) -> bool {
        let host = &self.hosts[agent];
        match kind {
            Kind::KillAgent => host.restart(Signal::SIGKILL, lasts, true).await,
            Kind::RestartAgent => host.restart(Signal::SIGUSR2, lasts, true).await,
            Kind::StopAgent => host.restart(Signal::SIGTERM, lasts, true).await,
            Kind::LoseState => host.restart(Signal::SIGKILL, lasts, false).await,
            Kind::PauseAgent => host.pause(lasts).await,
            Kind::CutLinks => host.break_links(Proxy::cut, choice, lasts).await,
            Kind::BlackHoleLinks => host.break_links(Proxy::blackhole, choice, lasts).await,
            Kind::LoseReply => host.links.iter().for_each(Proxy::drop_next_create_reply),
            Kind::KillServer => self.servers.member(choice).await.kill(lasts).await,
            Kind::PauseServer => self.servers.member(choice).await.pause(lasts).await,
            Kind::IsolateServer => self.servers.isolate(self.servers.member(choice).await, lasts).await,
            Kind::KillLeader | Kind::PauseLeader | Kind::IsolateLeader => match (self.servers.leader().await, kind) {
                (None, _) => return false,
                (Some(leader), Kind::KillLeader) => leader.kill(lasts).await,
                (Some(leader), Kind::PauseLeader) => leader.pause(lasts).await,
                (Some(leader), _) => self.servers.isolate(leader, lasts).await,
            },
            Kind::KillEnsemble => self.servers.outage(Zookeeper::stop, lasts).await,
            Kind::WipeEnsemble => {
                self.put_at_risk("/");
                self.servers.outage(Zookeeper::wipe, lasts).await;
            }
            Kind::DeleteNode | Kind::OverwriteNode => {
                let desired = Vec::from_iter(host.desired());
                let victim = &desired[choice % desired.len()];
                if kind == Kind::DeleteNode {
                    self.history.record(Event::AtRisk { port: victim.instance.port });
                    return self.registry.delete(std::slice::from_ref(victim)).await;
                }
                let forged = Instance { weight: 1, ..victim.instance.clone() };
                self.history.record(Event::Offered(forged.clone()));
                return self.registry.overwrite(victim, &forged).await;
            }
            Kind::DeleteService => {
                return self.delete_tree(layouts::directory(SERVICES[choice % SERVICES.len()])).await;
            }
            Kind::DeleteRoot => return self.delete_tree(ROOTS[choice % ROOTS.len()].into()).await,
            Kind::ReloadWeight => host.reload_weight(choice).await,
            Kind::ReloadServices => host.add_or_remove_service(choice).await,
            Kind::ReloadZookeeper => host.move_session(choice).await,
            Kind::FlipHealth => host.flip_health(choice).await,
            Kind::FlipPort => host.flip_port(choice).await,
        }
        true
    }

    async fn delete_tree(&self, path: String) -> bool {
        self.put_at_risk(&path);
        self.registry.delete_trees(&[path]).await
    }

    fn put_at_risk(&self, path: &str) {
        for service in self.hosts.iter().flat_map(|host| &host.services) {
            if service.path().starts_with(path) {
                self.history.record(Event::AtRisk { port: service.instance().port });
            }
        }
    }

    /// Records how the system stands with no fault in force, and says whether that is as it should be.
    pub async fn recover(&self, patience: Duration) -> bool {
        self.servers.serving().await;
        if !(self.converge(&[], patience).await && self.watches_work(patience).await) {
            return false;
        }
        sleep(REST).await;
        let recovered = self.converge(&[], patience).await;
        let steady = self.hosts[..PATIENT_AGENTS].iter().flat_map(Host::desired).map(|desired| desired.instance);
        self.history
            .record(Event::Rested { steady: steady.collect(), until: self.history.now() + PATIENT_SESSION / 2 });
        recovered
    }

    /// A lost watch shows only at the next change, so this changes every service and deletes every agent's nodes.
    async fn watches_work(&self, patience: Duration) -> bool {
        let marker = |service| Desired {
            path: layouts::path(service, "marker"),
            instance: Instance { service, address: "127.0.0.1".into(), port: 1, weight: 1 },
            agent: None,
        };
        let markers = SERVICES.map(marker);
        markers.iter().for_each(|marker| self.history.record(Event::Offered(marker.instance.clone())));
        self.put_at_risk("/");
        self.registry.delete(&Vec::from_iter(self.truth())).await;
        self.registry.create(&markers).await;
        let noticed = self.converge(&markers, patience).await;
        self.registry.delete(&markers).await;
        noticed
    }

    fn truth(&self) -> impl Iterator<Item = Desired> {
        self.hosts.iter().flat_map(Host::desired)
    }

    /// Records the first observation that is right, or else the last.
    pub async fn converge(&self, markers: &[Desired], patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        loop {
            let observation = self.observe(markers).await;
            let is_right = differences(&observation).is_empty();
            if is_right || Instant::now() >= deadline {
                self.history.record(Event::Healed(observation));
                return is_right;
            }
            sleep(ms(400)).await;
        }
    }

    async fn observe(&self, markers: &[Desired]) -> Observation {
        let (nodes, mut sessions, mut views) = (self.registry.nodes().await, Vec::new(), Vec::new());
        for host in &self.hosts {
            let client = host.client().await;
            sessions.push(client.session().await);
            for service in SERVICES {
                views.push(client.ask(service, Protocol::Http).await);
                views.push(client.ask(service, Protocol::DnsOverUdp).await);
            }
        }
        Observation { truth: self.truth().chain(markers.iter().cloned()).collect(), nodes, sessions, views }
    }
}
