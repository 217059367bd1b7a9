//! The system under test: applying a fault to it, and observing it once it has healed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::Permission;

use crate::checker::differences;
use crate::history::{Desired, Event, History, Instance, Observation, Protocol};
use crate::host::{AGENTS, Host, PATIENT_AGENTS, PATIENT_SESSION};
use crate::layouts::{self, ROOTS, SERVICES};
use crate::registry::Registry;
use crate::resolver::Resolver;
use crate::schedule::{Fault, Kind, Resource, Round, Style};
use crate::servers::Servers;
use crate::shim::{Cell, Library};
use crate::support::{Proxy, Signal, Zookeeper, isolated, ms, secs};
use crate::{neighbours, witness};

/// Well below a patient agent's session, so that an expiry cannot stand in for a takeover.
pub const RECOVERY: Duration = secs(60);
/// The agent promises that a change reaches the disk within 2 s.
const REST: Duration = ms(2500);
/// The sizes of a clock step in seconds: a minute, an hour and a year.
const CLOCK_STEPS: [i64; 3] = [60, 3600, 365 * 86_400];

pub struct World {
    pub hosts: Vec<Host>,
    pub servers: Servers,
    pub far_server: Mutex<Zookeeper>,
    pub resolver: Resolver,
    pub registry: Registry,
    pub history: History,
    /// A fault holds its resource's lock for as long as it lasts.
    turns: RefCell<BTreeMap<Resource, Rc<Mutex<()>>>>,
    _library: Library,
    _witnesses: [AbortOnDropHandle<()>; 2],
}

/// How a planned fault went.
pub struct Outcome {
    pub fault: Fault,
    pub during: Range<Duration>,
    /// Whether it found anything to hit.
    pub hit: bool,
}

/// Runs a test that has a [`World`]. This call must be the whole test.
pub async fn in_namespaces(test: impl Future<Output = ()>) {
    isolated(LocalSet::new().run_until(test)).await;
}

impl World {
    /// Call it inside [`in_namespaces`].
    pub async fn start() -> Self {
        let resolver = Resolver::start().await;
        let library = Library::build().await;
        let (servers, far_server) = tokio::join!(Servers::start(), Zookeeper::start());
        let registry = Registry::new(&servers.addresses, far_server.address);
        let history = History::new();
        let witnesses = [(&registry.servers, false), (&registry.far_server, true)]
            .map(|(servers, is_far)| spawn_local(witness::keep_recording(servers.clone(), is_far, history.clone())));
        let mut hosts = Vec::new();
        for number in 0..AGENTS {
            let host = Host::new(number, &servers.addresses, far_server.address, &library, history.clone()).await;
            host.start(true).await;
            hosts.push(host);
        }
        Self {
            hosts,
            servers,
            far_server: far_server.into(),
            resolver,
            registry,
            history,
            turns: RefCell::default(),
            _library: library,
            _witnesses: witnesses.map(AbortOnDropHandle::new),
        }
    }

    /// Applies the round's faults, each at its time, and returns when all are over.
    pub async fn play(&self, round: &Round) -> Vec<Outcome> {
        let play_all = join_all(round.faults.iter().map(|fault| self.play_fault(fault)));
        if round.style == Style::Mixed {
            return play_all.await;
        }
        // A link that has carried no create since a mixed round would otherwise bring that round's fault into this one.
        for link in self.hosts.iter().flat_map(|host| &host.links) {
            link.keep_create_replies();
        }
        // A busy machine alone can cost a short session, which the rule for these rounds would blame on a fault.
        let impatient = &self.hosts[PATIENT_AGENTS..];
        join_all(impatient.iter().map(|host| host.set_patient(true))).await;
        self.converge(&[], RECOVERY).await;
        let began = self.history.now();
        let (outcomes, ()) = tokio::join!(play_all, sleep(round.style.length()));
        self.history.record(Event::HostFaultsOnly(began..self.history.now()));
        // A new session would hide whatever the round has left wrong.
        if self.converge(&[], RECOVERY).await {
            join_all(impatient.iter().map(|host| host.set_patient(false))).await;
        }
        outcomes
    }

