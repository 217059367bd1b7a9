//! One agent, its links to the three servers, its services, and the faults that hit them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::history::{Desired, Event, History, Instance};
use crate::layouts::{self, SERVICES};
use crate::lookups::Client;
use crate::resolver::DOMAIN;
use crate::shim::{Library, Shim};
use crate::support::{Agent, Behaviour, Proxy, Signal, Target, Value, eventually, json, ms, run, secs};

pub const AGENTS: usize = 5;
/// The first agents have sessions that outlast a round, so their instances have no reason to vanish.
pub const PATIENT_AGENTS: usize = 2;
pub const PATIENT_SESSION: Duration = secs(120);
/// The others lose their sessions to many of the faults.
const SHORT_SESSION: Duration = secs(2);
/// This agent advertises a host name, so its checks need the resolver and its instances are listed by name.
const NAMED_AGENT: usize = AGENTS - 1;
/// A slow link carries 10 Mbit/s.
const SLOW_BYTES_PER_SECOND: usize = 1_250_000;

pub struct Host {
    number: usize,
    pub agent: Mutex<Agent>,
    http: SocketAddr,
    dns: SocketAddr,
    pub shim: Shim,
    pub links: Vec<Proxy>,
    /// The link to the second ensemble.
    pub far_link: Proxy,
    /// The first never fails and never leaves the file.
    pub services: Vec<Service>,
    /// In the file, and never healthy, so no list may ever have it.
    stillborn: Target,
    moves: Cell<u32>,
    renames: Cell<u32>,
    patient: Cell<bool>,
    short_of_descriptors: Rc<Cell<bool>>,
    lookups: RefCell<Option<AbortOnDropHandle<()>>>,
    history: History,
}

pub struct Service {
    name: &'static str,
    id: RefCell<String>,
    address: String,
    port: u16,
    target: Mutex<Target>,
    weight: Cell<u16>,
    in_file: Cell<bool>,
    passing: Cell<bool>,
    listening: Cell<bool>,
}

impl Service {
    async fn start(name: &'static str, id: String, address: String) -> Self {
        let target = Target::start().await;
        Self {
            name,
            id: id.into(),
            address,
            port: target.port(),
            target: target.into(),
            weight: 100.into(),
            in_file: true.into(),
            passing: true.into(),
            listening: true.into(),
        }
    }

    pub fn instance(&self) -> Instance {
        Instance { service: self.name, address: self.address.clone(), port: self.port, weight: self.weight.get() }
    }

    fn is_serving(&self) -> bool {
        self.in_file.get() && self.passing.get() && self.listening.get()
    }

    pub fn path(&self) -> String {
        layouts::path(self.name, &self.id.borrow())
    }
}

impl Host {
    /// The agent does not run yet.
    pub async fn new(
        number: usize,
        servers: &[SocketAddr],
        far_server: SocketAddr,
        library: &Library,
        history: History,
    ) -> Self {
        let mut links = Vec::new();
        for server in servers {
            links.push(Proxy::start(*server).await);
        }
        let mut services = Vec::new();
        for (position, name) in [number % 2, (number + 1) % 2, 2 + number % 2].into_iter().enumerate() {
            let service = Service::start(SERVICES[name], format!("host{number}-{position}"), address_of(number)).await;
            history.record(Event::Offered(service.instance()));
            services.push(service);
        }
        let mut agent = Agent::new(Vec::from_iter(links.iter().map(Proxy::to_string)).join(","), "");
        let host = Self {
            number,
            http: agent.http_address,
            dns: agent.dns.address,
            shim: Shim::install(library, &mut agent),
            agent: agent.into(),
            links,
            far_link: Proxy::start(far_server).await,
            services,
            stillborn: Target::with(Behaviour::Status(503)).await,
            moves: Cell::default(),
            renames: Cell::default(),
            lookups: RefCell::default(),
            patient: Cell::new(number < PATIENT_AGENTS),
            short_of_descriptors: Rc::default(),
            history,
        };
        for service in &host.services {
            host.record_change(service);
        }
        host.reload(false).await;
        host
    }

    fn config(&self) -> Value {
        let entry = |name: &str, id: &str, port: u16, weight: u16, interval: &str| {
            let check = json!({"http": "/health", "interval": interval, "timeout": "20s", "rise": 1, "fall": 2});
            let registries = layouts::registries_of(name);
            json!({"name": name, "id": id, "port": port, "weight": weight, "registries": registries, "checks": [check]})
        };
        let in_file = self.services.iter().filter(|service| service.in_file.get());
        let mut services: Vec<_> = in_file
            .map(|service| entry(service.name, &service.id.borrow(), service.port, service.weight.get(), "400ms"))
            .collect();
        services.push(entry(SERVICES[0], &format!("host{}-stillborn", self.number), self.stillborn.port(), 100, "5s"));
        let session = if self.patient.get() { PATIENT_SESSION } else { SHORT_SESSION };
        let far = format!("far{}", self.renames.get());
        json!({
            "ensembles": {&far: {"servers": self.far_link.to_string(), "session_timeout": format!("{}ms", session.as_millis())}},
            "zookeeper": {"session_timeout": format!("{}ms", (session - ms(1) * (self.moves.get() % 100)).as_millis())},
            "advertise": address_of(self.number),
            "registries": layouts::registries(&far),
            "cache": {"hold": "2s"},
            "watch": [SERVICES[0]],
            "services": services,
        })
    }

    pub fn desired(&self) -> impl Iterator<Item = Desired> {
        let mut nodes = Vec::new();
        for service in self.services.iter().filter(|service| service.is_serving()) {
            for path in [service.path()].into_iter().chain(layouts::path_of_copy(service.name, &service.id.borrow())) {
                let session = if layouts::is_far(&path) { AGENTS + self.number } else { self.number };
                nodes.push(Desired { path, instance: service.instance(), agent: Some(session) });
            }
        }
        nodes.into_iter()
    }

