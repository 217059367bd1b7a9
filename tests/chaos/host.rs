//! One agent, its links to the three servers, its services, and the faults that hit them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::history::{Desired, Event, History, Instance};
use crate::layouts::{self, SERVICES};
use crate::lookups::Client;
use crate::support::{Agent, Behaviour, Proxy, Signal, Target, Value, json, ms, secs};

pub const AGENTS: usize = 5;
/// The first agents have sessions that outlast a round, so their instances have no reason to vanish.
pub const PATIENT_AGENTS: usize = 2;
pub const PATIENT_SESSION: Duration = secs(120);
/// The others lose their sessions to many of the faults.
const SHORT_SESSION: Duration = secs(2);

pub struct Host {
    number: usize,
    pub agent: Mutex<Agent>,
    pub links: Vec<Proxy>,
    /// The first never fails and never leaves the file.
    pub services: Vec<Service>,
    /// In the file, and never healthy, so no list may ever have it.
    stillborn: Target,
    moves: Cell<u32>,
    lookups: RefCell<Option<AbortOnDropHandle<()>>>,
    /// Held for the length of a fault.
    process_turn: Mutex<()>,
    links_turn: Mutex<()>,
    history: History,
}

pub struct Service {
    name: &'static str,
    id: String,
    port: u16,
    target: Mutex<Target>,
    weight: Cell<u16>,
    in_file: Cell<bool>,
    passing: Cell<bool>,
    listening: Cell<bool>,
}

impl Service {
    async fn start(name: &'static str, id: String) -> Self {
        let target = Target::start().await;
        let (in_file, passing, listening) = (true.into(), true.into(), true.into());
        Self { name, id, port: target.port(), target: target.into(), weight: 100.into(), in_file, passing, listening }
    }

    pub fn instance(&self) -> Instance {
        Instance { service: self.name, address: "127.0.0.1".into(), port: self.port, weight: self.weight.get() }
    }

    pub fn path(&self) -> String {
        layouts::path(self.name, &self.id)
    }
}

impl Host {
    /// The agent does not run yet.
    pub async fn new(number: usize, servers: &[SocketAddr], history: History) -> Self {
        let (mut links, mut services) = (Vec::new(), Vec::new());
        for server in servers {
            links.push(Proxy::start(*server).await);
        }
        for (position, name) in [number % 2, (number + 1) % 2, 2 + number % 2].into_iter().enumerate() {
            let service = Service::start(SERVICES[name], format!("host{number}-{position}")).await;
            history.record(Event::Offered(service.instance()));
            services.push(service);
        }
        let host = Self {
            number,
            agent: Agent::new(Vec::from_iter(links.iter().map(Proxy::to_string)).join(","), "").into(),
            links,
            services,
            stillborn: Target::with(Behaviour::Status(503)).await,
            moves: Cell::default(),
            lookups: RefCell::default(),
            process_turn: Mutex::default(),
            links_turn: Mutex::default(),
            history,
        };
        host.reload(false).await;
        host
    }

    fn config(&self) -> Value {
        let entry = |name: &str, id: &str, port: u16, weight: u16, interval: &str| {
            let check = json!({"http": "/health", "interval": interval, "timeout": "20s", "rise": 1, "fall": 2});
            let registries = [layouts::registry_of(name)];
            json!({"name": name, "id": id, "port": port, "weight": weight, "registries": registries, "checks": [check]})
        };
        let in_file = self.services.iter().filter(|service| service.in_file.get());
        let mut services: Vec<_> = in_file
            .map(|service| entry(service.name, &service.id, service.port, service.weight.get(), "400ms"))
            .collect();
        services.push(entry(SERVICES[0], &format!("host{}-stillborn", self.number), self.stillborn.port(), 100, "5s"));
        let session = if self.number < PATIENT_AGENTS { PATIENT_SESSION } else { SHORT_SESSION };
        json!({
            "zookeeper": {"session_timeout": format!("{}ms", (session - ms(1) * (self.moves.get() % 100)).as_millis())},
            "registries": layouts::registries(),
            "cache": {"hold": "2s"},
            "watch": [SERVICES[0]],
            "services": services,
        })
    }

    pub fn desired(&self) -> impl Iterator<Item = Desired> {
        let serving = |service: &&Service| service.in_file.get() && service.passing.get() && service.listening.get();
        let desired = |service: &Service| Desired {
            path: service.path(),
            instance: service.instance(),
            agent: Some(self.number),
        };
        self.services.iter().filter(serving).map(desired)
    }