    async fn play_fault(&self, fault: &Fault) -> Outcome {
        sleep(fault.at).await;
        let turn = match fault.resource() {
            Some(resource) => self.turns.borrow_mut().entry(resource).or_default().clone(),
            None => Rc::default(),
        };
        let _turn = turn.lock().await;
        let began = self.history.now();
        self.excuse_takeover_on_3_4(fault);
        let hit = self.apply(fault).await;
        Outcome { fault: fault.clone(), during: began..self.history.now(), hit }
    }

    /// Returns once the fault is over, and says whether it found anything to hit.
    async fn apply(&self, fault: &Fault) -> bool {
        let &Fault { kind, lasts, agent, choice, .. } = fault;
        let clock_step = CLOCK_STEPS[choice % CLOCK_STEPS.len()];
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
            Kind::CutFarLink
            | Kind::BlackHoleFarLink
            | Kind::KillFarServer
            | Kind::PauseFarServer
            | Kind::WipeFarServer => {
                self.break_far_ensemble(fault).await;
            }
            Kind::RenameFarEnsemble => host.rename_far_ensemble(choice).await,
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
            Kind::DeleteService => return self.delete_tree(layouts::directory(fault.service())).await,
            Kind::DeleteRoot => return self.delete_tree(ROOTS[choice % ROOTS.len()].into()).await,
            Kind::ReloadWeight => host.reload_weight(choice).await,
            Kind::ReloadId => host.reload_id(choice).await,
            Kind::ReloadServices => host.add_or_remove_service(choice).await,
            Kind::ReloadZookeeper => host.move_session(choice).await,
            Kind::FlipHealth => host.flip_health(choice).await,
            Kind::FlipPort => host.flip_port(choice).await,
            Kind::StallDisk => host.shim.hold(Cell::DiskStalled, 1, lasts).await,
            Kind::FillDisk => host.shim.hold(Cell::DiskFull, 1, lasts).await,
            Kind::BlockLog => host.shim.hold(Cell::LogBlocked, 1, lasts).await,
            Kind::StepClockForward => host.shim.hold(Cell::ClockOffset, clock_step, lasts).await,
            Kind::StepClockBack => host.shim.hold(Cell::ClockOffset, -clock_step, lasts).await,
            Kind::SilenceResolver => {
                let demand = neighbours::new_host_names(&self.registry, &self.hosts, choice, lasts);
                tokio::join!(self.resolver.silence(lasts), demand);
            }
            Kind::LimitDescriptors => return self.limit_descriptors(fault).await,
            Kind::SlowLinks => host.slow_links(choice, lasts).await,
            Kind::ThrottleReads => self.throttle_reads(fault).await,
            Kind::RefuseReads => return self.restrict(fault, Permission::CREATE | Permission::DELETE).await,
            Kind::RefuseWrites => return self.restrict(fault, Permission::READ).await,
            Kind::LargeNodes => neighbours::large_nodes(&self.registry, host, lasts).await,
            Kind::ChurnNames => neighbours::churn_names(&self.registry, host, lasts).await,
        }
        true
    }

    async fn delete_tree(&self, path: String) -> bool {
        self.put_at_risk(&path);
        self.registry.delete_trees(&[path]).await
    }

    pub fn put_at_risk(&self, path: &str) {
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
        let nodes = self.registry.nodes().await;
        let mut sessions = Vec::new();
        let mut far_sessions = Vec::new();
        let mut views = Vec::new();
        let mut faults = Vec::new();
        for (number, host) in self.hosts.iter().enumerate() {
            let client = host.client();
            let status = client.status().await;
            sessions.push(status["zookeeper"]["session"].as_str().map(String::from));
            let far = status["ensembles"].as_object().into_iter().flatten().find(|(name, _)| *name != "zookeeper");
            far_sessions.push(far.and_then(|(_, far)| far["session"].as_str()).map(String::from));
            // A root is rightly missing until one of its services is up.
            for fault in
                status["faults"].as_array().into_iter().flatten().filter(|fault| fault["kind"] != "missing_root")
            {
                faults.push((number, fault.to_string()));
            }
            for service in SERVICES {
                views.push(client.ask(service, Protocol::Http).await);
                views.push(client.ask(service, Protocol::DnsOverUdp).await);
            }
        }
        sessions.extend(far_sessions);
        Observation { truth: self.truth().chain(markers.iter().cloned()).collect(), nodes, sessions, views, faults }
    }
}