    fn record_change(&self, service: &Service) {
        let instance = service.instance();
        self.history.record(Event::Changed { agent: Some(self.number), instance, serving: service.is_serving() });
    }

    pub fn client(&self) -> Client {
        Client::new(self.number, self.http, self.dns)
    }

    /// Gives the agent a long or a short session timeout, and returns once it has such a session.
    pub async fn set_patient(&self, patient: bool) {
        if self.patient.replace(patient) == patient {
            return;
        }
        let old_session = self.agent.lock().await.connected().await;
        self.reload(true).await;
        let agent = self.agent.lock().await;
        eventually("the agent has a new session", async || agent.connected().await != old_session).await;
    }

    pub async fn start(&self, with_state: bool) {
        let mut agent = self.agent.lock().await;
        if !with_state {
            std::fs::remove_dir_all(agent.state_dir()).unwrap();
        }
        agent.launch().await;
        self.history.record(Event::Started { agent: self.number, with_state });
        self.start_lookups();
    }

    fn start_lookups(&self) {
        let asking = self.client().keep_asking(self.history.clone(), self.short_of_descriptors.clone());
        self.lookups.replace(Some(AbortOnDropHandle::new(spawn_local(asking))));
    }

    /// Ends the process with the signal, and starts another after the gap.
    pub async fn restart(&self, signal: Signal, gap: Duration, with_state: bool) {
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
        self.lookups.take();
        self.agent.lock().await.signal(Signal::SIGSTOP);
        sleep(length).await;
        let agent = self.agent.lock().await;
        // A lookup is waiting when the agent wakes, so it is answered before the agent can have caught up.
        self.start_lookups();
        sleep(ms(20)).await;
        agent.signal(Signal::SIGCONT);
    }

    /// Lets the running process open only `spare` more descriptors. Says whether there was one.
    pub async fn limit_descriptors(&self, spare: usize, length: Duration) -> bool {
        let (pid, original) = {
            let agent = self.agent.lock().await;
            if !agent.is_running() {
                return false;
            }
            let pid = agent.process().pid();
            let original = prlimit(pid, &["--nofile", "--noheadings", "--output=SOFT"]).await;
            // The limit is on the numbers of new descriptors, and closed ones leave gaps among those.
            let is_free = |number: &usize| std::fs::symlink_metadata(format!("/proc/{pid}/fd/{number}")).is_err();
            let limit = (0..).filter(is_free).nth(spare).unwrap();
            self.short_of_descriptors.set(true);
            prlimit(pid, &[&format!("--nofile={limit}:")]).await;
            (pid, original)
        };
        sleep(length).await;
        let agent = self.agent.lock().await;
        if agent.is_running() && agent.process().pid() == pid {
            prlimit(pid, &[&format!("--nofile={}:", original.trim())]).await;
        }
        self.short_of_descriptors.set(false);
        true
    }

    /// Narrows the links, and gives them a round trip of 30 to 150 ms.
    pub async fn slow_links(&self, choice: usize, length: Duration) {
        for link in &self.links {
            link.latency(ms(15 + choice as u64 % 61));
            link.bandwidth(Some(SLOW_BYTES_PER_SECOND));
        }
        sleep(length).await;
        for link in &self.links {
            link.latency(Duration::ZERO);
            link.bandwidth(None);
        }
    }

    /// Breaks all three links half of the time, and otherwise two of them.
    pub async fn break_links(&self, how: fn(&Proxy), choice: usize, length: Duration) {
        self.links.iter().enumerate().filter(|(server, _)| *server != choice % 6).for_each(|(_, link)| how(link));
        sleep(length).await;
        self.links.iter().for_each(Proxy::heal);
    }

    pub async fn reload_weight(&self, choice: usize) {
        self.reweigh(&self.services[choice % self.services.len()], choice).await;
    }

    /// A new id needs a new node, which the agent notes on its disk. A new weight makes the change show in lists.
    pub async fn reload_id(&self, choice: usize) {
        let position = 1 + choice % (self.services.len() - 1);
        let service = &self.services[position];
        self.history.record(Event::AtRisk { port: service.port });
        service.id.replace(format!("host{}-{position}-v{}", self.number, service.weight.get()));
        self.reweigh(service, choice / 2).await;
    }

    async fn reweigh(&self, service: &Service, choice: usize) {
        service.weight.update(|weight| weight + 1);
        self.history.record(Event::Offered(service.instance()));
        self.record_change(service);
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

    pub async fn rename_far_ensemble(&self, choice: usize) {
        self.renames.update(|renames| renames + 1);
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
        let listens = service.listening.get();
        let mut target = service.target.lock().await;
        if listens { target.listen().await } else { target.stop().await }
    }

    /// Mends a service if one is out in this way, so that most are in service. Otherwise takes one out.
    fn flip(&self, choice: usize, switch: fn(&Service) -> &Cell<bool>) -> &Service {
        let fickle = &self.services[1..];
        let service = fickle.iter().find(|service| !switch(service).get()).unwrap_or(&fickle[choice % fickle.len()]);
        self.history.record(Event::AtRisk { port: service.port });
        switch(service).update(|on| !on);
        self.record_change(service);
        service
    }
}

fn address_of(agent: usize) -> String {
    if agent == NAMED_AGENT { format!("host{agent}.{DOMAIN}") } else { "127.0.0.1".into() }
}

async fn prlimit(pid: u32, arguments: &[&str]) -> String {
    run(Command::new("prlimit").arg(format!("--pid={pid}")).args(arguments)).await.success()
}