    pub async fn client(&self) -> Client {
        Client::of(self.number, &*self.agent.lock().await)
    }

    pub async fn start(&self, with_state: bool) {
        let mut agent = self.agent.lock().await;
        if !with_state {
            std::fs::remove_dir_all(agent.state_dir()).unwrap();
        }
        agent.launch().await;
        self.history.record(Event::Started { agent: self.number, with_state });
        self.start_lookups(&agent);
    }

    fn start_lookups(&self, agent: &Agent) {
        let asking = Client::of(self.number, agent).keep_asking(self.history.clone());
        self.lookups.replace(Some(AbortOnDropHandle::new(spawn_local(asking))));
    }

    /// Ends the process with the signal, and starts another after the gap.
    pub async fn restart(&self, signal: Signal, gap: Duration, with_state: bool) {
        let _turn = self.process_turn.lock().await;
        if signal == Signal::SIGTERM {
            self.services.iter().for_each(|service| self.history.record(Event::AtRisk { port: service.port }));
        }
        let mut agent = self.agent.lock().await;
        self.lookups.take();
        let status = agent.stop(signal).await;
        drop(agent);
        // An agent that had died by itself shows here too.
        let expected = if signal == Signal::SIGKILL { signal as i32 } else { 0 };
        if status != std::os::unix::process::ExitStatusExt::from_raw(expected) {
            self.history.record(Event::BadExit { agent: self.number, status: status.to_string() });
        }
        sleep(gap).await;
        self.start(with_state).await;
    }

    pub async fn pause(&self, length: Duration) {
        let _turn = self.process_turn.lock().await;
        self.lookups.take();
        self.agent.lock().await.signal(Signal::SIGSTOP);
        sleep(length).await;
        let agent = self.agent.lock().await;
        agent.signal(Signal::SIGCONT);
        self.start_lookups(&agent);
    }

    /// Breaks all three links half of the time, and otherwise two of them.
    pub async fn break_links(&self, how: fn(&Proxy), choice: usize, length: Duration) {
        let _turn = self.links_turn.lock().await;
        self.links.iter().enumerate().filter(|(server, _)| *server != choice % 6).for_each(|(_, link)| how(link));
        sleep(length).await;
        self.links.iter().for_each(Proxy::heal);
    }

    pub async fn reload_weight(&self, choice: usize) {
        let service = &self.services[choice % self.services.len()];
        service.weight.update(|weight| weight + 1);
        self.history.record(Event::Offered(service.instance()));
        self.reload(choice.is_multiple_of(2)).await;
    }

    pub async fn add_or_remove_service(&self, choice: usize) {
        self.flip(choice, |service| &service.in_file);
        self.reload(choice.is_multiple_of(3)).await;
    }

    /// Any change to the `zookeeper` section makes the agent move to a new session.
    pub async fn move_session(&self, choice: usize) {
        self.moves.update(|moves| moves + 1);
        self.reload(choice.is_multiple_of(2)).await;
    }

    /// Without the signal, the agent has to notice the new file by itself.
    async fn reload(&self, with_signal: bool) {
        let agent = self.agent.lock().await;
        agent.configure(self.config());
        if with_signal && agent.is_running() {
            agent.signal(Signal::SIGHUP);
        }
    }

    pub async fn flip_health(&self, choice: usize) {
        let service = self.flip(choice, |service| &service.passing);
        service.target.lock().await.set(Behaviour::Status(if service.passing.get() { 200 } else { 503 }));
    }

    pub async fn flip_port(&self, choice: usize) {
        let service = self.flip(choice, |service| &service.listening);
        let (listens, mut target) = (service.listening.get(), service.target.lock().await);
        if listens { target.listen().await } else { target.stop().await }
    }

    /// Mends a service if one is out in this way, so that most are in service. Otherwise takes one out.
    fn flip(&self, choice: usize, switch: fn(&Service) -> &Cell<bool>) -> &Service {
        let fickle = &self.services[1..];
        let service = fickle.iter().find(|service| !switch(service).get()).unwrap_or(&fickle[choice % fickle.len()]);
        self.history.record(Event::AtRisk { port: service.port });
        switch(service).update(|on| !on);
        service
    }
}
